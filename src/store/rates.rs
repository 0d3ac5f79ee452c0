//! What the nodes tell each other of the events that they have counted against rates.
//!
//! Each limiter numbers its own batches and commits them in order, so no node waits for another's lock.

use super::statement::sql;
use super::{Conn, Result};
use crate::policy::time::Time;

#[derive(sqlx::FromRow)]
pub struct Batch {
    pub number: i64,
    /// The length of the counts' windows.
    pub seconds: i64,
    pub counts: Vec<u8>,
    pub expires_at: Time,
}

/// A batch that is there already stays, so a commit that may have happened can be repeated.
pub async fn add(tx: &mut Conn, counter_id: &str, kind: &str, batch: &Batch) -> Result<()> {
    let Batch { number, seconds, counts, expires_at } = batch;
    sql!(
        "INSERT INTO rate_batches (counter_id, number, seconds, counts, expires_at) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING",
        counter_id,
        number,
        seconds,
        counts,
        expires_at
    )
    .run(tx)
    .await?;
    sql!(
        "INSERT INTO rate_counters (id, kind, batches, expires_at) VALUES ($1, $2, $3, $4)
         ON CONFLICT (id) DO UPDATE SET batches = $3,
             expires_at = CASE WHEN rate_counters.expires_at > $4 THEN rate_counters.expires_at ELSE $4 END",
        counter_id,
        kind,
        number,
        expires_at
    )
    .run(tx)
    .await
}

/// The other limiters of a kind, each with the number of its latest batch.
pub async fn other_counters(conn: &mut Conn, own_id: &str, kind: &str) -> Result<Vec<(String, i64)>> {
    sql!("SELECT id, batches FROM rate_counters WHERE kind = $1 AND id <> $2", kind, own_id).all(conn).await
}

/// Those after `seen`, up to `latest`, that still count.
pub async fn batches(conn: &mut Conn, counter_id: &str, seen: i64, latest: i64, now: Time) -> Result<Vec<Batch>> {
    sql!(
        "SELECT * FROM rate_batches WHERE counter_id = $1 AND number > $2 AND number <= $3 AND expires_at > $4
         ORDER BY number",
        counter_id,
        seen,
        latest,
        now
    )
    .all(conn)
    .await
}
