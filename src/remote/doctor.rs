//! Takes a client's steps from a URL to a working credential, and says how each one went.

use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::discovery::{Dpop, IssuerMetadata, MAX_SKEW_SECONDS, ResourceMetadata, seconds_ahead};
use super::http::{complaint, dpop_error, without_query};
use super::{Error, Kind, Remote, Result, TOKEN_VARIABLE, from_environment, text};
use crate::http::challenge::Challenge;
use crate::wire::DOCTOR_PROBE;

#[derive(Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Some clients will work.
    Warning,
    Failed,
    Skipped,
}

struct Doctor<'a> {
    remote: &'a Remote,
    findings: Vec<Finding>,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

impl Remote {
    /// It goes on past a fault if the later steps can still be taken.
    pub async fn examine(&self) -> Vec<Finding> {
        let mut doctor = Doctor { remote: self, findings: Vec::new() };
        doctor.walk().await;
        doctor.findings
    }
}

impl Doctor<'_> {
    async fn walk(&mut self) -> Option<()> {
        let (remote, discovery) = (self.remote, self.remote.discovery());
        let how = if remote.address.url.scheme() == "https" { "with a trusted certificate" } else { "on loopback" };
        let answer = discovery.probe(None).await;
        let answer = self.check("connection", answer, |_| format!("{} answers {how}", remote.origin()))?;
        let (challenge, server_ahead) = (Challenge::of_either(answer.headers()), seconds_ahead(answer.headers()));
        if challenge.is_none() && self.is_issuer().await {
            let advice = "Give the URL that a client connects to. `valetkey resource list` shows them.";
            self.note("challenge", Status::Failed, Error::other("this is an issuer, not a protected server", advice));
            return None;
        }
        self.challenge(answer.status(), challenge.as_ref());

        let resource = discovery.resource_document(challenge.as_ref()).await;
        let resource = self.check("resource metadata", resource, |found| without_query(&found.url))?.content;
        let audience = discovery.check_audience(&resource);
        let is_own = self.check("audience", audience, |()| text::line(&resource.resource)).is_some();

        let issuer = async { discovery.issuer_document(resource.issuer()?).await }.await;
        let issuer = self.check("issuer metadata", issuer, |found| without_query(&found.url))?;
        let spelling = resource.issuer().and_then(|named| discovery.check_issuer(named, &issuer.content));
        let is_sound = self.check("issuer", spelling, |()| text::line(&issuer.content.issuer)).is_some();
        self.clocks(server_ahead, issuer.seconds_ahead);
        if !is_sound {
            return None;
        }
        self.sign_in(&issuer.content);
        self.dpop(&resource, &issuer.content);
        self.signing_keys(&issuer.content).await;
        if is_own {
            self.known_resource(&issuer.content).await;
            self.credential().await;
        }
        Some(())
    }

    async fn is_issuer(&self) -> bool {
        let address = &self.remote.address;
        address.resource == address.origin() && self.remote.discovery().issuer_document(address.origin()).await.is_ok()
    }

    fn challenge(&mut self, status: StatusCode, challenge: Option<&Challenge>) {
        let header = "The server must answer 401 with `WWW-Authenticate: Bearer resource_metadata=\"URL\"`, and a \
                      proxy must pass that header on.";
        let (verdict, problem, advice) = match (status, challenge) {
            (StatusCode::UNAUTHORIZED, Some(challenge)) if challenge.get("resource_metadata").is_some() => {
                return self.pass("challenge", "401 with resource_metadata");
            }
            (StatusCode::UNAUTHORIZED, Some(_)) => (Status::Warning, "a challenge with no resource_metadata", header),
            (StatusCode::UNAUTHORIZED, None) => (Status::Failed, "no Bearer challenge", header),
            _ if status.is_success() => {
                let advice = "Anyone can use it, and no client will sign in. Put it behind the gateway or a guard.";
                (Status::Failed, "is served", advice)
            }
            _ => (Status::Failed, "no challenge", "Check the URL's path. A client signs in only after a 401."),
        };
        let problem = format!("a request with no credential gets {status} and {problem}");
        self.note("challenge", verdict, Error::other(problem, advice));
    }

    fn clocks(&mut self, server_ahead: Option<i64>, issuer_ahead: Option<i64>) {
        let Some((server, issuer)) = server_ahead.zip(issuer_ahead) else {
            return self.note("clock", Status::Skipped, Error::other("an answer had no Date header", ""));
        };
        let pairs = [("the server's", server - issuer, Status::Failed), ("this computer's", -issuer, Status::Warning)];
        let Some((whose, ahead, status)) = pairs.into_iter().find(|(_, ahead, _)| ahead.abs() > MAX_SKEW_SECONDS)
        else {
            return self.pass("clock", "server, issuer and this computer agree");
        };
        let direction = if ahead > 0 { "ahead of" } else { "behind" };
        let problem = format!("{whose} clock is {} seconds {direction} the issuer's", ahead.abs());
        let advice = "Turn on time synchronisation on both. Otherwise tokens seem expired, or not yet valid.";
        self.note("clock", status, Error::other(problem, advice));
    }

    fn sign_in(&mut self, issuer: &IssuerMetadata) {
        let has_pkce = issuer.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256");
        let takes_documents = issuer.client_id_metadata_document_supported == Some(true);
        let (status, problem, advice) = if !has_pkce || issuer.authorization_endpoint.is_none() {
            let advice = "Its metadata needs authorization_endpoint, and S256 in code_challenge_methods_supported.";
            (Status::Failed, "the issuer does not offer the code flow with PKCE", advice)
        } else if issuer.registration_endpoint.is_none() {
            let advice = "Add each with `valetkey client add`, or change the setting `registration`.";
            let problem = if takes_documents {
                "only clients with a metadata document can come by themselves"
            } else {
                "no client can register itself"
            };
            (Status::Warning, problem, advice)
        } else if issuer.device_authorization_endpoint.is_none() {
            (Status::Warning, "the issuer does not offer the device grant", "`valetkey login` needs --key-stdin there.")
        } else {
            return self.pass("sign-in", "PKCE, registration and the device grant");
        };
        self.note("sign-in", status, Error::other(problem, advice));
    }

    fn dpop(&mut self, resource: &ResourceMetadata, issuer: &IssuerMetadata) {
        let detail = match resource.dpop(issuer) {
            Dpop::Optional => "the server and the issuer take it, and Bearer tokens too",
            Dpop::Required => "the server requires it, so a client without it cannot connect",
            Dpop::Unsupported if resource.requires_dpop() => {
                let problem = "the server requires it, but the server or the issuer does not list ES256";
                let advice = "Both need ES256 in dpop_signing_alg_values_supported.";
                return self.note("DPoP", Status::Failed, Error::other(problem, advice));
            }
            Dpop::Unsupported => "the server or the issuer has none, so tokens are Bearer",
        };
        self.pass("DPoP", detail);
    }

    async fn signing_keys(&mut self, issuer: &IssuerMetadata) {
        let Some(named) = &issuer.jwks_uri else {
            return self.note("signing keys", Status::Skipped, Error::other("the issuer names no jwks_uri", ""));
        };
        let advice = "A server that verifies tokens needs them. A proxy must pass that path on to the issuer.";
        let count = async {
            let places = vec![self.remote.address.onward("the issuer's jwks_uri", named)?];
            let set = self.remote.discovery().first_document::<KeySet>("key set", places, advice).await?.content;
            Some(set.keys.len()).filter(|count| *count > 0).ok_or_else(|| Error::other("the key set is empty", advice))
        };
        let count = count.await;
        self.check("signing keys", count, |count| format!("{count} published"));
    }

    /// valetkey looks at the resource before the key, so a request that must fail tells whether it knows it.
    async fn known_resource(&mut self, issuer: &IssuerMetadata) {
        let refusal = self.remote.issuer().exchange(&issuer.token_endpoint, DOCTOR_PROBE, None).await.err();
        match refusal {
            Some(error) if error.kind == Kind::UnknownResource => {
                let advice = format!("Run `valetkey resource add NAME --uri {}` there.", self.remote.resource());
                self.note("token endpoint", Status::Failed, error.advising(advice));
            }
            Some(error) if error.is_passing() || error.kind == Kind::Other => {
                self.note("token endpoint", Status::Failed, error);
            }
            _ => self.pass("token endpoint", "it answers, and does not object to this resource"),
        }
    }

    async fn credential(&mut self) {
        let remote = self.remote;
        if !matches!(from_environment(), Ok(None)) {
            let problem = format!("{TOKEN_VARIABLE} may be for another server, so it is not sent");
            return self.note("credential", Status::Skipped, Error::other(problem, "Unset it to try a stored one."));
        }
        if let Some(error) = remote.bearer.held().err().filter(|error| error.kind == Kind::Credential) {
            return self.note("credential", Status::Skipped, error);
        }
        let accepted = async {
            let access = remote.access().await?;
            let mut answer = remote.discovery().probe(Some(&access)).await?;
            if dpop_error(&answer).is_some() && remote.bearer.learn_to_bind_key().await {
                answer = remote.discovery().probe(Some(&remote.access().await?)).await?;
            }
            let status = answer.status();
            let advice = match status {
                StatusCode::UNAUTHORIZED if dpop_error(&answer).is_some_and(|error| error != "invalid_token") => {
                    "Check that a proxy passes the headers DPoP and DPoP-Nonce on.".into()
                }
                StatusCode::UNAUTHORIZED => format!(
                    "{} If a new one is refused too, the server checks tokens against another issuer or audience \
                     than it publishes.",
                    remote.advice_on(&access, &answer)
                ),
                _ if status == StatusCode::FORBIDDEN || status.is_server_error() => String::new(),
                // Such as 400, since a ping outside a session is only a probe.
                _ => return Ok(()),
            };
            let problem = format!("with the credential, the server answers {status}{}", complaint(answer).await);
            Err(Error::other(problem, advice))
        };
        let accepted = accepted.await;
        self.check("credential", accepted, |()| "the server accepts it".into());
    }

    fn check<T>(&mut self, check: &'static str, outcome: Result<T>, detail: impl Fn(&T) -> String) -> Option<T> {
        match &outcome {
            Ok(found) => self.pass(check, &detail(found)),
            Err(error) => self.note(check, Status::Failed, error.clone()),
        }
        outcome.ok()
    }

    fn pass(&mut self, check: &'static str, detail: &str) {
        self.findings.push(Finding { check, status: Status::Ok, detail: detail.into(), advice: None });
    }

    fn note(&mut self, check: &'static str, status: Status, error: Error) {
        let advice = Some(error.advice).filter(|advice| !advice.is_empty());
        self.findings.push(Finding { check, status, detail: error.problem, advice });
    }
}
