//! Adding and changing webhooks, and posting to one as Standard Webhooks says.

use std::time::Duration;

use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::Notify;
use super::formats::Message;
use super::sending::Undelivered;
use crate::crypto::secret::Secret;
use crate::crypto::{new_id, webhook};
use crate::error::{Error, Result, at};
use crate::net;
use crate::policy::text;
use crate::service::change::Change;
use crate::service::model::{Actor, Delivery, Event, InPerson, NoticeType, Webhook, WebhookFormat};
use crate::service::outbox;
use crate::store::webhooks::{self, target_place};
use crate::store::{Conn, Json};

const MAX_URL: usize = 4_096;

/// What is `None` stays as it is.
#[derive(Clone, Copy, Default)]
pub struct WebhookEdit<'a> {
    pub url: Option<&'a str>,
    /// Empty for all.
    pub events: Option<&'a [String]>,
    pub format: Option<WebhookFormat>,
    /// One that the receiver has already.
    pub secret: Option<&'a str>,
    pub rotates_secret: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::service) struct Target {
    pub url: String,
    pub secret: String,
}

impl Webhook {
    pub(super) fn wants(&self, kind: NoticeType) -> bool {
        self.events.is_empty() || self.events.iter().any(|wanted| wanted == kind.as_str())
    }
}

impl Notify {
    pub async fn webhooks(&self, actor: &Actor) -> Result<Vec<Webhook>> {
        actor.require_admin()?;
        Ok(webhooks::all(&mut self.db.reader()).await?)
    }

    /// By name or id.
    pub async fn webhook(&self, actor: &Actor, reference: &str) -> Result<Webhook> {
        actor.require_admin()?;
        find_webhook(&mut self.db.reader(), reference).await
    }

    /// Also gives the signing secret, if one was made.
    pub async fn add_webhook(
        &self,
        actor: &InPerson,
        name: &str,
        edit: WebhookEdit<'_>,
    ) -> Result<(Webhook, Option<Secret>)> {
        actor.require_fresh_admin()?;
        let mut change = self.db.exclusive_change().await?;
        if let Some(taken) = webhooks::find(&mut change.tx, name).await? {
            return Err(Error::invalid("name", t!("there is already a webhook named {name}", name = taken.name)));
        }
        let saved = self.save_webhook(&mut change, actor, name, edit).await?;
        change.commit().await.map(|()| saved)
    }

    /// Also gives the signing secret, if one was made.
    pub async fn edit_webhook(
        &self,
        actor: &InPerson,
        reference: &str,
        edit: WebhookEdit<'_>,
    ) -> Result<(Webhook, Option<Secret>)> {
        actor.require_fresh_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let name = find_webhook(&mut change.tx, reference).await?.name;
        let saved = self.save_webhook(&mut change, actor, &name, edit).await?;
        change.commit().await.map(|()| saved)
    }

    /// With its log, and whatever has not been delivered.
    pub async fn delete_webhook(&self, actor: &InPerson, reference: &str) -> Result<Webhook> {
        actor.require_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let webhook = find_webhook(&mut change.tx, reference).await?;
        delete_webhook(&mut change, actor, &webhook).await?;
        change.commit().await.map(|()| webhook)
    }

    /// Sends a message of the type `test` now, and says what came of it.
    pub async fn test_webhook(&self, actor: &InPerson, reference: &str) -> Result<Delivery> {
        let (webhook, now) = (self.webhook(actor, reference).await?, self.clock.now());
        let message = Message::test(&*self.cache.config().await?, now);
        let delivery = outbox::delivery(&self.master_key, message.kind, &message.body(webhook.format), now)?;
        self.send_once(Delivery { webhook_id: Some(webhook.id), ..delivery }).await
    }

    /// Adds it, or changes the one of that name. The change must be exclusive.
    pub(in crate::service) async fn save_webhook(
        &self,
        change: &mut Change,
        actor: &InPerson,
        name: &str,
        edit: WebhookEdit<'_>,
    ) -> Result<(Webhook, Option<Secret>)> {
        let name = webhook_name(name)?;
        let before = webhooks::find(&mut change.tx, &name).await?;
        let (id, origin, events, format) =
            (new_id("whk", change.now)?, String::new(), Json(Vec::new()), WebhookFormat::Json);
        let blank = Webhook { id, name, origin, sealed_target: None, events, format, created_at: change.now };
        let mut webhook = before.clone().unwrap_or(blank);
        let old = self.target_of(&webhook)?.unwrap_or_default();
        let url = parse_url(edit.url.unwrap_or(&old.url))?;
        let needs_secret = edit.secret.is_none() && (edit.rotates_secret || old.secret.is_empty());
        let made = needs_secret.then(webhook::new_secret).transpose()?;
        let secret = edit.secret.map(str::trim).or(made.as_ref().map(Secret::expose)).unwrap_or(&old.secret);
        if !webhook::is_secret(secret) {
            return Err(Error::invalid("secret", t!("a webhook's secret is whsec_ and then 24 to 64 bytes in base64")));
        }
        let target = Target { url: url.to_string(), secret: secret.to_owned() };
        webhook.origin = url.origin().ascii_serialization();
        webhook.sealed_target = Some(self.master_key.seal_json(&target_place(&webhook.id), &target)?);
        webhook.format = edit.format.unwrap_or(webhook.format);
        if let Some(events) = edit.events {
            webhook.events = Json(notice_types(events)?);
        }
        let event = match before.as_ref().map(audited_values) {
            None => webhook_event("webhook.added", &webhook).with_all(audited_values(&webhook)),
            Some(before) if before == audited_values(&webhook) && old == target => return Ok((webhook, None)),
            Some(before) => webhook_event("webhook.changed", &webhook)
                .between(before, audited_values(&webhook))
                .with("new_url", (old.url != target.url).then_some(true))
                .with("new_secret", (old.secret != target.secret).then_some(true)),
        };
        webhooks::save(&mut change.tx, &webhook).await?;
        change.record(actor, event).map(|()| (webhook, made))
    }

