//! What is held when the replaced database cannot tell what has ended since.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::env::{TestEnv, names};
use crate::harness::{Database, Level, Location, Node, PASSWORD, Prover, ResourceEdit, Role, eventually, send};
use crate::service::operations::{Stock, assert_refused, cli, read, text};

const OTHER_KEY: &str = "cdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcdcd";

#[track_caller]
fn assert_held(report: &Value, because: &str) {
    assert!(report["held_because"].as_str().is_some_and(|cause| cause.contains(because)), "{report}");
}

/// Its key is still good in before.db.
async fn revoked_since_backup(database: &Database) -> Stock {
    let stock = Stock::put_in(database).await;
    cli(database, "backup before.db").await.json();
    cli(database, &format!("key revoke {}", stock.key_id)).await.json();
    stock
}

#[tokio::test]
async fn on_a_new_machine_nothing_works_until_the_operator_releases_it() {
    let mut env = TestEnv::start().await;
    let browser = env.signed_in("member").await;
    let grant = env.grant(&browser, &env.studio, "read").await;
    let machine = env.run("client add nightly --resource studio --scope read").await;
    let (id, secret) = (text(&machine["client_id"]), text(&machine["client_secret"]));
    let machine = [("grant_type", "client_credentials"), ("client_id", &id), ("client_secret", &secret)];
    let known_bad = env.key(&env.member, &env.studio, Level::Read).await;
    let signing_key = env.signing_key_ids().await.remove(0);
    env.add_provider("shop").await;
    env.run("backup before.db").await;

    env.lose_database().await;
    assert_held(&env.run("restore before.db").await, "no database to replace");
    env.resume().await;
    assert_eq!(env.use_of(&env.key.secret).await, "no_access");
    assert_eq!(env.use_of(&grant.access_token).await, "invalid_credential");
    assert!(!env.signing_key_ids().await.contains(&signing_key));
    // With `invalid_grant` the client would throw its refresh token away.
    for refused in [env.refresh(&grant.client_id, &grant.refresh_token).await, env.token(&machine).await] {
        assert_eq!(refused.json()["error"], "temporarily_unavailable");
    }
    assert!(!env.is_signed_in(&browser).await && !env.lets_in("member", PASSWORD).await);
    assert!(!env.comes_through("shop", "stranger").await);

    env.run(&format!("key revoke {}", known_bad.id)).await;
    let held = env.run("held").await;
    assert_eq!(names(&held["credentials"]), ["Test client", "nightly", "studio key"]);
    assert_eq!((names(&held["people"]), &held["providers"]), (vec!["member"], &json!(["shop"])));
    assert_eq!(env.use_of(&env.key.secret).await, "no_access", "listing decides nothing");

    assert_eq!(env.run("held --release").await, held);
    assert_eq!([env.use_of(&env.key.secret).await, env.use_of(&known_bad.secret).await], ["allowed", "revoked"]);
    env.refresh(&grant.client_id, &grant.refresh_token).await.expect(200);
    env.token(&machine).await.expect(200);
    assert!(env.lets_in("member", PASSWORD).await && env.comes_through("shop", "stranger").await);
    assert_eq!(env.run("held").await["credential_count"], 0);
}

#[tokio::test]
async fn a_backup_from_another_history_does_not_free_a_refresh_token_from_its_key() {
    let mut env = TestEnv::start().await;
    let grant = env.grant(&env.signed_in("member").await, &env.studio, "read").await;
    env.diverge_from("other.db").await;
    env.run("held --release").await;
    let form =
        [("grant_type", "refresh_token"), ("client_id", &grant.client_id), ("refresh_token", &grant.refresh_token)];
    let bound = text(&Prover::new().post(&env, "/token", &form).await.expect(200).json()["refresh_token"]);

    env.alone("restore other.db").await;
    env.run("held --release").await;
    env.refresh(&grant.client_id, &bound).await.expect_error(400, "invalid_grant", "needs a DPoP proof");
}

