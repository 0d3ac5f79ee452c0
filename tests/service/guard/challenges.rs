//! What the layer answers before a handler runs.

use std::time::Duration;

use axum::http::{HeaderValue, Method};
use serde_json::json;
use valetkey::guard::{Error, Guard};

use super::{METADATA, Protected, Studio, expect_invalid_token};
use crate::harness::{Level, send};

#[tokio::test]
async fn metadata_is_public_at_both_paths_and_other_probes_are_404() {
    let studio = Studio::start().await;
    let server = Protected::by(studio.guard()).await;
    let expected = json!({
        "resource": "https://studio.example/mcp",
        "authorization_servers": [studio.app.issuer],
        "scopes_supported": ["read", "create"],
        "bearer_methods_supported": ["header"],
        "dpop_signing_alg_values_supported": ["ES256", "ES384", "RS256", "PS256", "EdDSA", "Ed25519"],
    });
    for rest in ["", "/mcp", "/mcp/", "/mcp?read_only=true"] {
        let path = format!("/.well-known/oauth-protected-resource{rest}");
        let reply = send(server.get(&path).header("host", "elsewhere.example")).await.expect(200);
        assert_eq!((reply.json(), reply.header("access-control-allow-origin")), (expected.clone(), Some("*")));
        send(server.http.request(Method::OPTIONS, format!("{}{path}", server.url))).await.expect(204);
    }
    for path in [
        "/.well-known/oauth-protected-resource/other",
        "/.well-known/openid-configuration",
        "/mcp/.well-known/oauth-authorization-server",
    ] {
        send(server.get(path)).await.expect(404);
    }
}

