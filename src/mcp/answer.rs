//! Tells how a server has answered while the answer streams by. It keeps a few bytes, however long that is.

use memchr::memchr2;

/// Longer than any name or value that matters here.
const MAX_TOKEN: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Said {
    Result,
    ToolError,
    Task,
    InputRequired,
    /// With its code.
    Error(Option<i64>),
}

#[derive(Default)]
pub struct Scanner {
    /// `None` unless the answer is an event stream.
    events: Option<Events>,
    json: Json,
}

#[derive(Default)]
struct Events {
    line: Line,
    after_cr: bool,
    has_ids: bool,
}

enum Line {
    /// With what has come of the field's name.
    Name(Vec<u8>),
    Data,
    Other,
}

/// One message, or several in an array.
#[derive(Default)]
struct Json {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    /// The latest name or plain value. A string keeps its first quote.
    token: Vec<u8>,
    /// The members that are being read, of the message and of its `result` or `error`.
    outer: Vec<u8>,
    inner: Vec<u8>,
    said: Option<Said>,
    has_method: bool,
}

impl Default for Line {
    fn default() -> Self {
        Self::Name(Vec::new())
    }
}

impl Scanner {
    pub fn of_events() -> Self {
        Self { events: Some(Events::default()), json: Json::default() }
    }

    /// Whether a client could ask for the rest of this stream.
    pub fn has_event_ids(&self) -> bool {
        self.events.as_ref().is_some_and(|events| events.has_ids)
    }

    /// What the answer says, if this chunk completes it. The server's own requests and notifications are passed over.
    pub fn push(&mut self, mut chunk: &[u8]) -> Option<Said> {
        let Some(events) = &mut self.events else {
            return self.json.push(chunk);
        };
        while let Some((&byte, rest)) = chunk.split_first() {
            let after_cr = std::mem::replace(&mut events.after_cr, byte == b'\r');
            let mut length = chunk.len() - rest.len();
            match (byte, &mut events.line) {
                (b'\n', _) if after_cr => {}
                (b'\n' | b'\r', Line::Name(name)) if name.is_empty() => self.json = Json::default(),
                (b'\n' | b'\r', line) => *line = Line::default(),
                (b':', Line::Name(name)) => {
                    events.has_ids |= name == b"id";
                    events.line = if name == b"data" { Line::Data } else { Line::Other };
                }
                (_, Line::Name(name)) if name.len() < MAX_TOKEN => name.push(byte),
                (_, line) => {
                    length = memchr2(b'\n', b'\r', chunk).unwrap_or(chunk.len());
                    if let Some(said) = matches!(line, Line::Data).then(|| self.json.push(&chunk[..length])).flatten() {
                        return Some(said);
                    }
                }
            }
            chunk = &chunk[length..];
        }
        None
    }
}

impl Json {
    fn push(&mut self, mut bytes: &[u8]) -> Option<Said> {
        while let Some((&byte, rest)) = bytes.split_first() {
            if self.in_string {
                bytes = self.pass_string(bytes);
                continue;
            }
            bytes = rest;
            match byte {
                b'[' if self.depth == 0 => {}
                b'{' | b'[' => self.open(),
                b'}' | b']' if self.depth == 1 => {
                    let ended = std::mem::take(self);
                    if ended.said.is_some() && !ended.has_method {
                        return ended.said;
                    }
                }
                b'}' | b']' => {
                    self.end_value();
                    self.depth = self.depth.saturating_sub(1);
                }
                b',' => self.end_value(),
                b':' => self.end_name(),
                _ if byte.is_ascii_whitespace() => {}
                _ => {
                    self.in_string = byte == b'"';
                    self.keep(&[byte]);
                }
            }
        }
        None
    }

