//! Merges an OpenAPI document's operations into a catalog. What an admin has chosen stays.

mod prefix;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;

use super::import::can_be_action;
use super::routes::name_for;
use super::{Action, Catalog, UnknownActions};
use crate::message::Message;
use crate::policy::catalog_file::toolset_name;
use crate::policy::openapi::{Operation, Operations};
use crate::policy::request::takes_body;
use crate::policy::route::Route;
use crate::policy::scope::Level;
use crate::policy::text::excerpt;

const MAX_SKIPPED_SAID: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct Merged {
    /// How many operations the document has that could be read.
    pub listed: usize,
    /// The actions that are new in the catalog.
    pub added: Vec<String>,
    /// The actions that have another route now, or have lost a parameter that a rule names.
    pub changed: Vec<String>,
    /// The catalog's routes that the document lacks. They stay.
    pub missing: Vec<String>,
    /// What was left out, and why. Safe to show.
    pub skipped: Vec<Message>,
    /// How many of the added and changed ones run only once they have been reviewed.
    pub withheld: usize,
}

/// The first import is accepted as it stands, since the operator has just chosen that document.
pub fn merge(catalog: &mut Catalog, has_catalog: bool, operations: Operations) -> Merged {
    let Operations { read, skipped, prefix, used_prefix } = operations;
    let withholds = !catalog.actions.is_empty() && !catalog.follow_upstream;
    if !has_catalog {
        catalog.unknown_actions = UnknownActions::Deny;
    }
    catalog.path_prefix = prefix;
    let mut moved = prefix::follow(catalog, &read, &used_prefix);
    let mut merged =
        Merged { listed: read.len(), skipped, changed: moved.keys().cloned().collect(), ..Merged::default() };
    let read = with_entries(catalog, read);
    // Those that keep their routes, so that no other operation takes their entries by name.
    let mut taken: BTreeSet<String> = read.iter().filter_map(|(name, _)| name.clone()).collect();
    let mut seen = HashMap::<String, String>::new();

    for (known, operation) in read {
        let (entry, id) = (first_entry(&operation, withholds), operation.id.filter(|id| can_be_action(id)));
        let twin = seen.get(&operation.route.shape()).cloned();
        let name = twin.clone().or(known.clone()).or(id.clone().filter(|id| !taken.contains(id)));
        let name = name.unwrap_or_else(|| name_for(&operation.route, |name| taken.contains(name)));
        let blocked = entry.blocked_by_name(id.as_ref().unwrap_or(&name));
        let action = match catalog.actions.entry(name.clone()) {
            Entry::Vacant(place) => {
                merged.added.push(name.clone());
                place.insert(entry)
            }
            Entry::Occupied(place) if twin.is_some() => {
                merged.skipped.push(t!(
                    "{route}: it counts as {name}, which fits the same requests",
                    route = operation.route,
                    name
                ));
                place.into_mut()
            }
            Entry::Occupied(place) => {
                let action = place.into_mut();
                let old = action.clone();
                let must_be_reviewed = update(action, entry, known.is_some());
                if !moved.contains_key(&name) {
                    merged.changed.extend((must_be_reviewed || action.route != old.route).then(|| name.clone()));
                    moved.extend((action.route != old.route).then(|| (name.clone(), old)));
                }
                action
            }
        };
        if let Some(entry) = blocked.or_else(|| action.blocked_by_name(&name)).filter(|_| action.blocked.is_none()) {
            *action = action.clone().into_blocked(entry);
        }
        seen.entry(operation.route.shape()).or_insert_with(|| name.clone());
        taken.insert(name);
    }
    for name in took_stricter_requests(catalog, &moved, &taken) {
        catalog.actions.get_mut(&name).into_iter().for_each(|action| hold_back(action, withholds));
    }
    moved.values().for_each(|old| catalog.keep_old_route(old));
    let is_missing = |(name, action): &(&String, &Action)| action.route.is_some() && !taken.contains(*name);
    merged.missing = catalog.actions.iter().filter(is_missing).map(|(name, _)| name.clone()).collect();
    let touched = merged.added.iter().chain(&merged.changed).filter_map(|name| catalog.actions.get(name));
    merged.withheld = touched.filter(|action| catalog.withholds(action)).count();
    merged
}

/// Those that have moved and may get the requests of an entry that needs more. `listed` are the document's.
fn took_stricter_requests(
    catalog: &Catalog,
    moved: &BTreeMap<String, Action>,
    listed: &BTreeSet<String>,
) -> Vec<String> {
    let routes = |name: &String| {
        let action = catalog.actions.get(name)?;
        let now = action.route.as_ref()?;
        Some((action, now, moved.get(name).and_then(|old| old.route.as_ref()).unwrap_or(now), listed.contains(name)))
    };
    let undercuts = |name: &String| {
        let Some((action, now, old, _)) = routes(name).filter(|(action, ..)| action.blocked.is_none()) else {
            return false;
        };
        let had_none = moved.get(name).is_some_and(|old| old.route.is_none());
        let has_widened = now.parameters().count() > old.parameters().count();
        let others = catalog.actions.keys().filter(|other| *other != name).filter_map(routes);
        others.filter(|(other, ..)| other.is_limited() || other.level > action.level).any(|(_, is, was, is_listed)| {
            let is_under = is.would_take_from(now) || was.would_take_from(now);
            let was_under = !has_widened && old.is_narrower_than(was);
            // A route that the document lacks may have moved on the server too.
            let has_left_it = !is_listed && old.would_take_from(was) && !now.overlaps(is);
            match had_none {
                true => is_under,
                false => (is_under && !was_under || has_left_it) && now.start_beside(old) != is.start_beside(was),
            }
        })
    };
    moved.keys().filter(|name| undercuts(name)).cloned().collect()
}

