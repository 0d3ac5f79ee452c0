//! The keys that have replaced each other.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Credentials;
use crate::error::Result;
use crate::message::Message;
use crate::policy::time::Time;
use crate::service::model::{Credential, Status};
use crate::store::credentials;

/// Few, so that a revocation can always be reported.
const MAX_RELATED: i64 = 10;

// Another key of the same rotation. A doc comment would end up in the schemas.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RelatedKey {
    pub id: String,
    /// Its last four characters.
    pub hint: String,
    /// Whether it was made after the key in question.
    pub is_later: bool,
    pub state: Status,
    pub expires_at: Time,
}

impl RelatedKey {
    pub fn relation(&self) -> &'static str {
        if self.is_later { "later" } else { "earlier" }
    }
}

impl Credentials {
    /// Those that have not ended come first. Whoever may see a key may see these, which have the same owner.
    pub async fn related_keys(&self, key: &Credential) -> Result<Vec<RelatedKey>> {
        let now = self.clock.now();
        let others = credentials::others_in_lineage(&mut self.db.reader(), key, MAX_RELATED, now).await?;
        let related = others.into_iter().map(|other| RelatedKey {
            state: other.status(now),
            is_later: other.credential.id > key.id,
            expires_at: other.credential.expires_at.unwrap_or(now),
            hint: other.credential.hint.unwrap_or_default(),
            id: other.credential.id,
        });
        Ok(related.collect())
    }
}

/// For whoever revokes a key, and may think that this ends its whole rotation. Empty if it has none, and else
/// it begins with a space.
pub fn what_still_works<'a>(related: impl IntoIterator<Item = &'a RelatedKey>) -> Message {
    let mut related = related.into_iter().peekable();
    if related.peek().is_none() {
        return Message::default();
    }
    let sentence = |key: &RelatedKey| {
        let (name, until) = (format!("vk_key_…{} ({})", key.hint, key.id), key.expires_at.in_words());
        let key_of_rotation = match key.is_later {
            true => t!("The later key of its rotation, {name},", name),
            false => t!("The earlier key of its rotation, {name},", name),
        };
        match key.state {
            Status::Active => t!("{key} still works until {until}.", key = key_of_rotation, until),
            _ => t!("{key} is refused for now, but can work again until {until}.", key = key_of_rotation, until),
        }
    };
    let mut sentences: Vec<_> = related.filter(|key| key.state.is_live()).map(sentence).collect();
    if sentences.is_empty() {
        sentences.push(t!("No other key of its rotation works."));
    }
    Message::join([Message::default()].into_iter().chain(sentences), " ")
}
