//! Signing in at an upstream. That is a second valetkey, which ends a grant whose refresh token is used twice.

use axum::http::HeaderMap;
use axum::routing::get;
use axum::{Json, Router};
use futures_util::future::join_all;
use serde_json::json;

use super::{asking_for, colleague, expect_link};
use crate::gateway::env::TestEnv;
use crate::gateway::mock::Mock;
use crate::gateway::puppet::{Puppet, Speaks};
use crate::harness::{
    Browser, ClientAuth, ConnectionKind, CredentialFilter, HOUR, Level, Location, NewClient, REDIRECT_URI, Reply,
    ResourceEdit, Role, Setup, TestApp, send, serve,
};

async fn in_front_of(url: &str, app: TestApp) -> TestEnv {
    let resource = app.add_resource("studio", Location::Upstream(url), asking_for(ConnectionKind::OAuth(None))).await;
    TestEnv::around(app, Mock::down(), resource).await
}

async fn pair() -> (TestEnv, TestEnv) {
    let (upstream, _) = Puppet::behind_gateway(Speaks::Oldest).await;
    upstream.app.set("refresh_reuse_window", "0").await;
    (in_front_of(&upstream.resource.uri, TestApp::start().await).await, upstream)
}

async fn leave(browser: &Browser) -> Reply {
    browser.submit(&browser.get("/connections/studio").await.form("button.primary")).await
}

/// Returns the URL to which the upstream sends the browser back.
async fn allow_at(upstream: &TestEnv, name: &str, leaving: &Reply) -> String {
    let there = upstream.app.signed_in(name).await;
    let form = there.get(leaving.header("location").unwrap()).await.expect(200).form("[name=decision]");
    there.submit(&form.set("decision", "allow")).await.expect(303).header("location").unwrap().into()
}

async fn sign_in(browser: &Browser, upstream: &TestEnv, name: &str) {
    browser.get(&allow_at(upstream, name, &leave(browser).await).await).await.expect(303);
}

#[tokio::test]
async fn a_new_user_is_done_in_one_pass_and_two_users_act_as_themselves_with_one_registration() {
    let (env, upstream) = pair().await;
    let (browser, client_id) = (env.app.signed_in("owner").await, env.app.public_client().await);
    let consent = browser.get(&env.app.authorize_path(&client_id, &[])).await.form("[name=decision]");
    let leaving = browser.submit(&consent.set("decision", "allow")).await.expect(303);
    assert_eq!(leaving.redirect_params()["resource"], upstream.resource.uri);
    let back = browser.get(&allow_at(&upstream, "owner", &leaving).await).await.expect(303);
    assert!(back.header("location").unwrap().starts_with(REDIRECT_URI));
    let tokens = env.app.redeem(&client_id, &back.redirect_params()["code"]).await.json();

    let (second, second_browser) = colleague(&env, Role::Member).await;
    upstream.app.user("other", Role::Member).await;
    sign_in(&second_browser, &upstream, "other").await;
    let owners_process = upstream.reader().whoami().await;
    assert_eq!(env.client(tokens["access_token"].as_str().unwrap()).whoami().await, owners_process);
    assert_ne!(second.whoami().await, owners_process);
    assert_eq!(upstream.app.database.number("SELECT COUNT(*) FROM clients").await, 1);

    browser.submit(&browser.get("/connections").await.form("[action$=remove]")).await.expect(303);
    assert_eq!(upstream.app.database.number("SELECT COUNT(*) FROM credentials WHERE revoked_at IS NOT NULL").await, 1);
}

#[tokio::test]
async fn two_nodes_refresh_once_and_a_grant_that_the_upstream_ends_leads_to_the_link() {
    let (env, upstream) = pair().await;
    sign_in(&env.app.signed_in("owner").await, &upstream, "owner").await;
    let other_node = env.app.second_node().await;
    // First by our own clock, and then only by the upstream's 401.
    for (clock, refreshes) in [(&env.app.clock, 1), (&upstream.app.clock, 2)] {
        clock.advance(HOUR);
        let clients = [env.reader(), env.reader().on(&other_node)];
        join_all(clients.iter().cycle().take(16).map(|client| client.whoami())).await;
        assert_eq!(upstream.app.database.number("SELECT MAX(generation) FROM credentials").await, refreshes);
    }

    upstream
        .app
        .revoke_all(CredentialFilter { user_id: Some(upstream.owner.id.clone()), ..CredentialFilter::default() })
        .await;
    expect_link(&env, &env.reader().call("whoami").await);
    sign_in(&env.app.signed_in("owner").await, &upstream, "owner").await;
    env.reader().on(&other_node).whoami().await;
    assert_eq!(upstream.app.database.number("SELECT COUNT(*) FROM clients").await, 1);
}

