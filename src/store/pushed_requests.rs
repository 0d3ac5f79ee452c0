//! Pushed authorization requests.

use super::statement::sql;
use super::{Conn, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::time::Time;

#[derive(sqlx::FromRow)]
pub struct PushedRequest {
    pub fingerprint: Fingerprint,
    pub client_id: String,
    pub query: String,
    /// Of the code that it has led to.
    pub answer: Option<Fingerprint>,
    pub expires_at: Time,
}

/// Beyond `keep` requests, the oldest make room.
pub async fn insert(tx: &mut Conn, request: &PushedRequest, keep: i64) -> Result<()> {
    sql!(
        "DELETE FROM pushed_requests
         WHERE expires_at <= (SELECT expires_at FROM pushed_requests ORDER BY expires_at DESC LIMIT 1 OFFSET $1)",
        keep
    )
    .run(tx)
    .await?;
    sql!(
        "INSERT INTO pushed_requests (fingerprint, client_id, query, expires_at) VALUES ($1, $2, $3, $4)",
        request.fingerprint,
        request.client_id,
        request.query,
        request.expires_at
    )
    .run(tx)
    .await
}

pub async fn find(conn: &mut Conn, fingerprint: Fingerprint, now: Time) -> Result<Option<PushedRequest>> {
    sql!("SELECT * FROM pushed_requests WHERE fingerprint = $1 AND expires_at > $2", fingerprint, now)
        .optional(conn)
        .await
}

/// False if it has led to another code.
pub async fn answer(tx: &mut Conn, fingerprint: Fingerprint, code: Fingerprint) -> Result<bool> {
    sql!(
        "UPDATE pushed_requests SET answer = $2 WHERE fingerprint = $1 AND (answer IS NULL OR answer = $2)",
        fingerprint,
        code
    )
    .took_effect(tx)
    .await
}

pub async fn delete(tx: &mut Conn, fingerprint: Fingerprint) -> Result<()> {
    sql!("DELETE FROM pushed_requests WHERE fingerprint = $1", fingerprint).run(tx).await
}
