//! OAuth applications.

use serde::{Deserialize, Serialize};

use super::statement::sql;
use super::users::fold;
use super::values::words;
use super::{Conn, Json, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::client_metadata::{ClientMetadata, Overrides};
use crate::policy::scope::Level;
use crate::policy::time::Time;

words! {
    /// Who vouches for a client's name and redirect URIs.
    ClientOrigin {
        Admin = "admin",
        /// The client itself (RFC 7591).
        Registration = "registration",
        /// The metadata document at its id.
        Document = "document",
        /// A copy of that document that an admin fixed. It is never fetched again.
        Pinned = "pinned",
    }
}

impl ClientOrigin {
    /// An admin vouches for it. Any other client came by itself.
    pub fn is_verified(self) -> bool {
        matches!(self, Self::Admin | Self::Pinned)
    }
}

/// The most that an admin lets a client ask for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ceiling {
    /// Empty for any resource.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource_id: String,
    pub level: Level,
}

#[derive(Clone, Debug, Serialize, sqlx::FromRow)]
pub struct Client {
    #[serde(rename = "client_id")]
    pub id: String,
    pub origin: ClientOrigin,
    pub name: String,
    #[serde(flatten)]
    pub metadata: Json<ClientMetadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Json<Ceiling>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_grant_id: Option<String>,
    /// `name` and `metadata` already have them applied.
    #[serde(skip)]
    pub overrides: Option<Json<Overrides>>,
    /// When a document is due to be fetched again.
    #[serde(skip)]
    pub fresh_until: Option<Time>,
    /// It was there before valetkey spoke OpenID Connect, so each of its requests is for a resource.
    #[serde(skip)]
    pub predates_openid: bool,
    pub created_at: Time,
}

impl Client {
    /// The id of the one resource to which an admin has limited it.
    pub fn only_resource(&self) -> Option<&str> {
        self.ceiling.as_ref().map(|ceiling| ceiling.resource_id.as_str()).filter(|id| !id.is_empty())
    }

    /// What the client has just said about itself, under what an admin has set on the `stored` one.
    pub fn under_overrides_of(mut self, stored: Option<&Self>) -> Self {
        self.overrides = stored.and_then(|stored| stored.overrides.clone());
        self.overrides.iter().for_each(|overrides| overrides.apply(&mut self.name, &mut self.metadata.0));
        self
    }
}

const SELECT: &str =
    "SELECT id, origin, name, metadata, ceiling, machine_grant_id, overrides, fresh_until, predates_openid,
    created_at FROM clients";

pub async fn by_id(conn: &mut Conn, id: &str) -> Result<Option<Client>> {
    sql!(SELECT).with("WHERE id = ?", id).optional(conn).await
}

/// Locks it until the commit.
pub async fn lock(tx: &mut Conn, id: &str) -> Result<Option<Client>> {
    sql!("UPDATE clients SET granted = granted WHERE id = $1 RETURNING *", id).optional(tx).await
}

pub async fn by_registration_token(conn: &mut Conn, id: Option<&str>, token: Fingerprint) -> Result<Option<Client>> {
    sql!(SELECT).with("WHERE registration_fingerprint = ?", token).and("id = ?", id).optional(conn).await
}

pub async fn set_registration_token(tx: &mut Conn, id: &str, token: Fingerprint) -> Result<()> {
    sql!("UPDATE clients SET registration_fingerprint = $2 WHERE id = $1", id, token).run(tx).await
}

pub async fn added_by_admin_as(conn: &mut Conn, name: &str) -> Result<Option<Client>> {
    sql!(SELECT).with("WHERE origin = 'admin' AND folded_name = ?", fold(name)).optional(conn).await
}

/// By id, beginning after the id `after`.
pub async fn list(conn: &mut Conn, after: Option<&str>, limit: i64) -> Result<Vec<Client>> {
    sql!(SELECT).then("WHERE TRUE").and("id > ?", after).with("ORDER BY id LIMIT ?", limit).all(conn).await
}

