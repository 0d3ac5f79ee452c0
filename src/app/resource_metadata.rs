//! Protected resource metadata (RFC 9728), and the challenges that lead a client to it.

use axum::Json;
use axum::http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use crate::http::authorization::Challenge;
use crate::policy::decision::Denial;
use crate::policy::dpop;
use crate::policy::scope::Scope;
use crate::policy::text::secret_in;
use crate::service::model::{Config, Resource};

/// A longer one would not fit the headers that proxies allow.
const MAX_QUERY: usize = 1024;
const UNQUOTABLE: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

/// What follows the resource's URI in the URL that a client dialled: a slash, a query, both or nothing.
/// Clients compare the metadata's `resource` with that URL (RFC 9728 §3.3).
#[derive(Default)]
pub struct Suffix(String);

impl Suffix {
    pub fn of(uri: &Uri) -> Self {
        let slash = if uri.path().ends_with('/') { "/" } else { "" };
        // A credential that was put there by mistake must not travel on to the authorization request.
        let query = uri.query().filter(|query| query.len() <= MAX_QUERY && secret_in(query).is_none());
        let query = query.map(|query| format!("?{}", utf8_percent_encode(query, UNQUOTABLE))).unwrap_or_default();
        Self(format!("{slash}{query}"))
    }
}

/// What the challenges to one request are made from.
#[derive(Default)]
pub struct Challenger {
    pub suffix: Suffix,
    /// Whether the caller used that scheme, which its challenges then have too.
    pub uses_dpop: bool,
}

impl Challenger {
    pub fn for_stranger(&self, config: &Config, resource: &Resource) -> Challenge {
        self.write(config, resource, false, None, &Scope::default())
    }

    pub fn to_step_up(&self, config: &Config, resource: &Resource, scope: &Scope) -> Challenge {
        self.write(config, resource, self.uses_dpop, Some("insufficient_scope"), scope)
    }

    /// The challenge of a 401, if the denial means that the credential does not count here, or not as it came.
    pub fn for_denial(&self, config: &Config, resource: &Resource, denial: &Denial) -> Option<Challenge> {
        let (error, is_about_dpop) = denial.challenge()?;
        let challenge = self.write(config, resource, self.uses_dpop || is_about_dpop, Some(error), &Scope::default());
        Some(Challenge { dpop_nonce: denial.dpop_nonce().map(str::to_owned), ..challenge })
    }

    fn write(
        &self,
        config: &Config,
        resource: &Resource,
        is_dpop: bool,
        error: Option<&str>,
        scope: &Scope,
    ) -> Challenge {
        let path = format!("/.well-known/oauth-protected-resource/mcp/{}{}", resource.name, self.suffix.0);
        let opening = dpop::challenge_opening(is_dpop, error);
        Challenge::new(format!("{opening}scope=\"{scope}\", resource_metadata=\"{}\"", config.url(&path)))
    }
}

/// Of an MCP endpoint of our own.
pub fn document(config: &Config, resource: &Resource, suffix: &Suffix) -> Json<Value> {
    let mut document = describe(config, resource, &format!("{}{}", resource.uri, suffix.0));
    // Tells a client that `read_only`, `toolsets` and `Valetkey-Max-Price` will not be ignored.
    document["valetkey_gateway"] = true.into();
    Json(document)
}

pub fn describe(config: &Config, resource: &Resource, dialled: &str) -> Value {
    let mut document = json!({
        "resource": dialled,
        "resource_name": resource.name,
        "authorization_servers": [config.issuer],
        "bearer_methods_supported": ["header"],
        "dpop_signing_alg_values_supported": dpop::ALGORITHMS,
        // Clients ask for all of this list. The consent page offers more.
        "scopes_supported": [Scope::default()],
    });
    if resource.requires_dpop {
        document["dpop_bound_access_tokens_required"] = true.into();
    }
    document
}
