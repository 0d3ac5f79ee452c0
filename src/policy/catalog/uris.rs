//! Which prefix an MCP resource's URI is under, however its server reads it.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::Member;
use crate::policy::text::is_deceptive;

/// Dots and slashes that Unicode normalisation or a Windows code page turns into the real ones.
const LOOKALIKES: [char; 10] = [
    '\u{2024}', '\u{2025}', '\u{2026}', '\u{2044}', '\u{2215}', '\u{2216}', '\u{FE52}', '\u{FF0E}', '\u{FF0F}',
    '\u{FF3C}',
];

/// Reading a URI takes time, which its sender must not choose.
const MAX_REQUESTED_URI: usize = 8 * 1024;

/// The toolset of the longest prefix that fits as the URI is written, then those of the prefixes that a
/// lenient server could take for it. Empty if none fits, or if the URI could lead out of its prefix.
pub fn toolsets_of<'a>(prefixes: &'a BTreeMap<String, Member>, uri: &str) -> Vec<&'a str> {
    if uri.len() > MAX_REQUESTED_URI {
        return Vec::new();
    }
    let written = prefixes.iter().filter(|(prefix, _)| is_under(uri, prefix)).max_by_key(|(prefix, _)| prefix.len());
    let Some(((written, member), uri)) = written.and_then(|it| Some((it, lenient_reading(uri)?))) else {
        return Vec::new();
    };
    let shortest = lenient_reading(written).map_or(0, |prefix| prefix.len());
    let readings = [bare_names(&uri), uri];
    let could_fit = |prefix: &str| {
        let prefix = lenient_reading(prefix).filter(|prefix| prefix.len() >= shortest);
        // Without its final slash, a folder's URI names the same folder.
        prefix.is_some_and(|prefix| readings.iter().any(|uri| is_under(uri, prefix.trim_end_matches('/'))))
    };
    let others = prefixes.iter().filter(|(prefix, _)| could_fit(prefix)).map(|(_, member)| member);
    [member].into_iter().chain(others).map(|member| member.toolset.as_str()).collect()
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
    let decoded = percent_decode_str(uri).decode_utf8().ok()?;
    let is_encoded_twice = percent_decode_str(&decoded).ne(decoded.bytes()) || decoded.contains("%u");
    let is_unsafe = |c: char| c == '\\' || is_deceptive(c) || LOOKALIKES.contains(&c);
    let mut segments = decoded.split(['/', '?', '#', ';', ':', '=', '&']);
    let has_dot_segment =
        segments.any(|segment| segment.contains('.') && segment.trim_matches(['.', ' ', '+']).is_empty());
    // Joined to a folder, a path that begins with a slash replaces it.
    let restarts = decoded.split_once("://").map_or(&*decoded, |(_, rest)| rest).contains("//");
    (!is_encoded_twice && !decoded.contains(is_unsafe) && !has_dot_segment && !restarts).then(|| decoded.to_lowercase())
}
