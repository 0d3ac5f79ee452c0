//! Protected servers and their catalogs.

mod access;
mod catalogs;
mod command;
mod edit;
mod imports;
mod pins;
pub mod proxies;
mod review;
pub mod snippets;
mod upstream;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::access::edit_exception;
pub use self::access::{check_only, known_toolsets};
pub use self::catalogs::{CatalogChange, Confirmed};
pub(super) use self::command::forget_connections;
pub use self::edit::{Opening, ResourceEdit};
pub use self::pins::{Listing, Pins};
pub use self::review::{ReviewItem, ReviewState};
pub use self::snippets::Snippet;
pub(super) use self::upstream::seal_upstream_urls;
use super::audit::record_deletion;
use super::cache::Cache;
use super::change::{Change, Database};
use super::groups::{self, find_group};
use super::limiter::Limiter;
use super::model::{Actor, BUILT_IN, CredentialFilter, Event, InPerson, Resource, gateway_uri, issuer_in};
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
use crate::policy::decision::Access;
use crate::policy::scope::Level;
use crate::policy::time::{DAY, format_span};
use crate::store::changes::Subject;
use crate::store::resources::{self, ResourceRow};
use crate::store::secrets::{self, Holder};
use crate::store::{Conn, instance, users};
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
