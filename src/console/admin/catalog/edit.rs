//! The ways in which the console changes a catalog. None of them unblocks an action.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result, at};
use crate::policy::blocklist::Blocked;
use crate::policy::catalog::{Action, Catalog, Member, UnknownActions};
use crate::policy::catalog_file;
use crate::policy::scope::Level;
use crate::policy::text::excerpt;

/// What to set on many actions at once. What is `None` stays as it is.
#[derive(Default)]
pub struct Bulk {
    pub level: Option<Level>,
    pub toolset: Option<Option<String>>,
    pub rate: Option<Option<u32>>,
    pub price: Option<Option<i64>>,
    pub approval: Option<bool>,
    pub disabled: Option<bool>,
}

impl Bulk {
    /// Whoever edits an action has looked at it, so it no longer awaits review. It follows the upstream's hints
    /// until they choose a level.
    pub fn apply(&self, catalog: &mut Catalog, names: &[String]) -> Result<()> {
        for name in names {
            let action = unblocked(catalog, name)?;
            action.hint = action.followed_hint().filter(|_| self.level.is_none());
            action.level = self.level.unwrap_or(action.level);
            action.toolset = self.toolset.clone().unwrap_or_else(|| action.toolset.take());
            action.rate = self.rate.unwrap_or(action.rate);
            action.price = self.price.unwrap_or(action.price);
            action.approval = self.approval.unwrap_or(action.approval);
            action.disabled = self.disabled.unwrap_or(action.disabled);
            action.awaits_review = false;
            // Or the case that review added would get round what has just been chosen.
            if self.level == Some(Level::Create) || self.price.flatten().is_some() {
                action.set_read_without(&[]);
            }
            if action.level == Level::Read && action.price.is_some() {
                let message = t!("{name} would be a read tool with a price, and a read credential never spends", name);
                return Err(Error::invalid("price", message));
            }
        }
        Ok(())
    }
}

pub fn block(catalog: &mut Catalog, names: &[String], entry: Blocked) -> Result<()> {
    for name in names {
        let action = unblocked(catalog, name)?;
        *action = action.clone().into_blocked(entry);
    }
    Ok(())
}

/// Where tools that are not listed can be called, removing one would lift its limits and not stop it.
pub fn remove(catalog: &mut Catalog, names: &[String]) -> Result<()> {
    let unlisted_pass = catalog.unknown_actions == UnknownActions::Create;
    for name in names {
        if let Some(limit) = unblocked(catalog, name)?.limit().filter(|_| unlisted_pass) {
            let message = t!(
                "nothing was removed: {name} {limit}, and off the list any credential with create could call it \
                 freely. Keep it listed and disabled, or first have tools that are not listed refused",
                name,
                limit
            );
            return Err(Error::invalid("tool", message));
        }
        let action = unblocked(catalog, name)?.clone();
        if catalog.has_route_around(name, &action) {
            let message =
                t!("nothing was removed: another route would take the requests of {name}. Disable it instead", name);
            return Err(Error::invalid("tool", message));
        }
        keep_blocked_cases(name, &action, None)?;
        catalog.actions.remove(name);
    }
    Ok(())
}

/// Adds the actions that are not listed yet. One whose name is on the blocklist comes in blocked.
/// Returns how many it added.
pub fn add(catalog: &mut Catalog, names: &BTreeSet<&str>, level: Level) -> Result<usize> {
    let before = catalog.clone();
    for &name in names {
        let action = || Blocked::by_name(name).map_or(Action::at(level), Action::blocked_as);
        catalog.actions.entry(name.to_owned()).or_insert_with(action);
    }
    if catalog.actions.len() == before.actions.len() {
        return Err(Error::invalid("names", t!("name a tool that is not listed yet")));
    }
    catalog_file::validate(catalog)
        .and_then(|()| catalog_file::validate_additions(&before, catalog))
        .map_err(at("names"))?;
    Ok(catalog.actions.len() - before.actions.len())
}

/// Sets the level that a prompt, or the resources under a prefix, need. `None` disables them.
pub fn limit_member(members: &mut BTreeMap<String, Member>, name: &str, level: Option<Level>) {
    let member = members.entry(name.to_owned()).or_default();
    (member.disabled, member.level) = (level.is_none(), level.unwrap_or(member.level));
}

/// The file's catalog, except that blocked actions stay, and no limit is lifted by leaving it out.
pub fn replacement(catalog: &Catalog, mut file: Catalog) -> Result<Catalog> {
    let mut left_out = catalog.actions.iter().filter(|(name, _)| !file.actions.contains_key(*name));
    if file.unknown_actions == UnknownActions::Create
        && let Some((name, limit)) = left_out.find_map(|(name, action)| Some((name, action.limit()?)))
    {
        let message = t!(
            "{name} {limit}, and off the list any credential with create could call it freely. \
             List it in the file, or write unknown_actions = \"deny\"",
            name,
            limit
        );
        return Err(Error::invalid("catalog", message));
    }
    for (name, action, entry) in catalog.actions.iter().filter_map(|(name, it)| Some((name, it, it.blocked?))) {
        let kept = file.actions.entry(name.clone()).or_insert_with(|| action.clone().into_blocked(entry));
        if kept.blocked.is_none() {
            let message =
                t!("{name} is blocked, so the file must leave it out or say blocked = \"{id}\"", name, id = entry.id());
            return Err(Error::invalid("catalog", message));
        }
        kept.route = action.route.clone().or(kept.route.take());
    }
    catalog.actions.iter().try_for_each(|(name, before)| keep_blocked_cases(name, before, file.actions.get(name)))?;
    Ok(file)
}

/// A blocked case stays, and so do the cases in front of it, which could hide it.
pub fn keep_blocked_cases(name: &str, before: &Action, after: Option<&Action>) -> Result<()> {
    let Some(last) = before.cases.iter().rposition(|case| case.blocked.is_some()) else {
        return Ok(());
    };
    if after.is_some_and(|after| after.blocked.is_some() || after.cases.starts_with(&before.cases[..=last])) {
        return Ok(());
    }
    let message = t!(
        "case {case} of {name} is blocked, so it and the cases in front of it stay as they are",
        case = last + 1,
        name
    );
    Err(Error::invalid("catalog", message))
}

pub fn unblocked<'a>(catalog: &'a mut Catalog, name: &str) -> Result<&'a mut Action> {
    let shown = excerpt(name, 100);
    if let Some(entry) = catalog.blocked(name) {
        return Err(Error::invalid(
            "tool",
            t!("{shown} stays blocked: no key or token can ever {deed}", shown, deed = entry.deed()),
        ));
    }
    catalog
        .actions
        .get_mut(name)
        .ok_or_else(|| Error::invalid("tool", t!("{shown} is not in the catalog any more", shown)))
}
