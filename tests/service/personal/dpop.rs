//! Sign-ins that are bound to a private key on this computer.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::computer::Computer;
use super::site::{Seen, Site};
use super::{TestEnv, studio};
use crate::harness::{Level, Location, TestApp};

const LONG_AGO: &str = "2001-01-01T00:00:00Z";

impl TestEnv {
    fn held(&self) -> Value {
        self.computer.stored()["credentials"][&self.url].clone()
    }

    fn key_files(&self) -> Vec<PathBuf> {
        let files = self.computer.file().parent().unwrap().read_dir().unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().is_some_and(|it| it == "key")).collect()
    }

    async fn calls_a_tool(&self) {
        assert_eq!(self.run("call", &["list_media"]).await.expect(0, ""), "done\n");
    }
}

#[tokio::test]
async fn a_copy_of_the_credentials_file_opens_nothing() {
    let env = TestEnv::behind_gateway().await;
    assert_eq!(env.login("read").await["dpop"], true);
    env.calls_a_tool().await;
    let held = env.held();
    let [access, refresh, client] =
        [&held["access"]["token"], &held["refresh_token"], &held["client_id"]].map(|it| it.as_str().unwrap());
    assert_eq!(env.app.outcome(&env.resource, access, "list_media").await, "dpop_required");
    env.app.refresh(client, refresh).await.expect(400);

    let thief = Computer::new();
    std::fs::create_dir(thief.file().parent().unwrap()).unwrap();
    std::fs::copy(env.computer.file(), thief.file()).unwrap();
    for command in ["tools", "token"] {
        thief.run(&[command, &env.url], "").await.expect(1, "is missing");
    }
    env.calls_a_tool().await;
}