#[tokio::test]
async fn an_answer_counts_once_in_the_session_that_asked_and_from_the_issuer_that_was_asked() {
    let (env, upstream) = pair().await;
    let (browser, (_, victim)) = (env.app.signed_in("owner").await, colleague(&env, Role::Member).await);
    let back = allow_at(&upstream, "owner", &leave(&browser).await).await;
    victim.get(&back).await.expect(403);
    let mixed_up = browser.get(&back.replace("iss=http", "iss=https")).await.expect(400);
    assert!(mixed_up.text().contains("does not come from the authorization server"));
    browser.get(&back).await.expect(403);
    assert_eq!(env.app.database.number("SELECT COUNT(*) FROM connections").await, 0);
}

#[tokio::test]
async fn a_given_client_is_used_where_none_can_register() {
    let (env, upstream) = pair().await;
    upstream.app.set("registration", "off").await;
    let (browser, redirect_uri) =
        (env.app.signed_in("owner").await, format!("{}/connections/studio/callback", env.app.issuer));
    assert!(leave(&browser).await.expect(400).text().contains(&redirect_uri));

    let new = NewClient {
        name: "gateway",
        auth: ClientAuth::Secret,
        redirect_uris: &[redirect_uri],
        resource: None,
        level: Level::Read,
    };
    let client = upstream.app.add_client(new).await;
    env.edit(ResourceEdit { oauth_client: Some((&client.id, client.secret.as_deref())), ..ResourceEdit::default() })
        .await;
    sign_in(&browser, &upstream, "owner").await;
    env.reader().whoami().await;
}

/// Both documents of a server that is its own authorization server.
pub(super) fn metadata_for(headers: &HeaderMap) -> serde_json::Value {
    let origin = format!("http://{}", headers["host"].to_str().unwrap());
    json!({
        "resource": format!("{origin}/mcp"), "authorization_servers": [origin], "issuer": origin,
        "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
        "code_challenge_methods_supported": ["S256"], "client_id_metadata_document_supported": true,
    })
}

/// Such a server, whose metadata a test bends.
async fn bent(bend: fn(&mut serde_json::Value)) -> String {
    let metadata = async move |headers: HeaderMap| {
        let mut both = metadata_for(&headers);
        bend(&mut both);
        Json(both)
    };
    serve(Router::new().route("/.well-known/{*rest}", get(metadata))).await + "/mcp"
}

#[tokio::test]
async fn a_metadata_document_is_offered_and_metadata_that_could_lead_a_token_astray_is_refused() {
    let issuer = "https://127.0.0.1";
    let app = TestApp::start_with(Setup { issuer: Some(issuer.into()), ..Setup::default() }).await;
    let env = in_front_of(&bent(|_| {}).await, app).await;
    let browser = env.app.signed_in("owner").await;
    let asked = leave(&browser).await.expect(303).redirect_params();
    let document = send(env.app.get(asked["client_id"].strip_prefix(issuer).unwrap())).await.expect(200).json();
    assert_eq!(
        (&document["client_id"], &document["redirect_uris"][0]),
        (&json!(asked["client_id"]), &json!(asked["redirect_uri"]))
    );

    let bends: [(fn(&mut serde_json::Value), _); 4] = [
        (|it| it["resource"] = "https://bank.example/mcp".into(), "not its URL here"),
        (|it| it["issuer"] = "https://bank.example".into(), "calls itself"),
        (|it| it["code_challenge_methods_supported"] = json!(["plain"]), "PKCE"),
        (|it| it["authorization_endpoint"] = "javascript:alert(1)".into(), "not an https address"),
    ];
    for (bend, cause) in bends {
        env.edit(ResourceEdit { upstream: Some(&bent(bend).await), ..ResourceEdit::default() }).await;
        assert!(leave(&browser).await.expect(400).text().contains(cause), "{cause}");
    }
}
