//! Protected servers and their catalogs.

mod upstream;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::actor::{Actor, InPerson};
use super::audit::Event;
use super::change::Change;
use super::config::{BUILT_IN, Resource, gateway_uri, issuer_in};
use super::error::at;
use super::{Error, Result, Service};
use crate::crypto::new_id;
use crate::crypto::secret::{Secret, SecretKind};
pub use crate::crypto::signing::Algorithm;
use crate::policy::catalog::{Catalog, differences};
use crate::policy::scope::Level;
use crate::policy::time::{DAY, format_span};
use crate::policy::{audience, catalog_file};
use crate::store::changes::Subject;
use crate::store::resources::{self, ResourceRow};
use crate::store::secrets::{self, Holder};
use crate::store::{Conn, Json, instance};

const MAX_NAME: usize = 64;
const FIXED_CATALOG: &str = "its catalog cannot be changed";
pub const MAX_OVERLAP: Duration = Duration::from_secs(30 * DAY.as_secs());

#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// A server that validates credentials itself.
    Uri(&'a str),
    /// A server behind the gateway.
    Upstream(&'a str),
}

/// What is `None` stays as it is.
#[derive(Default)]
pub struct ResourceEdit<'a> {
    pub catalog: Option<Catalog>,
    pub default_access: Option<Option<Level>>,
    pub algorithm: Option<Algorithm>,
    pub rate: Option<Option<u32>>,
    pub paused: Option<bool>,
    pub upstream: Option<&'a str>,
    /// The upstream's own credential, as `Name: value`.
    pub upstream_header: Option<Option<&'a str>>,
}

impl Service {
    /// Returns the resource and its secret.
    pub async fn add_resource(
        &self,
        actor: &InPerson,
        name: &str,
        location: Location<'_>,
        edit: ResourceEdit<'_>,
    ) -> Result<(Resource, Secret)> {
        actor.require_admin()?;
        let name = resource_name(name)?;
        let (uri, upstream) = match location {
            Location::Uri(uri) => (Some(resource_uri(uri)?), None),
            Location::Upstream(url) => (None, Some(upstream::parse_new_url(url)?)),
        };
        let mut change = self.exclusive_change().await?;
        if resources::addresses(&mut change.tx).await?.iter().any(|(taken, _)| *taken == name) {
            return Err(Error::invalid("name", format!("there is already a resource named {name}")));
        }
        let id = new_id("res", change.now)?;
        let (upstream, sealed_upstream_url) = upstream.map(|url| self.seal_url(&id, &url)).transpose()?.unzip();
        let mut row = ResourceRow {
            id,
            name,
            uri,
            upstream,
            sealed_upstream_url: sealed_upstream_url.flatten(),
            sealed_upstream_header: None,
            import_fault: None,
            catalog: None,
            default_access: Some(Level::Create),
            algorithm: Algorithm::default(),
            rate: None,
            paused: false,
            created_at: change.now,
        };
        let event = Event::new("resource.added").with("uri", &row.uri);
        self.apply_edit(&mut change, actor, &mut row, edit, event).await?;
        check_audiences_differ(&mut change.tx, "uri").await?;
        let secret = Secret::generate(SecretKind::Resource)?;
        secrets::replace(&mut change.tx, Holder::Resource(&row.id), secret.fingerprint(), change.now).await?;
        let issuer = issuer_in(&instance::settings(&mut change.tx).await?);
        change.commit().await?;
        Ok((Resource::from_row(row, &issuer), secret))
    }

    pub async fn edit_resource(&self, actor: &InPerson, reference: &str, edit: ResourceEdit<'_>) -> Result<()> {
        let (mut change, mut row) = self.begin_resource_change(actor, reference).await?;
        self.apply_edit(&mut change, actor, &mut row, edit, Event::new("resource.changed")).await?;
        change.commit().await
    }

