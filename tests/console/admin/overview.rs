//! The overview.

mod failures;

use serde_json::json;

use super::{Console, assert_says, attributes, texts};
use crate::harness::{DAY, HOUR, Level, Location, PASSWORD, Role, TestApp};

#[tokio::test]
async fn an_empty_service_leads_through_the_first_steps() {
    let app = TestApp::start().await;
    let user = app.user("admin", Role::Admin).await;
    let admin = app.signed_in("admin").await;
    let next_step = async || attributes(&admin.get("/admin").await, ".steps .primary", "href");
    assert_eq!(next_step().await, ["/admin/new-resource"]);
    let location = Location::Uri("https://studio.example/mcp");
    let studio = app.resource_at("studio", location, None).await;
    assert_eq!(next_step().await, ["/admin/resources/studio/tools"]);
    app.outcome(&studio, &app.key(&user, &studio, Level::Create).await.secret, "anything").await;
    let page = admin.get("/admin").await;
    assert!(texts(&page, ".steps").is_empty());
    assert_eq!(texts(&page, ".totals dd"), ["1", "0"]);
}

#[tokio::test]
async fn the_chart_counts_calls_in_its_range_and_at_its_resource() {
    let console = Console::open().await;
    let key = console.named_key("reader", "30d").await;
    console.outcome(&key.secret, "list_media").await;
    console.app.clock.advance(30 * HOUR);
    for action in ["list_media", "list_media", "draw_image"] {
        console.outcome(&key.secret, action).await;
    }
    console.app.resource("shop").await;
    for (path, totals) in [
        ("/admin", ["2", "1"]),
        ("/admin?range=week", ["3", "1"]),
        ("/admin/resources/studio?range=month", ["3", "1"]),
        ("/admin/resources/shop", ["0", "0"]),
    ] {
        assert_eq!(texts(&console.page(path).await, ".totals dd"), totals, "{path}");
    }
    assert!(
        attributes(&console.page("/admin").await, "svg", "aria-label")[0].contains("2 calls allowed and 1 refused")
    );
}

#[tokio::test]
async fn keys_that_expire_soon_or_lie_unused_are_named() {
    let console = Console::open().await;
    console.app.set("pause_after", "off").await;
    let busy = console.named_key("busy", "90d").await;
    console.named_key("idle", "90d").await;
    console.named_key("ended", "20d").await;
    console.app.clock.advance(31 * DAY);
    console.named_key("soon", "3d").await;
    let replaced = console.named_key("replaced", "90d").await;
    console.app.rotate_key(&replaced.id, DAY).await;
    console.outcome(&busy.secret, "list_media").await;
    console.admin.sign_in("admin", PASSWORD).await.expect(303);
    let page = console.page("/admin").await;
    assert_eq!(texts(&page, "[aria-labelledby=expiring] li a"), ["soon"]);
    assert_eq!(texts(&page, "[aria-labelledby=unused] li a"), ["idle"]);
}

#[tokio::test]
async fn a_last_use_is_shown_at_once_and_moves_to_the_keys_row_after_a_day() {
    let console = Console::open().await;
    let app = &console.app;
    app.set("pause_after", "off").await;
    let key = console.named_key("early", "90d").await;
    console.named_key("never used", "90d").await;
    app.clock.advance(DAY);
    console.outcome(&key.secret, "list_media").await;
    app.flush_usage().await;
    let used_at = app.last_use(&key.id).await;
    let in_rows = async || {
        app.sweep().await;
        app.database.number("SELECT COUNT(last_used_at) FROM credentials").await
    };
    assert_eq!((used_at.is_some(), in_rows().await), (true, 0));

    app.clock.advance(31 * DAY);
    assert_eq!((in_rows().await, app.last_use(&key.id).await), (1, used_at));
    assert_eq!(app.database.number("SELECT COUNT(*) FROM recent_uses").await, 0);
    console.admin.sign_in("admin", PASSWORD).await.expect(303);
    assert_eq!(texts(&console.page("/admin").await, "[aria-labelledby=unused] li a"), ["early", "never used"]);
}

#[tokio::test]
async fn failures_are_grouped_with_their_cause_and_remedy() {
    let console = Console::open().await;
    let app = &console.app;
    let metadata = json!({ "client_name": "<b>Flows</b>", "redirect_uris": ["http://flows.example/callback"] });
    for _ in 0..2 {
        app.register(metadata.clone()).await.expect(400);
    }
    let client = app.public_client().await;
    app.browser().get(&app.authorize_path(&client, &[("resource", "https://other.example/mcp")])).await;
    app.set("registration", "off").await;
    app.register(json!({ "client_name": "Late", "redirect_uris": ["http://127.0.0.1/callback"] })).await;

    let page = console.page("/admin").await;
    assert_eq!(texts(&page, ".failures strong"), ["Late", "Test client", "<b>Flows</b>"]);
    assert_says(&page, "2 times");
    assert_says(&page, "https://other.example/mcp");
    assert_eq!(
        attributes(&page, ".failures dd a", "href"),
        ["/admin/settings#setting-registration", "/admin/resources", "/admin/settings#setting-http_redirect_origins"]
    );
    assert_eq!(texts(&console.page("/admin/settings").await, "#setting-http_redirect_origins").len(), 1);
}
