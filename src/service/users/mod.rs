//! People and service accounts.

pub(super) mod allowance;
pub(super) mod email;
mod limits;
pub mod locale;
mod lockout;
mod names;
pub(super) mod vouching;

use std::sync::Arc;

use serde_json::json;

pub(super) use self::limits::access_below_default;
pub(super) use self::lockout::{keep_an_admin, refuse_fresh_start, require_way_back};
pub(super) use self::names::free_name;
use super::audit::record_deletion;
use super::change::{Change, Database};
use super::model::{Actor, CredentialFilter, Event, InPerson, Role, User};
use super::node::Node;
use crate::clock::Clock;
use crate::crypto::new_id;
use crate::crypto::password::Passwords;
use crate::error::{Error, Result, at};
use crate::policy::text;
use crate::store::changes::Subject;
pub use crate::store::reports::{ListedUser, UserFilter};
use crate::store::{Conn, codes, groups, identities, links, reports, scim, sessions, users};

const MAX_NAME: usize = 100;
pub const MIN_PASSWORD: usize = 8;
pub const MAX_PASSWORD: usize = 1_024;

pub struct NewUser<'a> {
    pub name: &'a str,
    pub email: Option<&'a str>,
    pub role: Role,
    /// Without one, a person needs a link to choose it.
    pub password: Option<&'a str>,
}

pub struct Users {
    db: Database,
    clock: Clock,
    passwords: Passwords,
}

