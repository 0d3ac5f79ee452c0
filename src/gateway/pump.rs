//! Carries an upstream's answer to the caller as it comes.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::{FutureExt, StreamExt, stream};
use http_body_util::combinators::BoxBody;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::buffer::Buffer;
use super::ids::{EventIdBinder, RequestIdRestorer};
use super::relay::{Expected, Relay, Stop};
use super::review::Review;
use super::watch::{Lifetime, Watch};
use crate::app::tag::Tag;
use crate::mcp::answer::Scanner;
use crate::mcp::events::{Event, Position, Reader};
use crate::net;
use crate::offload::{SMALL, compute};
use crate::policy::text::without_bom;
use crate::service::model::{ALLOWED, Cause, Ending};
use crate::upstream::masking::Secrets;
use crate::upstream::{Answer, Failure};

pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";
pub const KEEP_ALIVE_PAUSE: Duration = Duration::from_secs(10);
/// The first comment and one more. An answer that has come whole then leaves in one write, and needs no task.
const PIECES_AHEAD: usize = 2;
const BLANK_LINE: &[u8] = b"\n\n";
/// The end of `notifications/tools/list_changed`, whose slashes some writers escape.
const TOOLS_CHANGED: [&[u8]; 2] = [b"tools/list_changed", br"tools\/list_changed"];

pub struct Pump {
    watch: Arc<Watch>,
    upstream: BoxBody<Bytes, Failure>,
    caller: mpsc::Sender<Bytes>,
    restorer: Option<RequestIdRestorer>,
    /// `None` unless the answer is an event stream.
    events: Option<Events>,
    /// Until the answer has been seen, if anybody wants to know what it says.
    scanner: Option<Scanner>,
}

struct Events {
    binder: EventIdBinder,
    /// In what the upstream has sent.
    received: Position,
    /// In what the caller has been sent.
    sent: Position,
    /// The end of the last chunk, where the name of a method may have begun.
    tail: Vec<u8>,
}

/// Gathers whole events for a review.
struct Reviewing {
    review: Arc<Review>,
    reader: Reader,
    buffer: Buffer,
}

/// Why a stream ends before the upstream has ended it.
enum Cut {
    CallerLeft,
    /// The caller's connection breaks too, so that a client resumes if it can.
    UpstreamLeft(Failure),
    Stopped(Stop),
}

impl Pump {
    /// A task carries what is not there at once, so that a caller who has stopped reading is cut off like any other.
    /// An event stream comes with a `binder`. `start` has been read from the upstream already.
    pub fn start(
        relay: Relay,
        upstream: Answer,
        binder: Option<EventIdBinder>,
        start: Bytes,
        secrets: &Secrets,
    ) -> Body {
        let ((caller, mut chunks), (finish, finished)) = (mpsc::channel(PIECES_AHEAD), oneshot::channel());
        let (restorer, Relay { watch, review, id, expected, .. }) = (relay.restorer(), relay);
        let (received, sent, tail) = Default::default();
        let events = binder.map(|binder| Events { binder, received, sent, tail });
        let scanner = if events.is_some() { Scanner::of_events() } else { Scanner::default() };
        let scanner = (!watch.tracker.is_empty() && !id.is_null()).then_some(scanner);
        let mut pump = Self {
            watch: Arc::clone(&watch),
            upstream: upstream.into_body(),
            caller: caller.clone(),
            restorer,
            events,
            scanner,
        };
        let secrets = secrets.clone();
        let carry = async move {
            let outcome = tokio::select! {
                outcome = async { watch.guard(pin!(pump.run(review, start))).await } => outcome,
                () = caller.closed() => return,
            };
            let between_events = pump.events.is_some_and(|events| events.sent.is_between_events());
            let last_words = match outcome.unwrap_or_else(|refusal| Err(Cut::Stopped(refusal.into()))) {
                Ok(()) => {
                    pump.scanner.iter().for_each(|scanner| note_lack_of_answer(&watch, scanner, expected));
                    Bytes::new()
                }
                Err(Cut::CallerLeft) => return,
                // Servers and proxies drop a stream that only listens as a matter of course.
                Err(Cut::UpstreamLeft(_)) if watch.lifetime == Lifetime::Listening || id.is_null() => return,
                Err(Cut::UpstreamLeft(failure)) => return watch.note_failure(&failure.without(&secrets)),
                Err(Cut::Stopped(stop)) => match stop.into_refusal(&watch, &secrets) {
                    _ if !between_events => return,
                    _ if id.is_null() => Bytes::new(),
                    // Without an answer, a client would wait until its own time is up.
                    refusal => Event::message(refusal.after_sending(&id).into_message()).write().into(),
                },
            };
            drop(finish.send(last_words));
        };
        let mut unstarted = Some(Box::pin(Tag::passed_to(carry)));
        let last = async {
            let last_words = finished.await;
            if last_words.is_err() {
                // An error discards what hyper has not flushed, and a client that gets no byte may send its call again.
                tokio::task::yield_now().await;
            }
            last_words.map_err(|_| io::Error::other("the answer was cut off"))
        };
        let chunks = stream::poll_fn(move |context| {
            if let Some(mut carry) = unstarted.take()
                && (&mut carry).now_or_never().is_none()
            {
                tokio::spawn(carry);
            }
            chunks.poll_recv(context).map(|chunk| chunk.map(Ok))
        });
        Body::from_stream(chunks.chain(stream::once(last)))
    }

