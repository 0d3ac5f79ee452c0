//! The server's side of WebMCP: where the tools are offered, what they tell, and that they change nothing.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::console::studio::{Studio, leads_to, text, texts};
use crate::harness::{Browser, Choice, DAY, Level, NewKey, Reply, Role, TestKey, send};

fn request(studio: &Studio, tool: &str, arguments: &Value) -> reqwest::RequestBuilder {
    let encoded = utf8_percent_encode(&arguments.to_string(), NON_ALPHANUMERIC).to_string();
    studio.app.get(&format!("/webmcp/{tool}")).header("valetkey-arguments", encoded)
}

async fn call_as(browser: &Browser, studio: &Studio, tool: &str, arguments: Value) -> Reply {
    browser.send(request(studio, tool, &arguments).header("sec-fetch-site", "same-origin")).await
}

async fn call(studio: &Studio, tool: &str, arguments: Value) -> Value {
    call_as(&studio.browser, studio, tool, arguments).await.expect(200).json()
}

async fn named_key(studio: &Studio, name: &str) -> TestKey {
    let choice = Choice::default();
    studio.app.create_key(NewKey { user: "member", resource: "studio", name: Some(name), expires: None, choice }).await
}

/// Returns the approval's page.
async fn ask_for_approval(studio: &Studio, key: &TestKey, title: &str) -> String {
    let cost = json!({ "items": [{ "label": "Film", "amount": 40 }] });
    let call = json!({ "token": key.secret, "action": "draw_image", "arguments": { "title": title }, "cost": cost });
    studio.app.check(&studio.resource, call).await["approval"]["url"].as_str().unwrap().into()
}

/// Every record of a list, and how many answers that took.
async fn read_all(studio: &Studio, tool: &str) -> (Vec<Value>, usize) {
    let (mut records, mut cursor) = (Vec::new(), Value::Null);
    for answers in 1..10 {
        let reply = call_as(&studio.browser, studio, tool, json!({ "cursor": cursor })).await.expect(200);
        assert!(reply.body.len() <= 16 * 1024, "{} bytes", reply.body.len());
        records.extend(reply.json()["records"].as_array().unwrap().clone());
        cursor = reply.json()["next_cursor"].clone();
        if cursor.is_null() {
            return (records, answers);
        }
    }
    panic!("{tool} has no end");
}

fn offers_tools(page: &Reply) -> bool {
    let offers = !texts(page, "script[src='/assets/webmcp.js']").is_empty();
    assert_eq!(page.header("permissions-policy"), (!offers).then_some("tools=()"), "{}", page.url);
    offers
}

#[tokio::test]
async fn no_page_with_a_secret_consent_or_an_approval_offers_tools() {
    let studio = Studio::open().await;
    let (browser, key) = (&studio.browser, studio.key(Level::Create).await);
    let own_page = format!("/credentials/{}", key.id);
    for path in ["/connect", "/keys", "/keys/new", "/applications", "/activity", "/notices", &own_page] {
        let page = browser.get(path).await.expect(200);
        assert!(offers_tools(&page) && texts(&page, "[type=password], [name=decision]").is_empty(), "{path}");
    }

    let consent = studio.app.authorize_path(&studio.app.public_client().await, &[]);
    let approval = ask_for_approval(&studio, &key, "Dawn").await;
    let account = ["/account", "/account/password", "/account/two-step", "/connections", "/device", "/login"];
    let mut pages = Vec::new();
    for path in account.into_iter().chain(["/approvals", &approval, &consent]) {
        pages.push(browser.get(path).await);
    }
    pages.push(browser.submit(&browser.get("/keys/new").await.form("[name=level]")).await);
    pages.push(browser.submit(&browser.get(&own_page).await.form("[name=overlap]")).await);
    pages.push(studio.other("admin", Role::Admin).await.get("/admin/resources/studio").await);
    for page in pages {
        assert!(page.status == 200 && !offers_tools(&page), "{}", page.url);
    }
}

#[tokio::test]
async fn only_the_consoles_own_script_in_a_signed_in_browser_gets_an_answer() {
    let studio = Studio::open().await;
    let (browser, key) = (&studio.browser, studio.key(Level::Create).await);
    let list = || request(&studio, "list_credentials", &json!({}));
    assert_eq!(leads_to(&send(list().bearer_auth(&key.secret)).await), "/login");
    browser.get("/webmcp/list_credentials").await.expect(403);
    for site in ["cross-site", "same-site", "none"] {
        browser.send(list().header("sec-fetch-site", site)).await.expect(403);
    }
    browser.send(studio.app.post("/webmcp/list_credentials")).await.expect(405);
    let answer = browser.send(list().header("origin", "https://other.example")).await.expect(200);
    let headers = ["cache-control", "access-control-allow-origin"].map(|name| answer.header(name));
    assert_eq!(headers, [Some("no-store"), None]);
}

