//! What each method that a client may send needs.

use crate::policy::scope::Level;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    /// Only a live credential, which is at least `read`. No rate counts it, so a client can always connect.
    Credential,
    Level(Level),
    /// Whatever the catalog says of the tool.
    Tool,
    /// Whatever the catalog says of the tool that began the task.
    ToolOfTask,
}

pub struct Method {
    pub name: &'static str,
    pub needs: Needs,
    /// The member of `params` that says what the request is about, and that `Mcp-Name` repeats.
    pub subject: Option<&'static str>,
}

const READ: Needs = Needs::Level(Level::Read);

const fn method(name: &'static str, needs: Needs, subject: Option<&'static str>) -> Method {
    Method { name, needs, subject }
}

pub const METHODS: &[Method] = &[
    method("tools/call", Needs::Tool, Some("name")),
    method("tools/list", Needs::Credential, None),
    method("initialize", Needs::Credential, None),
    method("server/discover", Needs::Credential, None),
    method("ping", Needs::Credential, None),
    method("logging/setLevel", READ, None),
    method("completion/complete", READ, None),
    method("prompts/list", READ, None),
    method("prompts/get", READ, Some("name")),
    method("resources/list", READ, None),
    method("resources/templates/list", READ, None),
    method("resources/read", READ, Some("uri")),
    method("resources/subscribe", READ, None),
    method("resources/unsubscribe", READ, None),
    method("resources/directory/read", READ, None),
    method("skills/list", READ, None),
    method("skills/get", READ, None),
    method("subscriptions/listen", READ, None),
    method("tasks/list", READ, None),
    method("tasks/get", READ, Some("taskId")),
    method("tasks/result", READ, Some("taskId")),
    method("tasks/update", Needs::ToolOfTask, Some("taskId")),
    method("tasks/cancel", Needs::ToolOfTask, Some("taskId")),
    method("notifications/initialized", Needs::Credential, None),
    method("notifications/cancelled", Needs::Credential, None),
    method("notifications/progress", Needs::Credential, None),
    method("notifications/roots/list_changed", Needs::Credential, None),
    method("notifications/tasks/status", Needs::Credential, None),
];

impl Method {
    pub fn named(name: &str) -> Option<&'static Self> {
        METHODS.iter().find(|method| method.name == name)
    }

    /// Whether it reads or does something, and so is in the record of calls. Handshakes, lists and polls are not.
    pub fn is_call(&self) -> bool {
        matches!(self.needs, Needs::Tool | Needs::ToolOfTask)
            || ["prompts/get", "resources/read", "resources/subscribe", "resources/directory/read", "skills/get"]
                .contains(&self.name)
    }

    pub fn is_notification(&self) -> bool {
        self.name.starts_with("notifications/")
    }
}
