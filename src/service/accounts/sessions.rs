//! Signing in and out.

use std::net::IpAddr;
use std::time::Duration;

use super::{Accounts, Passkey};
use crate::crypto::secret::{Secret, SecretKind};
use crate::crypto::{new_id, random};
use crate::error::{Error, Result};
use crate::policy::text;
use crate::policy::time::{DAY, Time};
use crate::service::change::Change;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Confirmation, Event, InPerson, User};
use crate::service::users::vouching;
use crate::store::instance::hold;
use crate::store::sessions::PasskeyUse;
pub use crate::store::sessions::SessionRow;
use crate::store::{Conn, identities, sessions, users};

pub const SESSION_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// How long a person has to give their code after the password.
pub const SECOND_STEP_LIFETIME: Duration = Duration::from_secs(10 * 60);
const FAILURES_A_MINUTE_FOR_A_NAME: u32 = 10;
const FAILURES_A_MINUTE_FROM_A_SOURCE: u32 = 120;
const WRONG_CODES_A_MINUTE: u32 = 5;
const WRONG_CODES_A_DAY: u32 = 30;
const BROWSERS_LISTED: i64 = 100;
const KNOWN_BROWSER: &str = "known browser";
const SECOND_STEP: &str = "second step";

/// Where a sign-in comes from.
#[derive(Clone, Copy)]
pub struct Browser<'a> {
    /// A random value that the browser keeps in a cookie.
    pub id: &'a str,
    pub address: IpAddr,
    pub user_agent: &'a str,
    /// The `mark` of an earlier sign-in, if the browser has kept one.
    pub mark: Option<&'a str>,
    /// The session that it has now, which a new one replaces.
    pub session: Option<&'a Session>,
}

impl Browser<'_> {
    pub(super) fn actor(&self, user: &User) -> Actor {
        Actor::as_user(user.clone(), Some(self.address))
    }
}

/// How a person has shown who they are.
pub(in crate::service) struct FirstStep {
    /// `None` for a password.
    pub provider_id: Option<String>,
    pub proved_at: Time,
    /// Whether a code has followed.
    pub gave_code: bool,
}

pub const FRESH_FOR: Duration = Duration::from_secs(10 * 60);

impl FirstStep {
    pub fn password(now: Time) -> Self {
        Self { provider_id: None, proved_at: now, gave_code: false }
    }
}

/// What the right password, or a provider's word, leads to.
pub enum SignIn {
    Done(SignedIn),
    /// The ticket for [`Accounts::finish_sign_in`]. It opens nothing else.
    NeedsCode(Secret),
}

/// The cookies of a new sign-in.
pub struct SignedIn {
    pub cookie: Secret,
    /// Outlives the session. It proves only that this browser once signed in as the user.
    pub mark: String,
}

/// A signed-in browser.
#[derive(Clone)]
pub struct Session {
    pub id: String,
    pub user: User,
    /// When the person last proved who they are.
    pub proved_at: Time,
    pub signed_in_at: Time,
    /// Unlike those two, a passkey alone does not move it for somebody without a password.
    pub(super) began_at: Time,
    /// Whether they have an authenticator app or a passkey.
    pub has_second_step: bool,
    is_through_provider: bool,
    gave_code: bool,
    passkey_use: Option<PasskeyUse>,
    person: InPerson,
}

impl Session {
    /// Take it only after the request's CSRF token has been checked, unless it is for reading.
    pub fn person(&self) -> &InPerson {
        &self.person
    }

    /// The claim `amr`. RFC 8176 has no word for a provider, and `fed` is the usual one. A passkey is `pop`, since
    /// nothing shows whether hardware holds it, and it always has a PIN or the like as a second factor.
    pub fn methods(&self) -> Vec<&'static str> {
        let first = if self.is_through_provider { "fed" } else { "pwd" };
        match (self.passkey_use, self.gave_code) {
            (Some(PasskeyUse::Alone), _) => vec!["pop", "mfa"],
            (Some(PasskeyUse::SecondStep), _) => vec![first, "pop", "mfa"],
            (None, true) => vec![first, "otp", "mfa"],
            (None, false) => vec![first],
        }
    }

    pub(super) fn confirmed(&self, confirmation: Confirmation, now: Time) -> Self {
        Self { person: self.person.confirmed(confirmation), proved_at: now, ..self.clone() }
    }
}

