//! Enterprise-managed authorization.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::mock::DISCOVERY;
use super::{Team, changed, usual};
use crate::harness::jwt::{ClientKey, claims_of};
use crate::harness::{Joining, Level, MINUTE, ProviderEdit, Reply, TestResource, send};

const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

struct Enterprise {
    team: Team,
    studio: TestResource,
    client: Value,
    issued: AtomicU32,
}

impl Enterprise {
    async fn open() -> Self {
        let team = Team::open().await;
        team.edit("corp", ProviderEdit { accepts_id_jag: Some(true), ..ProviderEdit::default() }).await;
        let (studio, client) = (team.app.resource("studio").await, team.app.cli(&["client", "add", "Assistant"]).await);
        Self { team, studio, client, issued: AtomicU32::new(0) }
    }

    fn claims(&self, changes: Value) -> Value {
        let (now, jti) = (self.team.mock.now(), self.issued.fetch_add(1, Ordering::Relaxed).to_string());
        let usual = json!({
            "iss": self.team.mock.url, "sub": "u-1", "aud": format!("{}/", self.team.app.issuer), "jti": jti, "iat": now,
            "exp": now + 300, "client_id": self.client["client_id"], "resource": self.studio.uri, "scope": "read",
            "email": "editor@corp.example", "email_verified": true,
        });
        changed(usual, &changes)
    }

    fn id_jag(&self, changes: Value) -> String {
        let header = json!({ "alg": "ES256", "typ": "oauth-id-jag+jwt" });
        self.team.mock.inner().signer.sign(&header, &self.claims(changes))
    }

    async fn present(&self, id_jag: &str, more: &[(&str, &str)]) -> Reply {
        let client =
            ["client_id", "client_secret"].into_iter().filter_map(|name| Some((name, self.client[name].as_str()?)));
        let form =
            [("grant_type", GRANT_TYPE), ("assertion", id_jag)].into_iter().chain(client).chain(more.iter().copied());
        self.team.app.token(&form.collect::<Vec<_>>()).await
    }

    async fn ask(&self, changes: Value) -> Reply {
        self.present(&self.id_jag(changes), &[]).await
    }

    async fn token(&self, changes: Value) -> String {
        self.ask(changes).await.expect(200).json()["access_token"].as_str().unwrap().into()
    }

    async fn outcome(&self, token: &str, action: &str) -> String {
        self.team.app.outcome(&self.studio, token, action).await
    }
}

fn grant_of(token: &str) -> String {
    claims_of(token)["credential_id"].as_str().unwrap().into()
}

#[tokio::test]
async fn one_grant_serves_a_user_client_and_resource_and_each_token_has_its_own_scope() {
    let enterprise = Enterprise::open().await;
    let (team, app) = (&enterprise.team, &enterprise.team.app);
    team.signed_in(usual()).await;
    let (answer, twin) = tokio::join!(enterprise.ask(usual()), enterprise.token(usual()));
    let answer = answer.expect(200).json();
    assert_eq!(
        [&answer["scope"], &answer["resource"], &answer["refresh_token"]],
        [&json!("read"), &json!(enterprise.studio.uri), &Value::Null]
    );
    let read = answer["access_token"].as_str().unwrap();
    assert_eq!([&claims_of(read)["sub"], &claims_of(read)["external_id"]], [&team.user("editor").await.id, "u-1"]);
    assert_eq!(enterprise.outcome(read, "list_media").await, "allowed");

    let create = enterprise.token(json!({ "scope": "create" })).await;
    assert_eq!(enterprise.outcome(&create, "draw_image").await, "allowed");
    assert_eq!(enterprise.outcome(&create, "close_studio").await, "blocked_action");
    let asking_for_more = enterprise.present(&enterprise.id_jag(usual()), &[("scope", "create")]).await.json();
    for token in
        [read, asking_for_more["access_token"].as_str().unwrap(), &enterprise.token(json!({ "scope": null })).await]
    {
        assert_eq!(enterprise.outcome(token, "draw_image").await, "insufficient_scope");
    }
    assert_eq!([grant_of(&twin), grant_of(&create)], [grant_of(read), grant_of(read)]);
    assert_eq!(app.audit("grant.created").await.len(), 1);

    let shop = app.resource("shop").await;
    assert_ne!(grant_of(&enterprise.token(json!({ "resource": shop.uri })).await), grant_of(read));
    assert_ne!(grant_of(&enterprise.token(json!({ "sub": "u-2", "email": null })).await), grant_of(read));
}

