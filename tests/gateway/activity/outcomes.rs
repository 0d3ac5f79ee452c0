//! Every call leaves one record, which says how it ended.

use std::time::Duration;

use axum::http::StatusCode;
use serde_json::json;
use valetkey::guard::{Call, Guard};

use super::brief;
use crate::gateway::env::{TestEnv, message, read_until};
use crate::harness::{CATALOG, Choice, ConnectionLimits, Level, Limits, Node, Process, eventually, send};
use crate::service::guard::Protected;

#[tokio::test]
async fn a_record_says_when_who_what_and_how_long() {
    let env = TestEnv::new().await;
    let (grant, held, before) = (env.grant("create").await, env.mock.hold(), env.app.now());
    let call =
        tokio::spawn(send(env.client(&grant.access_token).request("tools/call", json!({ "name": "draw_image" }))));
    eventually("the call arrives", async || env.mock.count() == 1).await;
    tokio::time::sleep(Duration::from_millis(50)).await;
    held.send(crate::gateway::mock::result(&env.mock.last(), json!({ "content": [] }))).unwrap();
    call.await.unwrap().expect(200);

    let record = env.latest().await;
    let names = ["username", "user_id", "client_id", "resource", "action", "level", "outcome", "count", "address"];
    let expected =
        json!(["owner", env.owner.id, grant.client_id, "studio", "draw_image", "create", "ok", 1, "127.0.0.1"]);
    assert_eq!(json!(names.map(|name| &record[name])), expected);
    assert!(
        record["duration_ms"].as_f64().unwrap() >= 50.0
            && record["at"].as_str().unwrap() >= before.to_string().as_str()
    );
    let client = record["credential_name"].as_str().unwrap();
    assert_eq!(record["sentence"], format!("The application {client:?} of owner called draw_image at studio."));
    assert_eq!(env.app.audit("action.called").await[0]["detail"]["call"], record["id"]);
}

#[tokio::test]
async fn the_gateway_tells_a_result_from_a_tool_error_and_from_a_failure() {
    let env = TestEnv::new().await;
    let long = "\"isError\":true ".repeat(100_000);
    let answers = [
        (json!({ "result": { "content": [{ "type": "text", "text": long }] } }), "ok"),
        (json!({ "result": { "content": [{ "type": "text", "text": long }], "isError": true } }), "tool_error"),
        (json!({ "result": { "content": [], "isError": true } }), "tool_error"),
        (json!({ "result": { "content": [], "isError": false } }), "ok"),
        (json!({ "error": { "code": -32602, "message": "Unknown tool" } }), "failed rpc_error"),
        (json!({ "hello": 1 }), "failed upstream_bad_answer"),
    ];
    let mut expected = Vec::new();
    for (mut answer, outcome) in answers {
        (answer["jsonrpc"], answer["id"]) = ("2.0".into(), 1.into());
        for tool in ["list_media", "draw_image"] {
            env.mock.answer(axum::Json(answer.clone()));
            env.creator().call(tool).await;
            env.mock.answer_events(format!("data: {{\"method\":\"notifications/progress\"}}\n\ndata: {answer}\n\n"));
            env.creator().call(tool).await;
            expected.extend([format!("{tool} {outcome}"), format!("{tool} {outcome}")]);
        }
    }
    for status in [StatusCode::INTERNAL_SERVER_ERROR, StatusCode::BAD_REQUEST] {
        env.mock.answer((status, "no"));
        env.creator().call("draw_image").await;
        expected.push("draw_image failed upstream_bad_answer".into());
    }
    env.mock.go_down().await;
    env.creator().call("draw_image").await;
    expected.push("draw_image failed upstream_unreachable".into());
    assert_eq!(env.recorded().await, expected);
    let error = env.app.calls(json!({ "outcome": "failed" })).await.pop().unwrap();
    assert!(
        error["sentence"].as_str().unwrap().ends_with("but the server answered with an error (-32602)."),
        "{error}"
    );
}

