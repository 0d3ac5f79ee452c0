//! A file's groups, their members, and who may do what.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::export::access_entry;
use super::run::{Run, folded};
use crate::error::{Error, Result, at};
use crate::policy::arguments::Only;
use crate::policy::config_file::{self as file, Named};
use crate::policy::decision::Access;
use crate::policy::text::quoted;
use crate::service::groups::{self, GroupEdit, Source, claims, find_group};
use crate::service::model::{Group, Resource, Role};
use crate::service::resources::{edit_exception, known_toolsets};
use crate::service::users::{NewUser, insert_user, named_user, store_user, user_event};
use crate::store::{self, users};

/// Each is read once, since a catalog can be large and many groups name it.
type Known = HashMap<String, Resource>;

impl Run<'_> {
    /// Without their members and access, so that a resource can name its approvers.
    pub async fn groups(&mut self) -> Result<()> {
        let mut provider_ids = BTreeSet::new();
        for (name, entry) in &self.source.file.groups {
            let path = ["groups", name.as_str()];
            if entry.provider.is_some() && !entry.members.is_empty() {
                return Err(self.fault(&["groups", name, "members"], t!("its provider decides who is in this group")));
            }
            let source = Source::of(entry.provider.as_deref(), entry.claim.as_deref()).map_err(self.at(&path))?;
            let edit = GroupEdit { name: Some(name), source: Some(source), makes_admins: Some(entry.admins) };
            let before = store::groups::find(&mut self.change.tx, name).await?;
            provider_ids.extend(
                groups::save_group(self.change, self.actor, before, edit).await.map_err(self.at(&path))?.provider_id,
            );
        }
        for id in provider_ids {
            claims::follow_all(self.change, self.actor, &id).await?;
        }
        Ok(())
    }

    pub async fn users(&mut self) -> Result<()> {
        let mut known = Known::new();
        for (name, entry) in &self.source.file.users {
            self.user(name, entry, &mut known).await.map_err(self.at(&["users", name]))?;
        }
        let wanted = folded(&self.source.file.users);
        for name in self.before.file.users.keys() {
            if !wanted.contains(&users::fold(name)) && users::by_login(&mut self.change.tx, name).await?.is_some() {
                self.user(name, &file::User::default(), &mut known).await?;
            }
        }
        Ok(())
    }

    async fn user(&mut self, name: &str, entry: &file::User, known: &mut Known) -> Result<()> {
        let role = self.word(&["users", name, "role"], entry.role.as_ref())?;
        let user = match named_user(&mut self.change.tx, name).await {
            Err(Error::NotFound(_)) => {
                let new = NewUser { name, email: None, role: role.unwrap_or(Role::Member), password: None };
                let mut user = insert_user(self.change, &new, None).await?;
                self.change.record(self.actor, user_event("user.added", &user).with("role", user.role))?;
                let remedy = if entry.disabled {
                    user.disabled = true;
                    store_user(self.change, &user).await?;
                    self.change.record(self.actor, user_event("user.disabled", &user))?;
                    ", and disabled"
                } else if user.role == Role::Service {
                    ""
                } else {
                    ", and needs a link from `valetkey user reset` to sign in"
                };
                self.applied.changes.push(format!(
                    "+ the user {} is new, as {}{remedy}",
                    quoted(&user.name),
                    user.role.as_str()
                ));
                user
            }
            found => found?,
        };
        if role.is_some_and(|role| role != if user.admin_by_group { Role::Member } else { user.role }) {
            self.applied.notes.push(t!(
                "{name} keeps the role {role}; `valetkey user role` changes it.",
                name = quoted(&user.name),
                role = user.role.as_str()
            ));
        }
        let stored = users::access_exceptions(&mut self.change.tx, &user.id).await?;
        let stored = stored.into_iter().map(|(id, access)| (id, access.0)).collect();
        for (resource, access) in self.access_changes(["users", name], &entry.access, stored, known).await? {
            let path = ["users", name, "access", &resource];
            if let Some(resource) = known.get(&users::fold(&resource)) {
                edit_exception(self.change, self.actor, &user, resource, |_| Ok(access))
                    .await
                    .map_err(self.at(&path))?;
            }
        }
        Ok(())
    }

    /// A provider's SCIM client makes and removes its own groups, so pruning takes only their access.
    pub async fn members_and_access(&mut self) -> Result<()> {
        let (wanted, mut known) = (folded(&self.source.file.groups), Known::new());
        for (name, entry) in &self.source.file.groups {
            let group = find_group(&mut self.change.tx, name).await?;
            if group.provider.is_none() {
                self.members(name, &group, &entry.members).await.map_err(self.at(&["groups", name, "members"]))?;
            }
            self.group_access(name, &group, &entry.access, &mut known).await?;
        }
        let providers = folded(&self.source.file.providers);
        for listed in store::groups::list(&mut self.change.tx, None, None, i64::MAX).await? {
            let (group, path) = (&listed.group, ["groups", listed.group.name.as_str()]);
            if wanted.contains(&users::fold(&group.name)) {
                continue;
            }
            if group.is_by_scim() && group.provider.as_ref().is_some_and(|name| providers.contains(name)) {
                self.group_access(&group.name, group, &Named::new(), &mut known).await?;
            } else if self.prunes(&path) {
                groups::delete_group(self.change, self.actor, group).await.map_err(self.at(&path))?;
            }
        }
        Ok(())
    }

    async fn members(&mut self, name: &str, group: &Group, wanted: &[String]) -> Result<()> {
        let stored = store::groups::members(&mut self.change.tx, &group.id, None, i64::MAX).await?;
        let by_name: HashMap<_, _> = stored.iter().map(|member| (users::fold(&member.name), &member.id)).collect();
        let mut ids = HashSet::new();
        for member in wanted {
            ids.insert(match by_name.get(&users::fold(member)) {
                Some(id) => (*id).clone(),
                None => named_user(&mut self.change.tx, member).await?.id,
            });
        }
        for member in &stored {
            if !ids.contains(&member.id) && !self.prunes(&["groups", name, "members", &member.name]) {
                ids.insert(member.id.clone());
            }
        }
        let ids: Vec<_> = ids.iter().map(String::as_str).collect();
        groups::replace_members(self.change, self.actor, group, &ids).await
    }

    async fn group_access(
        &mut self,
        name: &str,
        group: &Group,
        wanted: &Named<file::Access>,
        known: &mut Known,
    ) -> Result<()> {
        if let Some((resource, _)) = wanted.iter().find(|(_, access)| !access.only.is_empty()) {
            return Err(
                self.fault(&["groups", name, "access", resource], t!("only a user's exception can have `only`"))
            );
        }
        let stored = store::groups::access_of(&mut self.change.tx, &group.id).await?;
        let stored = stored.into_iter().map(|given| (given.resource_id, given.access.0)).collect();
        for (resource, access) in self.access_changes(["groups", name], wanted, stored, known).await? {
            if let Some(resource) = known.get(&users::fold(&resource)) {
                groups::edit_access(self.change, self.actor, group, &resource.id, |_| access).await?;
            }
        }
        Ok(())
    }

    /// By the resource's name, which is then `known`. `stored` is by its id.
    async fn access_changes(
        &mut self,
        [section, name]: [&str; 2],
        wanted: &Named<file::Access>,
        mut stored: HashMap<String, Access>,
        known: &mut Known,
    ) -> Result<Vec<(String, Option<Access>)>> {
        if known.is_empty() {
            let rows = store::resources::all(&mut self.change.tx).await?;
            known.extend(rows.into_iter().map(|row| (row.name.clone(), Resource::from_row(row, Vec::new(), ""))));
        }
        let mut changes = Vec::new();
        for (resource_name, entry) in wanted {
            let path = [section, name, "access", resource_name];
            let resource = known
                .get(&users::fold(resource_name))
                .ok_or_else(|| self.fault(&path, t!("there is no such resource")))?;
            let old = stored.remove(&resource.id);
            // Before it is checked: a toolset that the catalog has lost since must not stop an export from applying.
            if old.as_ref().is_some_and(|old| access_entry(old) == *entry) {
                continue;
            }
            let level = Some(&entry.level).filter(|word| !word.trim().eq_ignore_ascii_case("none"));
            let access = Access {
                toolsets: known_toolsets(entry.toolsets.as_deref(), resource).map_err(self.at(&path))?,
                only: Only::parse(entry.only.iter().map(String::as_str)).map_err(at("only")).map_err(self.at(&path))?,
                ..Access::up_to(self.word(&path, level)?)
            };
            changes.extend((old.as_ref() != Some(&access)).then(|| (resource_name.clone(), Some(access))));
        }
        let left_out: BTreeSet<_> =
            known.values().filter(|it| stored.contains_key(&it.id)).map(|it| it.name.clone()).collect();
        changes.extend(
            left_out
                .into_iter()
                .filter(|resource| self.prunes(&[section, name, "access", resource]))
                .map(|it| (it, None)),
        );
        Ok(changes)
    }
}
