//! Makes one database out of a backup and the database that it replaces. Both are SQLite files of this release,
//! attached as `backup` and `replaced`, and the result is `main`.
//!
//! The result starts as a copy of the replaced database if that knows all that the backup knows. So whatever no rule
//! here names stays as it is now, and nothing that has ended can come back by oversight.

mod clients;
mod groups;
mod history;
mod limits;
mod sealed;
mod stricter;
mod subjects;
mod summary;
pub mod tables;

use std::path::Path;

use anyhow::{Context, Result};
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Connection, FromRow, SqliteConnection};

pub use self::history::{Relation, relation};
pub use self::subjects::{BROUGHT_BACK_EVENT, DROPPED_EVENT, Named};
use super::{file_name, look_at};
use crate::policy::time::Time;

pub struct Merge {
    connection: SqliteConnection,
    now: Time,
}

/// One of the two databases that are merged.
#[derive(Clone, Copy)]
pub enum Side {
    Backup,
    Replaced,
}

impl Side {
    fn schema(self) -> &'static str {
        match self {
            Self::Backup => "backup",
            Self::Replaced => "replaced",
        }
    }
}

impl Merge {
    /// `result` is a copy of one of the other two.
    pub async fn begin(result: &Path, backup: &Path, replaced: &Path, now: Time) -> Result<Self> {
        let mut merge = Self::attach(result, backup, replaced, now).await?;
        // `back` holds the ids of the users, resources, clients, providers and credentials that come from the backup.
        merge.run("BEGIN; CREATE TEMP TABLE back (id TEXT PRIMARY KEY)").await?;
        Ok(merge)
    }

    pub async fn commit(mut self) -> Result<()> {
        // A later restore tells by the counter which database is the older.
        self.run(
            "UPDATE main.change_counter
             SET number = MAX((SELECT number FROM backup.change_counter), (SELECT number FROM replaced.change_counter));
             COMMIT",
        )
        .await?;
        Ok(self.connection.close().await?)
    }

    async fn attach(main: &Path, backup: &Path, replaced: &Path, now: Time) -> Result<Self> {
        let mut connection = look_at(main).await?;
        for (attach, file) in [("ATTACH $1 AS backup", backup), ("ATTACH $1 AS replaced", replaced)] {
            sqlx::query(attach).bind(file_name(file)?).execute(&mut connection).await?;
        }
        Ok(Self { connection, now })
    }

    /// The text is made of literals and numbers alone.
    async fn run(&mut self, statements: &str) -> Result<()> {
        let ran = sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.connection).await;
        ran.map(drop).context("cannot merge it with the database in use")
    }

    async fn all<T: for<'r> FromRow<'r, SqliteRow> + Send + Unpin>(&mut self, query: &str) -> Result<Vec<T>> {
        let rows = sqlx::query_as(AssertSqlSafe(query)).fetch_all(&mut self.connection).await;
        rows.context("cannot compare it with the database in use")
    }

    async fn number(&mut self, query: &str) -> Result<i64> {
        Ok(self.all::<(i64,)>(query).await?.first().map_or(0, |(number,)| *number))
    }
}
