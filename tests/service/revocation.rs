//! Once a revocation has returned, no node accepts that credential.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{CredentialFilter, Level, Role, TestApp, TestResource, eventually, outcome, run, send};

/// What one node answered before and after the revocation returned.
#[derive(Default)]
struct Answers {
    allowed_before: Cell<usize>,
    allowed_after: Cell<usize>,
    refused_after: Cell<usize>,
}

/// Checks one credential in a tight loop on each node while `revoke` runs. Every node must answer on both sides of it.
async fn assert_none_allowed_after(nodes: &[&TestApp], resource: &TestResource, token: &str, revoke: impl Future) {
    let (has_returned, answers) = (Cell::new(false), Vec::from_iter(nodes.iter().map(|_| Answers::default())));
    let loops = nodes.iter().zip(&answers).map(async |(node, answers)| {
        while answers.refused_after.get() < 10 {
            let begun_after = has_returned.get();
            let allowed = outcome(&node.check(resource, json!({ "token": token })).await) == "allowed";
            match (begun_after, allowed) {
                (false, true) => answers.allowed_before.update(|count| count + 1),
                (true, true) => answers.allowed_after.update(|count| count + 1),
                (true, false) => answers.refused_after.update(|count| count + 1),
                (false, false) => {}
            }
            assert_eq!(answers.allowed_after.get(), 0, "{} allowed it after the revocation", node.url);
        }
    });
    let revoking = async {
        let is_in_use = async || answers.iter().all(|answers| answers.allowed_before.get() >= 10);
        eventually("the credential is in use", is_in_use).await;
        revoke.await;
        has_returned.set(true);
    };
    // The limit is only there to end a failing test.
    let both = async { tokio::join!(join_all(loops), revoking) };
    tokio::time::timeout(std::time::Duration::from_secs(300), both).await.expect("the revocation never returned");
}

#[tokio::test]
async fn no_check_begun_after_the_command_returned_is_allowed() {
    let app = TestApp::start().await;
    let (owner, studio) = (app.user("owner", Role::Member).await, app.resource("studio").await);
    for round in 0..10 {
        let key = app.key(&owner, &studio, Level::Read).await;
        let leak = format!("# found in a log\r\nAuthorization: Bearer {}\r\n", key.secret);
        let revoke = async {
            let (argument, stdin) = if round % 2 == 0 { (&*key.id, "") } else { ("--key-stdin", &*leak) };
            let ran = run(app.database.command().args(["key", "revoke", "--json", argument]), stdin).await;
            assert_eq!(ran.json()["state"], "revoked");
        };
        assert_none_allowed_after(&[&app], &studio, &key.secret, revoke).await;
    }
}

#[tokio::test]
async fn every_way_of_taking_authority_away_holds_on_every_node() {
    let app = TestApp::start().await;
    let second = app.second_node().await;
    let nodes = [&app, &second];
    let studio = app.resource("studio").await;
    let fresh_key = async |name: &str| {
        let owner = app.user(name, Role::Service).await;
        (app.key(&owner, &studio, Level::Read).await, owner)
    };

    let (key, owner) = fresh_key("swept").await;
    let everything = CredentialFilter { user_id: Some(owner.id), ..Default::default() };
    assert_none_allowed_after(&nodes, &studio, &key.secret, app.revoke_all(everything)).await;
    let (key, _) = fresh_key("disabled").await;
    assert_none_allowed_after(&nodes, &studio, &key.secret, app.disable_user("disabled")).await;
    let (key, _) = fresh_key("deleted").await;
    assert_none_allowed_after(&nodes, &studio, &key.secret, app.delete_user("deleted")).await;
    let (key, _) = fresh_key("barred").await;
    assert_none_allowed_after(&nodes, &studio, &key.secret, app.set_access("barred", "studio", None, None)).await;
    let (key, _) = fresh_key("rotated").await;
    assert_none_allowed_after(&nodes, &studio, &key.secret, app.rotate_key(&key.id, Default::default())).await;

    let (key, _) = fresh_key("paused").await;
    assert_none_allowed_after(&nodes, &studio, &key.secret, app.set_paused("studio", true)).await;
    app.set_paused("studio", false).await;

    app.user("person", Role::Member).await;
    let browser = app.signed_in("person").await;
    for by_refresh_token in [true, false] {
        let grant = app.grant(&browser, &studio, "read").await;
        let token = if by_refresh_token { &grant.refresh_token } else { &grant.access_token };
        let revoke = send(second.post("/revoke").form(&[("client_id", &grant.client_id), ("token", token)]));
        assert_none_allowed_after(&nodes, &studio, &grant.access_token, revoke).await;
    }
}

#[tokio::test]
async fn an_import_that_finds_its_work_done_does_not_return_before_that_has_taken_effect() {
    let app = TestApp::start().await;
    let second = app.second_node().await;
    app.resource("studio").await;
    for name in ["one", "two", "three"] {
        let tools = [json!({ "name": name, "inputSchema": { "type": "object" } })];
        let repeat = second.importer("studio", &tools).await;
        // The second node's lease runs out, so it sees the first import before the node that makes it does.
        app.log_change_of_resource("studio").await;
        let first = app.importer("studio", &tools).await;
        let query = format!("SELECT COUNT(*) FROM resources WHERE catalog LIKE '%\"{name}\"%'");
        let repeating = async {
            eventually("the first import has committed", async || app.database.number(&query).await == 1).await;
            assert!(repeat().await.added.is_empty());
            assert!(app.catalog("studio").await.actions.contains_key(name));
        };
        tokio::join!(first(), repeating);
    }
}

#[tokio::test]
async fn a_repeated_revocation_does_not_return_before_the_first_has_taken_effect() {
    let app = TestApp::start().await;
    let (owner, studio) = (app.user("owner", Role::Service).await, app.resource("studio").await);
    for _ in 0..3 {
        let key = app.key(&owner, &studio, Level::Read).await;
        let repeat = async {
            // As if the first command had died just after its commit.
            app.database.execute(&format!("UPDATE credentials SET revoked_at = 1 WHERE id = '{}'", key.id)).await;
            app.revoke(&key.id).await;
        };
        assert_none_allowed_after(&[&app], &studio, &key.secret, repeat).await;
    }
}
