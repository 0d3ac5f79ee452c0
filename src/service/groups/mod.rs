//! Groups of users. A group gives access, can make admins, and can approve a resource's calls.

pub(super) mod claims;
mod members;

use std::sync::Arc;

use serde_json::{Value, json};

pub(super) use self::members::{add_members, remove_members, replace_members};
use super::change::{Change, Database};
use super::model::{Actor, Event, Group, GroupAccess, InPerson, ListedGroup, Member, Resource, User};
use super::node::Node;
use super::users::keep_an_admin;
use crate::crypto::new_id;
use crate::error::{Error, Result, at};
use crate::policy::decision::Access;
use crate::policy::text;
use crate::store::{Conn, groups, providers, users};

const MAX_NAME: usize = 256;

/// Who decides who is in a group.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Admins,
    /// A provider, by what it says at a sign-in and when it is asked again.
    Claim {
        provider: &'a str,
        claim: &'a str,
    },
    Scim {
        provider: &'a str,
    },
}

/// What is `None` stays as it is.
#[derive(Clone, Copy, Default)]
pub struct GroupEdit<'a> {
    pub name: Option<&'a str>,
    pub source: Option<Source<'a>>,
    pub makes_admins: Option<bool>,
}

pub struct GroupDetails {
    pub group: Group,
    pub access: Vec<GroupAccess>,
    /// The names of the resources whose calls it approves.
    pub approves_at: Vec<String>,
}

pub struct Groups {
    db: Database,
}

impl<'a> Source<'a> {
    pub fn of(provider: Option<&'a str>, claim: Option<&'a str>) -> Result<Self> {
        match (provider, claim) {
            (None, None) => Ok(Self::Admins),
            (Some(provider), None) => Ok(Self::Scim { provider }),
            (Some(provider), Some(claim)) => Ok(Self::Claim { provider, claim }),
            (None, Some(_)) => Err(Error::invalid("provider", t!("a claim needs the provider that makes it"))),
        }
    }
}