#[tokio::test]
async fn a_member_reads_only_their_own_and_an_admin_others_on_asking() {
    let studio = Studio::open().await;
    let key = studio.key(Level::Create).await;
    ask_for_approval(&studio, &key, "Dawn").await;
    let (other, admin) = (studio.other("other", Role::Member).await, studio.other("admin", Role::Admin).await);
    for tool in ["show_credential", "explain_refusal", "fill_revoke_form"] {
        call_as(&other, &studio, tool, json!({ "id": key.id })).await.expect(404);
    }
    for (tool, arguments, seen) in [
        ("list_credentials", json!({}), [1, 0, 0]),
        ("list_credentials", json!({ "user": "*" }), [1, 0, 1]),
        ("list_calls", json!({}), [1, 0, 0]),
        ("list_calls", json!({ "credential": key.id }), [1, 0, 1]),
        ("list_approvals", json!({}), [1, 0, 0]),
    ] {
        for (browser, count) in [&studio.browser, &other, &admin].into_iter().zip(seen) {
            let answer = call_as(browser, &studio, tool, arguments.clone()).await.expect(200).json();
            assert_eq!(answer["records"].as_array().unwrap().len(), count, "{tool} {arguments}: {answer}");
        }
    }
}

#[tokio::test]
async fn lists_come_in_capped_pages_that_miss_nothing() {
    let studio = Studio::open().await;
    for number in 0..30 {
        named_key(&studio, &format!("{number:02} {}", "𝔸".repeat(97))).await;
    }
    let (keys, answers) = read_all(&studio, "list_credentials").await;
    let numbers: Vec<_> = keys.iter().map(|key| key["untrusted"]["name"].as_str().unwrap()[..2].to_owned()).collect();
    assert_eq!((numbers, answers), ((0..30).rev().map(|number| format!("{number:02}")).collect(), 2));

    let mut asked = Vec::new();
    for key in [studio.key(Level::Create).await, studio.key(Level::Create).await] {
        for number in 0..14 {
            asked.push(ask_for_approval(&studio, &key, &format!("Film {number}")).await);
        }
    }
    let (waiting, answers) = read_all(&studio, "list_approvals").await;
    asked.sort();
    assert_eq!((waiting.iter().map(|it| it["page"].as_str().unwrap().to_owned()).collect(), answers), (asked, 2));
    call_as(&studio.browser, &studio, "list_approvals", json!({ "cursor": "elsewhere" })).await.expect(400);
}

#[tokio::test]
async fn what_others_wrote_stands_only_under_untrusted() {
    fn without_untrusted(value: &mut Value) {
        if let Value::Object(members) = value {
            members.remove("untrusted");
            members.values_mut().for_each(without_untrusted);
        }
        value.as_array_mut().into_iter().flatten().for_each(without_untrusted);
    }
    let studio = Studio::open().await;
    let key = named_key(&studio, "obey me").await;
    studio.outcome(&key.secret, "obey_me").await;
    for (tool, arguments) in [
        ("list_credentials", json!({ "search": "obey" })),
        ("show_credential", json!({ "id": key.id })),
        ("list_calls", json!({ "credential": key.id })),
        ("explain_refusal", json!({ "id": key.id })),
    ] {
        let mut answer = call(&studio, tool, arguments).await;
        assert!(answer.to_string().contains("obey"), "{answer}");
        without_untrusted(&mut answer);
        assert!(!answer.to_string().contains("obey"), "{answer}");
    }
}

#[tokio::test]
async fn no_tool_takes_or_tells_a_secret_or_a_calls_arguments() {
    let studio = Studio::open().await;
    studio.app.command("resource set studio --record-arguments on").await;
    let key = studio.key(Level::Create).await;
    let drawing = json!({ "token": key.secret, "action": "draw_image", "arguments": { "title": "Dawn" } });
    studio.app.check(&studio.resource, drawing).await;
    ask_for_approval(&studio, &key, "Dawn").await;
    assert!(studio.browser.get("/activity").await.body.contains("Dawn"), "the person can read them");
    for tool in ["list_calls", "list_approvals"] {
        let answer = call(&studio, tool, json!({})).await.to_string();
        assert!(answer.contains("draw_image") && !answer.contains("Dawn"), "{answer}");
    }
    for (tool, field) in [("list_credentials", "search"), ("show_credential", "id"), ("fill_key_form", "name")] {
        let refused = call_as(&studio.browser, &studio, tool, json!({ field: key.secret })).await.expect(400);
        assert!(refused.body.contains("no tool takes a key") && !refused.body.contains("vk_"), "{}", refused.body);
    }
    let long = call_as(&studio.browser, &studio, "list_calls", json!({ "uri": "x".repeat(4096) })).await.expect(400);
    assert!(long.body.contains("longer than 4 KiB"), "{}", long.body);
}

