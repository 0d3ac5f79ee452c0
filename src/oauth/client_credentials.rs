//! The client credentials grant (OAuth 2.1 §4.2).

use super::token::TokenRequest;
use crate::error::Result;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::grants::Tokens;

pub const GRANT_TYPE: &str = "client_credentials";

pub async fn grant(service: &Service, view: &View<'_>, request: &TokenRequest<'_>) -> Result<Tokens> {
    let client = request.client(service, view).await?;
    service.grants.machine_token(view, &client, request.wanted(view)?).await
}
