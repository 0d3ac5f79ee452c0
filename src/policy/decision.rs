//! The one decision behind every entry point.
//!
//! [`admit`] settles whether a credential counts at a resource. Only what it returns can be asked
//! about an action, so the order of the checks cannot be changed by a caller.

mod access;
mod actions;
mod denial;
mod dispatchers;
mod members;
mod offers;
mod requests;
mod trace;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use self::access::Access;
pub use self::actions::Request;
pub use self::denial::{Denial, Pause, REASONS};
pub use self::members::{GET_PROMPT, READ_RESOURCE};
pub use self::offers::{argument_limits, preview};
pub use self::trace::{Step, Trace};
use super::arguments::Only;
use super::catalog::Catalog;
use super::scope::{Level, Scope};
use super::time::Time;
use super::toolsets::Toolsets;

/// What a credential was given, or what is left of that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority {
    pub scope: Scope,
    pub toolsets: Toolsets,
    pub only: Only,
    /// The actions to which it has been narrowed.
    pub actions: Option<Arc<BTreeSet<String>>>,
    /// Present if its owner's groups let it create in only some of its toolsets.
    pub creates_in: Option<Toolsets>,
}

impl Authority {
    pub fn of(scope: Scope, toolsets: Toolsets) -> Self {
        Self { scope, toolsets, only: Only::default(), actions: None, creates_in: None }
    }

    /// Whether nothing but its scope limits what it can reach.
    pub fn reaches_all(&self) -> bool {
        self.reads_all() && self.creates_in.is_none()
    }

    fn reads_all(&self) -> bool {
        self.toolsets == Toolsets::All && self.only.is_empty() && self.actions.is_none()
    }

    /// For a server that enforces a scope and a list of toolsets by itself, and cannot be told more.
    pub fn toolsets_at_full_scope(&self) -> &Toolsets {
        self.creates_in.as_ref().unwrap_or(&self.toolsets)
    }

    pub fn holds_action(&self, name: &str) -> bool {
        self.actions.as_ref().is_none_or(|names| names.contains(name))
    }
}

/// Everything that admission depends on. A user's role is not among it.
pub struct Facts<'a> {
    pub revoked: bool,
    /// It came back from a backup, and waits for the operator.
    pub held: bool,
    pub expires_at: Option<Time>,
    /// The resource that the credential was made for.
    pub audience: &'a str,
    pub given: &'a Authority,
    /// The resource that asks.
    pub resource: &'a str,
    pub resource_paused: bool,
    /// The resource requires DPoP, and this is a key or a token that is bound to nothing.
    pub lacks_binding: bool,
    pub catalog: &'a Catalog,
    pub owner_disabled: bool,
    pub owner_pause: Option<Pause>,
    pub owner_access: &'a Access,
    /// Where the owner has yet to connect their own account, if the resource needs that.
    pub missing_connection: Option<&'a str>,
}

/// Proof that a credential is live at a resource, with the authority that it has there now.
#[derive(Clone, Debug)]
pub struct Admitted {
    authority: Authority,
    /// The owner's own limits, which no other credential of theirs would get round.
    ceiling: Level,
    owners_toolsets: Toolsets,
    missing_connection: Option<String>,
}

/// Proof that the pure rules allow a call. The steps with state come after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    level: Level,
    rates: Vec<(String, u32)>,
    price: Option<i64>,
    approvals: BTreeSet<String>,
    rules_out_standing_approval: bool,
    dispatched: Vec<String>,
}

impl Permit {
    pub fn level(&self) -> Level {
        self.level
    }

    /// The calls a minute that a credential may make of an action, for each time that this call runs one with a rate.
    pub fn rates(&self) -> &[(String, u32)] {
        &self.rates
    }

    /// The other actions of the catalog that the call runs.
    pub fn dispatched(&self) -> &[String] {
        &self.dispatched
    }

    pub fn price(&self) -> Option<i64> {
        self.price
    }

    pub fn needs_approval(&self) -> bool {
        !self.approvals.is_empty()
    }

    /// The actions for which a standing approval would do in place of one for this call.
    pub fn standing_approvals(&self) -> Option<&BTreeSet<String>> {
        Some(&self.approvals)
            .filter(|_| self.needs_approval() && self.price.is_none() && !self.rules_out_standing_approval)
    }

    /// Whether the call must pass the steps of spending and approval.
    pub fn is_paid(&self) -> bool {
        self.price.is_some() || self.needs_approval()
    }
}

