//! Gives answers of the check API again, under the rules of valetkey's own cache.
//!
//! 1. A renewal notes the time, asks the feed, drops what has changed, and only then publishes that time.
//! 2. A kept answer is given only under a lease that held when the question came.
//! 3. An answer is kept only if the cursor has not moved since its check was sent.

mod answers;
mod backlog;
mod question;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use self::answers::Answers;
pub(super) use self::answers::Kept;
use self::backlog::{Backlog, Batch};
pub(super) use self::question::Question;
use super::Error;
use super::issuer::Account;
use crate::wire::CheckAnswer;
use crate::wire::feed::{FeedAnswer, FeedRequest, ReportAnswer};
use crate::wire::lease::{LEASE, Moment};

const SHORTEST_REPORT_PAUSE: Duration = Duration::from_secs(1);
/// A report's cost grows with its answers, and hardly with their uses. So with many, fewer reports go.
const REPORT_PAUSE_PER_ANSWER: Duration = Duration::from_micros(250);
const LONGEST_REPORT_PAUSE: Duration = Duration::from_secs(5);
/// Keeps an outage from doubling the requests, and from filling the log.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Follower {
    account: Arc<Account>,
    state: Mutex<State>,
    /// Holding it is the right to renew.
    renewing: Arc<tokio::sync::Mutex<()>>,
    /// Held for the length of a flush: what it could not report waits here for the next one.
    unreported: tokio::sync::Mutex<VecDeque<Batch>>,
    fills_up: Notify,
}

#[derive(Default)]
struct State {
    lease: Option<Moment>,
    cursor: Option<Arc<str>>,
    /// Counts the times that the cursor has moved.
    generation: u64,
    answers: Answers,
    backlog: Backlog,
    has_reporter: bool,
}

/// Where the guard stood when it had no answer.
pub(super) struct Miss<'f, 'q> {
    follower: &'f Follower,
    question: Question<'q>,
    asked: Moment,
    generation: u64,
    cursor: Arc<str>,
}

impl Miss<'_, '_> {
    /// It goes with the check.
    pub fn cursor(&self) -> String {
        self.cursor.to_string()
    }

    /// Takes an answer that allows.
    pub fn keep(self, answer: &CheckAnswer) {
        let mut state = self.follower.state();
        if state.generation == self.generation {
            state.answers.insert(&self.question, self.asked, answer);
        }
    }
}

impl Follower {
    pub fn new(account: &Arc<Account>) -> Arc<Self> {
        let (state, renewing, unreported, fills_up) = Default::default();
        Arc::new(Self { account: Arc::clone(account), state, renewing, unreported, fills_up })
    }

    /// An answer that it gives is noted for the next report. It never waits: the check API is no slower than the feed.
    pub fn answer<'q>(
        self: &Arc<Self>,
        question: Question<'q>,
        address: Option<IpAddr>,
    ) -> Result<Arc<Kept>, Option<Miss<'_, 'q>>> {
        let (asked, mut state) = (Moment::now(), self.state());
        let age = state.lease.map_or(Duration::MAX, |noted| noted.until(asked));
        let kept = state.answers.get(&question, asked).filter(|_| age < LEASE);
        let given = kept.filter(|kept| state.backlog.add(kept, address, asked)).ok_or_else(|| {
            Some(Miss { follower: self, question, asked, generation: state.generation, cursor: state.cursor.clone()? })
        });
        let needs_reporter = given.is_ok() && !std::mem::replace(&mut state.has_reporter, true);
        let is_filling_up = state.backlog.is_half_full();
        drop(state);
        if age > LEASE / 2 {
            self.begin_renewal();
        }
        if needs_reporter {
            tokio::spawn(Arc::clone(self).keep_reporting());
        }
        if is_filling_up {
            self.fills_up.notify_one();
        }
        given
    }

    /// Reports every use that came before this call.
    pub async fn flush(&self) -> Result<(), Error> {
        let mut unreported = self.unreported.lock().await;
        let earlier = self.report_all(&mut unreported).await?;
        let mut first_id = [0; 16];
        aws_lc_rs::rand::fill(&mut first_id).map_err(|_| Error::Unavailable("drawing random bytes failed".into()))?;
        let taken = self.state().backlog.take();
        unreported.extend(taken.into_iter().flat_map(|uses| uses.into_batches(u128::from_le_bytes(first_id))));
        self.report_all(&mut unreported).await?.or(earlier).map_or(Ok(()), Err)
    }

    /// Unless one is under way. It has a task of its own, since the request that began it does not wait.
    fn begin_renewal(self: &Arc<Self>) {
        if let Ok(renewing) = Arc::clone(&self.renewing).try_lock_owned() {
            let follower = Arc::clone(self);
            tokio::spawn(async move {
                if let Err(cause) = follower.renew().await {
                    tracing::warn!(%cause, "the guard cannot follow the feed, and asks about every call");
                    tokio::time::sleep(FAILURE_PAUSE).await;
                }
                drop(renewing);
            });
        }
    }

    async fn renew(&self) -> Result<(), Error> {
        let request = FeedRequest { cursor: self.state().cursor.as_deref().map(str::to_owned) };
        let noted = Moment::now();
        let FeedAnswer { cursor, drop_all, changed } =
            self.account.send(self.account.post("/v1/feed").json(&request)).await?;
        let mut state = self.state();
        match drop_all {
            true => state.answers.clear(),
            false => state.answers.evict(&changed),
        }
        state.generation += u64::from(state.cursor.as_deref() != Some(&cursor));
        (state.cursor, state.lease) = (Some(cursor.into()), Some(noted));
        Ok(())
    }

    /// Ends when nothing is left to report, so an idle guard does nothing.
    async fn keep_reporting(self: Arc<Self>) {
        loop {
            if timeout(SHORTEST_REPORT_PAUSE, self.fills_up.notified()).await.is_err() {
                let pause = (REPORT_PAUSE_PER_ANSWER * self.state().backlog.answers()).min(LONGEST_REPORT_PAUSE);
                drop(timeout(pause.saturating_sub(SHORTEST_REPORT_PAUSE), self.fills_up.notified()).await);
            }
            if let Err(cause) = self.flush().await {
                tracing::warn!(%cause, "the guard could not report the calls that it allowed");
                tokio::time::sleep(FAILURE_PAUSE).await;
            }
            let mut state = self.state();
            if state.backlog.is_empty() {
                state.has_reporter = false;
                return;
            }
        }
    }

    /// It stops at an outage. Otherwise it gives why some uses will never be counted, if so.
    async fn report_all(&self, unreported: &mut VecDeque<Batch>) -> Result<Option<Error>, Error> {
        let mut loss = None;
        while let Some(batch) = unreported.front() {
            match self.report(batch).await {
                Ok(ReportAnswer { ignored: 0 }) => {}
                Ok(ReportAnswer { ignored }) => {
                    loss = Some(Error::Rejected(format!("valetkey ignored {ignored} calls")))
                }
                Err(outage @ Error::Unavailable(_)) => return Err(outage),
                Err(rejection) => loss = Some(rejection),
            }
            unreported.pop_front();
        }
        self.state().backlog.confirm();
        Ok(loss)
    }

    async fn report(&self, batch: &Batch) -> Result<ReportAnswer, Error> {
        let request = self.account.post("/v1/feed/uses").json(&batch.report()?);
        self.account.send(request).await
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
