//! The method and path of the HTTP requests that an action stands for.

mod segment;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use self::segment::Segment;
use super::blocklist::Blocked;
use super::request::{self, Path};
use super::spelling::skeleton;
use super::text::{is_among, secret_in};

const MAX_ROUTE: usize = 2_048;
/// The names of parameters that choose what is done, or to what kind of thing.
const SELECTORS: &str = "action operation op method command cmd verb function type kind resource entity model object \
                         collection table";

/// `GET /v1/invoices/{id}`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Route {
    method: String,
    template: String,
    /// Without the empty one behind a final slash.
    segments: Vec<Segment>,
}

/// How a path fits a route.
pub struct Fit {
    /// False if it takes a server that ignores letter case, encoding or a final slash.
    pub is_exact: bool,
    /// False if it also takes a server that lets the rest of a path be empty.
    pub is_certain: bool,
    /// By the parameter's name. One that could end in two places has both values.
    pub values: Vec<(String, String)>,
}

impl Route {
    pub fn method(&self) -> &str {
        &self.method
    }

    pub fn template(&self) -> &str {
        &self.template
    }

    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().flat_map(Segment::parameters)
    }

    /// Equal for two routes that differ only in the names of their parameters.
    pub fn shape(&self) -> String {
        let path: String = self.segments.iter().map(|segment| format!("/{}", segment.shape())).collect();
        format!("{} {path}{}", self.method, if self.template.ends_with('/') { "/" } else { "" })
    }

    /// A path that fits it.
    pub fn sample_path(&self) -> String {
        let path = self.shape().replace("{}", "1").replace("{...}", "1");
        path[self.method.len() + 1..].replace(' ', "%20")
    }

    pub fn fit(&self, path: &Path) -> Option<Fit> {
        let (rest, fixed) = match self.segments.split_last() {
            Some((Segment::Rest(name), fixed)) => (Some(name), fixed),
            _ => (None, &self.segments[..]),
        };
        let (given, more) = path.segments.split_at_checked(fixed.len())?;
        let has_its_length = if rest.is_some() { !more.is_empty() || path.ends_with_slash } else { more.is_empty() };
        if !has_its_length || !fixed.iter().zip(given).all(|(segment, given)| segment.could_fit(given)) {
            return None;
        }
        let mut fit = Fit {
            is_exact: rest.is_some() || path.ends_with_slash == self.template.ends_with('/'),
            is_certain: rest.is_none() || !more.is_empty(),
            values: Vec::new(),
        };
        for (segment, given) in fixed.iter().zip(given) {
            fit.is_exact &= segment.capture(given, &mut fit.values);
        }
        fit.is_certain &= fit.is_exact;
        if let Some(name) = rest {
            let names = more.iter().map(|given| given.text.as_str()).chain(path.ends_with_slash.then_some(""));
            fit.values.push((name.clone(), names.collect::<Vec<_>>().join("/")));
        }
        Some(fit)
    }

    /// Of two routes that fit one path, whether a router would prefer this one, as it does `/users/me` to `/users/{id}`.
    pub fn precedes(&self, other: &Self) -> bool {
        self.is_within(other) && (!other.is_within(self) || self.method == "HEAD" && other.method == "GET")
    }

    fn is_within(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.segments.len(), other.segments.len());
        (ours == theirs || ours > theirs && matches!(other.segments.last(), Some(Segment::Rest(_))))
            && self.segments.iter().zip(&other.segments).all(|(ours, theirs)| ours.is_within(theirs))
    }

    /// The blocklist entry that an action's name stands for, or its method and its fixed words.
    pub fn blocked(&self, name: &str) -> Option<Blocked> {
        let parameters: Vec<String> = self.parameters().map(str::to_owned).collect();
        let words: Vec<Option<&str>> = self.segments.iter().flat_map(Segment::words).collect();
        Blocked::by_tool(&self.own_words(name), &parameters).or_else(|| Blocked::by_route(&self.method, &words))
    }

    /// Whether a caller could spell a blocked thing in a parameter. One that follows a plural, as in
    /// `/repos/{owner}/{repo}`, only names one of those.
    pub fn leaves_words_open(&self) -> bool {
        let mut is_in_collection = false;
        self.segments.iter().any(|segment| match segment {
            Segment::Text { text, .. } => {
                is_in_collection = text.ends_with('s');
                false
            }
            Segment::Rest(_) => true,
            Segment::Pattern(_) => {
                !is_in_collection || segment.parameters().any(|name| is_among(SELECTORS, &name.to_lowercase()))
            }
        })
    }

    /// The part of an action's name that is not its route again, whose parameters would read as words. Stripe's ids
    /// are nothing else, and FastAPI ends an id with its path and method.
    fn own_words(&self, name: &str) -> String {
        // The document's paths lack the prefix of its server.
        let paths = || self.template.match_indices('/').map(|(at, _)| &self.template[at..]);
        if paths().any(|path| skeleton(name).eq(skeleton(&self.method).chain(skeleton(path)))) {
            return String::new();
        }
        let bare = name.strip_suffix(&format!("_{}", self.method.to_lowercase())).unwrap_or_default();
        let mut flat = paths().map(|path| path.replace("...", "").replace(|c: char| !c.is_alphanumeric(), "_"));
        match flat.find_map(|path| bare.strip_suffix(&path).map(|function| (function, path))) {
            // A bare verb has its object in the path.
            Some((function, path)) if !function.contains('_') => format!("{function}{path}"),
            Some((function, _)) => function.to_owned(),
            None => name.to_owned(),
        }
    }
}

impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.trim().split_once(char::is_whitespace);
        let (method, template) = parts.map_or_else(Default::default, |(it, path)| (it.to_uppercase(), path.trim()));
        if !request::is_method(&method) || !template.starts_with('/') {
            return Err("write a method and a path, as in \"GET /v1/invoices/{id}\"".into());
        }
        if text.len() > MAX_ROUTE || secret_in(text).is_some() {
            return Err(format!("a route is at most {MAX_ROUTE} bytes long, and holds no key or token"));
        }
        if template.contains(['?', '#']) {
            return Err("a route has no query: name the parameters in query = [\"NAME\"]".into());
        }
        request::check_path(&template.replace(['{', '}'], "x"))
            .map_err(|fault| format!("no request is allowed to have such a path, because {fault}"))?;
        let segments = template.split('/').filter(|text| !text.is_empty()).map(Segment::parse);
        let route = Self { method, template: template.to_owned(), segments: segments.collect::<Result<_, _>>()? };
        let rest = route.segments.iter().position(|segment| matches!(segment, Segment::Rest(_)));
        if rest.is_some_and(|at| at + 1 < route.segments.len() || template.ends_with('/')) {
            return Err("{NAME...} takes the rest of the path, so nothing can follow it".into());
        }
        Ok(route)
    }
}

impl TryFrom<String> for Route {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Route> for String {
    fn from(route: Route) -> Self {
        route.to_string()
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.template)
    }
}

#[cfg(test)]
mod tests;
