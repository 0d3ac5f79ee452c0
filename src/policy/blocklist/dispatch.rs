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

const MAX_CALLS: usize = 100;
/// Dispatchers that call dispatchers.
const MAX_DEPTH: usize = 4;

/// A call that another call asks for.
#[derive(Clone, Debug)]
pub struct Inner {
    pub name: String,
    /// The inner call's own, if the outer call has a member for them.
    pub arguments: Option<Box<RawValue>>,
    /// The argument clearly names a tool. Otherwise it is an operation, which may equal a tool's name by chance.
    pub is_tool: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refused {
    Blocked(Blocked),
    /// The call is past a limit. The text tells the caller what to change.
    Unreadable(String),
}

/// Reads one level of a call. It refuses an operation that is blocked together with its object, and leaves the names
/// that it returns for the caller to judge.
pub fn read(tool: &str, arguments: &RawValue) -> Result<Vec<Inner>, Refused> {
    let mut may_dispatch = false;
    json::members(arguments, |name, value| may_dispatch = may_dispatch || selects(name, value));
    match may_dispatch.then(|| Dispatcher::of(tool)).flatten() {
        Some(dispatcher) => reader::calls(&dispatcher, arguments),
        None => Ok(Vec::new()),
    }
}

/// The names of all calls within a call, judged by names alone, for callers without a catalog. The name of `tool`
/// itself is not judged.
pub fn names(tool: &str, arguments: &RawValue) -> Result<Vec<String>, Refused> {
    let mut level = read(tool, arguments)?;
    let mut names = Vec::new();
    for _ in 0..MAX_DEPTH {
        for call in std::mem::take(&mut level) {
            if let Some(entry) = Blocked::by_name(&call.name) {
                return Err(Refused::Blocked(entry));
            }
            level.extend(call.arguments.map_or(Ok(Vec::new()), |arguments| read(&call.name, &arguments))?);
            names.push(call.name);
            if names.len() + level.len() > MAX_CALLS {
                return Err(too_many_calls());
            }
        }
    }
    if level.is_empty() { Ok(names) } else { Err(too_deep()) }
}

fn selects(name: &str, value: &RawValue) -> bool {
    Key::of(name).is_some_and(Key::may_dispatch) && value.get().starts_with(['"', '{', '['])
}

fn too_many_calls() -> Refused {
    Refused::Unreadable(format!("one call may ask for at most {MAX_CALLS} operations"))
}

fn too_deep() -> Refused {
    Refused::Unreadable("the operations are nested too deeply; call the inner tool directly".to_owned())
}

#[cfg(test)]
mod tests;