    pub(in crate::service) fn target_of(&self, webhook: &Webhook) -> Result<Option<Target>> {
        let open = |sealed| self.master_key.open_json(&target_place(&webhook.id), sealed);
        Ok(webhook.sealed_target.as_deref().map(open).transpose()?)
    }

    /// An admin chose the address, so it may be private. No redirect is followed, and of the answer only the status is kept.
    pub(super) async fn post(&self, webhook_id: &str, delivery: &Delivery) -> Result<String, Undelivered> {
        let target = self.target_of(&find_webhook(&mut self.db.reader(), webhook_id).await?)?;
        let target = target.ok_or_else(|| "its URL was lost in a restore; set it again".to_owned())?;
        let (body, seconds): (String, _) = (self.open_message(delivery)?, self.clock.now().seconds());
        let signature = webhook::sign(&target.secret, &delivery.id, seconds, &body).map_err(Error::from)?;
        let unreachable =
            |error: reqwest::Error| format!("could not be reached ({})", net::root_cause(&error.without_url()));
        let client = self.http.get_or_try_init(|| async { self.fetcher.trusted_client().build() }).await;
        let request = client.map_err(unreachable)?.post(target.url).header(CONTENT_TYPE, "application/json").body(body);
        let request = request.header("webhook-id", &delivery.id).header("webhook-timestamp", seconds);
        let response = request.header("webhook-signature", signature).send().await.map_err(unreachable)?;
        let (status, wait) = (response.status(), response.headers().get(RETRY_AFTER));
        let cause = format!("answered with status {}", status.as_u16());
        if status.is_success() {
            return Ok(cause);
        }
        let retry_after = wait.and_then(|wait| wait.to_str().ok()?.parse().ok()).map(Duration::from_secs);
        Err(Undelivered { cause, is_final: status == StatusCode::GONE, retry_after })
    }
}

pub(in crate::service) async fn delete_webhook(change: &mut Change, actor: &InPerson, webhook: &Webhook) -> Result<()> {
    webhooks::delete(&mut change.tx, &webhook.id).await?;
    change.record(actor, webhook_event("webhook.deleted", webhook))
}

async fn find_webhook(conn: &mut Conn, reference: &str) -> Result<Webhook> {
    let found = webhooks::find(conn, reference).await?;
    found.ok_or_else(|| {
        Error::NotFound(t!("there is no webhook {reference:?}", reference = text::excerpt(reference, 40)))
    })
}

fn webhook_event(name: &'static str, webhook: &Webhook) -> Event {
    Event::new(name).with("id", &webhook.id).with("name", &webhook.name)
}

fn audited_values(webhook: &Webhook) -> Value {
    let events = if webhook.events.is_empty() { json!("all") } else { json!(webhook.events) };
    json!({ "origin": webhook.origin, "events": events, "format": webhook.format })
}

fn webhook_name(typed: &str) -> Result<String> {
    let name = text::plain_name(typed).map_err(at("name"))?;
    if name.starts_with("whk_") {
        Err(Error::invalid("name", t!("a webhook's name must not begin with whk_")))
    } else {
        Ok(name)
    }
}

/// The message does not repeat it, since it may be a secret.
fn parse_url(typed: &str) -> Result<Url> {
    let url =
        Url::parse(typed.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https") && typed.len() <= MAX_URL);
    url.ok_or_else(|| {
        Error::invalid("url", t!("a webhook needs an http or https URL of at most {max} bytes", max = MAX_URL))
    })
}

fn notice_types(typed: &[String]) -> Result<Vec<String>> {
    let words = typed.iter().flat_map(|list| list.split([',', ' '])).filter(|word| !word.is_empty());
    let wanted: Vec<NoticeType> =
        words.map(|word| text::excerpt(word, 40).parse().map_err(at("events"))).collect::<Result<_>>()?;
    Ok(NoticeType::ALL.iter().filter(|kind| wanted.contains(kind)).map(|kind| kind.as_str().to_owned()).collect())
}
