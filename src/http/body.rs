//! Reading a request's body within a size and a time.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use crate::message::Message;

/// For OAuth requests and the forms of pages.
pub const MAX_FORM: usize = 64 * 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
pub enum BodyError {
    TooLarge(usize),
    TooSlow,
    Broken,
}

impl BodyError {
    pub fn message(&self) -> Message {
        match self {
            Self::TooLarge(limit) => t!("the request's body is larger than the limit of {size}", size = size(*limit)),
            Self::TooSlow => {
                t!("the request's body did not arrive within {seconds} seconds", seconds = READ_TIMEOUT.as_secs())
            }
            Self::Broken => t!("the request's body was cut off"),
        }
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

pub async fn read(body: Body, limit: usize) -> Result<Bytes, BodyError> {
    read_into_room(body, limit, |_| Ok(())).await.map(Bytes::from)
}

/// Tells `make_room` the whole size before it allocates: once for a declared length, or else as the body grows.
pub(super) async fn read_into_room<E: From<BodyError>>(
    body: Body,
    limit: usize,
    mut make_room: impl FnMut(usize) -> Result<(), E>,
) -> Result<Vec<u8>, E> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let deadline = Instant::now() + READ_TIMEOUT;
    let mut chunks = body.into_data_stream();
    let (mut bytes, mut chunk, mut room) = (Vec::new(), Bytes::new(), 0);
    loop {
        let needed = declared.max(bytes.len() + chunk.len());
        if needed > limit {
            discard(chunks, Instant::now() + DISCARD_TIMEOUT, usize::MAX);
            return Err(BodyError::TooLarge(limit).into());
        }
        if needed > room {
            let wanted = if needed == declared { needed } else { needed.next_power_of_two().min(limit) };
            if let Err(error) = make_room(wanted) {
                discard(chunks, deadline, limit);
                return Err(error);
            }
            room = wanted;
            bytes.reserve_exact(room - bytes.len());
        }
        bytes.extend_from_slice(&std::mem::take(&mut chunk));
        if chunks.is_end_stream() {
            return Ok(bytes);
        }
        match timeout_at(deadline, chunks.next()).await.map_err(|_| BodyError::TooSlow)? {
            Some(next) => chunk = next.map_err(|_| BodyError::Broken)?,
            None => return Ok(bytes),
        }
    }
}

/// Closing on a client that is still sending would reset the connection before it reads why.
fn discard(mut chunks: BodyDataStream, until: Instant, mut at_most: usize) {
    tokio::spawn(timeout_at(until, async move {
        while let Some(Ok(chunk)) = chunks.next().await {
            let Some(left) = at_most.checked_sub(chunk.len()) else { break };
            at_most = left;
        }
    }));
}

/// Whether the body is declared as `expected`, in any letter case and with any parameters.
pub fn has_media_type(headers: &HeaderMap, expected: &str) -> bool {
    let declared = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    declared.is_some_and(|declared| declared.trim_ascii().eq_ignore_ascii_case(expected.as_bytes()))
}

fn size(bytes: usize) -> String {
    const MIB: usize = 1024 * 1024;
    if bytes.is_multiple_of(MIB) { format!("{} MiB", bytes / MIB) } else { format!("{} KiB", bytes / 1024) }
}
