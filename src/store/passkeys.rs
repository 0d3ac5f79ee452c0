//! The public halves of people's passkeys.

use super::statement::sql;
use super::{Conn, Result};
use crate::policy::time::Time;

#[derive(Clone, sqlx::FromRow)]
pub struct Passkey {
    pub id: String,
    pub user_id: String,
    pub name: String,
    /// The host that it was made for.
    pub rp_id: String,
    pub credential_id: Vec<u8>,
    pub credential: String,
    /// It is older than the setting `passkey_above`, or was added with one that is.
    pub may_lift_rule: bool,
    pub created_at: Time,
    pub last_used_at: Option<Time>,
}

/// False if somebody has this credential already.
pub async fn insert(tx: &mut Conn, passkey: &Passkey) -> Result<bool> {
    sql!(
        "INSERT INTO passkeys (id, user_id, name, rp_id, credential_id, credential, may_lift_rule, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
        passkey.id,
        passkey.user_id,
        passkey.name,
        passkey.rp_id,
        passkey.credential_id.as_slice(),
        passkey.credential,
        passkey.may_lift_rule,
        passkey.created_at
    )
    .took_effect(tx)
    .await
}

/// Oldest first.
pub async fn of_user(conn: &mut Conn, user_id: &str) -> Result<Vec<Passkey>> {
    sql!("SELECT * FROM passkeys WHERE user_id = $1 ORDER BY id", user_id).all(conn).await
}

pub async fn find(conn: &mut Conn, rp_id: &str, credential_id: &[u8]) -> Result<Option<Passkey>> {
    sql!("SELECT * FROM passkeys WHERE credential_id = $1 AND rp_id = $2", credential_id, rp_id).optional(conn).await
}

pub async fn any_for(conn: &mut Conn, rp_id: &str) -> Result<bool> {
    Ok(!sql!("SELECT id FROM passkeys WHERE rp_id = $1 LIMIT 1", rp_id).column::<String>(conn).await?.is_empty())
}

pub async fn count_for(conn: &mut Conn, rp_id: &str) -> Result<i64> {
    Ok(sql!("SELECT COUNT(*) FROM passkeys WHERE rp_id = $1", rp_id).one::<(i64,)>(conn).await?.0)
}

/// The ids of the users who could not give a second step if the host changed.
pub async fn stranded_by_move(conn: &mut Conn, from: &str, to: &str) -> Result<Vec<String>> {
    sql!(
        "SELECT user_id FROM passkeys WHERE rp_id = $1
         EXCEPT SELECT user_id FROM passkeys WHERE rp_id = $2
         EXCEPT SELECT user_id FROM authenticators
         EXCEPT SELECT user_id FROM recovery_codes",
        from,
        to
    )
    .column(conn)
    .await
}

/// Stores its new counter. False if it has been removed, or its counter has moved, since it was read.
pub async fn note_use(tx: &mut Conn, read: &Passkey, credential: &str, now: Time) -> Result<bool> {
    sql!(
        "UPDATE passkeys SET credential = $3, last_used_at = $4 WHERE id = $1 AND credential = $2",
        read.id,
        read.credential,
        credential,
        now
    )
    .took_effect(tx)
    .await
}

pub async fn rename(tx: &mut Conn, id: &str, name: &str) -> Result<()> {
    sql!("UPDATE passkeys SET name = $2 WHERE id = $1", id, name).run(tx).await
}

pub async fn let_all_lift_rule(tx: &mut Conn) -> Result<()> {
    sql!("UPDATE passkeys SET may_lift_rule = TRUE WHERE NOT may_lift_rule").run(tx).await
}

pub async fn delete(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("DELETE FROM passkeys WHERE id = $1", id).run(tx).await
}

pub async fn delete_all(tx: &mut Conn, user_id: &str) -> Result<()> {
    sql!("DELETE FROM passkeys WHERE user_id = $1", user_id).run(tx).await
}
