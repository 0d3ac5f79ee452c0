//! An HTTP request to a resource, with every way in which a server could read its path.

mod overrides;

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::blocklist::plain;
use super::catalog::uris::lenient_reading;
use super::json;
use crate::message::Message;

pub const MAX_TARGET: usize = 16 * 1024;
pub const MAX_BODY: usize = 256 * 1024;
/// Express and PHP drop what follows the thousandth, so a rule would read what the server does not.
const MAX_PARAMETERS: usize = 500;
const MAX_SEGMENTS: usize = 64;
const MAX_METHOD: usize = 32;
const FORMS: [&str; 2] = ["application/x-www-form-urlencoded", "multipart/"];

pub struct HttpRequest {
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    /// Decoded.
    pub query: Vec<(String, String)>,
    pub body: Body,
}

pub enum Body {
    Empty,
    /// The server may get one of which nothing is known.
    Unseen,
    /// The same, but it is a form, whose fields some servers take in the place of the query's.
    UnseenForm,
    /// What is not JSON with one reading stands here as a JSON string.
    Seen(Box<RawValue>),
}

/// One way to cut a path into segments.
pub struct Path {
    pub segments: Vec<Segment>,
    pub ends_with_slash: bool,
}

pub struct Segment {
    /// Decoded.
    pub text: String,
    pub folded: String,
    /// As it was sent, if it encodes ASCII. Only a server that decodes before it routes sees `me` in `%6De`.
    pub encoded: Option<String>,
}

/// A request as the arguments of a call: what an approval is bound to, and its page shows.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Shown<'a> {
    request: String,
    #[serde(borrow, default, skip_serializing_if = "Option::is_none")]
    body: Option<&'a RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

