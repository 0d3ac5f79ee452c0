//! A server with one resource behind its gateway, and the requests that clients send there.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::gateway::mock::Mock;
use crate::harness::{
    CATALOG, Catalog, Grant, Level, Location, Reply, ResourceEdit, Role, TestApp, TestKey, TestResource, User,
    parse_catalog, send,
};

pub const STATELESS: &str = "2026-07-28";

pub struct TestEnv {
    pub app: TestApp,
    pub mock: Mock,
    pub resource: TestResource,
    pub owner: User,
    pub read: TestKey,
    pub create: TestKey,
}

/// A credential at one URL.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
    session: Option<String>,
}

impl TestEnv {
    pub async fn new() -> Self {
        Self::with(CATALOG).await
    }

    pub async fn with(catalog: &str) -> Self {
        Self::of(TestApp::start().await, Mock::start(), Some(catalog)).await
    }

    pub async fn of(app: TestApp, mock: Mock, catalog: Option<&str>) -> Self {
        let resource = app.resource_at("studio", Location::Upstream(&mock.url), catalog).await;
        Self::around(app, mock, resource).await
    }

    /// For a resource named `studio` that exists already.
    pub async fn around(app: TestApp, mock: Mock, resource: TestResource) -> Self {
        let owner = app.user("owner", Role::Member).await;
        let (read, create) =
            tokio::join!(app.key(&owner, &resource, Level::Read), app.key(&owner, &resource, Level::Create));
        Self { app, mock, resource, owner, read, create }
    }

    pub fn client(&self, token: &str) -> Client {
        let url = format!("{}/mcp/studio", self.app.url);
        Client { http: self.app.http.clone(), url, token: token.into(), session: None }
    }

    /// Returns what the client gets for the upstream's `id`.
    pub async fn begin_session(&self, client: &Client, id: &'static str) -> String {
        self.mock.answer(([("mcp-session-id", id)], axum::Json(json!({ "jsonrpc": "2.0", "id": 1, "result": {} }))));
        client.ask("initialize", json!({})).await.expect(200).header("mcp-session-id").unwrap().into()
    }

    /// An id with which this client can resume a stream after the upstream's event `id`.
    pub async fn event_id(&self, client: &Client, id: &str) -> String {
        self.mock.answer_events(format!("id: {id}\ndata:\n\n"));
        let body = client.ask("prompts/list", json!({})).await.body;
        body.lines().find_map(|line| line.strip_prefix("id: ")).unwrap().into()
    }

    pub fn reader(&self) -> Client {
        self.client(&self.read.secret)
    }

    pub fn creator(&self) -> Client {
        self.client(&self.create.secret)
    }

    /// Another user, with a `create` key.
    pub async fn neighbour(&self) -> Client {
        let user = self.app.user("neighbour", Role::Service).await;
        self.client(&self.app.key(&user, &self.resource, Level::Create).await.secret)
    }

    pub async fn grant(&self, level: &str) -> Grant {
        self.app.grant(&self.app.signed_in("owner").await, &self.resource, level).await
    }

    pub async fn edit(&self, edit: ResourceEdit<'_>) {
        self.app.edit_resource("studio", edit).await;
    }

    pub async fn set_catalog(&self, text: &str) {
        self.edit(ResourceEdit { catalog: Some(parse_catalog(text)), ..ResourceEdit::default() }).await;
    }

    pub async fn catalog(&self) -> Catalog {
        self.app.catalog("studio").await
    }

    pub async fn revoke(&self, id: &str) {
        self.app.revoke(id).await;
    }

    #[track_caller]
    pub fn assert_nothing_reached_the_upstream(&self) {
        assert!(self.mock.calls().is_empty(), "{:?}", self.mock.calls());
    }
}

impl Client {
    /// Appends a query, or the rest of a name.
    pub fn at(&self, suffix: &str) -> Self {
        Self { url: format!("{}{suffix}", self.url), ..self.clone() }
    }

