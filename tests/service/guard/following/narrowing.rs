//! Whatever takes authority away holds at the guard from the moment it returns.

use std::time::Duration;

use futures_util::future::join_all;
use valetkey::guard::Call;

use super::relay::{CHECK, FEED, USES};
use super::{Following, list_media, outcome};
use crate::harness::{Grant, Level, Limits, Only, ResourceEdit, Role, Time, eventually, jwt, run, send};

impl Following {
    async fn expect_of(&self, token: &str, expected: &str, narrowing: impl Future) {
        let caller = self.kept_caller(token).await;
        self.busy_during(&caller, narrowing).await;
        self.expect_from_now_on(&caller, expected).await;
    }

    /// Of a new user, who has only this one.
    async fn key_of(&self, user: &str) -> crate::harness::TestKey {
        let (app, resource) = (&self.studio.app, &self.studio.resource);
        app.key(&app.user(user, Role::Service).await, resource, Level::Read).await
    }

    async fn grant(&self) -> Grant {
        let app = &self.studio.app;
        app.grant(&app.signed_in("owner").await, &self.studio.resource, "read").await
    }
}

#[tokio::test]
async fn a_revocation_holds_at_once_and_leaves_other_answers_in_place() {
    let env = Following::start().await;
    let (app, key, other) = (&env.studio.app, env.key_of("robot").await, env.key_of("other").await);
    let bystander = env.kept_caller(&other.secret).await;
    env.expect_of(&key.secret, "revoked", app.revoke(&key.id)).await;
    assert_eq!(env.server.open(&key.secret).await.expect(401).json()["reason"], "revoked");

    // Only an answer from before can serve now.
    env.relay.set_fault(&[CHECK], Some(super::relay::Fault::LosesRequests));
    eventually("the kept answer is given", async || bystander.check(&list_media()).await.is_ok()).await;
}

#[tokio::test]
async fn so_does_the_end_of_a_grant_of_one_token_of_a_signing_key_or_of_the_issuer() {
    let env = Following::start().await;
    let (app, grant) = (&env.studio.app, env.grant().await);
    env.expect_of(&grant.access_token, "revoked", app.revoke(&grant.id)).await;

    let Grant { access_token, client_id, .. } = env.grant().await;
    let revoke = send(app.post("/revoke").form(&[("token", &access_token), ("client_id", &client_id)]));
    env.expect_of(&access_token, "revoked", revoke).await;

    let token = env.grant().await.access_token;
    let signer = jwt::header_of(&token)["kid"].as_str().unwrap().to_owned();
    env.expect_of(&token, "invalid_credential", app.withdraw_signing_key(&signer)).await;

    let token = env.grant().await.access_token;
    env.expect_of(&token, "invalid_credential", app.set("issuer", "https://auth.example")).await;
}

#[tokio::test]
async fn so_does_a_new_limit_on_a_key() {
    let env = Following::start().await;
    let (app, key) = (&env.studio.app, env.key_of("robot").await);
    let only = Limits { only: Only::parse(["repo=site"]).unwrap(), ..Limits::default() };
    env.expect_of(&key.secret, "argument_not_allowed", async { app.try_set_limits(&key.id, only).await.unwrap() })
        .await;

    let key = env.key_of("rotated").await;
    env.expect_of(&key.secret, "revoked", app.rotate_key(&key.id, Duration::ZERO)).await;

    let key = env.key_of("hasty").await;
    let (caller, rate) = (env.kept_caller(&key.secret).await, Limits { rate: Some(1), ..Limits::default() });
    env.busy_during(&caller, app.try_set_limits(&key.id, rate)).await.unwrap();
    drop(caller.check(&list_media()).await);
    env.expect_from_now_on(&caller, "rate_limited").await;
}

#[tokio::test]
async fn so_does_a_change_to_a_user_their_access_or_their_group() {
    let env = Following::start().await;
    let (app, films) = (&env.studio.app, ["film".to_owned()]);
    env.expect_of(&env.key_of("one").await.secret, "no_access", app.disable_user("one")).await;
    env.expect_of(&env.key_of("two").await.secret, "revoked", app.delete_user("two")).await;
    let narrow = app.set_access("three", "studio", Some(Level::Read), Some(&films));
    env.expect_of(&env.key_of("three").await.secret, "outside_toolsets", narrow).await;

    let (leaver, member) = (env.key_of("leaver").await, env.key_of("member").await);
    app.command("group add team").await;
    app.command("group access team studio --level read").await;
    app.command("group member add team leaver member").await;
    let close = app.edit_resource("studio", ResourceEdit { default_access: Some(None), ..ResourceEdit::default() });
    env.expect_of(&env.studio.key(Level::Read).await.secret, "no_access", close).await;
    env.expect_of(&leaver.secret, "no_access", app.command("group member remove team leaver")).await;
    env.expect_of(&member.secret, "no_access", app.command("group access team studio --default")).await;
}

