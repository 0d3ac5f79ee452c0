//! Redeeming an authorization code.

use super::Grants;
use super::binding::require_key;
use super::tokens::{Tokens, Wanted, check_target};
use crate::crypto::pkce;
use crate::crypto::secret::{Fingerprint, SecretKind};
use crate::error::{OAuthCode, Result, invalid_grant};
use crate::policy::client_metadata::{AuthMethod, GrantType};
use crate::policy::params::ParamError;
use crate::service::cache::View;
use crate::service::clients::Authenticated;
use crate::service::dpop::ClientProof;
use crate::service::model::why;
use crate::store::codes::{self, Code};

pub struct Redemption<'a> {
    pub code: &'a str,
    pub verifier: Option<&'a str>,
    /// OAuth 2.1 clients leave it out.
    pub redirect_uri: Option<&'a str>,
    pub wanted: Wanted<'a>,
}

impl Grants {
    pub async fn redeem_code(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        request: Redemption<'_>,
    ) -> Result<Tokens> {
        client.require_grant_type(GrantType::Code)?;
        let unknown = || invalid_grant("the code is not known");
        let fingerprint = SecretKind::Code.recognise(request.code).ok_or_else(unknown)?;
        let code = codes::find(&mut self.db.reader(), fingerprint).await?.ok_or_else(unknown)?;
        // This comes before the test for a second use, so that a thief who lacks any of it cannot end the grant.
        check(&code, client, &request)?;
        if code.grant_id.is_none()
            && self.clock.now() < code.expires_at
            && let Some(tokens) = self.use_up(view, client, &code, request.wanted.proof).await?
        {
            return Ok(tokens);
        }
        let issued = codes::find(&mut self.db.reader(), fingerprint).await?.and_then(|code| code.grant_id);
        let issued = issued.ok_or_else(|| invalid_grant("the code has expired"))?;
        if code.terms.is_none() {
            self.end_userinfo_token(&issued).await?;
            return Err(invalid_grant("the code has been used before, so its access token is revoked"));
        }
        self.credentials.revoke_because(&client.actor(), &issued, why::CODE_REUSED).await?;
        Err(invalid_grant("the code was used before, so the grant that it made is revoked"))
    }

    /// `None` if another request was first. All that can fail is done before the code is used up.
    async fn use_up(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        code: &Code,
        proof: Option<&ClientProof>,
    ) -> Result<Option<Tokens>> {
        let id_token = match &code.authentication {
            Some(authentication) => Some(self.id_token(view, &client.client, &code.user_id, authentication).await?),
            None => None,
        };
        let tokens = match (&code.terms.0, &code.authentication) {
            (Some(terms), _) => {
                let grant = self.draft_grant(view, client, &code.user_id, terms.clone(), proof).await?;
                let mut change = self.begin_grant(&grant).await?;
                if !codes::redeem(&mut change.tx, code.fingerprint, grant.id(), change.now).await? {
                    return Ok(None);
                }
                Some(self.commit_grant(change, client, grant).await?)
            }
            (None, Some(authentication)) => self.redeem_sign_in(view, code, authentication, proof).await?,
            (None, None) => None,
        };
        let disclosed = code.authentication.as_ref().map(|it| it.scopes.clone()).unwrap_or_default();
        Ok(tokens.map(|tokens| Tokens { id_token, scope: disclosed.added_to(&tokens.scope), ..tokens }))
    }
}

fn check(code: &Code, client: &Authenticated, request: &Redemption<'_>) -> Result<()> {
    if code.client_id != client.client.id {
        return Err(invalid_grant("the code was issued to another client"));
    }
    if request.redirect_uri.is_some_and(|uri| !same_uri(uri, &code.redirect_uri)) {
        return Err(invalid_grant("redirect_uri is not the one in the authorization request"));
    }
    match (code.challenge.as_slice().try_into().ok().map(Fingerprint), request.verifier) {
        (Some(_), None) => return Err(ParamError::Missing("code_verifier").into()),
        (Some(_), Some(verifier)) if !pkce::is_verifier(verifier) => {
            return Err(invalid_grant("code_verifier must be 43 to 128 characters long, with no spaces"));
        }
        (Some(challenge), Some(verifier)) if !pkce::verifies(verifier, challenge) => {
            return Err(invalid_grant("code_verifier does not match the code_challenge"));
        }
        // RFC 9700 §4.8: somebody has taken the challenge out of this client's request.
        (None, Some(_)) => return Err(invalid_grant("the authorization request had no code_challenge")),
        (None, None) if client.method == AuthMethod::None => {
            return Err(invalid_grant("a code without PKCE is only for a client that authenticates"));
        }
        _ => {}
    }
    require_key("code", code.dpop_jkt.as_deref(), request.wanted.proof)?;
    match (&code.terms.0, request.wanted.resource) {
        (Some(terms), wanted) => check_target(wanted, &terms.resource_id),
        (None, None) => Ok(()),
        (None, Some(_)) => Err(OAuthCode::InvalidTarget
            .because("the code is for a sign-in alone; name the resource in the authorization request")),
    }
}

/// URL libraries add a slash to an empty path between the two requests.
fn same_uri(sent: &str, bound: &str) -> bool {
    sent == bound || url::Url::parse(sent).is_ok_and(|sent| url::Url::parse(bound) == Ok(sent))
}
