//! Signed-in browsers.

pub mod submissions;

use super::statement::sql;
use super::values::words;
use super::{Conn, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::time::Time;

words! {
    PasskeyUse {
        Alone = "alone",
        /// After a password or a provider.
        SecondStep = "second_step",
    }
}

#[derive(Clone, sqlx::FromRow)]
pub struct SessionRow {
    pub id: String,
    pub user_id: String,
    pub address: String,
    pub user_agent: String,
    pub signed_in_at: Time,
    /// When the person last proved who they are. At a provider that may be long before the sign-in.
    pub proved_at: Time,
    pub provider_id: Option<String>,
    /// Whether a code was its second step.
    pub gave_code: bool,
    pub passkey_use: Option<PasskeyUse>,
    pub expires_at: Time,
}

const SELECT: &str = "SELECT id, user_id, address, user_agent, signed_in_at, proved_at, provider_id, gave_code,
    passkey_use, expires_at FROM sessions";

pub async fn insert(tx: &mut Conn, session: &SessionRow, fingerprint: Fingerprint) -> Result<()> {
    sql!(
        "INSERT INTO sessions (id, fingerprint, user_id, address, user_agent, signed_in_at, proved_at, provider_id,
                               expires_at, gave_code, passkey_use)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        session.id,
        fingerprint,
        session.user_id,
        session.address,
        session.user_agent,
        session.signed_in_at,
        session.proved_at,
        session.provider_id,
        session.expires_at,
        session.gave_code,
        session.passkey_use
    )
    .run(tx)
    .await
}

/// For a person who has just given a passkey. The session gets a new cookie, and ends when it would have.
pub async fn refresh(tx: &mut Conn, id: &str, fingerprint: Fingerprint, now: Time) -> Result<bool> {
    sql!(
        "UPDATE sessions SET fingerprint = $2, signed_in_at = $3, proved_at = $3, passkey_use = COALESCE(passkey_use, $4)
         WHERE id = $1",
        id,
        fingerprint,
        now,
        PasskeyUse::SecondStep
    )
    .took_effect(tx)
    .await
}

pub async fn find(conn: &mut Conn, fingerprint: Fingerprint, now: Time) -> Result<Option<SessionRow>> {
    sql!(SELECT).with("WHERE fingerprint = ?", fingerprint).with("AND expires_at > ?", now).optional(conn).await
}

/// Newest first.
pub async fn of_user(conn: &mut Conn, user_id: &str, now: Time, limit: i64) -> Result<Vec<SessionRow>> {
    sql!(SELECT)
        .with("WHERE user_id = ?", user_id)
        .with("AND expires_at > ?", now)
        .with("ORDER BY signed_in_at DESC LIMIT ?", limit)
        .all(conn)
        .await
}

pub async fn exists(conn: &mut Conn, id: &str) -> Result<bool> {
    Ok(!sql!("SELECT id FROM sessions WHERE id = $1", id).column::<String>(conn).await?.is_empty())
}

pub async fn delete_others(tx: &mut Conn, user_id: &str, kept_id: &str) -> Result<()> {
    sql!("DELETE FROM sessions WHERE user_id = $1 AND id <> $2", user_id, kept_id).run(tx).await
}

pub async fn delete(tx: &mut Conn, user_id: &str, id: &str) -> Result<bool> {
    sql!("DELETE FROM sessions WHERE user_id = $1 AND id = $2", user_id, id).took_effect(tx).await
}

/// Those that a provider began, for one user or for all.
pub async fn delete_through(tx: &mut Conn, provider_id: &str, user_id: Option<&str>) -> Result<()> {
    sql!("DELETE FROM sessions WHERE provider_id = $1", provider_id).and("user_id = ?", user_id).run(tx).await
}

pub async fn delete_all(tx: &mut Conn, user_id: &str) -> Result<()> {
    sql!("DELETE FROM sessions WHERE user_id = $1", user_id).run(tx).await
}
