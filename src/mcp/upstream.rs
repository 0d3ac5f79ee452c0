//! Reaching a server behind the gateway.

use std::error::Error as _;
use std::time::Duration;

use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, LOCATION};
use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::{Client, Response};
use tokio::sync::OnceCell;

use super::{SESSION_HEADER, session};
use crate::policy::text;
use crate::service::config::Resource;
use crate::service::{Error, Result, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Uvicorn and Node close an idle connection after five seconds, and a call that meets the closing is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REFUSAL: usize = 4096;
/// For a message that has to be read whole, such as a page of tools.
pub const MAX_PARSED: usize = 16 * 1024 * 1024;

/// Built at first use, because loading the system's roots is slow and plain HTTP needs none.
#[derive(Default)]
pub struct Connections {
    plain: OnceCell<Client>,
    secure: OnceCell<Client>,
}

pub struct Upstream {
    client: Client,
    url: String,
    /// What every request carries, such as the upstream's own credential.
    headers: HeaderMap,
}

/// Completes "The upstream ...". A caller may read it, so it never holds an address.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// No connection was made, so nothing was sent.
    #[error("cannot be reached")]
    Unreachable { cause: String, timed_out: bool },
    #[error("broke off the connection")]
    Broken { cause: String },
    #[error("did not answer in time")]
    Slow,
    #[error("answered with a redirect, which is not followed")]
    Redirect { status: StatusCode, location: String },
    #[error("refused valetkey itself (status {}); check the credential that is stored for it", .0.as_u16())]
    Refused(StatusCode),
    #[error("sent a message that is larger than the limit of {} MiB", MAX_PARSED >> 20)]
    TooLarge,
    #[error("{0}")]
    Unreadable(String),
}

impl Connections {
    pub async fn to(&self, service: &Service, resource: &Resource) -> Result<Upstream> {
        let (url, mut headers) = service.upstream_target(resource)?;
        let is_secure = url.starts_with("https:");
        let build = async || {
            let builder = service.fetcher().trusted_client();
            let builder = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT);
            let builder = if is_secure { builder } else { builder.tls_certs_only([]) };
            anyhow::Ok(tokio::task::spawn_blocking(|| builder.build()).await??)
        };
        let cell = if is_secure { &self.secure } else { &self.plain };
        let client = cell.get_or_try_init(build).await.map_err(Error::Unavailable)?.clone();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Ok(Upstream { client, url, headers })
    }
}

impl Upstream {
    /// Returns when the answer's headers have come. What is about valetkey, not about the message, is a failure.
    pub async fn send(
        &self,
        method: http::Method,
        mut headers: HeaderMap,
        body: Option<reqwest::Body>,
    ) -> Result<Response, Failure> {
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        let session_id = headers.get(SESSION_HEADER).cloned();
        let mut request = self.client.request(method, &self.url).build()?;
        (*request.headers_mut(), *request.body_mut()) = (headers, body);
        let mut response = self.client.execute(request).await?;
        let (status, headers) = (response.status(), response.headers());
        if status.is_redirection() {
            let location = headers.get(LOCATION).and_then(|value| value.to_str().ok()?.split('?').next());
            return Err(Failure::Redirect { status, location: text::excerpt(location.unwrap_or_default(), 200) });
        }
        // Older releases of the Rust SDK give this status for a session that they do not know.
        if let Some(id) = session_id.filter(|_| status == StatusCode::UNAUTHORIZED) {
            let said = read_up_to(&mut response, MAX_REFUSAL).await.unwrap_or_default();
            if !session::has_ended(status, &said, id.as_bytes()) {
                return Err(Failure::Refused(status));
            }
            let mut ended = http::Response::new("");
            *ended.status_mut() = StatusCode::NOT_FOUND;
            return Ok(ended.into());
        }
        if matches!(status.as_u16(), 401 | 403 | 407 | 421) {
            return Err(Failure::Refused(status));
        }
        if status.is_informational() {
            return Err(Failure::Unreadable("switched to another protocol".into()));
        }
        // The client has decoded gzip, and taken the header off.
        if headers.get_all(CONTENT_ENCODING).iter().any(|value| !value.as_bytes().eq_ignore_ascii_case(b"identity")) {
            return Err(Failure::Unreadable("compressed its answer in a way other than gzip".into()));
        }
        Ok(response)
    }
}

impl Failure {
    pub fn not_mcp(status: StatusCode) -> Self {
        Self::Unreadable(format!("answered with status {} and no MCP message", status.as_u16()))
    }

    /// Whether the request was certainly not carried out. Of the redirects, only two ask for the same request again.
    pub fn precedes_work(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Refused(_) => true,
            Self::Redirect { status, .. } => matches!(status.as_u16(), 307 | 308),
            _ => false,
        }
    }

    /// With what only an admin may see.
    pub fn in_full(&self) -> String {
        match self {
            Self::Unreachable { cause, .. } | Self::Broken { cause } => format!("{self}: {cause}"),
            Self::Redirect { location, .. } => format!("{self}; if {location:?} is its URL, use that"),
            _ => self.to_string(),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        // The outermost error quotes the URL, whose query may hold a secret.
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let cause = text::excerpt(&root.map(ToString::to_string).unwrap_or_default(), 200);
        if error.is_connect() {
            Self::Unreachable { cause, timed_out: error.is_timeout() }
        } else {
            Self::Broken { cause }
        }
    }
}

/// Reads a body until it ends or has passed `limit`. If the result is longer than that, there may be more.
pub async fn read_up_to(response: &mut Response, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
