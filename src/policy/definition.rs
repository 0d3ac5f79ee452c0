//! What a server says of a tool, or of itself, and so what a model reads.

mod difference;
mod pin;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::difference::{Line, Mark, difference};
pub use self::pin::{Elsewhere, Pin, Reading, Shown};

/// The name under which a server's instructions are pinned. No tool can have it.
pub const INSTRUCTIONS: &str = "";
pub const MAX_DEFINITION: usize = 1024 * 1024;
/// Well within what a stored one can be read back at.
const MAX_DEPTH: usize = 100;
const MAX_PARAMETER_BYTES: usize = 8 * 1024;
/// A server leaves these out for a client or a revision that has no use for them.
const DISPENSABLE: [&str; 4] = ["title", "icons", "outputSchema", "_meta"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Definition(Value);

impl Definition {
    /// `None` past the limits.
    pub fn of(listed: Value) -> Option<Self> {
        (depth(&listed) <= MAX_DEPTH && listed.to_string().len() <= MAX_DEFINITION).then_some(Self(listed))
    }

    /// From the result of `initialize` or `server/discover`. To give none is a definition too.
    pub fn of_instructions(instructions: Option<Value>) -> Option<Self> {
        Self::of(json!({ "instructions": instructions.filter(|text| text != "") }))
    }

    pub fn as_json(&self) -> &Value {
        &self.0
    }

    pub fn description(&self) -> &str {
        self.0["description"].as_str().unwrap_or_default()
    }

    /// The revisions with a handshake take only the schema of an object, and servers wrap any other for them.
    pub fn without_bare_output(&self) -> Option<Self> {
        let is_bare = self.0.get("outputSchema").is_some_and(|schema| schema.is_object() && schema["type"] != "object");
        is_bare.then(|| self.without_output())
    }

    fn without_output(&self) -> Self {
        let mut rest = self.0.clone();
        rest.as_object_mut().map(|members| members.remove("outputSchema"));
        Self(rest)
    }

    /// The names of its arguments, also where the schema offers alternatives. Every node holds them, so past a limit
    /// there are none.
    pub fn parameters(&self) -> Vec<String> {
        let schema = &self.0["inputSchema"];
        let parts = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
        let objects = std::iter::once(schema).chain(parts).filter_map(|part| part["properties"].as_object());
        let names: std::collections::BTreeSet<_> = objects.flat_map(|properties| properties.keys()).collect();
        let fit = names.iter().map(|name| name.len()).sum::<usize>() <= MAX_PARAMETER_BYTES;
        names.into_iter().filter(|_| fit).cloned().collect()
    }

    /// One spelling for all the ways in which libraries serialise the same definition.
    pub fn normal(&self) -> Value {
        let mut normal = self.0.clone();
        normalise(&mut normal);
        if let Some(members) = normal.as_object_mut() {
            members.get_mut("annotations").and_then(Value::as_object_mut).into_iter().for_each(drop_unset);
            drop_unset(members);
        }
        normal
    }

    fn is_same(&self, other: &Self) -> bool {
        self == other || self.normal() == other.normal()
    }

    /// Whether this is `whole` as a server gives it to a simpler client, or in another revision.
    fn is_part_of(&self, whole: &Self) -> bool {
        let (Value::Object(mut ours), Value::Object(mut theirs)) = (self.normal(), whole.normal()) else {
            return false;
        };
        // Only revision 2025-11-25 has it, and these values say nothing to a model.
        let is_plain = |execution: &Value| {
            ["forbidden", "optional", "required"].iter().any(|word| *execution == json!({ "taskSupport": word }))
        };
        for members in [&mut ours, &mut theirs] {
            members.retain(|name, value| name != "execution" || !is_plain(value));
        }
        theirs.retain(|name, _| ours.contains_key(name) || !DISPENSABLE.contains(&name.as_str()));
        ours == theirs
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Libraries write `1` as `1.0`, and fill the lists that are sets in any order.
fn normalise(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 1e18);
            whole.into_iter().for_each(|whole| *value = (whole as i64).into());
        }
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(members) => {
            members.values_mut().for_each(normalise);
            members.retain(|name, value| name != "required" || *value != json!([]));
            for set in ["required", "enum", "type"] {
                let items = members.get_mut(set).and_then(Value::as_array_mut);
                items.into_iter().for_each(|items| items.sort_by_cached_key(Value::to_string));
            }
        }
        _ => {}
    }
}

fn drop_unset(members: &mut serde_json::Map<String, Value>) {
    members.retain(|_, value| !value.is_null() && *value != json!({}) && *value != json!([]));
}

#[cfg(test)]
mod tests;
