//! `valetkey resource`

mod client_config;
mod import;
pub mod upstream;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde::Serialize;

use self::upstream::{AccountOptions, CommandOptions, Trial, try_upstream};
use super::input::{self, OrNone};
use super::manager::{Manager, facts};
use super::output::{new_secret, note, or_dash, table};
use super::{Context, catalog};
use crate::crypto::secret::Secret;
use crate::policy::catalog::Catalog;
use crate::policy::scope::Level;
use crate::policy::settings::on_or_off;
use crate::policy::text;
use crate::service::management::page::Page;
use crate::service::management::resources::{ActionRecord, Diagnosis, ListResources, ResourceRecord, ShowResource};
use crate::service::model::{Config, ConnectionKind, Resource};
use crate::service::resources::{Algorithm, Location, Opening, ResourceEdit, snippets};

#[derive(Subcommand)]
pub enum Command {
    /// Add a resource, and print the lines that its server needs
    Add(Box<Add>),
    /// Put the servers in an assistant's configuration behind the gateway, and print the block to use in its place
    Import(import::Import),
    #[command(flatten)]
    Managed(Managed),
    /// Change a resource
    Set(Box<Set>),
    /// Remove every user's connection to a resource's upstream, and the shared one
    Disconnect {
        /// The resource's name or URI
        name: String,
    },
    /// Refuse every credential at a resource, without revoking any
    Pause {
        /// The resource's name or URI
        name: String,
    },
    /// Undo pause
    Resume {
        /// The resource's name or URI
        name: String,
    },
    /// Make a new secret for introspection and the check API
    RotateSecret {
        /// The resource's name or URI
        name: String,
        /// How long the old secret keeps working
        #[arg(long, value_name = "SPAN", default_value = "24h", value_parser = input::span)]
        overlap: Duration,
    },
    /// Delete a resource with its keys and grants
    Delete {
        /// The resource's name or URI
        name: String,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("location").required(true).args(["uri", "upstream", "command"]))]
pub struct Add {
    /// Letters, digits, - _ and . It is part of the gateway's URL
    name: String,
    /// The server's own URL, as clients dial it. It is the audience of its tokens
    #[arg(long, conflicts_with = "upstream_header_stdin")]
    uri: Option<String>,
    /// Or put it behind the gateway, which reaches it at this URL by Streamable HTTP or HTTP+SSE
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// Read the upstream's own headers from standard input, one on each line: `Authorization: Bearer ...`
    #[arg(long)]
    upstream_header_stdin: bool,
    /// Its actions, in TOML. Without one, an upstream's tools are imported; at any other server, every action needs create
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// Who may use it: admins, none, or every user up to read or create
    /// [default: admins if there are members or people can join, else create]
    #[arg(long, value_name = "WHO", conflicts_with = "default_access")]
    access: Option<Opening>,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    account: AccountOptions,
    #[command(flatten)]
    process: CommandOptions,
}

#[derive(Args)]
pub struct Set {
    /// The resource's name or URI
    name: String,
    /// The server's own URL, if it has moved. Keys and grants stay
    #[arg(long, conflicts_with_all = ["upstream", "command"])]
    uri: Option<String>,
    /// Where the gateway reaches it. On another host or port, its stored headers and its connections are forgotten
    #[arg(long, value_name = "URL", conflicts_with = "command")]
    upstream: Option<String>,
    /// Read the upstream's own headers from standard input, one on each line: `Authorization: Bearer ...`
    #[arg(long)]
    upstream_header_stdin: bool,
    /// Forget the upstream's own headers
    #[arg(long, conflicts_with = "upstream_header_stdin")]
    no_upstream_header: bool,
    /// Take this variable from the command
    #[arg(long, value_name = "NAME")]
    unset_env: Vec<String>,
    /// Ask users for no account of their own any more, and remove their connections
    #[arg(long, conflicts_with_all = ["user_env", "user_header", "upstream_oauth"])]
    no_connections: bool,
    #[command(flatten)]
    policy: Policy,
    #[command(flatten)]
    account: AccountOptions,
    #[command(flatten)]
    process: CommandOptions,
}

#[derive(Subcommand)]
pub enum Managed {
    /// List resources, apart from the built-in one, valetkey
    List,
    /// Show a resource and what each of its actions needs
    Show(ShowResource),
}