#[tokio::test]
async fn a_call_that_ends_without_an_answer_says_why() {
    let env = TestEnv::new().await;
    let begin = async |client: &crate::gateway::env::Client| {
        let feed = env.mock.feed("text/event-stream");
        let mut stream = client.request("tools/call", json!({ "name": "draw_image" })).send().await.unwrap();
        read_until(&mut stream, "keep-alive").await;
        (feed, stream)
    };
    let (_feed, stream) = begin(&env.creator()).await;
    env.expect_latest("draw_image allowed unfinished").await;
    drop(stream);
    env.expect_latest("draw_image failed caller_left").await;

    let session = env.begin_session(&env.creator(), "one").await;
    let (feed, _stream) = begin(&env.creator().within(&session)).await;
    feed.send("id: 1\ndata:\n\n").await;
    drop(feed);
    env.expect_latest("draw_image allowed resumable").await;

    let (feed, _stream) = begin(&env.creator().within(&session)).await;
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 1 } });
    send(env.creator().within(&session).raw(cancel.to_string())).await.expect(202);
    drop(feed);
    env.expect_latest("draw_image failed cancelled").await;

    let _open = begin(&env.creator()).await;
    env.revoke(&env.create.id).await;
    env.expect_latest("draw_image failed cut_off").await;
    assert_eq!(env.recorded().await.len(), 4);
    env.app.flush_usage().await;
    assert_eq!(env.app.database.number("SELECT COUNT(*) FROM usage WHERE outcome LIKE 'upstream%'").await, 0);
}

#[tokio::test]
async fn a_caller_who_leaves_while_the_record_is_written_has_one_record() {
    let env = TestEnv::new().await;
    env.creator().call("list_media").await.expect_done();
    env.expect_latest("list_media ok").await;
    let call = env.creator().request("tools/call", json!({ "name": "draw_image" })).timeout(Duration::from_secs(1));
    let lock = env.app.database.hold_write_lock().await;
    assert!(call.send().await.unwrap_err().is_timeout());
    // For the gateway to see the connection close.
    tokio::time::sleep(Duration::from_millis(200)).await;
    drop(lock);
    eventually("it is written", async || env.app.audit("action.called").await.len() == 1).await;
    env.expect_latest("draw_image failed caller_left").await;
    assert_eq!((env.recorded().await.len(), &env.latest().await["level"]), (2, &json!("create")));
}

#[tokio::test]
async fn a_call_that_a_shutdown_cuts_is_not_blamed_on_its_caller() {
    let env = TestEnv::new().await;
    let limits = ConnectionLimits { drain: Duration::from_millis(10), ..ConnectionLimits::default() };
    let (node, _held) = (Node::start_with(env.app.database.options(), limits).await, env.mock.hold());
    let call = env.app.http.post(format!("{}/mcp/studio", node.url)).bearer_auth(&env.create.secret);
    let _call = tokio::spawn(call.json(&message("tools/call", json!({ "name": "draw_image" }))).send());
    eventually("the call arrives", async || env.mock.count() == 1).await;
    node.stop().await;
    assert_eq!(env.recorded().await, ["draw_image failed shutdown"]);
}

#[tokio::test]
async fn reads_prompts_and_refusals_are_recorded_and_handshakes_and_lists_are_not() {
    let env = TestEnv::new().await;
    let reader = env.reader();
    for method in ["initialize", "ping", "tools/list", "resources/list", "prompts/list"] {
        reader.ask(method, json!({})).await.expect(200);
    }
    env.app.introspect(&env.resource, &env.read.secret).await;
    env.app.explain(&env.read.id, "list_media", &json!({})).await;
    env.app.check(&env.resource, json!({ "token": env.read.secret, "action": "draw_image", "dry_run": true })).await;
    env.client("vk_key_none").call("list_media").await.expect(401);
    assert_eq!(env.recorded().await, [""; 0]);

    reader.ask("resources/read", json!({ "uri": "file:///a b.txt?token=hunter2" })).await.expect(200);
    assert_eq!(env.latest().await["uri"], "file:///a b.txt?token=[secret]");
    reader.ask("prompts/get", json!({ "name": "greet" })).await.expect(200);
    assert_eq!(env.latest().await["prompt"], "greet");
    for tool in ["draw_image", "delete_account", "lsit_media", "(other)", &format!("{}\0\n", env.read.secret)] {
        reader.call(tool).await;
    }
    reader.ask("tools/call", json!({ "name": "delete_account", "arguments": [] })).await.expect(400);
    reader.within("nobody's").call("list_media").await.expect(404);
    env.revoke(&env.read.id).await;
    reader.call("list_media").await.expect(401);
    reader.ask("initialize", json!({})).await.expect(401);
    let expected = [
        "resources/read ok",
        "prompts/get ok",
        "draw_image insufficient_scope",
        "delete_account blocked_action account.delete",
        "lsit_media unknown_action",
        "\"(other)\" unknown_action",
        "[secret] invalid_request",
        "(unreadable) invalid_request",
        "list_media invalid_request",
        "list_media revoked",
        "(no call) revoked",
    ];
    assert_eq!(env.recorded().await, expected);
}