    async fn run(&mut self, review: Option<Arc<Review>>, start: Bytes) -> Result<(), Cut> {
        let buffer = Buffer::of(&self.watch, &self.watch.gateway.overdrafts.review);
        let mut reviewing = review.map(|review| Reviewing { review, reader: Reader::default(), buffer });
        if self.events.is_some() {
            self.send(KEEP_ALIVE.into()).await?;
        }
        let first = if start.is_empty() { self.receive_first().await? } else { Some(start) };
        // After our comment it would no longer be at the start, where readers skip it.
        let mut next = first.map(|first| first.slice_ref(without_bom(&first)));
        while let Some(chunk) = next {
            self.take(chunk, &mut reviewing).await?;
            next = self.receive().await?;
        }
        // Clients drop a last event that no blank line ends.
        if self.events.as_ref().is_some_and(|events| !events.received.is_between_events()) {
            self.take(BLANK_LINE.into(), &mut reviewing).await?;
        }
        match self.restorer.as_mut().map(RequestIdRestorer::finish) {
            Some(rest) if !rest.is_empty() => self.send(rest.into()).await,
            _ => Ok(()),
        }
    }

    async fn take(&mut self, chunk: Bytes, reviewing: &mut Option<Reviewing>) -> Result<(), Cut> {
        if self.events.as_mut().is_some_and(|events| events.say_that_tools_changed(&chunk)) {
            self.watch.gateway.note_tools_changed(&self.watch.caller);
        }
        if let Some(said) = self.scanner.as_mut().and_then(|scanner| scanner.push(&chunk)) {
            self.scanner = None;
            self.watch.tracker.answer(said);
        }
        let Some(Reviewing { review, reader, buffer }) = reviewing else {
            return self.pass(chunk).await;
        };
        let events = reader.split(&chunk);
        let has_ended_one = !events.is_empty();
        for event in events {
            let reviewed = reviewed(review, event).boxed().await.map_err(Cut::Stopped)?;
            self.pass(reviewed).await?;
        }
        if has_ended_one {
            buffer.clear();
        }
        if reader.pending.len() <= review.limit() {
            buffer.fit(reader.pending.len()).boxed().await;
            return Ok(());
        }
        if review.is_needed() {
            return Err(Cut::Stopped(Failure::TooLarge.into()));
        }
        self.pass(std::mem::take(&mut reader.pending).into()).await?;
        *reviewing = None;
        Ok(())
    }

