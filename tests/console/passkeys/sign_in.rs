//! A passkey alone, as the second step, and as a fresh sign-in.

use super::{NEW, second_step};
use crate::console::studio::{Studio, assert_says, is_signed_in, leads_to, texts};
use crate::harness::{CHALLENGE_LIFETIME, FRESH_FOR, Role, SecurityKey, TestApp};

#[tokio::test]
async fn a_passkey_signs_in_alone_or_after_the_password() {
    let Studio { app, browser, .. } = Studio::open().await;
    assert!(texts(&app.browser().get("/login").await, "[data-passkey]").is_empty(), "nobody has one yet");
    for mut key in [SecurityKey::es256(), SecurityKey::rs256()] {
        browser.try_add_passkey(&mut key, "Key").await;
        let alone = app.browser();
        assert_eq!(leads_to(&alone.touch("/login?next=/approvals", &mut key).await), "/approvals");
        assert_eq!(app.person_at(&alone).await.methods(), ["pop", "mfa"]);

        let careful = app.browser();
        let form = key.answer(&second_step(&careful, "member").await);
        assert!(!is_signed_in(&careful).await);
        careful.submit(&form).await.expect(303);
        assert_eq!(app.person_at(&careful).await.methods(), ["pwd", "pop", "mfa"]);
    }
    assert!(app.audit("user.signed_in").await[0]["detail"]["passkey_id"].is_string());
}

#[tokio::test]
async fn a_passkey_that_names_no_user_is_only_a_second_step_and_one_that_has_moved_says_so() {
    let Studio { app, browser, .. } = Studio::open().await;
    let (mut key, other) = (browser.add_passkey().await, app.browser());
    key.user_handle = serde_json::Value::Null;
    other.touch("/login", &mut key).await.expect(400);
    other.submit(&key.answer(&second_step(&other, "member").await)).await.expect(303);
    key.is_backup_eligible = true;
    assert_says(&other.touch("/login?next=/keys", &mut key).await.expect(400), "ask an admin to reset your passkeys");
}

#[tokio::test]
async fn a_kept_form_is_not_sent_to_another_address_for_a_passkey() {
    let studio = Studio::open().await;
    studio.browser.add_passkey().await;
    for (next, links) in [("/keys", 1), ("/resume%3Fform%3D1", 0)] {
        let page = studio.browser.get(&format!("/login?next={next}")).await;
        assert_eq!(texts(&page, "[data-passkey-note=elsewhere] a").len(), links);
    }
}

#[tokio::test]
async fn a_passkey_satisfies_require_totp() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.set("require_totp", "on").await;
    assert_says(&browser.open("/keys").await, "Use a passkey instead");
    let page = browser.get(&format!("{NEW}?next=/keys")).await;
    let codes = browser.submit(&SecurityKey::es256().answer(&page).set("name", "Key")).await.expect(200);
    assert_eq!(texts(&codes, "a[href='/keys']"), ["I have saved them"]);
    assert!(is_signed_in(&browser).await);
}

#[tokio::test]
async fn a_challenge_works_once_on_any_node_and_not_late() {
    let Studio { app, browser, .. } = Studio::open().await;
    // Without a counter, only the challenge tells a replay.
    let mut key = SecurityKey::es256();
    key.counter = None;
    browser.try_add_passkey(&mut key, "Phone").await.expect(200);
    let (second_node, visitor) = (app.second_node().await, app.browser());
    let form = key.answer(&visitor.get("/login").await);
    let cookies: Vec<_> = visitor.cookies().iter().map(|(name, value)| format!("{name}={value}")).collect();
    let send_at = async |node: &TestApp| {
        let browser = node.browser();
        browser.send(browser.request(&form).header("cookie", cookies.join("; "))).await.status
    };
    let mut statuses = <[u16; 2]>::from(tokio::join!(send_at(&app), send_at(&second_node)));
    statuses.sort_unstable();
    assert_eq!(statuses, [303, 400]);

    let form = key.answer(&visitor.get("/login").await);
    app.clock.advance(CHALLENGE_LIFETIME);
    assert_says(&visitor.submit(&form).await.expect(400), "has expired");
    visitor.touch("/login", &mut key).await.expect(303);
}

