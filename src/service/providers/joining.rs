//! Which user a provider's subject is. An e-mail address decides who may join, and never who somebody is.

use std::net::IpAddr;

use super::{Providers, Vouched, find_provider};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::text;
use crate::policy::time::HOUR;
use crate::service::accounts::refuse_shedding_passkeys;
use crate::service::change::Change;
use crate::service::groups::claims::is_uuid;
use crate::service::groups::remove_members;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Identity, InPerson, Joining, Provider, ProviderKind, Role, User};
use crate::service::users::{
    NewUser, access_below_default, email, find_user, free_name, insert_user, keep_an_admin, refuse_fresh_start,
    user_event,
};
use crate::store::changes::Subject;
use crate::store::scim::{self, Key};
use crate::store::{groups, identities, providers, sessions, users};

/// Room for an office behind one address, while one stranger cannot use a provider's places up at once.
const JOINS_AN_HOUR_FROM_A_SOURCE: u32 = 60;
const UNVERIFIED_AT_GITHUB: &str = translatable!(
    "that GitHub account has no verified e-mail address, as is usual for one that an \
    enterprise manages. Verify it at GitHub under Settings, Emails, and sign in again, or ask an admin for an invitation"
);

impl Providers {
    /// Every provider that a user is linked to, and the enabled ones that they are not.
    pub async fn identities(&self, actor: &Actor, reference: &str) -> Result<Vec<(Provider, Option<Identity>)>> {
        let (user, mut conn) = (self.users.get(actor, reference).await?, self.db.reader());
        let linked = identities::of_user(&mut conn, &user.id).await?;
        let with_identity = |provider: Provider| {
            let identity = linked.iter().find(|identity| identity.provider_id == provider.id).cloned();
            (identity.is_some() || !provider.disabled).then_some((provider, identity))
        };
        Ok(providers::all(&mut conn).await?.into_iter().filter_map(with_identity).collect())
    }

    /// Says so if the user, once deleted, could sign in through a provider and be a member again.
    pub async fn rejoining_caveat(&self, actor: &Actor, user: &User) -> Result<Option<Message>> {
        let identities = self.identities(actor, &user.id).await?.into_iter();
        let admits = |(provider, identity): &(Provider, Option<Identity>)| match provider.joining {
            Joining::Invited => false,
            Joining::Anyone | Joining::Groups => identity.is_some(),
            Joining::Domains => identity.is_some() || user.email.as_deref().is_some_and(|it| is_listed(provider, it)),
        };
        let open = identities.filter(admits).map(|(provider, _)| Message::from(provider.label));
        Ok(open.reduce(|first, second| t!("{first} or {second}", first, second)).map(|providers| {
            t!("Deleting does not keep {name} out: they can sign in with {providers} and join again, as a new member with the \
                 default access. Only a disabled user stays out.",
                name = user.name, providers)
        }))
    }

    /// The linked user, or a new member if the provider's rule lets them join. Their row is locked.
    /// The change must be exclusive unless the identity is known to exist.
    pub(super) async fn user_of(
        &self,
        change: &mut Change,
        provider: &Provider,
        vouched: &Vouched,
        address: IpAddr,
    ) -> Result<User> {
        if let Some(identity) = identities::find(&mut change.tx, &provider.id, &vouched.subject).await? {
            return enabled_user(change, &identity.user_id).await;
        }
        if let Some(user) = provisioned_user(change, provider, vouched).await? {
            link_identity(change, &Actor::as_user(user.clone(), Some(address)), &user, provider, vouched).await?;
            return Ok(user);
        }
        if provider.joining != Joining::Anyone {
            return join(change, provider, vouched, address).await;
        }
        if identities::count(&mut change.tx, &provider.id).await? >= provider.max_users {
            return Err(Error::Forbidden(t!(
                "as many people have joined through {label} as an admin allows. Ask an admin to raise that limit, or for \
                 an invitation",
                label = provider.label
            )));
        }
        let user = join(change, provider, vouched, address).await?;
        users::allowance::mark_joined_openly(&mut change.tx, &user.id).await?;
        let quota = Quota::per_minute(&["join", &source(address)], JOINS_AN_HOUR_FROM_A_SOURCE).per(HOUR);
        let counted = self.stranger_limiter.take_at_once(&[quota]);
        counted
            .map(|()| user)
            .map_err(|exceeded| exceeded.of(translatable!("too many people have joined from this address")))
    }

