//! The options that describe a command or users' connections, and the first try of an upstream.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;

use crate::cli::output::note;
use crate::cli::{Context, catalog, input};
use crate::mcp::bridge::START_TIMEOUT;
use crate::service::model::{ConnectionKind, Resource};
use crate::service::resources::{Command, ResourceEdit, Variable};
use crate::service::upstreams::{Reader, Unread};

pub const IMPORT_WAIT: Duration = Duration::from_secs(5);
/// With these, a server would be the operator.
const OUR_SECRETS: [&str; 2] = ["VALETKEY_MASTER_KEY", "VALETKEY_DATABASE_URL"];

#[derive(Args)]
#[command(next_help_heading = "A server that is a command")]
pub struct CommandOptions {
    /// Give the command this variable. It gets almost none of valetkey's own
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// The same for a secret, whose value is taken from this shell's variable, or asked for
    #[arg(long, value_name = "NAME")]
    secret_env: Vec<String>,
    /// Each user gives this variable themselves, at /connections
    #[arg(long, value_name = "NAME")]
    pub user_env: Vec<String>,
    /// Run it without confinement, so that it could read the master key. docker needs this
    #[arg(long)]
    unconfined: bool,
    /// The program and its arguments, as the server's README gives them
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Each user's own account at a URL")]
pub struct AccountOptions {
    /// Each user gives this header themselves, at /connections
    #[arg(long, value_name = "NAME", conflicts_with = "user_env")]
    user_header: Vec<String>,
    /// Each user signs in at the server, with OAuth
    #[arg(long, conflicts_with_all = ["user_env", "user_header"])]
    upstream_oauth: bool,
    /// The scopes that new sign-ins ask for there. "" goes back to the default [default: those that the server names]
    #[arg(long, value_name = "SCOPES", requires = "upstream_oauth")]
    upstream_scope: Option<String>,
    /// valetkey's client id there, if it cannot register itself. Its redirect URI is ISSUER/connections/NAME/callback
    #[arg(long, value_name = "ID")]
    upstream_client_id: Option<String>,
    /// Read that client's secret from standard input
    #[arg(long, requires = "upstream_client_id", conflicts_with = "upstream_header_stdin")]
    upstream_client_secret_stdin: bool,
}

impl CommandOptions {
    /// `stored` with these options, or `None` if none of them is given.
    pub fn applied_to(&self, stored: Option<Command>, unset: &[String]) -> Result<Option<Command>> {
        let edits_it = self.unconfined || !(self.env.is_empty() && self.secret_env.is_empty() && unset.is_empty());
        let mut command = match stored {
            _ if !self.command.is_empty() => Command {
                words: self.command.clone(),
                directory: std::env::current_dir().unwrap_or_default(),
                is_unconfined: false,
                ..stored.unwrap_or_default()
            },
            _ if !edits_it => return Ok(None),
            stored => stored.context("variables and --unconfined are for a command, which goes after --")?,
        };
        command.is_unconfined |= self.unconfined;
        for name in unset {
            ensure!(command.variables.remove(name.trim()).is_some(), "the command has no variable {name}");
        }
        for pair in &self.env {
            let (name, value) =
                pair.split_once('=').context("write --env NAME=VALUE, or --secret-env NAME for a secret")?;
            command.variables.insert(name.trim().into(), Variable { value: value.into(), is_secret: false });
        }
        for name in self.secret_env.iter().map(|name| name.trim()) {
            ensure!(!name.contains('='), "--secret-env takes only the name, since other users can read arguments");
            command.variables.insert(name.into(), Variable { value: secret_variable(name)?, is_secret: true });
        }
        Ok(Some(command))
    }

    /// Whether any of them is about this variable.
    pub fn names(&self, variable: &str) -> bool {
        let given = self.env.iter().chain(&self.secret_env).chain(&self.user_env);
        given.filter_map(|given| given.split('=').next()).any(|name| name.trim() == variable)
    }

    pub fn connection_kind(&self) -> Option<ConnectionKind> {
        names(&self.user_env).map(ConnectionKind::Variables)
    }
}

impl AccountOptions {
    pub fn connection_kind(&self) -> Option<ConnectionKind> {
        let scope = self.upstream_scope.as_ref().map(|scope| scope.split_whitespace().collect::<Vec<_>>().join(" "));
        let sign_in = self.upstream_oauth.then_some(ConnectionKind::OAuth(scope));
        sign_in.or(names(&self.user_header).map(ConnectionKind::Headers))
    }

    pub fn client_secret(&self) -> Result<Option<String>> {
        self.upstream_client_secret_stdin.then(|| input::secret("Client secret")).transpose()
    }

    pub fn add_to<'a>(
        &'a self,
        edit: ResourceEdit<'a>,
        command: &CommandOptions,
        secret: Option<&'a str>,
    ) -> ResourceEdit<'a> {
        ResourceEdit {
            connection_kind: self.connection_kind().or(command.connection_kind()).map(Some).or(edit.connection_kind),
            oauth_client: self.upstream_client_id.as_deref().map(|id| (id, secret)),
            ..edit
        }
    }
}

