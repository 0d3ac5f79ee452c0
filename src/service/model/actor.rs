//! Who is acting, and what that lets them do.

use std::net::IpAddr;
use std::ops::Deref;

use serde::Serialize;

use super::{Role, User};
use crate::error::{Error, Result};
use crate::message::Message;

#[derive(Clone, Debug)]
pub struct Actor {
    pub(in crate::service) who: Who,
    pub(in crate::service) address: Option<IpAddr>,
    /// The key or grant through which a user manages valetkey.
    pub(super) via: Option<String>,
}

#[derive(Clone, Debug)]
pub(in crate::service) enum Who {
    /// A command that opened the database itself.
    Operator,
    /// The service's own upkeep.
    System,
    User(User),
    /// An OAuth client, or a stranger who has not said who it is.
    Client(Option<String>),
    /// The SCIM client of the provider with this id.
    Scim(String),
}

/// An actor who is no key or token: a signed-in browser, or the operator.
///
/// Whatever mints, widens or approves takes one. Only this layer can make one, from a session cookie or
/// by opening the database, so code that holds a bearer credential cannot call those functions.
#[derive(Clone, Debug)]
pub struct InPerson {
    actor: Actor,
    /// Whether the person has only just proved who they are.
    is_fresh: bool,
    confirmation: Option<Confirmation>,
}

/// What a person can be asked to confirm with a passkey.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Deed {
    Approve {
        id: String,
        total: i64,
    },
    AddPasskey,
    /// The passkey with this id.
    RemovePasskey(String),
    /// Those of the user with this id.
    ResetPasskeys(String),
    SetPasskeyAbove(String),
}

/// A passkey's assertion for one deed, which came with this request.
#[derive(Clone, Debug)]
pub(in crate::service) struct Confirmation {
    pub deed: Deed,
    pub passkey_id: String,
    pub may_lift_rule: bool,
}

impl InPerson {
    pub(in crate::service) fn operator() -> Self {
        Self { actor: Actor { who: Who::Operator, address: None, via: None }, is_fresh: true, confirmation: None }
    }

    pub(in crate::service) fn signed_in(user: User, address: IpAddr, is_fresh: bool) -> Self {
        Self { actor: Actor::as_user(user, Some(address)), is_fresh, confirmation: None }
    }

    pub(in crate::service) fn confirmed(&self, confirmation: Confirmation) -> Self {
        Self { actor: self.actor.clone(), is_fresh: true, confirmation: Some(confirmation) }
    }

    pub(in crate::service) fn confirmation_of(&self, deed: &Deed) -> Option<&Confirmation> {
        self.confirmation.as_ref().filter(|confirmation| confirmation.deed == *deed)
    }

    /// For what gives lasting power, so that a browser left open is not enough to stay in.
    pub(in crate::service) fn require_fresh(&self) -> Result<()> {
        self.is_fresh.then_some(()).ok_or(Error::SignInTooOld)
    }

    pub(in crate::service) fn require_fresh_admin(&self) -> Result<()> {
        self.require_admin().and_then(|()| self.require_fresh())
    }
}

impl Deref for InPerson {
    type Target = Actor;
    fn deref(&self) -> &Actor {
        &self.actor
    }
}

impl Actor {
    pub(in crate::service) fn system() -> Self {
        Self { who: Who::System, address: None, via: None }
    }

    pub(in crate::service) fn client(id: Option<&str>, address: IpAddr) -> Self {
        Self { who: Who::Client(id.map(str::to_owned)), address: Some(address), via: None }
    }

    pub(in crate::service) fn scim(provider_id: &str, address: IpAddr) -> Self {
        Self { who: Who::Scim(provider_id.to_owned()), address: Some(address), via: None }
    }

    pub(in crate::service) fn as_user(user: User, address: Option<IpAddr>) -> Self {
        Self { who: Who::User(user), address, via: None }
    }

    pub(in crate::service) fn through(self, credential_id: &str) -> Self {
        Self { via: Some(credential_id.to_owned()), ..self }
    }

    pub(in crate::service) fn is_bearer(&self) -> bool {
        self.via.is_some()
    }

    pub fn user(&self) -> Option<&User> {
        match &self.who {
            Who::User(user) => Some(user),
            _ => None,
        }
    }

    pub fn is_admin(&self) -> bool {
        match &self.who {
            Who::Operator | Who::System => true,
            Who::User(user) => user.role == Role::Admin,
            Who::Client(_) | Who::Scim(_) => false,
        }
    }

    pub fn is(&self, user_id: &str) -> bool {
        self.user().is_some_and(|user| user.id == user_id)
    }

    /// Whether this actor speaks for a user: people for themselves, admins for service accounts, and the
    /// operator for anyone. An admin does not speak for another person.
    pub fn speaks_for(&self, owner: &User) -> bool {
        matches!(self.who, Who::Operator) || self.is(&owner.id) || (self.is_admin() && owner.role == Role::Service)
    }

    pub fn require_admin(&self) -> Result<()> {
        if self.is_admin() { Ok(()) } else { Err(Error::Forbidden(t!("only an admin can do this"))) }
    }

    /// `deed` completes "can ...".
    pub(in crate::service) fn require_operator(&self, deed: impl Into<Message>) -> Result<()> {
        match self.who {
            Who::Operator => Ok(()),
            _ => Err(Error::Forbidden(t!(
                "only the operator can {deed}, with `valetkey resource` on the server",
                deed = deed.into()
            ))),
        }
    }

    /// A leaked key must not be able to lock out the people who could undo what it did.
    pub(in crate::service) fn require_power_over(&self, user: &User) -> Result<()> {
        if self.is_bearer() && user.role == Role::Admin {
            return Err(Error::Forbidden(t!("no key or token can disable an admin; an admin does that in person")));
        }
        Ok(())
    }

    /// The user to whose things a list must be limited: none for an admin.
    pub(in crate::service) fn limited_to(&self) -> Result<Option<&str>> {
        match self.user() {
            Some(user) if !self.is_admin() => Ok(Some(&user.id)),
            _ => self.require_admin().map(|()| None),
        }
    }
}
