//! What an authenticator app and passkeys have in common: either makes a second step necessary, and the same recovery
//! codes stand in for both.

use super::Accounts;
use super::passkeys::Passkey;
use super::sessions::Session;
use crate::crypto::random;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result};
use crate::service::change::Change;
use crate::service::model::{Actor, User};
use crate::service::users::user_event;
use crate::store::{Conn, passkeys, recovery_codes, sessions, totp, users};

const RECOVERY_CODES: usize = 10;
/// No letter that looks like a digit or another letter. Ten of them are 50 bits.
const ALPHABET: &[u8; 32] = b"23456789abcdefghijkmnpqrstuvwxyz";

/// What a person has for the second step.
pub struct Factors {
    pub has_app: bool,
    /// Also those that were made for another host.
    pub passkeys: Vec<Passkey>,
    pub recovery_codes: i64,
}

impl Factors {
    pub(super) async fn of(conn: &mut Conn, user_id: &str) -> Result<Self> {
        Ok(Self {
            has_app: totp::sealed_seed(conn, user_id).await?.is_some(),
            passkeys: passkeys::of_user(conn, user_id).await?,
            recovery_codes: recovery_codes::count(conn, user_id).await?,
        })
    }

    pub fn is_on(&self) -> bool {
        self.has_app || !self.passkeys.is_empty()
    }
}

impl Accounts {
    pub async fn factors(&self, actor: &Actor, reference: &str) -> Result<Factors> {
        let user = self.users.get(actor, reference).await?;
        Factors::of(&mut self.db.reader(), &user.id).await
    }

    /// The earlier codes stop working.
    pub async fn renew_recovery_codes(&self, session: &Session) -> Result<Vec<Secret>> {
        let mut change = self.account_change(session).await?;
        if !users::has_second_step(&mut change.tx, &session.user.id).await? {
            return Err(not_on());
        }
        let codes = self.make_recovery_codes(&mut change, &session.user).await?;
        change.record(session.person(), user_event("user.recovery_codes_renewed", &session.user))?;
        change.commit().await?;
        Ok(codes)
    }

    /// For the change that adds an app or a passkey. With the first, other browsers are signed out, since they gave no
    /// second step. Returns recovery codes, unless the person still has some.
    pub(super) async fn after_new_factor(
        &self,
        change: &mut Change,
        session: &Session,
        before: &Factors,
    ) -> Result<Vec<Secret>> {
        let user = &session.user;
        users::forget_browsers(&mut change.tx, &user.id).await?;
        if !before.is_on() {
            sessions::delete_others(&mut change.tx, &user.id, &session.id).await?;
        } else if before.recovery_codes > 0 {
            return Ok(Vec::new());
        }
        self.make_recovery_codes(change, user).await
    }

    pub(super) async fn spend_recovery_code(
        &self,
        change: &mut Change,
        actor: &Actor,
        user: &User,
        code: &str,
    ) -> Result<()> {
        if !recovery_codes::take(&mut change.tx, &user.id, &self.recovery_tag(user, code)).await? {
            return Err(Error::invalid("code", t!("that code is wrong")));
        }
        change.record(actor, user_event("user.recovery_code_used", user))
    }

    async fn make_recovery_codes(&self, change: &mut Change, user: &User) -> Result<Vec<Secret>> {
        let half = || Ok::<_, Error>(String::from_iter(random::<5>()?.map(|n| ALPHABET[usize::from(n % 32)] as char)));
        let code = |_| Ok(Secret::from(format!("{}-{}", half()?, half()?)));
        let codes = (0..RECOVERY_CODES).map(code).collect::<Result<Vec<_>>>()?;
        let tags: Vec<_> = codes.iter().map(|code| self.recovery_tag(user, code.expose())).collect();
        recovery_codes::replace(&mut change.tx, &user.id, &tags).await?;
        Ok(codes)
    }

    fn recovery_tag(&self, user: &User, typed: &str) -> [u8; 32] {
        self.mac_key.tag("recovery code", &[user.id.as_bytes(), bare(typed).as_bytes()])
    }
}

/// For the change that removes an app or passkeys. The recovery codes go with the last.
pub(super) async fn after_lost_factor(tx: &mut Conn, user_id: &str) -> Result<()> {
    users::forget_browsers(tx, user_id).await?;
    if !users::has_second_step(tx, user_id).await? {
        recovery_codes::delete_all(tx, user_id).await?;
    }
    Ok(())
}

/// Without the spaces, dashes and capitals that people add.
pub(super) fn bare(code: &str) -> String {
    code.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

pub(super) fn not_on() -> Error {
    Error::Forbidden(t!("two-step sign-in is off for this account"))
}