impl Users {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        Arc::new(Self { db: node.db.clone(), clock: node.clock.clone(), passwords: Passwords::default() })
    }

    pub async fn add(&self, actor: &InPerson, new: NewUser<'_>) -> Result<User> {
        actor.require_fresh_admin()?;
        let password_hash = match new.password {
            Some(_) if new.role == Role::Service => {
                return Err(Error::invalid("password", t!("a service account cannot sign in, so it has no password")));
            }
            Some(password) => Some(self.hash_new_password(password).await?),
            None => None,
        };
        let mut change = self.db.exclusive_change().await?;
        for login in [new.name].into_iter().chain(new.email) {
            email::reclaim(&mut change, actor, login).await?;
        }
        let user = insert_user(&mut change, &new, password_hash.as_deref()).await?;
        change.record(actor, user_event("user.added", &user).with("role", user.role))?;
        change.commit().await?;
        Ok(user)
    }

    /// By name, e-mail address or id. A member finds only themselves.
    pub async fn get(&self, actor: &Actor, reference: &str) -> Result<User> {
        let found = find_user(&mut self.db.reader(), reference).await?;
        if actor.is_admin() || actor.is(&found.id) { Ok(found) } else { Err(no_such_user(reference)) }
    }

    /// By name, beginning after the name `after`.
    pub async fn list(&self, actor: &Actor, after: Option<&str>, limit: i64) -> Result<Vec<User>> {
        actor.require_admin()?;
        Ok(users::list(&mut self.db.reader(), after, limit).await?)
    }

    /// The ids of those users who have a password or a provider that lets them in now.
    pub async fn who_can_sign_in(&self, actor: &Actor, ids: &[&str]) -> Result<Vec<String>> {
        actor.require_admin()?;
        Ok(users::who_can_sign_in(&mut self.db.reader(), ids).await?)
    }

    /// Those for which the actor can make keys: none for a member.
    pub async fn service_accounts(&self, actor: &Actor) -> Result<Vec<User>> {
        if !actor.is_admin() {
            return Ok(Vec::new());
        }
        Ok(users::enabled_service_accounts(&mut self.db.reader()).await?)
    }

    /// Stops the user's sign-ins and all their credentials, until they are enabled again.
    pub async fn disable(&self, actor: &Actor, reference: &str) -> Result<User> {
        actor.require_admin()?;
        let user = self.by_name(actor, reference).await?;
        self.edit(actor, &user.id, "user.disabled", |user| user.disabled = true).await
    }

    /// It also resumes a person whose credentials have paused, whatever their providers have said.
    pub async fn enable(&self, actor: &InPerson, reference: &str) -> Result<User> {
        actor.require_fresh_admin()?;
        let user = self.by_name(actor, reference).await?;
        self.edit(actor, &user.id, "user.enabled", |user| user.disabled = false).await
    }

    pub async fn set_role(&self, actor: &InPerson, reference: &str, role: Role) -> Result<User> {
        actor.require_fresh_admin()?;
        let user = self.by_name(actor, reference).await?;
        self.edit(actor, &user.id, "user.role_changed", |user| (user.role, user.admin_by_group) = (role, false)).await
    }

    /// For the operator. It ends every sign-in of that user.
    pub async fn set_password(&self, actor: &InPerson, reference: &str, password: &str) -> Result<User> {
        let user = self.other_user(actor, reference).await?;
        if user.role == Role::Service || !actor.speaks_for(&user) {
            return Err(Error::Forbidden(t!("only the person, or the operator, can set a person's password")));
        }
        let hash = self.hash_new_password(password).await?;
        let mut change = self.db.change().await?;
        replace_password(&mut change, &user, Some(&hash)).await?;
        change.record(actor, user_event("user.password_set", &user))?;
        change.commit().await?;
        Ok(user)
    }

    /// Deletes a user with their keys and grants.
    pub async fn delete(&self, actor: &InPerson, reference: &str) -> Result<User> {
        let user = self.by_name(actor, reference).await?;
        let mut change = self.db.exclusive_change().await?;
        remove_user(&mut change, actor, &user).await?;
        // Only now, so that the last admin hears the reason that no other page will get round.
        refuse_own_account(actor, &user)?;
        change.commit().await?;
        Ok(user)
    }

    pub(super) async fn other_user(&self, actor: &Actor, reference: &str) -> Result<User> {
        let user = self.by_name(actor, reference).await?;
        refuse_own_account(actor, &user).map(|()| user)
    }

    async fn edit(
        &self,
        actor: &Actor,
        reference: &str,
        event: &'static str,
        edit: impl FnOnce(&mut User),
    ) -> Result<User> {
        actor.require_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let mut user = find_user(&mut change.tx, reference).await?;
        actor.require_power_over(&user)?;
        let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
        let (role, was_service) = (user.role, user.role == Role::Service);
        edit(&mut user);
        if was_service != (user.role == Role::Service) {
            return Err(Error::invalid("role", t!("a person cannot become a service account, or the other way round")));
        }
        let makes_admins = groups::of_user(&mut change.tx, &user.id).await?.into_iter().find(|it| it.makes_admins);
        if let Some(group) = makes_admins.filter(|_| user.role == Role::Member && role == Role::Admin) {
            let message = t!(
                "the group {group} makes {name} an admin; take them out of it first",
                group = group.name,
                name = user.name
            );
            return Err(Error::invalid("role", message));
        }
        store_user(&mut change, &user).await?;
        // The operator can always make another admin, and may need to stop the only one in a hurry.
        if actor.user().is_some() {
            keep_an_admin(&mut change.tx, had_admin).await?;
        }
        let mut event = user_event(event, &user).with("role", user.role);
        if event.is("user.enabled") {
            identities::overrule_refusals(&mut change.tx, &user.id).await?;
            vouching::admit(&mut change, actor, &user.id).await?;
            user = find_user(&mut change.tx, &user.id).await?;
        }
        if event.is("user.role_changed") {
            event = event.between(json!({ "role": role }), json!({ "role": user.role }));
        } else {
            scim::forget_disabling(&mut change.tx, &user.id).await?;
        }
        change.record(actor, event)?;
        change.commit().await?;
        Ok(user)
    }

    /// Without a hash it takes as long, and says no.
    pub(super) async fn is_password(&self, password: &str, hash: Option<&str>) -> Result<bool> {
        Ok(password.chars().count() <= MAX_PASSWORD && self.passwords.verify(password, hash).await?)
    }

    pub(super) async fn hash_new_password(&self, password: &str) -> Result<String> {
        if !(MIN_PASSWORD..=MAX_PASSWORD).contains(&password.chars().count()) {
            let message =
                t!("a password must be {min} to {max} characters long", min = MIN_PASSWORD, max = MAX_PASSWORD);
            return Err(Error::invalid("password", message));
        }
        Ok(self.passwords.hash(password).await?)
    }

    /// By name or id. Anybody can put any e-mail address on their account, so one never says whom a change is for.
    pub async fn by_name(&self, actor: &Actor, reference: &str) -> Result<User> {
        refuse_address(self.get(actor, reference).await?, reference)
    }

    /// By name, beginning after the name `after`.
    pub async fn search(
        &self,
        actor: &Actor,
        filter: &UserFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<ListedUser>> {
        actor.require_admin()?;
        Ok(reports::users(&mut self.db.reader(), filter, after, limit, self.clock.now()).await?)
    }
}

