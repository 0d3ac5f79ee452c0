//! `/v1/check` and `/introspect`.

mod load;
mod running;

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    Choice, DAY, Level, Limits, Location, Role, TestApp, TestResource, User, eventually, outcome, send,
};

async fn studio() -> (TestApp, User, TestResource) {
    let app = TestApp::start().await;
    let (owner, studio) = (app.user("owner", Role::Admin).await, app.resource("studio").await);
    (app, owner, studio)
}

#[tokio::test]
async fn a_read_key_reads_and_a_create_key_creates() {
    let (app, owner, studio) = studio().await;
    let (read, create) = (app.key(&owner, &studio, Level::Read).await, app.key(&owner, &studio, Level::Create).await);
    for (action, with_read, with_create) in [
        ("list_media", "allowed", "allowed"),
        ("draw_image", "insufficient_scope", "allowed"),
        ("close_studio", "blocked_action", "blocked_action"),
        ("deleteAccount", "blocked_action", "blocked_action"),
        ("LIST_MEDIA", "unknown_action", "unknown_action"),
    ] {
        assert_eq!(app.outcome(&studio, &read.secret, action).await, with_read, "{action}");
        assert_eq!(app.outcome(&studio, &create.secret, action).await, with_create, "{action}");
    }
    let answer = app.check(&studio, json!({ "token": create.secret })).await;
    assert_eq!((&answer["subject"], &answer["credential_id"]), (&json!(owner.id), &json!(create.id)));
    assert_eq!(answer["scope"], "read create");
    let listed = json!({ "token": read.secret, "actions": ["draw_image", "list_media", "close_studio", ""] });
    assert_eq!(app.check(&studio, listed).await["actions"], json!(["list_media"]));
}

#[tokio::test]
async fn without_a_catalog_every_action_needs_create() {
    let (app, owner, _) = studio().await;
    let bare = app.resource_at("bare", Location::Uri("https://bare.example"), None).await;
    let (read, create) = (app.key(&owner, &bare, Level::Read).await, app.key(&owner, &bare, Level::Create).await);
    assert_eq!(app.outcome(&bare, &read.secret, "list_media").await, "insufficient_scope");
    assert_eq!(app.outcome(&bare, &create.secret, "list_media").await, "allowed");
    assert_eq!(app.outcome(&bare, &create.secret, "create_api_key").await, "blocked_action");
}

#[tokio::test]
async fn another_spelling_does_not_escape_an_actions_limits() {
    let (app, owner, _) = studio().await;
    let catalog = "unknown_actions = 'create'\n[actions.render_film]\nlevel = 'create'\nprice = 40\n\
                   [actions.close_studio]\nblocked = 'account.delete'";
    let api = app.resource_at("api", Location::Uri("https://api.example"), Some(catalog)).await;
    let key = app.key(&owner, &api, Level::Create).await;
    for spelled in ["render_film ", "Render_Film", "render-film", "renderFilm", "render_film\u{AD}"] {
        assert_eq!(app.outcome(&api, &key.secret, spelled).await, "unknown_action", "{spelled:?}");
    }
    assert_eq!(app.outcome(&api, &key.secret, " Close_Studio").await, "blocked_action");
    assert_eq!(app.outcome(&api, &key.secret, "render_films").await, "allowed");
}

#[tokio::test]
async fn a_key_works_at_no_other_resource_and_names_no_owner_there() {
    let (app, owner, studio) = studio().await;
    let other = app.resource("other").await;
    let key = app.key(&owner, &studio, Level::Create).await;
    let answer = app.check(&other, json!({ "token": key.secret, "action": "list_media" })).await;
    assert_eq!(outcome(&answer), "wrong_audience");
    assert_eq!(answer.as_object().unwrap().keys().collect::<Vec<_>>(), ["allowed", "message", "reason"]);
    assert_eq!(app.introspect(&other, &key.secret).await, json!({ "active": false }));

    let active = app.introspect(&studio, &key.secret).await;
    let fields = ["active", "aud", "iss", "sub", "client_id", "scope"].map(|field| active[field].clone());
    assert_eq!(json!(fields), json!([true, studio.uri, app.issuer, owner.id, key.id, "read create"]));
}

