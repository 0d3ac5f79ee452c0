//! The last lines that a process wrote for people: its standard error, and whatever else is no message.

use std::collections::VecDeque;
use std::process::ExitStatus;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::policy::text;
use crate::upstream::masking::Secrets;

/// Of what is kept. A line is cut to `SHOWN` only once its secrets are hidden, so that none survives in part.
pub const MAX_LINE: usize = 40 * 1024;
const SHOWN: usize = 300;
const LINES: usize = 20;

type Listener = Box<dyn Fn(&Arc<Output>) + Send + Sync>;

pub struct Output {
    lines: Mutex<VecDeque<Vec<u8>>>,
    secrets: Secrets,
    on_change: Listener,
}

impl Output {
    pub(super) fn new(secrets: Secrets, on_change: Listener) -> Arc<Self> {
        Arc::new(Self { lines: Mutex::default(), secrets, on_change })
    }

    pub(super) fn push(self: &Arc<Self>, line: &[u8]) {
        if line.trim_ascii().is_empty() {
            return;
        }
        let mut lines = self.lines.lock();
        if lines.len() == LINES {
            lines.pop_front();
        }
        lines.push_back(line[..line.len().min(MAX_LINE)].to_vec());
        drop(lines);
        (self.on_change)(self);
    }

    /// Safe to store and to show.
    pub fn lines(&self) -> Vec<String> {
        let shown = |line: &Vec<u8>| {
            let mut line = Value::from(self.secrets.hide(&without_colours(&String::from_utf8_lossy(line))));
            text::hide_secrets(&mut line);
            text::excerpt(line.as_str().unwrap_or_default(), SHOWN)
        };
        let lines = self.lines.lock().clone();
        lines.iter().map(shown).collect()
    }

    /// How it ended, with the line that most likely says why. Runtimes follow that with a stack and their version.
    pub(super) fn last_words(&self, status: Option<ExitStatus>) -> String {
        let lines = self.lines();
        let is_cause = |line: &&String| {
            let line = line.to_lowercase();
            ["error", "exception", "fatal", "panic"].iter().any(|word| line.contains(word))
                && !line.starts_with("at ")
                && !line.contains("complete log of this run")
        };
        let ended = status
            .and_then(|status| status.code())
            .map_or("it was killed".into(), |code| format!("it exited with status {code}"));
        match lines.iter().rfind(is_cause).or(lines.last()) {
            Some(line) => format!("{ended}: {line}"),
            None => ended,
        }
    }
}

fn without_colours(line: &str) -> String {
    let mut parts = line.split("\u{1B}[");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| text + part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |it| it.1))
}
