//! The streams on which callers hear what is about no call, and what each session has asked to hear.

use std::collections::{BTreeSet, VecDeque};

use serde_json::{Value, json};

use super::Out;
use super::caller::Caller;
use super::revisions::is_logged;
use super::server::has_room;
use crate::mcp::SUBSCRIPTION_KEY;
use crate::mcp::object::Object;

/// Each list's notification, its member of a subscription's filter, and the capability that promises it.
pub const LISTS: [(&str, &str, &str); 3] = [
    ("notifications/tools/list_changed", "toolsListChanged", "/tools/listChanged"),
    ("notifications/prompts/list_changed", "promptsListChanged", "/prompts/listChanged"),
    ("notifications/resources/list_changed", "resourcesListChanged", "/resources/listChanged"),
];
pub const URIS: &str = "resourceSubscriptions";
const UPDATED: &str = "notifications/resources/updated";
/// The one that was changed longest ago is forgotten first.
const MAX_SESSIONS: usize = 256;
/// Of the URIs that one session watches, together.
const MAX_WATCHED_BYTES: usize = 64 * 1024;

pub struct Listeners<E> {
    streams: Vec<Stream<E>>,
    sessions: VecDeque<Session>,
}

struct Stream<E> {
    caller: Caller,
    out: Out<E>,
    /// The id and the filter of `subscriptions/listen`. `None` for a session's GET.
    subscription: Option<(Value, Value)>,
}

#[derive(Default)]
pub struct Session {
    id: Option<String>,
    pub log_level: Option<String>,
    uris: BTreeSet<String>,
    has_ended: bool,
}

impl<E> Listeners<E> {
    pub fn is_broadcast(method: &str) -> bool {
        method == UPDATED || LISTS.iter().any(|(notification, ..)| *notification == method)
    }

    pub fn add(&mut self, caller: Caller, out: Out<E>, subscription: Option<(Value, Value)>) {
        // A session has one such stream, so that it hears nothing twice.
        self.streams.retain(|other| {
            !other.out.is_closed() && (caller.session.is_none() || other.caller.session != caller.session)
        });
        self.streams.push(Stream { caller, out, subscription });
    }

    pub fn is_empty(&self) -> bool {
        self.open_streams().next().is_none()
    }

    /// Whether somebody listens for a resource, which only a running server can watch.
    pub fn awaits_updates(&self) -> bool {
        self.open_streams().any(|stream| !self.uris_of(stream).is_empty())
    }

    pub fn watched_uris(&self) -> BTreeSet<String> {
        let of_sessions = self.sessions.iter().flat_map(|session| session.uris.iter().map(String::as_str));
        of_sessions.chain(self.open_streams().flat_map(|stream| self.uris_of(stream))).map(str::to_owned).collect()
    }

    pub fn log_level(&self, caller: &Caller) -> &str {
        self.session(caller).and_then(|session| session.log_level.as_deref()).unwrap_or("debug")
    }

    pub fn has_ended(&self, caller: &Caller) -> bool {
        self.session(caller).is_some_and(|session| session.has_ended)
    }

    pub fn edit<T>(&mut self, caller: &Caller, edit: impl FnOnce(&mut Session) -> T) -> T {
        let known = self.sessions.iter().position(|session| session.id == caller.session);
        let known = known.and_then(|position| self.sessions.remove(position));
        let mut session = known.unwrap_or_else(|| Session { id: caller.session.clone(), ..Session::default() });
        let outcome = edit(&mut session);
        self.sessions.truncate(MAX_SESSIONS - 1);
        self.sessions.push_front(session);
        outcome
    }

    pub fn end_session(&mut self, caller: &Caller) {
        self.edit(caller, |session| (session.has_ended, session.uris) = (true, BTreeSet::new()));
        self.streams.retain(|stream| stream.caller.session != caller.session);
    }

    /// What is not about a list or a watched resource may stem from a call, and goes only to `last_credential`.
    pub fn pass(&mut self, method: &str, notification: Object, last_credential: &str) {
        self.streams.retain(|stream| !stream.out.is_closed());
        let list = LISTS.iter().find(|(notification, ..)| *notification == method).map(|(_, member, _)| member);
        let uri =
            notification.get::<Object>("params").and_then(|params| params.get::<String>("uri")).unwrap_or_default();
        for stream in &self.streams {
            let is_wanted = match (list, &stream.subscription) {
                _ if method == UPDATED => self.uris_of(stream).into_iter().any(|watched| is_within(&uri, watched)),
                (Some(list), Some((_, filter))) => filter[list] == true,
                (Some(_), None) => true,
                (None, Some(_)) => false,
                (None, None) => {
                    let is_logged = || is_logged(&notification, Some(self.log_level(&stream.caller)));
                    stream.caller.credential == last_credential && (method != "notifications/message" || is_logged())
                }
            };
            if is_wanted && has_room(&stream.out, &notification) {
                drop(
                    stream
                        .out
                        .try_send(Ok(tagged(notification.clone(), stream.subscription.as_ref().map(|(id, _)| id)))),
                );
            }
        }
    }

    fn session(&self, caller: &Caller) -> Option<&Session> {
        self.sessions.iter().find(|session| session.id == caller.session)
    }

    fn open_streams(&self) -> impl Iterator<Item = &Stream<E>> {
        self.streams.iter().filter(|stream| !stream.out.is_closed())
    }

    fn uris_of<'a>(&'a self, stream: &'a Stream<E>) -> Vec<&'a str> {
        match &stream.subscription {
            Some((_, filter)) => filter[URIS].as_array().into_iter().flatten().filter_map(Value::as_str).collect(),
            None => self.session(&stream.caller).into_iter().flat_map(|it| &it.uris).map(String::as_str).collect(),
        }
    }
}

impl<E> Default for Listeners<E> {
    fn default() -> Self {
        Self { streams: Vec::new(), sessions: VecDeque::new() }
    }
}

impl Session {
    /// False if it watches too much already.
    pub fn watch(&mut self, uri: &str) -> bool {
        let has_room = self.uris.iter().map(String::len).sum::<usize>() + uri.len() <= MAX_WATCHED_BYTES;
        self.uris.extend(has_room.then(|| uri.to_owned()));
        has_room
    }

    pub fn unwatch(&mut self, uri: &str) {
        self.uris.remove(uri);
    }
}

/// With the caller's subscription in the place of the bridge's own.
pub fn tagged(mut notification: Object, subscription: Option<&Value>) -> Object {
    let mut params: Object = notification.get("params").unwrap_or_default();
    match subscription {
        Some(id) => params.set("_meta", json!({ SUBSCRIPTION_KEY: id })),
        None => params.edit("_meta", |meta| meta.remove(SUBSCRIPTION_KEY)),
    }
    notification.set("params", params);
    notification
}

/// An update may name a part of what is watched.
fn is_within(uri: &str, watched: &str) -> bool {
    uri.strip_prefix(watched).is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || watched.ends_with('/'))
}
