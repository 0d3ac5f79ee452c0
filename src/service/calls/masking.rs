//! What is kept of a caller's own words: nothing that looks like a secret, and not much.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::value::RawValue;

use crate::policy::json;
use crate::policy::text::{excerpt, is_among, with_secrets_hidden};
use crate::upstream::secret_values::{is_random, names_secret, names_setting, words};

const MASK: &str = "[secret]";
const CUT: &str = "[cut]";
/// Of JSON. What stands for the rest can add a little.
const MAX_ARGUMENTS: usize = 8 * 1024;
const MAX_STRING: usize = 1_000;
const MAX_NAME: usize = 256;
/// In characters, so that it fits an index.
const MAX_URI: usize = 500;
const MAX_DEPTH: usize = 16;
/// A shorter run of letters and digits may be anything.
const SHORTEST_RANDOM: usize = 20;

/// Alone, `key` names an issue, an object or an entry more often than a secret.
const SECRET_KEYS: &str = "access account admin api app auth client consumer deploy encryption license licence master \
                           private root secret security service session shared signing ssh subscription";
const OTHER_SECRETS: &str = "cvc cvv mnemonic otp passcode passwords pin secrets sig signature totp";
/// Their values are long and random, and say what a call was about.
const IDENTIFIERS: &str = "commit digest etag file hash ids oid rev revision sha uuid";

/// Each has the secret in its last group.
static FORMS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|$))",
        r"(?-u:\b)((?:[spr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|hf_|npm_|pypi-|whsec_|shpat_|ntn_|AIza|ya29\.)[A-Za-z_-]*[0-9A-Z][0-9A-Za-z_.-]{10,}|A[KS]IA[A-Z0-9]{16})",
        r"(?-u:\b)(?i-u:bearer|basic|token) +([A-Za-z._~+/-]*[0-9=][A-Za-z0-9._~+/=-]{5,}|[a-z._~+/-]*[A-Z][A-Za-z0-9._~+/=-]{19,})",
        r"://[^/:@ \n]*:([^/ \n]+)@",
        r#"(?i-u:identified by|password) +('[^']*'|"[^"]*")"#,
        r"hooks\.slack\.com/services/([A-Za-z0-9/]+)",
    ]
    .into_iter()
    .filter_map(|form| Regex::new(form).ok())
    .collect()
});

/// A name and what joins it to a value, as in `TOKEN=`, `"password": ` and `--api-key `.
static NAMED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"([A-Za-z][A-Za-z0-9_.-]*)\\?["']?[ \t]*[:=][ \t]*|--([A-Za-z][A-Za-z0-9-]*) +"#).ok()
});

/// Valid JSON, whatever it is given.
pub(super) fn masked_arguments(arguments: &RawValue) -> String {
    let (mut text, mended) = (String::new(), json::mended(arguments.get().as_bytes()));
    write(&String::from_utf8_lossy(&mended), "", 0, &mut text);
    text
}

/// The name of an action or a prompt. It may well hold a word such as `token`.
pub(super) fn masked_name(name: &str) -> String {
    excerpt(&with_secrets_hidden(name), MAX_NAME)
}

pub fn masked_uri(uri: &str) -> String {
    excerpt(&masked_text(uri, true), MAX_URI)
}

fn write(json: &str, name: &str, depth: usize, text: &mut String) {
    let string = |text: &mut String, value: &str| text.push_str(&serde_json::Value::from(value).to_string());
    let json = json.trim();
    match json.bytes().next() {
        Some(b't' | b'f' | b'n') => text.push_str(json),
        _ if is_secrets_name(name) => string(text, MASK),
        Some(b'"') => {
            let value: String = serde_json::from_str(json).unwrap_or_default();
            // More than is kept, so that a secret that lies across the cut is still recognised.
            let read = &value[..value.floor_char_boundary(8 * MAX_STRING)];
            let masked = masked_text(read, is_identifiers_name(name));
            let kept = &masked[..masked.floor_char_boundary(MAX_STRING)];
            string(
                text,
                &if kept.len() < masked.len() || read.len() < value.len() { format!("{kept}{CUT}") } else { masked },
            );
        }
        Some(b'{') if depth < MAX_DEPTH => match serde_json::from_str(json) {
            Ok(members) => write_object(&members, depth, text),
            Err(_) => string(text, CUT),
        },
        Some(b'[') if depth < MAX_DEPTH => {
            write_list(&serde_json::from_str::<Vec<_>>(json).unwrap_or_default(), name, depth, text)
        }
        Some(b'-' | b'0'..=b'9') if json.len() <= MAX_NAME => text.push_str(json),
        _ => string(text, CUT),
    }
}

