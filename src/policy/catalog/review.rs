//! What review proposes for an entry, and what accepting it changes.

use std::fmt;

use super::import::Tool;
use super::{Action, Catalog};
use crate::policy::blocklist::Blocked;
use crate::policy::definition::Definition;
use crate::policy::scope::Level;
use crate::policy::suggestion::{self, Described, Suggestion};

/// It has no effect until an admin accepts it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suggested {
    pub level: Level,
    pub approval: bool,
    pub toolset: Option<String>,
    pub blocked: Option<Blocked>,
    pub reason: String,
}

impl Suggested {
    /// For an entry that nobody has confirmed. What an admin has given it stays.
    pub fn for_unconfirmed(name: &str, action: &Action, definition: Option<&Definition>) -> Self {
        let (Suggestion { level, approval, mut reason }, blocked) = suggest(name, definition);
        reason.extend(blocked.map(|entry| format!(" It seems to {}, which no key may do.", entry.deed())));
        Self {
            level: if action.price.is_some() { Level::Create } else { level },
            approval: approval || action.approval,
            toolset: action.toolset.clone(),
            blocked,
            reason,
        }
    }

    /// For a confirmed entry, which tightens only in what the new definition is worse than the old.
    pub fn for_change(name: &str, action: &Action, before: Option<&Definition>, after: Option<&Definition>) -> Self {
        let ((old, was_blocked), new) = (suggest(name, before), Self::for_unconfirmed(name, action, after));
        let tightened = Self {
            level: if new.level > old.level { new.level } else { action.level },
            approval: action.approval || new.approval && !old.approval,
            blocked: new.blocked.filter(|_| was_blocked.is_none()),
            ..new
        };
        let unchanged = Self::as_it_is(action);
        if (tightened.level, tightened.approval, tightened.blocked) == (action.level, action.approval, None) {
            return unchanged;
        }
        tightened
    }

    pub fn as_it_is(action: &Action) -> Self {
        let (level, approval, toolset) = (action.level, action.approval, action.toolset.clone());
        Self { level, approval, toolset, blocked: None, reason: "Its entry stays as it is.".into() }
    }
}

impl fmt::Display for Suggested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.blocked {
            Some(entry) => write!(f, "blocked ({})", entry.id()),
            None => write!(f, "{}{}", self.level, if self.approval { ", with approval" } else { "" }),
        }
    }
}

impl Catalog {
    /// Confirms an entry, with the definition that is pinned for it from now on.
    pub fn confirm(&mut self, name: &str, chosen: &Suggested, definition: Option<&Definition>) {
        let Some(action) = self.actions.get_mut(name) else {
            return;
        };
        // So that it still tightens when the server's hint becomes less safe.
        action.hint = action.followed_hint();
        (action.level, action.approval, action.awaits_review) = (chosen.level, chosen.approval, false);
        action.toolset.clone_from(&chosen.toolset);
        if let Some(tool) = definition.and_then(|definition| Tool::of(definition.clone())) {
            (action.page, action.parameters) = (tool.page, Some(tool.definition.parameters()));
        }
        if let Some(entry) = action.blocked.or(chosen.blocked) {
            *action = Action { parameters: action.parameters.take(), ..Action::blocked_as(entry) };
        }
    }
}

fn suggest(name: &str, definition: Option<&Definition>) -> (Suggestion, Option<Blocked>) {
    let hint = definition.and_then(|definition| super::import::hint(&definition.as_json()["annotations"]));
    let description = definition.map_or("", Definition::description);
    let schema = definition.map_or(&serde_json::Value::Null, |definition| &definition.as_json()["inputSchema"]);
    let suggestion = suggestion::suggest(&Described { name, description, schema, hint });
    // The schema has shown that a name with two meanings has the harmless one, and its description uses the same words.
    let blocked = Blocked::by_description(description).filter(|entry| Blocked::by_name(name) != Some(*entry));
    (suggestion, blocked)
}
