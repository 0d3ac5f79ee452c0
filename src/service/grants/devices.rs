//! The device grant (RFC 8628).

use std::time::Duration;

use super::Grants;
use super::consent::Ask;
use super::tokens::{Tokens, Wanted, check_target};
use crate::crypto::random;
use crate::crypto::secret::{Fingerprint, Secret, SecretKind};
use crate::error::{Error, OAuthCode, Result, invalid_grant};
use crate::policy::client_metadata::GrantType;
use crate::policy::params::Params;
use crate::service::accounts::Session;
use crate::service::cache::View;
use crate::service::clients::{Authenticated, unknown_client};
use crate::service::credentials::Choice;
use crate::service::limiter::{Quota, source};
use crate::service::users::allowance;
use crate::store::clients;
use crate::store::devices::{self, DeviceRow};

pub const DEVICE_CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// In seconds. §3.5: each `slow_down` adds as much again.
pub const POLL_INTERVAL: i64 = 5;
/// §6.1: no vowels, so no words, and nothing that looks like a digit. Eight of them are 34 bits.
const ALPHABET: &[u8; 20] = b"BCDFGHJKLMNPQRSTVWXZ";
const USER_CODE_LENGTH: usize = 8;
/// For one person in a code's lifetime.
const WRONG_CODES: u32 = 10;
const REQUESTS_A_MINUTE: u32 = 120;
const MAX_PENDING: i64 = 10_000;

pub struct DeviceCodes {
    pub device_code: Secret,
    pub user_code: String,
}

/// A request that waits for a person.
pub struct DeviceRequest {
    pub ask: Ask,
    /// Where the device asked from, which helps a person notice a code that a stranger sent them.
    pub address: String,
    fingerprint: Fingerprint,
}

impl Grants {
    pub async fn begin_device_grant(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        params: &Params,
    ) -> Result<DeviceCodes> {
        if !client.client.origin.is_verified() && view.settings.limits_hosts() {
            return Err(OAuthCode::UnauthorizedClient.because(
                "while the setting registration is listed, only clients that an administrator added or pinned \
                 have the device grant",
            ));
        }
        client.require_grant_type(GrantType::Device)?;
        let ask = Ask::read(view, client.client.clone(), params)?;
        let quota = Quota::per_minute(&["device request", &source(client.address)], REQUESTS_A_MINUTE);
        self.stranger_limiter.require(&[quota], "too many device requests from this address").await?;

        let device_code = Secret::generate(SecretKind::DeviceCode)?;
        let mut tx = self.db.begin().await?;
        loop {
            let user_code = new_user_code()?;
            let row = DeviceRow {
                fingerprint: device_code.fingerprint(),
                user_code_tag: self.user_code_tag(&user_code).to_vec(),
                client_id: ask.client.id.clone(),
                resource_id: ask.resource.as_ref().map(|resource| resource.id.clone()),
                scope: ask.scope.clone(),
                address: client.address.to_string(),
                user_id: None,
                terms: None,
                poll_interval: POLL_INTERVAL,
                last_polled_at: None,
                expires_at: self.clock.now() + DEVICE_CODE_LIFETIME,
            };
            if devices::insert(&mut tx, &row, MAX_PENDING).await? {
                tx.commit().await?;
                return Ok(DeviceCodes { device_code, user_code });
            }
        }
    }

    /// Finds a request by the code that a person typed, in any case and with any separators.
    pub async fn device_request(&self, session: &Session, user_code: &str) -> Result<DeviceRequest> {
        let quota = [Quota::per_minute(&["user code", &session.user.id], WRONG_CODES).per(DEVICE_CODE_LIFETIME)];
        self.call_limiter.require(&quota, translatable!("too many wrong codes")).await?;
        let wrong = || Error::invalid("user_code", t!("that code is wrong, has expired or has been answered"));
        let row = devices::pending(&mut self.db.reader(), &self.user_code_tag(user_code), self.clock.now()).await?;
        let row = row.ok_or_else(wrong)?;
        self.call_limiter.give_back(&quota);

        let view = self.cache.view().await?;
        let client = view.client(&row.client_id).await?.ok_or_else(wrong)?.client.clone();
        let resource = row.resource_id.map(|id| view.resources.by_id(&id).cloned().ok_or_else(wrong)).transpose()?;
        Ok(DeviceRequest {
            ask: Ask { client, resource, scope: row.scope },
            address: row.address,
            fingerprint: row.fingerprint,
        })
    }