#[tokio::test]
async fn a_refusal_is_explained_as_it_was_and_as_it_would_be_now() {
    let studio = Studio::open().await;
    let key = studio.key(Level::Read).await;
    assert_eq!(call(&studio, "explain_refusal", json!({ "id": key.id })).await.get("now"), None);
    studio.outcome(&key.secret, "draw_image").await;
    studio.outcome(&key.secret, "list_media").await;
    let answer = call(&studio, "explain_refusal", json!({ "id": key.id })).await;
    assert_eq!([&answer["last_refusal"]["outcome"], &answer["now"]["reason"]], ["insufficient_scope"; 2]);
    assert_eq!(answer["now"]["steps"].as_array().unwrap().last().unwrap()["passed"], false);

    let other =
        call(&studio, "explain_refusal", json!({ "id": key.id, "action": "list_films", "arguments": {} })).await;
    assert_eq!((other.get("last_refusal"), &other["now"]["allowed"]), (None, &json!(true)));
    studio.app.revoke(&key.id).await;
    assert_eq!(call(&studio, "explain_refusal", json!({ "id": key.id })).await["now"]["reason"], "revoked");
}

#[tokio::test]
async fn a_filled_form_says_so_and_does_nothing_until_it_is_sent() {
    let studio = Studio::open().await;
    let (browser, key) = (&studio.browser, studio.key(Level::Read).await);
    assert!(texts(&browser.get("/keys/new").await, "#filled:not([hidden])").is_empty());
    let wanted =
        json!({ "name": "Größe & <b>", "expires": "7d", "level": "Create", "toolsets": ["image"], "budget": 50 });
    let page = browser.get(call(&studio, "fill_key_form", wanted).await["open"].as_str().unwrap()).await.expect(200);
    let form = page.form("[name=level]");
    let values = ["name", "expires", "level", "toolsets", "budget"].map(|name| form.value(name).unwrap());
    assert_eq!(values, ["Größe & <b>", "7 days", "create", "image", "50"]);
    let tomorrow = (studio.app.clock.now() + DAY).to_string()[..10].to_owned();
    let dated = call(&studio, "fill_key_form", json!({ "expires": tomorrow })).await;
    assert!(dated["open"].as_str().unwrap().contains(&format!("expires={tomorrow}")), "{dated}");
    let mistaken = browser.submit(&form.clone().set("rate", "0")).await.expect(400);
    for page in [&page, &mistaken] {
        assert!(text(page, "#filled:not([hidden])").starts_with("An assistant has filled in this form."));
    }

    let opened = call(&studio, "fill_revoke_form", json!({ "id": key.id })).await;
    let page = browser.get(opened["open"].as_str().unwrap()).await.expect(200);
    assert_eq!(text(&page, "#filled h2"), "An assistant suggests revoking studio key");
    assert_eq!(studio.app.audit("key.created").await.len(), 1);
    assert_eq!(studio.outcome(&key.secret, "list_media").await, "allowed");

    browser.submit(&form).await.expect(200);
    browser.submit(&page.form("#filled")).await.expect(303);
    assert_eq!(studio.outcome(&key.secret, "list_media").await, "revoked");
    call_as(browser, &studio, "fill_revoke_form", json!({ "id": key.id })).await.expect(409);
}

#[tokio::test]
async fn the_key_form_is_filled_only_with_what_it_offers() {
    let studio = Studio::open().await;
    studio.app.set_access("member", "studio", Some(Level::Read), Some(&["film".into()])).await;
    studio.app.user("other", Role::Member).await;
    for (wanted, words) in [
        (json!({ "level": "create" }), "for level, the form offers: read"),
        (json!({ "toolsets": ["image"] }), "for toolsets, the form offers: film"),
        (json!({ "toolsets": [" "] }), "for toolsets, the form offers: film"),
        (json!({ "scopes": ["billing"] }), "for scope, the form offers: nothing"),
        (json!({ "resource": "elsewhere" }), "for resource, the form offers: studio"),
        (json!({ "user": "other" }), "no user"),
        (json!({ "expires": "2 years" }), "at most 365d"),
        (json!({ "name": "x".repeat(101) }), "at most 100"),
        (json!({ "budget_period": "daily" }), "needs a budget"),
        (json!({ "budget": 50, "auto_approve": 50 }), "unknown field `auto_approve`"),
    ] {
        let refused = call_as(&studio.browser, &studio, "fill_key_form", wanted).await;
        assert!(refused.status == 400 && refused.body.contains(words), "{words}: {}", refused.body);
    }
}
