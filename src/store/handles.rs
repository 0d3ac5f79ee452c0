//! What the gateway remembers between requests: who began a task, and which calls may go on.

use super::statement::{ROWS_PER_INSERT, sql};
use super::values::Bind;
use super::{Conn, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::time::Time;

#[derive(sqlx::FromRow)]
pub struct Task {
    pub fingerprint: Fingerprint,
    pub action: Option<String>,
    pub lineage: Option<String>,
}

#[derive(Clone, sqlx::FromRow)]
pub struct Continuation {
    pub fingerprint: Fingerprint,
    pub charge_id: Option<String>,
    pub expires_at: Time,
}

/// An upstream that gives an id out again has forgotten the earlier task, so the later one replaces it.
/// A task without an action was seen in a replay, and replaces nothing.
pub async fn save_task(tx: &mut Conn, resource_id: &str, user_id: &str, task: &Task, expires_at: Time) -> Result<()> {
    sql!(
        "INSERT INTO tasks (resource_id, fingerprint, user_id, action, expires_at, lineage) VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (resource_id, fingerprint) DO UPDATE SET user_id = $3, action = $4, expires_at = $5, lineage = $6
         WHERE excluded.action IS NOT NULL",
        resource_id,
        task.fingerprint,
        user_id,
        task.action,
        expires_at,
        task.lineage
    )
    .run(tx)
    .await
}

/// Those of the tasks that are this user's.
pub async fn tasks_of(
    conn: &mut Conn,
    resource_id: &str,
    user_id: &str,
    among: &[Fingerprint],
    now: Time,
) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    for some in among.chunks(ROWS_PER_INSERT) {
        let select = sql!(
            "SELECT fingerprint, action, lineage FROM tasks
             WHERE resource_id = $1 AND user_id = $2 AND expires_at > $3 AND fingerprint IN",
            resource_id,
            user_id,
            now
        );
        tasks.extend(select.tuples([some.iter().map(Bind::arg).collect()]).all(conn).await?);
    }
    Ok(tasks)
}

pub async fn insert_continuation(tx: &mut Conn, continuation: &Continuation) -> Result<()> {
    sql!(
        "INSERT INTO continuations (fingerprint, charge_id, expires_at) VALUES ($1, $2, $3)",
        continuation.fingerprint,
        continuation.charge_id,
        continuation.expires_at
    )
    .run(tx)
    .await
}

pub async fn consume_continuation(tx: &mut Conn, fingerprint: Fingerprint, now: Time) -> Result<Option<Continuation>> {
    sql!(
        "DELETE FROM continuations WHERE fingerprint = $1 AND expires_at > $2
         RETURNING fingerprint, charge_id, expires_at",
        fingerprint,
        now
    )
    .optional(tx)
    .await
}
