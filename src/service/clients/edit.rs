//! Adding, changing and deleting a client, within an exclusive change.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::machines::{add_machine_grant, renew_revoked_grant, service_account};
use super::options::{ClientEdit, ClientOptions, is_machine};
use super::{client_event, insert_client, reread};
use crate::crypto::assertion::PublicKeys;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::client_metadata::{self, AuthMethod, ClientMetadata};
use crate::policy::limits::Limits;
use crate::policy::scope::Level;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::policy::toolsets::Toolsets;
use crate::service::change::Change;
use crate::service::credentials::revoke_in;
use crate::service::model::{Actor, Ceiling, Client, ClientOrigin, CredentialFilter, InPerson, Resource, Terms, why};
use crate::service::users::remove_user;
use crate::store::changes::Subject;
use crate::store::{Json, clients, codes};

pub(super) const WHY_REVOKED: Option<&str> = Some(why::CLIENT_DELETED);

pub enum ClientAuth {
    Public,
    Secret,
    /// A JWK Set, for `private_key_jwt`.
    Keys(Value),
}

pub struct NewClient<'a> {
    pub name: &'a str,
    pub auth: ClientAuth,
    pub redirect_uris: &'a [String],
    /// The only resource that it can ask for. One that can authenticate also gets a service account with a machine
    /// grant there.
    pub resource: Option<&'a str>,
    /// The most that it can get.
    pub level: Level,
}

impl NewClient<'_> {
    /// `resource` is the one that it names.
    pub(in crate::service) fn client(
        &self,
        id: String,
        options: ClientOptions,
        resource: Option<&Resource>,
        settings: &Settings,
        now: Time,
    ) -> Result<Client> {
        let (method, jwks) = match &self.auth {
            ClientAuth::Public => (AuthMethod::None, None),
            ClientAuth::Secret => (AuthMethod::Secret, None),
            ClientAuth::Keys(jwks) => (AuthMethod::PrivateKeyJwt, Some(usable_jwks(jwks)?)),
        };
        let ceiling = Ceiling {
            resource_id: resource.map(|resource| resource.id.clone()).unwrap_or_default(),
            level: self.level,
        };
        let blank = Client {
            id,
            origin: ClientOrigin::Admin,
            name: String::new(),
            metadata: Json(ClientMetadata { auth_methods: [method].into(), jwks, ..ClientMetadata::default() }),
            ceiling: (resource.is_some() || self.level < Level::Create).then_some(Json(ceiling)),
            machine_grant_id: None,
            overrides: None,
            fresh_until: None,
            predates_openid: false,
            created_at: now,
        };
        let redirect_uris = Some(self.redirect_uris.to_vec());
        ClientEdit { name: Some(self.name), redirect_uris, options, unlocks: false }.apply(blank, settings, now)
    }
}

/// `account` is a name for a machine client's service account, in place of its own.
pub(in crate::service) async fn add_client(
    change: &mut Change,
    actor: &InPerson,
    mut client: Client,
    resource: Option<&Resource>,
    account: Option<&str>,
) -> Result<(Client, Option<Secret>)> {
    check_name_is_free(change, &client).await?;
    if clients::by_id(&mut change.tx, &client.id).await?.is_some() {
        return Err(Error::invalid("id", t!("another client has this id")));
    }
    if let Some((resource, ceiling)) = resource.zip(client.ceiling.as_ref()).filter(|_| is_machine(&client)) {
        let scope = resource.catalog.full_scope(ceiling.level);
        let terms =
            Terms { resource_id: resource.id.clone(), scope, toolsets: Toolsets::All, limits: Limits::default() };
        client.machine_grant_id =
            Some(add_machine_grant(change, actor, &client, account.unwrap_or(&client.name), terms).await?);
    }
    let secret = insert_client(change, &client).await?;
    change.record(actor, client_event("client.added", &client).with_all(audited_values(&client)))?;
    Ok((client, secret))
}

/// Makes `old` into `new`, for a command, a page and `apply`. Grants that people have given stay as they are.
pub(in crate::service) async fn update_client(
    change: &mut Change,
    actor: &InPerson,
    old: &Client,
    new: &Client,
) -> Result<()> {
    let anew = |field, what: Message| {
        Error::invalid(field, t!("{what} cannot change; add a client of another name, and remove this one", what))
    };
    if old.metadata.auth_methods != new.metadata.auth_methods {
        return Err(anew("auth", t!("how a client authenticates")));
    }
    if (is_machine(old) || is_machine(new)) && json!(old.ceiling) != json!(new.ceiling) {
        return Err(anew("resource", t!("the resource and the level of a client that acts without a person")));
    }
    if let Some(jwks) = new.metadata.jwks.clone().filter(|_| old.metadata.jwks != new.metadata.jwks) {
        replace_keys(change, actor, old, jwks).await?;
    }
    if new.origin == ClientOrigin::Admin {
        check_name_is_free(change, new).await?;
    }
    // The clean-up would forget what the admin has set, and a document would come back without it.
    if new.overrides.is_some() {
        clients::mark_granted(&mut change.tx, &new.id).await?;
    }
    save_changes(change, actor, old, new).await
}

