//! The feed as a guard in another language sees it.

use std::time::Duration;

use serde_json::{Value, json};

use super::relay::{FEED, USES};
use super::{Studio, studio};
use crate::harness::{Choice, DAY, Level, Limits, MINUTE, Only, Reply, ResourceEdit, TestApp, TestResource, send};

async fn post(app: &TestApp, resource: &TestResource, path: &str, body: Value) -> Reply {
    send(app.post(path).basic_auth(&resource.id, Some(&resource.secret)).json(&body)).await
}

async fn feed(app: &TestApp, resource: &TestResource, cursor: &Value) -> Value {
    post(app, resource, FEED, json!({ "cursor": cursor })).await.expect(200).json()
}

impl Studio {
    async fn cursor(&self) -> Value {
        feed(&self.app, &self.resource, &Value::Null).await["cursor"].take()
    }

    /// Of a check that is allowed.
    async fn reuse(&self, token: &str, mut check: Value) -> Value {
        (check["token"], check["cursor"]) = (token.into(), self.cursor().await);
        let mut answer = self.app.check(&self.resource, check).await;
        assert_eq!(answer["allowed"], true, "{answer}");
        answer["reuse"].take()
    }
}

#[tokio::test]
async fn only_a_read_that_cached_facts_have_decided_can_be_reused() {
    let studio = studio().await;
    let key = studio.key(Level::Create).await.secret;
    let call = |action: &str, arguments: Value| json!({ "action": action, "arguments": arguments });
    for (check, any_arguments) in [
        (json!({}), Some(false)),
        (call("list_media", json!({})), Some(true)),
        (call("find_media", json!({ "path": "/public" })), Some(false)),
        (call("issues", json!({ "method": "get" })), Some(false)),
        (call("call_tool", json!({})), Some(false)),
        (call("call_tool", json!({ "name": "list_media" })), None),
        (call("issues", json!({ "method": "close" })), None),
        (call("draw_image", json!({})), None),
        (call("get_quota", json!({})), None),
        (json!({ "action": "list_media", "dry_run": true }), None),
        (json!({ "action": "list_media", "max_price": 3 }), None),
        (json!({ "action": "list_media", "cost": { "items": [{ "label": "Free", "amount": 0 }] } }), None),
        (json!({ "actions": ["list_media"] }), None),
    ] {
        assert_eq!(studio.reuse(&key, check.clone()).await["any_arguments"].as_bool(), any_arguments, "{check}");
    }
    let unasked = studio.app.check(&studio.resource, json!({ "token": key, "action": "list_media" })).await;
    assert_eq!(unasked.get("reuse"), None);

    let limited = async |limits| {
        studio.app.key_with(&studio.owner, &studio.resource, Choice { limits, ..Choice::default() }).await.secret
    };
    let tied = limited(Limits { only: Only::parse(["repo=site"]).unwrap(), ..Limits::default() }).await;
    assert_eq!(studio.reuse(&tied, call("list_media", json!({ "repo": "site" }))).await["any_arguments"], false);
    let slow = limited(Limits { rate: Some(100), ..Limits::default() }).await;
    assert_eq!(studio.reuse(&slow, call("list_media", json!({}))).await, Value::Null);
    studio.app.edit_resource("studio", ResourceEdit { rate: Some(Some(100)), ..ResourceEdit::default() }).await;
    assert_eq!(studio.reuse(&key, call("list_media", json!({}))).await, Value::Null);
    assert!(studio.reuse(&key, json!({})).await.is_object(), "no rate counts the layer's check");
}

#[tokio::test]
async fn a_read_that_was_approved_cannot_be_reused() {
    let studio = studio().await;
    let (key, call) = (studio.key(Level::Read).await.secret, json!({ "action": "get_salary", "arguments": {} }));
    let mut asking = call.clone();
    asking["token"] = key.clone().into();
    let asked = studio.app.check(&studio.resource, asking).await;
    studio.app.person("owner").await.decide_approval(asked["approval"]["id"].as_str().unwrap(), true).await;
    assert_eq!(studio.reuse(&key, call).await, Value::Null);
}

#[tokio::test]
async fn an_answer_ends_before_anything_that_time_alone_changes() {
    let studio = studio().await;
    let (app, key, rotated) = (&studio.app, studio.key(Level::Read).await, studio.key(Level::Read).await);
    let span = async |key: &str| studio.reuse(key, json!({})).await["for_ms"].as_u64().map(Duration::from_millis);
    assert_eq!(span(&key.secret).await, Some(5 * MINUTE));

    app.rotate_key(&rotated.id, 2 * MINUTE).await;
    assert!(span(&rotated.secret).await.unwrap() <= 2 * MINUTE);

    let pause = app.find_user("owner").await.pauses_at.unwrap();
    app.clock.advance(pause.since(app.now()) - 2 * MINUTE);
    assert!(span(&key.secret).await.unwrap() <= 2 * MINUTE);

    app.rotate_resource_secret("studio", DAY).await;
    assert!(span(&key.secret).await.is_some());
    app.rotate_resource_secret("studio", 9 * MINUTE).await;
    assert_eq!(span(&key.secret).await, None);
}