#[tokio::test]
async fn a_cached_key_expires() {
    let (app, owner, studio) = studio().await;
    app.set("pause_after", "off").await;
    let key = app.key(&owner, &studio, Level::Read).await;
    app.clock.advance(89 * DAY);
    assert_eq!(app.outcome(&studio, &key.secret, "list_media").await, "allowed");
    app.clock.advance(DAY);
    assert_eq!(app.outcome(&studio, &key.secret, "list_media").await, "expired");
    assert_eq!(app.introspect(&studio, &key.secret).await["active"], false);
}

#[tokio::test]
async fn a_key_is_never_more_than_its_owner_may_do_now() {
    let (app, owner, studio) = studio().await;
    let key = app.key(&owner, &studio, Level::Create).await;
    let outcomes = async || {
        let mut outcomes = Vec::new();
        for action in ["draw_image", "list_media", "list_films"] {
            outcomes.push(app.outcome(&studio, &key.secret, action).await);
        }
        outcomes
    };
    let set = async |level, toolsets: Option<&[String]>| {
        app.set_access("owner", "studio", level, toolsets).await;
    };
    assert_eq!(outcomes().await, ["allowed"; 3]);
    set(Some(Level::Read), Some(&["film".into()])).await;
    assert_eq!(outcomes().await, ["insufficient_scope", "outside_toolsets", "allowed"]);
    assert_eq!(app.introspect(&studio, &key.secret).await["scope"], "read");
    set(None, None).await;
    assert_eq!(outcomes().await, ["no_access"; 3]);
    app.reset_access("owner", "studio").await;
    assert_eq!(outcomes().await, ["allowed"; 3]);

    app.set_paused("studio", true).await;
    assert_eq!(outcomes().await, ["no_access"; 3]);
    app.set_paused("studio", false).await;
    assert_eq!(outcomes().await, ["allowed"; 3]);
    app.disable_user("owner").await;
    assert_eq!(outcomes().await, ["no_access"; 3]);
}

#[tokio::test]
async fn a_key_with_toolsets_calls_only_those() {
    let (app, owner, studio) = studio().await;
    let choice = Choice { level: Level::Create, toolsets: Some(vec![" Film ".into()]), ..Choice::default() };
    let key = app.key_with(&owner, &studio, choice).await;
    assert_eq!(app.outcome(&studio, &key.secret, "list_films").await, "allowed");
    assert_eq!(app.outcome(&studio, &key.secret, "list_media").await, "outside_toolsets");
}

#[tokio::test]
async fn only_a_resource_may_ask() {
    let (app, owner, studio) = studio().await;
    let other = app.resource("other").await;
    let key = app.key(&owner, &studio, Level::Read).await;
    let askers =
        [None, Some((&studio.id, &other.secret)), Some((&studio.id, &key.secret)), Some((&key.id, &key.secret))];
    for asker in askers {
        let check = app.post("/v1/check").json(&json!({ "token": key.secret }));
        for request in [check, app.post("/introspect").form(&[("token", &key.secret)])] {
            let request = match asker {
                Some((id, secret)) => request.basic_auth(id, Some(secret)),
                None => request.bearer_auth(&key.secret),
            };
            send(request).await.expect_error(401, "invalid_client", "resource");
        }
    }
}

