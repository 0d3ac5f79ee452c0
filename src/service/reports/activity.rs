//! What one credential did.

use super::Reports;
use crate::error::Result;
use crate::policy::decision::Denial;
use crate::policy::time::{HOUR, Time};
use crate::service::model::{ALLOWED, Actor};
use crate::service::usage::{Totals, UpstreamFault};
use crate::store::activity;
pub use crate::store::activity::{CallCount, SeenAddress};

pub const HOURS_CHARTED: u32 = 48;
pub const MAX_ROWS: i64 = 200;

/// As far back as usage is kept.
pub struct Activity {
    /// Of calls alone.
    pub totals: Totals,
    /// These three have other uses too, such as handshakes.
    pub by_outcome: Vec<CallCount>,
    pub by_action: Vec<CallCount>,
    /// A row for each hour, action and outcome, newest first.
    pub latest: Vec<CallCount>,
    /// The last [`HOURS_CHARTED`] hours, oldest first, with the idle ones.
    pub hours: Vec<Hour>,
    pub addresses: Vec<SeenAddress>,
}

pub struct Hour {
    pub start: Time,
    pub calls: Totals,
}

impl CallCount {
    pub fn is_allowed(&self) -> bool {
        self.outcome == ALLOWED
    }

    pub fn fault(&self) -> Option<UpstreamFault> {
        self.outcome.parse().ok()
    }
}

impl Activity {
    pub fn attempts_after_revocation(&self) -> Option<&CallCount> {
        self.by_outcome.iter().find(|calls| calls.outcome == Denial::Revoked.reason())
    }
}

impl Reports {
    /// For the credential's owner and for admins.
    pub async fn activity(&self, actor: &Actor, credential_id: &str) -> Result<Activity> {
        let id = self.credentials.on_record(actor, credential_id).await?.listed.credential.id;
        self.usage.flush().await?;
        let mut conn = self.db.reader();
        let first_hour = self.clock.now().floor(HOUR) - HOUR * (HOURS_CHARTED - 1);
        let hourly = activity::by_hour(&mut conn, &id, first_hour - HOUR).await?;
        let hour = |number| {
            let start = first_hour + HOUR * number;
            Hour { start, calls: totals(hourly.iter().filter(|calls| calls.hour == start)) }
        };
        Ok(Activity {
            totals: totals(hourly.iter()),
            hours: (0..HOURS_CHARTED).map(hour).collect(),
            by_outcome: activity::by_outcome(&mut conn, &id).await?,
            by_action: activity::by_action(&mut conn, &id, MAX_ROWS).await?,
            latest: activity::latest(&mut conn, &id, MAX_ROWS).await?,
            addresses: activity::addresses(&mut conn, &id).await?,
        })
    }

    /// Whether any of its calls was let through. A page asks this every few seconds, so it writes only if it must.
    pub async fn has_called(&self, actor: &Actor, credential_id: &str) -> Result<bool> {
        let id = self.credentials.get(actor, credential_id).await?.credential.id;
        let is_stored = async || {
            let calls = totals(activity::by_hour(&mut self.db.reader(), &id, self.clock.now()).await?.iter());
            Result::<_>::Ok(calls.allowed + calls.failed > 0)
        };
        if is_stored().await? {
            return Ok(true);
        }
        self.usage.flush_if_used(&id).await?;
        // Even if that wrote nothing, another flush may have ended since the first look.
        is_stored().await
    }
}

fn totals<'a>(rows: impl Iterator<Item = &'a CallCount>) -> Totals {
    let mut totals = Totals::default();
    rows.for_each(|row| totals.add(&row.outcome, row.calls));
    totals
}
