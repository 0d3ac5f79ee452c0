//! Turns a call into its row. What the caller wrote is masked and cut here.

use std::sync::atomic::{AtomicU32, Ordering};

use super::masking::{masked_name, masked_uri};
use crate::crypto::{first_id_at, random};
use crate::error::Result;
use crate::policy::time::Time;
use crate::service::caller::Caller;
use crate::service::model::{Asked, Attempt, Credential, Ending, Resource, Target};
use crate::store::calls::{CallRow, Class, ID_PREFIX};

/// Counted, so that the calls of one millisecond keep their order, and with a random end for each process.
pub(super) struct Ids {
    next: AtomicU32,
    process: String,
}

/// Who calls where.
#[derive(Clone, Copy)]
pub(in crate::service) struct Party<'a> {
    pub credential: &'a Credential,
    pub username: &'a str,
    pub resource: &'a Resource,
}

impl Ids {
    pub fn new() -> Result<Self> {
        Ok(Self { next: AtomicU32::new(0), process: hex::encode(random::<5>()?) })
    }

    fn at(&self, time: Time) -> String {
        let number = self.next.fetch_add(1, Ordering::Relaxed) & 0xFF_FFFF;
        format!("{}{number:06x}{}", first_id_at(ID_PREFIX, time), self.process)
    }
}

impl<'a> Party<'a> {
    pub fn of(caller: &'a Caller) -> Self {
        Self { credential: caller.credential(), username: &caller.owner.user.name, resource: &caller.resource }
    }

    /// Of the call itself, or of an action that it has `dispatched` to.
    pub(super) fn row(
        &self,
        ids: &Ids,
        attempt: &Attempt,
        asked: &Asked,
        dispatched: Option<&String>,
        class: Class,
        ending: Ending,
    ) -> CallRow {
        let Self { credential, username, resource } = *self;
        let (uri, prompt) = match &asked.target {
            Target::Uri(uri) => (Some(masked_uri(uri)), None),
            Target::Prompt(name) => (None, Some(masked_name(name))),
            Target::Action | Target::None => (None, None),
        };
        let row = CallRow {
            id: ids.at(attempt.at),
            at: attempt.at,
            last_at: None,
            count: 1,
            user_id: credential.user_id.clone(),
            username: username.to_owned(),
            credential_id: credential.id.clone(),
            credential_name: credential.name.clone(),
            client_id: credential.client_id.clone(),
            resource_id: resource.id.clone(),
            resource: resource.name.clone(),
            action: match masked_name(dispatched.unwrap_or(&asked.action)) {
                // Names in brackets are valetkey's own.
                name if name.starts_with('(') && matches!(asked.target, Target::Action) => format!("{name:?}"),
                name => name,
            },
            uri,
            prompt,
            via: dispatched.map(|_| masked_name(&asked.action)),
            unlisted: class != Class::Refused && dispatched.is_none() && resource.lacks(asked),
            class,
            outcome: String::new(),
            cause: None,
            error_code: None,
            micros: None,
            address: attempt.address.map(|address| address.to_string()),
            trace_id: attempt.trace_id.get().cloned(),
        };
        row.ended(attempt, class, ending)
    }
}

impl CallRow {
    pub(super) fn ended(self, attempt: &Attempt, class: Class, Ending { outcome, cause, error_code }: Ending) -> Self {
        let micros = attempt.began.elapsed().as_micros().try_into().ok();
        Self { class, outcome: outcome.to_owned(), cause: cause.map(str::to_owned), error_code, micros, ..self }
    }
}
