//! The one decision behind every entry point.
//!
//! [`admit`] settles whether a credential counts at a resource. Only what it returns can be asked
//! about an action, so the order of the checks cannot be changed by a caller.

use serde::{Deserialize, Serialize};

use super::blocklist::Blocked;
use super::catalog::{Action, Catalog, MAX_ACTION_NAME, Source, UnknownActions, uris};
use super::scope::{Level, Scope};
use super::time::Time;
use super::toolsets::Toolsets;

/// The most that a user may do at a resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Access {
    /// `None` is no access at all.
    pub level: Option<Level>,
    pub toolsets: Toolsets,
}

/// What a credential was given, or what is left of that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority {
    pub scope: Scope,
    pub toolsets: Toolsets,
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
    pub catalog: &'a Catalog,
    pub owner_disabled: bool,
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
    rate: Option<u32>,
    price: Option<i64>,
    approval: bool,
}

impl Permit {
    pub fn level(&self) -> Level {
        self.level
    }

    /// Calls a minute of this action, for each credential.
    pub fn rate(&self) -> Option<u32> {
        self.rate
    }

    pub fn price(&self) -> Option<i64> {
        self.price
    }

    pub fn needs_approval(&self) -> bool {
        self.approval
    }

    /// Whether the call must pass the steps of spending and approval.
    pub fn is_paid(&self) -> bool {
        self.price.is_some() || self.approval
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("This is not a key or access token that valetkey issued. Ask the user for a valid one.")]
    InvalidCredential,
    #[error("This credential has expired. Refresh the token, or ask the user for a new key.")]
    Expired,
    #[error("This credential was revoked. Do not retry; ask the user to connect again.")]
    Revoked,
    #[error("This credential was made for another resource and does not work here.")]
    WrongAudience,
    #[error("An administrator has paused this resource. Do not retry; tell the user.")]
    ResourcePaused,
    #[error(
        "This credential is on hold, because the service was restored from a backup. Keep it, and tell the user; \
         the operator decides with `valetkey held`."
    )]
    Held,
    #[error("The owner of this credential is disabled. Do not retry; tell the user.")]
    OwnerDisabled,
    #[error("The owner of this credential has no access to this resource. An administrator can grant it.")]
    NoAccess,
    #[error(
        "No key or token can ever {} ({}). Do not retry; the user has to do this in person.",
        .0.deed(), .0.id()
    )]
    Blocked(Blocked),
    #[error("This action is not in the resource's catalog. Do not retry; an administrator can add it.")]
    UnknownAction,
    #[error(
        "The server has not listed a tool of this name, and no tool runs before it has been classified. Nothing \
         was done. List the tools again; if it is not among them, an administrator can add it to the catalog."
    )]
    Unclassified,
    #[error(
        "The server's tools could not be read: it {0}. No tool runs before it has been classified, so nothing \
         was done. Try again later, or tell the user."
    )]
    ToolsUnread(String),
    #[error("There is no action of this name. Nothing was done. Did you mean {0:?}?")]
    Misspelt(String),
    #[error("An administrator has disabled this action. Do not retry; tell the user.")]
    DisabledAction,
    #[error(
        "This action needs the scope \"{needed}\" and the credential has \"{held}\". Do not retry with it; \
         ask the user for one that has that scope."
    )]
    InsufficientScope { held: Scope, needed: Scope },
    #[error(
        "This action is outside the toolsets of this credential ({0}). Do not retry with it; \
         ask the user for one that includes the action."
    )]
    OutsideToolsets(Toolsets),
    #[error(
        "This action needs the scope \"{needed}\", and the owner of this credential may only read at this \
         resource. No other key or token of theirs can do it. Do not retry; an administrator can raise their access."
    )]
    AboveOwnersAccess { needed: Scope },
    #[error(
        "This action is outside the toolsets that the owner of this credential may use ({0}). No other key or \
         token of theirs can do it. Do not retry; an administrator can widen their access."
    )]
    OutsideOwnersToolsets(Toolsets),
    #[error(
        "This server needs the user's own account, and has none that it accepts for this. Nothing was done. Give the \
         user this link, and when they have connected, list the tools and try again: {0}"
    )]
    ConnectionRequired(String),
    #[error("The limit of {limit} calls a minute is used up. Retry in {retry_after} seconds.")]
    RateLimited { limit: u32, retry_after: u64 },
    #[error(
        "This call costs {total}, and the most for one call is {max}. Nothing was charged. Do not retry; \
         choose something cheaper or tell the user."
    )]
    OverMaxPrice { total: i64, max: i64 },
    #[error(
        "This call costs {total}, and {remaining} is left of the budget. Nothing was charged. Do not retry; \
         tell the user."
    )]
    OverBudget { total: i64, remaining: i64 },
    #[error(
        "This call needs the user's approval. Nothing was done or charged. Give the user the approval link, and \
         when they have approved, repeat exactly the same call."
    )]
    ApprovalRequired,
    #[error("The user denied this call. Nothing was done or charged. Do not retry.")]
    ApprovalDenied,
    #[error(
        "{limit} calls of this credential are waiting for approval. Ask the user to answer those, or retry in \
         {retry_after} seconds."
    )]
    TooManyApprovals { limit: usize, retry_after: u64 },
}

