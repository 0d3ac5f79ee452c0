//! A registered client reads, changes and deletes itself (RFC 7592).
//!
//! Its token leads to no credential. It yields no secret, cannot change how the client authenticates, and carries no
//! consent over to another name or address.

use std::net::IpAddr;

use super::edit::{WHY_REVOKED, delete_client, end_grants, grants_of, save_changes};
use super::registration::{NEVER_GRANTED_KEPT, described_by};
use super::{Clients, reread};
use crate::crypto::secret::SecretKind;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::client_metadata::{ClientMetadata, Fields};
use crate::policy::settings::Registration;
use crate::service::change::Change;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Client, why};
use crate::store::{Json, clients, secrets};

const WHY_ENDED: Option<&str> = Some(why::CLIENT_CHANGED);

/// A client that has shown its registration access token.
pub struct Registrant {
    client: Client,
    address: IpAddr,
}

impl Registrant {
    pub fn client(&self) -> &Client {
        &self.client
    }

    fn actor(&self) -> Actor {
        Actor::client(Some(&self.client.id), self.address)
    }
}

impl Clients {
    /// An unknown client and a wrong token get the same answer.
    pub async fn registrant(&self, id: &str, token: &str, address: IpAddr) -> Result<Registrant> {
        let rate = self.cache.config().await?.settings.registration_rate;
        let quota = Quota::per_minute(&["own registration", &source(address)], rate);
        self.stranger_limiter
            .require(
                &[quota],
                "too many requests about registrations from this address (the setting registration_rate)",
            )
            .await?;
        let token = SecretKind::Registration.recognise(token).filter(|_| !id.contains('\0')).ok_or_else(wrong_token)?;
        let client = clients::by_registration_token(&mut self.db.reader(), Some(id), token).await?;
        Ok(Registrant { client: client.ok_or_else(wrong_token)?, address })
    }

    /// For an admin who has found a token.
    pub async fn of_registration_token(&self, actor: &Actor, token: &str) -> Result<Option<Client>> {
        actor.require_admin()?;
        let Some(token) = SecretKind::Registration.recognise(token) else {
            return Ok(None);
        };
        Ok(clients::by_registration_token(&mut self.db.reader(), None, token).await?)
    }

    /// `fields` take the place of all that it has said before, but not of what an admin has set.
    pub async fn replace_registration(&self, registrant: &Registrant, fields: &Fields) -> Result<Client> {
        let config = self.cache.config().await?;
        if config.settings.registration == Registration::Off {
            let message = "the setting registration is off; an administrator can change the client with \
                           `valetkey client set`";
            return Err(Error::Forbidden(message.into()));
        }
        self.check_identity(&registrant.client, fields).await?;

        let (mut change, old) = self.begin_own_change(registrant).await?;
        let locked_uris = old.overrides.as_ref().and_then(|overrides| overrides.redirect_uris.as_deref());
        let (name, metadata) = described_by(fields, locked_uris, &config.settings)?;
        // The device grant has no redirect, so it would be a way round locked ones.
        if !metadata.grant_types.is_subset(&old.metadata.grant_types) {
            refuse_if_locked(&old, "add a grant type")?;
        }
        if authenticates_otherwise(&metadata, &old.metadata) {
            return Err(OAuthCode::InvalidClientMetadata.because(
                "token_endpoint_auth_method and jwks_uri cannot change, and jwks can only lose keys; \
                 send them as they are, or register a new client",
            ));
        }
        let new = Client { name, metadata: Json(metadata), ..old.clone() }.under_overrides_of(Some(&old));
        if new.name != old.name || new.metadata.is_wider_than(&old.metadata) {
            end_grants(&mut change, &registrant.actor(), &old, WHY_ENDED).await?;
        }
        save_changes(&mut change, &registrant.actor(), &old, &new).await?;
        clients::trim_own_records(&mut change.tx, "client.changed", NEVER_GRANTED_KEPT).await?;
        change.commit().await?;
        Ok(new)
    }

    /// Its grants have ended on every node when this returns.
    pub async fn delete_registration(&self, registrant: &Registrant) -> Result<()> {
        refuse_if_locked(&registrant.client, "delete itself")?;
        self.credentials.revoke_in_batches(&registrant.actor(), &grants_of(&registrant.client), WHY_REVOKED).await?;
        let (mut change, client) = self.begin_own_change(registrant).await?;
        refuse_if_locked(&client, "delete itself")?;
        delete_client(&mut change, &registrant.actor(), &client).await?;
        clients::trim_own_records(&mut change.tx, "client.deleted", NEVER_GRANTED_KEPT).await?;
        change.commit().await
    }

    async fn begin_own_change(&self, registrant: &Registrant) -> Result<(Change, Client)> {
        let mut change = self.db.exclusive_change().await?;
        match reread(&mut change, &registrant.client).await {
            Err(Error::NotFound(_)) => Err(wrong_token()),
            client => Ok((change, client?)),
        }
    }

    /// RFC 7592 §2.2: the client names itself, and cannot choose its secret.
    async fn check_identity(&self, client: &Client, fields: &Fields) -> Result<()> {
        if fields.text("client_id")? != Some(&client.id) {
            return Err(OAuthCode::InvalidClientMetadata.because("client_id must be given, and be this client's"));
        }
        let Some(secret) = fields.text("client_secret")? else {
            return Ok(());
        };
        let (known, now) = (secrets::of_client(&mut self.db.reader(), &client.id).await?, self.clock.now());
        if SecretKind::Client.recognise(secret).is_some_and(|sent| known.iter().any(|it| it.accepts(sent, now))) {
            return Ok(());
        }
        Err(OAuthCode::InvalidClientMetadata.because("client_secret is not this client's; leave it out"))
    }
}

fn refuse_if_locked(client: &Client, what: &str) -> Result<()> {
    match client.overrides {
        Some(_) => {
            Err(Error::Forbidden(format!("an administrator has edited this client, so it cannot {what}").into()))
        }
        None => Ok(()),
    }
}

/// Whether somebody could authenticate as the client who could not before.
fn authenticates_otherwise(new: &ClientMetadata, old: &ClientMetadata) -> bool {
    let [new_keys, old_keys] =
        [new, old].map(|it| it.jwks.as_ref().and_then(|jwks| jwks["keys"].as_array()).map_or(&[][..], Vec::as_slice));
    new.auth_methods != old.auth_methods
        || new.jwks_uri != old.jwks_uri
        || new_keys.iter().any(|key| !old_keys.contains(key))
}

fn wrong_token() -> Error {
    OAuthCode::InvalidClient.because("this is not the registration access token of a client with this id")
}
