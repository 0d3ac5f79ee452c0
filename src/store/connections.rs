//! Users' own credentials for upstreams.

use serde::{Deserialize, Serialize};

use super::statement::sql;
use super::{Conn, Result};
use crate::policy::time::Time;

/// What a resource asks of each user.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum ConnectionKind {
    Variables(Vec<String>),
    Headers(Vec<String>),
    /// With the scope that the operator chose, if the server's own choice will not do.
    #[serde(rename = "oauth")]
    OAuth(Option<String>),
}

#[derive(Clone, sqlx::FromRow)]
pub struct Connection {
    pub id: String,
    pub resource_id: String,
    /// `None` for the account that everybody shares.
    pub user_id: Option<String>,
    pub(crate) sealed_secret: Vec<u8>,
    pub created_at: Time,
    pub(crate) refreshing_until: Option<Time>,
    /// The upstream's authorization server has said that its grant is over.
    pub has_ended: bool,
}

pub fn id_of(resource_id: &str, user_id: Option<&str>) -> String {
    format!("{resource_id}.{}", user_id.unwrap_or("shared"))
}

pub fn place(id: &str) -> String {
    format!("connection {id}")
}

pub async fn by_id(conn: &mut Conn, id: &str) -> Result<Option<Connection>> {
    sql!("SELECT * FROM connections WHERE id = $1", id).optional(conn).await
}

pub async fn of_user(conn: &mut Conn, user_id: &str) -> Result<Vec<Connection>> {
    sql!("SELECT * FROM connections WHERE user_id = $1", user_id).all(conn).await
}

pub async fn shared(conn: &mut Conn) -> Result<Vec<Connection>> {
    sql!("SELECT * FROM connections WHERE user_id IS NULL").all(conn).await
}

pub async fn save(tx: &mut Conn, connection: &Connection) -> Result<()> {
    sql!(
        "INSERT INTO connections (id, resource_id, user_id, sealed_secret, created_at, has_ended)
         VALUES ($1, $2, $3, $4, $5, $6)
         ON CONFLICT (id) DO UPDATE SET sealed_secret = $4, created_at = $5, has_ended = $6, refreshing_until = NULL",
        connection.id,
        connection.resource_id,
        connection.user_id,
        connection.sealed_secret,
        connection.created_at,
        connection.has_ended
    )
    .run(tx)
    .await
}

/// With `created_at`, only if it has not been replaced since.
pub async fn delete(tx: &mut Conn, id: &str, created_at: Option<Time>) -> Result<Option<Connection>> {
    sql!("DELETE FROM connections WHERE id = $1", id)
        .and("created_at = ?", created_at)
        .then("RETURNING *")
        .optional(tx)
        .await
}

/// False if it has got another secret meanwhile.
pub async fn mark_ended(tx: &mut Conn, known: &Connection) -> Result<bool> {
    sql!(
        "UPDATE connections SET has_ended = TRUE, refreshing_until = NULL WHERE id = $1 AND sealed_secret = $2",
        known.id,
        known.sealed_secret
    )
    .took_effect(tx)
    .await
}

pub async fn count_at(conn: &mut Conn, resource_id: &str) -> Result<i64> {
    let query = sql!("SELECT COUNT(*) FROM connections WHERE resource_id = $1", resource_id);
    Ok(query.column(conn).await?.pop().unwrap_or_default())
}

/// Returns how many there were.
pub async fn delete_all_at(tx: &mut Conn, resource_id: &str) -> Result<u64> {
    sql!("DELETE FROM connections WHERE resource_id = $1", resource_id).count(tx).await
}

/// False if another node is refreshing it, or has done so.
pub async fn begin_refresh(tx: &mut Conn, known: &Connection, now: Time, until: Time) -> Result<bool> {
    sql!(
        "UPDATE connections SET refreshing_until = $4
         WHERE id = $1 AND sealed_secret = $2 AND (refreshing_until IS NULL OR refreshing_until <= $3)",
        known.id,
        known.sealed_secret,
        now,
        until
    )
    .took_effect(tx)
    .await
}

/// Does nothing if the connection has been replaced meanwhile.
pub async fn end_refresh(tx: &mut Conn, known: &Connection, sealed: &[u8]) -> Result<()> {
    sql!(
        "UPDATE connections SET sealed_secret = $3, refreshing_until = NULL WHERE id = $1 AND sealed_secret = $2",
        known.id,
        known.sealed_secret,
        sealed
    )
    .run(tx)
    .await
}

pub async fn last_client(conn: &mut Conn, resource_id: &str) -> Result<Option<Vec<u8>>> {
    let query = sql!("SELECT sealed_last_client FROM resources WHERE id = $1", resource_id);
    Ok(query.column::<Option<Vec<u8>>>(conn).await?.pop().flatten())
}

/// Where the operator gave a client, the last one stays: it says at which issuer that client is at home.
pub async fn forget_registrations(tx: &mut Conn, resource_id: Option<&str>) -> Result<()> {
    sql!("UPDATE resources SET sealed_last_client = NULL WHERE sealed_oauth_client IS NULL")
        .and("id = ?", resource_id)
        .run(tx)
        .await
}

pub async fn set_last_client(tx: &mut Conn, resource_id: &str, sealed: Option<&[u8]>) -> Result<()> {
    sql!("UPDATE resources SET sealed_last_client = $2 WHERE id = $1", resource_id, sealed).run(tx).await
}
