//! Opening a PostgreSQL database.

mod address;
mod pooler;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, PgPool, Postgres, Row, Transaction};

pub use self::address::Address;
use self::pooler::Claim;
use super::watchdog::{Watchdog, ensure_primary};
use super::{Db, MIGRATIONS, Pools, Sharing, WRITER_TIMEOUT, explain_migration, in_use};
use crate::store;

/// A node that freezes or is cut off inside a transaction must not keep its locks, or nobody could revoke.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";

/// The advisory lock that every process holds while it has the database open: "valetkey" in ASCII.
const CLAIM: i64 = i64::from_be_bytes(*b"valetkey");
/// The driver has a lock of its own, which through a pooler would end before the migrations are committed.
const MIGRATING: i64 = CLAIM + 1;
const READER_TIMEOUT: Duration = Duration::from_secs(5);
/// The server frees the lock of a process that has just ended a moment later.
const CLAIM_PAUSE: Duration = Duration::from_millis(100);
const CLAIM_ATTEMPTS: usize = 20;

/// What the pools of one database share.
pub struct Server {
    pub(super) watchdog: Arc<Watchdog>,
    /// Only behind a pooler. Otherwise each connection holds the lock.
    pub(super) claim: Option<Arc<Claim>>,
    begin: Arc<str>,
}

/// One connection that has claimed the database. Behind a pooler, use it only in transactions.
pub(super) struct Claimed {
    pub connection: PgConnection,
    options: PgConnectOptions,
    pub claim: Option<Arc<Claim>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Plans {
    /// For statements that find their rows by a key. A plan is kept, and one that was made while its table was empty
    /// would read all of it until the next analysis.
    ByIndex,
    Any,
}

pub(super) async fn open(address: Address, sharing: Sharing) -> Result<Db> {
    let Claimed { mut connection, options, claim } = connect(&address, sharing).await?;
    let is_pooled = claim.is_some();
    if is_pooled {
        let mut tx = connection.begin().await?;
        run(&mut tx, format!("SELECT pg_advisory_xact_lock({MIGRATING})")).await?;
        explain_migration(MIGRATIONS.run_direct(None, &mut *tx, false).await)?;
        tx.commit().await?;
    } else {
        run(&mut connection, format!("SELECT pg_advisory_lock({MIGRATING})")).await?;
        explain_migration(MIGRATIONS.run_direct(None, &mut connection, false).await)?;
    }
    connection.close().await?;

    let watchdog = Watchdog::new(options.clone());
    let pool = |size, timeout, plans| {
        let setup = (!is_pooled).then(|| session_setup(sharing, plans));
        pool(&options, &watchdog, setup, size, timeout)
    };
    let pools = match sharing {
        Sharing::WithOthers => Pools {
            checks: pool(6, READER_TIMEOUT, Plans::ByIndex),
            readers: pool(4, READER_TIMEOUT, Plans::Any),
            writers: pool(6, WRITER_TIMEOUT, Plans::ByIndex),
        },
        Sharing::Alone => {
            let only = pool(1, WRITER_TIMEOUT, Plans::Any);
            Pools { checks: only.clone(), readers: only.clone(), writers: only }
        }
    };
    let begin = if is_pooled { format!("{BEGIN}; {}", transaction_setup(sharing)).into() } else { BEGIN.into() };
    Ok(Db::Postgres(pools, Arc::new(Server { watchdog, claim, begin })))
}

/// Compiling a list's statement takes many times as long as running it, so `jit` is off.
fn session_setup(sharing: Sharing, plans: Plans) -> String {
    let kind = if sharing == Sharing::Alone { "" } else { "_shared" };
    let by_index = if plans == Plans::ByIndex { "; SET enable_seqscan = off" } else { "" };
    format!("SELECT pg_advisory_lock{kind}({CLAIM}); SET jit = off{by_index}")
}

/// The same behind a pooler, where no plan is kept. The last statement reads nothing, and fails on a read-only server.
fn transaction_setup(sharing: Sharing) -> String {
    let claim = format!("SELECT pg_advisory_xact_lock_shared({CLAIM}); ");
    let claim = if sharing == Sharing::Alone { "" } else { &claim };
    format!("{claim}SET LOCAL jit = off; SELECT FROM instance WHERE FALSE FOR KEY SHARE")
}

/// Behind a pooler the claim is another transaction's, and can have ended before this one.
pub(super) async fn commit(tx: Transaction<'_, Postgres>, claim: Option<&Claim>) -> sqlx::Result<()> {
    if let Some(claim) = claim {
        claim.confirm().await?;
    }
    tx.commit().await
}

impl Server {
    /// A task of its own: a BEGIN that is cancelled halfway can leave its connection in the transaction.
    pub(super) async fn begin(&self, pool: &PgPool) -> store::Result<Transaction<'static, Postgres>> {
        let (watchdog, pool, begin) = (Arc::clone(&self.watchdog), pool.clone(), Arc::clone(&self.begin));
        let begun = tokio::spawn(async move { watchdog.watch(pool.begin_with(AssertSqlSafe(begin))).await });
        begun.await.map_err(|_| sqlx::Error::WorkerCrashed)?
    }
}

