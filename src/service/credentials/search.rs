//! Finding keys and grants for somebody who waits. Among very many, a search may stop early and say where.

use super::{Credentials, limit_to_own};
use crate::error::Result;
use crate::service::model::{Actor, CredentialFilter, Listed};
use crate::store::credentials::search::{self, Order};
pub use crate::store::credentials::search::{Concern, EXPIRES_SOON, LIES_UNUSED};
use crate::store::search::{Deadline, Found};

impl Credentials {
    /// As [`Self::list`].
    pub async fn find(
        &self,
        actor: &Actor,
        mut filter: CredentialFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Found<Listed>> {
        if !limit_to_own(actor, &mut filter)? {
            return Ok(Found::default());
        }
        self.find_in(Order::KeysThenGrants, &filter, after, limit).await
    }

    /// For admins. Keys and grants together, newest first, beginning after the id `after`. With a concern, only keys,
    /// in that concern's order.
    pub async fn search(
        &self,
        actor: &Actor,
        filter: &CredentialFilter,
        concern: Option<Concern>,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Found<Listed>> {
        actor.require_admin()?;
        self.find_in(concern.map_or(Order::NewestFirst, Order::Of), filter, after, limit).await
    }

    /// Counts no further than `at_most`, so that a page need not wait for a million rows.
    pub async fn count(
        &self,
        actor: &Actor,
        filter: &CredentialFilter,
        concern: Option<Concern>,
        at_most: i64,
    ) -> Result<i64> {
        actor.require_admin()?;
        Ok(search::count(&mut self.db.reader(), filter, concern, at_most, self.clock.now()).await?)
    }

    async fn find_in(
        &self,
        order: Order,
        filter: &CredentialFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Found<Listed>> {
        Ok(search::find(&mut self.db.reader(), filter, order, after, limit, self.clock.now(), Deadline::soon()).await?)
    }
}
