//! Writing and spending that a description mentions, though it begins by reading.

use super::{REPORTING, has_object, inflected, report, until, without_preamble};
use crate::policy::suggestion::vocabulary::{Act, is_conjunction, verb};
use crate::policy::suggestion::words::singular;
use crate::policy::text::is_among;

const NEGATIONS: &str = "not no never without cannot t nor neither nicht kein keine ohne nie";
/// What follows these is an example, a condition or a purpose, not what the tool does.
const ASIDES: &str = "before including like such whether who that which how when eg e";

/// Verbs of writing or running that commonly describe how a tool reads: "Load the page".
const MILD: &str = "answer accept resolve load track print pull open select scan convert download render capture \
    request use call test build crawl authenticate prioritize visit perform do take process evaluate";
/// Words that turn a verb of reading into one of writing, if they follow it closely.
const TURNS: &[(&str, &str)] = &[
    ("check", "off checkbox checkboxes radio"),
    ("list", "sale"),
    ("extract", "archive zip tarball"),
    ("show", "dialog popup toast"),
    ("evaluate", "javascript js script code expression"),
    ("recall", "sent"),
    ("download", "disk local locally directory folder"),
];

/// The words of a sentence that say so.
pub fn find(sentence: &[String], is_first: bool) -> impl Iterator<Item = &String> {
    let sentence = until(without_condition(sentence), NEGATIONS);
    let said = without_preamble(sentence);
    let active = || [turned(said), leading(said, is_first), joined(said)];
    let is_about_the_tool = is_first || is_statement(sentence);
    is_about_the_tool
        .then(active)
        .into_iter()
        .flatten()
        .chain([passive(sentence), spending(sentence), job(said)])
        .flatten()
}

pub fn is_mild(verb: &str) -> bool {
    is_among(MILD, &singular(verb))
}

/// "If there is none, creates one".
fn without_condition(sentence: &[String]) -> &[String] {
    let is_conditional =
        sentence.iter().find(|word| *word != "note").is_some_and(|word| is_among("if when falls wenn", word));
    let comma = sentence.iter().position(|word| word == ",").filter(|_| is_conditional);
    comma.map_or(sentence, |at| &sentence[at + 1..])
}

/// "Creates ..." and "It will create ...". An imperative speaks to the caller: "Set `all` to see more".
fn is_statement(sentence: &[String]) -> bool {
    let said = without_preamble(sentence);
    let has = |words: &str| sentence[..sentence.len() - said.len()].iter().any(|word| is_among(words, word));
    let is_third_person =
        |word: &String| verb(word).is_none() && (inflected(word).is_some() || is_among(REPORTING, &singular(word)));
    !has("use used you user users to for") && (has("will can also") || said.first().is_some_and(is_third_person))
}

fn turned(said: &[String]) -> Option<&String> {
    let (word, rest) = said.split_first()?;
    let (_, turns) = TURNS.iter().find(|(verb, _)| *verb == singular(word))?;
    rest.iter().take(6).find(|word| is_among(turns, word))
}

/// The verb that a sentence begins with. Later sentences also begin with nouns: "Tags are optional".
fn leading(said: &[String], is_first: bool) -> Option<&String> {
    let (word, rest) = said.split_first()?;
    let verb = inflected(word).filter(|_| !is_mild(word) && report(said).is_none())?;
    let is_http_get = rest.iter().take(3).any(|word| word == "get") && is_among("make send", &singular(word));
    let writes =
        if is_first { verb.act > Act::Read } else { verb.act > Act::Run && (!verb.also_noun || has_object(rest)) };
    let is_signpost = rest.first().is_some_and(|next| next == "here");
    (writes && !is_http_get && !is_signpost).then_some(word)
}

/// A further verb of the sentence: "... and marks them as read", "..., creating it if needed".
fn joined(said: &[String]) -> Option<&String> {
    let said = until(said, ASIDES);
    let opener = said.first()?;
    let is_filler = |word: &&String| is_among("also automatically optionally permanently will can", word);
    let mut starts = said.iter().enumerate().filter(|(_, word)| is_conjunction(word) || *word == ",");
    starts.find_map(|(at, _)| {
        let clause = &said[at + 1..];
        let (word, rest) = clause[clause.iter().take_while(is_filler).count()..].split_first()?;
        let participle = || word.strip_suffix("ing").and_then(|stem| verb(stem).or_else(|| verb(&format!("{stem}e"))));
        let verb = inflected(word).or_else(|| participle().filter(|_| has_object(rest)))?;
        let base = singular(word);
        let writes = (verb.act > Act::Run || is_among("run execute", &base)) && !is_mild(word);
        // "List, create, or close ...".
        let is_in_a_row = said[..at].iter().all(|it| it == "," || is_conjunction(it) || inflected(it).is_some());
        // "... its weight, upgrade options and route", but "..., save to disk".
        let is_listed_noun = said[at] == "," && rest.first().is_none_or(|next| next != "to");
        // "Lists commits and updates".
        let is_plural_noun = base != *word && (rest.is_empty() || base == "update");
        let agrees = (base != *word) == opener.ends_with('s');
        let is_noun = !is_in_a_row && (verb.also_noun || is_listed_noun || is_plural_noun);
        let has_target = is_among("store transfer", &base) && rest.first().is_some_and(|it| is_among("in into to", it));
        let is_verb = has_object(rest) || has_target || agrees && !is_noun;
        (writes && is_verb).then_some(word)
    })
}

/// "The label will be deleted" and "The result is saved to a file".
fn passive(sentence: &[String]) -> Option<&String> {
    let said = until(sentence, ASIDES);
    let is_foretold = |words: &[String]| match words {
        [first, second, ..] if first == "will" => second == "be",
        [first, second, ..] => is_among("is are", first) && is_among("then automatically also", second),
        _ => false,
    };
    let is_change = |word: &str| is_among("created deleted removed saved written marked overwritten charged", word);
    let foretold = said.windows(3).find(|words| is_foretold(words) && is_change(&words[2])).and_then(<[_]>::last);
    let is_stored =
        |words: &&[String]| is_among("is are", &words[0]) && is_among("saved written", &words[1]) && words[2] == "to";
    foretold.or_else(|| said.windows(3).find(is_stored)?.get(1))
}

/// "Returns a task ID": the tool has started one.
fn job(said: &[String]) -> Option<&String> {
    let [returns, article, job, id, ..] = said else {
        return None;
    };
    (singular(returns) == "return" && article == "a" && is_among("task job run render", job) && id == "id")
        .then_some(job)
}

/// "Costs 5 credits", "1 credit per call", or payment for each call by the x402 protocol.
fn spending(sentence: &[String]) -> Option<&String> {
    if let Some([_, protocol]) =
        sentence.windows(2).find(|words| is_among("using via", &words[0]) && words[1] == "x402")
    {
        return Some(protocol);
    }
    if let Some([credit, _]) = sentence.windows(2).find(|words| singular(&words[0]) == "credit" && words[1] == "per") {
        return Some(credit);
    }
    let at =
        sentence.iter().position(|word| is_among("costs consumes spends deducts charges kostet verbraucht", word))?;
    let mut price = sentence[at + 1..].iter().take(3);
    price.any(|word| is_among("credit credits money usd usdc sats guthaben", word)).then_some(&sentence[at])
}
