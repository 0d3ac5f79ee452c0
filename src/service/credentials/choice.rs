//! What a person chooses for a key or a grant, and the terms that come of it.

use crate::error::{Error, Result};
use crate::policy::limits::Limits;
use crate::policy::scope::{Level, Scope};
use crate::service::cache::Owner;
use crate::service::model::{Resource, Terms};
use crate::service::resources::{check_only, known_toolsets};

/// What a person chose for a key or a grant.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub level: Level,
    /// Of the resource's own scopes.
    pub extra_scopes: Vec<String>,
    /// `None` is all toolsets.
    pub toolsets: Option<Vec<String>>,
    pub limits: Limits,
}

impl Choice {
    /// Refuses more than the owner may do, and names that the resource does not have.
    pub(in crate::service) fn terms(&self, owner: &Owner, resource: &Resource) -> Result<Terms> {
        let (user, place) = (&owner.user.name, &resource.name);
        if owner.user.disabled {
            return Err(Error::Forbidden(t!("{user} is disabled", user)));
        }
        let access = owner.access(resource);
        let ceiling =
            access.level.ok_or_else(|| Error::Forbidden(t!("{user} has no access to {place}", user, place)))?;
        if self.level > ceiling {
            return Err(Error::invalid("level", t!("{user} may only read at {place}", user, place)));
        }
        let scope = Scope { level: self.level, extras: self.extra_scopes.iter().cloned().collect() };
        if let Some(extra) = scope.extras.difference(&resource.catalog.full_scope(self.level).extras).next() {
            return Err(Error::invalid(
                "scope",
                t!("{place} declares no scope {extra:?} at the level {level}", place, extra, level = self.level),
            ));
        }
        let toolsets = known_toolsets(self.toolsets.as_deref(), resource)?;
        if let Some(barred) = toolsets.names().iter().flatten().find(|name| !access.toolsets.holds(Some(name))) {
            return Err(Error::invalid(
                "toolsets",
                t!("{user} may not use the toolset {barred} at {place}", user, barred, place),
            ));
        }
        self.limits.validate().map_err(|(field, message)| Error::invalid(field, message))?;
        check_only(&self.limits.only, resource)?;
        if self.limits.only.intersection(&access.only).unmet_by(|_| true).is_some() {
            return Err(Error::invalid(
                "only",
                t!("{user} may work at {place} only where {only}", user, place, only = access.only),
            ));
        }
        Ok(Terms { resource_id: resource.id.clone(), scope, toolsets, limits: self.limits.clone() })
    }
}