#[tokio::test]
async fn what_is_held_stays_so_through_another_restore_and_can_be_ended() {
    for (decision, is_let_in) in [("held --end", false), ("held --end --keep-people", true)] {
        let mut env = TestEnv::start().await;
        env.run("backup before.db").await;
        env.lose_database().await;
        env.run("restore before.db").await;
        env.run("restore before.db").await;
        env.resume().await;
        assert_eq!(env.use_of(&env.key.secret).await, "no_access");
        let fresh = env.key(&env.member, &env.studio, Level::Read).await;

        env.run(decision).await;
        assert!(!env.accepts_secret(&env.studio).await);
        env.studio.secret = text(&env.run("resource rotate-secret studio").await["client_secret"]);
        assert_eq!(env.use_of(&env.key.secret).await, "revoked");
        assert_eq!(env.lets_in("member", PASSWORD).await, is_let_in);
        assert_eq!(env.use_of(&fresh.secret).await == "allowed", is_let_in);
    }
}

#[tokio::test]
async fn a_resources_secret_gives_no_money_back_until_it_is_released() {
    let mut env = TestEnv::start().await;
    let charge = text(&env.check(&env.studio, env.call(10)).await["charge"]["id"]);
    env.run("backup before.db").await;
    env.lose_database().await;
    env.run("restore before.db").await;
    env.resume().await;
    let path = format!("/v1/charges/{charge}/release");
    let release = async || send(env.post(&path).basic_auth(&env.studio.id, Some(&env.studio.secret))).await;
    release().await.expect_error(503, "temporarily_unavailable", "on hold");
    assert_eq!((names(&env.run("held --release").await["secrets"]), env.spent().await), (vec!["studio"], 10));
    release().await.expect(200);
}

#[tokio::test]
async fn a_damaged_database_tells_nothing() {
    let database = Database::sqlite();
    let stock = revoked_since_backup(&database).await;
    let mut damaged = read(&database, "valetkey.db");
    damaged[4096..].fill(0xAA);
    std::fs::write(database.folder().join("valetkey.db"), damaged).unwrap();
    assert_held(&cli(&database, "restore before.db").await.json(), "cannot be read");
    assert_eq!(stock.outcome_in(database.options()).await, "no_access");
}

#[tokio::test]
async fn an_upstream_that_only_the_replaced_database_saw_move_comes_back_paused() {
    let mut env = TestEnv::start().await;
    for name in ["moved", "rekeyed", "steady"] {
        env.run(&format!("resource add {name} --upstream {}/absent?key=old", env.url)).await;
    }
    env.run("backup monday.db").await;
    env.user("newcomer", Role::Member).await;
    env.run("backup friday.db").await;
    env.lose_database().await;
    env.run("restore monday.db").await;
    env.run(&format!("resource set moved --upstream {}/elsewhere", env.url)).await;
    env.run(&format!("resource set rekeyed --upstream {}/absent?key=new", env.url)).await;
    env.run("resource set steady --rate 5").await;
    assert_held(&env.run("restore friday.db").await, "lacks some");
    env.resume().await;
    assert_eq!(join_all(["moved", "rekeyed", "steady"].map(|name| env.is_paused(name))).await, [true, true, false]);
}

#[tokio::test]
async fn another_instances_database_tells_nothing() {
    let mut env = TestEnv::start().await;
    env.run("backup before.db").await;
    env.lose_database().await;
    for name in ["one", "two", "three", "four"] {
        env.run(&format!("user add {name} --service")).await;
    }
    assert_held(&env.run("restore before.db").await, "another instance's");
    env.resume().await;
    assert_eq!(env.use_of(&env.key.secret).await, "no_access");
    assert!(env.try_find_user("one").await.is_err());
}

#[tokio::test]
async fn a_database_that_is_older_than_the_backup_takes_nothing_from_it() {
    let env = TestEnv::start().await;
    env.run("user disable member").await;
    env.run("backup monday.db").await;
    env.run("user enable member").await;
    env.user("newcomer", Role::Member).await;
    env.run("backup friday.db").await;
    let old = Database::sqlite();
    std::fs::copy(env.file("monday.db"), old.folder().join("valetkey.db")).unwrap();
    std::fs::write(old.folder().join("master.key"), env.master_key()).unwrap();
    // As a snapshot of the disk would be, which has no mark.
    old.execute("PRAGMA user_version = 0").await;

    assert_held(&cli(&old, &format!("restore {}", env.file("friday.db").display())).await.json(), "older than");
    assert_eq!(names(&cli(&old, "held").await.json()["people"]), ["member", "newcomer"]);
}

