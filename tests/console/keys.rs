//! Keys, applications, and a credential's own page.

mod rotation;
mod terms;

use serde_json::json;

use crate::console::studio::{Studio, assert_mistake, assert_says, text, texts};
use crate::harness::{CATALOG, DAY, HOUR, Level, Location, Role};

#[tokio::test]
async fn a_key_is_shown_once_works_and_is_revoked_from_the_list() {
    let studio = Studio::open().await;
    let browser = &studio.browser;
    let form = browser.get("/keys/new").await.form("[name=level]").set("name", " Nightly report ");
    let shown = browser.submit(&form).await.expect(200);
    let key = text(&shown, "#key");
    let configuration: serde_json::Value = serde_json::from_str(&text(&shown, "#configuration")).unwrap();
    let server =
        json!({ "type": "http", "url": studio.resource.uri, "headers": { "Authorization": format!("Bearer {key}") } });
    assert_eq!(configuration["mcpServers"]["studio"], server);
    assert_eq!(studio.outcome(&key, "list_media").await, "allowed");
    assert_eq!(studio.outcome(&key, "draw_image").await, "insufficient_scope");

    studio.app.flush_usage().await;
    let list = browser.get("/keys").await;
    assert!(!list.body.contains(&key));
    assert_eq!(texts(&list, "td[data-label]"), ["studio", "Read only", "just now", "in 90 days", "Active"]);
    let list = browser.follow(browser.submit(&list.form("[action$=revoke]")).await).await;
    assert_eq!(studio.outcome(&key, "list_media").await, "revoked");
    assert_eq!(
        [text(&list, "[role=status]"), text(&list, "[data-label=State]")],
        ["Revoked Nightly report.", "Revoked"]
    );
    assert_says(&browser.get("/keys?state=active").await, "No active keys");
}

#[tokio::test]
async fn a_mistake_comes_back_beside_its_field_with_the_rest_filled_in() {
    let Studio { app, browser, .. } = Studio::open().await;
    let form = browser.get("/keys/new").await.form("[name=level]");
    let form = form.set("name", "Report").set("level", "create").also("toolsets", "film");
    for (field, value, words) in [
        ("expires", "never", "not an expiry"),
        ("expires", "2 years", "at most 365d"),
        ("name", &"x".repeat(101), "at most 100"),
        ("rate", "0", "at least 1"),
        ("budget", "-1", "whole number"),
        ("max_price", "99999999999999999999", "too large"),
        ("auto_approve", "5", "needs a budget"),
    ] {
        let sent = form.clone().set(field, value);
        let refused = browser.submit(&sent).await;
        assert_mistake(&refused, field, words);
        let returned = refused.form("[name=level]");
        assert!(
            sent.without("once").without("csrf").fields.iter().all(|field| returned.fields.contains(field)),
            "{returned:?}"
        );
    }
    assert_eq!(app.audit("key.created").await.len(), 0);
}

#[tokio::test]
async fn the_preview_lists_what_the_key_then_does() {
    let studio = Studio::open().await;
    for (level, toolset, expected) in
        [("read", "", ["list_films", "list_media"]), ("create", "image", ["draw_image", "list_media"])]
    {
        let form =
            studio.browser.get("/keys/new").await.form("[name=level]").set("level", level).set("toolsets", toolset);
        let preview = studio.browser.submit(&form.clone().set("preview", "yes")).await.expect(200);
        assert_eq!(texts(&preview, "#preview code"), expected);
        assert_eq!(texts(&preview, ".never li").len(), 8);
        let key = text(&studio.browser.submit(&form).await, "#key");
        for action in ["list_films", "list_media", "draw_image", "close_studio"] {
            assert_eq!(studio.outcome(&key, action).await == "allowed", expected.contains(&action), "{action}");
        }
    }
    assert_eq!(studio.app.audit("key.created").await.len(), 2);
}

#[tokio::test]
async fn the_form_says_what_this_resource_enforces() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.resource_at("gated", Location::Upstream("https://upstream.example/mcp"), Some(CATALOG)).await;
    assert_says(&browser.get("/keys/new?resource=studio").await, "are not enforced");
    assert_says(&browser.get("/keys/new?resource=gated").await, "gateway, which enforces all");
}

#[tokio::test]
async fn a_link_fills_the_form_in_but_makes_nothing_and_approves_nothing() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.resource("archive").await;
    let choice =
        browser.get("/keys/new?name=Backup&scope=Create&expires=7d&toolsets=film&budget=9&auto_approve=9").await;
    let form = browser.submit(&choice.form("[name=resource]").set("resource", "Archive")).await.form("[name=level]");
    let fields = ["resource", "name", "level", "expires", "toolsets", "budget", "auto_approve"];
    assert_eq!(fields.map(|name| form.value(name).unwrap()), ["archive", "Backup", "create", "7d", "film", "9", ""]);
    let direct =
        browser.get("/keys/new?resource=studio&toolsets=FILM&budget=9&auto_approve=9").await.form("[name=level]");
    assert_eq!([direct.value("toolsets"), direct.value("auto_approve")], [Some("film"), Some("")]);
    assert_eq!(app.audit("key.created").await.len(), 0);
    assert_mistake(&browser.get("/keys/new?resource=none").await, "resource", "no resource");
}

