//! The things that one name mentions.

use crate::policy::suggestion::vocabulary::{Act, is_conjunction, verb};
use crate::policy::suggestion::words::singular;
use crate::policy::text::is_among;

/// A product, a thing and its plural ending fit in a toolset's 64 bytes.
const MAX_WORD_BYTES: usize = 30;

const PREPOSITIONS: &str = "by for from to in on of with at as into via using nach von fuer mit aus";
/// Words that qualify a thing, or that fit any.
const VAGUE: &str = "a an the all my me one many multiple single bulk batch new current latest recent next last top \
    available active pending global sub id name info information detail status tool mcp api by is can up out back \
    inline custom v1 v2 v3 alle neue";
const UNCOUNTABLE: &str = "data metadata content code health weather time text media memory history usage storage \
    network console search config security access mail";
const SYNONYMS: &[(&str, &str)] = &[
    ("repo", "repository"),
    ("dir", "directory"),
    ("pr", "pull_request"),
    ("pullrequest", "pull_request"),
    ("mr", "merge_request"),
    ("db", "database"),
    ("org", "organization"),
    ("msg", "message"),
];
/// Verbs that make a group whatever they are applied to, if no thing does.
const ACTIVITIES: &[(&str, &str)] = &[
    ("input", "click type press hover drag fill select scroll swipe tap upload handle"),
    ("navigation", "navigate go reload tab tabs wait"),
    ("inspection", "snapshot screenshot console network"),
    ("search", "search suchen"),
];

pub struct Thing {
    pub singular: String,
    /// What a toolset of it would be called, going by this name alone.
    pub label: String,
}

/// In the order of their claim on the tool: its nouns, then its activity.
pub fn things(name: &[String]) -> Vec<Thing> {
    let is_sure_verb = |word: &String| verb(word).is_some_and(|it| !it.also_noun);
    let is_verb = |word: &String| verb(word).is_some();
    let lead = name.iter().position(|word| is_sure_verb(word) || is_among("list search", word));
    let lead = lead.or_else(|| name.iter().position(is_verb));

    let nouns = name.iter().enumerate().filter(|(at, word)| Some(*at) != lead && !is_sure_verb(word) && is_noun(word));
    let nouns = nouns.map(|(at, word)| {
        // An earlier word may be a product: `list_loki_labels`.
        let is_object = at + 1 == name.len() && lead.is_some_and(|lead| lead < at && has_countable_object(&name[lead]));
        Thing::new(word, is_object)
    });
    let activities = ACTIVITIES.iter().filter(|(_, verbs)| name.iter().any(|word| is_among(verbs, word)));
    let mut things: Vec<Thing> = Vec::new();
    for thing in nouns.chain(activities.map(|(activity, _)| Thing::new(activity, false))) {
        if things.iter().all(|known| known.singular != thing.singular) {
            things.push(thing);
        }
    }
    things
}

pub fn is_fit(word: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (2..=MAX_WORD_BYTES).contains(&word.len()) && word.bytes().all(is_allowed) && !word.starts_with(char::is_numeric)
}

/// Not `query_loki`, and no German verb, whose nouns take other endings.
fn has_countable_object(verb: &str) -> bool {
    is_among("get list create add update edit set delete remove read write", verb)
}

fn is_noun(word: &str) -> bool {
    let is_reading = verb(word).is_some_and(|it| it.act == Act::Read) && !is_among("query view", word);
    is_fit(word)
        && !is_reading
        && !is_conjunction(word)
        && !is_among(PREPOSITIONS, word)
        && !is_among(VAGUE, &singular(word))
}

impl Thing {
    fn new(word: &str, is_countable: bool) -> Self {
        let base = singular(word);
        let is_plural = base != word;
        let synonym = SYNONYMS.iter().find(|(short, _)| *short == base).map(|(_, long)| (*long).to_owned());
        let label = match &synonym {
            Some(long) => plural(long),
            None if is_countable && !is_plural => plural(word),
            None => word.to_owned(),
        };
        Self { singular: synonym.unwrap_or(base), label }
    }
}

fn plural(word: &str) -> String {
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| word.ends_with(ending));
    match word.strip_suffix('y') {
        _ if is_among(UNCOUNTABLE, word) || word.len() < 3 => word.to_owned(),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if ends_in(&["ss", "sh", "ch", "x"]) => format!("{word}es"),
        _ if ends_in(&["s", "ing", "ed"]) => word.to_owned(),
        _ => format!("{word}s"),
    }
}
