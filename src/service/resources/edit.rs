//! Changing a resource's settings.

use serde_json::{Value, json};

use super::{
    Algorithm, Command, FIXED_CATALOG, Resources, catalogs, check_audiences_differ, refuse_built_in, resource_uri,
};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::catalog::Catalog;
use crate::policy::scope::Level;
use crate::service::change::Change;
use crate::service::groups::{self, find_group};
use crate::service::model::{Actor, ConnectionKind, Event, InPerson, names_command};
use crate::store::approvals;
use crate::store::changes::Subject;
use crate::store::resources::{self, ResourceRow};
use crate::store::sealed::command_place;

/// Who may use a new resource.
#[derive(Clone, Copy)]
pub enum Opening {
    Admins,
    /// Every user, up to a level. `None` is nobody.
    Everybody(Option<Level>),
}

impl std::str::FromStr for Opening {
    type Err = Message;
    fn from_str(text: &str) -> Result<Self, Message> {
        match text.trim().to_ascii_lowercase().as_str() {
            "admins" | "admin" => Ok(Self::Admins),
            "none" => Ok(Self::Everybody(None)),
            level => level
                .parse()
                .map(|level| Self::Everybody(Some(level)))
                .map_err(|fault| t!("{fault}, or admins or none", fault)),
        }
    }
}

impl ResourceEdit<'_> {
    pub fn opened_to(self, opening: Option<Opening>) -> Self {
        match opening {
            None => self,
            Some(Opening::Admins) => Self { default_access: Some(None), admits_admins: true, ..self },
            Some(Opening::Everybody(level)) => Self { default_access: Some(level), ..self },
        }
    }
}

/// What is `None` stays as it is.
#[derive(Default)]
pub struct ResourceEdit<'a> {
    pub catalog: Option<Catalog>,
    /// For a new resource, `None` leaves it to [`Resources::opens_new_resources`].
    pub default_access: Option<Option<Level>>,
    /// Gives each of today's admins an exception to `create`. Only for a new resource.
    pub admits_admins: bool,
    /// Of a server that validates credentials itself. Keys and grants stay.
    pub uri: Option<&'a str>,
    pub algorithm: Option<Algorithm>,
    pub rate: Option<Option<u32>>,
    pub paused: Option<bool>,
    pub requires_dpop: Option<bool>,
    pub records_arguments: Option<bool>,
    /// The group that approves its calls, by name or id.
    pub approvers: Option<Option<&'a str>>,
    pub upstream: Option<&'a str>,
    /// The upstream's own headers, as `Name: value`, one on each line.
    pub upstream_header: Option<Option<&'a str>>,
    pub command: Option<&'a Command>,
    pub connection_kind: Option<Option<ConnectionKind>>,
    /// Its id at the upstream's authorization server, and its secret.
    pub oauth_client: Option<(&'a str, Option<&'a str>)>,
}

impl Resources {
    pub async fn edit(&self, actor: &InPerson, reference: &str, edit: ResourceEdit<'_>) -> Result<()> {
        actor.require_admin()?;
        self.signing_keys.prepare_first(edit.algorithm).await?;
        let (mut change, mut row) = self.begin_change(actor, reference).await?;
        self.edit_in(&mut change, actor, &mut row, edit).await?;
        change.commit().await
    }

    pub(in crate::service) async fn edit_in(
        &self,
        change: &mut Change,
        actor: &InPerson,
        row: &mut ResourceRow,
        edit: ResourceEdit<'_>,
    ) -> Result<()> {
        let (moves, before) = (edit.uri.is_some(), destination(row));
        self.apply_edit(change, actor, row, edit, Event::new("resource.changed")).await?;
        if destination(row) != before {
            actor.require_fresh()?;
        }
        if moves { check_audiences_differ(&mut change.tx, "uri").await } else { Ok(()) }
    }

