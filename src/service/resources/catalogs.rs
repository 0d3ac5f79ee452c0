//! An admin's change of a catalog: what it changes, whom it affects, and what must be confirmed first.

use std::collections::{BTreeMap, BTreeSet};

use super::{FIXED_CATALOG, ResourceEdit, Resources, refuse_built_in};
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result, at};
use crate::message::{Argument, Message, Translatable};
use crate::policy::catalog::{Catalog, Item, differences};
use crate::policy::catalog_file::{self, toolset_name};
use crate::service::change::Change;
use crate::service::model::{Actor, Event, InPerson};
use crate::store::changes::Subject;
use crate::store::resources::{ResourceRow, toolsets};
use crate::store::{Json, groups, users};

/// Further changes go into records of their own, so that none is too long for a page of the audit log.
const CHANGES_PER_RECORD: usize = 50;
const NAMES_SHOWN: usize = 10;

/// What the admin has agreed to.
#[derive(Clone, Copy)]
pub enum Confirmed<'a> {
    Nothing,
    /// The cautions that had this digest. If they have changed since, the admin is asked again.
    Seen(&'a str),
    Anything,
}

pub struct CatalogChange {
    pub changes: Vec<Message>,
    /// The limits that are lifted, and the held toolsets that are emptied, filled again or taken for renamed.
    pub cautions: Vec<Message>,
    /// Those of the changes that rename a toolset.
    pub renamed: Vec<Message>,
    /// False if the cautions have yet to be confirmed.
    pub is_saved: bool,
}

