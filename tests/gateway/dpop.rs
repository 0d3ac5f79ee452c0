//! Bound tokens at valetkey's own endpoints.

use reqwest::RequestBuilder;
use serde_json::json;

use crate::gateway::env::{TestEnv, in_time, message, read_until};
use crate::harness::{Level, MINUTE, Prover, Reply, ResourceEdit, TestApp, send};

fn call(node: &TestApp, token: &str, proof: &str, tool: &str) -> RequestBuilder {
    let request = node.post("/mcp/studio").header("authorization", format!("dpop {token}")).header("dpop", proof);
    request.json(&message("tools/call", json!({ "name": tool })))
}

#[track_caller]
fn expect_challenge(reply: &Reply, error: &str) {
    let challenge = reply.header("www-authenticate").unwrap_or_default();
    assert!(
        reply.status == 401 && challenge.starts_with(&format!("DPoP error=\"{error}\", algs=\"ES256 ")),
        "{reply:?}"
    );
    assert!(challenge.contains("resource_metadata="), "{challenge}");
}

#[tokio::test]
async fn the_gateway_takes_a_bound_token_only_with_a_new_proof_for_itself() {
    let (env, prover) = (TestEnv::new().await, Prover::new());
    let (token, request) = (prover.exchange(&env.app, &env.read.secret).await, format!("POST {}", env.resource.uri));
    let proof = || prover.proof(&env.app, &request, Some(&token), None);
    expect_challenge(&env.client(&token).call("list_media").await, "invalid_token");
    let beside_bearer =
        env.client(&token).request("tools/call", json!({ "name": "list_media" })).header("dpop", proof());
    expect_challenge(&send(beside_bearer).await, "invalid_token");
    let twice = call(&env.app, &token, &proof(), "list_media").header("dpop", proof());
    expect_challenge(&send(twice).await, "invalid_dpop_proof");
    // Another server that was sent this proof passes it on under its own address.
    let relayed = prover.proof(&env.app, "POST http://192.0.2.1/mcp/studio", Some(&token), None);
    let relayed = call(&env.app, &token, &relayed, "list_media").header("host", "192.0.2.1");
    expect_challenge(&send(relayed).await, "invalid_dpop_proof");
    env.assert_nothing_reached_the_upstream();

    let used = proof();
    send(call(&env.app, &token, &used, "list_media")).await.expect_done();
    expect_challenge(&send(call(&env.app, &token, &used, "list_media")).await, "invalid_dpop_proof");
    let other = env.app.second_node().await;
    let challenged = send(call(&other, &token, &used, "list_media").header("origin", "http://localhost:1")).await;
    expect_challenge(&challenged, "use_dpop_nonce");
    assert!(challenged.header("access-control-expose-headers").unwrap().contains("dpop-nonce"));
    let retry = prover.proof(&env.app, &request, Some(&token), challenged.header("dpop-nonce"));
    send(call(&env.app, &token, &retry, "list_media")).await.expect_done();
    assert_eq!(env.mock.calls().len(), 2);
}

#[tokio::test]
async fn a_stream_outlives_its_proof_and_a_bearers_ends_when_dpop_is_required() {
    let (env, prover) = (TestEnv::new().await, Prover::new());
    let grant = env.grant("read").await;
    let form =
        [("grant_type", "refresh_token"), ("refresh_token", &grant.refresh_token), ("client_id", &grant.client_id)];
    let token = prover.post(&env.app, "/token", &form).await.json()["access_token"].as_str().unwrap().to_owned();
    let proof = prover.proof(&env.app, &format!("GET {}", env.resource.uri), Some(&token), None);
    let (bound_feed, bearer_feed) = (env.mock.feed("text/event-stream"), env.mock.feed("text/event-stream"));
    let request = env.app.get("/mcp/studio").header("authorization", format!("DPoP {token}")).header("dpop", proof);
    let mut bound = request.header("accept", "text/event-stream").send().await.unwrap();
    let bearer = env.reader().http(reqwest::Method::GET).send().await.unwrap();

    env.app.clock.advance(6 * MINUTE);
    env.edit(ResourceEdit { requires_dpop: Some(true), ..ResourceEdit::default() }).await;
    in_time(bearer.text()).await.unwrap();
    bearer_feed.closed().await;
    bound_feed.send("data: still open\n\n").await;
    read_until(&mut bound, "data: still open\n\n").await;
    expect_challenge(&env.reader().call("list_media").await, "invalid_token");
    let metadata = send(env.app.get("/.well-known/oauth-protected-resource/mcp/studio")).await.json();
    assert_eq!(metadata["dpop_bound_access_tokens_required"], true);
    assert_eq!(metadata["dpop_signing_alg_values_supported"][0], "ES256");
}

#[tokio::test]
async fn the_management_routes_and_forward_auth_ask_for_the_proof_too() {
    let (env, prover) = (TestEnv::new().await, Prover::new());
    let key = env.app.key(&env.owner, &env.app.built_in_resource().await, Level::Read).await;
    let token = prover.exchange(&env.app, &key.secret).await;
    expect_challenge(&send(env.app.get("/v1/audit-events").bearer_auth(&token)).await, "invalid_token");
    let proof = prover.proof(&env.app, &format!("GET {}/v1/audit-events", env.app.issuer), Some(&token), None);
    let request =
        || env.app.get("/v1/audit-events").header("authorization", format!("DPoP {token}")).header("dpop", &proof);
    send(request()).await.expect(200);
    expect_challenge(&send(request()).await, "invalid_dpop_proof");

    let catalog = "[actions.list]\nlevel = \"read\"\nroute = \"GET /items\"";
    let shop =
        env.app.resource_at("shop", crate::harness::Location::Uri("https://shop.example/api"), Some(catalog)).await;
    let token = prover.exchange(&env.app, &env.app.key(&env.owner, &shop, Level::Read).await.secret).await;
    let forward = |scheme: &str, url: &str| {
        let request = env.app.get("/v1/forward-auth").header("valetkey-resource-secret", &shop.secret);
        let request = request.header("x-forwarded-method", "GET").header("x-forwarded-uri", "/items?page=2");
        let proof = prover.proof(&env.app, &format!("GET {url}"), Some(&token), None);
        send(request.header("authorization", format!("{scheme} {token}")).header("dpop", proof))
    };
    forward("DPoP", "https://shop.example/items").await.expect(200);
    forward("DPoP", "https://shop.example/api/items").await.expect(200);
    expect_challenge(&forward("DPoP", "https://shop.example/other/items").await, "invalid_dpop_proof");
    expect_challenge(&forward("Bearer", "https://shop.example/items").await, "invalid_token");
}
