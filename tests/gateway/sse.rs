//! Upstreams that speak HTTP+SSE.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::gateway::env::{TestEnv, in_time};
use crate::gateway::mock::Mock;
use crate::gateway::processes::{Said, names, text_of};
use crate::gateway::puppet::tools;
use crate::harness::{Location, TestApp, eventually, run, send, serve};

const SECRET: &str = "s3cr3t-of-the-operator";

type Streams = Arc<Mutex<Vec<Option<mpsc::UnboundedSender<std::io::Result<String>>>>>>;

/// Its tools answer with the number of their stream, except `look`, which ends that.
async fn server(path: &str, messages_at: String) -> String {
    holding(path, messages_at, Arc::default()).await
}

/// While `holds` is set, it leaves the POST of `notifications/initialized` unanswered. That of a call which wants
/// progress gets a redirect, once the progress has been sent and `holds` is unset.
async fn holding(path: &str, messages_at: String, holds: Arc<AtomicBool>) -> String {
    let (streams, for_posts) = (Streams::default(), |streams: &Streams| Arc::clone(streams));
    let open = for_posts(&streams);
    let listen = async move || {
        let ((sender, mut events), mut all) = (mpsc::unbounded_channel(), open.lock().unwrap());
        sender
            .send(Ok(format!(": hello\r\n\r\nevent: endpoint\r\ndata: {messages_at}/messages/{}\r\n\r\n", all.len())))
            .unwrap();
        all.push(Some(sender));
        (
            [("content-type", "text/event-stream")],
            Body::from_stream(futures_util::stream::poll_fn(move |it| events.poll_recv(it))),
        )
    };
    let take = async move |Path(number): Path<usize>, Json(message): Json<Value>| {
        if message["method"] == "notifications/initialized" && holds.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        if let Some(token) = message.pointer("/params/_meta/progressToken") {
            let progress = json!({ "method": "notifications/progress", "params": { "progressToken": token } });
            streams.lock().unwrap()[number].as_ref().unwrap().send(Ok(format!("data: {progress}\n\n"))).unwrap();
            while holds.load(Ordering::Relaxed) {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            return Redirect::temporary(&format!("/as/{SECRET}")).into_response();
        }
        let (stream, text) = (
            &mut streams.lock().unwrap()[number],
            json!({ "content": [{ "type": "text", "text": number.to_string() }] }),
        );
        let result = match message["method"].as_str().unwrap() {
            "initialize" => json!({ "protocolVersion": "2024-11-05", "capabilities": { "tools": {} } }),
            "tools/list" => json!({ "tools": tools() }),
            _ => text,
        };
        if message["params"]["name"] == "look" {
            *stream = None;
        } else if !message["id"].is_null() {
            let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
            stream.as_ref().unwrap().send(Ok(format!("event: message\ndata: {answer}\n\n"))).unwrap();
        }
        StatusCode::ACCEPTED.into_response()
    };
    serve(Router::new().route(path, get(listen)).route("/messages/{number}", post(take))).await + path
}

/// Returns once the gateway has read its tools.
async fn in_front_of(url: &str) -> TestEnv {
    let app = TestApp::start().await;
    let resource = app.resource_at("studio", Location::Upstream(url), None).await;
    let env = TestEnv::around(app, Mock::down(), resource).await;
    let lists_them = async || env.reader().ask("tools/list", json!({})).await.body.contains("whoami");
    eventually("the tools are listed", lists_them).await;
    env
}

#[tokio::test]
async fn it_is_found_out_and_each_user_gets_a_stream_that_is_opened_again_when_it_ends() {
    let env = in_front_of(&server("/events", String::new()).await).await;
    let client = env.reader().initialized(json!({})).await;
    assert_eq!(names(&client.ask("tools/list", json!({})).await.result()), ["whoami", "look"]);
    let own = client.whoami().await;
    assert_eq!(
        text_of(&send(env.creator().stateless("tools/call", json!({ "name": "draw" }), json!({}))).await.result()),
        own
    );
    assert_ne!(env.neighbour().await.whoami().await, own);

    client.call("look").await.expect_refusal(502, -31502, "may have been carried out");
    assert_ne!(client.whoami().await, own);
}

#[tokio::test]
async fn its_headers_go_to_no_other_origin_that_it_names() {
    let (app, elsewhere) = (TestApp::start().await, Mock::start());
    let url = server("/sse", elsewhere.url.clone()).await;
    let add = ["resource", "add", "studio", "--upstream-header-stdin", "--upstream", &url];
    let ran = run(app.database.command().args(add), "X-Key: open sesame\r\nX-Team: blue\r\n").await;
    assert!(ran.stderr.contains("another origin"), "{}", ran.stderr);
    assert!(elsewhere.imports().is_empty());
}

#[tokio::test]
async fn a_confirmation_whose_post_is_never_answered_does_not_hold_calls_for_good() {
    let holds = Arc::<AtomicBool>::default();
    let env = in_front_of(&holding("/events", String::new(), Arc::clone(&holds)).await).await;
    let neighbour = env.neighbour().await;
    holds.store(true, Ordering::Relaxed);
    in_time(neighbour.whoami()).await;
}

#[tokio::test]
async fn a_failure_that_comes_after_progress_is_recorded_without_the_secret() {
    let holds = Arc::<AtomicBool>::default();
    let url = holding("/events", String::new(), Arc::clone(&holds)).await;
    let env = in_front_of(&format!("{url}?token={SECRET}")).await;
    env.reader().whoami().await;
    holds.store(true, Ordering::Relaxed);
    let call = env.reader().request("tools/call", json!({ "name": "whoami", "_meta": { "progressToken": 1 } }));
    let mut said = Said::to(call).await.unwrap();
    assert_eq!(said.next().await["method"], "notifications/progress");
    holds.store(false, Ordering::Relaxed);

    let last_error = async || {
        env.app.flush_usage().await;
        env.app.cli(&["resource", "show", "studio"]).await["last_error"].to_string()
    };
    eventually("the failure is recorded", async || last_error().await.contains("redirect")).await;
    assert!(last_error().await.contains("/as/***"));
}
