//! Toolsets from the things that a server's tools are named after.

use super::vocabulary::verb;
use super::words;

/// A toolset for each name, in the same order.
pub fn toolsets(names: &[&str]) -> Vec<Option<String>> {
    let is_thing =
        |word: &String| verb(word).is_none() && word.len() <= 64 && word.bytes().all(|it| it.is_ascii_alphanumeric());
    names.iter().map(|name| words::of_name(name).into_iter().find(is_thing)).collect()
}
