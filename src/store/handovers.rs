//! Values that one request leaves for another.

use super::statement::sql;
use super::{Conn, Result};
use crate::policy::time::Time;

/// With no value, it waits to be filled.
pub async fn insert(tx: &mut Conn, id: &str, sealed: Option<&[u8]>, expires_at: Time) -> Result<()> {
    let insert =
        sql!("INSERT INTO handovers (id, sealed_value, expires_at) VALUES ($1, $2, $3)", id, sealed, expires_at);
    insert.then("ON CONFLICT DO NOTHING").run(tx).await
}

/// False unless it was waiting.
pub async fn fill(tx: &mut Conn, id: &str, sealed: &[u8]) -> Result<bool> {
    sql!("UPDATE handovers SET sealed_value = $2 WHERE id = $1 AND sealed_value IS NULL", id, sealed)
        .took_effect(tx)
        .await
}

/// `None` if there is none, and otherwise whether it has its value.
pub async fn is_filled(conn: &mut Conn, id: &str, now: Time) -> Result<Option<bool>> {
    let query = sql!("SELECT sealed_value IS NOT NULL FROM handovers WHERE id = $1 AND expires_at > $2", id, now);
    Ok(query.column(conn).await?.pop())
}

pub async fn take(tx: &mut Conn, id: &str, now: Time) -> Result<Option<Vec<u8>>> {
    let taken = sql!("DELETE FROM handovers WHERE id = $1 AND expires_at > $2 RETURNING sealed_value", id, now);
    Ok(taken.column::<Option<Vec<u8>>>(tx).await?.pop().flatten())
}
