//! A credential that works now.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Mutex;

use super::address::Address;
use super::discovery::{Discovery, Dpop};
use super::file::{Access, CredentialsFile, Grant, Held, Source};
use super::http::Http;
use super::issuer::{Issuer, Tokens, is_token};
use super::proof::ProofKey;
use super::{Error, Kind, Result};
use crate::clock::Clock;
use crate::crypto::secret::SecretKind;
use crate::policy::scope::{Level, Scope};
use crate::policy::time::Time;

pub const VARIABLE: &str = "VALETKEY_TOKEN";
/// How long a token that still works is used before an issuer that is down is asked again.
const OUTAGE_PAUSE: Duration = Duration::from_secs(30);

pub struct Bearer {
    address: Address,
    http: Http,
    /// Set, to the token endpoint, if only a token that is narrowed to `read` may be sent.
    pub read_only: OnceLock<String>,
    /// Set if the token is for a program that has no private key.
    pub unbound: AtomicBool,
    /// Set, to the token endpoint, once the server is found to take an API key only as a bound token.
    binds_key_at: OnceLock<String>,
    /// The one that was last used, which knows the servers' nonces.
    proof_key: parking_lot::Mutex<Option<Arc<ProofKey>>>,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    /// A narrowed or exchanged token, which is not in the file, and the sign-in that it came from.
    own: Option<(Time, Access)>,
    pause_until: Option<Time>,
}

impl Bearer {
    pub fn new(address: Address, http: Http) -> Self {
        Self {
            address,
            http,
            read_only: OnceLock::new(),
            unbound: AtomicBool::new(false),
            binds_key_at: OnceLock::new(),
            proof_key: parking_lot::Mutex::default(),
            memory: Arc::default(),
        }
    }

    /// `refused` is a token that the server has just turned down.
    pub async fn access(self: &Arc<Self>, refused: Option<&str>) -> Result<Access> {
        let mut memory = Arc::clone(&self.memory).lock_owned().await;
        let (bearer, refused) = (Arc::clone(self), refused.map(str::to_owned));
        // A task of its own: a refresh that is cancelled halfway has spent the old token and not saved the new.
        let task = tokio::spawn(async move { bearer.current(&mut memory, refused.as_deref()).await });
        task.await.unwrap_or_else(|error| Err(Error::other(error.to_string(), "")))
    }

    pub async fn settle(&self) {
        drop(self.memory.lock().await);
    }

    /// For a refusal that may mean that the server has come to require DPoP. True if an API key is exchanged for a
    /// bound token from now on.
    pub async fn learn_to_bind_key(&self) -> bool {
        let is_key = |held: Held| matches!(held.source, Source::Key { key, needs_dpop: false, .. } if SecretKind::Key.recognise(&key).is_some());
        if self.binds_key_at.get().is_some() || !self.held().is_ok_and(is_key) {
            return false;
        }
        let found = Discovery { address: &self.address, http: &self.http }.issuer_and_dpop().await;
        let issuer = found.ok().filter(|(_, dpop)| *dpop == Dpop::Required);
        issuer.map(|(issuer, _)| self.binds_key_at.get_or_init(|| issuer.token_endpoint)).is_some()
    }

    /// For a credential that has been refused.
    pub fn advice(&self) -> String {
        match from_environment() {
            Ok(None) => self.address.login_advice(),
            _ => format!("It is the one in {VARIABLE}: replace that, or unset it to use `valetkey login`."),
        }
    }

    /// The file is read each time, so that a running `connect` follows `login` and `logout`.
    pub fn held(&self) -> Result<Held> {
        if let Some(key) = from_environment()? {
            let (signed_in_at, source) =
                (Time::from_millis(0), Source::Key { key, exchange_at: None, needs_dpop: false });
            return Ok(Held { issuer: None, scope: None, signed_in_at, expires_at: None, idle_until: None, source });
        }
        let held = CredentialsFile::locate()?.read()?.credentials.remove(&self.address.resource);
        held.ok_or_else(|| self.signed_out())
    }

    async fn current(&self, memory: &mut Memory, refused: Option<&str>) -> Result<Access> {
        let (held, read_only) = (self.held()?, self.read_only.get());
        let own = memory.own.clone().filter(|(from, _)| *from == held.signed_in_at).map(|(_, access)| access);
        let (known, exchange) = match &held.source {
            Source::Grant(grant) if read_only.is_none() => (self.stored_access(grant)?, None),
            Source::Grant(_) => (own, None),
            Source::Key { key, exchange_at, needs_dpop } => {
                match exchange_at.as_ref().or(read_only).or(self.binds_key_at.get()) {
                    Some(endpoint) => (own, Some((endpoint, key, *needs_dpop))),
                    None => return Ok(Access::lasting(key.clone())),
                }
            }
        };
        let works = |access: &Access| !has_come(access.expires_at) && refused != Some(&access.token);
        let is_paused = memory.pause_until.is_some() && !has_come(memory.pause_until);
        if let Some(access) = known.clone().filter(|access| works(access) && (is_paused || !has_come(access.renew_at)))
        {
            return Ok(access);
        }
        let renewed = match exchange {
            Some((endpoint, key, needs_dpop)) => self.exchange(endpoint, key, needs_dpop).await,
            None => self.refresh(works).await,
        };
        match renewed {
            Ok(access) => {
                let is_own = exchange.is_some() || read_only.is_some();
                *memory = Memory { own: is_own.then(|| (held.signed_in_at, access.clone())), pause_until: None };
                Ok(access)
            }
            Err(error) if error.is_passing() => {
                memory.pause_until = Some(Clock::default().now() + OUTAGE_PAUSE);
                let problem = format!("the credential cannot be renewed now: {}", error.problem);
                let advice = if error.kind == Kind::Tls { &error.advice } else { "It is kept; try again later." };
                known.filter(works).ok_or_else(|| Error::new(Kind::Outage, problem, advice))
            }
            Err(error) if error.kind == Kind::Other => Err(error),
            Err(error) => Err(Error::new(Kind::Credential, error.problem, self.advice())),
        }
    }

