//! The e-mails that carry a link: invitations, password resets, and the confirmation of an address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Accounts, Session};
use crate::crypto::secret::{Secret, SecretKind};
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::settings::Settings;
use crate::policy::text::mention;
use crate::policy::time::{DAY, HOUR, Time};
use crate::service::change::Change;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Config, User};
use crate::service::outbox::{self, Mail};
use crate::service::users::locale::locale_of;
use crate::service::users::{find_user, user_event};
use crate::store::changes::Subject;
use crate::store::{deliveries, instance, links, users};

const RESET_LIFETIME: Duration = HOUR;
const RESETS_A_MINUTE_FROM_A_SOURCE: u32 = 10;
/// Of each kind that a person or a stranger can ask for, for one user.
const MAILS_AN_HOUR: i64 = 3;
const CONFIRMATION: &str = "address confirmation";

impl Accounts {
    pub async fn sends_mail(&self) -> Result<bool> {
        Ok(instance::sealed_mail(&mut self.db.reader()).await?.is_some())
    }

    /// Where a user's links and notices are mailed, if they are.
    pub async fn mail_address<'a>(&self, user: &'a User) -> Result<Option<&'a str>> {
        Ok(if self.sends_mail().await? { user.checked_email() } else { None })
    }

    /// Neither the answer nor its time says whether there is such a user. Their password stays until the link is used.
    pub async fn ask_for_reset(self: &Arc<Self>, login: &str, address: IpAddr) -> Result<()> {
        let quota = Quota::per_minute(&["password reset", &source(address)], RESETS_A_MINUTE_FROM_A_SOURCE);
        self.stranger_limiter.require(&[quota], translatable!("too many requests")).await?;
        let (accounts, login) = (Arc::clone(self), login.to_owned());
        tokio::spawn(async move {
            if let Err(error) = accounts.mail_reset(&login, address).await {
                tracing::warn!(%error, "a link to reset a password was not made");
            }
        });
        Ok(())
    }

    /// Only for a person who has a password: one who comes through a provider must not get a way round it.
    async fn mail_reset(&self, login: &str, address: IpAddr) -> Result<()> {
        let config = self.cache.config().await?;
        let Some(user) = users::by_login(&mut self.db.reader(), login).await? else {
            return Ok(());
        };
        let Some(recipient) = self.mail_address(&user).await?.filter(|_| config.settings.passwords) else {
            return Ok(());
        };
        let mut change = self.db.change().await?;
        let has_password = matches!(users::lock_enabled(&mut change.tx, &user.id).await?, Some((Some(_),)));
        let is_still_theirs = find_user(&mut change.tx, &user.id).await?.checked_email() == Some(recipient);
        if !has_password || !is_still_theirs || !has_room(&mut change, &user, "forgotten_password").await? {
            return Ok(());
        }
        let (token, expires_at) = (Secret::generate(SecretKind::Link)?, change.now + RESET_LIFETIME);
        links::insert_for_password(&mut change.tx, token.fingerprint(), &user.id, expires_at).await?;
        let text = [
            t!(
                "Somebody asked for a new password for the account {name}. Choose one at this link, which works once, \
                 for an hour:",
                name = mention(&user.name)
            ),
            format!("{}?token={}", config.url("/password"), token.expose()).into(),
            t!("If it was not you, do nothing. Your password stays as it is."),
        ];
        let locale = locale_of(&mut change.tx, &user.id, &config.settings).await?;
        let mail = Mail::new(&locale, &config.settings, &t!("Choose a new password"), &text).until(expires_at);
        outbox::queue_mail(&mut change, &self.master_key, &user.id, recipient, "forgotten_password", &mail).await?;
        change.record(&Actor::client(None, address), user_event("user.reset_requested", &user))?;
        change.commit().await
    }

    pub(super) async fn mail_link(
        &self,
        change: &mut Change,
        user: &User,
        link: &str,
        expires_at: Time,
        is_reset: bool,
    ) -> Result<()> {
        let Some(recipient) = user.checked_email() else {
            return Ok(());
        };
        // Not from the cache, which may wait for the lock that this change holds.
        let settings = Settings::from_stored(&instance::settings(&mut change.tx).await?).map_err(at(""))?;
        let name = mention(&user.name);
        let (kind, subject, deed) = match is_reset {
            true => (
                "password_reset",
                t!("Your password was reset"),
                t!("An admin has reset the password of your account {name}.", name),
            ),
            false => (
                "invitation",
                t!("You are invited to {service}", service = settings.name),
                t!("An admin has made you the account {name}.", name),
            ),
        };
        let text = Message::join([deed, t!("Choose how to sign in at this link, which works once, for a week:")], " ");
        let locale = locale_of(&mut change.tx, &user.id, &settings).await?;
        let mail = Mail::new(&locale, &settings, &subject, &[text, link.into()]).until(expires_at);
        outbox::queue_mail(change, &self.master_key, &user.id, recipient, kind, &mail).await
    }

    /// Anybody may have the address, so the mail holds no text that the member chose.
    pub(super) async fn mail_confirmation(&self, change: &mut Change, user: &User, config: &Config) -> Result<()> {
        let Some(recipient) = user.email.as_deref() else {
            return Ok(());
        };
        if !has_room(change, user, "confirmation").await? {
            return Err(Error::Throttled {
                what: translatable!("too many links have been mailed"),
                retry_after: HOUR.as_secs(),
            });
        }
        let expires_at = change.now + DAY;
        let expiry = expires_at.seconds().to_string();
        let tag = self.mac_key.tag_hex(CONFIRMATION, &[&user.id, recipient, &expiry].map(str::as_bytes));
        let text = [
            t!("Somebody gave this address for their account. If it was you, confirm that within a day:"),
            format!("{}?token={expiry}.{tag}", config.url("/account/email/confirm")).into(),
            t!("If it was not you, do nothing."),
        ];
        let locale = locale_of(&mut change.tx, &user.id, &config.settings).await?;
        let mail = Mail::new(&locale, &config.settings, &t!("Confirm your e-mail address"), &text).until(expires_at);
        outbox::queue_mail(change, &self.master_key, &user.id, recipient, "confirmation", &mail).await
    }

    /// The link works only for the account that asked for it, so a stranger who gets one can confirm nothing.
    pub async fn confirm_email(&self, session: &Session, token: &str) -> Result<()> {
        let mut change = self.db.exclusive_change().await?;
        let user = find_user(&mut change.tx, &session.user.id).await?;
        let ((expiry, tag), email) =
            (token.split_once('.').unwrap_or_default(), user.email.as_deref().unwrap_or_default());
        let is_good = self.mac_key.verify_hex(CONFIRMATION, &[&user.id, email, expiry].map(str::as_bytes), tag)
            && expiry.parse().is_ok_and(|expiry| change.now < Time::from_seconds(expiry));
        if !is_good {
            let message =
                t!("this link has expired, or is for another account or address. Save the address again for a new one");
            return Err(Error::NotFound(message));
        }
        users::set_email(&mut change.tx, &user.id, Some(email), false).await?;
        users::verify_email(&mut change.tx, &user.id, email).await?;
        change.record(session.person(), user_event("user.email_confirmed", &user).with("email", email))?;
        change.evict_without_waiting(Subject::User(user.id));
        change.commit().await
    }
}

async fn has_room(change: &mut Change, user: &User, kind: &str) -> Result<bool> {
    Ok(deliveries::count_since(&mut change.tx, None, Some(&user.id), kind, change.now - HOUR).await? < MAILS_AN_HOUR)
}
