//! Finds a blocked deed in a tool's description.
//!
//! Only the verb that opens a sentence tells what the tool itself does. That verb and its object are read as a name.

use std::sync::LazyLock;

use super::Blocked;
use super::grammar::GRAMMAR;
use super::letters::bare;
use super::table::RULES;
use super::words::Words;

const MAX_CHARACTERS: usize = 400;
const MAX_SENTENCES: usize = 2;
/// A verb and its object are seldom longer.
const MAX_WORDS: usize = 8;

/// May come before the verb: "Use this tool to ...".
static OPENINGS: LazyLock<Words> = LazyLock::new(|| {
    Words::of(
        "a this the tool function endpoint method action operation api use used call to will can is it you user users
         allows lets enables helps permanently irreversibly immediately securely dieses werkzeug",
    )
});

/// End the object, beside prepositions and connectives.
static ENDINGS: LazyLock<Words> = LazyLock::new(|| {
    Words::of("that which who whose if when where so after before about through within between under based given des")
});

/// Something is deleted from one of these, and goes on existing.
static GROUPINGS: LazyLock<Words> =
    LazyLock::new(|| Words::of("group team channel list segment role project conversation workspace board"));

pub fn find(description: &str) -> Option<Blocked> {
    let start: String = description.chars().take(MAX_CHARACTERS).collect();
    let sentences = start.split('\n').flat_map(|line| line.split(". ")).filter(|text| !text.trim().is_empty());
    sentences.take(MAX_SENTENCES).find_map(deed)
}

fn deed(sentence: &str) -> Option<Blocked> {
    let untagged = sentence.trim_start().strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let clause = untagged.map_or(sentence, |(_, rest)| rest).split([',', ';', ':', '(', '—']).next()?;
    let words: Vec<Vec<u8>> = clause
        .split_whitespace()
        .map(|word| bare(word.trim_end_matches("'s")).collect::<Vec<_>>())
        .filter(|word| !word.is_empty())
        .skip_while(|word| OPENINGS.holds(word))
        .collect();
    let (verb, rest) = words.split_first()?;
    let (object, place) = rest.split_at(rest.iter().position(|word| ends_object(word)).unwrap_or(rest.len()));
    let verb = plain_verb(verb)?;
    // "Transfers to an agent" has no object to judge by.
    if object.len() >= MAX_WORDS || object.is_empty() && !matches!(verb.as_slice(), b"pay" | b"buy") {
        return None;
    }
    let name = [&[verb], object].concat().join(&b' ');
    let leaves_a_group = place.iter().take(MAX_WORDS).any(|word| GROUPINGS.holds_noun(word));
    Blocked::by_name(&String::from_utf8_lossy(&name))
        .filter(|entry| *entry != Blocked::AccountDelete || !leaves_a_group)
}

fn ends_object(word: &[u8]) -> bool {
    // `an` is a German preposition, but here it is the English article.
    let leads_on = GRAMMAR.prepositions.holds(word) && word != b"an" || GRAMMAR.connectives.holds(word);
    leads_on && !GRAMMAR.conjunctions.holds(word) || ENDINGS.holds(word)
}

/// The table's form of "deletes" or "löscht", if a rule has that verb.
fn plain_verb(word: &[u8]) -> Option<Vec<u8>> {
    let forms = [
        Some(word.to_vec()),
        word.strip_suffix(b"s").map(<[u8]>::to_vec),
        word.strip_suffix(b"t").map(|stem| [stem.strip_suffix(b"e").unwrap_or(stem), b"e"].concat()),
    ];
    forms.into_iter().flatten().find(|form| RULES.iter().any(|rule| rule.verbs.holds(form)))
}
