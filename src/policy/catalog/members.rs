//! What a catalog says of MCP resources and prompts.

use serde::{Deserialize, Serialize};

use super::{Catalog, MAX_ACTION_NAME, uris};
use crate::message::Message;
use crate::policy::arguments::{Rules, demands};
use crate::policy::scope::Level;
use crate::policy::spelling::skeleton;

/// In the place of a prefix or a name: whatever no other entry is about.
pub const ALL_OTHERS: &str = "*";

/// The entry of the MCP resources under a prefix, or of a prompt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Member {
    pub toolset: Option<String>,
    pub level: Level,
    pub disabled: bool,
    /// Only a prompt has arguments.
    #[serde(skip_serializing_if = "Rules::is_empty")]
    pub arguments: Rules,
}

/// The entries that bear on one resource or prompt.
pub struct Members<'a> {
    /// The one that it is surely under. Only this can put it in a toolset.
    pub own: Option<&'a Member>,
    /// Those under which a lenient server could find it. Their limits hold too.
    pub others: Vec<&'a Member>,
    /// Whether it could be under any entry, or none.
    pub is_ambiguous: bool,
}

impl Members<'_> {
    pub fn all(&self) -> impl Iterator<Item = &Member> {
        self.own.into_iter().chain(self.others.iter().copied())
    }
}

impl Catalog {
    pub fn members_for_uri(&self, uri: &str) -> Members<'_> {
        uris::members_of(&self.resources, uri)
    }

    pub fn members_for_prompt(&self, name: &str) -> Members<'_> {
        let is_ambiguous = name.len() > MAX_ACTION_NAME;
        let could_be = |listed: &str| is_ambiguous || skeleton(listed).eq(skeleton(name));
        let own = self.prompts.get(name);
        let others = self.prompts.iter().filter(|(listed, _)| own.is_none() && could_be(listed));
        let others = others.map(|(_, member)| member).collect();
        Members { own: own.or(self.prompts.get(ALL_OTHERS)), others, is_ambiguous }
    }
}

impl Member {
    pub fn describe(&self) -> Message {
        let parts = [
            self.disabled.then(|| t!("disabled")),
            (self.level == Level::Create).then(|| t!("needs create")),
            self.toolset.as_ref().map(|toolset| t!("toolset {toolset}", toolset)),
            (!self.arguments.is_empty()).then(|| demands(&self.arguments)),
        ];
        let parts: Vec<Message> = parts.into_iter().flatten().collect();
        if parts.is_empty() { t!("open").meaning("not limited") } else { Message::join(parts, ", ") }
    }
}
