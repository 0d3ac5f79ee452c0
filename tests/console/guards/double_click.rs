//! A form that is sent twice, by a browser without scripts.

use futures_util::future::join_all;

use super::audit_size;
use crate::console::studio::{Studio, assert_says, is_signed_in, leads_to, text};
use crate::console::two_step::enrol;
use crate::harness::{Browser, Form, Level, PASSWORD, REFUSAL_WINDOW, REPEAT_WINDOW, Reply, Role, eventually, send};

/// The first answer never reaches the browser. Both must be the same, and the second is returned.
async fn double_click(browser: &Browser, form: &Form) -> Reply {
    let request = browser.request(form);
    let first = send(with_cookies(browser, &request)).await;
    let second = browser.send(request).await;
    let seen = |reply: &Reply| (reply.status, reply.headers.get("location").cloned(), reply.body.clone());
    assert_eq!(seen(&second), seen(&first));
    second
}

fn with_cookies(browser: &Browser, request: &reqwest::RequestBuilder) -> reqwest::RequestBuilder {
    let cookies: Vec<_> = browser.cookies().iter().map(|(name, value)| format!("{name}={value}")).collect();
    request.try_clone().unwrap().header("cookie", cookies.join("; "))
}

#[tokio::test]
async fn clicks_that_reach_two_nodes_at_once_make_one_key_and_all_show_it() {
    let studio = Studio::open().await;
    let (browser, other_node) = (&studio.browser, studio.app.second_node().await);
    let form = browser.get("/keys/new").await.form("[name=level]");
    let nodes = [&studio.app, &other_node, &studio.app, &other_node];
    let pages = join_all(nodes.map(|node| browser.send(node.post("/keys/new").form(&form.fields)))).await;
    let key = text(&pages[0], "#key");
    assert!(pages.iter().all(|page| text(page, "#key") == key));
    assert_eq!(studio.app.audit("key.created").await.len(), 1);
    assert_eq!(studio.outcome(&key, "list_media").await, "allowed");
}

#[tokio::test]
async fn a_new_key_is_shown_again_only_briefly_and_only_to_its_session() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    let request = browser.request(&browser.get("/keys/new").await.form("[name=level]"));
    let key = text(&send(with_cookies(browser, &request)).await, "#key");
    let (kept, hex) = match app.database.postgres_url() {
        Some(_) => ("SELECT COUNT(*) FROM used_assertions WHERE UPPER(encode(answer, 'hex'))", hex::encode_upper(&key)),
        None => ("SELECT COUNT(*) FROM used_assertions WHERE hex(answer)", hex::encode_upper(&key)),
    };
    assert_ne!(app.database.number(&format!("{kept} <> ''")).await, 0);
    assert_eq!(app.database.number(&format!("{kept} LIKE '%{hex}%'")).await, 0);
    send(with_cookies(&app.signed_in("member").await, &request)).await.expect(403);
    app.clock.advance(REPEAT_WINDOW);
    assert_says(&send(with_cookies(browser, &request)).await.expect(409), "has been sent before");

    let request = browser.request(&browser.get("/keys/new").await.form("[name=level]"));
    send(with_cookies(browser, &request)).await.expect(200);
    browser.submit(&browser.get("/keys").await.form("[action='/logout']")).await.expect(303);
    assert_eq!(leads_to(&browser.send(request).await), "/login");
}

#[tokio::test]
async fn a_form_is_carried_out_to_its_end_when_the_browser_hangs_up() {
    let studio = Studio::open().await;
    let (app, browser, key) = (&studio.app, &studio.browser, studio.key(Level::Read).await);
    let form = browser.get(&format!("/credentials/{}", key.id)).await.form("[name=overlap]");
    let request = browser.request(&form);
    // Once committed, a rotation waits for every node before it answers.
    let first = tokio::spawn(with_cookies(browser, &request).send());
    eventually("the rotation", async || !app.audit("key.rotated").await.is_empty()).await;
    first.abort();
    let successor = text(&browser.send(request).await.expect(200), "#key");
    assert_eq!(studio.outcome(&successor, "list_media").await, "allowed");
}

#[tokio::test]
async fn forms_that_end_their_own_session_or_code_still_succeed() {
    let Studio { app, browser, .. } = Studio::open().await;
    let form = browser.get("/account/password").await.form("main form");
    let changed = double_click(&browser, &form.set("current_password", PASSWORD).set("password", PASSWORD)).await;
    assert_says(&browser.follow(changed).await, "Your password is changed");

    let (_, codes) = enrol(&app, &browser).await;
    let signed_out = double_click(&browser, &browser.get("/keys").await.form("[action='/logout']")).await;
    assert_says(&browser.follow(signed_out).await, "You are signed out");

    let form = browser.follow(browser.sign_in("member", PASSWORD).await).await.form("[name=code]");
    // Five wrong codes are allowed in a minute, so these must count once each.
    for _ in 0..4 {
        double_click(&browser, &form.clone().set("code", "000000")).await.expect(400);
    }
    double_click(&browser, &form.set("code", &codes[0])).await.expect(303);
    assert!(is_signed_in(&browser).await);
    assert_eq!(app.audit("user.recovery_code_used").await.len(), 1);
}

#[tokio::test]
async fn the_same_form_from_a_later_page_is_carried_out_again() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let (page, before) = (format!("/admin/users/{}", studio.member.id), audit_size(app).await);
    for _ in ["disable", "enable", "disable"] {
        let form = admin.get(&page).await.form("form.actions");
        admin.send(app.post(form.action.path()).form(&form.fields)).await.expect(303);
    }
    assert_eq!(audit_size(app).await, before + 3);
}

#[tokio::test]
async fn a_second_click_on_allow_does_not_hand_out_a_code_that_was_used() {
    let studio = Studio::open().await;
    let (app, browser, client) = (&studio.app, &studio.browser, studio.app.public_client().await);
    let form = browser.get(&app.authorize_path(&client, &[])).await.form("[name=decision]");
    let request = browser.request(&form.set("decision", "allow"));
    let code = &send(with_cookies(browser, &request)).await.redirect_params()["code"];
    app.redeem(&client, code).await.expect(200);
    assert_says(&browser.follow(browser.send(request).await).await, "Test client is connected");
}

#[tokio::test]
async fn a_refused_form_works_when_it_is_sent_again_after_the_cause_is_mended() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    let request = browser.request(&browser.get("/keys/new").await.form("[name=level]").set("expires", "60d"));
    app.set("key_lifetime", "1d").await;
    app.set("key_max_lifetime", "1d").await;
    send(with_cookies(browser, &request)).await.expect(400);
    app.set("key_max_lifetime", "365d").await;
    app.clock.advance(REFUSAL_WINDOW);
    send(with_cookies(browser, &request)).await.expect(200);
}
