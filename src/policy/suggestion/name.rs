//! What a tool's name says that it does.

use super::vocabulary::{Act, FACTS, QUERY_LANGUAGES, Verb, is_conjunction, verb};
use super::words;
use crate::policy::text::is_among;

/// Each with the word that says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Says {
    Does(Act, String),
    /// A word that writes if it is the verb, and may be a noun: `commit_history`.
    Perhaps(String),
    /// No verb, but a kind of report: `cluster_status`.
    Facts(String),
    Nothing,
}

/// Whether the name says that the tool deletes, drops or wipes.
pub fn destroys(name: &str) -> bool {
    matches!(says(name), Says::Does(Act::Destroy, _))
}

/// Whether the name has a verb of writing.
pub fn writes(name: &str) -> bool {
    match says(name) {
        Says::Does(act, _) => act > Act::Read,
        Says::Perhaps(_) => !words::of_name(name).iter().any(|word| verb(word).is_some_and(|it| it.act == Act::Read)),
        Says::Facts(_) | Says::Nothing => false,
    }
}

/// A name of several clauses, such as `get_or_create_user`, says the worst of them.
pub fn says(name: &str) -> Says {
    let words = words::of_name(name);
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let words = without_idioms(&words);
    words.split(|word| is_conjunction(word)).map(clause).rev().max_by_key(Says::weight).unwrap_or(Says::Nothing)
}

/// Runs of words that mean something else together, and the words that say the same plainly.
const IDIOMS: &[(&[&str], &[&str])] = &[
    (&["drag", "and", "drop"], &["drag"]),
    (&["drop", "down"], &["dropdown"]),
    (&["drop", "off"], &["dropoff"]),
    (&["drop", "in"], &["dropin"]),
    (&["drop", "shadow"], &["shadow"]),
    (&["kill", "switch"], &["killswitch"]),
    (&["pull", "request"], &["pr"]),
    (&["pull", "requests"], &["pr"]),
    (&["merge", "request"], &["mr"]),
    (&["merge", "requests"], &["mr"]),
    (&["check", "out"], &["checkout"]),
    (&["check", "in"], &["checkin"]),
    (&["check", "off"], &["mark"]),
    (&["for", "sale"], &["and", "sell"]),
    (&["as", "read"], &["and", "mark"]),
    (&["tear", "down"], &["teardown"]),
    (&["shut", "down"], &["shutdown"]),
    (&["look", "up"], &["lookup"]),
];

fn without_idioms<'a>(mut words: &[&'a str]) -> Vec<&'a str> {
    let mut plain = Vec::new();
    while !words.is_empty() {
        let idiom = IDIOMS.iter().find(|(idiom, _)| words.starts_with(idiom));
        let (idiom, meaning) = idiom.copied().unwrap_or((&words[..1], &words[..1]));
        plain.extend(meaning);
        words = &words[idiom.len()..];
    }
    plain
}

#[derive(Clone, Copy)]
struct Found<'a> {
    at: usize,
    word: &'a str,
    verb: Verb,
}

fn clause(words: &[&str]) -> Says {
    let verbs: Vec<Found> =
        words.iter().enumerate().filter_map(|(at, word)| Some(Found { at, word, verb: verb(word)? })).collect();
    let facts = words.last().filter(|word| is_among(FACTS, word));
    let Some((first, later)) = verbs.split_first() else {
        return facts.map_or(Says::Nothing, |word| Says::Facts((*word).into()));
    };
    let does = |found: &Found| Says::Does(found.verb.act, found.word.into());
    let perhaps = |found: &Found| Says::Perhaps(found.word.into());
    let is_last = |found: &Found| found.at + 1 == words.len();
    let sure = later.iter().find(|it| !it.verb.also_noun);
    let reading = later.iter().find(|it| it.verb.act == Act::Read);

    match (first.verb.act, first.verb.also_noun) {
        // `get_delete_marker`, but `find_replace`.
        (Act::Read, false) => {
            later.iter().find(|it| it.verb.act > Act::Read && !it.verb.also_noun).map_or(does(first), perhaps)
        }
        // `list_delete` and `list_item_add` work on a list, and `list_archive` may.
        (Act::Read, true) => {
            match later.iter().find(|it| it.verb.act > Act::Read && (!it.verb.also_noun || is_last(it))) {
                Some(it) if !it.verb.also_noun && (is_last(it) || first.at > 0) => does(it),
                Some(it) => perhaps(it),
                None => does(first),
            }
        }
        // `execute_delete`.
        (Act::Run, false) => does(sure.filter(|it| it.verb.act > Act::Run).unwrap_or(first)),
        (_, false) => does(first),
        // `commit_get` and `post_delete`. In `mark_read` and `set_show_grid` the later verb is the object.
        (_, true) => match (sure, reading) {
            (Some(it), _) if it.verb.act > Act::Read || it.word == "get" => does(it),
            _ if first.at == 0 && matches!(first.word, "run" | "set" | "mark") => does(first),
            (_, Some(_)) => perhaps(first),
            _ if first.verb.act == Act::Destroy && facts.is_none() => does(first),
            _ if first.verb.act == Act::Destroy && first.at == 0 => does(first),
            _ => perhaps(first),
        },
    }
}

pub fn query_language(name: &str, _description: &str) -> Option<String> {
    let words = words::of_name(name);
    let queries = words.iter().any(|word| word == "query");
    words.into_iter().find(|word| queries && is_among(QUERY_LANGUAGES, word))
}

impl Says {
    fn weight(&self) -> (u8, Option<Act>) {
        match self {
            Self::Nothing => (0, None),
            Self::Facts(_) => (1, None),
            Self::Does(Act::Read, _) => (2, None),
            Self::Perhaps(_) => (3, None),
            Self::Does(act, _) => (4, Some(*act)),
        }
    }
}
