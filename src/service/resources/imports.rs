//! Stores what was learnt from an upstream: its tools, where it really answers, or why it does not.

use std::sync::Arc;

use super::{ResourceEdit, Resources, catalogs};
use crate::error::{Error, Result, at};
use crate::policy::catalog::Catalog;
use crate::policy::catalog::import::{self, Import, Tool};
use crate::policy::catalog_file;
use crate::service::change::Change;
use crate::service::model::{Actor, Event, InPerson, Resource};
use crate::store::resources::{self, ResourceRow};

impl Resources {
    /// Adds the tools that the catalog lacks, and tightens the entries whose hints have become less safe.
    /// Without `actor` it is the service's own upkeep. Nothing is written unless something changes.
    pub async fn merge_tools(&self, actor: Option<&InPerson>, resource: &Resource, tools: &[Tool]) -> Result<Import> {
        let actor = person_or_system(actor);
        actor.require_admin()?;
        let current = self.current(resource).await?;
        let (entries, import) = import::merge(&current.catalog, false, tools);
        if current.has_catalog && entries.is_empty() && !current.catalog.lacks_hints {
            return Ok(import);
        }
        // Its commit also brings this node's cache up to date, if another import has just done the work.
        let (mut change, mut row) = self.begin_import(&actor, resource).await?;
        let before = catalogs::stored_catalog(&row);
        let (entries, import) = import::merge(&before, row.catalog.is_none(), tools);
        if row.catalog.is_none() || !entries.is_empty() || before.lacks_hints {
            let mut catalog = Catalog { lacks_hints: false, ..before.clone() };
            catalog.actions.extend(entries);
            catalog_file::validate(&catalog).map_err(at("catalog"))?;
            let changes = catalogs::changes_in(&before, &catalog);
            let event = Event::new("catalog.imported").with("added", import.added.len());
            let event = catalogs::put_catalog(&mut change, &actor, &mut row, catalog, &changes, event)?;
            self.apply_edit(&mut change, &actor, &mut row, ResourceEdit::default(), event).await?;
        }
        change.commit().await?;
        Ok(import)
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
        change.commit().await
    }

    /// The resource as it is now.
    pub async fn current(&self, resource: &Resource) -> Result<Arc<Resource>> {
        self.cache.config().await?.resources.find(&resource.id).cloned()
    }

    async fn begin_import(&self, actor: &Actor, resource: &Resource) -> Result<(Change, ResourceRow)> {
        let (change, row) = self.begin_change(actor, &resource.id).await?;
        if row.upstream != resource.upstream {
            return Err(Error::invalid("upstream", "the upstream was changed during the import; import again"));
        }
        Ok((change, row))
    }
}

fn person_or_system(person: Option<&InPerson>) -> Actor {
    person.map_or(Actor::system(), |person| Actor::clone(person))
}
