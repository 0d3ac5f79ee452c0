//! Knowing why, and needing less.

use serde_json::json;

use super::arguments::{ruled, tools};
use super::{names, serving};
use crate::console::studio::{assert_mistake, assert_says, text, texts};
use crate::harness::{DAY, Level};

#[tokio::test]
async fn explain_shows_the_steps_up_to_the_one_that_refuses_and_leaves_no_trace() {
    let env = ruled().await;
    let key = env.key_made_with("--scope create --rate 1").await;
    let explain = async |call: &str| env.run(&format!("explain {} {call}", key.id)).await;
    for (call, last, reason) in [
        ("delete_account", "blocklist", "blocked_action"),
        ("absent", "catalog", "unknown_action"),
        (r#"write_file --arguments {"path":"/etc/passwd"}"#, "arguments", "argument_not_allowed"),
        (r#"issues --arguments {"method":"purge"}"#, "case", "disabled_action"),
        (r#"issues --arguments {"method":"delete"}"#, "approval", "approval_required"),
    ] {
        let explained = explain(call).await.json();
        let (refusing, earlier) = explained["steps"].as_array().unwrap().split_last().unwrap();
        assert_eq!(json!([refusing["step"], refusing["passed"], explained["reason"]]), json!([last, false, reason]));
        assert!(earlier.iter().all(|step| step["passed"] == true));
    }
    assert!(env.text_of(&format!("explain {} search", key.id)).await.ends_with("Allowed.\n"));
    assert!(explain("search --arguments [1]").await.stderr.contains("a JSON object"));
    assert!(env.run(&format!("explain {} search", key.secret)).await.stderr.contains("not its id"));
    assert!(env.app.open_approvals().await.is_empty() && env.app.last_use(&key.id).await.is_none());
    env.client(&key.secret).call("search").await.expect_done();
    env.revoke(&key.id).await;
    assert_eq!(explain("search").await.json()["reason"], "revoked");
}

#[tokio::test]
async fn a_keys_page_tries_a_call() {
    let env = ruled().await;
    let browser = env.app.signed_in("owner").await;
    let form = browser.get(&format!("/credentials/{}", env.read.id)).await.form("#try button").set("action", "issues");
    let page = browser.submit(&form.clone().set("arguments", r#"{"method": "<b>"}"#)).await.expect(200);
    assert!(text(&page, "#verdict").starts_with("Refused with insufficient_scope"));
    assert_eq!(texts(&page, "#steps tbody th"), ["Credential", "Access", "Blocklist", "Catalog", "Case", "Level"]);
    assert_eq!(page.form("#try button").value("arguments"), Some(r#"{"method": "<b>"}"#));
    assert_eq!(
        text(&browser.submit(&form.clone().set("arguments", r#"{"method":"get"}"#)).await, "#verdict"),
        "Allowed."
    );
    assert_mistake(&browser.submit(&form.set("arguments", "method=get")).await, "arguments", "a JSON object");
    env.assert_nothing_reached_the_upstream();
}

#[tokio::test]
async fn a_key_is_narrowed_to_what_it_used_in_the_last_30_days() {
    let env = ruled().await;
    let call = |name: &str, arguments| json!({ "name": name, "arguments": arguments });
    env.creator().ask("tools/call", call("send_mail", json!({ "to": "a@example.com" }))).await.expect_done();
    env.app.flush_usage().await;
    env.app.clock.advance(31 * DAY);
    let (browser, path) = (env.app.signed_in("owner").await, format!("/credentials/{}", env.create.id));
    assert!(texts(&browser.get(&path).await.expect(200), "#narrow").is_empty());

    env.creator().call("search").await.expect_done();
    env.creator().ask("tools/call", call("issues", json!({ "method": "get" }))).await.expect_done();
    env.creator().call("write_file").await.expect_tool_error("not allowed");
    let page = browser.get(&path).await;
    assert_says(&page, "In the last 30 days it used 2 of the 6 things that it may do, and only read.");
    assert_mistake(&browser.submit(&page.form("[name=keep]").without("keep")).await, "keep", "at least one");
    let page = browser.follow(browser.submit(&page.form("[name=keep]").without("level")).await).await;
    assert_eq!(names(&env.listed(&env.creator(), &tools()).await), ["issues", "search"]);
    let calls = r#"
        allowed search {}
        outside_toolsets send_mail {"to":"a@example.com"}"#;
    env.assert_decisions(&env.create, calls).await;
    assert_eq!(
        env.app.explain(&env.create.id, "resources/read", &json!({ "uri": "file:///a" })).await["allowed"],
        false
    );

    browser.submit(&page.form("[name=keep]")).await.expect(303);
    assert_eq!(env.app.credential(&env.create.id).await.scope.level, Level::Read);
    env.assert_decisions(&env.create, r#"insufficient_scope issues {"method":"create"}"#).await;
    browser.submit(&page.form("[value=lift]").set("do", "lift")).await.expect(303);
    assert_eq!(env.app.credential(&env.create.id).await.limits.actions, None);
}

#[tokio::test]
async fn narrowing_keeps_what_a_dispatcher_ran_and_what_waits_for_approval() {
    let catalog = "actions = { call_tool.level = 'read', look.level = 'read', other.level = 'read' }";
    let env = serving(&[], Some(catalog)).await;
    env.assert_decisions(&env.read, r#"allowed call_tool {"name":"look"}"#).await;
    let browser = env.app.signed_in("owner").await;
    browser.submit(&browser.get(&format!("/credentials/{}", env.read.id)).await.form("[name=keep]")).await.expect(303);
    let calls = r#"allowed call_tool {"name":"look"}
        outside_toolsets call_tool {"name":"other"}"#;
    env.assert_decisions(&env.read, calls).await;

    let env = ruled().await;
    env.assert_decisions(&env.create, r#"approval_required issues {"method":"delete"}"#).await;
    let page = env.app.signed_in("owner").await.get(&format!("/credentials/{}", env.create.id)).await;
    assert_eq!(page.form("[name=keep]").value("level"), None);
}
