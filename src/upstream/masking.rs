//! Hides an upstream's own credentials in what it says.

use http::HeaderMap;
use memchr::memmem;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::policy::text::is_among;

pub const MASK: &str = "***";
/// Anything shorter is hidden only after its name, since hiding it everywhere would garble the text.
const SHORTEST_SECRET: usize = 6;
/// How the name of a secret ends.
const SECRET_ENDINGS: [&str; 11] = [
    "key",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "auth",
    "authorization",
    "cookie",
];
const SECRET_WORDS: &str = "pat pass pwd jwt";
/// The last word in the name of what a person gives beside their secret.
const SETTING_WORDS: &str = "account database dir domain email endpoint host id name org path port project region site \
                             subdomain team tenant uri url user username workspace";

#[derive(Clone, Default)]
pub struct Secrets {
    /// Whatever may be secret, for errors and logs.
    values: Vec<String>,
    /// Those of them that are known to be, for results too.
    credentials: Vec<String>,
    /// The query's parameters, each as `name=`.
    names: Vec<String>,
}

/// Replaces credentials in a stream of JSON, wherever its chunks end.
pub struct StreamMask {
    spellings: Vec<Vec<u8>>,
    /// What may be the beginning of one.
    held: Vec<u8>,
}

impl Secrets {
    pub fn of(url: &Url, headers: &HeaderMap) -> Self {
        let pairs = url.query().unwrap_or_default().split('&');
        let mut secrets = Self::default();
        for pair in pairs.clone().chain([url.username()]) {
            let value = pair.split_once('=').map_or(pair, |it| it.1);
            [value.into(), decoded(value)].iter().for_each(|value| secrets.add(value));
        }
        secrets.names = pairs.filter_map(|pair| Some(format!("{}=", pair.split_once('=')?.0))).collect();
        Self::in_url(url).iter().for_each(|secret| secrets.add_credential(secret));
        for (name, value) in headers {
            let word = value.to_str().ok().and_then(|value| value.rsplit(' ').next()).unwrap_or_default();
            if names_secret(name.as_str()) { secrets.add_credential(word) } else { secrets.add(word) }
        }
        secrets
    }

    /// Those in a value that is a URL, or a JSON object such as a set of headers.
    pub(super) fn within(value: &str) -> Vec<String> {
        let members = serde_json::from_str::<serde_json::Map<String, Value>>(value).unwrap_or_default();
        let named = members.iter().filter(|(name, _)| names_secret(name));
        let in_json = named.filter_map(|(_, value)| value.as_str()?.rsplit(' ').next()).map(str::to_owned);
        in_json.chain(Url::parse(value).iter().flat_map(Self::in_url)).collect()
    }

    /// Its password and its secret parameters, as they are written and as they are meant.
    fn in_url(url: &Url) -> Vec<String> {
        let pairs = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
        let written = pairs.filter(|(name, _)| names_secret(name)).map(|(_, value)| value).chain(url.password());
        written.flat_map(|value| [value.into(), decoded(value)]).collect()
    }

    /// What a user typed for a header or a variable is secret unless its name says otherwise.
    pub fn add_users(&mut self, name: &str, value: &str) {
        let is_setting = words(name).last().is_some_and(|word| is_among(SETTING_WORDS, word));
        let without_scheme = ["Bearer ", "Basic ", "Token "].iter().find_map(|scheme| value.strip_prefix(scheme));
        self.add_named(name, without_scheme.unwrap_or(value), !is_setting);
    }

    pub(super) fn add_named(&mut self, name: &str, value: &str, is_secret: bool) {
        if is_secret || names_secret(name) {
            self.add_credential(value);
        }
        Self::within(value).iter().for_each(|secret| self.add_credential(secret));
    }

    pub fn add_credential(&mut self, value: &str) {
        // A log shows a key of several lines one line at a time.
        value.lines().for_each(|line| self.add(line.trim()));
        self.credentials.extend(is_distinctive(value).then(|| value.to_owned()));
    }

    fn add(&mut self, value: &str) {
        self.values.extend((value.len() >= SHORTEST_SECRET).then(|| value.to_owned()));
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty() && self.names.is_empty()
    }

    pub fn hide(&self, text: &str) -> String {
        let mut spellings: Vec<String> = self.values.iter().flat_map(|value| spellings(value)).collect();
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        let text = spellings.iter().fold(text.to_owned(), |text, value| text.replace(value, MASK));
        self.names.iter().fold(text, |text, name| hide_parameter(&text, name))
    }

