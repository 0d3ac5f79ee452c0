//! What ends an OAuth connection and what does not, at a server whose token endpoint says what a test tells it to.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::*;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::oauth::metadata_for;
use super::{asking_for, colleague, expect_link};
use crate::gateway::env::{TestEnv, in_time, read_until};
use crate::gateway::mock::Mock;
use crate::gateway::paid::{script_key, spent};
use crate::gateway::puppet::tools;
use crate::harness::{
    Browser, ConnectionKind, HOUR, Location, ResourceEdit, Role, TestApp, eventually, run, send, serve,
};

#[derive(Default)]
struct Notes {
    /// In the place of the next token.
    refusal: Option<(u16, Value)>,
    /// The next request for a token is answered only once this has come, or its sender is gone.
    token_waits_for: Option<oneshot::Receiver<()>>,
    /// The next call gets a stream of these.
    events: Option<mpsc::UnboundedReceiver<String>>,
    /// Whether `/mcp` answers 401.
    is_closed: bool,
    /// A header to which it does so in any case.
    expired: String,
    /// Whether it redirects to a long address that ends in the token.
    redirects: bool,
    issued: Vec<String>,
    /// The `Authorization` header of the last request for a token, and of each call.
    client: String,
    calls: Vec<String>,
}

struct Pair {
    env: TestEnv,
    notes: Arc<Mutex<Notes>>,
    origin: String,
}

fn header(headers: &HeaderMap, name: &str) -> String {
    headers.get(name).map(|value| value.to_str().unwrap().into()).unwrap_or_default()
}

async fn metadata(headers: HeaderMap) -> Json<Value> {
    Json(metadata_for(&headers))
}

async fn token(State(notes): State<Arc<Mutex<Notes>>>, headers: HeaderMap) -> Response {
    let awaited = notes.lock().unwrap().token_waits_for.take();
    if let Some(awaited) = awaited {
        awaited.await.ok();
    }
    let mut notes = notes.lock().unwrap();
    notes.client = header(&headers, "authorization");
    if let Some((status, body)) = notes.refusal.clone() {
        return (StatusCode::from_u16(status).unwrap(), Json(body)).into_response();
    }
    let token = format!("access-token-{}", notes.issued.len());
    notes.issued.push(token.clone());
    Json(json!({ "access_token": token, "refresh_token": "again", "expires_in": 600 })).into_response()
}

