//! The refresh token grant (OAuth 2.1 §4.3).

use super::token::TokenRequest;
use crate::error::Result;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::grants::{Tokens, Wanted};

pub const GRANT_TYPE: &str = "refresh_token";

pub async fn grant(service: &Service, view: &View<'_>, request: &TokenRequest<'_>) -> Result<Tokens> {
    let client = request.client(service, view).await?;
    // Our own parameter, for a token that is handed to a program without the key, as `valetkey token` does.
    let as_bearer = request.params.optional("access_token_type")?.is_some_and(|it| it.eq_ignore_ascii_case("Bearer"));
    let wanted = Wanted { as_bearer, ..request.wanted(view)? };
    service.grants.refresh(view, &client, request.params.required("refresh_token")?, wanted).await
}
