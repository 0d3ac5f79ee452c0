//! What has ended since the backup stays ended.

use std::time::Duration;

use serde_json::json;

use super::env::{TestEnv, names};
use crate::harness::{DAY, Level, PASSWORD, Role, TestResource, outcome, parse_catalog, send};
use crate::service::operations::{dump, text};

#[tokio::test]
async fn revoked_rotated_and_refreshed_credentials_stay_so() {
    let mut env = TestEnv::start().await;
    let rotated = env.key(&env.member, &env.studio, Level::Read).await;
    let untouched = env.key(&env.member, &env.studio, Level::Read).await;
    let browser = env.signed_in("member").await;
    let (revoked, refreshed) =
        (env.grant(&browser, &env.studio, "read").await, env.grant(&browser, &env.studio, "read").await);
    env.set("refresh_reuse_window", "0").await;
    env.run("backup before.db").await;

    for id in [&env.key.id, &revoked.id] {
        env.revoke(id).await;
    }
    let successor = env.rotate_key(&rotated.id, Duration::ZERO).await;
    let tokens = env.refresh(&refreshed.client_id, &refreshed.refresh_token).await.expect(200).json();
    let form = [("client_id", &refreshed.client_id), ("token", &refreshed.access_token)];
    send(env.post("/revoke").form(&form)).await.expect(200);

    let report = env.alone("restore before.db").await;
    assert_eq!((&report["carried_over"]["revoked_credentials"], report.get("held_because")), (&json!(3), None));
    for token in [&env.key.secret, &rotated.secret, &revoked.access_token, &refreshed.access_token] {
        assert_eq!(env.use_of(token).await, "revoked");
    }
    for token in [&untouched.secret, &successor.secret, &text(&tokens["access_token"])] {
        assert_eq!(env.use_of(token).await, "allowed");
    }
    env.refresh(&revoked.client_id, &revoked.refresh_token).await.expect(400);
    env.refresh(&refreshed.client_id, &text(&tokens["refresh_token"])).await.expect(200);
    env.refresh(&refreshed.client_id, &refreshed.refresh_token).await.expect(400);
    assert_eq!(env.audit("key.revoked").await.len(), 2, "the audit log since the backup is kept");
}

#[tokio::test]
async fn rules_on_arguments_stay_and_a_standing_approval_stays_taken_back() {
    let mut env = TestEnv::start().await;
    env.edit_action("list_films", |action| action.approval = true).await;
    let call = async |env: &TestEnv, action: &str, arguments| {
        env.check(&env.studio, json!({ "token": env.key.secret, "action": action, "arguments": arguments })).await
    };
    let browser = env.signed_in("member").await;
    let page = browser.get(&text(&call(&env, "list_films", json!({})).await["approval"]["url"])).await;
    browser.submit(&page.form("#stop-asking").set("decision", "all_day")).await.expect(303);
    env.run("backup before.db").await;

    let page = browser.get(&format!("/credentials/{}", env.key.id)).await;
    browser.submit(&page.form("[action$=take-back]")).await.expect(303);
    let ruled = "[actions.list_media]\nlevel = 'read'\narguments.path.under = '/srv'
        [[actions.list_media.cases]]\nwhen.mode.one_of = 'purge'\ndisabled = true";
    env.edit_action("list_media", |action| *action = parse_catalog(ruled).actions["list_media"].clone()).await;
    env.run(&format!("key limit {} --only repo=site", env.key.id)).await;
    env.alone("restore before.db").await;
    for (action, arguments, expected) in [
        ("list_media", json!({ "repo": "site", "path": "/srv/a" }), "allowed"),
        ("list_media", json!({ "repo": "shop", "path": "/srv/a" }), "argument_not_allowed"),
        ("list_media", json!({ "repo": "site", "path": "/etc" }), "argument_not_allowed"),
        ("list_media", json!({ "repo": "site", "path": "/srv/a", "mode": "purge" }), "disabled_action"),
        ("list_films", json!({ "repo": "site" }), "approval_required"),
    ] {
        assert_eq!(outcome(&call(&env, action, arguments.clone()).await), expected, "{arguments}");
    }
}

#[tokio::test]
async fn what_was_spent_stays_spent_and_a_retry_is_not_charged_again() {
    let mut env = TestEnv::start().await;
    env.run(&format!("key limit {} --auto-approve 30", env.key.id)).await;
    let approval = text(&env.check(&env.studio, env.call(40)).await["approval"]["id"]);
    env.decide_approval(&approval, true).await;
    env.run("backup before.db").await;
    let retry = async |env: &TestEnv| {
        let request = env.check_request(&env.studio).header("idempotency-key", "once");
        text(&send(request.json(&env.call(20))).await.expect(200).json()["charge"]["id"])
    };
    assert_eq!(env.spend(40).await, "allowed");
    let charge = retry(&env).await;

    env.alone("restore before.db").await;
    assert_eq!(retry(&env).await, charge);
    assert_eq!(env.spent().await, 60);
    assert_eq!([env.spend(41).await, env.spend(40).await], ["over_budget", "approval_required"]);
}

