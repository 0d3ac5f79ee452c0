//! `arguments`, `cases` and `--only`.

use serde_json::{Value, json};

use super::{names, serving, tool};
use crate::console::studio::{assert_mistake, assert_says, texts};
use crate::gateway::env::TestEnv;
use crate::harness::{Level, TestKey, outcome, send};

pub const RULES: &str = r#"
[actions.write_file]
level = "create"
[actions.write_file.arguments]
path = { under = "/srv/docs/drafts" }

[actions.send_mail]
level = "create"
[actions.send_mail.arguments]
to = { domains = ["example.com"] }
"options.copies" = { max = 3, optional = true }
bcc = { absent = true }

[actions.issues]
level = "create"
[[actions.issues.cases]]
when = { method = { one_of = ["get", "list"] } }
level = "read"
[[actions.issues.cases]]
when = { method = { one_of = ["delete"] } }
approval = true
[[actions.issues.cases]]
when = { method = { one_of = ["purge"] } }
disabled = true
[[actions.issues.cases]]
when = { method = { one_of = ["fund"] } }
blocked = "billing.pay"

[actions.search]
level = "read"

[resources."file:///secret/"]
disabled = true
[resources."file:///drafts/"]
level = "create"
[prompts.leak]
disabled = true
[prompts.caption.arguments]
tone = { one_of = ["kind"] }
"#;

pub fn tools() -> Vec<Value> {
    let (mut issues, mut mail) = (tool("issues", "", "method repo"), tool("send_mail", "", "to bcc options"));
    issues["inputSchema"]["properties"]["method"]["enum"] = json!(["get", "list", "create", "delete", "purge", "fund"]);
    mail["inputSchema"]["properties"]["options"] = json!({ "properties": { "copies": { "maximum": 100 } } });
    vec![issues, tool("search", "", "query"), mail, tool("write_file", "", "path repo")]
}

pub async fn ruled() -> TestEnv {
    serving(&tools(), Some(RULES)).await
}

