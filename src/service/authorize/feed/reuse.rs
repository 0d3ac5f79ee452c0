//! Which answers a guard may give again, and for how long.

use std::time::Duration;

use super::ticket::Ticket;
use super::{Feed, number_in};
use crate::error::Result;
use crate::policy::scope::Level;
use crate::policy::time::Time;
use crate::service::authorize::Allowed;
use crate::service::caller::Caller;
use crate::service::model::{Attempt, Target};
use crate::wire::feed::Reuse;

/// How long an answer may be reused at most.
pub(super) const LONGEST: Duration = Duration::from_secs(5 * 60);

/// Proof that a view which is taken from now on has every change that a guard has heard of.
pub struct CaughtUp(());

impl Feed {
    /// `None` if this node is behind the guard, or does not know its cursor.
    pub fn caught_up_with(&self, cursor: &str) -> Option<CaughtUp> {
        let number = number_in(cursor)?;
        let entry = self.cache.with_history(|history| history.since(number).next())?;
        (self.cursor_at(&entry) == cursor).then_some(CaughtUp(()))
    }

    /// `None` unless cached facts alone have decided, and nothing had to be counted or written first.
    ///
    /// `is_trusted_at` says whether the secret with which the resource asked still works at a time.
    pub(crate) fn reuse(
        &self,
        _: CaughtUp,
        caller: &Caller,
        Allowed { permit, .. }: &Allowed,
        is_trusted_at: impl FnOnce(Time) -> bool,
    ) -> Result<Option<Reuse>> {
        let (now, asked) = (self.clock.now(), caller.attempt().and_then(Attempt::asked));
        let until = caller.admitted_until().min(now + LONGEST);
        let is_plain_read = permit.level() == Level::Read && !permit.is_paid() && permit.dispatched().is_empty();
        let has_rate = asked.is_some() && !caller.quotas(permit).is_empty();
        // With a secret that is about to end, the guard might not be able to report.
        if !is_plain_read || has_rate || !is_trusted_at(now + LONGEST + LONGEST) {
            return Ok(None);
        }
        let (credential, resource) = (caller.credential(), &caller.resource);
        let subjects = [&credential.id, &credential.user_id].into_iter().chain(&credential.client_id);
        let action = asked.filter(|asked| matches!(asked.target, Target::Action)).map(|asked| &asked.action);
        Ok(Some(Reuse {
            for_ms: until.since(now).as_millis().try_into().unwrap_or_default(),
            depends_on: subjects.map(|id| self.label(resource, id)).collect(),
            any_arguments: action.is_some_and(|action| caller.admitted().ignores_arguments(&resource.catalog, action)),
            ticket: Ticket::of(caller, until).signed(&self.mac_key, resource)?,
        }))
    }
}
