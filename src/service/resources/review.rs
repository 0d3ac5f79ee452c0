//! What awaits an admin at a resource: new tools, changed definitions and tools that have gone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Resources;
use super::catalogs::{self, CatalogChange, Confirmed, Kind};
use super::pins::{digest, save, shown_name};
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::catalog::{Action, Catalog, Suggested};
use crate::policy::definition::{Definition, INSTRUCTIONS, Line, difference};
use crate::policy::suggestion;
use crate::service::model::{Actor, Event, InPerson, Resource};
use crate::store::Conn;
use crate::store::pins::{self, PinRow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReviewState {
    New,
    Changed,
    Removed,
}

impl ReviewState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

/// One tool, or the server's instructions, for all the accounts that were given the same definition.
pub struct ReviewItem {
    /// It changes with whatever an admin would have to look at again.
    pub id: String,
    pub state: ReviewState,
    /// `None` for the instructions.
    pub suggested: Option<Suggested>,
    /// It neither is listed nor runs yet.
    pub is_withheld: bool,
    /// Only other users' own accounts were given it, so this admin can neither read nor accept it.
    pub is_private: bool,
    name: String,
    before: Option<Definition>,
    after: Option<Definition>,
    /// The pins that accepting it changes.
    rows: Vec<PinRow>,
}

impl ReviewItem {
    pub fn name(&self) -> &str {
        shown_name(&self.name)
    }

    /// Its definition reaches no caller until it is accepted, so the admin has to read it.
    pub fn awaits_reading(&self) -> bool {
        self.state == ReviewState::Changed || self.state == ReviewState::New && self.is_withheld
    }

    /// For a new tool, its whole definition.
    pub fn difference(&self) -> Vec<Line> {
        if self.is_private { Vec::new() } else { difference(self.before.as_ref(), self.after.as_ref()) }
    }
}

impl Resources {
    pub async fn review(&self, admin: &InPerson, resource: &Resource) -> Result<Vec<ReviewItem>> {
        admin.require_admin()?;
        items(&mut self.db.reader(), admin, &resource.id, &resource.catalog).await
    }

    /// How many tools await review, by the id of each resource that has any.
    pub async fn review_counts(&self, admin: &Actor) -> Result<HashMap<String, usize>> {
        admin.require_admin()?;
        let (config, changed) = (self.cache.config().await?, pins::names_awaiting_review(&mut self.db.reader()).await?);
        let count = |resource: &Resource| {
            let catalog = &resource.catalog;
            let changed = changed.iter().filter(|(id, name)| *id == resource.id && is_reviewable(catalog, name));
            let names: BTreeSet<&String> =
                changed.map(|(_, name)| name).chain(unconfirmed(catalog).map(|it| it.0)).collect();
            (resource.id.clone(), names.len())
        };
        Ok(config.resources.iter().map(|resource| count(resource)).filter(|(_, count)| *count > 0).collect())
    }

    /// Accepts the items with these ids, each as it is suggested unless the admin has chosen otherwise.
    pub async fn accept(
        &self,
        admin: &InPerson,
        reference: &str,
        confirmed: Confirmed<'_>,
        chosen: &BTreeMap<String, Option<Suggested>>,
    ) -> Result<CatalogChange> {
        let (mut change, row) = self.begin_change(admin, reference).await?;
        let mut catalog = catalogs::stored_catalog(&row);
        let mut accepted = items(&mut change.tx, admin, &row.id, &catalog).await?;
        accepted.retain(|item| !item.is_private && chosen.contains_key(&item.id));
        if accepted.len() < chosen.len() {
            let message =
                t!("nothing was accepted, because the server or another admin has changed some of this; look again");
            return Err(Error::Conflict(message));
        }
        for ReviewItem { id, state, suggested, name, after, is_withheld, mut rows, .. } in accepted {
            let is_removed = state == ReviewState::Removed;
            for pinned in &mut rows {
                if is_removed {
                    pinned.pin.0.accept_removal()
                } else {
                    pinned.pin.0.accept()
                }
                save(&mut change, &row.id, pinned).await?;
            }
            // An entry with limits stays, so that they hold if the tool comes back. An unread tool must be new then.
            let is_plain = |action: &Action| action.limit().is_none() && action.toolset.is_none();
            if is_removed && (is_withheld || catalog.actions.get(&name).is_some_and(is_plain)) {
                catalog.actions.remove(&name);
                pins::delete(&mut change.tx, &row.id, &name).await?;
            } else if let Some(suggested) = chosen.get(&id).and_then(Option::as_ref).or(suggested.as_ref()) {
                catalog.confirm(&name, suggested, after.as_ref());
            }
            if state != ReviewState::New || is_withheld {
                let event = Event::new("tool.accepted").resource(&row.id).with("name", &row.name);
                change.record(admin, event.with("tool", shown_name(&name)).with("state", state.as_str()))?;
            }
        }
        catalog.mark_blocked();
        self.save_catalog(change, row, admin, Kind::Edit, confirmed, catalog).await
    }
}

fn unconfirmed(catalog: &Catalog) -> impl Iterator<Item = (&String, &Action)> {
    catalog.actions.iter().filter(|(_, action)| action.awaits_review && action.blocked.is_none())
}

/// No caller is shown a blocked tool, or one without an entry.
fn is_reviewable(catalog: &Catalog, name: &str) -> bool {
    !catalog.follow_upstream
        && (name == INSTRUCTIONS || catalog.actions.get(name).is_some_and(|it| it.blocked.is_none()))
}

async fn items(conn: &mut Conn, admin: &InPerson, resource_id: &str, catalog: &Catalog) -> Result<Vec<ReviewItem>> {
    let viewer = admin.user().map(|user| user.id.as_str());
    let mut samples = pins::samples(conn, resource_id).await?;
    if viewer.is_some() {
        samples.extend(pins::of_account(conn, resource_id, viewer, None).await?);
    }
    let samples: HashMap<String, PinRow> = samples.into_iter().map(|row| (row.name.clone(), row)).collect();
    let mut groups: BTreeMap<(String, Option<String>), Vec<PinRow>> = BTreeMap::new();
    for row in
        pins::awaiting_review(conn, resource_id).await?.into_iter().filter(|row| is_reviewable(catalog, &row.name))
    {
        let proposed = row.pin.proposed().filter(|_| !row.pin.is_removed()).map(digest);
        groups.entry((row.name.clone(), proposed)).or_default().push(row);
    }
    // The operator, who is no user, has the whole database anyway.
    let may_read = |row: &PinRow| viewer.is_none() || row.user_id.is_none() || row.user_id.as_deref() == viewer;
    let has_readable: BTreeSet<String> =
        groups.iter().filter(|(_, rows)| rows.iter().any(may_read)).map(|((name, _), _)| name.clone()).collect();
    for (name, _) in unconfirmed(catalog).filter(|(name, _)| !has_readable.contains(*name)) {
        groups.entry((name.clone(), None)).or_default();
    }

    let names: Vec<&str> = catalog.actions.keys().map(String::as_str).collect();
    let toolsets: HashMap<&str, Option<String>> = names.iter().copied().zip(suggestion::toolsets(&names)).collect();
    let item = |((name, _), mut rows): ((String, Option<String>), Vec<PinRow>)| {
        let action = catalog.actions.get(&name);
        let sample = samples.get(&name);
        let has_same = |row: &&PinRow| {
            may_read(row) && rows.first().and_then(|it| it.pin.proposed()).map(digest) == row.pin.accepted().map(digest)
        };
        let shown = rows.iter().find(|row| may_read(row)).or(rows.first()).or(sample);
        let is_private = shown.is_some_and(|row| !may_read(row)) && sample.filter(has_same).is_none();
        let (accepted, proposed) = (shown.and_then(|row| row.pin.accepted()), shown.and_then(|row| row.pin.proposed()));
        let is_withheld = action.is_some_and(|action| catalog.withholds(action));
        let (state, before, after) = match shown.filter(|_| !rows.is_empty()) {
            Some(row) if row.pin.is_removed() => (ReviewState::Removed, None, None),
            Some(row) if !is_withheld => (ReviewState::Changed, accepted.filter(|_| may_read(row)), proposed),
            Some(_) => (ReviewState::New, None, proposed),
            None => (ReviewState::New, None, accepted),
        };
        let suggested = action.map(|action| match state {
            ReviewState::Removed => Suggested::as_it_is(action),
            _ if action.awaits_review => {
                let suggested = Suggested::for_unconfirmed(&name, action, after.filter(|_| !is_private));
                let toolset = suggested.toolset.clone().or_else(|| toolsets.get(name.as_str())?.clone());
                Suggested { toolset, ..suggested }
            }
            _ if is_private => Suggested::as_it_is(action),
            _ => Suggested::for_change(&name, action, before, after),
        });
        let seen = format!("{name:?} {state:?} {suggested:?} {:?}", after.map(digest));
        let (id, before, after) = (hex::encode(&Fingerprint::of(seen).0[..16]), before.cloned(), after.cloned());
        // Its first definition is pinned already, and becomes the one that other accounts are held to.
        if rows.is_empty() {
            rows.extend(sample.filter(|row| !row.pin.awaits_review()).cloned());
        }
        ReviewItem { id, state, suggested, is_withheld, is_private, name, before, after, rows }
    };
    Ok(groups.into_iter().map(item).collect())
}
