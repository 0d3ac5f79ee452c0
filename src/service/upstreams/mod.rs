//! Reaches the server behind a resource, in the way that it needs and as the user who is asking.

mod imports;
mod prepared;
mod probe;
mod upkeep;

use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderName, HeaderValue};

pub use self::imports::{Reader, Unread, listing_for};
use self::prepared::Prepared;
use super::cache::{Cache, Owner};
use super::caller::Caller;
use super::change::Database;
use super::connections::Connections;
use super::handovers::Handovers;
use super::model::{Connection, Protocol, Resource};
use super::node::Node;
use super::resources::Resources;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::mcp::bridge::{self, Bridge};
use crate::mcp::{Era, SUBJECT_HEADER};
use crate::upstream::masking::Secrets;
use crate::upstream::process::Host;
use crate::upstream::{Account, Failure, HttpClients, Key, Pool, Upstream};

/// In the place of a user's id, for the process of an import that nobody's call began.
const IMPORT_HOME: &str = "import";

pub struct Upstreams {
    db: Database,
    cache: Arc<Cache>,
    http_clients: Arc<HttpClients>,
    host: Arc<Host>,
    pool: Arc<Pool>,
    prepared: Prepared,
    resources: Arc<Resources>,
    connections: Arc<Connections>,
}

impl Upstreams {
    pub(super) fn new(node: &Node, resources: &Arc<Resources>, connections: &Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            cache: Arc::clone(&node.cache),
            http_clients: Arc::clone(&node.http_clients),
            host: Arc::clone(&node.host),
            pool: Pool::new(Arc::new(Handovers::new(node))),
            prepared: Prepared::default(),
            resources: Arc::clone(resources),
            connections: Arc::clone(connections),
        })
    }

    /// With the server's own credential and the caller's connection. Nothing is sent or started yet.
    ///
    /// `session` is the upstream's id of the session that the request is in.
    pub async fn connect(&self, caller: &Caller, session: Option<&str>, era: Era) -> Result<Upstream> {
        let resource = &caller.resource;
        // While a user had no connection, the gateway made their handshake, in whichever revision they liked.
        let began_unconnected = resource.connection_kind.is_some()
            && (session.is_some_and(bridge::is_session)
                || (era == Era::Stateless && resource.protocol == Some(Protocol::Handshake)));
        let protocol =
            resource.protocol.filter(|it| *it == Protocol::Sse).or(began_unconnected.then_some(Protocol::Handshake));
        self.reach(resource, Some(&caller.owner), protocol, &caller.credential().id).await
    }

    /// A folder that the resource's command names, and in which it cannot create anything.
    pub fn closed_folder(&self, resource: &Resource) -> Result<Option<PathBuf>> {
        Ok(self.resources.command(resource)?.and_then(|command| self.host.closed_folder(&command)))
    }

    /// What the upstream has been given for this caller, and must not be able to show them.
    pub fn secrets(&self, caller: &Caller) -> Result<Secrets> {
        let mut secrets = self.own_secrets(&caller.resource)?;
        if let Some(connection) = caller.owner.connection(&caller.resource) {
            self.connections.add_secrets(connection, &mut secrets)?;
        }
        Ok(secrets)
    }

    /// For a request that is still open, since another node may have refreshed its token.
    pub fn note_refresh(&self, began: &Caller, now: &Caller) -> Result<()> {
        match [began, now].map(|caller| caller.owner.connection(&caller.resource)) {
            [Some(began), Some(now)] if began.sealed_secret != now.sealed_secret => self.connections.note_token(now),
            _ => Ok(()),
        }
    }

    fn secrets_with(&self, resource: &Resource, connection: Option<&Connection>) -> Result<Secrets> {
        let mut secrets = self.resources.upstream_secrets(resource)?;
        connection.map(|connection| self.connections.add_secrets(connection, &mut secrets)).transpose()?;
        Ok(secrets)
    }

    /// A URL is reached through a bridge if there is a `protocol`, and a command always.
    async fn reach(
        &self,
        resource: &Arc<Resource>,
        owner: Option<&Owner>,
        protocol: Option<Protocol>,
        credential: &str,
    ) -> Result<Upstream> {
        let connection = connection_of(resource, owner);
        if resource.connection_kind.is_some() && connection.is_none() {
            let message = t!(
                "the server needs a connection, which a person makes at {connection_url}",
                connection_url = resource.connection_url
            );
            return Err(Error::invalid("upstream", message));
        }
        if protocol.is_none() && !resource.is_command() {
            return Ok(Upstream::Http(self.endpoint(resource).await?.as_account(self.account(resource, connection))));
        }
        let key = key_of(resource, owner, protocol == Some(Protocol::Sse));
        let bridge = match self.pool.get(&key) {
            Some(bridge) => bridge,
            None => Box::pin(self.add_bridge(key, resource, connection)).await?,
        };
        Ok(Upstream::Bridged(bridge, credential.to_owned()))
    }

    async fn add_bridge(
        &self,
        key: Key,
        resource: &Arc<Resource>,
        connection: Option<&Connection>,
    ) -> Result<Arc<Bridge<Failure>>> {
        if !resource.is_command() {
            // Of the headers that say who is calling, only this one is the same for all that a bridge carries.
            let subject: Option<(HeaderName, HeaderValue)> =
                key.user_id.as_ref().and_then(|id| Some((HeaderName::from_static(SUBJECT_HEADER), id.parse().ok()?)));
            let (url, mut headers) = self.resources.upstream_target(resource)?;
            headers.extend(subject);
            let endpoint = self.http_clients.to(url, headers).await?;
            return Ok(self.pool.add_remote(key, endpoint.as_account(self.account(resource, connection))));
        }
        let lost = || Error::invalid("upstream", t!("the command was lost in a restore; the operator sets it again"));
        let command = self.resources.command(resource)?.ok_or_else(lost)?;
        self.pool.set_max_processes(self.cache.config().await?.settings.max_processes as usize);
        let own = connection.map(|connection| self.connections.variables(connection)).transpose()?;
        let home = self.host.homes().join(&resource.id).join(key.user_id.as_deref().unwrap_or(IMPORT_HOME));
        let launch =
            self.host.launch(&command, home, own.unwrap_or_default(), self.secrets_with(resource, connection)?);
        Ok(self.pool.add_process(key, launch))
    }

    fn account(&self, resource: &Arc<Resource>, connection: Option<&Connection>) -> Option<Arc<dyn Account>> {
        connection.map(|connection| self.connections.account(resource, connection))
    }
}

fn connection_of<'a>(resource: &'a Resource, owner: Option<&'a Owner>) -> Option<&'a Connection> {
    owner.map_or(resource.shared_account(), |owner| owner.connection(resource))
}

fn key_of(resource: &Resource, owner: Option<&Owner>, is_sse: bool) -> Key {
    let connection = connection_of(resource, owner).map(|it| format!("{} {}", it.id, it.created_at.millis()));
    let sealed = [&resource.sealed_upstream_url, &resource.sealed_upstream_header];
    let texts = [&resource.upstream, &connection].map(|text| text.as_ref().map(String::as_bytes));
    let parts: Vec<&[u8]> =
        sealed.map(Option::as_deref).into_iter().chain(texts).map(Option::unwrap_or_default).collect();
    let user_id = owner.map(|owner| owner.user.id.clone());
    Key { resource_id: resource.id.clone(), user_id, version: Fingerprint::of(parts.join(&0)), is_sse }
}
