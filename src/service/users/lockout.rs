//! Refuses the changes that would shut every admin out, or let a member shed what an admin decided.

use crate::error::{Error, Result, at};
use crate::policy::settings::Setting;
use crate::service::model::{Actor, Joining, Role, User};
use crate::store::{Conn, instance, providers, scim, users};

/// `had_admin` is whether one could sign in when the change, which must be exclusive, began.
pub(in crate::service) async fn keep_an_admin(tx: &mut Conn, had_admin: bool) -> Result<()> {
    if had_admin && !users::has_admin_who_can_sign_in(tx).await? {
        let message = t!("this would shut out the last admin who can sign in; first make sure that another admin can");
        return Err(Error::Forbidden(message));
    }
    Ok(())
}

/// For a change that a provider must follow. Without passwords, a mistake would shut every admin out.
pub(in crate::service) async fn require_way_back(tx: &mut Conn, actor: &Actor, field: &'static str) -> Result<()> {
    let passwords = Setting::named("passwords").map_err(at(field))?;
    if actor.user().is_some() && passwords.value_in(&instance::settings(tx).await?) == "off" {
        return Err(Error::invalid(field, t!("a mistake here would shut everybody out, so first turn passwords on")));
    }
    Ok(())
}

/// Somebody who left their account or a link behind could join again, without the access that an admin set.
pub(in crate::service) async fn refuse_fresh_start(tx: &mut Conn, user: &User) -> Result<()> {
    let can_join = providers::all(tx).await?.iter().any(|provider| provider.joining != Joining::Invited);
    if can_join && user.role != Role::Admin && !users::access_sources(tx, &user.id).await?.is_empty() {
        return Err(Error::Forbidden(t!("an admin has set your access, so ask an admin to do this")));
    }
    if scim::is_provisioned(tx, &user.id).await? {
        return Err(Error::Forbidden(t!("a provider manages your account, so ask an admin to do this")));
    }
    Ok(())
}
