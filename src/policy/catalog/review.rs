//! What review proposes for an entry, and what accepting it changes.

use std::fmt;

use super::import::Tool;
use super::{Action, Catalog};
use crate::message::Message;
use crate::policy::arguments::{MAX_RULES, check_name};
use crate::policy::blocklist::Blocked;
use crate::policy::definition::Definition;
use crate::policy::scope::Level;
use crate::policy::suggestion::{self, Described, Suggestion};

/// It has no effect until an admin accepts it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suggested {
    pub level: Level,
    /// A call that has none of these arguments only reads.
    pub read_without: Vec<String>,
    pub approval: bool,
    pub toolset: Option<String>,
    pub blocked: Option<Blocked>,
    pub reason: Message,
}

impl Suggested {
    /// For an entry that nobody has confirmed. What an admin has given it stays.
    pub fn for_unconfirmed(name: &str, action: &Action, definition: Option<&Definition>) -> Self {
        if let Some(route) = &action.route {
            let reason = match action.stray_rule() {
                Some(name) => t!("{route}, which lacks the parameter {name} that a rule names", route, name),
                None => route.to_string().into(),
            };
            return Self { reason, ..Self::as_it_is(action) };
        }
        let mut suggested = Self { toolset: action.toolset.clone(), ..Self::of(name, definition) };
        suggested.approval |= action.approval;
        if action.price.is_some() || action.read_without().is_none() {
            suggested.read_without.clear();
        }
        Self { level: if action.price.is_some() { Level::Create } else { suggested.level }, ..suggested }
    }

    /// For a confirmed entry, which tightens only in what the new definition is worse than the old.
    pub fn for_change(name: &str, action: &Action, before: Option<&Definition>, after: Option<&Definition>) -> Self {
        let (old, new, kept) = (Self::of(name, before), Self::of(name, after), Self::as_it_is(action));
        let writes_more = new.level > old.level || new.level == Level::Create && new.read_without != old.read_without;
        let mut tightened = Self {
            approval: kept.approval || new.approval && !old.approval,
            blocked: new.blocked.filter(|_| old.blocked.is_none()),
            ..kept.clone()
        };
        if writes_more && (kept.level == Level::Read || !kept.read_without.is_empty()) {
            (tightened.level, tightened.read_without) = (Level::Create, new.read_without);
        }
        if tightened == kept { kept } else { Self { reason: new.reason, ..tightened } }
    }

    pub fn as_it_is(action: &Action) -> Self {
        let (level, approval, toolset) = (action.level, action.approval, action.toolset.clone());
        let read_without = action.read_without().unwrap_or_default();
        Self { level, read_without, approval, toolset, blocked: None, reason: t!("Its entry stays as it is.") }
    }

    pub fn in_words(&self) -> Message {
        if let Some(entry) = self.blocked {
            return t!("blocked ({id})", id = entry.id());
        }
        let needs =
            if self.approval { t!("{level}, with approval", level = self.level) } else { self.level.as_str().into() };
        let names = self
            .read_without
            .iter()
            .map(Message::from)
            .reduce(|first, second| t!("{first} and {second}", first, second));
        match names {
            Some(names) => t!("{needs}, or read without {names}", needs, names),
            None => needs,
        }
    }

    fn of(name: &str, definition: Option<&Definition>) -> Self {
        let hint = definition.and_then(|definition| super::import::hint(&definition.as_json()["annotations"]));
        let description = definition.map_or("", Definition::description);
        let schema = definition.map_or(&serde_json::Value::Null, |definition| &definition.as_json()["inputSchema"]);
        let tool = Described { name, description, schema, hint };
        let Suggestion { level, approval, reason } = suggestion::suggest(&tool);
        // The schema has shown that a name with two meanings has the harmless one, and its description uses the same words.
        let blocked = Blocked::by_description(description).filter(|entry| Blocked::by_name(name) != Some(*entry));
        let warning = blocked.map(|entry| t!("It seems to {deed}, which no key may do.", deed = entry.deed()));
        let reason = Message::join([reason].into_iter().chain(warning), " ");
        let read_without = Some(suggestion::read_without(&tool))
            .filter(|all| all.len() <= MAX_RULES && all.iter().all(|it| check_name(it).is_ok()));
        Self { level, read_without: read_without.unwrap_or_default(), approval, toolset: None, blocked, reason }
    }
}

impl fmt::Display for Suggested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.in_words().fmt(f)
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
        action.set_read_without(&chosen.read_without);
        if let Some(tool) = definition.and_then(|definition| Tool::of(definition.clone())) {
            (action.page, action.parameters) = (tool.page, Some(tool.definition.parameters()));
        }
        if let Some(entry) = action.blocked.or(chosen.blocked) {
            *action = action.clone().into_blocked(entry);
        }
    }
}