impl Accounts {
    /// Failures count against a name at one source, or against a browser that has signed in before, and
    /// never against the name alone. So guessing is slow, and nobody can lock another out.
    pub async fn sign_in(&self, login: &str, password: &str, browser: Browser<'_>) -> Result<SignIn> {
        self.require_passwords().await?;
        let mut conn = self.db.reader();
        let user = users::by_login(&mut conn, login).await?;
        let source = source(browser.address);
        let quotas = match self.good_mark(browser, user.as_ref()).await? {
            Some(mark) => vec![Quota::per_minute(&["marked sign-in", mark], FAILURES_A_MINUTE_FOR_A_NAME)],
            None => vec![
                Quota::per_minute(&["sign-in", &source, &users::fold(login)], FAILURES_A_MINUTE_FOR_A_NAME),
                Quota::per_minute(&["sign-in", &source], FAILURES_A_MINUTE_FROM_A_SOURCE),
            ],
        };
        self.stranger_limiter.require(&quotas, translatable!("too many failed sign-ins")).await?;

        let wrong = || Error::invalid("password", t!("the name or the password is wrong"));
        let hash = match &user {
            Some(user) => users::password_hash(&mut conn, &user.id).await?,
            None => None,
        };
        let right = self.users.is_password(password, hash.as_deref()).await?;
        let user = user.filter(|_| right).ok_or_else(wrong)?;
        self.stranger_limiter.give_back(&quotas);

        let mut change = self.db.change().await?;
        match users::lock_enabled(&mut change.tx, &user.id).await? {
            None => return Err(disabled()),
            // The password was reset while the old one was being verified.
            Some((current,)) if current != hash => return Err(wrong()),
            Some(_) => {}
        }
        self.after_first_step(change, &user, &FirstStep::password(self.clock.now()), browser).await
    }

    /// The second step. Only somebody who knows the password can use up a person's guesses, and even they
    /// cannot lock out a browser that has signed in before.
    pub async fn finish_sign_in(&self, ticket: &str, code: &str, browser: Browser<'_>) -> Result<SignedIn> {
        let (user, provider_id) = self.ticket_holder(ticket).await?;
        let guesser = self.good_mark(browser, Some(&user)).await?.unwrap_or(&user.id);
        let quotas = [
            Quota::per_minute(&["code", guesser], WRONG_CODES_A_MINUTE),
            Quota::per_minute(&["codes of a day", guesser], WRONG_CODES_A_DAY).per(DAY),
        ];
        self.call_limiter.require(&quotas, translatable!("too many wrong codes")).await?;

        let mut change = self.second_step_change(ticket, &user).await?;
        self.spend_code(&mut change, &browser.actor(&user), &user, code).await?;
        let first_step = FirstStep { provider_id, proved_at: change.now, gave_code: true };
        let signed_in = self.open_session(&mut change, &user, &first_step, None, browser).await?;
        change.commit().await?;
        self.call_limiter.give_back(&quotas);
        Ok(signed_in)
    }

    /// As [`Self::open_ticket`], for a first step that is still allowed.
    pub(super) async fn ticket_holder(&self, ticket: &str) -> Result<(User, Option<String>)> {
        let (user, provider_id) = self.open_ticket(&mut self.db.reader(), ticket).await?.ok_or_else(start_again)?;
        if provider_id.is_none() {
            self.require_passwords().await?;
        }
        Ok((user, provider_id))
    }

    /// Exclusive, so that it does not overlap the disabling of a provider.
    pub(super) async fn second_step_change(&self, ticket: &str, user: &User) -> Result<Change> {
        let mut change = self.db.exclusive_change().await?;
        users::lock_enabled(&mut change.tx, &user.id).await?.ok_or_else(start_again)?;
        self.open_ticket(&mut change.tx, ticket).await?.ok_or_else(start_again)?;
        Ok(change)
    }

