//! Which actions an HTTP request could reach.

use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;

use super::{Action, Catalog, MAX_ACTION_NAME, Source};
use crate::policy::json;
use crate::policy::request::{HttpRequest, Path, takes_body};
use crate::policy::route::{Fit, Route};
use crate::policy::text::{excerpt, with_secrets_hidden};

/// A catalog's routes, with their actions' names.
#[derive(Clone, Default)]
pub(super) struct Routes {
    by_method: HashMap<String, Vec<(String, Route)>>,
    parameters: HashSet<String>,
}

/// A request, and where a catalog leads it.
pub struct Routed {
    /// The action's name. A request that fits no route is named by its method and path.
    pub name: String,
    /// The error says why the request cannot be read.
    pub request: Result<HttpRequest, String>,
    pub arguments: Box<RawValue>,
    /// The action that it is written for, and then those that a lenient server could take it for.
    pub reached: Vec<Reached>,
}

#[derive(Default, PartialEq)]
pub struct Reached {
    /// `None` stands for whatever the server has besides the catalog's routes.
    pub action: Option<String>,
    /// Of the route's parameters.
    pub values: Vec<(String, String)>,
}

impl Routes {
    pub fn add(&mut self, name: &str, route: &Route) {
        self.parameters.extend(route.parameters().map(str::to_owned));
        self.by_method.entry(route.method().to_owned()).or_default().push((name.to_owned(), route.clone()));
    }

    /// The routes that fit, less those which every router would pass over for another. Exact ones come first.
    fn fitting(&self, method: &str, path: &Path) -> Vec<(Reached, bool)> {
        // Servers answer HEAD with their handler for GET.
        let methods = [method].into_iter().chain((method == "HEAD").then_some("GET"));
        let routes = methods.filter_map(|method| self.by_method.get(method)).flatten();
        let mut fits: Vec<(&String, &Route, Fit)> =
            routes.filter_map(|(name, route)| Some((name, route, route.fit(path)?))).collect();
        let certain: Vec<&Route> = fits.iter().filter(|(.., fit)| fit.is_certain).map(|(_, route, _)| *route).collect();
        fits.retain(|(_, route, _)| !certain.iter().any(|other| other.precedes(route)));
        fits.sort_by_key(|(.., fit)| (!fit.is_exact, !fit.is_certain));
        let reached = |(name, _, Fit { is_exact, values, .. }): (&String, _, _)| {
            (Reached { action: Some(name.clone()), values }, is_exact)
        };
        fits.into_iter().map(reached).collect()
    }

    fn reached_by(&self, request: &HttpRequest) -> Vec<Reached> {
        let mut reached = Vec::new();
        for path in request.paths() {
            let fitting = self.fitting(&request.method, &path);
            let unlisted = (!fitting.iter().any(|(_, is_exact)| *is_exact)).then(Reached::default);
            for found in unlisted.into_iter().chain(fitting.into_iter().map(|(found, _)| found)) {
                reached.extend((!reached.contains(&found)).then_some(found));
            }
        }
        // `report.pdf` is seldom the report in another format, so its own route keeps the whole value.
        for (found, _) in request.shortened_paths().flat_map(|path| self.fitting(&request.method, &path)) {
            reached.extend(reached.iter().all(|known| known.action != found.action).then_some(found));
        }
        reached
    }
}

impl Routed {
    /// Takes what [`HttpRequest::read`] does.
    pub fn of<'a>(
        catalog: &Catalog,
        method: &str,
        target: &str,
        headers: impl IntoIterator<Item = (&'a str, &'a str)>,
        body: Option<&str>,
    ) -> Self {
        match HttpRequest::read(method, target, headers, body) {
            Ok(request) => Self::of_request(catalog, request),
            Err(fault) => Self {
                name: unlisted_name(method, target.split('?').next().unwrap_or_default()),
                request: Err(fault),
                arguments: json::empty_object().to_owned(),
                reached: Vec::new(),
            },
        }
    }

    pub fn of_request(catalog: &Catalog, request: HttpRequest) -> Self {
        let reached = catalog.actions.routes().reached_by(&request);
        let listed = reached.first().and_then(|first| first.action.clone());
        let name = listed.unwrap_or_else(|| unlisted_name(&request.method, request.path()));
        Self { name, arguments: request.as_arguments(), request: Ok(request), reached }
    }

    /// Its path, if it is written for a listed action.
    pub fn listed_path(&self) -> Option<&str> {
        self.reached.first()?.action.as_ref().and(self.request.as_ref().ok()).map(HttpRequest::path)
    }
}

impl Catalog {
    pub fn has_routes(&self) -> bool {
        self.actions.values().any(|action| action.route.is_some())
    }

    /// Whether another route would take the requests of this action, were it not listed.
    pub fn has_route_around(&self, action: &Action) -> bool {
        let sample = action.route.as_ref().and_then(|route| {
            let request = HttpRequest::read(route.method(), &route.sample_path(), [], None).ok()?;
            Some((route, request.paths().next()?))
        });
        sample.is_some_and(|(own, path)| {
            let mut others = self.actions.values().filter_map(|it| it.route.as_ref()).filter(|other| *other != own);
            others.any(|other| other.method() == own.method() && other.fit(&path).is_some())
        })
    }

    /// Whether an action heeds an argument. A server ignores one that it does not take, so no value can be tied to that.
    pub fn takes(&self, action: &Action, name: &str) -> bool {
        let is_among = |all: &[String]| all.iter().any(|it| it == name || name.split('.').next() == Some(it));
        match (&action.route, &action.query) {
            (Some(route), _) if route.parameters().any(|it| it == name) => true,
            (Some(_), Some(query)) => query.iter().any(|it| it == name),
            // Where the API has that name in its paths, it is not also a filter of every other route.
            (Some(route), None) => !takes_body(route.method()) && !self.actions.routes().parameters.contains(name),
            // Only a server that asks for itself has no pinned schema, and it knows which arguments it takes.
            (None, _) => action.parameters.as_deref().map_or(self.source == Source::Admins, is_among),
        }
    }
}

fn unlisted_name(method: &str, path: &str) -> String {
    let [method, path] = [method, path].map(|text| &text[..text.floor_char_boundary(4 * MAX_ACTION_NAME)]);
    let name = excerpt(&with_secrets_hidden(&format!("{method} {path}")), MAX_ACTION_NAME);
    Some(&name[..name.floor_char_boundary(MAX_ACTION_NAME)])
        .filter(|it| !it.is_empty())
        .unwrap_or("(no request)")
        .into()
}
