//! One table of cases, through the command (on the database and with `--server`), the route and the tool.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{TestEnv, column, text};
use crate::harness::{Level, OPERATIONS, Ran, Role};

enum Expected {
    /// This field of each record.
    Records(&'static str, Vec<String>),
    Field(&'static str, Value),
    Error(u16, &'static str),
}

#[tokio::test]
async fn command_route_and_tool_give_equal_results() {
    use Expected::{Error, Field, Records};

    let env = TestEnv::new().await;
    let TestEnv { app, studio, admins_key, members_key, .. } = &env;
    let token = env.manager(&env.admin, Level::Create).await;
    let leaver = app.user_without_password("Zoë", Role::Member).await;
    let leavers_key = app.key(&leaver, studio, Level::Create).await;
    let machine = app.cli(&["client", "add", "nightly", "--resource", "studio", "--scope", "read"]).await;
    let created = app.audit("key.created").await;
    let (key, grant, event) = (&*members_key.id, text(&machine["grant_id"]), text(&created[0]["id"]));
    let ids = |ids: &[&str]| Records("id", ids.iter().map(|id| id.to_string()).collect());
    let hint = &members_key.secret[members_key.secret.len() - 4..];

    assert!(env.works(members_key).await);
    app.flush_usage().await;

    #[rustfmt::skip]
    let cases = [
        ("key list --resource studio".into(), "list_credentials", json!({ "kind": "key", "resource": "studio" }),
            ids(&[&leavers_key.id, key, &admins_key.id])),
        ("key list --user MEMBER --state Active".into(), "list_credentials",
            json!({ "kind": "key", "user": "MEMBER", "state": "Active" }), ids(&[key])),
        (format!("key list --user member --search {hint}"), "list_credentials",
            json!({ "kind": "key", "user": "member", "search": hint }), ids(&[key])),
        ("key list --state expired".into(), "list_credentials", json!({ "kind": "key", "state": "expired" }), ids(&[])),
        ("grant list".into(), "list_credentials", json!({ "kind": "grant" }), ids(&[grant])),
        ("key list --user Chloë".into(), "list_credentials", json!({ "kind": "key", "user": "Chloë" }),
            Error(404, "there is no user \"Chloë\"")),
        (format!("key show {key}"), "show_credential", json!({ "id": key }), Field("user", json!("member"))),
        (format!("grant show {grant}"), "show_credential", json!({ "id": grant }), Field("name", json!("nightly"))),
        ("key show a/b?c".into(), "show_credential", json!({ "id": "a/b?c" }), Error(404, "no key or grant has that id")),
        (format!("key show {}", members_key.secret), "show_credential", json!({ "id": members_key.secret }),
            Error(400, "that is the key or token itself, and not its id")),
        ("resource list".into(), "list_resources", json!({}), Records("name", vec!["studio".into()])),
        (format!("resource show {}", studio.uri), "show_resource", json!({ "name": studio.uri }),
            Field("actions", json!(4))),
        ("resource show valetkey".into(), "show_resource", json!({ "name": "valetkey" }),
            Field("uri", json!(env.built_in.uri))),
        ("resource show absent".into(), "show_resource", json!({ "name": "absent" }),
            Error(404, "there is no resource \"absent\"")),
        ("audit list --event key.created --since 1h".into(), "list_audit_events",
            json!({ "event": "key.created", "since": "1h" }), Records("id", column(&json!(created), "id"))),
        ("audit list --since soon".into(), "list_audit_events", json!({ "since": "soon" }),
            Error(400, "since takes a date (2030-01-31), a time (2030-01-31 14:00), yesterday, or a span before now (24h)")),
        (format!("audit show {event}"), "show_audit_event", json!({ "id": event }),
            Field("credential_id", json!(leavers_key.id))),
        ("audit show absent".into(), "show_audit_event", json!({ "id": "absent" }),
            Error(404, "no audit event has that id")),
        ("calls list --user member".into(), "list_calls", json!({ "user": "member" }), Records("action", vec!["list_media".into()])),
        ("calls list --user absent".into(), "list_calls", json!({ "user": "absent" }), Error(404, "there is no user \"absent\"")),
        ("calls summary --resource studio".into(), "summarize_calls", json!({ "resource": "studio" }), Field("calls", json!(1))),
        (format!("key revoke {key}"), "revoke_credential", json!({ "id": key }), Field("state", json!("revoked"))),
        (format!("grant revoke {grant}"), "revoke_credential", json!({ "id": grant }), Field("state", json!("revoked"))),
        ("key revoke absent".into(), "revoke_credential", json!({ "id": "absent" }),
            Error(404, "no key or grant has that id")),
        ("user disable Zoë".into(), "disable_user", json!({ "name": "Zoë" }), Field("disabled", json!(true))),
        ("user disable absent".into(), "disable_user", json!({ "name": "absent" }),
            Error(404, "there is no user \"absent\"")),
    ];
    let covered: BTreeSet<_> = cases.iter().map(|case| case.1).collect();
    assert_eq!(covered, OPERATIONS.iter().map(|operation| operation.about.name).collect());

    for (line, operation, arguments, expected) in cases {
        let line: String = line + " --json";
        let route = env.route(&token, operation, &arguments).await;
        let tool = env.tool(&token, operation, &arguments).await;
        let commands = [env.local(&line).await, env.remote(&token, &line, "").await];
        let printed = match expected {
            Records(field, values) => {
                assert_eq!(column(&route.json()["records"], field), values, "{line}");
                route.json()["records"].take()
            }
            Field(field, value) => {
                assert_eq!(route.json()[field], value, "{line}");
                route.json()
            }
            Error(status, cause) => {
                assert_eq!(route.expect(status).json()["error_description"], cause, "{line}");
                assert_eq!(tool, Err(format!("Nothing was done: {cause}.")), "{line}");
                for Ran { code, stdout, stderr } in &commands {
                    assert_eq!((*code, &**stdout, stderr.lines().next()), (1, "", Some(&*format!("error: {cause}"))));
                }
                continue;
            }
        };
        assert_eq!(tool, Ok(route.expect(200).json()), "{line}");
        assert_eq!(commands.map(|ran| ran.json()), [printed.clone(), printed], "{line}");
    }
}

/// In the table above, all entry points but the first repeat a change that has been made.
#[tokio::test]
async fn each_entry_point_makes_the_change_by_itself() {
    let env = TestEnv::new().await;
    let manager = env.app.key(&env.admin, &env.built_in, Level::Create).await;
    for entry_point in ["route", "tool", "remote", "local"] {
        let user = env.app.user_without_password(entry_point, Role::Member).await;
        let first = env.app.key(&user, &env.studio, Level::Read).await;
        let second = env.app.key(&user, &env.studio, Level::Read).await;
        let change = async |line: String, operation: &str, arguments: Value| match entry_point {
            "route" => drop(env.route(&manager.secret, operation, &arguments).await.expect(200)),
            "tool" => drop(env.tool(&manager.secret, operation, &arguments).await.unwrap()),
            "remote" => assert_eq!(env.remote(&manager.secret, &line, "").await.code, 0),
            _ => assert_eq!(env.local(&line).await.code, 0),
        };
        assert!(env.works(&first).await);
        change(format!("key revoke {}", first.id), "revoke_credential", json!({ "id": first.id })).await;
        assert!(!env.works(&first).await && env.works(&second).await, "{entry_point}");
        change(format!("user disable {entry_point}"), "disable_user", json!({ "name": entry_point })).await;
        assert!(!env.works(&second).await, "{entry_point}");

        for event in ["key.revoked", "user.disabled"] {
            let record = &env.app.audit(event).await[0];
            let (actor, via) =
                if entry_point == "local" { ("(operator)", Value::Null) } else { ("admin", json!(manager.id)) };
            assert_eq!((text(&record["actor"]), &record["detail"]["via"]), (actor, &via), "{entry_point}");
        }
    }
}
