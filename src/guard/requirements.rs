//! What valetkey requires at the resource, for its metadata. Strangers ask for that, so valetkey is asked seldom.

use std::time::Duration;

use http::Method;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::issuer::Account;
use crate::wire::ResourceAnswer;

const KEPT_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Requirements(Mutex<Option<Asked>>);

struct Asked {
    ended: Instant,
    /// `None` if valetkey could not be asked.
    requires_dpop: Option<bool>,
}

impl Requirements {
    /// False while valetkey cannot be asked. Those who wait share one request, also if it fails.
    pub async fn requires_dpop(&self, account: &Account) -> bool {
        let came = Instant::now();
        let mut last = self.0.lock().await;
        let serves =
            |asked: &Asked| asked.ended > came || asked.requires_dpop.is_some() && came - asked.ended < KEPT_FOR;
        if !last.as_ref().is_some_and(serves) {
            let answer = account.send::<ResourceAnswer>(account.request(Method::GET, "/v1/resource")).await;
            let answer = answer.inspect_err(|cause| tracing::warn!(%cause, "the guard cannot complete its metadata"));
            let requires_dpop = answer.ok().map(|answer| answer.dpop_bound_access_tokens_required);
            *last = Some(Asked { ended: Instant::now(), requires_dpop });
        }
        last.as_ref().is_some_and(|asked| asked.requires_dpop == Some(true))
    }
}
