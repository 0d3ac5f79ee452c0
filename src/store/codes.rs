//! Authorization codes.

use serde::{Deserialize, Serialize};

use super::credentials::Terms;
use super::statement::sql;
use super::{Conn, Json, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::openid::IdentityScopes;
use crate::policy::time::{HOUR, Time};

#[derive(sqlx::FromRow)]
pub struct Code {
    pub fingerprint: Fingerprint,
    pub client_id: String,
    pub user_id: String,
    /// `None` for a sign-in alone.
    pub terms: Json<Option<Terms>>,
    pub authentication: Option<Json<Authentication>>,
    pub redirect_uri: String,
    /// A digest, or empty if the request had no PKCE.
    pub challenge: Vec<u8>,
    pub dpop_jkt: Option<String>,
    /// What it was redeemed for: a grant, or for a sign-in alone an access token.
    pub grant_id: Option<String>,
    pub expires_at: Time,
}

/// What the ID token says of a sign-in.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Authentication {
    pub scopes: IdentityScopes,
    pub nonce: Option<String>,
    /// In seconds.
    pub time: i64,
    pub methods: Vec<String>,
    pub session_id: String,
}

/// False if the code is there already.
pub async fn insert(tx: &mut Conn, code: &Code) -> Result<bool> {
    sql!(
        "INSERT INTO codes (fingerprint, client_id, user_id, terms, redirect_uri, challenge, expires_at, dpop_jkt, authentication)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        code.fingerprint,
        code.client_id,
        code.user_id,
        code.terms,
        code.redirect_uri,
        code.challenge,
        code.expires_at,
        code.dpop_jkt,
        code.authentication
    )
    .took_effect(tx)
    .await
}

pub async fn find(conn: &mut Conn, fingerprint: Fingerprint) -> Result<Option<Code>> {
    sql!("SELECT * FROM codes WHERE fingerprint = $1", fingerprint).optional(conn).await
}

/// True for exactly one caller.
pub async fn redeem(tx: &mut Conn, fingerprint: Fingerprint, grant_id: &str, now: Time) -> Result<bool> {
    sql!(
        "UPDATE codes SET grant_id = $2 WHERE fingerprint = $1 AND grant_id IS NULL AND expires_at > $3",
        fingerprint,
        grant_id,
        now
    )
    .took_effect(tx)
    .await
}

/// Ends the consents, by code or by device, that have not become grants yet.
pub async fn expire_unredeemed(
    tx: &mut Conn,
    user_id: Option<&str>,
    client_id: Option<&str>,
    resource_id: Option<&str>,
    now: Time,
) -> Result<()> {
    // Backdated, so that they have ended for a node whose clock is behind, too.
    let ended = now - HOUR;
    for update in [
        "UPDATE codes SET expires_at = $1 WHERE expires_at > $1",
        "UPDATE device_requests SET expires_at = $1 WHERE expires_at > $1 AND terms IS NOT NULL",
    ] {
        sql!(update, ended)
            .and("user_id = ?", user_id)
            .and("client_id = ?", client_id)
            .and("terms LIKE '%' || ? || '%'", resource_id)
            .run(tx)
            .await?;
    }
    Ok(())
}
