//! A client's wish that the person be signed out (OpenID Connect RP-Initiated Logout 1.0).

use super::Grants;
use super::authorization::{check_redirect, is_trusted};
use crate::error::{OAuthCode, Result};
use crate::policy::params::Params;
use crate::policy::{redirect, text};
use crate::service::accounts::Session;

#[derive(Default)]
pub struct LogoutRequest {
    pub client_name: Option<String>,
    /// Where the browser goes afterwards.
    pub location: Option<String>,
    /// Whether it may be sent there without the person's say.
    pub is_trusted: bool,
    /// It has an ID token of this very session, which no other site could have.
    pub is_of_session: bool,
}

impl Grants {
    pub async fn logout_request(&self, query: &str, session: Option<&Session>) -> Result<LogoutRequest> {
        let invalid = |cause| OAuthCode::InvalidRequest.because(cause);
        let (params, view) = (Params::parse(query.as_bytes()), self.cache.view().await?);
        let uri = params.optional("post_logout_redirect_uri")?;
        // An ID token may outlive its key. One that cannot be verified counts as none.
        let hint = params.optional("id_token_hint")?.and_then(|hint| view.signing_keys.id_token(&view.issuer, hint));
        let client_id = match (params.optional("client_id")?.map(str::trim), &hint) {
            (Some(named), Some(hint)) if named != hint.aud => {
                return Err(invalid(t!("id_token_hint was issued to another client than client_id")));
            }
            (named, hint) => named.or(hint.as_ref().map(|hint| hint.aud.as_str())),
        };
        let known = match client_id {
            Some(id) => view.client(id).await?,
            None => None,
        };
        let Some(client) = known.as_ref().map(|known| &known.client) else {
            let cause = t!("post_logout_redirect_uri needs the client_id or the id_token_hint of a known client");
            return if uri.is_some() { Err(invalid(cause)) } else { Ok(LogoutRequest::default()) };
        };
        if let Some(uri) = uri {
            if !client.metadata.post_logout_redirect_uris.iter().any(|registered| redirect::matches(registered, uri)) {
                let uri = text::excerpt(uri, 200);
                return Err(invalid(t!(
                    "the post_logout_redirect_uri {uri} is not one that this client registered",
                    uri
                )));
            }
            check_redirect(client, uri, &view.settings)?;
        }
        let state = params.optional("state")?.map(|state| ("state", state));
        Ok(LogoutRequest {
            client_name: Some(client.name.clone()),
            location: uri.map(|uri| state.map_or(uri.to_owned(), |state| redirect::with_params(uri, &[state]))),
            is_trusted: uri.is_some_and(|uri| is_trusted(client, uri)),
            is_of_session: hint.zip(session).is_some_and(|(hint, it)| hint.sid == self.session_tag(&it.id, &client.id)),
        })
    }
}
