//! Requests to an upstream's URL, with its own credential and a user's.

mod connector;
mod gzip;
mod pool;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use http_body_util::BodyExt;
use reqwest::Client;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use url::{Position, Url};

use self::connector::{CONNECT_TIMEOUT, Connector};
use self::pool::{IDLE_TIMEOUT, Pool};
use super::Answer;
use super::failure::Failure;
use crate::error::{Error, Result};
use crate::fetch::{self, Fetcher};
use crate::http::challenge::Challenge;
use crate::mcp::headers::SESSION;
use crate::mcp::transport::{Outgoing, Request, SendState};
use crate::mcp::{ACCEPTED, JSON, session};
use crate::net;
use crate::policy::text;

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REFUSAL: usize = 4096;
/// It is cut short only once its secrets are masked, so that none survives in part.
const MAX_LOCATION: usize = 20_000;

pub struct HttpClients {
    pub(super) fetcher: Arc<Fetcher>,
    connectors: ByScheme<Connector>,
    clients: ByScheme<Client>,
}

/// Each is built at first use, because loading the system's roots is slow and plain HTTP needs none.
struct ByScheme<T> {
    plain: OnceCell<T>,
    secure: OnceCell<T>,
}

/// Its clones share their connections.
#[derive(Clone)]
pub struct Endpoint {
    target: Arc<Target>,
    account: Option<Arc<dyn Account>>,
}

struct Target {
    pool: Arc<Pool>,
    url: Url,
    /// With the query.
    path: Uri,
    /// What every request carries, such as the upstream's own credential.
    headers: HeaderMap,
}

/// One user's own credential at the upstream.
pub trait Account: Send + Sync {
    /// What a request carries. After a 401, `refused` has what the last one carried, and these are renewed if they can be.
    fn headers(&self, refused: Option<HeaderMap>) -> BoxFuture<'static, Result<HeaderMap, Failure>>;

    /// What it means that the server has turned the account away with this status.
    fn refusal(&self, status: StatusCode) -> Failure;
}

impl HttpClients {
    pub fn new(fetcher: Arc<Fetcher>) -> Self {
        Self { fetcher, connectors: ByScheme::new(), clients: ByScheme::new() }
    }

    /// Every request carries `headers`.
    pub async fn to(&self, url: Url, mut headers: HeaderMap) -> Result<Endpoint> {
        let is_secure = url.scheme() == "https";
        let build = || {
            let extra_roots = is_secure.then(|| self.fetcher.extra_roots().to_vec());
            move || Ok(Connector::new(extra_roots)?)
        };
        let connector = self.connectors.get(is_secure, build).await?;
        let unusable = || Error::Unavailable(anyhow::anyhow!("the upstream's URL cannot be sent in a request"));
        let origin = url.origin().ascii_serialization().parse().map_err(|_| unusable())?;
        let host = HeaderValue::from_str(&url[Position::BeforeHost..Position::AfterPort]).map_err(|_| unusable())?;
        headers.entry(HOST).or_insert(host);
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let path = path_of(&url).ok_or_else(unusable)?;
        Ok(Endpoint {
            target: Arc::new(Target { pool: Pool::new(connector, origin), url, path, headers }),
            account: None,
        })
    }

    /// For what is no MCP message, at an address that may be private.
    pub(super) async fn trusting(&self, url: &str) -> Result<Client> {
        let is_secure = url.starts_with("https:");
        let build = || {
            let builder = self.fetcher.trusted_client();
            let builder = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT);
            move || Ok(if is_secure { builder } else { builder.tls_certs_only([]) }.build()?)
        };
        self.clients.get(is_secure, build).await
    }
}

impl<T: Clone + Send + 'static> ByScheme<T> {
    fn new() -> Self {
        Self { plain: OnceCell::new(), secure: OnceCell::new() }
    }

    /// `prepare` gives the work that may block.
    async fn get<Build>(&self, is_secure: bool, prepare: impl FnOnce() -> Build) -> Result<T>
    where
        Build: FnOnce() -> anyhow::Result<T> + Send + 'static,
    {
        let cell = if is_secure { &self.secure } else { &self.plain };
        cell.get_or_try_init(|| async { spawn_blocking(prepare()).await? }).await.cloned().map_err(Error::Unavailable)
    }
}

fn path_of(url: &Url) -> Option<Uri> {
    url[Position::BeforePath..Position::AfterQuery].parse().ok()
}

impl Endpoint {
    /// Requests also carry the headers of the account.
    pub fn as_account(&self, account: Option<Arc<dyn Account>>) -> Self {
        Self { target: Arc::clone(&self.target), account }
    }

