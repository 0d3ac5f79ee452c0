//! The one way to fetch a URL that a client chose.
//!
//! Such a URL may point anywhere, so the address is checked where the connection is made: the
//! resolver hands the HTTP client only addresses that passed, and nothing looks the name up again.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Certificate, Client, ClientBuilder};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};
use url::{Host, Url};

use crate::message::{Argument, Message, Translatable};
use crate::net::{self, causes};
use crate::policy::address;
use crate::policy::text::without_bom;

pub const USER_AGENT: &str = concat!("valetkey/", env!("CARGO_PKG_VERSION"));
const MAX_BYTES: usize = 16 * 1024;
const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_AT_ONCE: usize = 32;

pub struct Fetcher {
    extra_roots: Vec<CertificateDer<'static>>,
    // Built at first use, because loading the system's roots is slow.
    public_only: OnceCell<Client>,
    with_loopback: OnceCell<Client>,
    fetches: Semaphore,
    lookups: Arc<Semaphore>,
}

#[derive(Debug)]
pub struct Document {
    pub body: Vec<u8>,
    /// From `Cache-Control`. Zero for `no-store` and `no-cache`.
    pub max_age: Option<Duration>,
}

/// Its text may be shown to the client, so it never tells what a name resolved to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.message())]
pub enum FetchError {
    Url(Message),
    Address,
    Lookup,
    Tls(String),
    Connection(String),
    Redirect(u16),
    Status {
        status: u16,
        content_type: String,
    },
    TooLarge,
    TooSlow,
    /// Our fault, not the client's.
    Busy,
    /// Our fault, not the client's.
    Setup(String),
}

impl FetchError {
    pub fn message(&self) -> Message {
        match self {
            Self::Url(fault) => fault.clone(),
            Self::Address => t!("the host is not at a public address"),
            Self::Lookup => t!("the host's name could not be resolved"),
            Self::Tls(cause) => t!("TLS failed: {cause}", cause),
            Self::Connection(cause) => t!("the connection failed: {cause}", cause),
            Self::Redirect(status) => {
                t!("the host answered with a redirect (status {status}), and redirects are not followed", status)
            }
            Self::Status { status, content_type } => t!(
                "the host answered with status {status} and content type {content_type}, not with the document",
                status,
                content_type
            ),
            Self::TooLarge => t!("the document is over the size limit of {max} KiB", max = MAX_BYTES / 1024),
            Self::TooSlow => {
                t!("the document did not arrive within the time limit of {seconds} s", seconds = MAX_TIME.as_secs())
            }
            Self::Busy => t!("{max} other documents are being fetched; try again shortly", max = MAX_AT_ONCE),
            Self::Setup(cause) => t!("the HTTPS client could not be set up: {cause}", cause),
        }
    }
}

impl Translatable for FetchError {
    fn to_argument(&self) -> Argument {
        Argument::Message(self.message())
    }
}

impl Fetcher {
    /// `extra_roots_pem` is trusted besides the system's roots.
    pub fn new(extra_roots_pem: Option<&[u8]>) -> anyhow::Result<Self> {
        Ok(Self {
            extra_roots: extra_roots_pem.map(read_roots).transpose()?.unwrap_or_default(),
            public_only: OnceCell::new(),
            with_loopback: OnceCell::new(),
            fetches: Semaphore::new(MAX_AT_ONCE),
            lookups: Arc::new(Semaphore::new(MAX_AT_ONCE)),
        })
    }

    /// Fetches over https from a public address, or from loopback if that is allowed.
    pub async fn get(&self, url: &str, allow_loopback: bool) -> Result<Document, FetchError> {
        let url = checked_url(url, allow_loopback)?;
        let deadline = Instant::now() + MAX_TIME;
        let Ok(Ok(_permit)) = timeout_at(deadline, self.fetches.acquire()).await else {
            return Err(FetchError::Busy);
        };
        let fetch = async { download(self.client(allow_loopback).await?, url).await };
        timeout_at(deadline, fetch).await.unwrap_or(Err(FetchError::TooSlow))
    }

    /// For a request other than a plain GET to `url`, which must be https at a public address.
    pub async fn public_client(&self, url: &str) -> Result<&Client, FetchError> {
        checked_url(url, false)?;
        self.client(false).await
    }

    pub fn extra_roots(&self) -> &[CertificateDer<'static>] {
        &self.extra_roots
    }

    /// For addresses that an admin configured, which may be private. The caller sets its own limits.
    pub fn trusted_client(&self) -> ClientBuilder {
        Client::builder()
            .user_agent(USER_AGENT)
            .tls_certs_merge(for_reqwest(&self.extra_roots))
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
    }

    async fn client(&self, allow_loopback: bool) -> Result<&Client, FetchError> {
        let cell = if allow_loopback { &self.with_loopback } else { &self.public_only };
        cell.get_or_try_init(|| async {
            let resolver = GuardedResolver { allow_loopback, lookups: Arc::clone(&self.lookups) };
            let builder = self
                .trusted_client()
                .https_only(true)
                .dns_resolver(resolver)
                // Strangers choose the hosts, so idle connections would have no bound.
                .pool_max_idle_per_host(0);
            match spawn_blocking(|| builder.build()).await {
                Ok(built) => built.map_err(|error| FetchError::Setup(root_cause(&error))),
                Err(error) => Err(FetchError::Setup(error.to_string())),
            }
        })
        .await
    }
}

