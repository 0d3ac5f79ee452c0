//! The network between a guard and valetkey. It counts requests, and can send each path its own way.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};

use crate::harness::{http_client, serve};

pub const CHECK: &str = "/v1/check";
pub const FEED: &str = "/v1/feed";
pub const USES: &str = "/v1/feed/uses";

pub struct Relay {
    pub url: String,
    routes: Arc<HashMap<&'static str, Mutex<Route>>>,
}

#[derive(Clone, Default)]
struct Route {
    node: String,
    fault: Option<Fault>,
    requests: usize,
    answers: usize,
    /// An answer passes the gate that was there when its request came.
    gate: Arc<RwLock<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    LosesRequests,
    LosesAnswers,
}

impl Relay {
    pub async fn to(node: &str) -> Self {
        let route = |path| (path, Mutex::new(Route { node: node.into(), ..Route::default() }));
        let (routes, http) = (Arc::new(HashMap::from([CHECK, FEED, USES].map(route))), http_client());
        let shared = Arc::clone(&routes);
        let pass = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let route = &shared[uri.path()];
            route.lock().unwrap().requests += 1;
            let Route { node, fault, gate, .. } = route.lock().unwrap().clone();
            if fault == Some(Fault::LosesRequests) {
                return Err(StatusCode::BAD_GATEWAY);
            }
            let answer = http.post(format!("{node}{uri}")).headers(headers).body(body).send().await;
            let answer = answer.map_err(|_| StatusCode::BAD_GATEWAY)?;
            let answer = (answer.status(), answer.bytes().await.unwrap());
            route.lock().unwrap().answers += 1;
            drop(gate.read().await);
            if fault.is_some() { Err(StatusCode::BAD_GATEWAY) } else { Ok(answer) }
        };
        Self { url: serve(Router::new().fallback(pass)).await, routes }
    }

    pub fn requests(&self, path: &str) -> usize {
        self.routes[path].lock().unwrap().requests
    }

    /// That valetkey has given.
    pub fn answers(&self, path: &str) -> usize {
        self.routes[path].lock().unwrap().answers
    }

    pub fn lead(&self, paths: &[&str], node: &str) {
        paths.iter().for_each(|path| self.routes[path].lock().unwrap().node = node.into());
    }

    pub fn set_fault(&self, paths: &[&str], fault: Option<Fault>) {
        paths.iter().for_each(|path| self.routes[path].lock().unwrap().fault = fault);
    }

    /// Until the result is dropped.
    pub fn hold_answers(&self, path: &str) -> OwnedRwLockWriteGuard<()> {
        self.stop_holding(path);
        Arc::clone(&self.routes[path].lock().unwrap().gate).try_write_owned().unwrap()
    }

    /// What is held stays so.
    pub fn stop_holding(&self, path: &str) {
        self.routes[path].lock().unwrap().gate = Arc::default();
    }
}
