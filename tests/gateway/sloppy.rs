//! Clients and servers that bend the protocol, and can be understood in only one way.

use std::io::Write;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::gateway::env::{TestEnv, message};
use crate::gateway::mock::Mock;
use crate::harness::{TestApp, send};

const DONE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"content":[{"text":"done"}]}}"#;

fn gzip(content_type: &str, body: &str) -> Response {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(body.as_bytes()).unwrap();
    // Some servers end every body with a line break.
    let packed = [packer.finish().unwrap(), b"\n".into()].concat();
    ([("content-type", content_type), ("content-encoding", "gzip")], packed).into_response()
}

fn list(id: &Value, description: &str) -> String {
    let tool =
        |name, reads| json!({ "name": name, "description": description, "annotations": { "readOnlyHint": reads } });
    json!({ "jsonrpc": "2.0", "id": id, "result": { "tools": [tool("look", true), tool("draw", false)] } }).to_string()
}

#[tokio::test]
async fn gzip_is_decoded_under_the_same_size_limit() {
    let mock = Mock::start();
    mock.answer_imports(|seen| gzip("application/json", &list(&seen.json()["id"], "")));
    let env = TestEnv::of(TestApp::start().await, mock, None).await;
    for (content_type, before, after) in [("application/json", "", ""), ("text/event-stream", "data: ", "\n\n")] {
        let answer = |json: &str| env.mock.answer(gzip(content_type, &format!("{before}{json}{after}")));
        answer(DONE);
        let reply = env.reader().call("look").await;
        reply.expect_done();
        assert_eq!(reply.header("content-encoding"), None);
        answer(&list(&json!(1), ""));
        assert_eq!(env.reader().ask("tools/list", json!({})).await.result()["tools"].as_array().unwrap().len(), 1);
        answer(&list(&json!(1), &" ".repeat(9 << 20)));
        assert!(env.reader().ask("tools/list", json!({})).await.body.contains("limit of 16 MiB"));
    }
}

#[tokio::test]
async fn the_upstream_hears_both_types_accepted_and_a_client_that_takes_only_json_gets_json() {
    let env = TestEnv::new().await;
    let call = || {
        let request = env.app.post("/mcp/studio").bearer_auth(&env.read.secret);
        request.json(&message("tools/call", json!({ "name": "list_media" })))
    };
    let progress = "id: 1\ndata:\n\ndata: {\"method\":\"notifications/progress\"}\n\n";
    for (accept, expected) in [("*/*", "text/event-stream"), ("application/json", "application/json")] {
        env.mock.answer_events(format!("{progress}data: {DONE}\n\n"));
        let reply = send(call().header("accept", accept)).await;
        reply.expect_done();
        assert_eq!(reply.header("content-type"), Some(expected));
        assert_eq!(env.mock.last().header("accept"), Some("application/json, text/event-stream"));
    }
    env.mock.answer_events(progress);
    send(call().header("accept", "application/json")).await.expect_refusal(502, -31502, "may have been carried out");
}

#[tokio::test]
async fn an_answer_is_taken_for_what_it_is_whatever_its_label_and_a_list_is_still_filtered() {
    let env = TestEnv::new().await;
    let tools = json!({ "id": 1, "result": { "tools": [{ "name": "list_media" }, { "name": "draw_image" }] } });
    for label in ["text/plain", "text/html", ""] {
        for (before, expected) in [("\u{FEFF} ", "application/json"), ("data: ", "text/event-stream")] {
            env.mock.answer(([("content-type", label)], format!("{before}{DONE}")));
            let reply = env.reader().call("list_media").await;
            reply.expect_done();
            assert_eq!(reply.header("content-type"), Some(expected));
            assert!(before != "data: " || reply.body.ends_with("\n\n"), "the last event is ended");
            env.mock.answer(([("content-type", label)], format!("{before}{tools}")));
            assert_eq!(
                env.reader().ask("tools/list", json!({})).await.result()["tools"],
                json!([{ "name": "list_media" }])
            );
        }
    }
}

#[tokio::test]
async fn a_notification_gets_202_and_an_error_the_id_of_its_request() {
    let env = TestEnv::new().await;
    for answer in [StatusCode::NO_CONTENT.into_response(), axum::Json(json!({ "result": {} })).into_response()] {
        env.mock.answer(answer);
        let initialized = env.reader().raw(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        assert_eq!(send(initialized).await.expect(202).body, "");
    }
    for status in [StatusCode::OK, StatusCode::BAD_REQUEST] {
        env.mock.answer((status, axum::Json(json!({ "id": null, "error": { "code": -32600, "message": "no" } }))));
        let reply = env.reader().call("list_media").await;
        reply.expect_refusal(status.as_u16(), -32600, "no");
        assert_eq!(reply.json()["id"], 1);
    }
    env.mock.answer((StatusCode::UNPROCESSABLE_ENTITY, axum::Json(json!({ "detail": "no" }))));
    let said = env.reader().call("list_media").await.expect(422).json();
    assert_eq!((&said["id"], &said["error"]["data"]["detail"]), (&json!(1), &json!("no")));
}
