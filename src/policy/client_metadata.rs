//! What a client says about itself, in a registration (RFC 7591) or a metadata document.
//!
//! Tolerant of spelling and strict about authority: what is unknown or cannot be given is dropped,
//! and a client is refused only when nothing usable remains.

mod overrides;

use crate::message::Message;
use std::collections::BTreeSet;
use std::ops::Not;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::overrides::Overrides;
use super::settings::Settings;
use super::text::{self, without_bom};
use super::{json, redirect};

pub const MAX_REDIRECT_URIS: usize = 50;
const MAX_NAME: usize = 100;
const MAX_KEYS: usize = 32;
const KEY_MEMBERS: [&str; 9] = ["kty", "crv", "use", "alg", "kid", "n", "e", "x", "y"];
pub const MAX_DOCUMENT_URL: usize = 2_048;
/// No client registers for this grant: a provider names the client in each ID-JAG.
pub const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GrantType {
    #[serde(rename = "authorization_code")]
    Code,
    #[serde(rename = "refresh_token")]
    Refresh,
    #[serde(rename = "urn:ietf:params:oauth:grant-type:device_code")]
    Device,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuthMethod {
    None,
    /// By Basic or in the body, whichever the client registered.
    #[serde(rename = "client_secret_basic", alias = "client_secret_post")]
    Secret,
    PrivateKeyJwt,
}

/// What signs a client's ID tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum IdTokenAlgorithm {
    #[default]
    Rs256,
    Es256,
}

impl IdTokenAlgorithm {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Rs256 => "RS256",
            Self::Es256 => "ES256",
        }
    }
}

