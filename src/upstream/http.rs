//! Requests to an upstream's URL, with its own credential and a user's.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, LOCATION};
use http::{HeaderMap, HeaderValue, StatusCode};
use reqwest::Client;
use serde_json::json;
use tokio::sync::OnceCell;
use url::Url;

use super::Answer;
use super::failure::Failure;
use crate::error::{Error, Result};
use crate::fetch::Fetcher;
use crate::http::challenge::Challenge;
use crate::mcp::transport::{Outgoing, Request, answer_of};
use crate::mcp::{ACCEPTED, SESSION_HEADER, session};
use crate::net;
use crate::policy::text;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Uvicorn and Node close an idle connection after five seconds, and a call that meets the closing is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_REFUSAL: usize = 4096;
/// It is cut short only once its secrets are masked, so that none survives in part.
const MAX_LOCATION: usize = 20_000;

/// Built at first use, because loading the system's roots is slow and plain HTTP needs none.
pub struct HttpClients {
    pub(super) fetcher: Arc<Fetcher>,
    plain: OnceCell<Client>,
    secure: OnceCell<Client>,
}

#[derive(Clone)]
pub struct Endpoint {
    client: Client,
    url: Url,
    /// What every request carries, such as the upstream's own credential.
    headers: HeaderMap,
    account: Option<Arc<dyn Account>>,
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
        Self { fetcher, plain: OnceCell::new(), secure: OnceCell::new() }
    }

    /// Every request carries `headers`, and those of the account.
    pub async fn to(&self, url: Url, mut headers: HeaderMap, account: Option<Arc<dyn Account>>) -> Result<Endpoint> {
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        Ok(Endpoint { client: self.trusting(url.as_str()).await?, url, headers, account })
    }

    /// For an address that may be private.
    pub(super) async fn trusting(&self, url: &str) -> Result<Client> {
        let is_secure = url.starts_with("https:");
        let build = async || {
            let builder = self.fetcher.trusted_client();
            let builder = builder.connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(IDLE_TIMEOUT);
            let builder = if is_secure { builder } else { builder.tls_certs_only([]) };
            anyhow::Ok(tokio::task::spawn_blocking(|| builder.build()).await??)
        };
        let cell = if is_secure { &self.secure } else { &self.plain };
        Ok(cell.get_or_try_init(build).await.map_err(Error::Unavailable)?.clone())
    }
}

impl Endpoint {
    /// Another address of the same server. Its credentials go nowhere else.
    pub(super) fn beside(&self, address: &str) -> Result<Self, Failure> {
        let url = self.url.join(address).ok().filter(|url| url.origin() == self.url.origin());
        let url = url.ok_or_else(|| Failure::Unreadable("wants its messages sent to another origin".into()))?;
        Ok(Self { url, ..self.clone() })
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

    async fn send_ping(&self) -> reqwest::Result<reqwest::Response> {
        let request = self.client.post(self.url.clone()).headers(self.headers.clone()).header(ACCEPT, ACCEPTED);
        request.json(&json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" })).timeout(2 * CONNECT_TIMEOUT).send().await
    }

    /// A 401 means that nothing was done, so the request is repeated once with a renewed token.
    pub(super) async fn send(&self, request: Request) -> Result<Answer, Failure> {
        let Some(account) = &self.account else {
            return self.send_with(request, &HeaderMap::new()).await;
        };
        let mut refused = None;
        loop {
            let is_renewed = refused.is_some();
            let own = account.headers(refused).await?;
            match Box::pin(self.send_with(request.clone(), &own)).await {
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
    async fn send_with(
        &self,
        Request { method, mut headers, body }: Request,
        own: &HeaderMap,
    ) -> Result<Answer, Failure> {
        let body = body.map(|body| {
            headers.insert(CONTENT_LENGTH, body.size().into());
            // The connection asks for a body only once it is made, and keeps no copy of one that it has written.
            let bytes = async { body.take().ok_or_else(|| io::Error::other("the request was withdrawn")) };
            reqwest::Body::wrap_stream(futures_util::stream::once(bytes))
        });
        for (name, value) in self.headers.iter().chain(own) {
            headers.insert(name, value.clone());
        }
        let session_id = headers.get(SESSION_HEADER).cloned();
        let mut request = reqwest::Request::new(method, self.url.clone());
        (*request.headers_mut(), *request.body_mut()) = (headers, body);
        let mut response = answer_of(self.client.execute(request).await?, Failure::from);
        let (status, headers) = (response.status(), response.headers());
        refuse_redirect(status, headers)?;
        // Older releases of the Rust SDK give this status for a session that they do not know.
        if let Some(id) = session_id.filter(|_| status == StatusCode::UNAUTHORIZED) {
            let said = net::read_up_to(response.body_mut(), MAX_REFUSAL).await.unwrap_or_default();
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
        // The client has decoded gzip, and taken the header off.
        if headers.get_all(CONTENT_ENCODING).iter().any(|value| !value.as_bytes().eq_ignore_ascii_case(b"identity")) {
            return Err(Failure::Unreadable("compressed its answer in a way other than gzip".into()));
        }
        Ok(response)
    }
}

fn refuse_redirect(status: StatusCode, headers: &HeaderMap) -> Result<(), Failure> {
    if !status.is_redirection() {
        return Ok(());
    }
    let location = headers.get(LOCATION).and_then(|value| value.to_str().ok()?.split('?').next());
    Err(Failure::Redirect { status, location: text::excerpt(location.unwrap_or_default(), MAX_LOCATION) })
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let cause = text::excerpt(&net::root_cause(&error), 200);
        if error.is_connect() {
            Self::Unreachable { cause, timed_out: error.is_timeout() }
        } else {
            Self::Broken { cause }
        }
    }
}
