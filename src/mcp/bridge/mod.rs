//! Lets callers of any revision share one server that has a single channel, such as a process's standard streams.
//!
//! The bridge is the server's only client. It starts the server on demand and makes the handshake itself, so a caller's
//! session is only a note of what that caller can do, and outlasts the server.

mod attribution;
mod call;
mod caller;
pub mod channel;
mod endpoint;
mod handshake;
mod listeners;
mod questions;
mod revisions;
mod server;
mod subscriptions;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout};

pub use self::caller::{is_session, new_session};
use self::channel::Channel;
use self::handshake::Description;
use self::listeners::Listeners;
use self::questions::Questions;
pub use self::questions::{Mailbox, outcome_address};
pub use self::revisions::agreed_version;
use self::server::Server;
use self::subscriptions::Subscriptions;
use super::Era;
use super::cancellations::Cancellations;
use super::object::Object;

/// A first start may download the server.
pub const START_TIMEOUT: Duration = Duration::from_secs(300);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A request waits out a back-off of up to this, and is refused during a longer one.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// A server that has run this long starts its back-off anew.
const STABLE: Duration = Duration::from_secs(60);

/// What the bridge itself can find wrong. Each completes "The server ...".
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("was stopped")]
    Stopped,
    #[error("does not read its input")]
    Congested,
    #[error("did not answer within {} minutes of its start", START_TIMEOUT.as_secs() / 60)]
    Silent,
    #[error("has too many questions that its callers have not answered")]
    TooManyQuestions,
    #[error("refused the handshake: {0}")]
    Handshake(String),
}

/// The error of whatever carries a channel.
pub trait Error: From<Fault> + Clone + Display + Send + Sync + 'static {
    /// The same, for a server that has not got any caller's message.
    fn at_start(self) -> Self {
        self
    }

    /// False if the server is not to blame, and may be tried again at once.
    fn needs_backoff(&self) -> bool {
        true
    }

    /// The same, for a call that may have been carried out in part.
    fn after_sending(self) -> Self {
        self
    }
}

pub type Dial<E> = Box<dyn Fn() -> BoxFuture<'static, Result<Channel<E>, E>> + Send + Sync>;

/// Takes the messages of one answer or stream to a caller.
type Out<E> = mpsc::Sender<Result<Object, E>>;

pub struct Bridge<E> {
    dial: Dial<E>,
    /// What the server is told that its client can do. No caller is asked for more.
    capabilities: Value,
    life: Mutex<Life<E>>,
    listeners: Mutex<Listeners<E>>,
    questions: Arc<Questions<E>>,
    cancellations: Cancellations,
}

struct Life<E> {
    run: Option<Run<E>>,
    /// How the last run ended, and when the next may begin.
    failed: Option<(E, Instant)>,
    backoff: Duration,
    requests: usize,
    used_at: Instant,
    is_closed: bool,
}

/// `None` while the server starts.
type Started<E> = Option<Result<Arc<Running<E>>, E>>;

struct Run<E> {
    started: watch::Receiver<Started<E>>,
    task: AbortHandle,
}

struct Running<E> {
    server: Arc<Server<E>>,
    description: Description,
    subscriptions: Mutex<Subscriptions>,
}

/// Keeps the server from counting as idle.
struct InUse<E>(Arc<Bridge<E>>);

/// Ends a server's calls even if its run is aborted.
struct Ending<E: Error>(Arc<Server<E>>);

impl<E: Error> Bridge<E> {
    /// Without a mailbox, the answer to a question must come to this very bridge.
    pub fn new(dial: Dial<E>, capabilities: Value, mailbox: Option<Arc<dyn Mailbox>>) -> Arc<Self> {
        let (backoff, used_at) = (Duration::ZERO, Instant::now());
        Arc::new(Self {
            dial,
            capabilities,
            life: Mutex::new(Life { run: None, failed: None, backoff, requests: 0, used_at, is_closed: false }),
            listeners: Mutex::default(),
            questions: Questions::new(mailbox),
            cancellations: Cancellations::default(),
        })
    }

    /// Returns the server's era once it answers. One that knows both gets `preferred`.
    pub async fn start(self: &Arc<Self>, preferred: Era) -> Result<Era, E> {
        Ok(self.running(preferred).await?.description.era)
    }

    /// How long the server has run with nothing to do. `None` if it is needed, starting or not running.
    pub fn idle_for(&self) -> Option<Duration> {
        self.idle_time(&self.life.lock())
    }

    pub fn is_busy(&self) -> bool {
        self.life.lock().requests > 0
    }

    /// The next request starts it again.
    pub fn stop_if_idle_for(&self, span: Duration) {
        let mut life = self.life.lock();
        if self.idle_time(&life).is_some_and(|idle| idle >= span) {
            life.stop();
        }
    }

    /// Starts a server again that has crashed while a caller listens for a resource.
    pub fn revive(self: &Arc<Self>) {
        let is_awaited = self.listeners.lock().awaits_updates();
        if is_awaited {
            drop(self.begin_run(Era::Handshake));
        }
    }

    /// Whether nothing runs, listens or has asked for this long.
    pub fn is_abandoned_for(&self, span: Duration) -> bool {
        let life = self.life.lock();
        life.run.is_none() && life.requests == 0 && life.used_at.elapsed() >= span && self.listeners.lock().is_empty()
    }