    /// Another address of the same server. Its credentials go nowhere else.
    pub(super) fn beside(&self, address: &str) -> Result<Self, Failure> {
        let Target { pool, url: own, headers, .. } = &*self.target;
        let url = own.join(address).ok().filter(|url| url.origin() == own.origin());
        let url = url.ok_or_else(|| Failure::Unreadable("wants its messages sent to another origin".into()))?;
        let path = path_of(&url).ok_or_else(|| Failure::Unreadable("names no usable address for messages".into()))?;
        let target = Target { pool: Arc::clone(pool), url, path, headers: headers.clone() };
        Ok(Self { target: Arc::new(target), account: self.account.clone() })
    }

    /// The status of a request that does nothing.
    pub async fn ping(&self) -> Result<StatusCode, Failure> {
        let response = self.send_ping().await?;
        refuse_redirect(response.status(), response.headers())?;
        Ok(response.status())
    }

    pub(super) async fn challenge(&self) -> Result<Option<Challenge>, Failure> {
        Ok(Challenge::of(self.send_ping().await?.headers()))
    }

    async fn send_ping(&self) -> Result<Answer, Failure> {
        let headers = [(ACCEPT, ACCEPTED), (CONTENT_TYPE, JSON)].map(|(name, it)| (name, HeaderValue::from_static(it)));
        let body = Some(Outgoing::new(PING.into(), SendState::default()));
        let request = Request { method: Method::POST, headers: HeaderMap::from_iter(headers), body };
        tokio::time::timeout(PING_TIMEOUT, self.exchange(request, None)).await.unwrap_or(Err(Failure::Slow))
    }

    pub(super) async fn send(&self, request: Request) -> Result<Answer, Failure> {
        match &self.account {
            Some(account) => Box::pin(self.send_as(&**account, request)).await,
            None => self.send_with(request, None).await,
        }
    }

    /// A 401 means that nothing was done, so the request is repeated once with a renewed token.
    async fn send_as(&self, account: &dyn Account, request: Request) -> Result<Answer, Failure> {
        let mut refused = None;
        loop {
            let is_renewed = refused.is_some();
            let own = account.headers(refused).await?;
            match self.send_with(request.clone(), Some(&own)).await {
                Err(Failure::Refused(StatusCode::UNAUTHORIZED)) if !is_renewed => {
                    request.body.iter().for_each(Outgoing::put_back);
                    refused = Some(own);
                }
                Err(Failure::Refused(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))) => {
                    return Err(account.refusal(status));
                }
                answer => return answer,
            }
        }
    }

    /// What is about valetkey, not about the message, is a failure.
    async fn send_with(&self, request: Request, own: Option<&HeaderMap>) -> Result<Answer, Failure> {
        let session_id = request.headers.get(&SESSION).cloned();
        let response = self.exchange(request, own).await?;
        let (status, headers) = (response.status(), response.headers());
        refuse_redirect(status, headers)?;
        // Older releases of the Rust SDK give this status for a session that they do not know.
        if let Some(id) = session_id.filter(|_| status == StatusCode::UNAUTHORIZED) {
            let mut body = gzip::decoded(response).unwrap_or_default().into_body();
            let said = net::read_up_to(&mut body, MAX_REFUSAL).await.unwrap_or_default();
            if !session::has_ended(status, &said, id.as_bytes()) {
                return Err(Failure::Refused(status));
            }
            let mut ended = Answer::default();
            *ended.status_mut() = StatusCode::NOT_FOUND;
            return Ok(ended);
        }
        if matches!(status.as_u16(), 401 | 403 | 407 | 421) {
            return Err(Failure::Refused(status));
        }
        if status.is_informational() {
            return Err(Failure::Unreadable("switched to another protocol".into()));
        }
        gzip::decoded(response)
    }

    async fn exchange(
        &self,
        Request { method, mut headers, body }: Request,
        own: Option<&HeaderMap>,
    ) -> Result<Answer, Failure> {
        let Target { pool, path, headers: always, .. } = &*self.target;
        headers.entry(USER_AGENT).or_insert(const { HeaderValue::from_static(fetch::USER_AGENT) });
        for (name, value) in always.iter().chain(own.into_iter().flatten()) {
            headers.insert(name, value.clone());
        }
        let mut request = http::Request::default();
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, path.clone(), headers);
        Ok(pool.send(request, body).await?.map(BodyExt::boxed))
    }
}

fn refuse_redirect(status: StatusCode, headers: &HeaderMap) -> Result<(), Failure> {
    if !status.is_redirection() {
        return Ok(());
    }
    let location = headers.get(LOCATION).and_then(|value| value.to_str().ok()?.split('?').next());
    Err(Failure::Redirect { status, location: text::excerpt(location.unwrap_or_default(), MAX_LOCATION) })
}
