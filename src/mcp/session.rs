//! How servers say that they no longer know a session.

use http::StatusCode;

use super::object::Object;
use crate::policy::text::is_among;

/// All that a server says of the protocol's session. With any other word, a tool may be speaking of its own subject.
const PLAIN_WORDS: &str = "a active again an bad been does error exist for found has header id initialize is it mcp new \
    one or please provided re reconnect reinitialize request server start the this transport unauthorized valid was";
const SUBJECTS: &str = "initialized session sessionid";
const WORDS_OF_ENDING: &str = "closed ended expired invalid missing no not terminated unknown";

/// Whether this answer to a request in the session `id` turns it away, untouched, because the session has ended.
///
/// The protocol has 404 for that, and many servers use 400 or 401. An answer that names the request may come from a tool
/// that ran, so its status alone is not enough.
pub fn has_ended(status: StatusCode, body: &[u8], id: &[u8]) -> bool {
    let answer = Object::parse(body).unwrap_or_default();
    let said = answer.get::<Object>("error").and_then(|error| error.get("message")).or_else(|| answer.get("error"));
    let said = said.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned());
    let says_so = tells_of_ending(&said.replace(&*String::from_utf8_lossy(id), " ").to_ascii_lowercase());
    match status {
        _ if answer.has("result") => false,
        StatusCode::NOT_FOUND => says_so || answer.raw("id").is_none(),
        StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => says_so,
        _ => false,
    }
}

fn tells_of_ending(said: &str) -> bool {
    let words = || said.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words().all(|word| [PLAIN_WORDS, SUBJECTS, WORDS_OF_ENDING].iter().any(|list| is_among(list, word)))
        && [SUBJECTS, WORDS_OF_ENDING].iter().all(|list| words().any(|word| is_among(list, word)))
}
