//! The HTTP+SSE transport of revision 2024-11-05: one event stream from the server, and a POST for each message.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};

use super::{Answer, Endpoint, Failure, MAX_BRIDGED};
use crate::http::body::has_media_type;
use crate::mcp::bridge::channel::{Channel, Received};
use crate::mcp::events::{Event, Reader};
use crate::mcp::object::Object;
use crate::mcp::transport::{Outgoing, Request, SendState};
use crate::mcp::{EVENT_STREAM, JSON};
use crate::net;
use crate::offload::compute;

/// For the first event, which a server sends at once.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);

struct Events {
    answer: Answer,
    reader: Reader,
    ready: VecDeque<Vec<u8>>,
}

pub async fn open(endpoint: &Endpoint) -> Result<Channel<Failure>, Failure> {
    let opened = tokio::time::timeout(OPENING_TIMEOUT, subscribe(endpoint)).await;
    let (events, target) = opened.unwrap_or(Err(Failure::Slow))?;
    let from_server = stream::unfold(events, async |mut events: Events| {
        let received: Vec<_> = match events.next().await {
            Ok((_, messages)) => messages.into_iter().map(Received::Message).collect(),
            Err(failure) => vec![Received::Ended(Failure::Stopped { cause: format!("it {}", failure.in_full()) })],
        };
        Some((stream::iter(received), events))
    });
    Ok(Channel::posting(from_server.flatten().boxed(), move |line| post(target.clone(), line.json)))
}

/// Returns the stream, and where its first event says that messages go.
async fn subscribe(endpoint: &Endpoint) -> Result<(Events, Endpoint), Failure> {
    let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
    let answer = endpoint.send(Request { method: Method::GET, headers, body: None }).await?;
    let status = answer.status();
    if !status.is_success() || !has_media_type(answer.headers(), EVENT_STREAM) {
        return Err(Failure::not_mcp(status));
    }
    let mut events = Events { answer, reader: Reader::default(), ready: VecDeque::new() };
    loop {
        match events.next().await.map_err(|_| Failure::not_mcp(status))? {
            (Some(address), _) => return Ok((events, endpoint.beside(address.trim())?)),
            (None, messages) if messages.is_empty() => {}
            (None, _) => return Err(Failure::not_mcp(status)),
        }
    }
}

async fn post(target: Endpoint, json: String) -> Result<Option<Object>, Failure> {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(JSON))]);
    let body = Some(Outgoing::new(json.into(), SendState::default()));
    let status = target.send(Request { method: Method::POST, headers, body }).await?.status();
    if status.is_success() { Ok(None) } else { Err(Failure::not_mcp(status)) }
}

impl Events {
    /// The address in an `endpoint` event, or the messages in any other.
    async fn next(&mut self) -> Result<(Option<String>, Vec<Object>), Failure> {
        let event = loop {
            if let Some(event) = self.ready.pop_front() {
                break event;
            }
            if self.reader.pending.len() > MAX_BRIDGED {
                return Err(Failure::Unreadable(format!("sent an event of more than {} MiB", MAX_BRIDGED >> 20)));
            }
            let chunk = net::next_chunk(self.answer.body_mut()).await?;
            let chunk = chunk.ok_or_else(|| Failure::Unreadable("ended its event stream".into()))?;
            self.ready.extend(self.reader.split(&chunk));
        };
        let read = compute(event.len(), move || match Event::parse(&event) {
            event if event.field("event") == Some("endpoint") => (event.data, Vec::new()),
            event => (None, Object::each_in(event.data.unwrap_or_default().as_bytes())),
        });
        read.await.map_err(Failure::from)
    }
}
