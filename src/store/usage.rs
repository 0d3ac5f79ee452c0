//! Counted calls, last use and source addresses.

use std::net::IpAddr;
use std::sync::Arc;

use super::statement::{ROWS_PER_INSERT, sql};
use super::values::{Arg, Bind, words};
use super::{Conn, Result, last_uses};
use crate::policy::time::{HOUR, Time};

/// The addresses that are kept for each credential.
pub const ADDRESSES_KEPT: usize = 5;

words! {
    /// How an upstream failed a call that was allowed. The word is the call's outcome.
    UpstreamFault {
        Unreachable = "upstream_unreachable",
        Refused = "upstream_refused",
        Stopped = "upstream_stopped",
        TimedOut = "upstream_timed_out",
        BadAnswer = "upstream_bad_answer",
        ToolsUnread = "upstream_tools_unread",
    }
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    /// Below zero if calls that an earlier batch counted have failed since.
    pub allowed: i64,
    pub refused: i64,
    pub failed: i64,
}

#[derive(sqlx::FromRow)]
pub struct LastFailure {
    pub fault: UpstreamFault,
    pub cause: String,
    pub last_failed_at: Time,
}

type Shared = Arc<str>;

/// No list has two rows with one key.
#[derive(Default)]
pub struct Batch {
    /// Credential, hour, action, outcome, calls.
    pub counts: Vec<(Shared, Time, Shared, &'static str, i64)>,
    /// By hour and resource: of calls, and of other uses.
    pub totals: Vec<((Time, Shared), [Totals; 2])>,
    /// By hour and resource.
    pub failures: Vec<((Time, String), LastFailure)>,
    /// Resource, when its upstream last answered.
    pub answers: Vec<(String, Time)>,
    /// Credential, address, last seen.
    pub addresses: Vec<(Shared, IpAddr, Time)>,
    /// Credential, last use.
    pub last_uses: Vec<(Shared, Time)>,
}

pub async fn add(tx: &mut Conn, batch: &Batch) -> Result<()> {
    in_chunks(
        tx,
        "INSERT INTO usage (credential_id, hour, action, outcome, calls) VALUES",
        &batch.counts,
        |row| vec![row.0.arg(), row.1.arg(), row.2.arg(), row.3.arg(), row.4.arg()],
        "ON CONFLICT (credential_id, hour, action, outcome) DO UPDATE SET calls = usage.calls + excluded.calls",
    )
    .await?;
    in_chunks(
        tx,
        "INSERT INTO usage_totals (hour, resource_id, allowed, refused, failed, others_allowed, others_failed) VALUES",
        &batch.totals,
        |((hour, id), [calls, others])| {
            let sums = [calls.allowed, calls.refused, calls.failed, others.allowed, others.failed];
            [hour.arg(), id.arg()].into_iter().chain(sums.map(|sum| sum.arg())).collect()
        },
        "ON CONFLICT (hour, resource_id) DO UPDATE
         SET allowed = usage_totals.allowed + excluded.allowed, refused = usage_totals.refused + excluded.refused,
             failed = usage_totals.failed + excluded.failed,
             others_allowed = usage_totals.others_allowed + excluded.others_allowed,
             others_failed = usage_totals.others_failed + excluded.others_failed",
    )
    .await?;
    add_upstreams(tx, batch).await?;
    in_chunks(
        tx,
        "INSERT INTO usage_addresses (credential_id, address, last_seen_at) VALUES",
        &batch.addresses,
        |row| vec![row.0.arg(), row.1.to_string().arg(), row.2.arg()],
        "ON CONFLICT (credential_id, address) DO UPDATE SET last_seen_at = excluded.last_seen_at",
    )
    .await?;
    for chunk in batch.addresses.chunks(ROWS_PER_INSERT) {
        sql!(
            "DELETE FROM usage_addresses WHERE (credential_id, address) IN (
                 SELECT credential_id, address FROM (
                     SELECT credential_id, address,
                            ROW_NUMBER() OVER (PARTITION BY credential_id ORDER BY last_seen_at DESC) AS place
                     FROM usage_addresses WHERE credential_id IN"
        )
        .tuples([chunk.iter().map(|row| row.0.arg()).collect()])
        .with(") AS ranked WHERE place > ?)", ADDRESSES_KEPT as i64)
        .run(tx)
        .await?;
    }
    last_uses::add(tx, &batch.last_uses).await
}

/// Another node may have written something later.
async fn add_upstreams(tx: &mut Conn, batch: &Batch) -> Result<()> {
    in_chunks(
        tx,
        "INSERT INTO usage_totals (hour, resource_id, allowed, refused, fault, cause, last_failed_at) VALUES",
        &batch.failures,
        |((hour, id), LastFailure { fault, cause, last_failed_at })| {
            vec![hour.arg(), id.arg(), 0_i64.arg(), 0_i64.arg(), fault.arg(), cause.arg(), last_failed_at.arg()]
        },
        "ON CONFLICT (hour, resource_id) DO UPDATE
         SET fault = excluded.fault, cause = excluded.cause, last_failed_at = excluded.last_failed_at
         WHERE COALESCE(usage_totals.last_failed_at, 0) <= excluded.last_failed_at",
    )
    .await?;
    in_chunks(
        tx,
        "INSERT INTO usage_totals (hour, resource_id, allowed, refused, last_answered_at) VALUES",
        &batch.answers,
        |(id, time)| vec![time.floor(HOUR).arg(), id.arg(), 0_i64.arg(), 0_i64.arg(), time.arg()],
        "ON CONFLICT (hour, resource_id) DO UPDATE SET last_answered_at = excluded.last_answered_at
         WHERE COALESCE(usage_totals.last_answered_at, 0) < excluded.last_answered_at",
    )
    .await
}

async fn in_chunks<T>(
    tx: &mut Conn,
    before: &'static str,
    rows: &[T],
    args: fn(&T) -> Vec<Arg>,
    after: &'static str,
) -> Result<()> {
    for chunk in rows.chunks(ROWS_PER_INSERT) {
        let statement = sql!(before).tuples(chunk.iter().map(args)).then(after);
        statement.run(tx).await?;
    }
    Ok(())
}
