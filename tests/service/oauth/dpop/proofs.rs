//! What a proof is worth at a resource, and that it works once.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::jwt::{self, ClientKey};
use crate::harness::{HOUR, Level, Prover, TestApp, outcome};
use crate::service::oauth::support::{World, merged, text};

const URL: &str = "https://studio.example/mcp";
const REQUEST: &str = "POST https://studio.example/mcp";

struct Holder {
    world: World,
    prover: Prover,
    key: String,
    token: String,
}

impl Holder {
    async fn new() -> Self {
        let (world, prover) = (World::start().await, Prover::new());
        let key = world.key(&world.member, &world.studio, Level::Read).await.secret;
        Self { token: prover.exchange(&world, &key).await, key, world, prover }
    }

    fn proof(&self, nonce: Option<&str>) -> String {
        self.prover.proof(&self.world, REQUEST, Some(&self.token), nonce)
    }

    async fn check_with(&self, node: &TestApp, dpop: Value) -> Value {
        node.check(&self.world.studio, json!({ "token": self.token, "action": "list_media", "dpop": dpop })).await
    }

    async fn check(&self, node: &TestApp, proof: &str) -> Value {
        self.check_with(node, json!({ "proof": proof, "method": "POST", "url": format!("{URL}?a=1") })).await
    }

    async fn claims_written(&self) -> i64 {
        self.world.database.number("SELECT COUNT(*) FROM dpop_claims").await
    }
}

#[track_caller]
fn assert_invalid(answer: &Value, cause: &str) {
    assert_eq!((outcome(answer).as_str(), answer.get("subject")), ("invalid_dpop_proof", None), "{cause}: {answer}");
    assert!(text(&answer["message"]).contains(cause), "{cause}: {answer}");
}

#[tokio::test]
async fn a_bound_token_is_refused_without_a_proof_and_a_key_with_one() {
    let mut holder = Holder::new().await;
    assert_eq!(holder.world.outcome_of(&holder.token).await, "dpop_required");
    assert_eq!(outcome(&holder.check(&holder.world, &holder.proof(None)).await), "allowed");
    holder.token = holder.key.clone();
    assert_invalid(&holder.check(&holder.world, &holder.proof(None)).await, "bound to no key");
    let calls = holder.world.calls(json!({ "outcome": "dpop_required" })).await;
    assert_eq!(calls.len(), 1, "its owner can see that a copy was tried");
}

#[tokio::test]
async fn a_proof_is_for_one_key_token_method_url_and_time() {
    let holder = Holder::new().await;
    let (Holder { world, prover, token, .. }, thief) = (&holder, Prover::new());
    let claims = |changes| merged(prover.claims(world, REQUEST, Some(token)), changes);
    let with_claims = |changes| prover.0.sign(&prover.header(), &claims(changes));
    let with_header = |changes| prover.0.sign(&merged(prover.header(), changes), &claims(json!({})));
    let (now, usual) = (world.now().seconds(), claims(json!({})));
    let secret = json!({ "typ": "dpop+jwt", "alg": "HS256", "jwk": { "kty": "oct", "k": jwt::encode("secret") } });
    for (proof, cause) in [
        (thief.proof(world, REQUEST, Some(token), None), "another key"),
        (thief.0.sign(&prover.header(), &usual), "signature"),
        (format!("{}.", jwt::unsigned(&merged(prover.header(), json!({ "alg": "none" })), &usual)), "alg"),
        (jwt::signed_with_hmac(&secret, &usual, b"secret"), "private key"),
        (with_header(json!({ "alg": "ES384" })), "alg"),
        (with_header(json!({ "typ": "JWT" })), "typ"),
        (with_header(json!({ "crit": ["x"] })), "crit"),
        (with_header(json!({ "jwk": null })), "no jwk"),
        (with_header(json!({ "jwk": merged(prover.0.jwk.clone(), json!({ "d": "AA" })) })), "private key"),
        (with_header(json!({ "jwk": merged(prover.0.jwk.clone(), json!({ "x": "é" })) })), "signature"),
        (with_claims(json!({ "ath": null })), "ath"),
        (prover.proof(world, REQUEST, Some("another token"), None), "ath"),
        (with_claims(json!({ "htm": "GET" })), "htm"),
        (with_claims(json!({ "htu": "https://studio.example/other" })), "htu"),
        (with_claims(json!({ "htu": "https://elsewhere.example/mcp" })), "htu"),
        (with_claims(json!({ "iat": now - 400 })), "clock"),
        (with_claims(json!({ "iat": now + 400 })), "clock"),
        (with_claims(json!({ "iat": -1e300 })), "clock"),
        (with_claims(json!({ "jti": null })), "jti"),
        (with_claims(json!({ "pad": "x".repeat(9_000) })), "longer than"),
        (format!("{}, {}", holder.proof(None), holder.proof(None)), "not one signed JWT"),
        (String::new(), "not one signed JWT"),
    ] {
        assert_invalid(&holder.check(world, &proof).await, cause);
    }
    let spelt_otherwise = with_claims(json!({ "htu": "HTTPS://Studio.example:443/%6dcp/", "iat": now as f64 - 200.5 }));
    assert_eq!(outcome(&holder.check(world, &spelt_otherwise).await), "allowed");
}