    /// For the person or an admin. It ends the user's sign-ins through that provider.
    pub async fn unlink(&self, actor: &InPerson, reference: &str, provider: &str) -> Result<(User, Provider)> {
        let user = self.users.by_name(actor, reference).await?;
        actor.require_fresh()?;
        let mut change = self.db.exclusive_change().await?;
        let provider = find_provider(&mut change.tx, provider).await?;
        let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
        users::forget_browsers(&mut change.tx, &user.id).await?;
        let identity =
            identities::of_user(&mut change.tx, &user.id).await?.into_iter().find(|it| it.provider_id == provider.id);
        if !identities::delete(&mut change.tx, &provider.id, &user.id).await? {
            return Err(Error::NotFound(t!(
                "{name} is not linked to {label}",
                name = user.name,
                label = provider.label
            )));
        }
        if actor.is(&user.id) && !users::can_sign_in(&mut change.tx, &user.id).await? {
            return Err(Error::Forbidden(t!("this is your only way to sign in; link another first")));
        }
        if actor.is(&user.id) {
            refuse_fresh_start(&mut change.tx, &user).await?;
        }
        // Somebody who is about to leave could otherwise shed the provider that would say so.
        let vouches = |it: Identity| it.linked_at == user.created_at || it.needs_group || it.can_be_asked();
        if !actor.is_admin() && identity.is_some_and(vouches) {
            return Err(Error::Forbidden(t!(
                "{label} vouches for you here, so only an admin can unlink it",
                label = provider.label
            )));
        }
        // Last, since its remedy is wasted on somebody who could not unlink anyway.
        if actor.is(&user.id) {
            refuse_shedding_passkeys(&mut change.tx, &user).await?;
        }
        for group in groups::of_provider(&mut change.tx, &provider.id).await? {
            if group.claim.is_some() {
                remove_members(&mut change, actor, &group, &[&user.id]).await?;
            }
        }
        if actor.user().is_some() {
            keep_an_admin(&mut change.tx, had_admin).await?;
        }
        sessions::delete_through(&mut change.tx, &provider.id, Some(&user.id)).await?;
        change.record(actor, user_event("user.unlinked", &user).with("provider", &provider.name))?;
        change.evict(Subject::User(user.id.clone()));
        change.commit().await?;
        Ok((user, provider))
    }

    /// Fetches more about somebody who is new. Joining by domain or by SCIM cannot do without it.
    pub(super) async fn with_profile(
        &self,
        provider: &Provider,
        vouched: Vouched,
        profile: impl Future<Output = Result<Vouched, Message>>,
    ) -> Result<Vouched> {
        if identities::find(&mut self.db.reader(), &provider.id, &vouched.subject).await?.is_some() {
            return Ok(vouched);
        }
        match profile.await {
            Ok(Vouched { name, verified_emails, .. }) => {
                Ok(Vouched { name: name.or(vouched.name), verified_emails, ..vouched })
            }
            Err(cause) if provider.joining == Joining::Domains || provider.scim_fingerprint.is_some() => {
                Err(provider.unusable(cause))
            }
            Err(cause) => {
                tracing::warn!(provider = provider.name, ?cause, "going on without a person's profile");
                Ok(vouched)
            }
        }
    }
}

pub(super) async fn enabled_user(change: &mut Change, user_id: &str) -> Result<User> {
    if users::lock_enabled(&mut change.tx, user_id).await?.is_none() {
        return Err(Error::Forbidden(t!("this account is disabled; ask an administrator")));
    }
    find_user(&mut change.tx, user_id).await
}

/// The user whom the provider's SCIM client has made for this person, if they have not signed in yet. Both words come
/// from one provider, so here a name that it controls can say who somebody is.
async fn provisioned_user(change: &mut Change, provider: &Provider, vouched: &Vouched) -> Result<Option<User>> {
    let mut keys: Vec<_> =
        [&vouched.subject].into_iter().chain(&vouched.object_id).map(|id| Key::ExternalId(id)).collect();
    keys.extend(vouched.login.iter().chain(&vouched.verified_emails).map(|name| Key::UserName(name)));
    keys.extend(vouched.verified_emails.iter().map(|email| Key::Email(email)));
    for key in keys {
        let mut people = scim::find(&mut change.tx, &provider.id, key).await?;
        people.retain(|person| match (key, &person.attributes) {
            _ if person.subject.is_some() => false,
            // Subjects differ by letter case.
            (Key::ExternalId(id), Some(written)) if !is_uuid(id) => written.external_id.as_deref() == Some(id),
            _ => true,
        });
        // One whom SCIM has deleted must not join anew either.
        let Some(person) = people.into_iter().max_by_key(|person| !person.deleted) else {
            continue;
        };
        let user = enabled_user(change, &person.id).await?;
        // Or whoever has the SCIM secret could choose who that admin is, or take over an account that is in use.
        let has_way_in = users::password_hash(&mut change.tx, &user.id).await?.is_some()
            || !identities::of_user(&mut change.tx, &user.id).await?.is_empty();
        if user.role == Role::Admin || has_way_in {
            return Err(Error::Forbidden(t!(
                "this account is an admin's or is in use. Use an invitation link, or sign in as before and link {label}",
                label = provider.label
            )));
        }
        return Ok(Some(user));
    }
    Ok(None)
}

