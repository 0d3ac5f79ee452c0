//! The one module that knows that there are two databases.

pub mod copy;
pub mod group;
mod postgres;
pub mod sqlite;
pub mod suspension;
mod watchdog;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::BoxFuture;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::postgres::PgRow;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, FromRow, PgPool, Postgres, Sqlite, SqlitePool, Transaction};

use self::postgres::Server;
use self::sqlite::Claim;
use self::suspension::debug_assert_not_suspendable;
use super::statement::Statement;
use super::values::Arg;
use super::{Result, StoreError};

static MIGRATIONS: Migrator = sqlx::migrate!();

const WRITER_TIMEOUT: Duration = Duration::from_secs(20);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub enum Location {
    Sqlite(Box<SqliteConnectOptions>),
    Postgres(Box<postgres::Address>),
}

/// Whether other processes may have the database open meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    WithOthers,
    Alone,
}

#[derive(Clone)]
pub enum Db {
    Sqlite(Pools<SqlitePool>, Arc<Claim>),
    Postgres(Pools<PgPool>, Arc<Server>),
}

/// Apart, so that neither writers who wait for a row nor a flood of pages hold what checks read with.
#[derive(Clone)]
pub struct Pools<P> {
    checks: P,
    readers: P,
    writers: P,
}

/// Where statements run: a pool, which holds no connection between them, or a transaction.
pub enum Conn {
    SqlitePool(SqlitePool),
    SqliteTransaction(Transaction<'static, Sqlite>),
    SqliteMember(group::Member),
    PostgresPool(PgPool, Arc<Server>),
    PostgresTransaction(Transaction<'static, Postgres>, Arc<Server>),
}

/// What a row can be read into, from either database.
pub trait Record: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> {}
impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow>> Record for T {}

pub enum Rows {
    Sqlite(Vec<SqliteRow>),
    Postgres(Vec<PgRow>),
}

impl Location {
    /// `url`, or else `valetkey.db` in the data folder.
    pub fn of(url: Option<&str>, data_dir: &Path) -> anyhow::Result<Self> {
        url.map_or_else(
            || Ok(Self::file(&data_dir.join("valetkey.db"))),
            |url| Self::parse(url).context("--database-url"),
        )
    }

    pub fn file(path: &Path) -> Self {
        Self::Sqlite(Box::new(SqliteConnectOptions::new().filename(path)))
    }

    /// No error repeats the URL, which can hold a password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        let url = url.trim();
        if url.contains(":memory:") || url.contains("mode=memory") {
            bail!("an in-memory database cannot be shared with the commands; name a file");
        }
        match url.split(':').next() {
            Some("sqlite") => Ok(Self::Sqlite(Box::new(url.parse()?))),
            Some("postgres" | "postgresql") => Ok(Self::Postgres(Box::new(postgres::Address::parse(url)?))),
            _ => bail!("it must begin with sqlite:, postgres:// or postgresql://"),
        }
    }

    /// Lets the system's authorities and these vouch for a PostgreSQL server.
    pub fn trusting(self, extra_roots_pem: Option<&[u8]>) -> Self {
        match self {
            Self::Postgres(address) => Self::Postgres(Box::new(address.trusting(extra_roots_pem))),
            Self::Sqlite(_) => self,
        }
    }

    /// A SQLite database's file, with links followed as SQLite follows them.
    pub fn path(&self) -> Option<PathBuf> {
        match self {
            Self::Sqlite(options) => Some(sqlite::real_path(options)),
            Self::Postgres(_) => None,
        }
    }
}

impl Db {
    #[cfg(test)]
    pub async fn open(url: Option<&str>, data_dir: &Path) -> anyhow::Result<Self> {
        Self::open_at(Location::of(url, data_dir)?, Sharing::WithOthers).await
    }

    /// Opens and migrates the database.
    pub async fn open_at(location: Location, sharing: Sharing) -> anyhow::Result<Self> {
        match location {
            Location::Sqlite(options) => sqlite::open(*options, sharing).await,
            Location::Postgres(address) => postgres::open(*address, sharing).await,
        }
    }

    /// Whether the database is a file on this machine, beside which a master key may be kept.
    pub fn is_local(&self) -> bool {
        matches!(self, Self::Sqlite(..))
    }

