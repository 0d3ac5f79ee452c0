//! What has changed in a definition, for a person who must judge it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::{self, Write};

use serde_json::Value;

use super::Definition;
use crate::policy::text::is_invisible;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// Names the member that the following lines are of.
    Place,
    Kept,
    Removed,
    Added,
}

/// It holds no character that could hide or reorder anything.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    pub mark: Mark,
    pub text: String,
}

/// Each member that differs. A text is shown whole, sentence by sentence.
pub fn difference(before: Option<&Definition>, after: Option<&Definition>) -> Vec<Line> {
    let [old, new] = [before, after].map(|definition| {
        let mut leaves = BTreeMap::new();
        definition.into_iter().for_each(|definition| flatten(&definition.normal(), String::new(), &mut leaves));
        leaves.remove("name");
        leaves
    });
    let places: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let mut lines = Vec::new();
    for place in places.into_iter().filter(|place| old.get(*place) != new.get(*place)) {
        lines.push(Line { mark: Mark::Place, text: visible(place) });
        let [old, new] = [&old, &new].map(|leaves| leaves.get(place).map(sentences).unwrap_or_default());
        let [in_old, in_new] = [&old, &new].map(|sentences| sentences.iter().collect::<HashSet<_>>());
        // If no sentence is new or gone, their order or the spaces between them have changed.
        let is_kept = |sentence: &String| in_old != in_new && in_old.contains(sentence) && in_new.contains(sentence);
        let removed = old.iter().filter(|sentence| !is_kept(sentence)).map(|sentence| (Mark::Removed, sentence));
        let current = new.iter().map(|sentence| (if is_kept(sentence) { Mark::Kept } else { Mark::Added }, sentence));
        lines.extend(removed.chain(current).map(|(mark, sentence)| Line { mark, text: visible(sentence) }));
    }
    lines
}

fn flatten(value: &Value, place: String, leaves: &mut BTreeMap<String, Value>) {
    // Quoted, so that no key can pass for the path to another member and hide that one.
    let is_plain = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_$-/".contains(c));
    let within = |key: &str| {
        let key = if is_plain(key) { key.to_owned() } else { Value::from(key).to_string() };
        if place.is_empty() { key } else { format!("{place}.{key}") }
    };
    match value {
        Value::Object(members) if !members.is_empty() || place.is_empty() => {
            members.iter().for_each(|(key, value)| flatten(value, within(key), leaves));
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().enumerate().for_each(|(number, item)| flatten(item, format!("{place}[{number}]"), leaves));
        }
        leaf => drop(leaves.insert(place, leaf.clone())),
    }
}

fn sentences(leaf: &Value) -> Vec<String> {
    let Some(text) = leaf.as_str().filter(|text| !text.trim().is_empty()) else {
        return vec![leaf.to_string()];
    };
    let sentences = text.split('\n').flat_map(|line| line.split_inclusive(". "));
    sentences.map(|sentence| sentence.trim_matches(' ').to_owned()).filter(|sentence| !sentence.is_empty()).collect()
}

fn visible(text: &str) -> String {
    let mut shown = String::new();
    for c in text.chars() {
        // Unassigned and private characters, and marks that draw nothing by themselves, are those that Rust escapes.
        if is_invisible(c) || c == '\u{2800}' || !c.is_ascii() && c.escape_debug().len() > 1 {
            let _ = write!(shown, "<U+{:04X}>", u32::from(c));
        } else if c != ' ' || !shown.ends_with("    ") {
            shown.push(c);
        }
    }
    shown
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mark {
            Mark::Place => write!(f, "{}:", self.text),
            Mark::Kept => write!(f, "    {}", self.text),
            Mark::Removed => write!(f, "  - {}", self.text),
            Mark::Added => write!(f, "  + {}", self.text),
        }
    }
}