    pub fn on(&self, node: &TestApp) -> Self {
        Self { url: format!("{}/mcp/studio", node.url), ..self.clone() }
    }

    pub fn http(&self, method: Method) -> RequestBuilder {
        let request = self.http.request(method, &self.url).bearer_auth(&self.token);
        let request = self.session.iter().fold(request, |request, session| request.header("mcp-session-id", session));
        request.header("accept", "application/json, text/event-stream")
    }

    pub fn raw(&self, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.http(Method::POST).header("content-type", "application/json").body(body)
    }

    /// As the 2025 revisions send it.
    pub fn request(&self, method: &str, params: Value) -> RequestBuilder {
        self.raw(message(method, params).to_string())
    }

    /// As 2026-07-28 sends it.
    pub fn stateless(&self, method: &str, mut params: Value, capabilities: Value) -> RequestBuilder {
        params["_meta"] = meta(capabilities);
        let name = ["name", "uri", "taskId"].iter().find_map(|member| params[member].as_str().map(String::from));
        let request =
            self.request(method, params).header("mcp-protocol-version", STATELESS).header("mcp-method", method);
        name.into_iter().fold(request, |request, name| request.header("mcp-name", name))
    }

    pub async fn ask(&self, method: &str, params: Value) -> Reply {
        send(self.request(method, params)).await
    }

    /// Sends every request in a session.
    pub fn within(&self, session: &str) -> Self {
        Self { session: Some(session.into()), ..self.clone() }
    }

    pub async fn call(&self, tool: &str) -> Reply {
        self.ask("tools/call", json!({ "name": tool })).await
    }
}

impl Reply {
    /// The messages of an answer, whether it is JSON or events.
    pub fn messages(&self) -> Vec<Value> {
        if self.header("content-type") != Some("text/event-stream") {
            return vec![self.json()];
        }
        let data = |event: &str| event.lines().filter_map(|line| line.strip_prefix("data:")).collect::<String>();
        self.body.split("\n\n").filter_map(|event| serde_json::from_str(&data(event)).ok()).collect()
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        let last = self.messages().pop().unwrap_or_default();
        assert!(self.status == 200 && last["result"].is_object(), "{} {}", self.status, self.body);
        last["result"].clone()
    }

    #[track_caller]
    pub fn expect_done(&self) {
        assert_eq!(self.result()["content"][0]["text"], "done");
    }

    /// Returns the text.
    #[track_caller]
    pub fn expect_tool_error(&self, cause: &str) -> String {
        let result = self.result();
        let text = result["content"][0]["text"].as_str().unwrap_or_default();
        assert!(result["isError"] == true && result["structuredContent"].is_null() && text.contains(cause), "{result}");
        text.into()
    }

    #[track_caller]
    pub fn expect_refusal(&self, status: u16, code: i64, cause: &str) {
        let error = &self.messages().pop().unwrap_or_default()["error"];
        assert_eq!((self.status, error["code"].as_i64()), (status, Some(code)), "{}", self.body);
        assert!(error["message"].as_str().unwrap().contains(cause), "{}", self.body);
    }
}

pub fn message(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}

pub fn meta(capabilities: Value) -> Value {
    json!({
        "io.modelcontextprotocol/protocolVersion": STATELESS,
        "io.modelcontextprotocol/clientCapabilities": capabilities,
    })
}

/// The limit is only there to end a failing test.
pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it never happened")
}

/// Reads a stream until `wanted` has come, and returns all that was read.
pub async fn read_until(stream: &mut reqwest::Response, wanted: &str) -> String {
    let mut text = String::new();
    let read = async {
        while !text.contains(wanted) {
            let chunk = stream.chunk().await.unwrap().unwrap_or_else(|| panic!("ended before {wanted}: {text}"));
            text.push_str(str::from_utf8(&chunk).unwrap());
        }
    };
    in_time(read).await;
    text
}
