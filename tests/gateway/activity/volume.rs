//! Floods, batches, and the records on standard output.

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::console::studio::assert_says;
use crate::gateway::env::TestEnv;
use crate::harness::{Node, Process, eventually, send};
use crate::service::operations::check_request;

#[tokio::test]
async fn a_flood_is_counted_exactly_and_leaves_others_and_its_own_writes_their_records() {
    let env = &TestEnv::new().await;
    let (app, loud) = (&env.app, &env.create);
    let call = |number: usize| async move {
        let (key, action) = match number % 100 {
            0 => (&env.read, "list_media"),
            1 => (loud, "draw_image"),
            _ => (loud, "list_media"),
        };
        assert_eq!(app.outcome(&env.resource, &key.secret, action).await, "allowed");
    };
    stream::iter(0..3_000).for_each_concurrent(16, call).await;

    let of = async |key: &str, action: &str| {
        let records = app.calls(json!({ "credential": key, "action": action })).await;
        (records.len(), records.iter().map(|record| record["count"].as_i64().unwrap()).sum::<i64>())
    };
    assert_eq!([of(&env.read.id, "list_media").await, of(&loud.id, "draw_image").await], [(30, 30); 2]);
    assert!(matches!(of(&loud.id, "list_media").await, (1_000..1_500, 2_940)));
    let page = env.signed_in_admin().await.get("/admin/activity?since=1h").await;
    assert_says(&page, "3,000 calls");
    let exported = env.command("calls list --format jsonl").await.stdout;
    assert!(exported.contains("times. The calls came too fast to be recorded one by one, so they were counted."));
}

#[tokio::test]
async fn a_node_writes_its_records_by_itself_and_at_its_shutdown() {
    let env = TestEnv::new().await;
    let stored = async || env.app.database.number("SELECT COUNT(*) FROM calls").await;
    env.reader().call("list_media").await;
    eventually("a batch is written", async || stored().await == 1).await;
    let node = Node::start(env.app.database.options()).await;
    for _ in 0..5 {
        send(
            check_request(&node.url, &env.resource).json(&json!({ "token": env.read.secret, "action": "list_media" })),
        )
        .await;
    }
    node.stop().await;
    assert_eq!(stored().await, 6);
}

#[tokio::test]
async fn without_record_reads_only_writes_and_refusals_are_recorded() {
    let env = TestEnv::new().await;
    env.app.set("record_reads", "off").await;
    for tool in ["list_media", "draw_image", "delete_account"] {
        env.creator().call(tool).await;
    }
    assert_eq!(env.recorded().await, ["draw_image ok", "delete_account blocked_action account.delete"]);
}

#[tokio::test]
async fn standard_output_can_be_nothing_but_records_and_they_hold_no_arguments() {
    let env = TestEnv::new().await;
    env.command("resource set studio --record-arguments on").await;
    let mut process = Process::logging_calls(&env.app.database, &["--issuer", &env.app.issuer]).await;
    for tool in ["draw_image", "list_media", "delete_account"] {
        let call = crate::gateway::env::message("tools/call", json!({ "name": tool, "arguments": { "a": "private" } }));
        send(env.app.http.post(format!("{}/mcp/studio", process.url)).bearer_auth(&env.create.secret).json(&call))
            .await
            .expect(200);
        let line = process.line_with("{").await;
        let mut stored = Value::Null;
        eventually("it is stored too", async || {
            stored = env.app.calls(json!({ "action": tool })).await.pop().unwrap_or_default();
            stored["duration_ms"].is_number()
        })
        .await;
        stored.as_object_mut().unwrap().remove("arguments");
        assert_eq!(serde_json::from_str::<Value>(&line).unwrap(), stored);
    }
    let log = process.kill().await;
    assert!(log.contains("There is no admin yet") && !log.contains("vk_link") && !log.contains("private"), "{log}");
}
