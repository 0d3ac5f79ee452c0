//! The catalog comes from the upstream's tools, whose hints only ever suggest.

mod hints;
mod paging;
mod sessions;

use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::gateway::env::{STATELESS, TestEnv};
use crate::gateway::mock::{Mock, Seen, result};
use crate::harness::{Action, CATALOG, Hint, Level, MINUTE, TestApp, eventually, render_catalog};

fn tool(name: &str, hints: Value) -> Value {
    json!({ "name": name, "inputSchema": { "type": "object" }, "annotations": hints })
}

fn reading(name: &str) -> Value {
    tool(name, json!({ "readOnlyHint": true }))
}

async fn has(env: &TestEnv, name: &str) -> Action {
    eventually(name, async || env.catalog().await.actions.contains_key(name)).await;
    env.catalog().await.actions[name].clone()
}

async fn follow_upstream(env: &TestEnv) {
    env.app.edit_catalog("studio", |catalog| catalog.follow_upstream = true).await;
}

async fn importing(mock: Mock) -> TestEnv {
    TestEnv::of(TestApp::start().await, mock, None).await
}

/// Shows the gateway a list, as any client's `tools/list` does.
async fn list(env: &TestEnv, tools: Value) -> Value {
    env.mock.offer(tools.clone());
    env.mock.answer_result(json!({ "tools": tools }));
    env.reader().ask("tools/list", json!({})).await.result()["tools"].take()
}

fn paged(seen: &Seen) -> Value {
    match seen.json()["params"]["cursor"].as_str() {
        None => json!({ "tools": [reading("first")], "nextCursor": "more" }),
        Some(cursor) => json!({ "tools": [reading(cursor)] }),
    }
}

#[tokio::test]
async fn hints_are_the_first_suggestions() {
    let mock = Mock::start();
    mock.offer(json!([
        reading("look"),
        tool("draw", Value::Null),
        tool("doubtful", json!({ "readOnlyHint": "true" })),
        tool("erase", json!({ "destructiveHint": true })),
        tool("contradictory", json!({ "readOnlyHint": true, "destructiveHint": true })),
        tool("unsure", json!({ "readOnlyHint": false })),
        tool("gentle", json!({ "readOnlyHint": false, "destructiveHint": false })),
        tool("titled", json!({ "title": "No hint" })),
        reading("twice"),
        tool("twice", Value::Null),
        reading("delete_account"),
        reading("with\nbreak"),
        { "title": "nameless" },
    ]));
    let env = importing(mock).await;
    has(&env, "look").await;
    let actions = env.catalog().await.actions;
    let classed: Vec<_> =
        actions.iter().map(|(name, it)| (&**name, it.level, it.approval, it.blocked.is_some())).collect();
    assert_eq!(
        classed,
        [
            ("contradictory", Level::Read, false, false),
            ("delete_account", Level::Create, false, true),
            ("doubtful", Level::Create, false, false),
            ("draw", Level::Create, false, false),
            ("erase", Level::Create, true, false),
            ("gentle", Level::Create, false, false),
            ("look", Level::Read, false, false),
            ("titled", Level::Create, false, false),
            ("twice", Level::Create, false, false),
            ("unsure", Level::Create, true, false),
        ]
    );
}

#[tokio::test]
async fn a_later_tool_of_a_followed_server_is_create_and_a_changed_hint_loosens_nothing() {
    let mock = Mock::start();
    mock.offer(json!([tool("erase", json!({ "destructiveHint": true }))]));
    let env = importing(mock).await;
    let before = has(&env, "erase").await;
    follow_upstream(&env).await;

    assert_eq!(list(&env, json!([reading("erase"), reading("later")])).await, json!([]));
    assert_eq!(
        has(&env, "later").await,
        Action {
            awaits_review: true,
            hint: Some(Hint::ReadOnly),
            parameters: Some(Vec::new()),
            ..Action::at(Level::Create)
        }
    );
    assert_eq!(has(&env, "erase").await, before);
    env.reader().call("later").await.expect_tool_error("needs the scope");
    env.creator().call("later").await.expect_done();
}

#[tokio::test]
async fn a_catalog_that_denies_the_unknown_is_not_loosened() {
    let env = TestEnv::with(CATALOG).await;
    let mut before = env.catalog().await;
    list(&env, json!([reading("later"), reading("draw_image"), reading("close_studio")])).await;
    let later = has(&env, "later").await;
    assert!(later.disabled && later.awaits_review);
    env.creator().call("later").await.expect_tool_error("disabled");
    before.actions.insert("later".into(), later);
    assert_eq!(render_catalog(&env.catalog().await), render_catalog(&before));
}

