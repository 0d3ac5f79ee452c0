//! Opening a PostgreSQL database.

mod address;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, PgConnection, PgPool};

pub use self::address::Address;
use super::watchdog::{Watchdog, ensure_primary};
use super::{Db, MIGRATIONS, Pools, Sharing, WRITER_TIMEOUT, explain_migration, in_use};

/// A node that freezes or is cut off inside a transaction must not keep its locks, or nobody could revoke.
pub(super) const BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'";

/// The advisory lock that every connection holds: "valetkey" in ASCII.
const CLAIM: i64 = i64::from_be_bytes(*b"valetkey");
const READER_TIMEOUT: Duration = Duration::from_secs(5);
/// The server frees the lock of a process that has just ended a moment later.
const CLAIM_PAUSE: Duration = Duration::from_millis(100);
const CLAIM_ATTEMPTS: usize = 20;

pub(super) async fn open(address: Address, sharing: Sharing) -> Result<Db> {
    let mut first = connect(&address, sharing).await?;
    explain_migration(MIGRATIONS.run_direct(None, &mut first, false).await)?;
    first.close().await?;

    let options = address.options;
    let watchdog = Watchdog::new(options.clone());
    let pool = |size, timeout| pool(&options, &watchdog, sharing, size, timeout);
    let pools = match sharing {
        Sharing::WithOthers => Pools {
            checks: pool(6, READER_TIMEOUT),
            readers: pool(4, READER_TIMEOUT),
            writers: pool(6, WRITER_TIMEOUT),
        },
        Sharing::Alone => {
            let only = pool(1, WRITER_TIMEOUT);
            Pools { checks: only.clone(), readers: only.clone(), writers: only }
        }
    };
    Ok(Db::Postgres(pools, watchdog))
}

/// Not from a pool, which would retry until its timeout and then hide the cause.
pub(super) async fn connect(address: &Address, sharing: Sharing) -> Result<PgConnection> {
    let connection = tokio::time::timeout(WRITER_TIMEOUT, address.options.connect()).await;
    let mut connection = connection.context("PostgreSQL did not answer")?.map_err(explain_refusal)?;
    ensure_primary(&mut connection).await.map_err(|error| anyhow::anyhow!("cannot use PostgreSQL: {error}"))?;
    let claim = match sharing {
        Sharing::WithOthers => "SELECT pg_try_advisory_lock_shared($1)",
        Sharing::Alone => "SELECT pg_try_advisory_lock($1)",
    };
    for _ in 0..CLAIM_ATTEMPTS {
        if sqlx::query_scalar(claim).bind(CLAIM).fetch_one(&mut connection).await? {
            return Ok(connection);
        }
        tokio::time::sleep(CLAIM_PAUSE).await;
    }
    Err(in_use(sharing))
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

fn pool(
    options: &PgConnectOptions,
    watchdog: &Arc<Watchdog>,
    sharing: Sharing,
    size: u32,
    timeout: Duration,
) -> PgPool {
    let claim = match sharing {
        Sharing::WithOthers => "SELECT pg_advisory_lock_shared($1)",
        Sharing::Alone => "SELECT pg_advisory_lock($1)",
    };
    let watchdog = Arc::clone(watchdog);
    PgPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(timeout)
        .after_connect(move |connection, _| {
            Box::pin(async move {
                sqlx::query(claim).bind(CLAIM).execute(&mut *connection).await?;
                // Compiling a list's statement takes many times as long as running it.
                sqlx::query("SET jit = off").execute(&mut *connection).await?;
                ensure_primary(connection).await
            })
        })
        // sqlx's own pings have no timeout, so connections that fell silent would fill the pool for good.
        .test_before_acquire(false)
        .before_acquire(move |connection, facts| Box::pin(Arc::clone(&watchdog).vet(connection, facts.age)))
        .after_release(|connection, _| Box::pin(async { Watchdog::ping(connection).await.map(|()| true) }))
        .connect_lazy_with(options.clone())
}
