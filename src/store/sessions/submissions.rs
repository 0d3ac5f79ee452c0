//! Forms that are being answered or have just been. They share a table with all else that counts only once.

use crate::crypto::secret::Fingerprint;
use crate::policy::time::Time;
use crate::store::statement::sql;
use crate::store::{Conn, Result};

/// False if another request has the submission.
pub async fn claim(tx: &mut Conn, submission: Fingerprint, now: Time, until: Time) -> Result<bool> {
    sql!(
        "INSERT INTO used_assertions (fingerprint, expires_at) VALUES ($1, $3)
         ON CONFLICT (fingerprint) DO UPDATE SET expires_at = $3, answer = NULL WHERE used_assertions.expires_at <= $2",
        submission,
        now,
        until
    )
    .took_effect(tx)
    .await
}

/// `Some(None)` while the request that has it is at work.
pub async fn answer(conn: &mut Conn, submission: Fingerprint, now: Time) -> Result<Option<Option<Vec<u8>>>> {
    let row = sql!("SELECT answer FROM used_assertions WHERE fingerprint = $1 AND expires_at > $2", submission, now);
    Ok(row.column(conn).await?.pop())
}

pub async fn set_answer(tx: &mut Conn, submission: Fingerprint, answer: &[u8], now: Time, until: Time) -> Result<()> {
    // The sweep would leave them for an hour, and strangers can cause them.
    sql!("DELETE FROM used_assertions WHERE answer IS NOT NULL AND expires_at <= $1", now).run(tx).await?;
    sql!("UPDATE used_assertions SET answer = $2, expires_at = $3 WHERE fingerprint = $1", submission, answer, until)
        .run(tx)
        .await
}

pub async fn release(tx: &mut Conn, submission: Fingerprint) -> Result<()> {
    sql!("DELETE FROM used_assertions WHERE fingerprint = $1", submission).run(tx).await
}