    /// The private key lasts as long as this process, since the API key can always get another token.
    async fn exchange(&self, endpoint: &str, key: &str, needs_dpop: bool) -> Result<Access> {
        let binds = needs_dpop || self.binds_key_at.get().is_some();
        let proof_key = binds.then(ProofKey::generate).transpose()?;
        let tokens = match self.issuer(proof_key).exchange(endpoint, key, self.scope()).await {
            Err(error) if error.kind == Kind::Credential && !binds && self.learn_to_bind_key().await => {
                self.issuer(Some(ProofKey::generate()?)).exchange(endpoint, key, self.scope()).await
            }
            outcome => outcome,
        };
        self.checked(tokens?)
    }

    /// The token in the file that serves this process, with its private key.
    fn stored_access(&self, grant: &Grant) -> Result<Option<Access>> {
        if self.wants_printed(grant) {
            return Ok(grant.printed.clone());
        }
        let key = if grant.access.is_bound { self.key_of(grant)? } else { None };
        Ok(Some(Access { key, ..grant.access.clone() }))
    }

    fn wants_printed(&self, grant: &Grant) -> bool {
        grant.access.is_bound && self.unbound.load(Ordering::Relaxed)
    }

    fn key_of(&self, grant: &Grant) -> Result<Option<Arc<ProofKey>>> {
        let Some(thumbprint) = &grant.dpop_key else {
            return Ok(None);
        };
        let mut last = self.proof_key.lock();
        if last.as_ref().is_none_or(|key| key.thumbprint != *thumbprint) {
            *last = Some(CredentialsFile::locate()?.key(thumbprint)?);
        }
        Ok(last.clone())
    }

    async fn refresh(&self, works: impl Fn(&Access) -> bool) -> Result<Access> {
        let mut file = CredentialsFile::locate()?.lock().await?;
        // A file that cannot be written has to fail before its refresh token is spent.
        file.save()?;
        let Some(Held { source: Source::Grant(grant), scope, expires_at, idle_until, .. }) =
            file.contents.credentials.get_mut(&self.address.resource)
        else {
            return Err(self.signed_out());
        };
        // Another process may have renewed it while this one waited for the lock.
        let is_due = |access: &Access| has_come(access.renew_at) && grant.refresh_token.is_some();
        let stored = self.stored_access(grant)?.filter(|_| self.scope().is_none());
        if let Some(access) = stored.filter(|access| works(access) && !is_due(access)) {
            return Ok(access);
        }
        let tokens = self.rotate(grant).await?;
        grant.refresh_token = tokens.refresh_token.clone().or(grant.refresh_token.take());
        (*expires_at, *idle_until) = (tokens.expires_at, tokens.idle_until);
        grant.printed.take_if(|printed| has_come(printed.expires_at));
        if self.wants_printed(grant) && !tokens.access.is_bound {
            grant.printed = Some(tokens.access.clone());
        } else if self.scope().is_none() {
            (grant.access, *scope) = (tokens.access.clone(), tokens.scope.clone().or(scope.take()));
        }
        file.save()?;
        self.checked(tokens)
    }

    async fn rotate(&self, grant: &Grant) -> Result<Tokens> {
        let ended = || Error::new(Kind::Credential, "the issuer gave no refresh token to renew the sign-in with", "");
        let (token, issuer) = (grant.refresh_token.as_ref().ok_or_else(ended)?, self.issuer(self.key_of(grant)?));
        let refresh = async || issuer.refresh(grant, token, self.scope(), self.wants_printed(grant)).await;
        match refresh().await {
            // The answer may be all that was lost, and the old token yields its successor only for a short while.
            Err(error) if error.kind == Kind::Broken => refresh().await,
            outcome => outcome,
        }
    }

    fn checked(&self, tokens: Tokens) -> Result<Access> {
        // With no `scope`, a token has the one that was asked for (RFC 6749 §5.1).
        if self.scope().is_some() && tokens.scope.is_some_and(|scope| Scope::parse(&scope).level > Level::Read) {
            let advice = format!("Sign in with `valetkey login {} --scope read`.", self.address.resource);
            return Err(Error::other("the issuer would not narrow the credential to read", advice));
        }
        Ok(tokens.access)
    }

    fn scope(&self) -> Option<&'static str> {
        self.read_only.get().map(|_| Level::Read.as_str())
    }

    fn issuer(&self, key: Option<Arc<ProofKey>>) -> Issuer<'_> {
        Issuer { address: &self.address, http: &self.http, key }
    }

    fn signed_out(&self) -> Error {
        let problem = format!("not signed in to {}", self.address.resource);
        Error::new(Kind::Credential, problem, self.address.login_advice())
    }
}

pub fn from_environment() -> Result<Option<String>> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    match value.to_string_lossy().trim_start_matches('\u{FEFF}').trim() {
        "" => Ok(None),
        token if is_token(token) => Ok(Some(token.to_owned())),
        _ => Err(Error::other(format!("{VARIABLE} must hold a key or token and nothing else"), "")),
    }
}

fn has_come(time: Option<Time>) -> bool {
    time.is_some_and(|time| time <= Clock::default().now())
}
