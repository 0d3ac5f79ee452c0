//! Reads back the counted uses of credentials. One that was no call has an empty action.

use super::statement::sql;
use super::{Conn, Result, audit};
use crate::crypto::first_id_at;
use crate::policy::time::Time;

/// Calls of one action with one outcome. `hour` is the latest in which there was one.
#[derive(sqlx::FromRow)]
pub struct CallCount {
    pub hour: Time,
    pub action: String,
    pub outcome: String,
    pub calls: i64,
}

#[derive(sqlx::FromRow)]
pub struct SeenAddress {
    pub address: String,
    pub last_seen_at: Time,
}

/// The most frequent first.
pub async fn by_action(conn: &mut Conn, credential_id: &str, limit: i64) -> Result<Vec<CallCount>> {
    sql!(
        "SELECT MAX(hour) AS hour, action, outcome, CAST(SUM(calls) AS BIGINT) AS calls FROM usage
         WHERE credential_id = $1 AND calls > 0 GROUP BY action, outcome ORDER BY 4 DESC, action, outcome LIMIT $2",
        credential_id,
        limit
    )
    .all(conn)
    .await
}

/// Of calls and other uses alike, so `action` is empty.
pub async fn by_outcome(conn: &mut Conn, credential_id: &str) -> Result<Vec<CallCount>> {
    sql!(
        "SELECT MAX(hour) AS hour, '' AS action, outcome, CAST(SUM(calls) AS BIGINT) AS calls FROM usage
         WHERE credential_id = $1 GROUP BY outcome",
        credential_id
    )
    .all(conn)
    .await
}

/// Of calls alone, and over all actions, so `action` is empty. All hours up to `earlier` count as that one.
pub async fn by_hour(conn: &mut Conn, credential_id: &str, earlier: Time) -> Result<Vec<CallCount>> {
    sql!(
        "SELECT CASE WHEN hour > $2 THEN hour ELSE $2 END AS hour, '' AS action, outcome,
                CAST(SUM(calls) AS BIGINT) AS calls
         FROM usage WHERE credential_id = $1 AND action <> '' GROUP BY 1, outcome",
        credential_id,
        earlier
    )
    .all(conn)
    .await
}

pub async fn latest(conn: &mut Conn, credential_id: &str, limit: i64) -> Result<Vec<CallCount>> {
    sql!(
        "SELECT hour, action, outcome, calls FROM usage WHERE credential_id = $1 AND calls > 0
         ORDER BY hour DESC, action, outcome LIMIT $2",
        credential_id,
        limit
    )
    .all(conn)
    .await
}

/// Each action and outcome that any credential of the lineage has had.
pub async fn of_lineage(conn: &mut Conn, lineage: &str, since: Time) -> Result<Vec<(String, String)>> {
    sql!(
        "SELECT DISTINCT action, outcome FROM usage
         WHERE credential_id IN (SELECT id FROM credentials WHERE lineage = $1) AND hour >= $2 AND calls > 0",
        lineage,
        since
    )
    .all(conn)
    .await
}

/// Every call that needed `create` or an approval is in the audit log.
pub async fn has_created(conn: &mut Conn, lineage: &str, since: Time) -> Result<bool> {
    let first = sql!(
        "SELECT id FROM audit WHERE credential_id IN (SELECT id FROM credentials WHERE lineage = $1)
         AND event || '' = 'action.called' AND id >= $2 LIMIT 1",
        lineage,
        first_id_at(audit::ID_PREFIX, since)
    );
    Ok(!first.column::<String>(conn).await?.is_empty())
}

pub async fn addresses(conn: &mut Conn, credential_id: &str) -> Result<Vec<SeenAddress>> {
    sql!(
        "SELECT address, last_seen_at FROM usage_addresses WHERE credential_id = $1 ORDER BY last_seen_at DESC",
        credential_id
    )
    .all(conn)
    .await
}

/// One credential's refusals that are not a matter of course.
#[derive(sqlx::FromRow)]
pub struct Refusals {
    pub credential_id: String,
    pub blocked: i64,
    pub last_blocked: Option<Time>,
    pub revoked: i64,
    pub last_revoked: Option<Time>,
    /// For any reason but its revocation, from `recently` on and before.
    pub recent: i64,
    pub earlier: i64,
}

/// Of those that were blocked, were used after their revocation, or have been refused at least `often` times recently.
pub async fn refusals(conn: &mut Conn, since: Time, recently: Time, often: i64) -> Result<Vec<Refusals>> {
    // The first condition is that of the index, and without `||` SQLite would read the primary key for its order.
    sql!(
        "SELECT credential_id || '' AS credential_id,
                CAST(SUM(CASE WHEN outcome = 'blocked_action' THEN calls ELSE 0 END) AS BIGINT) AS blocked,
                MAX(CASE WHEN outcome = 'blocked_action' THEN hour END) AS last_blocked,
                CAST(SUM(CASE WHEN outcome = 'revoked' THEN calls ELSE 0 END) AS BIGINT) AS revoked,
                MAX(CASE WHEN outcome = 'revoked' THEN hour END) AS last_revoked,
                CAST(SUM(CASE WHEN outcome <> 'revoked' AND hour >= $2 THEN calls ELSE 0 END) AS BIGINT) AS recent,
                CAST(SUM(CASE WHEN outcome <> 'revoked' AND hour < $2 THEN calls ELSE 0 END) AS BIGINT) AS earlier
         FROM usage
         WHERE outcome NOT IN ('allowed', 'expired', 'approval_required') AND hour >= $1
           AND outcome NOT LIKE 'upstream%' AND calls > 0
         GROUP BY 1
         HAVING MAX(CASE WHEN outcome IN ('blocked_action', 'revoked') THEN 1 ELSE 0 END) = 1
             OR SUM(CASE WHEN hour >= $2 THEN calls ELSE 0 END) >= $3",
        since,
        recently,
        often
    )
    .all(conn)
    .await
}
