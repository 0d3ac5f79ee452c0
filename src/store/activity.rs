//! Reads back the counted calls of one credential.

use super::statement::sql;
use super::{Conn, Result};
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

/// Over all actions, so `action` is empty.
pub async fn by_outcome(conn: &mut Conn, credential_id: &str) -> Result<Vec<CallCount>> {
    sql!(
        "SELECT MAX(hour) AS hour, '' AS action, outcome, CAST(SUM(calls) AS BIGINT) AS calls FROM usage
         WHERE credential_id = $1 GROUP BY outcome",
        credential_id
    )
    .all(conn)
    .await
}

/// Over all actions, so `action` is empty.
pub async fn by_hour(conn: &mut Conn, credential_id: &str, since: Time) -> Result<Vec<CallCount>> {
    sql!(
        "SELECT hour, '' AS action, outcome, CAST(SUM(calls) AS BIGINT) AS calls FROM usage
         WHERE credential_id = $1 AND hour >= $2 GROUP BY hour, outcome",
        credential_id,
        since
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
         AND event = 'action.called' AND at >= $2 LIMIT 1",
        lineage,
        since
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
