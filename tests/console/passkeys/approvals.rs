//! The setting `passkey_above`, against somebody who has the signed-in browser and no passkey.

use super::{NEW, passkey_pages, press, second_step};
use crate::console::approvals::{approval_url, render};
use crate::console::studio::{Studio, assert_says, text, texts};
use crate::harness::{Browser, Choice, Level, Limits, Role, SecurityKey, TestApp, outcome};

const TURN_OFF: &str = "/admin/passkey-above?to=off";

/// The member has a passkey from before the rule.
async fn guarded() -> (Studio, SecurityKey, String) {
    let studio = Studio::open().await;
    let (passkey, key) = (studio.browser.add_passkey().await, studio.key(Level::Create).await);
    studio.app.set("passkey_above", "50").await;
    (studio, passkey, key.secret)
}

async fn click_allow(browser: &Browser, url: &str, decision: &str) -> u16 {
    let form = browser.get(url).await.form("[name=decision]").without("passkey_challenge");
    browser.submit(&form.set("decision", decision)).await.status
}

async fn passkey_above(app: &TestApp) -> Option<u64> {
    app.settings().await.passkey_above
}

#[tokio::test]
async fn an_approval_above_the_amount_needs_a_passkey_and_a_denial_does_not() {
    let (studio, mut passkey, key) = guarded().await;
    let browser = &studio.browser;
    assert_eq!(click_allow(browser, &approval_url(&studio, &key, 50).await, "allow").await, 303);
    assert_eq!(outcome(&render(&studio, &key, 50).await), "allowed");

    let url = approval_url(&studio, &key, 51).await;
    // Not even straight after a sign-in with that passkey.
    browser.touch("/login", &mut passkey).await.expect(303);
    assert_eq!([click_allow(browser, &url, "allow").await, click_allow(browser, &url, "all_day").await], [403; 2]);
    assert!(studio.app.try_decide_approval(url.rsplit('/').next().unwrap(), true).await.is_err(), "the operator");
    assert_eq!(outcome(&render(&studio, &key, 51).await), "approval_required");
    assert_eq!(text(&browser.get(&url).await, "[value=allow]"), "Allow with a passkey, for 51");
    browser.touch(&url, &mut passkey).await.expect(303);
    assert_eq!(outcome(&render(&studio, &key, 51).await), "allowed");
    assert!(studio.app.audit("approval.allowed").await[0]["detail"]["passkey_id"].is_string());

    assert_eq!(click_allow(browser, &approval_url(&studio, &key, 52).await, "deny").await, 303);
    assert_eq!(outcome(&render(&studio, &key, 52).await), "approval_denied");
}

#[tokio::test]
async fn an_assertion_is_for_one_approval_and_its_amount() {
    let (studio, mut passkey, key) = guarded().await;
    let (small, large) = (approval_url(&studio, &key, 60).await, approval_url(&studio, &key, 600).await);
    let form = passkey.answer(&studio.browser.get(&small).await);
    let mut moved = form.clone();
    moved.action = large.parse().unwrap();
    studio.browser.submit(&moved).await.expect(400);
    studio.browser.submit(&form).await.expect(303);
    for risen in [61, 600] {
        assert_eq!(outcome(&render(&studio, &key, risen).await), "approval_required");
    }
    assert_eq!(outcome(&render(&studio, &key, 60).await), "allowed");
}

#[tokio::test]
async fn a_limit_that_approves_in_advance_stops_at_the_amount() {
    let (studio, ..) = guarded().await;
    let limits = Limits { auto_approve: 1_000, budget: Some(1_000), ..Limits::default() };
    let choice = Choice { level: Level::Create, limits, ..Choice::default() };
    let key = studio.app.key_with(&studio.member, &studio.resource, choice).await.secret;
    assert_eq!(outcome(&render(&studio, &key, 50).await), "allowed");
    assert_eq!(outcome(&render(&studio, &key, 51).await), "approval_required");
}

#[tokio::test]
async fn a_second_person_needs_one_too_and_is_told_how_to_get_it() {
    let (studio, _, key) = guarded().await;
    let lead = studio.other("lead", Role::Member).await;
    for command in ["group add leads", "group member add leads lead", "resource set studio --approvers leads"] {
        studio.app.command(command).await;
    }
    let url = approval_url(&studio, &key, 51).await;
    assert_eq!(texts(&lead.get(&url).await, "#no-passkey a, main button"), ["Add a passkey", "Deny"]);
    assert_eq!(click_allow(&lead, &url, "allow").await, 403);
    lead.touch(&url, &mut lead.add_passkey().await).await.expect(303);
    assert_eq!(outcome(&render(&studio, &key, 51).await), "allowed");
}

