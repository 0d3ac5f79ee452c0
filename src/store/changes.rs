//! The log from which every node learns what to evict.

use serde::{Deserialize, Serialize};

use super::statement::sql;
use super::{Conn, Json, Result};

/// A node that is further behind than this drops its whole cache.
pub const KEPT: i64 = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Credential(String),
    User(String),
    Client(String),
    /// Every one of the three above.
    AllCredentialsUsersAndClients,
    Resource(String),
    Settings,
    SigningKeys,
    Everything,
}

#[derive(Clone, sqlx::FromRow)]
pub struct Entry {
    pub number: i64,
    pub tag: Option<Vec<u8>>,
    evicts: String,
}

impl Entry {
    /// A newer release may log a subject that this one does not know.
    pub fn subjects(&self) -> Vec<Subject> {
        serde_json::from_str(&self.evicts).unwrap_or_else(|_| vec![Subject::Everything])
    }
}

/// The last write of a transaction: the counter stays locked until the commit.
pub async fn append(tx: &mut Conn, subjects: &[Subject], tag: &[u8]) -> Result<()> {
    let (number,): (i64,) = sql!("UPDATE change_counter SET number = number + 1 RETURNING number").one(tx).await?;
    sql!("INSERT INTO changes (number, tag, evicts) VALUES ($1, $2, $3)", number, tag, Json(subjects)).run(tx).await?;
    sql!("DELETE FROM changes WHERE number <= $1", number - KEPT).run(tx).await
}

/// The entry `number` and all after it, in one snapshot. The last is always the counter's entry, even
/// if a restored database has a counter below `number`.
pub async fn since(conn: &mut Conn, number: i64) -> Result<Vec<Entry>> {
    sql!(
        "SELECT number, tag, evicts FROM changes
         WHERE number >= (SELECT CASE WHEN number < $1 THEN number ELSE $1 END FROM change_counter)
         ORDER BY number",
        number
    )
    .all(conn)
    .await
}
