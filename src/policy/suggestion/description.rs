//! What a tool's description says that it does.

mod effects;

pub use self::effects::is_mild;
use super::vocabulary::{Act, Verb, verb};
use super::words::{self, singular};
use crate::policy::text::is_among;

const MAX_CHARS: usize = 2_000;

/// Words that come before the verb, as in "Use this tool to ...".
const PREAMBLE: &str = "this the a an tool function endpoint method api use used to that which will can you it is \
    allows allow lets let enables helps help users user for also first always purpose description mcp dieses das ein \
    werkzeug";
const DETERMINERS: &str = "it them the a an all each one its their sie es ihn den die das ein eine einen alle";

/// Verbs that report in a sentence, though they would not in a name.
const REPORTING: &str = "return compute extract scrape detect identify investigate assess liefert liest \
    gibt ruft listet zeigt sucht findet holt prueft";
/// Verbs that leave it to their object what is done. They read if that is one of `REPORTS`: "Perform a search".
const LIGHT: &str = "perform do conduct run execute generate provide give display report fuehrt";
const REPORTS: &str = "search lookup information detail overview summary instruction documentation statistic insight \
    log metric promql logql traceql jql breakdown suche";
/// Verbs with which a later sentence speaks to the caller.
const ADVICE: &str = "pass provide specify supply set call filter";

/// What the description begins by saying, with the word that says so.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opening {
    Does(Act, String),
    Unclear,
}

/// The beginning of a description, as sentences of words.
pub struct Description {
    sentences: Vec<Vec<String>>,
}

impl Description {
    pub fn new(text: &str) -> Self {
        let text = without_label(words::head(text, MAX_CHARS));
        let lines = text.lines().take_while(|line| !begins_reference(line));
        let sentences = lines.flat_map(|line| line.split(". ")).flat_map(|part| part.split([';', '!', '?']));
        Self { sentences: sentences.map(words::of_text).filter(|it| !without_preamble(it).is_empty()).collect() }
    }

    pub fn first(&self) -> &[String] {
        self.sentences.first().map_or(&[], Vec::as_slice)
    }

    pub fn sentences(&self) -> impl Iterator<Item = &[String]> {
        self.sentences.iter().map(Vec::as_slice)
    }

    pub fn opening(&self) -> Opening {
        let first = opening(self.first());
        // Tools that write return something too: "Returns the file. Render a video".
        let only_returns = matches!(&first, Opening::Does(Act::Read, word) if singular(word) == "return");
        let is_own_verb = |word: &str| singular(word) == word && !is_among(ADVICE, word);
        let is_deed = |it: &Opening| matches!(it, Opening::Does(act, word) if *act > Act::Read && is_own_verb(word));
        let later = self.sentences().skip(1).filter(|it| only_returns && without_preamble(it).len() == it.len());
        later.map(opening).find(is_deed).unwrap_or(first)
    }

    /// Words by which the tool itself writes or spends, as opposed to advice such as "Use the id to delete it".
    pub fn side_effects(&self) -> impl Iterator<Item = &str> {
        let sentences = self.sentences.iter().enumerate();
        sentences.flat_map(|(index, sentence)| effects::find(sentence, index == 0)).map(String::as_str)
    }
}

fn opening(sentence: &[String]) -> Opening {
    let said = without_preamble(sentence);
    let Some((word, rest)) = said.split_first() else {
        return Opening::Unclear;
    };
    let does = |act, word: &str| Opening::Does(act, words::head(word, 32).to_owned());
    if let Some(report) = report(said) {
        return does(Act::Read, report);
    }
    if is_among(REPORTING, &singular(word)) {
        return does(Act::Read, word);
    }
    match (inflected(word), has_object(rest), infinitive(said)) {
        // "Clear documentation of ...".
        (Some(Verb { act: Act::Destroy, also_noun: true }), false, _) => does(Act::Write, word),
        (Some(Verb { also_noun: true, .. }) | None, _, Some((verb, word))) => does(verb.act, word),
        (Some(verb), ..) => does(verb.act, word),
        // A verb unknown here: "Shuffle the list".
        (None, true, _) if word.bytes().all(|it| it.is_ascii_lowercase()) => does(Act::Run, word),
        (None, ..) => Opening::Unclear,
    }
}

/// Without a tag in front: `[beta] Lists ...`.
fn without_label(text: &str) -> &str {
    let text = text.trim_start();
    text.strip_prefix('[').and_then(|rest| rest.split_once(']')).map_or(text, |(_, rest)| rest)
}

/// What follows such a heading is about arguments, results or other tools.
fn begins_reference(line: &str) -> bool {
    let heading = line.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    is_among("args arguments parameters params returns raises example examples", &heading)
}

fn without_preamble(sentence: &[String]) -> &[String] {
    let is_adverb = |word: &str| word.ends_with("ly") && verb(word).is_none();
    let is_preamble = |word: &&String| is_among(PREAMBLE, word) || is_adverb(word) || word.parse::<u8>().is_ok();
    &sentence[sentence.iter().take_while(is_preamble).count()..]
}

fn until<'a>(sentence: &'a [String], ends: &str) -> &'a [String] {
    sentence.split(|word| is_among(ends, word)).next().unwrap_or_default()
}

fn has_object(rest: &[String]) -> bool {
    rest.first().is_some_and(|next| is_among(DETERMINERS, next))
}

/// Also in the third person: `creates`, `loescht`, `sendet`, `speichert`.
fn inflected(word: &str) -> Option<Verb> {
    let german = |(ending, infinitive): (&str, &str)| verb(&format!("{}{infinitive}", word.strip_suffix(ending)?));
    let german = || [("t", "en"), ("et", "en"), ("rt", "rn"), ("lt", "ln")].into_iter().find_map(german);
    let separable = || is_among("legt fuegt traegt", word).then_some(Verb { act: Act::Write, also_noun: false });
    verb(word).or_else(|| verb(&singular(word))).or_else(|| german().filter(|it| !it.also_noun)).or_else(separable)
}

/// A German infinitive ends its sentence: "Rechnung abrufen".
fn infinitive(said: &[String]) -> Option<(Verb, &String)> {
    let last = said.last().filter(|word| word.len() > 4 && (word.ends_with("en") || word.ends_with("ern")))?;
    verb(last).filter(|it| !it.also_noun).map(|verb| (verb, last))
}

/// The object of a light verb, if it is a report.
fn report(said: &[String]) -> Option<&String> {
    let (_, rest) = said.split_first().filter(|(word, _)| is_among(LIGHT, &singular(word)))?;
    until(rest, "and or to on in with from for").iter().take(4).find(|word| is_among(REPORTS, &singular(word)))
}
