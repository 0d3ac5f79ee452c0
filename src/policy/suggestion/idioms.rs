//! Words of a name that mean something else together, or that are written as one.

use super::words;

/// Each with the words that say the same plainly.
const IDIOMS: &[(&[&str], &[&str])] = &[
    // No deletions.
    (&["drag", "and", "drop"], &["drag"]),
    (&["browser", "drop"], &["browser", "drag"]),
    (&["mouse", "drop"], &["mouse", "drag"]),
    (&["drop", "pin"], &["pin"]),
    (&["drop", "down"], &["dropdown"]),
    (&["drop", "off"], &["dropoff"]),
    (&["drop", "shadow"], &["shadow"]),
    (&["drop", "zone"], &["dropzone"]),
    (&["kill", "switch"], &["killswitch"]),
    (&["is", "empty"], &["check", "emptiness"]),
    (&["can", "delete"], &["check", "deletion"]),
    (&["truncate", "text"], &["shorten", "text"]),
    (&["truncate", "string"], &["shorten", "string"]),
    // Nouns.
    (&["pull", "request"], &["pull_request"]),
    (&["pull", "requests"], &["pull_requests"]),
    (&["merge", "request"], &["merge_request"]),
    (&["merge", "requests"], &["merge_requests"]),
    (&["work", "item"], &["work_item"]),
    (&["work", "items"], &["work_items"]),
    (&["on", "call"], &["oncall"]),
    // Writing, in words that read.
    (&["check", "out"], &["checkout"]),
    (&["check", "in"], &["checkin"]),
    (&["check", "off"], &["mark"]),
    (&["check", "box"], &["click", "box"]),
    (&["check", "checkbox"], &["click", "checkbox"]),
    (&["for", "sale"], &["and", "sell"]),
    (&["as", "read"], &["and", "mark"]),
    (&["identify", "user"], &["register", "user"]),
    (&["get", "set"], &["set"]),
    (&["git", "fetch"], &["git", "sync"]),
    (&["lfs", "fetch"], &["lfs", "sync"]),
    (&["show", "notification"], &["notify"]),
    (&["show", "dialog"], &["notify"]),
    (&["to", "file"], &["and", "save", "file"]),
    (&["to", "disk"], &["and", "save"]),
    // Phrasal verbs.
    (&["to", "trash"], &["and", "trash"]),
    (&["tear", "down"], &["teardown"]),
    (&["shut", "down"], &["shutdown"]),
    (&["look", "up"], &["lookup"]),
];

/// Verbs that are recognised with their object attached: `deletefile`, `kontoloeschen`.
const GLUED_BEFORE: &[&str] = &["getorcreate", "delete", "remove", "destroy", "purge", "create", "update"];
const GLUED_AFTER: &[&str] = &["loeschen", "entfernen", "erstellen", "anlegen", "aendern", "speichern", "abrufen"];

pub fn plain_words(name: &str) -> Vec<String> {
    let words = words::of_name(name);
    let words: Vec<&str> = words.iter().flat_map(|word| unglued(word)).filter(|word| !word.is_empty()).collect();
    let mut rest = words.as_slice();
    let mut plain = Vec::new();
    while !rest.is_empty() {
        let idiom = IDIOMS.iter().find(|(idiom, _)| rest.starts_with(idiom));
        let (idiom, meaning) = idiom.copied().unwrap_or((&rest[..1], &rest[..1]));
        plain.extend(meaning.iter().map(|word| (*word).to_owned()));
        rest = &rest[idiom.len()..];
    }
    plain
}

fn unglued(word: &str) -> [&str; 2] {
    // Not `deleteditems`, `removers` or `updateable`.
    let is_object = |rest: &&str| {
        let begins = |starts: &[&str]| starts.iter().any(|start| rest.starts_with(start));
        rest.len() >= 3 && (!begins(&["d", "able", "ed", "ers", "ing"]) || begins(&["data", "dir", "doc"]))
    };
    let before = GLUED_BEFORE
        .iter()
        .find_map(|verb| Some([verb.trim_start_matches("getor"), word.strip_prefix(verb).filter(is_object)?]));
    let after =
        || GLUED_AFTER.iter().find_map(|verb| Some([word.strip_suffix(verb).filter(|it| it.len() > 3)?, *verb]));
    before.or_else(after).unwrap_or([word, ""])
}
