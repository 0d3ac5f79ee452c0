//! Deletes what has run out, a chunk at a time.

use super::statement::{Statement, sql};
use super::values::Bind;
use super::{Conn, Result, audit, calls, deliveries, notices};
use crate::crypto::first_id_at;
use crate::policy::time::{DAY, HOUR, MINUTE, Time};

/// Small enough that other writers hardly notice the lock.
const CHUNK: i64 = 500;

/// Rows that are to go. In a table that can be large an index finds them, so no chunk reads it all.
pub struct Stale {
    table: &'static str,
    /// The columns of the primary key.
    key: &'static str,
    condition: Box<dyn Fn(Statement) -> Statement + Send + Sync>,
}

pub fn expired(now: Time) -> impl Iterator<Item = Stale> {
    // The extra hour covers a node whose clock is behind: to it, the token or assertion is still good.
    [
        ("sessions", "id", HOUR),
        ("links", "fingerprint", HOUR),
        ("secrets", "fingerprint", HOUR),
        ("revoked_tokens", "credential_id, token_id", HOUR),
        ("used_assertions", "fingerprint", HOUR),
        ("device_requests", "fingerprint", HOUR),
        ("pushed_requests", "fingerprint", HOUR),
        ("disclosures", "user_id, client_id", HOUR),
        ("userinfo_tokens", "id", HOUR),
        ("tasks", "resource_id, fingerprint", HOUR),
        ("continuations", "fingerprint", HOUR),
        ("handovers", "id", HOUR),
        ("standing_approvals", "credential_id, action", HOUR),
        ("provider_trips", "fingerprint", HOUR),
        ("provider_sessions", "provider_id, session_id", HOUR),
        ("rate_counters", "id", HOUR),
        ("rate_batches", "counter_id, number", MINUTE),
        // There can be one for each call, so these do not wait as long.
        ("dpop_claims", "fingerprint", 10 * MINUTE),
        // A code outlives the consent form that could make it again.
        ("codes", "fingerprint", DAY),
    ]
    .into_iter()
    .map(move |(table, key, grace)| Stale::new(table, key, "expires_at < ?", now - grace))
}

/// Audit records and usage counts.
pub fn history(cutoff: Time) -> [Stale; 4] {
    [
        Stale::new("audit", "id", "id < ?", first_id_at(audit::ID_PREFIX, cutoff)),
        Stale::new("usage", "credential_id, hour, action, outcome", "hour < ?", cutoff),
        Stale::new("usage_totals", "hour, resource_id", "hour < ?", cutoff),
        Stale::new("usage_addresses", "credential_id, address", "last_seen_at < ?", cutoff),
    ]
}

/// Notices, and the log of their deliveries.
pub fn notices(cutoff: Time) -> [Stale; 2] {
    [("notices", notices::ID_PREFIX), ("deliveries", deliveries::ID_PREFIX)]
        .map(|(table, prefix)| Stale::new(table, "id", "id < ?", first_id_at(prefix, cutoff)))
}

/// Records of calls, and their arguments.
pub fn calls(cutoff: Time, arguments_cutoff: Time) -> [Stale; 2] {
    [("call_arguments", arguments_cutoff), ("calls", cutoff)]
        .map(|(table, cutoff)| Stale::new(table, "id", "id < ?", first_id_at(calls::ID_PREFIX, cutoff)))
}

/// Charges and their sums by day. A lineage's total stays, so no budget gains by it. The cutoff is a day's
/// start, or a charge that is settled late could bring its day back below zero.
pub fn spending(cutoff: Time) -> [Stale; 2] {
    let cutoff = cutoff.floor(DAY);
    [
        Stale::new("charges", "id", "created_at < ?", cutoff),
        Stale::new("daily_spending", "lineage, day", "day < ?", cutoff),
    ]
}

/// A lineage goes as a whole, since its first key's row holds what its successors have spent. A machine
/// client's grant stays as long as the client.
const ENDED: &str = "(revoked_at < ? OR expires_at < ? OR idle_until < ?)
    AND NOT EXISTS (SELECT 1 FROM credentials AS kin WHERE kin.lineage = credentials.lineage
                    AND NOT COALESCE(kin.revoked_at < ? OR kin.expires_at < ? OR kin.idle_until < ?, FALSE))
    AND NOT EXISTS (SELECT 1 FROM clients WHERE clients.id = client_id AND machine_grant_id = credentials.id)";

/// A chunk of the keys and grants that ended before `cutoff`, beginning after the id `after`, which moves on.
/// No index finds them, so they are looked for here, outside the lock.
pub async fn next_ended_credentials(conn: &mut Conn, cutoff: Time, after: &mut String) -> Result<Option<Stale>> {
    let ended = sql!("SELECT id FROM credentials WHERE id > $1 AND", *after).with(ENDED, cutoff);
    let ids: Vec<String> = ended.with("ORDER BY id LIMIT ?", CHUNK).column(conn).await?;
    let Some(last) = ids.last() else {
        return Ok(None);
    };
    after.clone_from(last);
    let condition = move |statement: Statement| {
        statement.then("id IN").tuples([ids.iter().map(Bind::arg).collect()]).then("AND").with(ENDED, cutoff)
    };
    Ok(Some(Stale { table: "credentials", key: "id", condition: Box::new(condition) }))
}

impl Stale {
    fn new(
        table: &'static str,
        key: &'static str,
        condition: &'static str,
        value: impl Bind + Send + Sync + 'static,
    ) -> Self {
        Self { table, key, condition: Box::new(move |statement| statement.with(condition, &value)) }
    }

    pub async fn any(&self, conn: &mut Conn) -> Result<bool> {
        let rows = (self.condition)(sql!("SELECT CAST(1 AS BIGINT) FROM").then(self.table).then("WHERE"));
        Ok(!rows.then("LIMIT 1").column::<i64>(conn).await?.is_empty())
    }

    pub async fn delete_chunk(&self, tx: &mut Conn) -> Result<()> {
        let Self { table, key, ref condition } = *self;
        let delete = sql!("DELETE FROM").then(table).then("WHERE (").then(key).then(") IN (SELECT").then(key);
        // FOR UPDATE is not in SQLite, so the condition comes twice: a row may be renewed between the two steps.
        let chunk = condition(delete.then("FROM").then(table).then("WHERE")).with("LIMIT ?) AND", CHUNK);
        condition(chunk).run(tx).await
    }
}
