//! DPoP at the token endpoint.

mod proofs;

use serde_json::json;

use super::support::{DEVICE_GRANT, Params, Tokens, World, changed, public, text};
use crate::harness::{ClientAuth, Level, MINUTE, Prover, REDIRECT_URI, Reply, ResourceEdit, VERIFIER, jwt, send};

async fn redeem(world: &World, prover: &Prover, code: &str, changes: &Params<'_>) -> Reply {
    let usual = [
        ("grant_type", "authorization_code"),
        ("code", code),
        ("code_verifier", VERIFIER),
        ("client_id", &world.client),
        ("redirect_uri", REDIRECT_URI),
    ];
    prover.post(world, "/token", &changed(&usual, changes)).await
}

async fn refresh(world: &World, prover: &Prover, token: &str, changes: &Params<'_>) -> Reply {
    let usual = [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", &world.client)];
    prover.post(world, "/token", &changed(&usual, changes)).await
}

#[track_caller]
fn bound(reply: Reply, prover: &Prover) -> Tokens {
    assert_eq!(reply.json()["token_type"], "DPoP", "{}", reply.body);
    let tokens = Tokens::of(reply);
    assert_eq!(tokens.claims["cnf"], json!({ "jkt": prover.thumbprint() }));
    tokens
}

async fn require_dpop(world: &World) {
    world.edit_studio(ResourceEdit { requires_dpop: Some(true), ..ResourceEdit::default() }).await;
}

#[tokio::test]
async fn every_grant_binds_its_token_and_introspection_says_so() {
    let (world, prover) = (World::start().await, Prover::new());
    let first = bound(redeem(&world, &prover, &world.code().await, &[]).await, &prover);
    bound(refresh(&world, &prover, &first.refresh, &[]).await, &prover);

    let (id, secret) = world.machine("nightly", ClientAuth::Secret, Level::Read).await;
    let form = [("grant_type", "client_credentials"), ("client_id", &id), ("client_secret", &secret)];
    bound(prover.post(&world, "/token", &form).await, &prover);

    let key = world.key(&world.member, &world.studio, Level::Read).await;
    assert_eq!(jwt::claims_of(&prover.exchange(&world, &key.secret).await)["cnf"]["jkt"], prover.thumbprint());

    let device = world.registered(public(json!({ "grant_types": [DEVICE_GRANT] }))).await;
    let codes = send(world.post("/device_authorization").form(&[("client_id", &device)])).await.json();
    let page = world.browser.get("/device").await.form("[name=user_code]").set("user_code", &text(&codes["user_code"]));
    let consent = world.browser.submit(&page).await.form("[name=decision]").set("decision", "allow");
    world.browser.submit(&consent).await.expect(303);
    let form = [("grant_type", DEVICE_GRANT), ("client_id", &device), ("device_code", &text(&codes["device_code"]))];
    bound(prover.post(&world, "/token", &form).await, &prover);

    let active = world.introspect(&world.studio, &first.access).await;
    assert_eq!((&active["token_type"], &active["cnf"]), (&json!("DPoP"), &first.claims["cnf"]));
    let plain = world.introspect(&world.studio, &world.tokens(&[]).await.access).await;
    assert_eq!((&plain["token_type"], plain.get("cnf")), (&json!("Bearer"), None));
    assert_eq!(world.audit("oauth.refused").await.len(), 0, "asking for a nonce is no refusal");
}

#[tokio::test]
async fn a_copied_refresh_token_neither_works_nor_ends_the_grant() {
    let (world, prover, thief) = (World::start().await, Prover::new(), Prover::new());
    let first = bound(redeem(&world, &prover, &world.code().await, &[]).await, &prover);
    let second = bound(refresh(&world, &prover, &first.refresh, &[]).await, &prover);
    world.clock.advance(10 * MINUTE);
    for token in [&first.refresh, &second.refresh] {
        world.refresh_with(token, &[]).await.expect_error(400, "invalid_grant", "needs a DPoP proof");
        refresh(&world, &thief, token, &[]).await.expect_error(400, "invalid_grant", "another key");
    }
    bound(refresh(&world, &prover, &second.refresh, &[]).await, &prover);
}

#[tokio::test]
async fn a_public_clients_first_proof_binds_its_grant_and_one_that_authenticates_may_change_its_key() {
    let (world, prover, next) = (World::start().await, Prover::new(), Prover::new());
    let later = bound(refresh(&world, &prover, &world.tokens(&[]).await.refresh, &[]).await, &prover);
    world.refresh_with(&later.refresh, &[]).await.expect_error(400, "invalid_grant", "needs a DPoP proof");

    let client = world.register(public(json!({ "token_endpoint_auth_method": "client_secret_post" }))).await.json();
    let (id, secret) = (text(&client["client_id"]), text(&client["client_secret"]));
    let as_client = [("client_id", id.as_str()), ("client_secret", &secret)];
    let tokens = bound(redeem(&world, &prover, &world.code_for(&id, &[]).await, &as_client).await, &prover);
    bound(refresh(&world, &next, &tokens.refresh, &as_client).await, &next);
}

#[tokio::test]
async fn a_code_with_dpop_jkt_is_only_for_that_key() {
    let (world, prover) = (World::start().await, Prover::new());
    let code = world.code_for(&world.client, &[("dpop_jkt", &prover.thumbprint())]).await;
    world.redeem_with(&code, &[]).await.expect_error(400, "invalid_grant", "needs a DPoP proof");
    redeem(&world, &Prover::new(), &code, &[]).await.expect_error(400, "invalid_grant", "another key");
    bound(redeem(&world, &prover, &code, &[]).await, &prover);
    let refused = world.authorize(&world.client, &[("dpop_jkt", "short")]).await;
    super::support::expect_error_redirect(&refused, "invalid_request", "dpop_jkt");
}

#[tokio::test]
async fn a_proof_for_a_token_needs_a_recent_nonce_and_works_once_on_any_node() {
    let (world, prover) = (World::start().await, Prover::new());
    let other = world.second_node().await;
    let (id, secret) = world.machine("nightly", ClientAuth::Secret, Level::Read).await;
    let form = [("grant_type", "client_credentials"), ("client_id", &id), ("client_secret", &secret)];
    let proof = prover.proof_for(&world, "/token").await;
    bound(send(other.post("/token").header("dpop", &proof).form(&form)).await, &prover);
    let again = send(world.post("/token").header("dpop", &proof).form(&form)).await;
    again.expect_error(400, "invalid_dpop_proof", "used before");
    let twice = world.post("/token").header("dpop", &proof).header("dpop", prover.proof_for(&world, "/token").await);
    send(twice.form(&form)).await.expect_error(400, "invalid_dpop_proof", "one DPoP header");

    let nonce = text(&jwt::claims_of(&proof)["nonce"]);
    world.clock.advance(5 * MINUTE);
    let later = format!("c{}.{}", world.now().seconds(), nonce.split_once('.').unwrap().1);
    for nonce in [nonce, later] {
        let proof = prover.proof(&world, &format!("POST {}/token", world.issuer), None, Some(&nonce));
        send(world.post("/token").header("dpop", proof).form(&form)).await.expect_error(400, "use_dpop_nonce", "nonce");
    }
}

#[tokio::test]
async fn a_strangers_proof_is_not_written_down() {
    let world = World::start().await;
    redeem(&world, &Prover::new(), "made up", &[]).await.expect_error(400, "invalid_grant", "not known");
    assert_eq!(world.database.number("SELECT COUNT(*) FROM dpop_claims").await, 0);
}

#[tokio::test]
async fn a_resource_that_requires_dpop_takes_and_is_issued_nothing_else() {
    let (world, prover) = (World::start().await, Prover::new());
    let (earlier, key) = (world.tokens(&[]).await, world.key(&world.member, &world.studio, Level::Read).await);
    let running = world.caller(&world.studio, &earlier.access).await;
    require_dpop(&world).await;
    for bearer in [&earlier.access, &key.secret] {
        assert_eq!(world.outcome_of(bearer).await, "dpop_required");
        assert_eq!(world.introspect(&world.studio, bearer).await["active"], false);
    }
    assert_eq!(world.readmit(&running).await, "dpop_required");
    assert_eq!(world.explain(&key.id, "list_media", &json!({})).await["reason"], "dpop_required");
    let own = world.get("/v1/resource").basic_auth(&world.studio.id, Some(&world.studio.secret));
    assert_eq!(send(own).await.json(), json!({ "dpop_bound_access_tokens_required": true }));
    send(world.get("/v1/resource")).await.expect(401);

    // Neither refusal uses anything up.
    world.refresh_with(&earlier.refresh, &[]).await.expect_error(400, "invalid_dpop_proof", "requires DPoP");
    bound(refresh(&world, &prover, &earlier.refresh, &[]).await, &prover);
    let code = world.code().await;
    world.redeem_with(&code, &[]).await.expect_error(400, "invalid_dpop_proof", "requires DPoP");
    bound(redeem(&world, &prover, &code, &[]).await, &prover);
    assert_eq!(world.introspect(&world.studio, &prover.exchange(&world, &key.secret).await).await["active"], true);
}

#[tokio::test]
async fn a_client_that_requires_dpop_gets_no_bearer_token() {
    let (world, prover) = (World::start().await, Prover::new());
    let client = world.registered(public(json!({ "dpop_bound_access_tokens": true }))).await;
    let (code, as_client) = (world.code_for(&client, &[]).await, ("client_id", client.as_str()));
    world.redeem_with(&code, &[as_client]).await.expect_error(400, "invalid_dpop_proof", "dpop_bound_access_tokens");
    let tokens = bound(redeem(&world, &prover, &code, &[as_client]).await, &prover);
    bound(refresh(&world, &prover, &tokens.refresh, &[as_client, ("access_token_type", "Bearer")]).await, &prover);
}

#[tokio::test]
async fn the_keys_holder_can_get_a_bearer_token_unless_the_resource_requires_dpop() {
    let (world, prover) = (World::start().await, Prover::new());
    let (first, as_bearer) =
        (redeem(&world, &prover, &world.code().await, &[]).await, [("access_token_type", "bearer")]);
    let reply = refresh(&world, &prover, &bound(first, &prover).refresh, &as_bearer).await;
    assert_eq!(reply.json()["token_type"], "Bearer");
    let tokens = Tokens::of(reply);
    assert_eq!(world.outcome_of(&tokens.access).await, "allowed");
    world.refresh_with(&tokens.refresh, &as_bearer).await.expect_error(400, "invalid_grant", "needs a DPoP proof");
    require_dpop(&world).await;
    bound(refresh(&world, &prover, &tokens.refresh, &as_bearer).await, &prover);
}

#[tokio::test]
async fn a_thief_who_binds_a_bearer_grant_to_their_own_key_is_still_found_out() {
    let (world, thief) = (World::start().await, Prover::new());
    let copied = world.tokens(&[]).await.refresh;
    let stolen = bound(refresh(&world, &thief, &copied, &[]).await, &thief);
    // A second process of the same client is no thief.
    bound(refresh(&world, &thief, &copied, &[]).await, &thief);
    world.refresh_with(&copied, &[]).await.expect_error(400, "invalid_grant", "the grant is revoked");
    refresh(&world, &thief, &stolen.refresh, &[]).await.expect_error(400, "invalid_grant", "was revoked");
}
