//! No restore lifts what is required of a resource's or a client's tokens and requests.

use serde_json::{Value, json};

use super::env::TestEnv;
use crate::service::operations::text;

const URIS: &str = "--redirect-uri https://wiki.example/kept --redirect-uri https://wiki.example/dropped";

/// With the client `wiki`, and the id of one that registered itself.
async fn start() -> (TestEnv, String) {
    let env = TestEnv::start().await;
    env.run(&format!("client add wiki {URIS}")).await;
    let id = env.public_client().await;
    (env, id)
}

async fn require(env: &TestEnv, id: &str, switch: &str) {
    env.run(&format!("resource set studio --require-dpop {switch}")).await;
    for client in ["wiki", id] {
        env.run(&format!("client set {client} --require-dpop {switch} --require-par {switch}")).await;
    }
}

async fn assert_required(env: &TestEnv, id: &str) {
    let (wiki, registered) = (env.run("client show wiki").await, env.run(&format!("client show {id}")).await);
    assert_eq!(env.run("resource show studio").await["require_dpop"], true);
    for client in [&wiki, &registered] {
        assert_eq!(json!([client["require_dpop"], client["require_par"]]), json!([true, true]), "{client}");
    }
    assert_eq!((&wiki["locked"], &registered["locked"]), (&Value::Null, &json!(["DPoP", "pushed requests"])));
}

#[tokio::test]
async fn a_requirement_of_either_side_stays() {
    let (mut env, id) = start().await;
    env.run("backup without.db").await;
    require(&env, &id, "on").await;
    env.run("backup with.db").await;
    require(&env, &id, "off").await;
    for backup in ["with.db", "without.db"] {
        env.alone(&format!("restore {backup}")).await;
        assert_required(&env, &id).await;
    }
}

#[tokio::test]
async fn what_is_brought_back_has_what_was_required_before_it_was_deleted() {
    let (mut env, id) = start().await;
    env.run("backup before.db").await;
    require(&env, &id, "on").await;
    env.run("client set wiki --redirect-uri https://wiki.example/kept").await;
    env.run("client delete wiki").await;
    env.run("resource delete studio").await;
    env.alone("restore before.db --bring-back wiki --bring-back studio").await;
    assert_eq!(env.run("client show wiki").await["redirect_uris"], json!(["https://wiki.example/kept"]));
    assert_required(&env, &id).await;
}

#[tokio::test]
async fn a_backup_from_another_history_lifts_no_requirement_and_brings_no_redirect_back() {
    let (mut env, id) = start().await;
    env.diverge_from("other.db").await;
    require(&env, &id, "on").await;
    env.run("client set wiki --redirect-uri https://wiki.example/kept").await;

    env.alone("restore other.db").await;
    assert_eq!(text(&env.run("client show later").await["name"]), "later");
    assert_required(&env, &id).await;
    assert_eq!(env.run("client show wiki").await["redirect_uris"], json!(["https://wiki.example/kept"]));
}

#[tokio::test]
async fn a_redirect_that_was_added_since_goes_and_a_lock_that_was_removed_comes_back() {
    let (mut env, id) = start().await;
    env.run(&format!("client set {id} --name Checked {URIS}")).await;
    env.run("backup before.db").await;
    let uris = "--redirect-uri https://wiki.example/kept --redirect-uri https://elsewhere.example/cb";
    for client in ["wiki", &id] {
        env.run(&format!("client set {client} --unlock {uris} --post-logout-redirect-uri https://elsewhere.example/"))
            .await;
    }
    assert_eq!(env.alone("restore before.db").await["carried_over"]["changed_clients"], 2);
    for client in ["wiki", &id] {
        let shown = env.run(&format!("client show {client}")).await;
        let lists = json!([shown["redirect_uris"], shown["post_logout_redirect_uris"]]);
        assert_eq!(lists, json!([["https://wiki.example/kept"], []]));
    }
    assert_eq!(env.run(&format!("client show {id}")).await["locked"][0], "name");
}