#[tokio::test]
async fn rotating_keeps_the_old_key_for_the_chosen_overlap() {
    let studio = Studio::open().await;
    for (overlap, meanwhile) in [("1h", "allowed"), ("0s", "revoked")] {
        let old = studio.key(Level::Read).await;
        let form = studio.browser.get(&format!("/credentials/{}", old.id)).await.form("[name=overlap]");
        let new = text(&studio.browser.submit(&form.clone().set("overlap", overlap)).await, "#key");
        assert_eq!(studio.outcome(&old.secret, "list_media").await, meanwhile);
        let states = texts(&studio.browser.get("/keys").await, "[data-label=State]");
        assert_eq!(states[..2], ["Active", if overlap == "1h" { "Rotated" } else { "Revoked" }]);
        assert_says(&studio.browser.submit(&form.set("once", "another")).await.expect(403), "This key has");
        studio.app.clock.advance(HOUR);
        assert_ne!(studio.outcome(&old.secret, "list_media").await, "allowed");
        assert_eq!(studio.outcome(&new, "list_media").await, "allowed");
    }
}

#[tokio::test]
async fn an_application_is_listed_limited_and_revoked() {
    let studio = Studio::open().await;
    let (browser, grant) = (&studio.browser, studio.app.grant(&studio.browser, &studio.resource, "create").await);
    let form = browser.get(&format!("/credentials/{}", grant.id)).await.form("[name=rate]");
    assert_mistake(&browser.submit(&form.clone().set("budget", "lots")).await, "budget", "whole number");
    let saved = browser.follow(browser.submit(&form.set("rate", "1")).await).await;
    assert_eq!(saved.form("[name=rate]").value("rate"), Some("1"));
    for outcome in ["allowed", "rate_limited"] {
        assert_eq!(studio.outcome(&grant.access_token, "list_media").await, outcome);
    }
    let list = browser.get("/applications").await;
    assert_eq!([text(&list, "tbody th a"), text(&list, "[data-label=Access]")], ["Test client", "Read and create"]);
    browser.submit(&list.form("[action$=revoke]")).await.expect(303);
    assert_eq!(studio.outcome(&grant.access_token, "list_media").await, "revoked");
}

#[tokio::test]
async fn a_credentials_page_says_what_it_did() {
    let studio = Studio::open().await;
    let (app, key) = (&studio.app, studio.key(Level::Read).await);
    studio.outcome(&studio.key(Level::Read).await.secret, "list_films").await;
    studio.outcome(&key.secret, "list_media").await;
    app.clock.advance(2 * DAY + HOUR);
    for action in ["list_media", "list_media", "draw_image"] {
        studio.outcome(&key.secret, action).await;
    }
    app.revoke(&key.id).await;
    for _ in 0..2 {
        app.check(&studio.resource, json!({ "token": key.secret, "action": "list_media", "address": "192.0.2.7" }))
            .await;
    }

    let page = studio.browser.get(&format!("/credentials/{}", key.id)).await;
    assert_eq!([text(&page, "#allowed"), text(&page, "#refused")], ["3", "3"]);
    let rows = ["list_media Allowed 3", "list_media Revoked 2", "draw_image Insufficient scope 1"];
    assert_eq!(texts(&page, "#actions tbody tr"), rows);
    assert!(text(&page, "svg title").contains(": 2 allowed"));
    assert_eq!(text(&page, "#addresses code"), "192.0.2.7");
    assert_says(&page, "2 attempts after revocation");
    assert_says(&page, "key.revoked");
}

#[tokio::test]
async fn an_admin_makes_keys_for_service_accounts_and_only_revokes_peoples() {
    let studio = Studio::open().await;
    let (admin, robot) = (studio.other("admin", Role::Admin).await, studio.app.user("robot", Role::Service).await);
    let choice = admin.get("/keys/new").await;
    assert_eq!(texts(&choice, "[name=user] option"), ["admin (you)", "robot (service account)"]);
    let form = admin.submit(&choice.form("[name=user]").set("user", "robot")).await.form("[name=level]");
    let key = text(&admin.submit(&form).await, "#key");
    assert_eq!(studio.app.introspect(&studio.resource, &key).await["sub"], robot.id);
    assert_mistake(&admin.submit(&form.clone().set("user", "member")).await, "user", "their own keys");
    assert_says(&studio.browser.get("/keys/new?user=robot").await.expect(400), "no user");

    let key = studio.key(Level::Read).await;
    let page = admin.get(&format!("/credentials/{}", key.id)).await.expect(200);
    assert_eq!(texts(&page, "[name=overlap], [name=budget]").len(), 0);
    let revoke = page.form("[action$=revoke]");
    for action in ["rotate", "limits"] {
        let form = crate::harness::Form { action: revoke.action.join(action).unwrap(), ..revoke.clone() };
        admin.submit(&form.set("overlap", "1h")).await.expect(403);
    }
    admin.submit(&revoke).await.expect(303);
    assert_eq!(studio.outcome(&key.secret, "list_media").await, "revoked");
}