    /// Read from the database each time, so that signing out, a reset or a new role counts at once.
    pub async fn session(&self, cookie: &str, address: IpAddr) -> Result<Option<Session>> {
        let Some(fingerprint) = SecretKind::Session.recognise(cookie) else {
            return Ok(None);
        };
        let mut conn = self.db.reader();
        let Some(row) = sessions::find(&mut conn, fingerprint, self.clock.now()).await? else {
            return Ok(None);
        };
        let user = users::by_id(&mut conn, &row.user_id).await?.filter(|user| !user.disabled);
        let has_second_step = users::has_second_step(&mut conn, &row.user_id).await?;
        Ok(user.map(|user| Session {
            has_second_step,
            id: row.id,
            proved_at: row.proved_at,
            signed_in_at: row.signed_in_at,
            began_at: row.expires_at - SESSION_LIFETIME,
            is_through_provider: row.provider_id.is_some(),
            gave_code: row.gave_code,
            passkey_use: row.passkey_use,
            person: InPerson::signed_in(user.clone(), address, self.clock.now() < row.proved_at + FRESH_FOR),
            user,
        }))
    }

    /// Ends one of the person's own sessions. Their keys and grants go on.
    pub async fn sign_out(&self, session: &Session, session_id: &str) -> Result<()> {
        let mut change = self.db.change().await?;
        if !sessions::delete(&mut change.tx, &session.user.id, session_id).await? {
            return Err(Error::NotFound(t!("that browser is not signed in")));
        }
        change.record(session.person(), Event::new("user.signed_out").user(&session.user.id))?;
        change.commit().await
    }

    pub async fn sign_out_others(&self, session: &Session) -> Result<()> {
        let mut change = self.db.change().await?;
        sessions::delete_others(&mut change.tx, &session.user.id, &session.id).await?;
        change.record(session.person(), Event::new("user.signed_out_elsewhere").user(&session.user.id))?;
        change.commit().await
    }

    /// The person's signed-in browsers, newest first.
    pub async fn browsers(&self, session: &Session) -> Result<Vec<SessionRow>> {
        Ok(sessions::of_user(&mut self.db.reader(), &session.user.id, self.clock.now(), BROWSERS_LISTED).await?)
    }

    /// A new mark for a browser whose own change to the account has ended its old one.
    pub async fn renew_mark(&self, session: &Session) -> Result<String> {
        self.new_mark(&mut self.db.reader(), &session.user).await
    }

    pub(super) async fn require_passwords(&self) -> Result<()> {
        let on = self.cache.config().await?.settings.passwords;
        on.then_some(()).ok_or(Error::Forbidden(t!("passwords are turned off here; sign in through a provider")))
    }

    /// Commits a change in which the user's row is locked. A provider stands in for the password alone, so a
    /// person with an authenticator app or a passkey needs it either way.
    pub(in crate::service) async fn after_first_step(
        &self,
        mut change: Change,
        user: &User,
        first_step: &FirstStep,
        browser: Browser<'_>,
    ) -> Result<SignIn> {
        let step = if users::has_second_step(&mut change.tx, &user.id).await? {
            let provider_id = first_step.provider_id.as_deref().unwrap_or_default();
            let basis = basis(&mut change.tx, &user.id, provider_id).await?.ok_or_else(start_again)?;
            let signed = format!("{}.{provider_id}.{}", user.id, (change.now + SECOND_STEP_LIFETIME).seconds());
            let tag = self.mac_key.tag_hex(SECOND_STEP, &[signed.as_bytes(), basis.as_bytes()]);
            SignIn::NeedsCode(format!("{signed}.{tag}").into())
        } else {
            SignIn::Done(self.open_session(&mut change, user, first_step, None, browser).await?)
        };
        change.commit().await?;
        Ok(step)
    }

    /// Returns the user, and the id of the provider that they came through, if any.
    pub(super) async fn open_ticket(&self, conn: &mut Conn, ticket: &str) -> Result<Option<(User, Option<String>)>> {
        let (signed, tag) = ticket.rsplit_once('.').unwrap_or_default();
        let [id, provider_id, expiry] = signed.split('.').collect::<Vec<_>>()[..] else {
            return Ok(None);
        };
        let is_good = basis(conn, id, provider_id).await?.is_some_and(|basis| {
            self.mac_key.verify_hex(SECOND_STEP, &[signed.as_bytes(), basis.as_bytes()], tag)
                && expiry.parse().is_ok_and(|expiry| self.clock.now() < Time::from_seconds(expiry))
        });
        let user = users::by_id(conn, id).await?.filter(|_| is_good);
        Ok(user.map(|user| (user, Some(provider_id.to_owned()).filter(|id| !id.is_empty()))))
    }

