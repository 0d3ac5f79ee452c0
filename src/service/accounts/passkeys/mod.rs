//! Passkeys: adding, naming and removing them.

mod ceremony;
mod rule;
mod sign_in;

use self::ceremony::Purpose;
pub use self::ceremony::{Answer, CHALLENGE_LIFETIME, Prompt, RelyingParty};
pub use self::rule::lifts_passkey_rule;
pub(in crate::service) use self::rule::{
    begin_passkey_rule, passkey_above, refuse_shedding_passkeys, require_admins_passkey,
};
use super::second_step::{Factors, after_lost_factor};
use super::{Accounts, Session};
use crate::crypto::new_id;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::text;
use crate::service::change::Change;
use crate::service::model::{Config, Deed, Event, InPerson, User};
use crate::service::outbox::{self, Mail};
use crate::service::users::locale::locale_of;
use crate::service::users::user_event;
pub use crate::store::passkeys::Passkey;
use crate::store::{Conn, passkeys, sessions, users};

/// For each person.
pub const MAX_PASSKEYS: usize = 10;
const MAX_NAME: usize = 60;

impl Passkey {
    /// False once the issuer's host has changed.
    pub fn works_under(&self, issuer: &str) -> bool {
        RelyingParty::of(issuer).is_some_and(|party| party.id == self.rp_id)
    }
}

impl Accounts {
    /// One of the person's own.
    pub async fn passkey(&self, session: &Session, id: &str) -> Result<Passkey> {
        own_passkey(&mut self.db.reader(), session, id).await
    }

    pub async fn begin_passkey(&self, session: &Session) -> Result<Prompt> {
        self.require_fresh(session)?;
        let mut conn = self.db.reader();
        require_room(&passkeys::of_user(&mut conn, &session.user.id).await?)?;
        let sponsor = session.person().confirmation_of(&Deed::AddPasskey).map(|it| it.may_lift_rule);
        rule::require_own_passkey(&mut conn, &session.user, sponsor.is_some()).await?;
        let purpose = Purpose::Registration { session_id: &session.id };
        self.ask_for_registration(&purpose, &session.user, &self.working_passkeys(&session.user).await?, sponsor).await
    }

    /// Returns recovery codes, unless the person has some.
    pub async fn add_passkey(&self, session: &Session, name: &str, answer: Answer<'_>) -> Result<Vec<Secret>> {
        let (user, name, config) = (&session.user, check_name(name)?, self.cache.config().await?);
        let (party, _) = self.relying_party().await?;
        let new = self.check_registration(&Purpose::Registration { session_id: &session.id }, answer).await?;
        // Only a fresh session gets a challenge. Asking again now would throw away what the device has already stored.
        let mut change = self.session_change(session).await?;
        new.challenge.spend(&mut change).await?;
        let before = Factors::of(&mut change.tx, &user.id).await?;
        require_room(&before.passkeys)?;
        // Again, since the challenge may be older than the person's first passkey, or than the rule.
        rule::require_own_passkey(&mut change.tx, user, new.sponsor.is_some()).await?;
        let passkey = Passkey {
            id: new_id("psk", change.now)?,
            user_id: user.id.clone(),
            name,
            rp_id: party.id,
            credential_id: new.credential_id,
            credential: new.credential,
            may_lift_rule: new.sponsor == Some(true),
            created_at: change.now,
            last_used_at: None,
        };
        if !passkeys::insert(&mut change.tx, &passkey).await? {
            return Err(Error::Conflict(t!("that passkey has been added already")));
        }
        let codes = self.after_new_factor(&mut change, session, &before).await?;
        change.record(session.person(), passkey_event("user.passkey_added", user, &passkey))?;
        self.tell(&mut change, &config, user, "passkey_added", t!("A passkey was added to your account")).await?;
        change.commit().await?;
        Ok(codes)
    }

    pub async fn rename_passkey(&self, session: &Session, id: &str, name: &str) -> Result<()> {
        let name = check_name(name)?;
        let mut change = self.account_change(session).await?;
        let passkey = Passkey { name, ..own_passkey(&mut change.tx, session, id).await? };
        passkeys::rename(&mut change.tx, &passkey.id, &passkey.name).await?;
        change.record(session.person(), passkey_event("user.passkey_renamed", &session.user, &passkey))?;
        change.commit().await
    }

