//! Reads the block of MCP servers in an assistant's or an editor's configuration.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::policy::text::is_among;
use crate::service::resources::{Command, Location, Variable};
use crate::upstream::secret_values::names_secret;

/// Where the block stands: in most clients, in VS Code's `mcp.json`, and in its `settings.json`.
const PLACES: [&[&str]; 3] = [&["mcpServers"], &["servers"], &["mcp", "servers"]];
const MAX_SERVERS: usize = 200;
/// Of an entry's members, those that go on to count, and those that the gateway's URL stands in for.
const CLIENTS_OWN: &str = "alwaysAllow autoApprove description disabled disabledTools enabled enabledTools excludeTools \
                           includeTools timeout tools trust";
const REPLACED: &str = "args command cwd env headers httpUrl serverUrl transport transportType type url";

pub struct Block {
    pub path: &'static [&'static str],
    pub servers: BTreeMap<String, Entry>,
    /// A further block in the file, which is not read.
    pub other: Option<String>,
}

pub struct Entry {
    pub written: Value,
    /// `None` if it is disabled.
    pub server: Option<Server>,
}

pub enum Server {
    Command(Command),
    /// With its headers, one on each line.
    Url(String, String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Written {
    command: Option<String>,
    args: Option<Vec<Value>>,
    env: Option<BTreeMap<String, Value>>,
    cwd: Option<String>,
    env_file: Option<Value>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: Option<BTreeMap<String, Value>>,
}

/// Gives the value of a variable or an input that the file refers to.
type Ask<'a> = &'a mut dyn FnMut(&str) -> Result<String>;

struct Placeholders<'a> {
    workspace: &'a Path,
    ask: Ask<'a>,
    /// The values that were filled in for the current server, and that are secret.
    secrets: Vec<String>,
}

pub fn read<'a>(text: &str, workspace: &'a Path, is_unconfined: bool, ask: Ask<'a>) -> Result<Block> {
    // The parser's own message could quote a secret.
    let parsed = jsonc_parser::parse_to_serde_value::<Value>(text.trim_start_matches('\u{FEFF}'), &Default::default());
    let file = parsed.map_err(|fault| {
        anyhow::anyhow!("it is not JSON, at line {}, column {}", fault.line_display(), fault.column_display())
    })?;
    let at =
        |path: &'static [&'static str]| Some((path, path.iter().fold(&file, |within, key| &within[key]).as_object()?));
    let mut blocks = PLACES.into_iter().filter_map(at).filter(|(_, entries)| !entries.is_empty());
    let (path, entries) = blocks.next().context("it has no servers under `mcpServers` or `servers`")?;
    ensure!(entries.len() <= MAX_SERVERS, "it has more than the limit of {MAX_SERVERS} servers");
    let (mut placeholders, mut servers) = (Placeholders { workspace, ask, secrets: Vec::new() }, BTreeMap::new());
    for (key, written) in entries {
        let is_disabled = written["disabled"] == true || written["enabled"] == false;
        let server = (!is_disabled)
            .then(|| server(written, &mut placeholders, is_unconfined))
            .transpose()
            .with_context(|| format!("{key:?}"))?;
        servers.insert(key.clone(), Entry { written: written.clone(), server });
    }
    Ok(Block { path, servers, other: blocks.next().map(|(path, _)| path.join(".")) })
}