#[tokio::test]
async fn so_does_a_change_to_the_resource_its_catalog_or_its_secret() {
    let env = Following::start().await;
    let (app, key) = (&env.studio.app, env.key_of("robot").await.secret);
    env.expect_of(&key, "no_access", app.set_paused("studio", true)).await;
    app.set_paused("studio", false).await;

    let disable = async |disabled| {
        app.edit_catalog("studio", |catalog| catalog.actions.get_mut("list_media").unwrap().disabled = disabled).await;
    };
    env.expect_of(&key, "disabled_action", disable(true)).await;
    disable(false).await;
    env.expect_of(&key, "unavailable", app.rotate_resource_secret("studio", Duration::ZERO)).await;
}

#[tokio::test]
async fn so_does_a_restore() {
    let env = Following::start().await;
    let (app, folder) = (&env.studio.app, env.studio.app.database.folder());
    let in_folder = async |line: &str| {
        run(app.database.command().current_dir(folder).arg("--json").args(line.split(' ')), "").await.json()
    };
    in_folder("backup before.db").await;
    let caller = env.kept_caller(&env.key_of("newcomer").await.secret).await;
    app.close().await;
    in_folder("restore before.db").await;
    let restored = app.second_node().await;
    env.relay.lead(&[CHECK, FEED, USES], &restored.url);
    env.expect_from_now_on(&caller, "invalid_credential").await;
}

#[tokio::test]
async fn it_makes_no_difference_which_nodes_check_feed_and_revoke() {
    let env = Following::start().await;
    let (app, other) = (&env.studio.app, env.studio.app.second_node().await);
    env.relay.lead(&[FEED], &other.url);
    for revoker in [app, &other] {
        let key = env.studio.key(Level::Read).await;
        env.expect_of(&key.secret, "revoked", revoker.revoke(&key.id)).await;
    }
    // This node knows nothing of the log from before its start.
    let key = env.studio.key(Level::Read).await;
    let caller = env.kept_caller(&key.secret).await;
    app.revoke(&key.id).await;
    let newcomer = app.second_node().await;
    env.relay.lead(&[FEED], &newcomer.url);
    env.expect_from_now_on(&caller, "revoked").await;
}

#[tokio::test]
async fn a_kept_answer_ends_with_its_token() {
    let env = Following::start().await;
    let (app, token) = (&env.studio.app, env.grant().await.access_token);
    let (caller, expiry) = (env.server.caller(&token).await, jwt::claims_of(&token)["exp"].as_i64().unwrap());
    let expiry = Time::from_seconds(expiry);
    app.clock.advance(expiry.since(app.now()) - Duration::from_millis(1500));
    env.busy_during(&caller, eventually("the token expires", async || app.now() >= expiry)).await;
    env.expect_from_now_on(&caller, "expired").await;
}

#[tokio::test]
async fn an_answer_serves_only_calls_that_valetkey_would_allow_too() {
    let env = Following::start().await;
    let caller = env.kept_caller(&env.studio.key(Level::Read).await.secret).await;
    let call = |action: &str, arguments: &str| Call::new(action).arguments(arguments);
    let get = |path: &str| Call::request(&http::Request::get(path).body(()).unwrap().into_parts().0, Some(""));
    let too_deep = format!("{}{}", "[".repeat(64), "]".repeat(64));
    for (kept, other, expected) in [
        (
            call("find_media", r#"{"path": "/public/a"}"#),
            call("find_media", r#"{"path": "/etc"}"#),
            "argument_not_allowed",
        ),
        (call("find_media", r#"{"path": "/public/a"}"#), Call::new("find_media"), "argument_not_allowed"),
        (call("issues", r#"{"method": "get"}"#), call("issues", r#"{"method": "close"}"#), "insufficient_scope"),
        (call("call_tool", "{}"), call("call_tool", r#"{"name": "delete_account"}"#), "blocked_action"),
        (Call::new("call_tool"), call("call_tool", r#"{"name": "draw_image"}"#), "insufficient_scope"),
        (call("list_media", "{}"), call("list_media", r#"{"a": 1, "a": 2}"#), "invalid_request"),
        (call("list_media", "{}"), call("list_media", &too_deep), "invalid_request"),
        (list_media(), list_media().cost("Search", 5), "insufficient_scope"),
        (list_media(), Call::new("draw_image"), "insufficient_scope"),
        (get("/films/7"), get("/films/7/../../account"), "ambiguous_request"),
    ] {
        env.until_kept(async || outcome(caller.check(&kept).await)).await;
        assert_eq!(outcome(caller.check(&other).await), expected, "{other:?}");
    }
    assert_eq!(caller.check(&get("/films/7")).await.unwrap().action.as_deref(), Some("get_film"));

    // Where arguments make no difference, new ones need no check.
    let page = std::cell::Cell::new(0);
    let next_page = || call("list_media", &format!(r#"{{"page": {}}}"#, page.replace(page.get() + 1)));
    env.until_kept(async || outcome(caller.check(&next_page()).await)).await;

    let strangers = ["vk_key_0", "list_media"].map(|token| env.server.open(token));
    assert!(join_all(strangers).await.iter().all(|reply| reply.status == 401));
}