#[tokio::test]
async fn people_stay_disabled_demoted_deleted_and_signed_out_with_their_new_passwords() {
    let mut env = TestEnv::start().await;
    let leaver = env.user("leaver", Role::Member).await;
    let leavers_key = env.key(&leaver, &env.studio, Level::Read).await;
    for name in ["admin", "former", "careful", "invited"] {
        env.user(name, Role::Admin).await;
    }
    let (browser, app) = (env.signed_in("admin").await, env.enrol("careful").await);
    let link = env.password_link("invited").await;
    let link = link.split_once("token=").unwrap().1.to_owned();
    env.run("backup before.db").await;

    for command in ["user disable member", "user delete leaver", "user role former member"] {
        env.run(command).await;
    }
    for name in ["admin", "invited"] {
        env.set_password(name, "a newer password").await;
    }
    assert!(env.takes_code("careful", &app.recovery_codes[0]).await);

    let report = env.alone("restore before.db").await;
    assert_eq!(names(&report["still_deleted"]), ["leaver"]);
    assert_eq!(env.use_of(&env.key.secret).await, "no_access");
    assert_eq!(env.use_of(&leavers_key.secret).await, "invalid_credential");
    assert_eq!(env.find_user("former").await.role, Role::Member);
    assert!(!env.is_signed_in(&browser).await && env.try_link_user(&link).await.is_err());
    assert!(!env.lets_in("admin", PASSWORD).await && env.lets_in("admin", "a newer password").await);
    assert!(!env.takes_code("careful", &app.recovery_codes[0]).await);
    assert!(env.takes_code("careful", &app.recovery_codes[1]).await);
}

#[tokio::test]
async fn what_was_narrowed_or_replaced_stays_so_in_every_table() {
    let mut env = TestEnv::start().await;
    env.resource("archive").await;
    env.run("client add nightly --resource studio --scope read").await;
    env.run("client add obsolete --public").await;
    env.add_provider("shop").await;
    env.run("backup before.db").await;

    let signing_key = env.signing_key_ids().await.remove(0);
    let secret = text(&env.run("resource rotate-secret studio --overlap 0").await["client_secret"]);
    for command in [
        "client rotate-secret nightly --overlap 0",
        "client delete obsolete",
        "resource pause archive",
        "resource set archive --rate 5 --default-access read",
        "user access member studio read",
        "provider set shop --join invited",
        "provider disable shop",
        "settings set registration off",
        "settings set key_lifetime 7d",
        &format!("key limit {} --max-price 3", env.key.id),
        &format!("signing-key withdraw {signing_key}"),
    ] {
        env.run(command).await;
    }
    env.edit_action("list_films", |action| action.disabled = true).await;
    env.stop().await;
    let before = dump(&env.database).await;

    env.run("restore before.db").await;
    for (table, rows) in dump(&env.database).await {
        // The restore adds to these, or encrypts their values anew.
        if !["audit", "changes", "change_counter", "instance", "signing_keys"].contains(&&*table) {
            assert_eq!(rows, before[&table], "{table}");
        }
    }
    env.resume().await;
    assert!(!env.signing_key_ids().await.contains(&signing_key));
    assert!(!env.accepts_secret(&env.studio).await);
    let studio = TestResource { secret, ..env.studio.clone() };
    assert_eq!(env.outcome(&studio, &env.key.secret, "list_films").await, "disabled_action");
    assert_eq!(outcome(&env.check(&studio, env.call(1)).await), "insufficient_scope");
}

#[tokio::test]
async fn a_revocation_outlasts_the_clean_up_of_its_row_and_its_record() {
    let mut env = TestEnv::start().await;
    env.set("audit_retention", "1d").await;
    env.run("backup before.db").await;
    env.revoke(&env.key.id).await;
    env.clock.advance(40 * DAY);
    env.user("later", Role::Service).await;
    env.sweep().await;
    assert_eq!(env.database.number("SELECT COUNT(*) FROM credentials").await, 0);
    assert!(env.audit("key.revoked").await.is_empty());

    assert_eq!(env.alone("restore before.db").await.get("held_because"), None);
    assert_eq!(env.use_of(&env.key.secret).await, "invalid_credential");
}

#[tokio::test]
async fn a_person_who_joined_since_and_was_disabled_cannot_join_anew() {
    let mut env = TestEnv::start().await;
    env.add_provider("shop").await;
    env.run("backup before.db").await;
    for name in ["barred", "welcome"] {
        assert!(env.comes_through("shop", name).await);
    }
    env.run("user disable barred").await;

    assert_eq!(names(&env.alone("restore before.db").await["dropped"]), ["welcome"]);
    assert!(!env.comes_through("shop", "barred").await && env.comes_through("shop", "welcome").await);
}

#[tokio::test]
async fn a_first_catalog_that_came_after_the_backup_opens_nothing() {
    let mut env = TestEnv::start().await;
    env.run("resource add plain --uri https://plain.example/mcp").await;
    env.run("backup before.db").await;
    std::fs::write(env.file("catalog.toml"), "[actions.drop_table]\nlevel = 'read'").unwrap();
    env.run("catalog set plain catalog.toml --yes").await;
    env.alone("restore before.db").await;

    assert_eq!(env.catalog("plain").await.actions["drop_table"].level, Level::Create);
}