    /// Spaces before a call's JSON keep proxies waiting, as comments do in an event stream.
    async fn receive_first(&mut self) -> Result<Option<Bytes>, Cut> {
        while self.events.is_none() && self.watch.lifetime == Lifetime::Call {
            match timeout(KEEP_ALIVE_PAUSE, self.receive()).await {
                Ok(first) => return first,
                Err(_) => self.send(" ".into()).await?,
            }
        }
        self.receive().await
    }

    async fn receive(&mut self) -> Result<Option<Bytes>, Cut> {
        loop {
            let pause = if self.events.is_some() { Some(KEEP_ALIVE_PAUSE) } else { self.watch.patience() };
            let received = timeout(pause.unwrap_or(Duration::MAX), net::next_chunk(&mut self.upstream)).await;
            match (received, self.events.as_ref().map(|events| events.sent.is_between_events())) {
                // There is nothing to resume, so the caller is told.
                (Ok(Err(failure @ (Failure::Stopped { .. } | Failure::Closed))), _) => {
                    return Err(Cut::Stopped(failure.into()));
                }
                (Ok(chunk), _) => return chunk.map_err(Cut::UpstreamLeft),
                (Err(_), None) => return Err(Cut::Stopped(Failure::Slow.into())),
                (Err(_), Some(true)) => self.send(KEEP_ALIVE.into()).await?,
                (Err(_), Some(false)) => {}
            }
        }
    }

    /// Piece by piece, so that nothing large is copied, or left uncounted with a caller who reads slowly.
    async fn pass(&mut self, bytes: Bytes) -> Result<(), Cut> {
        for piece in bytes.chunks(SMALL) {
            let mut piece = match &mut self.restorer {
                Some(restorer) => restorer.push(piece).into(),
                None => bytes.slice_ref(piece),
            };
            if let Some(events) = &mut self.events {
                piece = events.binder.push(&piece).into();
            }
            self.send(piece).await?;
        }
        Ok(())
    }

    async fn send(&mut self, bytes: Bytes) -> Result<(), Cut> {
        let room = self.caller.reserve().await.map_err(|_| Cut::CallerLeft)?;
        if let Some(events) = &mut self.events {
            events.sent.pass(&bytes);
        }
        room.send(bytes);
        Ok(())
    }
}

impl Events {
    /// Takes note of the upstream's next chunk. A false alarm costs one reading of the tools.
    fn say_that_tools_changed(&mut self, chunk: &[u8]) -> bool {
        self.received.pass(chunk);
        let mut seen = std::mem::take(&mut self.tail);
        seen.extend_from_slice(chunk);
        self.tail = seen[seen.len().saturating_sub(TOOLS_CHANGED[1].len())..].to_vec();
        let mut underscores = seen.iter().enumerate().filter(|(_, byte)| **byte == b'_');
        underscores.any(|(at, _)| {
            let end = seen.get(..at + "_changed".len()).unwrap_or_default();
            TOOLS_CHANGED.iter().any(|name| end.ends_with(name))
        })
    }
}

/// A server may close a stream on purpose, for the client to ask for the rest.
fn note_lack_of_answer(watch: &Watch, scanner: &Scanner, expected: Expected) {
    match scanner.has_event_ids() && expected != Expected::Unresumable && !watch.is_cancelled() {
        true => watch.tracker.end(Ending::because(ALLOWED, Cause::Resumable)),
        false => watch.note_failure(&Failure::Unreadable("ended its answer before the result".into())),
    }
}

async fn reviewed(review: &Arc<Review>, event: Vec<u8>) -> Result<Bytes, Stop> {
    let size = event.len();
    let mut event = compute(size, move || Event::parse(&event)).await?;
    let data = match event.data.take() {
        Some(data) => Some(review.edit(data.into()).await?),
        None => None,
    };
    let write = move || {
        event.data = data.map(|data| String::from_utf8_lossy(&data).into_owned());
        event.write().into()
    };
    Ok(compute(size, write).await?)
}
