//! Arguments through which a tool can write, whatever it is called.

use serde_json::{Map, Value};

use super::name::{self, Says};
use super::vocabulary::Act;
use super::words;
use crate::policy::text::is_among;

const MAX_NODES: usize = 512;
const MAX_CHOICES: usize = 128;
const MAX_NOTE_CHARS: usize = 400;

/// Arguments that choose among a tool's operations.
const SELECTORS: &str = "action operation op command cmd subcommand method mode verb aktion vorgang befehl";
/// Arguments that hold a program.
const PROGRAMS: &str = "sql statement statements cypher gremlin sparql graphql mutation script javascript command \
    commands cmd shell befehl";
/// Switches that only a writing tool needs.
const SAFEGUARDS: &str = "dry_run dryrun confirm overwrite idempotency_key commit_message";
const OUTPUTS: &str = "output out save dest destination download export ziel ausgabe";
const PLACES: &str = "path file filename filepath dir directory folder pfad datei";

pub struct Sign {
    pub act: Act,
    /// For the reason: `it takes "sql"`.
    pub clause: String,
}

/// The worst sign of writing among the arguments.
pub fn sign(schema: &Value) -> Option<Sign> {
    arguments(schema)
        .into_iter()
        .filter_map(|(name, argument)| judge(name, argument, schema))
        .rev()
        .max_by_key(|it| it.act)
}

/// Those of every alternative too, and of objects and arrays within, breadth first.
fn arguments(schema: &Value) -> Vec<(&str, &Value)> {
    let mut nodes = vec![(None, schema)];
    let mut next = 0;
    while let Some(&(_, node)) = nodes.get(next) {
        let members = |key| node.get(key).and_then(Value::as_object).into_iter().flat_map(Map::iter);
        let named = members("properties").map(|(name, it)| (Some(name.as_str()), it));
        let unnamed = alternatives(node).chain(node.get("items")).chain(referred(node, schema));
        let room = MAX_NODES - nodes.len();
        nodes.extend(named.chain(unnamed.map(|it| (None, it))).take(room));
        next += 1;
    }
    nodes.into_iter().filter_map(|(name, node)| Some((name?, node))).collect()
}

fn alternatives(node: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| node.get(key)?.as_array()).flatten()
}

fn referred<'a>(node: &Value, schema: &'a Value) -> Option<&'a Value> {
    schema.pointer(words::head(node.get("$ref")?.as_str()?, MAX_NOTE_CHARS).strip_prefix('#')?)
}

fn judge(name: &str, argument: &Value, schema: &Value) -> Option<Sign> {
    let words = words::of_name(name);
    let (first, last) = (words.first()?.as_str(), words.last()?.as_str());
    let whole = words.join("_");
    let note = words::head(argument.get("description").and_then(Value::as_str).unwrap_or_default(), MAX_NOTE_CHARS);
    let note: Vec<String> = note.split(|c: char| !c.is_alphanumeric()).map(words::folded).collect();
    let mentions = |list: &str| note.iter().find(|word| is_among(list, word));
    let sign = |act, clause| Some(Sign { act, clause });
    let choices = choices(argument, schema);

    if is_among(SELECTORS, &whole) || whole == "http_method" {
        let offered = if choices.is_empty() { note.iter().map(String::as_str).collect() } else { choices.clone() };
        let worst = offered.into_iter().filter_map(operation).rev().max_by_key(|(act, _)| *act);
        if let Some((act, word)) = worst {
            let act = if choices.is_empty() { Act::Run } else { act };
            return sign(act, format!("its argument \"{last}\" can be \"{word}\""));
        }
        if choices.is_empty() && last == "method" {
            return sign(Act::Run, "its caller chooses the method".into());
        }
    }
    if is_among(SAFEGUARDS, &whole) {
        return sign(Act::Run, format!("it takes \"{whole}\""));
    }
    if argument.get("type").is_some_and(|kind| kind == "boolean") {
        return match name::says(name) {
            Says::Does(Act::Write | Act::Destroy, word) if word == first => {
                sign(Act::Run, format!("it has a switch that says \"{word}\""))
            }
            _ => None,
        };
    }
    let is_place = is_among(PLACES, last);
    if is_among(OUTPUTS, first) && (is_place || whole == "save_to" || whole == "save_as")
        || is_place && mentions("save saved write written speichern").is_some()
    {
        return sign(Act::Write, "it takes a path to write to".into());
    }
    if choices.is_empty() && is_among(PROGRAMS, &whole) {
        return sign(Act::Run, format!("it takes \"{whole}\""));
    }
    None
}

fn operation(choice: &str) -> Option<(Act, String)> {
    match name::says(choice) {
        Says::Does(act, word) if act > Act::Read => Some((act, word)),
        Says::Perhaps(word) if is_among("post patch close merge start stop", &word) => Some((Act::Write, word)),
        _ => None,
    }
}

/// The strings that an argument is limited to.
fn choices<'a>(argument: &'a Value, schema: &'a Value) -> Vec<&'a str> {
    let forms = [argument].into_iter().chain(alternatives(argument)).chain(argument.get("items")).take(MAX_CHOICES);
    let forms = forms.map(|form| referred(form, schema).unwrap_or(form));
    let values = forms
        .flat_map(|form| form.get("enum").and_then(Value::as_array).into_iter().flatten().chain(form.get("const")));
    values.take(MAX_CHOICES).filter_map(Value::as_str).collect()
}
