//! Each user's own credential for an upstream. It is given in person, and only the upstream ever gets it back.

mod account;
mod sign_in;
mod used_tokens;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::sign_in::Pending;
use self::used_tokens::UsedTokens;
use super::accounts::Session;
use super::cache::Cache;
use super::change::{Change, Database};
use super::handovers::Handovers;
use super::limiter::Limiter;
use super::model::{Actor, Connection, ConnectionKind, Event, InPerson, Resource, no_such_resource};
use super::node::Node;
use super::resources::Resources;
use crate::clock::Clock;
use crate::crypto::keys::MasterKey;
use crate::crypto::random;
use crate::error::{Error, Result};
use crate::policy::text;
use crate::store::changes::Subject;
use crate::store::connections::{self, id_of, place};
use crate::store::health;
use crate::upstream::HttpClients;
use crate::upstream::masking::Secrets;
use crate::upstream::oauth::{Grant, OAuth};

/// Of all that one user gives one upstream.
const MAX_VALUES: usize = 16 * 1024;

pub struct Connections {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    master_key: Arc<MasterKey>,
    limiter: Arc<Limiter>,
    http_clients: Arc<HttpClients>,
    handovers: Handovers,
    used_tokens: UsedTokens,
    resources: Arc<Resources>,
}

/// Whose connection is meant.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    Own,
    /// The one for everybody who has none, which only an admin sets.
    Shared,
}

/// A resource that asks for a connection, as one person sees it.
pub struct Connectable {
    pub resource: Arc<Resource>,
    pub kind: ConnectionKind,
    pub own: Option<Connection>,
}

