//! The record of every change, every `create` call and every refused OAuth request.

mod deleted;
mod described;
mod journal;
mod refusals;
mod sentences;
mod wording;

use std::sync::Arc;

pub use self::deleted::{Deletion, OnRecord};
pub(super) use self::deleted::{record_deletion, remembered};
pub use self::described::{Described, Names};
use self::journal::Journal;
pub use self::journal::{REFUSAL_EVENT, REFUSALS_KEPT};
pub(super) use self::refusals::without_secrets;
pub(super) use self::sentences::chosen_name;
pub use self::sentences::{Sentence, kind_of_credential};
use super::cache::Cache;
use super::change::Database;
use super::model::{Actor, AuditFilter, AuditRecord};
use super::node::Node;
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::store::calls::Begun;
use crate::store::search::{Deadline, Found};
use crate::store::{Db, audit, users};

const DELETIONS_READ: i64 = 1_000;

pub struct Audit {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    journal: Journal,
}

impl Audit {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            journal: Journal::start(Db::clone(&node.db)),
        })
    }

    /// Newest first. A member sees only what concerns them.
    pub async fn records(
        &self,
        actor: &Actor,
        filter: AuditFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<AuditRecord>> {
        Ok(audit::list(&mut self.db.reader(), &within_reach(actor, filter)?, after, limit).await?)
    }

    /// As [`Self::described`], for somebody who waits.
    pub async fn find(
        &self,
        actor: &Actor,
        filter: AuditFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Found<Described>> {
        let filter = within_reach(actor, filter)?;
        let Found { rows, stop } = audit::find(&mut self.db.reader(), &filter, after, limit, Deadline::soon()).await?;
        Ok(Found { rows: self.describe(actor, rows).await?, stop })
    }

    /// To a member, a record that does not concern them does not exist.
    pub async fn record(&self, actor: &Actor, id: &str) -> Result<Described> {
        let own = actor.limited_to()?;
        let record = audit::by_id(&mut self.db.reader(), id.trim()).await?;
        let record = record.filter(|record| own.is_none() || record.user_id.as_deref() == own);
        let described = self.describe(actor, Vec::from_iter(record)).await?.pop();
        described.ok_or_else(|| Error::NotFound(t!("no audit event has that id")))
    }

    /// If nothing was `found`, the id of what was last deleted under that id or name.
    pub(super) async fn or_deleted(
        &self,
        actor: &Actor,
        found: Result<String>,
        event: &str,
        reference: &str,
        id_of: fn(AuditRecord) -> Option<String>,
    ) -> Result<String> {
        if !actor.is_admin() || !matches!(found, Err(Error::NotFound(_))) {
            return found;
        }
        let (wanted, mut after) = (users::fold(reference), None);
        let filter = AuditFilter { event: Some(event.into()), ..AuditFilter::default() };
        loop {
            let records = self.records(actor, filter.clone(), after.as_deref(), DELETIONS_READ).await?;
            let Some(last) = records.last() else {
                return found;
            };
            after = Some(last.id.clone());
            let deleted = records.into_iter().find_map(|record| {
                let has_the_name = record.text("name").is_some_and(|name| users::fold(name) == wanted);
                id_of(record).filter(|id| has_the_name || *id == wanted)
            });
            if let Some(id) = deleted {
                return Ok(id);
            }
        }
    }

    /// The events that the audit log holds.
    pub async fn events(&self, actor: &Actor) -> Result<Vec<String>> {
        actor.require_admin()?;
        Ok(audit::events(&mut self.db.reader()).await?)
    }

    /// Returns once the call's record, and its event if it has one, are durable.
    pub(super) async fn append_call(&self, event: Option<AuditRecord>, call: Option<Begun>) -> Result<()> {
        self.journal.append(event, call).await
    }
}

fn within_reach(actor: &Actor, filter: AuditFilter) -> Result<AuditFilter> {
    Ok(AuditFilter { user_id: actor.limited_to()?.map(str::to_owned).or(filter.user_id), ..filter })
}