impl Groups {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        Arc::new(Self { db: node.db.clone() })
    }

    /// By name, beginning after the name `after`.
    pub async fn list(
        &self,
        actor: &Actor,
        text: Option<&str>,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<ListedGroup>> {
        actor.require_admin()?;
        Ok(groups::list(&mut self.db.reader(), text, after, limit).await?)
    }

    /// By name or id.
    pub async fn get(&self, actor: &Actor, reference: &str) -> Result<GroupDetails> {
        actor.require_admin()?;
        let mut conn = self.db.reader();
        let group = find_group(&mut conn, reference).await?;
        let access = groups::access_of(&mut conn, &group.id).await?;
        Ok(GroupDetails { access, approves_at: groups::approves_at(&mut conn, &group.id).await?, group })
    }

    /// By name, beginning after the name `after`.
    pub async fn members(&self, actor: &Actor, group: &Group, after: Option<&str>, limit: i64) -> Result<Vec<Member>> {
        actor.require_admin()?;
        Ok(groups::members(&mut self.db.reader(), &group.id, after, limit).await?)
    }

    /// For the user themselves, and for admins.
    pub async fn of_user(&self, actor: &Actor, user: &User) -> Result<Vec<Group>> {
        if !actor.is(&user.id) {
            actor.require_admin()?;
        }
        Ok(groups::of_user(&mut self.db.reader(), &user.id).await?)
    }

    pub async fn access_at(&self, actor: &Actor, resource: &Resource) -> Result<Vec<GroupAccess>> {
        actor.require_admin()?;
        Ok(groups::access_at(&mut self.db.reader(), &resource.id).await?)
    }

    /// The name of the group that approves a resource's calls, if one does.
    pub async fn approvers_at(&self, resource: &Resource) -> Result<Option<String>> {
        approvers_name(&mut self.db.reader(), resource.approvers_id.as_deref()).await
    }

    pub async fn add(&self, actor: &InPerson, edit: GroupEdit<'_>) -> Result<Group> {
        self.save(actor, None, edit).await
    }

    pub async fn edit(&self, actor: &InPerson, reference: &str, edit: GroupEdit<'_>) -> Result<Group> {
        self.save(actor, Some(reference), edit).await
    }

    async fn save(&self, actor: &InPerson, reference: Option<&str>, edit: GroupEdit<'_>) -> Result<Group> {
        let (mut change, had_admin) = self.begin(actor).await?;
        let before = match reference {
            Some(reference) => Some(find_group(&mut change.tx, reference).await?),
            None => None,
        };
        if edit.makes_admins == Some(true) || before.as_ref().is_some_and(|group| group.makes_admins) {
            actor.require_fresh()?;
        }
        let group = save_group(&mut change, actor, before, edit).await?;
        if let Some(provider_id) = &group.provider_id {
            claims::follow_all(&mut change, actor, provider_id).await?;
        }
        finish(change, actor, had_admin).await.map(|()| group)
    }

    pub async fn delete(&self, actor: &InPerson, reference: &str) -> Result<Group> {
        let (mut change, had_admin) = self.begin(actor).await?;
        let group = find_group(&mut change.tx, reference).await?;
        delete_group(&mut change, actor, &group).await?;
        finish(change, actor, had_admin).await.map(|()| group)
    }

    /// Turns a group's access at a resource, or the lack of any, into another under a lock.
    pub async fn edit_access(
        &self,
        actor: &InPerson,
        reference: &str,
        resource: &Resource,
        edit: impl FnOnce(Option<Access>) -> Option<Access>,
    ) -> Result<Group> {
        let (mut change, had_admin) = self.begin(actor).await?;
        let group = find_group(&mut change.tx, reference).await?;
        edit_access(&mut change, actor, &group, &resource.id, edit).await?;
        finish(change, actor, had_admin).await.map(|()| group)
    }

    /// Also says whether an admin could sign in.
    async fn begin(&self, actor: &InPerson) -> Result<(Change, bool)> {
        actor.require_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
        Ok((change, had_admin))
    }
}

async fn finish(mut change: Change, actor: &InPerson, had_admin: bool) -> Result<()> {
    // The operator can always make another admin.
    if actor.user().is_some() {
        keep_an_admin(&mut change.tx, had_admin).await?;
    }
    change.wait_out_lease();
    change.commit().await
}

/// Adds a group or changes `before`. The caller then has a provider's groups [follow](claims::follow_all) its claims.
/// Like all that changes groups, it needs an exclusive change.
pub(super) async fn save_group(
    change: &mut Change,
    actor: &Actor,
    before: Option<Group>,
    edit: GroupEdit<'_>,
) -> Result<Group> {
    let mut group = match before.clone() {
        Some(group) => group,
        None => Group {
            id: new_id("grp", change.now)?,
            name: String::new(),
            provider_id: None,
            provider: None,
            claim: None,
            external_id: None,
            makes_admins: false,
            created_at: change.now,
        },
    };
    group.name = group_name(edit.name.unwrap_or(&group.name))?;
    if groups::find(&mut change.tx, &group.name).await?.is_some_and(|other| other.id != group.id) {
        return Err(Error::Conflict(t!("there is already a group named {name:?}", name = group.name)));
    }
    if let Some(source) = edit.source {
        set_source(&mut change.tx, &mut group, source).await?;
    }
    group.makes_admins = edit.makes_admins.unwrap_or(group.makes_admins);
    if group.makes_admins && group.is_by_scim() {
        let message =
            t!("a group from SCIM cannot make admins, or its secret could; use a claim, or choose the members here");
        return Err(Error::invalid("admins", message));
    }
    let event = match &before {
        Some(before) if *before == group => return Ok(group),
        Some(before) => group_event("group.changed", &group).between(audited_values(before), audited_values(&group)),
        None => group_event("group.added", &group).with_all(audited_values(&group)),
    };
    groups::save(&mut change.tx, &group).await?;
    change.record(actor, event)?;
    if group.provider_id.is_some() && before.is_some_and(|before| before.provider_id != group.provider_id) {
        replace_members(change, actor, &group, &[]).await?;
    }
    // A claim's members are settled first, so that nobody is an admin for a moment.
    if group.claim.is_none() {
        members::settle_roles(change, actor).await?;
    }
    Ok(group)
}

