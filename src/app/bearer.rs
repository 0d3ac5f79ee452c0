//! Who is asking: the page and the name that a request came by, its credential, and how its URL narrows that.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use serde_json::{Value, json};
use url::{Host, Url};

use super::App;
use super::address::client_behind;
use super::resource_metadata::{Challenger, Suffix};
use crate::crypto::secret::Secret;
use crate::http::authorization;
use crate::mcp::message::Message;
use crate::mcp::refusal::Refusal;
use crate::policy::decision::Denial;
use crate::policy::scope::Level;
use crate::policy::spelling::lookalike;
use crate::policy::toolsets::Toolsets;
use crate::policy::{audience, catalog_file};
use crate::service::Service;
use crate::service::cache::Moment;
use crate::service::caller::Caller;
use crate::service::dpop::Possession;
use crate::service::model::{Attempt, Config, Resource};
use crate::service::spending::Denied;

/// Finds a resource by its name in the URL, among those that one entry point serves.
pub type Locate = for<'a> fn(&'a Config, &str) -> crate::error::Result<&'a Arc<Resource>>;

/// Claims only. `admit` says what they are worth at a given moment.
pub struct Bearer {
    locate: Locate,
    resource_name: String,
    challenger: Challenger,
    credential: Secret,
    possession: Possession,
    pub address: IpAddr,
    pub attempt: Arc<Attempt>,
    ceiling: Level,
    toolsets: Toolsets,
}

pub struct Admission {
    pub config: Arc<Config>,
    /// As the URL narrows it.
    pub caller: Caller,
    /// As it was given.
    pub whole: Caller,
    pub asked_at: Moment,
}

impl Bearer {
    pub async fn of(app: &App, locate: Locate, name: &str, parts: &Parts, peer: IpAddr) -> Result<Self, Refusal> {
        let config = app.service.config().await?;
        check_host(app, &config, parts, peer)?;
        check_origin(&config, parts)?;
        let resource = locate(&config, name)?;
        let (ceiling, toolsets) = narrowing(parts.uri.query().unwrap_or_default())
            .map_err(|fault| Refusal::new(StatusCode::BAD_REQUEST, format!("the URL's query: {fault}")))?;
        let possession = possession(&config, parts);
        let challenger = Challenger { suffix: Suffix::of(&parts.uri), uses_dpop: possession.uses_dpop() };
        let Some(credential) = authorization::key_or_token(&parts.headers)? else {
            let message = "Send a key or an access token in the header `Authorization: Bearer ...`.";
            let challenge = challenger.for_stranger(&config, resource);
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, message).challenging(challenge));
        };
        let (credential, resource_name) = (credential.to_owned().into(), resource.name.clone());
        let address = client_behind(peer, &parts.headers, &app.trusted_proxies);
        let attempt = Attempt::to_carry_out(address, app.service.now());
        Ok(Self { locate, resource_name, challenger, credential, possession, address, attempt, ceiling, toolsets })
    }

    /// Asks with a fresh view. A refusal ends the attempt, and is recorded.
    pub async fn admit(&self, service: &Service) -> Result<Admission, Refusal> {
        self.ask(service, true).await
    }

    /// The same without a trace, for when it is not known yet what the request asks for, or it was allowed long ago.
    pub async fn identify(&self, service: &Service) -> Result<Admission, Refusal> {
        self.ask(service, false).await
    }

    async fn ask(&self, service: &Service, is_recorded: bool) -> Result<Admission, Refusal> {
        let asked_at = Moment::now();
        let view = service.view().await?;
        let (resource, credential) = ((self.locate)(&view, &self.resource_name)?, self.credential.expose());
        let possession = &self.possession;
        let outcome = match is_recorded {
            true => service.authorizer.authenticate(&view, resource, credential, possession, &self.attempt).await?,
            false => service.authorizer.identify(&view, resource, credential, possession, &self.attempt).await?,
        };
        let whole = outcome.map_err(|denial| self.turn_away(&view, resource, &denial))?;
        Ok(self.admission(view.config, whole, asked_at))
    }

    /// Asks again for a request that is running, which its access token's expiry does not end.
    pub async fn readmit(&self, service: &Service, began: &Caller) -> Result<Admission, Refusal> {
        let asked_at = Moment::now();
        let view = service.view().await?;
        let outcome = service.authorizer.readmit(&view, began).await?;
        let whole = outcome.map_err(|denial| self.turn_away(&view, &began.resource, &denial))?;
        Ok(self.admission(view.config, whole, asked_at))
    }

    fn admission(&self, config: Arc<Config>, whole: Caller, asked_at: Moment) -> Admission {
        Admission { config, caller: whole.clone().narrowed(self.ceiling, &self.toolsets), whole, asked_at }
    }

    /// Authorizing again would not end a pause or give access, so those get no challenge.
    fn turn_away(&self, config: &Config, resource: &Resource, denial: &Denial) -> Refusal {
        self.invalid_token(config, resource, denial)
            .unwrap_or_else(|| Refusal::new(StatusCode::FORBIDDEN, denial.to_string()))
    }

    fn invalid_token(&self, config: &Config, resource: &Resource, denial: &Denial) -> Option<Refusal> {
        let challenge = self.challenger.for_denial(config, resource, denial)?;
        Some(Refusal::new(StatusCode::UNAUTHORIZED, denial.to_string()).challenging(challenge))
    }

    /// The challenge that sends a client to authorize again, if that could mend the denial.
    pub fn challenge(&self, admission: &Admission, denial: &Denial) -> Option<Refusal> {
        let Admission { config, whole, .. } = admission;
        // A charge reads the credential again, and may be the first to see that it has ended.
        if let Some(refusal) = self.invalid_token(config, &whole.resource, denial) {
            return Some(refusal);
        }
        let wanted = whole.step_up_scope(denial).filter(|wanted| wanted.level <= self.ceiling)?;
        let scope = wanted.union(&whole.authority().scope);
        let message = format!("This needs the scope \"{scope}\". Authorize again and ask the user for it.");
        let challenge = self.challenger.to_step_up(config, &whole.resource, &scope);
        Some(Refusal::new(StatusCode::FORBIDDEN, message).challenging(challenge))
    }

    /// The answer to a `tools/call` that is denied.
    pub fn refuse_call(&self, admission: &Admission, message: &Message, denied: &Denied) -> Refusal {
        let denial = &denied.denial;
        self.challenge(admission, denial).unwrap_or_else(|| {
            let text = self.explain(denial, denied.message());
            let facts = [
                ("reason", json!(denial.reason())),
                ("retry_after", json!(denial.retry_after())),
                ("approval", json!(denied.approval)),
                ("quote", json!(denied.quote)),
            ];
            let facts: Value = facts.into_iter().filter(|(_, fact)| !fact.is_null()).collect();
            Refusal::of_call(message, &text, Some(facts)).retry_after(denial.retry_after())
        })
    }

    /// Tells a model when it is the URL that stands in the way, which no other credential would mend.
    pub fn explain(&self, denial: &Denial, message: String) -> String {
        let limit = match denial.cause() {
            Denial::InsufficientScope { needed, .. } if needed.level > self.ceiling => "read_only",
            Denial::OutsideToolsets(_) if self.toolsets != Toolsets::All => "toolsets",
            _ => return message,
        };
        format!("{message} The URL that this client connects to has {limit} in its query, which limits any credential.")
    }
}