/// The change must be exclusive: a name may not be another user's e-mail address, which no index says.
pub(super) async fn insert_user(change: &mut Change, new: &NewUser<'_>, password_hash: Option<&str>) -> Result<User> {
    let name = text::label(new.name, t!("a user name"), MAX_NAME).map_err(at("username"))?;
    // The audit log writes actors that are not users in brackets, and commands take ids for names.
    if name.starts_with('(') || name.starts_with("usr_") {
        return Err(Error::invalid("username", t!("a user name must not begin with ( or usr_")));
    }
    if users::by_login(&mut change.tx, &name).await?.is_some() {
        return Err(Error::invalid("username", t!("the name {name:?} is taken", name)));
    }
    let id = new_id("usr", change.now)?;
    let email = email::free(&mut change.tx, &id, new.email).await?;
    let mut user = User {
        id,
        name,
        email,
        role: new.role,
        disabled: false,
        created_at: change.now,
        external_id: None,
        external_provider: None,
        pauses_at: None,
        refused: false,
        email_unchecked: false,
        admin_by_group: false,
    };
    users::insert(&mut change.tx, &user, password_hash).await?;
    if user.role != Role::Service {
        user.pauses_at = vouching::start_clock(change, &user.id).await?;
    }
    if user.role == Role::Admin {
        links::delete_for_first_admin(&mut change.tx).await?;
    }
    Ok(user)
}

/// Stores the role and whether the user is disabled, which ends all that would let them in.
pub(super) async fn store_user(change: &mut Change, user: &User) -> Result<()> {
    users::update(&mut change.tx, user).await?;
    if user.disabled {
        sessions::delete_all(&mut change.tx, &user.id).await?;
        links::delete_for_user(&mut change.tx, &user.id).await?;
        codes::expire_unredeemed(&mut change.tx, Some(&user.id), None, None, change.now).await?;
    }
    change.evict(Subject::User(user.id.clone()));
    Ok(())
}

/// The change must be exclusive.
pub(super) async fn remove_user(change: &mut Change, actor: &Actor, user: &User) -> Result<()> {
    let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
    record_deletion(change, actor, CredentialFilter { user_id: Some(user.id.clone()), ..Default::default() }).await?;
    users::delete(&mut change.tx, &user.id).await?;
    keep_an_admin(&mut change.tx, had_admin).await?;
    change.evict(Subject::User(user.id.clone()));
    change.record(actor, user_event("user.deleted", user))
}

/// An admin's powers are no way round the fresh sign-in that their own account asks for.
fn refuse_own_account(actor: &Actor, user: &User) -> Result<()> {
    if actor.is(&user.id) {
        return Err(Error::Forbidden(t!("this is your own account; change it on the Account page")));
    }
    Ok(())
}

/// Whoever knew the old password, or held an older link, is out.
pub(super) async fn replace_password(change: &mut Change, user: &User, hash: Option<&str>) -> Result<()> {
    users::set_password_hash(&mut change.tx, &user.id, hash).await?;
    users::forget_browsers(&mut change.tx, &user.id).await?;
    sessions::delete_all(&mut change.tx, &user.id).await?;
    Ok(links::delete_for_user(&mut change.tx, &user.id).await?)
}

pub(super) fn user_event(name: &'static str, user: &User) -> Event {
    Event::new(name).user(&user.id).with("name", &user.name)
}

pub(super) async fn find_user(conn: &mut Conn, reference: &str) -> Result<User> {
    let found = match users::by_id(conn, reference.trim()).await? {
        None => users::by_login(conn, reference).await?,
        by_id => by_id,
    };
    found.ok_or_else(|| no_such_user(reference))
}

/// By name or id, for a change that is under way. [`Users::by_name`] says why an address will not do.
pub(super) async fn named_user(conn: &mut Conn, reference: &str) -> Result<User> {
    refuse_address(find_user(conn, reference).await?, reference)
}

fn refuse_address(user: User, reference: &str) -> Result<User> {
    if user.id == reference.trim() || users::fold(&user.name) == users::fold(reference) {
        return Ok(user);
    }
    Err(Error::invalid("user", t!("give the user's name or id; nobody has checked that an e-mail address is theirs")))
}

fn no_such_user(reference: &str) -> Error {
    Error::NotFound(t!("there is no user {name:?}", name = text::excerpt(reference, MAX_NAME)))
}