    pub(super) async fn open_session(
        &self,
        change: &mut Change,
        user: &User,
        first_step: &FirstStep,
        passkey: Option<(PasskeyUse, &Passkey)>,
        browser: Browser<'_>,
    ) -> Result<SignedIn> {
        refuse_held(&mut change.tx, &user.id, first_step.provider_id.as_deref()).await?;
        let cookie = Secret::generate(SecretKind::Session)?;
        let mut id = new_id("ses", change.now)?;
        if let Some(old) = browser.session
            && sessions::delete(&mut change.tx, &old.user.id, &old.id).await?
            && old.user.id == user.id
        {
            // The cookie is new and the id stays, so forms that are open in other tabs stay valid.
            id.clone_from(&old.id);
        }
        let row = SessionRow {
            id,
            user_id: user.id.clone(),
            address: browser.address.to_string(),
            user_agent: text::excerpt(browser.user_agent, 300),
            signed_in_at: change.now,
            proved_at: first_step.proved_at,
            provider_id: first_step.provider_id.clone(),
            gave_code: first_step.gave_code,
            passkey_use: passkey.map(|(how, _)| how),
            expires_at: change.now + SESSION_LIFETIME,
        };
        sessions::insert(&mut change.tx, &row, cookie.fingerprint()).await?;
        let actor = browser.actor(user);
        vouching::admit(change, &actor, &user.id).await?;
        let event = Event::new("user.signed_in").user(&user.id).with("provider_id", &first_step.provider_id);
        change.record(&actor, event.with("passkey_id", passkey.map(|(_, passkey)| &passkey.id)))?;
        Ok(SignedIn { cookie, mark: self.new_mark(&mut change.tx, user).await? })
    }

    pub(super) async fn new_mark(&self, conn: &mut Conn, user: &User) -> Result<String> {
        let generation = users::mark_generation(conn, &user.id).await?.unwrap_or_default().to_be_bytes();
        let nonce = hex::encode(random::<16>()?);
        let tag = self.mac_key.tag_hex(KNOWN_BROWSER, &[user.id.as_bytes(), &generation, nonce.as_bytes()]);
        Ok(format!("{nonce}.{tag}"))
    }

    /// The browser's mark, if it is this user's and no change to how they sign in has ended it.
    async fn good_mark<'a>(&self, browser: Browser<'a>, user: Option<&User>) -> Result<Option<&'a str>> {
        let Some(((nonce, tag), user)) = browser.mark.and_then(|mark| mark.split_once('.')).zip(user) else {
            return Ok(None);
        };
        let generation = users::mark_generation(&mut self.db.reader(), &user.id).await?.unwrap_or_default();
        let parts = [user.id.as_bytes(), &generation.to_be_bytes(), nonce.as_bytes()];
        // Exact in every character, since each spelling of a mark would have a quota of its own.
        let is_exact = !tag.contains(|c: char| c.is_ascii_uppercase());
        Ok(browser.mark.filter(|_| is_exact && self.mac_key.verify_hex(KNOWN_BROWSER, &parts, tag)))
    }
}

/// What a ticket is bound to, so that a new password, an unlinking or a disabled provider ends it.
async fn basis(conn: &mut Conn, user_id: &str, provider_id: &str) -> Result<Option<String>> {
    if provider_id.is_empty() {
        return Ok(users::password_hash(conn, user_id).await?);
    }
    let identity = identities::usable(conn, provider_id, user_id).await?;
    let generation = users::mark_generation(conn, user_id).await?;
    Ok(identity.zip(generation).map(|(identity, generation)| format!("{generation} {}", identity.subject)))
}

pub(super) fn disabled() -> Error {
    Error::Forbidden(t!("this account is disabled; ask an administrator"))
}

pub(super) fn signed_out() -> Error {
    Error::Forbidden(t!("this browser has been signed out"))
}

fn start_again() -> Error {
    Error::Forbidden(t!("this sign-in has expired; start again"))
}

/// For whatever lets a person in: a session, or a grant on a provider's word.
pub(in crate::service) async fn refuse_held(conn: &mut Conn, user_id: &str, provider_id: Option<&str>) -> Result<()> {
    if hold::is_sign_in_held(conn, user_id, provider_id).await? {
        return Err(Error::Forbidden(t!(
            "this sign-in is on hold, because the service was restored from a backup; its operator decides with \
             `valetkey held`"
        )));
    }
    Ok(())
}
