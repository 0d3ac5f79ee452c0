//! Adding, naming and removing passkeys, and what happens when they are lost.

mod approvals;
mod issuer;
mod sign_in;

use crate::console::studio::{Studio, assert_mistake, assert_says, is_signed_in, leads_to, text, texts};
use crate::console::two_step::enrol;
use crate::harness::{
    Browser, CHALLENGE_LIFETIME, FRESH_FOR, MAX_PASSKEYS, PASSWORD, Reply, Role, SecurityKey, TestApp,
};

const NEW: &str = "/account/passkeys/new";

/// The pages of a person's passkeys, oldest first.
async fn passkey_pages(app: &TestApp, user: &str) -> Vec<String> {
    app.passkey_ids(user).await.iter().map(|id| format!("/account/passkeys/{id}")).collect()
}

async fn second_step(browser: &Browser, name: &str) -> Reply {
    let reply = browser.sign_in(name, PASSWORD).await;
    assert_eq!(leads_to(&reply), "/two-step");
    browser.follow(reply).await
}

/// Presses the button of a question, with no passkey.
async fn press(browser: &Browser, path: &str) -> Reply {
    browser.submit(&browser.get(path).await.form("[name=confirming]").without("passkey_challenge")).await
}

#[tokio::test]
async fn a_passkey_is_added_named_listed_and_removed() {
    let Studio { app, browser, .. } = Studio::open().await;
    let (other, mut key) = (app.signed_in("member").await, SecurityKey::es256());
    assert_mistake(&browser.try_add_passkey(&mut key, " ").await, "name", "must not be empty");
    assert_mistake(&browser.try_add_passkey(&mut key, &"n".repeat(61)).await, "name", "at most 60");
    let shown = browser.try_add_passkey(&mut key, " <b>Phone</b> ").await.expect(200);
    assert_eq!(text(&shown, "#recovery-codes").split(' ').count(), 10);
    assert!(!is_signed_in(&other).await, "it gave no second step");
    assert_eq!(texts(&browser.get("/account").await, "#passkeys h3"), ["<b>Phone</b>"]);

    let page = passkey_pages(&app, "member").await.remove(0);
    browser.submit(&browser.get(&page).await.form("[name=name]").set("name", "Telefon")).await.expect(303);
    assert_eq!(texts(&browser.get("/account").await, "#passkeys h3"), ["Telefon"]);

    other.touch("/login", &mut key).await.expect(303);
    assert_says(&browser.get(&format!("{page}/remove")).await, "your only second step");
    press(&browser, &format!("{page}/remove")).await.expect(303);
    assert!(!is_signed_in(&other).await && is_signed_in(&browser).await);
    assert_eq!(app.database.number("SELECT COUNT(*) FROM recovery_codes").await, 0);
    assert!(is_signed_in(&app.signed_in("member").await).await);
    for event in ["user.passkey_added", "user.passkey_renamed", "user.passkey_removed"] {
        assert_eq!(app.audit(event).await.len(), 1, "{event}");
    }
}

#[tokio::test]
async fn a_removed_passkey_opens_nothing_and_nobody_touches_anothers() {
    let studio = Studio::open().await;
    let (app, browser, other) = (&studio.app, &studio.browser, studio.other("other", Role::Admin).await);
    let (mut lost, mut kept) = (browser.add_passkey().await, browser.add_passkey().await);
    let page = passkey_pages(app, "member").await.remove(0);
    let form = browser.get(&page).await.form("[name=name]");
    let mut form = form.set("csrf", other.get("/account").await.form("form").value("csrf").unwrap());
    for path in [page.clone(), format!("{page}/remove")] {
        form.action.set_path(&path);
        other.get(&path).await.expect(404);
        other.submit(&form).await.expect(404);
    }
    assert_says(&other.try_add_passkey(&mut lost.impostor(), "Mine").await.expect(409), "added already");

    press(browser, &format!("{page}/remove")).await.expect(303);
    assert_says(&app.browser().touch("/login", &mut lost).await.expect(400), "has been removed");
    app.browser().touch("/login", &mut kept).await.expect(303);
    assert_eq!(app.recovery_codes_left("member").await, Some(10));
    app.delete_user("member").await;
    for table in ["passkeys", "recovery_codes"] {
        assert_eq!(app.database.number(&format!("SELECT COUNT(*) FROM {table}")).await, 0);
    }
}

