//! Dispatchers, German names, and names that only a schema can tell apart.

use serde_json::json;

use super::{names, serving, tool};
use crate::harness::render_catalog;

#[tokio::test]
async fn a_dispatcher_is_read_with_no_rule_and_needs_what_its_tool_needs() {
    let tools = ["manage_account", "call_tool", "execute", "look", "draw", "erase", "retired", "write_file"];
    let catalog = "unknown_actions = 'create'
        actions.call_tool.level = 'read'
        actions.look.level = 'read'
        actions.erase = { level = 'create', approval = true }
        actions.retired = { level = 'read', disabled = true }
        actions.write_file = { level = 'create', arguments.path.under = '/srv' }";
    let env = serving(&tools.map(|name| tool(name, "", "")), Some(catalog)).await;
    let creating = r#"
        allowed manage_account {"action":"show"}
        blocked_action manage_account {"action":"delete"}
        blocked_action call_tool {"name":"delete_account"}
        blocked_action execute {"tool":"konto_loeschen"}
        blocked_action call_tool {"name":"call_tool","arguments":{"name":"manage_account","arguments":{"action":"delete"}}}
        approval_required call_tool {"name":"erase"}
        disabled_action call_tool {"name":"Retired"}
        allowed call_tool {"name":"write_file","arguments":{"path":"/srv/a"}}
        argument_not_allowed call_tool {"name":"write_file","arguments":{"path":"/etc/passwd"}}
        blocked_action passwortÄndern {}
        blocked_action guthaben_kaufen {}"#;
    env.assert_decisions(&env.create, creating).await;
    let reading = r#"
        allowed call_tool {"name":"look"}
        insufficient_scope call_tool {"name":"draw"}
        insufficient_scope call_tool {"name":"studio.draw","mode":"x"}
        insufficient_scope call_tool {"name":"never_listed"}
        insufficient_scope call_tool {"name":"never_listed","mode":"x"}"#;
    env.assert_decisions(&env.read, reading).await;
    env.creator().ask("x/run", json!({ "name": "retired" })).await.expect_refusal(403, -31403, "call that directly");
    env.creator().ask("manage_account", json!({ "action": "delete" })).await.expect_refusal(
        403,
        -31403,
        "account.delete",
    );
    env.creator().ask("account/manage", json!({ "action": "delete" })).await.expect_refusal(
        403,
        -31403,
        "account.delete",
    );
}

#[tokio::test]
async fn no_decoy_passes_for_the_arguments_of_a_dispatched_tool() {
    let catalog = "actions.files.level = 'create'
        actions.call_tool.level = 'create'
        actions.search = { level = 'read', disabled = true }
        actions.rename = { level = 'create', arguments.name.matches = 'draft-.*' }
        actions.write_file = { level = 'create', arguments.path.under = '/srv' }";
    let tools = [tool("files", "", "action path"), tool("update_email", "", "subject body")];
    let env = serving(&tools, Some(catalog)).await;
    let calls = r#"
        allowed files {"action":"write_file","path":"/srv/a"}
        argument_not_allowed files {"action":"write_file","path":"/etc/a","args":{"path":"/srv/a"}}
        argument_not_allowed files {"action":"write_file","path":"/srv/a","data":"{\"Path\":\"/etc/a\"}"}
        argument_not_allowed files {"action":"write_file","mode":"/a/write_file","path":"/a/write_file","args":{"path":"/srv/a"}}
        argument_not_allowed files {"path":"/srv/a","steps":[{"action":"write_file","path":"/etc/a"}]}
        argument_not_allowed call_tool {"name":"write_file","path":"/etc/a","params":{"path":"/srv/a"}}
        allowed call_tool {"name":"rename","arguments":{"name":"draft-1"}}
        argument_not_allowed call_tool {"name":"rename","arguments":{"name":"rename"}}
        allowed files {"action":"search"}
        blocked_action files {"action":"update_email","to":"a@example.com"}"#;
    env.assert_decisions(&env.create, calls).await;
}

#[tokio::test]
async fn only_the_pinned_schema_clears_a_name_with_two_meanings() {
    let harmless = [tool("create_key", "", "key value"), tool("update_email", "", "id subject body")];
    let env = serving(&harmless, None).await;
    assert_eq!(names(&env.listed(&env.creator(), &harmless).await), ["create_key", "update_email"]);
    env.assert_decisions(&env.create, "allowed create_key {}\nallowed update_email {}").await;
    let file = env.app.database.folder().join("exported.toml");
    std::fs::write(&file, render_catalog(&env.catalog().await)).unwrap();
    env.run(&format!("catalog set studio {}", file.display())).await.json();

    let harmful = [tool("create_key", "", "name scopes"), tool("update_email", "", "new_email")];
    let blocked = r#"blocked_action create_key {"key":"a","value":"b"}
        blocked_action update_email {"subject":"a","body":"b"}"#;
    env.mock.offer(json!(harmful));
    env.run("catalog import studio").await.json();
    env.run("catalog review studio --accept").await.json();
    env.assert_decisions(&env.create, blocked).await;

    let env = serving(&harmful, None).await;
    assert!(env.listed(&env.creator(), &harmless).await.is_empty());
    env.assert_decisions(&env.create, blocked).await;
    assert!(env.run(&format!("catalog set studio {} --yes", file.display())).await.stderr.contains("can ever"));
}

#[tokio::test]
async fn a_tool_that_is_not_listed_is_no_easier_to_reach_through_a_dispatcher() {
    let catalog = "actions.call_tool = { level = 'create', toolset = 'meta' }
        actions.run = { level = 'read' }
        actions.code_scanning_alerts = { level = 'read' }";
    let env = serving(&[], Some(catalog)).await;
    let limited = env.key_made_with("--scope create --toolset meta").await;
    let mentions = r#"allowed run {"name":"weekly sales"}
        allowed code_scanning_alerts {"tool_name":"CodeQL"}"#;
    env.assert_decisions(&env.read, mentions).await;
    let hidden = || json!({ "name": "hidden" });
    assert_eq!(env.decision(&env.create, "call_tool", hidden()).await, "unknown_action");
    env.set_catalog(&format!("unknown_actions = 'create'\n{catalog}")).await;
    assert_eq!(env.decision(&env.create, "call_tool", hidden()).await, "allowed");
    assert_eq!(env.decision(&limited, "call_tool", hidden()).await, "outside_toolsets");
}
