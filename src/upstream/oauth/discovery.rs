//! From an upstream to its authorization server, by RFC 9728 and RFC 8414.

use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::{OAuth, covers};
use crate::http::challenge::Challenge;
use crate::mcp::well_known;
use crate::policy::text;
use crate::upstream::Endpoint;

/// An authorization server, and what to ask it for.
#[derive(Deserialize)]
pub struct Issuer {
    pub issuer: String,
    pub(super) authorization_endpoint: String,
    pub(super) token_endpoint: String,
    pub(super) registration_endpoint: Option<String>,
    pub(super) revocation_endpoint: Option<String>,
    pub(super) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub(super) client_id_metadata_document_supported: Option<bool>,
    pub(super) authorization_response_iss_parameter_supported: Option<bool>,
    code_challenge_methods_supported: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
    #[serde(skip)]
    pub(super) resource: String,
    #[serde(skip)]
    pub(super) scope: Option<String>,
}

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

impl OAuth<'_> {
    /// `endpoint` has no user's credential. `scope` is the operator's choice.
    pub async fn discover(&self, endpoint: &Endpoint, scope: Option<&str>) -> Result<Issuer, String> {
        let challenge = endpoint.challenge().await.map_err(|failure| format!("the server {failure}"))?;
        let parameter = |name| challenge.as_ref().and_then(|challenge: &Challenge| challenge.get(name));
        let resource = self.resource_metadata(parameter("resource_metadata")).await?;
        let named = resource.authorization_servers.first().ok_or("the server names no authorization server")?;
        let places = well_known::of_issuer(&self.url("authorization server", named)?);
        let found: Option<Issuer> = self.first_document("authorization server", places).await?;
        let mut issuer = found.ok_or("the server publishes no OAuth metadata, so nobody can sign in there")?;
        // Many libraries add a slash in one of the two places.
        if issuer.issuer.trim_end_matches('/') != named.trim_end_matches('/') {
            let (named, own) = (text::excerpt(named, 200), text::excerpt(&issuer.issuer, 200));
            return Err(format!("the server names the authorization server {named:?}, which calls itself {own:?}"));
        }
        if !issuer.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256") {
            return Err("the server's authorization server does not offer PKCE with S256".into());
        }
        let asked = parameter("scope").map(str::to_owned).or(resource.scopes_supported.map(|scopes| scopes.join(" ")));
        issuer.scope =
            scope.map(str::to_owned).or_else(|| issuer.with_refresh(asked.filter(|asked| !asked.is_empty())?));
        issuer.resource = resource.resource;
        Ok(issuer)
    }

    async fn resource_metadata(&self, named: Option<&str>) -> Result<ResourceMetadata, String> {
        let mut own = self.upstream.clone();
        own.set_query(None);
        let places = match named {
            Some(named) => vec![self.url("metadata", named)?],
            None => well_known::of_resource(&own),
        };
        let Some(metadata) = self.first_document::<ResourceMetadata>("metadata", places).await? else {
            // In revision 2025-03-26 a server is its own authorization server.
            let authorization_servers = vec![own.origin().ascii_serialization()];
            return Ok(ResourceMetadata { resource: own.into(), authorization_servers, scopes_supported: None });
        };
        // Otherwise one server could have us fetch, and then hand it, a token for another.
        if !covers(&metadata.resource, &own) {
            return Err(format!(
                "the server says that it is {:?}, which is not its URL here",
                text::excerpt(&metadata.resource, 200)
            ));
        }
        Ok(metadata)
    }

    async fn first_document<T: DeserializeOwned>(&self, what: &str, places: Vec<Url>) -> Result<Option<T>, String> {
        for place in places {
            match self.ask(what, Method::GET, place.as_str(), |request| request).await? {
                (StatusCode::OK, json) if let Ok(document) = T::deserialize(&json) => return Ok(Some(document)),
                (status, json) if status.is_server_error() => return Err(super::refusal(what, status, &json)),
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Issuer {
    /// Some servers give a refresh token only for this scope.
    fn with_refresh(&self, scope: String) -> Option<String> {
        let offline = self.scopes_supported.iter().flatten().find(|offered| *offered == "offline_access");
        Some(
            offline
                .filter(|offline| !text::is_among(&scope, offline))
                .map_or(scope.clone(), |offline| format!("{scope} {offline}")),
        )
    }
}
