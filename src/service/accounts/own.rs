//! What people change about their own account. Each change needs a recent sign-in, so that a browser left
//! open is not enough to take an account over.

use serde_json::json;

use super::Accounts;
use super::passkeys::refuse_shedding_passkeys;
use super::sessions::{Browser, FRESH_FOR, FirstStep, Session, SignedIn, signed_out};
use crate::error::{Error, Result};
use crate::service::change::Change;
use crate::service::limiter::Quota;
use crate::service::model::Role;
use crate::service::users::{email, find_user, refuse_fresh_start, remove_user, replace_password, user_event};
use crate::store::changes::Subject;
use crate::store::{links, sessions, users};

const ATTEMPTS_A_MINUTE: u32 = 10;

impl Accounts {
    /// Signs every other browser out, and gives this one a new cookie.
    pub async fn change_password(
        &self,
        session: &Session,
        current: &str,
        new: &str,
        browser: Browser<'_>,
    ) -> Result<SignedIn> {
        self.require_fresh(session)?;
        self.require_passwords().await?;
        self.count_attempt("password change", session).await?;
        let old_hash = users::password_hash(&mut self.db.reader(), &session.user.id).await?;
        if !self.users.is_password(current, old_hash.as_deref()).await? {
            return Err(Error::invalid("current_password", t!("that is not your current password")));
        }
        let hash = self.users.hash_new_password(new).await?;
        let mut change = self.account_change(session).await?;
        replace_password(&mut change, &session.user, Some(&hash)).await?;
        change.record(session.person(), user_event("user.password_set", &session.user))?;
        let signed_in = self
            .open_session(&mut change, &session.user, &FirstStep::password(self.clock.now()), None, browser)
            .await?;
        change.commit().await?;
        Ok(signed_in)
    }

    /// `None` removes the address. One that has yet to be confirmed gets a link, each time that it is saved.
    pub async fn change_email(&self, session: &Session, typed: Option<&str>) -> Result<()> {
        // The answer tells whether another user has an address.
        self.count_attempt("e-mail change", session).await?;
        let config = self.cache.config().await?;
        let mut change = self.account_change(session).await?;
        let mut user = find_user(&mut change.tx, &session.user.id).await?;
        let typed = email::free(&mut change.tx, &user.id, typed).await?;
        if typed == user.email {
            let email = typed.unwrap_or_default();
            if user.email_unchecked || !users::is_verified_email(&mut change.tx, &user.id, &email).await? {
                self.mail_confirmation(&mut change, &user, &config).await?;
            }
            return change.commit().await;
        }
        user.email_unchecked = user.role != Role::Admin;
        let before = json!({ "email": std::mem::replace(&mut user.email, typed) });
        users::set_email(&mut change.tx, &user.id, user.email.as_deref(), user.email_unchecked).await?;
        // A link may be on its way to the old address.
        links::delete_for_user(&mut change.tx, &user.id).await?;
        if user.email_unchecked {
            self.mail_confirmation(&mut change, &user, &config).await?;
        }
        let event = user_event("user.email_changed", &user).between(before, json!({ "email": user.email }));
        change.record(session.person(), event)?;
        change.evict(Subject::User(user.id));
        change.commit().await
    }

    /// `name` is the account's name, typed to show that this is meant.
    pub async fn delete_account(&self, session: &Session, name: &str) -> Result<()> {
        if users::fold(name) != users::fold(&session.user.name) {
            return Err(Error::invalid("username", t!("type {name} to confirm", name = session.user.name)));
        }
        let mut change = self.account_change(session).await?;
        refuse_fresh_start(&mut change.tx, &session.user).await?;
        refuse_shedding_passkeys(&mut change.tx, &session.user).await?;
        remove_user(&mut change, session.person(), &session.user).await?;
        change.commit().await
    }

    /// Whether the person has a password that signs them in.
    pub async fn uses_password(&self, session: &Session) -> Result<bool> {
        let hash = users::password_hash(&mut self.db.reader(), &session.user.id).await?;
        Ok(hash.is_some() && self.cache.config().await?.settings.passwords)
    }

    /// Whether a mailed link or a provider has shown the person's address to be theirs.
    pub async fn has_verified_email(&self, session: &Session) -> Result<bool> {
        let email = session.user.email.as_deref().unwrap_or_default();
        Ok(users::is_verified_email(&mut self.db.reader(), &session.user.id, email).await?)
    }

    pub fn is_fresh(&self, session: &Session) -> bool {
        self.clock.now() < session.proved_at + FRESH_FOR
    }

    /// A passkey alone does not do for this, where only a provider knows whether the person still belongs.
    pub(in crate::service) fn require_new_sign_in(&self, session: &Session) -> Result<()> {
        self.require_fresh(session)?;
        (self.clock.now() < session.began_at + FRESH_FOR).then_some(()).ok_or(Error::SignInTooOld)
    }

    pub(in crate::service) fn require_fresh(&self, session: &Session) -> Result<()> {
        self.is_fresh(session).then_some(()).ok_or(Error::SignInTooOld)
    }

    /// An exclusive change by a fresh session that no reset has ended since it was read.
    pub(super) async fn account_change(&self, session: &Session) -> Result<Change> {
        self.require_fresh(session)?;
        self.session_change(session).await
    }

    pub(super) async fn session_change(&self, session: &Session) -> Result<Change> {
        let mut change = self.db.exclusive_change().await?;
        users::lock_enabled(&mut change.tx, &session.user.id).await?;
        if !sessions::exists(&mut change.tx, &session.id).await? {
            return Err(signed_out());
        }
        Ok(change)
    }

    async fn count_attempt(&self, what: &str, session: &Session) -> Result<()> {
        let quota = Quota::per_minute(&[what, &session.user.id], ATTEMPTS_A_MINUTE);
        self.call_limiter.require(&[quota], translatable!("too many attempts")).await
    }
}
