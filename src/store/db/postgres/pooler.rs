//! Working through a connection pooler such as PgBouncer, where one transaction is all that a connection can count on.
//!
//! So nothing is left in a session: no setting, no lock and no named statement. Every statement runs in a transaction,
//! because the driver prepares and runs it in two steps, between which a pooler could change sessions.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{PgConnection, PgPool, Postgres, Transaction};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::{CLAIM, CLAIM_ATTEMPTS, CLAIM_PAUSE, Sharing, WRITER_TIMEOUT, in_use, is_true};

/// A pooler that is being paused waits for open transactions, so none stays open for longer.
const RENEWAL_PAUSE: Duration = Duration::from_secs(5);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);

/// The lock that says that a process has the database open. It lives in a transaction that does nothing else.
pub struct Claim {
    pool: PgPool,
    renewal: AbortHandle,
}

/// A server that has had the driver's own greeting knows that the client has set these. A pooler sets them later.
pub(super) async fn is_behind_one(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let asked = "SELECT bool_or(source <> 'client') FROM pg_settings
                 WHERE name IN ('client_encoding', 'DateStyle', 'TimeZone')";
    is_true(connection, asked).await
}

impl Claim {
    pub(super) async fn take(options: &PgConnectOptions, sharing: Sharing) -> Result<Arc<Self>> {
        let pool = PgPoolOptions::new().max_connections(2).acquire_timeout(WRITER_TIMEOUT);
        let pool = pool.connect_lazy_with(options.clone());
        for _ in 0..CLAIM_ATTEMPTS {
            if let Some(held) = try_hold(&pool, sharing).await? {
                let renewal = tokio::spawn(keep_holding(pool.clone(), sharing, held)).abort_handle();
                return Ok(Arc::new(Self { pool, renewal }));
            }
            sleep(CLAIM_PAUSE).await;
        }
        Err(in_use(sharing))
    }

    pub async fn release(&self) {
        self.renewal.abort();
        drop(timeout(RENEWAL_TIMEOUT, self.pool.close()).await);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

async fn try_hold(pool: &PgPool, sharing: Sharing) -> sqlx::Result<Option<Transaction<'static, Postgres>>> {
    // At this level an idle transaction has no snapshot, and so holds up no vacuum.
    let mut tx = pool.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    let kind = if sharing == Sharing::Alone { "" } else { "_shared" };
    let lock = format!(
        "SET LOCAL idle_in_transaction_session_timeout = '1min'; SELECT pg_try_advisory_xact_lock{kind}({CLAIM})"
    );
    Ok(is_true(&mut tx, lock).await?.then_some(tx))
}

async fn keep_holding(pool: PgPool, sharing: Sharing, first: Transaction<'static, Postgres>) {
    let mut held = Some(first);
    loop {
        sleep(RENEWAL_PAUSE).await;
        match (sharing, &mut held) {
            // It cannot be held twice, so its one transaction is kept from looking idle.
            (Sharing::Alone, Some(tx)) => drop(is_true(tx, "SELECT TRUE").await),
            // The next is taken before this one ends. A task of its own, so that no BEGIN is given up halfway.
            _ => {
                let pool = pool.clone();
                let next = tokio::spawn(async move { try_hold(&pool, sharing).await });
                held = timeout(RENEWAL_TIMEOUT, next).await.ok().and_then(|next| next.ok()?.ok()?);
            }
        }
    }
}
