//! The refresh token grant (OAuth 2.1 §4.3).

use super::token::TokenRequest;
use crate::error::Result;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::grants::Tokens;

pub const GRANT_TYPE: &str = "refresh_token";

pub async fn grant(service: &Service, view: &View<'_>, request: &TokenRequest<'_>) -> Result<Tokens> {
    let client = request.client(service, view).await?;
    service.grants.refresh(view, &client, request.params.required("refresh_token")?, request.wanted(view)?).await
}
