//! What level, approval and toolset a tool probably needs, for an admin to accept or change.
//!
//! A wrong `read` hands a writing tool to read-only keys, while a wrong `create` costs the admin a click. So `read`
//! takes a sign of reading and no sign of writing in the name, the description or the schema.

mod computation;
mod description;
mod grouping;
mod idioms;
mod name;
mod product;
mod query;
mod schema;
#[cfg(test)]
mod tests;
mod vocabulary;
pub(super) mod words;

use serde_json::Value;

use self::description::{Description, Opening};
pub use self::grouping::toolsets;
use self::name::Says;
pub use self::name::{destroys, writes};
use self::vocabulary::Act;
use crate::message::Message;
use crate::policy::catalog::Hint;
use crate::policy::scope::Level;

/// A tool as its server lists it.
#[derive(Clone, Copy, Debug)]
pub struct Described<'a> {
    pub name: &'a str,
    pub description: &'a str,
    /// Its `inputSchema`, or `Null`.
    pub schema: &'a Value,
    /// `None` if the tool has no annotations.
    pub hint: Option<Hint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suggestion {
    pub level: Level,
    pub approval: bool,
    /// One sentence for an admin. Of the server's text it quotes only single words of letters and digits.
    pub reason: Message,
}

pub fn suggest(tool: &Described<'_>) -> Suggestion {
    let name = name::says(tool.name);
    match tool.hint {
        Some(Hint::Destructive) => Suggestion::approved(t!("Its server marks it as destructive")),
        Some(Hint::ReadOnly) => despite_hint(&name, tool.schema),
        Some(Hint::Writes) => {
            deletion(&name, tool).unwrap_or_else(|| Suggestion::create(t!("Its server says that it writes")))
        }
        None => deletion(&name, tool).unwrap_or_else(|| without_hint(&name, tool)),
    }
}

/// The arguments without which a call of a tool that is no read would be one. Only its server can know that it then
/// writes nowhere else.
pub fn read_without(tool: &Described<'_>) -> Vec<String> {
    let outputs = schema::optional_outputs(tool.schema);
    let mut rest = tool.schema.clone();
    rest.get_mut("properties")
        .and_then(Value::as_object_mut)
        .into_iter()
        .for_each(|all| all.retain(|name, _| !outputs.contains(name)));
    let reads =
        tool.hint == Some(Hint::ReadOnly) && suggest(&Described { schema: &rest, ..*tool }).level == Level::Read;
    if reads { outputs } else { Vec::new() }
}

/// Only a plain sign overrules the server: it may well run its queries in a read-only transaction.
fn despite_hint(name: &Says, schema: &Value) -> Suggestion {
    let but = |sign: &Message| t!("Its server marks it as read-only, but {sign}", sign);
    match (name, schema::sign(schema)) {
        (Says::Does(Act::Destroy, word), _) => Suggestion::approved(but(&name_says(word))),
        (_, Some(sign)) if sign.act == Act::Destroy => Suggestion::approved(but(&sign.clause)),
        (Says::Does(Act::Write, word), _) => Suggestion::create(but(&name_says(word))),
        (_, Some(sign)) if sign.act == Act::Write => Suggestion::create(but(&sign.clause)),
        _ => Suggestion::read(t!("Its server marks it as read-only")),
    }
}

fn deletion(name: &Says, tool: &Described<'_>) -> Option<Suggestion> {
    let clause = match (name, Description::new(tool.description).opening()) {
        (Says::Does(Act::Destroy, word), _) => named(word),
        (_, Opening::Does(Act::Destroy, word)) => described(&word),
        _ => schema::sign(tool.schema).filter(|sign| sign.act == Act::Destroy)?.opening?,
    };
    Some(Suggestion::approved(clause))
}

fn without_hint(name: &Says, tool: &Described<'_>) -> Suggestion {
    let description = Description::new(tool.description);
    let computes = computation::verb(tool.name, name, &description);
    let reading = match computes {
        Some(verb) => t!("It seems only to {verb} a value", verb),
        None => match sign_of_reading(name, &description.opening()) {
            Ok(reading) => reading,
            Err(writing) => return Suggestion::create(writing),
        },
    };
    let side_effect = || description.side_effects().find(|word| Some(words::singular(word).as_str()) != computes);
    let objection = schema::sign(tool.schema)
        .map(|sign| sign.clause)
        .or_else(|| side_effect().map(|word| t!("its description also says \"{word}\"", word)))
        .or_else(|| query::open(tool.name, &description, tool.schema))
        .or_else(|| product::made(tool.name, &description));
    match objection {
        Some(objection) => Suggestion::create(t!("{reading}, but {objection}", reading, objection)),
        None => Suggestion::read(t!("{reading}, and nothing says that it writes", reading)),
    }
}

/// A clear name decides, and the description decides for an unclear one. The error says why the tool is no read.
fn sign_of_reading(name: &Says, opening: &Opening) -> Result<Message, Message> {
    match (name, opening) {
        (Says::Does(Act::Read, word), _) => Ok(named(word)),
        (Says::Does(_, word), _) => Err(named(word)),
        (_, Opening::Does(Act::Read, word)) => Ok(described(word)),
        (Says::Perhaps(word), _) => Err(named(word)),
        (Says::Facts(word), Opening::Does(_, verb)) if description::is_mild(verb) => Ok(named(word)),
        (_, Opening::Does(_, word)) => Err(described(word)),
        (Says::Facts(word), Opening::Unclear) => Ok(named(word)),
        (Says::Nothing, Opening::Unclear) => Err(t!("Nothing says that it only reads")),
    }
}

fn named(word: &str) -> Message {
    t!("Its name says \"{word}\"", word)
}

fn name_says(word: &str) -> Message {
    t!("its name says \"{word}\"", word)
}

fn described(word: &str) -> Message {
    t!("Its description says \"{word}\"", word)
}

impl Suggestion {
    fn read(clause: Message) -> Self {
        Self { level: Level::Read, ..Self::create(clause) }
    }

    fn create(clause: Message) -> Self {
        Self { level: Level::Create, approval: false, reason: Message::join([clause, ".".into()], "") }
    }

    fn approved(clause: Message) -> Self {
        Self { approval: true, ..Self::create(clause) }
    }
}
