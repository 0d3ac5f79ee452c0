//! What admins look up across all users: searches, counts and sums.

use super::clients::{Client, ClientOrigin};
pub use super::credentials::search::count as count_credentials;
use super::credentials::{CredentialFilter, containing};
use super::last_uses::last_use;
use super::search::{Indexed, Range};
use super::statement::sql;
use super::usage::LastFailure;
use super::users::{Role, User, fold};
use super::values::Bind;
use super::{Conn, Result, audit};
use crate::crypto::first_id_at;
use crate::crypto::secret::Fingerprint;
use crate::policy::time::Time;

pub async fn older_credential_ids(conn: &mut Conn, filter: &CredentialFilter, now: Time) -> Result<Vec<String>> {
    filter.apply(sql!("SELECT id FROM credentials WHERE created_at < $1", now), now).column(conn).await
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Calls {
    pub start: Time,
    pub allowed: i64,
    pub refused: i64,
    pub failed: i64,
}

/// The hours from `since` in which there were calls, oldest first.
pub async fn calls_by_hour(conn: &mut Conn, resource_id: Option<&str>, since: Time) -> Result<Vec<Calls>> {
    sql!(
        "SELECT hour AS start, CAST(SUM(allowed) AS BIGINT) AS allowed, CAST(SUM(refused) AS BIGINT) AS refused,
                CAST(SUM(failed) AS BIGINT) AS failed
         FROM usage_totals WHERE hour >= $1",
        since
    )
    .and("resource_id = ?", resource_id)
    .then("GROUP BY hour ORDER BY hour")
    .all(conn)
    .await
}

/// A token is all that is seen of a server that verifies JWTs, so it counts. An hour with failures needs an upstream's
/// answer too.
pub async fn any_call_went_through(conn: &mut Conn) -> Result<bool> {
    let hours = sql!(
        "SELECT hour FROM usage_totals
         WHERE allowed + others_allowed > 0 AND (failed + others_failed = 0 OR last_answered_at IS NOT NULL) LIMIT 1"
    );
    Ok(!hours.column::<Time>(conn).await?.is_empty())
}

#[derive(sqlx::FromRow)]
pub struct FailingHour {
    pub resource_id: String,
    pub failed: i64,
    #[sqlx(flatten)]
    pub last: LastFailure,
}

/// The hours from `since` after whose last failure the upstream has not answered, the latest first.
pub async fn failing_hours(conn: &mut Conn, since: Time) -> Result<Vec<FailingHour>> {
    sql!(
        "SELECT resource_id, failed + others_failed AS failed, fault, cause, last_failed_at FROM usage_totals AS failing
         WHERE hour >= $1 AND last_failed_at IS NOT NULL AND NOT EXISTS (
             SELECT 1 FROM usage_totals AS later WHERE later.hour >= failing.hour
             AND later.resource_id = failing.resource_id AND later.last_answered_at > failing.last_failed_at)
         ORDER BY last_failed_at DESC",
        since
    )
    .all(conn)
    .await
}

/// The latest grant that a client got from one address.
#[derive(sqlx::FromRow)]
pub struct Connection {
    pub client_id: String,
    pub client_name: String,
    pub address: Option<String>,
    pub at: Time,
}

pub async fn connections(conn: &mut Conn, since: Time) -> Result<Vec<Connection>> {
    sql!(
        "SELECT client_id, clients.name AS client_name, address, MAX(at) AS at
         FROM audit JOIN clients ON clients.id = client_id
         WHERE event = 'grant.created' AND actor || '' = '(client)' AND audit.id >= $1
         GROUP BY client_id, clients.name, address",
        first_id_at(audit::ID_PREFIX, since)
    )
    .all(conn)
    .await
}

/// Whether one of a user's or a client's newest credentials has been used after `time`, or is a grant that a person has
/// given since. Older ones are not read, since a page asks this for each of many failures.
pub async fn any_used_after(conn: &mut Conn, holder: &CredentialFilter, time: Time) -> Result<bool> {
    const NEWEST: i64 = 1_000;
    let (column, id) =
        if holder.user_id.is_some() { ("user_id", &holder.user_id) } else { ("client_id", &holder.client_id) };
    let index = Indexed::OneOf(column, Vec::from_iter(id.clone()));
    for prefix in ["grt", "key"] {
        let theirs =
            Range::of(prefix).apply(index.by_index(sql!("SELECT id FROM (SELECT * FROM credentials WHERE TRUE")));
        let used = index
            .newest_first(theirs)
            .with("LIMIT ?) AS credentials", NEWEST)
            .then(concat!("WHERE (", last_use!()))
            .with("> ? OR (kind = 'grant' AND expires_at IS NOT NULL AND created_at > ?))", time);
        if !holder.apply(used, time).then("LIMIT 1").column::<String>(conn).await?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Clone, Debug, Default)]
pub struct UserFilter {
    pub id: Option<String>,
    /// Part of a name or an e-mail address.
    pub text: Option<String>,
    pub role: Option<Role>,
    pub disabled: Option<bool>,
}

/// A user with how far they are from signing in.
#[derive(sqlx::FromRow)]
pub struct ListedUser {
    #[sqlx(flatten)]
    pub user: User,
    /// When the link to choose a password runs out, if one is waiting.
    pub link_expires_at: Option<Time>,
}

/// By name, beginning after the name `after`.
pub async fn users(
    conn: &mut Conn,
    filter: &UserFilter,
    after: Option<&str>,
    limit: i64,
    now: Time,
) -> Result<Vec<ListedUser>> {
    sql!(
        "SELECT (SELECT MAX(expires_at) FROM links WHERE user_id = users.id AND expires_at > $1) AS link_expires_at,",
        now
    )
    .then(super::users::COLUMNS)
    .then("FROM users WHERE TRUE")
    .and("id = ?", filter.id.as_ref())
    .and("(folded_name LIKE ? ESCAPE '!' OR folded_email LIKE ? ESCAPE '!')", filter.text.as_deref().map(containing))
    .and("role = ?", filter.role)
    .and("disabled = ?", filter.disabled)
    .and("folded_name > ?", after.map(fold))
    .with("ORDER BY folded_name LIMIT ?", limit)
    .all(conn)
    .await
}

/// Clients with `text` in their name or id, by descending id, beginning after the id `after`.
pub async fn clients(
    conn: &mut Conn,
    text: Option<&str>,
    origin: Option<ClientOrigin>,
    after: Option<&str>,
    limit: i64,
) -> Result<Vec<Client>> {
    sql!("SELECT * FROM clients WHERE TRUE")
        .and("(folded_name LIKE ? ESCAPE '!' OR LOWER(id) LIKE ? ESCAPE '!')", text.map(containing))
        .and("origin = ?", origin)
        .and("id < ?", after)
        .with("ORDER BY id DESC LIMIT ?", limit)
        .all(conn)
        .await
}

/// The client or the resource that has a secret.
#[derive(sqlx::FromRow)]
pub struct SecretHolder {
    pub client_id: Option<String>,
    pub resource_id: Option<String>,
}

pub async fn secret_holder(conn: &mut Conn, fingerprint: Fingerprint, now: Time) -> Result<Option<SecretHolder>> {
    sql!(
        "SELECT client_id, resource_id FROM secrets WHERE fingerprint = $1 AND (expires_at IS NULL OR expires_at > $2)",
        fingerprint,
        now
    )
    .optional(conn)
    .await
}

/// The id and name of each user, credential, client or resource among `ids` that still exists.
pub async fn names(conn: &mut Conn, ids: &[&str]) -> Result<Vec<(String, String)>> {
    let mut names = Vec::new();
    if !ids.is_empty() {
        for select in [
            "SELECT id, name FROM users WHERE id IN",
            "SELECT id, name FROM credentials WHERE id IN",
            "SELECT id, name FROM clients WHERE id IN",
            "SELECT id, name FROM resources WHERE id IN",
        ] {
            names.extend(sql!(select).tuples([ids.iter().map(Bind::arg).collect()]).all(conn).await?);
        }
    }
    Ok(names)
}
