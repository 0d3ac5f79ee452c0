//! Refreshing a grant.

use std::sync::Arc;
use std::time::Duration;

use super::Grants;
use super::binding::{refresh_key, require_key};
use super::tokens::{Tokens, Wanted};
use crate::crypto::refresh_token::RefreshToken;
use crate::error::{OAuthCode, Result, invalid_grant};
use crate::policy::client_metadata::AuthMethod;
use crate::policy::settings::MAX_REUSE_WINDOW;
use crate::policy::time::{Time, format_span};
use crate::service::cache::{KnownCredential, View};
use crate::service::caller::Caller;
use crate::service::clients::Authenticated;
use crate::service::dpop::ClientProof;
use crate::service::limiter::Quota;
use crate::service::model::{Credential, Event, why};
use crate::store::credentials;

/// A token that is more rotations old than this is reuse, whatever the window.
const ROTATIONS_KEPT: usize = 64;
const ROTATIONS_A_MINUTE: u32 = 120;

impl Grants {
    /// Rotates the refresh token. Requests that race, or that come a little late, all get the newest one.
    pub async fn refresh(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        token: &str,
        wanted: Wanted<'_>,
    ) -> Result<Tokens> {
        let unknown = || invalid_grant("the refresh token is not known");
        let token = RefreshToken::parse(token, &self.mac_key).ok_or_else(unknown)?;
        let wanted =
            Wanted { as_bearer: wanted.as_bearer && !client.client.metadata.dpop_bound_access_tokens, ..wanted };
        // A lost race goes round once more, and then finds its token replaced.
        loop {
            let grant = credentials::by_fingerprint(&mut self.db.reader(), token.family()).await?;
            let grant = grant.filter(|grant| token.generation <= grant.generation).ok_or_else(unknown)?;
            if grant.client_id.as_ref() != Some(&client.client.id) {
                return Err(invalid_grant("the refresh token was issued to another client"));
            }
            if grant.needs_assertion && client.method != AuthMethod::PrivateKeyJwt {
                return Err(
                    OAuthCode::InvalidClient.because("this grant was obtained with a client assertion and needs one")
                );
            }
            // Before the test for reuse, so that a thief without the key cannot end the grant that way.
            self.require_grants_key(client, &grant, token.generation, wanted.proof).await?;
            if grant.revoked_at.is_some() {
                self.note_use_after_revocation(view, &grant).await?;
                return Err(invalid_grant("the grant was revoked"));
            }
            if grant.expires_at.is_some_and(|end| end <= self.clock.now()) {
                return Err(invalid_grant("the grant has reached its greatest age (the setting grant_max_lifetime)"));
            }
            if grant.idle_until.is_some_and(|until| until <= self.clock.now()) {
                return Err(invalid_grant("the grant has expired from disuse (the setting grant_idle_lifetime)"));
            }
            let is_newest = token.generation == grant.generation;
            if !is_newest {
                self.refuse_late_reuse(view, client, &grant, token.generation).await?;
            }
            let idle_until =
                if is_newest { Some(self.clock.now() + view.settings.grant_idle_lifetime) } else { grant.idle_until };
            let grant = match refresh_key(client, wanted.proof).filter(|_| grant.dpop_jkt.is_none()) {
                None => Credential { idle_until, ..grant },
                dpop_jkt => Credential { idle_until, dpop_jkt, dpop_generation: grant.generation + 1, ..grant },
            };
            let (holder, tokens) = self.grant_tokens(view, &grant, wanted).await?;
            if !is_newest || self.rotate(view, client, &grant).await? {
                // For a server that only verifies JWTs, this is the one sign that the grant is in use.
                self.usage.note_use(&holder);
                let newest = grant.generation + i64::from(is_newest);
                return Ok(Tokens { refresh_token: Some(token.encode(newest, &self.mac_key)), ..tokens });
            }
        }
    }

    pub(super) async fn grant_tokens(
        &self,
        view: &View<'_>,
        grant: &Credential,
        wanted: Wanted<'_>,
    ) -> Result<(Caller, Tokens)> {
        let known = KnownCredential::of(grant.clone());
        let holder = self.holder(view, Arc::new(known), wanted.resource).await?;
        // A check does not look at the idle limit, so no token may outlast it.
        let idle_in = grant.idle_until.map_or(Duration::MAX, |until| until.since(self.clock.now()));
        let tokens = self.sign_token(view, &holder, wanted, view.settings.access_token_lifetime.min(idle_in)).await?;
        Ok((holder, tokens))
    }

    async fn require_grants_key(
        &self,
        client: &Authenticated,
        grant: &Credential,
        generation: i64,
        proof: Option<&ClientProof>,
    ) -> Result<()> {
        let outcome = require_key("refresh token", grant.dpop_jkt.as_deref(), proof);
        if outcome.is_ok() || generation >= grant.dpop_generation {
            return outcome;
        }
        // Two parties had this token, and the one who bound the grant may be the thief.
        let why = why::REUSED_AFTER_BINDING;
        self.credentials.revoke_because(&client.actor(), &grant.id, why).await?;
        Err(invalid_grant(format!("{why}, so the grant is revoked")))
    }

    async fn refuse_late_reuse(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        grant: &Credential,
        generation: i64,
    ) -> Result<()> {
        let window = view.settings.refresh_reuse_window;
        let rotations_since = usize::try_from(grant.generation - generation - 1).ok();
        let replaced_at = rotations_since.and_then(|count| grant.rotations.iter().rev().nth(count));
        if replaced_at.is_some_and(|millis| self.clock.now().since(Time::from_millis(*millis)) < window) {
            return Ok(());
        }
        let why = if rotations_since.is_some_and(|count| count >= ROTATIONS_KEPT) {
            why::with_limit(why::REUSED_AFTER_ROTATIONS, ROTATIONS_KEPT)
        } else {
            why::with_limit(why::REUSED_LATE, format_span(window))
        };
        self.credentials.revoke_because(&client.actor(), &grant.id, &why).await?;
        Err(invalid_grant(format!("{why}, so the grant is revoked")))
    }

    /// False if the grant changed since it was read.
    async fn rotate(&self, view: &View<'_>, client: &Authenticated, grant: &Credential) -> Result<bool> {
        let mut change = self.db.grouped_change().await?;
        let now = change.now;
        let too_many = (grant.rotations.len() + 1).saturating_sub(ROTATIONS_KEPT);
        let recent = grant
            .rotations
            .iter()
            .skip(too_many)
            .skip_while(|millis| Time::from_millis(**millis) + MAX_REUSE_WINDOW <= now);
        let rotations: Vec<i64> = recent.copied().chain([now.millis()]).collect();
        if !credentials::rotate(&mut change.tx, grant, &rotations, now + view.settings.grant_idle_lifetime).await? {
            // Waits until the rotation that won can be read.
            return change.commit().await.map(|()| false);
        }
        let counted = self.call_limiter.take_at_once(&[Quota::per_minute(&["refresh", &grant.id], ROTATIONS_A_MINUTE)]);
        counted.map_err(|exceeded| exceeded.of("this grant is being refreshed too often"))?;
        change.record(&client.actor(), Event::new("grant.refreshed").credential(grant))?;
        change.commit().await?;
        Ok(true)
    }
}