    /// Stops the server for good, and ends every call and stream.
    pub fn close(&self) {
        let mut life = self.life.lock();
        life.is_closed = true;
        life.stop();
        *self.listeners.lock() = Listeners::default();
    }

    fn idle_time(&self, life: &Life<E>) -> Option<Duration> {
        let is_idle = life.requests == 0 && life.running().is_some() && !self.listeners.lock().awaits_updates();
        is_idle.then(|| life.used_at.elapsed())
    }

    fn in_use(self: &Arc<Self>) -> InUse<E> {
        self.life.lock().requests += 1;
        InUse(Arc::clone(self))
    }

    /// The start goes on if whoever asked gives up.
    async fn running(self: &Arc<Self>, preferred: Era) -> Result<Arc<Running<E>>, E> {
        let mut started = self.begin_run(preferred)?;
        let outcome = started.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(E::from(Fault::Stopped).at_start()))
    }

    fn begin_run(self: &Arc<Self>, preferred: Era) -> Result<watch::Receiver<Started<E>>, E> {
        let mut life = self.life.lock();
        if let Some(run) = &life.run {
            return Ok(run.started.clone());
        }
        let pause = life.failed.as_ref().map_or(Duration::ZERO, |(_, until)| until.duration_since(Instant::now()));
        match &life.failed {
            _ if life.is_closed => return Err(E::from(Fault::Stopped).at_start()),
            Some((failure, _)) if pause > LONGEST_WAIT => return Err(failure.clone().at_start()),
            _ => {}
        }
        let (report, started) = watch::channel(None);
        let task = tokio::spawn(Arc::clone(self).run(preferred, pause, report)).abort_handle();
        life.run = Some(Run { started: started.clone(), task });
        Ok(started)
    }

    async fn run(self: Arc<Self>, preferred: Era, pause: Duration, report: watch::Sender<Started<E>>) {
        sleep(pause).await;
        let mut served = self.serve(preferred, &report).await;
        // Some servers exit if their first message is not `initialize`.
        if preferred == Era::Stateless && served.ended_while_opening {
            served = self.serve(Era::Handshake, &report).await;
        }
        // First, so that a caller who repeats its request at once gets a new server.
        self.life.lock().note_end(served.failure.clone(), served.ran_for);
        served.server.inspect(|Ending(server)| server.end(served.failure.clone()));
        if report.borrow().is_none() {
            report.send_replace(Some(Err(served.failure.at_start())));
        }
    }

    async fn serve(&self, preferred: Era, report: &watch::Sender<Started<E>>) -> Served<E> {
        let mut served = Served::before_start(Fault::Silent.into());
        let Channel { to_server, from_server } = match (self.dial)().await {
            Ok(channel) => channel,
            Err(failure) => return Served::before_start(failure),
        };
        let server = Server::new(to_server);
        served.server = Some(Ending(Arc::clone(&server)));
        let mut receiving = Box::pin(server.receive(from_server, &self.listeners));
        let description = tokio::select! {
            failure = &mut receiving => return Served { failure, ended_while_opening: true, ..served },
            opened = timeout(START_TIMEOUT, handshake::open(&server, &self.capabilities, preferred)) => match opened {
                Ok(Ok(description)) => description,
                Ok(Err(failure)) => return Served { failure, ..served },
                Err(_) => return served,
            },
        };
        let running = Arc::new(Running { server: Arc::clone(&server), description, subscriptions: Mutex::default() });
        self.life.lock().used_at = Instant::now();
        report.send_replace(Some(Ok(running)));
        self.update_subscriptions();
        let began = Instant::now();
        Served { failure: receiving.await, ran_for: began.elapsed(), ..served }
    }
}

/// How one start of the server came to its end.
struct Served<E: Error> {
    failure: E,
    server: Option<Ending<E>>,
    ended_while_opening: bool,
    ran_for: Duration,
}

impl<E: Error> Served<E> {
    fn before_start(failure: E) -> Self {
        Self { failure, server: None, ended_while_opening: false, ran_for: Duration::ZERO }
    }
}

impl<E: Error> Life<E> {
    fn running(&self) -> Option<Arc<Running<E>>> {
        self.run.as_ref()?.started.borrow().clone()?.ok()
    }

    fn stop(&mut self) {
        self.run.take().inspect(|run| run.task.abort());
    }

    /// For the run's own task, which may have been stopped and replaced meanwhile.
    fn note_end(&mut self, failure: E, ran_for: Duration) {
        if self.run.take_if(|run| run.task.id() == tokio::task::id()).is_some() && failure.needs_backoff() {
            let pause = if ran_for < STABLE { self.backoff } else { Duration::ZERO };
            self.failed = Some((failure, Instant::now() + pause));
            self.backoff = (2 * pause).clamp(Duration::from_secs(1), LONGEST_BACKOFF);
        }
    }
}

impl<E> Drop for InUse<E> {
    fn drop(&mut self) {
        let mut life = self.0.life.lock();
        (life.requests, life.used_at) = (life.requests - 1, Instant::now());
    }
}

impl<E: Error> Drop for Ending<E> {
    fn drop(&mut self) {
        self.0.end(Fault::Stopped.into());
    }
}
