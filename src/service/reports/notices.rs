//! Credentials that an admin should look at.

use std::cmp::Reverse;

use super::Reports;
use crate::error::{Error, Result};
use crate::policy::time::{DAY, HOUR, Time};
use crate::service::audit::OnRecord;
use crate::service::model::{Actor, Listed};
use crate::store::activity::{self, Refusals};

const DAYS: u32 = 7;
/// Refusals in the last 24 hours are a surge from this many, and from this many times those of a day before.
const LEAST_SURGE: i64 = 20;
const SURGE_FACTOR: i64 = 5;
/// For each kind, so that none pushes out another.
const SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoticeKind {
    TriedBlockedAction,
    UsedAfterRevocation,
    /// With the refusals of all the days before.
    Surge {
        earlier: i64,
    },
}

pub struct Notice {
    pub kind: NoticeKind,
    pub listed: Listed,
    pub is_live: bool,
    pub is_deleted: bool,
    pub times: i64,
    /// The hour of the latest, if that is known.
    pub last_hour: Option<Time>,
    /// How many more credentials there are of its kind, if it is the last that is shown.
    pub more: usize,
}

impl Reports {
    /// Those of the last seven days. What is no longer live can only be noticed for being used.
    pub async fn notices(&self, actor: &Actor) -> Result<Vec<Notice>> {
        actor.require_admin()?;
        self.usage.flush().await?;
        let (now, mut notices) = (self.clock.now(), Vec::new());
        let recently = now.floor(HOUR) - DAY + HOUR;
        let refusals =
            activity::refusals(&mut self.db.reader(), recently - (DAYS - 1) * DAY, recently, LEAST_SURGE).await?;
        for finding in [blocked, revoked, surge] {
            let mut found: Vec<_> = refusals.iter().filter_map(|it| Some((finding(it)?, &it.credential_id))).collect();
            found.sort_by_key(|((_, times, last_hour), id)| Reverse((*last_hour, *times, *id)));
            let (mut found, start) = (found.into_iter(), notices.len());
            while let Some(((kind, times, last_hour), id)) = found.next() {
                let OnRecord { listed, deletion } = match self.credentials.on_record(actor, id).await {
                    Err(Error::NotFound(_)) => continue,
                    on_record => on_record?,
                };
                let (is_live, is_deleted) = (listed.status(now).is_live(), deletion.is_some());
                if kind == NoticeKind::UsedAfterRevocation || is_live {
                    let is_last = notices.len() + 1 == start + SHOWN;
                    let more = if is_last { found.len() } else { 0 };
                    notices.push(Notice { kind, listed, is_live, is_deleted, times, last_hour, more });
                    if is_last {
                        break;
                    }
                }
            }
        }
        Ok(notices)
    }
}

type Finding = Option<(NoticeKind, i64, Option<Time>)>;

fn blocked(it: &Refusals) -> Finding {
    (it.blocked > 0).then_some((NoticeKind::TriedBlockedAction, it.blocked, it.last_blocked))
}

fn revoked(it: &Refusals) -> Finding {
    (it.revoked > 0).then_some((NoticeKind::UsedAfterRevocation, it.revoked, it.last_revoked))
}

fn surge(it: &Refusals) -> Finding {
    let is_surge = it.recent >= LEAST_SURGE && it.recent * i64::from(DAYS - 1) >= SURGE_FACTOR * it.earlier;
    is_surge.then_some((NoticeKind::Surge { earlier: it.earlier }, it.recent, None))
}
