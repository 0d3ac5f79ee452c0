//! Lets each DPoP proof work once, on whichever node.
//!
//! A proof belongs to exactly one of two ledgers, and its signed contents say which. If it has a nonce that a resource
//! handed out after its access token was issued, it is claimed in the database. Any other is accepted only by the
//! token's *home*, the first node to have seen the token, which keeps it in memory. Every other node answers with such
//! a nonce. So nodes never have to tell each other anything, and a home that restarts is simply no longer one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::OnceCell;

use super::grouped::Grouped;
use super::model::Config;
use crate::clock::Clock;
use crate::crypto::keys::MacKey;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::decision::Denial;
use crate::policy::dpop::{self, Proof, Request, Seen, Sighting};
use crate::policy::time::{MINUTE, Time};
use crate::store::{self, Db};
use crate::wire::Claims;

/// A token that drops out of this has no home any more.
const MAX_HOMES: usize = 50_000;
const NONCE_LIFETIME: Duration = Duration::from_secs(5 * MINUTE.as_secs());
const RECEIPT: &str = "dpop receipt";

/// What a request shows of the key to which its access token may be bound.
#[derive(Clone, Default)]
pub enum Possession {
    /// It uses the scheme `Bearer`.
    #[default]
    None,
    /// It uses the scheme `DPoP`. `proof` is `None` unless there is exactly one.
    Proof { proof: Option<String>, method: String, urls: Vec<String> },
    /// The resource's word that a proof of this same request has been accepted.
    Receipt(String),
    /// Introspection leaves the proof to the resource (§6.2).
    NotAsked,
}

/// A good proof at the token or PAR endpoint. It is used up only if the request proves to be good too, so that a
/// stranger's costs no write.
pub struct ClientProof {
    proof: Proof,
    is_first_use: OnceCell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NonceFor {
    Client,
    Resource,
}

pub(super) struct Proofs {
    clock: Clock,
    mac_key: Arc<MacKey>,
    claims: Grouped<(Fingerprint, Time), bool>,
    /// By a token's id, whether this node is its home.
    homes: Cache<String, bool>,
    seen: Mutex<Seen>,
}

impl Possession {
    pub fn uses_dpop(&self) -> bool {
        matches!(self, Self::Proof { .. } | Self::Receipt(_))
    }
}

impl ClientProof {
    pub fn thumbprint(&self) -> &str {
        &self.proof.thumbprint
    }
}

impl Proofs {
    pub fn new(db: &Db, clock: &Clock, mac_key: &Arc<MacKey>) -> Self {
        let db = db.clone();
        let claims = Grouped::start(move |wanted: Vec<_>| {
            let db = db.clone();
            async move {
                let mut tx = db.begin().await?;
                let won = store::dpop::claim(&mut tx, &wanted).await?;
                tx.commit().await.map(|()| won)
            }
        });
        let (clock, mac_key) = (clock.clone(), Arc::clone(mac_key));
        Self { clock, mac_key, claims, homes: Cache::new(MAX_HOMES), seen: Mutex::default() }
    }

    /// Whether a live key or access token came as its binding asks. `claims` are those of an access token.
    pub async fn confirm(
        &self,
        presented: &str,
        claims: Option<&Claims>,
        possession: &Possession,
    ) -> Result<Result<(), Denial>> {
        let invalid = |cause: &str| Err(Denial::InvalidProof(cause.to_owned()));
        let Some((claims, binding)) = claims.and_then(|claims| Some((claims, claims.cnf.as_ref()?))) else {
            return Ok(if possession.uses_dpop() { invalid(dpop::NOT_BOUND) } else { Ok(()) });
        };
        Ok(match possession {
            Possession::NotAsked => Ok(()),
            Possession::None => Err(Denial::ProofMissing),
            Possession::Receipt(tag) if self.mac_key.verify_hex(RECEIPT, &[claims.jti.as_bytes()], tag) => Ok(()),
            Possession::Receipt(_) => invalid("the receipt is not for this token"),
            Possession::Proof { proof: None, .. } => invalid("the request must have exactly one DPoP header"),
            Possession::Proof { proof: Some(proof), method, urls } => {
                let request = Request { method, urls, token: Some(presented) };
                match dpop::verify_bound(proof, &request, &binding.jkt, self.seconds()) {
                    Err(cause) => invalid(&cause),
                    Ok(proof) => self.use_at_resource(&proof, claims).boxed().await?,
                }
            }
        })
    }

