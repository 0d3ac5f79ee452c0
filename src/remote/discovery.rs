//! From a server's URL to its issuer's endpoints, by RFC 9728 and RFC 8414. `doctor` takes the same steps.

use http::HeaderMap;
use http::header::{ACCEPT, DATE};
use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use url::Url;

use super::address::Address;
use super::file::Access;
use super::http::{Http, MAX_DOCUMENT, read_body, without_query};
use super::proof::ALGORITHM;
use super::{Error, Kind, Result, text};
use crate::clock::Clock;
use crate::http::challenge::Challenge;
use crate::mcp::{ACCEPTED, JSON, well_known};

/// What verifiers of tokens commonly allow.
pub const MAX_SKEW_SECONDS: i64 = 60;

pub struct Discovery<'a> {
    pub address: &'a Address,
    pub http: &'a Http,
}

#[derive(Deserialize)]
pub struct ResourceMetadata {
    pub resource: String,
    authorization_servers: Option<Vec<String>>,
    /// Whether the server enforces `read_only`, `toolsets` and `Valetkey-Max-Price`.
    #[serde(default)]
    pub valetkey_gateway: bool,
    dpop_signing_alg_values_supported: Option<Vec<String>>,
    dpop_bound_access_tokens_required: Option<bool>,
}

#[derive(Deserialize)]
pub struct IssuerMetadata {
    pub issuer: String,
    pub token_endpoint: String,
    pub authorization_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub jwks_uri: Option<String>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    dpop_signing_alg_values_supported: Option<Vec<String>>,
}

/// What a server and its issuer together say about DPoP with our algorithm.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dpop {
    Unsupported,
    Optional,
    Required,
}

pub struct Document<T> {
    pub url: Url,
    pub content: T,
    pub seconds_ahead: Option<i64>,
}

