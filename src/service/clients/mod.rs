//! OAuth clients as an admin manages them.

mod authentication;
mod documents;
mod edit;
mod machines;
mod options;
mod registration;
mod self_management;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use self::authentication::FetchedKeys;
pub use self::authentication::{Authenticated, Presented, Proof};
pub use self::documents::Purpose;
pub(super) use self::documents::unknown_client;
pub use self::edit::{ClientAuth, NewClient};
use self::edit::{WHY_REVOKED, grants_of, replace_keys, usable_jwks};
pub(super) use self::edit::{add_client, delete_client, update_client};
use self::machines::renew_revoked_grant;
pub(super) use self::machines::service_account;
pub(super) use self::options::check_redirect_uri;
pub use self::options::{ClientEdit, ClientOptions};
pub(super) use self::registration::evict_never_granted;
pub use self::registration::{NEVER_GRANTED_KEPT, Registered};
pub use self::self_management::Registrant;
use super::cache::Cache;
use super::change::{Change, Database};
use super::credentials::Credentials;
use super::key_sets::KeySets;
use super::limiter::Limiter;
use super::model::{Actor, Client, ClientOrigin, Event, InPerson, User};
use super::node::Node;
use super::resources::check_overlap;
use crate::clock::Clock;
use crate::crypto::new_id;
use crate::crypto::secret::{Secret, SecretKind};
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::policy::client_metadata::AuthMethod;
use crate::policy::text;
use crate::policy::time::format_span;
use crate::store::changes::Subject;
use crate::store::secrets::{self, Holder};
use crate::store::{clients, reports};

pub struct Clients {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    fetcher: Arc<Fetcher>,
    stranger_limiter: Arc<Limiter>,
    credentials: Arc<Credentials>,
    key_sets: KeySets<FetchedKeys>,
}

