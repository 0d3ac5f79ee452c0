//! What follows from a catalog's routes for its edits, and for the values that a credential is tied to.

use super::import::can_be_action;
use super::routing::Routes;
use super::{Action, Catalog, MAX_ACTION_NAME, MAX_ACTIONS, Source, UnknownActions};
use crate::policy::request::takes_body;
use crate::policy::route::Route;
use crate::policy::scope::Level;

impl Catalog {
    pub fn has_routes(&self) -> bool {
        self.actions.values().any(|action| action.route.is_some())
    }

    /// Whether the route of an action of another name would take this one's requests, were it not listed.
    pub fn has_route_around(&self, name: &str, action: &Action) -> bool {
        let others = || self.actions.routed().filter(|(other, _)| *other != name);
        action.route.as_ref().is_some_and(|route| others().any(|(_, other)| other.would_take_from(route)))
    }

    /// Whether the requests of an entry that is gone, or has another route now, could need less than they did.
    pub fn lets_slip(&self, old: &Action) -> bool {
        old.is_limited() && self.unknown_actions == UnknownActions::Create
            || (old.is_limited() || old.level == Level::Create) && self.has_route_around("", old)
    }

    /// Keeps such an entry under a name of its own, in case the server still has that route.
    pub fn keep_old_route(&mut self, old: &Action) {
        let Some(route) = old.route.as_ref().filter(|_| self.lets_slip(old)) else {
            return;
        };
        let shape = route.shape();
        if !self.actions.routed().any(|(_, other)| other.method() == route.method() && other.shape() == shape) {
            let name = name_for(route, |name| self.actions.contains_key(name));
            self.actions.insert(name, old.clone());
        }
    }

    /// Whether an action heeds an argument. A server ignores one that it does not take, so no value can be tied to that.
    pub fn takes(&self, action: &Action, name: &str) -> bool {
        let is_among = |all: &[String]| all.iter().any(|it| it == name || name.split('.').next() == Some(it));
        match (&action.route, &action.query) {
            (Some(route), _) if route.parameters().any(|it| it == name) => true,
            (Some(_), Some(query)) => query.iter().any(|it| it == name),
            // In a catalog that says nothing of queries, all are the call's arguments. But a name from the API's paths is
            // not also a filter of every other route.
            (Some(route), None) => {
                let Routes { parameters, lists_a_query, .. } = self.actions.routes();
                !takes_body(route.method()) && !lists_a_query && !parameters.contains(name)
            }
            // Only a server that asks for itself has no pinned schema, and it knows which arguments it takes.
            (None, _) => action.parameters.as_deref().map_or(self.source == Source::Admins, is_among),
        }
    }
}

impl Action {
    /// Beyond its level.
    pub fn is_limited(&self) -> bool {
        self.blocked.is_some() || self.limit().is_some()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.route.as_ref().zip(other.route.as_ref()).is_some_and(|(ours, theirs)| ours.overlaps(theirs))
    }

    /// An argument that a rule or a case names, and that no request can have any more.
    pub fn stray_rule(&self) -> Option<&str> {
        self.route.as_ref().filter(|route| !takes_body(route.method()) && self.query.is_some())?;
        self.ruled_names().find(|name| !self.argument_names().contains(name))
    }

    pub(super) fn ruled_names(&self) -> impl Iterator<Item = &str> {
        self.arguments.keys().chain(self.cases.iter().flat_map(|case| case.when.keys())).map(String::as_str)
    }
}

/// For an action that has no other.
pub(super) fn name_for(route: &Route, is_taken: impl Fn(&str) -> bool) -> String {
    let route = route.to_string();
    let start = route[..route.floor_char_boundary(MAX_ACTION_NAME - 16)].to_owned();
    let numbered = (2..=MAX_ACTIONS).map(|number| format!("{start} ({number})"));
    [route].into_iter().chain(numbered).find(|name| can_be_action(name) && !is_taken(name)).unwrap_or_default()
}
