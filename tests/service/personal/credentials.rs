//! `login`, `logout`, `status` and `token`

use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use serde_json::json;

use super::TestEnv;
use crate::harness::{DAY, Level, Location, ResourceEdit, Role, parse_moment};

const LONG_AGO: &str = "2001-01-01T00:00:00Z";

#[tokio::test]
async fn a_sign_in_is_private_is_shown_without_secrets_and_ends_with_logout() {
    let env = TestEnv::behind_gateway().await;
    assert!(env.run("status", &[]).await.expect(1, "").contains("Not signed in"));
    env.run("token", &[]).await.expect(1, &format!("Run `valetkey login {}`", env.url));

    let shown = env.login("create").await;
    assert_eq!((&shown["kind"], &shown["scope"]), (&json!("grant"), &json!("read create")));
    let days_until = |name: &str| {
        let span = parse_moment(shown[name].as_str().unwrap()).unwrap().since(env.app.clock.now());
        (span + DAY / 2).as_secs() / DAY.as_secs()
    };
    assert_eq!((days_until("until"), days_until("expires_at")), (30, 365));
    let file = env.computer.file();
    let modes = [&*file, file.parent().unwrap()].map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);

    // Before `token`, which refreshes, and so may move the times by a second.
    let typed = format!(" {}/ ", env.url.replace("http", "HTTP"));
    assert_eq!(env.computer.run(&["status", &typed, "--json"], "").await.json(), json!([shown]));
    let token = env.token().await;
    assert_eq!(env.app.outcome(&env.resource, &token, "draw_image").await, "allowed");
    let table = env.computer.run(&["status"], "").await.stdout + &shown.to_string();
    assert!(table.contains("grant  read create") && !table.contains("vk_") && !table.contains(&token), "{table}");

    assert_eq!(env.run("logout", &["--json"]).await.json()[0]["revoked"], true);
    assert_eq!(env.app.outcome(&env.resource, &token, "draw_image").await, "revoked");
    assert_eq!(env.computer.stored()["credentials"], json!({}));
    let made: Vec<_> = env.computer.home.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(made, [".valetkey"], "no database was created");
}

#[tokio::test]
async fn a_second_sign_in_revokes_the_first_and_a_denied_one_changes_nothing() {
    let env = TestEnv::behind_gateway().await;
    env.login("read").await;
    let (first, stored) = (env.token().await, env.computer.stored());
    let mut denied = env.start("login", &[]);
    env.decide(&mut denied, "deny").await;
    denied.finish().await.expect(1, "Nothing was stored");
    assert_eq!(env.computer.stored(), stored);

    env.login("create").await;
    assert_eq!(env.app.outcome(&env.resource, &first, "list_media").await, "revoked");
    assert_eq!(env.computer.stored()["clients"], stored["clients"]);
    env.run("login", &["--scope", "craete"]).await.expect(2, "use read or create");
}

#[tokio::test]
async fn processes_that_start_together_refresh_once() {
    let env = TestEnv::behind_gateway().await;
    env.app.set("refresh_reuse_window", "0").await;
    env.login_with(&["--no-dpop"]).await;
    for round in 1..=3 {
        let old = env.token().await;
        env.computer.edit(&env.url, |held| held["access"]["renew_at"] = LONG_AGO.into());
        let tokens = join_all((0..8).map(|_| env.token())).await;
        assert!(tokens.iter().all(|token| *token == tokens[0] && *token != old));
        assert_eq!(env.app.outcome(&env.resource, &tokens[0], "list_media").await, "allowed");
        assert_eq!(env.app.audit("grant.refreshed").await.len(), round);
    }
}

#[tokio::test]
async fn an_outage_loses_no_credential() {
    let env = TestEnv::behind_gateway().await;
    env.login_with(&["--no-dpop"]).await;
    let pause = async |paused| {
        let edit = ResourceEdit { paused: Some(paused), ..ResourceEdit::default() };
        env.app.edit_resource("studio", edit).await;
    };
    let old = env.token().await;
    pause(true).await;
    env.computer.edit(&env.url, |held| held["access"]["renew_at"] = LONG_AGO.into());
    assert_eq!(env.token().await, old);
    env.computer.edit(&env.url, |held| held["access"]["expires_at"] = LONG_AGO.into());
    env.run("token", &[]).await.expect(1, "It is kept");
    pause(false).await;
    assert_ne!(env.token().await, old);

    env.site.route("/revoke", |_| axum::http::StatusCode::BAD_GATEWAY);
    env.computer.edit(&env.url, |held| held["revocation_endpoint"] = env.site.url("/revoke").into());
    env.run("logout", &[]).await.expect(1, "It is still stored");
    env.run("status", &[]).await.expect(0, "");
    assert!(env.run("logout", &["--force"]).await.expect(0, "").contains("works until it is revoked"));
    env.run("status", &[]).await.expect(1, "");
}

