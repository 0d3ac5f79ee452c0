//! A browser's way to a provider and back. It is kept in the database, so any node can finish it, and only once.

use std::time::Duration;

use super::people::link_identity;
use super::{Provider, ProviderKind, Vouched, find_enabled_provider, handoff};
use crate::crypto::random;
use crate::crypto::secret::Fingerprint;
use crate::policy::params::Params;
use crate::service::account::FRESH_FOR;
use crate::service::actor::Actor;
use crate::service::change::Change;
use crate::service::limiter::{Quota, source};
use crate::service::links::{link_fingerprint, spent};
use crate::service::sessions::{Browser, FirstStep, Session, SignIn};
use crate::service::users::{User, find_user};
use crate::service::{Error, Result, Service};
use crate::store::providers::{self, Errand};
use crate::store::{identities, links, sessions, users};

const TRIP_LIFETIME: Duration = Duration::from_secs(15 * 60);
const TRIPS_A_MINUTE_FROM_A_SOURCE: u32 = 120;
/// A stranger's text, which is stored.
const MAX_NEXT: usize = 16 * 1024;

/// A trip that has ended in the browser that began it. What the provider said has not been believed yet.
pub struct Trip {
    provider: Provider,
    state: String,
    errand: Errand,
    answer: Params,
}

pub enum Outcome {
    SignedIn(SignIn),
    Linked(Box<Provider>),
}

impl Trip {
    /// The page to go on to, if this is a plain sign-in.
    pub fn next(&self) -> Option<&str> {
        match &self.errand {
            Errand::SignIn { next } => Some(next),
            _ => None,
        }
    }
}

impl Service {
    /// Returns where to send the browser, as the next two do. `again` asks the provider not to pass the person
    /// straight through, as somebody who is signed in already also needs.
    pub async fn leave_to_sign_in(
        &self,
        provider: &Provider,
        next: &str,
        again: bool,
        browser: Browser<'_>,
    ) -> Result<String> {
        if next.len() > MAX_NEXT {
            let message = format!("the address to return to is longer than the limit of {} KiB", MAX_NEXT / 1024);
            return Err(Error::invalid("next", message));
        }
        self.leave(provider, Errand::SignIn { next: next.to_owned() }, again || browser.session.is_some(), browser)
            .await
    }

    pub async fn leave_to_link(&self, provider: &Provider, session: &Session, browser: Browser<'_>) -> Result<String> {
        self.require_fresh(session)?;
        self.leave(provider, Errand::Link { session_id: session.id.clone() }, false, browser).await
    }

    pub async fn leave_with_invitation(
        &self,
        provider: &Provider,
        token: &str,
        browser: Browser<'_>,
    ) -> Result<String> {
        self.link_user(token).await?.ok_or_else(spent)?;
        self.leave(provider, Errand::AcceptInvitation { link: link_fingerprint(token)?.0 }, false, browser).await
    }

    async fn leave(&self, provider: &Provider, errand: Errand, again: bool, browser: Browser<'_>) -> Result<String> {
        let quota = Quota::per_minute(&["provider trip", &source(browser.address)], TRIPS_A_MINUTE_FROM_A_SOURCE);
        self.stranger_limiter.take(&[quota], self.now()).map_err(|exceeded| exceeded.of("too many sign-ins"))?;
        let state = hex::encode(random::<32>()?);
        let location = match provider.kind {
            ProviderKind::Oidc => self.oidc_url(provider, &state, again).await,
            ProviderKind::GitHub => self.github_url(provider, &state, again).await,
            ProviderKind::Handoff => Ok(handoff::url(provider, &state, again)),
        };
        let location = location.inspect_err(|error| log_failure(provider, error))?;
        let mut tx = self.db.begin().await?;
        providers::begin_trip(&mut tx, fingerprint(provider, browser, &state), &errand, self.now() + TRIP_LIFETIME)
            .await?;
        tx.commit().await?;
        Ok(location)
    }