#[tokio::test]
async fn keys_of_each_family_work() {
    let mut holder = Holder::new().await;
    for algorithm in ["RS256", "PS256", "EdDSA", "Ed25519"] {
        holder.prover = Prover(ClientKey::new(algorithm, "dpop"));
        holder.token = holder.prover.exchange(&holder.world, &holder.key).await;
        assert_eq!(jwt::claims_of(&holder.token)["cnf"]["jkt"], holder.prover.thumbprint(), "{algorithm}");
        assert_eq!(outcome(&holder.check(&holder.world, &holder.proof(None)).await), "allowed", "{algorithm}");
    }
}

#[tokio::test]
async fn on_its_first_node_a_tokens_proofs_work_once_and_cost_one_write_in_all() {
    let holder = Holder::new().await;
    let (before, proofs) = (holder.claims_written().await, [(); 20].map(|()| holder.proof(None)));
    let answers = join_all(proofs.iter().chain(&proofs).map(|proof| holder.check(&holder.world, proof))).await;
    for (one, other) in answers[..20].iter().zip(&answers[20..]) {
        let mut outcomes = [outcome(one), outcome(other)];
        outcomes.sort();
        assert_eq!(outcomes, ["allowed", "invalid_dpop_proof"]);
    }
    // A client keeps one nonce for an origin, which may be the token endpoint's.
    let nonce = text(&jwt::claims_of(&holder.prover.proof_for(&holder.world, "/token").await)["nonce"]);
    assert_eq!(outcome(&holder.check(&holder.world, &holder.proof(Some(&nonce))).await), "allowed");
    assert_eq!(holder.claims_written().await, before + 1);
}

#[tokio::test]
async fn no_proof_works_on_a_second_node_and_one_retry_is_enough_for_any() {
    let mut holder = Holder::new().await;
    let other = holder.world.second_node().await;
    let (nodes, first) = ([&holder.world.app, &other], holder.proof(None));
    assert_eq!(outcome(&holder.check(nodes[0], &first).await), "allowed");
    let replayed = holder.check(nodes[1], &first).await;
    assert_eq!((outcome(&replayed).as_str(), replayed.get("subject")), ("use_dpop_nonce", None));

    let nonce = text(&replayed["dpop_nonce"]);
    for _ in 0..10 {
        let proof = holder.proof(Some(&nonce));
        let answers = join_all(nodes.iter().chain(&nodes).map(|node| holder.check(node, &proof))).await;
        let (allowed, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer["allowed"] == true);
        assert_eq!(allowed.len(), 1);
        refused.into_iter().for_each(|answer| assert_invalid(answer, "used before"));
    }
    assert_eq!(outcome(&holder.check(nodes[0], &holder.proof(Some("made up"))).await), "use_dpop_nonce");
    assert_eq!(
        holder
            .world
            .calls(json!({ "outcome": "refused" }))
            .await
            .iter()
            .filter(|it| it["outcome"] == "use_dpop_nonce")
            .count(),
        0
    );

    // The next token is free of the old nonce, so a client that has come to stay on one node costs no more writes.
    holder.world.clock.advance(HOUR);
    holder.token = holder.prover.exchange(&holder.world, &holder.key).await;
    holder.world.sweep().await;
    let before = holder.claims_written().await;
    for _ in 0..3 {
        assert_eq!(outcome(&holder.check(&other, &holder.proof(Some(&nonce))).await), "allowed");
    }
    assert_eq!((before, holder.claims_written().await), (1, 2));
}

#[tokio::test]
async fn a_receipt_stands_in_for_the_proof_of_its_own_token_while_that_lives() {
    let mut holder = Holder::new().await;
    let dpop = json!({ "proof": holder.proof(None), "method": "POST", "url": URL });
    let body = json!({ "token": holder.token, "dry_run": true, "dpop": dpop });
    let receipt = json!({ "receipt": holder.world.check(&holder.world.studio, body).await["dpop_receipt"] });
    assert_invalid(&holder.check_with(&holder.world, dpop).await, "used before");
    assert_eq!(outcome(&holder.check_with(&holder.world.second_node().await, receipt.clone()).await), "allowed");

    let first = std::mem::replace(&mut holder.token, holder.prover.exchange(&holder.world, &holder.key).await);
    assert_invalid(&holder.check_with(&holder.world, receipt.clone()).await, "receipt");
    holder.token = first;
    holder.world.revoke(&text(&jwt::claims_of(&holder.token)["credential_id"])).await;
    assert_eq!(outcome(&holder.check_with(&holder.world, receipt).await), "revoked");

    let mixed = json!({ "token": holder.token, "dpop": { "receipt": "r", "proof": "p" } });
    let refused = crate::harness::send(holder.world.check_request(&holder.world.studio).json(&mixed)).await;
    refused.expect_error(400, "invalid_request", "proof, method and url");
}