async fn set_source(conn: &mut Conn, group: &mut Group, source: Source<'_>) -> Result<()> {
    let (name, claim) = match source {
        Source::Admins => {
            (group.provider_id, group.provider, group.claim, group.external_id) = (None, None, None, None);
            return Ok(());
        }
        Source::Claim { provider, claim } => (provider, Some(claim)),
        Source::Scim { provider } => (provider, None),
    };
    let provider = providers::by_name(conn, &name.trim().to_ascii_lowercase()).await?;
    let missing = || Error::invalid("provider", t!("there is no provider {name:?}", name = text::excerpt(name, 100)));
    let provider = provider.ok_or_else(missing)?;
    group.claim = claim.map(|claim| claims::typed(provider.kind, claim)).transpose().map_err(at("claim"))?;
    (group.provider_id, group.provider) = (Some(provider.id), Some(provider.name));
    Ok(())
}

pub(super) async fn delete_group(change: &mut Change, actor: &Actor, group: &Group) -> Result<()> {
    let approves_at = groups::approves_at(&mut change.tx, &group.id).await?.join(", ");
    if !approves_at.is_empty() {
        let message = t!(
            "{name} approves the calls at {approves_at}; first name other approvers there, or none",
            name = group.name,
            approves_at
        );
        return Err(Error::Conflict(message));
    }
    let members = members::evict_all(change, group).await?;
    groups::delete(&mut change.tx, &group.id).await?;
    change.record(actor, group_event("group.deleted", group).with("members", members))?;
    members::settle_roles(change, actor).await
}

pub(super) async fn edit_access(
    change: &mut Change,
    actor: &Actor,
    group: &Group,
    resource_id: &str,
    edit: impl FnOnce(Option<Access>) -> Option<Access>,
) -> Result<()> {
    let stored = groups::access_of(&mut change.tx, &group.id).await?.into_iter();
    let stored = stored.filter(|given| given.resource_id == resource_id).map(|given| given.access.0).next();
    let access = edit(stored.clone());
    if access == stored {
        return Ok(());
    }
    groups::set_access(&mut change.tx, &group.id, resource_id, access.as_ref()).await?;
    members::evict_all(change, group).await?;
    let event = group_event("group.access_changed", group).resource(resource_id);
    change.record(actor, event.access(stored.as_ref(), access.as_ref()))
}

pub(super) async fn find_group(conn: &mut Conn, reference: &str) -> Result<Group> {
    let found = groups::find(conn, reference).await?;
    found.ok_or_else(|| Error::NotFound(t!("there is no group {name:?}", name = text::excerpt(reference, MAX_NAME))))
}

pub(super) async fn approvers_name(conn: &mut Conn, group_id: Option<&str>) -> Result<Option<String>> {
    let Some(id) = group_id else {
        return Ok(None);
    };
    Ok(Some(groups::find(conn, id).await?.map_or_else(|| id.to_owned(), |group| group.name)))
}

fn group_name(typed: &str) -> Result<String> {
    let name = text::label(typed, t!("a group's name"), MAX_NAME).map_err(at("name"))?;
    // Commands take an id for a name, and `none` for no group.
    if users::fold(&name).starts_with("grp_") || name.eq_ignore_ascii_case("none") {
        return Err(Error::invalid("name", t!("a group's name must not be none, or begin with grp_")));
    }
    Ok(name)
}

fn group_event(name: &'static str, group: &Group) -> Event {
    Event::new(name).with("id", &group.id).with("group", &group.name)
}

fn audited_values(group: &Group) -> Value {
    json!({ "name": group.name, "provider": group.provider, "claim": group.claim, "admins": group.makes_admins })
}
