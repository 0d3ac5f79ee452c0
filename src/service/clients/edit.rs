//! Adding, changing and deleting a client of an admin's, within an exclusive change.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::machines::{add_machine_grant, renew_revoked_grant, service_account};
use super::{client_event, insert_client, reread};
use crate::crypto::assertion::PublicKeys;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result, at};
use crate::policy::client_metadata::{self, AuthMethod, ClientMetadata, GrantType};
use crate::policy::limits::Limits;
use crate::policy::scope::Level;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::policy::toolsets::Toolsets;
use crate::policy::{redirect, text};
use crate::service::change::Change;
use crate::service::credentials::revoke_in;
use crate::service::model::{Ceiling, Client, ClientOrigin, CredentialFilter, InPerson, Resource, Terms};
use crate::service::users::remove_user;
use crate::store::changes::Subject;
use crate::store::{Json, clients};

const MAX_NAME: usize = 80;
pub(super) const WHY_REVOKED: Option<&str> = Some("its client was deleted");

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
        resource: Option<&Resource>,
        settings: &Settings,
        now: Time,
    ) -> Result<Client> {
        let name = text::label(self.name, "a client's name", MAX_NAME).map_err(at("name"))?;
        let redirect_uris: Vec<String> = self.redirect_uris.iter().map(|uri| uri.trim().to_owned()).collect();
        for uri in &redirect_uris {
            redirect::check(uri, &settings.http_redirect_origins).map_err(at("redirect_uris"))?;
        }
        let (method, jwks) = match &self.auth {
            ClientAuth::Public => (AuthMethod::None, None),
            ClientAuth::Secret => (AuthMethod::Secret, None),
            ClientAuth::Keys(jwks) => (AuthMethod::PrivateKeyJwt, Some(usable_jwks(jwks)?)),
        };
        let grant_types = match (resource.is_some() && method != AuthMethod::None, redirect_uris.is_empty()) {
            (true, true) => BTreeSet::new(),
            (false, true) => [GrantType::Refresh, GrantType::Device].into(),
            (_, false) => [GrantType::Code, GrantType::Refresh, GrantType::Device].into(),
        };
        let ceiling = Ceiling {
            resource_id: resource.map(|resource| resource.id.clone()).unwrap_or_default(),
            level: self.level,
        };
        Ok(Client {
            id,
            origin: ClientOrigin::Admin,
            name,
            metadata: Json(ClientMetadata {
                redirect_uris,
                grant_types,
                auth_methods: [method].into(),
                jwks,
                ..ClientMetadata::default()
            }),
            ceiling: (resource.is_some() || self.level < Level::Create).then_some(Json(ceiling)),
            machine_grant_id: None,
            fresh_until: None,
            created_at: now,
        })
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
    if clients::added_by_admin_as(&mut change.tx, &client.name).await?.is_some() {
        return Err(Error::invalid("name", format!("there is already a client named {:?}", client.name)));
    }
    if clients::by_id(&mut change.tx, &client.id).await?.is_some() {
        return Err(Error::invalid("id", "another client has this id"));
    }
    if let Some((resource, ceiling)) = resource.zip(client.ceiling.as_ref()).filter(|_| can_authenticate(&client)) {
        let scope = resource.catalog.full_scope(ceiling.level);
        let terms =
            Terms { resource_id: resource.id.clone(), scope, toolsets: Toolsets::All, limits: Limits::default() };
        client.machine_grant_id =
            Some(add_machine_grant(change, actor, &client, account.unwrap_or(&client.name), terms).await?);
    }
    let secret = insert_client(change, &client).await?;
    change.record(actor, client_event("client.added", &client).with("ceiling", &client.ceiling))?;
    Ok((client, secret))
}

