//! Approving a call, and what a credential has spent.

use serde_json::{Value, json};

use crate::console::studio::{Studio, assert_says, leads_to, text, texts};
use crate::harness::{APPROVAL_LIFETIME, Choice, Level, Limits, Reply, Role, outcome, send};

pub async fn render(studio: &Studio, token: &str, amount: i64) -> Value {
    let cost = json!({ "items": [{ "label": "<b>Film</b>", "amount": amount }], "balance": 900 });
    let call = json!({ "token": token, "action": "draw_image", "arguments": { "title": "<b>Dawn</b>" }, "cost": cost });
    studio.app.check(&studio.resource, call).await
}

pub async fn approval_url(studio: &Studio, token: &str, amount: i64) -> String {
    render(studio, token, amount).await["approval"]["url"].as_str().unwrap().into()
}

fn approval_link(list: &Reply) -> String {
    let id = list.body.split("href=\"/approvals/").nth(1).unwrap().split('"').next().unwrap();
    format!("/approvals/{id}")
}

async fn allow(studio: &Studio, url: &str) {
    let form = studio.browser.get(url).await.form("[name=decision]");
    studio.browser.submit(&form.set("decision", "allow")).await.expect(303);
}

#[tokio::test]
async fn the_owner_sees_the_call_and_allows_it_once() {
    let studio = Studio::open().await;
    let (browser, key) = (&studio.browser, studio.key(Level::Create).await);
    let url = approval_url(&studio, &key.secret, 40).await;
    let list = browser.get("/approvals").await;
    assert_eq!([text(&list, "tbody th"), text(&list, "[data-label=Price]")], ["draw_image", "40"]);
    let page = browser.get(&format!("{url}?decision=allow")).await.expect(200);
    assert_eq!(text(&page, "#arguments"), r#"{ "title": "<b>Dawn</b>" }"#);
    assert_eq!(texts(&page, "#quote tr"), ["<b>Film</b> 40", "Total 40", "Balance before this call 900"]);
    let form = page.form("[name=decision]");
    browser.submit(&form).await.expect(400);
    assert_eq!(outcome(&render(&studio, &key.secret, 40).await), "approval_required");

    assert_eq!(text(&browser.follow(browser.submit(&form.set("decision", "allow")).await).await, "h1"), "Approved");
    assert_eq!(outcome(&render(&studio, &key.secret, 40).await), "allowed");
    assert_says(&browser.get("/approvals").await, "Nothing is waiting");
    assert_eq!(texts(&browser.get(&url).await, "h1, main button, #arguments"), ["Approved and used"]);
    assert_eq!(outcome(&render(&studio, &key.secret, 40).await), "approval_required");
}

#[tokio::test]
async fn a_yes_can_be_taken_back_and_a_late_one_counts_for_nothing() {
    let studio = Studio::open().await;
    let (browser, key) = (&studio.browser, studio.key(Level::Create).await);
    let form = browser.get(&approval_url(&studio, &key.secret, 40).await).await.form("[name=decision]");
    browser.submit(&form.set("decision", "allow")).await.expect(303);
    let list = browser.get("/approvals").await;
    assert_eq!(texts(&list, "[data-label=State], tbody .button"), ["Approved, has not run", "Take back draw_image"]);
    let url = approval_link(&list);
    let approved = browser.get(&url).await;
    browser.submit(&approved.form("[value=deny]").set("decision", "deny")).await.expect(303);
    assert_eq!(outcome(&render(&studio, &key.secret, 40).await), "approval_denied");

    let form = browser.get(&approval_url(&studio, &key.secret, 41).await).await.form("[name=decision]");
    studio.app.clock.advance(APPROVAL_LIFETIME);
    assert_says(&browser.submit(&form.set("decision", "allow")).await.expect(409), "has ended");
    assert_eq!(outcome(&render(&studio, &key.secret, 41).await), "approval_required");
}

#[tokio::test]
async fn only_the_owner_answers_or_an_admin_for_a_service_account() {
    let studio = Studio::open().await;
    let (app, key) = (&studio.app, studio.key(Level::Create).await);
    let url = approval_url(&studio, &key.secret, 40).await;
    let form = studio.browser.get(&url).await.form("[name=decision]").set("decision", "allow");
    assert_eq!(leads_to(&send(studio.browser.request(&form).bearer_auth(&key.secret)).await), "/login");
    let (member, admin) = (studio.other("other", Role::Member).await, studio.other("admin", Role::Admin).await);
    for browser in [&member, &admin] {
        browser.get(&url).await.expect(404);
        let list = browser.get("/approvals").await;
        assert_says(&list, "Nothing is waiting");
        browser.submit(&form.clone().set("csrf", list.form("form").value("csrf").unwrap())).await.expect(404);
    }
    assert_eq!(outcome(&render(&studio, &key.secret, 40).await), "approval_required");

    let robots = app.key(&app.user("robot", Role::Service).await, &studio.resource, Level::Create).await;
    let url = approval_url(&studio, &robots.secret, 40).await;
    member.get(&url).await.expect(404);
    admin.submit(&admin.get(&url).await.form("[name=decision]").set("decision", "allow")).await.expect(303);
    assert_eq!(outcome(&render(&studio, &robots.secret, 40).await), "allowed");
}

#[tokio::test]
async fn limits_from_the_key_form_bind_and_the_page_shows_the_spending() {
    let studio = Studio::open().await;
    let browser = &studio.browser;
    let form = browser.get("/keys/new").await.form("[name=level]").set("level", "create").set("budget_period", "daily");
    let form = form.set("budget", "100").set("max_price", "70").set("auto_approve", "40");
    let key = text(&browser.submit(&form).await, "#key");
    for (amount, expected) in
        [(71, "over_max_price"), (41, "approval_required"), (40, "allowed"), (30, "allowed"), (31, "over_budget")]
    {
        assert_eq!(outcome(&render(&studio, &key, amount).await), expected);
    }
    let id = render(&studio, &key, 31).await["credential_id"].as_str().unwrap().to_owned();
    let page = browser.get(&format!("/credentials/{id}")).await;
    assert_eq!(texts(&page, "#spending .figures div"), ["Spent in all 70", "Today (UTC) 70", "Budget left 30"]);
    assert_eq!(texts(&page, "#spending td.number"), ["30", "40"]);

    browser.submit(&page.form("[name=budget]").set("budget", "101")).await.expect(303);
    assert_eq!(outcome(&render(&studio, &key, 31).await), "allowed");
}

#[tokio::test]
async fn the_page_shows_todays_budget_and_says_when_the_call_will_be_refused() {
    let studio = Studio::open().await;
    let limits = Limits { budget: Some(90), ..Limits::default() };
    let choice = Choice { level: Level::Create, limits, ..Choice::default() };
    let (browser, key) = (&studio.browser, studio.app.key_with(&studio.member, &studio.resource, choice).await);
    let third = approval_url(&studio, &key.secret, 40).await;
    assert_eq!(texts(&browser.get(&third).await, "#obstacle, #quote tr:last-child"), ["Budget left now 90"]);
    for amount in [39, 41] {
        allow(&studio, &approval_url(&studio, &key.secret, amount).await).await;
        assert_eq!(outcome(&render(&studio, &key.secret, amount).await), "allowed");
    }
    let page = browser.get(&third).await;
    assert_eq!(text(&page, "#quote tr:last-child"), "Budget left now 10");
    assert_says(&page, "will be refused even with your yes: it costs 40, and 10 is left of the budget");
    allow(&studio, &third).await;
    assert!(!browser.get(&third).await.text().contains("It can now make"));
    assert_says(&browser.get("/approvals").await, "Will be refused");
    assert_eq!(outcome(&render(&studio, &key.secret, 40).await), "over_budget");
}

#[tokio::test]
async fn the_page_says_when_nothing_ran_and_when_nothing_was_charged() {
    let studio = Studio::open().await;
    let (app, browser, key) = (&studio.app, &studio.browser, studio.key(Level::Create).await);
    let url = approval_url(&studio, &key.secret, 40).await;
    allow(&studio, &url).await;
    let caller = app.caller(&studio.resource, &key.secret).await;
    let cost = json!({ "items": [{ "label": "Film", "amount": 40 }] });
    app.reserve(&caller, "draw_image", json!({ "title": "<b>Dawn</b>" }), Some(cost)).await.undo().await;
    let page = browser.get(&url).await;
    assert_says(&page, "Nothing ran and nothing was charged");
    assert_eq!(texts(&page, ".good, #arguments, main button"), [r#"{ "title": "<b>Dawn</b>" }"#, "Take it back"]);

    let charged = render(&studio, &key.secret, 40).await;
    assert_says(&browser.get(&url).await, "It was charged 40.");
    app.settle_charge(&studio.resource, charged["charge"]["id"].as_str().unwrap(), 0).await;
    assert_says(&browser.get(&url).await, "so nothing was charged");
}

#[tokio::test]
async fn the_page_says_when_the_price_has_changed() {
    let studio = Studio::open().await;
    let (app, key) = (&studio.app, studio.key(Level::Create).await);
    let charge = async |price: i64| {
        let file = app.database.folder().join("catalog.toml");
        std::fs::write(&file, format!("[actions.render]\nlevel = 'create'\nprice = {price}")).unwrap();
        app.cli(&["catalog", "set", "studio", file.to_str().unwrap(), "--yes"]).await;
    };
    let call = async |cost| {
        let check = json!({ "token": key.secret, "action": "render", "arguments": {}, "cost": cost });
        app.check(&studio.resource, check).await
    };
    let ask = async |cost| call(cost).await["approval"]["url"].as_str().unwrap().to_owned();
    charge(40).await;
    let (url, with_own_cost) =
        (ask(None).await, ask(Some(json!({ "items": [{ "label": "render", "amount": 7 }] }))).await);
    allow(&studio, &with_own_cost).await;
    allow(&studio, &url).await;
    assert_says(&studio.browser.get(&url).await, "It can now make");
    charge(50).await;
    assert_says(&studio.browser.get(&url).await, "its price has changed");
    assert_eq!(outcome(&call(None).await), "approval_required");
    assert_says(&studio.browser.get(&with_own_cost).await, "It can now make");
}
