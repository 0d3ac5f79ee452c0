//! The messages in an answer, whether it is JSON or an event stream.

use std::collections::VecDeque;
use std::time::Duration;

use http::HeaderValue;

use super::Fault;
use crate::http::body::has_media_type;
use crate::mcp::EVENT_STREAM;
use crate::mcp::events::Reader;
use crate::mcp::object::Object;
use crate::mcp::transport::Answer;
use crate::net;

pub struct Incoming<E> {
    /// `None` once it has been read to its end.
    response: Option<Answer<E>>,
    limit: usize,
    reader: Reader,
    ready: VecDeque<Object>,
}

/// Where a stream can be taken up again.
#[derive(Default)]
pub struct Bookmark {
    pub event_id: Option<HeaderValue>,
    /// How long the server wants us to wait first.
    pub retry: Option<Duration>,
}

impl<E> Incoming<E> {
    /// `limit` is for one message.
    pub fn of(response: Answer<E>, limit: usize) -> Self {
        Self { response: Some(response), limit, reader: Reader::default(), ready: VecDeque::new() }
    }

    /// Skips what is not a message, such as the empty event that opens a stream.
    pub async fn next(&mut self, bookmark: &mut Bookmark) -> Result<Option<Object>, Fault<E>> {
        while self.ready.is_empty()
            && let Some(mut response) = self.response.take()
        {
            if !is_stream(&response) {
                let body = net::read_up_to(response.body_mut(), self.limit).await.map_err(Fault::Transport)?;
                if body.len() > self.limit {
                    return Err(Fault::TooLarge);
                }
                self.ready.extend(Object::each_in(&body));
            } else if let Some(chunk) = net::next_chunk(response.body_mut()).await.map_err(Fault::Transport)? {
                self.take_events(&chunk, bookmark);
                if self.reader.pending.len() > self.limit {
                    return Err(Fault::TooLarge);
                }
                self.response = Some(response);
            }
        }
        Ok(self.ready.pop_front())
    }

    fn take_events(&mut self, chunk: &[u8], bookmark: &mut Bookmark) {
        for event in self.reader.push(chunk) {
            if let Some(id) = event.field("id") {
                bookmark.event_id = id.parse().ok().filter(|_| !id.is_empty());
            }
            if let Some(millis) = event.field("retry").and_then(|millis| millis.parse().ok()) {
                bookmark.retry = Some(Duration::from_millis(millis));
            }
            self.ready.extend(event.data.iter().flat_map(|data| Object::each_in(data.as_bytes())));
        }
    }
}

pub fn is_stream<E>(response: &Answer<E>) -> bool {
    has_media_type(response.headers(), EVENT_STREAM)
}
