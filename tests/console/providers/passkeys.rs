//! A passkey never stands in for a provider.

use super::leavers::Employee;
use super::{Team, usual};
use crate::console::studio::{assert_says, is_signed_in, leads_to, texts};
use crate::harness::{DAY, HOUR, PASSWORD, ProviderKind, Role, SESSION_LIFETIME};

#[tokio::test]
async fn without_a_password_a_passkey_is_the_second_step_and_makes_a_session_fresh_but_no_longer() {
    let team = Team::open().await;
    let (app, browser) = (&team.app, team.signed_in(usual()).await);
    let mut key = browser.add_passkey().await;
    assert_says(&app.browser().touch("/login", &mut key).await.expect(403), "only its second step");
    let phone = app.browser();
    phone.submit(&key.answer(&phone.follow(team.sign_in(&phone, usual()).await).await)).await.expect(303);
    assert_eq!(app.person_at(&phone).await.methods(), ["fed", "pop", "mfa"]);

    let (pauses_at, old_cookie) = (team.user("editor").await.pauses_at, browser.session_cookie().unwrap());
    app.clock.advance(SESSION_LIFETIME - DAY);
    assert_eq!(leads_to(&browser.get("/account/email").await), "/login");
    assert!(texts(&browser.get("/login").await, "[data-passkey]").is_empty(), "it would not keep their keys working");
    browser.touch("/login?next=/account/email", &mut key).await.expect(303);
    browser.get("/account/email").await.expect(200);
    assert!(app.try_session(&old_cookie).await.unwrap().is_none());
    assert_eq!(team.user("editor").await.pauses_at, pauses_at);
    app.clock.advance(DAY);
    assert!(!is_signed_in(&browser).await);
}

#[tokio::test]
async fn a_passkey_does_not_let_in_somebody_whom_the_provider_refuses() {
    let employee = Employee::start(usual()).await;
    let (app, mut key) = (&employee.team.app, employee.browser.add_passkey().await);
    app.set_password("editor", PASSWORD).await;
    app.browser().touch("/login", &mut key).await.expect(303);
    employee.team.mock.revoke_refresh_tokens();
    assert!(!employee.after_an_hour().await.may("list_media").await);
    assert_says(&app.browser().touch("/login", &mut key).await.expect(403), "no longer vouches");
    assert!(!employee.may("list_media").await);
}

#[tokio::test]
async fn without_a_password_a_passkey_links_no_other_account_and_makes_no_admin_fresh() {
    let team = Team::open().await;
    let (app, browser) = (&team.app, team.signed_in(usual()).await);
    let mut key = browser.add_passkey().await;
    team.add("private", ProviderKind::Oidc).await;
    app.clock.advance(HOUR);
    browser.touch("/login?next=/account/email", &mut key).await.expect(303);
    let detour = browser.submit(&browser.get("/login/private/link").await.form("main form")).await;
    assert_eq!(leads_to(&detour), "/login");
    assert!(texts(&browser.follow(detour).await, "[data-passkey]").is_empty());

    app.clock.advance(HOUR);
    let answer = key.answer(&browser.get("/login?next=/account/email").await);
    app.set_role("editor", Role::Admin).await;
    browser.submit(&answer).await.expect(403);
    assert!(texts(&browser.get("/login?next=/admin/users/new").await, "[data-passkey]").is_empty());
}

#[tokio::test]
async fn a_person_cannot_shed_their_passkey_by_unlinking_a_provider_and_joining_again() {
    let team = Team::open().await;
    team.app.user("member", Role::Member).await;
    let browser = team.app.signed_in("member").await;
    team.link(&browser, usual()).await.expect(303);
    browser.add_passkey().await;
    let unlink = async || browser.submit(&browser.get("/account/unlink/corp").await.form("form")).await;
    team.app.set("passkey_above", "50").await;
    assert_says(&unlink().await.expect(403), "first remove your passkeys");
    team.app.set("passkey_above", "off").await;
    unlink().await.expect(303);
}

#[tokio::test]
async fn somebody_who_cannot_unlink_anyway_is_not_told_to_remove_their_passkeys() {
    let team = Team::open().await;
    team.signed_in(usual()).await;
    team.app.set_password("editor", PASSWORD).await;
    let browser = team.app.signed_in("editor").await;
    browser.add_passkey().await;
    team.app.set("passkey_above", "50").await;
    let refused = browser.submit(&browser.get("/account/unlink/corp").await.form("form")).await;
    assert_says(&refused.expect(403), "only an admin can unlink it");
}
