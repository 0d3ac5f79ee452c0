//! An upstream that is a command, and what a resource asks of each user.

use std::collections::BTreeSet;
use std::mem::discriminant;

use http::HeaderName;

use super::{ResourceEdit, Resources};
use crate::crypto::random;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::text;
use crate::service::change::Change;
use crate::service::model::{Actor, COMMAND_PREFIX, ConnectionKind, Event, Resource, names_command};
use crate::store::changes::Subject;
use crate::store::health;
use crate::store::resources::{self, ResourceRow};
use crate::store::sealed::{command_place, oauth_client_place, stderr_place};
use crate::store::{Json, connections};
use crate::upstream::oauth::Client;
use crate::upstream::{Command, Variable, process};

/// Of the headers or variables that each user gives.
const MAX_FIELDS: usize = 16;
/// They belong to the connection or to the protocol, or say who is calling.
const RESERVED_HEADERS: &str = "accept accept-encoding connection content-length content-type host transfer-encoding";
const RESERVED_PREFIXES: [&str; 3] = ["mcp-", "valetkey-", "x-forwarded-"];

impl Resources {
    /// With its secrets.
    pub fn command(&self, resource: &Resource) -> Result<Option<Command>> {
        let open = |sealed| self.master_key.open_json(&command_place(&resource.id), sealed);
        Ok(resource.sealed_command.as_deref().map(open).transpose()?)
    }

    /// Encrypted, since masking finds only the secrets that valetkey knows.
    pub(in crate::service) async fn store_stderr(&self, resource_id: &str, lines: &[String]) -> Result<()> {
        let sealed = self.master_key.seal_json(&stderr_place(resource_id), &lines)?;
        let mut tx = self.db.begin().await?;
        health::set_stderr(&mut tx, resource_id, Some(&sealed)).await?;
        Ok(tx.commit().await?)
    }

    pub(in crate::service) fn open_stderr(&self, resource_id: &str, sealed: &[u8]) -> Result<Vec<String>> {
        Ok(self.master_key.open_json(&stderr_place(resource_id), sealed)?)
    }

    pub(in crate::service) fn oauth_client(&self, resource: &Resource) -> Result<Option<Client>> {
        let open = |sealed| self.master_key.open_json(&oauth_client_place(&resource.id), sealed);
        Ok(resource.sealed_oauth_client.as_deref().map(open).transpose()?)
    }

    /// A command is code that runs on the server, so no page, route or tool reaches this.
    pub(super) fn set_command(
        &self,
        actor: &Actor,
        row: &mut ResourceRow,
        command: &Command,
        event: Event,
    ) -> Result<Event> {
        actor.require_operator(t!("set a command"))?;
        check_command(command)?;
        row.sealed_command = Some(self.master_key.seal_json(&command_place(&row.id), command)?);
        // Any argument may be a secret, so none is stored in plain text. What depends on the upstream sees a new one.
        row.upstream = Some(format!("{COMMAND_PREFIX}{}", hex::encode(random::<8>()?)));
        (row.sealed_upstream_url, row.sealed_upstream_header) = (None, None);
        let variables: Vec<_> = command.variables.keys().collect();
        let event = event.with("command", command.words.first()).with("variables", variables);
        Ok(event.with("unconfined", command.is_unconfined).with("upstream_secrets", "changed"))
    }

    /// A connection was given for one server and one purpose. It never follows when the upstream `has_moved`.
    pub(super) async fn edit_connections(
        &self,
        change: &mut Change,
        row: &mut ResourceRow,
        edit: &ResourceEdit<'_>,
        has_moved: bool,
        mut event: Event,
    ) -> Result<Event> {
        let before = row.connection_kind.clone();
        if let Some(kind) = &edit.connection_kind {
            let kind = kind.clone().map(|kind| kind.following(before.as_deref()));
            row.connection_kind = kind.clone().map(Json);
            event = event.with("connection", kind.as_ref().map_or("none".into(), ConnectionKind::describe));
        }
        row.connection_kind.as_deref().map(|kind| check_kind(kind, row)).transpose()?;
        let signs_in = matches!(row.connection_kind.as_deref(), Some(ConnectionKind::OAuth(_)));
        if has_moved || !signs_in {
            row.sealed_oauth_client = None;
        }
        if let Some((id, secret)) = edit.oauth_client {
            if !signs_in {
                return Err(Error::invalid("upstream", t!("a client id goes with --upstream-oauth")));
            }
            let id = text::label(id, t!("a client id"), 2_000).map_err(at("upstream"))?;
            event = event.with("upstream_client_id", &id).with("upstream_secrets", "changed");
            let client = Client::given(id, secret.map(|secret| secret.trim().to_owned()));
            row.sealed_oauth_client = Some(self.master_key.seal_json(&oauth_client_place(&row.id), &client)?);
            connections::set_last_client(&mut change.tx, &row.id, None).await?;
        }
        // Nothing reads the tools again until somebody connects, so what failed before would go on showing.
        if before != row.connection_kind || (before.is_some() && (has_moved || edit.command.is_some())) {
            resources::note_import(&mut change.tx, &row.id, None, row.protocol).await?;
            health::set_connect_fault(&mut change.tx, &row.id, None).await?;
        }
        let stay =
            |before: &ConnectionKind| row.connection_kind.as_deref().is_some_and(|now| now.takes_the_same_as(before));
        if before.is_some_and(|before| has_moved || !stay(&before)) {
            connections::set_last_client(&mut change.tx, &row.id, None).await?;
            event = event.with("connections_removed", forget_connections(change, &row.id).await?);
        }
        Ok(event)
    }
}

