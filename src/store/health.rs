//! What is known of how each upstream is doing.

use super::statement::sql;
use super::{Conn, Result};
use crate::policy::time::Time;

#[derive(sqlx::FromRow)]
pub struct HealthRow {
    pub import_cause: Option<String>,
    pub connect_fault: Option<String>,
    pub sealed_stderr: Option<Vec<u8>>,
    /// Of the last call that failed.
    pub cause: Option<String>,
    pub last_failed_at: Option<Time>,
    pub last_answered_at: Option<Time>,
}

pub async fn of(conn: &mut Conn, resource_id: &str, since: Time) -> Result<Option<HealthRow>> {
    sql!(
        "WITH recent AS (SELECT * FROM usage_totals WHERE hour >= $2 AND resource_id = $1)
         SELECT import_cause, connect_fault, sealed_stderr,
             (SELECT cause FROM recent WHERE last_failed_at IS NOT NULL ORDER BY hour DESC LIMIT 1) AS cause,
             (SELECT MAX(last_failed_at) FROM recent) AS last_failed_at,
             (SELECT MAX(last_answered_at) FROM recent) AS last_answered_at
         FROM resources WHERE id = $1",
        resource_id,
        since
    )
    .optional(conn)
    .await
}

pub async fn set_stderr(tx: &mut Conn, resource_id: &str, sealed: Option<&[u8]>) -> Result<()> {
    sql!("UPDATE resources SET sealed_stderr = $2 WHERE id = $1", resource_id, sealed).run(tx).await
}

pub async fn set_connect_fault(tx: &mut Conn, resource_id: &str, fault: Option<&str>) -> Result<()> {
    sql!("UPDATE resources SET connect_fault = $2 WHERE id = $1", resource_id, fault).run(tx).await
}
