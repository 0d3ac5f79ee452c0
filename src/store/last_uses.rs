//! When credentials were last used. A use goes to a narrow table, and from there to the credential's row once a day.

use std::sync::Arc;
use std::time::Duration;

use super::statement::{ROWS_PER_INSERT, sql};
use super::values::Bind;
use super::{Conn, Result};
use crate::policy::time::{DAY, Time};

/// Far less than the time after which a key counts as unused, so that the index of those needs only the rows.
const KEPT_APART: Duration = DAY;
const CHUNK: i64 = 512;

/// As SQL, for a row of `credentials`.
macro_rules! last_use {
    () => {
        "COALESCE((SELECT at FROM recent_uses WHERE credential_id = credentials.id AND at > COALESCE(last_used_at, 0)),
                  last_used_at)"
    };
}
pub(super) use last_use;

/// Another node may have written a later one.
pub(super) async fn add(tx: &mut Conn, uses: &[(Arc<str>, Time)]) -> Result<()> {
    for chunk in uses.chunks(ROWS_PER_INSERT) {
        sql!("INSERT INTO recent_uses (credential_id, at, since) VALUES")
            .tuples(chunk.iter().map(|(id, at)| vec![id.arg(), at.arg(), at.arg()]))
            .then("ON CONFLICT (credential_id) DO UPDATE SET at = excluded.at WHERE recent_uses.at < excluded.at")
            .run(tx)
            .await?;
    }
    Ok(())
}

/// A chunk of the credentials whose last use is to move to their rows, beginning after the id `after`.
pub async fn due(conn: &mut Conn, after: &str, now: Time) -> Result<Vec<String>> {
    let due = "SELECT credential_id FROM recent_uses WHERE credential_id > $1 AND since < $2 ORDER BY credential_id";
    sql!(due, after, now - KEPT_APART).with("LIMIT ?", CHUNK).column(conn).await
}

pub async fn move_to_rows(tx: &mut Conn, ids: &[String]) -> Result<()> {
    for chunk in ids.chunks(ROWS_PER_INSERT) {
        let taken =
            sql!("DELETE FROM recent_uses WHERE credential_id IN").tuples([chunk.iter().map(Bind::arg).collect()]);
        let uses: Vec<(String, Time)> = taken.then("RETURNING credential_id, at").all(tx).await?;
        if !uses.is_empty() {
            sql!("UPDATE credentials SET last_used_at = uses.column2 FROM (VALUES")
                .tuples(uses.iter().map(|(id, at)| vec![id.arg(), at.arg()]))
                .then(") AS uses WHERE id = uses.column1 AND (last_used_at IS NULL OR last_used_at < uses.column2)")
                .run(tx)
                .await?;
        }
    }
    Ok(())
}
