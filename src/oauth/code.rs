//! The authorization code grant (OAuth 2.1 §4.1.3).

use super::token::TokenRequest;
use crate::error::Result;
use crate::service::Service;
use crate::service::cache::View;
use crate::service::grants::{Redemption, Tokens};

pub const GRANT_TYPE: &str = "authorization_code";

pub async fn grant(service: &Service, view: &View<'_>, request: &TokenRequest<'_>) -> Result<Tokens> {
    let client = request.client(service, view).await?;
    let redemption = Redemption {
        code: request.params.required("code")?,
        verifier: request.params.optional("code_verifier")?,
        redirect_uri: request.params.optional("redirect_uri")?,
        wanted: request.wanted(view)?,
    };
    service.grants.redeem_code(view, &client, redemption).await
}