impl Denial {
    /// The `reason` of the check API.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::InvalidCredential => "invalid_credential",
            Self::Expired => "expired",
            Self::Revoked => "revoked",
            Self::WrongAudience => "wrong_audience",
            Self::ResourcePaused | Self::Held | Self::OwnerDisabled | Self::NoAccess => "no_access",
            Self::Blocked(_) => "blocked_action",
            Self::UnknownAction | Self::Unclassified | Self::ToolsUnread(_) | Self::Misspelt(_) => "unknown_action",
            Self::DisabledAction => "disabled_action",
            Self::InsufficientScope { .. } | Self::AboveOwnersAccess { .. } => "insufficient_scope",
            Self::OutsideToolsets(_) | Self::OutsideOwnersToolsets(_) => "outside_toolsets",
            Self::RateLimited { .. } | Self::TooManyApprovals { .. } => "rate_limited",
            Self::ConnectionRequired(_) => "connection_required",
            Self::OverMaxPrice { .. } => "over_max_price",
            Self::OverBudget { .. } => "over_budget",
            Self::ApprovalRequired => "approval_required",
            Self::ApprovalDenied => "approval_denied",
        }
    }

    /// In seconds, if waiting would help.
    pub fn retry_after(&self) -> Option<u64> {
        match self {
            Self::RateLimited { retry_after, .. } | Self::TooManyApprovals { retry_after, .. } => Some(*retry_after),
            _ => None,
        }
    }
}

/// Credential live, audience, owner's access, no hold.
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
    if facts.resource_paused {
        return Err(Denial::ResourcePaused);
    }
    if facts.owner_disabled {
        return Err(Denial::OwnerDisabled);
    }
    let admitted = Admitted::within(facts.given, facts.owner_access, facts.catalog).ok_or(Denial::NoAccess)?;
    let missing_connection = facts.missing_connection.map(str::to_owned);
    if facts.held { Err(Denial::Held) } else { Ok(Admitted { missing_connection, ..admitted }) }
}

