//! The MCP server in each revision, and requests that are at fault.

use serde_json::{Value, json};

use super::{STATELESS, TestEnv, column, request};
use crate::harness::{Level, Reply, send};

fn error_code(reply: Reply) -> (u16, Value) {
    assert_eq!(reply.json()["id"], 7);
    (reply.status, reply.json()["error"]["code"].take())
}

#[tokio::test]
async fn the_2025_revisions_shake_hands_and_get_no_session() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Read).await;
    for (asked, agreed) in [
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("2025-11-25", "2025-11-25"),
        ("2024-11-05", "2025-11-25"),
        (STATELESS, "2025-11-25"),
    ] {
        let reply = env.rpc(&token, "initialize", json!({ "protocolVersion": asked, "capabilities": {} })).await;
        assert_eq!(reply.json()["result"]["protocolVersion"], agreed);
        assert_eq!(reply.header("mcp-session-id"), None);
    }
    let post = || env.app.post("/mcp/valetkey/").bearer_auth(&token);
    send(post().json(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))).await.expect(202);
    assert_eq!(env.rpc(&token, "ping", json!({})).await.json()["result"], json!({}));
    assert_eq!(error_code(env.rpc(&token, "prompts/list", json!({})).await), (200, json!(-32601)));
    let unknown_version = post().header("mcp-protocol-version", "2020-01-01").json(&request("ping", json!({})));
    assert_eq!(error_code(send(unknown_version).await), (400, json!(-32022)));
    send(env.app.get("/mcp/valetkey")).await.expect(401);
    assert_eq!(send(env.app.get("/mcp/valetkey").bearer_auth(&token)).await.expect(405).header("allow"), Some("POST"));
    send(post().header("origin", "https://elsewhere.example").json(&request("ping", json!({})))).await.expect(403);
}

#[tokio::test]
async fn the_stateless_revision_discovers_and_caches_nothing() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Read).await;
    let ask = async |version, method| env.stateless(&token, version, method, json!({})).await;
    for method in ["server/discover", "tools/list"] {
        let result = ask(STATELESS, method).await.expect(200).json()["result"].take();
        assert_eq!(
            json!([result["resultType"], result["ttlMs"], result["cacheScope"]]),
            json!(["complete", 0, "private"])
        );
    }
    let later = ask("2030-01-01", "server/discover").await;
    assert_eq!(later.json()["error"]["data"]["supported"][0], STATELESS);
    assert_eq!(error_code(later), (400, json!(-32022)));
    assert_eq!(error_code(ask(STATELESS, "resources/list").await), (404, json!(-32601)));
    let absent = env.stateless(&token, STATELESS, "tools/call", json!({ "name": "absent" })).await;
    assert_eq!(error_code(absent), (200, json!(-32602)));
}

#[tokio::test]
async fn annotations_are_true_and_the_url_can_narrow_a_credential() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Create).await;
    let narrowed = async |method, params| {
        let post = env.app.post("/mcp/valetkey?read_only=true").bearer_auth(&token);
        send(post.json(&request(method, params))).await.expect(200).json()["result"].take()
    };
    let reading = column(&narrowed("tools/list", json!({})).await["tools"], "name");
    let all = env.rpc(&token, "tools/list", json!({})).await.json()["result"]["tools"].take();
    assert_eq!((reading.len(), column(&all, "name").len()), (8, 10));
    for (name, tool) in column(&all, "name").iter().zip(all.as_array().unwrap()) {
        let (hints, reads) = (&tool["annotations"], reading.contains(name));
        assert_eq!(json!([hints["readOnlyHint"], hints["destructiveHint"]]), json!([reads, !reads]), "{name}");
    }
    let revoke = json!({ "name": "revoke_credential", "arguments": { "id": env.members_key.id } });
    assert_eq!(narrowed("tools/call", revoke).await["isError"], true);
    assert!(env.works(&env.members_key).await);
}

#[tokio::test]
async fn bad_arguments_name_their_cause_and_repeat_no_secret() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Create).await;
    let (key, other) = (&env.members_key, &env.admins_key);
    for (operation, arguments, cause) in [
        ("revoke_credential", json!({}), "either id or secret"),
        ("revoke_credential", json!({ "id": key.id, "secret": key.secret }), "either id or secret"),
        ("revoke_credential", json!({ "id": key.secret }), "not its id"),
        ("revoke_credential", json!({ "id": [key.id] }), "id: invalid type"),
        ("revoke_credential", json!({ "secret": key.id }), "no key or token"),
        ("revoke_credential", json!({ "secret": format!("{},{}", key.secret, other.secret) }), "several"),
        ("revoke_credential", json!({ "secret": format!("a={}&b={}", key.secret, other.secret) }), "several"),
        ("list_audit_events", json!({ "credential": key.secret }), "not its id"),
        ("list_credentials", json!({ "user": key.secret }), "not its id"),
        ("revoke_credential", json!({ &key.secret: true }), "unknown field"),
        ("list_credentials", json!({ "state": "gone" }), "active"),
        ("list_credentials", json!({ "user": "a\0b" }), "NUL"),
        ("list_credentials", json!({ "search": "a".repeat(101) }), "at most 100"),
        ("disable_user", json!({}), "missing field `name`"),
    ] {
        let route = env.route(&token, operation, &arguments).await;
        route.expect_error(400, "invalid_request", cause);
        let tool = env.tool(&token, operation, &arguments).await.unwrap_err();
        assert!(tool.contains(cause) && !(tool + &route.body).contains(&key.secret), "{arguments}");
    }
    let revoke = |query: &str| env.app.post(&format!("/v1/credentials/revoke{query}")).bearer_auth(&token);
    for (request, status, cause) in [
        (env.app.get("/v1/credentials?user=admin&user=member").bearer_auth(&token), 400, "repeated"),
        (env.app.get("/v1/credentials/%FF").bearer_auth(&token), 400, "UTF-8"),
        (revoke("?dry_run=true").json(&json!({ "id": key.id })), 400, "no query"),
        (revoke("").body(format!(r#"{{"id": "{}", "id": "{}"}}"#, key.id, other.id)), 400, "not valid"),
        (revoke("").json(&json!({ "id": "a".repeat(70_000) })), 413, "64 KiB"),
    ] {
        send(request).await.expect_error(status, "invalid_request", cause);
    }
    let large = json!({ "name": "revoke_credential", "arguments": { "id": "a".repeat(70_000) } });
    assert!(env.rpc(&token, "tools/call", large).await.body.contains("limit of 64 KiB"));
    assert!(env.works(key).await && env.works(other).await);
}

#[tokio::test]
async fn a_blank_filter_is_left_out_for_a_model_and_an_error_for_a_script() {
    let env = TestEnv::new().await;
    let token = env.manager(&env.admin, Level::Read).await;
    let filled_in = json!({ "user": "", "state": "", "cursor": null, "resource": "studio" });
    let page = env.tool(&token, "list_credentials", &filled_in).await.unwrap();
    assert_eq!(column(&page["records"], "user"), ["member", "admin"]);
    // A variable that is not set must not select everyone's keys.
    assert_eq!(
        (env.local("key list --user=").await.code, env.remote(&token, "key list --user=", "").await.code),
        (1, 1)
    );
}
