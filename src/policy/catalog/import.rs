//! Merges an upstream's tools into a catalog. A hint can tighten an entry, and never loosens one.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::{Action, Catalog, Hint, MAX_ACTION_NAME, MAX_ACTIONS, UnknownActions, is_page};
use crate::policy::blocklist::Blocked;
use crate::policy::definition::Definition;
use crate::policy::scope::Level;
use crate::policy::{suggestion, text};

/// A tool as its server describes it.
#[derive(Clone)]
pub struct Tool {
    pub name: String,
    pub hint: Hint,
    /// Its MCP Apps page.
    pub page: Option<String>,
    pub definition: Definition,
}

impl Tool {
    /// One entry of `tools/list`. `None` if it has no name, or is too large.
    pub fn read(listed: Value) -> Option<Self> {
        Self::of(Definition::of(listed)?)
    }

    pub(super) fn of(definition: Definition) -> Option<Self> {
        let (listed, meta) = (definition.as_json(), &definition.as_json()["_meta"]);
        let pages = [&meta["ui"]["resourceUri"], &meta["ui/resourceUri"], &meta["openai/outputTemplate"]];
        let page = pages.into_iter().filter_map(Value::as_str).find(|page| is_page(page)).map(str::to_owned);
        let (name, hint) = (listed["name"].as_str()?.to_owned(), hint(&listed["annotations"]).unwrap_or(Hint::Writes));
        Some(Self { name, hint, page, definition })
    }
}

/// In MCP, `destructiveHint` has meaning only for a tool that is not read-only, and is true unless it is given.
/// That default is not applied to a tool with no hint at all, or nearly every server would need approval throughout.
pub(super) fn hint(annotations: &Value) -> Option<Hint> {
    let hints = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
    match hints.map(|name| annotations[name].as_bool()) {
        [None, None, None, None] => None,
        [Some(true), ..] => Some(Hint::ReadOnly),
        [_, Some(false), ..] => Some(Hint::Writes),
        _ => Some(Hint::Destructive),
    }
}

/// How far a list of tools is believed.
#[derive(Clone, Copy)]
pub struct Trust {
    /// The resource has no catalog yet.
    pub is_first: bool,
    /// False if a member could have chosen the server, whose word must then loosen nothing for others.
    pub is_operators: bool,
    /// The service asked for it, as a client with every capability.
    pub is_import: bool,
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
    /// The tools whose definitions differ from the accepted ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changed: Vec<String>,
    /// Tools whose names no action can have, or for which the catalog has no room. Safe to show.
    pub skipped: Vec<String>,
}

/// The entries that are new or have changed, and the report of them.
pub fn merge(catalog: &Catalog, trust: Trust, tools: &[Tool]) -> (Vec<(String, Action)>, Import) {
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
            // So that the operator can give a level to a name that its schema shows to be harmless.
            Some(listed) if listed.blocked.is_some() => {
                let parameters =
                    (listed.parameters.is_none() && trust.is_operators).then(|| tool.definition.parameters());
                entries
                    .extend(parameters.map(|it| (name.to_owned(), Action { parameters: Some(it), ..listed.clone() })));
            }
            Some(listed) => {
                let mut action = listed.clone();
                // Once it is pinned, these change with a review.
                if listed.parameters.is_none() || catalog.follow_upstream && trust.is_import {
                    action.page = tool.page.clone().or(action.page);
                    action.parameters = parameters_of(tool, trust).or(action.parameters);
                }
                if listed.followed_hint().is_some_and(|hint| tool.hint > hint) {
                    action.approval |= tool.hint == Hint::Destructive;
                    (action.level, action.hint, action.awaits_review) = (Level::Create, Some(tool.hint), true);
                    action.set_read_without(&[]);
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
                entries.push((name.to_owned(), first_entry(tool, trust, catalog)));
                import.added.push(name.to_owned());
            }
            None => import.skipped.push(text::excerpt(name, 80)),
        }
    }
    (entries, import)
}

/// Only the first import believes that a tool only reads, since the operator has just chosen that server.
fn first_entry(tool: &Tool, trust: Trust, catalog: &Catalog) -> Action {
    let is_read = trust.is_first && trust.is_operators && tool.hint == Hint::ReadOnly;
    let lacks_hints = hint(&tool.definition.as_json()["annotations"]).is_none();
    let action = Action {
        approval: tool.hint == Hint::Destructive || lacks_hints && suggestion::destroys(&tool.name),
        disabled: catalog.unknown_actions == UnknownActions::Deny,
        awaits_review: true,
        is_new: catalog.is_pinned && !catalog.follow_upstream,
        hint: Some(tool.hint),
        page: tool.page.clone(),
        parameters: parameters_of(tool, trust),
        ..Action::at(if is_read { Level::Read } else { Level::Create })
    };
    match action.blocked_by_name(&tool.name) {
        Some(entry) => action.into_blocked(entry),
        None => action,
    }
}

/// A member's server has no say in which meaning a blocked name has.
fn parameters_of(tool: &Tool, trust: Trust) -> Option<Vec<String>> {
    (trust.is_operators || Blocked::by_name(&tool.name).is_none()).then(|| tool.definition.parameters())
}

pub(super) fn can_be_action(name: &str) -> bool {
    (1..=MAX_ACTION_NAME).contains(&name.len())
        && name.trim() == name
        && !name.contains(text::is_deceptive)
        && text::secret_in(name).is_none()
}
