//! Moves a catalog's routes along when its API's paths get another prefix.

use std::collections::{BTreeMap, HashSet};

use crate::policy::catalog::{Action, Catalog};
use crate::policy::openapi::Operation;
use crate::policy::route::Route;

/// Also moves those that the document lacks. Returns the moved entries as they were.
pub fn follow(catalog: &mut Catalog, operations: &[Operation], to: &str) -> BTreeMap<String, Action> {
    let Some(from) = catalog.imported_prefix.replace(to.to_owned()).filter(|from| from != to) else {
        return BTreeMap::new();
    };
    let listed: HashSet<String> = operations.iter().map(|operation| operation.route.loose_shape()).collect();
    let is_listed = |route: &Route| listed.contains(&route.loose_shape());
    let destination = |route: &Route| {
        let moved: Route = format!("{} {to}{}", route.method(), behind(&from, route)?).parse().ok()?;
        let is_there = is_listed(route) || to.len() > from.len() && behind(to, route).is_some();
        (is_listed(&moved) || !is_there).then_some(moved)
    };
    let (mut moves, mut occupied) = (Vec::new(), HashSet::new());
    for (name, route) in catalog.actions.routed() {
        match destination(route) {
            Some(moved) => moves.push((name.clone(), moved)),
            None => drop(occupied.insert(route.shape())),
        }
    }
    // A document that shares few routes with the last one describes another API behind the same proxy.
    if 2 * moves.iter().filter(|(_, route)| is_listed(route)).count() <= moves.len().min(operations.len()) {
        return BTreeMap::new();
    }
    let apply = |(name, route): (String, Route)| {
        let action = catalog.actions.get_mut(&name)?;
        let moved = Action { route: Some(route), ..action.clone() };
        Some((name, std::mem::replace(action, moved)))
    };
    moves.into_iter().filter(|(_, route)| !occupied.contains(&route.shape())).filter_map(apply).collect()
}

fn behind<'a>(prefix: &str, route: &'a Route) -> Option<&'a str> {
    route.template().strip_prefix(prefix).filter(|rest| rest.starts_with('/'))
}
