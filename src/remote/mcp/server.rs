//! A protected server as the MCP client's transport: with this person's credential and limits, and faults in words.

use std::future::ready;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;
use tokio::sync::OnceCell;
use url::Url;

use super::{Limits, Link, MAX_MESSAGE};
use crate::http::challenge::Challenge;
use crate::mcp::CAPABILITIES_KEY;
use crate::mcp::Era;
use crate::mcp::bridge::channel::Channel;
use crate::mcp::bridge::{self, Bridge};
use crate::mcp::client::{Client, Fault, MAX_PAGES, Rules};
use crate::mcp::message::Message;
use crate::mcp::object::Object;
use crate::mcp::transport::{Answer, Outgoing, Request, Transport, answer_of};
use crate::policy::catalog::MAX_ACTIONS;
use crate::policy::scope::Scope;
use crate::remote::http::{failure, too_large};
use crate::remote::{Error, Kind, Remote, Result, text};

const RULES: Rules = Rules { max_message: MAX_MESSAGE, is_lenient: false };

pub struct ProtectedServer {
    remote: Arc<Remote>,
    limits: Arc<Limits>,
    url: OnceCell<Url>,
    /// Set once it is known whether the server and the local client are of different eras.
    translation: OnceCell<Option<Translation>>,
}

struct Translation {
    bridge: Arc<Bridge<Error>>,
    /// The bridge's own client.
    direct: Arc<Link>,
}

impl ProtectedServer {
    pub fn client(remote: Remote, limits: Limits) -> Arc<Link> {
        Self::link(Arc::new(remote), Arc::new(limits))
    }

    fn link(remote: Arc<Remote>, limits: Arc<Limits>) -> Arc<Link> {
        Client::new(Self { remote, limits, url: OnceCell::new(), translation: OnceCell::new() }, RULES)
    }

    /// Ends the session, and lets a refresh finish.
    pub async fn close(link: &Link) {
        link.close().await;
        if let Some(Some(Translation { direct, .. })) = link.transport.translation.get() {
            direct.close().await;
        }
        link.transport.remote.settle().await;
    }

    pub(super) fn is_translating(&self) -> bool {
        matches!(self.translation.get(), Some(Some(_)))
    }

    pub(super) fn note_same_era(&self) {
        drop(self.translation.set(None));
    }

    /// Finds out whether the server speaks only the era that `request` is not in. If so, all further messages
    /// are translated. Returns whether they are.
    pub(super) async fn begin_translating(&self, request: &Message) -> bool {
        let own = request.era();
        let find_out = async || {
            let declared = request
                .params
                .get("capabilities")
                .or_else(|| request.params.get::<Object>("_meta")?.get(CAPABILITIES_KEY));
            let direct = Self::link(Arc::clone(&self.remote), Arc::clone(&self.limits));
            let client = Arc::clone(&direct);
            let dial = move || {
                ready(Ok(Channel::over(Arc::clone(&client), |link, fault| link.transport.explain(fault)))).boxed()
            };
            let bridge = Bridge::new(Box::new(dial), declared.unwrap_or_else(|| json!({})), None);
            let era = bridge.start(Era::Stateless).await?;
            if era == own {
                bridge.close();
            }
            Ok::<_, Error>((era != own).then_some(Translation { bridge, direct }))
        };
        self.translation.get_or_try_init(find_out).await.is_ok_and(Option::is_some)
    }

    pub(super) fn explain(&self, fault: Fault<Error>) -> Error {
        let resource = self.remote.resource();
        match fault {
            Fault::Transport(error) => error,
            Fault::Interrupted(fault) => self.explain(*fault).advising("The request may have been carried out."),
            Fault::Unsendable(cause) => Error::other(format!("the message cannot be sent: {cause}"), ""),
            Fault::Slow => Error::new(Kind::Broken, format!("{resource} did not answer in time"), ""),
            Fault::TooLarge => too_large(&self.remote.address.url, MAX_MESSAGE),
            Fault::NoAnswer(_) => {
                Error::new(Kind::Broken, format!("{resource} ended its answer with no MCP result"), "")
            }
            Fault::Status { status, reason } => {
                let reason = reason.map(|reason| format!(": {}", text::line(&reason))).unwrap_or_default();
                let kind = if status.is_server_error() { Kind::Outage } else { Kind::Other };
                Error::new(kind, format!("{resource} answers {status}{reason}"), "")
            }
            Fault::Rejected { message, .. } => {
                let said = text::line(message.as_deref().unwrap_or("it gave no reason"));
                Error::other(format!("the server answered with an error: {said}"), "")
            }
            Fault::ChargedInLostSession => {
                let problem = "the server had lost the session, and this call was charged although it gave no result";
                Error::other(problem, "There is a new session now. Repeating the call is charged again.")
            }
            Fault::NoList => Error::other("the server sent no list of tools", ""),
            Fault::TooManyPages => {
                Error::other(format!("the server lists its tools on more than {MAX_PAGES} pages"), "")
            }
            Fault::TooManyTools => Error::other(format!("the server lists more than {MAX_ACTIONS} tools"), ""),
        }
    }

    fn lacks_scope(&self, challenge: &Challenge) -> Error {
        let resource = self.remote.resource();
        if self.remote.bearer.read_only.get().is_some() {
            return Error::new(Kind::Credential, "this is not allowed with --read-only", "Do not retry.");
        }
        // A person may paste the advice into a shell.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || " _.:/-".contains(c);
        let scope = challenge.get("scope").filter(|scope| scope.chars().all(is_plain));
        let scope = Scope::parse(scope.unwrap_or("create"));
        let advice = format!("To allow it, run `valetkey login {resource} --scope '{scope}'` in a terminal.");
        Error::new(Kind::Credential, format!("this needs the scope \"{scope}\""), advice)
    }
}

impl Transport for ProtectedServer {
    type Error = Error;

    fn is_passing(error: &Error) -> bool {
        error.is_passing()
    }

    async fn send(&self, request: Request) -> Result<Answer<Error>> {
        if let Some(Some(Translation { bridge, .. })) = self.translation.get() {
            return bridge.send("", request).await;
        }
        let Request { method, headers, body } = request;
        let url = self.url.get_or_try_init(|| self.limits.impose(&self.remote)).await?.clone();
        let mut request = self.remote.http()?.request(method, url.clone()).headers(headers);
        if let Some(bytes) = body.and_then(Outgoing::take) {
            request = self
                .limits
                .max_price
                .into_iter()
                .fold(request.body(bytes), |request, price| request.header("valetkey-max-price", price));
        }
        let response = self.remote.send(request).await?;
        // Authorization is ours to mend, so the client never sees this.
        match Challenge::of_either(response.headers()).filter(|_| !response.status().is_success()) {
            Some(challenge) if challenge.get("error") == Some("insufficient_scope") => {
                Err(self.lacks_scope(&challenge))
            }
            _ => Ok(answer_of(response, move |error| failure(&url, &error))),
        }
    }
}

impl bridge::Error for Error {}

impl From<bridge::Fault> for Error {
    fn from(fault: bridge::Fault) -> Self {
        Self::new(Kind::Broken, format!("the server {}", text::line(&fault.to_string())), "")
    }
}
