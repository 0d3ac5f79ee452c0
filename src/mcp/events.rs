//! Server-sent events: where one ends, and what it holds. A line may end in CR, LF or both.

/// Follows a stream's line ends.
#[derive(Default)]
pub struct Position {
    in_line: bool,
    in_event: bool,
    after_cr: bool,
}

impl Position {
    /// Whether something of ours could be written here without becoming part of an event.
    pub fn is_between_events(&self) -> bool {
        !self.in_event
    }

    pub fn pass(&mut self, bytes: &[u8]) {
        // Four bytes hold either something of a line or a blank line, so those before them do not matter.
        for byte in &bytes[bytes.len().saturating_sub(4)..] {
            self.step(*byte);
        }
    }

    /// Whether this byte ends a blank line.
    fn step(&mut self, byte: u8) -> bool {
        let after_cr = std::mem::replace(&mut self.after_cr, byte == b'\r');
        match byte {
            b'\n' if after_cr => false,
            b'\n' | b'\r' => {
                self.in_event = std::mem::take(&mut self.in_line);
                !self.in_event
            }
            _ => {
                (self.in_line, self.in_event) = (true, true);
                false
            }
        }
    }
}

/// Gathers chunks into events.
#[derive(Default)]
pub struct Reader {
    position: Position,
    /// The beginning of the next event. Whoever feeds the reader limits it.
    pub pending: Vec<u8>,
}

impl Reader {
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Event> {
        self.split(chunk).iter().map(|event| Event::parse(event)).collect()
    }

    /// The events that this chunk completes, not yet parsed.
    pub fn split(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut events = Vec::new();
        for &byte in chunk {
            if self.position.step(byte) && !self.pending.is_empty() {
                events.push(std::mem::take(&mut self.pending));
            } else if self.position.in_event {
                self.pending.push(byte);
            }
        }
        events
    }
}

pub struct Event {
    /// Its id, type and comments, as they were written.
    other_lines: Vec<String>,
    pub data: Option<String>,
}

impl Event {
    pub fn message(data: String) -> Self {
        Self { other_lines: vec!["event: message".into()], data: Some(data) }
    }

    pub fn parse(bytes: &[u8]) -> Self {
        let text = String::from_utf8_lossy(bytes);
        let (mut other_lines, mut data) = (Vec::new(), Vec::new());
        for line in text.trim_start_matches('\u{FEFF}').split(['\r', '\n']).filter(|line| !line.is_empty()) {
            match line.split_once(':').unwrap_or((line, "")) {
                ("data", value) => data.push(value.strip_prefix(' ').unwrap_or(value)),
                // It means nothing here, but written first it would lose its mark and could become data.
                _ if line.starts_with('\u{FEFF}') => {}
                _ => other_lines.push(line.to_owned()),
            }
        }
        Self { other_lines, data: (!data.is_empty()).then(|| data.join("\n")) }
    }

    /// The value of its last line of this name, such as `id` or `retry`.
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut fields = self.other_lines.iter().rev().map(|line| line.split_once(':').unwrap_or((line, "")));
        fields.find(|(field, _)| *field == name).map(|(_, value)| value.strip_prefix(' ').unwrap_or(value))
    }

    pub fn write(&self) -> String {
        let others = self.other_lines.iter().flat_map(|line| [line, "\n"]);
        let data = self.data.iter().flat_map(|data| data.split('\n')).flat_map(|line| ["data: ", line, "\n"]);
        others.chain(data).chain(["\n"]).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn line_ends_and_chunk_borders_do_not_change_the_events() {
        for line_end in ["\n", "\r\n", "\r"] {
            let stream = "\u{FEFF}data: {\ndata:é}\nid: 1\n\n\n: ping\n\ndata\n\ndata: cut".replace('\n', line_end);
            for size in 1..stream.len() {
                let mut reader = Reader::default();
                let events = stream.as_bytes().chunks(size).flat_map(|chunk| reader.push(chunk));
                let written: String = events.map(|event| event.write()).collect();
                assert_eq!(written, "id: 1\ndata: {\ndata: é}\n\n: ping\n\ndata: \n\n", "{line_end:?} by {size}");
                assert_eq!(reader.pending, b"data: cut");
            }
        }
    }

    #[test]
    fn a_line_behind_a_byte_order_mark_is_not_moved_to_where_the_mark_is_skipped() {
        let events = Reader::default().push("data: judged\n\u{FEFF}data: unseen\n\u{FEFF}\n\n".as_bytes());
        assert_eq!(events.iter().map(Event::write).collect::<String>(), "data: judged\n\n");
    }

    proptest! {
        #[test]
        fn the_end_of_a_chunk_tells_as_much_as_all_of_it(chunks in prop::collection::vec("[a\r\n]{0,9}", 0..6)) {
            let (mut by_ends, mut by_bytes) = (Position::default(), Position::default());
            for chunk in chunks {
                by_ends.pass(chunk.as_bytes());
                for byte in chunk.bytes() {
                    by_bytes.step(byte);
                }
                prop_assert_eq!(by_ends.is_between_events(), by_bytes.is_between_events());
            }
        }
    }
}
