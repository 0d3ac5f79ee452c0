//! Queues a message in the transaction that causes it. `notify` sends it, from any node.

use serde::{Deserialize, Serialize};

use super::change::Change;
use super::model::{Delivery, DeliveryState};
use crate::crypto::keys::MasterKey;
use crate::crypto::new_id;
use crate::error::Result;
use crate::locale::Locale;
use crate::message::Message;
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::store::{deliveries, instance};

#[derive(Serialize, Deserialize)]
pub(super) struct Mail {
    pub subject: String,
    pub text: String,
    /// When its link stops working. It is not sent after that.
    pub expires_at: Option<Time>,
    /// Its tag in BCP 47. A mail that an earlier version queued has none.
    pub language: Option<String>,
}

impl Mail {
    /// It ends with the service's name and the operator's links.
    pub fn new(locale: &Locale, settings: &Settings, subject: &Message, paragraphs: &[Message]) -> Self {
        let links = [
            settings.imprint_url.as_ref().map(|url| t!("Imprint: {url}", url)),
            settings.privacy_url.as_ref().map(|url| t!("Privacy: {url}", url)),
            settings.help_url.as_ref().map(|url| t!("Help: {url}", url)),
        ];
        let signature =
            Message::join([Message::from(&settings.name)].into_iter().chain(links.into_iter().flatten()), "\n");
        let text = format!("{}\n\n-- \n{}\n", locale.say(&Message::join(paragraphs, "\n\n")), locale.say(&signature));
        Self { subject: locale.say(subject), text, expires_at: None, language: Some(locale.language.tag.to_owned()) }
    }

    pub fn until(self, expires_at: Time) -> Self {
        Self { expires_at: Some(expires_at), ..self }
    }
}

/// One that is due now and has no destination yet. It is encrypted, since a mail can hold a link that signs in.
pub(super) fn delivery(master_key: &MasterKey, kind: &str, message: &impl Serialize, now: Time) -> Result<Delivery> {
    let id = new_id(deliveries::ID_PREFIX, now)?;
    Ok(Delivery {
        sealed_message: Some(master_key.seal_json(&deliveries::message_place(&id), message)?),
        id,
        webhook_id: None,
        user_id: None,
        recipient: None,
        kind: kind.to_owned(),
        state: DeliveryState::Pending,
        attempts: 0,
        due_at: Some(now),
        outcome: None,
        created_at: now,
    })
}

/// Does nothing unless a mail server is set.
pub(super) async fn queue_mail(
    change: &mut Change,
    master_key: &MasterKey,
    user_id: &str,
    recipient: &str,
    kind: &str,
    mail: &Mail,
) -> Result<()> {
    if instance::sealed_mail(&mut change.tx).await?.is_none() {
        return Ok(());
    }
    let (user_id, recipient) = (Some(user_id.to_owned()), Some(recipient.to_owned()));
    let delivery = Delivery { user_id, recipient, ..delivery(master_key, kind, mail, change.now)? };
    Ok(deliveries::insert(&mut change.tx, &delivery).await?)
}
