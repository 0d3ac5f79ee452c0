//! A tower layer with which a Rust server accepts valetkey's keys and tokens.
//!
//! [`Guard`] serves the protected resource metadata, challenges a request that has no live credential, and
//! puts a [`Caller`] into the extensions of every other. The layer does not know which action a request
//! stands for, so the handler names it to [`Caller::check`] before it acts.
//!
//! ```no_run
//! use axum::{Extension, Router, response::Response, routing::post};
//! use valetkey::guard::{Call, Caller, Guard};
//!
//! async fn add_note(Extension(caller): Extension<Caller>) -> Result<String, Response> {
//!     caller.check(&Call::new("add_note")).await.map_err(|refusal| refusal.to_response())?;
//!     Ok(format!("added for {}", caller.identity().subject))
//! }
//!
//! let app: Router = Router::new().route("/notes", post(add_note)).layer(Guard::from_env()?);
//! # Ok::<(), valetkey::guard::Error>(())
//! ```

mod call;
mod caller;
mod discovery;
mod follower;
mod issuer;
mod key_set;
mod layer;
mod offline;
mod online;
mod presented;
mod refusal;
mod requirements;

use std::fmt;
use std::sync::Arc;

pub use self::call::{Allowed, Call};
pub use self::caller::Caller;
use self::discovery::Discovery;
use self::issuer::{Account, Issuer};
pub use self::layer::Guarded;
use self::offline::Offline;
use self::online::Online;
pub use self::refusal::Refusal;
pub use crate::wire::{Approval, Charge, CostItem, Identity, Quote, Round};

/// Protects one resource. It is a [`tower_layer::Layer`], needs a Tokio runtime, and is cheap to clone.
#[derive(Clone)]
pub struct Guard {
    discovery: Arc<Discovery>,
    mode: Mode,
}

#[derive(Clone)]
enum Mode {
    Online(Arc<Online>),
    Offline(Arc<Offline>),
}

/// Why a guard could not be made, a charge could not be changed, or calls could not be reported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is missing or wrong.
    #[error("{0}")]
    Config(String),
    /// valetkey gave no answer, or did not accept the resource's secret. The request can be repeated.
    #[error("{0}")]
    Unavailable(String),
    /// valetkey refused the request, and would refuse it again.
    #[error("{0}")]
    Rejected(String),
}

impl Guard {
    /// A guard that asks valetkey's check API about every request and every action, unless it is told to
    /// [`follow`](Self::follow).
    ///
    /// `valetkey resource add` prints the last three arguments. Nothing is sent until the first request.
    pub fn new(issuer: &str, resource_uri: &str, client_id: &str, client_secret: &str) -> Result<Self, Error> {
        let issuer = Issuer::new(issuer)?;
        let discovery = Discovery::new(issuer.url(), resource_uri)?;
        let online = Online::new(Account::new(issuer, client_id, client_secret)?);
        Ok(Self { discovery: Arc::new(discovery), mode: Mode::Online(Arc::new(online)) })
    }

    /// [`Guard::new`] with `VALETKEY_ISSUER`, `VALETKEY_RESOURCE_URI`, `VALETKEY_CLIENT_ID` and
    /// `VALETKEY_CLIENT_SECRET`.
    pub fn from_env() -> Result<Self, Error> {
        let variable = |name: &str| {
            let value = std::env::var(name).ok().filter(|value| !value.trim().is_empty());
            value.ok_or_else(|| Error::Config(format!("set the environment variable {name}")))
        };
        Self::new(
            &variable("VALETKEY_ISSUER")?,
            &variable("VALETKEY_RESOURCE_URI")?,
            &variable("VALETKEY_CLIENT_ID")?,
            &variable("VALETKEY_CLIENT_SECRET")?,
        )
    }

    /// A guard that only verifies access tokens against the issuer's published keys.
    ///
    /// `actions` stands in for the catalog: each action with the scope that it needs, such as
    /// `("add_note", "create")`. Any other action is refused, and a name on the blocklist is an error here.
    ///
    /// # What it gives up
    ///
    /// - A token works until it expires, even if it was revoked, its owner disabled or the resource paused.
    /// - An API key is refused, and has to be exchanged for a token first.
    /// - The catalog is not read. Nothing enforces its `blocked`, `disabled`, `approval` and `price`, or any
    ///   toolset or rate, and no call is in the audit log.
    /// - A DPoP proof works once in this process, but could be used again in another, or after a restart.
    /// - A call with a cost or a maximum price is refused, since nothing can approve or charge it.
    pub fn offline(issuer: &str, resource_uri: &str, actions: &[(&str, &str)]) -> Result<Self, Error> {
        let issuer = Issuer::new(issuer)?;
        let discovery = Discovery::new(issuer.url(), resource_uri)?;
        let offline = Offline::new(issuer, discovery.audience(), actions)?;
        Ok(Self { discovery: Arc::new(discovery), mode: Mode::Offline(Arc::new(offline)) })
    }

    /// The scope that clients are told to ask for. It is `read create` unless set, because some clients cannot
    /// step up later. The person can still grant less.
    pub fn ask_for(self, scope: &str) -> Result<Self, Error> {
        Ok(Self { discovery: Arc::new(self.discovery.asking_for(scope)?), ..self })
    }

    /// Lets the guard answer repeated `read` calls by itself, where valetkey says that it may. It follows valetkey's
    /// feed of changes under a short lease, so a revocation still holds from the moment it returns.
    ///
    /// Such calls are reported every few seconds at the latest, and a crash loses their counts and records. Call
    /// [`flush`](Self::flush) before the process ends.
    pub fn follow(self) -> Result<Self, Error> {
        let Mode::Online(online) = &self.mode else {
            return Err(Error::Config("an offline guard has no secret to follow the feed with; use Guard::new".into()));
        };
        Ok(Self { mode: Mode::Online(Arc::new(online.following())), ..self })
    }

    /// Reports the calls that this guard and its clones have allowed by themselves so far. After
    /// [`Error::Unavailable`] it can be repeated, and no call is counted twice.
    pub async fn flush(&self) -> Result<(), Error> {
        match &self.mode {
            Mode::Online(online) => online.flush().await,
            Mode::Offline(_) => Ok(()),
        }
    }

    /// Lowers a [`Charge`] to what the work cost in the end. A charge is settled or released once.
    pub async fn settle(&self, charge_id: &str, amount: i64) -> Result<Charge, Error> {
        self.online()?.settle(charge_id, amount).await
    }

    /// Gives a whole [`Charge`] back, for work that was not done. Its approval stays used.
    pub async fn release(&self, charge_id: &str) -> Result<Charge, Error> {
        self.online()?.release(charge_id).await
    }

    async fn requires_dpop(&self) -> bool {
        match &self.mode {
            // Boxed, or every request's future would have room for this one.
            Mode::Online(online) => Box::pin(online.requires_dpop()).await,
            Mode::Offline(_) => false,
        }
    }

    fn online(&self) -> Result<&Online, Error> {
        match &self.mode {
            Mode::Online(online) => Ok(online),
            Mode::Offline(_) => Err(Error::Config("an offline guard has no charges".into())),
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").field("resource", &self.discovery.audience()).finish_non_exhaustive()
    }
}
