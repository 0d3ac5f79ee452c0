//! Clients that register themselves (RFC 7591).

use std::net::IpAddr;
use std::time::Duration;

use super::{Clients, insert_client, usable_jwks};
use crate::crypto::new_id;
use crate::crypto::secret::{Secret, SecretKind};
use crate::error::{Error, OAuthCode, Result};
use crate::policy::client_metadata::{ClientMetadata, Fields, MetadataError};
use crate::policy::settings::{Registration, Settings};
use crate::policy::time::DAY;
use crate::service::change::Change;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Client, ClientOrigin, Event};
use crate::store::changes::Subject;
use crate::store::{Json, audit, clients};

/// Clients register anew at every attempt, so those that never got a grant make room for new ones.
pub const NEVER_GRANTED_KEPT: i64 = 5_000;
pub const NEVER_GRANTED_LIFETIME: Duration = Duration::from_secs(7 * DAY.as_secs());
const REGISTERED_EVENT: &str = "client.registered";

pub struct Registered {
    pub client: Client,
    pub secret: Option<Secret>,
    /// With which it reads, changes and deletes itself.
    pub token: Secret,
}

impl Clients {
    pub async fn register(&self, fields: &Fields, address: IpAddr) -> Result<Registered> {
        let config = self.cache.config().await?;
        if config.settings.registration == Registration::Off {
            let message =
                "the setting registration is off; an administrator can add the client with `valetkey client add`";
            return Err(Error::Forbidden(message.into()));
        }
        self.count_introduction(&config.settings, address).await?;
        let (name, metadata) = described_by(fields, None, &config.settings)?;

        let mut change = self.db.change().await?;
        let client = Client {
            id: new_id("cli", change.now)?,
            origin: ClientOrigin::Registration,
            name,
            metadata: Json(metadata),
            ceiling: None,
            machine_grant_id: None,
            overrides: None,
            fresh_until: None,
            predates_openid: false,
            created_at: change.now,
        };
        let secret = insert_client(&mut change, &client).await?;
        let token = Secret::generate(SecretKind::Registration)?;
        clients::set_registration_token(&mut change.tx, &client.id, token.fingerprint()).await?;
        record_introduction(&mut change, &client, address).await?;
        change.commit_without_waiting().await?;
        Ok(Registered { client, secret, token })
    }

    /// Counts a registration, or the fetch of a document, against the address that caused it.
    pub(super) async fn count_introduction(&self, settings: &Settings, address: IpAddr) -> Result<()> {
        let quota = Quota::per_minute(&["registration", &source(address)], settings.registration_rate);
        self.stranger_limiter
            .require(&[quota], translatable!("too many new clients from this address (the setting registration_rate)"))
            .await
    }
}

/// The name and the metadata of a registration, or of its replacement.
pub(super) fn described_by(
    fields: &Fields,
    locked_uris: Option<&[String]>,
    settings: &Settings,
) -> Result<(String, ClientMetadata)> {
    let metadata = fields.registration(locked_uris, settings)?;
    if let Some(jwks) = &metadata.jwks {
        usable_jwks(jwks).map_err(|error| OAuthCode::InvalidClientMetadata.because(error.to_string()))?;
    }
    Ok((fields.client_name().unwrap_or_else(|| "Unnamed application".into()), metadata))
}

/// Records a client that a stranger added, and keeps both tables within their bounds.
pub(super) async fn record_introduction(change: &mut Change, client: &Client, address: IpAddr) -> Result<()> {
    evict_never_granted(change).await?;
    audit::trim(&mut change.tx, REGISTERED_EVENT, NEVER_GRANTED_KEPT).await?;
    let event = Event::new(REGISTERED_EVENT).client(client.id.as_str()).with("name", &client.name);
    change.record(&Actor::client(Some(&client.id), address), event.with("origin", client.origin))
}

pub(in crate::service) async fn evict_never_granted(change: &mut Change) -> Result<()> {
    let created_before = change.now - NEVER_GRANTED_LIFETIME;
    for id in clients::evict_never_granted(&mut change.tx, created_before, NEVER_GRANTED_KEPT).await? {
        change.evict(Subject::Client(id));
    }
    Ok(())
}

impl From<MetadataError> for Error {
    fn from(error: MetadataError) -> Self {
        match error {
            MetadataError::RedirectUri(cause) => OAuthCode::InvalidRedirectUri.because(cause),
            MetadataError::Other(cause) => OAuthCode::InvalidClientMetadata.because(cause),
        }
    }
}