/// A connection that has just been stored, and that the server has yet to accept.
pub struct Made {
    new: Connection,
    replaced: Option<Connection>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Secret {
    /// By the name of the header or variable.
    Values(BTreeMap<String, String>),
    Grant(Box<Grant>),
}

impl Connections {
    pub(super) fn new(node: &Node, resources: &Arc<Resources>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            master_key: Arc::clone(&node.master_key),
            limiter: Arc::clone(&node.call_limiter),
            http_clients: Arc::clone(&node.http_clients),
            handovers: Handovers::new(node),
            used_tokens: UsedTokens::default(),
            resources: Arc::clone(resources),
        })
    }

    /// Those that the person has access to or a connection at. An admin sees all.
    pub async fn list(&self, session: &Session) -> Result<Vec<Connectable>> {
        let view = self.cache.view().await?;
        let owner = view.owner(&session.user.id).await?;
        let connectable = |resource: &Arc<Resource>| {
            let (owner, kind) = (owner.as_ref()?, resource.connection_kind.clone()?);
            let own = owner.own_connection(resource).cloned();
            let is_shown = own.is_some() || owner.access(resource).level.is_some() || session.person().is_admin();
            is_shown.then(|| Connectable { resource: Arc::clone(resource), kind, own })
        };
        Ok(view.resources.iter().filter_map(connectable).collect())
    }

    pub async fn get(&self, session: &Session, name: &str) -> Result<Connectable> {
        let found = self.list(session).await?.into_iter().find(|it| it.resource.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| no_such_resource(name))
    }

    /// Whether the person's calls at this resource would be refused for want of a connection.
    pub async fn is_missing(&self, session: &Session, resource: &Resource) -> Result<bool> {
        Ok(self
            .cache
            .view()
            .await?
            .owner(&session.user.id)
            .await?
            .is_some_and(|owner| owner.lacks_connection(resource)))
    }

    /// `typed` gives what the person entered for a header or a variable.
    pub async fn connect<'a>(
        &self,
        session: &Session,
        at: &Connectable,
        holder: Holder,
        typed: impl Fn(&str) -> &'a str,
    ) -> Result<Made> {
        let (names, is_header) = match &at.kind {
            ConnectionKind::Variables(names) => (names, false),
            ConnectionKind::Headers(names) => (names, true),
            ConnectionKind::OAuth(_) => return Err(Error::invalid("", t!("this server asks you to sign in"))),
        };
        let values = names.iter().map(|name| Ok((name.clone(), clean_value(name, typed(name), is_header)?)));
        let values: BTreeMap<String, String> = values.collect::<Result<_>>()?;
        if values.values().map(String::len).sum::<usize>() > MAX_VALUES {
            return Err(Error::invalid(
                "",
                t!("the values are larger than the limit of {max} KiB", max = MAX_VALUES / 1024),
            ));
        }
        let mut change = self.db.exclusive_change().await?;
        let made = self.store(&mut change, session, &at.resource, holder, &Secret::Values(values)).await?;
        change.commit().await.map(|()| made)
    }

    /// Puts back what there was before, so that a mistyped credential does not cost the one that worked.
    pub async fn take_back(&self, session: &Session, Made { new, replaced }: Made) -> Result<()> {
        let mut change = self.db.exclusive_change().await?;
        if connections::delete(&mut change.tx, &new.id, Some(new.created_at)).await?.is_some() {
            if let Some(replaced) = replaced {
                connections::save(&mut change.tx, &replaced).await?;
            }
            note(&mut change, session.person(), "connection.refused", &new)?;
        }
        change.commit().await
    }

    /// Users' own, and the shared one.
    pub async fn count(&self, resource: &Resource) -> Result<i64> {
        Ok(connections::count_at(&mut self.db.reader(), &resource.id).await?)
    }

    /// An OAuth grant is revoked at its server too, if that can be done.
    pub async fn remove(&self, session: &Session, resource: &Resource, holder: Holder) -> Result<()> {
        let mut change = self.db.change().await?;
        let user_id = holder.user_in(session)?;
        let Some(removed) = connections::delete(&mut change.tx, &id_of(&resource.id, user_id), None).await? else {
            // The first removal may not have taken effect yet.
            change.evict(subject_at(&resource.id, user_id));
            return change.commit().await;
        };
        note(&mut change, session.person(), "connection.removed", &removed)?;
        change.commit().await?;
        if let Secret::Grant(grant) = self.open(&removed)?
            && let Err(cause) = self.oauth(resource).await?.revoke(&grant, self.resources.oauth_client(resource)?).await
        {
            tracing::warn!(resource = resource.name, "a removed connection was not revoked: {cause}");
        }
        Ok(())
    }

    /// Everybody's, and the shared one. Returns how many there were.
    pub async fn remove_all(&self, actor: &InPerson, resource: &Resource) -> Result<u64> {
        actor.require_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let count = super::resources::forget_connections(&mut change, &resource.id).await?;
        connections::forget_registrations(&mut change.tx, Some(&resource.id)).await?;
        change.record(actor, Event::new("connection.removed").resource(&resource.id).with("count", count))?;
        change.commit().await?;
        Ok(count)
    }

    /// Keeps where the browser goes once the person has connected, and returns a token for that.
    pub async fn keep_destination(&self, session: &Session, location: &str) -> Result<String> {
        let token = hex::encode(random::<16>()?);
        self.handovers.leave(&format!("destination {} {token}", session.id), Some(location.as_bytes())).await?;
        Ok(token)
    }

    pub async fn take_destination(&self, session: &Session, token: &str) -> Result<Option<String>> {
        let taken = self.handovers.take(&format!("destination {} {token}", session.id)).await?;
        Ok(taken.and_then(|location| String::from_utf8(location).ok()))
    }

    /// `fault` completes "The upstream ...". Otherwise only the person who tried would know that nobody can connect.
    pub(super) async fn note_fault(&self, resource: &Resource, fault: Option<String>) -> Result<()> {
        let fault = fault.map(|fault| text::excerpt(&fault, 400));
        let mut tx = self.db.begin().await?;
        health::set_connect_fault(&mut tx, &resource.id, fault.as_deref()).await?;
        Ok(tx.commit().await?)
    }

    /// For a process.
    pub(super) fn variables(&self, connection: &Connection) -> Result<BTreeMap<String, String>> {
        Ok(match self.open(connection)? {
            Secret::Values(values) => values,
            Secret::Grant(_) => BTreeMap::new(),
        })
    }

    pub(super) fn add_secrets(&self, connection: &Connection, secrets: &mut Secrets) -> Result<()> {
        match self.open(connection)? {
            Secret::Values(values) => values.iter().for_each(|(name, value)| secrets.add_users(name, value)),
            Secret::Grant(grant) => {
                grant.earlier_tokens.iter().chain([&grant.access_token]).for_each(|it| secrets.add_credential(it));
                secrets.follow(self.used_tokens.subscribe(&connection.id));
            }
        }
        Ok(())
    }

    pub(super) fn note_token(&self, connection: &Connection) -> Result<()> {
        if let Secret::Grant(grant) = self.open(connection)? {
            self.used_tokens.note(&connection.id, &grant.access_token);
        }
        Ok(())
    }

    /// The change must be exclusive, so that the secret is not stored for a server that has just taken this one's place.
    async fn store(
        &self,
        change: &mut Change,
        session: &Session,
        resource: &Resource,
        holder: Holder,
        secret: &Secret,
    ) -> Result<Made> {
        let now = crate::store::resources::by_id(&mut change.tx, &resource.id).await?;
        if now.is_none_or(|now| {
            now.upstream != resource.upstream || now.connection_kind.as_deref() != resource.connection_kind.as_ref()
        }) {
            return Err(Error::Conflict(t!("{name} has just been changed; connect again", name = resource.name)));
        }
        let user_id = holder.user_in(session)?;
        let id = id_of(&resource.id, user_id);
        let replaced = connections::by_id(&mut change.tx, &id).await?;
        let new = Connection {
            sealed_secret: self.master_key.seal_json(&place(&id), secret)?,
            id,
            resource_id: resource.id.clone(),
            user_id: user_id.map(str::to_owned),
            created_at: change.now,
            refreshing_until: None,
            has_ended: false,
        };
        connections::save(&mut change.tx, &new).await?;
        health::set_connect_fault(&mut change.tx, &resource.id, None).await?;
        note(change, session.person(), "connection.made", &new)?;
        Ok(Made { new, replaced })
    }

    fn open(&self, connection: &Connection) -> Result<Secret> {
        // The place follows from whose it is, so that a row that was given to another user opens nothing.
        let id = id_of(&connection.resource_id, connection.user_id.as_deref());
        Ok(self.master_key.open_json(&place(&id), &connection.sealed_secret)?)
    }

    async fn oauth(&self, resource: &Resource) -> Result<OAuth<'_>> {
        Ok(OAuth::of(&self.http_clients, self.resources.upstream_target(resource)?.0).await)
    }
}