#[tokio::test]
async fn a_wrong_id_jag_is_refused() {
    let enterprise = Enterprise::open().await;
    let (team, now) = (&enterprise.team, enterprise.team.mock.now());
    for (changes, cause) in [
        (json!({ "iss": "https://other.example" }), "no provider that may grant"),
        (json!({ "aud": "https://other.example" }), "its audience"),
        (json!({ "aud": format!("{}/token", team.app.issuer) }), "its audience"),
        (json!({ "aud": [team.app.issuer, "https://other.example"] }), "its audience"),
        (json!({ "client_id": "another" }), "its client_id"),
        (json!({ "jti": null }), "no jti"),
        (json!({ "sub": null }), "its sub"),
        (json!({ "exp": now - 61 }), "expired"),
        (json!({ "exp": now + 86_400 }), "more than an hour"),
        (json!({ "cnf": { "jkt": "a thumbprint" } }), "cnf"),
    ] {
        enterprise.ask(changes).await.expect_error(400, "invalid_grant", cause);
    }
    let id_token = team.mock.inner().signer.sign(&json!({ "alg": "ES256", "typ": "JWT" }), &enterprise.claims(usual()));
    enterprise.present(&id_token, &[]).await.expect_error(400, "invalid_grant", "its typ");
    let header = json!({ "alg": "ES256", "typ": "oauth-id-jag+jwt" });
    let forged = ClientKey::new("ES256", "first").sign(&header, &enterprise.claims(usual()));
    enterprise.present(&forged, &[]).await.expect_error(400, "invalid_grant", "its signature");
    let without_secret = [("grant_type", GRANT_TYPE), ("client_id", enterprise.client["client_id"].as_str().unwrap())];
    team.app.token(&[&without_secret[..], &[("assertion", &enterprise.id_jag(usual()))]].concat()).await.expect(401);
    assert!(team.users().await.is_empty());
}

#[tokio::test]
async fn the_token_is_for_a_resource_that_the_id_jag_names_and_never_for_valetkey_itself() {
    let enterprise = Enterprise::open().await;
    let (app, studio) = (&enterprise.team.app, &enterprise.studio);
    assert_eq!(claims_of(&enterprise.token(json!({ "resource": null })).await)["aud"], studio.uri);
    let shop = app.resource("shop").await;
    let at_shop = async |changes| enterprise.present(&enterprise.id_jag(changes), &[("resource", &shop.uri)]).await;
    at_shop(usual()).await.expect_error(400, "invalid_target", "not for this resource");
    let both = json!({ "resource": [studio.uri, shop.uri] });
    assert_eq!(at_shop(both.clone()).await.json()["resource"], shop.uri);
    let built_in = app.built_in_resource().await.uri;
    for (changes, cause) in [
        (both, "several resources"),
        (json!({ "resource": null }), "names a resource"),
        (json!({ "resource": "https://other.example" }), "no resource"),
        (json!({ "resource": built_in }), "own consent"),
    ] {
        enterprise.ask(changes).await.expect_error(400, "invalid_target", cause);
    }
}

#[tokio::test]
async fn joining_access_and_a_clients_ceiling_hold_as_in_a_browser() {
    let mut enterprise = Enterprise::open().await;
    enterprise.team.admit("corp", Joining::Domains, "corp.example").await;
    enterprise.ask(json!({ "email_verified": false })).await.expect_error(400, "invalid_grant", "no verified");
    let create = json!({ "scope": "read create" });
    enterprise.token(usual()).await;
    enterprise.team.app.set_access("editor", "studio", Some(Level::Read), None).await;
    assert_eq!(enterprise.ask(create.clone()).await.json()["scope"], "read");
    enterprise.team.app.set_access("editor", "studio", None, None).await;
    enterprise.ask(usual()).await.expect_error(400, "invalid_grant", "no access to this resource");
    let refusals = enterprise.team.app.audit("oauth.refused").await;
    assert!(refusals.iter().any(|record| record["user_id"].is_string() && record["resource_id"].is_string()));
    enterprise.team.app.reset_access("editor", "studio").await;

    enterprise.client =
        enterprise.team.app.cli(&["client", "add", "Reader", "--resource", "studio", "--scope", "read"]).await;
    assert_eq!(enterprise.ask(create).await.json()["scope"], "read");
    let shop = enterprise.team.app.resource("shop").await;
    enterprise.ask(json!({ "resource": shop.uri })).await.expect_error(400, "invalid_target", "limited this client");
    enterprise.team.app.disable_user("editor").await;
    enterprise.ask(usual()).await.expect_error(400, "invalid_grant", "disabled");
}

#[tokio::test]
async fn only_a_client_that_proves_who_it_is_may_present_an_id_jag_again() {
    let mut enterprise = Enterprise::open().await;
    let id_jag = enterprise.id_jag(usual());
    for _ in 0..2 {
        enterprise.present(&id_jag, &[]).await.expect(200);
    }
    enterprise.client = json!({ "client_id": enterprise.team.app.public_client().await });
    enterprise.present(&id_jag, &[]).await.expect_error(400, "invalid_grant", "its client_id");
    let id_jag = enterprise.id_jag(usual());
    enterprise.present(&id_jag, &[]).await.expect(200);
    enterprise.present(&id_jag, &[]).await.expect_error(400, "invalid_grant", "used before");
}

