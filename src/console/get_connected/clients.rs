//! What each MCP client takes in order to add a server, in its maker's format.

use base64::prelude::*;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::message::Message;
use crate::service::model::Resource;
use crate::service::resources::snippets::shell_quoted;

pub struct Client {
    pub id: &'static str,
    pub name: &'static str,
    /// It calls from its maker's machines.
    pub is_hosted: bool,
    direct: fn(name: &str, url: &str) -> Setup,
    /// If it can start a program, and so `valetkey connect`.
    relayed: Option<fn(name: &str, url: &str) -> Setup>,
}

#[derive(Default)]
pub struct Setup {
    /// It opens the client with the server filled in.
    pub link: Option<String>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub words: Message,
    /// To copy.
    pub text: Option<String>,
}

pub static CLIENTS: [Client; 7] = [
    Client {
        id: "claude",
        name: "Claude",
        is_hosted: true,
        direct: claude,
        relayed: Some(|name, url| in_file("claude_desktop_config.json", "mcpServers", name, relay(url))),
    },
    Client {
        id: "claude-code",
        name: "Claude Code",
        is_hosted: false,
        direct: |name, url| {
            in_terminal(claude_code_command(name, url)).then(t!("In Claude Code, type /mcp and sign in."), None)
        },
        relayed: Some(|name, url| {
            in_terminal(format!("claude mcp add --scope user {name} -- valetkey connect {}", shell_quoted(url)))
        }),
    },
    Client { id: "chatgpt", name: "ChatGPT", is_hosted: true, direct: chatgpt, relayed: None },
    Client {
        id: "cursor",
        name: "Cursor",
        is_hosted: false,
        direct: |name, url| cursor(name, json!({ "url": url })),
        relayed: Some(|name, url| cursor(name, relay(url))),
    },
    Client {
        id: "vscode",
        name: "VS Code",
        is_hosted: false,
        direct: |name, url| vscode(name, "http", json!({ "url": url })),
        relayed: Some(|name, url| vscode(name, "stdio", relay(url))),
    },
    Client {
        id: "codex",
        name: "Codex",
        is_hosted: false,
        direct: |name, url| {
            let login = Some(format!("codex mcp login {name}"));
            in_terminal(format!("codex mcp add {name} --url {}", shell_quoted(url)))
                .then(t!("If no browser opens for you to sign in, run this:"), login)
        },
        relayed: Some(|name, url| {
            in_terminal(format!("codex mcp add {name} -- valetkey connect {}", shell_quoted(url)))
        }),
    },
    Client { id: "n8n", name: "n8n", is_hosted: false, direct: n8n, relayed: None },
];

impl Client {
    pub fn direct(&self, resource: &Resource) -> Setup {
        (self.direct)(&name_in_client(resource), &resource.uri)
    }

    /// Through a program on the person's own computer, which reaches what they reach and has DPoP.
    pub fn relayed(&self, resource: &Resource) -> Option<Setup> {
        let mut setup = self.relayed?(&name_in_client(resource), &resource.uri);
        let words = t!("Install valetkey on your computer, and sign in with it:");
        setup.steps.insert(0, Step { words, text: Some(format!("valetkey login {}", shell_quoted(&resource.uri))) });
        // The link would come before the sign-in.
        Some(Setup { link: None, ..setup })
    }
}

impl Setup {
    fn then(mut self, words: Message, text: Option<String>) -> Self {
        self.steps.push(Step { words, text });
        self
    }
}

/// Claude Code and Codex take no dot in a server's name.
pub fn name_in_client(resource: &Resource) -> String {
    resource.name.replace('.', "-")
}

/// Without `--scope user`, it would count only in the folder where it is run.
pub fn claude_code_command(name: &str, url: &str) -> String {
    format!("claude mcp add --scope user --transport http {name} {}", shell_quoted(url))
}

fn claude(name: &str, url: &str) -> Setup {
    let (name, url) = (encoded(name), encoded(url));
    let dialog = "https://claude.ai/customize/connectors?modal=add-custom-connector";
    let words = t!(
        "Or add the address in Claude under Customize, Connectors. On a Team or Enterprise plan, an owner does that first."
    );
    Setup { link: Some(format!("{dialog}&connectorName={name}&connectorUrl={url}")), steps: Vec::new() }
        .then(words, None)
}

fn chatgpt(_: &str, _: &str) -> Setup {
    Setup::default()
        .then(t!("In ChatGPT's settings, turn on developer mode. In a workspace, an admin has to allow it."), None)
        .then(t!("Create an app (a connector) there with this address, and choose OAuth."), None)
}

fn cursor(name: &str, server: Value) -> Setup {
    let config = encoded(&BASE64_STANDARD.encode(server.to_string()));
    let link = format!("cursor://anysphere.cursor-deeplink/mcp/install?name={name}&config={config}");
    Setup { link: Some(link), ..in_file("~/.cursor/mcp.json", "mcpServers", name, server) }
}

fn vscode(name: &str, transport: &str, mut server: Value) -> Setup {
    server["type"] = transport.into();
    let setup = in_file(".vscode/mcp.json", "servers", name, server.clone());
    server["name"] = name.into();
    Setup { link: Some(format!("vscode:mcp/install?{}", encoded(&server.to_string()))), ..setup }
}

fn n8n(name: &str, url: &str) -> Setup {
    let node = json!({
        "name": name,
        "type": "@n8n/n8n-nodes-langchain.mcpClientTool",
        "typeVersion": 1.2,
        "position": [0, 0],
        "parameters": { "endpointUrl": url, "serverTransport": "httpStreamable", "authentication": "mcpOAuth2Api" },
    });
    Setup::default()
        .then(t!("Paste this node into a workflow:"), Some(json!({ "nodes": [node], "connections": {} }).to_string()))
        .then(t!("Open it, create its credential and sign in. n8n itself must be able to reach the address."), None)
}

fn relay(url: &str) -> Value {
    json!({ "command": "valetkey", "args": ["connect", url] })
}

fn in_terminal(command: String) -> Setup {
    Setup::default().then(t!("Run this in a terminal:"), Some(command))
}

fn in_file(file: &str, block: &str, name: &str, server: Value) -> Setup {
    let entry = format!("{{{block:?}: {{\n  {name:?}: {server}\n}}}}");
    Setup::default().then(t!("This goes into the file {file}:", file), Some(entry))
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
