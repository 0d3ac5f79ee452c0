//! What an argument's name says about its part in a dispatch.

use super::super::letters::bare;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Key {
    /// Names a tool beyond doubt.
    ToolName,
    /// Names a tool, or a pen in a drawing program.
    Tool,
    /// A list of tools to run, or to offer to a model.
    Tools,
    /// Names a tool only where the call is plainly a dispatch.
    Name,
    Operation,
    /// An operation, or a line for a shell.
    Command,
    /// Names what the operation works on.
    Object,
    /// Names what the operation works on, or only a variety of the tool's own object.
    Kind,
    /// MCP's own word for a call's arguments.
    Arguments,
    /// The inner call's arguments, or a wrapper around the outer call's.
    Parameters,
    /// Holds the outer call's arguments, or a batch of them.
    Wrapper,
}

/// No key below has more letters.
const LONGEST: usize = 16;

impl Key {
    pub fn of(name: &str) -> Option<Self> {
        let mut letters = [0; LONGEST];
        let mut length = 0;
        for letter in bare(name) {
            *letters.get_mut(length)? = letter;
            length += 1;
        }
        Some(match str::from_utf8(&letters[..length]).ok()? {
            "toolname" | "toolslug" | "targettool" | "mcptool" | "werkzeugname" => Self::ToolName,
            "tool" | "toolid" | "toolcall" | "call" | "function" | "functionname" | "werkzeug" => Self::Tool,
            "tools" | "toolnames" | "toolcalls" | "tooluses" | "calls" | "invocations" | "werkzeuge" => Self::Tools,
            "name" | "slug" => Self::Name,
            "action" | "actions" | "actionname" | "actiontype" | "actionid" | "subaction" | "op" | "ops"
            | "operation" | "operations" | "operationname" | "operationtype" | "operationid" | "method"
            | "methodname" | "endpointname" | "verb" | "mode" | "subcommand" | "aktion" | "aktionen" | "vorgang"
            | "methode" | "funktion" => Self::Operation,
            "command" | "commands" | "commandname" | "cmd" | "befehl" => Self::Command,
            "resource" | "resourcetype" | "entity" | "entitytype" | "object" | "objecttype" | "ressource"
            | "objekt" => Self::Object,
            "type" | "kind" | "target" | "targettype" | "service" | "category" | "typ" | "ziel" => Self::Kind,
            "arguments" | "toolarguments" | "toolargs" | "argumente" => Self::Arguments,
            "args" | "kwargs" | "params" | "parameters" | "parameter" | "input" | "inputs" | "toolinput"
            | "toolparams" | "toolparameters" | "argumentsjson" | "payload" | "eingabe" => Self::Parameters,
            "request" | "requests" | "req" | "body" | "data" | "options" | "batch" | "steps" | "anfrage" => {
                Self::Wrapper
            }
            _ => return None,
        })
    }

    pub fn holds_arguments(self) -> bool {
        matches!(self, Self::Arguments | Self::Parameters)
    }

    /// Whether a call with this argument can be a dispatch.
    pub fn may_dispatch(self) -> bool {
        !matches!(self, Self::Object | Self::Kind)
    }
}