#[derive(Args)]
pub struct Policy {
    /// The most that a user may do unless an exception or a group says otherwise: none, read or create
    #[arg(long, value_name = "LEVEL")]
    default_access: Option<OrNone<Level>>,
    /// ES256, or RS256 for servers that know no other
    #[arg(long)]
    algorithm: Option<Algorithm>,
    /// Calls a minute for each credential, or none
    #[arg(long, value_name = "N")]
    rate: Option<OrNone<u32>>,
    /// Keep the arguments of create calls in the record of calls, encrypted and with secrets masked [default: off]
    #[arg(long, value_name = "on|off", value_parser = on_or_off)]
    record_arguments: Option<bool>,
    /// Take only tokens that are bound to a key with DPoP. Bearer tokens and API keys are refused, but a key can be
    /// exchanged for a bound token at /token [default: off]
    #[arg(long, value_name = "on|off", value_parser = on_or_off, num_args = 0..=1, default_missing_value = "on")]
    require_dpop: Option<bool>,
    /// The group whose members approve its calls, never their own; with none, each credential's owner does
    #[arg(long, value_name = "GROUP")]
    approvers: Option<OrNone<String>>,
}

#[derive(Serialize)]
struct WithSecret<'a> {
    #[serde(flatten)]
    record: ResourceRecord,
    client_secret: &'a str,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let pause = |paused| ResourceEdit { paused: Some(paused), ..ResourceEdit::default() };
        match self {
            Self::Add(add) => add.run(context).await,
            Self::Import(import) => import.run(context).await,
            Self::Managed(command) => command.run(&Manager::Local(context)).await,
            Self::Set(set) => set.run(context).await,
            Self::Disconnect { name } => {
                let resource = service.config().await?.resources.find(&name)?.clone();
                let removed = service.connections.remove_all(operator, &resource).await?;
                let text =
                    format!("Connections removed: {removed}. Their secrets work at the upstream until revoked there.");
                out.result(serde_json::json!({ "removed": removed }), text)
            }
            Self::Pause { name } => edit(context, &name, pause(true), "is paused").await,
            Self::Resume { name } => edit(context, &name, pause(false), "is active").await,
            Self::RotateSecret { name, overlap } => {
                let resource = service.config().await?.resources.find(&name)?.clone();
                let secret = service.resources.rotate_secret(operator, &resource.id, overlap).await?;
                let text = new_secret(&resource.id, &secret, overlap);
                show_once(context, &resource, &secret, &text).await
            }
            Self::Delete { name } => {
                let resource = service.config().await?.resources.find(&name)?.clone();
                let record = service.management.resource_record(&resource, operator).await?;
                service.resources.delete(operator, &resource.id).await?;
                out.result(record, format!("{} was deleted.", resource.name))
            }
        }
    }
}

impl Add {
    async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let config = service.config().await?;
        let catalog =
            self.catalog.map(|path| catalog::read(&path, &Catalog::unlisted(), &config.settings)).transpose()?;
        let (header, client_secret) =
            (self.upstream_header_stdin.then(read_headers).transpose()?, self.account.client_secret()?);
        let command = self.process.applied_to(None, &[])?;
        let edit = ResourceEdit { catalog, upstream_header: header.as_deref().map(Some), ..self.policy.edit() };
        let edit = self.account.add_to(edit, &self.process, client_secret.as_deref()).opened_to(self.access);
        let location = match (&command, &self.upstream) {
            (Some(command), _) => Location::Command(command),
            (None, Some(url)) => Location::Upstream(url),
            (None, None) => Location::Uri(self.uri.as_deref().unwrap_or_default()),
        };
        let (resource, secret) = service.resources.add(operator, &self.name, location, edit).await?;
        let text = if resource.upstream.is_some() {
            let trial = try_upstream(context, &resource, !resource.has_catalog, true).await;
            introduce(context, &resource, &trial.require_start(context, &resource, true).await?).await?
        } else {
            let added = format!("Added {}, whose tokens have the audience {}", resource.name, resource.uri);
            let snippets = snippets::for_resource(&config.issuer, &resource, secret.expose()).into_iter();
            let lines: String = snippets.map(|snippet| format!("\n\n# {}:\n{}", snippet.title, snippet.text)).collect();
            let page = config.url(&format!("/admin/resources/{}#forward-auth", resource.name));
            format!(
                "{added}\n{}\n{}\nAn HTTP API needs no code. Run `valetkey catalog import {} --openapi FILE`, and take \
                 the lines for nginx, Caddy or Traefik from\n  {page}{lines}",
                who_may_use(&config, &resource),
                what_is_recorded(&resource),
                resource.name
            )
        };
        if out.json && resource.default_access.is_none() {
            note(who_may_use(&config, &resource));
        }
        show_once(context, &resource, &secret, &text).await
    }
}

