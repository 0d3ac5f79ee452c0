//! Takes a provider's word on a person, from a sign-in or from asking again: that they belong, or that they do not.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::groups::Claimed;
use super::{Providers, Vouched, quoted};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::text;
use crate::service::accounts::SESSION_LIFETIME;
use crate::service::change::Change;
use crate::service::groups::claims;
use crate::service::model::{Identity, Joining, Provider};
use crate::service::users::vouching;
use crate::store::identities::rechecks::token_place;
use crate::store::{identities, providers, users};

/// With room for a retry and a queue, so that each person is asked about at least hourly.
pub(super) const ASKED_EVERY: Duration = Duration::from_secs(50 * 60);
/// A provider's session may well outlast ours, and its end still matters for a person's keys.
const SESSIONS_KEPT_FOR: Duration = Duration::from_secs(5 * SESSION_LIFETIME.as_secs());

pub(super) const FROM_BEFORE_GROUPS: &str =
    "a person's token is from before groups were used; they have to sign in again";

/// What the provider is asked again with. It is stored encrypted.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Token {
    /// A refresh token, or else GitHub's token that does not expire.
    pub value: String,
    pub is_refresh_token: bool,
    /// Whether the provider's API has told the person's groups to this token, so that silence there means none.
    pub reads_groups: bool,
    pub has_groups_scope: bool,
}

/// Why a provider that was asked did not vouch. Each text follows its name.
pub(super) enum Unvouched {
    Refused(String),
    /// It is down or set up wrongly, which ends nothing.
    Unknown(String),
}

impl From<Message> for Unvouched {
    fn from(cause: Message) -> Self {
        Self::Unknown(cause.into())
    }
}

impl From<Error> for Unvouched {
    fn from(error: Error) -> Self {
        Self::Unknown(error.to_string())
    }
}

impl Providers {
    /// For a person who is linked, in an exclusive change. The inner error refuses the sign-in, and the change is
    /// committed all the same.
    pub(super) async fn take_sign_in(
        &self,
        change: &mut Change,
        provider: &Provider,
        vouched: &Vouched,
        has_consented: bool,
    ) -> Result<Result<()>> {
        let identity = identities::find(&mut change.tx, &provider.id, &vouched.subject).await?;
        let mut identity = identity.ok_or_else(|| Error::Forbidden(t!("this account has just been unlinked")))?;
        let is_unknown = matches!(vouched.groups, Claimed::Unknown);
        if is_unknown && identity.refused_at.is_some() && identity.needs_group && provider.joining == Joining::Groups {
            return Err(provider.unusable(t!("it did not say which groups you are in")));
        }
        identity.login =
            vouched.login.as_ref().or(vouched.verified_emails.first()).map(|it| login(it)).or(identity.login);
        identity.asked_consent = vouched.token.is_none() && (identity.asked_consent || has_consented);
        // Google gives one only the first time, so the older one stays unless there is a new one.
        if vouched.token.is_some() || !self.kept_token_serves(&identity, vouched)? {
            self.keep_token(&mut identity, vouched.token.as_ref().filter(|_| provider.rechecks))?;
        }
        if let Some(id) = &vouched.session_id {
            let until = change.now + SESSIONS_KEPT_FOR;
            providers::remember_session(&mut change.tx, &provider.id, id, &identity.subject, until).await?;
        }
        if take_vouching(change, provider, identity, &vouched.groups).await? {
            return Ok(Ok(()));
        }
        Ok(Err(Error::Forbidden(t!(
            "that {label} account is no longer in a group that may use this service",
            label = provider.label
        ))))
    }

    /// One from before the scope `groups` was asked for would take away the groups of this sign-in.
    pub(super) fn kept_token_serves(&self, identity: &Identity, vouched: &Vouched) -> Result<bool> {
        Ok(self.kept_token(identity)?.is_some_and(|token| token.has_groups_scope || !vouched.has_groups_scope))
    }

    pub(super) fn kept_token(&self, identity: &Identity) -> Result<Option<Token>> {
        let place = token_place(&identity.provider_id, &identity.user_id);
        Ok(identity.sealed_token.as_ref().map(|sealed| self.master_key.open_json(&place, sealed)).transpose()?)
    }

    pub(super) fn keep_token(&self, identity: &mut Identity, token: Option<&Token>) -> Result<()> {
        let place = token_place(&identity.provider_id, &identity.user_id);
        identity.sealed_token = token.map(|token| self.master_key.seal_json(&place, token)).transpose()?;
        Ok(())
    }
}

/// Stores that the provider knows the person, and their groups. False if they have left those that let them in.
pub(super) async fn take_vouching(
    change: &mut Change,
    provider: &Provider,
    mut identity: Identity,
    groups: &Claimed,
) -> Result<bool> {
    if let Some(claimed) = groups.after(&identity.claimed_groups) {
        claims::follow(change, &provider.id, &identity.user_id, &claimed).await?;
        let may_join = provider.admits_groups(&claimed);
        identity.claimed_groups.0 = claimed;
        identity.needs_group |= may_join;
        if provider.joining == Joining::Groups && identity.needs_group && !may_join {
            return take_refusal(change, provider, identity, "has them in no group that may join")
                .await
                .map(|()| false);
        }
    }
    (identity.refused_at, identity.fault) = (None, None);
    identities::update(&mut change.tx, &identity, change.now + ASKED_EVERY).await?;
    Ok(true)
}

/// `deed` follows the provider's name.
pub(super) async fn take_refusal(
    change: &mut Change,
    provider: &Provider,
    mut identity: Identity,
    deed: &str,
) -> Result<()> {
    (identity.refused_at, identity.sealed_token, identity.fault) = (Some(change.now), None, None);
    identities::update(&mut change.tx, &identity, change.now).await?;
    vouching::refuse(change, &identity.user_id, &provider.name, &format!("{} {deed}", quoted(&provider.label))).await
}

fn login(name: &str) -> String {
    users::fold(&text::excerpt(name, 254))
}
