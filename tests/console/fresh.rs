//! What needs a fresh sign-in, and that what was typed survives one.

use std::sync::Arc;
use std::time::Duration;

use crate::console::studio::{Studio, assert_says, leads_to, text, texts};
use crate::harness::{Browser, DAY, Form, HOUR, Level, Limits, Location, PASSWORD, Reply, Role};

const STALE: Duration = Duration::from_secs(10 * 60);

/// Signs in where `detour` leads, and returns the page after that.
async fn sign_in_at(browser: &Browser, detour: Reply, name: &str) -> Reply {
    assert_eq!(leads_to(&detour), "/login");
    let form = browser.follow(detour).await.form("[name=password]");
    browser.follow(browser.submit(&form.set("username", name).set("password", PASSWORD)).await).await
}

async fn go_on(browser: &Browser, detour: Reply, name: &str) -> Reply {
    browser.submit(&sign_in_at(browser, detour, name).await.form("#resume")).await
}

async fn key_form(browser: &Browser, level: &str) -> Form {
    browser.get("/keys/new").await.form("[name=level]").set("name", "Nightly <b>").set("level", level).set("rate", "7")
}

#[tokio::test]
async fn a_create_key_needs_a_fresh_sign_in_and_a_read_key_does_not() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    app.clock.advance(STALE);
    browser.submit(&key_form(browser, "read").await).await.expect(200);
    let detour = browser.submit(&key_form(browser, "create").await).await;
    let question = sign_in_at(browser, detour, "member").await;
    assert_eq!(app.audit("key.created").await.len(), 1, "signing in carried the form out");
    assert_says(&question, "Create the key?");
    assert_says(&question, "Nightly <b>");

    let resume = question.form("#resume");
    let key = text(&browser.submit(&resume).await.expect(200), "#key");
    assert_ne!(studio.outcome(&key, "draw_image").await, "insufficient_scope");
    assert_eq!(app.database.number("SELECT COUNT(*) FROM credentials WHERE limits LIKE '%\"rate\":7%'").await, 2);
    assert_says(&browser.submit(&resume).await.expect(404), "has been sent");
}

#[tokio::test]
async fn rotating_a_create_key_needs_a_fresh_sign_in() {
    let studio = Studio::open().await;
    let (browser, read, create) = (&studio.browser, studio.key(Level::Read).await, studio.key(Level::Create).await);
    studio.app.clock.advance(STALE);
    let rotate =
        async |id: &str| browser.submit(&browser.get(&format!("/credentials/{id}")).await.form("[name=overlap]")).await;
    rotate(&read.id).await.expect(200);
    let detour = rotate(&create.id).await;
    assert_eq!(studio.app.audit("key.rotated").await.len(), 1);
    assert!(text(&go_on(browser, detour, "member").await, "#key").starts_with("vk_key_"));
}

#[tokio::test]
async fn changing_an_upstream_needs_a_fresh_sign_in_and_its_secret_is_kept_out_of_sight() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    app.resource_at("notes", Location::Upstream("http://127.0.0.1:9/mcp"), None).await;
    app.clock.advance(STALE);
    let settings = async || admin.get("/admin/resources/notes/settings").await.form("[name=upstream]");
    assert_ne!(leads_to(&admin.submit(&settings().await.set("rate", "5")).await), "/login");
    let with_header = settings().await.set("upstream_header", "Authorization: Bearer hunter2");
    assert_eq!(leads_to(&admin.submit(&with_header).await), "/login");

    let detour = admin.submit(&with_header.set("upstream", "http://127.0.0.1:7/mcp?key=hunter3")).await;
    assert_eq!(app.upstream_url("notes").await, "http://127.0.0.1:9/mcp");
    let question = sign_in_at(&admin, detour, "admin").await;
    assert_says(&question, "127.0.0.1:7");
    assert!(!question.body.contains("hunter"));
    let stored = if app.database.postgres_url().is_some() { "UPPER(encode(answer, 'hex'))" } else { "hex(answer)" };
    let clear = format!("SELECT COUNT(*) FROM used_assertions WHERE {stored} LIKE '%{}%'", hex::encode_upper("hunter"));
    assert_eq!(app.database.number(&clear).await, 0);
    admin.submit(&question.form("#resume")).await.expect(303);
    assert!(app.upstream_url("notes").await.starts_with("http://127.0.0.1:7/mcp"));
    assert!(app.upstream_header("notes").await.unwrap().contains("hunter2"));
}

