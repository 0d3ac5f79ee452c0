//! What a credential for the built-in resource may see and do.

use serde_json::json;

use super::{TestEnv, column, text};
use crate::harness::{CATALOG, Choice, DAY, Level, Limits, Location, OPERATIONS, Role, send};

#[tokio::test]
async fn read_changes_nothing() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Read).await;
    let changes =
        [("revoke_credential", json!({ "id": env.members_key.id })), ("disable_user", json!({ "name": "member" }))];
    for (operation, arguments) in changes {
        env.route(&token, operation, &arguments).await.expect_error(403, "insufficient_scope", "create");
        assert!(env.tool(&token, operation, &arguments).await.unwrap_err().contains("needs the scope"));
        assert!(!env.tool_names(&token).await.contains(&operation.into()));
    }
    assert_eq!(env.tool_names(&token).await.len(), 8);
    assert!(env.works(&env.members_key).await);
}

#[tokio::test]
async fn a_member_sees_and_revokes_only_their_own() {
    let env = TestEnv::new().await;
    let TestEnv { app, admins_key, members_key, .. } = &env;
    let token = env.manager(&env.member, Level::Create).await;
    let keys = env.tool(&token, "list_credentials", &json!({})).await.unwrap();
    assert_eq!(column(&keys["records"], "user"), ["member", "member"]);
    let events = env.tool(&token, "list_audit_events", &json!({})).await.unwrap();
    assert_eq!(column(&events["records"], "user_id"), [&*env.member.id; 3]);

    let admins_event = app.audit("key.created").await.pop().unwrap();
    assert_eq!(admins_event["credential_id"], admins_key.id);
    for (operation, arguments) in [
        ("list_credentials", json!({ "user": "admin" })),
        ("list_audit_events", json!({ "user": "admin" })),
        ("show_credential", json!({ "id": admins_key.id })),
        ("show_audit_event", json!({ "id": admins_event["id"] })),
        ("revoke_credential", json!({ "id": admins_key.id })),
        ("revoke_credential", json!({ "secret": admins_key.secret })),
    ] {
        env.route(&token, operation, &arguments).await.expect(404);
    }
    let about_it = env.tool(&token, "list_audit_events", &json!({ "credential": admins_key.id })).await.unwrap();
    assert_eq!(about_it["records"], json!([]));
    assert!(env.works(admins_key).await);

    let leak = json!({ "secret": format!("Authorization: Bearer {}\r\n", members_key.secret) });
    assert_eq!(env.tool(&token, "revoke_credential", &leak).await.unwrap()["id"], members_key.id);
    assert!(!env.works(members_key).await);
}

#[tokio::test]
async fn a_member_sees_only_the_resources_and_toolsets_that_they_have() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.member, Level::Read).await;
    env.app.resource("vault").await;
    env.app.cli(&["user", "access", "member", "vault", "none"]).await;
    env.app.cli(&["user", "access", "member", "studio", "read", "--toolset", "film"]).await;
    let listed = env.tool(&token, "list_resources", &json!({})).await.unwrap();
    assert_eq!(column(&listed["records"], "name"), ["studio"]);
    env.route(&token, "show_resource", &json!({ "name": "vault" })).await.expect(404);
    let studio = env.tool(&token, "show_resource", &json!({ "name": "studio" })).await.unwrap();
    assert_eq!(column(&studio["records"], "name"), ["list_films"]);
}

#[tokio::test]
async fn a_member_does_not_learn_an_admins_address() {
    let env = TestEnv::new().await;
    let admins = env.manager(&env.admin, Level::Create).await;
    env.tool(&admins, "revoke_credential", &json!({ "id": env.members_key.id })).await.unwrap();
    let members = env.manager(&env.member, Level::Read).await;
    for (token, address) in [(admins, Some("127.0.0.1")), (members, None)] {
        let events = env.tool(&token, "list_audit_events", &json!({ "event": "key.revoked" })).await.unwrap();
        assert_eq!(
            (text(&events["records"][0]["actor"]), events["records"][0]["address"].as_str()),
            ("admin", address)
        );
    }
}

#[tokio::test]
async fn no_credential_learns_the_way_round_the_gateway() {
    let env = TestEnv::new().await;
    let upstream = format!("{}/hidden-upstream", env.app.url);
    env.app.resource_at("behind", Location::Upstream(&upstream), Some(CATALOG)).await;
    let token = env.manager(&env.admin, Level::Create).await;
    for line in ["resource list --json", "resource show behind --json", "audit list --json"] {
        assert!(env.local(line).await.stdout.contains(&upstream), "{line}");
        assert!(!env.remote(&token, line, "").await.json().to_string().contains(&upstream), "{line}");
    }
}

#[tokio::test]
async fn only_an_admins_credential_disables_and_never_an_admin() {
    let env = TestEnv::new().await;
    let second = env.app.user_without_password("second", Role::Admin).await;
    let seconds_key = env.app.key(&second, &env.studio, Level::Read).await;
    let members = env.manager(&env.member, Level::Create).await;
    let admins = env.manager(&env.admin, Level::Create).await;
    for (token, name, cause) in [
        (&members, "member", "only an admin"),
        (&members, "absent", "only an admin"),
        (&admins, "second", "no key or token can disable an admin"),
        (&admins, "admin", "no key or token can disable an admin"),
    ] {
        env.route(token, "disable_user", &json!({ "name": name })).await.expect_error(403, "access_denied", cause);
    }
    for key in [&seconds_key, &env.admins_key, &env.members_key] {
        assert!(env.works(key).await);
    }
    assert_eq!((env.tool_names(&members).await.len(), env.tool_names(&admins).await.len()), (9, 10));

    env.app.cli(&["user", "role", "admin", "member"]).await;
    env.route(&admins, "disable_user", &json!({ "name": "member" })).await.expect(403);
    env.route(&admins, "show_credential", &json!({ "id": seconds_key.id })).await.expect(404);
}

