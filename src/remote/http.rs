//! Requests that stay private, follow no redirect and fail in words.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http::header::LOCATION;
use parking_lot::Mutex;
use reqwest::{Certificate, Client, Method, Request, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

use super::address::is_private;
use super::file::Access;
use super::proof::Attempts;
use super::{Error, Kind, Result, text};
use crate::fetch::{for_reqwest, read_roots};
use crate::http::challenge::Challenge;
use crate::mcp::reply::reason_in;
use crate::net;
use crate::policy::audience::is_loopback;
use crate::policy::text::without_bom;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Uvicorn and Node close an idle connection after five seconds, and a call that meets the closing is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// For whatever is not a tool's own work.
pub const SHORT_TIMEOUT: Duration = Duration::from_secs(30);
/// For metadata, tokens and errors.
pub const MAX_DOCUMENT: usize = 64 * 1024;

#[derive(Clone)]
pub struct Http {
    extra_roots: Vec<Certificate>,
    /// By whether they use TLS and whether they stay on loopback. Loading the system's roots is slow.
    clients: Arc<Mutex<HashMap<(bool, bool), Client>>>,
}

impl Http {
    pub fn new(extra_roots_pem: Option<&[u8]>) -> Result<Self> {
        let advice = "It needs PEM blocks that start with BEGIN CERTIFICATE.";
        let read = |pem| {
            read_roots(pem)
                .map(|roots| for_reqwest(&roots))
                .map_err(|_| Error::other("--extra-ca-file holds no certificate", advice))
        };
        Ok(Self { extra_roots: extra_roots_pem.map(read).transpose()?.unwrap_or_default(), clients: Arc::default() })
    }

    pub fn client_for(&self, url: &Url) -> Result<Client> {
        if !is_private(url) {
            return Err(Error::other(format!("{} is neither https nor loopback", origin(url)), ""));
        }
        let kind @ (has_tls, is_local) = (url.scheme() == "https", is_loopback(url));
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&kind) {
            return Ok(client.clone());
        }
        let builder = Client::builder()
            .user_agent(concat!("valetkey/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        let builder =
            if has_tls { builder.tls_certs_merge(self.extra_roots.clone()) } else { builder.tls_certs_only([]) };
        // A proxy sees nothing inside https, but would be handed a credential that was meant for loopback.
        let built = if is_local { builder.no_proxy() } else { builder }.build();
        let client = built.map_err(|error| Error::other(format!("cannot set up TLS: {}", cause(&error)), ""))?;
        Ok(clients.entry(kind).or_insert(client).clone())
    }

    /// A request that is answered within [`SHORT_TIMEOUT`] or not at all.
    pub fn short(&self, method: Method, url: &Url) -> Result<RequestBuilder> {
        Ok(self.client_for(url)?.request(method, url.clone()).timeout(SHORT_TIMEOUT))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.execute(built(request.build())?).await
    }

    /// With the credential. A bound one gets a new proof for each attempt.
    pub async fn send_with(&self, request: RequestBuilder, access: &Access) -> Result<Response> {
        let Some(key) = &access.key else {
            return self.send(request.bearer_auth(&access.token)).await;
        };
        let mut request = built(request.build())?;
        let mut attempts = Attempts::new(key, &request, Some(&access.token));
        loop {
            let repeat = request.try_clone();
            let response = self.execute(attempts.prove(request)?).await?;
            match (attempts.should_repeat(response.headers(), dpop_error(&response).as_deref()), repeat) {
                (true, Some(repeat)) => request = repeat,
                _ => return Ok(response),
            }
        }
    }

    pub async fn execute(&self, request: Request) -> Result<Response> {
        let url = request.url().clone();
        let response = self.client_for(&url)?.execute(request).await.map_err(|error| failure(&url, &error))?;
        if !response.status().is_redirection() {
            return Ok(response);
        }
        let target = response.headers().get(LOCATION).and_then(|value| url.join(value.to_str().ok()?).ok());
        let target = target.as_ref().map_or("nowhere".into(), without_query);
        let problem = format!("{} redirects to {target}, and redirects are not followed", without_query(&url));
        Err(Error::other(problem, "If that is its address, use it. If it is a sign-in page, a proxy is in the way."))
    }
}

/// The `error` in the DPoP challenge of a 401.
pub fn dpop_error(response: &Response) -> Option<String> {
    let challenge = Challenge::of_scheme(response.headers(), "DPoP")?;
    challenge.get("error").filter(|_| response.status() == StatusCode::UNAUTHORIZED).map(str::to_owned)
}

pub fn built(request: reqwest::Result<Request>) -> Result<Request> {
    request.map_err(|error| Error::other(format!("the request cannot be sent: {}", cause(&error)), ""))
}

pub async fn read_body(response: Response, limit: usize) -> Result<Vec<u8>> {
    let url = response.url().clone();
    let body = net::read_within(response, limit).await.map_err(|error| failure(&url, &error))?;
    let body = body.ok_or_else(|| too_large(&url, limit))?;
    Ok(without_bom(&body).to_vec())
}

pub fn too_large(url: &Url, limit: usize) -> Error {
    Error::other(format!("{} sent more than the limit of {} KiB", without_query(url), limit / 1024), "")
}

/// Why a server says that it refuses, after a colon, or nothing.
pub async fn complaint(response: Response) -> String {
    let challenge = Challenge::of_either(response.headers());
    let body = read_body(response, MAX_DOCUMENT).await.unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let said = reason_in(&body).or_else(|| challenge.as_ref()?.get("error_description"));
    said.map(|said| format!(": {}", text::line(said))).unwrap_or_default()
}

pub fn failure(url: &Url, error: &reqwest::Error) -> Error {
    let (origin, cause) = (origin(url), cause(error));
    if !error.is_connect() {
        let what = if error.is_timeout() { "did not answer in time" } else { "broke off the connection" };
        return Error::new(
            Kind::Broken,
            format!("{origin} {what} ({cause})"),
            "The request may have been carried out.",
        );
    }
    let tls = |what: &str, advice| Error::new(Kind::Tls, format!("{origin} {what} ({cause})"), advice);
    // rustls's error reaches us only as text.
    let says = |words: &[&str]| words.iter().any(|word| cause.to_ascii_lowercase().contains(word));
    if says(&["not valid for name", "notvalidforname"]) {
        tls("has a certificate for another name", "Use that name, or have the certificate issued for this one too.")
    } else if says(&["certificate"]) && says(&["expired", "not valid yet", "notvalidyet"]) {
        tls("has a certificate that is not valid now", "Renew the certificate, or correct this computer's clock.")
    } else if says(&["certificate"]) {
        let advice = "The server must send its whole chain. For a private authority, give --extra-ca-file.";
        tls("has a certificate that is not trusted", advice)
    } else if says(&["corrupt message", "fatal alert", "handshake", "peer is incompatible"]) {
        tls("did not complete a TLS handshake", "If that port serves plain http, put a proxy with TLS in front of it.")
    } else {
        let advice = "Check the address, and that the server is running.";
        Error::new(Kind::Unreachable, format!("{origin} cannot be reached ({cause})"), advice)
    }
}

fn cause(error: &reqwest::Error) -> String {
    text::line(&net::root_cause(error))
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

pub fn without_query(url: &Url) -> String {
    text::line(&(origin(url) + url.path()))
}
