//! Why OAuth requests were refused, so that an admin can see why a client does not connect.

use std::net::IpAddr;

use super::Audit;
use super::journal::REFUSAL_EVENT;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::text;
use crate::service::model::{Actor, Event};

impl Audit {
    /// Notes why an OAuth request failed, so that an admin can see why a client does not connect.
    /// `client_id` is whatever the request claimed.
    pub async fn record_refusal(&self, endpoint: &str, client_id: Option<&str>, error: &Error, address: IpAddr) {
        if matches!(error, Error::Unavailable(_) | Error::OAuth(OAuthCode::AuthorizationPending, _)) {
            return;
        }

        let known = match (client_id, self.cache.view().await) {
            (Some(id), Ok(view)) => view.client(id).await.ok().flatten(),
            _ => None,
        };
        let event = match &known {
            Some(known) => Event::new(REFUSAL_EVENT).client(client_id).with("client_name", &known.client.name),
            None => Event::new(REFUSAL_EVENT).client(client_id.map(harmless).as_deref()),
        };
        let event = match error {
            Error::NoAccess { user_id, resource_id, .. } => event.user(user_id).resource(resource_id),
            _ => event,
        };
        self.append_refusal(event, endpoint, error, address).await;
    }

    /// A client that could not register has only the name that it gave.
    pub async fn record_refused_registration(&self, name: Option<&str>, error: &Error, address: IpAddr) {
        if !matches!(error, Error::Unavailable(_)) {
            let event = Event::new(REFUSAL_EVENT).with("client_name", name.map(harmless));
            self.append_refusal(event, "register", error, address).await;
        }
    }

    async fn append_refusal(&self, event: Event, endpoint: &str, error: &Error, address: IpAddr) {
        let cause = text::excerpt(&without_secrets(&error.to_string()), 600);
        let event = event.with("endpoint", endpoint).with("error", error.code()).with("cause", cause);
        let record = event.by(&Actor::client(None, address), self.clock.now());
        if let Err(error) = async { self.journal.append(Some(record?), None).await }.await {
            tracing::warn!(%error, "a refusal was not recorded");
        }
    }

    /// `refusal` names the user, the client and the resource.
    pub(in crate::service) async fn record_obstacle(
        &self,
        refusal: Event,
        endpoint: &str,
        error: &Error,
        address: IpAddr,
    ) -> Result<()> {
        let event = refusal.with("endpoint", endpoint).with("error", error.code()).with("cause", error.to_string());
        self.journal.append(Some(event.by(&Actor::client(None, address), self.clock.now())?), None).await
    }
}

/// A confused client may send a secret where its id belongs.
fn harmless(claimed: &str) -> String {
    text::excerpt(&without_secrets(claimed), 200)
}

/// Cuts short every word that begins like one of our secrets or like a JWT.
pub(in crate::service) fn without_secrets(text: &str) -> String {
    let mut rest = text;
    let mut kept = String::new();
    while let Some(start) = ["vk_", "eyJ"].iter().filter_map(|prefix| rest.find(prefix)).min() {
        let (before, secret) = rest.split_at(start);
        kept.push_str(before);
        kept.push_str("[secret]");
        rest = secret.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_-.%".contains(c));
    }
    kept + rest
}