#[tokio::test]
async fn a_database_that_went_on_from_an_older_backup_adds_what_it_knows() {
    let mut env = TestEnv::start().await;
    let (early, late) =
        (env.key(&env.member, &env.studio, Level::Read).await, env.key(&env.member, &env.studio, Level::Read).await);
    for name in ["leaver", "careless"] {
        env.user(name, Role::Member).await;
    }
    assert_eq!(env.spend(10).await, "allowed");
    env.run("backup monday.db").await;
    assert_eq!(env.spend(20).await, "allowed");
    env.run(&format!("key revoke {}", early.id)).await;
    env.user("newcomer", Role::Member).await;
    env.run("backup friday.db").await;

    env.lose_database().await;
    env.run("restore monday.db").await;
    env.run("held --release").await;
    env.resume().await;
    assert_eq!(env.spend(5).await, "allowed");
    env.run(&format!("key revoke {}", late.id)).await;
    env.run("user delete leaver").await;
    env.set_password("careless", "a newer password").await;

    assert_held(&env.alone("restore friday.db").await, "lacks some");
    assert_eq!(names(&env.run("held --release").await["people"]), ["careless", "member", "newcomer"]);
    assert_eq!([env.use_of(&early.secret).await, env.use_of(&late.secret).await], ["revoked"; 2]);
    assert_eq!(env.spent().await, 35);
    assert!(!env.lets_in("careless", PASSWORD).await);
    assert_eq!(env.audit("key.revoked").await.len(), 2);
}

#[tokio::test]
async fn a_database_under_another_master_key_still_tells_what_is_not_encrypted() {
    let mut env = TestEnv::start().await;
    env.user("steady", Role::Member).await;
    let (old_app, steady) = (env.enrol("member").await, env.enrol("steady").await);
    let (upstream, moved) = (format!("{}/absent", env.url), format!("{}/elsewhere", env.url));
    let with_header =
        |line| ResourceEdit { upstream_header: Some(Some(line)), paused: Some(true), ..Default::default() };
    for name in ["same", "replaced", "moved"] {
        let location = Location::Upstream(&upstream);
        env.add_resource(name, location, with_header("x-key: old")).await;
    }
    env.run("backup before.db").await;
    env.run(&format!("key revoke {}", env.key.id)).await;
    env.run("user reset-totp member").await;
    let new_app = env.enrol("member").await;
    for (name, upstream) in [("replaced", None), ("moved", Some(&*moved))] {
        let edit = ResourceEdit { upstream, ..with_header("x-key: new") };
        env.edit_resource(name, edit).await;
    }
    env.stop().await;
    env.under(&env.master_key(), "master-key rotate --new-key-stdin", OTHER_KEY).await.json();

    let report = env.run("restore before.db").await;
    assert_held(&report, "do not open under this master key");
    assert_eq!(names(&report["unknown_authenticators"]), ["member"]);
    env.run("held --release").await;
    env.resume().await;
    assert_eq!(env.use_of(&env.key.secret).await, "revoked");
    assert!(env.takes_app("steady", &steady).await && !env.takes_app("member", &old_app).await);
    assert!(env.takes_code("member", &new_app.recovery_codes[0]).await);
    let has_header = async |name| env.upstream_header(name).await.is_some();
    assert_eq!(join_all(["same", "replaced", "moved"].map(&has_header)).await, [true, false, false]);
}

#[tokio::test]
async fn a_backup_under_an_earlier_master_key_needs_only_that_key() {
    let mut env = TestEnv::start().await;
    let key = env.master_key();
    env.stop().await;
    env.under(&key, "master-key rotate --new-key-stdin", OTHER_KEY).await.json();
    env.run("backup before.db").await;
    env.under(OTHER_KEY, "master-key rotate --new-key-stdin", &key).await.json();

    let restore = async |given: &str| env.under(&key, "restore before.db --backup-key-stdin", given).await;
    assert_refused(&restore("abc").await, "64 hex digits");
    assert_refused(&restore(&"ef".repeat(32)).await, "is not the one");
    let report = restore(&format!(" {OTHER_KEY}\r\n")).await.json();
    assert_eq!((report.get("held_because"), report.get("leak")), (None, None));
    env.resume().await;
    assert_eq!(env.use_of(&env.key.secret).await, "allowed");
}