/// A catalog that follows its server withholds nothing, so there only disabling it keeps a limit from being lost.
fn hold_back(action: &mut Action, withholds: bool) {
    (action.awaits_review, action.is_new) = (true, withholds);
    action.disabled |= !withholds;
}

/// Each operation with the name of the entry that has its route.
fn with_entries(catalog: &Catalog, operations: Vec<Operation>) -> Vec<(Option<String>, Operation)> {
    let mut by_shape: HashMap<String, &String> =
        catalog.actions.routed().map(|(name, route)| (route.loose_shape(), name)).collect();
    by_shape.extend(catalog.actions.routed().map(|(name, route)| (route.shape(), name)));
    let stored = |route: &Route| by_shape.get(&route.shape()).or(by_shape.get(&route.loose_shape())).copied().cloned();
    operations.into_iter().map(|operation| (stored(&operation.route), operation)).collect()
}

fn first_entry(Operation { route, query, tag, .. }: &Operation, is_new: bool) -> Action {
    let words = |tag: &String| tag.split([' ', ',']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    Action {
        route: Some(route.clone()),
        query: Some(query.clone()),
        toolset: tag.as_ref().and_then(|tag| toolset_name(&words(&excerpt(tag, 200))).ok()),
        approval: route.method() == "DELETE",
        awaits_review: true,
        is_new,
        ..Action::at(if takes_body(route.method()) { Level::Create } else { Level::Read })
    }
}

/// The admin's choices stay. Where they were made for something else than the operation is now, it must be reviewed.
fn update(action: &mut Action, entry: Action, keeps_route: bool) -> bool {
    let old = action.clone();
    let compare = |new: &Action, by: fn(&Route, &Route) -> bool| {
        new.route.as_ref().zip(old.route.as_ref()).is_some_and(|(new, old)| by(new, old))
    };
    if !keeps_route || compare(&entry, Route::reorders) {
        action.route = entry.route.map(|route| old.route.iter().fold(route, Route::named_like));
    }
    if action.blocked.is_some() {
        return false;
    }
    action.query = entry.query;
    let [was, is] = [&old, &*action].map(|action| action.route.as_ref().map_or("GET", Route::method));
    let has_other_method = was != is;
    let loses_a_rule =
        old.ruled_names().any(|name| old.argument_names().contains(&name) && !action.argument_names().contains(&name));
    if has_other_method {
        (action.level, action.approval) = (action.level.max(entry.level), action.approval || entry.approval);
    }
    let in_path = |action: &Action, name: &str| action.route.iter().flat_map(Route::parameters).any(|it| it == name);
    let left_the_path = action.query.iter().flatten().any(|name| in_path(&old, name) && !in_path(action, name));
    // These two even with no rule, since a key can be tied to the name.
    let reuses_a_name = left_the_path || compare(action, Route::reuses_a_name_of);
    let must_be_reviewed = has_other_method || loses_a_rule || reuses_a_name;
    if must_be_reviewed {
        hold_back(action, entry.is_new);
    }
    must_be_reviewed
}

impl Merged {
    /// For the admin, a sentence each.
    pub fn in_words(&self) -> Vec<Message> {
        let named = |names: &[String]| excerpt(&names.join(", "), 400);
        let Self { listed, added, changed, missing, skipped, withheld } = self;
        let sentences = [
            Some(t!("Operations in the document: {listed}. New: {count}.", listed, count = added.len())),
            (!changed.is_empty()).then(|| {
                t!(
                    "With another route or other parameters: {count} ({changed}).",
                    count = changed.len(),
                    changed = named(changed)
                )
            }),
            (*withheld > 0).then(|| t!("Refused until they are reviewed: {withheld}.", withheld)),
            (!missing.is_empty()).then(|| {
                t!(
                    "Not in the document, and kept: {count} ({missing}).",
                    count = missing.len(),
                    missing = named(missing)
                )
            }),
        ];
        let shown = skipped.iter().take(MAX_SKIPPED_SAID).map(|what| t!("Left out {what}.", what));
        let more = (skipped.len() > MAX_SKIPPED_SAID).then(|| t!("Left out in all: {count}.", count = skipped.len()));
        sentences.into_iter().flatten().chain(shown).chain(more).collect()
    }
}

#[cfg(test)]
mod tests;
