//! Reads what a call to a dispatcher asks to run: `manage_account` with `{"action": "delete"}`, or `call_tool` with
//! another tool's name.
//!
//! Nobody knows which of several spellings or duplicates a server reads, so all of them count.

mod dispatcher;
mod json;
mod key;
mod pairs;
mod reader;

use serde_json::value::RawValue;

use self::dispatcher::Dispatcher;
use self::key::Key;
use super::Blocked;

/// Each is judged with its arguments, so this bounds the work for one call.
pub const MAX_CALLS: usize = 100;
/// Dispatchers that call dispatchers.
pub const MAX_DEPTH: usize = 4;

/// A call that another call asks for.
#[derive(Clone, Debug)]
pub struct Inner {
    pub name: String,
    /// The inner call's own, if the outer call has a member for them.
    pub arguments: Option<Box<RawValue>>,
    pub kind: Kind,
}

/// How surely an argument names a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tool,
    /// An operation that is a tool if there is one of that name.
    Either,
    /// A word such as `search` or `delete`, which would equal a tool's name only by chance.
    Operation,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refused {
    Blocked(Blocked),
    /// The call is past a limit. The text tells the caller what to change.
    Unreadable(String),
}

/// Reads one level of a call. It refuses an operation that is blocked together with its object, and leaves the names
/// that it returns for the caller to judge. `parameters` are those of the tool's pinned schema.
pub fn read(tool: &str, parameters: &[String], arguments: &RawValue) -> Result<Vec<Inner>, Refused> {
    let mut may_dispatch = !json::is_object(arguments);
    json::members(arguments, |name, value| may_dispatch = may_dispatch || selects(name, value));
    match may_dispatch.then(|| Dispatcher::of(tool)).flatten() {
        Some(dispatcher) => reader::calls(&dispatcher, parameters, arguments),
        None => Ok(Vec::new()),
    }
}

/// All calls within a call, judged by names alone, for callers without a catalog. The name of `tool` itself is not
/// judged.
pub fn read_all(tool: &str, arguments: &RawValue) -> Result<Vec<Inner>, Refused> {
    let mut level = read(tool, &[], arguments)?;
    let mut calls = Vec::new();
    for _ in 0..MAX_DEPTH {
        for mut call in std::mem::take(&mut level) {
            if let Some(entry) = Blocked::by_name(&call.name) {
                return Err(Refused::Blocked(entry));
            }
            level.extend(call.arguments.take().map_or(Ok(Vec::new()), |arguments| read(&call.name, &[], &arguments))?);
            calls.push(call);
            if calls.len() + level.len() > MAX_CALLS {
                return Err(too_many_calls());
            }
        }
    }
    if level.is_empty() { Ok(calls) } else { Err(too_deep()) }
}

/// Every object in a call, at any depth and inside strings, that has a member which `is_wanted` takes by its name and,
/// if it could choose a tool, by its text.
pub fn objects_with(
    value: &RawValue,
    is_wanted: &dyn Fn(&str, Option<&str>) -> bool,
) -> Result<Vec<Box<RawValue>>, Refused> {
    let mut found = Vec::new();
    let is_whole = json::objects(value, reader::MAX_NESTING, &mut |object| {
        let mut has_one = false;
        json::members(object, |name, value| {
            has_one = has_one || is_wanted(name, Key::of(name).and_then(|_| json::text(value)).as_deref())
        });
        found.extend((has_one && found.len() <= MAX_CALLS).then(|| object.to_owned()));
    });
    match is_whole {
        true if found.len() <= MAX_CALLS => Ok(found),
        true => Err(too_many_calls()),
        false => Err(too_deep()),
    }
}

/// Whether any arguments could make a call of this tool a dispatch.
pub fn is_dispatcher(tool: &str) -> bool {
    Dispatcher::of(tool).is_some()
}

/// Whether a call with an argument of this name can be a dispatch.
pub fn may_select(name: &str) -> bool {
    Key::of(name).is_some_and(Key::may_dispatch)
}

fn selects(name: &str, value: &RawValue) -> bool {
    may_select(name) && value.get().starts_with(['"', '{', '['])
}

fn too_many_calls() -> Refused {
    Refused::Unreadable(format!("one call may ask for at most {MAX_CALLS} operations"))
}

fn too_deep() -> Refused {
    Refused::Unreadable("the operations are nested too deeply; call the inner tool directly".to_owned())
}

#[cfg(test)]
mod tests;