impl FromStr for IdTokenAlgorithm {
    type Err = Message;
    fn from_str(word: &str) -> Result<Self, Message> {
        let named = [Self::Rs256, Self::Es256].into_iter().find(|it| it.as_str().eq_ignore_ascii_case(word.trim()));
        named.ok_or_else(|| t!("{word:?} cannot sign ID tokens: use RS256 or ES256", word = text::excerpt(word, 40)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientMetadata {
    pub redirect_uris: Vec<String>,
    /// The grants that involve a person. Client credentials come only with a machine grant.
    pub grant_types: BTreeSet<GrantType>,
    pub auth_methods: BTreeSet<AuthMethod>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwks: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jwks_uri: Option<String>,
    /// It gets no token without a DPoP proof (RFC 9449 §5.2).
    #[serde(default, skip_serializing_if = "Not::not")]
    pub dpop_bound_access_tokens: bool,
    /// RFC 9126 §6.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub require_pushed_authorization_requests: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub post_logout_redirect_uris: Vec<String>,
    /// `None` is RS256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_token_signed_response_alg: Option<IdTokenAlgorithm>,
    /// It registered `client_secret_post`. That is only told back to it, since a secret is taken either way.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub posts_secret: bool,
}

impl ClientMetadata {
    /// It always has to prove who it is.
    pub fn is_confidential(&self) -> bool {
        !self.auth_methods.contains(&AuthMethod::None)
    }

    /// Whether it lets a client do something with a person's consent that `before` did not.
    pub fn is_wider_than(&self, before: &Self) -> bool {
        self.redirect_uris.iter().any(|uri| !before.redirect_uris.contains(uri))
            || !self.grant_types.is_subset(&before.grant_types)
            || before.dpop_bound_access_tokens && !self.dpop_bound_access_tokens
            || before.require_pushed_authorization_requests && !self.require_pushed_authorization_requests
    }
}

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error("{0}")]
    RedirectUri(Message),
    #[error("{0}")]
    Other(Message),
}

impl MetadataError {
    pub fn into_message(self) -> Message {
        let (Self::RedirectUri(message) | Self::Other(message)) = self;
        message
    }
}

impl From<Message> for MetadataError {
    fn from(message: Message) -> Self {
        Self::Other(message)
    }
}

/// A JSON object in which `null` and `""` count as absent.
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, MetadataError> {
        let body = without_bom(body);
        json::check(body)
            .map_err(|fault| MetadataError::Other(t!("the metadata is not valid JSON: {fault}", fault)))?;
        let mut fields: Map<String, Value> =
            serde_json::from_slice(body).map_err(|_| t!("the metadata must be a JSON object"))?;
        fields.retain(|_, value| !value.is_null() && value != "");
        Ok(Self(fields))
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>, MetadataError> {
        let wrong = || MetadataError::Other(t!("{name} must be a string", name));
        self.0.get(name).map(|value| value.as_str().map(str::trim).ok_or_else(wrong)).transpose()
    }

    /// The strings of a list. One string is a list of one.
    fn list(&self, name: &str) -> Result<Vec<&str>, MetadataError> {
        match self.0.get(name) {
            None => Ok(Vec::new()),
            Some(Value::String(only)) => Ok(vec![only.trim()]),
            Some(Value::Array(values)) => {
                Ok(values.iter().filter_map(Value::as_str).map(str::trim).filter(|text| !text.is_empty()).collect())
            }
            Some(_) => Err(MetadataError::Other(t!("{name} must be a list of strings", name))),
        }
    }

    fn is_true(&self, name: &str) -> bool {
        let is_word = |value: &Value| value.as_str().is_some_and(|word| word.trim().eq_ignore_ascii_case("true"));
        self.0.get(name).is_some_and(|value| value == true || is_word(value))
    }

    pub fn client_name(&self) -> Option<String> {
        Some(text::excerpt(self.0.get("client_name")?.as_str()?, MAX_NAME)).filter(|name| !name.is_empty())
    }

    /// RFC 7591 §2 makes a secret the default.
    fn auth_method(&self) -> Result<&str, MetadataError> {
        Ok(self.text("token_endpoint_auth_method")?.unwrap_or("client_secret_basic"))
    }

    /// `locked_uris` are the redirect URIs that an admin has set, which stand in for its own.
    pub fn registration(
        &self,
        locked_uris: Option<&[String]>,
        settings: &Settings,
    ) -> Result<ClientMetadata, MetadataError> {
        let methods = known(&[self.auth_method()?]);
        if methods.is_empty() {
            return Err(t!("token_endpoint_auth_method must be none, client_secret_basic, client_secret_post \
                        or private_key_jwt")
            .into());
        }
        let posts_secret = self.auth_method()? == "client_secret_post";
        Ok(ClientMetadata { posts_secret, ..self.metadata(methods, false, locked_uris, settings)? })
    }

    pub fn document(&self, url: &str, settings: &Settings) -> Result<ClientMetadata, MetadataError> {
        if self.0.get("client_id").is_none_or(|id| id != url) {
            return Err(t!("its client_id is not exactly the URL of the document").into());
        }
        if self.client_name().is_none() {
            return Err(t!("it has no client_name").into());
        }
        let mut named = self.list("token_endpoint_auth_method")?;
        if named.iter().any(|method| method.starts_with("client_secret"))
            || ["client_secret", "client_secret_expires_at"].iter().any(|field| self.0.contains_key(*field))
        {
            return Err(t!("a published document cannot have or use a client secret").into());
        }
        named.extend(self.list("token_endpoint_auth_methods_supported")?);
        let mut methods = if named.is_empty() { [AuthMethod::None].into() } else { known(&named) };
        methods.remove(&AuthMethod::Secret);
        if methods.is_empty() {
            return Err(t!("its token endpoint authentication methods include neither none nor private_key_jwt").into());
        }
        self.metadata(methods, self.list("grant_types")?.contains(&JWT_BEARER), None, settings)
    }

    fn metadata(
        &self,
        auth_methods: BTreeSet<AuthMethod>,
        uses_id_jags: bool,
        locked_uris: Option<&[String]>,
        settings: &Settings,
    ) -> Result<ClientMetadata, MetadataError> {
        let named = self.list("grant_types")?;
        let mut grant_types =
            if named.is_empty() { [GrantType::Code, GrantType::Refresh].into() } else { known(&named) };
        let needs_no_person = uses_id_jags && !settings.limits_hosts();
        if !grant_types.contains(&GrantType::Code) && !grant_types.contains(&GrantType::Device) && !needs_no_person {
            return Err(t!("grant_types must include authorization_code or the device grant; \
                        only an administrator can add a client_credentials client")
            .into());
        }
        let mut redirect_uris = Vec::new();
        if grant_types.contains(&GrantType::Code) {
            match locked_uris.map_or_else(|| self.redirect_uris("redirect_uris", settings), |uris| Ok(uris.to_vec())) {
                Ok(uris) => redirect_uris = uris,
                Err(_) if grant_types.contains(&GrantType::Device) && !settings.limits_hosts() => {
                    grant_types.remove(&GrantType::Code);
                }
                Err(error) => return Err(error),
            }
        }
        // The device grant has no redirect, so it would be a way round the list of hosts.
        if settings.limits_hosts() && grant_types.remove(&GrantType::Device) && redirect_uris.is_empty() {
            return Err(MetadataError::RedirectUri(t!(
                "a redirect URI on a host in the setting registration_hosts is required"
            )));
        }
        // Clients that never sign anybody in send the last two as well, so a fault in those refuses none.
        let algorithms = known(&self.list("id_token_signed_response_alg").unwrap_or_default());
        let mut metadata = ClientMetadata {
            redirect_uris,
            grant_types,
            auth_methods,
            jwks: None,
            jwks_uri: None,
            dpop_bound_access_tokens: self.is_true("dpop_bound_access_tokens"),
            require_pushed_authorization_requests: self.is_true("require_pushed_authorization_requests"),
            post_logout_redirect_uris: self.redirect_uris("post_logout_redirect_uris", settings).unwrap_or_default(),
            id_token_signed_response_alg: algorithms.first().copied(),
            posts_secret: false,
        };
        if metadata.auth_methods.contains(&AuthMethod::PrivateKeyJwt) {
            match self.add_keys(&mut metadata) {
                Err(_) if metadata.auth_methods.len() > 1 => {
                    metadata.auth_methods.remove(&AuthMethod::PrivateKeyJwt);
                }
                outcome => outcome?,
            }
        }
        Ok(metadata)
    }

    fn redirect_uris(&self, name: &str, settings: &Settings) -> Result<Vec<String>, MetadataError> {
        let listed = self.list(name).map_err(|error| MetadataError::RedirectUri(error.into_message()))?;
        if listed.len() > MAX_REDIRECT_URIS {
            return Err(MetadataError::RedirectUri(t!(
                "at most {max} {name} are allowed",
                max = MAX_REDIRECT_URIS,
                name
            )));
        }
        let mut kept: Vec<String> = Vec::new();
        let mut first_fault = None;
        for uri in listed {
            match check_self_chosen_redirect(uri, settings) {
                Ok(()) if kept.iter().any(|known| known == uri) => {}
                Ok(()) => kept.push(uri.to_owned()),
                Err(fault) => first_fault = first_fault.or(Some(fault)),
            }
        }
        if kept.is_empty() {
            return Err(MetadataError::RedirectUri(first_fault.unwrap_or_else(|| t!("{name} is missing", name))));
        }
        Ok(kept)
    }

    fn add_keys(&self, metadata: &mut ClientMetadata) -> Result<(), MetadataError> {
        match (self.0.get("jwks"), self.text("jwks_uri")?) {
            (Some(_), Some(_)) => return Err(t!("jwks and jwks_uri must not both be given").into()),
            (Some(jwks), None) => metadata.jwks = Some(public_jwks(jwks)?),
            (None, Some(uri)) if is_https(uri) && uri.len() <= MAX_DOCUMENT_URL => metadata.jwks_uri = Some(uri.into()),
            (None, Some(_)) => return Err(t!("jwks_uri must be an https URL").into()),
            (None, None) => return Err(t!("private_key_jwt needs jwks or jwks_uri").into()),
        }
        Ok(())
    }
}

/// Refuses private and symmetric keys, which must never be stored.
pub fn public_jwks(jwks: &Value) -> Result<Value, MetadataError> {
    let keys = jwks.get("keys").and_then(Value::as_array).ok_or(t!("jwks must be an object with a list of keys"))?;
    if keys.iter().any(|key| key.get("d").is_some() || key.get("k").is_some()) {
        return Err(t!("jwks must hold public keys only").into());
    }
    if keys.len() > MAX_KEYS {
        return Err(MetadataError::Other(t!("jwks may hold at most {max} keys", max = MAX_KEYS)));
    }
    // Parsed JSON can take a hundred times its size, so only what verifies a signature is kept.
    let members = |key: &Value| -> Map<String, Value> {
        KEY_MEMBERS.iter().filter_map(|&name| Some((name.to_owned(), key.get(name)?.as_str()?.into()))).collect()
    };
    Ok(serde_json::json!({ "keys": keys.iter().map(members).collect::<Vec<_>>() }))
}

/// The policy for a redirect URI that no admin chose. It applies at registration and at each use.
pub fn check_self_chosen_redirect(uri: &str, settings: &Settings) -> Result<(), Message> {
    redirect::check(uri, &settings.http_redirect_origins)?;
    let host = redirect::host(uri).unwrap_or_default();
    if settings.limits_hosts() && !settings.registration_hosts.contains(&host) {
        return Err(t!("the redirect host {host} is not in the setting registration_hosts", host));
    }
    Ok(())
}

pub fn is_https(url: &str) -> bool {
    url.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https://"))
}

/// Whether a `client_id` may be the URL of a metadata document.
pub fn check_document_url(client_id: &str) -> Result<(), Message> {
    if client_id.len() > MAX_DOCUMENT_URL || !client_id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\') {
        return Err(t!("it is too long, or has characters that a URL cannot"));
    }
    let url = url::Url::parse(client_id).ok().filter(|_| is_https(client_id)).ok_or(t!("it is not an https URL"))?;
    // The parser resolves dot segments and forgives extra slashes, so look at the text as well.
    let mut segments = client_id.split(['?', '#']).next().unwrap_or_default().split('/').skip(2);
    if segments.next().is_none_or(|authority| authority.is_empty() || authority.contains('@')) {
        return Err(t!("it must have a host and no user name or password"));
    }
    if segments.any(|segment| matches!(segment.to_ascii_lowercase().replace("%2e", ".").as_str(), "." | "..")) {
        return Err(t!("it must not have . or .. in its path"));
    }
    if url.fragment().is_some() {
        return Err(t!("it must not have a fragment"));
    }
    if url.path() == "/" {
        return Err(t!("it must have a path"));
    }
    Ok(())
}

fn known<'de, T: Deserialize<'de> + Ord>(names: &[&str]) -> BTreeSet<T> {
    names.iter().filter_map(|name| T::deserialize(Value::from(*name)).ok()).collect()
}
