//! Where a browser may be sent: a client's redirect URIs, and the page to return to after sign-in.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode, utf8_percent_encode};
use url::Url;

use super::text;
use crate::message::Message;

/// Signing in and setting up two-step sign-in each wrap the page to return to in a `next` of their own.
const MAX_NESTING: usize = 3;
const MAX_URI: usize = 2048;
const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// Schemes that run script, read local data or wrap another URL, and those that are no app's own.
const REFUSED_SCHEMES: &str = "javascript vbscript data file blob about filesystem view-source jar \
     intent ftp ws wss mailto tel sms urn";

const NOT_IN_HEADER: &AsciiSet = &CONTROLS.add(b' ');
const NOT_IN_VALUE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The one policy for redirect URIs, at registration and at `/authorize`.
///
/// `http_origins` (`http://host[:port]`) may use plain http although they are not loopback.
pub fn check(uri: &str, http_origins: &[String]) -> Result<(), Message> {
    if uri.len() > MAX_URI {
        return Err(t!("a redirect URI may be at most {max} bytes long", max = MAX_URI));
    }
    if uri.contains(is_misread) {
        return Err(t!("a redirect URI must not hold spaces, control characters or backslashes"));
    }
    if uri.contains('#') {
        return Err(t!("a redirect URI must not have a fragment"));
    }
    let url = match Url::parse(uri) {
        Ok(url) => url,
        Err(error) => return Err(t!("a redirect URI must be an absolute URI: {error}", error)),
    };
    let scheme = url.scheme();
    if text::is_among(REFUSED_SCHEMES, scheme) {
        return Err(t!("a redirect URI must not use the scheme {scheme}:", scheme));
    }
    let authority = Written::of(uri).map_or("", |written| written.authority);
    if authority.contains('@') {
        return Err(t!("a redirect URI must not hold a user name or password"));
    }
    match scheme {
        "http" | "https" if authority.is_empty() => {
            Err(t!("a redirect URI must have a host after {scheme}://", scheme))
        }
        "http" if !is_loopback(uri) && !is_listed(&url, http_origins) => Err(t!(
            "a redirect URI may use plain http only on localhost, 127.0.0.1 or [::1]: use https, or have an \
             administrator add {origin} to the setting http_redirect_origins",
            origin = url.origin().ascii_serialization()
        )),
        // `localhost:8080/callback` reads as a scheme and a path.
        _ if url.path().starts_with(|c: char| c.is_ascii_digit()) => {
            Err(t!("a redirect URI must start with a scheme, such as https://"))
        }
        _ => Ok(()),
    }
}

/// Exact, except that on loopback the port is free (RFC 8252 section 7.3) and no path equals `/`.
pub fn matches(registered: &str, requested: &str) -> bool {
    registered == requested || loopback_parts(registered).is_some_and(|parts| Some(parts) == loopback_parts(requested))
}

/// Plain http on exactly `localhost`, `127.0.0.1` or `[::1]`.
pub fn is_loopback(uri: &str) -> bool {
    loopback_parts(uri).is_some()
}

/// The host in lower case. An app chooses its "host" freely, so it is known by its scheme: `cursor:`.
pub fn host(uri: &str) -> Option<String> {
    let url = Url::parse(uri).ok()?;
    match url.scheme() {
        "http" | "https" => url.host_str().map(str::to_owned),
        app => Some(format!("{app}:")),
    }
}

/// Where the answer goes, for the consent page. Hosts are in punycode, so look-alikes show.
pub fn destination(uri: &str) -> String {
    let Ok(url) = Url::parse(uri) else {
        return ascii(uri);
    };
    match (url.scheme(), url.host_str(), url.port()) {
        ("http" | "https", Some(host), Some(port)) => format!("{host}:{port}"),
        ("http" | "https", Some(host), None) => host.to_owned(),
        (app, Some(host), _) => format!("{app}://{host}"),
        (app, None, _) => format!("{app}:"),
    }
}

/// A `Location` value: `uri`, which has passed [`check`], with `params` after its own query.
pub fn with_params(uri: &str, params: &[(&str, &str)]) -> String {
    let mut location = match Url::parse(uri) {
        Ok(url) if !uri.is_ascii() => ascii(url.as_str()),
        _ => ascii(uri),
    };
    for (name, value) in params {
        match location.split_once('?') {
            None => location.push('?'),
            Some((_, query)) if query.is_empty() || query.ends_with('&') => {}
            Some(_) => location.push('&'),
        }
        // A space becomes %20, which every decoder reads back; `+` is not so safe.
        location.extend(utf8_percent_encode(name, NOT_IN_VALUE));
        location.push('=');
        location.extend(utf8_percent_encode(value, NOT_IN_VALUE));
    }
    location
}

