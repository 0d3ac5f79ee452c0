//! `connect`, line by line. tests/interop/connect.test.mjs has the official SDKs on both sides of it.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::computer::{Computer, Running, in_time};
use super::site::{Site, answer, events, open_stream, result, text};
use super::{STATELESS, TestEnv, studio};
use crate::harness::{MINUTE, eventually};

fn request(id: impl Into<Value>, method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params })
}

fn call(id: i32, tool: &str) -> Value {
    request(id, "tools/call", json!({ "name": tool }))
}

fn stateless(mut request: Value) -> Value {
    request["params"]["_meta"] = json!({ "io.modelcontextprotocol/protocolVersion": STATELESS });
    request
}

fn notification(name: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": format!("notifications/{name}"), "params": params })
}

fn connect(computer: &Computer, site: &Site) -> Running {
    computer.with_token("secret", &["connect", &site.url("/mcp")])
}

async fn shake_hands(relay: &mut Running) {
    assert!(relay.ask(request(0, "initialize", json!({}))).await["result"].is_object());
    relay.send(notification("initialized", json!({}))).await;
}

#[track_caller]
fn expect_error(answer: &Value, id: impl Into<Value>, cause: &str) {
    let message = answer["error"]["message"].as_str().unwrap_or_default();
    assert!(answer["id"] == id.into() && message.contains(cause), "{answer}");
}

