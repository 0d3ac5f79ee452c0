//! Stores what was learnt of a server: its tools or operations, where it really answers, or why it does not.

use std::sync::Arc;

use super::{FIXED_CATALOG, Listing, Pins, ResourceEdit, Resources, catalogs, pins, refuse_built_in};
use crate::error::{Error, Result};
use crate::policy::catalog::Catalog;
use crate::policy::catalog::import::{self, Import, Trust};
use crate::policy::catalog::operations::{self, Merged};
use crate::policy::definition::Reading;
use crate::policy::openapi::Operations;
use crate::service::cache::REVOCATION_WAIT;
use crate::service::change::Change;
use crate::service::model::Notice;
use crate::service::model::{Actor, Event, InPerson, Resource};
use crate::store::resources::{self, ResourceRow};
use crate::store::usage::UpstreamFault;

impl Resources {
    /// Adds the tools that the catalog lacks, tightens the entries whose hints have become less safe, and compares the
    /// definitions with their pins, which it returns. Without `admin` it is the service's own upkeep.
    pub async fn merge_listing(
        &self,
        admin: Option<&InPerson>,
        resource: &Resource,
        listing: &Listing,
    ) -> Result<(Import, Pins)> {
        let actor = person_or_system(admin);
        actor.require_admin()?;
        let mut import = Import::default();
        if listing.reading == Reading::Import || !listing.tools.is_empty() {
            import = self.merge_tools(&actor, resource, listing, admin.is_some()).await?;
        }
        let pins = self.observe(&actor, &*self.current(resource).await?, listing, admin.is_some()).await?;
        let changed = pins.iter().filter(|(_, pin)| pin.proposed().is_some());
        import.changed = changed.map(|(name, _)| pins::shown_name(name).to_owned()).collect();
        Ok((import, pins))
    }

    /// Nothing is written unless something changes.
    async fn merge_tools(
        &self,
        actor: &Actor,
        resource: &Resource,
        listing: &Listing,
        is_asked_for: bool,
    ) -> Result<Import> {
        let merge = |catalog: &Catalog, is_first: bool| {
            let trust =
                Trust { is_first, is_operators: listing.is_operators, is_import: listing.reading == Reading::Import };
            let (entries, import) = import::merge(catalog, trust, &listing.tools);
            let is_news =
                is_first || !entries.is_empty() || catalog.lacks_hints || listing.is_last_page && !catalog.is_pinned;
            (is_news.then_some(entries), import)
        };
        let current = self.current(resource).await?;
        if let (None, import) = merge(&current.catalog, !current.has_catalog) {
            // Another import may have just done the work, and an admin is about to be told that it has taken effect.
            if is_asked_for {
                tokio::time::sleep(REVOCATION_WAIT).await;
            }
            return Ok(import);
        }
        // Its commit also brings this node's cache up to date, if another import has just done the work.
        let (mut change, mut row) = self.begin_import(actor, resource).await?;
        // Not yet marked by the blocklist, which may find a schema that clears a name.
        let before = row.catalog.as_deref().cloned().unwrap_or(Catalog::unlisted());
        let (entries, import) = merge(&before, row.catalog.is_none());
        if let Some(entries) = entries {
            let mut catalog =
                Catalog { lacks_hints: false, is_pinned: before.is_pinned || listing.is_last_page, ..before.clone() };
            catalog.actions.extend(entries);
            catalog.mark_blocked();
            let changes = catalogs::changes_in(&before, &catalog);
            let event = Event::new("catalog.imported").with("added", import.added.len());
            let event = catalogs::put_catalog(&mut change, actor, &mut row, catalog, &changes, event)?;
            self.apply_edit(&mut change, actor, &mut row, ResourceEdit::default(), event).await?;
        }
        change.commit().await?;
        Ok(import)
    }

    /// Merges an OpenAPI document's operations into the catalog of an HTTP API.
    pub async fn import_operations(&self, admin: &InPerson, reference: &str, operations: Operations) -> Result<Merged> {
        let (mut change, mut row) = self.begin_change(admin, reference).await?;
        refuse_built_in(&row, "catalog", FIXED_CATALOG)?;
        if row.upstream.is_some() {
            let message = t!(
                "{name} is behind the gateway, which carries only MCP. Add an HTTP API with `valetkey resource add NAME --uri URL`",
                name = row.name
            );
            return Err(Error::invalid("catalog", message));
        }
        let before = catalogs::stored_catalog(&row);
        let mut catalog = before.clone();
        let merged = operations::merge(&mut catalog, row.catalog.is_some(), operations);
        catalogs::validate(&before, &catalog)?;
        if catalog != before {
            let changes = catalogs::changes_in(&before, &catalog);
            let event = Event::new("catalog.imported").with("added", merged.added.len());
            let event = catalogs::put_catalog(&mut change, admin, &mut row, catalog, &changes, event)?;
            self.apply_edit(&mut change, admin, &mut row, ResourceEdit::default(), event).await?;
        }
        change.commit().await?;
        Ok(merged)
    }

    /// Stores the URL to which the upstream has redirected. `moved` is from `Resource::with_upstream_path`.
    pub(in crate::service) async fn follow_redirect(
        &self,
        actor: Option<&InPerson>,
        resource: &Resource,
        moved: &Resource,
    ) -> Result<()> {
        let actor = person_or_system(actor);
        let (mut change, mut row) = self.begin_change(&actor, &resource.id).await?;
        if row.upstream == resource.upstream {
            let edit = ResourceEdit { upstream: moved.upstream.as_deref(), ..ResourceEdit::default() };
            self.apply_edit(&mut change, &actor, &mut row, edit, Event::new("resource.changed")).await?;
        }
        change.commit().await
    }

    /// Notes the resource's protocol, and why its tools cannot be read or that they can, so that every node's refusals
    /// say so. `failure` is as callers may read it, and as admins may.
    pub(in crate::service) async fn note_import(
        &self,
        resource: &Resource,
        failure: Option<(&str, &str)>,
    ) -> Result<()> {
        let current = self.current(resource).await?;
        let cause = match failure {
            Some(_) => resources::import_cause(&mut self.db.reader(), &resource.id).await?,
            None => None,
        };
        let (known, (fault, full)) = (current.import_fault.as_deref(), failure.unzip());
        if known == fault && cause.as_deref() == full && current.protocol == resource.protocol {
            return Ok(());
        }
        let (mut change, row) = self.begin_import(&Actor::system(), resource).await?;
        resources::note_import(&mut change.tx, &row.id, failure, resource.protocol).await?;
        if failure.is_some() && row.import_fault.is_none() && current.catalog.is_pinned {
            change.notify(Notice::upstream_down(&row.id, UpstreamFault::ToolsUnread.cause(), change.now)?);
        }
        change.commit().await
    }

    /// The resource as it is now.
    pub async fn current(&self, resource: &Resource) -> Result<Arc<Resource>> {
        self.cache.config().await?.resources.find(&resource.id).cloned()
    }

    async fn begin_import(&self, actor: &Actor, resource: &Resource) -> Result<(Change, ResourceRow)> {
        let (change, row) = self.begin_change(actor, &resource.id).await?;
        if row.upstream != resource.upstream {
            return Err(Error::invalid("upstream", t!("the upstream was changed during the import; import again")));
        }
        Ok((change, row))
    }
}

fn person_or_system(person: Option<&InPerson>) -> Actor {
    person.map_or(Actor::system(), |person| Actor::clone(person))
}
