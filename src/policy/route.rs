//! The method and path of the HTTP requests that an action stands for.

mod fit;
mod overlap;
mod renaming;
mod segment;
mod tree;
mod words;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::fit::Fit;
use self::segment::Segment;
pub use self::tree::Tree;
use super::request;
use super::text::secret_in;
use crate::message::Message;

const MAX_ROUTE: usize = 2_048;

/// `GET /v1/invoices/{id}`
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Route {
    method: String,
    template: String,
    /// Without the empty one behind a final slash.
    segments: Vec<Segment>,
    /// For each of them, whether the blocklist reads what a caller puts there.
    open: Vec<bool>,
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

    /// Also equal where an admin has let a parameter take slashes, which most OpenAPI documents cannot say.
    pub fn loose_shape(&self) -> String {
        self.shape().replace("{...}", "{}")
    }

    /// The same with one more parameter that takes slashes, for each that could.
    pub fn widenings(&self) -> impl Iterator<Item = Self> {
        let plain = self.segments.iter().filter(|segment| segment.takes_all() && self.rest().is_none());
        plain.flat_map(Segment::parameters).filter_map(|name| {
            self.to_string().replacen(&format!("{{{name}}}"), &format!("{{{name}...}}"), 1).parse().ok()
        })
    }

    /// The shape of what stands in front of the parameter that takes slashes, if it has one.
    pub fn start_of_rest(&self) -> Option<String> {
        Some(self.segments[..self.rest()?].iter().map(|segment| format!("/{}", segment.shape())).collect())
    }

    fn rest(&self) -> Option<usize> {
        self.segments.iter().position(Segment::is_rest)
    }
}

impl FromStr for Route {
    type Err = Message;

    fn from_str(text: &str) -> Result<Self, Message> {
        let parts = text.trim().split_once(char::is_whitespace);
        let (method, template) = parts.map_or_else(Default::default, |(it, path)| (it.to_uppercase(), path.trim()));
        if !request::is_method(&method) || !template.starts_with('/') {
            return Err(t!("write a method and a path, as in \"GET /v1/invoices/{{id}}\""));
        }
        if text.len() > MAX_ROUTE || secret_in(text).is_some() {
            return Err(t!("a route is at most {max} bytes long, and holds no key or token", max = MAX_ROUTE));
        }
        if template.contains(['?', '#']) {
            return Err(t!("a route has no query: name the parameters in query = [\"NAME\"]"));
        }
        request::check_path(&template.replace(['{', '}'], "x"))
            .map_err(|fault| t!("no request is allowed to have such a path, because {fault}", fault))?;
        let segments = template.split('/').filter(|text| !text.is_empty()).map(Segment::parse);
        let segments: Vec<Segment> = segments.collect::<Result<_, _>>()?;
        let open = (0..segments.len()).map(|at| words::is_open(&segments, at)).collect();
        let route = Self { method, template: template.to_owned(), segments, open };
        if route.segments.iter().filter(|segment| segment.is_rest()).count() > 1 {
            return Err(t!("only one parameter can take slashes, or it would be unclear where each ends"));
        }
        Ok(route)
    }
}

impl TryFrom<String> for Route {
    type Error = Message;

    fn try_from(text: String) -> Result<Self, Message> {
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