#[tokio::test]
async fn a_backup_that_is_copied_into_place_by_hand_is_held() {
    let database = Database::sqlite();
    let stock = revoked_since_backup(&database).await;
    let put_back = || std::fs::write(database.folder().join("valetkey.db"), read(&database, "before.db")).unwrap();
    put_back();
    assert_eq!(stock.outcome_in(database.options()).await, "no_access");
    cli(&database, "held --release").await.json();
    assert_eq!(stock.outcome_in(database.options()).await, "allowed");

    put_back();
    assert_held(&cli(&database, "restore before.db").await.json(), "itself put back");
}

#[tokio::test]
async fn so_is_the_file_that_a_restore_kept() {
    let database = Database::sqlite();
    let stock = Stock::put_in(&database).await;
    cli(&database, "backup before.db").await.json();
    let kept = text(&cli(&database, "restore before.db").await.json()["replaced"]);
    cli(&database, &format!("key revoke {}", stock.key_id)).await.json();
    std::fs::rename(kept, database.folder().join("valetkey.db")).unwrap();
    assert_eq!(stock.outcome_in(database.options()).await, "no_access");
}

/// What loading a dump does to every table.
const RELOAD: &str = "CREATE TEMP TABLE dumped AS SELECT * FROM _sqlx_migrations; TRUNCATE _sqlx_migrations;
                      INSERT INTO _sqlx_migrations SELECT * FROM dumped";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_node_under_which_a_dump_is_loaded_decides_nothing_until_it_is_held() {
    let database = Database::postgres().await;
    let stock = Stock::put_in(&database).await;
    let node = Node::start(database.options()).await;
    cli(&database, &format!("key revoke {}", stock.key_id)).await.json();
    assert_eq!(stock.outcome_at(&node.url).await, "revoked");
    database
        .execute(&format!("{RELOAD}; UPDATE credentials SET revoked_at = NULL; UPDATE changes SET tag = NULL"))
        .await;
    eventually("the node notices", async || node.get("/readyz").await.status == 503).await;
    send(stock.request(&node.url)).await.expect(503);
    cli(&database, "held").await.json();
    assert_eq!(stock.outcome_at(&node.url).await, "no_access");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_notices_rows_that_were_loaded_from_a_dump_and_is_not_misled_by_a_vacuum() {
    let database = Database::postgres().await;
    let stock = Stock::put_in(&database).await;
    cli(&database, "backup before.db").await.json();
    database.execute("VACUUM (FULL, FREEZE, ANALYZE)").await;
    assert_eq!(stock.outcome_in(database.options()).await, "allowed");
    let copy = database.as_template().await;
    assert_eq!(stock.outcome_in(copy.options()).await, "no_access");

    database.execute(RELOAD).await;
    assert_eq!(stock.outcome_in(database.options()).await, "no_access");
    cli(&database, "held --release").await.json();
    assert_eq!(stock.outcome_in(database.options()).await, "allowed");

    database.execute(RELOAD).await;
    assert_held(&cli(&database, "restore before.db").await.json(), "itself put back");
}

#[tokio::test]
async fn nothing_is_sent_during_a_hold() {
    let mut env = TestEnv::start().await;
    let url = crate::harness::serve(axum::Router::new().fallback(async || "taken")).await;
    env.run(&format!("webhook add ops --url {url}")).await;
    env.run("backup before.db").await;
    env.lose_database().await;
    env.run("restore before.db").await;
    env.resume().await;
    env.run(&format!("key revoke {}", env.key.id)).await;
    env.route_notices().await;
    env.send_notices().await;
    let attempts = async || env.database.number("SELECT MAX(attempts) FROM deliveries").await;
    assert_eq!(attempts().await, 0);
    env.run("held --release").await;
    eventually("it is sent", async || attempts().await == 1).await;
}
