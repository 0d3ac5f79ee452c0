//! `valetkey serve`

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::builder::BoolishValueParser;
use clap::{ArgGroup, Args};
use ipnet::IpNet;

use super::call_log::CallLog;
use super::output::{note, print};
use super::resource::upstream::{CommandOptions, IMPORT_WAIT, try_upstream};
use super::{Context, catalog, resource};
use crate::server::{Options, Server};
use crate::service::Service;
use crate::service::model::{ConnectionKind, Resource};
use crate::service::resources::{Command, Location, Opening, ResourceEdit};

const PROTECTED: &str = "default";

#[derive(Args)]
#[command(group = ArgGroup::new("protected").args(["protect", "command"]))]
pub struct Serve {
    /// Where to accept connections
    #[arg(long, env = "VALETKEY_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8780")]
    listen: String,
    /// The public address, such as https://auth.example.com; it is kept as the setting issuer
    #[arg(long, env = "VALETKEY_ISSUER", value_name = "URL")]
    issuer: Option<String>,
    /// Put the MCP server at this URL behind the gateway, as the resource `default`
    #[arg(long, env = "VALETKEY_PROTECT", value_name = "UPSTREAM_URL", hide_env_values = true)]
    protect: Option<String>,
    /// Who may use that server when it is first added: admins, none, or every user up to read or create
    /// [default: admins if there are members or people can join, else create]
    #[arg(long, value_name = "WHO", requires = "protected")]
    access: Option<Opening>,
    /// A proxy's address or network, whose X-Forwarded-For is believed
    #[arg(long, env = "VALETKEY_TRUSTED_PROXY", value_name = "CIDR", value_delimiter = ',', value_parser = network)]
    trusted_proxy: Vec<IpNet>,
    /// Where to serve Prometheus metrics, at /metrics and with no sign-in [default: nowhere]
    #[arg(long, env = "VALETKEY_METRICS_LISTEN", value_name = "ADDRESS")]
    metrics_listen: Option<String>,
    /// Write the record of each call to standard output as a line of JSON, and everything else to standard error
    #[arg(long, env = "VALETKEY_LOG_CALLS", value_parser = BoolishValueParser::new())]
    log_calls: bool,
    #[command(flatten)]
    process: CommandOptions,
}

impl Serve {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, .. } = context;
        // What `resource set` has added stays.
        let known =
            service.config().await?.resources.by_name(PROTECTED).filter(|_| !self.process.command.is_empty()).cloned();
        let stored = known.as_ref().map_or(Ok(None), |known| service.resources.command(known))?;
        if let Some((known, stored)) = known.zip(stored.as_ref()) {
            refuse_inherited_secrets(&self.process, &known, stored)?;
        }
        let command = self.process.applied_to(stored, &[])?;
        ensure!(
            command.is_some() || self.process.user_env.is_empty(),
            "--user-env is for a command, which goes after --"
        );
        let shutdown = shutdown_signal()?;
        let warning = match self.issuer.as_deref() {
            Some(issuer) => service.instance.passkeys_ending(operator, Some(issuer)).await?,
            None => None,
        };
        let options = Options { listen: self.listen, issuer: self.issuer, trusted_proxies: self.trusted_proxy };
        let mut server = Server::bind(service.clone(), operator, options).await?;
        warning.into_iter().for_each(note);
        let mut lines =
            vec![format!("Listening on {}", server.address()?), format!("Issuer: {}", service.config().await?.issuer)];
        if let Some(address) = &self.metrics_listen {
            let address = server.bind_metrics(address).await.context("--metrics-listen")?;
            lines.push(format!("Metrics: http://{address}/metrics"));
        }
        if server.trace_as_variables_say()? {
            lines.push("Traces: sent over OTLP".into());
        }
        let mut awaits_tools = false;
        let url = self.protect.as_deref().filter(|upstream| !upstream.is_empty());
        if let Some(location) = command.as_ref().map(Location::Command).or(url.map(Location::Upstream)) {
            let protected = protect(context, location, self.process.connection_kind(), self.access).await;
            let (protected, change) = protected.context(if url.is_some() { "--protect" } else { "the command" })?;
            let mut trial = try_upstream(context, &protected, true, false).await;
            // A command that has run before may be down for a while, and everything else must still be served.
            if change != Change::None {
                trial = trial.require_start(context, &protected, change == Change::Added).await?;
            }
            awaits_tools = !service.resources.current(&protected).await?.has_catalog;
            lines.push(format!("\n{}", resource::introduce(context, &protected, &trial).await?));
        }
        // The link is a secret, so it goes to no log.
        if let Some(link) = service.accounts.setup_link(operator).await? {
            lines.push(match self.log_calls {
                false => format!("\nThere is no admin yet. This link creates one, once:\n\n  {}\n", link.expose()),
                true => "\nThere is no admin yet. `valetkey user add NAME --admin` makes one.".into(),
            });
        }
        let say: fn(String) -> Result<()> = if self.log_calls { beside_records } else { print };
        say(lines.join("\n"))?;
        if awaits_tools {
            tokio::spawn(say_tools_when_imported(Arc::clone(service), say));
        }
        let log = self.log_calls.then(|| CallLog::start(service));
        server.run(shutdown).await?;
        if let Some(log) = log {
            log.finish(service).await;
        }
        Ok(())
    }
}