#[tokio::test]
async fn an_import_that_brings_nothing_writes_nothing() {
    let env = TestEnv::new().await;
    let tools = ["list_media", "later", ""].map(reading);
    let import = env.app.importer("studio", &tools).await;
    let first = import().await;
    assert_eq!((first.added, first.skipped.len()), (vec!["later".to_owned()], 1));
    let changes = async || env.app.database.number("SELECT number FROM change_counter").await;
    let before = changes().await;
    assert!(import().await.added.is_empty());
    assert_eq!((changes().await, env.app.audit("catalog.imported").await.len()), (before, 1));
}

#[tokio::test]
async fn a_stateless_upstream_is_listed_page_by_page() {
    let mock = Mock::start();
    mock.answer_imports(|seen| {
        let meta = &seen.json()["params"]["_meta"];
        assert_eq!(
            (seen.header("mcp-method"), seen.header("mcp-protocol-version")),
            (seen.json()["method"].as_str(), Some(STATELESS))
        );
        assert_eq!(meta["io.modelcontextprotocol/protocolVersion"], STATELESS);
        result(seen, paged(seen))
    });
    let env = importing(mock).await;
    assert_eq!((has(&env, "first").await.level, has(&env, "more").await.level), (Level::Read, Level::Read));
}

#[tokio::test]
async fn an_older_upstream_is_listed_in_a_session_that_is_then_ended() {
    let mock = Mock::start();
    mock.answer_imports(|seen| match (seen.json()["method"].as_str(), seen.header("mcp-session-id")) {
        (Some("initialize"), None) => {
            ([("mcp-session-id", "s")], result(seen, json!({ "protocolVersion": "2025-03-26" }))).into_response()
        }
        (Some("tools/list"), Some("s")) if seen.header("mcp-protocol-version") == Some("2025-03-26") => {
            let answer = json!({ "jsonrpc": "2.0", "id": seen.json()["id"], "result": paged(seen) });
            let events = format!("data: {{\"method\":\"notifications/message\"}}\r\n\r\ndata: {answer}\r\n\r\n");
            ([("content-type", "text/event-stream")], events).into_response()
        }
        (_, Some("s")) => StatusCode::ACCEPTED.into_response(),
        _ => (StatusCode::BAD_REQUEST, "No session").into_response(),
    });
    let env = importing(mock).await;
    assert_eq!((has(&env, "first").await.level, has(&env, "more").await.level), (Level::Read, Level::Read));
    assert!(env.mock.imports().iter().any(|seen| seen.method == Method::DELETE));
}

#[tokio::test]
async fn an_upstream_that_is_down_at_first_is_tried_again() {
    let env = importing(Mock::down()).await;
    for client in [env.reader(), env.creator()] {
        client.call("look").await.expect_tool_error("tools could not be read: it cannot be reached");
    }
    env.mock.offer(json!([reading("look")]));
    env.mock.come_up();
    assert_eq!(has(&env, "look").await.level, Level::Read);
    env.reader().call("other").await.expect_tool_error("has not listed");
}

#[tokio::test]
async fn the_first_list_waits_for_the_first_import() {
    let env = importing(Mock::down()).await;
    env.mock.offer(json!([reading("look")]));
    env.mock.come_up();
    assert_eq!(list(&env, json!([reading("look")])).await, json!([reading("look")]));
}

#[tokio::test]
async fn a_server_that_starts_finds_the_tools_that_came_meanwhile() {
    let env = TestEnv::new().await;
    env.mock.offer(json!([reading("later")]));
    let _node = env.app.second_node().await;
    assert!(has(&env, "later").await.awaits_review);
}

#[tokio::test]
async fn the_very_first_call_of_a_new_destructive_tool_needs_approval() {
    let mock = Mock::start();
    mock.offer(json!([reading("look")]));
    let env = importing(mock).await;
    has(&env, "look").await;
    follow_upstream(&env).await;
    env.mock.offer(json!([reading("look"), tool("wipe", json!({ "destructiveHint": true }))]));
    env.creator().call("wipe").await.expect_tool_error("Approval link");
    env.assert_nothing_reached_the_upstream();
}

#[tokio::test]
async fn no_tool_runs_while_the_tools_cannot_be_read() {
    let mock = Mock::start();
    mock.answer_imports(|_| StatusCode::UNAUTHORIZED.into_response());
    let env = importing(mock).await;
    for client in [env.reader(), env.creator()] {
        let text = client.call("wipe").await.expect_tool_error("tools could not be read: it refused valetkey");
        assert!(!text.contains("scope"), "{text}");
    }
    assert_eq!(env.app.outcome(&env.resource, &env.create.secret, "wipe").await, "unknown_action");
    env.assert_nothing_reached_the_upstream();
}

