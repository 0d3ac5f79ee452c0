//! Decisions from an access token alone (RFC 9068 §4).

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use http::StatusCode;
use jsonwebtoken::{Algorithm, Header};
use serde_json::value::RawValue;

use super::Error;
use super::call::Call;
use super::discovery::check_scope;
use super::issuer::Issuer;
use super::key_set::KeySet;
use super::presented::Presented;
use super::refusal::Refusal;
use crate::policy::audience;
use crate::policy::blocklist::Blocked;
use crate::policy::blocklist::dispatch::{self, Kind, Refused};
use crate::policy::dpop::{self, Seen, Sighting};
use crate::policy::scope::Scope;
use crate::wire::{ACCESS_TOKEN_TYPE, Claims, Confirmation, Dpop, Identity};

pub(super) struct Offline {
    issuer: String,
    audience: String,
    keys: KeySet,
    needed_scopes: HashMap<String, Scope>,
    proofs: Mutex<Seen>,
}

impl Offline {
    pub fn new(issuer: Issuer, audience: &str, actions: &[(&str, &str)]) -> Result<Self, Error> {
        let mut needed_scopes = HashMap::new();
        for &(action, scope) in actions {
            if let Some(entry) = Blocked::by_name(action) {
                let message = format!("{action:?} cannot be listed: no key or token can ever {}", entry.deed());
                return Err(Error::Config(message));
            }
            check_scope(scope)?;
            if needed_scopes.insert(action.to_owned(), Scope::parse(scope)).is_some() {
                return Err(Error::Config(format!("the action {action:?} is listed twice")));
            }
        }
        let (url, audience) = (issuer.url().to_owned(), audience.to_owned());
        Ok(Self { issuer: url, audience, keys: KeySet::new(issuer), needed_scopes, proofs: Mutex::default() })
    }

    pub async fn authenticate(&self, presented: &Presented) -> Result<Identity, Refusal> {
        let token = presented.token.as_str();
        if token.starts_with("vk_key_") {
            let message = format!("This server takes no API keys. Exchange the key at {}/token.", self.issuer);
            return Err(Refusal::denied("invalid_credential", message));
        }
        let invalid = || Refusal::denied("invalid_credential", "This is not an access token that valetkey issued.");
        let key_id = key_id(token).ok_or_else(invalid)?;
        let key = self.keys.find(&key_id).await.map_err(Refusal::unavailable)?.ok_or_else(invalid)?;
        let claims: Claims = key.verify(token).ok_or_else(invalid)?;
        if claims.iss != self.issuer {
            return Err(invalid());
        }
        check_expiry(claims.exp)?;
        if audience::canonical(&claims.aud).as_ref() != Ok(&self.audience) {
            return Err(Refusal::denied("wrong_audience", "This token was made for another resource."));
        }
        self.confirm(presented, claims.cnf.as_ref())?;
        let Claims { sub: subject, credential_id, client_id, scope, exp, external_id, external_provider, .. } = claims;
        Ok(Identity {
            subject,
            username: None,
            external_id,
            external_provider,
            credential_id,
            client_id,
            scope,
            toolsets: None,
            exp,
        })
    }

    /// Whether a token came as its binding asks. A proof works once in this process.
    fn confirm(&self, presented: &Presented, binding: Option<&Confirmation>) -> Result<(), Refusal> {
        let (binding, proof, method, url) = match (binding, &presented.dpop) {
            (Some(binding), Some(Dpop::Proof { proof, method, url })) => (binding, proof, method, url),
            (None, None) => return Ok(()),
            (None, Some(_)) => return Err(Refusal::invalid_proof(dpop::NOT_BOUND)),
            (Some(_), _) => {
                let message =
                    "This access token is bound to a key. Send it as `Authorization: DPoP ...`, with a proof.";
                return Err(Refusal::denied("dpop_required", message));
            }
        };
        let (urls, now) = (dpop::urls_behind_proxy(&self.audience, url), seconds_now()?);
        let request = dpop::Request { method, urls: &urls, token: Some(&presented.token) };
        let proof =
            dpop::verify_bound(proof, &request, &binding.jkt, now).map_err(|cause| Refusal::invalid_proof(&cause))?;
        match self.proofs.lock().unwrap_or_else(PoisonError::into_inner).note(&proof, now) {
            Sighting::First => Ok(()),
            Sighting::Again => Err(Refusal::invalid_proof(dpop::USED_BEFORE)),
            Sighting::Unknown => Err(Refusal::unavailable("it cannot remember any more DPoP proofs")),
        }
    }

