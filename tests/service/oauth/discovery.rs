//! Metadata, CORS and the limits on a request's body.

use reqwest::Method;
use serde_json::json;

use super::support::{DEVICE_GRANT, World, public};
use crate::harness::{Setup, TestApp, send};

const METADATA: &str = "/.well-known/oauth-authorization-server";
const FORM: &str = "application/x-www-form-urlencoded";

#[tokio::test]
async fn metadata_has_what_clients_switch_on() {
    let world = World::start().await;
    let metadata = world.metadata().await;
    for (member, path) in [
        ("issuer", ""),
        ("authorization_endpoint", "/authorize"),
        ("token_endpoint", "/token"),
        ("registration_endpoint", "/register"),
        ("revocation_endpoint", "/revoke"),
        ("introspection_endpoint", "/introspect"),
        ("device_authorization_endpoint", "/device_authorization"),
        ("jwks_uri", "/jwks.json"),
    ] {
        assert_eq!(metadata[member], format!("{}{path}", world.url));
    }
    for (member, values) in [
        ("scopes_supported", &["read", "create", "offline_access"][..]),
        ("grant_types_supported", &["authorization_code", "refresh_token", "client_credentials", DEVICE_GRANT]),
        ("token_endpoint_auth_methods_supported", &["none", "client_secret_basic", "private_key_jwt"]),
        ("token_endpoint_auth_signing_alg_values_supported", &["RS256", "ES256", "EdDSA"]),
    ] {
        let listed = metadata[member].as_array().unwrap();
        assert!(values.iter().all(|value| listed.contains(&json!(value))), "{member}: {listed:?}");
    }
    assert_eq!(metadata["code_challenge_methods_supported"], json!(["S256"]));
    assert_eq!(metadata["response_types_supported"], json!(["code"]));
    assert_eq!(metadata["client_id_metadata_document_supported"], true);
    assert_eq!(metadata["authorization_response_iss_parameter_supported"], true);
    assert!(metadata.as_object().unwrap().values().all(|value| !value.is_null() && value != ""));
}

#[tokio::test]
async fn the_issuer_has_one_spelling_and_never_comes_from_the_request() {
    let world = World::start_with(Setup { issuer: Some("https://Auth.Example:443/".into()), ..Setup::default() }).await;
    let request = world.get(METADATA).header("host", "other.example").header("x-forwarded-host", "other.example");
    assert_eq!(send(request).await.json()["issuer"], "https://auth.example");
    let answer = world.browser.submit(&world.consent_form(&world.client, &[]).await).await;
    assert_eq!(answer.redirect_params()["iss"], "https://auth.example");
    assert_eq!(world.tokens(&[]).await.claims["iss"], "https://auth.example");
}

#[tokio::test]
async fn iss_is_sent_even_when_it_is_not_advertised() {
    let world = World::start().await;
    world.set("advertise_iss", "off").await;
    assert_eq!(world.metadata().await.get("authorization_response_iss_parameter_supported"), None);
    let answer = world.browser.submit(&world.consent_form(&world.client, &[]).await).await;
    assert_eq!(answer.redirect_params()["iss"], world.issuer);
}

#[tokio::test]
async fn a_probe_for_other_metadata_gets_a_plain_404() {
    let app = TestApp::start().await;
    for path in [
        "/.well-known/openid-configuration/mcp",
        "/.well-known/oauth-authorization-server/mcp",
        "/.well-known/oauth-protected-resource",
        "/.well-known/oauth-protected-resource/mcp",
        "/mcp/.well-known/oauth-authorization-server",
        "/mcp/studio/.well-known/openid-configuration",
    ] {
        let reply = send(app.get(path)).await.expect(404);
        assert!(!reply.header("content-type").unwrap_or_default().contains("html"), "{path}");
        assert_eq!(reply.header("www-authenticate"), None, "{path}");
    }
}