fn write_object(members: &BTreeMap<String, &RawValue>, depth: usize, text: &mut String) {
    // As in {"name": "API_TOKEN", "value": "..."}.
    let label = ["name", "key", "Name", "Key", "header", "field"].into_iter().filter_map(|label| members.get(label));
    let label =
        label.filter_map(|label| serde_json::from_str::<String>(label.get()).ok()).find(|it| is_secrets_name(it));
    // Short values first, so that a long text does not push out the path to which it was written.
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_key(|(_, value)| value.get().len() > MAX_NAME);
    text.push('{');
    for (position, (name, value)) in members.into_iter().enumerate() {
        text.push_str(if position == 0 { "" } else { "," });
        if text.len() > MAX_ARGUMENTS {
            text.push_str(&format!("\"{CUT}\":null"));
            break;
        }
        let shown = masked_text(&name[..name.floor_char_boundary(MAX_NAME)], true);
        text.push_str(&format!("{}:", serde_json::Value::from(shown)));
        let is_labelled = ["value", "text"].iter().any(|word| name.eq_ignore_ascii_case(word));
        write(value.get(), label.as_ref().filter(|_| is_labelled).unwrap_or(name), depth + 1, text);
    }
    text.push('}');
}

fn write_list(items: &[&RawValue], name: &str, depth: usize, text: &mut String) {
    let mut before = String::new();
    text.push('[');
    for (position, item) in items.iter().enumerate() {
        text.push_str(if position == 0 { "" } else { "," });
        if text.len() > MAX_ARGUMENTS {
            text.push_str(&format!("\"{CUT}\""));
            break;
        }
        // As in ["--password", "..."] and ["Authorization", "..."].
        let follows_name = before.starts_with("--") || (position == 1 && items.len() == 2);
        write(item.get(), if follows_name && is_secrets_name(&before) { &before } else { name }, depth + 1, text);
        before = serde_json::from_str(item.get()).unwrap_or_default();
    }
    text.push(']');
}

fn is_secrets_name(name: &str) -> bool {
    let words = words(&apart(name));
    match words.as_slice() {
        _ if name.len() > MAX_NAME => false,
        [.., kind, last] if last == "key" => is_among(SECRET_KEYS, kind),
        [.., last] if last.ends_with("key") => is_among(SECRET_KEYS, last.trim_end_matches("key")),
        [.., kind, last] if kind == "card" && last == "number" => true,
        [.., last] => names_secret(last) || is_among(OTHER_SECRETS, last),
        [] => false,
    }
}

fn is_identifiers_name(name: &str) -> bool {
    let name = apart(name);
    names_setting(&name) || words(&name).last().is_some_and(|last| is_among(IDENTIFIERS, last))
}

/// `apiKey` as `api Key`.
fn apart(name: &str) -> String {
    let (mut apart, mut follows_lower) = (String::new(), false);
    for c in name.chars().take(MAX_NAME) {
        apart.extend((follows_lower && c.is_ascii_uppercase()).then_some(' ').into_iter().chain([c]));
        follows_lower = c.is_ascii_lowercase();
    }
    apart
}

/// In an identifier, being long and random is no sign of a secret.
fn masked_text(text: &str, is_identifier: bool) -> String {
    let mut text = with_secrets_hidden(text);
    for form in FORMS.iter() {
        text = form.replace_all(&text, with_last_group_masked).into_owned();
    }
    let text = without_named_values(&text);
    if is_identifier {
        return text;
    }
    let runs = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric());
    let masked = runs.flat_map(|piece| {
        let (run, end) = piece.split_at(piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).len());
        [if run.len() >= SHORTEST_RANDOM && is_random(run) { MASK } else { run }, end]
    });
    masked.collect()
}

fn with_last_group_masked(found: &Captures<'_>) -> String {
    let (whole, secret) = (found.get_match(), found.iter().flatten().last().map_or(0..0, |group| group.range()));
    let piece =
        |from: usize, to: usize| whole.as_str().get(from - whole.start()..to - whole.start()).unwrap_or_default();
    format!("{}{MASK}{}", piece(whole.start(), secret.start), piece(secret.end, whole.end()))
}

fn without_named_values(text: &str) -> String {
    let (mut kept, mut from) = (String::new(), 0);
    for found in NAMED.iter().flat_map(|named| named.captures_iter(text)) {
        let (whole, name) = (found.get_match(), found.get(1).or(found.get(2)).map_or("", |name| name.as_str()));
        let is_parameter = text[..whole.start()].ends_with(['?', '&']) && is_among("key code", name);
        if whole.start() < from || !(is_parameter || is_secrets_name(name)) {
            continue;
        }
        let rest = &text[whole.end()..];
        let quote = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote));
        let value = &rest[quote.map_or(0, str::len)..];
        let length = match quote {
            Some(quote) => value.find(quote),
            // A header, or a line of YAML, goes on to its end.
            None if whole.as_str().contains(':') => value.find(['\n', '\r', '"', '\'']),
            None => value.find(|c: char| c.is_whitespace() || "&;\"'".contains(c)),
        };
        let (start, length) = (text.len() - value.len(), length.unwrap_or(value.len()));
        kept.extend([&text[from..start], if length == 0 { "" } else { MASK }]);
        from = start + length;
    }
    kept + &text[from..]
}

#[cfg(test)]
mod tests;
