//! What the overview notices, what its charts count, and one user at a glance.

use serde_json::json;

use crate::console::studio::{assert_says, text, texts};
use crate::gateway::env::TestEnv;
use crate::harness::{Browser, DAY, Level, TestKey};

impl TestEnv {
    async fn key_named(&self, name: &str) -> TestKey {
        let made = self
            .command(&format!("key create --user owner --resource studio --scope read --name {name} --json"))
            .await
            .json();
        TestKey { id: made["id"].as_str().unwrap().into(), secret: made["key"].as_str().unwrap().into() }
    }

    async fn refuse(&self, key: &TestKey, times: usize) {
        for _ in 0..times {
            assert_eq!(self.app.outcome(&self.resource, &key.secret, "draw_image").await, "insufficient_scope");
        }
    }
}

async fn notices(admin: &Browser) -> Vec<String> {
    let all = texts(&admin.get("/admin").await, ".notices li > div");
    all.iter().map(|notice| notice.split('.').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_overview_points_out_blocked_actions_use_after_revocation_and_surges() {
    let env = TestEnv::new().await;
    let [rogue, leaked, broken, usual] = [
        env.key_named("rogue").await,
        env.key_named("leaked").await,
        env.key_named("broken").await,
        env.key_named("usual").await,
    ];
    for _ in 0..3 {
        env.refuse(&usual, 10).await;
        env.app.clock.advance(2 * DAY);
    }
    let admin = env.signed_in_admin().await;
    env.refuse(&usual, 20).await;
    env.refuse(&broken, 19).await;
    env.revoke(&leaked.id).await;
    assert_eq!(notices(&admin).await, [""; 0]);

    env.refuse(&broken, 1).await;
    env.client(&rogue.secret).call("delete_account").await;
    env.client(&leaked.secret).ask("initialize", json!({})).await.expect(401);
    env.app.introspect(&env.resource, &leaked.secret).await;
    let expected = [
        "rogue tried a blocked action once",
        "leaked was used 2 times after its revocation",
        "broken was refused 20 times in 24 hours, after 0 times in the six days before",
    ];
    assert_eq!(notices(&admin).await, expected);
    let overview = admin.get("/admin").await;
    for (key, outcome, calls) in [(&rogue, "blocked_action", 1), (&leaked, "revoked", 2), (&broken, "refused", 20)] {
        let link = format!("/admin/activity?credential={}&outcome={outcome}", key.id);
        assert_eq!(texts(&overview, &format!(".notices a[href='{link}']")).len(), 1);
        assert_eq!(texts(&admin.get(&link).await, ".sentence").len(), calls);
    }
    assert_eq!(text(&overview, ".notices a[href*=revoke-all]"), "Revoke all of owner…");
    admin.submit(&overview.form(&format!("[action='/credentials/{}/revoke']", rogue.id))).await.expect(303);
    assert_eq!(notices(&admin).await, expected[1..]);
    env.app.clock.advance(7 * DAY);
    assert_eq!(notices(&env.app.signed_in("admin").await).await, [""; 0]);
}

#[tokio::test]
async fn a_refresh_after_revocation_is_noticed_and_a_stream_that_it_ends_is_not() {
    let env = TestEnv::new().await;
    let (grant, admin) = (env.grant("read").await, env.signed_in_admin().await);
    let feed = env.mock.feed("text/event-stream");
    let _stream = env.client(&grant.access_token).http(reqwest::Method::GET).send().await.unwrap();
    env.command("user revoke owner").await;
    feed.closed().await;
    assert_eq!(notices(&admin).await, [""; 0]);
    env.app.refresh(&grant.client_id, &grant.refresh_token).await.expect(400);
    assert!(notices(&admin).await[0].ends_with("was used once after its revocation"));
}

#[tokio::test]
async fn charts_count_calls_and_not_handshakes_or_token_requests() {
    let env = TestEnv::new().await;
    let grant = env.grant("read").await;
    env.app.refresh(&grant.client_id, &grant.refresh_token).await.expect(200);
    env.app.introspect(&env.resource, &env.read.secret).await;
    for method in ["initialize", "tools/list", "ping", "resources/list"] {
        env.reader().ask(method, json!({})).await.expect(200);
    }
    for tool in ["list_media", "list_films", "draw_image"] {
        env.reader().call(tool).await;
    }
    let admin = env.signed_in_admin().await;
    for path in ["/admin", "/admin/resources/studio"] {
        assert_eq!(texts(&admin.get(path).await, ".totals dd")[..2], ["2", "1"], "{path}");
    }
    assert_eq!(texts(&admin.get(&format!("/credentials/{}", env.read.id)).await, "#allowed, #refused"), ["2", "1"]);
}

#[tokio::test]
async fn one_screen_has_a_users_access_credentials_and_calls() {
    let env = TestEnv::new().await;
    env.neighbour().await.call("draw_image").await;
    env.app.set_access("owner", "studio", Some(Level::Read), Some(&["image".into()])).await;
    env.revoke(&env.create.id).await;
    env.reader().call("list_media").await;

    let shown = env.command("user show OWNER --json").await.json();
    let access = json!({ "resource": "studio", "level": "read", "toolsets": ["image"], "is_exception": true });
    assert!(shown["name"] == "owner" && shown["access"].as_array().unwrap().contains(&access), "{shown}");
    let only = |list: &str, field: &str| {
        shown[list].as_array().unwrap().iter().map(|it| it[field].clone()).collect::<Vec<_>>()
    };
    assert_eq!(
        (only("credentials", "id"), only("calls", "action")),
        (vec![json!(env.read.id)], vec![json!("list_media")])
    );
    let printed = env.command("user show owner").await.stdout;
    let page = env.signed_in_admin().await.get(&format!("/admin/users/{}", env.owner.id)).await;
    for words in ["toolsets image", "called list_media at studio", &env.read.id] {
        assert!(printed.contains(words), "{printed}");
        assert_says(&page, words);
    }
}