fn server(entry: &Value, placeholders: &mut Placeholders<'_>, is_unconfined: bool) -> Result<Server> {
    placeholders.secrets.clear();
    let read = serde_path_to_error::deserialize::<_, Written>(entry);
    let written = read.map_err(|fault| anyhow::anyhow!("`{}` is of the wrong type", fault.path()))?;
    ensure!(written.env_file.is_none(), "`envFile` is not read; put its variables in `env`");
    let filled =
        |values: Option<BTreeMap<String, Value>>| values.into_iter().flatten().filter(|(_, value)| !value.is_null());
    match (written.command, written.url) {
        (Some(program), None) => {
            let mut words = vec![placeholders.fill(&program.trim().into())?];
            // Some clients take the whole line there.
            if written.args.is_none() && !Path::new(&words[0]).exists() {
                words = shlex::split(&words[0]).context("`command` has a quote that is not closed")?;
            }
            for argument in written.args.iter().flatten() {
                words.push(placeholders.fill(argument)?);
            }
            let mut variables = BTreeMap::new();
            for (name, value) in filled(written.env) {
                variables.insert(name, Variable { value: placeholders.fill(&value)?, is_secret: false });
            }
            let directory = placeholders
                .workspace
                .join(placeholders.fill(&written.cwd.unwrap_or_default().into())?)
                .components()
                .collect();
            Ok(Server::Command(Command {
                words,
                directory,
                variables,
                secrets: placeholders.secrets.clone(),
                is_unconfined,
            }))
        }
        (None, Some(url)) => {
            let mut lines = String::new();
            for (name, value) in filled(written.headers) {
                let line = format!("{name}: {}", placeholders.fill(&value)?.trim());
                ensure!(!line.contains(['\r', '\n']), "a header must be on one line");
                lines += &(line + "\n");
            }
            Ok(Server::Url(placeholders.fill(&url.into())?, lines))
        }
        _ => bail!("it must have either `command` or `url`"),
    }
}

impl Placeholders<'_> {
    /// Replaces `${NAME}`, `${NAME:-default}`, `${env:NAME}`, `${input:name}`, the editors' folders and a leading `~`.
    fn fill(&mut self, value: &Value) -> Result<String> {
        let mut rest = match value {
            Value::String(text) => text.as_str(),
            Value::Number(_) | Value::Bool(_) => return Ok(value.to_string()),
            _ => bail!("an argument, a variable or a header must be text"),
        };
        let mut filled = String::new();
        // The server would take it for its own home.
        if rest == "~" || rest.starts_with("~/") {
            (filled, rest) = (self.value_of("userHome")?, &rest[1..]);
        }
        while let Some((before, (name, after))) =
            rest.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            filled = filled + before + &self.value_of(name)?;
            rest = after;
        }
        Ok(filled + rest)
    }

    fn value_of(&mut self, placeholder: &str) -> Result<String> {
        let name = ["env:", "input:"].iter().find_map(|kind| placeholder.strip_prefix(kind)).unwrap_or(placeholder);
        Ok(match (name, name.split_once(":-")) {
            ("workspaceFolder" | "workspaceRoot", _) => self.workspace.display().to_string(),
            ("userHome", _) => dirs::home_dir().context("this user has no home folder")?.display().to_string(),
            ("pathSeparator" | "/", _) => std::path::MAIN_SEPARATOR_STR.into(),
            (_, Some((name, default))) if std::env::var_os(name).is_none_or(|value| value.is_empty()) => default.into(),
            (name, with_default) => {
                let name = with_default.map_or(name, |it| it.0);
                let value = (self.ask)(name)?;
                self.secrets.extend((placeholder.starts_with("input:") || names_secret(name)).then(|| value.clone()));
                value
            }
        })
    }
}

impl Entry {
    /// The members that say what the client does with the server, and the names of those that nothing here knows.
    pub fn clients_own(&self) -> (Map<String, Value>, Vec<&str>) {
        let members = || self.written.as_object().into_iter().flatten();
        let own = members().filter(|(name, _)| is_among(CLIENTS_OWN, name));
        let unknown = members().map(|(name, _)| name.as_str());
        let unknown = unknown.filter(|name| !is_among(CLIENTS_OWN, name) && !is_among(REPLACED, name));
        (own.map(|(name, value)| (name.clone(), value.clone())).collect(), unknown.collect())
    }
}

impl Server {
    pub fn location(&self) -> Location<'_> {
        match self {
            Self::Command(command) => Location::Command(command),
            Self::Url(url, _) => Location::Upstream(url),
        }
    }

    pub fn headers(&self) -> Option<&str> {
        match self {
            Self::Url(_, lines) if !lines.is_empty() => Some(lines),
            _ => None,
        }
    }

    /// Whether it is one that an earlier import has put in the file.
    pub fn leads_to(&self, issuer: &str) -> bool {
        let is_ours = |url: &String| url.starts_with(&format!("{issuer}/mcp/"));
        match self {
            Self::Command(command) => command.words.iter().any(is_ours),
            Self::Url(url, _) => is_ours(url),
        }
    }
}
