//! A registered client reads, changes and deletes itself.

use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::jwt::ClientKey;
use crate::harness::{MINUTE, REDIRECT_URI, Reply, TestApp, send};
use crate::service::oauth::support::{
    DEVICE_GRANT, World, expect_error_page, expect_retry_later, merged, public, text,
};

pub(super) const ELSEWHERE: &str = "https://elsewhere.example/cb";

/// A registration's answer.
pub(super) struct Registration(pub Value);

impl Registration {
    pub async fn of(app: &TestApp, changes: Value) -> Self {
        Self(app.register(public(changes)).await.expect(201).json())
    }

    pub fn id(&self) -> String {
        text(&self.0["client_id"])
    }

    fn request(&self, app: &TestApp, method: Method) -> reqwest::RequestBuilder {
        app.http.request(method, text(&self.0["registration_client_uri"]))
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Reply {
        send(request.bearer_auth(text(&self.0["registration_access_token"]))).await
    }

    pub async fn get(&self, app: &TestApp) -> Reply {
        self.send(self.request(app, Method::GET)).await
    }

    pub async fn put(&self, app: &TestApp, changes: Value) -> Reply {
        self.send(self.request(app, Method::PUT).json(&merged(self.0.clone(), changes))).await
    }

    pub async fn delete(&self, app: &TestApp) -> Reply {
        self.send(self.request(app, Method::DELETE)).await
    }
}

#[tokio::test]
async fn a_client_reads_all_that_it_registered_but_its_secret() {
    let app = TestApp::start().await;
    let asked = json!({
        "token_endpoint_auth_method": "client_secret_post", "dpop_bound_access_tokens": true,
        "require_pushed_authorization_requests": " True", "id_token_signed_response_alg": "ES256",
        "post_logout_redirect_uris": ["https://app.example/bye"],
    });
    let client = Registration::of(&app, asked.clone()).await;
    let understood = merged(asked, json!({"require_pushed_authorization_requests": true}));
    assert_eq!(merged(client.0.clone(), understood), client.0);
    let read = client.get(&app).await.expect(200);
    assert_eq!(read.header("cache-control"), Some("no-store"));
    let mut expected = client.0.clone();
    expected.as_object_mut().unwrap().retain(|name, _| !name.starts_with("client_secret"));
    assert_eq!(read.json(), expected);
    assert_eq!(client.put(&app, json!({})).await.expect(200).json(), expected);
    assert_eq!(app.audit("client.changed").await, Vec::<Value>::new());
}

#[tokio::test]
async fn what_cannot_be_given_for_signing_in_is_replaced_and_refuses_no_client() {
    let app = TestApp::start().await;
    let many: Vec<_> = (0..51).map(|number| format!("https://app.example/{number}")).collect();
    for (algorithm, uris) in
        [(json!("none"), json!(["javascript:x"])), (json!("HS256"), json!(7)), (json!(7), json!(many))]
    {
        let asked = json!({
            "id_token_signed_response_alg": algorithm, "post_logout_redirect_uris": uris, "dpop_bound_access_tokens": 7,
        });
        let Registration(answer) = Registration::of(&app, asked).await;
        assert_eq!(answer["id_token_signed_response_alg"], "RS256");
        assert_eq!(
            (answer.get("post_logout_redirect_uris"), &answer["dpop_bound_access_tokens"]),
            (None, &json!(false))
        );
    }
}

#[tokio::test]
async fn only_its_own_token_opens_a_registration_and_that_token_opens_nothing_else() {
    let world = World::start().await;
    let client = Registration::of(&world, json!({"token_endpoint_auth_method": "client_secret_basic"})).await;
    let (other, token) = (Registration::of(&world, json!({})).await, text(&client.0["registration_access_token"]));
    let wrong =
        [text(&other.0["registration_access_token"]), text(&client.0["client_secret"]), world.tokens(&[]).await.access];
    for method in [Method::GET, Method::PUT, Method::DELETE] {
        let request = || client.request(&world, method.clone()).json(&client.0);
        assert_eq!(send(request()).await.expect(401).header("www-authenticate"), Some("Bearer realm=\"valetkey\""));
        for token in &wrong {
            let refused = send(request().bearer_auth(token)).await;
            refused.expect_error(401, "invalid_token", "registration access token");
            assert_eq!(refused.header("www-authenticate"), Some("Bearer error=\"invalid_token\""));
        }
    }
    let added = text(&world.command("client add own --public").await["client_id"]);
    for id in ["cli_unknown", "%00", &added, &token] {
        send(world.get(&format!("/register/{id}")).bearer_auth(&token)).await.expect(401);
    }
    client.get(&world).await.expect(200);

    assert_eq!(world.outcome_of(&token).await, "invalid_credential");
    let as_secret = [("grant_type", "client_credentials"), ("client_id", &client.id()), ("client_secret", &token)];
    world.token(&as_secret).await.expect_error(401, "invalid_client", "secret is wrong");
    assert!(!world.command("audit list").await.to_string().contains(&token));
}

#[tokio::test]
async fn a_replacement_is_whole_is_checked_and_is_recorded() {
    let app = TestApp::start().await;
    let asked =
        json!({"token_endpoint_auth_method": null, "post_logout_redirect_uris": [ELSEWHERE], "client_name": "Old"});
    let client = Registration::of(&app, asked).await;
    for (changes, error, cause) in [
        (json!({"client_id": null}), "invalid_client_metadata", "client_id"),
        (json!({"client_id": "cli_other"}), "invalid_client_metadata", "client_id"),
        (json!({"client_secret": "my own choice"}), "invalid_client_metadata", "client_secret"),
        (json!({"redirect_uris": ["javascript:x"]}), "invalid_redirect_uri", "a redirect URI"),
        (json!({"grant_types": ["client_credentials"]}), "invalid_client_metadata", "grant_types"),
    ] {
        client.put(&app, changes).await.expect_error(400, error, cause);
    }
    let changes = json!({"client_name": "New", "post_logout_redirect_uris": null, "client_secret": null});
    let answer = client.put(&app, changes).await.expect(200).json();
    assert_eq!((&answer["client_name"], answer.get("post_logout_redirect_uris")), (&json!("New"), None));
    assert_eq!(client.get(&app).await.json(), answer);
    let was = json!({"name": "Old", "post_logout_redirect_uris": [ELSEWHERE]});
    assert_eq!(app.audit("client.changed").await[0]["detail"]["was"], was);
}

#[tokio::test]
async fn the_token_cannot_change_how_a_client_authenticates() {
    let app = TestApp::start().await;
    let [first, second, foreign] =
        ["first", "second", "foreign"].map(|id| ClientKey::new("ES256", id).jwks()["keys"][0].clone());
    let keys = |jwks: Value, uri: Value| json!({"token_endpoint_auth_method": "private_key_jwt", "jwks": jwks, "jwks_uri": uri});
    let (inline, at) =
        (|set: Value| keys(json!({"keys": set}), Value::Null), |uri: &str| keys(Value::Null, json!(uri)));
    let method = |name: &str| json!({"token_endpoint_auth_method": name});
    for (before, after, status) in [
        (method("client_secret_basic"), method("none"), 400),
        (method("none"), method("client_secret_basic"), 400),
        (method("client_secret_basic"), method("client_secret_post"), 200),
        (inline(json!([first])), inline(json!([first, foreign])), 400),
        (inline(json!([first])), at(ELSEWHERE), 400),
        (at("https://app.example/jwks"), at(ELSEWHERE), 400),
        (inline(json!([first, second])), inline(json!([second])), 200),
    ] {
        let answer = Registration::of(&app, before).await.put(&app, after.clone()).await;
        assert_eq!((answer.status, answer.body.contains("vk_cs_")), (status, false), "{after}: {}", answer.body);
    }
}

#[tokio::test]
async fn no_consent_passes_to_another_name_address_or_grant_type() {
    let world = World::start().await;
    let other_node = world.second_node().await;
    for changes in [
        json!({"client_name": "Your bank"}),
        json!({"redirect_uris": [REDIRECT_URI, ELSEWHERE]}),
        json!({"grant_types": ["authorization_code", "refresh_token", DEVICE_GRANT]}),
    ] {
        let client = Registration::of(&world, json!({})).await;
        let (tokens, code) = (world.tokens_for(&client.id(), &[]).await, world.code_for(&client.id(), &[]).await);
        assert_eq!(other_node.outcome(&world.studio, &tokens.access, "list_media").await, "allowed");
        client.put(&world, changes.clone()).await.expect(200);
        assert_eq!(other_node.outcome(&world.studio, &tokens.access, "list_media").await, "revoked", "{changes}");
        world.redeem(&client.id(), &code).await.expect_error(400, "invalid_grant", "expired");
    }
}

#[tokio::test]
async fn a_client_that_narrows_itself_keeps_its_grants_until_it_lifts_a_requirement() {
    let world = World::start().await;
    for requirement in ["dpop_bound_access_tokens", "require_pushed_authorization_requests"] {
        let client = Registration::of(&world, json!({"redirect_uris": [REDIRECT_URI, ELSEWHERE]})).await;
        let tokens = world.tokens_for(&client.id(), &[]).await;
        client.put(&world, json!({"redirect_uris": [REDIRECT_URI]})).await.expect(200);
        expect_error_page(&world.authorize(&client.id(), &[("redirect_uri", ELSEWHERE)]).await, "not one that");
        assert_eq!(world.outcome_of(&tokens.access).await, "allowed");
        client.put(&world, json!({"redirect_uris": [REDIRECT_URI], requirement: true})).await.expect(200);
        assert_ne!(world.outcome_of(&tokens.access).await, "revoked");
        client.put(&world, json!({"redirect_uris": [REDIRECT_URI]})).await.expect(200);
        assert_eq!(world.outcome_of(&tokens.access).await, "revoked");
    }
}

#[tokio::test]
async fn a_client_that_deletes_itself_has_lost_its_grants_on_every_node() {
    let world = World::start().await;
    let (other_node, client) = (world.second_node().await, Registration::of(&world, json!({})).await);
    let (tokens, bystander) = (world.tokens_for(&client.id(), &[]).await, world.tokens(&[]).await);
    assert_eq!(other_node.outcome(&world.studio, &tokens.access, "list_media").await, "allowed");
    assert_eq!(client.delete(&world).await.expect(204).body, "");
    assert_eq!(other_node.outcome(&world.studio, &tokens.access, "list_media").await, "revoked");
    assert_eq!(world.outcome_of(&bystander.access).await, "allowed");
    world.refresh(&client.id(), &tokens.refresh).await.expect(401);
    client.get(&world).await.expect(401);
    client.delete(&world).await.expect(401);
    assert_eq!(world.audit("client.deleted").await[0]["actor"], "(client)");
}

#[tokio::test]
async fn the_settings_for_registration_hold_for_changes_too() {
    let app = TestApp::start().await;
    let client = Registration::of(&app, json!({"redirect_uris": ["https://app.example/cb"]})).await;
    app.set("registration_hosts", "app.example").await;
    app.set("registration", "listed").await;
    let moved = client.put(&app, json!({"redirect_uris": [ELSEWHERE]})).await;
    moved.expect_error(400, "invalid_redirect_uri", "registration_hosts");
    app.set("registration", "off").await;
    client.put(&app, json!({})).await.expect_error(403, "access_denied", "registration is off");

    app.set("registration_rate", "3").await;
    client.get(&app).await.expect(200);
    expect_retry_later(&client.get(&app).await, 429, "registration_rate");
    app.clock.advance(2 * MINUTE);
    client.delete(&app).await.expect(204);
}

#[tokio::test]
async fn a_page_may_manage_its_registration() {
    let app = TestApp::start().await;
    let client = Registration::of(&app, json!({})).await;
    let preflight = client.request(&app, Method::OPTIONS).header("origin", "https://app.example");
    let answer = send(preflight.header("access-control-request-method", "PUT")).await.expect(200);
    let allowed = answer.header("access-control-allow-methods").unwrap();
    assert!(allowed.contains("PUT") && allowed.contains("DELETE"), "{allowed}");
    client.send(client.request(&app, Method::PATCH)).await.expect(405);
}
