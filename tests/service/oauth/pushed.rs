//! Pushed authorization requests.

use serde_json::json;

use super::support::{Params, Tokens, World, changed, code_in, expect_error_page, expect_error_redirect, public, text};
use crate::harness::{CHALLENGE, MINUTE, Prover, REDIRECT_URI, Reply, send};

fn form<'a>(client: &'a str, changes: &Params<'a>) -> Vec<(&'a str, &'a str)> {
    let usual = [
        ("response_type", "code"),
        ("client_id", client),
        ("redirect_uri", REDIRECT_URI),
        ("code_challenge", CHALLENGE),
        ("code_challenge_method", "S256"),
        ("state", "pushed & kept"),
    ];
    changed(&usual, changes)
}

async fn push(world: &World, client: &str, changes: &Params<'_>) -> Reply {
    send(world.post("/par").form(&form(client, changes))).await
}

/// Where the client sends the browser.
pub fn path_of(client: &str, pushed: Reply) -> String {
    format!("/authorize?client_id={client}&request_uri={}", text(&pushed.expect(201).json()["request_uri"]))
}

#[tokio::test]
async fn only_what_was_pushed_counts_and_it_is_answered_once() {
    let world = World::start().await;
    assert_eq!(world.metadata().await["pushed_authorization_request_endpoint"], format!("{}/par", world.issuer));
    let path = path_of(&world.client, push(&world, &world.client, &[("scope", "read")]).await);
    let path = format!("{path}&scope=create&state=other&redirect_uri=http://localhost:1/callback");
    let stranger = world.browser();
    let login = stranger.open(&path).await.form("[name=password]").set("username", "member");
    stranger
        .follow(stranger.submit(&login.set("password", crate::harness::PASSWORD)).await)
        .await
        .form("[name=decision]");

    let open = async || world.browser.get(&path).await.form("[name=decision]").set("decision", "allow");
    let (one, other_tab) = (open().await, open().await);
    let answer = world.browser.submit(&one).await;
    assert!(answer.header("location").unwrap().starts_with(REDIRECT_URI));
    assert_eq!(answer.redirect_params()["state"], "pushed & kept");
    assert_eq!(code_in(world.browser.submit(&one).await), code_in(answer.clone()), "a double click");
    expect_error_page(&world.browser.submit(&other_tab).await, "has been answered");
    expect_error_page(&world.browser.get(&path).await, "has been answered");
    assert_eq!(Tokens::of(world.redeem_with(&code_in(answer), &[]).await).scope, "read");
}

#[tokio::test]
async fn a_request_uri_is_its_clients_alone_and_ends_when_denied_or_old() {
    let world = World::start().await;
    let path = path_of(&world.client, push(&world, &world.client, &[]).await);
    expect_error_page(
        &world.browser.get(&path.replace(&world.client, &world.public_client().await)).await,
        "has expired",
    );
    let denied =
        world.browser.submit(&world.browser.get(&path).await.form("[name=decision]").set("decision", "deny")).await;
    expect_error_redirect(&denied, "access_denied", "declined");
    expect_error_page(&world.browser.get(&path).await, "has expired");

    let path = path_of(&world.client, push(&world, &world.client, &[]).await);
    world.clock.advance(10 * MINUTE);
    expect_error_page(&world.browser.get(&path).await, "has expired");
    for (name, error) in [("request_uri", "request_uri_not_supported"), ("request", "request_not_supported")] {
        expect_error_redirect(&world.authorize(&world.client, &[(name, "https://app.example/r")]).await, error, "/par");
    }
}

#[tokio::test]
async fn a_push_is_checked_like_any_request_and_its_secret_is_not_kept() {
    let world = World::start().await;
    let long = "x".repeat(9_000);
    for (change, error, cause) in [
        (("redirect_uri", "https://elsewhere.example/"), "invalid_request", "not one that this client registered"),
        (("code_challenge", ""), "invalid_request", "PKCE"),
        (("resource", "https://unknown.example"), "invalid_target", "no resource"),
        (("request_uri", "urn:ietf:params:oauth:request_uri:1"), "invalid_request", "cannot have a request_uri"),
        (("request", "a.b.c"), "request_not_supported", "request objects"),
        (("state", &long), "invalid_request", "8 KiB"),
    ] {
        push(&world, &world.client, &[change]).await.expect_error(400, error, cause);
    }
    let client = world.register(public(json!({ "token_endpoint_auth_method": "client_secret_post" }))).await.json();
    let (id, secret) = (text(&client["client_id"]), text(&client["client_secret"]));
    push(&world, &id, &[]).await.expect_error(401, "invalid_client", "no secret");
    push(&world, &id, &[("client_secret", &secret)]).await.expect(201);
    let count = "SELECT COUNT(*) FROM pushed_requests WHERE query LIKE";
    assert_eq!(world.database.number(&format!("{count} '%{id}%'")).await, 1);
    assert_eq!(world.database.number(&format!("{count} '%{secret}%'")).await, 0);
}

#[tokio::test]
async fn a_client_that_requires_pushing_cannot_be_asked_for_otherwise() {
    let world = World::start().await;
    let client = world.registered(public(json!({ "require_pushed_authorization_requests": true }))).await;
    expect_error_redirect(&world.authorize(&client, &[]).await, "invalid_request", "must push");
    world.browser.get(&path_of(&client, push(&world, &client, &[]).await)).await.expect(200);
}

#[tokio::test]
async fn a_proof_with_the_push_binds_the_code() {
    let (world, prover) = (World::start().await, Prover::new());
    let other = Prover::new().thumbprint();
    let refused = prover.post(&world, "/par", &form(&world.client, &[("dpop_jkt", &other)])).await;
    refused.expect_error(400, "invalid_dpop_proof", "dpop_jkt");
    let path = path_of(&world.client, prover.post(&world, "/par", &form(&world.client, &[])).await);
    let code = world.browser.allow(&path, "read").await;
    world.redeem_with(&code, &[]).await.expect_error(400, "invalid_grant", "needs a DPoP proof");
}