#[tokio::test]
async fn the_check_api_and_the_guard_record_the_decision() {
    let env = TestEnv::with(&format!("unknown_actions = 'create'\n{CATALOG}")).await;
    let (app, token) = (&env.app, &env.create.secret);
    for asked in
        [json!({ "action": "list_media" }), json!({ "uri": "file:///a" }), json!({ "prompt": "greet" }), json!({})]
    {
        let mut body = asked;
        body["token"] = token.as_str().into();
        app.check(&env.resource, body).await;
    }
    let expected = ["list_media allowed", "resources/read allowed", "prompts/get allowed"];
    assert_eq!(env.recorded().await, expected);

    let own = app
        .resource_at(
            "own",
            crate::harness::Location::Uri("https://own.example"),
            Some(&format!("unknown_actions = 'create'\n{CATALOG}")),
        )
        .await;
    let key = app.key(&env.owner, &own, Level::Create).await;
    let guard = Guard::new(&app.issuer, &own.uri, &own.id, &own.secret).unwrap();
    let caller = Protected::by(guard).await.caller(&key.secret).await;
    for action in ["draw_image", "close_studio", "drwa_image"] {
        drop(caller.check(&Call::new(action)).await);
    }
    let records = app.calls(json!({ "resource": "own" })).await;
    assert_eq!(
        brief(&records),
        ["draw_image allowed", "close_studio blocked_action account.delete", "drwa_image allowed"]
    );
    let mistyped = " The catalog has no such action.";
    let says_so = |sentence: &serde_json::Value| sentence.as_str().unwrap().ends_with(mistyped);
    assert_eq!(Vec::from_iter(records.iter().map(|record| says_so(&record["sentence"]))), [true, false, false]);
    let events = app.cli(&["audit", "list", "--event", "action.called"]).await;
    assert!(says_so(&events[0]["sentence"]) && !says_so(&events[1]["sentence"]), "{events}");
}

#[tokio::test]
async fn paid_and_dispatched_calls_are_recorded_under_each_name() {
    let more = "[actions.render]\nlevel = 'create'\nprice = 5\n[actions.call_tool]\nlevel = 'read'";
    let env = TestEnv::with(&format!("{CATALOG}{more}")).await;
    let limits = Limits { budget: Some(5), auto_approve: 5, ..Limits::default() };
    let key =
        env.app.key_with(&env.owner, &env.resource, Choice { level: Level::Create, limits, ..Choice::default() }).await;
    env.creator().call("render").await;
    for _ in 0..2 {
        env.client(&key.secret).call("render").await;
    }
    for inner in ["list_media", "draw_image"] {
        env.creator()
            .ask("tools/call", json!({ "name": "call_tool", "arguments": { "name": inner } }))
            .await
            .expect_done();
    }
    let expected = [
        "render approval_required",
        "render ok",
        "render over_budget",
        "call_tool ok",
        "list_media ok",
        "call_tool ok",
        "draw_image ok",
    ];
    assert_eq!(env.recorded().await, expected);
    assert_eq!(env.app.calls(json!({ "action": "draw_image" })).await[0]["via"], "call_tool");
}

#[tokio::test]
async fn a_create_call_is_on_disk_before_it_runs_and_does_not_run_otherwise() {
    let env = TestEnv::with(&format!("{CATALOG}[actions.render]\nlevel = 'create'\nprice = 5")).await;
    let limits = Limits { budget: Some(50), auto_approve: 5, ..Limits::default() };
    let key =
        env.app.key_with(&env.owner, &env.resource, Choice { level: Level::Create, limits, ..Choice::default() }).await;
    let process = Process::serve(&env.app.database, &["--issuer", &env.app.issuer]).await;
    let (mut held, mut calls) = (Vec::new(), Vec::new());
    for tool in ["draw_image", "render"] {
        held.push(env.mock.hold());
        let body = message("tools/call", json!({ "name": tool }));
        calls.push(tokio::spawn(
            env.app.http.post(format!("{}/mcp/studio", process.url)).bearer_auth(&key.secret).json(&body).send(),
        ));
        eventually("the call arrives", async || env.mock.count() == held.len()).await;
    }
    process.kill().await;
    assert_eq!(env.recorded().await, ["draw_image allowed unfinished", "render allowed unfinished"]);

    env.app.database.execute("ALTER TABLE calls RENAME TO away").await;
    for tool in ["draw_image", "render"] {
        env.client(&key.secret).call(tool).await.expect(503);
    }
    assert_eq!((env.mock.count(), env.app.total_spent(&key.id).await), (2, 5));
    env.client(&key.secret).call("list_media").await.expect_done();
    env.app.database.execute("ALTER TABLE away RENAME TO calls").await;
    let later = ["draw_image failed unavailable", "render failed unavailable", "list_media ok"];
    assert_eq!(env.recorded().await[2..], later);
}
