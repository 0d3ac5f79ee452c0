//! Authenticator apps (RFC 6238) and recovery codes.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use totp_rs::{Builder, Totp};

use super::Accounts;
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

const RECOVERY_CODES: usize = 10;
/// No letter that looks like a digit or another letter. Ten of them are 50 bits.
const ALPHABET: &[u8; 32] = b"23456789abcdefghijkmnpqrstuvwxyz";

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
        let host = redirect::host(&self.cache.config().await?.issuer).unwrap_or_default();
        // A colon would end the label's issuer.
        let account = format!("{} ({host})", session.user.name).replace(':', " ");
        let account = utf8_percent_encode(&account, NON_ALPHANUMERIC);
        let uri = format!("otpauth://totp/valetkey:{account}?secret={seed}&issuer=valetkey");
        Ok(Enrolment { ticket, seed: seed.into(), uri: uri.into() })
    }

    /// Returns the recovery codes. Other browsers, which gave no code, are signed out.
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
        if !totp::insert(&mut change.tx, &user.id, &sealed, step).await? {
            return Err(on_already());
        }
        let codes = self.make_recovery_codes(&mut change, user).await?;
        users::forget_browsers(&mut change.tx, &user.id).await?;
        sessions::delete_others(&mut change.tx, &user.id, &session.id).await?;
        change.record(session.person(), user_event("user.totp_enabled", user))?;
        change.commit().await?;
        Ok(codes)
    }

    /// The earlier codes stop working.
    pub async fn renew_recovery_codes(&self, session: &Session) -> Result<Vec<Secret>> {
        let mut change = self.account_change(session).await?;
        totp::sealed_seed(&mut change.tx, &session.user.id).await?.ok_or_else(not_on)?;
        let codes = self.make_recovery_codes(&mut change, &session.user).await?;
        change.record(session.person(), user_event("user.recovery_codes_renewed", &session.user))?;
        change.commit().await?;
        Ok(codes)
    }

    /// Under `require_totp` this is how a person changes apps: no page opens until they have enrolled again.
    pub async fn disable_totp(&self, session: &Session) -> Result<()> {
        let mut change = self.account_change(session).await?;
        if !totp::delete(&mut change.tx, &session.user.id).await? {
            return Err(not_on());
        }
        users::forget_browsers(&mut change.tx, &session.user.id).await?;
        change.record(session.person(), user_event("user.totp_disabled", &session.user))?;
        change.commit().await
    }

    /// For a person who has lost their app and codes. It ends every sign-in of theirs.
    pub async fn reset_totp(&self, actor: &InPerson, reference: &str) -> Result<User> {
        actor.require_fresh_admin()?;
        let user = self.users.other_user(actor, reference).await?;
        let mut change = self.db.change().await?;
        users::forget_browsers(&mut change.tx, &user.id).await?;
        totp::delete(&mut change.tx, &user.id).await?;
        sessions::delete_all(&mut change.tx, &user.id).await?;
        change.record(actor, user_event("user.totp_reset", &user))?;
        change.commit().await?;
        Ok(user)
    }

    /// How many recovery codes a person has left, or `None` if they have no authenticator.
    pub async fn totp_status(&self, actor: &Actor, reference: &str) -> Result<Option<i64>> {
        let user = self.users.get(actor, reference).await?;
        let mut conn = self.db.reader();
        if totp::sealed_seed(&mut conn, &user.id).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(totp::recovery_codes_left(&mut conn, &user.id).await?))
    }

    /// Uses up an app's code or a recovery code.
    pub(super) async fn spend_code(&self, change: &mut Change, actor: &Actor, user: &User, code: &str) -> Result<()> {
        let sealed = totp::sealed_seed(&mut change.tx, &user.id).await?.ok_or_else(not_on)?;
        if let Some(step) = step_of(self.master_key.open(&seed_place(user), &sealed)?, code, change.now)? {
            let unused = totp::use_step(&mut change.tx, &user.id, step).await?;
            return unused
                .then_some(())
                .ok_or(Error::invalid("code", t!("that code has been used; wait for the next")));
        }
        if !totp::use_recovery_code(&mut change.tx, &user.id, &self.recovery_tag(user, code)).await? {
            return Err(Error::invalid("code", t!("that code is wrong")));
        }
        change.record(actor, user_event("user.recovery_code_used", user))
    }

    async fn make_recovery_codes(&self, change: &mut Change, user: &User) -> Result<Vec<Secret>> {
        let half = || Ok::<_, Error>(String::from_iter(random::<5>()?.map(|n| ALPHABET[usize::from(n % 32)] as char)));
        let code = |_| Ok(Secret::from(format!("{}-{}", half()?, half()?)));
        let codes = (0..RECOVERY_CODES).map(code).collect::<Result<Vec<_>>>()?;
        let tags: Vec<_> = codes.iter().map(|code| self.recovery_tag(user, code.expose())).collect();
        totp::replace_recovery_codes(&mut change.tx, &user.id, &tags).await?;
        Ok(codes)
    }

    fn recovery_tag(&self, user: &User, typed: &str) -> [u8; 32] {
        self.mac_key.tag("recovery code", &[user.id.as_bytes(), bare(typed).as_bytes()])
    }

    /// The generation moves when an authenticator is added or removed, so a seed that was used never comes back.
    async fn enrolment_place(&self, session: &Session) -> Result<String> {
        if session.has_totp {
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

/// Without the spaces, dashes and capitals that people add.
fn bare(code: &str) -> String {
    code.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

fn seed_place(user: &User) -> String {
    format!("authenticator {}", user.id)
}

fn on_already() -> Error {
    let message = "two-step sign-in is on already. If you have no recovery codes, make new ones on the Account page";
    Error::Forbidden(message.into())
}

fn not_on() -> Error {
    Error::Forbidden(t!("two-step sign-in is off for this account"))
}
