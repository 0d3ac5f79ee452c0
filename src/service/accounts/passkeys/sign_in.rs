//! A passkey as the whole sign-in, as its second step, and to make a session fresh.
//!
//! Alone, it is good only where the person's password would be. Otherwise somebody whom their provider has dropped
//! could go on signing in, and each sign-in would keep their keys alive.

use super::ceremony::{Answer, Prompt, Purpose, RelyingParty};
use crate::crypto::secret::{Secret, SecretKind};
use crate::error::{Error, Result};
use crate::service::accounts::second_step::Factors;
use crate::service::accounts::sessions::{disabled, signed_out};
use crate::service::accounts::{Accounts, Browser, FirstStep, Session, SignedIn};
use crate::service::model::{Event, Role};
use crate::service::users::find_user;
use crate::store::sessions::PasskeyUse;
use crate::store::{passkeys, sessions, users};

impl Accounts {
    /// What the sign-in page offers, if any passkey could answer it. Somebody who is signed in is asked for their own.
    pub async fn sign_in_prompt(&self, browser: Browser<'_>, is_for_linking: bool) -> Result<Option<Prompt>> {
        if let Some(session) = browser.session {
            if (is_for_linking || session.user.role == Role::Admin) && !self.uses_password(session).await? {
                return Ok(None);
            }
            return self.prompt_among_own(&Purpose::FreshSignIn { session_id: &session.id }, &session.user).await;
        }
        let config = self.cache.config().await?;
        match RelyingParty::of(&config.issuer).filter(|_| config.settings.passwords) {
            Some(party) if passkeys::any_for(&mut self.db.reader(), &party.id).await? => self
                .ask_for_assertion(&Purpose::SignIn { browser_id: browser.id, address: browser.address }, &[])
                .await
                .map(Some),
            _ => Ok(None),
        }
    }

    pub async fn sign_in_with_passkey(&self, answer: Answer<'_>, browser: Browser<'_>) -> Result<SignedIn> {
        let purpose = match browser.session {
            Some(session) => Purpose::FreshSignIn { session_id: &session.id },
            None => Purpose::SignIn { browser_id: browser.id, address: browser.address },
        };
        let assertion = self.check_assertion(&purpose, browser.session.map(|session| &session.user), answer).await?;
        let passwords = self.cache.config().await?.settings.passwords;
        let mut change = self.db.change().await?;
        let (hash,) = users::lock_enabled(&mut change.tx, &assertion.passkey.user_id).await?.ok_or_else(disabled)?;
        let passkey = assertion.spend(&mut change).await?;
        let signed_in = match browser.session {
            _ if passwords && hash.is_some() => {
                let user = find_user(&mut change.tx, &passkey.user_id).await?;
                let (step, passkey) = (FirstStep::password(change.now), Some((PasskeyUse::Alone, &passkey)));
                self.open_session(&mut change, &user, &step, passkey, browser).await?
            }
            // It neither lengthens the session nor vouches for the person: only their provider does that.
            // An admin who has left could otherwise invite themselves.
            Some(Session { id, user, .. }) if user.role != Role::Admin => {
                let cookie = Secret::generate(SecretKind::Session)?;
                if !sessions::refresh(&mut change.tx, id, cookie.fingerprint(), change.now).await? {
                    return Err(signed_out());
                }
                let event = Event::new("user.confirmed").user(&user.id).with("passkey_id", &passkey.id);
                change.record(&browser.actor(user), event)?;
                SignedIn { cookie, mark: self.new_mark(&mut change.tx, user).await? }
            }
            _ => {
                return Err(Error::Forbidden(t!(
                    "this account has no password that works, so a passkey is only its second step; first sign in \
                     through your provider or your link"
                )));
            }
        };
        change.commit().await?;
        Ok(signed_in)
    }

    /// What the person can give as their second step, or `None` if the ticket no longer leads there.
    pub async fn second_step(&self, ticket: &str, browser: Browser<'_>) -> Result<Option<(Factors, Option<Prompt>)>> {
        let Some((user, _)) = self.open_ticket(&mut self.db.reader(), ticket).await? else {
            return Ok(None);
        };
        let prompt = self.prompt_among_own(&Purpose::SecondStep { browser_id: browser.id, ticket }, &user).await?;
        Ok(Some((Factors::of(&mut self.db.reader(), &user.id).await?, prompt)))
    }

    pub async fn finish_sign_in_with_passkey(
        &self,
        ticket: &str,
        answer: Answer<'_>,
        browser: Browser<'_>,
    ) -> Result<SignedIn> {
        let (user, provider_id) = self.ticket_holder(ticket).await?;
        let purpose = Purpose::SecondStep { browser_id: browser.id, ticket };
        let assertion = self.check_assertion(&purpose, Some(&user), answer).await?;
        let mut change = self.second_step_change(ticket, &user).await?;
        let passkey = assertion.spend(&mut change).await?;
        let first_step = FirstStep { provider_id, proved_at: change.now, gave_code: false };
        let passkey = Some((PasskeyUse::SecondStep, &passkey));
        let signed_in = self.open_session(&mut change, &user, &first_step, passkey, browser).await?;
        change.commit().await?;
        Ok(signed_in)
    }
}
