//! The ids that the upstream knows by one name and the caller by another: of requests, and of events.
//!
//! Some upstreams keep all sessions' events in one store, filed under the id of their request, and replay whatever
//! is filed with the event that a client names. So a caller may name only its own events, and no two sessions'
//! requests reach the upstream under one id.

use serde_json::Value;
use serde_json::value::RawValue;

const PREFIX: &str = "valetkey.";
/// A longer line could not come back in a header, so its event gets no id.
const MAX_ID_LINE: usize = 2048;

/// What the upstream gets in place of a request's id. No JSON writer needs to escape any of it.
pub fn request_id(namespace: &str, callers: &Value) -> String {
    format!("{PREFIX}{namespace}.{}", hex::encode(callers.to_string()))
}

/// The reverse of [`request_id`].
pub fn callers_id(ours: &str) -> Option<Box<RawValue>> {
    let (_, encoded) = ours.strip_prefix(PREFIX)?.split_once('.')?;
    RawValue::from_string(String::from_utf8(hex::decode(encoded).ok()?).ok()?).ok()
}

/// Puts the caller's id back into an answer as it streams, however long that is.
pub struct RequestIdRestorer {
    /// With its quotes.
    ours: Vec<u8>,
    callers: Vec<u8>,
    /// What may be the beginning of our id.
    held: Vec<u8>,
    /// The last bytes that have passed, without spaces.
    recent: [u8; 5],
}

impl RequestIdRestorer {
    pub fn new(ours: &str, callers: &Value) -> Self {
        Self {
            ours: format!("\"{ours}\"").into(),
            callers: callers.to_string().into(),
            held: Vec::new(),
            recent: [0; 5],
        }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut passed = Vec::with_capacity(chunk.len());
        for &byte in chunk {
            let may_be_ours = !self.held.is_empty() || &self.recent == br#""id":"#;
            if may_be_ours && self.ours.get(self.held.len()) == Some(&byte) {
                self.held.push(byte);
                if self.held.len() == self.ours.len() {
                    passed.extend_from_slice(&self.callers);
                    self.held.clear();
                }
            } else {
                passed.append(&mut self.held);
                passed.push(byte);
            }
            if !byte.is_ascii_whitespace() {
                let [_, a, b, c, d] = self.recent;
                self.recent = [a, b, c, d, byte];
            }
        }
        passed
    }

    /// What was held back when the answer ended.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

/// Gives an event's id the form that its caller gets, or `None` if the stream must not be resumed.
pub type Bind = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// Rewrites the `id` lines of an event stream, and holds back no other line.
pub struct EventIdBinder {
    bind: Bind,
    /// The line so far, for as long as it may be an `id` line.
    line: Option<Vec<u8>>,
}

impl EventIdBinder {
    pub fn new(bind: Bind) -> Self {
        Self { bind, line: Some(Vec::new()) }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        let mut passed = Vec::with_capacity(chunk.len());
        for &byte in chunk {
            match &mut self.line {
                _ if matches!(byte, b'\r' | b'\n') => {
                    let line = self.line.replace(Vec::new()).unwrap_or_default();
                    passed.extend(self.rewritten(line));
                    passed.push(byte);
                }
                None => passed.push(byte),
                Some(line) if line.len() > MAX_ID_LINE => {}
                Some(line) => {
                    line.push(byte);
                    if !line.iter().zip(b"id:").all(|(got, wanted)| got == wanted) {
                        passed.append(line);
                        self.line = None;
                    }
                }
            }
        }
        passed
    }

    /// An id that cannot pass becomes a comment, since an empty line would end the event.
    fn rewritten(&self, line: Vec<u8>) -> Vec<u8> {
        let id = line.strip_prefix(b"id:").map(|id| id.strip_prefix(b" ").unwrap_or(id));
        let Some(id) = id.filter(|id| !id.is_empty()) else {
            return line;
        };
        let bound = str::from_utf8(id).ok().filter(|_| line.len() <= MAX_ID_LINE).and_then(&self.bind);
        bound.map_or(":".into(), |bound| format!("id: {bound}")).into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn in_chunks(text: &str, size: usize, mut push: impl FnMut(&[u8]) -> Vec<u8>) -> String {
        String::from_utf8(text.as_bytes().chunks(size).flat_map(&mut push).collect()).unwrap()
    }

    #[test]
    fn a_requests_id_is_restored_wherever_the_chunks_end_and_no_other_text_changes() {
        let ours = request_id("n", &json!(7));
        assert_eq!(callers_id(&ours).unwrap().get(), "7");
        let answer = |id: &str| format!(r#"{{"result":{{"id":"valetkey.x","echo":"{ours}"}}, "id" : {id}}}"#);
        let sent = answer(&format!("\"{ours}\""));
        for size in 1..sent.len() {
            let mut restorer = RequestIdRestorer::new(&ours, &json!(7));
            assert_eq!(in_chunks(&sent, size, |chunk| restorer.push(chunk)), answer("7"), "by {size}");
        }
    }

    #[test]
    fn only_id_lines_change_whatever_ends_the_lines_and_the_chunks() {
        let long = "x".repeat(MAX_ID_LINE);
        let sent = format!("id:1\ndata: id: 2\nidea\n\ni\nid\nid: \nid: no\nid: {long}\ndata:\n\n");
        let expected = "id: 1.tag\ndata: id: 2\nidea\n\ni\nid\nid: \n:\n:\ndata:\n\n";
        for line_end in ["\n", "\r\n", "\r"] {
            for size in 1..40 {
                let mut binder = EventIdBinder::new(Box::new(|id| (id != "no").then(|| format!("{id}.tag"))));
                let passed = in_chunks(&sent.replace('\n', line_end), size, |chunk| binder.push(chunk));
                assert_eq!(passed, expected.replace('\n', line_end), "{line_end:?} by {size}");
            }
        }
    }
}