impl CatalogChange {
    pub fn digest(&self) -> String {
        hex::encode(Fingerprint::of(Message::join(&self.cautions, "\n").as_str()).0)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The admin named or accepted each value, so lifting a limit is no surprise.
    Edit,
    Rename,
    File,
}

/// Who is limited to a toolset.
#[derive(Default)]
struct Holders {
    credentials: i64,
    owners: BTreeSet<String>,
    exceptions: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl Resources {
    /// Edits the stored catalog under a lock, so that two admins, or an admin and an import, lose nothing.
    pub async fn edit_catalog(
        &self,
        actor: &InPerson,
        reference: &str,
        confirmed: Confirmed<'_>,
        edit: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<CatalogChange> {
        self.change_catalog(actor, reference, Kind::Edit, confirmed, edit).await
    }

    /// Puts a file's catalog in the place of the stored one, which `read` is shown.
    pub async fn replace_catalog(
        &self,
        actor: &InPerson,
        reference: &str,
        confirmed: Confirmed<'_>,
        read: impl FnOnce(&Catalog) -> Result<Catalog>,
    ) -> Result<CatalogChange> {
        let replace = |catalog: &mut Catalog| read(catalog).map(|file| *catalog = file);
        self.change_catalog(actor, reference, Kind::File, confirmed, replace).await
    }

    /// Keys, grants, exceptions and groups follow.
    pub async fn rename_toolset(
        &self,
        actor: &InPerson,
        reference: &str,
        confirmed: Confirmed<'_>,
        from: &str,
        to: &str,
    ) -> Result<CatalogChange> {
        let (from, to) = (toolset_name(from).map_err(at("from"))?, toolset_name(to).map_err(at("to"))?);
        let rename = |catalog: &mut Catalog| {
            let known = catalog.toolsets();
            if !known.contains(from.as_str()) {
                return Err(Error::invalid("from", t!("there is no toolset {from}", from)));
            }
            if known.contains(to.as_str()) {
                return Err(Error::invalid("to", t!("there is already a toolset {to}", to)));
            }
            catalog.rename_toolset(&from, &to);
            Ok(())
        };
        self.change_catalog(actor, reference, Kind::Rename, confirmed, rename).await
    }

    async fn change_catalog(
        &self,
        actor: &InPerson,
        reference: &str,
        kind: Kind,
        confirmed: Confirmed<'_>,
        edit: impl FnOnce(&mut Catalog) -> Result<()>,
    ) -> Result<CatalogChange> {
        let (change, row) = self.begin_change(actor, reference).await?;
        let after = edited_catalog(&row, edit)?;
        self.save_catalog(change, row, actor, kind, confirmed, after).await
    }

    /// For a catalog in a file of the whole configuration, whose differences are shown together. `None` if it is the same.
    pub(in crate::service) async fn replace_catalog_in(
        &self,
        change: &mut Change,
        actor: &InPerson,
        row: &mut ResourceRow,
        read: impl FnOnce(&Catalog) -> Result<Catalog>,
    ) -> Result<Option<CatalogChange>> {
        let after = edited_catalog(row, |catalog| read(catalog).map(|file| *catalog = file))?;
        if row.catalog.is_some() && catalog_file::render(&after) == catalog_file::render(&stored_catalog(row)) {
            return Ok(None);
        }
        self.store_catalog(change, row, actor, Kind::File, Confirmed::Anything, after).await.map(Some)
    }

    /// Commits the change, unless it has cautions that are not confirmed.
    pub(super) async fn save_catalog(
        &self,
        mut change: Change,
        mut row: ResourceRow,
        actor: &InPerson,
        kind: Kind,
        confirmed: Confirmed<'_>,
        after: Catalog,
    ) -> Result<CatalogChange> {
        let outcome = self.store_catalog(&mut change, &mut row, actor, kind, confirmed, after).await?;
        if outcome.is_saved {
            change.commit().await?;
        }
        Ok(outcome)
    }

    async fn store_catalog(
        &self,
        change: &mut Change,
        row: &mut ResourceRow,
        actor: &InPerson,
        kind: Kind,
        confirmed: Confirmed<'_>,
        after: Catalog,
    ) -> Result<CatalogChange> {
        refuse_built_in(row, "catalog", FIXED_CATALOG)?;
        let mut before = stored_catalog(row);
        validate(&before, &after)?;
        let mut holders = BTreeMap::new();
        if before.toolset_contents() != after.toolset_contents() {
            holders = holders_at(change, &row.id).await?;
        }
        let mut cautions = reused_names(&before, &after, &holders);
        let (mut renamed, mut guessed) = (Vec::new(), Vec::new());
        for (from, to) in before.renamed_toolsets(&after) {
            before.rename_toolset(&from, &to);
            toolsets::rename(&mut change.tx, &row.id, &from, &to).await?;
            change.evict(Subject::AllCredentialsUsersAndClients);
            renamed.push(match holders.get(&from) {
                Some(holders) => t!("toolset {from}: renamed to {to}, followed by {holders}", from, to, holders),
                None => t!("toolset {from}: renamed to {to}", from, to),
            });
            // The admin may have moved its tools in order to take them from its holders.
            guessed.extend(holders.get(&from).filter(|_| kind != Kind::Rename).map(|holders| {
                t!(
                    "toolset {from}: counts as renamed, which opens {to} to {holders}. To take its tools from them \
                     instead, first save the tools with no toolset",
                    from,
                    to,
                    holders
                )
            }));
        }
        cautions.extend(emptied_toolsets(&before, &after, &holders));
        let mut changes = [&renamed[..], &cautions[..]].concat();
        cautions.extend(guessed);
        for difference in differences(&before, &after, &holders.keys().map(String::as_str).collect()) {
            cautions.extend((kind == Kind::File && difference.lifts_limit).then(|| difference.text.clone()));
            changes.push(difference.text);
        }

        let mut outcome = CatalogChange { changes, cautions, renamed, is_saved: false };
        outcome.is_saved = outcome.cautions.is_empty()
            || match confirmed {
                Confirmed::Nothing => false,
                Confirmed::Seen(digest) => digest == outcome.digest(),
                Confirmed::Anything => true,
            };
        if outcome.is_saved {
            let event = Event::new("catalog.changed");
            let event = put_catalog(change, actor, row, after, &outcome.changes, event)?;
            self.apply_edit(change, actor, row, ResourceEdit::default(), event).await?;
        }
        Ok(outcome)
    }
}

fn edited_catalog(row: &ResourceRow, edit: impl FnOnce(&mut Catalog) -> Result<()>) -> Result<Catalog> {
    let before = stored_catalog(row);
    let mut after = before.clone();
    edit(&mut after)?;
    note_set_levels(&before, &mut after);
    after.keep_learnt(&before);
    if row.upstream.is_some() {
        keep_pages(&before, &mut after);
    }
    Ok(after)
}

pub(super) fn stored_catalog(row: &ResourceRow) -> Catalog {
    let mut catalog = row.catalog.as_deref().cloned().unwrap_or(Catalog::unlisted());
    catalog.mark_blocked();
    catalog
}

pub(super) fn changes_in(before: &Catalog, after: &Catalog) -> Vec<Message> {
    differences(before, after, &BTreeSet::new()).into_iter().map(|difference| difference.text).collect()
}

/// Puts a catalog in the row, and its changes in the audit log.
pub(super) fn put_catalog(
    change: &mut Change,
    actor: &Actor,
    row: &mut ResourceRow,
    catalog: Catalog,
    changes: &[Message],
    event: Event,
) -> Result<Event> {
    let mut parts = changes.chunks(CHANGES_PER_RECORD);
    let event = event.with("actions", catalog.actions.len()).with("changes", parts.next());
    for part in parts {
        let more = Event::new("catalog.more_changes").resource(&row.id).with("name", &row.name);
        change.record(actor, more.with("changes", part))?;
    }
    row.catalog = Some(Json(catalog));
    Ok(event)
}

pub(in crate::service) fn validate(before: &Catalog, after: &Catalog) -> Result<()> {
    catalog_file::validate(after).and_then(|()| catalog_file::validate_additions(before, after)).map_err(at("catalog"))
}

/// A level that an admin changed no longer follows the upstream's hints. An export from before the hint changed
/// is no such choice.
fn note_set_levels(before: &Catalog, after: &mut Catalog) {
    for (name, action) in after.actions.iter_mut() {
        match before.actions.get(name) {
            Some(old) if old.level != action.level && action.hint.is_none_or(|hint| old.hint == Some(hint)) => {
                (action.hint, action.awaits_review) = (None, false);
            }
            // Or the next import would take the hint that it knows for a new one.
            Some(old) if action.awaits_review => action.hint = action.hint.or(old.hint),
            _ => {}
        }
    }
}

/// A tool's page comes from its upstream, so a file that leaves it out has not removed it.
fn keep_pages(before: &Catalog, after: &mut Catalog) {
    for (name, action) in after.actions.iter_mut().filter(|(_, it)| it.page.is_none() && it.blocked.is_none()) {
        action.page = before.actions.get(name).and_then(|old| old.page.clone());
    }
}

async fn holders_at(change: &mut Change, resource_id: &str) -> Result<BTreeMap<String, Holders>> {
    let mut holders: BTreeMap<String, Holders> = BTreeMap::new();
    for (list, owner, count) in toolsets::of_credentials(&mut change.tx, resource_id, change.now).await? {
        for name in list.names().unwrap_or_default() {
            let holders = holders.entry(name).or_default();
            holders.credentials += count;
            holders.owners.insert(owner.clone());
        }
    }
    for exception in users::access_exceptions_at(&mut change.tx, resource_id).await? {
        for name in exception.access.toolsets.names().unwrap_or_default() {
            holders.entry(name).or_default().exceptions.insert(exception.user.clone());
        }
    }
    for given in groups::access_at(&mut change.tx, resource_id).await? {
        for name in given.access.toolsets.names().unwrap_or_default() {
            holders.entry(name).or_default().groups.insert(given.group.clone());
        }
    }
    Ok(holders)
}

/// The toolsets that have anything in them, and those that have tools.
fn filled(catalog: &Catalog) -> [BTreeSet<&str>; 2] {
    let mut contents = catalog.toolset_contents();
    contents.retain(|_, items| items.iter().any(|item| matches!(item, Item::Action(_))));
    [catalog.toolsets(), contents.into_keys().collect()]
}

/// The held toolsets that are filled in `one` and not in `other`.
fn filled_only_in<'a>(
    one: &Catalog,
    other: &Catalog,
    holders: &'a BTreeMap<String, Holders>,
) -> Vec<(&'a String, &'a Holders)> {
    let (one, other) = (filled(one), filled(other));
    let differs = |name: &str| one.iter().zip(&other).any(|(one, other)| one.contains(name) && !other.contains(name));
    holders.iter().filter(|(name, _)| differs(name)).collect()
}

fn reused_names(before: &Catalog, after: &Catalog, holders: &BTreeMap<String, Holders>) -> Vec<Message> {
    let say = |(name, holders): (&String, &Holders)| {
        t!("toolset {name}: filled again, which opens it to {holders}", name, holders)
    };
    filled_only_in(after, before, holders).into_iter().map(say).collect()
}

fn emptied_toolsets(before: &Catalog, after: &Catalog, holders: &BTreeMap<String, Holders>) -> Vec<Message> {
    let say = |(name, holders): (&String, &Holders)| {
        t!("toolset {name}: emptied, which takes its tools from {holders}", name, holders)
    };
    filled_only_in(before, after, holders).into_iter().map(say).collect()
}

impl Translatable for Holders {
    fn to_argument(&self) -> Argument {
        let names = |all: Vec<Message>| {
            let names = Message::join(all.iter().take(NAMES_SHOWN), ", ");
            match all.len().saturating_sub(NAMES_SHOWN) {
                0 => names,
                more => t!("{names} and {more} more", names, more),
            }
        };
        let owners = names(self.owners.iter().map(Message::from).collect());
        let groups = self.groups.iter().map(|group| t!("the group {group}", group).meaning("dative"));
        let given: Vec<Message> = self.exceptions.iter().map(Message::from).chain(groups).collect();
        let parts = [
            (self.credentials > 0).then(|| {
                plural!(self.credentials, "{n} key or grant of {owners}", "{n} keys and grants of {owners}", owners)
            }),
            (!given.is_empty()).then(|| t!("the access of {names}", names = names(given))),
        ];
        Argument::Message(
            parts
                .into_iter()
                .flatten()
                .reduce(|first, second| t!("{first}, and {second}", first, second))
                .unwrap_or_default(),
        )
    }
}
