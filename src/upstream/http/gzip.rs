//! Some servers and proxies compress an answer although they were asked not to.

use std::io;

use async_compression::tokio::bufread::GzipDecoder;
use futures_util::{TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::upstream::{Answer, Failure};

/// Unpacks it as it is read, a few kilobytes at a time.
pub fn decoded(mut answer: Answer) -> Result<Answer, Failure> {
    let named = answer.headers().get_all(CONTENT_ENCODING).iter().map(|value| value.as_bytes());
    let mut codings = named.filter(|coding| !coding.eq_ignore_ascii_case(b"identity"));
    match (codings.next(), codings.next()) {
        (None, _) => return Ok(answer),
        (Some(coding), None) if coding.eq_ignore_ascii_case(b"gzip") => {}
        _ => return Err(Failure::Unreadable("compressed its answer in a way other than gzip".into())),
    }
    answer.headers_mut().remove(CONTENT_ENCODING);
    answer.headers_mut().remove(CONTENT_LENGTH);
    Ok(answer.map(|packed| {
        let mut packed = StreamReader::new(packed.into_data_stream().map_err(io::Error::other));
        let unpacked = stream::once(async move {
            // An empty body is no gzip, and may bear the label all the same.
            let most = if packed.fill_buf().await?.is_empty() { 0 } else { u64::MAX };
            Ok::<_, io::Error>(ReaderStream::new(GzipDecoder::new(packed).take(most)))
        });
        let failure =
            |error: io::Error| error.downcast().unwrap_or_else(|it| Failure::Broken { cause: it.to_string() });
        BodyExt::boxed(StreamBody::new(unpacked.try_flatten().map_ok(Frame::data).map_err(failure)))
    }))
}