/// Whoever tries the line of the next README does not mean to give that program the last one's secrets.
fn refuse_inherited_secrets(given: &CommandOptions, known: &Resource, stored: &Command) -> Result<()> {
    let variables = stored.variables.iter().filter(|(name, it)| it.may_be_secret(name)).map(|(name, _)| name);
    let users_own = known.connection_kind.iter().flat_map(ConnectionKind::fields);
    let inherited: Vec<_> = variables.chain(users_own).filter(|name| !given.names(name)).cloned().collect();
    ensure!(
        stored.words == given.command || inherited.is_empty(),
        "{PROTECTED} has secrets that were given to another command: {}. To hand them to this one, run \
         `valetkey resource set {PROTECTED} -- COMMAND` first. To forget them, use its --unset-env NAME or \
         --no-connections",
        inherited.join(", ")
    );
    Ok(())
}

#[derive(PartialEq)]
enum Change {
    Added,
    Moved,
    None,
}

/// Safe to repeat: the resource keeps its catalog, keys and grants, and only follows a new URL or command.
async fn protect(
    context: &Context,
    location: Location<'_>,
    kind: Option<ConnectionKind>,
    access: Option<Opening>,
) -> Result<(Arc<Resource>, Change)> {
    let Context { service, operator, .. } = context;
    let stored = async || anyhow::Ok(service.newest_config().await?.resources.by_name(PROTECTED).cloned());
    let resource = match stored().await? {
        Some(resource) => resource,
        None => {
            let edit = ResourceEdit { connection_kind: kind.clone().map(Some), ..ResourceEdit::default() };
            match service.resources.add(operator, PROTECTED, location, edit.opened_to(access)).await {
                Ok((resource, _)) => return Ok((Arc::new(resource), Change::Added)),
                // Another node may have added it meanwhile.
                Err(error) => stored().await?.ok_or(error)?,
            }
        }
    };
    // Between a URL and a command, what users give cannot stay.
    let stays = resource.is_command() == matches!(location, Location::Command(_));
    let kind = kind.or_else(|| resource.connection_kind.clone().filter(|_| stays));
    let with_kind = || ResourceEdit {
        connection_kind: (kind != resource.connection_kind).then(|| kind.clone()),
        ..ResourceEdit::default()
    };
    let edit = match location {
        Location::Command(command)
            if service.resources.command(&resource)?.as_ref() == Some(command) && resource.connection_kind == kind =>
        {
            None
        }
        Location::Command(command) => Some(ResourceEdit { command: Some(command), ..with_kind() }),
        Location::Upstream(url) | Location::Uri(url) if is_at(service, &resource, url).await? => None,
        Location::Upstream(url) | Location::Uri(url) => Some(ResourceEdit { upstream: Some(url), ..with_kind() }),
    };
    let Some(edit) = edit else {
        return Ok((resource, Change::None));
    };
    service.resources.edit(operator, &resource.id, edit).await?;
    note(format_args!("{PROTECTED} has a new upstream, and keeps its catalog, keys and grants."));
    let moved = service.resources.current(&resource).await?;
    resource::note_forgotten_header(context, &resource, &moved)?;
    Ok((moved, Change::Moved))
}

/// Whether the URL is the stored one, or redirects to it.
async fn is_at(service: &Service, resource: &Resource, upstream: &str) -> Result<bool> {
    let (Ok(given), true) = (url::Url::parse(upstream.trim()), resource.upstream.is_some() && !resource.is_command())
    else {
        return Ok(false);
    };
    let candidate = resource.with_upstream_path(given.path())?;
    if service.resources.upstream_url(&candidate)? != given {
        return Ok(false);
    }
    if candidate.upstream == resource.upstream {
        return Ok(true);
    }
    let found = tokio::time::timeout(IMPORT_WAIT, service.upstreams.find_tools(&candidate, None)).await;
    Ok(matches!(found, Ok(Ok(Ok((found, _)))) if found.upstream == resource.upstream))
}

/// Standard output holds nothing but records then.
fn beside_records(text: String) -> Result<()> {
    note(text);
    Ok(())
}

async fn say_tools_when_imported(service: Arc<Service>, say: fn(String) -> Result<()>) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if let Ok(config) = service.config().await
            && let Some(resource) = config.resources.by_name(PROTECTED).filter(|resource| resource.has_catalog)
        {
            return say(format!("\n{}", catalog::classification(&config, resource)));
        }
    }
}

fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let single = || text.parse::<IpAddr>().map(IpNet::from);
    text.parse().or_else(|_| single()).map_err(|_| "write an address or a network such as 10.0.0.0/8".into())
}

#[cfg(unix)]
pub(super) fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
