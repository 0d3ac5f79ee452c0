//! Authenticator apps (RFC 6238).

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use totp_rs::{Builder, Totp};

use super::Accounts;
use super::second_step::{Factors, after_lost_factor, bare, not_on};
use super::sessions::Session;
use crate::crypto::random;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result};
use crate::policy::redirect;
use crate::policy::time::Time;
use crate::service::change::Change;
use crate::service::model::{Actor, InPerson, User};
use crate::service::users::user_event;
use crate::store::{sessions, totp, users};

/// A seed on its way into an app. Nothing is stored until a code shows that it arrived.
pub struct Enrolment {
    /// The seed, sealed for this session. The form sends it back.
    pub ticket: String,
    /// In base32, for typing.
    pub seed: Secret,
    /// The `otpauth:` URI, for a QR code.
    pub uri: Secret,
}

impl Accounts {
    /// `ticket` resumes an enrolment, so that a reload or a mistyped code does not mean scanning again. One that
    /// is no longer good gives a new seed.
    pub async fn begin_totp(&self, session: &Session, ticket: Option<&str>) -> Result<Enrolment> {
        self.require_fresh(session)?;
        let place = self.enrolment_place(session).await?;
        let seed = match ticket.and_then(|ticket| self.open_enrolment(&place, ticket)) {
            Some(seed) => seed,
            None => random::<20>()?.to_vec(),
        };
        let ticket = hex::encode(self.master_key.seal(&place, &seed)?);
        let seed = authenticator(seed)?.secret().to_base32();
        let config = self.cache.config().await?;
        let host = redirect::host(&config.issuer).unwrap_or_default();
        // A colon would end the label's issuer.
        let encode = |text: &str| utf8_percent_encode(&text.replace(':', " "), NON_ALPHANUMERIC).to_string();
        let (issuer, account) = (encode(&config.settings.name), encode(&format!("{} ({host})", session.user.name)));
        let uri = format!("otpauth://totp/{issuer}:{account}?secret={seed}&issuer={issuer}");
        Ok(Enrolment { ticket, seed: seed.into(), uri: uri.into() })
    }

    /// Returns recovery codes, unless the person has some.
    pub async fn enable_totp(&self, session: &Session, ticket: &str, code: &str) -> Result<Vec<Secret>> {
        let user = &session.user;
        let seed = self.open_enrolment(&self.enrolment_place(session).await?, ticket).ok_or_else(|| {
            Error::Forbidden(t!("that set-up is out of date; remove it from the app, and scan this one"))
        })?;
        let sealed = self.master_key.seal(&seed_place(user), &seed)?;
        let step = step_of(seed, code, self.clock.now())?.ok_or_else(|| {
            Error::invalid("code", t!("that is not the code that the app shows now; check the device's clock"))
        })?;
        let mut change = self.account_change(session).await?;
        let before = Factors::of(&mut change.tx, &user.id).await?;
        if !totp::insert(&mut change.tx, &user.id, &sealed, step).await? {
            return Err(on_already());
        }
        let codes = self.after_new_factor(&mut change, session, &before).await?;
        change.record(session.person(), user_event("user.totp_enabled", user))?;
        change.commit().await?;
        Ok(codes)
    }

    /// Under `require_totp` this is how a person changes apps: no page opens until they have enrolled again.
    pub async fn disable_totp(&self, session: &Session) -> Result<()> {
        let mut change = self.account_change(session).await?;
        if !totp::delete(&mut change.tx, &session.user.id).await? {
            return Err(not_on());
        }
        after_lost_factor(&mut change.tx, &session.user.id).await?;
        change.record(session.person(), user_event("user.totp_disabled", &session.user))?;
        change.commit().await
    }

    /// For a person who has lost their app and codes. It ends every sign-in of theirs.
    pub async fn reset_totp(&self, actor: &InPerson, reference: &str) -> Result<User> {
        actor.require_fresh_admin()?;
        let user = self.users.other_user(actor, reference).await?;
        let mut change = self.db.exclusive_change().await?;
        users::lock_enabled(&mut change.tx, &user.id).await?;
        totp::delete(&mut change.tx, &user.id).await?;
        after_lost_factor(&mut change.tx, &user.id).await?;
        sessions::delete_all(&mut change.tx, &user.id).await?;
        change.record(actor, user_event("user.totp_reset", &user))?;
        change.commit().await?;
        Ok(user)
    }

    /// Uses up an app's code or a recovery code.
    pub(super) async fn spend_code(&self, change: &mut Change, actor: &Actor, user: &User, code: &str) -> Result<()> {
        if let Some(sealed) = totp::sealed_seed(&mut change.tx, &user.id).await?
            && let Some(step) = step_of(self.master_key.open(&seed_place(user), &sealed)?, code, change.now)?
        {
            let unused = totp::use_step(&mut change.tx, &user.id, step).await?;
            return unused
                .then_some(())
                .ok_or(Error::invalid("code", t!("that code has been used; wait for the next")));
        }
        self.spend_recovery_code(change, actor, user, code).await
    }

    /// The generation moves when an authenticator is added or removed, so a seed that was used never comes back.
    async fn enrolment_place(&self, session: &Session) -> Result<String> {
        if totp::sealed_seed(&mut self.db.reader(), &session.user.id).await?.is_some() {
            return Err(on_already());
        }
        let generation = users::mark_generation(&mut self.db.reader(), &session.user.id).await?.unwrap_or_default();
        Ok(format!("enrolment {} {generation}", session.id))
    }

    fn open_enrolment(&self, place: &str, ticket: &str) -> Option<Vec<u8>> {
        self.master_key.open(place, &hex::decode(ticket).ok()?).ok()
    }
}

/// Six digits every 30 seconds from SHA-1, which is all that some apps can do. One step either way is accepted.
fn authenticator(seed: Vec<u8>) -> Result<Totp> {
    let builder = Builder::new().with_secret(seed).with_digits(6).with_step_duration(30).with_skew(1);
    builder.build().map_err(|error| Error::Unavailable(error.into()))
}

fn step_of(seed: Vec<u8>, code: &str, now: Time) -> Result<Option<i64>> {
    let step = authenticator(seed)?.check(&bare(code), now.seconds().unsigned_abs());
    Ok(step.and_then(|step| step.try_into().ok()))
}

fn seed_place(user: &User) -> String {
    format!("authenticator {}", user.id)
}

fn on_already() -> Error {
    Error::Forbidden(t!(
        "two-step sign-in is on already. If you have no recovery codes, make new ones on the Account page"
    ))
}