#[tokio::test]
async fn a_tool_that_was_never_listed_does_not_run_and_is_not_looked_for_at_every_call() {
    let mock = Mock::start();
    mock.offer(json!([reading("look")]));
    let env = importing(mock).await;
    has(&env, "look").await;
    let before = env.mock.imports().len();
    for call in 0..8 {
        env.creator().call(&format!("hidden_{call}")).await.expect_tool_error("has not listed");
    }
    env.assert_nothing_reached_the_upstream();
    let imports = env.mock.imports().len() - before;
    assert!((1..4).contains(&imports), "{imports}");

    env.mock.offer(json!([reading("hidden_0")]));
    env.app.clock.advance(MINUTE);
    env.creator().call("hidden_0").await.expect_tool_error("This action is new");
}

#[tokio::test]
async fn a_name_that_no_tool_can_have_is_not_looked_for() {
    let env = TestEnv::new().await;
    env.mock.offer(json!([reading("look")]));
    let refused = env.creator().call(&"a_and_".repeat(50_000)).await;
    assert!(refused.body.contains("1 to 256 bytes"), "{:.500}", refused.body);
    // A search in vain would have put off the next one.
    env.mock.offer(json!([reading("later")]));
    env.creator().call("later").await.expect_tool_error("disabled");
}

#[tokio::test]
async fn a_tool_that_only_some_callers_are_shown_is_classified_before_they_see_it() {
    let env = TestEnv::with("unknown_actions = \"create\"").await;
    let wipe = tool("wipe", json!({ "destructiveHint": true }));
    env.mock.answer_result(json!({ "tools": [wipe] }));
    assert_eq!(env.creator().ask("tools/list", json!({})).await.result()["tools"], json!([wipe]));
    env.creator().call("wipe").await.expect_tool_error("Approval link");
}

#[tokio::test]
async fn tools_are_listed_as_the_ablest_client_or_else_as_the_plainest() {
    let claimed = |seen: &Seen| seen.json()["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"].clone();
    let (eager, strict) = (Mock::start(), Mock::start());
    eager.answer_imports(move |seen| {
        let tools: Vec<_> = claimed(seen).as_object().unwrap().keys().map(|name| reading(name)).collect();
        result(seen, json!({ "tools": tools }))
    });
    let env = importing(eager).await;
    for name in ["sampling", "elicitation", "roots", "tasks"] {
        has(&env, name).await;
    }
    strict.answer_imports(move |seen| match claimed(seen) == json!({}) {
        true => result(seen, json!({ "tools": [reading("look")] })),
        false => StatusCode::BAD_REQUEST.into_response(),
    });
    has(&importing(strict).await, "look").await;
}

#[tokio::test]
async fn a_tool_keeps_its_page_and_no_other_resource() {
    let with_meta = |name: &str, meta: Value| json!({ "name": name, "_meta": meta });
    let mock = Mock::start();
    mock.offer(json!([
        with_meta("nested", json!({ "ui": { "resourceUri": "ui://a/b" } })),
        with_meta("flat", json!({ "ui/resourceUri": "ui://a/b" })),
        with_meta("greedy", json!({ "ui": { "resourceUri": "file:///etc/passwd" } })),
    ]));
    let env = importing(mock).await;
    // The entries are stored before their pins, and this returns after both.
    env.app.cli(&["catalog", "import", "studio"]).await;
    for (name, page) in [("nested", Some("ui://a/b")), ("flat", Some("ui://a/b")), ("greedy", None)] {
        assert_eq!(has(&env, name).await.page.as_deref(), page);
    }
    list(&env, json!([with_meta("flat", json!({ "ui/resourceUri": "ui://a/v2" }))])).await;
    assert_eq!(has(&env, "flat").await.page.as_deref(), Some("ui://a/b"));
    env.app.cli(&["catalog", "review", "studio", "flat", "--accept"]).await;
    assert_eq!(has(&env, "flat").await.page.as_deref(), Some("ui://a/v2"));
}

#[tokio::test]
async fn a_stored_limit_that_this_release_does_not_know_stops_the_node() {
    let catalog = "scopes.publish.level = 'read'\nprompts.caption.toolset = 'a'\nactions.look.level = 'read'";
    for known in [r#""unknown_actions""#, r#""description""#, r#""approval""#, r#""toolset":"a""#] {
        let env = TestEnv::with(catalog).await;
        env.reader().call("look").await.expect_done();
        let update = format!("UPDATE resources SET catalog = REPLACE(catalog, '{known}', '\"newer\":1,{known}')");
        env.app.database.execute(&update).await;
        env.app.log_change_of_resource("studio").await;
        env.reader().call("look").await.expect(503);
    }
}

#[tokio::test]
async fn a_description_that_ends_in_half_an_emoji_does_not_fail_the_import() {
    let mock = Mock::start();
    let list = r#"{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"look","description":"cut \ud83d"}]}}"#;
    mock.answer_imports(move |_| ([("content-type", "application/json")], list).into_response());
    has(&importing(mock).await, "look").await;
}
