//! Why clients have lately failed to connect or upstreams to answer, and what an admin can do about it.

use std::collections::{BTreeSet, HashMap};

use super::Reports;
use crate::error::Result;
use crate::message::Message;
use crate::policy::time::{DAY, Time};
use crate::service::audit::{REFUSAL_EVENT, REFUSALS_KEPT};
use crate::service::model::{Actor, AuditFilter, AuditRecord, Config, CredentialFilter};
use crate::store::reports::{self, Connection};

/// Refusals of one client for one cause, or the calls that one upstream has failed since it last answered.
pub struct Failure {
    /// The resource's name, or the name or id that the client gave. A stranger chose that.
    pub subject: Option<String>,
    pub endpoint: Message,
    pub error: String,
    /// In English if it was stored, and then without a source.
    pub cause: Message,
    pub remedy: Remedy,
    pub times: i64,
    pub last_at: Time,
}

#[derive(Clone)]
pub struct Remedy {
    pub advice: &'static str,
    pub place: Option<Place>,
}

/// Where a remedy is carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Resources,
    /// The settings of the resource of this name.
    Resource(String),
    /// The access to the resource of this name.
    Access(String),
    Clients,
    Users,
    Setting(&'static str),
}

const fn remedy(advice: &'static str, place: Option<Place>) -> Remedy {
    Remedy { advice, place }
}

const GIVE_ACCESS: &str = translatable!("Give this user access, if they should have it.");

/// Words of a cause that say more than its error code does. The first that is found counts.
static BY_CAUSE: [(&str, Remedy); 12] = [
    (
        "machine client back",
        remedy(translatable!("Give the client a new secret or key set, if it should work."), Some(Place::Clients)),
    ),
    ("is disabled", remedy(translatable!("Enable the user, if they should connect."), Some(Place::Users))),
    ("no access", remedy(GIVE_ACCESS, Some(Place::Resources))),
    (
        "http_redirect_origins",
        remedy(
            translatable!("If you know this client and its network, allow its origin to use plain http."),
            Some(Place::Setting("http_redirect_origins")),
        ),
    ),
    (
        "registration_hosts",
        remedy(translatable!("If you know this client, list its host."), Some(Place::Setting("registration_hosts"))),
    ),
    (
        "registration_rate",
        remedy(
            translatable!("Raise the rate if many people share this address."),
            Some(Place::Setting("registration_rate")),
        ),
    ),
    (
        "could not be fetched",
        remedy(
            translatable!("Check that valetkey can reach the client's host, or pin its document."),
            Some(Place::Clients),
        ),
    ),
    (
        "is off",
        remedy(
            translatable!("Add the client yourself, or let clients introduce themselves."),
            Some(Place::Setting("registration")),
        ),
    ),
    ("paused", remedy(translatable!("Resume the resource when it is safe to."), Some(Place::Resources))),
    (
        "no resource",
        remedy(
            translatable!("Add the server with the very URL that people give their clients."),
            Some(Place::Resources),
        ),
    ),
    (
        "redirect_uri",
        remedy(
            translatable!("The client must send a redirect URI that it registered. Compare the two."),
            Some(Place::Clients),
        ),
    ),
    (
        "code_challenge",
        remedy(translatable!("The client must use PKCE with S256. Turn that on, or update the client."), None),
    ),
];

static BY_ERROR: [(&str, Remedy); 6] = [
    (
        "invalid_target",
        remedy(translatable!("Compare the URL in the client with the resource's URI."), Some(Place::Resources)),
    ),
    (
        "invalid_client",
        remedy(
            translatable!(
                "Check the client's id and secret. If it registered itself, remove the server from it and add it again."
            ),
            Some(Place::Clients),
        ),
    ),
    (
        "invalid_grant",
        remedy(translatable!("The person must connect the client again. That is expected after a revocation."), None),
    ),
    (
        "unauthorized_client",
        remedy(translatable!("Add a client of the kind that this program needs."), Some(Place::Clients)),
    ),
    (
        "access_denied",
        remedy(translatable!("If the person did not decline, check their access."), Some(Place::Resources)),
    ),
    ("expired_token", remedy(translatable!("Nobody entered the code in time. Start again on the device."), None)),
];

static OTHERWISE: Remedy =
    remedy(translatable!("The request is at fault. Update the client, or send its makers the cause."), None);

impl Reports {
    /// Those of the last seven days that have not been overcome: upstreams, then clients, each the latest first.
    pub async fn connection_failures(&self, actor: &Actor) -> Result<Vec<Failure>> {
        actor.require_admin()?;
        self.usage.flush().await?;
        let (config, since) = (self.cache.config().await?, self.clock.now() - 7 * DAY);
        let mut failures = self.upstream_failures(&config, since).await?;
        failures.extend(self.client_failures(actor, &config, since).await?);
        Ok(failures)
    }

    async fn upstream_failures(&self, config: &Config, since: Time) -> Result<Vec<Failure>> {
        let mut failures: Vec<Failure> = Vec::new();
        for hour in reports::failing_hours(&mut self.db.reader(), since).await? {
            let Some(name) = config.resources.by_id(&hour.resource_id).map(|resource| &resource.name) else {
                continue;
            };
            match failures.iter_mut().find(|later| later.subject.as_ref() == Some(name)) {
                Some(later) => later.times += hour.failed,
                None => failures.push(Failure {
                    subject: Some(name.clone()),
                    endpoint: t!("the gateway"),
                    error: hour.last.fault.as_str().into(),
                    cause: format!("the upstream {}", hour.last.cause).into(),
                    remedy: remedy(hour.last.fault.remedy(), Some(Place::Resource(name.clone()))),
                    times: hour.failed,
                    last_at: hour.last.last_failed_at,
                }),
            }
        }
        Ok(failures)
    }

