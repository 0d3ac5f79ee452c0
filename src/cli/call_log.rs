//! `serve --log-calls`: the records of this node's calls on standard output, for a log shipper.

use std::io::Write;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::remote::text::json_line;
use crate::service::Service;

/// A reader that has stopped must not keep the process from ending.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(5);

pub struct CallLog {
    has_ended: oneshot::Receiver<()>,
}

impl CallLog {
    /// A thread of its own does the writing, so a slow reader holds up no call.
    pub fn start(service: &Service) -> Self {
        let (records, (ending, has_ended)) = (service.calls.follow(), oneshot::channel());
        std::thread::spawn(move || {
            let mut lines = records.filter_map(|record| serde_json::to_string(&record).ok());
            if let Err(error) = lines.try_for_each(|line| writeln!(std::io::stdout().lock(), "{}", json_line(&line))) {
                tracing::error!(%error, "standard output takes no more records of calls");
            }
            drop::<oneshot::Sender<()>>(ending);
        });
        Self { has_ended }
    }

    pub async fn finish(self, service: &Service) {
        service.calls.stop_following();
        drop(tokio::time::timeout(LAST_LINES_TIMEOUT, self.has_ended).await);
    }
}
