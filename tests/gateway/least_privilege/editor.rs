//! The console's editor of a tool's rules.

use super::arguments::ruled;
use crate::console::studio::{assert_mistake, assert_says};
use crate::harness::{Form, parse_catalog};

const EDITOR: &str = "/admin/resources/studio/rules?tool=";

fn with_row(form: Form, prefix: &str, row: [&str; 4]) -> Form {
    let columns = ["name", "test", "value", "optional"].into_iter().zip(row);
    columns.fold(form, |form, (column, value)| form.also(&format!("{prefix}_{column}"), value))
}

#[tokio::test]
async fn saving_an_untouched_form_changes_nothing() {
    let env = ruled().await;
    let odd = r#"actions.odd = { level = "read", arguments = { a.one_of = ["7", 7, "b, c", " d", "[e]", ""], g.min = 1.125, h.one_of = [1.125, 2], i.one_of = ["1.000", 1.125, 'a"1,5'], f.matches = "g " } }"#;
    env.app.edit_catalog("studio", |catalog| catalog.actions.append(&mut parse_catalog(odd).actions)).await;
    let (admin, before) = (env.admin().await, env.catalog().await);
    for tool in before.actions.keys() {
        admin.submit(&admin.get(&format!("{EDITOR}{tool}")).await.form("#rules")).await.expect(303);
    }
    assert_eq!(env.catalog().await, before);
}

#[tokio::test]
async fn rows_become_rules_and_cases_and_a_mistake_loses_nothing() {
    let env = ruled().await;
    let admin = env.admin().await;
    let form = admin.get(&format!("{EDITOR}search")).await.form("#rules");
    let filled = with_row(form.clone(), "arguments", [" limit ", "min", "1", "yes"]);
    let filled =
        with_row(filled, "case1", ["query", "one_of", "secrets, salaries,", "no"]).set("case1_level", "create");
    let refused = admin.submit(&with_row(filled, "arguments", ["limit", "max", "ten", "yes"])).await.expect(400);
    assert_says(&refused, "The rule on limit: write a number");
    let mut again = refused.form("#rules");
    again.fields.iter_mut().find(|(_, value)| value == "ten").unwrap().1 = "10".into();
    assert_says(
        &admin.follow(admin.submit(&again).await).await,
        "limit must be at least 1 and at most 10, or left out",
    );
    let calls = r#"
        allowed search {"query":"films"}
        argument_not_allowed search {"query":"films","limit":11}
        insufficient_scope search {"query":"salaries"}"#;
    env.assert_decisions(&env.read, calls).await;
    assert_says(&admin.submit(&form).await.expect(409), "changed since you opened");
}

#[tokio::test]
async fn a_number_is_read_as_people_write_it_and_never_in_the_wrong_way() {
    let env = ruled().await;
    let admin = env.admin().await;
    env.app.set("price_unit", "credits").await;
    let form = admin.get(&format!("{EDITOR}search")).await.form("#rules");
    for test in ["min", "max", "one_of"] {
        let refused = admin.submit(&with_row(form.clone(), "arguments", ["limit", test, "1.000", "no"])).await;
        assert_says(&refused.expect(400), "write 1000, or 1.0000");
    }
    for (values, advice) in [("0,5; 1,5", "with a point"), ("1,000", "with a point"), (r#""all", 1.000"#, "write 1000")]
    {
        let refused = admin.submit(&with_row(form.clone(), "arguments", ["limit", "one_of", values, "no"])).await;
        assert_says(&refused.expect(400), advice);
    }
    let form = with_row(form, "case1", ["limit", "min", "2,5", "no"]);
    admin.submit(&form.set("case1_level", "create").set("case1_price", "1.200 credits")).await.expect(303);
    let catalog = env.catalog().await;
    assert_eq!(catalog.actions["search"].cases[0].describe(), "when limit is at least 2.5: create, price 1200");
}

#[tokio::test]
async fn the_console_neither_lifts_nor_hides_a_blocked_case() {
    let env = ruled().await;
    let admin = env.admin().await;
    let form = admin.get(&format!("{EDITOR}issues")).await.form("#rules");
    let removal =
        admin.get("/admin/resources/studio/tools").await.form("#change").set("tool", "issues").set("do", "remove");
    let file = admin
        .get("/admin/resources/studio/import")
        .await
        .form("[name=catalog]")
        .set("catalog", "actions.search.level = 'read'");
    for change in [form.clone().set("case4_state", "disabled"), form.set("case1_value", "fund"), removal, file] {
        assert_says(&admin.submit(&change).await.expect(400), "4 of issues is blocked");
    }
}

#[tokio::test]
async fn resources_and_prompts_are_limited_on_the_tools_page() {
    let env = ruled().await;
    let admin = env.admin().await;
    let form = admin.get("/admin/resources/studio/tools").await.form("#members");
    assert_mistake(&admin.submit(&form.clone().set("member", "films")).await, "member", "URIs begin");
    admin.submit(&form.set("member", "file:///films/")).await.expect(303);
    assert_eq!(
        env.app.explain(&env.create.id, "resources/read", &serde_json::json!({ "uri": "file:///films/a" })).await["reason"],
        "disabled_action"
    );
}
