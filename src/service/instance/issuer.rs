//! What a new issuer does to passkeys. Their rows stay, so nobody's password alone lets them in.

use super::Instance;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::settings::Setting;
use crate::service::accounts::{RelyingParty, passkey_above};
use crate::service::model::{Actor, issuer_in};
use crate::store::{Conn, instance, passkeys};

impl Instance {
    /// The warning for whoever is about to set this issuer, if passkeys would end. `None` is the default issuer.
    pub async fn passkeys_ending(&self, actor: &Actor, issuer: Option<&str>) -> Result<Option<Message>> {
        actor.require_admin()?;
        issuer_warning(&mut self.db.reader(), issuer).await
    }
}

struct Move {
    host: String,
    passkeys: i64,
    /// The ids of the users who have no other second step.
    stranded: Vec<String>,
}

impl Move {
    /// `None` if no passkey ends, or if the issuer is malformed, which setting it will say.
    async fn to(conn: &mut Conn, issuer: Option<&str>) -> Result<Option<Self>> {
        let Ok(Ok(issuer)) = Setting::named("issuer").map(|it| it.normalise(issuer.unwrap_or(it.default))) else {
            return Ok(None);
        };
        let host_in = |stored: &[_]| RelyingParty::of(&issuer_in(stored)).map(|party| party.id);
        let mut stored = instance::settings(conn).await?;
        let from = host_in(&stored);
        stored.retain(|(name, _)| name != "issuer");
        stored.push(("issuer".into(), issuer));
        let to = host_in(&stored);
        let Some(host) = from.filter(|from| Some(from) != to.as_ref()) else {
            return Ok(None);
        };
        let passkeys = passkeys::count_for(conn, &host).await?;
        let stranded = passkeys::stranded_by_move(conn, &host, to.as_deref().unwrap_or(&issuer_in(&stored))).await?;
        Ok((passkeys > 0).then_some(Self { host, passkeys, stranded }))
    }
}

pub(in crate::service) async fn issuer_warning(conn: &mut Conn, issuer: Option<&str>) -> Result<Option<Message>> {
    let Some(Move { host, passkeys, stranded }) = Move::to(conn, issuer).await? else {
        return Ok(None);
    };
    let ending = plural!(
        passkeys,
        "The new issuer ends {n} passkey, which works only at {host}. Its owner signs in with a recovery code or an \
         authenticator app, and adds a new one.",
        "The new issuer ends {n} passkeys, which work only at {host}. Their owners sign in with a recovery code or an \
         authenticator app, and add new ones.",
        host
    );
    let locked_out = plural!(
        stranded.len(),
        "{n} person has neither, and is locked out until an admin resets their passkeys.",
        "{n} people have neither, and are locked out until an admin resets their passkeys."
    );
    let undoing = t!("Going back to the old host undoes this.");
    let sentences = [Some(ending), (!stranded.is_empty()).then_some(locked_out), Some(undoing)];
    Ok(Some(Message::join(sentences.into_iter().flatten(), " ")))
}

/// The operator may always end them.
pub(super) async fn check_passkeys_may_end(tx: &mut Conn, actor: &Actor, issuer: &str) -> Result<()> {
    let Some((user, ending)) = actor.user().zip(Move::to(tx, Some(issuer)).await?) else {
        return Ok(());
    };
    // Somebody whose passkeys have ended can add one without any, and so could an assistant in their browser.
    let message = if passkey_above(tx).await?.is_some() {
        t!("this would end the passkeys that approvals need, so only the operator can do it, on the server")
    } else if ending.stranded.contains(&user.id) {
        t!("this would end your passkeys and lock you out; first make recovery codes on the Account page")
    } else {
        return Ok(());
    };
    Err(Error::invalid("issuer", message))
}
