//! Keeps the upstream's credentials out of what a caller gets.
//!
//! It comes last. A user chooses their own credential, and could otherwise strike a word from what the gateway reads.

use axum::body::{Body, BodyDataStream, Bytes};
use axum::response::Response;
use futures_util::{StreamExt, stream};

use crate::policy::text::without_bom;
use crate::upstream::masking::{Secrets, StreamMask};

/// A tool that prints its environment or its request would show them in a result.
pub fn without(secrets: &Secrets, response: Response) -> Response {
    let Some(mask) = secrets.stream_mask() else {
        return response;
    };
    response.map(|body| {
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), mask)), async |state| {
            let (mut chunks, mut mask): (BodyDataStream, StreamMask) = state?;
            let Some(chunk) = chunks.next().await else {
                return Some((Ok(Bytes::from(mask.finish())), None));
            };
            Some((chunk.map(|chunk| mask.push(&chunk).into()), Some((chunks, mask))))
        }))
    })
}

/// Web frameworks quote the request in their errors. Of an error that cannot be read whole, nothing is left.
pub fn error_without(secrets: &Secrets, body: Vec<u8>) -> Vec<u8> {
    if secrets.is_empty() {
        return body;
    }
    let json = serde_json::from_slice(without_bom(&body));
    json.map(|json| secrets.hide_in_json(json).to_string().into()).unwrap_or_default()
}
