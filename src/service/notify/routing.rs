//! Who is told of a notice, and how often.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use super::Notify;
use super::formats::Message;
use crate::error::Result;
use crate::locale::Locale;
use crate::service::change::Change;
use crate::service::model::{Config, Delivery, Notice, NoticeType, Role, User, Webhook, WebhookFormat};
use crate::service::outbox;
use crate::service::users::locale::locale_of;
use crate::store::{Conn, credentials, deliveries, notices, users, webhooks};

const BATCH: i64 = 100;
/// A mailbox or a chat gets at most this many notices of one type in the window. A program gets all.
const MOST_TOLD: i64 = 10;
/// Requests for approval count for each owner, so that one assistant's cannot crowd out everybody else's.
const MOST_REQUESTS_TOLD: i64 = 100;
const WINDOW: Duration = Duration::from_secs(10 * 60);

/// How many notices of a type each inbox, mailbox and chat has had in the window.
type Told = HashMap<(String, NoticeType), i64>;

impl Notify {
    /// Passes every new notice on, in the transaction that marks it, so that none is lost or passed on twice.
    pub async fn route(&self) -> Result<()> {
        while !notices::unrouted(&mut self.db.reader(), 1).await?.is_empty() {
            let config = self.cache.config().await?;
            let mut change = self.db.exclusive_change().await?;
            let (began, webhooks, mut told) = (Instant::now(), webhooks::all(&mut change.tx).await?, Told::new());
            for notice in notices::unrouted(&mut change.tx, BATCH).await? {
                self.route_one(&mut change, &config, &webhooks, &mut told, notice).await?;
            }
            change.commit().await?;
            // Leaves the lock to others for most of the time.
            tokio::time::sleep(3 * began.elapsed()).await;
        }
        Ok(())
    }

    async fn route_one(
        &self,
        change: &mut Change,
        config: &Config,
        webhooks: &[Webhook],
        told: &mut Told,
        notice: Notice,
    ) -> Result<()> {
        let owner = match &notice.user_id {
            Some(id) => users::by_id(&mut change.tx, id).await?,
            None => None,
        };
        let notice = with_names(&mut change.tx, config, notice, owner.as_ref()).await?;
        notices::mark_routed(&mut change.tx, &notice).await?;
        let (kind, since) = (notice.kind, change.now - WINDOW);
        let (most, of_owner) = match kind {
            NoticeType::ApprovalRequested => {
                (MOST_REQUESTS_TOLD, notices::count_requests(&mut change.tx, &notice, since).await?)
            }
            _ => (MOST_TOLD, 0),
        };
        let message = |count: i64, locale: &Locale| {
            let mut message = (count <= most).then(|| Message::of(&notice, config, locale))?;
            if count == most || of_owner == MOST_TOLD {
                let last = t!(
                    "There are many of these, so for the next minutes more are only in the console's lists and logs."
                );
                message.text = format!("{} {}", message.text, locale.say(&last));
            }
            Some(message)
        };
        let is_flood = of_owner > MOST_TOLD;

        for user in recipients(&mut change.tx, config, &notice, owner).await? {
            // Only revocations come by the million. The inbox has all else, so that no key expires without a word.
            if kind == NoticeType::CredentialRevoked {
                let stored = notices::count_received(&mut change.tx, &user.id, kind, since);
                if next_count(told, &user.id, kind, stored).await? > most {
                    continue;
                }
            }
            notices::put_in_inbox(&mut change.tx, &user.id, &notice.id).await?;
            if let Some(address) = user.checked_email().filter(|_| !is_flood) {
                let stored = deliveries::count_since(&mut change.tx, None, Some(&user.id), kind.as_str(), since);
                let count = next_count(told, address, kind, stored).await?;
                let locale = locale_of(&mut change.tx, &user.id, &config.settings).await?;
                if let Some(mail) = message(count, &locale).map(|message| message.mail(&locale, &config.settings)) {
                    outbox::queue_mail(change, &self.master_key, &user.id, address, kind.as_str(), &mail).await?;
                }
            }
        }
        for webhook in webhooks.iter().filter(|webhook| webhook.wants(kind) && webhook.created_at <= notice.at) {
            let message = match webhook.format {
                WebhookFormat::Json => Some(Message::of(&notice, config, &Locale::default())),
                _ if is_flood => None,
                _ => {
                    let stored = deliveries::count_since(&mut change.tx, Some(&webhook.id), None, kind.as_str(), since);
                    message(next_count(told, &webhook.id, kind, stored).await?, &Locale::default())
                }
            };
            if let Some(message) = message {
                let delivery =
                    outbox::delivery(&self.master_key, kind.as_str(), &message.body(webhook.format), change.now)?;
                deliveries::insert(&mut change.tx, &Delivery { webhook_id: Some(webhook.id.clone()), ..delivery })
                    .await?;
            }
        }
        Ok(())
    }
}

/// Counts one more. `stored` is read only for the first.
async fn next_count(
    told: &mut Told,
    id: &str,
    kind: NoticeType,
    stored: impl Future<Output = crate::store::Result<i64>>,
) -> Result<i64> {
    let count = match told.entry((id.to_owned(), kind)) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(stored.await?),
    };
    *count += 1;
    Ok(*count)
}

async fn with_names(conn: &mut Conn, config: &Config, notice: Notice, owner: Option<&User>) -> Result<Notice> {
    let credential = match &notice.credential_id {
        Some(id) => credentials::by_id(conn, id).await?,
        None => None,
    };
    let resource = notice.resource_id.as_deref().and_then(|id| config.resources.by_id(id));
    let (user_id, credential_id) = (notice.user_id.clone(), notice.credential_id.clone());
    Ok(notice
        .with("user_id", user_id)
        .with("user", owner.map(|user| &user.name))
        .with("resource", resource.map(|resource| &resource.name))
        .with("credential_id", credential_id)
        .with("credential", credential.map(|credential| credential.name)))
}

/// Admins stand in for a service account.
async fn recipients(conn: &mut Conn, config: &Config, notice: &Notice, owner: Option<User>) -> Result<Vec<User>> {
    let resource = notice.resource_id.as_deref().and_then(|id| config.resources.by_id(id));
    let is_of_service = owner.as_ref().is_some_and(|owner| owner.role == Role::Service);
    let tells_admins = match notice.kind {
        NoticeType::ApprovalRequested if let Some(group_id) = resource.and_then(|it| it.approvers_id.as_ref()) => {
            let mut approvers = users::enabled_members_of(conn, group_id).await?;
            approvers.retain(|user| Some(&user.id) != notice.user_id.as_ref() && !user.refused);
            return Ok(approvers);
        }
        NoticeType::ToolChanged | NoticeType::UpstreamDown | NoticeType::ActionBlocked => true,
        NoticeType::UserPaused => notice.text("provider").is_some(),
        _ => is_of_service,
    };
    let mut recipients = if tells_admins { users::enabled_admins(conn).await? } else { Vec::new() };
    recipients.retain(|admin| !admin.refused && Some(&admin.id) != notice.user_id.as_ref());
    // Somebody whose token has only expired needs to hear of that pause. If they have left, they hear no more.
    let hears =
        |owner: &User| !is_of_service && !owner.disabled && (!owner.refused || notice.kind == NoticeType::UserPaused);
    recipients.extend(owner.filter(hears));
    // A new key is told even to its maker, who may not have been its maker.
    recipients.retain(|user| notice.kind != NoticeType::CredentialRevoked || notice.text("actor") != Some(&user.name));
    Ok(recipients)
}