#[tokio::test]
async fn a_long_list_is_paged() {
    let studio = Studio::open().await;
    let oldest = studio.key(Level::Create).await;
    studio.app.clock.advance(HOUR);
    for _ in 0..50 {
        studio.key(Level::Read).await;
    }
    let first = studio.browser.get("/keys").await;
    assert!(texts(&first, "tbody tr").len() == 50 && !first.body.contains(&oldest.id));
    let link = first.body.split("rel=\"next\" href=\"").nth(1).unwrap().split('"').next().unwrap();
    assert_eq!(texts(&studio.browser.get(link).await, "[data-label=Access], [rel=next]"), ["Read and create"]);
}

#[tokio::test]
async fn a_link_with_a_toolset_that_is_not_on_offer_never_gives_them_all() {
    let Studio { app, browser, .. } = Studio::open().await;
    let only_images = Some(&["image".to_owned()][..]);
    app.set_access("member", "studio", Some(Level::Create), only_images).await;
    for (query, words) in
        [("toolsets=flim", "no toolset"), ("Toolset=image,flim", "no toolset"), ("toolsets=film", "may not use")]
    {
        let page = browser.get(&format!("/keys/new?{query}")).await;
        assert_mistake(&page, "toolsets", words);
        assert_mistake(&browser.submit(&page.form("[name=level]")).await, "toolsets", words);
    }
    assert_eq!(app.audit("key.created").await.len(), 0);
}

#[tokio::test]
async fn a_resources_own_scopes_can_be_ticked_by_hand_or_by_a_link() {
    let Studio { app, browser, .. } = Studio::open().await;
    let scopes = "[scopes.files]\nlevel = \"read\"\n[scopes.publish]\nlevel = \"create\"\ndescription = \"Put online\"";
    let drive = app.resource_at("drive", Location::Uri("https://drive.example/mcp"), Some(scopes)).await;
    let page = browser.get("/keys/new?resource=drive").await;
    assert_eq!(
        texts(&page, "[type=checkbox][name=scope] + span"),
        ["files", "publish Put online (only with Read and create)"]
    );
    let linked = browser.get("/keys/new?resource=drive&scope=create+read+publish").await;
    for (form, scope) in [
        (page.form("[name=level]").also("scope", "files"), "read files"),
        (linked.form("[name=level]"), "read create publish"),
    ] {
        assert_eq!(app.introspect(&drive, &text(&browser.submit(&form).await, "#key")).await["scope"], scope);
    }
}

#[tokio::test]
async fn saving_one_limit_undoes_no_change_to_another() {
    let studio = Studio::open().await;
    let (browser, path) = (&studio.browser, format!("/credentials/{}", studio.key(Level::Create).await.id));
    let form = browser.get(&path).await.form("[name=rate]");
    browser.submit(&form.clone().set("budget", "100")).await.expect(303);
    browser.submit(&form.set("rate", "5")).await.expect(303);
    let saved = browser.get(&path).await.form("[name=rate]");
    assert_eq!([saved.value("budget"), saved.value("rate")], [Some("100"), Some("5")]);
    browser.submit(&saved.set("budget", "")).await.expect(303);
    assert_eq!(browser.get(&path).await.form("[name=rate]").value("budget"), Some(""));
}

#[tokio::test]
async fn a_key_that_is_refused_is_not_called_active() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let key = app.key(&app.user("robot", Role::Service).await, &studio.resource, Level::Read).await;
    let shown = async || {
        let page = admin.get(&format!("/credentials/{}", key.id)).await;
        assert_eq!(text(&admin.get("/admin/credentials").await, "[data-label=State]"), text(&page, "h1 .badge"));
        assert_eq!(texts(&page, "[action$=revoke]").len(), 1);
        (text(&page, "h1 .badge"), texts(&page, "#rotate").len())
    };
    assert_eq!(shown().await, ("Active".into(), 1));
    app.set_access("robot", "studio", None, None).await;
    assert_eq!(shown().await.0, "No access");
    app.disable_user("robot").await;
    assert_eq!(shown().await, ("Owner disabled".into(), 0));
}

#[tokio::test]
async fn limits_are_read_as_people_type_them_and_shown_in_the_operators_unit() {
    let studio = Studio::open().await;
    studio.app.set("price_unit", "credits").await;
    let form = studio.browser.get("/keys/new").await.form("[name=level]");
    let form = form.set("budget", "1.000").set("max_price", "40 credits").set("rate", "60/min");
    studio.browser.submit(&form).await.expect(200);
    let list = studio.browser.get("/keys").await;
    let page = studio.browser.get(list.form("[action$=revoke]").action.path().trim_end_matches("/revoke")).await;
    for words in ["1,000 credits total", "at most 40 credits a call", "60 a minute"] {
        assert_says(&page, words);
    }
}