    /// Other browsers are signed out, since whoever has a lost passkey may be in one of them.
    pub async fn remove_passkey(&self, session: &Session, id: &str) -> Result<()> {
        let (user, config) = (&session.user, self.cache.config().await?);
        let mut change = self.account_change(session).await?;
        let passkey = own_passkey(&mut change.tx, session, id).await?;
        let is_confirmed = session.person().confirmation_of(&Deed::RemovePasskey(passkey.id.clone())).is_some();
        rule::require_own_passkey(&mut change.tx, user, is_confirmed).await?;
        passkeys::delete(&mut change.tx, &passkey.id).await?;
        after_lost_factor(&mut change.tx, &user.id).await?;
        sessions::delete_others(&mut change.tx, &user.id, &session.id).await?;
        change.record(session.person(), passkey_event("user.passkey_removed", user, &passkey))?;
        self.tell(&mut change, &config, user, "passkey_removed", t!("A passkey was removed from your account")).await?;
        change.commit().await
    }

    /// For a person who has lost their passkeys. It ends every sign-in of theirs.
    pub async fn reset_passkeys(&self, actor: &InPerson, reference: &str) -> Result<User> {
        actor.require_fresh_admin()?;
        let (user, config) = (self.users.other_user(actor, reference).await?, self.cache.config().await?);
        let mut change = self.db.exclusive_change().await?;
        require_admins_passkey(&mut change.tx, actor, &Deed::ResetPasskeys(user.id.clone())).await?;
        users::lock_enabled(&mut change.tx, &user.id).await?;
        passkeys::delete_all(&mut change.tx, &user.id).await?;
        after_lost_factor(&mut change.tx, &user.id).await?;
        sessions::delete_all(&mut change.tx, &user.id).await?;
        change.record(actor, user_event("user.passkeys_reset", &user))?;
        self.tell(&mut change, &config, &user, "passkeys_reset", t!("An admin has removed your passkeys")).await?;
        change.commit().await?;
        Ok(user)
    }

    async fn working_passkeys(&self, user: &User) -> Result<Vec<Passkey>> {
        let config = self.cache.config().await?;
        let mut all = passkeys::of_user(&mut self.db.reader(), &user.id).await?;
        all.retain(|passkey| passkey.works_under(&config.issuer));
        Ok(all)
    }

    /// By mail, which whoever sits at the person's browser cannot take back.
    async fn tell(&self, change: &mut Change, config: &Config, user: &User, kind: &str, what: Message) -> Result<()> {
        let Some(recipient) = user.checked_email() else {
            return Ok(());
        };
        let locale = locale_of(&mut change.tx, &user.id, &config.settings).await?;
        let advice = t!("If you did not expect this, tell an admin. Your passkeys are listed here:");
        let text = [Message::join([what.clone(), advice], ". "), config.url("/account").into()];
        let mail = Mail::new(&locale, &config.settings, &what, &text);
        outbox::queue_mail(change, &self.master_key, &user.id, recipient, kind, &mail).await
    }
}

async fn own_passkey(conn: &mut Conn, session: &Session, id: &str) -> Result<Passkey> {
    let found = passkeys::of_user(conn, &session.user.id).await?.into_iter().find(|passkey| passkey.id == id);
    found.ok_or_else(|| Error::NotFound(t!("you have no such passkey")))
}

fn require_room(passkeys: &[Passkey]) -> Result<()> {
    if passkeys.len() >= MAX_PASSKEYS {
        return Err(Error::Forbidden(t!("you can have at most {max} passkeys; remove one first", max = MAX_PASSKEYS)));
    }
    Ok(())
}

fn check_name(name: &str) -> Result<String> {
    text::label(name, t!("a passkey's name"), MAX_NAME).map_err(at("name"))
}

fn passkey_event(name: &'static str, user: &User, passkey: &Passkey) -> Event {
    user_event(name, user).with("id", &passkey.id).with("passkey", &passkey.name)
}
