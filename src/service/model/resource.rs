//! A protected server, as the cache holds it.

use super::attempt::{Asked, Target};
use crate::crypto::secret::{Fingerprint, SecretKind};
use crate::crypto::signing::Algorithm;
use crate::error::Error;
use crate::policy::catalog::{Catalog, Source};
use crate::policy::limits::Limits;
use crate::policy::scope::Level;
use crate::policy::text;
use crate::policy::time::Time;
use crate::store::connections::{Connection, ConnectionKind};
use crate::store::resources::{Protocol, ResourceRow};
use crate::store::secrets::SecretRow;

/// The name of the resource that manages the service itself.
pub const BUILT_IN: &str = "valetkey";
/// Of `upstream`, where that stands for a command.
pub(in crate::service) const COMMAND_PREFIX: &str = "command ";

#[derive(Clone)]
pub struct Resource {
    /// Also its `client_id` at introspection and the check API.
    pub id: String,
    pub name: String,
    /// The audience, as it was configured.
    pub uri: String,
    /// Present if the resource is behind the gateway. It is a URL with its secrets masked, or the label of a command.
    pub upstream: Option<String>,
    pub catalog: Catalog,
    /// False while `catalog` is only the default for a resource with no file.
    pub has_catalog: bool,
    pub default_access: Option<Level>,
    pub algorithm: Algorithm,
    /// Calls a minute for each credential.
    pub rate: Option<u32>,
    pub paused: bool,
    /// It takes only tokens that are bound to a key, and so no API key.
    pub requires_dpop: bool,
    /// Of its `create` calls, in the record of calls.
    pub records_arguments: bool,
    /// The group whose members approve its calls, in place of each credential's owner.
    pub approvers_id: Option<String>,
    pub created_at: Time,
    /// Why the last attempt to read the upstream's tools failed.
    pub import_fault: Option<String>,
    /// What each user has to give the upstream.
    pub connection_kind: Option<ConnectionKind>,
    /// The page on which they give it.
    pub connection_url: String,
    /// It serves the users who have none of their own.
    pub shared_connection: Option<Connection>,
    pub protocol: Option<Protocol>,
    pub(in crate::service) sealed_command: Option<Vec<u8>>,
    pub(in crate::service) sealed_oauth_client: Option<Vec<u8>>,
    pub(in crate::service) sealed_upstream_url: Option<Vec<u8>>,
    pub(in crate::service) sealed_upstream_header: Option<Vec<u8>>,
    secrets: Vec<SecretRow>,
}

pub(in crate::service) fn no_such_resource(reference: &str) -> Error {
    Error::NotFound(t!("there is no resource {reference:?}", reference = text::excerpt(reference, 100)))
}

pub(in crate::service) fn names_command(upstream: Option<&str>) -> bool {
    upstream.is_some_and(|upstream| upstream.starts_with(COMMAND_PREFIX))
}

pub(in crate::service) fn gateway_uri(issuer: &str, name: &str) -> String {
    format!("{issuer}/mcp/{name}")
}

impl Resource {
    pub fn is_held_secret(&self, secret: &str, now: Time) -> bool {
        self.own_secret(secret, now).is_some_and(|own| own.held)
    }

    pub(super) fn own_secret(&self, secret: &str, now: Time) -> Option<&SecretRow> {
        let presented = SecretKind::Resource.recognise(secret)?;
        self.secrets.iter().find(|own| own.accepts(presented, now))
    }

    pub(super) fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.secrets.iter().map(|secret| secret.fingerprint)
    }

    pub fn is_built_in(&self) -> bool {
        self.name == BUILT_IN
    }

    /// Whether a call names an action that the catalog does not list, as a mistyped one does.
    pub(in crate::service) fn lacks(&self, asked: &Asked) -> bool {
        matches!(asked.target, Target::Action) && self.has_catalog && !self.catalog.actions.contains_key(&asked.action)
    }

    /// The price up to which a call needs no approval. Where others approve, the owner cannot do that in advance.
    pub fn approved_in_advance(&self, limits: &Limits) -> i64 {
        if self.approvers_id.is_some() { 0 } else { limits.auto_approve }
    }

    pub fn is_command(&self) -> bool {
        names_command(self.upstream.as_deref())
    }

    /// Whether the upstream can be reached only as a user who has connected.
    pub fn needs_own_connection(&self) -> bool {
        self.connection_kind.is_some() && self.shared_account().is_none()
    }

    /// The shared connection, unless it has ended.
    pub fn shared_account(&self) -> Option<&Connection> {
        self.shared_connection.as_ref().filter(|shared| !shared.has_ended)
    }

    pub(in crate::service) fn speaking(self, protocol: Option<Protocol>) -> Self {
        Self { protocol, ..self }
    }

    /// Whether every call passes through valetkey, which can then vouch for every limit.
    pub fn is_served_here(&self) -> bool {
        self.upstream.is_some() || self.is_built_in()
    }

    pub(in crate::service) fn from_row(row: ResourceRow, secrets: Vec<SecretRow>, issuer: &str) -> Self {
        let mut catalog = row.catalog.map(|stored| stored.0);
        catalog.iter_mut().for_each(Catalog::mark_blocked);
        let source = match (&row.upstream, &row.import_fault, &catalog) {
            (None, ..) => Source::Admins,
            (_, Some(fault), _) => Source::UnreadUpstream(fault.clone()),
            (_, None, None) => Source::UnreadUpstream("has not answered yet".into()),
            (_, None, Some(_)) => Source::Upstream,
        };
        Self {
            uri: row.uri.unwrap_or_else(|| gateway_uri(issuer, &row.name)),
            connection_url: format!("{issuer}/connections/{}", row.name),
            connection_kind: row.connection_kind.map(|kind| kind.0),
            shared_connection: None,
            protocol: row.protocol,
            sealed_command: row.sealed_command,
            sealed_oauth_client: row.sealed_oauth_client,
            id: row.id,
            name: row.name,
            upstream: row.upstream,
            has_catalog: catalog.is_some(),
            catalog: Catalog { source, ..catalog.unwrap_or(Catalog::unlisted()) },
            default_access: row.default_access,
            algorithm: row.algorithm,
            rate: row.rate.map(|rate| u32::try_from(rate).unwrap_or(u32::MAX)),
            paused: row.paused,
            requires_dpop: row.requires_dpop,
            records_arguments: row.records_arguments,
            approvers_id: row.approvers_id,
            created_at: row.created_at,
            import_fault: row.import_fault,
            sealed_upstream_url: row.sealed_upstream_url,
            sealed_upstream_header: row.sealed_upstream_header,
            secrets,
        }
    }
}
