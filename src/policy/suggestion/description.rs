//! What a tool's description says that it does.

use super::vocabulary::{Act, is_conjunction, verb};
use super::words;

const MAX_CHARS: usize = 2_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opening {
    Does(Act, String),
    Unclear,
}

fn sentence(description: &str) -> Vec<String> {
    let first = words::head(description, MAX_CHARS).trim().split(['.', '\n']).next().unwrap_or_default();
    first.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(words::folded).collect()
}

pub fn opening(description: &str) -> Opening {
    let first = sentence(description).into_iter().next();
    first.and_then(|word| Some(Opening::Does(verb(&words::singular(&word))?.act, word))).unwrap_or(Opening::Unclear)
}

pub fn side_effect(description: &str) -> Option<String> {
    let words = sentence(description);
    let leads = |at: usize| at == 0 || is_conjunction(&words[at - 1]);
    let writes = |word: &str| verb(&words::singular(word)).is_some_and(|it| it.act > Act::Read && !it.also_noun);
    words.iter().enumerate().find(|(at, word)| leads(*at) && writes(word)).map(|(_, word)| word.clone())
}
