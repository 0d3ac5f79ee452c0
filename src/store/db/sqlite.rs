//! Opening a SQLite database, and handling its file as a whole.

pub mod mark;
pub mod merge;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use sqlx::pool::PoolConnection;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, Sqlite, SqliteConnection, SqlitePool};

use super::{Db, MIGRATIONS, Pools, Sharing, WRITER_TIMEOUT, explain_migration, from_newer_release, in_use};
use crate::store::files::{beside, create_private_dir, folder_of, private_file};

/// A lock that every process holds while it has the database open. The system frees it if the process dies.
pub struct Claim(File);

impl Claim {
    pub fn take(database: &Path, sharing: Sharing) -> Result<Self> {
        let cannot = || format!("cannot create {}", database.display());
        create_private_dir(folder_of(database)).with_context(cannot)?;
        let file = private_file().read(true).create(true).open(beside(database, "-open")).with_context(cannot)?;
        let locked = match sharing {
            Sharing::WithOthers => file.try_lock_shared(),
            Sharing::Alone => file.try_lock(),
        };
        match locked {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(in_use(sharing)),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", database.display())),
        }
    }

    pub(super) fn release(&self) {
        let _ = self.0.unlock();
    }
}

pub(super) async fn open(options: SqliteConnectOptions, sharing: Sharing) -> Result<Db> {
    let path = real_path(&options);
    let claim = Claim::take(&path, sharing)?;
    // SQLite has no lock for migrations, and a server and a command may start together.
    let _lock = tokio::task::spawn_blocking({
        let path = path.clone();
        move || {
            let lock = private_file().create(true).open(path.with_extension("lock"))?;
            lock.lock()?;
            // Closing a database file drops this process's SQLite locks, so open only a new one.
            if !path.exists() {
                private_file().create(true).open(path)?;
            }
            std::io::Result::Ok(lock)
        }
    })
    .await?
    .with_context(|| format!("cannot create {}", path.display()))?;

    // Before the journal mode is set, which would write to a newer release's file.
    mark::refuse_copied(&path).await?;
    let options = options
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(WRITER_TIMEOUT)
        .disable_statement_logging();
    // No connection is retired, so that the writer is there to close last.
    let pool = SqlitePoolOptions::new().idle_timeout(None).max_lifetime(None);
    let pool = || pool.clone().test_before_acquire(false).acquire_timeout(WRITER_TIMEOUT);
    // Transactions that begin as readers fail when they turn into writers, so there is one writer.
    let writers = pool().max_connections(1).connect_with(options.clone()).await;
    let writers = writers.with_context(|| format!("cannot open {}", path.display()))?;
    let migrated = explain_migration(MIGRATIONS.run(&writers).await);
    let reading = options.pragma("query_only", "ON");
    let readers = |options| pool().max_connections(4).connect_lazy_with(options);
    // Every commit empties a reader's cache of pages, and the system has them too. In kibibytes, from 2,000.
    let checks = readers(reading.clone().pragma("cache_size", "-256"));
    let db = Db::Sqlite(Pools { checks, readers: readers(reading), writers }, Arc::new(claim));
    db.close_on_error(migrated).await.map(|()| db)
}

/// Opens in a task of its own. A connection that is given up halfway is lost to its pool and can outlive the writer,
/// which then leaves its commits in the log.
pub(super) async fn acquire(pool: &SqlitePool) -> sqlx::Result<PoolConnection<Sqlite>> {
    match pool.try_acquire() {
        Some(idle) => Ok(idle),
        None => tokio::spawn(pool.acquire()).await.map_err(|_| sqlx::Error::WorkerCrashed)?,
    }
}

/// Writes one moment of a database, which others may be writing, to an empty file. It migrates neither.
pub async fn snapshot(database: &Path, to: &Path) -> Result<()> {
    mark::refuse_copied(database).await?;
    let mut connection = look_at(database).await?;
    let copied = sqlx::query("VACUUM INTO $1").bind(file_name(to)?).execute(&mut connection).await;
    connection.close().await?;
    Ok(copied.map(drop)?)
}

