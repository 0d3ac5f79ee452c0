//! E-mail addresses. Until a member confirms one that they typed, it gives way to one that somebody vouches for.

use url::Host;

use super::user_event;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::text;
use crate::service::change::Change;
use crate::service::model::Actor;
use crate::store::changes::Subject;
use crate::store::{Conn, users};

const MAX_EMAIL: usize = 254;

/// An e-mail address that no other user signs in with. An empty one is none.
pub(in crate::service) async fn free(tx: &mut Conn, user_id: &str, email: Option<&str>) -> Result<Option<String>> {
    let Some(email) = email.filter(|email| !email.trim().is_empty()) else {
        return Ok(None);
    };
    let email = parse(email).map_err(at("email"))?;
    if users::by_login(tx, &email).await?.is_some_and(|other| other.id != user_id) {
        return Err(Error::invalid("email", t!("another user signs in with {email:?}", email)));
    }
    Ok(Some(email))
}

/// Takes an address from the member who only typed it, if there is one. The change must be exclusive.
pub(in crate::service) async fn reclaim(change: &mut Change, actor: &Actor, email: &str) -> Result<()> {
    let Some(mut holder) = users::by_unchecked_email(&mut change.tx, email).await? else {
        return Ok(());
    };
    let removed = holder.email.take();
    users::set_email(&mut change.tx, &holder.id, None, false).await?;
    change.evict(Subject::User(holder.id.clone()));
    change.record(actor, user_event("user.email_reclaimed", &holder).with("email", removed))
}

pub(in crate::service) fn parse(typed: &str) -> Result<String, Message> {
    let email = text::label(typed, t!("an e-mail address"), MAX_EMAIL)?;
    let is_domain = |domain: &str| {
        !domain.contains('%')
            && matches!(Host::parse(domain), Ok(Host::Domain(_)))
            && !domain.split('.').any(str::is_empty)
    };
    let fault = match email.split('@').collect::<Vec<_>>()[..] {
        _ if email.contains(|c: char| c.is_whitespace() || "<>()[],;:\\\"".contains(c)) => {
            t!("write one address alone, with no spaces, brackets or quotes")
        }
        [_] => t!("it has no @"),
        ["", _] => t!("nothing stands before the @"),
        [_, domain] if !is_domain(domain) => t!("what follows the @ is no domain"),
        [_, _] => return Ok(email),
        _ => t!("it has more than one @"),
    };
    Err(t!("{email:?} is not an e-mail address: {fault}", email, fault))
}
