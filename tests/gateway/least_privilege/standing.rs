//! A yes for an hour or a day.

use serde_json::json;

use super::{serving, tool};
use crate::console::studio::texts;
use crate::gateway::env::TestEnv;
use crate::harness::{Browser, DAY, HOUR, Level, MINUTE, Reply, Role};

const CATALOG: &str = "
    actions.click = { level = 'create', approval = true, arguments.frame.absent = true }
    actions.type = { level = 'create', approval = true }
    actions.wipe = { level = 'create', approval = true, standing_approval = false }
    actions.render = { level = 'create', approval = true, price = 5 }
    actions.call_tool.level = 'create'";

async fn asking() -> (TestEnv, Browser) {
    let env =
        serving(&["click", "type", "wipe", "render", "call_tool"].map(|name| tool(name, "", "")), Some(CATALOG)).await;
    let browser = env.app.signed_in("owner").await;
    (env, browser)
}

async fn approval_page(env: &TestEnv, browser: &Browser, tool: &str) -> Reply {
    let refusal = env.creator().call(tool).await.result();
    browser.get(refusal["_meta"]["valetkey/refusal"]["approval"]["url"].as_str().unwrap()).await.expect(200)
}

async fn answer(env: &TestEnv, browser: &Browser, tool: &str, decision: &str) -> Reply {
    browser.submit(&approval_page(env, browser, tool).await.form("[name=decision]").set("decision", decision)).await
}

#[tokio::test]
async fn one_tool_is_allowed_for_one_credential_within_its_rules_for_an_hour() {
    let (env, browser) = asking().await;
    assert_eq!(texts(&approval_page(&env, &browser, "click").await, "#stop-asking button").len(), 4);
    answer(&env, &browser, "click", "tool_hour").await.expect(303);
    let calls = r#"
        allowed click {}
        allowed click {"on":"another"}
        argument_not_allowed click {"frame":1}
        approval_required type {}
        approval_required call_tool {"name":"type"}"#;
    env.assert_decisions(&env.create, calls).await;
    env.assert_decisions(&env.app.key(&env.owner, &env.resource, Level::Create).await, "approval_required click {}")
        .await;
    env.app.clock.advance(HOUR - MINUTE);
    env.assert_decisions(&env.create, "allowed click {}").await;
    env.app.clock.advance(MINUTE);
    env.assert_decisions(&env.create, "approval_required click {}").await;
    assert_eq!(env.app.audit("approval.standing").await.len(), 1);
}

#[tokio::test]
async fn all_tools_never_means_one_that_costs_is_ruled_out_or_was_denied() {
    let (env, browser) = asking().await;
    for tool in ["wipe", "render"] {
        assert!(texts(&approval_page(&env, &browser, tool).await, "#stop-asking").is_empty());
        answer(&env, &browser, tool, "all_day").await.expect(400);
    }
    answer(&env, &browser, "type", "deny").await.expect(303);
    answer(&env, &browser, "click", "all_day").await.expect(303);
    let calls = r#"
        allowed type {"text":"a"}
        approval_denied type {}
        approval_required wipe {}
        approval_required call_tool {"name":"wipe"}
        approval_required render {}"#;
    env.assert_decisions(&env.create, calls).await;
    let costly = json!({ "token": env.create.secret, "action": "type", "arguments": {}, "cost": { "items": [{ "label": "a", "amount": 1 }] } });
    assert_eq!(env.app.check(&env.resource, costly).await["reason"], "approval_required");
    env.app.clock.advance(DAY - MINUTE);
    env.assert_decisions(&env.create, "allowed type {}").await;
    env.app.clock.advance(MINUTE);
    env.assert_decisions(&env.create, "approval_required type {}").await;
}

#[tokio::test]
async fn the_keys_page_shows_it_and_takes_it_back_and_nobody_elses_does() {
    let (env, browser) = asking().await;
    answer(&env, &browser, "click", "tool_day").await.expect(303);
    env.creator().call("click").await.expect_done();
    let page = browser.get(&format!("/credentials/{}", env.create.id)).await;
    assert_eq!(texts(&page, "#standing code"), ["click"]);
    let form = page.form("[action$=take-back]");

    env.app.user("stranger", Role::Member).await;
    let stranger = env.app.signed_in("stranger").await;
    let csrf = stranger.open("/").await.form("[name=csrf]").value("csrf").unwrap().to_owned();
    for path in ["take-back", "try", "narrow"] {
        let mut foreign = form.clone().set("csrf", &csrf).set("keep", "type");
        foreign.action = form.action.join(path).unwrap();
        stranger.submit(&foreign).await.expect(404);
    }
    env.assert_decisions(&env.create, "allowed click {}").await;
    assert!(texts(&browser.follow(browser.submit(&form).await).await, "#standing").is_empty());
    env.assert_decisions(&env.create, "approval_required click {}").await;
}

#[tokio::test]
async fn an_admin_rules_it_out_for_those_already_given() {
    let (env, browser) = asking().await;
    answer(&env, &browser, "click", "all_hour").await.expect(303);
    let admin = env.admin().await;
    let form = admin.get("/admin/resources/studio/rules?tool=type").await.form("#rules");
    admin.submit(&form.set("standing_approval", "no")).await.expect(303);
    env.assert_decisions(&env.create, "approval_required type {}\nallowed click {}").await;
}
