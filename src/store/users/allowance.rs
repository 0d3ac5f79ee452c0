//! What a member whom nobody invited has made.

use crate::crypto::first_id_at;
use crate::policy::time::Time;
use crate::store::statement::sql;
use crate::store::{Conn, Result, audit};

pub async fn mark_joined_openly(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("UPDATE users SET joined_openly = TRUE WHERE id = $1", id).run(tx).await
}

pub async fn applies(conn: &mut Conn, id: &str) -> Result<bool> {
    let user = sql!("SELECT id FROM users WHERE id = $1 AND joined_openly AND role = 'member'", id);
    Ok(!user.column::<String>(conn).await?.is_empty())
}

/// Keys and grants, or consents if there are more of those: a consent keeps its client even if no grant follows.
pub async fn made_since(conn: &mut Conn, id: &str, since: Time) -> Result<i64> {
    let (credentials, consents): (i64, i64) = sql!(
        "SELECT (SELECT COUNT(*) FROM credentials WHERE user_id = $1 AND created_at > $2),
                (SELECT COUNT(*) FROM audit WHERE user_id = $1 AND id >= $3 AND event = 'consent.given')",
        id,
        since,
        first_id_at(audit::ID_PREFIX, since)
    )
    .one(conn)
    .await?;
    Ok(credentials.max(consents))
}
