//! What is kept of a caller's own words: nothing that looks like a secret, and not much.

mod names;
mod text;

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use self::names::{describes_secret, is_identifiers_name, is_secrets_name, leads_pair};
use self::text::{masked_text, without_known_forms, without_named_values};
use crate::policy::json;
use crate::policy::text::{excerpt, with_secrets_hidden};

const MASK: &str = "[secret]";
const CUT: &str = "[cut]";
/// Of JSON. What stands for the rest can add a little.
const MAX_ARGUMENTS: usize = 8 * 1024;
const MAX_STRING: usize = 1_000;
const MAX_NAME: usize = 256;
/// In characters, so that it fits an index.
const MAX_URI: usize = 500;
const MAX_DEPTH: usize = 16;
/// Each level reads all that is in it again, so what is larger than this is followed only so far.
const LARGE: usize = 256 * 1024;
const MAX_DEPTH_OF_LARGE: usize = 3;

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
    excerpt(&without_named_values(&without_known_forms(uri), true), MAX_URI)
}

fn write(json: &str, name: &str, depth: usize, text: &mut String) {
    let string = |text: &mut String, value: &str| text.push_str(&serde_json::Value::from(value).to_string());
    let json = json.trim();
    let goes_deeper = depth < if json.len() > LARGE { MAX_DEPTH_OF_LARGE } else { MAX_DEPTH };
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
        Some(b'{') if goes_deeper => match serde_json::from_str(json) {
            Ok(members) => write_object(&members, depth, text),
            Err(_) => string(text, CUT),
        },
        Some(b'[') if goes_deeper => {
            write_list(&serde_json::from_str::<Vec<_>>(json).unwrap_or_default(), name, depth, text)
        }
        Some(b'-' | b'0'..=b'9') if json.len() <= MAX_NAME => text.push_str(json),
        _ => string(text, CUT),
    }
}

fn write_object(members: &BTreeMap<String, &RawValue>, depth: usize, text: &mut String) {
    let said = |label: &str| serde_json::from_str::<String>(members.get(label)?.get()).ok();
    // As in {"name": "API_TOKEN", "value": "..."} and {"element": "Password field", "text": "..."}.
    let is_about_secret =
        ["name", "key", "Name", "Key", "header", "field"].into_iter().filter_map(said).any(|it| is_secrets_name(&it))
            || ["element", "selector", "label"].into_iter().filter_map(said).any(|it| describes_secret(&it));
    // Names of things first and long values last, so that a text does not push out the path to which it was written.
    let mut members: Vec<_> = members.iter().collect();
    members.sort_by_cached_key(|(name, value)| {
        (!(value.get().starts_with('"') && is_identifiers_name(name)), value.get().len().max(MAX_NAME))
    });
    text.push('{');
    for (position, (name, value)) in members.into_iter().enumerate() {
        text.push_str(if position == 0 { "" } else { "," });
        if text.len() > MAX_ARGUMENTS {
            text.push_str(&format!("\"{CUT}\":null"));
            break;
        }
        let shown = masked_text(&name[..name.floor_char_boundary(MAX_NAME)], true);
        text.push_str(&format!("{}:", serde_json::Value::from(shown)));
        let is_secret = is_about_secret && ["value", "text"].iter().any(|word| name.eq_ignore_ascii_case(word));
        write(value.get(), if is_secret { "secret" } else { name }, depth + 1, text);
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
        let follows_name = before.starts_with("--") || (position == 1 && items.len() == 2 && leads_pair(&before));
        write(item.get(), if follows_name && is_secrets_name(&before) { &before } else { name }, depth + 1, text);
        before = serde_json::from_str(item.get()).unwrap_or_default();
    }
    text.push(']');
}

#[cfg(test)]
mod tests;
