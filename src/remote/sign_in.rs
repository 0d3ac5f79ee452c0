//! Getting a credential, and giving it back.

use std::sync::Arc;
use std::time::Duration;

use oauth2::StandardDeviceAuthorizationResponse as Codes;
use reqwest::StatusCode;

use super::discovery::{Dpop, IssuerMetadata};
use super::file::{Access, CredentialsFile, Grant, Held, Source};
use super::http::complaint;
use super::issuer::Tokens;
use super::proof::ProofKey;
use super::{Error, Kind, Remote, Result, text};
use crate::clock::Clock;
use crate::crypto::secret::SecretKind;
use crate::policy::scope::Scope;

/// What the person has to do.
pub struct Prompt {
    pub url: String,
    pub code: String,
    pub lifetime: Duration,
}

pub struct SignedIn {
    pub held: Held,
    /// Why the grant that this one replaces could not be revoked.
    pub left_behind: Option<Error>,
}

impl Remote {
    /// With DPoP wherever the server and its issuer both take it, unless `avoids_dpop`.
    pub async fn sign_in(
        &self,
        scope: &Scope,
        client_id: Option<&str>,
        avoids_dpop: bool,
        show: impl Fn(Prompt),
    ) -> Result<SignedIn> {
        // A file that cannot be kept must fail before the person has consented.
        let mut file = CredentialsFile::locate()?.lock().await?;
        file.save()?;
        let clients = file.contents.clients.clone();
        drop(file);

        let (metadata, dpop) = self.discovery().issuer_and_dpop().await.map_err(|error| self.with_doctor(error))?;
        if avoids_dpop && dpop == Dpop::Required {
            return Err(Error::other(format!("{} requires DPoP", self.resource()), "Leave out --no-dpop."));
        }
        let key = (dpop != Dpop::Unsupported && !avoids_dpop).then(ProofKey::generate).transpose()?;
        let scope = scope.to_string();
        let (client_id, codes) = self.begin(&metadata, &scope, client_id, clients.get(&metadata.issuer)).await?;
        let page = codes.verification_uri_complete().map_or(codes.verification_uri().as_str(), |url| url.secret());
        show(Prompt {
            url: self.address.onward("the issuer's page", page)?.into(),
            code: text::line(codes.user_code().secret()),
            lifetime: codes.expires_in(),
        });
        let tokens =
            self.issuer().proving(key.clone()).finish_device_grant(&client_id, &metadata.token_endpoint, &codes).await;
        let tokens = tokens.map_err(|error| error.advising("Nothing was stored. Run the command again to retry."))?;
        let IssuerMetadata { issuer, token_endpoint, revocation_endpoint, .. } = metadata;
        let Tokens { access, refresh_token, scope: granted, expires_at, idle_until } = tokens;
        let dpop_key = key.as_ref().map(|key| key.thumbprint.clone());
        let source = Source::Grant(Box::new(Grant {
            client_id,
            token_endpoint,
            revocation_endpoint,
            refresh_token,
            access,
            dpop_key,
            printed: None,
        }));
        let (scope, signed_in_at) = (granted.or(Some(scope)), Clock::default().now());
        self.keep(Held { issuer: Some(issuer), scope, signed_in_at, expires_at, idle_until, source }, key).await
    }

    /// With the client that was given, or the one from last time, or a new one.
    async fn begin(
        &self,
        metadata: &IssuerMetadata,
        scope: &str,
        given: Option<&str>,
        remembered: Option<&String>,
    ) -> Result<(String, Codes)> {
        let endpoint = metadata.device_authorization_endpoint.as_ref().ok_or_else(|| {
            Error::other("the issuer does not offer the device grant", "Store a key with --key-stdin.")
        })?;
        let with = async |id: &str| Ok((id.to_owned(), self.issuer().begin_device_grant(id, endpoint, scope).await?));
        let known: Option<Result<_>> = match given.or(remembered.map(String::as_str)) {
            Some(id) => Some(with(id).await),
            None => None,
        };
        let outcome = match (known, &metadata.registration_endpoint) {
            (Some(Err(error)), Some(endpoint)) if error.kind == Kind::UnknownClient && given.is_none() => {
                async { with(&self.issuer().register(endpoint).await?).await }.await
            }
            (Some(outcome), _) => outcome,
            (None, Some(endpoint)) => async { with(&self.issuer().register(endpoint).await?).await }.await,
            (None, None) => Err(Error::new(Kind::UnknownClient, "the issuer lets no client register itself", "")),
        };
        outcome.map_err(|error| match error.kind {
            Kind::UnknownClient | Kind::Credential => error.advising(
                "An administrator can run `valetkey client add NAME --public` and give you its id for --client-id. \
                 Or store a key with --key-stdin.",
            ),
            _ => error,
        })
    }

