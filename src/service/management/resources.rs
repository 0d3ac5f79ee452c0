//! Listing and showing resources.

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, Pager};
use super::{About, Management, Operation};
use crate::error::Result;
use crate::policy::catalog::{Action, Catalog};
use crate::policy::decision::Access;
use crate::policy::scope::Level;
use crate::policy::time::Time;
use crate::policy::toolsets::Toolsets;
use crate::service::cache::View;
use crate::service::model::{Actor, ConnectionKind, Resource, no_such_resource};

const TOOLSET: &str = "resources";

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListResources {
    /// The next_cursor of the answer before
    pub cursor: Option<String>,
}

#[derive(Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowResource {
    /// The resource's name or URI
    pub name: String,
    /// The next_cursor of the answer before, for further actions
    #[arg(skip)]
    pub cursor: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ResourceRecord {
    pub name: String,
    /// What clients connect to, and the audience of its tokens.
    pub uri: String,
    /// Its id: the resource_id of audit events, and its name at the check API.
    pub client_id: String,
    /// Only the operator learns the way round the gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub upstream: Option<String>,
    /// For an admin, how the server behind the gateway is doing: up, down, unconnected or unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upstream_state: Option<String>,
    /// What each user gives the server on the page /connections.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub diagnosis: Diagnosis,
    /// The most that a user without an exception may do: none, read or create.
    pub default_access: String,
    pub algorithm: String,
    /// Calls a minute for each credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    pub paused: bool,
    /// Whether the record of calls has the arguments of its create calls.
    #[serde(default)]
    pub record_arguments: bool,
    /// Whether it takes only tokens that are bound to a key with DPoP.
    #[serde(default)]
    pub require_dpop: bool,
    /// How many its catalog lists.
    pub actions: usize,
}

/// Only for the operator, since it can hold addresses and other users' data.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Diagnosis {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error_at: Option<Time>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stderr: Vec<String>,
    /// The names of a command's variables.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confined: Option<bool>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ResourceDetails {
    #[serde(flatten)]
    pub resource: ResourceRecord,
    #[serde(flatten)]
    pub page: Page<ActionRecord>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ActionRecord {
    pub name: String,
    /// The method and path of the HTTP requests that call it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route: Option<String>,
    pub level: Level,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolset: Option<String>,
    /// A scope that a caller needs besides the level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// Calls a minute for each credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub price: Option<i64>,
    /// Whether a person must approve each call.
    pub approval: bool,
    pub disabled: bool,
    /// It is new at the server, and neither listed nor run until an admin has reviewed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// The blocklist's entry, if no key or token can ever call it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
    /// The limits on its arguments, and its cases.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
}

impl Operation for ListResources {
    const ABOUT: About = About {
        name: "list_resources",
        title: "List resources",
        description: "List the protected MCP servers and APIs by name, apart from the built-in one, valetkey. A \
                      member sees those to which they have access.",
        level: Level::Read,
        toolset: TOOLSET,
        path: "/v1/resources",
        admins_only: false,
    };
    type Output = Page<ResourceRecord>;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let pager = Pager::new::<Self>(actor, self.cursor.as_deref())?;
        let view = management.cache.view().await?;
        let mut records = Vec::new();
        for resource in view.resources.iter().filter(|resource| Some(resource.name.as_str()) > pager.after()) {
            if visible_toolsets(&view, actor, resource).await?.is_some() {
                let mut record = management.resource_record(resource, actor).await?;
                record.diagnosis.stderr.clear();
                records.push(record);
            }
        }
        records.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(pager.fill(records, |record| &record.name))
    }
}

impl Operation for ShowResource {
    const ABOUT: About = About {
        name: "show_resource",
        title: "Show a resource",
        description: "Show one resource. The records are its actions (tools) by name, each with the level that it \
                      needs, its price, and whether it is disabled or blocked.",
        level: Level::Read,
        toolset: TOOLSET,
        path: "/v1/resources/{name}",
        admins_only: false,
    };
    type Output = ResourceDetails;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let view = management.cache.view().await?;
        let found = view.resources.find(&self.name)?;
        let toolsets = visible_toolsets(&view, actor, found).await?.ok_or_else(|| no_such_resource(&self.name))?;
        let resource = management.resource_record(found, actor).await?;
        let pager = Pager::new::<Self>(actor, self.cursor.as_deref())?.beside(&resource);
        let after = pager.after().map(str::to_owned);
        let actions = found.catalog.actions.iter();
        let actions = actions
            .filter(|(name, action)| Some(*name) > after.as_ref() && toolsets.holds(action.toolset.as_deref()))
            .map(|(name, action)| ActionRecord::of(&found.catalog, name, action));
        Ok(ResourceDetails { resource, page: pager.fill(actions, |action| &action.name) })
    }
}

/// `None` if the resource is hidden from the actor.
async fn visible_toolsets(view: &View<'_>, actor: &Actor, resource: &Resource) -> Result<Option<Toolsets>> {
    let Some(member) = actor.limited_to()? else {
        return Ok(Some(Toolsets::All));
    };
    let access = view.owner(member).await?.map(|owner| owner.access(resource));
    Ok(access.and_then(|Access { level, toolsets, .. }| level.map(|_| toolsets)))
}

impl Management {
    /// With its upstream's health.
    pub async fn resource_record(&self, resource: &Resource, viewer: &Actor) -> Result<ResourceRecord> {
        let mut record = ResourceRecord::of(resource);
        let health = self.reports.upstream_health(viewer, resource).await?;
        record.upstream_state = health.as_ref().map(|health| health.state.as_str().to_owned());
        if let Some(health) = health.filter(|_| !viewer.is_bearer()) {
            let command = self.resources.command(resource)?;
            record.upstream = self.resources.shown_upstream(resource)?;
            record.diagnosis = Diagnosis {
                last_error: health.last_error,
                last_error_at: health.failed_at,
                stderr: health.stderr,
                confined: command.as_ref().map(|command| !command.is_unconfined),
                variables: command.into_iter().flat_map(|command| command.variables.into_keys()).collect(),
            };
        }
        Ok(record)
    }
}

impl ResourceRecord {
    fn of(resource: &Resource) -> Self {
        Self {
            name: resource.name.clone(),
            uri: resource.uri.clone(),
            client_id: resource.id.clone(),
            upstream: None,
            upstream_state: None,
            connection: resource.connection_kind.as_ref().map(ConnectionKind::describe),
            diagnosis: Diagnosis::default(),
            default_access: resource.default_access.map_or("none", Level::as_str).to_owned(),
            algorithm: resource.algorithm.as_str().to_owned(),
            rate: resource.rate,
            paused: resource.paused,
            record_arguments: resource.records_arguments,
            require_dpop: resource.requires_dpop,
            actions: resource.catalog.actions.len(),
        }
    }
}

impl ActionRecord {
    pub fn of(catalog: &Catalog, name: &str, action: &Action) -> Self {
        Self {
            name: name.to_owned(),
            route: action.route.as_ref().map(ToString::to_string),
            level: action.level,
            toolset: action.toolset.clone(),
            scope: action.scope.clone(),
            rate: action.rate,
            price: action.price,
            approval: action.approval,
            disabled: action.disabled,
            withheld: catalog.withholds(action),
            rules: action.rules_in_words(),
            blocked: catalog.blocked(name).map(|entry| entry.id().to_owned()),
        }
    }
}