#[tokio::test]
async fn each_sign_in_has_a_private_key_that_ends_with_it() {
    let env = TestEnv::behind_gateway().await;
    env.login("read").await;
    let [first] = env.key_files().try_into().unwrap();
    assert_eq!(first.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    // A confined process cannot open a file whose name begins so.
    assert!(first.to_str().unwrap().starts_with(env.computer.file().canonicalize().unwrap().to_str().unwrap()));
    assert_eq!(env.computer.stored()["version"], 2);
    std::fs::set_permissions(&first, PermissionsExt::from_mode(0o644)).unwrap();
    env.run("tools", &[]).await.expect(1, "chmod 600");

    env.login("read").await;
    let [second] = env.key_files().try_into().unwrap();
    assert_ne!(first, second);
    std::fs::write(&second, "no key").unwrap();
    env.run("tools", &[]).await.expect(1, "is damaged");
    assert_eq!(env.run("logout", &["--json"]).await.json()[0]["revoked"], true);
    assert_eq!((env.key_files(), &env.computer.stored()["version"]), (vec![], &json!(1)));
}

#[tokio::test]
async fn processes_that_start_together_refresh_once_with_the_same_key() {
    let env = TestEnv::behind_gateway().await;
    env.app.set("refresh_reuse_window", "0").await;
    env.login("read").await;
    let before = env.held();
    env.computer.edit(&env.url, |held| held["access"]["renew_at"] = LONG_AGO.into());
    join_all((0..6).map(|_| env.calls_a_tool())).await;
    let after = env.held();
    assert_ne!(after["access"]["token"], before["access"]["token"]);
    assert_eq!((&after["dpop_key"], &after["access"]["is_bound"]), (&before["dpop_key"], &json!(true)));
    assert_eq!(env.app.audit("grant.refreshed").await.len(), 1);
}

#[tokio::test]
async fn a_proof_is_dated_by_the_servers_clock_if_this_computers_is_far_off() {
    let env = unguarded(json!(["ES256"])).await;
    env.login("read").await;
    env.site.route("/mcp", |seen| match proof(seen)["iat"].as_i64() {
        Some(978_307_200..978_307_500) => studio(seen),
        _ => {
            let headers =
                [("www-authenticate", "DPoP error=\"invalid_dpop_proof\""), ("date", "Mon, 01 Jan 2001 00:00:01 GMT")];
            (StatusCode::UNAUTHORIZED, headers).into_response()
        }
    });
    env.calls_a_tool().await;
}

#[tokio::test]
async fn another_program_gets_a_bearer_token_and_the_sign_in_stays_bound() {
    let env = TestEnv::behind_gateway().await;
    env.login("read").await;
    let tokens = join_all((0..4).map(|_| env.token())).await;
    assert!(tokens.iter().all(|token| *token == tokens[0]));
    assert_eq!(env.app.outcome(&env.resource, &tokens[0], "list_media").await, "allowed");
    let held = env.held();
    assert_eq!(held["access"]["is_bound"], true);
    env.app.refresh(held["client_id"].as_str().unwrap(), held["refresh_token"].as_str().unwrap()).await.expect(400);

    env.app.command("resource set studio --require-dpop on").await;
    env.computer.edit(&env.url, |held| held["printed"]["expires_at"] = LONG_AGO.into());
    assert_eq!(env.run("token", &[]).await.expect(1, "only tokens that are bound"), "");
    env.calls_a_tool().await;
}

#[tokio::test]
async fn a_sign_in_without_dpop_works_until_the_resource_requires_it() {
    let env = TestEnv::behind_gateway().await;
    assert_eq!(env.login_with(&["--no-dpop"]).await["dpop"], false);
    assert_eq!((env.key_files(), &env.computer.stored()["version"]), (vec![], &json!(1)));
    env.computer.edit(&env.url, |held| held["access"]["expires_at"] = LONG_AGO.into());
    env.calls_a_tool().await;
    assert_eq!(env.held()["access"]["token"], env.token().await);

    env.app.command("resource set studio --require-dpop on").await;
    env.run("tools", &[]).await.expect(1, "valetkey login");
    env.run("login", &["--no-dpop"]).await.expect(1, "requires DPoP");
    env.login("read").await;
    env.calls_a_tool().await;
    assert!(env.run("doctor", &[]).await.expect(0, "").contains("the server requires it"));
}

#[tokio::test]
async fn a_key_is_exchanged_for_a_bound_token_where_dpop_is_required() {
    let env = TestEnv::behind_gateway().await;
    let key = env.store_key(Level::Read).await;
    env.app.command("resource set studio --require-dpop on").await;
    env.calls_a_tool().await;
    env.run("doctor", &[]).await.expect(0, "");
    env.computer.with_token(&key, &["tools", &env.url]).finish().await.expect(0, "");

    env.store_key(Level::Read).await;
    assert_eq!(env.held()["needs_dpop"], true);
    env.calls_a_tool().await;
}

#[tokio::test]
async fn a_server_that_lists_no_algorithm_of_ours_gets_bearer_tokens() {
    for listed in [json!(null), json!(["PS512"])] {
        let env = unguarded(listed).await;
        env.site.route("/mcp", studio);
        assert_eq!(env.login("read").await["dpop"], false);
        env.calls_a_tool().await;
        let call = &env.site.got("tools/call")[0];
        assert!(call.header("authorization").unwrap().starts_with("Bearer ") && call.header("dpop").is_none());
    }
}

#[tokio::test]
async fn a_nonce_is_asked_for_once_and_every_attempt_has_a_proof_of_its_own() {
    let env = unguarded(json!(["ES256"])).await;
    env.login("read").await;
    let asking_for = |nonce: String| {
        let headers = [("www-authenticate", "DPoP error=\"use_dpop_nonce\"".to_owned()), ("dpop-nonce", nonce)];
        (StatusCode::UNAUTHORIZED, headers).into_response()
    };
    env.site
        .route("/mcp", move |seen| if proof(seen)["nonce"] == "one" { studio(seen) } else { asking_for("one".into()) });
    let since = |start: usize| env.site.seen()[start..].iter().map(proof).collect::<Vec<_>>();
    let start = env.site.seen().len();
    env.calls_a_tool().await;
    let proofs = since(start);
    assert!(proofs.len() > 2 && proofs[0]["nonce"].is_null() && proofs[1..].iter().all(|it| it["nonce"] == "one"));
    assert_eq!(proofs.iter().map(|it| it["jti"].to_string()).collect::<HashSet<_>>().len(), proofs.len());

    let (start, mut count) = (env.site.seen().len(), 0);
    env.site.route("/mcp", move |_| {
        count += 1;
        asking_for(count.to_string())
    });
    env.run("tools", &[]).await.expect(1, "refused the DPoP proof");
    let seen = &env.site.seen()[start..];
    assert_eq!(seen.iter().filter(|it| it.body == seen[0].body).count(), 2);
}

#[tokio::test]
async fn the_type_in_the_issuers_answer_decides_how_a_token_is_sent() {
    let env = unguarded(json!(["ES256"])).await;
    env.site.route("/mcp", studio);
    env.login("read").await;
    env.computer.edit(&env.url, |held| {
        held["access"]["expires_at"] = LONG_AGO.into();
        held["token_endpoint"] = env.site.url("/token").into();
    });
    env.site.route("/token", |seen| match proof(seen)["nonce"].as_str() {
        Some("n") => axum::Json(json!({ "access_token": "plain", "token_type": "bearer" })).into_response(),
        _ => (StatusCode::BAD_REQUEST, [("dpop-nonce", "n")], r#"{"error":"use_dpop_nonce"}"#).into_response(),
    });
    env.calls_a_tool().await;
    assert_eq!(env.site.got("tools/call")[0].header("authorization"), Some("Bearer plain"));
}

/// A server that names valetkey as its issuer and checks nothing.
async fn unguarded(algorithms: Value) -> TestEnv {
    let (app, site) = (TestApp::start().await, Site::start().await);
    let url = site.url("/mcp");
    let metadata = json!({ "resource": url, "authorization_servers": [app.issuer], "dpop_signing_alg_values_supported": algorithms });
    site.publish("/.well-known/oauth-protected-resource/mcp", metadata);
    let resource = app.resource_at("studio", Location::Uri(&url), None).await;
    TestEnv::of(app, site, resource).await
}

fn proof(seen: &Seen) -> Value {
    seen.header("dpop").map(|proof| jsonwebtoken::dangerous::insecure_decode_claims(proof).unwrap()).unwrap_or_default()
}

#[tokio::test]
async fn a_server_that_lists_dpop_and_knows_only_bearer_leads_to_the_way_out() {
    let env = unguarded(json!(["ES256"])).await;
    env.site.route("/mcp", |_| (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer error=\"invalid_token\"")]));
    env.login("read").await;
    env.run("tools", &[]).await.expect(1, "--no-dpop");
    assert!(env.run("doctor", &[]).await.expect(1, "").contains("--no-dpop"));
}
