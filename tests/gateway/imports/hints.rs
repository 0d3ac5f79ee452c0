//! A hint that becomes less safe tightens its entry, unless an admin set the level.

use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use futures_util::FutureExt;
use serde_json::{Value, json};

use super::{has, importing, list, reading, tool};
use crate::gateway::env::TestEnv;
use crate::gateway::mock::Mock;
use crate::harness::{HOUR, Level, MINUTE, Role, eventually, render_catalog};

fn writing(name: &str) -> Value {
    tool(name, json!({ "readOnlyHint": false, "destructiveHint": false }))
}

fn destroying(name: &str) -> Value {
    tool(name, json!({ "destructiveHint": true }))
}

/// Whose tool `look` was read-only at the import, and now writes.
async fn changed_unseen() -> TestEnv {
    let mock = Mock::start();
    mock.offer(json!([reading("look")]));
    let env = importing(mock).await;
    env.reader().call("look").await.expect_done();
    env.mock.offer(json!([writing("look")]));
    env
}

async fn assert_tightens(env: &TestEnv) {
    eventually("look needs create", async || has(env, "look").await.level == Level::Create).await;
}

#[tokio::test]
async fn the_list_that_shows_the_change_already_leaves_the_tool_out() {
    let env = changed_unseen().await;
    assert_eq!(list(&env, json!([writing("look")])).await, json!([]));
    env.reader().call("look").await.expect_tool_error("needs the scope");
    env.creator().call("look").await.expect_done();

    list(&env, json!([destroying("look")])).await;
    list(&env, json!([reading("look")])).await;
    env.creator().call("look").await.expect_tool_error("Approval link");
    let log = json!(env.app.audit("catalog.imported").await).to_string();
    assert!(log.contains("look: level read to create") && log.contains("look: needs approval"), "{log}");
}

#[tokio::test]
async fn a_call_does_not_rest_on_an_old_hint() {
    let env = changed_unseen().await;
    env.app.clock.advance(2 * MINUTE);
    env.reader().call("look").await.expect_tool_error("needs the scope");
}

async fn changed_and_slow_to_list() -> TestEnv {
    let env = changed_unseen().await;
    env.mock.answer_imports(|seen| {
        let page = json!({ "id": seen.json()["id"], "result": { "tools": [writing("look")] } }).to_string();
        let late = tokio::time::sleep(Duration::from_secs(5)).map(|()| std::io::Result::Ok(page));
        Response::new(Body::from_stream(late.into_stream()))
    });
    env.app.clock.advance(2 * MINUTE);
    env
}

#[tokio::test]
async fn nor_does_it_when_the_list_is_slow() {
    changed_and_slow_to_list().await.reader().call("look").await.expect_tool_error("needs the scope");
}

#[tokio::test]
async fn waiting_for_the_list_counts_as_silence_which_a_proxy_would_end() {
    let env = changed_and_slow_to_list().await;
    env.app.set("upstream_timeout", "4s").await;
    assert_eq!(env.creator().call("look").await.header("content-type"), Some("text/event-stream"));
}

#[tokio::test]
async fn the_upstreams_notice_of_a_change_counts_for_the_next_call() {
    let env = changed_unseen().await;
    let notice = json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed" });
    env.mock.answer_events(format!("data: {notice}\n\ndata: {{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{{}}}}\n\n"));
    env.creator().call("look").await.result();
    env.reader().call("look").await.expect_tool_error("needs the scope");
}

#[tokio::test]
async fn a_server_that_nobody_calls_is_read_now_and_then_and_at_start_up() {
    let env = changed_unseen().await;
    env.app.clock.advance(HOUR);
    assert_tightens(&env).await;

    let env = changed_unseen().await;
    let _node = env.app.second_node().await;
    assert_tightens(&env).await;
}

#[tokio::test]
async fn only_a_level_that_an_admin_set_stays() {
    let names = ["confirmed", "chosen", "in_a_file"];
    let mock = Mock::start();
    mock.offer(json!([reading("confirmed"), reading("chosen")]));
    let env = importing(mock).await;
    has(&env, "chosen").await;
    list(&env, json!(names.map(reading))).await;

    env.app.user("admin", Role::Admin).await;
    let admin = env.app.signed_in("admin").await;
    let form = admin.get("/admin/resources/studio/tools").await.form("#change");
    admin.submit(&form.clone().set("tool", "confirmed")).await.expect(303);
    admin.submit(&form.set("tool", "chosen").set("level", "read")).await.expect(303);
    assert!(!has(&env, "confirmed").await.awaits_review);
    let file = env.app.database.folder().join("edited.toml");
    let edited = render_catalog(&env.catalog().await).replace("level = \"create\"", "level = \"read\"");
    std::fs::write(&file, edited).unwrap();
    env.app.cli(&["catalog", "set", "studio", file.to_str().unwrap(), "--yes"]).await;

    assert_eq!(list(&env, json!(names.map(destroying))).await, json!(["chosen", "in_a_file"].map(reading)));
    let confirmed = has(&env, "confirmed").await;
    assert!(confirmed.level == Level::Create && confirmed.approval && confirmed.awaits_review);
}

#[tokio::test]
async fn entries_that_the_first_release_stored_tighten_unless_an_admin_overruled_the_hint() {
    let env = TestEnv::new().await;
    let entry = |level: &str, awaits_review: bool| {
        json!({
            "level": level, "toolset": null, "scope": null, "rate": null, "price": null, "approval": false,
            "disabled": false, "blocked": null, "awaits_review": awaits_review,
        })
    };
    let actions = json!({ "look": entry("read", true), "draw": entry("create", true), "kept": entry("read", false),
        "reviewed": entry("read", false) });
    let stored = json!({ "unknown_actions": "create", "scopes": {}, "actions": actions });
    env.app.database.execute(&format!("UPDATE resources SET catalog = '{stored}' WHERE name = 'studio'")).await;
    env.mock.offer(json!([writing("look"), destroying("draw"), destroying("kept"), reading("reviewed")]));
    let import = env.app.cli(&["catalog", "import", "studio"]).await;
    assert_eq!(import["tightened"], json!(["draw", "look"]));
    env.reader().call("look").await.expect_tool_error("needs the scope");
    env.creator().call("draw").await.expect_tool_error("Approval link");
    env.reader().call("kept").await.expect_done();

    env.reader().call("reviewed").await.expect_done();
    assert_eq!(list(&env, json!([writing("reviewed")])).await, json!([]));

    // A file of that release, in which the admin overruled the hints and left the marks.
    let file = env.app.database.folder().join("old.toml");
    let old = "actions.look = { level = 'read', awaits_review = true }
               actions.draw = { level = 'create', awaits_review = true }";
    std::fs::write(&file, old).unwrap();
    env.app.cli(&["catalog", "set", "studio", file.to_str().unwrap(), "--yes"]).await;
    assert_eq!(env.app.cli(&["catalog", "import", "studio"]).await.get("tightened"), None);
}
