//! How servers say that they no longer know a session.

use http::StatusCode;

use super::object::Object;

/// What stands before the word "session" when a server speaks of the protocol's, and not of a tool's subject.
const LEADING_WORDS: &str = "active bad closed error expired for found id invalid mcp missing no not or request server \
    terminated the this transport unauthorized unknown valid";
const WORDS_OF_ENDING: &str = "closed ended expired invalid missing no not terminated unknown";

/// Whether this answer to a request in a session turns it away, untouched, because the session has ended.
///
/// The protocol has 404 for that, and many servers use 400 or 401. An answer that names the request may come from a tool
/// that ran, so its status alone is not enough.
pub fn has_ended(status: StatusCode, body: &[u8]) -> bool {
    let answer = Object::parse(body).unwrap_or_default();
    let said = answer.get::<Object>("error").and_then(|error| error.get("message")).or_else(|| answer.get("error"));
    let said = said.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned()).to_ascii_lowercase();
    let says_so = tells_of_ending(&said);
    match status {
        _ if answer.has("result") => false,
        StatusCode::NOT_FOUND => says_so || answer.raw("id").is_none(),
        StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED => says_so,
        _ => false,
    }
}

fn tells_of_ending(said: &str) -> bool {
    let is_among = |list: &str, word: &str| list.split_whitespace().any(|listed| listed == word);
    let words = || said.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).take(20);
    let subject = words().find(|word| !is_among(LEADING_WORDS, word));
    matches!(subject, Some("session" | "sessionid" | "initialized")) && words().any(|it| is_among(WORDS_OF_ENDING, it))
}
