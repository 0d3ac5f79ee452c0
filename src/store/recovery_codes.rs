//! The codes that stand in for a lost authenticator app or passkey.

use super::statement::sql;
use super::values::Bind;
use super::{Conn, Result};

pub async fn replace(tx: &mut Conn, user_id: &str, tags: &[[u8; 32]]) -> Result<()> {
    delete_all(tx, user_id).await?;
    let rows = tags.iter().map(|tag| vec![user_id.arg(), tag.as_slice().arg()]);
    sql!("INSERT INTO recovery_codes (user_id, tag) VALUES").tuples(rows).run(tx).await
}

pub async fn take(tx: &mut Conn, user_id: &str, tag: &[u8]) -> Result<bool> {
    sql!("DELETE FROM recovery_codes WHERE user_id = $1 AND tag = $2", user_id, tag).took_effect(tx).await
}

pub async fn count(conn: &mut Conn, user_id: &str) -> Result<i64> {
    let (count,) = sql!("SELECT COUNT(*) FROM recovery_codes WHERE user_id = $1", user_id).one(conn).await?;
    Ok(count)
}

pub async fn delete_all(tx: &mut Conn, user_id: &str) -> Result<()> {
    sql!("DELETE FROM recovery_codes WHERE user_id = $1", user_id).run(tx).await
}