#[tokio::test]
async fn every_request_is_answered_however_the_server_fails() {
    let (site, elsewhere, computer) = (Site::start().await, Site::start().await, Computer::new());
    let target = elsewhere.url("/mcp");
    site.route("/mcp", move |seen| match seen.json["params"]["name"].as_str().unwrap() {
        "page" => (StatusCode::BAD_GATEWAY, "<html>").into_response(),
        "empty" => StatusCode::ACCEPTED.into_response(),
        "cut" => events("data: {\"jsonrpc\""),
        "other id" => events(format!("data: {}\n\n", answer(&json!("other"), json!({})))),
        "no id" => {
            (StatusCode::BAD_REQUEST, r#"{"id": null, "error": {"code": -1, "message": "its own"}}"#).into_response()
        }
        "refused" => StatusCode::UNAUTHORIZED.into_response(),
        "moved" => (StatusCode::TEMPORARY_REDIRECT, [("location", target.clone())]).into_response(),
        _ => format!("\u{FEFF}{:#}\r\n", answer(&seen.json["id"], text("done"))).into_response(),
    });
    let mut relay = connect(&computer, &site);
    let cases = [
        ("page", "502"),
        ("empty", "no MCP result"),
        ("cut", "may have been carried out"),
        ("other id", "no MCP result"),
        ("no id", "its own"),
        ("refused", "VALETKEY_TOKEN"),
        ("moved", "redirects are not followed"),
    ];
    for (id, (tool, cause)) in (1..).zip(cases) {
        expect_error(&relay.ask(call(id, tool)).await, id, cause);
    }
    assert_eq!((site.seen().len(), elsewhere.seen().len()), (cases.len(), 0), "nothing is repeated or sent on");

    relay.send("\r\nnot JSON").await;
    expect_error(&relay.receive().await, Value::Null, "not valid JSON");
    expect_error(&relay.ask(json!([call(8, "a"), call(9, "a")])).await, 8, "batches");
    expect_error(&relay.receive().await, 9, "batches");
    relay.send("x".repeat(64 * 1024 * 1024 + 9)).await;
    expect_error(&relay.receive().await, Value::Null, "64 MiB");
    assert_eq!(relay.ask(call(10, "pretty")).await, answer(&json!(10), text("done")));
    let ended = relay.finish().await;
    assert!(ended.expect(0, "").is_empty() && !ended.stderr.contains("secret"));
}

#[tokio::test]
async fn a_script_may_send_everything_at_once_and_a_lost_session_is_begun_again() {
    let (site, computer) = (Site::start().await, Computer::new());
    let (mut sessions, mut is_ready) = (0, false);
    site.route("/mcp", move |seen| {
        match seen.method() {
            "initialize" => (sessions, is_ready) = (sessions + 1, false),
            "notifications/initialized" => is_ready = true,
            _ if seen.header("mcp-session-id") == Some("1") => return StatusCode::NOT_FOUND.into_response(),
            _ if !is_ready => return StatusCode::BAD_REQUEST.into_response(),
            _ => {}
        }
        ([("mcp-session-id", sessions.to_string())], studio(seen)).into_response()
    });
    let mut relay = connect(&computer, &site);
    let opening = [request(0, "initialize", json!({ "mine": 1 })), notification("initialized", json!({}))];
    for message in opening.into_iter().chain((1..=5).map(|id| call(id, "a"))) {
        relay.send(message).await;
    }
    let output = relay.finish().await;
    let mut answers: Vec<Value> = output.expect(0, "").lines().map(|line| line.parse().unwrap()).collect();
    answers.sort_by_key(|answer| answer["id"].as_i64());
    assert_eq!(answers[1..], (1..=5).map(|id| answer(&json!(id), text("done"))).collect::<Vec<_>>());
    let handshakes: Vec<_> = site.got("initialize").iter().map(|seen| seen.json["params"]["mine"].clone()).collect();
    assert_eq!((handshakes, site.got("DELETE")[0].header("mcp-session-id")), (vec![json!(1); 2], Some("2")));
}

#[tokio::test]
async fn a_signal_ends_the_session() {
    let (site, computer) = (Site::start().await, Computer::new());
    site.route("/mcp", |seen| ([("mcp-session-id", "s1")], studio(seen)));
    let mut relay = connect(&computer, &site);
    shake_hands(&mut relay).await;
    assert_eq!(relay.terminate().await, Some(0));
    assert_eq!(site.got("DELETE")[0].header("mcp-session-id"), Some("s1"));
}

#[tokio::test]
async fn a_session_that_is_refused_with_400_is_begun_again_and_no_other_400_is_repeated() {
    let (site, computer) = (Site::start().await, Computer::new());
    let mut sessions = 0;
    site.route("/mcp", move |seen| {
        sessions += i32::from(seen.method() == "initialize");
        let fault = match (seen.json["params"]["name"].as_str(), seen.header("mcp-session-id")) {
            (Some("bad"), _) => "Invalid arguments",
            (Some(_), Some("1")) => "Bad Request: No valid session ID provided",
            _ => return ([("mcp-session-id", sessions.to_string())], studio(seen)).into_response(),
        };
        (StatusCode::BAD_REQUEST, axum::Json(json!({ "error": { "code": -32000, "message": fault } }))).into_response()
    });
    let mut relay = connect(&computer, &site);
    shake_hands(&mut relay).await;
    expect_error(&relay.ask(call(1, "bad")).await, 1, "Invalid arguments");
    assert_eq!(relay.ask(call(2, "a")).await["result"], text("done"));
    assert_eq!((site.got("initialize").len(), site.got("tools/call").len()), (2, 3));
}

#[tokio::test]
async fn a_paid_call_is_repeated_in_a_new_session_only_if_its_charge_was_released() {
    let env = TestEnv::behind_gateway().await;
    env.store_spending_key().await;
    let mut calls = 0;
    env.site.route("/mcp", move |seen| {
        calls += i32::from(seen.method() == "tools/call");
        let own_error = json!({ "id": seen.json["id"], "error": { "code": 1, "message": "no such film" } });
        match (seen.method(), calls) {
            ("tools/call", 1) => StatusCode::NOT_FOUND.into_response(),
            ("tools/call", 3) => (StatusCode::NOT_FOUND, axum::Json(own_error)).into_response(),
            _ => ([("mcp-session-id", "1")], studio(seen)).into_response(),
        }
    });
    let mut relay = env.start("connect", &[]);
    shake_hands(&mut relay).await;
    assert_eq!(relay.ask(call(1, "render_film")).await["result"], text("done"));
    expect_error(&relay.ask(call(2, "render_film")).await, 2, "was charged");
    assert_eq!(env.app.database.number("SELECT CAST(SUM(amount) AS BIGINT) FROM charges").await, 80);
}

#[tokio::test]
async fn streams_are_resumed_and_a_servers_own_request_is_answered() {
    let (site, computer) = (Site::start().await, Computer::new());
    site.route("/mcp", |seen| match (seen.method(), seen.header("last-event-id")) {
        ("GET", None) => events(format!("id: g1\ndata: {}\n\n", request("s", "roots/list", json!({})))),
        ("GET", Some("g1")) => events(format!("id: g2\ndata: {}\n\n", notification("tools/list_changed", json!({})))),
        ("tools/call", _) => events("id: c1\nretry: 10\ndata:\n\n"),
        ("GET", Some("c1")) => events(format!("data: {}\n\n", answer(&json!(1), text("late")))),
        _ => studio(seen),
    });
    let mut relay = connect(&computer, &site);
    shake_hands(&mut relay).await;
    assert_eq!(relay.receive().await["method"], "roots/list");
    let roots = answer(&json!("s"), json!({ "roots": [] }));
    assert_eq!(relay.ask(roots.clone()).await["method"], "notifications/tools/list_changed");
    assert_eq!(relay.ask(call(1, "slow")).await["result"], text("late"));
    assert_eq!(relay.finish().await.expect(0, ""), "");
    assert_eq!((&site.got("POST")[0].json, site.got("tools/call").len()), (&roots, 1));
}

#[tokio::test]
async fn cancelling_closes_the_stream_and_tells_only_an_older_server() {
    let (site, computer) = (Site::start().await, Computer::new());
    let (opened, mut streams) = mpsc::unbounded_channel();
    site.route("/mcp", move |seen| {
        if seen.method() != "tools/call" {
            return studio(seen);
        }
        let (feed, stream) = open_stream(&notification("progress", json!({ "progress": 1 })));
        opened.send(feed).unwrap();
        stream
    });
    for (request, told) in [(stateless(call(1, "list_media")), 0), (call(1, "list_media"), 1)] {
        let mut relay = connect(&computer, &site);
        assert_eq!(relay.ask(request).await["method"], "notifications/progress");
        relay.send(notification("cancelled", json!({ "requestId": 1 }))).await;
        in_time(streams.recv().await.unwrap().closed()).await;
        assert_eq!(relay.finish().await.expect(0, ""), "");
        assert_eq!(site.got("notifications/cancelled").len(), told);
    }
}

#[tokio::test]
async fn a_running_relay_follows_login_expiry_and_logout() {
    let env = TestEnv::behind_gateway().await;
    let (opened, mut streams) = mpsc::unbounded_channel();
    env.site.route("/mcp", move |seen| {
        if seen.method() != "subscriptions/listen" {
            return studio(seen);
        }
        let (feed, stream) = open_stream(&notification("subscriptions/acknowledged", json!({})));
        opened.send(feed).unwrap();
        stream
    });
    let mut relay = env.start("connect", &[]);
    expect_error(&relay.ask(call(1, "list_media")).await, 1, "valetkey login");
    // A proof allows five minutes between the clocks.
    env.app.set("access_token_lifetime", "3m").await;
    env.login("read").await;
    let acknowledged = relay.ask(stateless(request(2, "subscriptions/listen", json!({})))).await;
    assert_eq!(acknowledged["method"], "notifications/subscriptions/acknowledged");

    env.app.clock.advance(4 * MINUTE);
    eventually("a second subscription", async || streams.len() == 2).await;
    let (_first, second) = (streams.recv().await, streams.recv().await.unwrap());
    let change = notification("tools/list_changed", json!({}));
    second.send(format!("data: {change}\n\n")).unwrap();
    assert_eq!(relay.receive().await, change);
    assert_eq!(relay.ask(stateless(call(3, "list_media"))).await["result"], text("done"));

    env.run("logout", &[]).await.expect(0, "");
    expect_error(&relay.receive().await, 2, "valetkey login");
    expect_error(&relay.ask(call(4, "list_media")).await, 4, "not signed in");
}

#[tokio::test]
async fn every_tool_is_listed_once_whatever_an_empty_cursor_leads_to() {
    let (site, computer) = (Site::start().await, Computer::new());
    for (behind_it, expected) in [(Some("second"), 2), (Some("first"), 1), (None, 1)] {
        site.route("/mcp", move |seen| {
            let tool = if seen.json["params"]["cursor"] == "" { behind_it } else { Some("first") };
            match (seen.method(), tool) {
                ("tools/list", Some(name)) => result(seen, json!({ "tools": [{ "name": name }], "nextCursor": "" })),
                ("tools/list", None) => {
                    axum::Json(json!({ "error": { "code": -32602, "message": "?" } })).into_response()
                }
                _ => studio(seen),
            }
        });
        let listed = computer.with_token("secret", &["tools", &site.url("/mcp"), "--json"]).finish().await.json();
        assert_eq!(listed.as_array().unwrap().len(), expected, "{listed}");
    }
}