    /// The steps of the decision that need no state, in the same order.
    pub fn check(&self, identity: &Identity, call: &Call) -> Result<(), Refusal> {
        check_expiry(identity.exp)?;
        if call.request.is_some() {
            let message = "This server cannot ask which action a request stands for.";
            return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "needs_check_api", message));
        }
        let Some(needed) = self.needed_scopes.get(&call.action) else {
            return Err(unlisted(&call.action));
        };
        let needed = &match call.json_arguments()? {
            Some(arguments) => self.with_dispatched(needed, &call.action, &arguments)?,
            None => needed.clone(),
        };
        let held = Scope::parse(&identity.scope);
        if !held.includes(needed) {
            let message = format!("This action needs the scope \"{needed}\" and the token has \"{held}\".");
            // A token that was exchanged for a key names the key as its client, and a key cannot step up.
            let step_up = (identity.client_id != identity.credential_id).then(|| held.union(needed).to_string());
            return Err(Refusal::denied("insufficient_scope", message).stepping_up_to(step_up));
        }
        if !call.items.is_empty() || call.max_price.is_some() {
            let message = "This server only verifies tokens, so it cannot price, approve or charge a call. \
                           Do not retry; tell the user.";
            return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, "needs_check_api", message));
        }
        Ok(())
    }

    /// Adds what the actions need that a dispatcher is asked to run.
    fn with_dispatched(&self, needed: &Scope, action: &str, arguments: &RawValue) -> Result<Scope, Refusal> {
        let calls = dispatch::read_all(action, arguments).map_err(|refused| match refused {
            Refused::Blocked(entry) => blocked(entry),
            Refused::Unreadable(why) => {
                Refusal::denied("argument_not_allowed", format!("These arguments are not allowed: {why}."))
            }
        })?;
        let mut inner = calls.iter().filter(|call| call.kind != Kind::Operation);
        inner.try_fold(needed.clone(), |needed, call| {
            match self.needed_scopes.iter().find(|(listed, _)| listed.eq_ignore_ascii_case(&call.name)) {
                Some((_, scope)) => Ok(needed.union(scope)),
                None if call.kind == Kind::Tool => Err(unlisted(&call.name)),
                None => Ok(needed),
            }
        })
    }
}

/// The signing key's id, if the header has nothing but the three members that valetkey writes. So a token
/// cannot bring its own key (`jwk`, `jku`, `x5c`, `x5u`) or rules (`crit`).
fn key_id(token: &str) -> Option<String> {
    let header = jsonwebtoken::decode_header(token).ok()?;
    let expected = Header { typ: Some(ACCESS_TOKEN_TYPE.into()), kid: header.kid.clone(), ..Header::new(header.alg) };
    (header == expected && matches!(header.alg, Algorithm::ES256 | Algorithm::RS256)).then_some(header.kid)?
}

/// No leeway: a token stops at `exp`, as it does in valetkey itself.
pub fn check_expiry(exp: i64) -> Result<(), Refusal> {
    if seconds_now()? < exp {
        return Ok(());
    }
    Err(Refusal::denied("expired", "This access token has expired. Refresh it."))
}

fn seconds_now() -> Result<i64, Refusal> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_err(Refusal::unavailable)?;
    now.as_secs().try_into().map_err(Refusal::unavailable)
}

/// A blocked name is never listed, so the blocklist only chooses the words here.
fn unlisted(action: &str) -> Refusal {
    let unknown = || Refusal::denied("unknown_action", "This server does not list this action. Do not retry.");
    Blocked::by_name(action).map_or_else(unknown, blocked)
}

fn blocked(entry: Blocked) -> Refusal {
    let (deed, id) = (entry.deed(), entry.id());
    let message = format!("No key or token can ever {deed} ({id}). Do not retry; the user has to do this in person.");
    Refusal::denied("blocked_action", message)
}