/// Inserts a client or replaces a document. A fetched one never replaces what an admin fixed.
pub async fn save(tx: &mut Conn, client: &Client) -> Result<bool> {
    sql!(
        "INSERT INTO clients (id, origin, name, metadata, ceiling, machine_grant_id, fresh_until, created_at, folded_name)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
         ON CONFLICT (id) DO UPDATE SET origin = $2, name = $3, metadata = $4, fresh_until = $7, folded_name = $9
         WHERE clients.origin = 'document' OR (clients.origin = 'pinned' AND $2 = 'pinned')",
        client.id,
        client.origin,
        client.name,
        client.metadata,
        client.ceiling,
        client.machine_grant_id,
        client.fresh_until,
        client.created_at,
        fold(&client.name)
    )
    .took_effect(tx)
    .await
}

pub async fn set_metadata(tx: &mut Conn, id: &str, metadata: &ClientMetadata) -> Result<()> {
    sql!("UPDATE clients SET metadata = $2 WHERE id = $1", id, Json(metadata)).run(tx).await
}

pub async fn set_machine_grant(tx: &mut Conn, id: &str, grant_id: &str) -> Result<()> {
    sql!("UPDATE clients SET machine_grant_id = $2 WHERE id = $1", id, grant_id).run(tx).await
}

/// Exempts a client from clean-up, and locks it until the commit. False if it is gone.
pub async fn mark_granted(tx: &mut Conn, id: &str) -> Result<bool> {
    sql!("UPDATE clients SET granted = TRUE WHERE id = $1", id).took_effect(tx).await
}

/// Whether it has ever been marked so. It is locked until the commit.
pub async fn lock_granted(tx: &mut Conn, id: &str) -> Result<bool> {
    let query = sql!("UPDATE clients SET granted = granted WHERE id = $1 RETURNING granted", id);
    Ok(query.column::<bool>(tx).await?.contains(&true))
}

pub async fn delete(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("DELETE FROM clients WHERE id = $1", id).run(tx).await
}

/// Deletes the clients that came by themselves and never got a grant, if they are older than
/// `created_before` or not among the newest `keep`. Returns their ids.
pub async fn evict_never_granted(tx: &mut Conn, created_before: Time, keep: i64) -> Result<Vec<String>> {
    sql!(
        "DELETE FROM clients WHERE NOT granted AND origin IN ('registration', 'document')
         AND created_at <= COALESCE((SELECT created_at FROM clients
                                     WHERE NOT granted AND origin IN ('registration', 'document') AND created_at > $1
                                     ORDER BY created_at DESC LIMIT 1 OFFSET $2), $1)
         RETURNING id",
        created_before,
        keep
    )
    .column(tx)
    .await
}

/// False if the assertion was used before.
pub async fn use_assertion(tx: &mut Conn, fingerprint: Fingerprint, until: Time) -> Result<bool> {
    sql!(
        "INSERT INTO used_assertions (fingerprint, expires_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        fingerprint,
        until
    )
    .took_effect(tx)
    .await
}

/// Those that an admin added, by name.
pub async fn added_by_admins(conn: &mut Conn) -> Result<Vec<Client>> {
    sql!(SELECT).then("WHERE origin = 'admin' ORDER BY folded_name").all(conn).await
}

/// Writes all that can be edited.
pub async fn update(tx: &mut Conn, client: &Client) -> Result<()> {
    sql!(
        "UPDATE clients SET name = $2, folded_name = $3, metadata = $4, ceiling = $5, overrides = $6, fresh_until = $7
         WHERE id = $1",
        client.id,
        client.name,
        fold(&client.name),
        client.metadata,
        client.ceiling,
        client.overrides,
        client.fresh_until
    )
    .run(tx)
    .await
}

/// Keeps the newest audit records of this event that clients caused themselves, and all that admins did.
pub async fn trim_own_records(tx: &mut Conn, event: &str, keep: i64) -> Result<()> {
    sql!(
        "DELETE FROM audit WHERE event = $1 AND actor = '(client)'
         AND id <= (SELECT id FROM audit WHERE event = $1 AND actor = '(client)' ORDER BY id DESC LIMIT 1 OFFSET $2)",
        event,
        keep
    )
    .run(tx)
    .await
}
