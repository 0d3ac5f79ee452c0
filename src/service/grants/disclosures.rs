//! A person's consent to tell a client who they are. It is remembered, so that they are not asked at each sign-in.

use super::Grants;
use super::authorization::AuthorizationRequest;
use super::codes::LONGEST_CODE_LIFETIME;
use crate::error::{Error, Result};
use crate::policy::client_metadata::is_https;
use crate::policy::openid::IdentityScopes;
use crate::service::accounts::Session;
use crate::service::change::Change;
use crate::service::model::{Config, Event};
pub use crate::store::disclosures::Disclosure;
use crate::store::{Conn, Json, codes, disclosures, groups, users};

/// Each keeps its client from being swept.
const MAX_DISCLOSURES: usize = 200;

impl Grants {
    /// Whether the request can be answered without asking.
    pub(super) async fn is_consented(
        &self,
        conn: &mut Conn,
        session: &Session,
        request: &AuthorizationRequest,
    ) -> Result<bool> {
        let (client, redirect_uri) = (&request.ask.client, &request.reply.redirect_uri);
        // OAuth 2.1 §7.3.1. Any program on the person's computer could pose as another client.
        let is_itself = is_https(redirect_uri) || client.metadata.is_confidential();
        let Some(openid) = request.openid.as_ref().filter(|_| request.is_sign_in_alone && is_itself) else {
            return Ok(false);
        };
        let earlier = disclosures::of_user(conn, &session.user.id, Some(&client.id), self.clock.now()).await?.pop();
        Ok(!openid.request.prompt.consent
            && earlier.is_some_and(|it| it.redirect_uri == *redirect_uri && it.scopes.includes(&openid.request.scopes)))
    }

    /// The clients that the person signs in to.
    pub async fn disclosures(&self, session: &Session) -> Result<Vec<Disclosure>> {
        Ok(disclosures::of_user(&mut self.db.reader(), &session.user.id, None, self.clock.now()).await?)
    }

    /// The client can no longer ask who the person is, and the next sign-in there asks them again.
    pub async fn withdraw_disclosure(&self, session: &Session, client_id: &str) -> Result<Disclosure> {
        let (mut change, user_id) = (self.db.change().await?, session.user.id.as_str());
        users::lock_enabled(&mut change.tx, user_id).await?;
        let disclosure = disclosures::of_user(&mut change.tx, user_id, Some(client_id), change.now).await?.pop();
        let disclosure = disclosure.ok_or_else(|| Error::NotFound(t!("you do not sign in to that application")))?;
        codes::expire_unredeemed(&mut change.tx, Some(user_id), Some(client_id), None, change.now).await?;
        disclosures::delete(&mut change.tx, Some(user_id), Some(client_id)).await?;
        let event = Event::new("consent.withdrawn").user(user_id).client(client_id);
        change.record(session.person(), event.with("client_name", &disclosure.client_name))?;
        change.commit().await.map(|()| disclosure)
    }

    /// What the scope `groups` would tell.
    pub async fn group_names(&self, user_id: &str) -> Result<Vec<String>> {
        Ok(groups::of_user(&mut self.db.reader(), user_id).await?.into_iter().map(|group| group.name).collect())
    }
}

pub(super) async fn remember(
    change: &mut Change,
    config: &Config,
    session: &Session,
    request: &AuthorizationRequest,
    scopes: &IdentityScopes,
) -> Result<()> {
    let (client, redirect_uri) = (&request.ask.client, &request.reply.redirect_uri);
    let all = disclosures::of_user(&mut change.tx, &session.user.id, None, change.now).await?;
    let earlier = all.iter().find(|it| it.client_id == client.id);
    if earlier.is_none() && all.len() >= MAX_DISCLOSURES {
        let message =
            t!("you sign in to {max} applications; remove one under Applications first", max = MAX_DISCLOSURES);
        return Err(Error::Forbidden(message));
    }
    let earlier = earlier.filter(|it| it.redirect_uri == *redirect_uri);
    let disclosure = Disclosure {
        client_id: client.id.clone(),
        client_name: client.name.clone(),
        scopes: Json(earlier.map_or_else(|| scopes.clone(), |earlier| earlier.scopes.union(scopes))),
        redirect_uri: redirect_uri.clone(),
        last_used_at: change.now,
        expires_at: change.now + config.settings.grant_idle_lifetime.max(LONGEST_CODE_LIFETIME),
    };
    Ok(disclosures::save(&mut change.tx, &session.user.id, &disclosure).await?)
}
