//! An admin changes a client, of each origin.

use serde_json::json;

use super::management::{ELSEWHERE, Registration};
use crate::harness::{DAY, REDIRECT_URI, TestApp};
use crate::service::oauth::support::{DEVICE_GRANT, World, expect_error_page, public, text};

#[tokio::test]
async fn a_removed_redirect_ends_at_once_with_its_codes_and_grants_go_on() {
    let world = World::start().await;
    let id =
        text(&world.command(&format!("client add desk --public --redirect-uri {REDIRECT_URI}")).await["client_id"]);
    let (tokens, code) = (world.tokens_for(&id, &[]).await, world.code_for(&id, &[]).await);
    world.command("client set desk --name Desktop").await;
    assert!(world.authorize(&id, &[]).await.expect(200).text().contains("Desktop"));
    world.redeem(&id, &code).await.expect(200);

    let code = world.code_for(&id, &[]).await;
    world.command(&format!("client set desktop --redirect-uri {ELSEWHERE}")).await;
    expect_error_page(&world.authorize(&id, &[]).await, "not one that");
    world.redeem(&id, &code).await.expect_error(400, "invalid_grant", "expired");
    world.authorize(&id, &[("redirect_uri", ELSEWHERE)]).await.expect(200);
    world.refresh(&id, &tokens.refresh).await.expect(200);
    let told = world.command("audit list").await.to_string();
    assert!(told.contains("name from desk to Desktop"), "{told}");
}

#[tokio::test]
async fn a_device_client_gets_the_code_flow_with_its_first_redirect() {
    let world = World::start().await;
    let id = text(&world.command("client add desk --public").await["client_id"]);
    world.command(&format!("client set desk --redirect-uri {REDIRECT_URI}")).await;
    world.tokens_for(&id, &[]).await;
    assert_eq!(world.command("client set desk --redirect-uri NONE").await["redirect_uris"], json!([]));
}

#[tokio::test]
async fn an_edit_is_checked_as_a_new_client_is() {
    let app = TestApp::start().await;
    let options =
        format!("--require-dpop --require-par --post-logout-redirect-uri {ELSEWHERE} --id-token-algorithm es256");
    app.command(&format!("client add wiki {options}")).await;
    app.command("client add other").await;
    let before = app.command("client show wiki").await;
    let shown =
        ["require_dpop", "require_par", "post_logout_redirect_uris", "id_token_algorithm"].map(|it| &before[it]);
    assert_eq!(json!(shown), json!([true, true, [ELSEWHERE], "ES256"]));
    for (options, cause) in [
        ("--name OTHER", "already a client named"),
        ("--name new --redirect-uri http://wiki.example/cb", "plain http"),
        ("--post-logout-redirect-uri javascript:x", "a redirect URI"),
    ] {
        app.refuses(&format!("client set wiki {options}"), cause).await;
    }
    app.refuses("client set wiki", "say what to change").await;
    assert_eq!(app.command("client show wiki").await, before);
    let after = app.command("client set wiki --require-dpop off").await;
    assert_eq!((&after["require_dpop"], &after["require_par"]), (&json!(false), &json!(true)));
}

#[tokio::test]
async fn a_registered_client_cannot_undo_what_an_admin_set_until_it_is_unlocked() {
    let app = TestApp::start().await;
    let client =
        Registration::of(&app, json!({"redirect_uris": [REDIRECT_URI, ELSEWHERE], "client_name": "Own"})).await;
    let options = format!("--name Checked --redirect-uri {REDIRECT_URI} --require-dpop --require-par");
    app.command(&format!("client set {} {options}", client.id())).await;
    let answer_to_put = async || {
        let answer = client.put(&app, json!({})).await.expect(200).json();
        let members =
            ["client_name", "redirect_uris", "dpop_bound_access_tokens", "require_pushed_authorization_requests"];
        json!(members.map(|member| &answer[member]))
    };
    assert_eq!(answer_to_put().await, json!(["Checked", [REDIRECT_URI], true, true]));
    app.command(&format!("client set {} --unlock --require-par", client.id())).await;
    assert_eq!(answer_to_put().await, json!(["Own", [REDIRECT_URI, ELSEWHERE], false, true]));
}

#[tokio::test]
async fn what_an_admin_set_outlasts_a_new_document_the_clean_up_and_pinning() {
    let (mut world, host) = World::with_host().await;
    let publish = |uris| {
        let document = public(json!({"client_id": host.url("/client.json"), "redirect_uris": uris}));
        host.publish("/client.json", &document)
    };
    let id = publish(json!([REDIRECT_URI]));
    world.authorize(&id, &[]).await.expect(200);
    world.command(&format!("client set {id} --name Checked --require-dpop")).await;

    publish(json!([ELSEWHERE]));
    world.much_later(8 * DAY).await;
    // A registration sets off the clean-up.
    world.public_client().await;
    assert!(world.authorize(&id, &[("redirect_uri", ELSEWHERE)]).await.expect(200).text().contains("Checked"));
    assert_eq!(world.command(&format!("client show {id}")).await["require_dpop"], true);
    world.pin_document(&id, None).await;
    let shown = world.command(&format!("client show {id}")).await;
    assert_eq!(json!([shown["origin"], shown["name"], shown["require_dpop"]]), json!(["pinned", "Checked", true]));
}

#[tokio::test]
async fn a_locked_client_finds_no_way_round_its_redirects_and_can_send_back_what_it_read() {
    let app = TestApp::start().await;
    let client = Registration::of(&app, json!({})).await;
    app.command(&format!("client set {} --redirect-uri none", client.id())).await;
    let wider = client.put(&app, json!({"grant_types": ["authorization_code", DEVICE_GRANT]})).await;
    wider.expect_error(403, "access_denied", "add a grant type");
    client.delete(&app).await.expect_error(403, "access_denied", "delete itself");
    let read = client.get(&app).await.json();
    assert_eq!(client.put(&app, read.clone()).await.expect(200).json(), read);
    app.command(&format!("client set {} --unlock", client.id())).await;
    client.delete(&app).await.expect(204);
}
