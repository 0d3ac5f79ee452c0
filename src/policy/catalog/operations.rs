//! Merges an OpenAPI document's operations into a catalog. What an admin has chosen stays.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::import::can_be_action;
use super::{Action, Catalog, MAX_ACTION_NAME, UnknownActions};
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
    /// The actions that have another route now.
    pub changed: Vec<String>,
    /// The catalog's routes that the document lacks. They stay.
    pub missing: Vec<String>,
    /// What was left out, and why. Safe to show.
    pub skipped: Vec<String>,
    /// How many of the added and changed ones run only once they have been reviewed.
    pub withheld: usize,
}

/// The first import is accepted as it stands, since the operator has just chosen that document.
pub fn merge(catalog: &mut Catalog, has_catalog: bool, Operations { read, skipped }: Operations) -> Merged {
    let withholds = !catalog.actions.is_empty() && !catalog.follow_upstream;
    if !has_catalog {
        catalog.unknown_actions = UnknownActions::Deny;
    }
    let mut merged = Merged { listed: read.len(), skipped, ..Merged::default() };
    let routes = catalog.actions.iter().filter_map(|(name, action)| Some((name, action.route.as_ref()?)));
    let routes: Vec<(&String, &Route)> = routes.collect();
    // An admin may have let a parameter take the rest of the path, which the document cannot say.
    let loose = routes.iter().map(|(name, route)| (route.shape().replace("{...}", "{}"), (*name).clone()));
    let mut by_shape: HashMap<String, String> = loose.collect();
    by_shape.extend(routes.iter().map(|(name, route)| (route.shape(), (*name).clone())));
    let stored =
        |it: &Operation| by_shape.get(&it.route.shape()).or(by_shape.get(&it.route.shape().replace("{...}", "{}")));
    let read: Vec<(Option<String>, Operation)> = read.into_iter().map(|it| (stored(&it).cloned(), it)).collect();
    // Those that keep their routes, so that no other operation takes their entries by name.
    let mut taken: BTreeSet<String> = read.iter().filter_map(|(name, _)| name.clone()).collect();
    let mut seen: HashMap<String, String> = HashMap::new();

    for (known, operation) in read {
        let entry = first_entry(&operation, withholds);
        let first = seen.get(&operation.route.shape()).cloned();
        let name = first.clone().or(known.clone()).unwrap_or_else(|| free_name(&operation, &taken));
        let blocked = entry.blocked_by_name(operation.id.as_ref().filter(|id| can_be_action(id)).unwrap_or(&name));
        let action = catalog.actions.entry(name.clone()).or_insert_with(|| {
            merged.added.push(name.clone());
            entry.clone()
        });
        if first.is_some() {
            merged
                .skipped
                .push(format!("{}: it counts as {name}, whose route fits the same requests", operation.route));
        } else if known.is_some() || action.route == entry.route {
            action.query = entry.query.filter(|_| action.blocked.is_none());
        } else if let Some(blocked) = action.blocked.filter(|_| action.route.is_some()) {
            // Its old route stays blocked, in case the server still has it.
            let name = free_name(&Operation { id: None, ..operation }, &taken);
            catalog.actions.insert(name.clone(), entry.into_blocked(blocked));
            merged.added.push(name.clone());
            taken.insert(name);
            continue;
        } else {
            merged.changed.push(name.clone());
            reroute(action, entry);
        }
        if let Some(entry) = blocked.or_else(|| action.blocked_by_name(&name)).filter(|_| action.blocked.is_none()) {
            *action = action.clone().into_blocked(entry);
        }
        seen.entry(operation.route.shape()).or_insert_with(|| name.clone());
        taken.insert(name);
    }
    let is_missing = |(name, action): &(&String, &Action)| action.route.is_some() && !taken.contains(*name);
    merged.missing = catalog.actions.iter().filter(is_missing).map(|(name, _)| name.clone()).collect();
    let touched = merged.added.iter().chain(&merged.changed).filter_map(|name| catalog.actions.get(name));
    merged.withheld = touched.filter(|action| catalog.withholds(action)).count();
    merged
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

/// The admin's choices were made for the old route. They stay, unless the new method calls for more.
fn reroute(action: &mut Action, entry: Action) {
    let method = |action: &Action| action.route.as_ref().map(|route| route.method().to_owned());
    if action.route.is_some() && method(action) != method(&entry) {
        (action.level, action.approval) = (action.level.max(entry.level), action.approval || entry.approval);
        (action.awaits_review, action.is_new) = (true, entry.is_new);
    }
    (action.route, action.query) = (entry.route, entry.query);
}

/// Its id, or else its route.
fn free_name(operation: &Operation, taken: &BTreeSet<String>) -> String {
    let route = operation.route.to_string();
    let start = route[..route.floor_char_boundary(MAX_ACTION_NAME - 16)].to_owned();
    let numbered = (2..=taken.len() + 2).map(|number| format!("{start} ({number})"));
    let mut names = operation.id.clone().into_iter().chain([route]).chain(numbered);
    names.find(|name| can_be_action(name) && !taken.contains(name)).unwrap_or_default()
}

impl Merged {
    /// For the admin, a sentence each.
    pub fn in_words(&self) -> Vec<String> {
        let named = |names: &[String]| excerpt(&names.join(", "), 400);
        let Self { listed, added, changed, missing, skipped, withheld } = self;
        let sentences = [
            Some(format!("Operations in the document: {listed}. New: {}.", added.len())),
            (!changed.is_empty()).then(|| format!("With another route: {} ({}).", changed.len(), named(changed))),
            (*withheld > 0).then(|| format!("Refused until they are reviewed: {withheld}.")),
            (!missing.is_empty())
                .then(|| format!("Not in the document, and kept: {} ({}).", missing.len(), named(missing))),
        ];
        let shown = skipped.iter().take(MAX_SKIPPED_SAID).map(|what| format!("Left out {what}."));
        let more = (skipped.len() > MAX_SKIPPED_SAID).then(|| format!("Left out in all: {}.", skipped.len()));
        sentences.into_iter().flatten().chain(shown).chain(more).collect()
    }
}
