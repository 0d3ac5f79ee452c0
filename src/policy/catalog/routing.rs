//! Which actions an HTTP request could reach.

use std::collections::{HashMap, HashSet};

use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

use super::{Actions, Catalog, MAX_ACTION_NAME, MAX_URI};
use crate::policy::json;
use crate::policy::request::{HttpRequest, Path};
use crate::policy::route::{Fit, Route, Tree};
use crate::policy::text::{excerpt, with_secrets_hidden};

/// A catalog's routes.
#[derive(Clone, Default)]
pub(super) struct Routes {
    entries: Vec<Entry>,
    by_method: HashMap<String, Tree>,
    /// The names in any of their paths.
    pub parameters: HashSet<String>,
    pub lists_a_query: bool,
}

#[derive(Clone)]
struct Entry {
    action: String,
    route: Route,
    /// The catalog has it with a parameter that takes no slashes, where another route's does.
    is_widened: bool,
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

#[derive(PartialEq)]
pub struct Reached {
    /// `None` stands for whatever the server has besides the catalog's routes.
    pub action: Option<String>,
    /// Of the route's parameters.
    pub values: Vec<(String, String)>,
    /// The path as the blocklist must read it, unless the route says all that it could.
    pub words: Option<Vec<String>>,
    /// It is a route that was reached before, with a shorter value. `report.pdf` is seldom the report in another format,
    /// so this can select a case, and need not keep the limits.
    pub is_shortened: bool,
}

impl Routes {
    pub fn of(actions: &Actions) -> Self {
        let starts: HashSet<String> = actions.routed().filter_map(|(_, route)| route.start_of_rest()).collect();
        let mut routes = Self { lists_a_query: actions.values().any(|it| it.query.is_some()), ..Self::default() };
        for (name, route) in actions.routed() {
            routes.parameters.extend(route.parameters().map(str::to_owned));
            let entry = |route, is_widened| Entry { action: name.clone(), route, is_widened };
            routes.entries.push(entry(route.clone(), false));
            let widened = (!starts.is_empty()).then(|| route.widenings()).into_iter().flatten();
            let widened = widened.filter(|it| it.start_of_rest().is_some_and(|start| starts.contains(&start)));
            routes.entries.extend(widened.map(|route| entry(route, true)));
        }
        for (number, Entry { route, .. }) in routes.entries.iter().enumerate() {
            routes.by_method.entry(route.method().to_owned()).or_default().add(route, number);
        }
        routes
    }

    fn along<'a>(&'a self, method: &str, path: &Path) -> impl Iterator<Item = &'a Entry> + use<'a> {
        let numbers = self.by_method.get(method).map(|tree| tree.along(path)).unwrap_or_default();
        numbers.into_iter().filter_map(|number| self.entries.get(number))
    }

    /// The routes that fit, less those which every router would pass over for another. What the path is written for
    /// comes first, and is no action unless one fits exactly.
    fn fitting(&self, method: &str, path: &Path) -> Vec<Reached> {
        // Servers answer HEAD with their handler for GET.
        let methods = [method].into_iter().chain((method == "HEAD").then_some("GET"));
        let entries = methods.flat_map(|method| self.along(method, path));
        let mut fits: Vec<(&Entry, Fit<'_>)> = entries.filter_map(|it| Some((it, it.route.fit(path)?))).collect();
        for (_, fit) in fits.iter_mut().filter(|(entry, _)| entry.is_widened) {
            (fit.is_exact, fit.is_certain) = (false, false);
        }
        fits.sort_by_key(|(_, fit)| (!fit.is_exact, !fit.is_certain));
        let unlisted = (!fits.iter().any(|(_, fit)| fit.is_exact)).then(|| {
            let words = path.segments.iter().map(|segment| segment.text.clone()).collect();
            Reached { action: None, values: Vec::new(), words: Some(words), is_shortened: false }
        });
        let preferred = fits.iter().filter(|(_, fit)| !fits.iter().any(|(_, other)| other.precedes(fit)));
        let listed = preferred.map(|(entry, fit)| Reached {
            action: Some(entry.action.clone()),
            values: fit.values.clone(),
            words: fit.open_words(path),
            is_shortened: false,
        });
        unlisted.into_iter().chain(listed).collect()
    }

    fn reached_by(&self, request: &HttpRequest) -> Vec<Reached> {
        let mut reached: Vec<Reached> = Vec::new();
        for found in request.paths().flat_map(|path| self.fitting(&request.method, &path)) {
            reached.extend((!reached.contains(&found)).then_some(found));
        }
        for found in request.shortened_paths().flat_map(|path| self.fitting(&request.method, &path)) {
            let is_shortened = reached.iter().any(|known| known.action == found.action);
            // Or no route could end in `.json`.
            if is_shortened || found.action.is_some() {
                reached.push(Reached { is_shortened, ..found });
            }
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

    /// Its path for the record, if it is written for a listed action.
    pub fn listed_path(&self) -> Option<String> {
        self.reached.first()?.action.as_ref().and(self.request.as_ref().ok()).map(|request| shown(request.path()))
    }
}

impl Catalog {
    /// For a request that fits no route: one that it would fit, if that route's last parameter took slashes.
    pub fn nearly_fitting(&self, request: &HttpRequest) -> Option<Route> {
        let path = request.paths().next()?;
        let shorter =
            self.actions.routes().along(&request.method, &path).filter(|entry| entry.route.fits_start_of(&path));
        shorter.max_by_key(|entry| entry.route.template().len())?.route.widenings().last()
    }
}

/// Decoded, so that a secret in it is recognised, and without the parameters that follow a semicolon.
fn shown(path: &str) -> String {
    let decoded = percent_decode_str(&path[..path.floor_char_boundary(4 * MAX_URI)]).decode_utf8_lossy();
    with_secrets_hidden(decoded.split(';').next().unwrap_or_default()).to_string()
}

fn unlisted_name(method: &str, path: &str) -> String {
    let name = excerpt(&format!("{} {}", shown(method), shown(path)), MAX_ACTION_NAME);
    let name = &name[..name.floor_char_boundary(MAX_ACTION_NAME)];
    if name.is_empty() { "(no request)" } else { name }.to_owned()
}