    /// Saves the row, and adds what was edited to the event.
    pub(super) async fn apply_edit(
        &self,
        change: &mut Change,
        actor: &Actor,
        row: &mut ResourceRow,
        edit: ResourceEdit<'_>,
        event: Event,
    ) -> Result<()> {
        let (event, before) = (event.resource(&row.id).with("name", &row.name), self.audited_values(row));
        let (event, has_moved) = self.edit_upstream(actor, row, &edit, event)?;
        if edit.command.is_some() || has_moved {
            crate::store::health::set_stderr(&mut change.tx, &row.id, None).await?;
        }
        let mut event = self.edit_connections(change, row, &edit, has_moved, event).await?;
        if let Some(mut catalog) = edit.catalog {
            refuse_built_in(row, "catalog", FIXED_CATALOG)?;
            let before = catalogs::stored_catalog(row);
            catalog.keep_learnt(&before);
            catalogs::validate(&before, &catalog)?;
            let changes = catalogs::changes_in(&before, &catalog);
            event = catalogs::put_catalog(change, actor, row, catalog, &changes, event)?;
        }
        if let Some(uri) = edit.uri {
            if row.uri.is_none() {
                return Err(Error::invalid(
                    "uri",
                    t!("{name} is served here, so its URI follows the issuer", name = row.name),
                ));
            }
            let old = row.uri.replace(resource_uri(uri)?);
            event = event.with("old_uri", old).with("uri", &row.uri);
        }
        if let Some(access) = edit.default_access {
            row.default_access = access;
            event = event.with("default_access", access.map_or("none", Level::as_str));
        }
        if let Some(rate) = edit.rate {
            if rate == Some(0) {
                return Err(Error::invalid("rate", t!("a rate must be at least 1 call a minute")));
            }
            row.rate = rate.map(i64::from);
            event = event.with("rate", rate.map_or("none".into(), |rate| rate.to_string()));
        }
        row.algorithm = edit.algorithm.unwrap_or(row.algorithm);
        row.paused = edit.paused.unwrap_or(row.paused);
        row.requires_dpop = edit.requires_dpop.unwrap_or(row.requires_dpop);
        if edit.records_arguments == Some(true) {
            refuse_built_in(row, "record_arguments", translatable!("the audit log has what its calls change"))?;
        }
        row.records_arguments = edit.records_arguments.unwrap_or(row.records_arguments);
        if let Some(group) = edit.approvers {
            set_approvers(change, actor, row, group).await?;
        }
        self.signing_keys.ensure(change, actor, row.algorithm).await?;
        resources::save(&mut change.tx, row).await?;
        let event = event.with("algorithm", edit.algorithm).with("paused", edit.paused);
        let event = event.with("record_arguments", edit.records_arguments).with("require_dpop", edit.requires_dpop);
        let is_new = event.is("resource.added");
        let after = self.audited_values(row);
        // New approvers have a record of their own.
        if is_new
            || edit.approvers.is_none()
            || before != after
            || event.has_any(&["changes", "upstream_header", "upstream_secrets"])
        {
            change.record(actor, if is_new { event } else { event.between(before, after) })?;
        }
        change.evict(Subject::Resource(row.id.clone()));
        Ok(())
    }

    /// Spelt as the audit log spells them. A command that cannot be opened can still be replaced.
    fn audited_values(&self, row: &ResourceRow) -> Value {
        let open = |sealed| self.master_key.open_json::<Command>(&command_place(&row.id), sealed).ok();
        let command = row.sealed_command.as_deref().and_then(open);
        json!({
            "command": command.as_ref().and_then(|command| command.words.first()),
            "variables": Vec::from_iter(command.iter().flat_map(|command| command.variables.keys())),
            "unconfined": command.as_ref().is_some_and(|command| command.is_unconfined),
            "uri": row.uri,
            "upstream": row.upstream.as_ref().filter(|upstream| !names_command(Some(upstream))),
            "connection": row.connection_kind.as_deref().map_or("none".into(), ConnectionKind::describe),
            "upstream_scope": match row.connection_kind.as_deref() {
                Some(ConnectionKind::OAuth(scope)) => scope.as_ref(),
                _ => None,
            },
            "default_access": row.default_access.map_or("none", Level::as_str),
            "rate": row.rate.map_or("none".into(), |rate| rate.to_string()),
            "algorithm": row.algorithm,
            "paused": row.paused,
            "require_dpop": row.requires_dpop,
            "record_arguments": row.records_arguments,
        })
    }
}

/// What the earlier approvers allowed and has not run is for the new ones to decide.
async fn set_approvers(change: &mut Change, actor: &Actor, row: &mut ResourceRow, group: Option<&str>) -> Result<()> {
    let group = match group {
        Some(group) => Some(find_group(&mut change.tx, group).await.map_err(|error| error.about("approvers"))?),
        None => None,
    };
    let (id, name) = group.map(|group| (group.id, group.name)).unzip();
    if id == row.approvers_id {
        return Ok(());
    }
    let before = groups::approvers_name(&mut change.tx, row.approvers_id.as_deref()).await?;
    row.approvers_id = id;
    approvals::withdraw_all_at(&mut change.tx, &row.id).await?;
    let event = Event::new("resource.approvers_changed").resource(&row.id).with("name", &row.name);
    change.record(actor, event.between(json!({ "approvers": before }), json!({ "approvers": name })))
}

/// Where calls and tokens go, and what is sent with them. Secrets are compared sealed, so giving one again counts as a
/// change, and an old session cannot test guesses at it.
fn destination(row: &ResourceRow) -> impl PartialEq + use<> {
    let sealed = [&row.sealed_upstream_url, &row.sealed_upstream_header, &row.sealed_command, &row.sealed_oauth_client];
    (row.uri.clone(), row.upstream.clone(), row.connection_kind.clone(), sealed.map(Clone::clone))
}