#[tokio::test]
async fn adding_or_removing_a_passkey_needs_one_that_the_person_has() {
    let Studio { app, browser, .. } = Studio::open().await;
    let hoarded = SecurityKey::es256().answer(&browser.get(NEW).await).set("name", "Mine");
    let mut passkey = SecurityKey::es256();
    let codes = text(&browser.try_add_passkey(&mut passkey, "Key").await, "#recovery-codes");
    app.set("passkey_above", "50").await;
    assert_says(&browser.submit(&hoarded).await.expect(403), "onfirm this with one of your passkeys");

    // A recovery code signs in, and is no passkey.
    let recovered = app.browser();
    let form = second_step(&recovered, "member").await.form("[name=code]");
    recovered.submit(&form.set("code", &codes[..11])).await.expect(303);
    let removal = format!("{}/remove", passkey_pages(&app, "member").await[0]);
    for browser in [&browser, &recovered] {
        assert!(texts(&press(browser, NEW).await, "[name=name], [data-passkey]").is_empty());
        press(browser, &removal).await.expect(403);
    }
    let mut for_adding = passkey.answer(&browser.get(NEW).await);
    for_adding.action.set_path(&removal);
    browser.submit(&for_adding).await.expect(400);
    assert_eq!(app.passkey_ids("member").await.len(), 1);

    let (page, mut new) = (browser.touch(NEW, &mut passkey).await, SecurityKey::es256());
    browser.submit(&new.answer(&page).set("name", "Spare")).await.expect(303);
    browser.touch(&removal, &mut new).await.expect(303);
    assert_eq!(texts(&browser.get("/account").await, "#passkeys h3"), ["Spare"]);
}

#[tokio::test]
async fn an_admins_browser_cannot_lift_the_rule_or_reset_passkeys_without_a_passkey() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let (mut passkey, _) = (admin.add_passkey().await, studio.browser.add_passkey().await);
    let person = app.person_at(&admin).await;
    for stricter in ["100", "50"] {
        person.set("passkey_above", stricter).await;
    }
    for (setting, value) in
        [("passkey_above", Some("51")), ("passkey_above", None), ("issuer", Some("https://a.example"))]
    {
        let refusal = person.try_set(setting, value).await.unwrap_err().to_string();
        assert!(refusal.contains("passkey"), "{refusal}");
    }
    let reset = format!("/admin/users/{}/reset-passkeys", studio.member.id);
    for path in [TURN_OFF, &reset] {
        press(&admin, path).await.expect(403);
    }
    let mut form = passkey.answer(&admin.get("/admin/passkey-above?to=60").await);
    form.action.set_query(Some("to=off"));
    admin.submit(&form).await.expect(400);
    assert_eq!((passkey_above(app).await, app.passkey_ids("member").await.len()), (Some(50), 1));

    admin.touch(&reset, &mut passkey).await.expect(303);
    admin.touch("/admin/passkey-above?to=60", &mut passkey).await.expect(303);
    assert_eq!((passkey_above(app).await, app.passkey_ids("member").await.len()), (Some(60), 0));
    app.command("settings set passkey_above off").await;
}

#[tokio::test]
async fn an_admin_who_is_invited_for_the_purpose_cannot_lift_the_rule() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let mut old = admin.add_passkey().await;
    app.set("passkey_above", "50").await;
    let invited = studio.other("invited", Role::Admin).await;
    let mut first = invited.add_passkey().await;
    let sponsored = async |browser: &Browser, sponsor: &mut SecurityKey| {
        let (page, mut new) = (browser.touch(NEW, sponsor).await, SecurityKey::es256());
        browser.submit(&new.answer(&page).set("name", "Spare")).await.expect(303);
        new
    };
    for mut key in [sponsored(&invited, &mut first).await, first] {
        assert_says(&invited.touch(TURN_OFF, &mut key).await.expect(403), "from before passkeys were required");
    }
    assert_eq!(passkey_above(app).await, Some(50));
    admin.touch(TURN_OFF, &mut sponsored(&admin, &mut old).await).await.expect(303);
    assert_eq!(passkey_above(app).await, None);
}

#[tokio::test]
async fn a_person_cannot_shed_their_passkey_by_deleting_their_account() {
    let (studio, ..) = guarded().await;
    let refusal = studio.app.person_at(&studio.browser).await.try_delete_account("member").await.unwrap_err();
    assert!(refusal.to_string().contains("remove your passkeys"), "{refusal}");
}

#[tokio::test]
async fn only_an_admin_with_a_passkey_turns_the_rule_on_and_the_settings_page_leads_to_lifting_it() {
    let studio = Studio::open().await;
    let admin = studio.other("admin", Role::Admin).await;
    let save = async |value: &str| {
        admin.submit(&admin.get("/admin/settings").await.form("[name=passkey_above]").set("passkey_above", value)).await
    };
    assert_says(&save("1.000").await.expect(400), "add a passkey");
    let mut passkey = admin.add_passkey().await;
    studio.app.set("price_unit", "credit/credits").await;
    save("1.000 credits").await.expect(303);
    assert_eq!(save("2.000 credits").await.header("location"), Some("/admin/passkey-above?to=2000"));
    let lifting = save("").await;
    assert_eq!((lifting.header("location"), passkey_above(&studio.app).await), (Some(TURN_OFF), Some(1_000)));
    admin.touch(TURN_OFF, &mut passkey).await.expect(303);
    assert_eq!(passkey_above(&studio.app).await, None);
}

#[tokio::test]
async fn the_settings_page_asks_before_an_issuer_ends_passkeys() {
    let studio = Studio::open().await;
    let (_, admin) = (studio.browser.add_passkey().await, studio.other("admin", Role::Admin).await);
    let form = admin.get("/admin/settings").await.form("[name=issuer]").set("issuer", "https://keys.example");
    let warning = admin.submit(&form).await.expect(400);
    assert!(text(&warning, "#error-issuer").contains("1 passkey") && studio.app.settings().await.issuer.is_none());
    admin.submit(&warning.form("[name=issuer]").set("ends_passkeys", "https://keys.example")).await.expect(303);
    assert_eq!(studio.app.settings().await.issuer.as_deref(), Some("https://keys.example"));
}