    /// Edits the stored catalog under a lock, so that two admins, or an admin and an import, lose nothing.
    pub async fn edit_catalog(
        &self,
        actor: &InPerson,
        reference: &str,
        edit: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<()> {
        let (mut change, mut row) = self.begin_resource_change(actor, reference).await?;
        refuse_built_in(&row, "catalog", FIXED_CATALOG)?;
        let mut catalog = row.catalog.as_deref().cloned().unwrap_or(Catalog::unlisted());
        edit(&mut catalog)?;
        let edit = ResourceEdit { catalog: Some(catalog), ..ResourceEdit::default() };
        self.apply_edit(&mut change, actor, &mut row, edit, Event::new("catalog.changed")).await?;
        change.commit().await
    }

    /// The old secret keeps working for `overlap`.
    pub async fn rotate_resource_secret(&self, actor: &InPerson, reference: &str, overlap: Duration) -> Result<Secret> {
        check_overlap(overlap)?;
        let (mut change, row) = self.begin_resource_change(actor, reference).await?;
        refuse_built_in(&row, "", "it has no secret")?;
        let secret = Secret::generate(SecretKind::Resource)?;
        let old_ends = secrets::end_of_overlap(change.now, overlap);
        secrets::replace(&mut change.tx, Holder::Resource(&row.id), secret.fingerprint(), old_ends).await?;
        let event = Event::new("resource.secret_rotated").resource(&row.id).with("name", &row.name);
        change.record(actor, event.with("overlap", format_span(overlap)))?;
        change.commit().await?;
        Ok(secret)
    }

    /// Deletes a resource with its keys and grants.
    pub async fn delete_resource(&self, actor: &InPerson, reference: &str) -> Result<()> {
        let (mut change, row) = self.begin_resource_change(actor, reference).await?;
        refuse_built_in(&row, "", "it cannot be deleted; pausing turns it off")?;
        resources::delete(&mut change.tx, &row.id).await?;
        if instance::settings(&mut change.tx).await?.contains(&("default_resource".into(), row.name.clone())) {
            instance::set_setting(&mut change.tx, "default_resource", None).await?;
        }
        change.record(actor, Event::new("resource.deleted").resource(&row.id).with("name", &row.name))?;
        change.evict(Subject::Everything);
        change.commit().await
    }

    pub(super) async fn begin_resource_change(&self, actor: &Actor, reference: &str) -> Result<(Change, ResourceRow)> {
        actor.require_admin()?;
        let id = self.config().await?.resource(reference)?.id.clone();
        let mut change = self.exclusive_change().await?;
        let row = resources::by_id(&mut change.tx, &id).await?;
        change.evict(Subject::Config);
        Ok((change, row.ok_or_else(|| Error::NotFound("that resource has just been deleted".into()))?))
    }

    /// Puts a valid catalog in the row, and its difference in the event.
    pub(super) fn put_catalog(&self, row: &mut ResourceRow, catalog: Catalog, event: Event) -> Result<Event> {
        refuse_built_in(row, "catalog", FIXED_CATALOG)?;
        catalog_file::validate(&catalog).map_err(at("catalog"))?;
        let before = row.catalog.take().map_or(Catalog::unlisted(), |stored| stored.0);
        let changes: Vec<_> = differences(&before, &catalog, &BTreeSet::new()).into_iter().map(|it| it.text).collect();
        let event = event.with("actions", catalog.actions.len()).with("changes", changes);
        row.catalog = Some(Json(catalog));
        Ok(event)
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
        let mut event = event.resource(&row.id).with("name", &row.name);
        event = self.edit_upstream(row, &edit, event)?;
        if let Some(catalog) = edit.catalog {
            event = self.put_catalog(row, catalog, event)?;
        }
        if let Some(access) = edit.default_access {
            row.default_access = access;
            event = event.with("default_access", access.map_or("none", Level::as_str));
        }
        if let Some(rate) = edit.rate {
            if rate == Some(0) {
                return Err(Error::invalid("rate", "a rate must be at least 1 call a minute"));
            }
            row.rate = rate.map(i64::from);
            event = event.with("rate", rate.map_or("none".into(), |rate| rate.to_string()));
        }
        row.algorithm = edit.algorithm.unwrap_or(row.algorithm);
        row.paused = edit.paused.unwrap_or(row.paused);
        self.ensure_signing_key(change, actor, row.algorithm).await?;
        resources::save(&mut change.tx, row).await?;
        let event = event.with("algorithm", edit.algorithm).with("paused", edit.paused);
        change.record(actor, event)?;
        change.evict(Subject::Config);
        Ok(())
    }
}

/// Two spellings of one URI would let a token for one resource pass at the other.
pub(super) async fn check_audiences_differ(tx: &mut Conn, field: &'static str) -> Result<()> {
    let issuer = issuer_in(&instance::settings(tx).await?);
    let mut names = HashMap::new();
    for (name, uri) in resources::addresses(tx).await? {
        let uri = audience::canonical(&uri.unwrap_or_else(|| gateway_uri(&issuer, &name))).map_err(at(field))?;
        if let Some(other) = names.insert(uri.clone(), name.clone()) {
            return Err(Error::invalid(field, format!("the resources {other} and {name} would share the URI {uri}")));
        }
    }
    Ok(())
}

pub(super) fn check_overlap(overlap: Duration) -> Result<()> {
    if overlap > MAX_OVERLAP {
        return Err(Error::invalid("overlap", format!("an overlap lasts at most {}", format_span(MAX_OVERLAP))));
    }
    Ok(())
}

fn refuse_built_in(row: &ResourceRow, field: &'static str, consequence: &str) -> Result<()> {
    if row.name == BUILT_IN {
        return Err(Error::invalid(field, format!("the resource {BUILT_IN} is built in, so {consequence}")));
    }
    Ok(())
}

/// A name is part of the gateway's URL.
fn resource_name(text: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    if name == BUILT_IN || name.starts_with("res_") {
        return Err(Error::invalid("name", format!("the name {name} is reserved")));
    }
    let well_formed = name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if !well_formed {
        let message = format!(
            "a resource's name is up to {MAX_NAME} letters, digits, - _ and . and begins with a letter or digit"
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
        return Err(Error::invalid("uri", "a resource's URI must be ASCII, with spaces and quotes percent-encoded"));
    }
    Ok(uri.to_owned())
}
