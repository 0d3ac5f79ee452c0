//! Working through a connection pooler such as PgBouncer, where one transaction is all that a connection can count on.
//!
//! So nothing is left in a session: no setting, no lock and no named statement. Every statement runs in a transaction,
//! because the driver prepares and runs it in two steps, between which a pooler could change sessions.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection};
use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::{CLAIM, CLAIM_ATTEMPTS, CLAIM_PAUSE, Sharing, WRITER_TIMEOUT, dial, in_use, is_true, run};
use crate::store::db::watchdog::{ensure_primary, no_answer};

/// Poolers end transactions that look idle, and one that is being paused waits for those that are open.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);
const LOST: &str = "the lock on the database was lost, as when the pooler ends long transactions";

/// The lock that says that a process has the database open. It lives in a transaction that does nothing else.
pub struct Claim {
    held: Arc<Held>,
    sharing: Sharing,
    renewal: AbortHandle,
}

/// The connection that is in that transaction. Whoever uses it takes it out, so that any failure ends it.
type Held = Mutex<Option<PgConnection>>;

/// A server that has had the driver's own greeting knows that the client has set these. A pooler sets later what its
/// own greeting did not, and no pooler's has this name.
pub(super) async fn leads_to_one(options: &PgConnectOptions) -> Result<bool> {
    let mut connection = dial(&options.clone().application_name("valetkey, looking for a pooler")).await?;
    let asked = "SELECT bool_or(source <> 'client') FROM pg_settings
                 WHERE name IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";
    let is_pooled = is_true(&mut connection, asked).await.context("cannot use PostgreSQL")?;
    ensure_primary(&mut connection).await.map_err(|error| anyhow::anyhow!("cannot use PostgreSQL: {error}"))?;
    connection.close().await?;
    Ok(is_pooled)
}

impl Claim {
    pub(super) async fn take(options: &PgConnectOptions, sharing: Sharing) -> Result<Arc<Self>> {
        let mut connection = dial(options).await?;
        for _ in 0..CLAIM_ATTEMPTS {
            let taken = timeout(WRITER_TIMEOUT, try_hold(&mut connection, sharing)).await;
            if taken.context("PostgreSQL did not answer")?? {
                let held = Arc::new(Mutex::new(Some(connection)));
                let renewal = match sharing {
                    Sharing::Alone => tokio::spawn(keep_busy(Arc::clone(&held))),
                    Sharing::WithOthers => tokio::spawn(keep_moving(Arc::clone(&held), options.clone())),
                };
                return Ok(Arc::new(Self { held, sharing, renewal: renewal.abort_handle() }));
            }
            sleep(CLAIM_PAUSE).await;
        }
        Err(in_use(sharing))
    }

    /// Call it before each commit. Work that needs the database alone would otherwise overwrite what others have done
    /// since the lock was lost. Other work takes the lock again in each of its own transactions.
    pub async fn confirm(&self) -> sqlx::Result<()> {
        match self.sharing == Sharing::Alone && !answers(&self.held).await {
            true => Err(std::io::Error::other(LOST).into()),
            false => Ok(()),
        }
    }

    pub async fn release(&self) {
        self.renewal.abort();
        if let Some(connection) = let_go(self.held.lock().await.take()).await {
            drop(in_time(connection.close()).await);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

async fn try_hold(connection: &mut PgConnection, sharing: Sharing) -> sqlx::Result<bool> {
    let kind = if sharing == Sharing::Alone { "" } else { "_shared" };
    // At this level an idle transaction has no snapshot, and so holds up no vacuum.
    let lock = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '1min';
         SELECT pg_try_advisory_xact_lock{kind}({CLAIM})"
    );
    if is_true(connection, lock).await? {
        return Ok(true);
    }
    run(connection, "ROLLBACK".into()).await.map(|()| false)
}

/// Returns the connection if it can be used again.
async fn let_go(held: Option<PgConnection>) -> Option<PgConnection> {
    let mut connection = held?;
    in_time(run(&mut connection, "ROLLBACK".into())).await.ok().map(|()| connection)
}

async fn answers(held: &Held) -> bool {
    let mut held = held.lock().await;
    if let Some(mut connection) = held.take() {
        let answer = timeout(WRITER_TIMEOUT, is_true(&mut connection, "SELECT TRUE")).await;
        *held = matches!(answer, Ok(Ok(true))).then_some(connection);
    }
    held.is_some()
}

/// An exclusive lock cannot be held twice, so it stays in its one transaction.
async fn keep_busy(held: Arc<Held>) {
    while answers(&held).await {
        sleep(RENEWAL_PAUSE).await;
    }
}

/// A shared lock is taken on a second connection before the first lets go.
async fn keep_moving(held: Arc<Held>, options: PgConnectOptions) {
    let (mut spare, mut ticks) = (None, interval(RENEWAL_PAUSE));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.reset();
    loop {
        ticks.tick().await;
        let next = async {
            let mut next = match spare.take() {
                Some(spare) => spare,
                None => options.connect().await?,
            };
            Ok::<_, sqlx::Error>(try_hold(&mut next, Sharing::WithOthers).await?.then_some(next))
        };
        let next = match timeout(RENEWAL_TIMEOUT, next).await {
            Ok(Ok(next)) => next,
            Ok(Err(_)) => continue,
            // The pooler may be pausing, which waits for this very transaction.
            Err(_) => None,
        };
        let mut held = held.lock().await;
        if next.is_none() && held.is_some() {
            tracing::warn!("the lock that says that the database is in use was not renewed, and will be taken again");
        }
        spare = let_go(std::mem::replace(&mut *held, next)).await;
    }
}

async fn in_time<T>(work: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    timeout(RENEWAL_TIMEOUT, work).await.unwrap_or_else(|_| Err(no_answer()))
}
