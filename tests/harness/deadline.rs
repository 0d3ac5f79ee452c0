//! Ends a run in which a test hangs, and names that test. libtest would wait for ever.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

/// Far more than any test takes, so that the others have reported by then.
const LIMIT: Duration = Duration::from_secs(10 * 60);

/// Runs until it is dropped. Every test's database has one.
pub struct Deadline {
    _running: mpsc::Sender<()>,
}

impl Deadline {
    pub fn start() -> Self {
        let (test, (running, ended)) = (thread::current(), mpsc::channel());
        thread::spawn(move || {
            if ended.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
                // Not with eprintln!, which libtest captures.
                let name = test.name().unwrap_or_default();
                drop(writeln!(std::io::stderr(), "test {name} ... FAILED: it still runs after {LIMIT:?}"));
                std::process::exit(101);
            }
        });
        Self { _running: running }
    }
}
