//! Who is in a group, and who is an admin for it.

use std::collections::HashSet;

use serde_json::json;

use super::{Groups, find_group, finish, group_event};
use crate::error::{Error, Result};
use crate::service::change::Change;
use crate::service::model::{Actor, Event, Group, InPerson, Role};
use crate::service::users::named_user;
use crate::store::changes::Subject;
use crate::store::{groups, links};

impl Groups {
    /// Takes users by name or id. Adding a member again is no error.
    pub async fn add_members(&self, actor: &InPerson, group: &str, users: &[&str]) -> Result<Group> {
        self.edit_members(actor, group, users, true).await
    }

    /// Once this returns, their keys and grants have lost what the group gave.
    pub async fn remove_members(&self, actor: &InPerson, group: &str, users: &[&str]) -> Result<Group> {
        self.edit_members(actor, group, users, false).await
    }

    async fn edit_members(&self, actor: &InPerson, group: &str, users: &[&str], adds: bool) -> Result<Group> {
        let (mut change, had_admin) = self.begin(actor).await?;
        let group = find_group(&mut change.tx, group).await?;
        if let Some(provider) = &group.provider {
            let message =
                t!("the provider {provider} decides who is in {name}; change that there", provider, name = group.name);
            return Err(Error::invalid("user", message));
        }
        if group.makes_admins {
            actor.require_fresh()?;
        }
        let mut ids = Vec::new();
        for user in users {
            ids.push(named_user(&mut change.tx, user).await?.id);
        }
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        if adds {
            add_members(&mut change, actor, &group, &ids).await?;
        } else {
            remove_members(&mut change, actor, &group, &ids).await?;
        }
        finish(change, actor, had_admin).await.map(|()| group)
    }
}

pub(in crate::service) async fn add_members(
    change: &mut Change,
    actor: &Actor,
    group: &Group,
    ids: &[&str],
) -> Result<()> {
    let added = groups::add_members(&mut change.tx, &group.id, ids).await?;
    note(change, actor, group, added, |group| group_event("group.member_added", group)).await
}

pub(in crate::service) async fn remove_members(
    change: &mut Change,
    actor: &Actor,
    group: &Group,
    ids: &[&str],
) -> Result<()> {
    let removed = groups::remove_members(&mut change.tx, &group.id, ids).await?;
    note(change, actor, group, removed, |group| group_event("group.member_removed", group)).await
}

pub(in crate::service) async fn replace_members(
    change: &mut Change,
    actor: &Actor,
    group: &Group,
    ids: &[&str],
) -> Result<()> {
    let stored = groups::member_ids(&mut change.tx, &group.id).await?;
    let (before, after): (HashSet<_>, HashSet<_>) =
        (stored.iter().map(String::as_str).collect(), ids.iter().copied().collect());
    remove_members(change, actor, group, &Vec::from_iter(before.difference(&after).copied())).await?;
    add_members(change, actor, group, &Vec::from_iter(after.difference(&before).copied())).await
}

async fn note(
    change: &mut Change,
    actor: &Actor,
    group: &Group,
    ids: Vec<String>,
    event: fn(&Group) -> Event,
) -> Result<()> {
    let changes_roles = group.makes_admins && !ids.is_empty();
    for id in ids {
        change.record(actor, event(group).user(&id))?;
        change.evict(Subject::User(id));
    }
    if changes_roles { settle_roles(change, actor).await } else { Ok(()) }
}

/// Returns how many members there are.
pub(super) async fn evict_all(change: &mut Change, group: &Group) -> Result<usize> {
    let ids = groups::member_ids(&mut change.tx, &group.id).await?;
    let count = ids.len();
    ids.into_iter().for_each(|id| change.evict(Subject::User(id)));
    Ok(count)
}

/// Somebody who was made an admin by name stays one.
pub(super) async fn settle_roles(change: &mut Change, actor: &Actor) -> Result<()> {
    let (promoted, demoted) = (groups::promote(&mut change.tx).await?, groups::demote(&mut change.tx).await?);
    if !promoted.is_empty() {
        links::delete_for_first_admin(&mut change.tx).await?;
    }
    for (users, from, to) in [(promoted, Role::Member, Role::Admin), (demoted, Role::Admin, Role::Member)] {
        for user in users {
            let event = Event::new("user.role_changed").user(&user.id).with("name", user.name).with("by_group", true);
            change.record(actor, event.between(json!({ "role": from }), json!({ "role": to })))?;
            change.evict(Subject::User(user.id));
        }
    }
    Ok(())
}
