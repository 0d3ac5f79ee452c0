//! Tokens that are bound to a key, at each kind of guard.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use aws_lc_rs::digest::{SHA256, digest};
use axum::Router;
use futures_util::future::join_all;
use serde_json::{Value, json};
use valetkey::guard::Guard;

use super::{METADATA, Protected, Studio};
use crate::harness::jwt::{ClientKey, encode};
use crate::harness::{Level, Reply, ResourceEdit, random, send, serve};

const ALGORITHMS: &str = r#"algs="ES256 ES384 RS256 PS256 EdDSA Ed25519""#;
const PATH: &str = "/tools/list_media";

/// A client with a bound token.
struct Holder {
    key: ClientKey,
    token: String,
    now: i64,
}

impl Holder {
    async fn of(studio: &Studio) -> Self {
        let (app, resource) = (&studio.app, &studio.resource);
        let holder = Self { key: ClientKey::new("ES256", "key"), token: String::new(), now: app.now().seconds() };
        let grant = app.grant(&app.signed_in("owner").await, resource, "read").await;
        let form =
            [("grant_type", "refresh_token"), ("client_id", &grant.client_id), ("refresh_token", &grant.refresh_token)];
        let ask = async |nonce: Option<&str>| {
            let proof =
                holder.proof("", json!({ "htm": "POST", "htu": format!("{}/token", app.issuer), "nonce": nonce }));
            send(app.post("/token").header("dpop", proof).form(&form)).await
        };
        let tokens = ask(ask(None).await.header("dpop-nonce")).await.expect(200).json();
        Self { token: tokens["access_token"].as_str().unwrap().into(), ..holder }
    }

    /// For a GET of `path`, but for `changes`.
    fn proof(&self, path: &str, changes: Value) -> String {
        let mut claims = json!({
            "jti": encode(random::<16>().unwrap()),
            "htm": "GET",
            "htu": format!("https://studio.example{path}"),
            "iat": self.now,
            "ath": encode(digest(&SHA256, self.token.as_bytes())),
        });
        claims.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
        self.key.sign(&json!({ "typ": "dpop+jwt", "alg": "ES256", "jwk": self.key.jwk }), &claims)
    }

    async fn get(&self, server: &Protected, path: &str, proofs: &[&str]) -> Reply {
        let request = server.get(path).header("authorization", format!("dPoP {}", self.token));
        send(proofs.iter().fold(request, |request, proof| request.header("dpop", *proof))).await
    }
}

async fn each_guard(studio: &Studio) -> [Protected; 3] {
    let actions = [("list_media", "read"), ("draw_image", "create")];
    let offline = Guard::offline(&studio.app.issuer, &studio.resource.uri, &actions).unwrap();
    let following = studio.guard().follow().unwrap();
    [Protected::by(studio.guard()).await, Protected::by(following).await, Protected::by(offline).await]
}

