//! Reads what a server sends, and takes a stream up again where it broke off.

use std::time::Duration;

use reqwest::{Method, Response, StatusCode};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::incoming::{Bookmark, Incoming, is_stream};
use super::link::Session;
use super::{Inbox, Link};
use crate::mcp::LAST_EVENT_HEADER;
use crate::mcp::object::Object;
use crate::policy::scope::Scope;
use crate::remote::challenge::Challenge;
use crate::remote::http::{MAX_DOCUMENT, reason_in};
use crate::remote::{Error, Kind, Result, read_body, text};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// How often in a row a resumed stream may bring nothing new.
const MAX_FRUITLESS: u32 = 3;

/// Pauses between attempts to open a stream, which grow until one lasts.
pub(super) struct Backoff {
    pause: Duration,
    attempted: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { pause: FIRST_PAUSE, attempted: Instant::now() }
    }

    pub async fn wait(&mut self) {
        if self.attempted.elapsed() > self.pause {
            self.pause = FIRST_PAUSE;
        }
        sleep(self.pause).await;
        *self = Self { pause: LONGEST_PAUSE.min(self.pause * 2), attempted: Instant::now() };
    }
}

impl Link {
    /// The request itself is never repeated, since it may have been carried out.
    pub(super) async fn await_answer(
        &self,
        response: Response,
        id: &Value,
        session: &Session,
        inbox: &Inbox,
    ) -> Result<Object> {
        let mut answer = if response.status().is_success() || is_stream(&response) {
            self.follow(response, id, session, inbox).await?
        } else {
            self.refusal(response).await?
        };
        answer.set("jsonrpc", "2.0");
        answer.set("id", id);
        Ok(answer)
    }

    async fn follow(&self, response: Response, id: &Value, session: &Session, inbox: &Inbox) -> Result<Object> {
        let (mut next, mut bookmark, mut fruitless) = (Ok(response), Bookmark::default(), 0);
        loop {
            let before = bookmark.event_id.clone();
            let error = match async { self.read(next?, Some(id), &mut bookmark, inbox).await }.await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            fruitless = if bookmark.event_id == before { fruitless + 1 } else { 0 };
            if !error.is_passing() || bookmark.event_id.is_none() || !session.is_ready || fruitless > MAX_FRUITLESS {
                return Err(error.advising("The request may have been carried out."));
            }
            sleep(bookmark.retry.unwrap_or(FIRST_PAUSE).min(LONGEST_PAUSE)).await;
            next = match self.get(session, &bookmark).await {
                Ok(response) if !response.status().is_success() => Err(error),
                resumed => resumed,
            };
        }
    }

    /// Until the answer to `id` comes. An answer to anything else is dropped, so that no request gets two.
    async fn read(
        &self,
        response: Response,
        id: Option<&Value>,
        bookmark: &mut Bookmark,
        inbox: &Inbox,
    ) -> Result<Object> {
        let mut incoming = Incoming::of(response);
        while let Some(message) = incoming.next(bookmark).await? {
            if message.has("method") {
                drop(inbox.send(message).await);
            } else if id.is_some_and(|id| answers(&message, id)) {
                return Ok(message);
            }
        }
        Err(Error::new(Kind::Broken, format!("{} ended its answer with no MCP result", self.remote.resource()), ""))
    }

    /// A JSON-RPC error is the client's to read, whatever its status. Authorization is ours.
    async fn refusal(&self, response: Response) -> Result<Object> {
        let (status, resource) = (response.status(), self.remote.resource());
        let challenge = Challenge::of(response.headers());
        if let Some(challenge) = challenge.filter(|challenge| challenge.get("error") == Some("insufficient_scope")) {
            if self.remote.bearer.read_only.get().is_some() {
                return Err(Error::new(Kind::Credential, "this is not allowed with --read-only", "Do not retry."));
            }
            // A person may paste the advice into a shell.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || " _.:/-".contains(c);
            let scope = challenge.get("scope").filter(|scope| scope.chars().all(is_plain));
            let scope = Scope::parse(scope.unwrap_or("create"));
            let advice = format!("To allow it, run `valetkey login {resource} --scope '{scope}'` in a terminal.");
            return Err(Error::new(Kind::Credential, format!("this needs the scope \"{scope}\""), advice));
        }
        let body = read_body(response, MAX_DOCUMENT).await.unwrap_or_default();
        let said: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_json_rpc = said["error"]["code"].is_i64() && said["error"]["message"].is_string();
        Object::parse(&body).filter(|_| is_json_rpc).ok_or_else(|| {
            let reason = reason_in(&said).map(|reason| format!(": {}", text::line(reason))).unwrap_or_default();
            let kind = if status.is_server_error() { Kind::Outage } else { Kind::Other };
            Error::new(kind, format!("{resource} answers {status}{reason}"), "")
        })
    }

    /// Keeps open the stream on which a 2025 server speaks of its own accord, in this session and in later ones.
    pub(super) async fn listen(&self, inbox: &Inbox) {
        let mut sessions = self.session.subscribe();
        loop {
            let session = sessions.borrow_and_update().clone();
            let listening = async {
                if session.is_ready {
                    self.listen_in(&session, inbox).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                _ = sessions.changed() => {}
                () = listening => {}
            }
        }
    }

    async fn listen_in(&self, session: &Session, inbox: &Inbox) {
        let (mut bookmark, mut backoff) = (Bookmark::default(), Backoff::new());
        loop {
            match self.get(session, &bookmark).await {
                Ok(response) if response.status() == StatusCode::METHOD_NOT_ALLOWED => return,
                Ok(response) if response.status().is_success() => {
                    drop(self.read(response, None, &mut bookmark, inbox).await);
                }
                // It may no longer have that event.
                Ok(response) if response.status().is_client_error() => bookmark.event_id = None,
                Ok(_) | Err(_) => {}
            }
            backoff.wait().await;
        }
    }

    async fn get(&self, session: &Session, bookmark: &Bookmark) -> Result<Response> {
        let request = self.request(Method::GET, session).await?;
        self.remote
            .send(bookmark.event_id.iter().fold(request, |request, id| request.header(LAST_EVENT_HEADER, id)))
            .await
    }
}

/// An error with no id is about the request that it came back to.
fn answers(message: &Object, id: &Value) -> bool {
    let is_error = message.get::<Object>("error").is_some();
    message.get::<Value>("id").map_or(is_error, |about| about == *id && (is_error || message.raw("result").is_some()))
}
