//! A record in the form in which it waits for its batch. That takes a third of the room of its row.

use crate::policy::time::Time;
use crate::store::calls::{CallRow, Class};

const TEXTS: usize = 16;
/// The length of a text that is not there.
const ABSENT: u32 = u32::MAX;

/// Of one call.
pub(super) struct Packed {
    pub at: Time,
    /// All of them, one after another.
    texts: Box<str>,
    lengths: [u32; TEXTS],
    unlisted: bool,
    class: Class,
    error_code: Option<i64>,
    micros: Option<i64>,
}

impl Packed {
    pub fn of(row: &CallRow) -> Self {
        let CallRow {
            credential_id,
            id,
            user_id,
            username,
            credential_name,
            resource_id,
            resource,
            action,
            outcome,
            ..
        } = row;
        let CallRow { client_id, uri, prompt, via, cause, address, trace_id, .. } = row;
        let required = [credential_id, id, user_id, username, credential_name, resource_id, resource, action, outcome];
        let optional = [client_id, uri, prompt, via, cause, address, trace_id].map(Option::as_ref);
        let all = || required.into_iter().map(Some).chain(optional);
        let mut texts = String::with_capacity(all().flatten().map(String::len).sum());
        let mut lengths = [ABSENT; TEXTS];
        for (text, length) in all().zip(&mut lengths) {
            if let Some((text, Ok(bytes))) = text.map(|text| (text, text.len().try_into())) {
                texts.push_str(text);
                *length = bytes;
            }
        }
        let CallRow { at, unlisted, class, error_code, micros, .. } = *row;
        Self { at, texts: texts.into(), lengths, unlisted, class, error_code, micros }
    }

    pub fn credential_id(&self) -> &str {
        self.texts.get(..self.lengths[0] as usize).unwrap_or_default()
    }

    pub fn row(&self) -> CallRow {
        let mut rest = &*self.texts;
        let texts = self.lengths.map(|length| {
            let (text, after) = rest.split_at_checked(length as usize).filter(|_| length != ABSENT)?;
            rest = after;
            Some(text.to_owned())
        });
        let [required @ .., client_id, uri, prompt, via, cause, address, trace_id] = texts;
        let [credential_id, id, user_id, username, credential_name, resource_id, resource, action, outcome] =
            required.map(Option::unwrap_or_default);
        let Self { at, unlisted, class, error_code, micros, .. } = *self;
        CallRow {
            id,
            at,
            last_at: None,
            count: 1,
            user_id,
            username,
            credential_id,
            credential_name,
            client_id,
            resource_id,
            resource,
            action,
            uri,
            prompt,
            via,
            unlisted,
            class,
            outcome,
            cause,
            error_code,
            micros,
            address,
            trace_id,
        }
    }
}
