//! What people have agreed to tell the clients that they sign in to, and the tokens with which those ask.

use super::statement::sql;
use super::{Conn, Json, Result};
use crate::policy::openid::IdentityScopes;
use crate::policy::time::Time;

#[derive(sqlx::FromRow)]
pub struct Disclosure {
    pub client_id: String,
    pub client_name: String,
    pub scopes: Json<IdentityScopes>,
    /// Where the answer went when the person agreed.
    pub redirect_uri: String,
    pub last_used_at: Time,
    pub expires_at: Time,
}

pub async fn save(tx: &mut Conn, user_id: &str, disclosure: &Disclosure) -> Result<()> {
    sql!(
        "INSERT INTO disclosures (user_id, client_id, scopes, redirect_uri, last_used_at, expires_at)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (user_id, client_id)
         DO UPDATE SET scopes = $3, redirect_uri = $4, last_used_at = $5, expires_at = $6",
        user_id,
        disclosure.client_id,
        disclosure.scopes,
        disclosure.redirect_uri,
        disclosure.last_used_at,
        disclosure.expires_at
    )
    .run(tx)
    .await
}

/// To one client or to all, the last used first.
pub async fn of_user(conn: &mut Conn, user_id: &str, client_id: Option<&str>, now: Time) -> Result<Vec<Disclosure>> {
    sql!(
        "SELECT client_id, clients.name AS client_name, scopes, redirect_uri, last_used_at, expires_at
         FROM disclosures JOIN clients ON clients.id = client_id WHERE user_id = $1 AND expires_at > $2",
        user_id,
        now
    )
    .and("client_id = ?", client_id)
    .then("ORDER BY last_used_at DESC")
    .all(conn)
    .await
}

/// Whether it is there. It then stays until the commit, so that its withdrawal finds whatever this adds.
pub async fn lock(tx: &mut Conn, user_id: &str, client_id: &str) -> Result<bool> {
    let select = sql!("SELECT client_id FROM disclosures WHERE user_id = $1 AND client_id = $2", user_id, client_id);
    Ok(!select.then(tx.row_lock()).column::<String>(tx).await?.is_empty())
}

/// With their tokens.
pub async fn delete(tx: &mut Conn, user_id: Option<&str>, client_id: Option<&str>) -> Result<()> {
    for delete in ["DELETE FROM disclosures WHERE TRUE", "DELETE FROM userinfo_tokens WHERE TRUE"] {
        sql!(delete).and("user_id = ?", user_id).and("client_id = ?", client_id).run(tx).await?;
    }
    Ok(())
}

pub async fn insert_token(
    tx: &mut Conn,
    id: &str,
    user_id: &str,
    client_id: &str,
    session_id: &str,
    expires_at: Time,
) -> Result<()> {
    sql!(
        "INSERT INTO userinfo_tokens (id, user_id, client_id, session_id, expires_at) VALUES ($1, $2, $3, $4, $5)",
        id,
        user_id,
        client_id,
        session_id,
        expires_at
    )
    .run(tx)
    .await
}

pub async fn is_live_token(conn: &mut Conn, id: &str, now: Time) -> Result<bool> {
    let select = sql!(
        "SELECT token.id FROM userinfo_tokens AS token JOIN sessions ON sessions.id = token.session_id
         WHERE token.id = $1 AND token.expires_at > $2 AND sessions.expires_at > $2",
        id,
        now
    );
    Ok(!select.column::<String>(conn).await?.is_empty())
}

pub async fn delete_token(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("DELETE FROM userinfo_tokens WHERE id = $1", id).run(tx).await
}

/// Whether anybody has agreed to sign in to the client at this address.
pub async fn any_at(conn: &mut Conn, client_id: &str, redirect_uri: &str, now: Time) -> Result<bool> {
    let select = sql!(
        "SELECT user_id FROM disclosures WHERE client_id = $1 AND redirect_uri = $2 AND expires_at > $3 LIMIT 1",
        client_id,
        redirect_uri,
        now
    );
    Ok(!select.column::<String>(conn).await?.is_empty())
}
