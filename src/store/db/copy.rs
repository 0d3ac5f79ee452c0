//! Copies a whole database between a SQLite file and PostgreSQL. Tables and columns come from the file's schema, so
//! none can be forgotten.

pub mod place;
mod rows;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, SqliteConnection};

pub use self::rows::schema;
use self::rows::{Table, quoted};
use super::postgres::{Claimed, commit, is_true, run};
use super::sqlite::look_at;
use super::sqlite::mark::Mark;
use super::{Db, Location, MIGRATIONS, Sharing, bound, explain_migration, from_newer_release, postgres};
use crate::store::values::Arg;

/// How many rows each table has.
pub type Counts = BTreeMap<String, u64>;

/// A PostgreSQL database as a whole. It is claimed for as long as this lasts, and opening it migrates nothing.
pub struct Postgres(Box<Claimed>);

impl Postgres {
    pub async fn connect(location: &Location, sharing: Sharing) -> Result<Self> {
        let Location::Postgres(address) = location else {
            bail!("a copy goes from SQLite to a URL that begins with postgres:// or postgresql://");
        };
        Ok(Self(Box::new(postgres::connect(address, sharing).await?)))
    }

    /// Whether a valetkey has used it.
    pub async fn is_used(&mut self) -> Result<bool> {
        if !self.tables().await?.iter().any(|table| table == "instance") {
            return Ok(false);
        }
        let used = "SELECT EXISTS (SELECT FROM instance WHERE sealed_mac_key IS NOT NULL)";
        Ok(is_true(&mut self.0.connection, used).await?)
    }

    /// Whether it was loaded from a dump, and has not been opened since.
    pub async fn has_moved(&mut self) -> Result<bool> {
        Ok(is_true(&mut self.0.connection, format!("SELECT ({}) IS TRUE", place::HAS_MOVED)).await?)
    }

    /// Writes one moment of it, while others may be writing, to an empty file that gets the same migrations.
    pub async fn snapshot(&mut self, to: &Path) -> Result<()> {
        let mut source = self.0.connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let newest = "SELECT MAX(version) FROM _sqlx_migrations";
        let newest: i64 = sqlx::query_scalar(newest).fetch_one(&mut *source).await?;
        if !MIGRATIONS.version_exists(newest) {
            return Err(from_newer_release(newest));
        }
        let mut file = look_at(to).await?;
        let written = fill_file(&mut source, &mut file, newest).await;
        file.close().await?;
        source.rollback().await?;
        written
    }

    /// Replaces every row with those of a file that is fully migrated. It is one transaction.
    pub async fn load(&mut self, from: &Path) -> Result<()> {
        let mut file = look_at(from).await?;
        let mut tx = self.0.connection.begin().await?;
        let filled = fill_postgres(&mut file, &mut tx).await;
        file.close().await?;
        filled?;
        Ok(commit(tx, self.0.claim.as_deref()).await?)
    }

    /// Takes over from a SQLite database, which is marked as copied. A failure leaves this one empty.
    pub async fn take_over(&mut self, source: &Db) -> Result<Counts> {
        let Db::Sqlite(pools, _) = source else { bail!("the source is not SQLite") };
        if let Some(table) = self.tables().await?.first() {
            bail!("the target is not empty: it has the table {table:?}; create a new database for the copy");
        }
        let mut source = pools.writers.acquire().await?;
        let mut tx = self.0.connection.begin().await?;
        let counts = fill_postgres(&mut source, &mut tx).await?;
        // Before the commit, so that no crash leaves two databases that both serve.
        sqlx::query(Mark::Copied.statement()).execute(&mut *source).await.context("cannot mark the file as copied")?;
        commit(tx, self.0.claim.as_deref())
            .await
            .context("the copy may be missing; if the target is empty, run `valetkey db reclaim`")?;
        Ok(counts)
    }

    pub async fn close(self) {
        self.0.close().await;
    }

    async fn tables(&mut self) -> Result<Vec<String>> {
        let tables =
            "SELECT CAST(tablename AS TEXT) FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1 DESC";
        let rows = sqlx::raw_sql(tables).fetch_all(&mut self.0.connection).await?;
        Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }
}

async fn fill_postgres(source: &mut SqliteConnection, tx: &mut PgConnection) -> Result<Counts> {
    explain_migration(MIGRATIONS.run_direct(None, &mut *tx, false).await)?;
    // Without its foreign keys, rows can come in any order. Adding them again checks every one.
    let foreign_keys: Vec<(String, String)> = sqlx::query_as(
        "SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', CAST(conrelid AS regclass), conname),
                format('ALTER TABLE %s ADD CONSTRAINT %I %s', CAST(conrelid AS regclass), conname,
                       pg_get_constraintdef(pg_constraint.oid))
         FROM pg_constraint JOIN pg_namespace ON pg_namespace.oid = connamespace
         WHERE contype = 'f' AND nspname = current_schema()",
    )
    .fetch_all(&mut *tx)
    .await?;
    let (drops, mut finish): (Vec<_>, Vec<_>) = foreign_keys.into_iter().unzip();
    run(tx, drops.join(";")).await?;
    let mut counts = Counts::new();
    for (name, columns) in schema(source).await? {
        let table = Table { name: &name, columns: &columns };
        run(tx, table.delete()).await?;
        let rows = sqlx::query(AssertSqlSafe(table.select())).fetch(&mut *source);
        let copied = table.copy(rows, async |insert| Ok(bound!(insert).execute(&mut *tx).await?.rows_affected()));
        counts.insert(name.clone(), copied.await?);
        finish.push(format!("ANALYZE {}", quoted(&name)));
    }
    finish.push(place::SETTLE.into());
    run(tx, finish.join(";")).await?;
    Ok(counts)
}

async fn fill_file(source: &mut PgConnection, file: &mut SqliteConnection, migration: i64) -> Result<()> {
    explain_migration(MIGRATIONS.run_direct(Some(migration), &mut *file, false).await)?;
    sqlx::query("PRAGMA foreign_keys = OFF").execute(&mut *file).await?;
    let mut tx = file.begin().await?;
    for (name, columns) in schema(&mut tx).await? {
        let table = Table { name: &name, columns: &columns };
        sqlx::query(AssertSqlSafe(table.delete())).execute(&mut *tx).await?;
        let rows = sqlx::query(AssertSqlSafe(table.select())).fetch(&mut *source);
        table.copy(rows, async |insert| Ok(bound!(insert).execute(&mut *tx).await?.rows_affected())).await?;
    }
    Ok(tx.commit().await?)
}