    async fn client_failures(&self, actor: &Actor, config: &Config, since: Time) -> Result<Vec<Failure>> {
        let filter = AuditFilter { event: Some(REFUSAL_EVENT.into()), since: Some(since), ..AuditFilter::default() };
        let records = self.audit.records(actor, filter, None, REFUSALS_KEPT).await?;
        let Some(oldest) = records.last() else {
            return Ok(Vec::new());
        };
        let connections = reports::connections(&mut self.db.reader(), oldest.at).await?;
        let users: BTreeSet<_> = records.iter().filter_map(|record| record.user_id.as_deref()).collect();
        let users: HashMap<_, _> =
            reports::names(&mut self.db.reader(), &Vec::from_iter(users)).await?.into_iter().collect();

        // What is gone can never connect, and has taken with it any sign that it did.
        let filter = AuditFilter { event: Some("client.deleted".into()), since: Some(since), ..AuditFilter::default() };
        let deletions = self.audit.records(actor, filter, None, REFUSALS_KEPT).await?;
        let is_moot = |record: &AuditRecord| {
            record.user_id.as_ref().is_some_and(|id| !users.contains_key(id))
                || record.resource_id.as_ref().is_some_and(|id| config.resources.by_id(id).is_none())
                || deletions.iter().any(|deletion| deletion.client_id == record.client_id && deletion.at >= record.at)
        };

        // By name, because a client that fails often registers anew each time.
        let (mut positions, mut latest) = (HashMap::new(), Vec::<(&AuditRecord, i64)>::new());
        for record in records.iter().filter(|record| !is_moot(record)) {
            let kind = (client_of(record), record.text("cause"), &record.user_id, &record.resource_id);
            let position = *positions.entry(kind).or_insert(latest.len());
            match latest.get_mut(position) {
                Some((_, times)) => *times += 1,
                None => latest.push((record, 1)),
            }
        }
        let mut failures = Vec::new();
        for (record, times) in latest {
            if !self.has_connected_since(record, &connections).await? {
                failures.push(Failure::of(record, times, config, &users));
            }
        }
        Ok(failures)
    }

    async fn has_connected_since(&self, refusal: &AuditRecord, connections: &[Connection]) -> Result<bool> {
        let name = refusal.text("client_name");
        let is_same_client = |made: &Connection| match name {
            Some(name) => made.client_name == name,
            // One that we did not know comes back under another id.
            None => {
                refusal.client_id.as_ref().is_some_and(|id| *id == made.client_id || made.address == refusal.address)
            }
        };
        // Many people share a client, and one's success mends nothing for another who lacks access.
        let is_about_a_user = refusal.user_id.is_some();
        if !is_about_a_user && connections.iter().any(|made| made.at > refusal.at && is_same_client(made)) {
            return Ok(true);
        }
        // An older grant that is still in use says nothing of a step that only a new one takes.
        let could_use_a_grant =
            refusal.text("endpoint") == Some("token") && name.is_some() && refusal.client_id.is_some();
        if !is_about_a_user && !could_use_a_grant {
            return Ok(false);
        }
        let filter = CredentialFilter {
            user_id: refusal.user_id.clone(),
            resource_id: refusal.resource_id.clone(),
            client_id: refusal.client_id.clone().filter(|_| !is_about_a_user),
            ..CredentialFilter::default()
        };
        Ok(reports::any_used_after(&mut self.db.reader(), &filter, refusal.at).await?)
    }
}

fn client_of(record: &AuditRecord) -> Option<&str> {
    record.text("client_name").or(record.client_id.as_deref())
}

impl Failure {
    fn of(record: &AuditRecord, times: i64, config: &Config, users: &HashMap<String, String>) -> Self {
        let [endpoint, error, cause] = ["endpoint", "error", "cause"].map(|key| record.text(key).unwrap_or_default());
        let by_cause = BY_CAUSE.iter().find(|(words, _)| cause.contains(words));
        let found = by_cause.or_else(|| BY_ERROR.iter().find(|(code, _)| *code == error));
        let usual = found.map_or(&OTHERWISE, |(_, remedy)| remedy);
        let user = record.user_id.as_ref().and_then(|id| users.get(id)).filter(|_| usual.advice == GIVE_ACCESS);
        let resource = record.resource_id.as_ref().and_then(|id| config.resources.by_id(id));
        let (cause, remedy) = match (user, resource.map(|resource| &resource.name)) {
            (Some(user), Some(name)) => (
                t!("the user {user} has no access to {resource}", user, resource = name),
                remedy(GIVE_ACCESS, Some(Place::Access(name.clone()))),
            ),
            (Some(user), None) => {
                (t!("the user {user} has no access to any resource that it asked for", user), usual.clone())
            }
            (None, _) => (cause.into(), usual.clone()),
        };
        let subject = client_of(record).map(str::to_owned);
        Self { subject, endpoint: endpoint.into(), error: error.into(), cause, remedy, times, last_at: record.at }
    }
}