    pub fn hide_in_json(&self, json: Value) -> Value {
        match json {
            Value::String(text) => self.hide(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.hide_in_json(item)).collect(),
            Value::Object(members) => members.into_iter().map(|(name, it)| (name, self.hide_in_json(it))).collect(),
            other => other,
        }
    }

    /// `None` if there is nothing to hide in results.
    pub fn stream_mask(&self) -> Option<StreamMask> {
        // Within JSON a credential is escaped at least once.
        let escaped = self.credentials.iter().flat_map(|value| spellings(value).into_iter().skip(1));
        let mut spellings: Vec<Vec<u8>> = escaped.map(String::into_bytes).collect();
        spellings.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        spellings.dedup();
        (!spellings.is_empty()).then(|| StreamMask { spellings, held: Vec::new() })
    }
}

impl StreamMask {
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut text = [&self.held, chunk].concat();
        for spelling in &self.spellings {
            let (mut masked, mut copied) = (Vec::new(), 0);
            for found in memmem::find_iter(&text, spelling) {
                masked.extend([&text[copied..found], MASK.as_bytes()].concat());
                copied = found + spelling.len();
            }
            text.splice(..copied, masked);
        }
        let longest = self.spellings.first().map_or(0, Vec::len);
        let begins_one = |at: &usize| self.spellings.iter().any(|spelling| spelling.starts_with(&text[*at..]));
        let held_from = (text.len().saturating_sub(longest)..text.len()).find(begins_one);
        self.held = text.split_off(held_from.unwrap_or(text.len()));
        text
    }

    /// What was held back when the stream ended.
    pub fn finish(self) -> Vec<u8> {
        self.held
    }
}

/// Results are people's own data, in which a word, a number or a path must stay what it is.
fn is_distinctive(value: &str) -> bool {
    let is_word = value.len() < 12 && value.bytes().all(|byte| byte.is_ascii_alphabetic());
    let is_path = value.starts_with(['/', '~', '.']) && value.matches('/').count() > 1 && !value.contains(['+', '=']);
    value.len() >= 8 && !is_word && !is_path && !value.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `--api-key`, `GITHUB_PAT` and `Authorization`.
pub fn names_secret(name: &str) -> bool {
    let is_secret =
        |word: &String| is_among(SECRET_WORDS, word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end));
    words(name).last().is_some_and(is_secret)
}

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).collect()
}

/// As it is, in a JSON string, in JSON that is itself in a string, and from a writer that escapes slashes.
fn spellings(value: &str) -> [String; 4] {
    let escaped = |text: &str| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let once = escaped(value);
    [value.to_owned(), escaped(&once), once.replace('/', r"\/"), once]
}

fn decoded(value: &str) -> String {
    percent_decode_str(value).decode_utf8_lossy().into_owned()
}

/// Whatever its value, or an error that echoes the caller's input would tell a right guess from a wrong one.
fn hide_parameter(text: &str, name: &str) -> String {
    let mut parts = text.split(name);
    let mut hidden = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_in_query = hidden.ends_with(['?', '&', ';']);
        let rest = part.trim_start_matches(|c: char| !matches!(c, '&' | '"' | '\'') && !c.is_whitespace());
        hidden.extend(if is_in_query { [name, MASK, rest] } else { [name, "", part] });
    }
    hidden
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_credential_is_masked_wherever_the_chunks_end_and_a_setting_is_not() {
        let (mut secrets, secret) = (Secrets::default(), "se\"cret/value");
        secrets.add_users("API_TOKEN", secret);
        let ordinary = ["postgres", "/srv/keys/shop.json", "20261230"];
        ordinary.iter().for_each(|value| secrets.add_users("PASSWORD", value));
        secrets.add_users("JIRA_URL", "https://jira.example");
        let text = |secret: &str| {
            json!([secret, json!({ "token": secret }).to_string(), "https://jira.example", ordinary, "se"]).to_string()
                + "se"
        };
        for size in 1..text(secret).len() {
            let mut mask = secrets.stream_mask().unwrap();
            let mut passed: Vec<u8> = text(secret).as_bytes().chunks(size).flat_map(|chunk| mask.push(chunk)).collect();
            passed.extend(mask.finish());
            assert_eq!(String::from_utf8(passed).unwrap(), text(MASK), "by {size}");
        }
    }
}
