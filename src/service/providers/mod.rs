//! Other ways to sign in: OpenID Connect, GitHub, an application's hand-off, and ID-JAGs.
//!
//! Each of them ends in a `Vouched`, and `joining` alone decides which user that is.

mod claims;
mod code_flow;
mod discovery;
mod edit;
mod entra;
mod github;
mod groups;
mod handoff;
mod http;
mod id_jag;
mod joining;
mod logout;
mod oidc;
mod recheck;
mod sign_in;
mod testing;
mod word;

use std::sync::Arc;

use tokio::sync::{OnceCell, RwLock};

use self::discovery::Discovered;
pub(super) use self::edit::remove_provider;
pub use self::edit::{DEFAULT_GROUPS_CLAIM, DEFAULT_MAX_USERS, ProviderEdit};
pub use self::github::GITHUB_URL;
use self::groups::Claimed;
pub(super) use self::id_jag::IdJag;
pub use self::sign_in::Outcome;
use self::word::Token;
use super::accounts::Accounts;
use super::cache::Cache;
use super::change::Database;
use super::key_sets::KeySets;
use super::limiter::Limiter;
use super::model::{Actor, Config, Provider};
use super::node::Node;
use super::users::Users;
use crate::clock::Clock;
use crate::crypto::keys::{MacKey, MasterKey};
use crate::error::{Error, OAuthCode, Result};
use crate::fetch::Fetcher;
use crate::message::Message;
use crate::policy::text;
use crate::policy::time::Time;
pub use crate::store::identities::rechecks::Rechecks;
use crate::store::{Conn, identities, providers};

/// What a provider says about a person.
#[derive(Default)]
struct Vouched {
    subject: String,
    /// A suggestion for a new user's name.
    name: Option<String>,
    /// The main one first.
    verified_emails: Vec<String>,
    /// When they last proved who they are, if the provider tells.
    proved_at: Option<Time>,
    /// A name that the provider controls and the person does not, besides their addresses.
    login: Option<String>,
    /// An id by which the provider's SCIM client may know them, besides the subject.
    object_id: Option<String>,
    /// Of their session at the provider.
    session_id: Option<String>,
    groups: Claimed,
    has_groups_scope: bool,
    token: Option<Token>,
    /// The provider offers a refresh token and gave none, as some do until they have shown their consent page.
    lacks_consent: bool,
}

pub struct Providers {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    master_key: Arc<MasterKey>,
    mac_key: Arc<MacKey>,
    fetcher: Arc<Fetcher>,
    call_limiter: Arc<Limiter>,
    stranger_limiter: Arc<Limiter>,
    users: Arc<Users>,
    accounts: Arc<Accounts>,
    http: OnceCell<reqwest::Client>,
    discoveries: KeySets<Discovered, Message>,
    /// Each question to a provider holds it for reading until its answer is stored.
    asking: Arc<RwLock<()>>,
}

impl Providers {
    pub(super) fn new(node: &Node, users: &Arc<Users>, accounts: &Arc<Accounts>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            master_key: Arc::clone(&node.master_key),
            mac_key: Arc::clone(&node.mac_key),
            fetcher: Arc::clone(&node.fetcher),
            call_limiter: Arc::clone(&node.call_limiter),
            stranger_limiter: Arc::clone(&node.stranger_limiter),
            users: Arc::clone(users),
            accounts: Arc::clone(accounts),
            http: OnceCell::new(),
            discoveries: KeySets::default(),
            asking: Arc::default(),
        })
    }

    /// By name, with how many users each has.
    pub async fn list(&self, actor: &Actor) -> Result<Vec<(Provider, i64)>> {
        actor.require_admin()?;
        let (mut conn, mut listed) = (self.db.reader(), Vec::new());
        for provider in providers::all(&mut conn).await? {
            let users = identities::count(&mut conn, &provider.id).await?;
            listed.push((provider, users));
        }
        Ok(listed)
    }

    /// With how many users it has.
    pub async fn get(&self, actor: &Actor, name: &str) -> Result<(Provider, i64)> {
        actor.require_admin()?;
        let mut conn = self.db.reader();
        let provider = find_provider(&mut conn, name).await?;
        let users = identities::count(&mut conn, &provider.id).await?;
        Ok((provider, users))
    }

    /// Those that the sign-in page offers.
    pub async fn list_enabled(&self) -> Result<Vec<Provider>> {
        let all = providers::all(&mut self.db.reader()).await?;
        Ok(all.into_iter().filter(|provider| !provider.disabled).collect())
    }

    pub async fn get_enabled(&self, name: &str) -> Result<Provider> {
        find_enabled_provider(&mut self.db.reader(), name).await
    }
}

impl Provider {
    /// Where the provider sends people back to.
    pub fn callback_url(&self, config: &Config) -> String {
        config.url(&format!("/login/{}/callback", self.name))
    }

    /// Where the provider says that somebody has signed out.
    pub fn logout_url(&self, config: &Config) -> String {
        config.url(&format!("/backchannel-logout/{}", self.name))
    }

    /// As an admin gives it.
    pub fn address(&self) -> String {
        self.discovery_query.as_ref().map_or_else(|| self.url.clone(), |query| format!("{}?{query}", self.url))
    }

    /// The provider is down or set up wrongly. The cause is for whoever is signing in to pass on.
    fn unusable(&self, cause: impl Into<Message>) -> Error {
        OAuthCode::TemporarilyUnavailable.because(t!(
            "the provider {label} cannot be used now: {cause}",
            label = self.label,
            cause = cause.into()
        ))
    }

    /// What came back proves nothing.
    fn disbelieved(&self, cause: impl Into<Message>) -> Error {
        Error::Forbidden(t!("the answer from {label} was refused: {cause}", label = self.label, cause = cause.into()))
    }

    fn secret_place(&self) -> String {
        format!("provider {}", self.id)
    }
}

pub(super) async fn find_provider(conn: &mut Conn, name: &str) -> Result<Provider> {
    let found = providers::by_name(conn, &name.trim().to_ascii_lowercase()).await?;
    found.ok_or_else(|| Error::NotFound(t!("there is no provider {name:?}", name = text::excerpt(name, 100))))
}

async fn find_enabled_provider(conn: &mut Conn, name: &str) -> Result<Provider> {
    let provider = find_provider(conn, name).await?;
    if provider.disabled {
        return Err(Error::Forbidden(t!("an admin has turned off signing in with {label}", label = provider.label)));
    }
    Ok(provider)
}

/// A provider's words, made safe to show.
fn quoted(words: &str) -> String {
    format!("\"{}\"", text::excerpt(words, 300))
}