/// Of a request for one of our own paths. A `Host` header is not believed: a server that was sent a proof for itself
/// could pass it on under its own name.
pub fn possession(config: &Config, parts: &Parts) -> Possession {
    if !authorization::uses_dpop(&parts.headers) {
        return Possession::None;
    }
    let proof = authorization::dpop_proof(&parts.headers).map(str::to_owned);
    Possession::Proof { proof, method: parts.method.to_string(), urls: config.urls_of(parts.uri.path()) }
}

/// A page that has made its own name resolve to us sends that name. An address cannot be made to.
fn check_host(app: &App, config: &Config, parts: &Parts, peer: IpAddr) -> Result<(), Refusal> {
    if app.trusted_proxies.iter().any(|proxy| proxy.contains(&peer.to_canonical())) {
        return Ok(());
    }
    let is_ours = |value: &HeaderValue| {
        let url = value.to_str().ok().and_then(|host| Url::parse(&format!("http://{host}")).ok());
        match url.as_ref().and_then(Url::host) {
            Some(Host::Domain(name)) => {
                let origins = [&config.issuer].into_iter().chain(&config.settings.gateway_origins);
                let mut origins = origins.filter_map(|origin| Url::parse(origin).ok());
                name == "localhost" || origins.any(|origin| origin.domain() == Some(name))
            }
            address => address.is_some(),
        }
    };
    let is_issuers = |value: &HeaderValue| config.issuer.split_once("://").is_some_and(|(_, host)| value == host);
    if parts.headers.get_all(HOST).iter().all(|value| is_issuers(value) || is_ours(value)) {
        return Ok(());
    }
    let message = format!(
        "This gateway's address is {}. An administrator can change that with --issuer, or allow another name in the \
         setting gateway_origins.",
        config.issuer
    );
    Err(Refusal::new(StatusCode::FORBIDDEN, message))
}

fn check_origin(config: &Config, parts: &Parts) -> Result<(), Refusal> {
    let is_allowed = |value: &HeaderValue| {
        let url = value.to_str().ok().and_then(|origin| Url::parse(origin).ok());
        url.filter(|url| matches!(url.scheme(), "http" | "https")).is_some_and(|url| {
            let origin = url.origin().ascii_serialization();
            audience::is_loopback(&url) || origin == config.issuer || config.settings.gateway_origins.contains(&origin)
        })
    };
    if parts.headers.get_all(ORIGIN).iter().all(is_allowed) {
        return Ok(());
    }
    let message = "Pages at this Origin may not call the gateway. An administrator can add it to the setting \
                   gateway_origins.";
    Err(Refusal::new(StatusCode::FORBIDDEN, message))
}

/// A limit that is misspelt must not pass as no limit, so `readonly` and `toolset` count too.
fn narrowing(query: &str) -> Result<(Level, Toolsets), String> {
    let (mut ceiling, mut names) = (Level::Create, None::<BTreeSet<String>>);
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        match lookalike(&key, ["read_only", "toolsets", "toolset"]) {
            Some("read_only") => match value.trim().to_ascii_lowercase().as_str() {
                "true" | "1" | "yes" | "on" | "" => ceiling = Level::Read,
                "false" | "0" | "no" | "off" => {}
                _ => return Err("read_only must be true or false".into()),
            },
            Some(_) => {
                let listed = value.split([',', ' ']).filter(|name| !name.is_empty()).map(catalog_file::toolset_name);
                names.get_or_insert_default().extend(listed.collect::<Result<Vec<_>, _>>()?);
            }
            None => {}
        }
    }
    if names.as_ref().is_some_and(BTreeSet::is_empty) {
        return Err("toolsets must name at least one toolset".into());
    }
    Ok((ceiling, names.map_or(Toolsets::All, Toolsets::Only)))
}
