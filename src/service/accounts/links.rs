//! One-time links: the first admin's, invitations and password resets.

use std::time::Duration;

use super::Accounts;
use super::sessions::{Browser, FirstStep, SignIn, SignedIn};
use crate::crypto::secret::{Fingerprint, Secret, SecretKind};
use crate::error::{Error, Result};
use crate::policy::time::DAY;
use crate::service::model::{Actor, Event, InPerson, Role, User};
use crate::service::users::{NewUser, insert_user, keep_an_admin, replace_password, user_event};
use crate::store::{links, users};

const SETUP_LIFETIME: Duration = DAY;
pub const PASSWORD_LINK_LIFETIME: Duration = Duration::from_secs(7 * DAY.as_secs());

impl Accounts {
    /// A link that creates the first admin, while there is none.
    pub async fn setup_link(&self, actor: &InPerson) -> Result<Option<Secret>> {
        actor.require_admin()?;
        let page = self.cache.config().await?.url("/setup");
        let mut change = self.db.exclusive_change().await?;
        if users::has_enabled_admin(&mut change.tx).await? {
            return Ok(None);
        }
        let token = Secret::generate(SecretKind::Link)?;
        links::insert(&mut change.tx, token.fingerprint(), None, change.now + SETUP_LIFETIME).await?;
        change.record(actor, Event::new("setup.link_made"))?;
        change.commit().await?;
        Ok(Some(format!("{page}?token={}", token.expose()).into()))
    }

    pub async fn awaits_setup(&self) -> Result<bool> {
        Ok(!users::has_enabled_admin(&mut self.db.reader()).await?)
    }

    /// A link with which a person chooses a password or links a provider. The old password, older links and every
    /// sign-in end now. It is also mailed, to the address that [`Self::mail_address`] gives.
    pub async fn password_link(&self, actor: &InPerson, reference: &str) -> Result<Secret> {
        actor.require_fresh_admin()?;
        let user = self.users.other_user(actor, reference).await?;
        if user.role == Role::Service || user.disabled {
            return Err(Error::Forbidden(t!(
                "{name} cannot sign in: it is disabled or a service account",
                name = user.name
            )));
        }
        let page = self.cache.config().await?.url("/password");
        let token = Secret::generate(SecretKind::Link)?;
        let mut change = self.db.exclusive_change().await?;
        let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
        let is_reset = users::can_sign_in(&mut change.tx, &user.id).await?;
        replace_password(&mut change, &user, None).await?;
        if actor.user().is_some() {
            keep_an_admin(&mut change.tx, had_admin).await?;
        }
        let expires_at = change.now + PASSWORD_LINK_LIFETIME;
        links::insert(&mut change.tx, token.fingerprint(), Some(&user.id), expires_at).await?;
        let link = format!("{page}?token={}", token.expose());
        self.mail_link(&mut change, &user, &link, expires_at, is_reset).await?;
        change.record(actor, user_event("user.password_link_made", &user))?;
        change.commit().await?;
        Ok(link.into())
    }

    /// Whose password a link sets, or `None` for the first admin's link. It uses nothing up.
    pub async fn link_user(&self, token: &str) -> Result<Option<User>> {
        Ok(self.read_link(token).await?.0)
    }

    /// The same, and whether it lets them link a provider. Only an admin's link does, which has already ended the old
    /// ways in.
    pub async fn read_link(&self, token: &str) -> Result<(Option<User>, bool)> {
        let mut conn = self.db.reader();
        let link = links::find(&mut conn, link_fingerprint(token)?, self.clock.now()).await?.ok_or_else(spent)?;
        match link.user_id {
            Some(id) => Ok((Some(users::by_id(&mut conn, &id).await?.ok_or_else(spent)?), !link.is_for_password)),
            None => Ok((None, false)),
        }
    }

    pub async fn invited_user(&self, token: &str) -> Result<Option<User>> {
        let (user, is_invited) = self.read_link(token).await?;
        Ok(user.filter(|_| is_invited))
    }

    pub async fn create_first_admin(
        &self,
        token: &str,
        name: &str,
        email: Option<&str>,
        password: &str,
        browser: Browser<'_>,
    ) -> Result<SignedIn> {
        if self.link_user(token).await?.is_some() {
            return Err(spent());
        }
        let hash = self.users.hash_new_password(password).await?;
        let mut change = self.db.exclusive_change().await?;
        links::consume(&mut change.tx, link_fingerprint(token)?, change.now).await?.ok_or_else(spent)?;
        if users::has_enabled_admin(&mut change.tx).await? {
            return Err(spent());
        }
        let new = NewUser { name, email, role: Role::Admin, password: None };
        let user = insert_user(&mut change, &new, Some(&hash)).await?;
        let actor = Actor::as_user(user.clone(), Some(browser.address));
        change.record(&actor, user_event("user.added", &user).with("role", user.role))?;
        let signed_in =
            self.open_session(&mut change, &user, &FirstStep::password(self.clock.now()), None, browser).await?;
        change.commit().await?;
        Ok(signed_in)
    }

    /// A link stands in for the password alone, so a person with an authenticator app or a passkey still needs it.
    pub async fn set_password_by_link(&self, token: &str, password: &str, browser: Browser<'_>) -> Result<SignIn> {
        self.require_passwords().await?;
        let user = self.link_user(token).await?.ok_or_else(spent)?;
        let hash = self.users.hash_new_password(password).await?;
        let mut change = self.db.change().await?;
        users::lock_enabled(&mut change.tx, &user.id).await?.ok_or_else(spent)?;
        links::consume(&mut change.tx, link_fingerprint(token)?, change.now).await?.ok_or_else(spent)?;
        replace_password(&mut change, &user, Some(&hash)).await?;
        change.record(&Actor::as_user(user.clone(), Some(browser.address)), user_event("user.password_set", &user))?;
        self.after_first_step(change, &user, &FirstStep::password(self.clock.now()), browser).await
    }
}

pub(in crate::service) fn link_fingerprint(token: &str) -> Result<Fingerprint> {
    SecretKind::Link.recognise(token).ok_or_else(|| Error::NotFound(t!("this link is incomplete; copy all of it")))
}

pub(in crate::service) fn spent() -> Error {
    Error::NotFound(t!("this link has been used or has expired"))
}
