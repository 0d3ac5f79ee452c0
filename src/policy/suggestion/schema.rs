//! Arguments through which a tool can write, whatever it is called.

use serde_json::{Map, Value};

use super::name::{self, Says};
use super::vocabulary::{Act, verb};
use super::words;
use crate::message::Message;
use crate::policy::text::is_among;

const MAX_NODES: usize = 512;
const MAX_CHOICES: usize = 128;
const MAX_NOTE_CHARS: usize = 400;

/// Arguments that choose among a tool's operations.
const SELECTORS: &str = "action actions operation op command cmd subcommand method http_method request_method mode \
    verb aktion vorgang befehl";
/// Arguments that hold a program.
const PROGRAMS: &str = "mutation script javascript commands shell";
/// Switches that only a writing tool needs.
const SAFEGUARDS: &str = "dry_run dryrun confirm overwrite idempotency_key commit_message";
/// What a switch begins with, if it makes a reading tool write: `create_if_missing`, `mark_as_read`.
const SWITCHES: &str = "create delete reset purge save write mark update persist send fix autofix ack acknowledge \
    consume";
const OUTPUTS: &str = "output out save dest destination download export ziel ausgabe";
const PLACES: &str = "path file filename filepath dir directory folder pfad datei";

pub struct Sign {
    pub act: Act,
    /// For the reason: `it takes "sql"`.
    pub clause: Message,
    /// The same at the start of a sentence, for a sign that can be a reason by itself.
    pub opening: Option<Message>,
}

/// The worst sign of writing among the arguments.
pub fn sign(schema: &Value) -> Option<Sign> {
    arguments(schema)
        .into_iter()
        .filter_map(|(name, argument)| judge(name, argument, schema))
        .rev()
        .max_by_key(|it| it.act)
}

/// The arguments that name a file to write, and that a call may leave out.
pub fn optional_outputs(schema: &Value) -> Vec<String> {
    let is_required = |name: &str| schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name));
    let members = schema["properties"].as_object().into_iter().flatten().take(MAX_NODES);
    let optional = members.filter(|(name, it)| !is_required(name) && it["default"].is_null() && !name.contains('.'));
    optional.filter(|(name, it)| is_output(&words::of_name(name), it)).map(|(name, _)| name.clone()).collect()
}

/// The one of `languages` in which an argument holds a statement.
pub fn statement(schema: &Value, languages: &str) -> Option<String> {
    arguments(schema).into_iter().find_map(|(name, argument)| {
        let name = words::of_name(name);
        let holds_statement = |word: &String| is_among("query queries statement statements", word);
        if !name.iter().all(|word| holds_statement(word) || is_among(languages, word)) {
            return None;
        }
        name.into_iter().chain(note(argument).into_iter().take(6)).find(|word| is_among(languages, word))
    })
}

fn note(argument: &Value) -> Vec<String> {
    words::of_text(words::head(argument.get("description").and_then(Value::as_str).unwrap_or_default(), MAX_NOTE_CHARS))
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
    let last = words.last()?.as_str();
    let whole = words.join("_");
    let takes = |word: &str| Some(Sign { act: Act::Run, opening: None, clause: t!("it takes \"{word}\"", word) });

    if is_among(SELECTORS, &whole) {
        return selector(last, &note(argument), &choices(argument, schema));
    }
    if is_among(SAFEGUARDS, &whole) || is_among(PROGRAMS, &whole) && choices(argument, schema).is_empty() {
        return takes(&whole);
    }
    if is_switch(argument) {
        let verb = words.iter().find(|word| *word != "auto").filter(|word| is_among(SWITCHES, word))?;
        return Some(Sign { act: Act::Run, opening: None, clause: t!("it has a switch that says \"{verb}\"", verb) });
    }
    is_output(&words, argument).then(|| Sign {
        act: Act::Write,
        opening: None,
        clause: t!("it takes a path to write to"),
    })
}

fn is_output(name: &[String], argument: &Value) -> bool {
    let says_so = || note(argument).iter().take(12).any(|word| is_among("save write speichern", word));
    is_among("save_to save_as outfile outdir", &name.join("_"))
        || name.last().is_some_and(|last| is_among(PLACES, last))
            && (name.first().is_some_and(|first| is_among(OUTPUTS, first)) || says_so())
}

fn is_switch(argument: &Value) -> bool {
    let mut forms = [argument].into_iter().chain(alternatives(argument)).take(MAX_CHOICES);
    forms.any(|form| form.get("type").is_some_and(|kind| kind == "boolean"))
}

fn selector(name: &str, note: &[String], choices: &[&str]) -> Option<Sign> {
    // An audit log is filtered by action, and a list of requests by method.
    if note.iter().take(3).any(|word| is_among("filter filters", word)) {
        return None;
    }
    let can_be = |act, word: String| Sign {
        act,
        opening: Some(t!("Its argument \"{name}\" can be \"{word}\"", name, word)),
        clause: t!("its argument \"{name}\" can be \"{word}\"", name, word),
    };
    if !choices.is_empty() {
        let operations = choices.iter().filter_map(|choice| operation(name, choice));
        return operations.rev().max_by_key(|(act, _)| *act).map(|(act, word)| can_be(act, word));
    }
    // Prose is no list of choices, so what it mentions is never a plain sign.
    let mentioned = note.iter().filter_map(|word| operation(name, word)).find(|(act, _)| *act > Act::Run);
    let open = || {
        (name != "mode").then(|| Sign {
            act: Act::Run,
            opening: None,
            clause: t!("its caller chooses the {name}", name),
        })
    };
    mentioned.map(|(_, word)| can_be(Act::Run, word)).or_else(open)
}

fn operation(selector: &str, choice: &str) -> Option<(Act, String)> {
    match name::says(choice) {
        Says::Does(Act::Read, _) => None,
        // A mode is more often a way to read: `clean`, `merge`, `new`.
        Says::Does(_, word) if selector == "mode" && verb(&word).is_some_and(|it| it.also_noun) => None,
        Says::Does(act, word) => Some((act, word)),
        Says::Perhaps(word) if selector != "mode" && name::writes(choice) => Some((Act::Run, word)),
        Says::Perhaps(_) | Says::Facts(_) | Says::Nothing => None,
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
