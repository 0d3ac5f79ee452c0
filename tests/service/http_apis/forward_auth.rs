//! What a proxy is told. tests/deploy has the same behind real proxies.

use std::time::Duration;

use serde_json::{Value, json};

use super::Shop;
use crate::harness::{Choice, Level, Limits, Reply, outcome, send};

#[track_caller]
fn expect_refusal(reply: &Reply, status: u16, reason: &str) {
    assert_eq!((reply.status, reply.json()["reason"].as_str()), (status, Some(reason)), "{}", reply.body);
    assert_eq!(serde_json::from_str::<Value>(reply.header("valetkey-refusal").unwrap()).unwrap(), reply.json());
    assert_eq!(reply.header("valetkey-subject"), None);
}

#[tokio::test]
async fn an_allowed_request_gets_the_identity_and_is_recorded_without_its_query() {
    let shop = Shop::with_routes().await;
    let key = shop.key(Level::Create).await;
    let headers =
        [("x-api-key", &*key.secret), ("valetkey-subject", "usr_other"), ("x-forwarded-for", "10.0.0.1, 192.0.2.7")];
    let reply = shop.forward("POST /v1/invoices?token=sesame", &headers).await.expect(200);
    let identity = ["subject", "username", "credential-id", "scope"]
        .map(|name| reply.header(&format!("valetkey-{name}")).unwrap());
    assert_eq!(identity, [&*shop.owner.id, "owner", &key.id, "read create"]);

    let calls = shop.app.cli(&["calls", "list"]).await;
    assert_eq!(
        [&calls[0]["action"], &calls[0]["uri"], &calls[0]["address"]],
        ["add_invoice", "/v1/invoices", "192.0.2.7"]
    );
    assert!(
        calls[0]["sentence"].as_str().unwrap().contains("was allowed to call add_invoice for /v1/invoices"),
        "{calls}"
    );
    assert!(!calls.to_string().contains("sesame"));
}