/// A consent that has not become a grant ends if the client could no longer ask for it in the same way.
pub(super) async fn save_changes(change: &mut Change, actor: &Actor, old: &Client, new: &Client) -> Result<()> {
    if old.metadata.is_wider_than(&new.metadata) {
        codes::expire_unredeemed(&mut change.tx, None, Some(&old.id), None, change.now).await?;
    }
    clients::update(&mut change.tx, new).await?;
    change.evict(Subject::Client(old.id.clone()));
    let (before, after) = (audited_values(old), audited_values(new));
    if before == after {
        return Ok(());
    }
    change.record(actor, client_event("client.changed", new).between(before, after))
}

/// Spelt as the audit log spells them.
fn audited_values(client: &Client) -> Value {
    let metadata = &client.metadata;
    json!({
        "name": client.name,
        "redirect_uris": metadata.redirect_uris,
        "post_logout_redirect_uris": metadata.post_logout_redirect_uris,
        "require_dpop": metadata.dpop_bound_access_tokens,
        "require_par": metadata.require_pushed_authorization_requests,
        "id_token_algorithm": metadata.id_token_signed_response_alg.unwrap_or_default(),
        "ceiling": client.ceiling,
        "locked": client.overrides.as_ref().map(|overrides| overrides.names()),
        // For an admin's client, these follow from the rest or have a record of their own.
        "grant_types": (client.origin != ClientOrigin::Admin).then_some(&metadata.grant_types),
        "keys": metadata.jwks.as_ref().filter(|_| client.origin != ClientOrigin::Admin).map(|it| key_material(it).len()),
    })
}

async fn check_name_is_free(change: &mut Change, client: &Client) -> Result<()> {
    match clients::added_by_admin_as(&mut change.tx, &client.name).await? {
        Some(other) if other.id != client.id => {
            Err(Error::invalid("name", t!("there is already a client named {name:?}", name = client.name)))
        }
        _ => Ok(()),
    }
}

pub(super) async fn replace_keys(
    change: &mut Change,
    actor: &InPerson,
    client: &Client,
    jwks: Value,
) -> Result<Client> {
    let mut client = reread(change, client).await?;
    let Some(old) = client.metadata.jwks.clone().filter(|_| client.origin == ClientOrigin::Admin) else {
        return Err(Error::invalid("client", t!("no admin gave the client {name:?} a key set", name = client.name)));
    };
    let is_renewed = renew_revoked_grant(change, actor, &mut client).await?;
    if is_renewed && !key_material(&old).is_disjoint(&key_material(&jwks)) {
        return Err(Error::invalid(
            "jwks",
            t!("this client was revoked, so the new set must hold none of its old keys"),
        ));
    }
    client.metadata.0.jwks = Some(jwks);
    clients::set_metadata(&mut change.tx, &client.id, &client.metadata).await?;
    change.record(actor, client_event("client.keys_replaced", &client))?;
    change.evict(Subject::Client(client.id.clone()));
    Ok(client)
}

pub(in crate::service) async fn delete_client(change: &mut Change, actor: &Actor, client: &Client) -> Result<()> {
    end_grants(change, actor, client, WHY_REVOKED).await?;
    clients::delete(&mut change.tx, &client.id).await?;
    if let Some(account) = service_account(&mut change.tx, client).await? {
        remove_user(change, actor, &account).await?;
    }
    change.evict(Subject::Client(client.id.clone()));
    change.record(actor, client_event("client.deleted", client))
}

/// With all else that people have agreed to. It locks the client, so that nobody agrees meanwhile.
pub(super) async fn end_grants(change: &mut Change, actor: &Actor, client: &Client, why: Option<&str>) -> Result<()> {
    // Revoking empties every node's cache, which a stranger must not be able to do by registering.
    if clients::lock_granted(&mut change.tx, &client.id).await? || client.origin != ClientOrigin::Registration {
        revoke_in(change, actor, &grants_of(client), why).await?;
    }
    Ok(())
}

pub(super) fn grants_of(client: &Client) -> CredentialFilter {
    CredentialFilter { client_id: Some(client.id.clone()), ..CredentialFilter::default() }
}

/// The numbers that make up each key of a set, whatever it is called.
fn key_material(jwks: &Value) -> BTreeSet<&str> {
    let keys = jwks["keys"].as_array().into_iter().flatten();
    keys.filter_map(|key| key["n"].as_str().or(key["x"].as_str())).map(|number| number.trim_end_matches('=')).collect()
}

pub(super) fn usable_jwks(jwks: &Value) -> Result<Value> {
    let jwks = client_metadata::public_jwks(jwks).map_err(|error| Error::invalid("jwks", error.to_string()))?;
    if PublicKeys::from_jwks(&jwks).is_empty() {
        return Err(Error::invalid("jwks", t!("the key set has no RSA, P-256 or Ed25519 key for signing")));
    }
    Ok(jwks)
}