#[tokio::test]
async fn a_page_of_any_origin_can_call_the_protocol_endpoints_without_credentials() {
    let app = TestApp::start().await;
    for (method, path) in [
        (Method::GET, METADATA),
        (Method::GET, "/jwks.json"),
        (Method::GET, "/.well-known/openid-configuration"),
        (Method::POST, "/register"),
        (Method::POST, "/token"),
        (Method::POST, "/revoke"),
        (Method::POST, "/device_authorization"),
    ] {
        let request =
            |method| app.http.request(method, format!("{}{path}", app.url)).header("origin", "http://localhost:6274");
        let asked = "authorization,content-type,mcp-protocol-version";
        let preflight = request(Method::OPTIONS)
            .header("access-control-request-method", method.as_str())
            .header("access-control-request-headers", asked);
        let preflight = send(preflight).await.expect(200);
        assert_eq!(preflight.header("access-control-allow-headers"), Some(asked), "{path}");
        let answer = send(request(method)).await;
        assert!(answer.header("access-control-expose-headers").unwrap().contains("www-authenticate"), "{path}");
        for reply in [preflight, answer] {
            assert_eq!(reply.header("access-control-allow-origin"), Some("*"), "{path}");
            assert_eq!(reply.header("access-control-allow-credentials"), None, "{path}");
        }
    }
    assert!(app.audit("oauth.refused").await.iter().all(|record| !record.to_string().contains("OPTIONS")));
}

#[tokio::test]
async fn authorization_and_introspection_have_no_cors() {
    let world = World::start().await;
    for path in [world.authorize_path(&world.client, &[]).as_str(), "/introspect", "/device"] {
        for method in [Method::OPTIONS, Method::GET, Method::POST] {
            let request = world.http.request(method, format!("{}{path}", world.url));
            let request =
                request.header("origin", "https://app.example").header("access-control-request-method", "POST");
            assert_eq!(world.browser.send(request).await.header("access-control-allow-origin"), None, "{path}");
        }
    }
}

#[tokio::test]
async fn a_body_may_be_64_kib_and_no_more() {
    let app = TestApp::start().await;
    for path in ["/token", "/register", "/revoke", "/introspect", "/device_authorization"] {
        let post = |body: reqwest::Body| send(app.post(path).header("content-type", FORM).body(body));
        assert!([400, 401].contains(&post("x".repeat(65_536).into()).await.status), "{path}");
        post("x".repeat(65_537).into()).await.expect_error(413, "invalid_request", "64 KiB");
        let chunks = futures_util::stream::iter((0..65).map(|_| Ok::<_, std::io::Error>([b'x'; 1024].to_vec())));
        post(reqwest::Body::wrap_stream(chunks)).await.expect_error(413, "invalid_request", "64 KiB");
    }
}

#[tokio::test]
async fn metadata_may_be_nested_64_deep_and_no_more() {
    let app = TestApp::start().await;
    let nested = |depth| public(json!({"extension": (1..depth).fold(json!(1), |inner, _| json!([inner]))}));
    app.register(nested(64)).await.expect(201);
    app.register(nested(65)).await.expect_error(400, "invalid_client_metadata", "64 deep");
}

#[tokio::test]
async fn a_malformed_token_request_is_told_what_is_wrong() {
    let app = TestApp::start().await;
    let wrong_method = send(app.get("/token")).await;
    wrong_method.expect_error(405, "invalid_request", "takes POST");
    assert_eq!(wrong_method.header("allow"), Some("POST"));
    let as_json = send(app.post("/token").json(&json!({"grant_type": "refresh_token"}))).await;
    as_json.expect_error(400, "invalid_request", FORM);
    app.token(&[("grant_type", "")]).await.expect_error(400, "invalid_request", "grant_type is missing");
    app.token(&[("grant_type", "a"), ("grant_type", "a")]).await.expect_error(400, "invalid_request", "repeated");
    app.token(&[("grant_type", "a\0")]).await.expect_error(400, "invalid_request", "NUL");
    for grant_type in ["password", "implicit", "urn:ietf:params:oauth:grant-type:jwt-bearer"] {
        let refused = app.token(&[("grant_type", grant_type)]).await;
        refused.expect_error(400, "unsupported_grant_type", "authorization_code");
        assert_eq!(refused.header("cache-control"), Some("no-store"));
    }
    let spelled = app.post("/token").header("content-type", "Application/X-WWW-Form-URLEncoded; charset=UTF-8");
    send(spelled.body("grant_type=refresh_token")).await.expect_error(401, "invalid_client", "names no client");
}
