//! The setting `passkey_above`, which is meant to hold against an assistant that drives a signed-in browser.
//!
//! A recent sign-in is no proof there: the person may have handed the browser over a moment later. So each deed that
//! would get round the rule takes an assertion of its own.

use super::ceremony::{Answer, Prompt, Purpose};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::settings::Settings;
use crate::service::accounts::{Accounts, Session};
use crate::service::model::{Confirmation, Deed, InPerson, User, issuer_in};
use crate::store::{Conn, instance, passkeys, users};

impl Accounts {
    /// `None` if the person has no passkey that works.
    pub async fn prompt_for(&self, session: &Session, deed: &Deed) -> Result<Option<Prompt>> {
        self.prompt_among_own(&Purpose::Deed { session_id: &session.id, deed }, &session.user).await
    }

    /// Uses the answer up. The session that it returns can do this one deed, and lasts only as long as the request.
    pub async fn confirm(&self, session: &Session, deed: Deed, answer: Answer<'_>) -> Result<Session> {
        let purpose = Purpose::Deed { session_id: &session.id, deed: &deed };
        let assertion = self.check_assertion(&purpose, Some(&session.user), answer).await?;
        let mut change = self.db.change().await?;
        users::lock_enabled(&mut change.tx, &session.user.id).await?;
        let passkey = assertion.spend(&mut change).await?;
        change.commit().await?;
        let confirmation = Confirmation { deed, passkey_id: passkey.id, may_lift_rule: passkey.may_lift_rule };
        Ok(session.confirmed(confirmation, self.clock.now()))
    }

    /// Whether the person needs one of their passkeys to add or remove one.
    pub async fn guards_passkeys(&self, session: &Session) -> Result<bool> {
        guards_passkeys(&mut self.db.reader(), &session.user).await
    }

    pub(super) async fn prompt_among_own(&self, purpose: &Purpose<'_>, user: &User) -> Result<Option<Prompt>> {
        let passkeys = self.working_passkeys(user).await?;
        if passkeys.is_empty() {
            return Ok(None);
        }
        self.ask_for_assertion(purpose, &passkeys).await.map(Some)
    }
}

/// Whether giving `passkey_above` this value would let more through without a passkey.
pub fn lifts_passkey_rule(above: Option<u64>, value: &str) -> bool {
    above.zip(parse(value)).is_some_and(|(above, wanted)| wanted.is_none_or(|wanted| wanted > above))
}

/// As it is stored now, which the cache may not know yet. A value that cannot be read counts as the strictest.
pub(in crate::service) async fn passkey_above(conn: &mut Conn) -> Result<Option<u64>> {
    let stored = instance::settings(conn).await?.into_iter().find(|(name, _)| name == "passkey_above");
    Ok(stored.and_then(|(_, value)| parse(&value).unwrap_or(Some(0))))
}

/// An admin's browser can invite another admin and give them a first passkey, so such a passkey does not count here.
pub(in crate::service) async fn require_admins_passkey(conn: &mut Conn, actor: &InPerson, deed: &Deed) -> Result<()> {
    if actor.user().is_none() || passkey_above(conn).await?.is_none() {
        return Ok(());
    }
    Err(Error::Forbidden(match (actor.confirmation_of(deed), deed) {
        (Some(confirmation), _) if confirmation.may_lift_rule => return Ok(()),
        (Some(_), _) => t!(
            "this needs a passkey from before passkeys were required, or one that was added with such a passkey; ask \
             another admin or the operator"
        ),
        (None, Deed::SetPasskeyAbove(_)) => {
            t!("raising passkey_above or turning it off needs your passkey; change it on the Settings page")
        }
        (None, _) => needs_passkey(),
    }))
}

pub(super) async fn require_own_passkey(conn: &mut Conn, user: &User, is_confirmed: bool) -> Result<()> {
    if !is_confirmed && guards_passkeys(conn, user).await? {
        return Err(Error::Forbidden(needs_passkey()));
    }
    Ok(())
}

/// Whoever deletes their account or unlinks a provider could join again, and add a first passkey without the one that they have.
pub(in crate::service) async fn refuse_shedding_passkeys(conn: &mut Conn, user: &User) -> Result<()> {
    if guards_passkeys(conn, user).await? {
        return Err(Error::Forbidden(t!("passkeys guard expensive calls here, so first remove your passkeys")));
    }
    Ok(())
}

async fn guards_passkeys(conn: &mut Conn, user: &User) -> Result<bool> {
    Ok(passkey_above(conn).await?.is_some() && has_passkey(conn, user).await?)
}

/// The passkeys that exist now are those that can lift the rule, so an admin who has none would shut themselves out.
pub(in crate::service) async fn begin_passkey_rule(conn: &mut Conn, actor: &InPerson) -> Result<()> {
    if let Some(admin) = actor.user()
        && !has_passkey(conn, admin).await?
    {
        let message = t!("first add a passkey on your Account page, or you could not turn this off again");
        return Err(Error::invalid("passkey_above", message));
    }
    Ok(passkeys::let_all_lift_rule(conn).await?)
}

async fn has_passkey(conn: &mut Conn, user: &User) -> Result<bool> {
    let issuer = issuer_in(&instance::settings(conn).await?);
    Ok(passkeys::of_user(conn, &user.id).await?.iter().any(|passkey| passkey.works_under(&issuer)))
}

fn parse(value: &str) -> Option<Option<u64>> {
    Settings::from_stored(&[("passkey_above".into(), value.into())]).ok().map(|settings| settings.passkey_above)
}

fn needs_passkey() -> Message {
    t!("confirm this with one of your passkeys")
}