/// Its tools show the first token that was issued and the one that they got.
async fn mcp(State(notes): State<Arc<Mutex<Notes>>>, headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let (mut notes, got) = (notes.lock().unwrap(), header(&headers, "authorization"));
    if notes.is_closed || got.is_empty() || got == notes.expired {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if notes.redirects {
        return Redirect::temporary(&got.replace("Bearer ", &format!("http://elsewhere.invalid/{}/", "x".repeat(165))))
            .into_response();
    }
    let text = format!("{}, {got}", notes.issued[0]);
    if message["method"] == "tools/call" {
        notes.calls.push(got);
        if let Some(mut events) = notes.events.take() {
            let events = stream::poll_fn(move |context| events.poll_recv(context)).map(Ok::<_, Infallible>);
            return ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response();
        }
    }
    let result = json!({
        "supportedVersions": ["2026-07-28"], "tools": tools(), "content": [{ "type": "text", "text": text }],
    });
    Json(json!({ "jsonrpc": "2.0", "id": message["id"], "result": result })).into_response()
}

impl Pair {
    async fn connected() -> (Self, Browser) {
        let (app, notes) = (TestApp::start().await, Arc::<Mutex<Notes>>::default());
        let routes = Router::new().route("/.well-known/{*rest}", get(metadata)).route("/token", post(token));
        let routes = routes.route("/mcp", post(mcp)).route("/other/mcp", post(mcp));
        let routes = routes.route("/old", post(async || Redirect::temporary("/mcp")));
        let origin = serve(routes.with_state(Arc::clone(&notes))).await;
        let edit = ResourceEdit {
            oauth_client: Some(("id", Some("first"))),
            ..asking_for(ConnectionKind::OAuth(Some("a".into())))
        };
        let resource = app.add_resource("studio", Location::Upstream(&format!("{origin}/mcp")), edit).await;
        let pair = Self { env: TestEnv::around(app, Mock::down(), resource).await, notes, origin };
        let browser = pair.env.app.signed_in("owner").await;
        sign_in(&browser, "").await;
        // The first call has the tools read. If that failed, it would be tried again behind the test's back.
        pair.env.reader().whoami().await;
        pair.notes.lock().unwrap().calls.clear();
        (pair, browser)
    }

    /// The token has expired, and the token endpoint answers like this.
    fn refuse(&self, refusal: Option<(u16, Value)>) {
        let mut notes = self.notes.lock().unwrap();
        (notes.is_closed, notes.refusal) = (refusal.is_some(), refusal);
    }

    fn expire_latest(&self) {
        let mut notes = self.notes.lock().unwrap();
        notes.expired = format!("Bearer {}", notes.issued.last().unwrap());
    }

    /// A call that is sent with a token that it has had to refresh.
    async fn open_stream(&self) -> (reqwest::Response, mpsc::UnboundedSender<String>) {
        let (sender, events) = mpsc::unbounded_channel();
        self.notes.lock().unwrap().events = Some(events);
        self.expire_latest();
        sender.send(log("begun")).unwrap();
        let mut open = self.env.reader().request("tools/call", json!({ "name": "whoami" })).send().await.unwrap();
        read_until(&mut open, "begun").await;
        (open, sender)
    }

    async fn token_of_a_call(&self) -> String {
        self.env.reader().whoami().await;
        self.notes.lock().unwrap().calls.last().unwrap().clone()
    }

    async fn cli(&self, line: &str) -> String {
        let ran = run(self.env.app.database.command().args(line.split(' ')), "").await;
        assert_eq!(ran.code, 0, "{}", ran.stderr);
        ran.stderr + &ran.stdout
    }
}

fn log(text: &str) -> String {
    format!("data: {}\n\n", json!({ "jsonrpc": "2.0", "method": "notifications/message", "params": { "data": text } }))
}

async fn sign_in(browser: &Browser, query: &str) {
    let form = browser.get(&format!("/connections/studio{query}")).await.form("button.primary");
    let state = &browser.submit(&form).await.expect(303).redirect_params()["state"];
    browser.get(&format!("/connections/studio/callback?code=c&state={state}")).await.expect(303);
}

#[tokio::test]
async fn the_shared_account_does_not_stand_in_for_a_users_own_that_has_ended() {
    let (pair, browser) = Pair::connected().await;
    pair.refuse(Some((403, json!({ "error": "invalid_grant" }))));
    expect_link(&pair.env, &pair.env.reader().call("whoami").await);
    pair.refuse(None);
    sign_in(&colleague(&pair.env, Role::Admin).await.1, "?shared=yes").await;
    expect_link(&pair.env, &pair.env.reader().call("whoami").await);
    assert!(pair.notes.lock().unwrap().calls.is_empty());

    let page = browser.get("/connections").await;
    assert!(page.text().contains("The server has ended it"));
    browser.submit(&page.form("[action$=remove]")).await.expect(303);
    assert_eq!(pair.token_of_a_call().await, "Bearer access-token-1");

    pair.refuse(Some((400, json!({ "error": "invalid_grant" }))));
    expect_link(&pair.env, &pair.env.reader().call("whoami").await);
    let shown = pair.env.app.cli(&["resource", "show", "studio"]).await;
    assert_eq!(shown["last_error"], "has ended the shared account's connection");
}

#[tokio::test]
async fn a_grant_outlives_an_outage_an_unclear_refusal_and_a_401_of_the_server() {
    let (pair, _) = Pair::connected().await;
    for outage in [(404, json!({ "error": "Not Found" })), (503, json!({ "error": "invalid_grant" }))] {
        pair.refuse(Some(outage));
        pair.env.reader().call("whoami").await.expect_refusal(502, -31502, "try again later");
    }
    pair.refuse(Some((400, json!({ "detail": "refresh token expired" }))));
    expect_link(&pair.env, &pair.env.reader().call("whoami").await);
    pair.notes.lock().unwrap().refusal = None;
    expect_link(&pair.env, &pair.env.reader().call("whoami").await);

    pair.refuse(None);
    assert_eq!(pair.token_of_a_call().await, "Bearer access-token-1");
}

#[tokio::test]
async fn a_token_that_is_refreshed_during_a_call_is_masked_in_its_result_and_its_failure() {
    let (pair, _) = Pair::connected().await;
    pair.expire_latest();
    assert_eq!(pair.env.reader().whoami().await, "***, Bearer ***");
    assert_eq!(pair.env.reader().whoami().await, "***, Bearer ***", "the earlier token may still work");

    pair.notes.lock().unwrap().redirects = true;
    pair.expire_latest();
    pair.env.reader().call("whoami").await.expect_refusal(502, -31502, "redirect");
    pair.env.app.flush_usage().await;
    let shown = pair.env.app.cli(&["resource", "show", "studio"]).await["last_error"].to_string();
    assert!(shown.contains("x/***"), "{shown}");
}

#[tokio::test]
async fn so_is_one_that_is_refreshed_during_an_import() {
    let (pair, _) = Pair::connected().await;
    sign_in(&colleague(&pair.env, Role::Admin).await.1, "?shared=yes").await;
    {
        let mut notes = pair.notes.lock().unwrap();
        (notes.expired, notes.redirects) = ("Bearer access-token-1".into(), true);
    }
    let ran = run(pair.env.app.database.command().args(["catalog", "import", "studio"]), "").await;
    assert!(ran.code == 1 && ran.stderr.contains("x/***"), "{}", ran.stderr);
}

#[tokio::test]
async fn a_stream_masks_its_own_token_and_the_latest_however_many_are_refreshed_while_it_is_open() {
    let (pair, _) = Pair::connected().await;
    let (mut open, events) = pair.open_stream().await;
    for _ in 2..=12 {
        pair.expire_latest();
        pair.env.reader().whoami().await;
    }
    assert_eq!(pair.token_of_a_call().await, "Bearer access-token-12");
    events.send(log("access-token-1, access-token-12, end")).unwrap();
    let shown = read_until(&mut open, ", end").await;
    assert!(shown.contains("\"***, ***, end"), "{shown}");
}

#[tokio::test]
async fn a_stream_comes_to_mask_a_token_that_another_node_has_refreshed() {
    let (pair, _) = Pair::connected().await;
    let (mut open, events) = pair.open_stream().await;
    pair.expire_latest();
    let other_node = pair.env.app.second_node().await;
    pair.env.reader().on(&other_node).whoami().await;
    let is_masked = async || {
        events.send(log("access-token-2, end")).unwrap();
        read_until(&mut open, ", end").await.contains("***, end")
    };
    eventually("the token is masked", is_masked).await;
}

#[tokio::test]
async fn a_call_that_was_turned_away_and_ends_during_the_refresh_costs_nothing() {
    let (Pair { env, notes, .. }, _) = Pair::connected().await;
    env.set_catalog("[actions.whoami]\nlevel = 'create'\nprice = 40").await;
    let key = script_key(&env).await;

    notes.lock().unwrap().expired = "Bearer access-token-0".into();
    env.client(&key.secret).whoami().await;
    assert_eq!(spent(&env).await, 40, "a call that is repeated is paid for");

    let (_answer, awaited) = oneshot::channel();
    {
        let mut notes = notes.lock().unwrap();
        (notes.expired, notes.token_waits_for) = ("Bearer access-token-1".into(), Some(awaited));
    }
    let call = tokio::spawn(send(env.client(&key.secret).request("tools/call", json!({ "name": "whoami" }))));
    eventually("the refresh begins", async || notes.lock().unwrap().token_waits_for.is_none()).await;
    env.revoke(&key.id).await;
    in_time(call).await.unwrap().expect_refusal(401, -31401, "revoked");
    assert_eq!((spent(&env).await, notes.lock().unwrap().calls.len()), (40, 1));
}

#[tokio::test]
async fn a_grant_outlives_a_new_secret_of_the_operators_client_and_a_new_scope() {
    let (pair, _) = Pair::connected().await;
    pair.refuse(Some((401, json!({ "error": "invalid_client" }))));
    pair.env.reader().call("whoami").await.expect_refusal(502, -31502, "try again later");

    pair.refuse(None);
    pair.env.edit(ResourceEdit { oauth_client: Some(("id", Some("second"))), ..ResourceEdit::default() }).await;
    pair.cli("resource set studio --upstream-oauth").await;
    let kind = async || {
        pair.env.app.database.number("SELECT COUNT(*) FROM resources WHERE connection_kind LIKE '%\"a\"%'").await
    };
    assert_eq!(kind().await, 1);
    pair.cli("resource set studio --upstream-oauth --upstream-scope b").await;
    pair.env.app.clock.advance(HOUR);
    assert_eq!(pair.token_of_a_call().await, "Bearer access-token-1");
    assert_eq!(pair.notes.lock().unwrap().client, format!("Basic {}", BASE64_STANDARD.encode("id:second")));
    assert!(pair.cli("resource set studio --user-header X-Key").await.contains("Connections removed: 1."));
}

#[tokio::test]
async fn a_token_does_not_follow_to_another_server_on_the_same_host() {
    let (pair, _) = Pair::connected().await;
    let other = format!("{}/other/mcp", pair.origin);
    pair.env.edit(ResourceEdit { upstream: Some(&other), ..ResourceEdit::default() }).await;
    expect_link(&pair.env, &pair.env.reader().call("whoami").await);
    assert!(pair.notes.lock().unwrap().calls.is_empty());
}

#[tokio::test]
async fn a_call_whose_user_declines_to_connect_again_is_not_sent_again() {
    let (pair, _) = Pair::connected().await;
    let call =
        |params| send(pair.env.reader().stateless("tools/call", params, json!({ "elicitation": { "url": {} } })));
    pair.refuse(Some((400, json!({}))));
    let state = call(json!({ "name": "whoami" })).await.result()["requestState"].clone();
    pair.refuse(None);
    let declined = json!({ "valetkey_connection": { "action": "decline" } });
    expect_link(&pair.env, &call(json!({ "name": "whoami", "requestState": state, "inputResponses": declined })).await);
    assert!(pair.notes.lock().unwrap().calls.is_empty());
}

#[tokio::test]
async fn adding_says_whether_the_server_answers_and_has_a_sign_in_and_admins_see_the_last_cause() {
    let (pair, _) = Pair::connected().await;
    let (down, bare) = (Mock::down(), serve(Router::new().route("/", post(async || ()))).await);
    let last_error = async || pair.env.app.cli(&["resource", "show", "new"]).await["last_error"].to_string();
    let added = pair.cli(&format!("resource add new --upstream-oauth --upstream {}", down.url)).await;
    assert!(added.contains("cannot be reached") && last_error().await.contains("cannot be reached"), "{added}");
    pair.cli(&format!("resource set new --upstream {bare}/wrong")).await;
    assert!(last_error().await.contains("status 404"));
    pair.cli(&format!("resource set new --upstream {bare}")).await;
    assert!(last_error().await.contains("publishes no OAuth metadata"));
    pair.cli(&format!("resource set new --upstream {}/other/mcp", pair.origin)).await;
    assert!(last_error().await.contains("not its URL here"));
    let moved = pair.cli(&format!("resource set new --upstream {}/old", pair.origin)).await;
    assert!(moved.contains("The upstream answered.") && last_error().await == "null", "{moved}");
    assert_eq!(pair.env.app.cli(&["resource", "show", "new"]).await["upstream"], format!("{}/mcp", pair.origin));
}
