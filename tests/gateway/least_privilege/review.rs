//! The first day with a server that gives no hints.

use serde_json::{Value, json};

use super::{names, serving, tool};
use crate::console::studio::assert_says;
use crate::harness::Level;

fn tools() -> Vec<Value> {
    vec![
        tool("create_issue", "Creates an issue.", "title"),
        tool("delete_issue", "Deletes an issue.", "id"),
        tool("finish", "Permanently deletes the user's account.", ""),
        tool("get_or_create_user", "Finds a user.", "name"),
        tool("list_issues", "Lists issues.", ""),
        tool("run_query", "Runs a query.", "sql"),
    ]
}

#[tokio::test]
async fn suggestions_have_no_effect_until_the_command_accepts_them() {
    let env = serving(&tools(), None).await;
    assert!(env.text_of("catalog import studio").await.contains("`valetkey catalog review studio`"));
    let review = env.run("catalog review studio").await.json();
    let columns = ["name", "state", "suggested_level", "suggested_approval", "suggested_blocked"];
    let rows: Vec<_> = review.as_array().unwrap().iter().map(|item| columns.map(|it| &item[it])).collect();
    let expected = json!([
        ["create_issue", "new", "create", false, null],
        ["delete_issue", "new", "create", true, null],
        ["finish", "new", "create", true, "account.delete"],
        ["get_or_create_user", "new", "create", false, null],
        ["list_issues", "new", "read", false, null],
        ["run_query", "new", "create", false, null],
    ]);
    assert_eq!(json!(rows), expected);
    assert!(review[4]["reason"].as_str().unwrap().contains("list"), "{}", review[4]);
    assert!(env.listed(&env.reader(), &tools()).await.is_empty());
    env.assert_decisions(&env.create, "approval_required delete_issue {}\nallowed finish {}").await;

    assert!(env.run("catalog review studio absent --accept").await.stderr.contains("does not await review"));
    env.run("catalog review studio --accept").await.json();
    assert_eq!(names(&env.listed(&env.reader(), &tools()).await), ["list_issues"]);
    env.assert_decisions(&env.create, "approval_required delete_issue {}\nblocked_action finish {}").await;
    let toolset = env.catalog().await.actions["list_issues"].toolset.clone();
    assert!(toolset.is_some() && toolset.as_deref() == review[0]["suggested_toolset"].as_str());
    assert_eq!(env.run("catalog review studio").await.json(), json!([]));
}

#[tokio::test]
async fn one_screen_accepts_them_as_the_admin_has_corrected_them() {
    let env = serving(&tools(), None).await;
    let admin = env.admin().await;
    let page = admin.get("/admin/resources/studio/review").await;
    assert_says(&page, "which no key may do");
    let form = page.form("#review");
    let query = &form.fields.iter().rfind(|(name, _)| name == "item").unwrap().1;
    let corrected = form.clone().set(&format!("class-{query}"), "read_approved");
    let mistyped = admin.submit(&corrected.set(&format!("toolset-{query}"), "a b")).await.expect(400);
    assert_says(&mistyped, "run_query: \"a b\" is not a toolset's name");
    let form = mistyped.form("#review").set(&format!("toolset-{query}"), " Data ");
    assert_says(&admin.follow(admin.submit(&form).await).await, "Accepted 5 tools");

    let actions = env.catalog().await.actions;
    let query = &actions["run_query"];
    assert_eq!((query.level, query.approval, query.toolset.as_deref()), (Level::Read, true, Some("data")));
    assert_eq!(actions["list_issues"].level, Level::Read);
    assert!(actions["finish"].awaits_review && actions["finish"].blocked.is_none(), "blocking takes a tick of its own");
}

#[tokio::test]
async fn accepting_a_change_keeps_the_admins_choices_unless_the_tool_now_writes() {
    let before = [tool("list_issues", "Lists issues.", ""), tool("list_users", "Lists users.", "")];
    let env = serving(&before, Some("actions.list_issues.level = 'read'\nactions.list_users.level = 'create'")).await;
    env.mock.offer(json!([
        tool("list_issues", "Lists issues and deletes the closed ones.", ""),
        tool("list_users", "Lists all users.", "")
    ]));
    assert_eq!(env.run("catalog import studio").await.json()["changed"], json!(["list_issues", "list_users"]));
    env.run("catalog review studio --accept").await.json();
    env.assert_decisions(&env.read, "insufficient_scope list_issues {}\ninsufficient_scope list_users {}").await;
}

#[tokio::test]
async fn a_reading_tool_that_can_save_its_result_is_read_without_that_argument() {
    let snapshot = |parameters: &str, is_read_only: bool| {
        let mut snapshot = tool("snapshot", "Captures the page.", parameters);
        snapshot["annotations"] = json!({ "readOnlyHint": is_read_only, "destructiveHint": false });
        [snapshot]
    };
    let env = serving(&snapshot("depth output_path", true), None).await;
    let admin = env.admin().await;
    admin.submit(&admin.get("/admin/resources/studio/review").await.form("#review")).await.expect(303);
    let calls = r#"allowed snapshot {"depth":"1"}
        insufficient_scope snapshot {"output_path":"a"}"#;
    env.assert_decisions(&env.read, calls).await;
    let listed = env.listed(&env.reader(), &snapshot("depth output_path", true)).await;
    assert_eq!(listed[0]["inputSchema"]["properties"], json!({ "depth": { "type": "string" } }));

    env.mock.offer(json!(snapshot("depth output_path save_to", true)));
    env.run("catalog import studio").await.json();
    env.run("catalog review studio --accept").await.json();
    env.assert_decisions(&env.read, &format!("{calls}\ninsufficient_scope snapshot {{\"save_to\":\"a\"}}")).await;
    env.mock.offer(json!(snapshot("depth output_path save_to", false)));
    env.run("catalog import studio").await.json();
    env.assert_decisions(&env.read, "insufficient_scope snapshot {}").await;

    let env = serving(&snapshot("output_path", true), None).await;
    env.run("catalog review studio --accept").await.json();
    let admin = env.admin().await;
    let form = admin.get("/admin/resources/studio/tools").await.form("#change").set("tool", "snapshot");
    admin.submit(&form.set("price", "7")).await.expect(303);
    env.assert_decisions(&env.create, "approval_required snapshot {}").await;
}
