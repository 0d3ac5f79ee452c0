//! Authenticator apps.

use super::statement::sql;
use super::{Conn, Result};

/// False if the user has one already.
pub async fn insert(tx: &mut Conn, user_id: &str, sealed_seed: &[u8], step: i64) -> Result<bool> {
    sql!(
        "INSERT INTO authenticators (user_id, sealed_seed, last_step) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        user_id,
        sealed_seed,
        step
    )
    .took_effect(tx)
    .await
}

pub async fn sealed_seed(conn: &mut Conn, user_id: &str) -> Result<Option<Vec<u8>>> {
    Ok(sql!("SELECT sealed_seed FROM authenticators WHERE user_id = $1", user_id).column(conn).await?.pop())
}

pub async fn delete(tx: &mut Conn, user_id: &str) -> Result<bool> {
    sql!("DELETE FROM authenticators WHERE user_id = $1", user_id).took_effect(tx).await
}

/// False if a code of this step or a later one has been used.
pub async fn use_step(tx: &mut Conn, user_id: &str, step: i64) -> Result<bool> {
    sql!("UPDATE authenticators SET last_step = $2 WHERE user_id = $1 AND last_step < $2", user_id, step)
        .took_effect(tx)
        .await
}
