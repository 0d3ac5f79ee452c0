//! The records that wait for the next batch, and the rates past which calls are counted in their place.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use super::packed::Packed;
use crate::policy::time::{MINUTE, Time};
use crate::service::model::Ending;
use crate::service::usage::{FULL_BATCH, OTHER_ACTIONS};
use crate::store::calls::{CallRow, Class};

/// A credential's calls have a record each for a burst of 1,000, and then at two a second.
const CREDENTIAL: Rate = Rate { interval: Duration::from_millis(500), burst: 1_000 };
/// A user's have for a burst of 4,000, and then at 20 a second.
const USER: Rate = Rate { interval: Duration::from_millis(50), burst: 4_000 };
/// A node's have for a burst of 10,000, and then at 100 a second.
const NODE: Rate = Rate { interval: Duration::from_millis(10), burst: 10_000 };
/// A credential that has used less of its burst than this is quiet. Half of a user's burst and of the node's is only
/// for such, so they keep their records beside a flood.
const QUIET: u32 = 50;
/// For each credential and outcome at a time. Further actions are counted together.
const MAX_COUNTS: usize = 200;
/// These two are reached only while the database does not keep up.
const MAX_SINGLES: usize = 50_000;
const MAX_CREDENTIALS: usize = 100_000;

struct Rate {
    /// Less than a second.
    interval: Duration,
    burst: u32,
}

/// When all that has been used of a rate is back.
#[derive(Clone, Copy, Default)]
struct Bucket(Option<Time>);

/// What calls must have in common to be counted together.
#[derive(Clone, Copy, Hash)]
pub(super) struct Kind<'a> {
    pub resource_id: &'a str,
    pub action: &'a str,
    pub class: Class,
    pub ending: Ending,
}

/// A record for a batch: of one call, or of several with what the first has in common with them.
pub(super) struct Unwritten {
    first: Arc<Packed>,
    calls: i64,
    last_at: Time,
}

/// A count, and how many of its calls are new.
type Grown = (Unwritten, i64);

pub(super) enum Kept {
    Alone(Arc<Packed>),
    Counted,
    Lost,
}

#[derive(Default)]
pub(super) struct Backlog {
    bucket: Bucket,
    users: HashMap<String, Bucket>,
    singles: Vec<Arc<Packed>>,
    /// By a keyed hash of the id, for which no caller can find a twin. Under a flood, each pointer is a cache miss.
    credentials: foldhash::HashMap<u64, Tally>,
    /// How many of those were there when the last batch was taken.
    carried_over: usize,
    has_news: bool,
    hasher: RandomState,
}

#[derive(Default)]
struct Tally {
    /// Counted calls use it too, so a flood has only counts for as long as it lasts.
    bucket: Bucket,
    /// Apart, because most floods have only one.
    latest: Option<Count>,
    earlier: Vec<Count>,
}

/// A flood touches only this, and not the row with its many strings.
struct Count {
    /// A keyed hash of its [`Kind`].
    kind: u64,
    calls: i64,
    last_at: Time,
    outcome: &'static str,
    first: Arc<Packed>,
    /// How many of its calls have gone into a batch.
    taken: i64,
}

impl Bucket {
    fn used(self, rate: &Rate, now: Time) -> u32 {
        let debt = self.0.map_or(0, |refilled_at| refilled_at.millis().saturating_sub(now.millis()).max(0));
        u32::try_from(debt).unwrap_or(u32::MAX).div_ceil(rate.interval.subsec_millis())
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
        self.singles.len() >= FULL_BATCH || self.credentials.len() >= self.carried_over + FULL_BATCH
    }

    /// The end of a call whose beginning is on disk. No rate holds it back. False if there is no room.
    pub fn add_ending(&mut self, row: &CallRow) -> bool {
        let has_room = self.singles.len() < MAX_SINGLES;
        self.singles.extend(has_room.then(|| Arc::new(Packed::of(row))));
        has_room
    }

