//! What the log says of a request. Never its path or query, which can hold a link's secret or a code.
//!
//! Every call pays for this, so it is no span: it waits in a task-local until something is logged.

use std::sync::{Arc, OnceLock};

use axum::extract::MatchedPath;
use axum::http::HeaderValue;
use tokio::task::futures::TaskLocalFuture;

use crate::service::model::Resource;

tokio::task_local! {
    static CURRENT: Tag;
}

#[derive(Clone)]
pub struct Tag {
    pub id: HeaderValue,
    route: OnceLock<Route>,
    /// If the request is for the gateway.
    resource: OnceLock<Arc<Resource>>,
}

/// A pattern from the route table, such as `/approvals/{id}`.
#[derive(Clone, Debug, Default)]
pub enum Route {
    #[default]
    None,
    Matched(MatchedPath),
    Direct(&'static str),
}

impl Tag {
    /// `id` must need no escaping.
    pub fn new(id: HeaderValue) -> Self {
        Self { id, route: OnceLock::new(), resource: OnceLock::new() }
    }

    pub fn scope<F: Future>(self, work: F) -> TaskLocalFuture<Self, F> {
        CURRENT.scope(self, work)
    }

    /// Reads that of the request which this task is answering.
    pub fn with<T>(read: impl FnOnce(&Self) -> T) -> Option<T> {
        CURRENT.try_with(read).ok()
    }

    /// For work of this request that another task does, or that goes on after its answer has begun.
    pub fn passed_to<F: Future>(work: F) -> TaskLocalFuture<Self, F> {
        Self::with(Self::clone).unwrap_or_else(|| Self::new(HeaderValue::from_static("0"))).scope(work)
    }

    pub fn note_route(route: Route) {
        Self::with(|tag| drop(tag.route.set(route)));
    }

    pub fn note_resource(resource: &Arc<Resource>) {
        Self::with(|tag| drop(tag.resource.set(Arc::clone(resource))));
    }

    pub fn route(&self) -> Route {
        self.route.get().cloned().unwrap_or_default()
    }

    /// The names and values that end a line. None needs escaping.
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let own =
            [("request_id", self.id.to_str().unwrap_or_default().into()), ("route", self.route().as_str().into())];
        own.into_iter().chain(self.resource.get().map(|resource| ("gateway", resource.name.clone()))).collect()
    }
}

impl Route {
    pub fn as_str(&self) -> &str {
        match self {
            Self::None => "(none)",
            Self::Matched(pattern) => pattern.as_str(),
            Self::Direct(pattern) => pattern,
        }
    }
}