#[tokio::test]
async fn a_refresh_follows_no_redirect_and_takes_only_a_small_clean_token() {
    let env = TestEnv::behind_gateway().await;
    env.login("read").await;
    env.computer.edit(&env.url, |held| {
        held["access"]["expires_at"] = LONG_AGO.into();
        held["token_endpoint"] = env.site.url("/token").into();
    });
    let stored = env.computer.stored();
    env.site.route("/token", |_| axum::response::Redirect::temporary("/elsewhere"));
    env.run("token", &[]).await.expect(1, "redirects are not followed");
    assert!(env.site.seen().iter().all(|seen| seen.path != "/elsewhere"));
    for (token, cause) in [("x".repeat(70_000), "limit of 64 KiB"), ("a\u{1B}[2J".into(), "not a bearer token")] {
        env.site.publish("/token", json!({ "access_token": token, "token_type": "Bearer" }));
        env.run("token", &[]).await.expect(1, cause);
    }
    assert_eq!(env.computer.stored(), stored);
}

#[tokio::test]
async fn a_key_is_checked_before_it_is_stored_and_outlives_logout() {
    let env = TestEnv::behind_gateway().await;
    let other = env.app.resource_at("other", Location::Upstream(&env.site.url("/other")), None).await;
    let foreign = env.app.key(&env.owner, &other, Level::Read).await.secret;
    let barred = env.app.user("barred", Role::Member).await;
    let barred = env.app.key(&barred, &env.resource, Level::Read).await.secret;
    env.app.cli(&["user", "access", "barred", "studio", "none"]).await;
    for (key, cause) in [(&*foreign, "another resource"), (&foreign[..60], "mistyped"), (&barred, "refused the key")] {
        let refused = env.computer.run(&["login", &env.url, "--key-stdin"], key).await;
        refused.expect(1, cause);
        assert!(!refused.stderr.contains(key) && !env.computer.file().exists());
    }

    let key = env.store_key(Level::Read).await;
    assert_eq!(env.token().await, key);
    assert!(env.run("status", &["--json"]).await.json()[0]["until"].is_string());
    env.computer.run(&["token", &other.uri], "").await.expect(1, "not signed in");
    assert_eq!(env.computer.with_token(" given\r\n", &["token", &env.url]).finish().await.expect(0, ""), "given\n");
    assert_eq!(env.computer.run(&["logout", "--all", "--json"], "").await.json()[0]["revoked"], false);
    assert_eq!(env.app.outcome(&env.resource, &key, "list_media").await, "allowed");
}

#[tokio::test]
async fn a_file_that_others_can_read_or_that_is_damaged_is_refused_and_kept() {
    let env = TestEnv::behind_gateway().await;
    let (key, file) = (env.store_key(Level::Read).await, env.computer.file());
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    env.run("token", &[]).await.expect(1, "chmod 600");

    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600)).unwrap();
    let damaged = json!({ "version": 1, "credentials": key }).to_string();
    std::fs::write(&file, &damaged).unwrap();
    for command in ["token", "login", "logout"] {
        let ran = env.run(command, &[]).await;
        ran.expect(1, "is damaged");
        assert!(!ran.stderr.contains(&key));
    }
    assert_eq!(std::fs::read_to_string(&file).unwrap(), damaged);
}

#[tokio::test]
async fn where_no_client_may_register_an_administrator_gives_an_id() {
    let env = TestEnv::behind_gateway().await;
    env.app.set("registration", "off").await;
    env.run("login", &[]).await.expect(1, "valetkey client add NAME --public");
    let client = env.app.cli(&["client", "add", "laptops", "--public"]).await;
    let mut login = env.start("login", &["--client-id", client["client_id"].as_str().unwrap()]);
    env.decide(&mut login, "allow").await;
    assert!(login.finish().await.expect(0, "").contains("Signed in"));
}

#[tokio::test]
async fn the_suggested_command_keeps_the_limits_in_the_address() {
    let env = TestEnv::behind_gateway().await;
    let key = env.app.key(&env.owner, &env.resource, Level::Create).await.secret;
    let url = format!("{}?read_only=true", env.url);
    let ran = env.computer.run(&["login", &url, "--key-stdin"], &key).await;
    assert!(ran.expect(0, "").contains(&format!("valetkey connect '{url}'")), "{}", ran.stdout);
}
