//! WebAuthn's two ceremonies: making a passkey, and proving that one has it.
//!
//! A challenge travels with its form under a tag, so asking for one stores nothing. Only a right answer leaves a row,
//! which keeps it from working again on any node.

use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use webauthn_rs::prelude::{
    self as webauthn, DiscoverableAuthentication, PasskeyRegistration, PublicKeyCredential,
    RegisterPublicKeyCredential, Uuid, Webauthn, WebauthnBuilder, WebauthnError,
};

use super::{Passkey, passkey_event};
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::audience::is_loopback;
use crate::policy::time::Time;
use crate::service::accounts::Accounts;
use crate::service::change::Change;
use crate::service::limiter::{Quota, source};
use crate::service::model::{Actor, Deed, User};
use crate::service::users::find_user;
use crate::store::{clients, passkeys};

pub const CHALLENGE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const FAILURES_A_MINUTE: u32 = 60;
/// WebAuthn's own limit, in bytes.
const MAX_CREDENTIAL_ID: usize = 1_023;
/// Its number in COSE.
const ES256: i32 = -7;
const CHALLENGE: &str = "passkey challenge";

/// The site that passkeys belong to.
pub struct RelyingParty {
    pub id: String,
    origin: Url,
}

/// What a page needs in order to ask for a passkey.
pub struct Prompt {
    /// For `navigator.credentials`, as JSON.
    pub options: String,
    /// The form sends it back.
    pub challenge: String,
    /// The only one at which it can be answered.
    pub origin: String,
}

/// What the form sends.
#[derive(Clone, Copy, Default)]
pub struct Answer<'a> {
    pub challenge: &'a str,
    /// The browser's `PublicKeyCredential`, as JSON.
    pub credential: &'a str,
}

/// A challenge is good only for the purpose, and the browser, that it was made for.
#[derive(Serialize)]
pub(super) enum Purpose<'a> {
    SignIn {
        browser_id: &'a str,
        #[serde(skip)]
        address: IpAddr,
    },
    SecondStep {
        browser_id: &'a str,
        ticket: &'a str,
    },
    FreshSignIn {
        session_id: &'a str,
    },
    Deed {
        session_id: &'a str,
        deed: &'a Deed,
    },
    Registration {
        session_id: &'a str,
    },
}

#[derive(Serialize, Deserialize)]
struct Challenge<State> {
    state: State,
    expires_at: i64,
}

/// A challenge that has been answered rightly.
pub(super) struct Answered {
    fingerprint: Fingerprint,
    expires_at: Time,
}

/// A right answer from a stored passkey. It counts once [`Assertion::spend`] has been committed.
pub(super) struct Assertion {
    pub passkey: Passkey,
    /// With the new counter.
    credential: String,
    challenge: Answered,
}

/// A right answer from a new passkey.
pub(super) struct Registered {
    pub credential_id: Vec<u8>,
    pub credential: String,
    /// `may_lift_rule` of the passkey with which the person began this, if they did.
    pub sponsor: Option<bool>,
    pub challenge: Answered,
}

impl RelyingParty {
    /// Browsers make no passkey for an IP address. A loopback one is also reached as `localhost`, so that stands in.
    pub fn of(issuer: &str) -> Option<Self> {
        let mut origin = Url::parse(issuer).ok()?;
        if is_loopback(&origin) {
            origin.set_host(Some("localhost")).ok()?;
        }
        Some(Self { id: origin.domain()?.to_owned(), origin })
    }

    pub fn origin(&self) -> String {
        self.origin.origin().ascii_serialization()
    }

    fn webauthn(&self, name: &str) -> Result<Webauthn> {
        let builder = WebauthnBuilder::new(&self.id, &self.origin).map_err(unavailable)?;
        builder.rp_name(name).build().map_err(unavailable)
    }
}

impl Accounts {
    pub(super) async fn relying_party(&self) -> Result<(RelyingParty, Webauthn)> {
        let config = self.cache.config().await?;
        let party = RelyingParty::of(&config.issuer).ok_or_else(|| {
            Error::Forbidden(t!("passkeys need a host name, and the issuer is an IP address; an admin can change that"))
        })?;
        let webauthn = party.webauthn(&config.settings.name)?;
        Ok((party, webauthn))
    }