/// Each once, or `None` if there are none.
fn names(given: &[String]) -> Option<Vec<String>> {
    let mut names: Vec<String> = Vec::new();
    for name in given.iter().map(|name| name.trim()) {
        names.extend((!names.iter().any(|known| known.eq_ignore_ascii_case(name))).then(|| name.to_owned()));
    }
    (!names.is_empty()).then_some(names)
}

/// From this process's environment, or else from the terminal.
pub fn secret_variable(name: &str) -> Result<String> {
    Variable::check_name(name).map_err(anyhow::Error::msg)?;
    ensure!(!OUR_SECRETS.contains(&name), "{name} is valetkey's own, and no server gets it");
    let value = match std::env::var(name).ok().filter(|value| !value.trim().is_empty()) {
        Some(value) => value,
        None if std::io::stdin().is_terminal() => input::secret(name)?,
        None => bail!("the variable {name} is not set, and there is no terminal to ask for it"),
    };
    // An environment file from Windows leaves a carriage return.
    Ok(value.trim().to_owned())
}

/// How an upstream answered when it was added or changed.
pub enum Trial {
    /// With this many tools.
    Answered(usize),
    Failed(Unread),
    NoAnswerYet,
    /// A URL that lists its tools only once somebody has connected.
    AwaitsConnection,
    /// A command that cannot be started before that.
    NotAsked,
}

/// Also where the tools are not imported, this follows a redirect. With `awaits_start`, a command gets all its time.
pub async fn try_upstream(context: &Context, resource: &Resource, imports: bool, awaits_start: bool) -> Trial {
    if let Ok(Some(folder)) = context.service.upstreams.closed_folder(resource) {
        note(format_args!(
            "warning: the command cannot create anything directly in {}, because valetkey's secrets lie beneath it. \
             For new files, give it a folder within.",
            folder.display()
        ));
    }
    if resource.needs_own_connection() {
        if resource.is_command() {
            return Trial::NotAsked;
        }
        let probed = context.service.upstreams.probe(&context.operator, resource).await;
        return probed.map_or_else(|error| Trial::Failed(error.into()), |()| Trial::AwaitsConnection);
    }
    let mut read = std::pin::pin!(async {
        if imports {
            return catalog::import(context, resource).await.map(|import| import.listed);
        }
        let reader = Reader { admin: Some(&context.operator), user_id: None };
        context.service.upstreams.read_tools(reader, resource).await.map(|(_, listing)| listing.tools.len())
    });
    let mut outcome = tokio::time::timeout(IMPORT_WAIT, &mut read).await;
    if outcome.is_err() && awaits_start && resource.is_command() {
        note(format_args!("Waiting for {} to start. A first start may have to download it.", resource.name));
        outcome = tokio::time::timeout(2 * START_TIMEOUT, read).await;
    }
    outcome.map_or(Trial::NoAnswerYet, |read| read.map_or_else(Trial::Failed, Trial::Answered))
}

impl Trial {
    /// A command that does not start is a mistake in the line that was just typed. A URL may be down for a while.
    pub async fn require_start(self, context: &Context, resource: &Resource, is_new: bool) -> Result<Self> {
        let Self::Failed(unread) = &self else {
            return Ok(self);
        };
        if !(resource.is_command() && unread.did_not_start()) {
            return Ok(self);
        }
        let Context { service, operator, .. } = context;
        let health = service.reports.upstream_health(operator, resource).await?;
        let (cause, stderr) = health.map(|health| (health.last_error, health.stderr)).unwrap_or_default();
        if stderr.len() > 1 {
            note(format_args!("The command wrote:\n  {}", stderr.join("\n  ")));
        }
        if is_new {
            service.resources.delete(operator, &resource.id).await?;
        }
        let outcome = if is_new { "was not added" } else { "was changed" };
        bail!("{} {outcome}: the command {}", resource.name, cause.unwrap_or_else(|| "could not be started".into()))
    }

    /// A sentence for the result. A failure is a warning too, and no error, since a running server keeps trying.
    pub fn report(&self, resource: &Resource) -> String {
        let name = &resource.name;
        match self {
            Self::Answered(1) => "The upstream answered, and has 1 tool.".into(),
            Self::Answered(tools) => format!("The upstream answered, and has {tools} tools."),
            Self::Failed(unread) => {
                note(format_args!("warning: {}", unread.error));
                if unread.wants_credential() && resource.connection_kind.is_none() {
                    note(format_args!(
                        "It asks for a credential. `valetkey resource set {name}` takes --upstream-header-stdin for one \
                         that everybody shares, and --user-header NAME or --upstream-oauth for each user's own."
                    ));
                }
                "The upstream did not answer with its tools.".into()
            }
            Self::NoAnswerYet => {
                note(format_args!("warning: the upstream of {name} has not answered yet"));
                "The upstream has not answered yet.".into()
            }
            Self::AwaitsConnection => format!("The upstream answered. Its tools are read {}", when_connected(resource)),
            Self::NotAsked => format!("The command is started {}", when_connected(resource)),
        }
    }
}

fn when_connected(Resource { connection_url, .. }: &Resource) -> String {
    format!("once somebody has connected their account, or an admin a shared one, at\n{connection_url}")
}