impl Admitted {
    fn within(given: &Authority, access: &Access, catalog: &Catalog) -> Option<Self> {
        let ceiling = access.level?;
        let authority = Authority {
            scope: catalog.clamp(&given.scope, ceiling),
            toolsets: given.toolsets.intersection(&access.toolsets),
        };
        Some(Self { authority, ceiling, owners_toolsets: access.toolsets.clone(), missing_connection: None })
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// The same credential, used for less than it could do.
    pub fn narrowed(&self, level: Level, toolsets: &Toolsets, catalog: &Catalog) -> Self {
        let Authority { scope, toolsets: held } = &self.authority;
        let authority = Authority { scope: catalog.clamp(scope, level), toolsets: held.intersection(toolsets) };
        Self { authority, ..self.clone() }
    }

    /// Blocklist, action known, level and scope, toolset. `cost` replaces the catalog's price.
    pub fn permit(&self, catalog: &Catalog, name: &str, cost: Option<i64>) -> Result<Permit, Denial> {
        static UNLISTED: Action = Action::at(Level::Create);

        // Reading a name takes time, which its sender must not choose.
        if name.len() > MAX_ACTION_NAME {
            return Err(Denial::UnknownAction);
        }
        let listed = catalog.actions.get(name);
        if let Some(entry) = if listed.is_some() { catalog.actions.blocked(name) } else { Blocked::by_name(name) } {
            return Err(Denial::Blocked(entry));
        }
        let action = match (listed, catalog.unknown_actions) {
            (Some(action), _) => action,
            // A server that ignores case would run `Delete_File` as `delete_file`, without that entry's limits.
            (None, UnknownActions::Create) => match catalog.actions.lookalike(name) {
                Some(listed) => {
                    return Err(catalog
                        .actions
                        .blocked(listed)
                        .map_or(Denial::Misspelt(listed.into()), Denial::Blocked));
                }
                // Behind the gateway the tool's hints are to be had, and may call for approval.
                None => match &catalog.source {
                    Source::Admins => &UNLISTED,
                    Source::Upstream => return Err(Denial::Unclassified),
                    Source::UnreadUpstream(fault) => return Err(Denial::ToolsUnread(fault.clone())),
                },
            },
            (None, UnknownActions::Deny) => return Err(Denial::UnknownAction),
        };
        if action.disabled {
            return Err(Denial::DisabledAction);
        }
        let price = cost.or(action.price).filter(|amount| *amount > 0);
        let level = if price.is_some() { Level::Create } else { action.level };
        let declared = action.scope.as_ref().and_then(|scope| catalog.scopes.get(scope));
        self.require(Scope {
            level: declared.map_or(level, |declared| level.max(declared.level)),
            extras: action.scope.iter().cloned().collect(),
        })?;
        self.require_toolset(action.toolset.as_deref())?;
        Ok(Permit { level, rate: action.rate, price, approval: action.approval })
    }

    /// Reading, watching or being shown an MCP resource, or a template of them.
    pub fn permit_resource(&self, catalog: &Catalog, uri: &str) -> Result<Permit, Denial> {
        require_enabled(catalog, "resources/read")?;
        let shows_it = |(name, action): (&String, &Action)| {
            action.page.as_deref() == Some(uri) && self.permit(catalog, name, None).is_ok()
        };
        let is_own_page = || uri.starts_with("ui://") && catalog.actions.iter().any(shows_it);
        if self.authority.toolsets != Toolsets::All && !is_own_page() {
            let toolsets = uris::toolsets_of(&catalog.resources, uri);
            self.require_toolset(toolsets.first().copied())?;
            toolsets.into_iter().try_for_each(|toolset| self.require_toolset(Some(toolset)))?;
        }
        self.permit_level(Level::Read)
    }

    /// Getting or being shown an MCP prompt.
    pub fn permit_prompt(&self, catalog: &Catalog, name: &str) -> Result<Permit, Denial> {
        require_enabled(catalog, "prompts/get")?;
        self.require_toolset(catalog.prompts.get(name).map(|member| member.toolset.as_str()))?;
        self.permit_level(Level::Read)
    }

    /// The last of the pure rules, so that nobody is sent to connect for what they could not do anyway. But the tools
    /// may be unknown only because nobody has connected.
    pub fn require_connection(&self, decided: Result<Permit, Denial>) -> Result<Permit, Denial> {
        match (&self.missing_connection, decided) {
            (Some(link), Ok(_) | Err(Denial::UnknownAction | Denial::Unclassified | Denial::ToolsUnread(_))) => {
                Err(Denial::ConnectionRequired(link.clone()))
            }
            (_, decided) => decided,
        }
    }

    /// For a request that needs only a live credential.
    pub fn permit_use(&self) -> Permit {
        Permit { level: Level::Read, rate: None, price: None, approval: false }
    }

    /// For a request that has a level and is about nothing in the catalog.
    pub fn permit_level(&self, level: Level) -> Result<Permit, Denial> {
        self.require(level.into())?;
        Ok(Permit { level, ..self.permit_use() })
    }

    fn require(&self, needed: Scope) -> Result<(), Denial> {
        if self.authority.scope.includes(&needed) {
            Ok(())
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

/// No new entry may be named after a method, but one that is stored and shown as disabled holds.
fn require_enabled(catalog: &Catalog, method: &str) -> Result<(), Denial> {
    match catalog.actions.get(method) {
        Some(Action { blocked: Some(entry), .. }) => Err(Denial::Blocked(*entry)),
        Some(Action { disabled: true, .. }) => Err(Denial::DisabledAction),
        _ => Ok(()),
    }
}

/// The catalog's actions that a credential would be allowed, for showing before it is made.
pub fn preview<'a>(given: &Authority, access: &Access, catalog: &'a Catalog) -> Vec<&'a str> {
    let Some(admitted) = Admitted::within(given, access, catalog) else {
        return Vec::new();
    };
    let names = catalog.actions.keys().map(String::as_str);
    names.filter(|name| admitted.permit(catalog, name, None).is_ok()).collect()
}

#[cfg(test)]
mod tests;