    /// Without `passkeys`, the browser offers any that it finds.
    pub(super) async fn ask_for_assertion(&self, purpose: &Purpose<'_>, passkeys: &[Passkey]) -> Result<Prompt> {
        let (party, webauthn) = self.relying_party().await?;
        let (request, state) = webauthn.start_discoverable_authentication().map_err(unavailable)?;
        let mut options = json!(request.public_key);
        let descriptor = |passkey: &Passkey| json!({ "type": "public-key", "id": BASE64_URL_SAFE_NO_PAD.encode(&passkey.credential_id) });
        options["allowCredentials"] = passkeys.iter().map(descriptor).collect();
        self.prompt(&party, purpose, &options, state)
    }

    /// `owner` is whose passkey it must be, if that is known.
    pub(super) async fn check_assertion(
        &self,
        purpose: &Purpose<'_>,
        owner: Option<&User>,
        answer: Answer<'_>,
    ) -> Result<Assertion> {
        let quotas = self.count_answer(purpose).await?;
        let (party, webauthn) = self.relying_party().await?;
        let given: PublicKeyCredential = parse(answer.credential)?;
        let (state, challenge) = self.open_challenge::<DiscoverableAuthentication>(purpose, answer.challenge)?;
        let passkey = passkeys::find(&mut self.db.reader(), &party.id, given.get_credential_id()).await?;
        let is_theirs = |passkey: &Passkey| {
            let handle = given.get_user_unique_id().filter(|handle| !handle.is_empty());
            // Where nobody is known beforehand, the device must say whose it is (WebAuthn 7.2).
            owner.map_or(handle.is_some(), |owner| owner.id == passkey.user_id)
                && handle.is_none_or(|handle| handle == user_handle(&passkey.user_id).as_bytes())
        };
        let passkey = passkey.filter(is_theirs).ok_or_else(|| {
            Error::invalid("passkey", t!("that passkey has been removed here, or belongs to another account"))
        })?;
        let mut credential: webauthn::Passkey = serde_json::from_str(&passkey.credential).map_err(unavailable)?;
        match webauthn.finish_discoverable_authentication_v2(&given, state, &credential) {
            Ok(result) => credential.update_credential(&result),
            Err(WebauthnError::CredentialPossibleCompromise) => return self.refuse_copy(&passkey, challenge).await,
            Err(error) => return Err(refusal(error)),
        };
        self.stranger_limiter.give_back(&quotas);
        Ok(Assertion { passkey, credential: to_json(&credential)?, challenge })
    }

    pub(super) async fn ask_for_registration(
        &self,
        purpose: &Purpose<'_>,
        user: &User,
        existing: &[Passkey],
        sponsor: Option<bool>,
    ) -> Result<Prompt> {
        let (party, webauthn) = self.relying_party().await?;
        let excluded = existing.iter().map(|passkey| passkey.credential_id.clone()).collect();
        let started =
            webauthn.start_passkey_registration(user_handle(&user.id), &user.name, &user.name, Some(excluded));
        let (request, state) = started.map_err(unavailable)?;
        let mut options = json!(request.public_key);
        // Only a discoverable one signs in alone. A security key that is full still serves for the rest.
        options["authenticatorSelection"]["residentKey"] = "preferred".into();
        // A device takes the first that it has, and RSA keys are accepted at 2048 bits only.
        if let Some(algorithms) = options["pubKeyCredParams"].as_array_mut() {
            algorithms.sort_by_key(|algorithm| algorithm["alg"] != ES256);
        }
        self.prompt(&party, purpose, &options, (state, sponsor))
    }

    pub(super) async fn check_registration(&self, purpose: &Purpose<'_>, answer: Answer<'_>) -> Result<Registered> {
        let quotas = self.count_answer(purpose).await?;
        let (_, webauthn) = self.relying_party().await?;
        let given: RegisterPublicKeyCredential = parse(answer.credential)?;
        let ((state, sponsor), challenge) =
            self.open_challenge::<(PasskeyRegistration, Option<bool>)>(purpose, answer.challenge)?;
        let passkey = webauthn.finish_passkey_registration(&given, &state).map_err(refusal)?;
        if !(1..=MAX_CREDENTIAL_ID).contains(&passkey.cred_id().len()) {
            return Err(unreadable());
        }
        self.stranger_limiter.give_back(&quotas);
        Ok(Registered { credential_id: passkey.cred_id().clone(), credential: to_json(&passkey)?, sponsor, challenge })
    }

    fn prompt(
        &self,
        party: &RelyingParty,
        purpose: &Purpose,
        options: &Value,
        state: impl Serialize,
    ) -> Result<Prompt> {
        let challenge = Challenge { state, expires_at: (self.clock.now() + CHALLENGE_LIFETIME).millis() };
        let signed = BASE64_URL_SAFE_NO_PAD.encode(to_json(&challenge)?);
        let tag = self.mac_key.tag_hex(CHALLENGE, &[to_json(purpose)?.as_bytes(), signed.as_bytes()]);
        Ok(Prompt { options: options.to_string(), challenge: format!("{signed}.{tag}"), origin: party.origin() })
    }

