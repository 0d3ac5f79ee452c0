//! Subscribes at the server to whatever any caller listens for.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::handshake::Description;
use super::listeners::{LISTS, URIS};
use super::server::Server;
use super::{Bridge, Error};
use crate::mcp::Era;
use crate::mcp::client::{Backoff, stateless_meta};

#[derive(Default)]
pub struct Subscriptions {
    pub uris: BTreeSet<String>,
    /// Keeps `subscriptions/listen` open until it is dropped.
    listening: Option<JoinSet<()>>,
}

impl<E: Error> Bridge<E> {
    /// Does nothing unless the server runs. It is called again when the server has started.
    pub(super) fn update_subscriptions(&self) {
        let Some(running) = self.life.lock().running() else {
            return;
        };
        let mut subscribed = running.subscriptions.lock();
        let (wanted, anybody_listens) = {
            let listeners = self.listeners.lock();
            (listeners.watched_uris(), !listeners.is_empty())
        };
        if running.description.era == Era::Handshake {
            let added = wanted.difference(&subscribed.uris).map(|uri| ("resources/subscribe", uri));
            let removed = subscribed.uris.difference(&wanted).map(|uri| ("resources/unsubscribe", uri));
            added.chain(removed).for_each(|(method, uri)| drop(running.server.ask(method, &json!({ "uri": uri }))));
        } else if wanted != subscribed.uris || (anybody_listens && subscribed.listening.is_none()) {
            let mut all = json!({ URIS: wanted });
            LISTS.into_iter().for_each(|(_, member, _)| all[member] = true.into());
            let params =
                json!({ "_meta": stateless_meta(&json!({})), "notifications": honoured(&all, &running.description) });
            subscribed.listening = Some(listen(Arc::clone(&running.server), params));
        }
        subscribed.uris = wanted;
    }
}

/// The part of a subscription's filter that the server has promised notifications for.
pub fn honoured(asked: &Value, server: &Description) -> Value {
    let members =
        LISTS.into_iter().map(|(_, member, capability)| (member, capability)).chain([(URIS, "/resources/subscribe")]);
    let is_asked =
        |member: &str| asked[member] == true || asked[member].as_array().is_some_and(|uris| !uris.is_empty());
    let honoured = members.filter(|(member, capability)| is_asked(member) && server.offers(capability));
    Value::Object(honoured.map(|(member, _)| (member.to_owned(), asked[member].clone())).collect())
}

/// The first request leaves at once, so that it comes before whatever the caller does next.
fn listen<E: Error>(server: Arc<Server<E>>, params: Value) -> JoinSet<()> {
    let subscribe = move || server.ask("subscriptions/listen", &params);
    let (mut task, mut next, mut backoff) = (JoinSet::new(), subscribe(), Backoff::new());
    task.spawn(async move {
        while let Ok(mut sent) = next {
            sent.cancels = true;
            drop(sent.answer().await);
            backoff.wait().await;
            next = subscribe();
        }
    });
    task
}