    /// Uses the trip up, whatever comes of it.
    pub async fn come_back(&self, name: &str, answer: Params, browser: Browser<'_>) -> Result<Trip> {
        let provider = self.enabled_provider(name).await?;
        let state = match provider.kind {
            ProviderKind::Handoff => handoff::claimed_nonce(&provider, &answer)?,
            _ => answer.optional("state")?.unwrap_or_default().to_owned(),
        };
        let mut tx = self.db.begin().await?;
        let errand = providers::end_trip(&mut tx, fingerprint(&provider, browser, &state), self.now()).await?;
        tx.commit().await?;
        let unknown = "this sign-in was not begun in this browser, has been used or has expired; start again";
        Ok(Trip { errand: errand.ok_or_else(|| Error::Forbidden(unknown.into()))?, provider, state, answer })
    }

    pub async fn finish_trip(&self, trip: &Trip, browser: Browser<'_>) -> Result<Outcome> {
        let Trip { provider, state, answer, .. } = trip;
        let finishing = async {
            let vouched = match provider.kind {
                ProviderKind::Oidc => Box::pin(self.oidc_answer(provider, state, answer)).await?,
                ProviderKind::GitHub => Box::pin(self.github_answer(provider, state, answer)).await?,
                ProviderKind::Handoff => self.handoff_answer(provider, answer).await?,
            };
            Box::pin(self.run_errand(trip, &vouched, browser)).await
        };
        finishing.await.inspect_err(|error| log_failure(provider, error))
    }

    async fn run_errand(&self, trip: &Trip, vouched: &Vouched, browser: Browser<'_>) -> Result<Outcome> {
        let mut change = self.exclusive_change().await?;
        let provider = still_trusted(&mut change, &trip.provider).await?;
        let proved_at = vouched.proved_at.map_or(change.now, |time| time.min(change.now));
        let user = match &trip.errand {
            Errand::SignIn { .. } => {
                if let Some(session) = browser.session {
                    check_second_sign_in(&mut change, &provider, vouched, session).await?;
                }
                self.user_of(&mut change, &provider, vouched, browser.address).await?
            }
            Errand::AcceptInvitation { link } => {
                let user = use_invitation(&mut change, Fingerprint(*link)).await?;
                let actor = Actor::as_user(user.clone(), Some(browser.address));
                link_identity(&mut change, &actor, &user, &provider, vouched).await?;
                user
            }
            Errand::Link { session_id } => {
                let signed_out = || Error::Forbidden("this browser was signed out meanwhile; start again".into());
                let session = browser.session.filter(|session| session.id == *session_id).ok_or_else(signed_out)?;
                users::lock_enabled(&mut change.tx, &session.user.id).await?;
                if !sessions::exists(&mut change.tx, session_id).await? {
                    return Err(signed_out());
                }
                link_identity(&mut change, session.person(), &session.user, &provider, vouched).await?;
                change.commit().await?;
                return Ok(Outcome::Linked(Box::new(provider)));
            }
        };
        let first_step = FirstStep { provider_id: Some(provider.id), proved_at };
        self.after_first_step(change, &user, &first_step, browser).await.map(Outcome::SignedIn)
    }
}

/// The provider as it is now, unless an admin has changed whom it stands for while it was being asked.
pub(super) async fn still_trusted(change: &mut Change, asked: &Provider) -> Result<Provider> {
    let provider = find_enabled_provider(&mut change.tx, &asked.name).await?;
    if (&provider.id, &provider.url, &provider.public_keys) != (&asked.id, &asked.url, &asked.public_keys) {
        return Err(Error::Forbidden(format!("an admin has just changed {}; start again", provider.label)));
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
        return Err(Error::Forbidden(format!(
            "that {label} account is not linked to {name}; sign in another way and link it on the Account page"
        )));
    }
    if vouched.proved_at.is_some_and(|time| time + FRESH_FOR <= change.now) {
        return Err(Error::Forbidden(format!("you were not asked to sign in again; sign out of {label} and retry")));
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