impl Discovery<'_> {
    pub async fn resource(&self) -> Result<ResourceMetadata> {
        let challenge = Challenge::of_either(self.probe(None).await?.headers());
        let metadata = self.resource_document(challenge.as_ref()).await?.content;
        self.check_audience(&metadata)?;
        Ok(metadata)
    }

    pub async fn issuer(&self) -> Result<IssuerMetadata> {
        Ok(self.issuer_and_dpop().await?.0)
    }

    pub async fn issuer_and_dpop(&self) -> Result<(IssuerMetadata, Dpop)> {
        let resource = self.resource().await?;
        let named = resource.issuer()?;
        let metadata = self.issuer_document(named).await?.content;
        self.check_issuer(named, &metadata)?;
        let dpop = resource.dpop(&metadata);
        Ok((metadata, dpop))
    }

    /// A request that does nothing, to see how the server answers a stranger or a credential.
    pub async fn probe(&self, credential: Option<&Access>) -> Result<Response> {
        let ping = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" });
        let request = self.http.short(Method::POST, &self.address.url)?.header(ACCEPT, ACCEPTED).json(&ping);
        match credential {
            Some(access) => self.http.send_with(request, access).await,
            None => self.http.send(request).await,
        }
    }

    /// From where the challenge points, or else from the well-known places.
    pub async fn resource_document(&self, challenge: Option<&Challenge>) -> Result<Document<ResourceMetadata>> {
        let places = match challenge.and_then(|challenge| challenge.get("resource_metadata")) {
            Some(named) => vec![self.address.onward("the challenge's resource_metadata", named)?],
            None => well_known::of_resource(&self.address.url),
        };
        let advice = "Check the URL. The server must publish `resource` and `authorization_servers` there as JSON, \
                      to callers with no credential (RFC 9728).";
        self.first_document("protected resource metadata", places, advice).await
    }

    /// RFC 9728 §3.3. Otherwise one server could have us fetch, and then hand it, a token for another.
    pub fn check_audience(&self, metadata: &ResourceMetadata) -> Result<()> {
        if self.address.is(&metadata.resource) {
            return Ok(());
        }
        let (ours, theirs) = (&self.address.resource, text::line(&metadata.resource));
        let advice = "If that is its address, use it. Otherwise the server's resource URI, which is its tokens' \
                      audience, must be set to the URL that clients use, in the server and in valetkey.";
        Err(Error::other(format!("the server at {ours} says that it is {theirs}"), advice))
    }

    pub async fn issuer_document(&self, issuer: &str) -> Result<Document<IssuerMetadata>> {
        let url = self.address.onward("the issuer", issuer)?;
        let places = well_known::of_issuer(&url);
        let advice = "The server's `authorization_servers` must be the issuer that `valetkey serve` prints, and a \
                      proxy must pass /.well-known/ on to it.";
        self.first_document("authorization server metadata", places, advice).await
    }

    /// RFC 8414 §3.3, which compares strings.
    pub fn check_issuer(&self, named: &str, metadata: &IssuerMetadata) -> Result<()> {
        if metadata.issuer != named {
            let (named, own) = (text::line(named), text::line(&metadata.issuer));
            let problem = format!("the server names the issuer \"{named}\", which calls itself \"{own}\"");
            let advice = format!(
                "Clients compare every character. Put \"{own}\" in the server's `authorization_servers`, or if that \
                 is not the public address, give the right one to `valetkey serve --issuer`."
            );
            return Err(Error::other(problem, advice));
        }
        let endpoints = [
            ("token_endpoint", Some(&metadata.token_endpoint)),
            ("authorization_endpoint", metadata.authorization_endpoint.as_ref()),
            ("device_authorization_endpoint", metadata.device_authorization_endpoint.as_ref()),
            ("registration_endpoint", metadata.registration_endpoint.as_ref()),
            ("revocation_endpoint", metadata.revocation_endpoint.as_ref()),
            ("jwks_uri", metadata.jwks_uri.as_ref()),
        ];
        let mut named = endpoints.into_iter().filter_map(|(name, url)| Some((name, url?)));
        named.try_for_each(|(name, url)| self.address.onward(&format!("the issuer's {name}"), url).map(drop))
    }

    /// If no place has it, the error is about the first.
    pub async fn first_document<T: DeserializeOwned>(
        &self,
        what: &str,
        places: Vec<Url>,
        advice: &str,
    ) -> Result<Document<T>> {
        let mut faults = Vec::new();
        for url in places {
            match self.document(url).await {
                Err(error) if !error.is_passing() => faults.push(error.problem),
                outcome => return outcome,
            }
        }
        Err(Error::other(format!("there is no {what}: {}", faults.first().map_or("", String::as_str)), advice))
    }

    async fn document<T: DeserializeOwned>(&self, url: Url) -> Result<Document<T>> {
        let response = self.http.send(self.http.short(Method::GET, &url)?.header(ACCEPT, JSON)).await?;
        let (status, place) = (response.status(), without_query(&url));
        if status != StatusCode::OK {
            let kind = if status.is_server_error() { Kind::Outage } else { Kind::Other };
            return Err(Error::new(kind, format!("{place} answers {status}"), "Try again later."));
        }
        let seconds_ahead = seconds_ahead(response.headers());
        let content = serde_json::from_slice(&read_body(response, MAX_DOCUMENT).await?).map_err(|fault| {
            Error::other(format!("{place} is not the JSON that it should be ({})", text::line(&fault.to_string())), "")
        })?;
        Ok(Document { url, content, seconds_ahead })
    }
}

impl ResourceMetadata {
    pub fn dpop(&self, issuer: &IssuerMetadata) -> Dpop {
        let has_ours = |listed: &Option<Vec<String>>| listed.iter().flatten().any(|name| name == ALGORITHM.as_str());
        let listed = &self.dpop_signing_alg_values_supported;
        match has_ours(&issuer.dpop_signing_alg_values_supported) {
            true if self.requires_dpop() && (listed.is_none() || has_ours(listed)) => Dpop::Required,
            true if has_ours(listed) => Dpop::Optional,
            _ => Dpop::Unsupported,
        }
    }

    pub fn requires_dpop(&self) -> bool {
        self.dpop_bound_access_tokens_required == Some(true)
    }

    pub fn issuer(&self) -> Result<&str> {
        let advice = "Add the issuer that `valetkey serve` prints.";
        let first = self.authorization_servers.iter().flatten().next().map(String::as_str);
        first.ok_or_else(|| Error::other("the server's metadata has no `authorization_servers`", advice))
    }
}

/// How far the sender's clock is ahead of ours, by the `Date` of an answer that has just come.
pub fn seconds_ahead(headers: &HeaderMap) -> Option<i64> {
    let date = DateTimeParser::new().parse_timestamp(headers.get(DATE)?).ok()?;
    Some(date.as_second() - Clock::default().now().seconds())
}