    /// Stores a key once the server has taken it, or a token that was exchanged for it.
    pub async fn keep_key(&self, key: &str) -> Result<SignedIn> {
        let key = key.trim();
        if SecretKind::Key.recognise(key).is_none() {
            let advice = "A key starts with vk_key_. Copy all of it again.";
            return Err(Error::other("that is not a valetkey API key, or is mistyped", advice));
        }
        let (metadata, dpop) = self.discovery().issuer_and_dpop().await.map_err(|error| self.with_doctor(error))?;
        let answer = self.discovery().probe(Some(&Access::lasting(key.into()))).await?;
        let status = answer.status();
        if status == StatusCode::FORBIDDEN {
            let problem = format!("{} refused the key{}", self.resource(), complaint(answer).await);
            return Err(Error::new(Kind::Credential, problem, "Nothing was stored."));
        }
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            let problem = format!("the key cannot be checked now{}", complaint(answer).await);
            return Err(Error::new(Kind::Outage, problem, "Nothing was stored; try again later."));
        }
        // This also tells the key's scope and expiry, unless it has limits that a token could not carry.
        let needs_dpop = dpop == Dpop::Required;
        let issuer = self.issuer().proving(needs_dpop.then(ProofKey::generate).transpose()?);
        let tokens = issuer.exchange(&metadata.token_endpoint, key, None).await;
        let takes_only_tokens = status == StatusCode::UNAUTHORIZED;
        if takes_only_tokens {
            let refusal = match &tokens {
                Ok(tokens) => {
                    let second = self.discovery().probe(Some(&tokens.access)).await?;
                    (second.status() == status).then(|| "It refused a token for the key too".into())
                }
                Err(error) => Some(format!("And {}", error.problem)),
            };
            if let Some(refusal) = refusal {
                let said = complaint(answer).await;
                let problem = format!("{} refused the key{}. {refusal}", self.resource(), said.trim_end_matches('.'));
                return Err(Error::new(Kind::Credential, problem, "Nothing was stored."));
            }
        }
        let (scope, expires_at) = tokens.map_or((None, None), |tokens| (tokens.scope, tokens.expires_at));
        let source = Source::Key {
            key: key.into(),
            exchange_at: takes_only_tokens.then_some(metadata.token_endpoint),
            needs_dpop,
        };
        let (issuer, signed_in_at) = (Some(metadata.issuer), Clock::default().now());
        self.keep(Held { issuer, scope, signed_in_at, expires_at, idle_until: None, source }, None).await
    }

    async fn keep(&self, held: Held, key: Option<Arc<ProofKey>>) -> Result<SignedIn> {
        let mut file = CredentialsFile::locate()?.lock().await?;
        key.iter().try_for_each(|key| file.save_key(key))?;
        if let (Some(issuer), Source::Grant(grant)) = (&held.issuer, &held.source) {
            file.contents.clients.insert(issuer.clone(), grant.client_id.clone());
        }
        let replaced = file.contents.credentials.insert(self.resource().into(), held.clone());
        file.save()?;
        replaced.iter().for_each(|replaced| file.delete_key_of(replaced));
        drop(file);
        let left_behind = match replaced {
            Some(replaced) => self.revoke(&replaced).await.err(),
            None => None,
        };
        Ok(SignedIn { held, left_behind })
    }

    /// Returns what was held, and whether that is now revoked. Unless forced, it forgets no grant that still works.
    pub async fn sign_out(&self, force: bool) -> Result<Option<(Held, bool)>> {
        let mut file = CredentialsFile::locate()?.lock().await?;
        let Some(held) = file.contents.credentials.remove(self.resource()) else {
            return Ok(None);
        };
        let revoked = match self.revoke(&held).await {
            Ok(revoked) => revoked,
            Err(_) if force => false,
            Err(error) => {
                let advice = "It is still stored. Try again later, or forget it with --force and revoke it at the \
                              issuer's page /applications.";
                let problem = format!("the grant for {} was not revoked: {}", self.resource(), error.problem);
                return Err(Error::new(error.kind, problem, advice));
            }
        };
        file.save()?;
        file.delete_key_of(&held);
        Ok(Some((held, revoked)))
    }

    /// A key was made elsewhere and may be in use elsewhere, so it is left alone.
    async fn revoke(&self, held: &Held) -> Result<bool> {
        let Source::Grant(grant) = &held.source else {
            return Ok(false);
        };
        match self.issuer().revoke(grant).await {
            // A client's grants end with it.
            Err(error) if error.kind != Kind::UnknownClient => Err(error),
            _ => Ok(true),
        }
    }

    fn with_doctor(&self, error: Error) -> Error {
        let advice = format!("{} `valetkey doctor {}` checks each step.", error.advice, self.resource());
        error.advising(advice.trim_start())
    }
}