/// Adds a value that need not be UTF-8 to a location that has a query.
pub fn with_bytes(location: &str, name: &str, value: &[u8]) -> String {
    format!("{location}&{name}={}", percent_encode(value, NOT_IN_VALUE))
}

/// `next`, if it is a page of this site that is fit for a `Location` header, and holds no secret.
pub fn local_path(next: &str) -> Option<&str> {
    let path = next.split(['?', '#']).next()?;
    // Browsers read `//host` and `/\host` as another site, and drop tabs and newlines first.
    let is_local = path.starts_with('/') && !path.contains("//") && !path.contains('\\');
    (is_local && next.bytes().all(|byte| byte.is_ascii_graphic()) && without_secrets(next) == next).then_some(next)
}

/// One of our addresses without the parameters that hold a secret, or `/` if its path does.
pub fn without_secrets(address: &str) -> String {
    strip_secrets(address, MAX_NESTING)
}

fn strip_secrets(address: &str, nesting: usize) -> String {
    let Some((path, query)) = address.split_once('?').filter(|(path, _)| !holds_secret(path)) else {
        return if holds_secret(address) { "/" } else { address }.to_owned();
    };
    let is_harmless = |parameter: &&str| match parameter.split_once('=') {
        // These are the client's, go back to it unchanged, and are often JWTs.
        Some(("state" | "redirect_uri" | "nonce", _)) if path == "/authorize" => true,
        Some(("state" | "post_logout_redirect_uri", _)) if path == "/end-session" => true,
        // An ID token opens nothing here.
        Some(("id_token_hint", _)) if ["/authorize", "/end-session"].contains(&path) => true,
        Some(("next", next)) if nesting > 0 => {
            let next = percent_decode_str(next).decode_utf8_lossy();
            strip_secrets(&next, nesting - 1) == next
        }
        _ => !holds_secret(parameter),
    };
    let kept: Vec<_> = query.split('&').filter(is_harmless).collect();
    if kept.is_empty() { path.to_owned() } else { format!("{path}?{}", kept.join("&")) }
}

fn holds_secret(encoded: &str) -> bool {
    let decode = |text: &String| Some(percent_decode_str(text).decode_utf8_lossy().into_owned());
    std::iter::successors(Some(encoded.to_owned()), decode)
        .take(MAX_NESTING)
        .any(|text| text::secret_in(&text).is_some())
}

/// A URI's parts as they were written, before `Url` repairs them.
struct Written<'a> {
    scheme: &'a str,
    authority: &'a str,
    rest: &'a str,
}

impl<'a> Written<'a> {
    fn of(uri: &'a str) -> Option<Self> {
        let (scheme, after) = uri.split_once(':')?;
        let after = after.strip_prefix("//")?;
        let (authority, rest) = after.split_at(after.find(['/', '?', '#']).unwrap_or(after.len()));
        Some(Self { scheme, authority, rest })
    }
}

/// The host of a loopback URI, and what follows its first slash.
fn loopback_parts(uri: &str) -> Option<(&'static str, &str)> {
    let written = Written::of(uri).filter(|written| written.scheme.eq_ignore_ascii_case("http"))?;
    let is_port = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && text.parse::<u16>().is_ok();
    let name = match written.authority.rsplit_once(':') {
        Some((name, port)) if is_port(port) => name,
        _ => written.authority,
    };
    let host = LOOPBACK_HOSTS.into_iter().find(|host| host.eq_ignore_ascii_case(name))?;
    Some((host, written.rest.strip_prefix('/').unwrap_or(written.rest)))
}

fn is_listed(url: &Url, origins: &[String]) -> bool {
    origins.iter().any(|origin| Url::parse(origin).is_ok_and(|listed| listed.origin() == url.origin()))
}

/// Characters on which URL parsers disagree.
fn is_misread(c: char) -> bool {
    c.is_whitespace() || c.is_control() || c == '\\'
}

fn ascii(text: &str) -> String {
    utf8_percent_encode(text, NOT_IN_HEADER).to_string()
}

#[cfg(test)]
mod tests;
