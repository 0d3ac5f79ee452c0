//! A browser's way to a provider and back. It is kept in the database, so any node can finish it, and only once.

use std::time::Duration;

use super::joining::link_identity;
use super::{Providers, Vouched, find_enabled_provider, handoff};
use crate::crypto::random;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::params::Params;
use crate::service::accounts::{Browser, FRESH_FOR, FirstStep, Session, SignIn, link_fingerprint, spent};
use crate::service::change::Change;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Provider, ProviderKind, User};
use crate::service::users::find_user;
use crate::store::providers::{self, Intent};
use crate::store::{identities, links, sessions, users};

const PENDING_LIFETIME: Duration = Duration::from_secs(15 * 60);
const SIGN_INS_A_MINUTE_FROM_A_SOURCE: u32 = 120;
/// A stranger's text, which is stored.
const MAX_NEXT: usize = 16 * 1024;

/// A provider's answer to a sign-in that this browser began. What the provider said has not been believed yet.
pub struct Callback {
    provider: Provider,
    state: String,
    intent: Intent,
    answer: Params,
}

pub enum Outcome {
    SignedIn(SignIn),
    Linked(Box<Provider>),
    /// The browser goes to the provider once more, at this address.
    Again(String),
}

/// What a sign-in asks of an OpenID Connect provider. The state carries it, and a state cannot be made up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scopes {
    Usual,
    /// Core §11 wants a consent page for a refresh token. Most providers do without, so that is tried first.
    WithConsent,
    /// For a provider that offers `offline_access`, and does not let this client have it.
    Online,
}

impl Scopes {
    fn mark(self) -> &'static str {
        match self {
            Self::Usual => "",
            Self::WithConsent => "-consent",
            Self::Online => "-online",
        }
    }

    pub fn of(state: &str) -> Self {
        [Self::WithConsent, Self::Online].into_iter().find(|it| state.ends_with(it.mark())).unwrap_or(Self::Usual)
    }
}

impl Callback {
    /// The page to go on to, if this is a plain sign-in.
    pub fn next(&self) -> Option<&str> {
        match &self.intent {
            Intent::SignIn { next } => Some(next),
            _ => None,
        }
    }
}

impl Providers {
    /// Returns where to send the browser, as the next two do. `again` asks the provider not to pass the person
    /// straight through, as somebody who is signed in already also needs.
    pub async fn begin_sign_in(
        &self,
        provider: &Provider,
        next: &str,
        again: bool,
        browser: Browser<'_>,
    ) -> Result<String> {
        if next.len() > MAX_NEXT {
            let message = t!("the address to return to is longer than the limit of {max} KiB", max = MAX_NEXT / 1024);
            return Err(Error::invalid("next", message));
        }
        self.begin(
            provider,
            Intent::SignIn { next: next.to_owned() },
            Scopes::Usual,
            again || browser.session.is_some(),
            browser,
        )
        .await
    }

    pub async fn begin_linking(&self, provider: &Provider, session: &Session, browser: Browser<'_>) -> Result<String> {
        self.accounts.require_new_sign_in(session)?;
        self.begin(provider, Intent::Link { session_id: session.id.clone() }, Scopes::Usual, false, browser).await
    }

    pub async fn begin_invitation(&self, provider: &Provider, token: &str, browser: Browser<'_>) -> Result<String> {
        self.accounts.invited_user(token).await?.ok_or_else(spent)?;
        self.begin(
            provider,
            Intent::AcceptInvitation { link: link_fingerprint(token)?.0 },
            Scopes::Usual,
            false,
            browser,
        )
        .await
    }