/// Returns how many there were.
pub(in crate::service) async fn forget_connections(change: &mut Change, resource_id: &str) -> Result<u64> {
    change.evict(Subject::AllCredentialsUsersAndClients);
    change.evict(Subject::Resource(resource_id.to_owned()));
    Ok(connections::delete_all_at(&mut change.tx, resource_id).await?)
}

pub(super) fn check_command(command: &Command) -> Result<()> {
    let confinement =
        || if command.is_unconfined { Ok(()) } else { process::check_confinement().map_err(Message::from) };
    command.check().and_then(|()| confinement()).map_err(at("command"))
}

fn check_kind(kind: &ConnectionKind, row: &ResourceRow) -> Result<()> {
    let checked = match (kind, names_command(row.upstream.as_deref())) {
        _ if row.upstream.is_none() => Err(t!("only a server behind the gateway has connections")),
        _ if kind.fields().len() > MAX_FIELDS => Err(t!("each user can give at most {max} values", max = MAX_FIELDS)),
        (ConnectionKind::Variables(names), true) => names.iter().try_for_each(|name| Variable::check_name(name)),
        (ConnectionKind::Headers(names), false) => names.iter().try_for_each(|name| check_header(name)),
        (ConnectionKind::OAuth(_), false) => Ok(()),
        (ConnectionKind::Variables(_), false) => {
            Err(t!("only a command takes --user-env; --no-connections removes it"))
        }
        (_, true) => Err(t!("a command takes no --user-header or --upstream-oauth; --no-connections removes them")),
    };
    checked.map_err(at("connection"))
}

fn check_header(name: &str) -> Result<(), Message> {
    let parsed: HeaderName = name.parse().map_err(|_| t!("give only the name of the header, such as Authorization"))?;
    if text::is_among(RESERVED_HEADERS, parsed.as_str())
        || RESERVED_PREFIXES.iter().any(|it| parsed.as_str().starts_with(it))
    {
        return Err(t!("the header {name} is the gateway's own, and no user can set it", name));
    }
    Ok(())
}

impl ConnectionKind {
    /// The names of the headers or variables.
    pub fn fields(&self) -> &[String] {
        match self {
            Self::Variables(names) | Self::Headers(names) => names,
            Self::OAuth(_) => &[],
        }
    }

    /// A scope stays unless another is given. An empty one stands for the server's own choice.
    fn following(self, before: Option<&Self>) -> Self {
        match (self, before) {
            (Self::OAuth(None), Some(before @ Self::OAuth(_))) => before.clone(),
            (Self::OAuth(scope), _) => Self::OAuth(scope.filter(|scope| !scope.is_empty())),
            (other, _) => other,
        }
    }

    /// Whether a connection that was made for the other still fits.
    fn takes_the_same_as(&self, other: &Self) -> bool {
        let names = |kind: &Self| -> BTreeSet<String> {
            let is_header = matches!(kind, Self::Headers(_));
            kind.fields().iter().map(|name| if is_header { name.to_lowercase() } else { name.clone() }).collect()
        };
        discriminant(self) == discriminant(other) && names(self) == names(other)
    }

    pub fn describe(&self) -> String {
        self.in_words().into()
    }

    pub fn in_words(&self) -> Message {
        match self {
            Self::OAuth(_) => t!("OAuth sign-in"),
            _ => self.fields().join(", ").into(),
        }
    }
}
