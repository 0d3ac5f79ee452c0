//! Protected servers and their catalogs.

mod access;
mod catalogs;
mod command;
mod imports;
mod pins;
pub mod proxies;
mod review;
pub mod snippets;
mod upstream;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

pub(super) use self::access::edit_exception;
pub use self::access::{check_only, known_toolsets};
pub use self::catalogs::{CatalogChange, Confirmed};
pub(super) use self::command::forget_connections;
pub use self::pins::{Listing, Pins};
pub use self::review::{ReviewItem, ReviewState};
pub use self::snippets::Snippet;
pub(super) use self::upstream::seal_upstream_urls;
use super::audit::record_deletion;
use super::cache::Cache;
use super::change::{Change, Database};
use super::groups::{self, find_group};
use super::limiter::Limiter;
use super::model::{
    Actor, BUILT_IN, ConnectionKind, CredentialFilter, Event, InPerson, Resource, gateway_uri, issuer_in, names_command,
};
use super::node::Node;
use super::signing_keys::SigningKeys;
use super::users::Users;
use crate::clock::Clock;
use crate::crypto::keys::MasterKey;
use crate::crypto::new_id;
use crate::crypto::secret::{Secret, SecretKind};
pub use crate::crypto::signing::Algorithm;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::audience;
use crate::policy::catalog::Catalog;
use crate::policy::decision::Access;
use crate::policy::scope::Level;
use crate::policy::time::{DAY, format_span};
use crate::store::changes::Subject;
use crate::store::resources::{self, ResourceRow};
use crate::store::sealed::command_place;
use crate::store::secrets::{self, Holder};
use crate::store::{Conn, approvals, instance, users};
pub use crate::upstream::{Command, Variable};

const MAX_NAME: usize = 64;
const FIXED_CATALOG: &str = translatable!("its catalog cannot be changed");
pub const MAX_OVERLAP: Duration = Duration::from_secs(30 * DAY.as_secs());

