//! Adding, rotating, pinning and deleting clients.

mod machines;

use serde_json::json;

use super::{Console, assert_mistake, assert_says, attributes, texts};
use crate::harness::{REDIRECT_URI, Reply};

const NEW: &str = "/admin/clients/new";
const FORM: &str = "[name=auth]";

impl Console {
    async fn machine_token(&self, id: &str, secret: &str) -> Reply {
        self.app.token(&[("grant_type", "client_credentials"), ("client_id", id), ("client_secret", secret)]).await
    }
}

#[tokio::test]
async fn a_machine_client_is_added_rotated_and_deleted() {
    let console = Console::open().await;
    let added = console.submit(NEW, FORM, &[("name", "Nightly"), ("resource", "studio")]).await.expect(200);
    let (id, secret) = (texts(&added, "#client-id").concat(), texts(&added, "#secret").concat());
    let token =
        console.machine_token(&id, &secret).await.expect(200).json()["access_token"].as_str().unwrap().to_owned();
    assert_eq!(console.outcome(&token, "draw_image").await, "insufficient_scope");
    let found = console.complete("/admin/clients", "[name=q]", &[("q", &secret)]).await;
    assert_says(&found, "the secret of the client Nightly");
    assert!(!found.body.contains(&secret));

    let rotated = console.submit(&format!("/admin/clients/rotate?id={id}"), "form", &[]).await.expect(200);
    console.machine_token(&id, &secret).await.expect(401);
    console.machine_token(&id, &texts(&rotated, "#secret").concat()).await.expect(200);

    assert_says(&console.complete(&format!("/admin/clients/delete?id={id}"), "form", &[]).await, "No clients yet");
    assert_eq!(console.outcome(&token, "list_media").await, "invalid_credential");
}

#[tokio::test]
async fn mistakes_stand_beside_their_fields() {
    let console = Console::open().await;
    let uris = format!("{REDIRECT_URI}\r\n\r\n http://app.example/callback");
    let answer = console.submit(NEW, FORM, &[("name", "App"), ("auth", "public"), ("redirect_uris", &uris)]).await;
    assert_mistake(&answer, "redirect_uris", "plain http");
    let again = answer.form(FORM).set("redirect_uris", &format!(" {REDIRECT_URI} \r\n"));
    assert_mistake(
        &console.admin.submit(&again.clone().set("auth", "keys").set("jwks", "{")).await,
        "jwks",
        "not JSON",
    );
    assert_says(&console.admin.follow(console.admin.submit(&again).await.expect(303)).await, "None (public)");
}

#[tokio::test]
async fn a_pinned_document_serves_without_being_fetched() {
    let console = Console::open().await;
    let (pin, url) = ("/admin/clients/pin", "https://app.example/client.json");
    assert_mistake(
        &console.submit(pin, "[name=url]", &[("url", "app.example"), ("document", "{}")]).await,
        "url",
        "id",
    );
    let document = json!({ "client_id": url, "client_name": "Pinned app", "redirect_uris": [REDIRECT_URI] });
    console.complete(pin, "[name=url]", &[("url", url), ("document", &document.to_string())]).await;
    assert_says(&console.page(&console.app.authorize_path(url, &[])).await, "Pinned app");

    console.app.public_client().await;
    let list = console.complete("/admin/clients", "[name=q]", &[("q", "APP.example")]).await;
    assert_eq!(texts(&list, "tbody th a"), ["Pinned app"]);
    assert_says(&console.page(&attributes(&list, "tbody th a", "href")[0]).await, "Pinned document");
    assert_eq!(console.listed("/admin/clients?origin=registration", "tbody th a").await, ["Test client"]);
}

#[tokio::test]
async fn pages_hold_every_client_once() {
    let console = Console::open().await;
    let mut ids = Vec::new();
    for _ in 0..60 {
        ids.push(console.app.public_client().await);
    }
    ids.sort_by(|a, b| b.cmp(a));
    assert_eq!(console.listed("/admin/clients", "tbody th code").await, ids);
}

#[tokio::test]
async fn a_name_is_found_and_taken_in_any_letter_case() {
    let console = Console::open().await;
    console.complete(NEW, FORM, &[("name", "Éditeur Ü"), ("auth", "public")]).await;
    assert_eq!(console.listed("/admin/clients?q=éDITEUR+ü", "tbody th a").await, ["Éditeur Ü"]);
    assert_mistake(&console.submit(NEW, FORM, &[("name", "éditeur ü")]).await, "name", "already");
}

#[tokio::test]
async fn a_web_application_is_added_and_edited_and_an_open_page_undoes_nothing() {
    let console = Console::open().await;
    let fields = [("name", "Wiki"), ("redirect_uris", "https://wiki.example/cb"), ("require_par", "on")];
    let added = console.submit(NEW, FORM, &fields).await.expect(200);
    assert_eq!(texts(&added, ".facts dd").iter().filter(|fact| *fact == "Required").count(), 1);
    let edit = format!("/admin/clients/edit?id={}", texts(&added, "#client-id").concat());
    let form = console.page(&edit).await.form("[name=name]");
    console.app.command("client set wiki --require-dpop --redirect-uri https://wiki.example/new").await;

    let mistaken = console.admin.submit(&form.set("post_logout_redirect_uris", "javascript:x")).await;
    assert_mistake(&mistaken, "post_logout_redirect_uris", "redirect URI");
    let form = mistaken.form("[name=name]").set("post_logout_redirect_uris", " https://wiki.example/bye \r\n\r\n");
    console.admin.submit(&form.set("name", "Handbook").set("require_par", "off")).await.expect(303);
    let client = console.app.command("client show handbook").await;
    let shown =
        ["redirect_uris", "post_logout_redirect_uris", "require_dpop", "require_par", "grant_id"].map(|it| &client[it]);
    assert_eq!(json!(shown), json!([["https://wiki.example/new"], ["https://wiki.example/bye"], true, false, null]));
}

#[tokio::test]
async fn a_registered_client_is_found_by_its_token_and_only_what_is_edited_is_locked() {
    let console = Console::open().await;
    let uris = [REDIRECT_URI, "https://app.example/cb"];
    let asked = json!({ "client_name": "App", "redirect_uris": uris, "dpop_bound_access_tokens": true });
    let registered = console.app.register(asked).await.json();
    let [id, token] = ["client_id", "registration_access_token"].map(|it| registered[it].as_str().unwrap());
    let found = console.complete("/admin/clients", "[name=q]", &[("q", token)]).await;
    assert_says(&found, "the registration access token of the client App");
    assert!(!found.body.contains(token));

    let edit = format!("/admin/clients/edit?id={id}");
    console.complete(&edit, "[name=name]", &[("require_dpop", "on"), ("redirect_uris", &uris.join("\r\n"))]).await;
    assert_eq!(console.app.command(&format!("client show {id}")).await["locked"], json!(["DPoP"]));
    let unlocked = console.complete(&edit, "[name=name]", &[("unlock", "yes")]).await;
    assert!(!unlocked.text().contains("Locked"));
}

#[tokio::test]
async fn a_resource_is_made_to_require_dpop_in_its_settings() {
    let console = Console::open().await;
    let saved = console.complete("/admin/resources/studio/settings", "[name=rate]", &[("require_dpop", "on")]).await;
    assert_says(&saved, "API keys are refused");
    assert_eq!(console.app.command("resource show studio").await["require_dpop"], true);
    assert_eq!(console.app.audit("resource.changed").await[0]["detail"]["was"], json!({ "require_dpop": false }));
}
