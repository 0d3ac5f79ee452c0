//! Making a grant out of a consent.

use super::Grants;
use super::binding::refresh_key;
use super::tokens::{Tokens, Wanted};
use crate::crypto::new_id;
use crate::crypto::refresh_token::RefreshToken;
use crate::crypto::secret::Fingerprint;
use crate::error::{Result, invalid_grant};
use crate::policy::client_metadata::{AuthMethod, GrantType};
use crate::service::cache::View;
use crate::service::change::Change;
use crate::service::clients::Authenticated;
use crate::service::dpop::ClientProof;
use crate::service::model::{Credential, CredentialKind, Event, Terms};
use crate::store::{credentials, users};

/// A grant and its first tokens, none of which count until it is committed.
pub(super) struct Draft {
    grant: Credential,
    family: Option<Fingerprint>,
    tokens: Tokens,
}

impl Draft {
    pub fn id(&self) -> &str {
        &self.grant.id
    }
}

impl Grants {
    /// Does all that can fail before the code is used up.
    pub(super) async fn draft_grant(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        user_id: &str,
        terms: Terms,
        proof: Option<&ClientProof>,
    ) -> Result<Draft> {
        let (now, settings) = (self.clock.now(), &view.settings);
        let refresh =
            client.client.metadata.grant_types.contains(&GrantType::Refresh).then(RefreshToken::first).transpose()?;
        let lifetime = if refresh.is_some() { settings.grant_max_lifetime } else { settings.access_token_lifetime };
        let grant = Credential {
            client_id: Some(client.client.id.clone()),
            expires_at: Some(now + lifetime),
            idle_until: refresh.as_ref().map(|_| now + settings.grant_idle_lifetime),
            needs_assertion: client.method == AuthMethod::PrivateKeyJwt,
            dpop_jkt: refresh_key(client, proof),
            ..Credential::new(new_id("grt", now)?, CredentialKind::Grant, &client.client.name, user_id, terms, now)
        };
        let (_, tokens) = self.grant_tokens(view, &grant, Wanted { proof, ..Wanted::default() }).await?;
        Ok(Draft {
            grant,
            family: refresh.as_ref().map(RefreshToken::family),
            tokens: Tokens { refresh_token: refresh.map(|token| token.encode(0, &self.mac_key)), ..tokens },
        })
    }

    /// The caller uses up its code in this change, and then commits the grant.
    pub(super) async fn begin_grant(&self, draft: &Draft) -> Result<Change> {
        let mut change = self.db.change().await?;
        let enabled = users::lock_enabled(&mut change.tx, &draft.grant.user_id).await?;
        enabled.map(|_| change).ok_or_else(|| invalid_grant("the person who consented is disabled"))
    }

    pub(super) async fn commit_grant(
        &self,
        mut change: Change,
        client: &Authenticated,
        draft: Draft,
    ) -> Result<Tokens> {
        let grant = &draft.grant;
        credentials::insert(&mut change.tx, grant, draft.family).await?;
        let event = Event::new("grant.created").credential(grant).with("name", &grant.name).with("scope", &grant.scope);
        let event = event.with("toolsets", grant.toolsets.names());
        change.record(&client.actor(), event.with("limits", Some(&grant.limits).filter(|limits| limits.any())))?;
        change.commit().await?;
        Ok(draft.tokens)
    }
}
