//! Writes the records that belong to no change, many in one commit.

use crate::error::{Error, Result};
use crate::service::grouped::Grouped;
use crate::service::model::AuditRecord;
use crate::store::calls::{self, Begun};
use crate::store::{self, Db, audit};

pub(super) struct Journal(Grouped<Entry, ()>);

type Entry = (Option<AuditRecord>, Option<Begun>);

/// Strangers can cause refusals, so only the newest are kept.
pub const REFUSALS_KEPT: i64 = 2_000;

pub const REFUSAL_EVENT: &str = "oauth.refused";

impl Journal {
    pub fn start(db: Db) -> Self {
        Self(Grouped::start(move |entries| write(db.clone(), entries)))
    }

    /// Returns once both are durable.
    pub async fn append(&self, record: Option<AuditRecord>, call: Option<Begun>) -> Result<()> {
        let unwritten = |error| Error::Unavailable(anyhow::anyhow!("the audit log cannot be written: {error}"));
        self.0.ask((record, call)).await.map_err(unwritten)
    }
}

async fn write(db: Db, entries: Vec<Entry>) -> store::Result<Vec<()>> {
    let (records, begun): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    let records: Vec<_> = records.into_iter().flatten().collect();
    let mut tx = db.begin().await?;
    audit::insert(&mut tx, &records).await?;
    calls::begin(&mut tx, &begun.iter().flatten().collect::<Vec<_>>()).await?;
    if records.iter().any(|record| record.event == REFUSAL_EVENT) {
        audit::trim(&mut tx, REFUSAL_EVENT, REFUSALS_KEPT).await?;
    }
    tx.commit().await?;
    Ok(vec![(); begun.len()])
}