    /// `at` is when the call began.
    pub fn add(
        &mut self,
        (credential_id, user_id): (&str, &str),
        kind: Kind<'_>,
        at: Time,
        now: Time,
        row: impl FnOnce() -> CallRow,
    ) -> Kept {
        self.has_news = true;
        let has_room = self.credentials.len() < MAX_CREDENTIALS;
        let tally = match self.credentials.entry(self.hasher.hash_one(credential_id)) {
            Entry::Vacant(_) if !has_room => return Kept::Lost,
            entry => entry.or_default(),
        };
        let used = tally.bucket.used(&CREDENTIAL, now);
        tally.bucket.take(&CREDENTIAL, now);
        let has_left =
            |bucket: Bucket, rate: &Rate| bucket.used(rate, now) < rate.burst / if used < QUIET { 1 } else { 2 };
        let is_alone = used < CREDENTIAL.burst
            && self.singles.len() < MAX_SINGLES
            && has_left(self.bucket, &NODE)
            && self.users.get(user_id).is_none_or(|bucket| has_left(*bucket, &USER));
        if !is_alone {
            tally.count(&self.hasher, kind, at, row);
            return Kept::Counted;
        }
        self.bucket.take(&NODE, now);
        self.users.entry(user_id.to_owned()).or_default().take(&USER, now);
        let row = Arc::new(Packed::of(&row()));
        self.singles.push(Arc::clone(&row));
        Kept::Alone(row)
    }

    /// The single records, and the counts that have grown. A count that is a minute old ends here.
    pub fn take(&mut self, now: Time) -> (impl Iterator<Item = Unwritten> + use<>, Vec<Grown>) {
        let mut grown = Vec::new();
        self.has_news = false;
        self.credentials.retain(|_, tally| {
            let mut goes_on = |count: &mut Count| {
                grown.extend(count.take());
                now < count.first.at + MINUTE
            };
            tally.latest.take_if(|count| !goes_on(count));
            tally.earlier.retain_mut(goes_on);
            // To raise a count costs less than a new row.
            tally.bucket.used(&CREDENTIAL, now) > 0 || tally.counts().any(|count| count.calls >= QUIET.into())
        });
        self.users.retain(|_, bucket| bucket.used(&USER, now) > 0);
        self.carried_over = self.credentials.len();
        let single = |first: Arc<Packed>| Unwritten { calls: 1, last_at: first.at, first };
        (std::mem::take(&mut self.singles).into_iter().map(single), grown)
    }
}

impl Tally {
    fn counts(&self) -> impl Iterator<Item = &Count> {
        self.latest.iter().chain(&self.earlier)
    }

    fn count(&mut self, hasher: &RandomState, kind: Kind<'_>, at: Time, row: impl FnOnce() -> CallRow) {
        let mut hash = hasher.hash_one(kind);
        let of_outcome = || self.counts().filter(|count| count.outcome == kind.ending.outcome).count();
        let overflows = self.counts().all(|count| count.kind != hash) && of_outcome() >= MAX_COUNTS;
        if overflows {
            hash = hasher.hash_one(Kind { action: OTHER_ACTIONS, ..kind });
        }
        if let Some(count) = self.latest.iter_mut().chain(&mut self.earlier).find(|count| count.kind == hash) {
            (count.calls, count.last_at) = (count.calls + 1, count.last_at.max(at));
            return;
        }
        let mut row = row();
        if overflows {
            (row.action, row.via, row.unlisted) = (OTHER_ACTIONS.to_owned(), None, false);
        }
        self.earlier.extend(self.latest.replace(Count {
            kind: hash,
            calls: 1,
            last_at: at,
            outcome: kind.ending.outcome,
            first: Arc::new(Packed::of(&row)),
            taken: 0,
        }));
    }
}

impl Count {
    fn take(&mut self) -> Option<Grown> {
        let added = self.calls - std::mem::replace(&mut self.taken, self.calls);
        (added > 0)
            .then(|| (Unwritten { first: Arc::clone(&self.first), calls: self.calls, last_at: self.last_at }, added))
    }
}

impl Unwritten {
    pub fn credential_id(&self) -> &str {
        self.first.credential_id()
    }

    pub fn row(&self) -> CallRow {
        let mut row = self.first.row();
        if self.calls > 1 {
            (row.count, row.last_at) = (self.calls, Some(self.last_at));
            // What was true of the first call alone goes.
            (row.uri, row.prompt, row.via, row.address, row.trace_id, row.error_code, row.micros) = Default::default();
        }
        row
    }
}

#[cfg(test)]
mod tests;
