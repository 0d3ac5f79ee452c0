//! The record of every change, every `create` call and every refused OAuth request.

use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Map, Value};

use super::actor::{Actor, Who};
use super::credentials::Credential;
use super::error::OAuthCode;
use super::tokens::is_doctors_probe;
use super::{Error, Result, Service};
use crate::crypto::new_id;
use crate::policy::text;
use crate::policy::time::Time;
pub use crate::store::audit::{AuditFilter, AuditRecord};
use crate::store::{Json, audit, users};

pub const REFUSAL_EVENT: &str = "oauth.refused";
/// Strangers can cause refusals, so only the newest are kept.
pub const REFUSALS_KEPT: i64 = 2_000;
const DELETIONS_READ: i64 = 1_000;

/// What happened and to what. Who and when are added as it is recorded.
#[derive(Default)]
pub(super) struct Event {
    name: &'static str,
    user_id: Option<String>,
    resource_id: Option<String>,
    client_id: Option<String>,
    credential_id: Option<String>,
    detail: Map<String, Value>,
}

impl Event {
    pub fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn user(self, id: &str) -> Self {
        Self { user_id: Some(id.to_owned()), ..self }
    }

    pub fn resource(self, id: &str) -> Self {
        Self { resource_id: Some(id.to_owned()), ..self }
    }

    pub fn client<'a>(self, id: impl Into<Option<&'a str>>) -> Self {
        Self { client_id: id.into().map(str::to_owned), ..self }
    }

    pub fn credential_id(self, id: &str) -> Self {
        Self { credential_id: Some(id.to_owned()), ..self }
    }

    pub fn credential(self, credential: &Credential) -> Self {
        self.credential_id(&credential.id)
            .user(&credential.user_id)
            .resource(&credential.resource_id)
            .client(credential.client_id.as_deref())
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        if let Some(value) = serde_json::to_value(value).ok().filter(|value| !value.is_null()) {
            self.detail.insert(key.to_owned(), value);
        }
        self
    }

    pub fn by(self, actor: &Actor, now: Time) -> Result<AuditRecord> {
        let (name, actor_id) = match &actor.who {
            Who::Operator => ("(operator)", None),
            Who::System => ("(valetkey)", None),
            Who::User(user) => (user.name.as_str(), Some(user.id.clone())),
            Who::Client(id) => ("(client)", id.clone()),
        };
        let mut detail = self.detail;
        detail.extend(actor.via.as_deref().map(|id| ("via".to_owned(), id.into())));
        Ok(AuditRecord {
            id: new_id(audit::ID_PREFIX, now)?,
            at: now,
            event: self.name.to_owned(),
            actor: name.to_owned(),
            actor_id,
            address: actor.address.map(|address| address.to_string()),
            user_id: self.user_id,
            resource_id: self.resource_id,
            client_id: self.client_id,
            credential_id: self.credential_id,
            detail: Json(detail),
        })
    }
}

impl Service {
    /// Newest first. A member sees only what concerns them.
    pub async fn audit_records(
        &self,
        actor: &Actor,
        mut filter: AuditFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<AuditRecord>> {
        if let Some(own) = actor.limited_to()? {
            filter.user_id = Some(own.to_owned());
        }
        Ok(audit::list(&mut self.db.reader(), &filter, after, limit).await?)
    }

    /// To a member, a record that does not concern them does not exist.
    pub async fn audit_record(&self, actor: &Actor, id: &str) -> Result<AuditRecord> {
        let own = actor.limited_to()?;
        let record = audit::by_id(&mut self.db.reader(), id.trim()).await?;
        let record = record.filter(|record| own.is_none() || record.user_id.as_deref() == own);
        record.ok_or_else(|| Error::NotFound("no audit event has that id".into()))
    }

    /// The id behind a user's name or id. For an admin, it may be that of a deleted user.
    pub async fn audited_user(&self, actor: &Actor, reference: &str) -> Result<String> {
        let found = self.user(actor, reference).await.map(|user| user.id);
        self.or_deleted(actor, found, "user.deleted", reference, |record| record.user_id).await
    }

    /// The id behind a resource's name, id or URI. For an admin, it may be that of a deleted resource.
    pub async fn audited_resource(&self, actor: &Actor, reference: &str) -> Result<String> {
        let found = self.visible_resource(actor, reference).await.map(|resource| resource.id.clone());
        self.or_deleted(actor, found, "resource.deleted", reference, |record| record.resource_id).await
    }

    /// If nothing was `found`, the id of what was last deleted under that id or name.
    async fn or_deleted(
        &self,
        actor: &Actor,
        found: Result<String>,
        event: &str,
        reference: &str,
        id_of: fn(AuditRecord) -> Option<String>,
    ) -> Result<String> {
        if !actor.is_admin() || !matches!(found, Err(Error::NotFound(_))) {
            return found;
        }
        let (wanted, mut after) = (users::fold(reference), None);
        let filter = AuditFilter { event: Some(event.into()), ..AuditFilter::default() };
        loop {
            let records = audit::list(&mut self.db.reader(), &filter, after.as_deref(), DELETIONS_READ).await?;
            let Some(last) = records.last() else {
                return found;
            };
            after = Some(last.id.clone());
            for record in records {
                let has_the_name = record.text("name").is_some_and(|name| users::fold(name) == wanted);
                if let Some(id) = id_of(record).filter(|id| has_the_name || *id == wanted) {
                    return Ok(id);
                }
            }
        }
    }

    /// Notes why an OAuth request failed, so that an admin can see why a client does not connect.
    /// `client_id` is whatever the request claimed.
    pub async fn record_refusal(&self, endpoint: &str, client_id: Option<&str>, error: &Error, address: IpAddr) {
        if matches!(error, Error::Unavailable(_) | Error::OAuth(OAuthCode::AuthorizationPending, _)) {
            return;
        }
        if client_id.is_none() && is_doctors_probe(error) {
            return;
        }
        let known = match (client_id, self.view().await) {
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
        let record = event.by(&Actor::client(None, address), self.now());
        if let Err(error) = async { self.journal.append(record?).await }.await {
            tracing::warn!(%error, "a refusal was not recorded");
        }
    }
}

/// A confused client may send a secret where its id belongs.
fn harmless(claimed: &str) -> String {
    text::excerpt(&without_secrets(claimed), 200)
}

/// Cuts short every word that begins like one of our secrets or like a JWT.
pub(super) fn without_secrets(text: &str) -> String {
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