#[tokio::test]
async fn a_challenge_is_bound_to_its_browser_and_its_purpose() {
    let Studio { app, browser, .. } = Studio::open().await;
    let (mut key, visitor, thief) = (browser.add_passkey().await, app.browser(), app.browser());
    let form = key.answer(&visitor.get("/login").await);
    let own = thief.get("/login").await.form("[data-passkey]");
    thief.submit(&form.clone().set("csrf", own.value("csrf").unwrap())).await.expect(400);

    let mut second = key.answer(&second_step(&visitor, "member").await);
    second.action.set_path("/login");
    visitor.submit(&second).await.expect(400);
    assert!(!is_signed_in(&thief).await && !is_signed_in(&visitor).await);
    visitor.submit(&form).await.expect(303);
}

#[tokio::test]
async fn a_wrong_signature_origin_or_owner_and_an_unverified_user_are_refused() {
    let studio = Studio::open().await;
    let (app, visitor) = (&studio.app, studio.app.browser());
    let mut key = studio.browser.add_passkey().await;
    assert_says(&visitor.touch("/login", &mut key.impostor()).await.expect(400), "not accepted");
    key.origin = Some("http://localhost:1".into());
    assert_says(&visitor.touch("/login", &mut key).await.expect(400), "another address");
    (key.origin, key.verifies) = (None, false);
    assert_says(&visitor.touch("/login", &mut key).await.expect(400), "must check that it is you");

    let mut others = studio.other("other", Role::Member).await.add_passkey().await;
    let form = others.answer(&second_step(&visitor, "member").await);
    assert_says(&visitor.submit(&form).await.expect(400), "another account");
    assert!(!is_signed_in(&visitor).await);
    app.clock.advance(FRESH_FOR);
    assert_says(&studio.browser.touch("/login", &mut others).await.expect(400), "another account");
    assert_eq!(leads_to(&studio.browser.get(NEW).await), "/login");
}

#[tokio::test]
async fn a_counter_that_goes_back_is_refused_and_recorded() {
    let Studio { app, browser, .. } = Studio::open().await;
    let mut key = browser.add_passkey().await;
    key.counter = Some(10);
    app.browser().touch("/login", &mut key).await.expect(303);
    key.counter = Some(10);
    let copy = app.browser();
    let form = key.answer(&copy.get("/login").await);
    assert_says(&copy.submit(&form).await.expect(403), "may have been copied");
    copy.submit(&form).await.expect(400);
    assert_eq!(app.audit("user.passkey_refused").await.len(), 1);
}

#[tokio::test]
async fn a_passkey_is_no_way_round_disabling_a_hold_or_a_reset_password() {
    let Studio { app, browser, .. } = Studio::open().await;
    let mut key = browser.add_passkey().await;
    app.disable_user("member").await;
    assert_says(&app.browser().touch("/login", &mut key).await.expect(403), "disabled");
    app.database.execute("UPDATE users SET disabled = FALSE, held = TRUE").await;
    assert_says(&app.browser().touch("/login", &mut key).await.expect(403), "on hold");
    app.database.execute("UPDATE users SET held = FALSE").await;

    let (visitor, page) = (app.browser(), "/login");
    let form = key.answer(&visitor.get(page).await);
    app.set("passwords", "off").await;
    assert_says(&visitor.submit(&form).await.expect(403), "only its second step");
    assert!(texts(&visitor.get(page).await, "[data-passkey]").is_empty());
    app.set("passwords", "on").await;
    app.password_link("member").await;
    assert_says(&visitor.touch(page, &mut key).await.expect(403), "only its second step");
}

#[tokio::test]
async fn strangers_leave_no_challenge_behind_and_are_slowed_down() {
    let Studio { app, browser, .. } = Studio::open().await;
    let (key, stranger) = (browser.add_passkey().await, app.browser());
    // The answers that are kept for a double click go within seconds.
    let rows = async || app.database.number("SELECT COUNT(*) FROM used_assertions WHERE answer IS NULL").await;
    let before = rows().await;
    for _ in 0..60 {
        stranger.touch("/login", &mut SecurityKey::es256()).await.expect(400);
    }
    stranger.touch("/login", &mut key.impostor()).await.expect(429);
    assert_eq!(rows().await, before);
}
