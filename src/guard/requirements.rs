//! What valetkey requires at the resource, for its metadata. Strangers ask for that, so valetkey is asked seldom.

use std::time::Duration;

use http::Method;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::issuer::Account;
use crate::wire::ResourceAnswer;

const KEPT_FOR: Duration = Duration::from_secs(60);
/// While there has never been an answer.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Requirements(Mutex<Option<Asked>>);

#[derive(Clone, Copy)]
struct Asked {
    ended: Instant,
    /// The last answer, which outlasts a failure.
    requires_dpop: Option<bool>,
}

impl Requirements {
    /// False until valetkey has answered. Those who wait share one request, also if it fails.
    pub async fn requires_dpop(&self, account: &Account) -> bool {
        let came = Instant::now();
        let mut last = self.0.lock().await;
        match *last {
            Some(Asked { ended, requires_dpop: Some(known) }) if came < ended + KEPT_FOR => return known,
            Some(Asked { ended, requires_dpop: None }) if came < ended => return false,
            Some(Asked { ended, .. }) => tokio::time::sleep_until(ended + BETWEEN_ATTEMPTS).await,
            None => {}
        }
        // Noted first too, or a caller who hangs up would make room for another request at once.
        let before = last.and_then(|asked| asked.requires_dpop);
        *last = Some(Asked { ended: Instant::now(), requires_dpop: before });
        let answer = account.send::<ResourceAnswer>(account.request(Method::GET, "/v1/resource")).await;
        let answer = answer.inspect_err(|cause| tracing::warn!(%cause, "the guard cannot complete its metadata"));
        let requires_dpop = answer.ok().map(|answer| answer.dpop_bound_access_tokens_required).or(before);
        *last = Some(Asked { ended: Instant::now(), requires_dpop });
        requires_dpop == Some(true)
    }
}