    /// Stands in for the proof in a resource's further checks of the same request.
    pub fn receipt(&self, claims: &Claims) -> String {
        self.mac_key.tag_hex(RECEIPT, &[claims.jti.as_bytes()])
    }

    async fn use_at_resource(&self, proof: &Proof, token: &Claims) -> Result<Result<(), Denial>> {
        let nonce = proof.nonce.as_deref().map(|nonce| self.read_nonce(nonce));
        let sighting =
            match nonce {
                Some(Some((NonceFor::Resource, issued_at))) if issued_at > token.iat => {
                    if self.claim_proof(proof).await? { Sighting::First } else { Sighting::Again }
                }
                Some(None) => Sighting::Unknown,
                // A client keeps one nonce for an origin, so it may still send an older one, or the token endpoint's.
                _ if self.is_home_of(token).await? => self.seen.lock().note(proof, self.seconds()),
                _ => Sighting::Unknown,
            };
        Ok(match sighting {
            Sighting::First => Ok(()),
            Sighting::Again => Err(Denial::InvalidProof(dpop::USED_BEFORE.into())),
            Sighting::Unknown => {
                Err(Denial::NonceRequired(self.nonce(NonceFor::Resource, self.seconds().max(token.iat + 1))))
            }
        })
    }

    async fn is_home_of(&self, token: &Claims) -> Result<bool> {
        let claim = (Fingerprint::of(format!("home {}", token.jti)), Time::from_seconds(token.exp));
        self.homes.get_or_insert_async(&token.jti, self.claims.ask(claim)).await
    }

    async fn claim_proof(&self, proof: &Proof) -> Result<bool> {
        let fingerprint = Fingerprint::of(format!("proof {} {}", proof.thumbprint, proof.id));
        self.claims.ask((fingerprint, Time::from_seconds(proof.until))).await
    }

    /// Reads the `DPoP` header of a client's POST to `path`. Without a recent nonce, proofs could be made in advance.
    pub fn of_client(&self, config: &Config, proof: &str, path: &str) -> Result<ClientProof> {
        let request = Request { method: "POST", urls: &config.urls_of(path), token: None };
        let proof = dpop::verify(proof, &request, self.seconds()).map_err(|cause| refused(&cause))?;
        let issued_at = proof.nonce.as_deref().and_then(|nonce| self.read_nonce(nonce));
        if issued_at.is_none_or(|(_, time)| Time::from_seconds(time) + NONCE_LIFETIME <= self.clock.now()) {
            return Err(Error::NonceRequired(self.nonce(NonceFor::Client, self.seconds())));
        }
        Ok(ClientProof { proof, is_first_use: OnceCell::new() })
    }

    /// The same request may do this any number of times. Never call it while a transaction is open.
    pub async fn use_up(&self, proof: &ClientProof) -> Result<()> {
        let is_first_use = proof.is_first_use.get_or_try_init(|| self.claim_proof(&proof.proof)).await?;
        if *is_first_use { Ok(()) } else { Err(refused(dpop::USED_BEFORE)) }
    }

    fn nonce(&self, purpose: NonceFor, issued_at: i64) -> String {
        let head = format!("{}{issued_at}", if purpose == NonceFor::Client { 'c' } else { 'r' });
        format!("{head}.{}", self.mac_key.tag_hex("dpop nonce", &[head.as_bytes()]))
    }

    fn read_nonce(&self, nonce: &str) -> Option<(NonceFor, i64)> {
        let (head, tag) = nonce.split_once('.')?;
        let (letter, issued_at) = head.split_at_checked(1)?;
        let purpose = if letter == "c" { NonceFor::Client } else { NonceFor::Resource };
        self.mac_key.verify_hex("dpop nonce", &[head.as_bytes()], tag).then_some((purpose, issued_at.parse().ok()?))
    }

    fn seconds(&self) -> i64 {
        self.clock.now().seconds()
    }
}

fn refused(cause: &str) -> Error {
    OAuthCode::InvalidDpopProof.because(format!("the DPoP proof is refused: {cause}"))
}
