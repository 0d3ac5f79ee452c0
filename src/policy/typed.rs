//! The words of dates, spans and rates, as people type them in any of our languages.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::locale::{LANGUAGES, Locale};
use crate::message::Message;

/// The translation of each is all its spellings, with spaces between them.
fn words() -> Vec<Message> {
    vec![
        t!("seconds").meaning("typed: every spelling"),
        t!("minutes").meaning("typed: every spelling"),
        t!("hours").meaning("typed: every spelling"),
        t!("days").meaning("typed: every spelling"),
        t!("weeks").meaning("typed: every spelling"),
        t!("months").meaning("typed: every spelling"),
        t!("years").meaning("typed: every spelling"),
        t!("today").meaning("typed: every spelling"),
        t!("yesterday").meaning("typed: every spelling"),
        t!("ago").meaning("typed: every spelling"),
        t!("at").meaning("typed: words around a time of day"),
        t!("calls").meaning("typed: every spelling"),
        t!("per").meaning("typed: every spelling"),
        t!("jan").meaning("typed: every spelling"),
        t!("feb").meaning("typed: every spelling"),
        t!("mar").meaning("typed: every spelling"),
        t!("apr").meaning("typed: every spelling"),
        t!("may").meaning("typed: every spelling"),
        t!("jun").meaning("typed: every spelling"),
        t!("jul").meaning("typed: every spelling"),
        t!("aug").meaning("typed: every spelling"),
        t!("sep").meaning("typed: every spelling"),
        t!("oct").meaning("typed: every spelling"),
        t!("nov").meaning("typed: every spelling"),
        t!("dec").meaning("typed: every spelling"),
    ]
}

static ENGLISH: LazyLock<HashMap<String, Message>> = LazyLock::new(|| {
    let mut english = HashMap::new();
    for locale in LANGUAGES.iter().map(|language| Locale { language, ..Locale::default() }) {
        for word in words() {
            for spelling in locale.say(&word).split_whitespace() {
                english.entry(spelling.to_lowercase()).or_insert_with(|| word.clone());
            }
        }
    }
    english
});

/// `read` knows English. If it fails, it gets the text again with its words translated.
pub fn in_any_language<T>(text: &str, read: impl Fn(&str) -> Option<T>) -> Option<T> {
    read(text).or_else(|| read(&in_english(text)))
}

/// `5. Okt. 2030` becomes `5. oct 2030`. Other words keep their case, and every kind of space becomes a plain one.
fn in_english(text: &str) -> String {
    let (mut english, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(char::is_alphabetic) {
        let (before, from_word) = rest.split_at(start);
        let (word, after) = from_word.split_at(from_word.find(|c: char| !c.is_alphabetic()).unwrap_or(from_word.len()));
        let known = ENGLISH.get(&word.to_lowercase());
        english.extend([before, known.map_or(word, Message::as_str)]);
        rest = after.strip_prefix('.').filter(|_| known.is_some()).unwrap_or(after);
    }
    (english + rest).split_whitespace().collect::<Vec<_>>().join(" ")
}