    /// A `choice` of `None` denies.
    pub async fn answer_device_request(
        &self,
        session: &Session,
        request: &DeviceRequest,
        resource: Option<&str>,
        choice: Option<&Choice>,
    ) -> Result<()> {
        let ask = &request.ask;
        let terms = match choice {
            Some(choice) => Some(self.consented_terms(session, ask, resource, choice).await?),
            None => None,
        };
        let mut change = self.db.change().await?;
        if terms.is_some() {
            allowance::require_room(&mut change, &session.user.id).await?;
            if !clients::mark_granted(&mut change.tx, &ask.client.id).await? {
                return Err(unknown_client(&ask.client.id));
            }
        }
        if !devices::decide(&mut change.tx, request.fingerprint, &session.user.id, terms.as_ref()).await? {
            return Err(Error::invalid("user_code", t!("that code has been answered")));
        }
        let event = match terms {
            Some(terms) => ask.event("consent.given", session).resource(&terms.resource_id).with("scope", terms.scope),
            None => ask.event("consent.denied", session),
        };
        change.record(session.person(), event.with("device_address", &request.address))?;
        change.commit().await
    }

    pub async fn redeem_device_code(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        device_code: &str,
        wanted: Wanted<'_>,
    ) -> Result<Tokens> {
        client.require_grant_type(GrantType::Device)?;
        let unknown = || invalid_grant("the device code is not known to this client, or has been used");
        let fingerprint = SecretKind::DeviceCode.recognise(device_code).ok_or_else(unknown)?;
        let row = devices::by_fingerprint(&mut self.db.reader(), fingerprint).await?;
        let row = row.filter(|row| row.client_id == client.client.id).ok_or_else(unknown)?;
        if row.expires_at <= self.clock.now() {
            return Err(OAuthCode::ExpiredToken.because("the device code has expired; start again"));
        }
        let Some(user_id) = &row.user_id else {
            return Err(self.keep_waiting(&row).await?);
        };
        let terms = row.terms.ok_or_else(|| OAuthCode::AccessDenied.because("the person declined"))?;
        check_target(wanted.resource, &terms.resource_id)?;

        let grant = self.draft_grant(view, client, user_id, terms.0, wanted.proof).await?;
        let mut change = self.begin_grant(&grant).await?;
        if !devices::consume(&mut change.tx, fingerprint, change.now).await? {
            return Err(unknown());
        }
        self.commit_grant(change, client, grant).await
    }

    /// The answer to a poll of a pending request.
    async fn keep_waiting(&self, row: &DeviceRow) -> Result<Error> {
        let now = self.clock.now();
        // A second's grace, since the network can bring two punctual polls closer together.
        let early =
            row.last_polled_at.is_some_and(|last| now.millis() - last.millis() < (row.poll_interval - 1) * 1000);
        let interval = row.poll_interval + if early { POLL_INTERVAL } else { 0 };
        let mut tx = self.db.begin().await?;
        devices::note_poll(&mut tx, row.fingerprint, interval, now).await?;
        tx.commit().await?;
        Ok(if early {
            OAuthCode::SlowDown.because(format!("poll at most once in {interval} seconds"))
        } else {
            OAuthCode::AuthorizationPending.because("the person has not answered yet")
        })
    }

    /// Keyed, because a plain hash of so short a code could be reversed from a copy of the database.
    fn user_code_tag(&self, typed: &str) -> [u8; 32] {
        let letters: String = typed.chars().filter(char::is_ascii_alphanumeric).collect();
        self.mac_key.tag("user code", &[letters.to_ascii_uppercase().as_bytes()])
    }
}

fn new_user_code() -> Result<String> {
    // 128 bits make the bias of the division too small to matter.
    let mut number = u128::from_be_bytes(random()?);
    let mut code = String::new();
    for position in 0..USER_CODE_LENGTH {
        if position == USER_CODE_LENGTH / 2 {
            code.push('-');
        }
        code.push(char::from(ALPHABET[(number % 20) as usize]));
        number /= 20;
    }
    Ok(code)
}