#[tokio::test]
async fn every_entry_point_holds_a_call_to_the_rules() {
    let env = ruled().await;
    let calls = r#"
        allowed write_file {"path":"/srv/docs/drafts/a.md"}
        argument_not_allowed write_file {"path":"/srv/docs/drafts/../a.md"}
        argument_not_allowed write_file {"path":"/srv/docs/drafts/a.md","Path":"/etc/passwd"}
        argument_not_allowed write_file {"path":7}
        argument_not_allowed write_file {}
        allowed send_mail {"to":["a@example.com","b@example.com"],"options":{"copies":3}}
        argument_not_allowed send_mail {"to":["a@example.com","b@example.net"]}
        argument_not_allowed send_mail {"to":"a@example.com","options":{"copies":4}}
        argument_not_allowed send_mail {"to":"a@example.com","bcc":"b@example.net"}"#;
    env.assert_decisions(&env.create, calls).await;
    env.creator().call("write_file").await.expect_tool_error("path must be under /srv/docs/drafts");
    for action in ["write_file", "issues"] {
        assert_eq!(env.app.outcome(&env.resource, &env.create.secret, action).await, "argument_not_allowed");
    }

    let twice = r#"{"path":"/etc/passwd","path":"/srv/docs/drafts/a"}"#;
    let body = format!(r#"{{"token":"{}","action":"write_file","arguments":{twice}}}"#, env.create.secret);
    let answer = send(env.app.check_request(&env.resource).header("content-type", "application/json").body(body)).await;
    assert_ne!(answer.json()["allowed"], true);
}

#[tokio::test]
async fn the_case_decides_and_an_unclear_one_is_the_strictest_that_could_apply() {
    let env = ruled().await;
    let reading = r#"
        allowed issues {"method":"get"}
        insufficient_scope issues {"method":"create"}
        insufficient_scope issues {"method":"GET"}
        insufficient_scope issues {}"#;
    env.assert_decisions(&env.read, reading).await;
    let creating = r#"
        allowed issues {"method":"create"}
        approval_required issues {"method":"delete"}
        approval_required issues {"method":" Delete"}
        disabled_action issues {"method":"purge"}
        blocked_action issues {"method":"fund"}
        blocked_action issues {"method":"get","Method":"x"}
        blocked_action issues {"method":{"is":"get"}}"#;
    env.assert_decisions(&env.create, creating).await;
    env.reader().call("issues").await.expect_tool_error(r#"may call issues only when method is "get" or "list""#);
}

#[tokio::test]
async fn a_case_holds_for_a_list_whose_items_all_do() {
    let catalog = "actions.read_many = { level = 'create', cases = [{ when.paths.under = '/srv', level = 'read' }] }";
    let env = serving(&[], Some(catalog)).await;
    let calls = r#"
        allowed read_many {"paths":["/srv/a","/srv/b"]}
        insufficient_scope read_many {"paths":["/srv/a","/etc/b"]}
        insufficient_scope read_many {"paths":[]}"#;
    env.assert_decisions(&env.read, calls).await;
}

#[tokio::test]
async fn listed_schemas_carry_each_credentials_limits() {
    let env = ruled().await;
    let listed = env.listed(&env.reader(), &tools()).await;
    assert_eq!(names(&listed), ["issues", "search"]);
    assert_eq!(listed[0]["inputSchema"]["properties"]["method"]["enum"], json!(["get", "list"]));
    assert_eq!((&listed[0]["inputSchema"]["required"], &listed[1]), (&json!(["method"]), &tools()[1]));

    let listed = env.listed(&env.creator(), &tools()).await;
    let [issues, _, mail, file] = [0, 1, 2, 3].map(|at| &listed[at]["inputSchema"]["properties"]);
    assert_eq!(issues["method"]["enum"], json!(["get", "list", "create", "delete"]));
    assert_eq!((&mail["options"]["properties"]["copies"]["maximum"], mail.get("bcc")), (&json!(3), None));
    assert_eq!(mail["to"]["description"], "It must be an e-mail address or URL at example.com.");
    assert_eq!(file["path"]["pattern"], "^/srv/docs/drafts(/|$)");
}

#[tokio::test]
async fn resources_and_prompts_can_be_disabled_or_limited() {
    let env = ruled().await;
    let prompt = |name: &str, tone: &str| ("prompts/get", json!({ "name": name, "arguments": { "tone": tone } }));
    let read = |uri: &str| ("resources/read", json!({ "uri": uri }));
    for (expected, (method, params)) in [
        ("allowed", read("file:///docs/a")),
        ("disabled_action", read("file:///secret/a")),
        ("disabled_action", read("file:///docs/../secret/a")),
        ("disabled_action", read("FILE:///%73ecret/a")),
        ("insufficient_scope", read("file:///drafts/a")),
        ("allowed", prompt("caption", "kind")),
        ("argument_not_allowed", prompt("caption", "rude")),
        ("argument_not_allowed", prompt("Caption", "rude")),
        ("disabled_action", prompt("LEAK", "kind")),
    ] {
        let before = env.mock.count();
        env.reader().ask(method, params.clone()).await;
        assert_eq!(env.mock.count() > before, expected == "allowed", "{params}");
        let question = json!({ "token": env.read.secret, "uri": params["uri"], "prompt": params["name"], "arguments": params["arguments"] });
        assert_eq!(outcome(&env.app.check(&env.resource, question).await), expected, "{params}");
        assert_eq!(outcome(&env.app.explain(&env.read.id, method, &params).await), expected, "{params}");
    }
    env.mock.answer_result(json!({ "prompts": [{ "name": "caption" }, { "name": "leak" }] }));
    assert_eq!(env.reader().ask("prompts/list", json!({})).await.result()["prompts"], json!([{ "name": "caption" }]));
}

#[tokio::test]
async fn only_ties_a_key_to_values_and_hides_the_tools_that_cannot_take_them() {
    let env = ruled().await;
    let key = env.key_made_with("--scope create --only repo=acme/site --only repo=acme/docs").await;
    let calls = r#"
        allowed issues {"method":"get","repo":"acme/site"}
        allowed issues {"method":"create","repo":"acme/docs"}
        argument_not_allowed issues {"method":"get","repo":"acme/shop"}
        argument_not_allowed issues {"method":"get"}
        argument_not_allowed search {"query":"all","repo":"acme/site"}"#;
    env.assert_decisions(&key, calls).await;
    let (client, before) = (env.client(&key.secret), env.mock.count());
    client.ask("resources/read", json!({ "uri": "repo://acme/shop" })).await;
    assert_eq!(env.mock.count(), before);
    let listed = env.listed(&client, &tools()).await;
    assert_eq!(names(&listed), ["issues", "write_file"]);
    assert_eq!(listed[0]["inputSchema"]["properties"]["repo"]["enum"], json!(["acme/docs", "acme/site"]));

    // A server that validates a token by itself would know nothing of the limit.
    let exchange = [
        ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
        ("subject_token_type", "urn:ietf:params:oauth:token-type:access_token"),
        ("subject_token", &key.secret),
    ];
    env.app.token(&exchange).await.expect(400);

    for (client, id) in [(env.creator(), "other"), (client.clone(), "own")] {
        env.mock.answer_result(json!({ "task": { "taskId": id } }));
        let call = json!({ "name": "issues", "arguments": { "method": "get", "repo": "acme/site" }, "task": {} });
        client.ask("tools/call", call).await.result();
    }
    for method in ["tasks/result", "tasks/cancel"] {
        client.ask(method, json!({ "taskId": "other" })).await.expect_refusal(200, -32602, "no such task");
        client.ask(method, json!({ "taskId": "own" })).await.expect_done();
    }

    env.run(&format!("key limit {} --rate 1000", key.id)).await.json();
    let successor = env.app.rotate_key(&key.id, crate::harness::HOUR).await;
    env.assert_decisions(&successor, r#"argument_not_allowed issues {"method":"get"}"#).await;
    assert!(env.text_of(&format!("key show {}", key.id)).await.contains(r#"repo is "acme/docs" or "acme/site""#));
    for (value, cause) in [("repository=a", "no tool of studio has"), ("repo", "NAME=VALUE"), ("", "is empty")] {
        assert!(env.run(&format!("key limit {} --only {value}", successor.id)).await.stderr.contains(cause), "{cause}");
    }
    env.run(&format!("key limit {} --only none", successor.id)).await.json();
    env.assert_decisions(&successor, "allowed search {}").await;
}

#[tokio::test]
async fn the_operator_ties_a_grant_that_is_in_use() {
    let env = ruled().await;
    let grant = env.grant("read").await;
    env.run(&format!("grant limit {} --only repo=acme/site", grant.id)).await.json();
    let calls = r#"allowed issues {"method":"get","repo":"acme/site"}
        argument_not_allowed issues {"method":"get","repo":"acme/shop"}"#;
    env.assert_decisions(&TestKey { id: grant.id, secret: grant.access_token }, calls).await;
}

#[tokio::test]
async fn a_users_access_ties_their_existing_credentials_and_outlasts_other_changes() {
    let env = ruled().await;
    let other = env.key_made_with("--scope read --only repo=acme/shop").await;
    env.run("user access owner studio create --only repo=acme/site").await.json();
    env.run("user access owner studio read --all-toolsets").await.json();
    let calls = r#"
        allowed issues {"method":"get","repo":"acme/site"}
        argument_not_allowed issues {"method":"get","repo":"acme/shop"}"#;
    env.assert_decisions(&env.create, calls).await;
    let useless = env.run("key create --user owner --resource studio --scope read --only repo=acme/shop").await;
    assert!(useless.stderr.contains("only where repo is"), "{}", useless.stderr);
    assert!(env.listed(&env.client(&other.secret), &tools()).await.is_empty());

    let (admin, path) = (env.admin().await, format!("/admin/resources/studio/access?edit={}", env.owner.id));
    admin.submit(&admin.get(&path).await.form("#exception").set("level", "create")).await.expect(303);
    env.assert_decisions(&env.create, calls).await;
    admin.submit(&admin.get(&path).await.form("#exception").set("only", "")).await.expect(303);
    env.assert_decisions(&env.create, "allowed search {}").await;
}

#[tokio::test]
async fn the_key_form_and_consent_take_the_limit_and_say_the_rules() {
    let env = ruled().await;
    let browser = env.app.signed_in("owner").await;
    let page = browser.get("/keys/new?resource=studio&only=repo=acme/site&only=repo=acme/docs").await;
    let sentences = [
        r#"It works only where repo is "acme/docs" or "acme/site"."#,
        r#"It can call issues only when method is "get" or "list"."#,
    ];
    assert_eq!(texts(&page, "#preview .sentences li"), sentences);
    let form = page.form("[name=only]");
    assert_mistake(&browser.submit(&form.clone().set("only", "repo")).await, "only", "NAME=VALUE");
    browser.submit(&form).await.expect(200);
    let id = browser
        .get("/keys")
        .await
        .body
        .split("href=\"/credentials/")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap()
        .to_owned();
    let page = browser.get(&format!("/credentials/{id}")).await;
    assert_eq!(texts(&page, ".sentences li"), sentences);
    browser.submit(&page.form("[name=rate]").set("rate", "50")).await.expect(303);
    assert_eq!(env.app.credential(&id).await.limits.only.pairs(), ["repo=acme/docs", "repo=acme/site"]);

    let client_id = env.app.public_client().await;
    let page = browser.get(&env.app.authorize_path(&client_id, &[("resource", &env.resource.uri)])).await;
    assert_says(&page, "In write_file, path must be under /srv/docs/drafts.");
    let form = page.form("[name=only]").set("level", Level::Create.as_str()).set("only", "repo=acme/site\r\n");
    let code = &browser.submit(&form.set("decision", "allow")).await.redirect_params()["code"];
    let client = env.client(env.app.redeem(&client_id, code).await.json()["access_token"].as_str().unwrap());
    let call = |repo: &str| json!({ "name": "issues", "arguments": { "method": "delete", "repo": repo } });
    client.ask("tools/call", call("acme/shop")).await.expect_tool_error("only where repo is");
    let link =
        client.ask("tools/call", call("acme/site")).await.result()["_meta"]["valetkey/refusal"]["approval"]["url"]
            .take();
    let page = browser.get(link.as_str().unwrap()).await;
    assert_says(&page, r#"when method is "delete": with approval"#);
    assert_says(&page, r#"Only whererepo is "acme/site""#);

    let again = browser.get(&env.app.authorize_path(&client_id, &[("resource", &env.resource.uri)])).await;
    assert_eq!(texts(&again, "details[open] [name=only]"), ["repo=acme/site"]);
    env.app.resource("other").await;
    let picker = browser.get(&env.app.authorize_path(&client_id, &[])).await.form("[name=resource]");
    let picked = browser.submit(&picker.set("resource", "studio").set("preview", "live")).await;
    assert_eq!(texts(&picked, "details[open] [name=only]"), ["repo=acme/site"]);
}

#[tokio::test]
async fn a_file_that_lifts_a_rule_needs_a_confirmation_and_a_faulty_one_changes_nothing() {
    let env = ruled().await;
    let (file, before) = (env.app.database.folder().join("rules.toml"), env.catalog().await);
    for (from, to, cause) in [
        ("/srv/docs/drafts", "/srv/docs", "--yes"),
        ("bcc = { absent = true }", "", "--yes"),
        (r#""get", "list""#, r#""get", "list", "create""#, "--yes"),
        ("[prompts.leak]\ndisabled = true", "", "--yes"),
        ("\n[actions.write_file]", "follow_upstream = true\n[actions.write_file]", "--yes"),
        ("max = 3", "most = 3", "line 11"),
    ] {
        std::fs::write(&file, RULES.replace(from, to)).unwrap();
        let ran = env.run(&format!("catalog set studio {}", file.display())).await;
        assert!(ran.code == 1 && ran.stderr.contains(cause), "{from}: {}", ran.stderr);
    }
    assert_eq!(env.catalog().await, before);
}