#[tokio::test]
async fn no_id_jag_from_before_a_revocation_undoes_it() {
    let enterprise = Enterprise::open().await;
    let app = &enterprise.team.app;
    // From a provider whose clock is ahead.
    let (used, unused) = (enterprise.id_jag(json!({ "iat": app.now().seconds() + 55 })), enterprise.id_jag(usual()));
    let token = enterprise.present(&used, &[]).await.json()["access_token"].as_str().unwrap().to_owned();
    app.clock.advance(MINUTE / 30);
    app.revoke(&grant_of(&token)).await;
    for id_jag in [used, unused] {
        enterprise.present(&id_jag, &[]).await.expect_error(400, "invalid_grant", "revoked");
    }
    assert_ne!(grant_of(&enterprise.token(usual()).await), grant_of(&token));
    assert_eq!(enterprise.outcome(&token, "list_media").await, "revoked");
}

#[tokio::test]
async fn keys_are_kept_and_rotate_and_an_outage_is_no_verdict() {
    let enterprise = Enterprise::open().await;
    let (app, mock) = (&enterprise.team.app, &enterprise.team.mock);
    let token = enterprise.token(usual()).await;
    enterprise.token(usual()).await;
    assert_eq!(mock.inner().requests, [DISCOVERY, "/keys"]);
    mock.rotate_key("ES256");
    enterprise.token(usual()).await;

    mock.inner().broken = [("/keys", (500, String::new()))].into();
    app.clock.advance(10 * MINUTE);
    enterprise.ask(usual()).await.expect_error(503, "temporarily_unavailable", "status 500");
    assert_eq!(enterprise.outcome(&token, "list_media").await, "allowed");
}

#[tokio::test]
async fn the_grant_is_offered_only_for_an_enabled_provider_that_is_listed_for_it() {
    let enterprise = Enterprise::open().await;
    let (team, app) = (&enterprise.team, &enterprise.team.app);
    let metadata = async || send(app.get("/.well-known/oauth-authorization-server")).await.json();
    assert_eq!(
        metadata().await["authorization_grant_profiles_supported"],
        json!(["urn:ietf:params:oauth:grant-profile:id-jag"])
    );
    assert!(metadata().await["grant_types_supported"].as_array().unwrap().contains(&json!(GRANT_TYPE)));
    app.cli(&["provider", "set", "corp", "--id-jag=off"]).await;
    assert!(!metadata().await.to_string().contains("jwt-bearer"));
    enterprise.ask(usual()).await.expect_error(400, "unsupported_grant_type", "");

    let elsewhere = format!("{}/other-tenant", team.mock.url);
    app.cli(&["provider", "add", "other", "--issuer", &elsewhere, "--client-id", "id", "--id-jag"]).await;
    app.cli(&["provider", "enable", "other"]).await;
    enterprise.ask(usual()).await.expect_error(400, "invalid_grant", "no provider that may grant");
    team.edit("corp", ProviderEdit { accepts_id_jag: Some(true), disabled: Some(true), ..ProviderEdit::default() })
        .await;
    enterprise.ask(usual()).await.expect_error(400, "invalid_grant", "no provider that may grant");
}

#[tokio::test]
async fn a_client_may_be_known_by_a_document_that_has_no_other_grant() {
    let mut enterprise = Enterprise::open().await;
    let (app, url) = (&enterprise.team.app, "https://assistant.example/client.json");
    let document = json!({ "client_id": url, "client_name": "Assistant", "grant_types": [GRANT_TYPE] }).to_string();
    app.pin_document(url, Some(document.as_bytes())).await;
    enterprise.client = json!({ "client_id": url });
    assert_eq!(claims_of(&enterprise.token(usual()).await)["client_id"], url);
}

#[tokio::test]
async fn a_proof_binds_the_token() {
    let (enterprise, prover) = (Enterprise::open().await, crate::harness::Prover::new());
    let client = ["client_id", "client_secret"].map(|name| (name, enterprise.client[name].as_str().unwrap()));
    let id_jag = enterprise.id_jag(usual());
    let form = [client, [("grant_type", GRANT_TYPE), ("assertion", &id_jag)]].concat();
    let answer = prover.post(&enterprise.team.app, "/token", &form).await.expect(200).json();
    assert_eq!(claims_of(answer["access_token"].as_str().unwrap())["cnf"]["jkt"], prover.thumbprint());
}