async fn join(change: &mut Change, provider: &Provider, vouched: &Vouched, address: IpAddr) -> Result<User> {
    let email = admitting_email(provider, vouched)?;
    // The newcomer may be the member who typed the address, and must not shed what an admin decided.
    let (mut claimant, mut limits) = (None, Vec::new());
    if let Some(email) = email {
        claimant = users::by_unchecked_email(&mut change.tx, email).await?.filter(|user| !user.disabled);
    }
    if let Some((email, claimant)) = email.zip(claimant.as_ref()) {
        limits = access_below_default(&mut change.tx, claimant).await?;
        email::reclaim(change, &Actor::system(), email).await?;
    }
    if let Some(email) = email
        && users::by_login(&mut change.tx, email).await?.is_some()
    {
        return Err(Error::Forbidden(t!(
            "an account already has the address {email}; sign in to it and link {label} on the Account page, \
             or ask an admin for an invitation",
            email = text::excerpt(email, 254),
            label = provider.label
        )));
    }
    let name = free_name(&mut change.tx, vouched.name.as_deref().unwrap_or(&vouched.subject)).await?;
    let user = insert_user(change, &NewUser { name: &name, email, role: Role::Member, password: None }, None).await?;
    let actor = Actor::as_user(user.clone(), Some(address));
    for (resource_id, access) in &limits {
        users::set_access(&mut change.tx, &user.id, resource_id, Some(access)).await?;
    }
    let event = user_event("user.added", &user).with("role", user.role).with("provider", &provider.name);
    let limited_like = claimant.filter(|_| !limits.is_empty()).map(|claimant| claimant.name);
    change.record(&actor, event.with("limited_like", limited_like))?;
    record_link(change, &actor, &user, provider, vouched).await?;
    find_user(&mut change.tx, &user.id).await
}

/// Applies the provider's rule, and returns the address that the new user gets.
fn admitting_email<'a>(provider: &Provider, vouched: &'a Vouched) -> Result<Option<&'a str>> {
    let mut emails = vouched.verified_emails.iter().map(String::as_str).filter(|email| email::parse(email).is_ok());
    let cause = match provider.joining {
        Joining::Anyone => return Ok(emails.next()),
        Joining::Invited => t!("joining is by invitation"),
        Joining::Groups => match vouched.groups.after(&Default::default()) {
            Some(groups) if provider.admits_groups(&groups) => return Ok(emails.next()),
            Some(_) => t!("it is in no group that may join"),
            None => return Err(provider.unusable(t!("it did not say which groups you are in"))),
        },
        Joining::Domains if vouched.verified_emails.is_empty() && provider.kind == ProviderKind::GitHub => {
            return Err(Error::Forbidden(provider.joining_caveat().unwrap_or(Message::new(UNVERIFIED_AT_GITHUB))));
        }
        Joining::Domains if vouched.verified_emails.is_empty() => t!("it has no verified e-mail address"),
        Joining::Domains => match emails.find(|email| is_listed(provider, email)) {
            None => t!("its e-mail address is not in a domain that may join"),
            listed => return Ok(listed),
        },
    };
    Err(Error::Forbidden(t!(
        "no user is linked to that {label} account, and {cause}. Ask an admin for an invitation, \
         or sign in another way and link it on the Account page",
        label = provider.label,
        cause
    )))
}

fn is_listed(provider: &Provider, email: &str) -> bool {
    // An ASCII domain only, since Unicode's mappings make different domains equal.
    let domain = email.split_once('@').filter(|(_, domain)| domain.is_ascii()).map(|(_, domain)| domain);
    domain.is_some_and(|domain| provider.join_domains.iter().any(|listed| listed.eq_ignore_ascii_case(domain)))
}

/// The change must be exclusive.
pub(super) async fn link_identity(
    change: &mut Change,
    actor: &Actor,
    user: &User,
    provider: &Provider,
    vouched: &Vouched,
) -> Result<()> {
    let label = &provider.label;
    match identities::find(&mut change.tx, &provider.id, &vouched.subject).await? {
        Some(identity) if identity.user_id == user.id => return Ok(()),
        Some(_) => return Err(Error::Conflict(t!("that {label} account is linked to another user", label))),
        None => {}
    }
    if identities::usable(&mut change.tx, &provider.id, &user.id).await?.is_some() {
        return Err(Error::Conflict(t!(
            "another {label} account is linked to {name}; unlink it first",
            label,
            name = user.name
        )));
    }
    change.evict(Subject::User(user.id.clone()));
    record_link(change, actor, user, provider, vouched).await
}

async fn record_link(
    change: &mut Change,
    actor: &Actor,
    user: &User,
    provider: &Provider,
    vouched: &Vouched,
) -> Result<()> {
    let label = vouched.verified_emails.first().or(vouched.name.as_ref()).unwrap_or(&vouched.subject);
    identities::insert(
        &mut change.tx,
        &provider.id,
        &vouched.subject,
        &user.id,
        &text::excerpt(label, 254),
        change.now,
    )
    .await?;
    let is_verified = |own: &&str| vouched.verified_emails.iter().any(|email| users::fold(email) == users::fold(own));
    if let Some(own) = user.email.as_deref().filter(is_verified) {
        users::set_email(&mut change.tx, &user.id, Some(own), false).await?;
    }
    let event = user_event("user.linked", user).with("provider", &provider.name).with("subject", &vouched.subject);
    change.record(actor, event)
}
