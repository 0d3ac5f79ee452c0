//! How a client finds the issuer: protected resource metadata (RFC 9728), and the challenges that point to it.

use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderName,
    ORIGIN,
};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use serde_json::json;

use super::Error;
use super::refusal::Refusal;
use crate::policy::{audience, dpop};

const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

#[derive(Clone)]
pub(super) struct Discovery {
    issuer: String,
    /// As the operator spelled it, because some clients compare it with the URL that they dialled.
    resource_uri: String,
    audience: String,
    metadata_url: String,
    scope: String,
}

impl Discovery {
    pub fn new(issuer: &str, resource_uri: &str) -> Result<Self, Error> {
        let audience = audience::canonical(resource_uri).map_err(|fault| Error::Config(fault.into()))?;
        let origin = audience::origin(&audience);
        Ok(Self {
            issuer: issuer.to_owned(),
            resource_uri: resource_uri.trim().to_owned(),
            metadata_url: format!("{origin}{WELL_KNOWN}{}", path_of(&audience)),
            audience,
            scope: "read create".to_owned(),
        })
    }

    pub fn asking_for(&self, scope: &str) -> Result<Self, Error> {
        let scope = scope.split_whitespace().collect::<Vec<_>>().join(" ");
        check_scope(&scope)?;
        Ok(Self { scope, ..self.clone() })
    }

    /// The resource's URI in the form in which it is compared.
    pub fn audience(&self) -> &str {
        &self.audience
    }

    pub fn origin(&self) -> &str {
        audience::origin(&self.audience)
    }

    /// Completes a refusal's challenge.
    pub fn direct(&self, refusal: Refusal) -> Refusal {
        refusal.pointing_to(&self.metadata_url, &self.scope)
    }

    /// The answer, if the request is a client's search for metadata. Only then is `requires_dpop` awaited.
    pub async fn answer(
        &self,
        method: &Method,
        path: &str,
        requires_dpop: impl Future<Output = bool>,
    ) -> Option<Response<String>> {
        let rest = path.trim_end_matches('/').strip_prefix(WELL_KNOWN);
        if !rest.is_some_and(|rest| rest.is_empty() || rest == path_of(&self.audience)) {
            // Clients probe in many places, and take a 401 there for a failed login.
            return path.contains("/.well-known/").then(|| public(StatusCode::NOT_FOUND, &[], String::new()));
        }
        Some(match *method {
            Method::GET | Method::HEAD => {
                let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "max-age=60")];
                public(StatusCode::OK, &headers, self.metadata(requires_dpop.await))
            }
            Method::OPTIONS => public(StatusCode::NO_CONTENT, &[(ACCESS_CONTROL_ALLOW_HEADERS, "*")], String::new()),
            _ => public(StatusCode::METHOD_NOT_ALLOWED, &[(ALLOW, "GET, HEAD, OPTIONS")], String::new()),
        })
    }

    fn metadata(&self, requires_dpop: bool) -> String {
        let mut metadata = json!({
            "resource": self.resource_uri,
            "authorization_servers": [self.issuer],
            "scopes_supported": self.scope.split(' ').collect::<Vec<_>>(),
            "bearer_methods_supported": ["header"],
            "dpop_signing_alg_values_supported": dpop::ALGORITHMS,
        });
        if requires_dpop {
            metadata["dpop_bound_access_tokens_required"] = true.into();
        }
        metadata.to_string()
    }
}

/// The answer, if the request is a CORS preflight. It has no credential, so the service must not see it.
pub(super) fn preflight(method: &Method, headers: &HeaderMap) -> Option<Response<String>> {
    let asked = headers.get(ACCESS_CONTROL_REQUEST_METHOD)?;
    (method == Method::OPTIONS && headers.contains_key(ORIGIN)).then(|| {
        let mut response = public(StatusCode::NO_CONTENT, &[], String::new());
        response.headers_mut().insert(ACCESS_CONTROL_ALLOW_METHODS, asked.clone());
        // A wildcard would not cover Authorization.
        for names in headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
            response.headers_mut().append(ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
        }
        response
    })
}

/// A scope goes into a quoted string of a header (RFC 6749 §3.3), and every scope of valetkey's has a level.
pub(super) fn check_scope(scope: &str) -> Result<(), Error> {
    let fault = if scope.contains(|c: char| !(' '..='~').contains(&c) || c == '"' || c == '\\') {
        "must be printable ASCII without quotes or backslashes"
    } else if !scope.split(' ').any(|word| word == "read" || word == "create") {
        "must include read or create"
    } else {
        return Ok(());
    };
    Err(Error::Config(format!("the scope {scope:?} {fault}")))
}

fn path_of(canonical: &str) -> &str {
    canonical.strip_prefix(audience::origin(canonical)).unwrap_or_default()
}

/// An answer that a client in a web page may read.
fn public(status: StatusCode, headers: &[(HeaderName, &'static str)], body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    for (name, value) in headers.iter().chain(&[(ACCESS_CONTROL_ALLOW_ORIGIN, "*")]) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