impl Made {
    pub fn has_replaced_one(&self) -> bool {
        self.replaced.as_ref().is_some_and(|replaced| !replaced.has_ended)
    }
}

impl Holder {
    fn user_in(self, session: &Session) -> Result<Option<&str>> {
        match self {
            Self::Own => Ok(Some(&session.user.id)),
            Self::Shared => session.person().require_admin().map(|()| None),
        }
    }
}

fn note(change: &mut Change, actor: &Actor, name: &'static str, connection: &Connection) -> Result<()> {
    let event = Event::new(name).resource(&connection.resource_id);
    change.evict(subject_of(connection));
    match &connection.user_id {
        Some(user_id) => change.record(actor, event.user(user_id)),
        None => change.record(actor, event.with("shared", true)),
    }
}

/// What the cache holds it in.
fn subject_of(connection: &Connection) -> Subject {
    subject_at(&connection.resource_id, connection.user_id.as_deref())
}

fn subject_at(resource_id: &str, user_id: Option<&str>) -> Subject {
    user_id.map_or_else(|| Subject::Resource(resource_id.to_owned()), |id| Subject::User(id.to_owned()))
}

/// As it was meant, whatever was copied with it.
fn clean_value(name: &str, typed: &str, is_header: bool) -> Result<String> {
    let mut value = typed.trim_matches(|c: char| c.is_whitespace() || text::is_invisible(c));
    if let Some((named, rest)) = value.split_once(if is_header { ':' } else { '=' })
        && named.trim().eq_ignore_ascii_case(name)
    {
        value = rest.trim();
    }
    let value = ['"', '\''].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(value);
    if value.is_empty() {
        return Err(Error::invalid("", t!("{name} is empty", name)));
    }
    if value.contains('\0') || (is_header && !value.bytes().all(|byte| matches!(byte, b' '..=b'~'))) {
        return Err(Error::invalid("", t!("{name} holds a character that it cannot have; copy it again", name)));
    }
    let lacks_scheme = is_header && name.eq_ignore_ascii_case("authorization") && !value.contains(' ');
    Ok(if lacks_scheme { format!("Bearer {value}") } else { value.to_owned() })
}