#[tokio::test]
async fn bad_requests_name_their_cause() {
    let (app, owner, studio) = studio().await;
    let token = app.key(&owner, &studio, Level::Create).await.secret;
    let with = |fields: &str| format!(r#"{{"token": "{token}", {fields}}}"#);
    let cost = |items: &str| with(&format!(r#""action": "draw_image", "cost": {{"items": [{items}]}}"#));
    let largest = r#"{"label": "a", "amount": 9007199254740991}"#;
    for (body, cause) in [
        ("{".into(), "EOF"),
        ("{}".into(), "missing field `token`"),
        (format!(r#"["{token}"]"#), "object"),
        (with(r#""actoin": "close_studio""#), "unknown field `actoin`"),
        (with(r#""action": "close_studio", "action": "list_media""#), "duplicate key"),
        (with(r#""action": """#), "action's name"),
        (with(r#""action": "a\u0000b""#), "action's name"),
        (with(&format!(r#""action": "{}""#, "a".repeat(257))), "256 bytes"),
        (with(&format!(r#""arguments": {}{}"#, "[".repeat(64), "]".repeat(64))), "64 deep"),
        (with(&format!(r#""action": "{token}""#)), "must not hold a key"),
        (with(r#""action": null, "arguments": {}"#), "need an action"),
        (with(r#""action": "draw_image", "max_price": -1"#), "max_price must be"),
        (cost(""), "cost.items"),
        (cost(r#"{"label": "a", "amount": 1, "quantity": 40}"#), "quantity"),
        (cost(r#"{"label": "a", "amount": -1}"#), "amount"),
        (cost(r#"{"label": "a", "amount": 1.5}"#), "whole number"),
        (cost(r#"{"label": "a", "amount": 18446744073709551616}"#), "amount"),
        (cost(&format!("{largest}, {largest}")), "sum"),
    ] {
        send(app.check_request(&studio).body(body)).await.expect_error(400, "invalid_request", cause);
    }
    let huge = with(&format!(r#""arguments": "{}""#, "a".repeat(4 << 20)));
    send(app.check_request(&studio).body(huge)).await.expect_error(413, "invalid_request", "4 MiB");

    for token in ["", "vk_key_", "a.b.c", "\0", &token[..token.len() - 1]] {
        assert_eq!(app.outcome(&studio, token, "list_media").await, "invalid_credential");
    }
    assert_eq!(app.outcome(&studio, &format!(" {token}\r\n"), "list_media").await, "allowed");
}

#[tokio::test]
async fn an_outage_is_503_and_never_a_verdict() {
    let (app, owner, studio) = studio().await;
    let key = app.key(&owner, &studio, Level::Read).await;
    assert_eq!(app.outcome(&studio, &key.secret, "list_media").await, "allowed");

    app.database.execute("ALTER TABLE changes RENAME TO away").await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    let check = app.check_request(&studio).json(&json!({ "token": key.secret }));
    let introspect =
        app.post("/introspect").basic_auth(&studio.id, Some(&studio.secret)).form(&[("token", &key.secret)]);
    for request in [check, introspect, app.get("/readyz")] {
        let reply = send(request).await;
        reply.expect_error(503, "temporarily_unavailable", "try again");
        assert!(reply.header("retry-after").is_some());
    }
    send(app.get("/healthz")).await.expect(200);

    app.database.execute("ALTER TABLE away RENAME TO changes").await;
    assert_eq!(app.outcome(&studio, &key.secret, "list_media").await, "allowed");
}

#[tokio::test]
async fn a_create_call_is_audited_before_it_is_allowed_and_without_its_arguments() {
    let (app, owner, studio) = studio().await;
    let key = app.key(&owner, &studio, Level::Create).await;
    let call = json!({ "token": key.secret, "action": "draw_image", "arguments": { "prompt": "private words" } });
    app.check(&studio, call.clone()).await;
    app.outcome(&studio, &key.secret, "list_media").await;
    app.check(&studio, json!({ "token": key.secret, "action": "draw_image", "dry_run": true })).await;
    let records = app.audit("action.called").await;
    assert_eq!(records.len(), 1);
    let detail = json!({ "action": "draw_image", "call": app.calls(json!({ "level": "create" })).await[0]["id"] });
    assert_eq!((&records[0]["credential_id"], &records[0]["detail"]), (&json!(key.id), &detail));

    app.database.execute("ALTER TABLE audit RENAME TO away").await;
    send(app.check_request(&studio).json(&call)).await.expect(503);
    assert_eq!(app.outcome(&studio, &key.secret, "list_media").await, "allowed");
}

#[tokio::test]
async fn use_is_counted_in_batches_with_the_last_few_addresses() {
    let (app, owner, studio) = studio().await;
    let key = app.key(&owner, &studio, Level::Read).await;
    // With the table away, a check that wrote anything would fail.
    app.database.execute("ALTER TABLE usage RENAME TO away").await;
    for host in 1..=8 {
        let body = json!({ "token": key.secret, "action": "list_media", "address": format!("192.0.2.{host}") });
        assert_eq!(outcome(&app.check(&studio, body).await), "allowed");
        app.outcome(&studio, &key.secret, &format!("invented_{host}")).await;
        app.clock.advance(Duration::from_millis(10));
        assert!(host < 8 || app.try_flush_usage().await.is_err());
    }
    app.database.execute("ALTER TABLE away RENAME TO usage").await;
    let calls = async |condition: &str| {
        app.database
            .number(&format!("SELECT CAST(COALESCE(SUM(calls), 0) AS BIGINT) FROM usage WHERE {condition}"))
            .await
    };
    eventually("the counts are written", async || calls("TRUE").await == 16).await;
    assert_eq!(calls("action = 'list_media' AND outcome = 'allowed'").await, 8);
    assert_eq!(calls("action = '(not in the catalog)' AND outcome = 'unknown_action'").await, 8);
    assert!(app.last_use(&key.id).await.is_some());

    app.check(&studio, json!({ "token": key.secret, "address": "192.0.2.9" })).await;
    app.flush_usage().await;
    assert_eq!(app.database.number("SELECT COUNT(*) FROM usage_addresses").await, 5);
    assert_eq!(app.database.number("SELECT COUNT(*) FROM usage_addresses WHERE address >= '192.0.2.5'").await, 5);
}

#[tokio::test]
async fn rates_hold_for_each_credential_and_action_and_say_when_to_retry() {
    let (app, owner, _) = studio().await;
    let catalog = "[actions.slow]\nlevel = 'read'\nrate = 2\n[actions.quick]\nlevel = 'read'";
    let api = app.resource_at("api", Location::Uri("https://api.example"), Some(catalog)).await;
    let limited = Choice { limits: Limits { rate: Some(3), ..Limits::default() }, ..Choice::default() };
    let (key, other) = (app.key_with(&owner, &api, limited).await, app.key(&owner, &api, Level::Read).await);
    let ask = async |token: &str, action: &str, dry_run: bool| -> Value {
        app.check(&api, json!({ "token": token, "action": action, "dry_run": dry_run })).await
    };
    for (action, dry_run, expected) in [
        ("slow", true, "allowed"),
        ("slow", false, "allowed"),
        ("slow", false, "allowed"),
        ("slow", true, "rate_limited"),
        ("slow", false, "rate_limited"),
        ("quick", false, "allowed"),
        ("quick", false, "rate_limited"),
    ] {
        assert_eq!(outcome(&ask(&key.secret, action, dry_run).await), expected, "{action}");
    }
    assert_eq!(outcome(&ask(&other.secret, "slow", false).await), "allowed");

    let successor = app.rotate_key(&key.id, Duration::ZERO).await;
    let wait = ask(&successor.secret, "slow", false).await["retry_after"].as_u64().unwrap();
    assert!((1..=60).contains(&wait));
    app.clock.advance(Duration::from_secs(wait));
    assert_eq!(outcome(&ask(&successor.secret, "slow", false).await), "allowed");
}
