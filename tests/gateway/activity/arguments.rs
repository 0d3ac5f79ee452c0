//! The arguments of `create` calls, where a resource records them.

use serde_json::{Value, json};

use crate::console::studio::{assert_says, text};
use crate::gateway::env::TestEnv;
use crate::harness::{DAY, Level, send};
use crate::service::operations::dump;

impl TestEnv {
    async fn call_with(&self, tool: &str, arguments: Value) {
        self.mock.answer_result(json!({ "content": [{ "type": "text", "text": "private result" }] }));
        self.creator().ask("tools/call", json!({ "name": tool, "arguments": arguments })).await.expect(200);
    }
}

#[tokio::test]
async fn arguments_are_kept_only_when_chosen_and_then_masked_and_encrypted() {
    let env = TestEnv::new().await;
    let arguments = json!({ "title": "private title", "password": "hunter2" });
    env.call_with("draw_image", arguments.clone()).await;
    assert_eq!(env.command("resource set studio --record-arguments ON --json").await.json()["record_arguments"], true);
    for tool in ["list_media", "draw_image"] {
        env.call_with(tool, arguments.clone()).await;
    }
    env.app
        .check(&env.resource, json!({ "token": env.create.secret, "action": "draw_image", "arguments": arguments }))
        .await;
    env.command("resource set studio --record-arguments off").await;
    env.call_with("draw_image", arguments.clone()).await;

    let kept = json!({ "title": "private title", "password": "[secret]" });
    let records = env.command("calls list --json").await.json();
    let all: Value = records.as_array().unwrap().iter().map(|record| record["arguments"].clone()).collect();
    assert_eq!(all, json!([null, kept, kept, null, null]));
    assert!(env.command("calls list").await.stdout.contains(r#"{"password":"[secret]","title":"private title"}"#));
    let stored = format!("{:?}", dump(&env.app.database).await).to_lowercase();
    for private in ["private title", "private result", "hunter2"] {
        assert!(!stored.contains(private) && !stored.contains(&hex::encode(private)), "{private}");
    }
    let built_in = env.command("resource set valetkey --record-arguments on").await;
    assert!(built_in.code == 1 && built_in.stderr.contains("built in"), "{}", built_in.stderr);
}

#[tokio::test]
async fn the_owner_and_admins_read_arguments_in_person_and_no_key_does() {
    let env = TestEnv::new().await;
    env.command("resource set studio --record-arguments on").await;
    env.call_with("draw_image", json!({ "title": "<b>private</b>" })).await;
    for (browser, path) in
        [(env.signed_in_admin().await, "/admin/activity"), (env.app.signed_in("owner").await, "/activity")]
    {
        assert!(text(&browser.get(path).await, "pre.arguments").contains("\"title\": \"<b>private</b>\""));
        assert!(browser.get(&format!("{path}/export?format=csv")).await.body.contains("private"));
    }
    let key = env.app.key(&env.app.find_user("admin").await, &env.app.built_in_resource().await, Level::Create).await;
    for path in ["/v1/calls", "/v1/calls/export", "/v1/audit-events"] {
        let body = send(env.app.get(path).bearer_auth(&key.secret)).await.expect(200).body;
        assert!(body.contains("draw_image") && !body.contains("private"), "{body}");
    }
}

#[tokio::test]
async fn arguments_go_before_their_calls_and_calls_before_the_audit_log() {
    let env = TestEnv::new().await;
    env.command("resource set studio --record-arguments on").await;
    env.call_with("draw_image", json!({ "title": "a" })).await;
    env.app.flush_usage().await;
    let mut counts = Vec::new();
    for days in [29, 2, 58, 2] {
        env.app.clock.advance(days * DAY);
        env.app.sweep().await;
        for table in ["call_arguments", "calls", "audit WHERE event = 'action.called'"] {
            counts.push(env.app.database.number(&format!("SELECT COUNT(*) FROM {table}")).await);
        }
    }
    assert_eq!(counts, [1, 1, 1, 0, 1, 1, 0, 1, 1, 0, 0, 1]);
}

#[tokio::test]
async fn recording_is_offered_when_a_server_is_added_and_stated_where_people_give_access() {
    let env = TestEnv::new().await;
    let added = env.command("resource add plain --uri https://plain.example --access read").await.stdout;
    assert!(added.contains("valetkey resource set plain --record-arguments on"), "{added}");
    let admin = env.signed_in_admin().await;
    let form = admin.get("/admin/new-resource").await.form("[name=record_arguments]");
    assert_eq!(form.value("record_arguments"), None);
    let form =
        form.set("name", "kept").set("kind", "uri").set("address", "https://kept.example").set("access", "create");
    admin.submit(&form.set("record_arguments", "on")).await.expect(200);

    let (owner, client) = (env.app.signed_in("owner").await, env.app.public_client().await);
    for (name, words) in [
        ("plain", "Its arguments are not."),
        ("kept", "arguments of calls that create, with secrets masked, for 30 days"),
    ] {
        let resource = env.app.resource_named(name).await;
        let key = env.app.key(&env.owner, &resource, Level::Read).await;
        let consent = env.app.authorize_path(&client, &[("resource", &resource.uri)]);
        for path in [consent, format!("/keys/new?resource={name}"), format!("/credentials/{}", key.id)] {
            assert_says(&owner.get(&path).await, words);
        }
    }
    let any = owner.get(&env.app.authorize_path(&client, &[("resource", "")])).await;
    assert_says(&any, "At kept, so are the arguments");

    let settings = admin.get("/admin/resources/kept/settings").await.form("[name=record_arguments]");
    admin.submit(&settings.set("record_arguments", "off")).await.expect(303);
    assert_says(&owner.get("/keys/new?resource=kept").await, "Its arguments are not.");
}