impl Set {
    async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let (header, client_secret) =
            (self.upstream_header_stdin.then(read_headers).transpose()?, self.account.client_secret()?);
        let upstream_header = (self.upstream_header_stdin || self.no_upstream_header).then_some(header.as_deref());
        let (uri, upstream) = (self.uri.as_deref(), self.upstream.as_deref());
        let before = service.config().await?.resources.find(&self.name)?.clone();
        let stored = service.resources.command(&before)?.filter(|_| upstream.is_none());
        let command = self.process.applied_to(stored, &self.unset_env)?;
        let connection_kind = self.no_connections.then_some(None);
        let edit = ResourceEdit {
            uri,
            upstream,
            upstream_header,
            command: command.as_ref(),
            connection_kind,
            ..self.policy.edit()
        };
        let connections = service.connections.count(&before).await?;
        service
            .resources
            .edit(operator, &before.id, self.account.add_to(edit, &self.process, client_secret.as_deref()))
            .await?;
        let after = service.resources.current(&before).await?;
        if upstream_header.is_none() {
            note_forgotten_header(context, &before, &after)?;
        }
        let remaining = service.connections.count(&after).await?;
        if connections > 0 && remaining == 0 {
            note(format_args!("Connections removed: {connections}. They were made for the upstream as it was."));
        }
        let signs_in = matches!(after.connection_kind, Some(ConnectionKind::OAuth(_)));
        if signs_in && after.upstream != before.upstream && remaining > 0 {
            note("Those whose token was issued for the old path alone are asked to connect again.");
        }
        if after.uri != before.uri {
            note(
                "Give the server its new URI as the audience. Keys keep working; clients that signed in must connect again.",
            );
        }
        let mut text = format!("{} was changed.", after.name);
        if upstream.is_some() || command.is_some() || after.connection_kind != before.connection_kind {
            let trial = try_upstream(context, &after, false, true).await.require_start(context, &after, false).await?;
            text = format!("{text} {}", trial.report(&after));
        }
        out.result(
            service.management.resource_record(&*service.resources.current(&before).await?, operator).await?,
            text,
        )
    }
}

impl Managed {
    pub async fn run(self, manager: &Manager<'_>) -> Result<()> {
        let state = |record: &ResourceRecord| if record.paused { "paused" } else { "active" };
        match self {
            Self::List => {
                let records: Vec<ResourceRecord> = manager.collect(ListResources::default(), None).await?;
                let header = ["NAME", "URI", "STATE", "ACCESS", "ACTIONS", "CLIENT ID", "UPSTREAM", "LAST ERROR"];
                manager.show_list(&records, header, |record| {
                    let health = or_dash(record.upstream_state.as_ref());
                    let error = or_dash(record.diagnosis.last_error.as_ref().map(|error| text::excerpt(error, 120)));
                    let ResourceRecord { name, uri, default_access, actions, client_id, .. } = record;
                    [name, uri, state(record), default_access, &actions.to_string(), client_id, &health, &error]
                        .map(String::from)
                })
            }
            Self::Show(which) => {
                let again = ShowResource { name: which.name.clone(), cursor: None };
                let mut details = manager.call(which).await?;
                if details.page.next_cursor.is_some() {
                    details.page = Page::whole(manager.collect(again, None).await?);
                }
                let record = &details.resource;
                let Diagnosis { last_error, last_error_at, stderr, variables, confined } = &record.diagnosis;
                let approvers = match manager {
                    Manager::Local(Context { service, .. }) => {
                        service.groups.approvers_at(service.config().await?.resources.find(&record.name)?).await?
                    }
                    _ => None,
                };
                let when = last_error_at.map(|time| format!(" ({time})")).unwrap_or_default();
                let facts = facts([
                    ("Name", Some(record.name.clone())),
                    ("URI", Some(record.uri.clone())),
                    ("Upstream", record.upstream.clone()),
                    ("Upstream state", record.upstream_state.clone()),
                    ("Last error", last_error.as_ref().map(|error| format!("the upstream {error}{when}"))),
                    ("Variables", Some(variables.join(", ")).filter(|names| !names.is_empty())),
                    ("Confined", confined.map(|confined| if confined { "yes" } else { "no" }.into())),
                    ("Each user gives", record.connection.clone()),
                    ("Client id", Some(record.client_id.clone())),
                    ("State", Some(state(record).into())),
                    ("Default access", Some(record.default_access.clone())),
                    ("Approvers", approvers),
                    ("Algorithm", Some(record.algorithm.clone())),
                    ("DPoP", record.require_dpop.then(|| "required, so Bearer tokens and API keys are refused".into())),
                    ("Rate", record.rate.map(|rate| format!("{rate} calls a minute"))),
                    ("Arguments", Some(if record.record_arguments { "recorded" } else { "not recorded" }.into())),
                ]);
                let row = |action: &ActionRecord| {
                    [action.name.clone(), catalog::class(action), or_dash(action.toolset.as_ref())]
                };
                let actions = match details.page.records.as_slice() {
                    [] => "No actions are listed.".into(),
                    actions if actions.iter().any(|action| action.route.is_some()) => {
                        let with_route = |action: &ActionRecord| {
                            let [name, class, toolset] = row(action);
                            [name, or_dash(action.route.as_ref()), class, toolset]
                        };
                        table(["ACTION", "ROUTE", "CLASS", "TOOLSET"], actions.iter().map(with_route))
                    }
                    actions => table(["ACTION", "CLASS", "TOOLSET"], actions.iter().map(row)),
                };
                let rules = details.page.records.iter().flat_map(|it| it.rules.iter().map(|rule| (&it.name, rule)));
                let rules: String = rules.map(|(name, rule)| format!("\n  {name}: {rule}")).collect();
                let actions = if rules.is_empty() { actions } else { format!("{actions}\n\nRules:{rules}") };
                let output = if stderr.is_empty() {
                    String::new()
                } else {
                    format!("\n\nThe command last wrote:\n  {}", stderr.join("\n  "))
                };
                manager.show(&details, format_args!("{facts}\n\n{actions}{output}"))
            }
        }
    }
}