#[tokio::test]
async fn a_new_role_waits_for_the_sign_in() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let form = admin.get(&format!("/admin/users/{}", studio.member.id)).await.form("[name=role]").set("role", "admin");
    app.clock.advance(STALE);
    let detour = admin.submit(&form).await;
    assert_eq!(app.find_user("member").await.role, Role::Member);
    go_on(&admin, detour, "admin").await.expect(303);
    assert_eq!(app.find_user("member").await.role, Role::Admin);
}

#[tokio::test]
async fn a_form_survives_an_expired_session_also_after_a_sign_in_in_another_tab() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    let (first, second) = (key_form(browser, "read").await, key_form(browser, "create").await);
    app.clock.advance(8 * DAY);
    go_on(browser, browser.submit(&first).await, "member").await.expect(200);

    let question = browser.follow(browser.submit(&second).await).await;
    assert_eq!(app.audit("key.created").await.len(), 1, "an old session's token was enough");
    browser.submit(&question.form("#resume")).await.expect(200);
    assert_eq!(app.audit("key.created").await.len(), 2);
}

#[tokio::test]
async fn an_uploaded_file_survives_an_expired_session() {
    let studio = Studio::open().await;
    let admin = studio.other("admin", Role::Admin).await;
    let form = admin.get("/admin/settings/logo").await.form("[name=logo]");
    studio.app.clock.advance(8 * DAY);
    let detour = admin.upload(&form, "logo", b"\x89PNG\r\n\xff").await;
    go_on(&admin, detour, "admin").await.expect(303);
    assert_eq!(studio.app.get("/assets/logo").send().await.unwrap().bytes().await.unwrap(), &b"\x89PNG\r\n\xff"[..]);
}

#[tokio::test]
async fn consent_comes_back_with_its_choices_and_is_not_given() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.clock.advance(7 * DAY - Duration::from_secs(60));
    let form = browser.get(&app.authorize_path(&app.public_client().await, &[])).await.form("[name=decision]");
    app.clock.advance(Duration::from_secs(60));
    let detour = browser.submit(&form.set("rate", "7").set("decision", "allow")).await;
    let form = go_on(&browser, detour, "member").await.expect(200).form("[name=decision]");
    assert_eq!(form.value("rate"), Some("7"));
    assert!(browser.submit(&form.set("decision", "allow")).await.redirect_params().contains_key("code"));
}

#[tokio::test]
async fn a_kept_form_is_only_for_its_sender_its_browser_its_address_and_an_hour() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    app.user("other", Role::Member).await;
    app.clock.advance(STALE);
    let detour = browser.submit(&key_form(browser, "create").await).await;
    let address = detour.redirect_params()["next"].clone();
    sign_in_at(browser, detour.clone(), "other").await.expect(404);
    app.signed_in("member").await.get(&address).await.expect(404);

    let resume = sign_in_at(browser, detour, "member").await.expect(200).form("#resume");
    let elsewhere = Form { action: resume.action.join("/account/email").unwrap(), ..resume.clone() };
    assert_says(&browser.submit(&elsewhere).await.expect(403), "another page");
    browser.submit(&resume.clone().without("csrf")).await.expect(403);
    app.clock.advance(HOUR);
    browser.get(&address).await.expect(404);
    assert!(app.audit("key.created").await.is_empty());
}

#[tokio::test]
async fn a_discarded_form_is_gone() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.clock.advance(STALE);
    let question = sign_in_at(&browser, browser.submit(&key_form(&browser, "create").await).await, "member").await;
    assert_eq!(leads_to(&browser.submit(&question.form("#discard")).await), "/keys/new");
    browser.submit(&question.form("#resume")).await.expect(404);
}

#[tokio::test]
async fn a_form_that_we_did_not_make_for_this_browser_is_not_kept() {
    let Studio { app, browser, member, .. } = Studio::open().await;
    let (form, stranger) = (key_form(&browser, "create").await, app.browser());
    stranger.get("/login").await;
    let forged = form.clone().set("csrf", &format!("00_{}__{}__0", member.id, "0".repeat(64)));
    for form in [form, forged] {
        let detour = stranger.submit(&form).await;
        assert_eq!(detour.redirect_params()["next"], "/keys/new");
        assert_says(&stranger.follow(detour).await, "was not saved");
    }
}

