//! The records that wait for the next batch, and the rates past which calls are counted in their place.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use crate::policy::time::{MINUTE, Time};
use crate::service::model::Ending;
use crate::service::usage::{FULL_BATCH, OTHER_ACTIONS};
use crate::store::calls::{CallRow, Class};

/// A credential's calls have a record each for a burst of 1,000, and then at two a second.
const CREDENTIAL: Rate = Rate { interval: Duration::from_millis(500), burst: 1_000 };
/// A user's have for a burst of 4,000, and then at 20 a second.
const USER: Rate = Rate { interval: Duration::from_millis(50), burst: 4_000 };
/// A node's have for a burst of 10,000, and then at 200 a second.
const NODE: Rate = Rate { interval: Duration::from_millis(5), burst: 10_000 };
/// A credential that has used less of its burst than this is quiet. Half of a user's burst and of the node's is only
/// for such, so they keep their records beside a flood.
const QUIET: u32 = 50;
/// For each credential and outcome in a minute. Further actions are counted together.
const MAX_COUNTS: usize = 200;
/// These two are reached only while the database does not keep up.
const MAX_SINGLES: usize = 50_000;
const MAX_CREDENTIALS: usize = 100_000;

struct Rate {
    interval: Duration,
    burst: u32,
}

/// When all that has been used of a rate is back.
#[derive(Clone, Copy, Default)]
struct Bucket(Option<Time>);

/// What calls must have in common to be counted together.
#[derive(Clone, Copy)]
pub(super) struct Kind<'a> {
    pub user_id: &'a str,
    pub resource_id: &'a str,
    pub action: &'a str,
    pub class: Class,
    pub ending: Ending,
}

/// A count, and how many of its calls are new.
type Grown = (Arc<CallRow>, i64);

pub(super) enum Kept {
    Alone(Arc<CallRow>),
    Counted,
    Lost,
}

#[derive(Default)]
pub(super) struct Backlog {
    bucket: Bucket,
    users: HashMap<String, Bucket>,
    singles: Vec<Arc<CallRow>>,
    credentials: HashMap<String, Tally>,
    /// How many of those were there when the last batch was taken.
    carried_over: usize,
    has_news: bool,
}

#[derive(Default)]
struct Tally {
    /// Counted calls use it too, so a flood has only counts for as long as it lasts.
    bucket: Bucket,
    counts: Vec<Count>,
}

struct Count {
    /// As it was asked for. The row has it masked.
    action: String,
    row: Arc<CallRow>,
    /// How many of its calls have gone into a batch.
    taken: i64,
}

impl Bucket {
    fn used(self, rate: &Rate, now: Time) -> u32 {
        let debt = self.0.map_or(Duration::ZERO, |refilled_at| refilled_at.since(now));
        u32::try_from(debt.as_millis().div_ceil(rate.interval.as_millis())).unwrap_or(u32::MAX)
    }

    fn take(&mut self, rate: &Rate, now: Time) {
        self.0 = Some((self.0.unwrap_or(now).max(now) + rate.interval).min(now + rate.interval * rate.burst));
    }
}

impl Backlog {
    pub fn is_idle(&self) -> bool {
        !self.has_news
    }

    pub fn is_full(&self) -> bool {
        self.credentials.len() >= self.carried_over + FULL_BATCH
    }

    /// The end of a call whose beginning is on disk. No rate holds it back. False if there is no room.
    pub fn add_ending(&mut self, row: Arc<CallRow>) -> bool {
        let has_room = self.singles.len() < MAX_SINGLES;
        self.singles.extend(has_room.then_some(row));
        has_room
    }

    /// `at` is when the call began.
    pub fn add(
        &mut self,
        credential_id: &str,
        kind: Kind<'_>,
        at: Time,
        now: Time,
        row: impl FnOnce() -> CallRow,
    ) -> Kept {
        self.has_news = true;
        let has_room = self.credentials.len() < MAX_CREDENTIALS;
        let tally = match self.credentials.get_mut(credential_id) {
            Some(tally) => tally,
            None if has_room => self.credentials.entry(credential_id.to_owned()).or_default(),
            None => return Kept::Lost,
        };
        let used = tally.bucket.used(&CREDENTIAL, now);
        tally.bucket.take(&CREDENTIAL, now);
        let has_left =
            |bucket: Bucket, rate: &Rate| bucket.used(rate, now) < rate.burst / if used < QUIET { 1 } else { 2 };
        let is_alone = used < CREDENTIAL.burst
            && self.singles.len() < MAX_SINGLES
            && has_left(self.bucket, &NODE)
            && self.users.get(kind.user_id).is_none_or(|bucket| has_left(*bucket, &USER));
        if !is_alone {
            tally.count(kind, at, row);
            return Kept::Counted;
        }
        self.bucket.take(&NODE, now);
        self.users.entry(kind.user_id.to_owned()).or_default().take(&USER, now);
        let row = Arc::new(row());
        self.singles.push(Arc::clone(&row));
        Kept::Alone(row)
    }

    /// The single records, and the counts that have grown.
    pub fn take(&mut self, now: Time) -> (Vec<Arc<CallRow>>, Vec<Grown>) {
        let mut grown = Vec::new();
        self.has_news = false;
        self.credentials.retain(|_, tally| {
            let used = tally.bucket.used(&CREDENTIAL, now);
            tally.counts.retain_mut(|count| {
                let added = count.row.count - std::mem::replace(&mut count.taken, count.row.count);
                grown.extend((added > 0).then(|| (Arc::clone(&count.row), added)));
                used >= QUIET && now < count.row.at + MINUTE
            });
            used > 0
        });
        self.users.retain(|_, bucket| bucket.used(&USER, now) > 0);
        self.carried_over = self.credentials.len();
        (std::mem::take(&mut self.singles), grown)
    }
}

impl Tally {
    fn count(&mut self, kind: Kind<'_>, at: Time, row: impl FnOnce() -> CallRow) {
        let is_alike = |count: &Count, action: &str| {
            let row = &count.row;
            count.action == action
                && (row.class, row.outcome.as_str()) == (kind.class, kind.ending.outcome)
                && row.cause.as_deref() == kind.ending.cause
                && row.resource_id == kind.resource_id
        };
        let is_current = |count: &Count| at < count.row.at + MINUTE;
        let mut found = self.counts.iter().rposition(|count| is_alike(count, kind.action) && is_current(count));
        let of_outcome = || self.counts.iter().filter(|count| count.row.outcome == kind.ending.outcome).count();
        let overflows = found.is_none() && of_outcome() >= MAX_COUNTS;
        if overflows {
            found = self.counts.iter().rposition(|count| is_alike(count, OTHER_ACTIONS));
        }
        match found.and_then(|position| self.counts.get_mut(position)) {
            Some(count) => Arc::make_mut(&mut count.row).add_call(at),
            None => {
                let (action, mut row) = (if overflows { OTHER_ACTIONS } else { kind.action }, row());
                if overflows {
                    (row.action, row.via, row.unlisted) = (action.to_owned(), None, false);
                }
                self.counts.reserve_exact(usize::from(self.counts.is_empty()));
                self.counts.push(Count { action: action.to_owned(), row: Arc::new(row), taken: 0 });
            }
        }
    }
}

impl CallRow {
    /// What was true of the first call alone goes.
    fn add_call(&mut self, at: Time) {
        self.count += 1;
        self.last_at = self.last_at.max(Some(at.max(self.at)));
        (self.uri, self.prompt, self.via, self.address, self.trace_id, self.error_code, self.micros) =
            Default::default();
    }
}

#[cfg(test)]
mod tests;
