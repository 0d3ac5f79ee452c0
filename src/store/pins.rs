//! The pinned definitions of upstreams' tools.

use super::statement::sql;
use super::values::Bind;
use super::{Conn, Json, Result};
use crate::policy::definition::Pin;

/// A list of more names is read by its account alone.
const MAX_NAMED: usize = 64;

#[derive(Clone, sqlx::FromRow)]
pub struct PinRow {
    pub name: String,
    /// Whose own connection it is for. `None` is for all who have none.
    pub user_id: Option<String>,
    pub pin: Json<Pin>,
}

/// The digests of one pin's definitions.
#[derive(sqlx::FromRow)]
pub struct Digests {
    pub name: String,
    pub reviewed: Option<String>,
    pub proposed: Option<String>,
}

/// At least those of `names`, or with `None` all.
pub async fn of_account(
    conn: &mut Conn,
    resource_id: &str,
    user_id: Option<&str>,
    names: Option<&[&str]>,
) -> Result<Vec<PinRow>> {
    let account = user_id.unwrap_or_default();
    let select =
        sql!("SELECT name, user_id, pin FROM pins WHERE resource_id = $1 AND account = $2", resource_id, account);
    match names.filter(|names| names.len() <= MAX_NAMED) {
        Some([]) => Ok(Vec::new()),
        Some(names) => select.then("AND name IN").tuples([names.iter().map(Bind::arg).collect()]).all(conn).await,
        None => select.all(conn).await,
    }
}

pub async fn awaiting_review(conn: &mut Conn, resource_id: &str) -> Result<Vec<PinRow>> {
    sql!(
        "SELECT name, user_id, pin FROM pins WHERE resource_id = $1 AND awaits_review ORDER BY name, account",
        resource_id
    )
    .all(conn)
    .await
}

/// The id of the resource and the name, once for each tool that has such a pin.
pub async fn names_awaiting_review(conn: &mut Conn) -> Result<Vec<(String, String)>> {
    sql!("SELECT DISTINCT resource_id, name FROM pins WHERE awaits_review").all(conn).await
}

/// One for each name: the shared one if there is one.
pub async fn samples(conn: &mut Conn, resource_id: &str) -> Result<Vec<PinRow>> {
    sql!(
        "SELECT name, user_id, pin FROM pins WHERE resource_id = $1
         AND (account, name) IN (SELECT MIN(account), name FROM pins WHERE resource_id = $1 GROUP BY name)",
        resource_id
    )
    .all(conn)
    .await
}

pub async fn digests_of_others(conn: &mut Conn, resource_id: &str, user_id: Option<&str>) -> Result<Vec<Digests>> {
    let account = user_id.unwrap_or_default();
    sql!(
        "SELECT DISTINCT name, reviewed, proposed FROM pins WHERE resource_id = $1 AND account <> $2",
        resource_id,
        account
    )
    .all(conn)
    .await
}

/// Of all the pins of one account, in characters.
pub async fn size(conn: &mut Conn, resource_id: &str, user_id: Option<&str>) -> Result<usize> {
    let account = user_id.unwrap_or_default();
    let sum = sql!(
        "SELECT COALESCE(SUM(LENGTH(pin)), 0) FROM pins WHERE resource_id = $1 AND account = $2",
        resource_id,
        account
    );
    Ok(sum.column::<i64>(conn).await?.into_iter().sum::<i64>().try_into().unwrap_or(usize::MAX))
}

pub async fn save(tx: &mut Conn, resource_id: &str, row: &PinRow, digests: Digests) -> Result<()> {
    sql!(
        "INSERT INTO pins (resource_id, account, name, user_id, pin, reviewed, proposed, awaits_review)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
         ON CONFLICT (resource_id, account, name) DO UPDATE SET pin = $5, reviewed = $6, proposed = $7, awaits_review = $8",
        resource_id,
        row.user_id.as_deref().unwrap_or_default(),
        row.name,
        row.user_id,
        row.pin,
        digests.reviewed,
        digests.proposed,
        row.pin.awaits_review()
    )
    .run(tx)
    .await
}

/// For every account.
pub async fn delete(tx: &mut Conn, resource_id: &str, name: &str) -> Result<()> {
    sql!("DELETE FROM pins WHERE resource_id = $1 AND name = $2", resource_id, name).run(tx).await
}