#[tokio::test]
async fn the_question_names_its_subject_and_no_field_can_be_hidden_from_it() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let role = admin.get(&format!("/admin/users/{}", studio.member.id)).await.form("[name=role]");
    let server = admin.get("/admin/new-resource").await.form("[name=address]").set("name", "notes");
    let server = server.set("address", "http://127.0.0.1:7/mcp").set("upstream", "https://good.example");
    app.clock.advance(STALE);
    let detours =
        [admin.submit(&role.set("role", "admin").set("was_role", "admin")).await, admin.submit(&server).await];
    let [role, server] = detours.clone().map(|detour| detour.redirect_params()["next"].clone());
    let [first, _] = detours;
    sign_in_at(&admin, first, "admin").await;
    assert_eq!(texts(&admin.get(&role).await, "dd"), ["member", "admin"]);
    assert_says(&admin.get(&server).await, "127.0.0.1:7");
}

#[tokio::test]
async fn a_deletion_is_asked_about_again_and_a_configuration_is_shown_again() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let deletion = admin.get("/admin/resources/studio/delete").await.form("[name=confirm]").set("confirm", "studio");
    let form = admin.get("/admin/configuration").await.form("[name=text]");
    let apply = admin.submit(&form.set("text", "[settings]\nkey_lifetime = \"7d\"")).await.form("[name=seen]");
    app.clock.advance(8 * DAY);
    assert_eq!(admin.submit(&deletion).await.redirect_params()["next"], "/admin/resources/studio/delete");
    assert_says(&go_on(&admin, admin.submit(&apply).await, "admin").await, "key_lifetime");
    assert_eq!(app.settings().await.key_lifetime, 90 * DAY);
}

#[tokio::test]
async fn loosening_a_limit_of_a_create_key_needs_a_fresh_sign_in_and_tightening_does_not() {
    let studio = Studio::open().await;
    let (browser, key) = (&studio.browser, studio.key(Level::Create).await);
    studio.app.clock.advance(STALE);
    let limit = async |field: &str, value: &str| {
        let form = browser.get(&format!("/credentials/{}", key.id)).await.form("[name=budget]");
        leads_to(&browser.submit(&form.set(field, value)).await) == "/login"
    };
    let tighter = [("budget", "50"), ("max_price", "5"), ("rate", "9"), ("only", "repo=a\nrepo=b"), ("only", "repo=a")];
    for (field, value) in tighter {
        assert!(!limit(field, value).await, "{field} = {value}");
    }
    let spending =
        [("budget", "51"), ("budget", ""), ("max_price", ""), ("auto_approve", "1"), ("budget_period", "daily")];
    let calling = [("rate", "10"), ("rate", ""), ("only", ""), ("only", "repo=a\nrepo=b"), ("only", "team=a")];
    for (field, value) in spending.into_iter().chain(calling) {
        assert!(limit(field, value).await, "{field} = {value}");
    }
}

#[tokio::test]
async fn lifting_a_narrowing_of_a_create_key_needs_a_fresh_sign_in() {
    let studio = Studio::open().await;
    let (app, browser, key) = (&studio.app, &studio.browser, studio.key(Level::Create).await);
    let actions = Some(Arc::new(["list_media".to_owned()].into()));
    app.try_set_limits(&key.id, Limits { actions, ..Limits::default() }).await.unwrap();
    app.clock.advance(STALE);
    let form = browser.get(&format!("/credentials/{}", key.id)).await.form("[value=lift]");
    let question = sign_in_at(browser, browser.submit(&form.set("do", "lift")).await, "member").await;
    assert_ne!(studio.outcome(&key.secret, "draw_image").await, "allowed");
    assert_says(&question, "It can again call whatever its access allows");
    browser.submit(&question.form("#resume")).await.expect(303);
    assert_eq!(studio.outcome(&key.secret, "draw_image").await, "allowed");
}

#[tokio::test]
async fn the_question_shows_a_long_field_to_its_end() {
    let studio = Studio::open().await;
    let admin = studio.other("admin", Role::Admin).await;
    let form = admin.get("/admin/clients/new").await.form("[name=redirect_uris]").set("name", "Desk");
    let harmless: Vec<_> = (0..200).map(|number| format!("https://desk.example/{number}")).collect();
    studio.app.clock.advance(STALE);
    let detour = admin.submit(&form.set("redirect_uris", &(harmless.join("\n") + "\nhttps://other.example/"))).await;
    assert_says(&sign_in_at(&admin, detour, "admin").await, "https://other.example/");
}