    /// The same database, whose readers nothing else uses.
    pub fn for_checks(&self) -> Self {
        let mut db = self.clone();
        match &mut db {
            Self::Sqlite(pools, _) => pools.readers = pools.checks.clone(),
            Self::Postgres(pools, _) => pools.readers = pools.checks.clone(),
        }
        db
    }

    pub fn reader(&self) -> Conn {
        debug_assert_not_suspendable();
        match self {
            Self::Sqlite(pools, _) => Conn::SqlitePool(pools.readers.clone()),
            Self::Postgres(pools, server) => Conn::PostgresPool(pools.readers.clone(), Arc::clone(server)),
        }
    }

    /// Every write is in a transaction. Never begin one, or use a reader, while holding another.
    pub async fn begin(&self) -> Result<Conn> {
        debug_assert_not_suspendable();
        let writers = match self {
            Self::Sqlite(pools, _) => pools.writers.clone(),
            Self::Postgres(pools, server) => {
                return Ok(Conn::PostgresTransaction(server.begin(&pools.writers).await?, Arc::clone(server)));
            }
        };
        // A task of its own: a BEGIN that is cancelled halfway can leave its connection in the transaction.
        let begun = tokio::spawn(async move { in_time(writers.begin_with("BEGIN IMMEDIATE")).await });
        begun.await.map_err(|_| sqlx::Error::WorkerCrashed)?.map(Conn::SqliteTransaction)
    }

    /// SQLite keeps what was overwritten in free pages and in its log.
    pub async fn erase_old_rows(&self) -> Result<()> {
        if let Self::Sqlite(pools, _) = self {
            sqlx::raw_sql("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)").execute(&pools.writers).await?;
        }
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        match self {
            Self::Sqlite(pools, _) => pools.writers.is_closed(),
            Self::Postgres(pools, _) => pools.writers.is_closed(),
        }
    }

    pub async fn close(&self) {
        match self {
            Self::Sqlite(pools, claim) => {
                if pools.close().await {
                    claim.release();
                } else {
                    tracing::warn!("the database was still busy, so its last commits may be only in its -wal file");
                }
            }
            Self::Postgres(pools, server) => {
                pools.close().await;
                if let Some(claim) = &server.claim {
                    claim.release().await;
                }
            }
        }
    }

