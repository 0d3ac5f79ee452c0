//! Tells a PostgreSQL that is away from one that is busy.
//!
//! A pool answers both with a long wait. So a slow statement starts a probe, and from a failed probe until
//! one succeeds, every statement fails at once.
//!
//! A read-only server counts as away. It may be a standby that has not heard of a revocation, and it takes none.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, PgConnection};
use tokio::sync::watch;

use super::in_time;
use super::postgres::is_true;
use crate::store::{Result, StoreError};

const SLOW: Duration = Duration::from_millis(250);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE_WHILE_AWAY: Duration = Duration::from_millis(200);
const PAUSE_WHILE_BUSY: Duration = Duration::from_secs(1);

const CANNOT_CONNECT_NOW: &str = "57P03";

pub struct Watchdog {
    options: PgConnectOptions,
    /// Why the database cannot be reached.
    fault: watch::Sender<Option<String>>,
    probing: AtomicBool,
    /// Connections from before this are not used again.
    fresh_from: Mutex<Option<Instant>>,
}

impl Watchdog {
    pub(super) fn new(options: PgConnectOptions) -> Arc<Self> {
        let fault = watch::Sender::new(None);
        Arc::new(Self { options, fault, probing: AtomicBool::new(false), fresh_from: Mutex::default() })
    }

    pub(super) async fn watch<T>(self: &Arc<Self>, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            cause = self.outage() => Err(StoreError::Away(cause)),
            outcome = in_time(work) => outcome,
        }
    }

    /// Whether an idle connection may be used. An error closes it without waiting for the other side.
    pub(super) async fn vet(self: Arc<Self>, connection: &mut PgConnection, age: Duration) -> sqlx::Result<bool> {
        if self.fresh_from.lock().is_some_and(|from| age > from.elapsed()) {
            return Ok(false);
        }
        // What ended this one has most likely ended the others, and each would cost a wait.
        ensure_primary(connection).await.inspect_err(|_| self.replace_connections()).map(|()| true)
    }

    pub(super) async fn ping(connection: &mut PgConnection) -> sqlx::Result<()> {
        tokio::time::timeout(PING_TIMEOUT, connection.ping()).await.unwrap_or_else(|_| Err(no_answer()))
    }

    fn replace_connections(&self) {
        *self.fresh_from.lock() = Some(Instant::now());
    }

    /// Returns once the database is known to be away.
    async fn outage(self: &Arc<Self>) -> String {
        let mut fault = self.fault.subscribe();
        loop {
            if let Some(cause) = fault.borrow_and_update().clone() {
                return cause;
            }
            if tokio::time::timeout(SLOW, fault.changed()).await.is_err() && !self.probing.swap(true, Ordering::AcqRel)
            {
                tokio::spawn(Self::probe_until_reached(Arc::downgrade(self)));
            }
        }
    }

    async fn probe_until_reached(watchdog: Weak<Self>) {
        while let Some(watchdog) = watchdog.upgrade() {
            let fault = watchdog.probe().await;
            let is_away = fault.is_some();
            match (watchdog.fault.send_replace(fault.clone()), fault) {
                (before, Some(cause)) if before.as_ref() != Some(&cause) => {
                    tracing::error!(cause, "the database cannot be reached")
                }
                (Some(_), None) => tracing::info!("the database is back"),
                _ => {}
            }
            if !is_away {
                tokio::time::sleep(PAUSE_WHILE_BUSY).await;
                return watchdog.probing.store(false, Ordering::Release);
            }
            watchdog.replace_connections();
            tokio::time::sleep(PAUSE_WHILE_AWAY).await;
        }
    }

    async fn probe(&self) -> Option<String> {
        let visit = async {
            let mut connection = self.options.connect().await?;
            let primary = ensure_primary(&mut connection).await;
            primary.and(connection.close().await)
        };
        match tokio::time::timeout(PROBE_TIMEOUT, visit).await.unwrap_or_else(|_| Err(no_answer())) {
            Ok(()) => None,
            // A server that refuses one more connection, or a changed password, still serves those that it has.
            Err(sqlx::Error::Database(refusal)) if refusal.code().as_deref() != Some(CANNOT_CONNECT_NOW) => None,
            Err(error) => Some(error.to_string()),
        }
    }
}

/// Asked each time that a connection is taken, since after a failover one pool can hold connections to two servers.
pub(super) async fn ensure_primary(connection: &mut PgConnection) -> sqlx::Result<()> {
    let asked = is_true(connection, "SELECT current_setting('transaction_read_only') = 'on'");
    if tokio::time::timeout(PING_TIMEOUT, asked).await.map_err(|_| no_answer())?? {
        return Err(
            std::io::Error::other("the server is read-only, as a standby is; valetkey needs the primary").into()
        );
    }
    Ok(())
}

pub(super) fn no_answer() -> sqlx::Error {
    std::io::Error::from(std::io::ErrorKind::TimedOut).into()
}
