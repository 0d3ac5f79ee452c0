//! Lists in answers of a fixed size, so that no call can flood a model's context.

use base64::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Operation;
use crate::error::{Error, Result};
use crate::service::model::Actor;
use crate::store::search::Stop;

pub const MAX_RECORDS: usize = 25;
pub const MAX_ANSWER_BYTES: usize = 16 * 1024;
/// Room for all of a page but its records. An action's name, the longest id, is in it up to three times.
const ENVELOPE_BYTES: usize = 2 * 1024;
/// The operator's commands read a whole list, and do so in larger steps.
const OPERATORS_RECORDS: usize = 1_000;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Page<T> {
    pub records: Vec<T>,
    /// Present if there may be more. Repeat the call with it as `cursor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<String>,
    /// What was left out, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// A record that is too large for any answer. The cursor passes over it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
}

impl<T> Page<T> {
    pub fn whole(records: Vec<T>) -> Self {
        Self { records, next_cursor: None, notice: None, skipped: None }
    }
}

/// Where a page begins, and how much it holds. No argument changes the latter.
pub(super) struct Pager {
    operation: &'static str,
    after: Option<String>,
    max_records: usize,
    room: usize,
    stop: Option<Stop>,
}

impl Pager {
    pub fn new<O: Operation>(actor: &Actor, cursor: Option<&str>) -> Result<Self> {
        Self::named(O::ABOUT.name, actor, cursor)
    }

    pub fn named(operation: &'static str, actor: &Actor, cursor: Option<&str>) -> Result<Self> {
        let read = |cursor: &str| {
            let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(cursor.trim()).ok()?).ok()?;
            Some(text.strip_prefix(operation)?.strip_prefix(':')?.to_owned())
        };
        let foreign = || Error::invalid("cursor", "that is no next_cursor of this list; leave it out to begin again");
        let after = cursor.map(|cursor| read(cursor).ok_or_else(foreign)).transpose()?;
        let (max_records, room) = match actor.is_bearer() {
            true => (MAX_RECORDS, MAX_ANSWER_BYTES - ENVELOPE_BYTES),
            false => (OPERATORS_RECORDS, usize::MAX),
        };
        Ok(Self { operation, after, max_records, room, stop: None })
    }

    /// For an answer that holds `other` as well as the page.
    pub fn beside(self, other: &impl Serialize) -> Self {
        Self { room: self.room.saturating_sub(size_of(other)), ..self }
    }

    pub fn after(&self) -> Option<&str> {
        self.after.as_deref()
    }

    /// How many records to read: one more than fit, which shows whether the list goes on.
    pub fn wanted(&self) -> i64 {
        self.max_records as i64 + 1
    }

    /// Takes whole records while they fit.
    pub fn fill<T: Serialize>(mut self, records: impl IntoIterator<Item = T>, id: fn(&T) -> &str) -> Page<T> {
        let kib = MAX_ANSWER_BYTES / 1024;
        let mut page = Page::whole(Vec::new());
        for record in records {
            let size = size_of(&record) + 1;
            if page.records.len() < self.max_records && size <= self.room {
                self.room -= size;
                page.records.push(record);
                continue;
            }
            let reason = match page.records.len() {
                0 => {
                    page.skipped = Some(id(&record).to_owned());
                    format!("{} was left out, because it alone is too large for an answer of {kib} KiB.", id(&record))
                }
                count if count < self.max_records => {
                    format!("Records were left out to keep this answer under {kib} KiB.")
                }
                count => format!("There are more than these {count} records."),
            };
            let last = id(page.records.last().unwrap_or(&record));
            (page.next_cursor, page.notice) = self.rest_after(last, &reason);
            return page;
        }
        if let Some(Stop { after, at }) = &self.stop {
            let reason = format!("The search has got as far as {at}, and there may be more.");
            (page.next_cursor, page.notice) = self.rest_after(after, &reason);
        }
        page
    }

    /// For the records of a search that may have stopped early.
    pub fn ending_at(self, stop: Option<Stop>) -> Self {
        Self { stop, ..self }
    }

    /// The cursor and the notice.
    fn rest_after(&self, id: &str, reason: &str) -> (Option<String>, Option<String>) {
        let cursor = BASE64_URL_SAFE_NO_PAD.encode(format!("{}:{id}", self.operation));
        (Some(cursor), Some(format!("{reason} For the rest, repeat the call with next_cursor as cursor.")))
    }
}

pub(super) fn size_of(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::time::Time;
    use crate::service::management::audit::ListAuditEvents;

    #[test]
    fn a_search_that_has_stopped_goes_on_from_there_unless_the_page_is_full_before() {
        let pager = |cursor| Pager::new::<ListAuditEvents>(&Actor::system().through("key"), cursor).unwrap();
        for (records, goes_on_after) in [(0, "far"), (MAX_RECORDS, "far"), (MAX_RECORDS + 1, "near")] {
            let stop = Some(Stop { after: "far".into(), at: Time::from_millis(0) });
            let page = pager(None).ending_at(stop).fill(vec!["near"; records], |id| id);
            assert_eq!(page.notice.unwrap().contains("as far as 1970-01-01"), goes_on_after == "far");
            let next = Pager::new::<ListAuditEvents>(&Actor::system(), page.next_cursor.as_deref()).unwrap();
            assert_eq!(next.after(), Some(goes_on_after));
        }
    }
}
