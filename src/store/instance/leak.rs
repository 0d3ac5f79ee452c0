//! The rows that rest on the MAC key, for when it is replaced.

use crate::policy::time::Time;
use crate::store::charges::ChargeRow;
use crate::store::statement::sql;
use crate::store::{Conn, Result};

/// Their rows are found by a tag, or could have been made by whoever could forge one: a session, for one, by forging
/// the step between a password and its code.
const TAGGED: [&str; 8] = [
    "recovery_codes",
    "sessions",
    "codes",
    "device_requests",
    "provider_trips",
    "continuations",
    "approvals",
    "handovers",
];

pub async fn delete_tagged(tx: &mut Conn) -> Result<()> {
    for table in TAGGED {
        sql!("DELETE FROM").then(table).run(tx).await?;
    }
    Ok(())
}

/// The charges of calls that wait for their next round.
pub async fn unfinished_charges(conn: &mut Conn, now: Time) -> Result<Vec<ChargeRow>> {
    sql!(
        "SELECT * FROM charges WHERE NOT settled AND id IN (SELECT charge_id FROM continuations WHERE expires_at > $1)",
        now
    )
    .all(conn)
    .await
}

/// Some of the grants that have a refresh token and are not revoked, beginning after the id `after`.
pub async fn refreshable_grants(conn: &mut Conn, after: &str, limit: i64) -> Result<Vec<String>> {
    sql!(
        "SELECT id FROM credentials WHERE id > $1 AND kind = 'grant' AND fingerprint IS NOT NULL AND revoked_at IS NULL
         ORDER BY id LIMIT $2",
        after,
        limit
    )
    .column(conn)
    .await
}