    /// Returns what follows the next quote or escape.
    fn pass_string<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let skipped = usize::from(std::mem::take(&mut self.is_escaped));
        let end = memchr2(b'"', b'\\', &bytes[skipped..]).map_or(bytes.len(), |at| at + skipped);
        self.keep(&bytes[..end]);
        (self.in_string, self.is_escaped) = (bytes.get(end) != Some(&b'"'), bytes.get(end) == Some(&b'\\'));
        bytes.get(end + 1..).unwrap_or_default()
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.depth <= 2 {
            self.token.extend(bytes.iter().take(MAX_TOKEN - self.token.len()));
        }
    }

    fn open(&mut self) {
        match (self.depth, self.outer.as_slice(), self.inner.as_slice()) {
            // Some servers send `"error": null` beside a result.
            (1, b"\"error", _) => self.said = Some(Said::Error(None)),
            (2, b"\"result", b"\"task") => self.refine(Said::Task),
            _ => {}
        }
        self.depth += 1;
        self.token.clear();
    }

    fn end_name(&mut self) {
        match self.depth {
            1 => {
                std::mem::swap(&mut self.outer, &mut self.token);
                self.inner.clear();
                self.has_method |= self.outer == b"\"method";
                self.said = self.said.or((self.outer == b"\"result").then_some(Said::Result));
            }
            2 => std::mem::swap(&mut self.inner, &mut self.token),
            _ => {}
        }
        self.token.clear();
    }

    fn end_value(&mut self) {
        match (self.depth, self.outer.as_slice(), self.inner.as_slice(), self.token.as_slice()) {
            (2, b"\"result", b"\"isError", b"true") if !matches!(self.said, Some(Said::Error(_))) => {
                self.said = Some(Said::ToolError);
            }
            (2, b"\"result", b"\"resultType", b"\"task") => self.refine(Said::Task),
            (2, b"\"result", b"\"resultType", b"\"input_required") => self.refine(Said::InputRequired),
            (2, b"\"error", b"\"code", code) => {
                self.said = Some(Said::Error(str::from_utf8(code).ok().and_then(|code| code.parse().ok())));
            }
            _ => {}
        }
        self.token.clear();
    }

    fn refine(&mut self, said: Said) {
        if self.said == Some(Said::Result) {
            self.said = Some(said);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn scan(mut scanner: Scanner, text: &str, size: usize) -> Option<Said> {
        text.as_bytes().chunks(size).find_map(|chunk| scanner.push(chunk))
    }

    #[test]
    fn an_answer_is_told_wherever_the_chunks_and_lines_end() {
        for (answer, said) in [
            (r#"{"id":1,"result":{"content":[]}}"#, Some(Said::Result)),
            (r#"{"result":{"content":[{"isError":true}],"x":{"isError":true}},"id":1}"#, Some(Said::Result)),
            (r#"{"result":{"text":"\"isError\":true}}\\","isError":"true"},"error":null}"#, Some(Said::Result)),
            ("{ \"result\" : {\n\"content\": [],\n \"isError\" : true\n}, \"id\": 1 }", Some(Said::ToolError)),
            (r#"{"error":{"code":-32602,"data":{"code":1}},"result":null}"#, Some(Said::Error(Some(-32602)))),
            (r#"{"result":{"task":{"taskId":"1"}}}"#, Some(Said::Task)),
            (r#"{"result":{"resultType":"task"}}"#, Some(Said::Task)),
            (r#"{"result":{"resultType":"input_required"}}"#, Some(Said::InputRequired)),
            (r#"[{"method":"x","params":{"result":{}}},{"result":{"isError":true}}]"#, Some(Said::ToolError)),
            (r#"{"method":"sampling/createMessage","id":1,"result":{}}"#, None),
            (r#"{"result":{"content":"#, None),
        ] {
            for (size, line_end) in (1..answer.len()).zip(["\n", "\r\n", "\r"].into_iter().cycle()) {
                assert_eq!(scan(Scanner::default(), answer, size), said, "{answer} by {size}");
                let before = ": {\"result\":{}}\ndata: {\"cut\n\nevent: {\"error\":{}}\ndata:{\"method\":\"ping\"}\n\n";
                let events = format!("{before}data: {}\n\n", answer.replace('\n', "\ndata:")).replace('\n', line_end);
                assert_eq!(scan(Scanner::of_events(), &events, size), said, "{events:?} by {size}");
            }
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let text = "(isError|result|error|code|method|true|[\"\\\\{}\\[\\]:,é ]){0,3}";
        let leaf = prop_oneof![any::<bool>().prop_map(Value::from), text.prop_map(Value::from)];
        leaf.prop_recursive(4, 24, 4, move |inner| {
            let members = prop::collection::vec((text, inner.clone()), 0..4).prop_map(Value::from_iter);
            prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), members]
        })
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_parser(result in any_json(), size in 1..40_usize) {
            let said = if result.get("isError") == Some(&json!(true)) { Said::ToolError } else { Said::Result };
            let answer = json!({ "id": 1, "result": result }).to_string();
            prop_assert_eq!(scan(Scanner::default(), &answer, size), Some(said));
        }

        #[test]
        fn no_bytes_make_it_panic(text in "(data:|id:|[\"\\\\{}\\[\\]:,a\r\n]){0,60}", size in 1..9_usize) {
            let said = [Scanner::default(), Scanner::of_events()].map(|scanner| scan(scanner, &text, size));
            prop_assert_eq!(said, [None, None]);
        }
    }
}