    async fn begin(
        &self,
        provider: &Provider,
        intent: Intent,
        scopes: Scopes,
        again: bool,
        browser: Browser<'_>,
    ) -> Result<String> {
        let quota = Quota::per_minute(&["provider sign-in", &source(browser.address)], SIGN_INS_A_MINUTE_FROM_A_SOURCE);
        self.stranger_limiter.require(&[quota], translatable!("too many sign-ins")).await?;
        let state = hex::encode(random::<32>()?) + scopes.mark();
        let location = match provider.kind {
            ProviderKind::Oidc => self.oidc_url(provider, &state, again).await,
            ProviderKind::GitHub => self.github_url(provider, &state, again).await,
            ProviderKind::Handoff => Ok(handoff::url(provider, &state, again)),
        };
        let location = location.inspect_err(|error| log_failure(provider, error))?;
        let mut tx = self.db.begin().await?;
        providers::insert_pending_sign_in(
            &mut tx,
            fingerprint(provider, browser, &state),
            &intent,
            self.clock.now() + PENDING_LIFETIME,
        )
        .await?;
        tx.commit().await?;
        Ok(location)
    }

    /// Uses the pending sign-in up, whatever comes of it.
    pub async fn read_callback(&self, name: &str, answer: Params, browser: Browser<'_>) -> Result<Callback> {
        let provider = self.get_enabled(name).await?;
        let state = match provider.kind {
            ProviderKind::Handoff => handoff::claimed_nonce(&provider, &answer)?,
            _ => answer.optional("state")?.unwrap_or_default().to_owned(),
        };
        let mut tx = self.db.begin().await?;
        let intent =
            providers::take_pending_sign_in(&mut tx, fingerprint(&provider, browser, &state), self.clock.now()).await?;
        tx.commit().await?;
        let unknown = t!("this sign-in was not begun in this browser, has been used or has expired; start again");
        Ok(Callback { intent: intent.ok_or_else(|| Error::Forbidden(unknown))?, provider, state, answer })
    }

    pub async fn finish(&self, callback: &Callback, browser: Browser<'_>) -> Result<Outcome> {
        let Callback { provider, state, answer, .. } = callback;
        let is_first = provider.kind == ProviderKind::Oidc && Scopes::of(state) == Scopes::Usual;
        let again = async |scopes, anew| {
            self.begin(provider, callback.intent.clone(), scopes, anew, browser).await.map(Outcome::Again)
        };
        let finishing = async {
            let vouched = match provider.kind {
                ProviderKind::Oidc => Box::pin(self.oidc_answer(provider, state, answer)).await,
                ProviderKind::GitHub => Box::pin(self.github_answer(provider, state, answer)).await,
                ProviderKind::Handoff => self.handoff_answer(provider, answer).await,
            };
            let refuses_scope = matches!(vouched, Err(Error::Invalid { field: "scope", .. }))
                || answer.optional("error")? == Some("invalid_scope");
            if is_first && refuses_scope {
                tracing::warn!(provider = provider.name, "a provider refused a scope; going on without offline_access");
                return again(Scopes::Online, callback.next().is_some() && browser.session.is_some()).await;
            }
            let vouched = vouched?;
            if is_first && vouched.lacks_consent {
                let identity = identities::find(&mut self.db.reader(), &provider.id, &vouched.subject).await?;
                let has_token = identity.as_ref().map_or(Ok(false), |it| self.kept_token_serves(it, &vouched))?;
                if !has_token && !identity.is_some_and(|identity| identity.asked_consent) {
                    return again(Scopes::WithConsent, false).await;
                }
            }
            Box::pin(self.carry_out(callback, &vouched, browser)).await
        };
        finishing.await.inspect_err(|error| log_failure(provider, error))
    }