#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// A server that validates credentials itself.
    Uri(&'a str),
    /// A server behind the gateway.
    Upstream(&'a str),
    /// A program behind the gateway.
    Command(&'a Command),
}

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

pub struct Resources {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    limiter: Arc<Limiter>,
    master_key: Arc<MasterKey>,
    signing_keys: Arc<SigningKeys>,
    users: Arc<Users>,
}

impl Resources {
    pub(super) fn new(node: &Node, signing_keys: &Arc<SigningKeys>, users: &Arc<Users>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            limiter: Arc::clone(&node.call_limiter),
            master_key: Arc::clone(&node.master_key),
            signing_keys: Arc::clone(signing_keys),
            users: Arc::clone(users),
        })
    }

    /// Returns the resource and its secret.
    pub async fn add<'a>(
        &self,
        actor: &InPerson,
        name: &str,
        location: Location<'a>,
        edit: ResourceEdit<'a>,
    ) -> Result<(Resource, Secret)> {
        actor.require_fresh_admin()?;
        self.signing_keys.prepare_first(edit.algorithm).await?;
        let mut change = self.db.exclusive_change().await?;
        let added = self.add_in(&mut change, actor, name, location, edit).await?;
        change.commit().await.map(|()| added)
    }

    /// The change must be exclusive, as for the other functions that take one.
    pub(super) async fn add_in<'a>(
        &self,
        change: &mut Change,
        actor: &InPerson,
        name: &str,
        location: Location<'a>,
        mut edit: ResourceEdit<'a>,
    ) -> Result<(Resource, Secret)> {
        let name = resource_name(name)?;
        let (uri, upstream) = match location {
            Location::Uri(uri) => (Some(resource_uri(uri)?), None),
            Location::Upstream(url) => (None, Some(upstream::parse_new_url(url)?)),
            Location::Command(command) => {
                edit.command = Some(command);
                (None, None)
            }
        };
        if resources::addresses(&mut change.tx).await?.iter().any(|(taken, _)| *taken == name) {
            return Err(Error::invalid("name", t!("there is already a resource named {name}", name)));
        }
        let id = new_id("res", change.now)?;
        let (upstream, sealed_upstream_url) =
            upstream.map(|url| upstream::seal_url(&self.master_key, &id, &url)).transpose()?.unzip();
        let mut row = ResourceRow {
            id,
            name,
            uri,
            upstream,
            sealed_upstream_url: sealed_upstream_url.flatten(),
            sealed_upstream_header: None,
            sealed_command: None,
            connection_kind: None,
            sealed_oauth_client: None,
            protocol: None,
            import_fault: None,
            catalog: None,
            default_access: Some(Level::Create),
            algorithm: Algorithm::default(),
            rate: None,
            paused: false,
            requires_dpop: false,
            records_arguments: false,
            approvers_id: None,
            created_at: change.now,
        };
        let (mut admins, mut admin_groups) =
            (resources::admin_ids(&mut change.tx).await?, resources::admin_group_ids(&mut change.tx).await?);
        if edit.admits_admins && admins.is_empty() && admin_groups.is_empty() {
            let message =
                t!("there is no admin yet who could be given access; add one first, or choose another access");
            return Err(Error::invalid("access", message));
        }
        if edit.default_access.is_none() && resources::may_reach_members(&mut change.tx).await? {
            (edit.default_access, edit.admits_admins) = (Some(None), true);
        }
        if !edit.admits_admins {
            (admins, admin_groups) = Default::default();
        }
        let event = Event::new("resource.added").with("uri", &row.uri);
        let event = event.with("exceptions_for", Some(&admins).filter(|admins| !admins.is_empty()));
        self.apply_edit(change, actor, &mut row, edit, event).await?;
        let access = Access::up_to(Some(Level::Create));
        // Through the group, so that the access ends with the role.
        for id in admin_groups {
            let group = find_group(&mut change.tx, &id).await?;
            groups::edit_access(change, actor, &group, &row.id, |_| Some(access.clone())).await?;
        }
        for admin in admins {
            users::set_access(&mut change.tx, &admin, &row.id, Some(&access)).await?;
            change.evict(Subject::User(admin));
        }
        check_audiences_differ(&mut change.tx, "uri").await?;
        let secret = Secret::generate(SecretKind::Resource)?;
        secrets::replace(&mut change.tx, Holder::Resource(&row.id), secret.fingerprint(), change.now).await?;
        let issuer = issuer_in(&instance::settings(&mut change.tx).await?);
        Ok((Resource::from_row(row, Vec::new(), &issuer), secret))
    }

    /// Whether a resource that is added with no word on access is open to every user: only while nobody but
    /// admins and their service accounts can be one.
    pub async fn opens_new_resources(&self) -> Result<bool> {
        Ok(!resources::may_reach_members(&mut self.db.reader()).await?)
    }

    pub async fn edit(&self, actor: &InPerson, reference: &str, edit: ResourceEdit<'_>) -> Result<()> {
        actor.require_admin()?;
        self.signing_keys.prepare_first(edit.algorithm).await?;
        let (mut change, mut row) = self.begin_change(actor, reference).await?;
        self.edit_in(&mut change, actor, &mut row, edit).await?;
        change.commit().await
    }

    pub(super) async fn edit_in(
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

    /// The old secret keeps working for `overlap`.
    pub async fn rotate_secret(&self, actor: &InPerson, reference: &str, overlap: Duration) -> Result<Secret> {
        check_overlap(overlap)?;
        let (mut change, row) = self.begin_change(actor, reference).await?;
        refuse_built_in(&row, "", translatable!("it has no secret"))?;
        actor.require_fresh()?;
        let secret = Secret::generate(SecretKind::Resource)?;
        let old_ends = secrets::end_of_overlap(change.now, overlap);
        secrets::replace(&mut change.tx, Holder::Resource(&row.id), secret.fingerprint(), old_ends).await?;
        let event = Event::new("resource.secret_rotated").resource(&row.id).with("name", &row.name);
        change.record(actor, event.with("overlap", format_span(overlap)))?;
        change.commit().await?;
        Ok(secret)
    }

    /// Deletes a resource with its keys and grants.
    pub async fn delete(&self, actor: &InPerson, reference: &str) -> Result<()> {
        let (mut change, row) = self.begin_change(actor, reference).await?;
        delete_resource(&mut change, actor, &row).await?;
        change.commit().await
    }

    async fn begin_change(&self, actor: &Actor, reference: &str) -> Result<(Change, ResourceRow)> {
        actor.require_admin()?;
        let id = self.cache.config().await?.resources.find(reference)?.id.clone();
        let mut change = self.db.exclusive_change().await?;
        let row = resources::by_id(&mut change.tx, &id).await?;
        change.evict(Subject::Resource(id));
        Ok((change, row.ok_or_else(|| Error::NotFound(t!("that resource has just been deleted")))?))
    }

    /// Saves the row, and adds what was edited to the event.
    async fn apply_edit(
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

pub(super) async fn delete_resource(change: &mut Change, actor: &InPerson, row: &ResourceRow) -> Result<()> {
    refuse_built_in(row, "", translatable!("it cannot be deleted; pausing turns it off"))?;
    let filter = CredentialFilter { resource_id: Some(row.id.clone()), ..CredentialFilter::default() };
    record_deletion(change, actor, filter).await?;
    resources::delete(&mut change.tx, &row.id).await?;
    if instance::settings(&mut change.tx).await?.contains(&("default_resource".into(), row.name.clone())) {
        instance::set_setting(&mut change.tx, "default_resource", None).await?;
        change.evict(Subject::Settings);
    }
    change.record(actor, Event::new("resource.deleted").resource(&row.id).with("name", &row.name))?;
    change.evict(Subject::AllCredentialsUsersAndClients);
    change.evict(Subject::Resource(row.id.clone()));
    Ok(())
}

/// Two spellings of one URI would let a token for one resource pass at the other.
pub(super) async fn check_audiences_differ(tx: &mut Conn, field: &'static str) -> Result<()> {
    let issuer = issuer_in(&instance::settings(tx).await?);
    let mut names = HashMap::new();
    for (name, uri) in resources::addresses(tx).await? {
        let uri = audience::canonical(&uri.unwrap_or_else(|| gateway_uri(&issuer, &name))).map_err(at(field))?;
        if let Some(other) = names.insert(uri.clone(), name.clone()) {
            return Err(Error::invalid(
                field,
                t!("the resources {other} and {name} would share the URI {uri}", other, name, uri),
            ));
        }
    }
    Ok(())
}

pub(super) fn check_overlap(overlap: Duration) -> Result<()> {
    if overlap > MAX_OVERLAP {
        return Err(Error::invalid("overlap", t!("an overlap lasts at most {max}", max = format_span(MAX_OVERLAP))));
    }
    Ok(())
}

fn refuse_built_in(row: &ResourceRow, field: &'static str, consequence: &'static str) -> Result<()> {
    if row.name == BUILT_IN {
        return Err(Error::invalid(
            field,
            t!(
                "the resource {built_in} is built in, so {consequence}",
                built_in = BUILT_IN,
                consequence = Message::new(consequence)
            ),
        ));
    }
    Ok(())
}

/// A name is part of the gateway's URL.
pub fn resource_name(text: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    if name == BUILT_IN || name.starts_with("res_") {
        return Err(Error::invalid("name", t!("the name {name} is reserved", name)));
    }
    let well_formed = name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !well_formed {
        let message = t!(
            "a resource's name is up to {max} letters, digits, - _ and . and begins with a letter or digit",
            max = MAX_NAME
        );
        return Err(Error::invalid("name", message));
    }
    Ok(name)
}

/// Kept as it was written, because servers compare `aud` with their own spelling.
fn resource_uri(text: &str) -> Result<String> {
    let uri = text.trim();
    audience::canonical(uri).map_err(at("uri"))?;
    if !uri.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\<>".contains(&byte)) {
        return Err(Error::invalid(
            "uri",
            t!("a resource's URI must be ASCII, with spaces and quotes percent-encoded"),
        ));
    }
    Ok(uri.to_owned())
}

/// Where calls and tokens go, and what is sent with them. Secrets are compared sealed, so giving one again counts as a
/// change, and an old session cannot test guesses at it.
fn destination(row: &ResourceRow) -> impl PartialEq + use<> {
    let sealed = [&row.sealed_upstream_url, &row.sealed_upstream_header, &row.sealed_command, &row.sealed_oauth_client];
    (row.uri.clone(), row.upstream.clone(), row.connection_kind.clone(), sealed.map(Clone::clone))
}