async fn show_once(
    Context { service, operator, out }: &Context,
    resource: &Resource,
    secret: &Secret,
    text: &str,
) -> Result<()> {
    let record = service.management.resource_record(&*service.resources.current(resource).await?, operator).await?;
    out.result(WithSecret { record, client_secret: secret.expose() }, text)
}

/// The URL to paste, how the upstream answered and how each tool is classed.
pub async fn introduce(context: &Context, resource: &Resource, trial: &Trial) -> Result<String> {
    let config = context.service.config().await?;
    let resource = config.resources.find(&resource.id)?;
    let tools = match trial {
        _ if resource.has_catalog => format!("\n\n{}", catalog::classification(&config, resource)),
        Trial::NotAsked | Trial::AwaitsConnection => String::new(),
        _ if resource.needs_own_connection() => {
            format!(" Once it does, people connect at\n{}", resource.connection_url)
        }
        _ => " Its tools will be imported when the upstream answers a running server.".into(),
    };
    Ok(format!(
        "{} is behind the gateway. Paste this URL into a client:\n\n  {}\n\n{}\n{}\n\n{}{tools}",
        resource.name,
        resource.uri,
        who_may_use(&config, resource),
        what_is_recorded(resource),
        trial.report(resource)
    ))
}

fn who_may_use(config: &Config, Resource { name, default_access, .. }: &Resource) -> String {
    match default_access {
        Some(level) => format!("Every user may use it, up to {level}."),
        None => format!(
            "It is closed to members. Open it with `valetkey resource set {name} --default-access read` (or create),\n\
             or for single users at {}",
            config.url(&format!("/admin/resources/{name}/access"))
        ),
    }
}

fn what_is_recorded(Resource { name, records_arguments, .. }: &Resource) -> String {
    match records_arguments {
        true => "Its calls are recorded, and those that create with their arguments.".into(),
        false => format!(
            "Its calls are recorded without arguments. To keep those of create calls:\n  valetkey resource set {name} --record-arguments on"
        ),
    }
}

pub fn note_forgotten_header(Context { service, .. }: &Context, before: &Resource, after: &Resource) -> Result<()> {
    if !service.resources.upstream_headers(before)?.is_empty() && service.resources.upstream_headers(after)?.is_empty()
    {
        note(format_args!(
            "The upstream is another server, so the stored credential was forgotten. \
             `valetkey resource set {} --upstream-header-stdin` stores one.",
            after.name
        ));
    }
    Ok(())
}

fn read_headers() -> Result<String> {
    input::secret_text("Header for the upstream")
}

async fn edit(
    Context { service, operator, out }: &Context,
    name: &str,
    edit: ResourceEdit<'_>,
    what: &str,
) -> Result<()> {
    service.resources.edit(operator, name, edit).await?;
    let config = service.config().await?;
    let resource = config.resources.find(name)?;
    out.result(service.management.resource_record(resource, operator).await?, format!("{} {what}.", resource.name))
}

impl Policy {
    fn edit(&self) -> ResourceEdit<'_> {
        ResourceEdit {
            default_access: self.default_access.map(|access| access.0),
            algorithm: self.algorithm,
            rate: self.rate.map(|rate| rate.0),
            records_arguments: self.record_arguments,
            requires_dpop: self.require_dpop,
            approvers: self.approvers.as_ref().map(|group| group.0.as_deref()),
            ..ResourceEdit::default()
        }
    }
}