    fn open_challenge<State: DeserializeOwned>(&self, purpose: &Purpose, text: &str) -> Result<(State, Answered)> {
        let (signed, tag) = text.split_once('.').unwrap_or_default();
        if !self.mac_key.verify_hex(CHALLENGE, &[to_json(purpose)?.as_bytes(), signed.as_bytes()], tag) {
            return Err(outdated());
        }
        let json = BASE64_URL_SAFE_NO_PAD.decode(signed).map_err(|_| outdated())?;
        let challenge: Challenge<State> = serde_json::from_slice(&json).map_err(|_| outdated())?;
        let expires_at = Time::from_millis(challenge.expires_at);
        if self.clock.now() >= expires_at {
            return Err(outdated());
        }
        Ok((challenge.state, Answered { fingerprint: Fingerprint::of(format!("{CHALLENGE} {signed}")), expires_at }))
    }

    /// A signature cannot be guessed, so this only bounds the work that a stranger can cause.
    async fn count_answer(&self, purpose: &Purpose<'_>) -> Result<[Quota; 1]> {
        let sender = match *purpose {
            Purpose::SignIn { address, .. } => &source(address),
            Purpose::SecondStep { ticket, .. } => ticket,
            Purpose::FreshSignIn { session_id }
            | Purpose::Deed { session_id, .. }
            | Purpose::Registration { session_id } => session_id,
        };
        let quotas = [Quota::per_minute(&["passkey", sender], FAILURES_A_MINUTE)];
        self.stranger_limiter.require(&quotas, translatable!("too many attempts")).await.map(|()| quotas)
    }

    /// The signature is right and its counter is not new. Unless the answer is merely repeated, two devices have the key.
    async fn refuse_copy(&self, passkey: &Passkey, challenge: Answered) -> Result<Assertion> {
        let mut change = self.db.change().await?;
        challenge.spend(&mut change).await?;
        let user = find_user(&mut change.tx, &passkey.user_id).await?;
        change.record(&Actor::system(), passkey_event("user.passkey_refused", &user, passkey))?;
        change.commit().await?;
        Err(Error::Forbidden(t!("that passkey's counter has gone back, so it may have been copied; replace it")))
    }
}

impl Answered {
    pub async fn spend(self, change: &mut Change) -> Result<()> {
        let is_first = clients::use_assertion(&mut change.tx, self.fingerprint, self.expires_at).await?;
        is_first.then_some(()).ok_or_else(outdated)
    }
}

impl Assertion {
    pub async fn spend(self, change: &mut Change) -> Result<Passkey> {
        self.challenge.spend(change).await?;
        let is_current = passkeys::note_use(&mut change.tx, &self.passkey, &self.credential, change.now).await?;
        is_current.then_some(self.passkey).ok_or_else(outdated)
    }
}

/// By this a device tells one account's passkey from another's.
fn user_handle(user_id: &str) -> Uuid {
    let digest = Fingerprint::of(user_id).0;
    Uuid::from_bytes(std::array::from_fn(|at| digest[at]))
}

fn parse<T: DeserializeOwned>(credential: &str) -> Result<T> {
    if credential.is_empty() {
        return Err(Error::invalid("passkey", t!("a passkey needs JavaScript, and a browser that supports passkeys")));
    }
    serde_json::from_str(credential).map_err(|_| unreadable())
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(unavailable)
}

fn refusal(error: WebauthnError) -> Error {
    let message = match error {
        WebauthnError::UserNotVerified => t!("the device must check that it is you, by a PIN, a fingerprint or a face"),
        WebauthnError::InvalidRPOrigin | WebauthnError::InvalidRPIDHash => {
            t!("that passkey was used at another address than this service's")
        }
        WebauthnError::CredentialBackupEligibilityInconsistent => t!(
            "that passkey has moved to or from synchronised storage, which ends it here; use another way, or ask an \
             admin to reset your passkeys"
        ),
        other => t!("that passkey was not accepted: {cause}", cause = other),
    };
    Error::invalid("passkey", message)
}

fn unreadable() -> Error {
    Error::invalid("passkey", t!("the browser's answer is not that of a passkey"))
}

fn outdated() -> Error {
    Error::invalid("passkey", t!("that request for a passkey has expired or been used; try again"))
}

fn unavailable(error: impl Into<anyhow::Error>) -> Error {
    Error::Unavailable(error.into())
}
