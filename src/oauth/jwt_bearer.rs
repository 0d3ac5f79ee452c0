//! The JWT bearer grant (RFC 7523 §2.1), for an ID-JAG from a listed provider.

use super::token::TokenRequest;
use crate::error::Result;
pub use crate::policy::client_metadata::JWT_BEARER as GRANT_TYPE;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::grants::Tokens;

pub const PROFILE: &str = "urn:ietf:params:oauth:grant-profile:id-jag";

pub async fn grant(service: &Service, view: &View<'_>, request: &TokenRequest<'_>) -> Result<Tokens> {
    let client = request.beginning_client(service, view).await?;
    service.grants.redeem_id_jag(view, &client, request.params.required("assertion")?, request.wanted(view)?).await
}
