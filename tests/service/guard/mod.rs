//! The guard, against a real server.

mod actions;
mod challenges;
mod dpop;
mod following;
mod forgeries;
mod offline;
mod outages;
mod paid;
mod resources;

use std::sync::{Arc, Mutex};

use axum::extract::Path;
use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde_json::json;
use valetkey::guard::{Call, Caller, Guard, Refusal};

use crate::harness::{Level, Reply, Role, TestApp, TestKey, TestResource, User, http_client, send, serve};

const METADATA: &str = r#"resource_metadata="https://studio.example/.well-known/oauth-protected-resource/mcp""#;

/// valetkey, with one member and one resource.
struct Studio {
    app: TestApp,
    owner: User,
    resource: TestResource,
}

/// A server behind a guard. `/mcp` only answers, and `/tools/NAME` checks an action as an MCP tool would.
pub struct Protected {
    url: String,
    http: reqwest::Client,
    last_caller: Arc<Mutex<Option<Caller>>>,
}

impl Studio {
    async fn start() -> Self {
        let app = TestApp::start().await;
        Self { owner: app.user("owner", Role::Member).await, resource: app.resource("studio").await, app }
    }

    fn guard(&self) -> Guard {
        Guard::new(&self.app.issuer, &self.resource.uri, &self.resource.id, &self.resource.secret).unwrap()
    }

    async fn key(&self, level: Level) -> TestKey {
        self.app.key(&self.owner, &self.resource, level).await
    }

    async fn token(&self, level: &str) -> String {
        self.app.grant(&self.app.signed_in("owner").await, &self.resource, level).await.access_token
    }

    async fn revoke(&self, key: &TestKey) {
        self.app.revoke(&key.id).await;
    }
}

impl Protected {
    pub async fn by(guard: Guard) -> Self {
        let last_caller = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&last_caller);
        let answer = move |Extension(caller): Extension<Caller>, headers: HeaderMap| async move {
            *slot.lock().unwrap() = Some(caller);
            Json(
                json!({ "saw_credential": headers.values().any(|value| value.to_str().unwrap().contains("vk_key_")) || ["authorization", "dpop"].iter().any(|name| headers.contains_key(*name)) }),
            )
        };
        let routes = Router::new().route("/mcp", get(answer)).route("/tools/{name}", get(tool));
        Self { url: serve(routes.layer(guard)).await, http: http_client(), last_caller }
    }

    fn get(&self, path: &str) -> reqwest::RequestBuilder {
        self.http.get(format!("{}{path}", self.url))
    }

    async fn open(&self, token: &str) -> Reply {
        send(self.get("/mcp").bearer_auth(token)).await
    }

    async fn tool(&self, token: &str, name: &str) -> Reply {
        send(self.get(&format!("/tools/{name}")).bearer_auth(token)).await
    }

    /// What a handler is given for this credential.
    pub async fn caller(&self, token: &str) -> Caller {
        self.open(token).await.expect(200);
        self.last_caller.lock().unwrap().take().unwrap()
    }

    fn was_reached(&self) -> bool {
        self.last_caller.lock().unwrap().is_some()
    }
}

async fn tool(Extension(caller): Extension<Caller>, Path(name): Path<String>) -> String {
    outcome(caller.check(&Call::new(name)).await.inspect_err(|refusal| caller.challenge(refusal)))
}

/// `allowed`, or the reason for the refusal.
pub fn outcome<T>(result: Result<T, Refusal>) -> String {
    result.map_or_else(|refusal| refusal.reason().into(), |_| "allowed".into())
}

#[track_caller]
fn expect_invalid_token(reply: &Reply, reason: &str) {
    assert_eq!((reply.status, reply.json()["reason"].as_str()), (401, Some(reason)), "{}", reply.body);
    let challenge = format!(r#"Bearer error="invalid_token", scope="read create", {METADATA}"#);
    assert_eq!(reply.header("www-authenticate"), Some(challenge.as_str()));
}

#[track_caller]
fn expect_outage(reply: &Reply) {
    assert_eq!((reply.status, reply.json()["reason"].as_str()), (503, Some("unavailable")), "{}", reply.body);
    assert_eq!((reply.header("retry-after"), reply.header("www-authenticate")), (Some("5"), None));
}
