//! Which prefix an MCP resource's URI is under, however its server reads it.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use url::Url;

use super::{ALL_OTHERS, Member, Members};
use crate::policy::text::is_deceptive;

/// Unicode normalisation or a Windows code page turns these into slashes, and the following into dots.
const LIKE_SLASHES: [char; 5] = ['\u{2044}', '\u{2215}', '\u{2216}', '\u{FF0F}', '\u{FF3C}'];
const LIKE_DOTS: [char; 5] = ['\u{2024}', '\u{2025}', '\u{2026}', '\u{FE52}', '\u{FF0E}'];

/// Reading a URI takes time, which its sender must not choose.
const MAX_REQUESTED_URI: usize = 8 * 1024;

/// The entry of the longest prefix that fits as the URI is written, and those of the prefixes that a lenient
/// server could take for it. One that could lead out of its prefix is under every entry.
pub fn members_of<'a>(prefixes: &'a BTreeMap<String, Member>, uri: &str) -> Members<'a> {
    let is_readable = !prefixes.is_empty() && uri.len() <= MAX_REQUESTED_URI && uri.contains(':') && uri.trim() == uri;
    let Some(reading) = is_readable.then(|| lenient_reading(uri)).flatten() else {
        return Members { own: None, others: prefixes.values().collect(), is_ambiguous: true };
    };
    let written = prefixes.iter().filter(|(prefix, _)| is_under(uri, prefix)).max_by_key(|(prefix, _)| prefix.len());
    let shortest = written.and_then(|(prefix, _)| lenient_reading(prefix)).map_or(0, |prefix| prefix.len());
    let readings = [bare_names(&reading), bare_names(&without_extras(&reading)), reading];
    let could_fit = |prefix: &str| {
        let prefix = lenient_reading(prefix).filter(|prefix| prefix.len() >= shortest);
        // Without its final slash, a folder's URI names the same folder.
        let mut spellings = prefix.into_iter().flat_map(|prefix| [without_extras(&prefix), prefix]);
        spellings.any(|prefix| readings.iter().any(|uri| is_under(uri, prefix.trim_end_matches('/'))))
    };
    let others = prefixes.iter().filter(|(prefix, _)| could_fit(prefix)).map(|(_, member)| member).collect();
    Members { own: written.map(|(_, member)| member).or(prefixes.get(ALL_OTHERS)), others, is_ambiguous: false }
}

/// As a URL parser leads to it: with no user, default port or final dot, and a file with no host.
fn without_extras(uri: &str) -> String {
    let Some(url) = Url::parse(uri).ok().filter(|url| !url.cannot_be_a_base()) else {
        return uri.to_owned();
    };
    let host = url.host_str().filter(|_| url.scheme() != "file").unwrap_or_default().trim_end_matches('.');
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let rest = percent_decode_str(&url[url::Position::BeforePath..]).decode_utf8_lossy();
    format!("{}://{host}{port}{rest}", url.scheme())
}

/// A prefix never ends in the middle of a word: `file:///docs` does not reach `file:///docs-private`.
fn is_under(uri: &str, prefix: &str) -> bool {
    uri.strip_prefix(prefix).is_some_and(|rest| {
        rest.is_empty() || rest.starts_with(['/', '?', '#']) || !prefix.ends_with(char::is_alphanumeric)
    })
}

/// Windows drops dots and spaces at the end of a name, and Java servers what follows a semicolon.
fn bare_names(uri: &str) -> String {
    let path = uri.split(['?', '#']).next().unwrap_or_default();
    let names = path.split('/').map(|name| name.split(';').next().unwrap_or_default().trim_end_matches(['.', ' ']));
    names.collect::<Vec<_>>().join("/")
}

/// Decoded and in lower case. `None` if servers could disagree about where the URI leads.
pub fn lenient_reading(uri: &str) -> Option<String> {
    let decoded = percent_decode_str(uri).decode_utf8().ok()?.replace(LIKE_DOTS, ".");
    let is_encoded_twice = percent_decode_str(&decoded).ne(decoded.bytes()) || decoded.contains("%u");
    let is_unsafe = |c: char| c == '\\' || is_deceptive(c) || LIKE_SLASHES.contains(&c);
    let mut segments = decoded.split(['/', '?', '#', ';', ':', '=', '&']);
    let has_dot_segment =
        segments.any(|segment| segment.contains('.') && segment.trim_matches(['.', ' ', '+']).is_empty());
    // Joined to a folder, a path that begins with a slash replaces it.
    let restarts = decoded.split_once("://").map_or(&*decoded, |(_, rest)| rest).contains("//");
    (!is_encoded_twice && !decoded.contains(is_unsafe) && !has_dot_segment && !restarts).then(|| decoded.to_lowercase())
}
