//! Passkeys belong to the issuer's host.

use super::{NEW, second_step};
use crate::console::studio::{Studio, assert_says, is_signed_in, text, texts};
use crate::harness::{Process, Role, SecurityKey, Setup, TestApp, run};

async fn stderr_of(app: &TestApp, line: &str) -> String {
    let ran = run(app.database.command().current_dir(app.database.folder()).args(line.split(' ')), "").await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.stderr
}

#[tokio::test]
async fn an_issuer_that_is_an_ip_address_says_why_there_are_no_passkeys() {
    let app = TestApp::start_with(Setup { issuer: Some("https://192.0.2.1".into()), ..Setup::default() }).await;
    app.user("member", Role::Member).await;
    let browser = app.signed_in("member").await;
    for path in ["/account", NEW] {
        let page = browser.get(path).await;
        assert_says(&page, "need a host name");
        assert!(texts(&page, "[data-passkey], a[href^='/account/passkeys']").is_empty());
    }
}

#[tokio::test]
async fn a_new_host_warns_and_takes_nobodys_second_step_away() {
    let studio = Studio::open().await;
    let (app, mut key) = (&studio.app, SecurityKey::es256());
    let codes = text(&studio.browser.try_add_passkey(&mut key, "Key").await, "#recovery-codes");
    let admin = studio.other("admin", Role::Admin).await;
    admin.add_passkey().await;
    let localhost = app.issuer.replace("127.0.0.1", "localhost");
    assert_eq!(stderr_of(app, &format!("settings set issuer {localhost}")).await, "");

    app.database
        .execute("DELETE FROM recovery_codes WHERE user_id IN (SELECT id FROM users WHERE role = 'admin')")
        .await;
    let refusal = app.person_at(&admin).await.try_set("issuer", Some("https://keys.example")).await.unwrap_err();
    assert!(refusal.to_string().contains("lock you out"), "{refusal}");
    let warning = stderr_of(app, "settings set issuer https://keys.example").await;
    assert!(warning.contains("ends 2 passkeys") && warning.contains("1 person has neither"), "{warning}");

    let browser = app.browser();
    let page = second_step(&browser, "member").await;
    assert_says(&page, "no longer work here");
    browser.submit(&page.form("[name=code]").set("code", &codes[..11])).await.expect(303);
    assert_eq!(texts(&browser.get("/account").await, "#passkeys h3"), ["Key Ended"]);
    browser.add_passkey().await;
    assert_says(&app.browser().touch("/login", &mut key).await.expect(400), "has been removed");

    assert!(stderr_of(app, "settings reset issuer").await.contains("ends 1 passkey,"));
    let back = app.browser();
    back.touch("/login", &mut key).await.expect(303);
    assert!(is_signed_in(&back).await);
}

#[tokio::test]
async fn apply_and_serve_warn_too() {
    let Studio { app, browser, .. } = Studio::open().await;
    browser.add_passkey().await;
    let file = app.database.folder().join("moved.toml");
    std::fs::write(&file, "[settings]\nissuer = 'https://keys.example'").unwrap();
    let applied = app.cli(&["apply", "--dry-run", file.to_str().unwrap()]).await;
    assert!(applied["notes"].to_string().contains("ends 1 passkey,"), "{applied}");
    let said = Process::serve(&app.database, &["--issuer", "https://keys.example"]).await.kill().await;
    assert!(said.contains("ends 1 passkey,"), "{said}");
}
