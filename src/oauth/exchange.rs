//! Token exchange (RFC 8693) of an API key for an access token.

use super::token::TokenRequest;
use crate::error::{OAuthCode, Result};
use crate::service::Service;
use crate::service::cache::View;
use crate::service::grants::Tokens;

pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
pub const ACCESS_TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:access_token";
const JWT_TYPE: &str = "urn:ietf:params:oauth:token-type:jwt";

pub async fn grant(service: &Service, view: &View<'_>, request: &TokenRequest<'_>) -> Result<Tokens> {
    // The key is the credential. The client gets nothing that the key does not have.
    request.client_if_named(service, view).await?;
    let params = request.params;
    // §2.1 requires a type, but there is no registered one for keys, and a key's prefix says what it is.
    params.required("subject_token_type")?;
    if params.optional("actor_token")?.is_some() {
        return Err(OAuthCode::InvalidRequest.because("actor_token: delegation is not offered"));
    }
    if params.optional("requested_token_type")?.is_some_and(|wanted| ![ACCESS_TOKEN_TYPE, JWT_TYPE].contains(&wanted)) {
        return Err(OAuthCode::InvalidRequest.because(format!("requested_token_type must be {ACCESS_TOKEN_TYPE}")));
    }
    let (wanted, key) = (request.wanted(view)?, params.required("subject_token")?);
    // The key comes first, and another resource reads like none, so that no answer confirms a name.
    if let Some(own) = service.grants.resource_of_key(view, key).await?
        && !params.all("audience").all(|audience| view.resources.find(audience).is_ok_and(|named| named.id == own))
    {
        return Err(OAuthCode::InvalidTarget.because("audience must be the name or URI of the key's resource"));
    }
    service.grants.exchange_key(view, key, wanted).await
}