    /// For the steps of opening. A SQLite database that is only dropped keeps its last commits in the log.
    pub async fn close_on_error<T, E>(&self, result: std::result::Result<T, E>) -> std::result::Result<T, E> {
        if result.is_err() {
            self.close().await;
        }
        result
    }
}

impl<D: sqlx::Database> Pools<sqlx::Pool<D>> {
    /// False if a connection was still busy. The writer goes last, and so folds SQLite's log into its file.
    async fn close(&self) -> bool {
        let mut all_closed = true;
        let deadline = tokio::time::Instant::now() + CLOSE_TIMEOUT;
        for pool in [&self.checks, &self.readers, &self.writers] {
            all_closed &= tokio::time::timeout_at(deadline, pool.close()).await.is_ok();
        }
        all_closed
    }
}

macro_rules! bound {
    ($statement:expr) => {{
        let statement = $statement;
        statement.args.into_iter().fold(sqlx::query(AssertSqlSafe(statement.text)), |query, arg| match arg {
            Arg::Text(value) => query.bind(value),
            Arg::Integer(value) => query.bind(value),
            Arg::Boolean(value) => query.bind(value),
            Arg::Bytes(value) => query.bind(value),
        })
    }};
}
use bound;

impl Conn {
    pub fn commit(self) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            match self {
                Self::SqliteTransaction(transaction) => in_time(transaction.commit()).await,
                Self::SqliteMember(member) => member.commit().await,
                Self::PostgresTransaction(transaction, server) => {
                    server.watchdog.watch(postgres::commit(transaction, server.claim.as_deref())).await
                }
                Self::SqlitePool(_) | Self::PostgresPool(..) => Ok(()),
            }
        })
    }

    /// What ends a `SELECT` that holds its rows until the commit. On SQLite a transaction is the only writer anyway.
    pub(super) fn row_lock(&self) -> &'static str {
        match self {
            Self::SqlitePool(_) | Self::SqliteTransaction(_) | Self::SqliteMember(_) => "",
            Self::PostgresPool(..) | Self::PostgresTransaction(..) => "FOR NO KEY UPDATE",
        }
    }

    // The type of these futures is erased, or the compiler would prove them `Send` again under every caller.
    pub(super) fn execute(&mut self, statement: Statement) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async move {
            Ok(match self {
                Self::SqlitePool(pool) => {
                    in_time(bound!(statement.unnumbered()).execute(&mut *sqlite::acquire(pool).await?))
                        .await?
                        .rows_affected()
                }
                Self::SqliteTransaction(tx) => {
                    in_time(bound!(statement.unnumbered()).execute(&mut **tx)).await?.rows_affected()
                }
                Self::SqliteMember(it) => {
                    in_time(bound!(statement.unnumbered()).execute(&mut **it.writer)).await?.rows_affected()
                }
                Self::PostgresPool(pool, server) if server.claim.is_some() => {
                    let mut tx = Self::PostgresTransaction(server.begin(pool).await?, Arc::clone(server));
                    let changed = tx.execute(statement).await?;
                    tx.commit().await.map(|()| changed)?
                }
                Self::PostgresPool(pool, server) => {
                    server.watchdog.watch(bound!(statement).execute(&*pool)).await?.rows_affected()
                }
                Self::PostgresTransaction(tx, server) => {
                    server.watchdog.watch(bound!(statement).execute(&mut **tx)).await?.rows_affected()
                }
            })
        })
    }

    pub(super) fn fetch(&mut self, statement: Statement) -> BoxFuture<'_, Result<Rows>> {
        Box::pin(async move {
            Ok(match self {
                Self::SqlitePool(pool) => Rows::Sqlite(
                    in_time(bound!(statement.unnumbered()).fetch_all(&mut *sqlite::acquire(pool).await?)).await?,
                ),
                Self::SqliteTransaction(tx) => {
                    Rows::Sqlite(in_time(bound!(statement.unnumbered()).fetch_all(&mut **tx)).await?)
                }
                Self::SqliteMember(it) => {
                    Rows::Sqlite(in_time(bound!(statement.unnumbered()).fetch_all(&mut **it.writer)).await?)
                }
                Self::PostgresPool(pool, server) if server.claim.is_some() => {
                    let mut tx = Self::PostgresTransaction(server.begin(pool).await?, Arc::clone(server));
                    let rows = tx.fetch(statement).await?;
                    tx.commit().await.map(|()| rows)?
                }
                Self::PostgresPool(pool, server) => {
                    Rows::Postgres(server.watchdog.watch(bound!(statement).fetch_all(&*pool)).await?)
                }
                Self::PostgresTransaction(tx, server) => {
                    Rows::Postgres(server.watchdog.watch(bound!(statement).fetch_all(&mut **tx)).await?)
                }
            })
        })
    }
}

impl Rows {
    pub(super) fn decode<T: Record>(self) -> Result<Vec<T>> {
        let records: sqlx::Result<Vec<T>> = match self {
            Self::Sqlite(rows) => rows.iter().map(T::from_row).collect(),
            Self::Postgres(rows) => rows.iter().map(T::from_row).collect(),
        };
        Ok(records?)
    }
}

async fn in_time<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(STATEMENT_TIMEOUT, work).await.map_err(|_| StoreError::Timeout)??)
}

fn explain_migration(result: std::result::Result<(), MigrateError>) -> anyhow::Result<()> {
    match result {
        Err(MigrateError::VersionMissing(version)) => Err(from_newer_release(version)),
        result => result.context("cannot migrate the database"),
    }
}

fn from_newer_release(migration: i64) -> anyhow::Error {
    anyhow::anyhow!("this database was written by a newer valetkey (migration {migration}); run that version")
}

fn in_use(wanted: Sharing) -> anyhow::Error {
    anyhow::anyhow!(match wanted {
        Sharing::Alone => "a server or another command has the database open; stop it first",
        Sharing::WithOthers => "the database is being restored, copied or given a new master key; wait for that",
    })
}