impl HttpRequest {
    /// `body` is `None` if it was not sent along. An error completes "... because".
    pub fn read<'a>(
        method: &str,
        target: &str,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
        body: Option<&str>,
    ) -> Result<Self, String> {
        if !is_method(method) {
            return Err("its method is not a word in capitals".into());
        }
        if target.len() > MAX_TARGET || target.matches('&').count() >= MAX_PARAMETERS {
            return Err(format!("it has more than {MAX_TARGET} bytes of URL or {MAX_PARAMETERS} parameters"));
        }
        if !target.starts_with('/') || target.contains(|c: char| c == '#' || c.is_whitespace() || c.is_control()) {
            return Err("its URL does not begin with /, or has a space, a control character or a #".into());
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        check_path(path)?;
        let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let headers: Vec<(&str, &str)> = headers.into_iter().collect();
        let request =
            Self { method: method.to_owned(), target: target.to_owned(), query, body: Body::of(body, &headers) };
        overrides::check(&request, headers)?;
        Ok(request)
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    /// Whether its arguments may be in a body.
    pub fn takes_body(&self) -> bool {
        takes_body(&self.method)
    }

    /// The path as it was sent and, if it has a `%2F`, as a server cuts it that decodes first.
    pub fn paths(&self) -> impl Iterator<Item = Path> {
        let split = Some(with_slashes(self.path())).filter(|split| *split != self.path());
        std::iter::once(Path::of(self.path())).chain(split.map(|split| Path::of(&split)))
    }

    /// What is left for a server that takes `.json` for a format, or that parses the decoded path as a URL again.
    pub fn shortened_paths(&self) -> impl Iterator<Item = Path> {
        let path = if is_plain(self.path()) { Cow::from("") } else { with_slashes(self.path()) };
        let last = path.trim_end_matches('/').rfind('/').map_or(0, |at| at + 1);
        let upper = path.to_ascii_uppercase();
        let dots = [".", "%2E"].into_iter().flat_map(|dot| [upper[last..].find(dot), upper[last..].rfind(dot)]);
        let marks = ["%3F", "%23"].into_iter().filter_map(|mark| upper.find(mark));
        let mut ends: Vec<usize> = dots.flatten().filter(|at| *at > 0).map(|at| last + at).chain(marks).collect();
        ends.dedup();
        ends.into_iter().map(move |end| Path::of(&path[..end]))
    }

    pub fn as_arguments(&self) -> Box<RawValue> {
        let warning = self
            .takes_body()
            .then(|| "If the request has a body, valetkey has not seen it, and it may be anything.".to_owned());
        let (body, warning) = match &self.body {
            Body::Seen(json) => (Some(&**json), None),
            Body::Unseen | Body::UnseenForm => (None, warning),
            Body::Empty => (None, None),
        };
        let shown = Shown { request: format!("{} {}", self.method, self.target), body, warning };
        to_raw_value(&shown).unwrap_or_else(|_| RawValue::NULL.to_owned())
    }

    /// Undoes [`Self::as_arguments`].
    pub fn from_arguments(arguments: &RawValue) -> Option<Self> {
        let Shown { request, body, warning } = serde_json::from_str(arguments.get()).ok()?;
        let (method, target) = request.split_once(' ')?;
        Self::read(method, target, [], body.map(RawValue::get).or(warning.is_none().then_some(""))).ok()
    }
}

impl Body {
    fn of(text: Option<&str>, headers: &[(&str, &str)]) -> Self {
        let values = |wanted: &str| -> Vec<String> {
            let named = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
            named.map(|(_, value)| value.to_ascii_lowercase().replace([' ', '\t', '"'], "")).collect()
        };
        // Of a list of types, some servers take the last.
        let is_form = |types: &String| types.split(',').any(|it| FORMS.iter().any(|form| it.starts_with(form)));
        if text != Some("") && values("content-type").iter().any(is_form) {
            return Self::UnseenForm;
        }
        // The server would read other characters than those that were sent along.
        let is_recoded = || {
            let other_charset =
                |it: &String| it.split(';').any(|it| it.starts_with("charset") && it != "charset=utf-8");
            !values("content-encoding").is_empty() || values("content-type").iter().any(other_charset)
        };
        let json = match text {
            Some("") => return Self::Empty,
            Some(text) if text.len() > MAX_BODY || is_recoded() => None,
            Some(text) if json::check(text.as_bytes()).is_ok() => RawValue::from_string(text.to_owned()).ok(),
            text => text.and_then(|text| to_raw_value(text).ok()),
        };
        json.map_or(Self::Unseen, Self::Seen)
    }
}

impl Path {
    fn of(path: &str) -> Self {
        let segment = |raw: &str| {
            let text = percent_decode_str(raw).decode_utf8_lossy().into_owned();
            let is_ascii =
                |escape: &str| escape.starts_with(['2', '3', '4', '5', '6', '7']) && !escape.starts_with("20");
            let encoded = raw.split('%').skip(1).any(is_ascii).then(|| raw.to_owned());
            Segment { folded: folded(&text), encoded, text }
        };
        let segments = path.split('/').filter(|raw| !raw.is_empty()).map(segment).collect();
        Self { segments, ends_with_slash: path.ends_with('/') }
    }
}

pub fn is_method(word: &str) -> bool {
    (1..=MAX_METHOD).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'-')
}

pub fn takes_body(method: &str) -> bool {
    !matches!(method, "GET" | "HEAD")
}

/// Refuses what could lead anywhere. An error completes "... because".
pub fn check_path(path: &str) -> Result<(), Message> {
    let decoded = if is_plain(path) { Some(Cow::from(path)) } else { lenient_reading(path).map(Cow::from) };
    let fault = match decoded {
        None => {
            t!(
                "its path has a . or .. segment, a doubled slash, a backslash, an invisible character or a faulty encoding"
            )
        }
        Some(decoded) if decoded.contains("//") => t!("its path has a doubled slash"),
        Some(decoded) if decoded.contains(';') => t!("its path has a semicolon"),
        Some(decoded) if decoded.split('/').any(|name| !name.is_empty() && name.trim().is_empty()) => {
            t!("its path has a blank segment")
        }
        Some(decoded) if decoded.matches('/').count() > MAX_SEGMENTS => t!("its path has too many segments"),
        Some(_) => return Ok(()),
    };
    Err(fault)
}

/// What is left of a segment for a server that ignores case and the width of letters, and trims as Windows does.
pub fn folded(text: &str) -> String {
    let text = text.trim().trim_end_matches(['.', ' ']);
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().map(plain).flat_map(char::to_lowercase).collect()
    }
}

fn with_slashes(path: &str) -> Cow<'_, str> {
    if path.contains('%') { path.replace("%2F", "/").replace("%2f", "/").into() } else { path.into() }
}

/// Most paths are, and none of their characters means anything to a server.
fn is_plain(path: &str) -> bool {
    path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_".contains(&byte))
}
