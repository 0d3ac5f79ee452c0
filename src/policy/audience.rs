//! The URIs that name a resource or the issuer, and when two spellings are the same one.

use std::fmt::Write;

use url::{Host, Url};

use crate::message::Message;

const MAX_URI: usize = 2048;

/// The form in which resource URIs are compared: scheme, host, port and path, normalised as in
/// RFC 3986 section 6.2, without a trailing slash.
pub fn canonical(uri: &str) -> Result<String, Message> {
    let url = web_url(uri, t!("a resource URI"))?;
    let path = normal_path(url.path()).ok_or(t!("a resource URI must have two hex digits after each % in its path"))?;
    let canonical = url.origin().ascii_serialization() + path.trim_end_matches('/');
    if canonical.len() > MAX_URI {
        return Err(t!("a resource URI may be at most {max} bytes long", max = MAX_URI));
    }
    Ok(canonical)
}

/// The scheme, host and port of a [`canonical`] form.
pub fn origin(canonical: &str) -> &str {
    let path_start = canonical.match_indices('/').nth(2);
    path_start.map_or(canonical, |(at, _)| &canonical[..at])
}

/// The one spelling of the issuer, which clients compare as a string.
pub fn issuer(text: &str) -> Result<String, Message> {
    let url = web_url(text, t!("the issuer"))?;
    if url.path() != "/" {
        return Err(t!("the issuer must not have a path: give valetkey a host of its own"));
    }
    if url.query().is_some() {
        return Err(t!("the issuer must not have a query"));
    }
    if url.scheme() == "http" && !is_loopback(&url) {
        return Err(t!("the issuer must be https unless its host is loopback"));
    }
    Ok(url.origin().ascii_serialization())
}

/// `localhost`, 127.0.0.0/8 or `::1`.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        None => false,
    }
}

/// Refuses what `Url` would quietly repair. No message repeats the text, which may hold a password.
pub fn web_url(text: &str, what: impl Into<Message>) -> Result<Url, Message> {
    let (text, what) = (text.trim(), what.into());
    if text.len() > MAX_URI {
        return Err(t!("{what} may be at most {max} bytes long", what, max = MAX_URI));
    }
    if text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
        return Err(t!("{what} must not hold spaces, control characters or backslashes", what));
    }
    let Some((_, rest)) = text
        .split_once("://")
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("https") || scheme.eq_ignore_ascii_case("http"))
    else {
        return Err(t!("{what} must start with https:// or http://", what));
    };
    if rest.contains('#') {
        return Err(t!("{what} must not have a fragment", what));
    }
    match rest.split(['/', '?']).next() {
        None | Some("") => Err(t!("{what} must have a host", what)),
        Some(authority) if authority.contains('@') => Err(t!("{what} must not hold a user name or password", what)),
        Some(_) => Url::parse(text).map_err(|error| t!("{what} is not a valid URL: {error}", what, error)),
    }
}

/// Decodes what needs no escape, and writes every other escape in upper case.
fn normal_path(path: &str) -> Option<String> {
    let mut normal = String::with_capacity(path.len());
    let mut bytes = path.bytes();
    while let Some(first) = bytes.next() {
        let byte = if first == b'%' {
            let mut digit = || char::from(bytes.next()?).to_digit(16);
            u8::try_from(digit()? * 16 + digit()?).ok()?
        } else {
            first
        };
        // A delimiter and its escape are different things (RFC 3986 section 2.2).
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || b"/:@!$&'()*+,;=".contains(&first) {
            normal.push(char::from(byte));
        } else {
            write!(normal, "%{byte:02X}").ok()?;
        }
    }
    Some(normal)
}

#[cfg(test)]
mod tests;
