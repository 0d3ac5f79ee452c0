//! valetkey as an OAuth client: the authorization code flow with PKCE, which OpenID Connect and GitHub share.

use std::time::Duration;

use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, ExtraTokenFields, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, Scope, StandardRevocableToken,
    StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::Providers;
use super::http::{Fault, Transport, oauth_error};
use super::word::Unvouched;
use crate::crypto::random;
use crate::error::{Error, Result};
use crate::policy::params::Params;
use crate::service::model::Provider;

const SHORTEST_REFRESH: Duration = Duration::from_secs(2 * 60 * 60);
/// RFC 6749 §5.2, Entra's and Okta's words for a person who must come back, and GitHub's.
const REFUSALS: [&str; 4] = ["invalid_grant", "interaction_required", "access_denied", "bad_refresh_token"];
/// Dex says so in the description of an `invalid_request`.
const REFUSALS_BY_DEX: [&str; 2] = ["Refresh token is invalid", "Refresh token expired"];
/// Keycloak's word, for a person without the role `offline_access`, and RFC 6749's.
const SCOPE_REFUSALS: [&str; 2] = ["not_allowed", "invalid_scope"];

#[derive(Debug, Serialize, Deserialize)]
struct WithIdToken {
    id_token: Option<String>,
    /// Keycloak's, in seconds. It is 0 for a token that does not end with the person's session.
    refresh_expires_in: Option<Value>,
}

impl ExtraTokenFields for WithIdToken {}

type Client = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<WithIdToken, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

pub(super) struct Redeemed {
    pub access_token: String,
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
    /// The refresh token would end before the provider is asked again, which would look like a refusal.
    pub ends_soon: bool,
    /// If the provider says what it has granted.
    pub scopes: Option<Vec<String>>,
}

impl From<StandardTokenResponse<WithIdToken, BasicTokenType>> for Redeemed {
    fn from(tokens: StandardTokenResponse<WithIdToken, BasicTokenType>) -> Self {
        let WithIdToken { id_token, refresh_expires_in } = tokens.extra_fields();
        let lasts = refresh_expires_in.as_ref().and_then(Value::as_u64);
        Self {
            access_token: tokens.access_token().secret().clone(),
            id_token: id_token.clone(),
            refresh_token: tokens.refresh_token().map(|token| token.secret().clone()),
            ends_soon: lasts.is_some_and(|seconds| (1..SHORTEST_REFRESH.as_secs()).contains(&seconds)),
            scopes: tokens.scopes().map(|scopes| scopes.iter().map(|scope| scope.to_string()).collect()),
        }
    }
}

impl Providers {
    pub(super) async fn authorization_url(
        &self,
        provider: &Provider,
        endpoint: Url,
        state: &str,
        scope: &str,
        more: &[(&str, &str)],
    ) -> Result<String> {
        let client = self.oauth_client(provider).await?.set_auth_uri(AuthUrl::from_url(endpoint));
        let request = client
            .authorize_url(|| CsrfToken::new(state.to_owned()))
            .add_scope(Scope::new(scope.to_owned()))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&self.verifier(state)));
        let request = more.iter().fold(request, |request, (name, value)| request.add_extra_param(*name, *value));
        Ok(request.url().0.into())
    }

    pub(super) async fn redeem_at_provider(
        &self,
        provider: &Provider,
        endpoint: Url,
        auth_type: AuthType,
        state: &str,
        answer: &Params,
    ) -> Result<Redeemed> {
        if let Some(code) = answer.optional("error")? {
            let cause = oauth_error(code, answer.optional("error_description")?);
            return Err(Error::Forbidden(t!(
                "you were not signed in, because {label} said {cause}",
                label = provider.label,
                cause
            )));
        }
        let code = answer.optional("code")?.ok_or_else(|| provider.disbelieved(t!("it has no code")))?;
        let client = self.oauth_client(provider).await?.set_token_uri(TokenUrl::from_url(endpoint));
        let client = client.set_auth_type(auth_type);
        let request =
            client.exchange_code(AuthorizationCode::new(code.to_owned())).set_pkce_verifier(self.verifier(state));
        match request.request_async(&Transport(self)).await {
            Ok(tokens) => Ok(tokens.into()),
            Err(RequestTokenError::Request(fault))
                if SCOPE_REFUSALS.iter().any(|it| fault.code.as_deref() == Some(it)) =>
            {
                Err(Error::invalid("scope", t!("the token endpoint of {label} {fault}", label = provider.label, fault)))
            }
            Err(RequestTokenError::Request(fault)) => Err(provider.unusable(t!("its token endpoint {fault}", fault))),
            // The parser's own message could quote a token.
            Err(_) => Err(provider.unusable(t!("its token endpoint answered with JSON that is no token response"))),
        }
    }

    /// Only an answer about the token is a refusal. One about the client, or from a server in trouble, is not.
    pub(super) async fn refresh_at_provider(
        &self,
        provider: &Provider,
        endpoint: Url,
        auth_type: AuthType,
        refresh_token: &str,
    ) -> Result<Redeemed, Unvouched> {
        let client = self.oauth_client(provider).await?.set_token_uri(TokenUrl::from_url(endpoint));
        let (client, token) = (client.set_auth_type(auth_type), RefreshToken::new(refresh_token.to_owned()));
        match client.exchange_refresh_token(&token).request_async(&Transport(self)).await {
            Ok(tokens) => Ok(tokens.into()),
            Err(RequestTokenError::Request(fault)) => {
                let is_settled = fault.status.is_some_and(|status| [200, 400, 401, 403].contains(&status.as_u16()));
                let is_by_dex = REFUSALS_BY_DEX.iter().any(|words| fault.to_string().contains(words));
                Err(match fault.code.as_deref().filter(|code| is_settled && (REFUSALS.contains(code) || is_by_dex)) {
                    Some(code) => Unvouched::Refused(format!("refused their refresh token ({code})")),
                    None => Unvouched::Unknown(format!("its token endpoint {fault}").replace(refresh_token, "***")),
                })
            }
            Err(_) => Err(Unvouched::Unknown("its token endpoint answered with JSON that is no token response".into())),
        }
    }

    /// Redeems a code that the provider never made. It says what is wrong first: the client, or only the code.
    pub(super) async fn redeem_made_up_code(
        &self,
        provider: &Provider,
        endpoint: Url,
        auth_type: AuthType,
    ) -> Result<Option<Fault>> {
        let code = hex::encode(random::<16>()?);
        let client = self.oauth_client(provider).await?.set_token_uri(TokenUrl::from_url(endpoint));
        let client = client.set_auth_type(auth_type);
        let request =
            client.exchange_code(AuthorizationCode::new(code.clone())).set_pkce_verifier(self.verifier(&code));
        Ok(match request.request_async(&Transport(self)).await {
            Err(RequestTokenError::Request(fault)) => Some(fault),
            _ => None,
        })
    }

    async fn oauth_client(&self, provider: &Provider) -> Result<Client> {
        let callback = RedirectUrl::new(provider.callback_url(&*self.cache.config().await?));
        let client = Client::new(ClientId::new(provider.client_id.clone().unwrap_or_default()))
            .set_redirect_uri(callback.map_err(|error| Error::Unavailable(error.into()))?);
        Ok(match self.client_secret(provider)? {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret)),
            None => client,
        })
    }

    /// Derived, so that any node has it and the database does not.
    fn verifier(&self, state: &str) -> PkceCodeVerifier {
        PkceCodeVerifier::new(self.mac_key.tag_hex("provider verifier", &[state.as_bytes()]))
    }
}