/// Credential live, audience, binding, owner's access, no hold.
pub fn admit(facts: &Facts<'_>, now: Time) -> Result<Admitted, Denial> {
    if facts.revoked {
        return Err(Denial::Revoked);
    }
    if facts.expires_at.is_some_and(|expiry| now >= expiry) {
        return Err(Denial::Expired);
    }
    if facts.audience != facts.resource {
        return Err(Denial::WrongAudience);
    }
    if facts.lacks_binding {
        return Err(Denial::BindingRequired);
    }
    if facts.resource_paused {
        return Err(Denial::ResourcePaused);
    }
    if facts.owner_disabled {
        return Err(Denial::OwnerDisabled);
    }
    if let Some(pause) = facts.owner_pause {
        return Err(Denial::OwnerPaused(pause));
    }
    let admitted = Admitted::within(facts.given, facts.owner_access, facts.catalog).ok_or(Denial::NoAccess)?;
    let missing_connection = facts.missing_connection.map(str::to_owned);
    if facts.held { Err(Denial::Held) } else { Ok(Admitted { missing_connection, ..admitted }) }
}

impl Admitted {
    fn within(given: &Authority, access: &Access, catalog: &Catalog) -> Option<Self> {
        let ceiling = access.level?;
        let (scope, toolsets) = (catalog.clamp(&given.scope, ceiling), given.toolsets.intersection(&access.toolsets));
        let creates_in = access.creates_in.as_ref().filter(|_| scope.level == Level::Create);
        let authority = Authority {
            creates_in: creates_in.map(|owners| owners.intersection(&toolsets)).filter(|fewer| *fewer != toolsets),
            scope,
            toolsets,
            only: given.only.intersection(&access.only),
            actions: given.actions.clone(),
        };
        Some(Self { authority, ceiling, owners_toolsets: access.toolsets.clone(), missing_connection: None })
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The same credential, used for less than it could do.
    pub fn narrowed(&self, level: Level, toolsets: &Toolsets, catalog: &Catalog) -> Self {
        let mut narrowed = self.clone();
        narrowed.authority.scope = catalog.clamp(&self.authority.scope, level);
        narrowed.authority.toolsets = self.authority.toolsets.intersection(toolsets);
        narrowed.authority.creates_in = self.authority.creates_in.as_ref().map(|owners| owners.intersection(toolsets));
        narrowed
    }

    /// The last of the pure rules, so that nobody is sent to connect for what they could not do anyway. But the tools
    /// may be unknown only because nobody has connected.
    pub fn require_connection(&self, decided: Result<Permit, Denial>) -> Result<Permit, Denial> {
        match (&self.missing_connection, decided.as_ref().map_err(Denial::cause)) {
            (Some(link), Ok(_) | Err(Denial::UnknownAction | Denial::Unclassified | Denial::ToolsUnread(_))) => {
                Err(Denial::ConnectionRequired(link.clone()))
            }
            _ => decided,
        }
    }

    /// For a request that needs only a live credential.
    pub fn permit_use(&self) -> Permit {
        Permit {
            level: Level::Read,
            rates: Vec::new(),
            price: None,
            approvals: BTreeSet::new(),
            rules_out_standing_approval: false,
            dispatched: Vec::new(),
        }
    }

    /// For a request that has a level and is about nothing in the catalog.
    pub fn permit_level(&self, level: Level) -> Result<Permit, Denial> {
        self.require(level.into(), None)?;
        Ok(Permit { level, ..self.permit_use() })
    }

    fn require(&self, needed: Scope, toolset: Option<&str>) -> Result<(), Denial> {
        if self.authority.scope.includes(&needed) {
            match &self.authority.creates_in {
                Some(toolsets) if needed.level == Level::Create && !toolsets.holds(toolset) => {
                    Err(Denial::OwnerCreatesElsewhere(toolsets.clone()))
                }
                _ => Ok(()),
            }
        } else if needed.level > self.ceiling {
            Err(Denial::AboveOwnersAccess { needed })
        } else {
            Err(Denial::InsufficientScope { held: self.authority.scope.clone(), needed })
        }
    }

    fn require_toolset(&self, toolset: Option<&str>) -> Result<(), Denial> {
        if self.authority.toolsets.holds(toolset) {
            Ok(())
        } else if self.owners_toolsets.holds(toolset) {
            Err(Denial::OutsideToolsets(self.authority.toolsets.clone()))
        } else {
            Err(Denial::OutsideOwnersToolsets(self.owners_toolsets.clone()))
        }
    }
}

#[cfg(test)]
mod tests;