impl Clients {
    pub(super) fn new(node: &Node, credentials: &Arc<Credentials>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            fetcher: Arc::clone(&node.fetcher),
            stranger_limiter: Arc::clone(&node.stranger_limiter),
            credentials: Arc::clone(credentials),
            key_sets: KeySets::default(),
        })
    }

    pub async fn add(
        &self,
        actor: &InPerson,
        new: NewClient<'_>,
        options: ClientOptions,
    ) -> Result<(Client, Option<Secret>)> {
        actor.require_fresh_admin()?;
        let config = self.cache.config().await?;
        let resource = new.resource.map(|name| config.resources.find(name)).transpose()?;
        let mut change = self.db.exclusive_change().await?;
        let client =
            new.client(new_id("cli", change.now)?, options, resource.map(AsRef::as_ref), &config.settings, change.now)?;
        let added = add_client(&mut change, actor, client, resource.map(AsRef::as_ref), None).await?;
        change.commit().await.map(|()| added)
    }

    /// On a client that describes itself, what is set here outlasts whatever it says later.
    pub async fn edit(&self, actor: &InPerson, reference: &str, edit: ClientEdit<'_>) -> Result<Client> {
        actor.require_fresh_admin()?;
        let (config, client) = (self.cache.config().await?, self.get(actor, reference).await?);
        let mut change = self.db.exclusive_change().await?;
        let old = reread(&mut change, &client).await?;
        let new = edit.apply(old.clone(), &config.settings, change.now)?;
        update_client(&mut change, actor, &old, &new).await?;
        change.commit().await?;
        Ok(new)
    }

    /// By id, or by name if an admin added it.
    pub async fn get(&self, actor: &Actor, reference: &str) -> Result<Client> {
        actor.require_admin()?;
        let mut conn = self.db.reader();
        let found = match clients::by_id(&mut conn, reference.trim()).await? {
            None => clients::added_by_admin_as(&mut conn, reference.trim()).await?,
            by_id => by_id,
        };
        found.ok_or_else(|| {
            Error::NotFound(t!("there is no client {reference:?}", reference = text::excerpt(reference, 200)))
        })
    }

    /// By id, beginning after the id `after`.
    pub async fn list(&self, actor: &Actor, after: Option<&str>, limit: i64) -> Result<Vec<Client>> {
        actor.require_admin()?;
        Ok(clients::list(&mut self.db.reader(), after, limit).await?)
    }

    /// The old secret keeps working for `overlap`. A machine client whose grant was revoked gets a new one, and
    /// then there is no overlap: the old secret may be why it was revoked.
    pub async fn rotate_secret(
        &self,
        actor: &InPerson,
        reference: &str,
        overlap: Duration,
    ) -> Result<(Client, Secret)> {
        actor.require_fresh_admin()?;
        check_overlap(overlap)?;
        let client = self.get(actor, reference).await?;
        if !client.metadata.auth_methods.contains(&AuthMethod::Secret) {
            return Err(Error::invalid("client", t!("the client {name:?} does not use a secret", name = client.name)));
        }
        let secret = Secret::generate(SecretKind::Client)?;
        let mut change = self.db.exclusive_change().await?;
        let mut client = reread(&mut change, &client).await?;
        let overlap =
            if renew_revoked_grant(&mut change, actor, &mut client).await? { Duration::ZERO } else { overlap };
        let others_end = secrets::end_of_overlap(change.now, overlap);
        secrets::replace(&mut change.tx, Holder::Client(&client.id), secret.fingerprint(), others_end).await?;
        change.record(actor, client_event("client.secret_rotated", &client).with("overlap", format_span(overlap)))?;
        change.evict(Subject::Client(client.id.clone()));
        change.commit().await?;
        Ok((client, secret))
    }

    /// Replaces the public keys of a client that an admin added. A machine client whose grant was revoked gets a new
    /// one, unless an old key is still among them.
    pub async fn replace_keys(&self, actor: &InPerson, reference: &str, jwks: &Value) -> Result<Client> {
        actor.require_fresh_admin()?;
        let (client, jwks) = (self.get(actor, reference).await?, usable_jwks(jwks)?);
        let mut change = self.db.exclusive_change().await?;
        let client = replace_keys(&mut change, actor, &client, jwks).await?;
        change.commit().await?;
        Ok(client)
    }

    /// The account under which a machine client acts.
    pub async fn service_account_of(&self, actor: &Actor, client: &Client) -> Result<Option<User>> {
        actor.require_admin()?;
        service_account(&mut self.db.reader(), client).await
    }

    /// Deletes a client and revokes its grants. A machine client's service account is deleted too, with its keys.
    pub async fn delete(&self, actor: &InPerson, reference: &str) -> Result<Client> {
        let client = self.get(actor, reference).await?;
        self.credentials.revoke_in_batches(actor, &grants_of(&client), WHY_REVOKED).await?;
        let mut change = self.db.exclusive_change().await?;
        delete_client(&mut change, actor, &client).await?;
        change.commit().await?;
        Ok(client)
    }

    /// Clients with `text` in their name or id, beginning after the id `after`.
    pub async fn search(
        &self,
        actor: &Actor,
        text: Option<&str>,
        origin: Option<ClientOrigin>,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<Client>> {
        actor.require_admin()?;
        Ok(reports::clients(&mut self.db.reader(), text, origin, after, limit).await?)
    }
}

/// Returns the client's secret, if it is to have one.
async fn insert_client(change: &mut Change, client: &Client) -> Result<Option<Secret>> {
    clients::save(&mut change.tx, client).await?;
    if !client.metadata.auth_methods.contains(&AuthMethod::Secret) {
        return Ok(None);
    }
    let secret = Secret::generate(SecretKind::Client)?;
    secrets::replace(&mut change.tx, Holder::Client(&client.id), secret.fingerprint(), change.now).await?;
    Ok(Some(secret))
}

fn client_event(name: &'static str, client: &Client) -> Event {
    Event::new(name).client(client.id.as_str()).with("name", &client.name)
}

/// Under the change's lock, another admin may have got there first.
async fn reread(change: &mut Change, client: &Client) -> Result<Client> {
    let found = clients::lock(&mut change.tx, &client.id).await?;
    found.ok_or_else(|| Error::NotFound(t!("that client has just been deleted")))
}
