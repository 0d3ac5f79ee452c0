//! What each user may do at a resource, and so what they may give a credential.

use std::sync::Arc;

use super::Resources;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::arguments::Only;
use crate::policy::catalog::Action;
use crate::policy::catalog_file::toolset_name;
use crate::policy::decision::Access;
use crate::policy::toolsets::Toolsets;
use crate::service::change::Change;
use crate::service::model::{
    AccessException, Actor, CredentialFilter, InPerson, Resource, Role, User, no_such_resource,
};
use crate::service::users::user_event;
use crate::store::changes::Subject;
use crate::store::{reports, users};

impl Resources {
    /// By name, id or URI. To a member, one that they have no access to and no key or grant at does not exist.
    pub async fn visible(&self, actor: &Actor, reference: &str) -> Result<Arc<Resource>> {
        let view = self.cache.view().await?;
        let resource = Arc::clone(view.resources.find(reference)?);
        let Some(member) = actor.limited_to()? else {
            return Ok(resource);
        };
        let (user_id, resource_id) = (Some(member.to_owned()), Some(resource.id.clone()));
        let held = CredentialFilter { user_id, resource_id, ..CredentialFilter::default() };
        let is_visible = view.owner(member).await?.is_some_and(|owner| owner.access(&resource).level.is_some())
            || reports::count_credentials(&mut self.db.reader(), &held, None, 1, self.clock.now()).await? > 0;
        is_visible.then_some(resource).ok_or_else(|| no_such_resource(reference))
    }

    /// Returns a user to a resource's default.
    pub async fn reset_access(&self, actor: &InPerson, user: &str, resource: &str) -> Result<()> {
        self.edit_access(actor, user, resource, |_| Ok(None)).await
    }

    pub async fn access_exceptions(&self, actor: &Actor, resource: &Resource) -> Result<Vec<AccessException>> {
        actor.require_admin()?;
        Ok(users::access_exceptions_at(&mut self.db.reader(), &resource.id).await?)
    }

    /// Admins get exceptions at the servers that start closed, and those outlast the role.
    pub async fn access_kept_by(&self, actor: &Actor, user: &User) -> Result<Option<Message>> {
        actor.require_admin()?;
        let view = self.cache.view().await?;
        let Some(owner) = view.owner(&user.id).await?.filter(|_| user.role == Role::Member) else {
            return Ok(None);
        };
        let beyond = view.resources.iter().filter(|resource| owner.access(resource).level > resource.default_access);
        let names: Vec<_> = beyond.map(|resource| resource.name.as_str()).collect();
        Ok((!names.is_empty()).then(|| {
            t!(
                "By an exception or a group, {user} still has more access than other members at: {resources}.",
                user = user.name,
                resources = names.join(", ")
            )
        }))
    }

    /// Turns a user's exception, or the lack of one, into another under a lock, so that two admins lose nothing.
    pub async fn edit_access(
        &self,
        actor: &InPerson,
        user: &str,
        resource: &str,
        edit: impl FnOnce(Option<Access>) -> Result<Option<Access>>,
    ) -> Result<()> {
        actor.require_admin()?;
        let user = self.users.by_name(actor, user).await?;
        let resource = Arc::clone(self.cache.config().await?.resources.find(resource)?);
        let mut change = self.db.exclusive_change().await?;
        edit_exception(&mut change, actor, &user, &resource, edit).await?;
        change.commit().await
    }
}

pub(in crate::service) async fn edit_exception(
    change: &mut Change,
    actor: &Actor,
    user: &User,
    resource: &Resource,
    edit: impl FnOnce(Option<Access>) -> Result<Option<Access>>,
) -> Result<()> {
    let stored = users::access_exceptions(&mut change.tx, &user.id).await?;
    let stored = stored.into_iter().find(|(id, _)| *id == resource.id).map(|(_, access)| access.0);
    let access = edit(stored.clone())?;
    if let Some(Access { only, .. }) = &access
        && stored.as_ref().is_none_or(|stored| stored.only != *only)
    {
        check_only(only, resource)?;
    }
    users::set_access(&mut change.tx, &user.id, &resource.id, access.as_ref()).await?;
    change.evict(Subject::User(user.id.clone()));
    change.record(
        actor,
        user_event("access.changed", user).resource(&resource.id).access(stored.as_ref(), access.as_ref()),
    )
}

/// Refuses a name that no tool is known to take, which is usually a slip that would leave nothing to call.
pub fn check_only(only: &Only, resource: &Resource) -> Result<()> {
    let catalog = &resource.catalog;
    if !catalog.is_pinned && !catalog.has_routes() && !resource.is_built_in() {
        return Ok(());
    }
    let is_known = |action: &Action| action.parameters.is_some() || catalog.has_routes();
    let takes = |name: &str| catalog.actions.values().any(|action| is_known(action) && catalog.takes(action, name));
    only.unmet_by(takes).map_or(Ok(()), |name| {
        Err(Error::invalid(
            "only",
            t!(
                "no tool of {resource} has an argument {name:?} that a value could be tied to",
                resource = resource.name,
                name
            ),
        ))
    })
}

/// `None` is all toolsets.
pub fn known_toolsets(names: Option<&[String]>, resource: &Resource) -> Result<Toolsets> {
    let Some(names) = names else {
        return Ok(Toolsets::All);
    };
    if names.is_empty() {
        return Err(Error::invalid("toolsets", t!("choose at least one toolset")));
    }
    let known = resource.catalog.toolsets();
    let known_name = |name: &String| {
        let name = toolset_name(name).map_err(at("toolsets"))?;
        if known.contains(name.as_str()) {
            return Ok(name);
        }
        let known = Toolsets::Only(known.iter().map(|name| (*name).to_owned()).collect());
        Err(Error::invalid(
            "toolsets",
            t!("{resource} has no toolset {name:?}; it has: {known}", resource = resource.name, name, known),
        ))
    };
    names.iter().map(known_name).collect::<Result<_>>().map(Toolsets::Only)
}