#[tokio::test]
async fn each_refusal_has_its_status_and_its_challenge() {
    let shop = Shop::with_routes().await;
    let missing = shop.forward("GET /v1/invoices", &[]).await;
    expect_refusal(&missing, 401, "missing_credential");
    let metadata = missing.header("www-authenticate").unwrap().rsplit('"').nth(1).unwrap();
    assert_eq!(send(shop.app.http.get(metadata)).await.expect(200).json()["resource"], shop.resource.uri);

    let limits = Limits { rate: Some(1), ..Limits::default() };
    let key = shop.app.key_with(&shop.owner, &shop.resource, Choice { limits, ..Choice::default() }).await;
    let bearer = format!("Bearer {}", key.secret);
    let with_key =
        async |request, more: &[_]| shop.forward(request, &[&[("authorization", &*bearer)], more].concat()).await;
    expect_refusal(&with_key("POST /v1/invoices", &[]).await, 403, "insufficient_scope");
    expect_refusal(&with_key("GET /v1/gr%C3%BC%C3%9F", &[]).await, 403, "unknown_action");
    expect_refusal(
        &with_key("GET /v1/invoices", &[("x-http-method-override", "POST")]).await,
        403,
        "ambiguous_request",
    );
    expect_refusal(&with_key("GET /v1/invoices", &[("x-forwarded-uri", "/v1/invoices")]).await, 400, "invalid_request");
    expect_refusal(&with_key("GET /v1/invoices", &[("valetkey_subject", "usr_other")]).await, 400, "invalid_request");
    with_key("GET /v1/invoices", &[]).await.expect(200);
    let hasty = with_key("GET /v1/invoices", &[]).await;
    expect_refusal(&hasty, 429, "rate_limited");
    assert!(hasty.header("retry-after").is_some());
    shop.app.revoke(&key.id).await;
    let revoked = with_key("GET /v1/invoices", &[]).await;
    expect_refusal(&revoked, 401, "revoked");
    assert!(revoked.header("www-authenticate").unwrap().contains("invalid_token"));

    let token = shop.app.grant(&shop.app.signed_in("owner").await, &shop.resource, "read").await.access_token;
    let narrow = shop.forward("POST /v1/invoices", &[("authorization", &format!("Bearer {token}"))]).await.expect(403);
    assert!(narrow.header("www-authenticate").unwrap().contains(r#"error="insufficient_scope", scope="read create""#));
}

#[tokio::test]
async fn a_proxy_gets_an_answer_only_for_the_resource_whose_secret_it_has() {
    let mut shop = Shop::with_routes().await;
    let key = shop.key(Level::Read).await;
    let headers = [("x-api-key", &*key.secret)];
    let unnamed = shop.app.get("/v1/forward-auth").header("valetkey-resource-secret", &shop.resource.secret);
    expect_refusal(&send(unnamed.bearer_auth(&key.secret)).await, 503, "unavailable");

    shop.app.rotate_resource_secret("shop", Duration::ZERO).await;
    let stale = shop.forward("GET /v1/invoices", &headers).await;
    expect_refusal(&stale, 503, "unavailable");
    assert!(stale.body.contains("Valetkey-Resource-Secret") && stale.header("www-authenticate").is_none());
    shop.resource.secret = shop.app.resource("other").await.secret;
    expect_refusal(&shop.forward("GET /v1/invoices", &headers).await, 401, "wrong_audience");
}

#[tokio::test]
async fn an_approval_is_for_one_request_and_says_when_its_body_is_unknown() {
    let shop = Shop::with_routes().await;
    let ruled = "[actions.a]\nlevel = 'read'\narguments.id = { max = 9 }";
    shop.app
        .edit_catalog("shop", |catalog| {
            catalog.actions.get_mut("add_invoice").unwrap().price = Some(5);
            catalog.actions.get_mut("drop_invoice").unwrap().arguments =
                crate::harness::parse_catalog(ruled).actions["a"].arguments.clone();
        })
        .await;
    let key = shop.key(Level::Create).await;
    let headers = [("x-api-key", &*key.secret), ("idempotency-key", "again")];
    let approve = async |request| {
        let asked = shop.forward(request, &headers).await;
        expect_refusal(&asked, 403, "approval_required");
        let id = asked.json()["approval"]["id"].as_str().unwrap().to_owned();
        let shown = shop.app.approval(&id).await;
        assert_eq!(shown.obstacle, None);
        shop.app.decide_approval(&id, true).await;
        shown.arguments.unwrap()
    };
    let shown = approve("DELETE /v1/invoices/7").await;
    assert!(shown.contains("DELETE /v1/invoices/7") && shown.contains("valetkey has not seen it"), "{shown}");
    for other in ["DELETE /v1/invoices/8", "DELETE /v1/invoices/7?force=true"] {
        expect_refusal(&shop.forward(other, &headers).await, 403, "approval_required");
    }
    shop.forward("DELETE /v1/invoices/7", &headers).await.expect(200);

    assert!(approve("POST /v1/invoices").await.contains("valetkey has not seen it"));
    let thrifty = [headers[0], ("valetkey-max-price", "4")];
    expect_refusal(&shop.forward("POST /v1/invoices", &thrifty).await, 403, "over_max_price");
    assert!(shop.forward("POST /v1/invoices", &headers).await.expect(200).header("valetkey-charge-id").is_some());
    // The API would do the work again, so the caller's Idempotency-Key buys no repeat.
    expect_refusal(&shop.forward("POST /v1/invoices", &headers).await, 403, "approval_required");

    let post = async |body: &str| {
        let request = json!({ "method": "POST", "path": "/v1/invoices", "body": body });
        shop.app.check(&shop.resource, json!({ "token": key.secret, "request": request })).await
    };
    shop.app.decide_approval(post(r#"{"a": 1, "b": 2}"#).await["approval"]["id"].as_str().unwrap(), true).await;
    assert_eq!(outcome(&post(r#"{"a": 1, "b": 3}"#).await), "approval_required");
    assert_eq!(outcome(&post(r#"{"b":2,"a":1}"#).await), "allowed");
}

#[tokio::test]
async fn a_request_can_be_explained_and_cannot_go_with_an_action() {
    let shop = Shop::with_routes().await;
    let key = shop.key(Level::Read).await;
    let explained = shop.app.explain(&key.id, "delete /v1/invoices/7", &json!({})).await;
    assert_eq!(explained["reason"], "insufficient_scope");
    assert!(explained["steps"].to_string().contains("It fits DELETE /v1/invoices/{id}."), "{explained}");

    let request = json!({ "method": "GET", "path": "/v1/invoices" });
    for (field, value, cause) in
        [("action", json!("add_invoice"), "at most one"), ("arguments", json!({}), "request.body")]
    {
        let body = json!({ "token": key.secret, "request": request, field: value });
        send(shop.app.check_request(&shop.resource).json(&body)).await.expect_error(400, "invalid_request", cause);
    }
}
