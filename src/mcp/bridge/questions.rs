//! The server's questions that callers have yet to answer. An answer may come to another node than the one that asked.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::{Error, Fault, Out};
use crate::crypto::random;
use crate::mcp::object::Object;
use crate::mcp::reply::{self, INTERNAL_ERROR, INVALID_PARAMS};

const PREFIX: &str = "question-";
/// A caller of 2026-07-28 holds no request open while it is asked, so nothing else bounds them.
const MAX_OPEN: usize = 64;
pub const SPENT_STATE: &str = "This requestState was used already, has expired or belongs to another call.";

/// Carries single messages between nodes. Only an address that somebody expects takes one, and only once.
pub trait Mailbox: Send + Sync {
    /// Ready when the address takes a message. What it returns is ready when that has come, or never will. If one comes
    /// that nobody wants any more, the wait at its [`outcome_address`] ends.
    fn expect(&self, address: String) -> BoxFuture<'static, BoxFuture<'static, Option<Vec<u8>>>>;

    /// False if nobody expects it.
    fn deliver(&self, address: String, message: Vec<u8>) -> BoxFuture<'static, bool>;
}

pub struct Questions<E> {
    open: Mutex<HashMap<String, oneshot::Sender<Reply<E>>>>,
    mailbox: Option<Arc<dyn Mailbox>>,
}

/// An answer, or the retry of 2026-07-28 that carries one. What follows a retry goes to `out`.
pub struct Reply<E> {
    pub message: Object,
    pub out: Out<E>,
}

/// Forgets a question that nobody waits for any more.
struct Asked<E> {
    questions: Arc<Questions<E>>,
    address: String,
}

impl<E: Error> Questions<E> {
    pub fn new(mailbox: Option<Arc<dyn Mailbox>>) -> Arc<Self> {
        Arc::new(Self { open: Mutex::default(), mailbox })
    }

    pub fn is_token(&self, text: &str) -> bool {
        text.starts_with(PREFIX)
    }

    /// Returns a token for the caller. Its reply counts only if it comes with that and the same `addressee`.
    pub async fn ask(self: &Arc<Self>, addressee: &str) -> Result<(String, BoxFuture<'static, Reply<E>>), Fault> {
        if self.open.lock().len() >= MAX_OPEN {
            return Err(Fault::TooManyQuestions);
        }
        let token = format!("{PREFIX}{}", hex::encode(random::<16>().map_err(|_| Fault::Stopped)?));
        let asked = Asked { questions: Arc::clone(self), address: format!("{token} {addressee}") };
        let (sender, here) = oneshot::channel();
        self.open.lock().insert(asked.address.clone(), sender);
        let elsewhere = match &self.mailbox {
            Some(mailbox) => mailbox.expect(asked.address.clone()).await,
            None => std::future::ready(None).boxed(),
        };
        let reply = async move {
            tokio::select! {
                Ok(reply) = here => reply,
                Some(message) = elsewhere => asked.came_by_mail(&message),
                else => std::future::pending().await,
            }
        };
        Ok((token, reply.boxed()))
    }

    /// False if no such question is open, on any node.
    pub async fn reply(&self, token: &str, addressee: &str, reply: Reply<E>) -> bool {
        let address = format!("{token} {addressee}");
        let here = self.open.lock().remove(&address);
        let mailbox = match (here, &self.mailbox) {
            (Some(asker), _) => return asker.send(reply).is_ok(),
            (None, Some(mailbox)) if self.is_token(token) => mailbox,
            (None, _) => return false,
        };
        let Reply { message, out } = reply;
        let outcome = match message.has("method") {
            true => Some(mailbox.expect(outcome_address(&address)).await),
            false => None,
        };
        let is_delivered = mailbox.deliver(address, message.to_json().into()).await;
        if let Some(outcome) = outcome.filter(|_| is_delivered) {
            let id: Value = message.get("id").unwrap_or_default();
            tokio::spawn(async move {
                tokio::select! {
                    json = outcome => {
                        let spent = || Object::of(&reply::error(&id, INVALID_PARAMS, SPENT_STATE));
                        drop(out.send(Ok(json.and_then(|json| Object::parse(&json)).unwrap_or_else(spent))).await);
                    }
                    () = out.closed() => {}
                }
            });
        }
        is_delivered
    }
}

impl<E: Error> Asked<E> {
    /// Of what follows a retry, only the answer travels back.
    fn came_by_mail(&self, json: &[u8]) -> Reply<E> {
        let (message, (out, mut said)) = (Object::parse(json).unwrap_or_default(), mpsc::channel(1));
        if let Some(mailbox) = self.questions.mailbox.clone().filter(|_| message.has("method")) {
            let (address, id) = (outcome_address(&self.address), message.get::<Value>("id").unwrap_or_default());
            tokio::spawn(async move {
                let answer = loop {
                    match said.recv().await.unwrap_or_else(|| Err(E::from(Fault::Stopped))) {
                        Ok(notification) if Object::has(&notification, "method") => {}
                        Ok(answer) => break answer.to_json(),
                        Err(failure) => {
                            break reply::error(&id, INTERNAL_ERROR, &format!("The server {failure}.")).to_string();
                        }
                    }
                };
                mailbox.deliver(address, answer.into()).await
            });
        }
        Reply { message, out }
    }
}

impl<E> Drop for Asked<E> {
    fn drop(&mut self) {
        self.questions.open.lock().remove(&self.address);
    }
}

/// Where the sender of a message to `address` waits for what comes of it.
pub fn outcome_address(address: &str) -> String {
    format!("outcome of {address}")
}