/// Reads every page, and proves that the file is a whole database that a valetkey has used.
pub async fn verify(database: &Path) -> Result<()> {
    let mut connection = look_at(database).await?;
    let verdict = async {
        let fault: String = sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&mut connection).await?;
        ensure!(fault == "ok", "it is damaged: {}", fault.replace('\n', " "));
        let used = sqlx::query("SELECT 1 FROM instance WHERE sealed_mac_key IS NOT NULL");
        ensure!(used.fetch_one(&mut connection).await.is_ok(), "it is not a valetkey database");
        let orphaned: Option<String> =
            sqlx::query_scalar("PRAGMA foreign_key_check").fetch_optional(&mut connection).await?;
        if let Some(table) = orphaned {
            bail!("it is damaged: a row of {table:?} refers to one that is missing");
        }
        Ok(())
    }
    .await;
    connection.close().await?;
    verdict
}

/// Writes what a crash left in the log into the file, as the last connection does when it closes.
pub async fn fold_log(database: &Path) -> Result<()> {
    Ok(look_at(database).await?.close().await?)
}

pub(super) fn real_path(options: &SqliteConnectOptions) -> PathBuf {
    let path = options.get_filename();
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// SQLite would take a relative path that begins with `file:` for a URI.
fn file_name(path: &Path) -> Result<String> {
    std::path::absolute(path)?.into_os_string().into_string().ok().context("the path is not UTF-8")
}

/// Connects without changing anything, and refuses a newer release's database.
pub(super) async fn look_at(path: &Path) -> Result<SqliteConnection> {
    let options = SqliteConnectOptions::new().filename(path).busy_timeout(WRITER_TIMEOUT).disable_statement_logging();
    let cannot = || format!("cannot open {}", path.display());
    let mut connection = options.connect().await.with_context(cannot)?;
    let refusal = match applied_migrations(&mut connection).await {
        Ok(applied) => applied.into_iter().find(|version| !MIGRATIONS.version_exists(*version)).map(from_newer_release),
        Err(error) => Some(anyhow::anyhow!("{}: {error}", cannot())),
    };
    match refusal {
        Some(refusal) => connection.close().await.map_err(Into::into).and(Err(refusal)),
        None => Ok(connection),
    }
}

async fn applied_migrations(connection: &mut SqliteConnection) -> sqlx::Result<Vec<i64>> {
    let record = sqlx::query("SELECT 1 FROM sqlite_schema WHERE name = '_sqlx_migrations'");
    if record.fetch_optional(&mut *connection).await?.is_none() {
        return Ok(Vec::new());
    }
    sqlx::query_scalar("SELECT version FROM _sqlx_migrations").fetch_all(connection).await
}

#[cfg(test)]
mod tests {
    use std::task::Poll;

    use super::*;
    use crate::store::statement::Statement;

    /// A server that stops drops its background jobs wherever they are.
    #[tokio::test]
    async fn closing_leaves_no_log_wherever_a_read_was_given_up() {
        let folder = tempfile::tempdir().unwrap();
        for (round, polls) in (1..=6).cycle().take(60).enumerate() {
            let db = Db::open(None, folder.path()).await.unwrap();
            let mut reader = db.reader();
            let mut read = reader.fetch(Statement::new("SELECT 1 FROM instance", Vec::new()));
            let mut polls_left = polls;
            std::future::poll_fn(|context| {
                polls_left -= 1;
                if read.as_mut().poll(context).is_ready() || polls_left == 0 { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
            drop(read);
            // So that the close also meets a connection that is still being opened.
            for _ in 0..round / 6 {
                tokio::task::yield_now().await;
            }
            db.close().await;
            assert!(!folder.path().join("valetkey.db-wal").exists(), "given up after {polls} polls");
        }
    }
}