/// Gives a client the redirect URIs, keys and ceiling of `new`. Grants that people have given stay as they are.
pub(in crate::service) async fn update_client(
    change: &mut Change,
    actor: &InPerson,
    old: &Client,
    new: &Client,
) -> Result<()> {
    let values = |it: &Client| json!({ "redirect_uris": it.metadata.redirect_uris, "ceiling": it.ceiling });
    let is_machine = |it: &Client| can_authenticate(it) && it.only_resource().is_some();
    let anew = |field, what| {
        Error::invalid(field, format!("{what} cannot change; add a client of another name, and remove this one"))
    };
    if old.metadata.auth_methods != new.metadata.auth_methods {
        return Err(anew("auth", "how a client authenticates"));
    }
    if (is_machine(old) || is_machine(new)) && json!(old.ceiling) != json!(new.ceiling) {
        return Err(anew("resource", "the resource and the level of a client that acts without a person"));
    }
    if let Some(jwks) = new.metadata.jwks.clone().filter(|_| old.metadata.jwks != new.metadata.jwks) {
        replace_keys(change, actor, old, jwks).await?;
    }
    if values(old) == values(new) {
        return Ok(());
    }
    clients::set_metadata(&mut change.tx, &old.id, &new.metadata).await?;
    clients::set_ceiling(&mut change.tx, new).await?;
    change.evict(Subject::Client(old.id.clone()));
    change.record(actor, client_event("client.changed", old).between(values(old), values(new)))
}

pub(super) async fn replace_keys(
    change: &mut Change,
    actor: &InPerson,
    client: &Client,
    jwks: Value,
) -> Result<Client> {
    let mut client = reread(change, client).await?;
    let Some(old) = client.metadata.jwks.clone().filter(|_| client.origin == ClientOrigin::Admin) else {
        return Err(Error::invalid("client", format!("no admin gave the client {:?} a key set", client.name)));
    };
    let is_renewed = renew_revoked_grant(change, actor, &mut client).await?;
    if is_renewed && !key_material(&old).is_disjoint(&key_material(&jwks)) {
        return Err(Error::invalid("jwks", "this client was revoked, so the new set must hold none of its old keys"));
    }
    client.metadata.0.jwks = Some(jwks);
    clients::set_metadata(&mut change.tx, &client.id, &client.metadata).await?;
    change.record(actor, client_event("client.keys_replaced", &client))?;
    change.evict(Subject::Client(client.id.clone()));
    Ok(client)
}

pub(in crate::service) async fn delete_client(change: &mut Change, actor: &InPerson, client: &Client) -> Result<()> {
    clients::delete(&mut change.tx, &client.id).await?;
    revoke_in(change, actor, &grants_of(client), WHY_REVOKED).await?;
    if let Some(account) = service_account(&mut change.tx, client).await? {
        remove_user(change, actor, &account).await?;
    }
    change.evict(Subject::Client(client.id.clone()));
    change.record(actor, client_event("client.deleted", client))
}

pub(super) fn grants_of(client: &Client) -> CredentialFilter {
    CredentialFilter { client_id: Some(client.id.clone()), ..CredentialFilter::default() }
}

fn can_authenticate(client: &Client) -> bool {
    !client.metadata.auth_methods.contains(&AuthMethod::None)
}

/// The numbers that make up each key of a set, whatever it is called.
fn key_material(jwks: &Value) -> BTreeSet<&str> {
    let keys = jwks["keys"].as_array().into_iter().flatten();
    keys.filter_map(|key| key["n"].as_str().or(key["x"].as_str())).map(|number| number.trim_end_matches('=')).collect()
}

pub(super) fn usable_jwks(jwks: &Value) -> Result<Value> {
    let jwks = client_metadata::public_jwks(jwks).map_err(|error| Error::invalid("jwks", error.to_string()))?;
    if PublicKeys::from_jwks(&jwks).is_empty() {
        return Err(Error::invalid("jwks", "the key set has no RSA, P-256 or Ed25519 key for signing"));
    }
    Ok(jwks)
}