#[track_caller]
fn expect_challenge(reply: &Reply, status: u16, reason: &str, error: &str) {
    assert_eq!((reply.status, reply.json()["reason"].as_str()), (status, Some(reason)), "{}", reply.body);
    let challenge = format!(r#"DPoP error="{error}", {ALGORITHMS}, scope="read create", {METADATA}"#);
    assert_eq!(reply.header("www-authenticate"), Some(challenge.as_str()));
}

#[tokio::test]
async fn a_bound_token_works_once_for_each_proof_and_never_as_a_bearer() {
    let studio = Studio::start().await;
    let holder = Holder::of(&studio).await;
    for server in each_guard(&studio).await {
        // Often enough for a following guard to have kept an answer, if it ever did.
        for _ in 0..5 {
            let proof = holder.proof(PATH, Value::Null);
            assert_eq!(holder.get(&server, &format!("{PATH}?page=2"), &[&proof]).await.body, "allowed");
            expect_challenge(
                &holder.get(&server, PATH, &[&proof]).await,
                401,
                "invalid_dpop_proof",
                "invalid_dpop_proof",
            );
            let as_bearer = server.get(PATH).bearer_auth(&holder.token).header("dpop", holder.proof(PATH, Value::Null));
            expect_challenge(&send(as_bearer).await, 401, "dpop_required", "invalid_token");
        }
        let opened = holder.get(&server, "/mcp", &[&holder.proof("/mcp", Value::Null)]).await.expect(200);
        assert_eq!(opened.json(), json!({ "saw_credential": false }));
        let draw = holder.get(&server, "/tools/draw_image", &[&holder.proof("/tools/draw_image", Value::Null)]).await;
        expect_challenge(&draw, 403, "insufficient_scope", "insufficient_scope");
    }
}

#[tokio::test]
async fn a_proof_for_anything_else_is_refused() {
    let studio = Studio::start().await;
    let (holder, bearer) = (Holder::of(&studio).await, studio.token("read").await);
    let with_new_key = |token: &str| Holder { key: ClientKey::new("ES256", "key"), token: token.into(), ..holder };
    let (thief, unbound) = (with_new_key(&holder.token), with_new_key(&bearer));
    for server in each_guard(&studio).await {
        let (sound, but) = (holder.proof("/mcp", Value::Null), |changes| holder.proof("/mcp", changes));
        for proofs in [
            vec![],
            vec![&*sound, &*sound],
            vec!["a proof"],
            vec![&*"x".repeat(20_000)],
            vec![&*thief.proof("/mcp", Value::Null)],
            vec![&*holder.proof(PATH, Value::Null)],
            vec![&*but(json!({ "htu": format!("{}/mcp", server.url) }))],
            vec![&*but(json!({ "htm": "POST" }))],
            vec![&*but(json!({ "ath": null }))],
            vec![&*but(json!({ "iat": holder.now - 3600 }))],
        ] {
            expect_challenge(
                &holder.get(&server, "/mcp", &proofs).await,
                401,
                "invalid_dpop_proof",
                "invalid_dpop_proof",
            );
        }
        assert!(!server.was_reached());
        // What a following guard keeps of the bearer does not serve under the other scheme.
        for _ in 0..5 {
            let beside = send(server.get("/mcp").bearer_auth(&bearer).header("dpop", "a proof")).await.expect(200);
            assert_eq!(beside.json(), json!({ "saw_credential": false }));
            unbound.get(&server, "/mcp", &[&unbound.proof("/mcp", Value::Null)]).await.expect(401);
        }
        let unknown = with_new_key("vk_key_unknown").get(&server, "/mcp", &[&sound]).await;
        expect_challenge(&unknown, 401, "invalid_credential", "invalid_token");
    }
}

#[tokio::test]
async fn valetkeys_nonce_reaches_the_client() {
    let studio = Studio::start().await;
    let (holder, server) = (Holder::of(&studio).await, Protected::by(studio.guard()).await);
    let asked = holder.get(&server, PATH, &[&holder.proof(PATH, json!({ "nonce": "made up" }))]).await;
    expect_challenge(&asked, 401, "use_dpop_nonce", "use_dpop_nonce");
    let proof = holder.proof(PATH, json!({ "nonce": asked.header("dpop-nonce").unwrap() }));
    assert_eq!(holder.get(&server, PATH, &[&proof]).await.body, "allowed");
}

#[tokio::test]
async fn the_metadata_says_that_dpop_is_required_and_is_served_even_if_valetkey_cannot_be_asked() {
    let studio = Studio::start().await;
    let key = studio.key(Level::Read).await;
    studio.app.edit_resource("studio", ResourceEdit { requires_dpop: Some(true), ..ResourceEdit::default() }).await;
    let required = async |server: &Protected| {
        let metadata = send(server.get("/.well-known/oauth-protected-resource")).await.expect(200).json();
        metadata["dpop_bound_access_tokens_required"].as_bool()
    };
    let server = Protected::by(studio.guard()).await;
    assert_eq!(required(&server).await, Some(true));
    expect_challenge(&server.open(&key.secret).await, 401, "dpop_required", "invalid_token");

    studio.app.rotate_resource_secret("studio", std::time::Duration::ZERO).await;
    assert_eq!(required(&server).await, Some(true), "it is remembered");
    assert_eq!(required(&Protected::by(studio.guard()).await).await, None);
}

#[tokio::test]
async fn strangers_who_ask_for_metadata_in_an_outage_cause_one_request_a_second() {
    let requests = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&requests);
    let failing = Router::new().fallback(async move || counter.fetch_add(1, Ordering::Relaxed).to_string());
    let guard = Guard::new(&serve(failing).await, "https://studio.example/mcp", "id", "secret").unwrap();
    let (server, began) = (Protected::by(guard).await, Instant::now());
    for _ in 0..3 {
        let crowd = (0..10).map(|_| send(server.get("/.well-known/oauth-protected-resource")));
        assert!(join_all(crowd).await.iter().all(|reply| reply.status == 200));
    }
    assert!((3..=began.elapsed().as_secs() + 1).contains(&requests.load(Ordering::Relaxed)));
}
