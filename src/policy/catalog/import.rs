//! Merges an upstream's tools into a catalog. A hint can tighten an entry, and never loosens one.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{Action, Catalog, Hint, MAX_ACTION_NAME, MAX_ACTIONS, UnknownActions, is_page};
use crate::policy::blocklist::Blocked;
use crate::policy::scope::Level;
use crate::policy::text;

/// A tool as its server describes it.
#[derive(Clone)]
pub struct Tool {
    pub name: String,
    pub hint: Hint,
    /// Its MCP Apps page.
    pub page: Option<String>,
}

impl Tool {
    /// One entry of `tools/list`. `None` if it has no name.
    pub fn read(listed: &Value) -> Option<Self> {
        let meta = &listed["_meta"];
        let pages = [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["openai/outputTemplate"]];
        Some(Self {
            name: listed["name"].as_str()?.to_owned(),
            hint: hint(&listed["annotations"]),
            page: pages.into_iter().filter_map(Value::as_str).find(|page| is_page(page)).map(str::to_owned),
        })
    }
}

/// In MCP, `destructiveHint` has meaning only for a tool that is not read-only, and is true unless it is given.
/// That default is not applied to a tool with no hint at all, or nearly every server would need approval throughout.
fn hint(annotations: &Value) -> Hint {
    let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
    match hints.map(|name| annotations[name].as_bool()) {
        [Some(true), ..] => Hint::ReadOnly,
        [_, Some(false), ..] | [None, None, None, None] => Hint::Writes,
        _ => Hint::Destructive,
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Import {
    /// How many tools the upstream has.
    pub listed: usize,
    /// The actions that are new in the catalog.
    pub added: Vec<String>,
    /// The actions whose hints have become less safe.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tightened: Vec<String>,
    /// Tools whose names no action can have, or for which the catalog has no room. Safe to show.
    pub skipped: Vec<String>,
}

/// The entries that are new or have changed, and the report of them.
pub fn merge(catalog: &Catalog, is_first: bool, tools: &[Tool]) -> (Vec<(String, Action)>, Import) {
    let mut by_name: BTreeMap<&str, &Tool> = BTreeMap::new();
    for tool in tools {
        // Of two tools with one name, the stricter description counts.
        let known = by_name.entry(&tool.name).or_insert(tool);
        if tool.hint > known.hint {
            *known = tool;
        }
    }
    let (mut entries, mut import) = (Vec::new(), Import { listed: by_name.len(), ..Import::default() });
    for (name, tool) in by_name {
        match catalog.actions.get(name) {
            Some(listed) if listed.blocked.is_some() => {}
            Some(listed) => {
                let mut action = Action { page: tool.page.clone().or_else(|| listed.page.clone()), ..listed.clone() };
                if listed.followed_hint().is_some_and(|hint| tool.hint > hint) {
                    action.approval |= tool.hint == Hint::Destructive;
                    (action.level, action.hint, action.awaits_review) = (Level::Create, Some(tool.hint), true);
                    import.tightened.push(name.to_owned());
                }
                // Its level agrees with the server's word, and may have come from it.
                if catalog.lacks_hints && action.level == Level::Read && tool.hint == Hint::ReadOnly {
                    action.hint = Some(Hint::ReadOnly);
                }
                if action != *listed {
                    entries.push((name.to_owned(), action));
                }
            }
            None if can_be_action(name) && catalog.actions.len() + import.added.len() < MAX_ACTIONS => {
                entries.push((name.to_owned(), first_entry(tool, is_first, catalog.unknown_actions)));
                import.added.push(name.to_owned());
            }
            None => import.skipped.push(text::excerpt(name, 80)),
        }
    }
    (entries, import)
}

/// Only the first import believes that a tool only reads, since the operator has just chosen that server.
fn first_entry(tool: &Tool, is_first: bool, unknown: UnknownActions) -> Action {
    if let Some(entry) = Blocked::by_name(&tool.name) {
        return Action { blocked: Some(entry), ..Action::at(Level::Create) };
    }
    Action {
        approval: tool.hint == Hint::Destructive,
        disabled: unknown == UnknownActions::Deny,
        awaits_review: true,
        hint: Some(tool.hint),
        page: tool.page.clone(),
        ..Action::at(if is_first && tool.hint == Hint::ReadOnly { Level::Read } else { Level::Create })
    }
}

fn can_be_action(name: &str) -> bool {
    (1..=MAX_ACTION_NAME).contains(&name.len())
        && name.trim() == name
        && !name.contains(text::is_deceptive)
        && text::secret_in(name).is_none()
}