#[tokio::test]
async fn every_operation_needs_a_live_credential_for_this_resource() {
    let env = TestEnv::new().await;
    let revoked = env.app.key(&env.admin, &env.built_in, Level::Create).await;
    env.route(&revoked.secret, "revoke_credential", &json!({ "id": revoked.id })).await.expect(200);
    let elsewhere = env.app.key(&env.admin, &env.studio, Level::Create).await;
    let metadata = format!("resource_metadata=\"{}/.well-known/oauth-protected-resource/mcp/valetkey\"", env.app.url);
    for (token, reason) in
        [("", "invalid_credential"), (&revoked.secret, "revoked"), (&elsewhere.secret, "wrong_audience")]
    {
        for about in OPERATIONS.iter().map(|operation| &operation.about) {
            let arguments = about.path_field().map_or(json!({}), |field| json!({ field: "any" }));
            let route = env.route(token, about.name, &arguments).await;
            route.expect_error(401, reason, "");
            let tool = env.rpc(token, "tools/call", json!({ "name": about.name })).await.expect(401);
            for reply in [route, tool] {
                assert!(reply.header("www-authenticate").unwrap().contains(&metadata));
            }
        }
    }
    let token = env.manager(&env.admin, Level::Create).await;
    assert_eq!(env.app.outcome(&env.studio, &token, "list_media").await, "wrong_audience");
    env.app.clock.advance(100 * DAY);
    env.route(&token, "list_resources", &json!({})).await.expect_error(401, "expired", "");
}

#[tokio::test]
async fn pause_access_toolsets_and_rates_hold_here_too() {
    let env = TestEnv::new().await;
    let limits = Limits { rate: Some(2), ..Limits::default() };
    let choice = Choice { toolsets: Some(vec!["resources".into()]), limits, ..Choice::default() };
    let token = env.app.key_with(&env.admin, &env.built_in, choice).await.secret;
    let list = async || env.route(&token, "list_resources", &json!({})).await;
    for (change, undo, cause) in [
        ("resource pause valetkey", "resource resume valetkey", "paused"),
        ("user access admin valetkey none", "user access admin valetkey --default", "no access"),
    ] {
        assert_eq!(env.local(change).await.code, 0);
        list().await.expect_error(403, "no_access", cause);
        env.rpc(&token, "tools/list", json!({})).await.expect(403);
        assert_eq!(env.local(undo).await.code, 0);
    }
    assert_eq!(env.tool_names(&token).await, ["list_resources", "show_resource"]);
    env.route(&token, "list_credentials", &json!({})).await.expect_error(403, "outside_toolsets", "resources");

    list().await.expect(200);
    env.tool(&token, "list_resources", &json!({})).await.unwrap();
    assert!(list().await.expect(429).header("retry-after").is_some());
    assert!(env.tool(&token, "list_resources", &json!({})).await.unwrap_err().contains("2 calls a minute"));
}

#[tokio::test]
async fn nothing_mints_and_a_browsers_cookie_counts_for_nothing() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Create).await;
    assert!(env.tool(&token, "create_api_key", &json!({})).await.unwrap_err().contains("key.create"));
    send(env.app.post("/v1/credentials").bearer_auth(&token).json(&json!({}))).await.expect(405);
    env.app.user("owner", Role::Admin).await;
    env.app.signed_in("owner").await.get("/v1/credentials").await.expect(401);
}

#[tokio::test]
async fn a_read_grant_is_told_to_step_up() {
    let env = TestEnv::new().await;
    env.app.user("owner", Role::Member).await;
    let grant = env.app.grant(&env.app.signed_in("owner").await, &env.built_in, "read").await;
    let (token, arguments) = (&grant.access_token, json!({ "id": grant.id }));
    assert_eq!(env.tool(token, "show_credential", &arguments).await.unwrap()["kind"], "grant");
    let route = env.route(token, "revoke_credential", &arguments).await;
    let tool = env.rpc(token, "tools/call", json!({ "name": "revoke_credential", "arguments": arguments })).await;
    for reply in [route.expect(403), tool.expect(403)] {
        let challenge = reply.header("www-authenticate").unwrap();
        assert!(challenge.contains(r#"error="insufficient_scope", scope="read create""#), "{challenge}");
    }
}

#[tokio::test]
async fn an_outage_is_a_503_and_names_no_table() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Create).await;
    env.app.database.execute("ALTER TABLE audit RENAME TO away").await;
    let revoke = json!({ "name": "revoke_credential", "arguments": { "id": env.members_key.id } });
    let route = env.route(&token, "list_audit_events", &json!({})).await;
    for reply in [route.expect(503), env.rpc(&token, "tools/call", revoke).await.expect(503)] {
        assert!(reply.body.contains("Keep the credential") && !reply.body.contains("audit"), "{}", reply.body);
    }
    assert!(env.works(&env.members_key).await);
}