pub fn read_roots(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(pem)).collect();
    let roots = roots.context("the extra root certificates are not valid PEM")?;
    ensure!(!roots.is_empty(), "the extra root certificates hold no PEM block that starts with BEGIN CERTIFICATE");
    // Only building a client parses them. With these roots alone, that is quick.
    Client::builder()
        .no_proxy()
        .tls_certs_only(for_reqwest(&roots))
        .build()
        .context("an extra root certificate is not a valid X.509 certificate")?;
    Ok(roots)
}

pub fn for_reqwest(roots: &[CertificateDer<'_>]) -> Vec<Certificate> {
    roots.iter().filter_map(|root| Certificate::from_der(root).ok()).collect()
}

fn checked_url(text: &str, allow_loopback: bool) -> Result<Url, FetchError> {
    let url = Url::parse(text).map_err(|_| FetchError::Url(t!("the URL is not a valid absolute URL")))?;
    if url.scheme() != "https" {
        return Err(FetchError::Url(t!("the URL must start with https://")));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(FetchError::Url(t!("the URL must not hold a user name or password")));
    }
    // An IP literal never reaches the resolver.
    let literal = match url.host() {
        Some(Host::Ipv4(ip)) => Some(IpAddr::from(ip)),
        Some(Host::Ipv6(ip)) => Some(IpAddr::from(ip)),
        Some(Host::Domain(_)) | None => None,
    };
    if literal.is_some_and(|ip| !is_allowed(ip, allow_loopback)) {
        return Err(FetchError::Address);
    }
    Ok(url)
}

fn is_allowed(ip: IpAddr, allow_loopback: bool) -> bool {
    address::is_public(ip) || allow_loopback && ip.is_loopback()
}

struct GuardedResolver {
    allow_loopback: bool,
    lookups: Arc<Semaphore>,
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (allow_loopback, lookups) = (self.allow_loopback, Arc::clone(&self.lookups));
        Box::pin(async move {
            // A lookup cannot be cancelled, so it keeps its permit after its fetch has given up.
            let permit = lookups.acquire_owned().await?;
            let found = spawn_blocking(move || {
                let _permit = permit;
                (name.as_str(), 0).to_socket_addrs()
            });
            let allowed: Vec<SocketAddr> = found
                .await?
                .map_err(|_| FetchError::Lookup)?
                .filter(|address| is_allowed(address.ip(), allow_loopback))
                .collect();
            if allowed.is_empty() {
                return Err(FetchError::Address.into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

async fn download(client: &Client, url: Url) -> Result<Document, FetchError> {
    let response = client.get(url).header(ACCEPT, "application/json").send().await?;
    let status = response.status();
    let content_type = content_type(response.headers());
    let unexpected = |content_type| FetchError::Status { status: status.as_u16(), content_type };
    if status.is_redirection() {
        return Err(FetchError::Redirect(status.as_u16()));
    }
    if status != StatusCode::OK {
        return Err(unexpected(content_type));
    }
    let max_age = max_age(response.headers());
    let body = net::read_up_to(&mut reqwest::Body::from(response), MAX_BYTES).await?;
    // Bot protection answers 200 with a page. The type alone is not proof: hosts mislabel JSON.
    if content_type == "text/html" && body.trim_ascii_start().starts_with(b"<") {
        return Err(unexpected(content_type));
    }
    if body.len() > MAX_BYTES {
        return Err(FetchError::TooLarge);
    }
    Ok(Document { body, max_age })
}

/// The media type, cut down to what is safe to repeat in a message.
fn content_type(headers: &HeaderMap) -> String {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "/+-.".contains(*c);
    let media_type: String = value.unwrap_or("none").chars().take_while(is_plain).take(64).collect();
    media_type.to_ascii_lowercase()
}

/// The strictest directive wins, and one that cannot be read means stale (RFC 9111 section 4.2.1).
fn max_age(headers: &HeaderMap) -> Option<Duration> {
    let values = headers.get_all(CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    values
        .flat_map(|value| value.split(','))
        .filter_map(|directive| {
            let (name, argument) = directive.split_once('=').unwrap_or((directive, ""));
            match name.trim().to_ascii_lowercase().as_str() {
                "no-store" | "no-cache" => Some(0),
                "max-age" => Some(argument.trim().trim_matches('"').parse().unwrap_or(0)),
                _ => None,
            }
        })
        .min()
        // Capped as RFC 9111 section 1.2.2 allows, so that adding it to a time cannot overflow.
        .map(|seconds: u64| Duration::from_secs(seconds.min(1 << 31)))
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        if let Some(ours) = causes(&error).find_map(|cause| cause.downcast_ref::<Self>()) {
            return ours.clone();
        }
        // rustls reports a failed handshake as invalid data.
        let is_tls = error.is_connect()
            && causes(&error)
                .filter_map(|cause| cause.downcast_ref::<io::Error>())
                .any(|cause| cause.kind() == io::ErrorKind::InvalidData);
        if is_tls { Self::Tls(root_cause(&error)) } else { Self::Connection(root_cause(&error)) }
    }
}

/// It may quote the names in a stranger's certificate, so it is kept short and on one line.
fn root_cause(error: &reqwest::Error) -> String {
    net::root_cause(error).chars().filter(|c| !c.is_control()).take(200).collect()
}

#[cfg(test)]
mod tests;
