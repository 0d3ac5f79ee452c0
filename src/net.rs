//! What every HTTP client here needs. Whom to trust, and how much to read, each decides for itself.

use std::error::Error;
use std::io;

use http_body::Body;
use http_body_util::BodyExt;

/// The next piece of a body, or `None` at its end.
pub async fn next_chunk<B: Body + Unpin>(body: &mut B) -> Result<Option<B::Data>, B::Error> {
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        if let Ok(data) = frame?.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

/// Reads a body until it ends or has passed `limit`. If the result is longer than that, there may be more.
pub async fn read_up_to<B: Body<Data: AsRef<[u8]>> + Unpin>(body: &mut B, limit: usize) -> Result<Vec<u8>, B::Error> {
    let mut bytes = Vec::new();
    while bytes.len() <= limit
        && let Some(chunk) = next_chunk(body).await?
    {
        bytes.extend_from_slice(chunk.as_ref());
    }
    Ok(bytes)
}

/// The whole body, or `None` if it is longer than `limit`.
pub async fn read_within(response: reqwest::Response, limit: usize) -> reqwest::Result<Option<Vec<u8>>> {
    let bytes = read_up_to(&mut reqwest::Body::from(response), limit).await?;
    Ok((bytes.len() <= limit).then_some(bytes))
}

/// The error itself, and then what caused it.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&cause| {
        // `io::Error::source` skips the error that it wraps.
        match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
            None => cause.source(),
        }
    })
}

/// The innermost cause. The error's own text quotes the URL, whose query may hold a secret.
#[cfg(feature = "server")]
pub fn root_cause(error: &reqwest::Error) -> String {
    causes(error).skip(1).last().map(ToString::to_string).unwrap_or_default()
}