#[tokio::test]
async fn the_feed_is_newer_than_its_nodes_lease_and_a_node_behind_it_lets_nothing_be_reused() {
    let studio = studio().await;
    let (app, behind, resource) = (&studio.app, studio.app.second_node().await, &studio.resource);
    for _ in 0..3 {
        let key = studio.key(Level::Read).await;
        let (label, before) =
            (studio.reuse(&key.secret, json!({})).await["depends_on"][0].take(), studio.cursor().await);
        assert_eq!(behind.outcome(resource, &key.secret, "list_media").await, "allowed");
        // As another node commits a revocation, before it waits.
        let id = &key.id;
        let revoke = format!(
            "BEGIN; UPDATE credentials SET revoked_at = 1 WHERE id = '{id}';
             UPDATE change_counter SET number = number + 1;
             INSERT INTO changes (number, evicts) SELECT number, '[{{\"credential\":\"{id}\"}}]' FROM change_counter; COMMIT"
        );
        app.database.execute(&revoke).await;
        let news = feed(app, resource, &before).await;
        assert_eq!((&news["drop_all"], &news["changed"]), (&json!(false), &json!([label])));
        let late = behind.check(resource, json!({ "token": key.secret, "cursor": news["cursor"] })).await;
        assert_eq!(late.get("reuse"), None);
    }
}

#[tokio::test]
async fn a_cursor_of_another_history_drops_everything_and_earns_no_reuse() {
    let studio = studio().await;
    let (app, key, cursor) = (&studio.app, studio.key(Level::Read).await, studio.cursor().await);
    let (number, tag) = cursor.as_str().unwrap().split_once('.').unwrap();
    assert_eq!(
        feed(app, &studio.resource, &cursor).await,
        json!({ "cursor": cursor, "drop_all": false, "changed": [] })
    );
    for other in [format!("{number}.{}", "0".repeat(32)), format!("9{number}.{tag}"), "-1.x".into(), String::new()] {
        let answer = feed(app, &studio.resource, &json!(other)).await;
        assert_eq!(answer, json!({ "cursor": cursor, "drop_all": true, "changed": [] }));
        let answer = app.check(&studio.resource, json!({ "token": key.secret, "cursor": other })).await;
        assert_eq!((&answer["allowed"], answer.get("reuse")), (&json!(true), None));
    }
}

#[tokio::test]
async fn a_resource_learns_no_id_and_no_label_of_another_and_a_stranger_nothing() {
    let studio = studio().await;
    let (app, shop, key) = (&studio.app, studio.app.resource("shop").await, studio.key(Level::Read).await);
    let before = studio.cursor().await;
    app.revoke(&key.id).await;
    app.disable_user("owner").await;
    let (own, others) = (feed(app, &studio.resource, &before).await, feed(app, &shop, &before).await);
    let labels = |answer: &Value| answer["changed"].as_array().unwrap().clone();
    assert_eq!((labels(&own).len(), labels(&others).len()), (2, 2));
    assert!(labels(&own).iter().all(|label| !labels(&others).contains(label)));
    assert!(!others.to_string().contains(&key.id) && !others.to_string().contains(&studio.owner.id));

    app.set_paused("shop", true).await;
    assert_eq!(feed(app, &studio.resource, &own["cursor"]).await["drop_all"], false);
    for path in [FEED, USES] {
        post(app, &TestResource { secret: "wrong".into(), ..shop.clone() }, path, json!({})).await.expect(401);
    }
}

#[tokio::test]
async fn a_resource_reports_only_with_its_own_tickets_and_within_their_time() {
    let studio = studio().await;
    let (app, shop, key) = (&studio.app, studio.app.resource("shop").await, studio.key(Level::Read).await);
    let ticket = studio.reuse(&key.secret, json!({ "action": "list_media" })).await["ticket"].take();
    let report = |id: &str, ticket: &Value| json!({ "id": id.repeat(16), "age_ms": 0, "uses": [{ "ticket": ticket, "at_ms": [0, u32::MAX] }] });
    let altered = json!(format!("{}A", ticket.as_str().unwrap()));
    for (resource, ticket) in [(&shop, &ticket), (&studio.resource, &altered), (&studio.resource, &json!(key.id))] {
        assert_eq!(post(app, resource, USES, report("a", ticket)).await.expect(200).json()["ignored"], 2);
    }
    assert_eq!(app.calls(json!({})).await.len(), 1);

    let ended = app.now() + 5 * MINUTE;
    app.clock.advance(DAY);
    assert_eq!(post(app, &studio.resource, USES, report("b", &ticket)).await.expect(200).json()["ignored"], 0);
    app.flush_usage().await;
    assert_eq!(app.calls(json!({})).await.len(), 3);
    assert!(app.last_use(&key.id).await <= Some(ended));

    for (field, value) in [("id", json!("short")), ("age_ms", json!(3_600_001)), ("uses", json!([{}]))] {
        let mut bad = report("c", &ticket);
        bad[field] = value;
        post(app, &studio.resource, USES, bad).await.expect_error(400, "invalid_request", "");
    }
}