#[tokio::test]
async fn changing_passkeys_needs_a_fresh_sign_in_and_stops_at_the_maximum() {
    let Studio { app, browser, .. } = Studio::open().await;
    for _ in 1..MAX_PASSKEYS {
        browser.add_passkey().await;
    }
    let (page, mut last) = (browser.get(NEW).await, browser.add_passkey().await);
    let late = SecurityKey::es256().answer(&page).set("name", "One more");
    assert_says(&browser.submit(&late).await.expect(403), "at most 10 passkeys");

    let page = passkey_pages(&app, "member").await.remove(0);
    app.clock.advance(FRESH_FOR);
    for path in [NEW, &page, &format!("{page}/remove")] {
        assert_eq!(leads_to(&browser.get(path).await), "/login");
    }
    assert_eq!(leads_to(&browser.submit(&late).await), "/login");
    browser.touch("/login", &mut last).await.expect(303);
    browser.get(&page).await.expect(200);
}

#[tokio::test]
async fn a_passkey_that_was_begun_in_time_is_kept_and_a_late_one_keeps_its_name() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.clock.advance(FRESH_FOR / 2);
    let (first, second) = (browser.get(NEW).await, browser.get(NEW).await);
    app.clock.advance(FRESH_FOR / 2);
    browser.submit(&SecurityKey::es256().answer(&first).set("name", "Phone")).await.expect(200);

    app.clock.advance(CHALLENGE_LIFETIME - FRESH_FOR / 2);
    let detour = browser.submit(&SecurityKey::es256().answer(&second).set("name", "Spare key")).await;
    assert_eq!((leads_to(&detour), app.passkey_ids("member").await.len()), ("/login", 1));
    assert!(detour.redirect_params()["next"].ends_with("name=Spare+key"));
}

#[tokio::test]
async fn a_new_passkey_must_verify_its_user_and_answer_this_browsers_challenge() {
    let Studio { app, browser, .. } = Studio::open().await;
    let mut key = SecurityKey::es256();
    key.verifies = false;
    assert_says(&browser.try_add_passkey(&mut key, "Key").await.expect(400), "must check that it is you");
    key.verifies = true;
    let (other, form) = (app.signed_in("member").await, key.answer(&browser.get(NEW).await).set("name", "Key"));
    let csrf = other.get(NEW).await.form("form").value("csrf").unwrap().to_owned();
    assert_says(&other.submit(&form.clone().set("csrf", &csrf)).await.expect(400), "has expired or been used");
    for (answer, cause) in [("", "needs JavaScript"), ("{}", "not that of a passkey"), ("\0[", "not that of a passkey")]
    {
        assert_says(&browser.submit(&form.clone().set("passkey_answer", answer)).await.expect(400), cause);
    }

    let page = browser.get(NEW).await;
    browser.submit(&key.answer(&page).set("name", "Key")).await.expect(200);
    browser.submit(&SecurityKey::es256().answer(&page).set("name", "Second")).await.expect(400);
    assert_eq!(app.passkey_ids("member").await.len(), 1);
}

#[tokio::test]
async fn recovery_codes_come_with_the_first_factor_and_go_with_the_last() {
    let Studio { app, browser, .. } = Studio::open().await;
    let (_, codes) = enrol(&app, &browser).await;
    browser.try_add_passkey(&mut SecurityKey::es256(), "Key").await.expect(303);
    browser.submit(&browser.get("/account/two-step").await.form("[action$=off]")).await.expect(303);

    let lost = app.browser();
    let form = second_step(&lost, "member").await.form("[name=code]");
    assert_mistake(&lost.submit(&form.clone().set("code", "123456")).await, "code", "wrong");
    lost.submit(&form.set("code", &codes[0].to_uppercase())).await.expect(303);
    assert!(is_signed_in(&lost).await);
    assert_says(&lost.get("/account/two-step").await, "You have 9 left");
    assert_says(&lost.get("/account/two-step?app=new").await, "Scan this");
    app.reset_totp("member").await;
    assert_eq!(app.recovery_codes_left("member").await, Some(9));
}

#[tokio::test]
async fn an_admin_or_the_operator_resets_lost_passkeys_and_the_person_is_told() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    app.command(&format!("mail set --from keys@corp.example --url smtp://{}", silent.local_addr().unwrap())).await;
    app.database.execute("UPDATE users SET email = 'member@corp.example' WHERE name = 'member'").await;
    let page = format!("/admin/users/{}", studio.member.id);
    for in_console in [true, false] {
        let browser = app.signed_in("member").await;
        browser.add_passkey().await;
        assert_eq!(text(&admin.get(&page).await, "#passkeys"), "Security key");
        match in_console {
            true => drop(press(&admin, &format!("{page}/reset-passkeys")).await.expect(303)),
            false => drop(app.command("user reset-passkeys member").await),
        }
        assert!(!is_signed_in(&browser).await && is_signed_in(&app.signed_in("member").await).await);
    }
    assert_eq!(app.audit("user.passkeys_reset").await.len(), 2);
    let mails = "SELECT COUNT(*) FROM deliveries WHERE kind IN ('passkey_added', 'passkeys_reset')";
    assert_eq!(app.database.number(mails).await, 4);
}