#[tokio::test]
async fn a_request_without_a_bearer_header_is_told_where_to_authorize() {
    let studio = Studio::start().await;
    let (server, key) = (Protected::by(studio.guard()).await, studio.key(Level::Create).await.secret);
    for request in [
        server.get("/mcp"),
        server.get(&format!("/mcp?access_token={key}")),
        server.get("/mcp").basic_auth("owner", Some(&key)),
        server.get("/no-such-route"),
    ] {
        let reply = send(request).await.expect(401);
        assert_eq!(reply.header("www-authenticate").unwrap(), format!(r#"Bearer scope="read create", {METADATA}"#));
    }
    assert!(!server.was_reached());

    let modest = Protected::by(studio.guard().ask_for(" read ").unwrap()).await;
    let reply = send(modest.get("/mcp")).await.expect(401);
    assert_eq!(reply.header("www-authenticate").unwrap(), format!(r#"Bearer scope="read", {METADATA}"#));
}

#[tokio::test]
async fn a_malformed_header_is_400() {
    let studio = Studio::start().await;
    let (server, key) = (Protected::by(studio.guard()).await, studio.key(Level::Create).await.secret);
    for request in [
        server.get("/mcp").header("authorization", "Bearer"),
        server.get("/mcp").header("authorization", format!("Bearer {key} {key}")),
        server.get("/mcp").header("authorization", HeaderValue::from_bytes(b"Bearer \xff").unwrap()),
        server.get("/mcp").bearer_auth(&key).bearer_auth(&key),
        server.get("/mcp").bearer_auth("x".repeat(16 * 1024 + 1)),
    ] {
        let reply = send(request).await.expect(400);
        assert!(reply.header("www-authenticate").unwrap().starts_with(r#"Bearer error="invalid_request""#));
    }
    assert!(!server.was_reached());
    send(server.get("/mcp").header("authorization", format!("bEARER   {key}"))).await.expect(200);
}

#[tokio::test]
async fn a_handler_gets_the_identity_and_never_the_credential() {
    let studio = Studio::start().await;
    let (guard, key) = (studio.guard(), studio.key(Level::Read).await);
    let server = Protected::by(guard.clone()).await;
    assert_eq!(server.open(&key.secret).await.expect(200).json(), json!({ "saw_credential": false }));

    let caller = server.caller(&key.secret).await;
    let identity = caller.identity();
    assert_eq!((&identity.subject, &identity.credential_id), (&studio.owner.id, &key.id));
    assert_eq!((identity.username.as_deref(), identity.scope.as_str()), (Some("owner"), "read"));
    let printed = format!("{guard:?} {caller:?}");
    assert!(!printed.contains(&key.secret) && !printed.contains(&studio.resource.secret), "{printed}");

    assert_eq!(server.caller(&studio.token("create").await).await.identity().scope, "read create");
}

#[tokio::test]
async fn a_dead_or_foreign_credential_is_401_and_a_paused_resource_403() {
    let studio = Studio::start().await;
    let server = Protected::by(studio.guard()).await;
    let foreign = studio.app.key(&studio.owner, &studio.app.resource("other").await, Level::Create).await;
    let (revoked, token) = (studio.key(Level::Create).await, studio.token("create").await);
    server.caller(&revoked.secret).await;
    studio.revoke(&revoked).await;
    studio.app.clock.advance(Duration::from_secs(16 * 60));

    expect_invalid_token(&server.open("made-up").await, "invalid_credential");
    expect_invalid_token(&server.open(&foreign.secret).await, "wrong_audience");
    expect_invalid_token(&server.open(&revoked.secret).await, "revoked");
    expect_invalid_token(&server.open(&token).await, "expired");

    let key = studio.key(Level::Read).await;
    studio.app.set_paused("studio", true).await;
    let reply = server.open(&key.secret).await.expect(403);
    assert_eq!((reply.json()["reason"].as_str(), reply.header("www-authenticate")), (Some("no_access"), None));
    assert!(!server.was_reached());
}

#[tokio::test]
async fn settings_as_people_type_them_give_the_same_metadata() {
    let guard = Guard::new(" HTTPS://Auth.example/\n", " https://studio.example\n", "id\n", " secret").unwrap();
    let server = Protected::by(guard).await;
    let metadata = send(server.get("/.well-known/oauth-protected-resource")).await.expect(200).json();
    assert_eq!(metadata["authorization_servers"], json!(["https://auth.example"]));
    assert_eq!(metadata["resource"], "https://studio.example");
}

#[test]
fn a_wrong_setting_is_named_at_once() {
    let (issuer, uri) = ("https://auth.example", "https://studio.example/mcp");
    for (guard, cause) in [
        (Guard::new("http://auth.example", uri, "id", "secret"), "must be https"),
        (Guard::new(issuer, "studio.example", "id", "secret"), "a resource URI must start with"),
        (Guard::new(issuer, uri, "id", " "), "client id and secret"),
        (Guard::new(issuer, uri, "id", "secret").unwrap().ask_for("read \"x"), "without quotes"),
        (Guard::offline(issuer, uri, &[("draw", "write")]), "must include read or create"),
        (Guard::offline(issuer, uri, &[("draw", "read"), ("draw", "create")]), "listed twice"),
        (Guard::offline(issuer, uri, &[("createApiKey", "create")]), "can ever create a key"),
    ] {
        assert!(matches!(&guard, Err(Error::Config(message)) if message.contains(cause)), "{cause}: {guard:?}");
    }
}

#[tokio::test]
async fn a_key_works_in_x_api_key_where_the_handler_does_not_see_it() {
    let studio = Studio::start().await;
    let server = Protected::by(studio.guard()).await;
    let (key, other) = (studio.key(Level::Read).await.secret, studio.key(Level::Read).await.secret);
    let with = |api_key: &str| server.get("/mcp").header("x-api-key", api_key);
    for request in [
        with(&key),
        with(&format!("bearer {key}")),
        with(&key).bearer_auth(&key),
        with(&key).basic_auth("proxy", Some("password")),
        with("a key of the proxy in front").bearer_auth(&key),
    ] {
        assert_eq!(send(request).await.expect(200).json()["saw_credential"], false);
    }
    send(with(&key).bearer_auth(&other)).await.expect(400);
    send(with(&key).header("x-api-key", &other)).await.expect(400);
    send(with("a key of the proxy in front")).await.expect(401);
}