    async fn carry_out(&self, callback: &Callback, vouched: &Vouched, browser: Browser<'_>) -> Result<Outcome> {
        let mut change = self.db.exclusive_change().await?;
        let provider = still_trusted(&mut change, &callback.provider).await?;
        let proved_at = vouched.proved_at.map_or(change.now, |time| time.min(change.now));
        let user = match &callback.intent {
            Intent::SignIn { .. } => {
                if let Some(session) = browser.session {
                    check_second_sign_in(&mut change, &provider, vouched, session).await?;
                }
                self.user_of(&mut change, &provider, vouched, browser.address).await?
            }
            Intent::AcceptInvitation { link } => {
                let user = use_invitation(&mut change, Fingerprint(*link)).await?;
                let actor = Actor::as_user(user.clone(), Some(browser.address));
                link_identity(&mut change, &actor, &user, &provider, vouched).await?;
                user
            }
            Intent::Link { session_id } => {
                let signed_out = || Error::Forbidden(t!("this browser was signed out meanwhile; start again"));
                let session = browser.session.filter(|session| session.id == *session_id).ok_or_else(signed_out)?;
                users::lock_enabled(&mut change.tx, &session.user.id).await?;
                if !sessions::exists(&mut change.tx, session_id).await? {
                    return Err(signed_out());
                }
                link_identity(&mut change, session.person(), &session.user, &provider, vouched).await?;
                session.user.clone()
            }
        };
        let taken = self
            .take_sign_in(&mut change, &provider, vouched, Scopes::of(&callback.state) == Scopes::WithConsent)
            .await?;
        for email in &vouched.verified_emails {
            users::verify_email(&mut change.tx, &user.id, email).await?;
        }
        if taken.is_err() || matches!(callback.intent, Intent::Link { .. }) {
            change.commit().await?;
            return taken.map(|()| Outcome::Linked(Box::new(provider)));
        }
        let first_step = FirstStep { provider_id: Some(provider.id), proved_at, gave_code: false };
        self.accounts.after_first_step(change, &user, &first_step, browser).await.map(Outcome::SignedIn)
    }
}

/// The provider as it is now, unless an admin has changed whom it stands for while it was being asked.
pub(super) async fn still_trusted(change: &mut Change, asked: &Provider) -> Result<Provider> {
    let provider = find_enabled_provider(&mut change.tx, &asked.name).await?;
    if (&provider.id, &provider.url, &provider.public_keys) != (&asked.id, &asked.url, &asked.public_keys) {
        return Err(Error::Forbidden(t!("an admin has just changed {label}; start again", label = provider.label)));
    }
    Ok(provider)
}

/// Somebody who is signed in wants a fresh sign-in: not a second account, and not a stale one again.
async fn check_second_sign_in(
    change: &mut Change,
    provider: &Provider,
    vouched: &Vouched,
    session: &Session,
) -> Result<()> {
    let (label, name) = (&provider.label, &session.user.name);
    if identities::find(&mut change.tx, &provider.id, &vouched.subject).await?.is_none() {
        return Err(Error::Forbidden(t!(
            "that {label} account is not linked to {name}; sign in another way and link it on the Account page",
            label,
            name
        )));
    }
    if vouched.proved_at.is_some_and(|time| time + FRESH_FOR <= change.now) {
        return Err(Error::Forbidden(t!("you were not asked to sign in again; sign out of {label} and retry", label)));
    }
    Ok(())
}

async fn use_invitation(change: &mut Change, link: Fingerprint) -> Result<User> {
    let user_id =
        links::find(&mut change.tx, link, change.now).await?.and_then(|link| link.user_id).ok_or_else(spent)?;
    users::lock_enabled(&mut change.tx, &user_id).await?.ok_or_else(spent)?;
    links::consume(&mut change.tx, link, change.now).await?.ok_or_else(spent)?;
    find_user(&mut change.tx, &user_id).await
}

fn fingerprint(provider: &Provider, browser: Browser<'_>, state: &str) -> Fingerprint {
    Fingerprint::of([provider.id.as_str(), browser.id, state].map(|part| Fingerprint::of(part).0).concat())
}

fn log_failure(provider: &Provider, error: &Error) {
    tracing::warn!(provider = provider.name, cause = ?error.to_string(), "a sign-in through a provider failed");
}
