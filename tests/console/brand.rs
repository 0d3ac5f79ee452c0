//! The operator's name, logo, colour, links and unit.

use crate::console::studio::{Studio, assert_mistake, text, texts};
use crate::harness::{Role, send};

const SCRIPTED: &str =
    "\u{FEFF}<?xml version=\"1.0\"?>\r\n<svg xmlns=\"http://www.w3.org/2000/svg\"><script>alert(1)</script></svg>\r\n";

#[tokio::test]
async fn the_name_and_links_are_on_every_kind_of_page() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.set("display_name", "👩‍💻 IT").await;
    app.set("display_name", "  Bau &  <Co>  ").await;
    app.set("imprint_url", "example.com/impressum").await;
    app.set("privacy_url", "https://example.com/privacy?a=\"><b>").await;
    app.set("help_url", "it@example.com").await;
    let consent = app.authorize_path(&app.public_client().await, &[]);
    for path in ["/login", "/keys", "/credentials/none", &consent] {
        let page = browser.get(path).await;
        assert_eq!(text(&page, ".brand"), "Bau & <Co>");
        assert!(text(&page, "title").ends_with("· Bau & <Co>"));
        assert_eq!(texts(&page, "footer a"), ["Help", "Privacy", "Imprint"]);
        assert_eq!(texts(&page, "[href='mailto:it@example.com'], [href='https://example.com/impressum']").len(), 2);
    }
}

#[tokio::test]
async fn a_value_that_could_run_or_mislead_is_refused() {
    let Studio { app, .. } = Studio::open().await;
    for (setting, value) in [
        ("help_url", "javascript:alert(1)"),
        ("help_url", " JavaScript://example.com/%0aalert(1)"),
        ("help_url", "javascript:1/alert(1)"),
        ("imprint_url", "data:text/html,x"),
        ("imprint_url", "https://user:secret@example.com"),
        ("privacy_url", "/privacy"),
        ("accent_color", "red; } body { display: none"),
        ("display_name", "a\u{202E}b"),
        ("price_unit", "credit/"),
        ("language", "fr"),
        ("time_zone", "Mars/Olympus"),
    ] {
        assert!(app.try_set(setting, Some(value)).await.is_err(), "{setting} took {value}");
    }
}

#[tokio::test]
async fn a_link_needs_no_scheme_even_with_a_port() {
    let Studio { app, .. } = Studio::open().await;
    app.set("imprint_url", "example.com:8443/impressum").await;
    assert_eq!(app.settings().await.imprint_url.as_deref(), Some("https://example.com:8443/impressum"));
}

#[tokio::test]
async fn a_pale_accent_is_darkened_on_light_pages_only() {
    let Studio { app, browser, .. } = Studio::open().await;
    assert!(!browser.get("/login").await.body.contains("accent.css"));
    app.set("accent_color", "FFE600").await;
    assert!(browser.get("/login").await.body.contains("accent.css"));
    let sheet = send(app.get("/assets/accent.css")).await.expect(200).body;
    let (light, dark) = sheet.split_once("@media").unwrap();
    assert!(light.contains("--accent: #7") && dark.contains("--accent: #ffe600"), "{sheet}");
}

#[tokio::test]
async fn a_logo_is_a_picture_that_can_run_no_script() {
    let studio = Studio::open().await;
    let (app, admin) = (&studio.app, studio.other("admin", Role::Admin).await);
    let form = admin.get("/admin/settings/logo").await.form("[name=logo]");
    let page = "<html><svg xmlns=\"http://www.w3.org/2000/svg\"/></html>";
    assert_mistake(&admin.upload(&form, "logo", page.as_bytes()).await, "logo", "PNG, JPEG, WebP or SVG");
    let photograph = [&b"\xff\xd8\xff"[..], &[0; 256 * 1024]].concat();
    assert_mistake(&admin.upload(&form, "logo", &photograph).await, "logo", "at most 256 KiB");

    admin.upload(&form, "logo", SCRIPTED.as_bytes()).await.expect(303);
    assert_eq!(texts(&app.browser().get("/login").await, "img.logo").len(), 1);
    let logo = send(app.get("/assets/logo")).await.expect(200);
    assert_eq!(logo.header("content-type"), Some("image/svg+xml"));
    let policy = logo.header("content-security-policy").unwrap();
    assert!(policy.ends_with("sandbox") && !policy.contains("script-src"), "{policy}");
    assert_eq!(logo.header("content-disposition"), Some("attachment"));
    assert_eq!(logo.header("x-content-type-options"), Some("nosniff"));

    app.command("logo remove").await;
    send(app.get("/assets/logo")).await.expect(404);
    assert!(texts(&admin.get("/keys").await, "img.logo").is_empty());
}

#[tokio::test]
async fn an_amount_has_its_unit_in_the_right_number() {
    let Studio { app, .. } = Studio::open().await;
    assert_eq!(app.settings().await.amount(40), "40");
    app.set("price_unit", "credit / credits").await;
    let settings = app.settings().await;
    assert_eq!([0, 1, 40].map(|amount| settings.amount(amount)), ["0 credits", "1 credit", "40 credits"]);
}