impl Claimed {
    /// Frees the claim at once. What was committed does not depend on it.
    pub async fn close(self) {
        drop(self.connection.close().await);
        if let Some(claim) = self.claim {
            claim.release().await;
        }
    }
}

pub(super) async fn connect(address: &Address, sharing: Sharing) -> Result<Claimed> {
    if pooler::leads_to_one(&address.options).await? {
        let options = address.options.clone().statement_cache_capacity(0);
        let claim = Some(Claim::take(&options, sharing).await?);
        return Ok(Claimed { connection: dial(&options).await?, options, claim });
    }
    let mut connection = dial(&address.options).await?;
    let kind = if sharing == Sharing::Alone { "" } else { "_shared" };
    for _ in 0..CLAIM_ATTEMPTS {
        if is_true(&mut connection, format!("SELECT pg_try_advisory_lock{kind}({CLAIM})")).await? {
            return Ok(Claimed { connection, options: address.options.clone(), claim: None });
        }
        tokio::time::sleep(CLAIM_PAUSE).await;
    }
    Err(in_use(sharing))
}

/// Not from a pool, which would retry until its timeout and then hide the cause.
async fn dial(options: &PgConnectOptions) -> Result<PgConnection> {
    let connection = tokio::time::timeout(WRITER_TIMEOUT, options.connect()).await;
    connection.context("PostgreSQL did not answer")?.map_err(explain_refusal)
}

/// It prepares nothing, and so needs no transaction behind a pooler.
pub(super) async fn is_true(connection: &mut PgConnection, query: impl Into<String>) -> sqlx::Result<bool> {
    sqlx::raw_sql(AssertSqlSafe(query.into())).fetch_one(connection).await?.try_get(0)
}

pub(super) async fn run(connection: &mut PgConnection, statements: String) -> sqlx::Result<()> {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(connection).await.map(drop)
}

fn explain_refusal(error: sqlx::Error) -> anyhow::Error {
    // psql takes both of these. The driver gives no more than their names.
    let is_outdated =
        ["CaUsedAsEndEntity", "UnsupportedCertVersion"].iter().any(|name| error.to_string().contains(name));
    anyhow::Error::new(error).context(match is_outdated {
        true => "PostgreSQL's certificate must be X.509 version 3, with CA:FALSE and a subjectAltName; issue it again",
        false => "cannot connect to PostgreSQL",
    })
}

/// `setup` is for each new session, of which there are none behind a pooler.
fn pool(
    options: &PgConnectOptions,
    watchdog: &Arc<Watchdog>,
    setup: Option<String>,
    size: u32,
    timeout: Duration,
) -> PgPool {
    let (watchdog, is_pooled) = (Arc::clone(watchdog), setup.is_none());
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(timeout)
        .after_connect(move |connection, _| {
            let setup = setup.clone();
            Box::pin(async move {
                let Some(setup) = setup else { return Ok(()) };
                run(connection, setup).await?;
                ensure_primary(connection).await
            })
        })
        // sqlx's own pings have no timeout, so connections that fell silent would fill the pool for good.
        .test_before_acquire(false)
        .before_acquire(move |connection, facts| Box::pin(Arc::clone(&watchdog).vet(connection, facts.age)))
        .after_release(move |connection, _| {
            Box::pin(async move {
                // A statement fails in a transaction whose setup has failed, and that would keep its session.
                if is_pooled { ensure_primary(connection).await } else { Watchdog::ping(connection).await }
                    .map(|()| true)
            })
        })
        .connect_lazy_with(options.clone())
}
