//! The consent page, by redirect and by device code.

use serde_json::{Value, json};

use crate::console::studio::{Studio, assert_mistake, assert_says, text, texts};
use crate::harness::{Form, Level, Location, PASSWORD, ResourceEdit, send};

const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
const SCOPED: &str = r#"
[scopes."files:read"]
level = "read"
description = "Read your files"

[scopes."files:write"]
level = "create"
description = "Change your files"

[actions.read_file]
level = "read"
scope = "files:read"
"#;

/// Allows, and returns the token response.
async fn allow(studio: &Studio, client_id: &str, form: Form) -> Value {
    let answer = studio.browser.submit(&form.set("decision", "allow")).await.expect(303);
    studio.app.redeem(client_id, &answer.redirect_params()["code"]).await.expect(200).json()
}

#[tokio::test]
async fn consent_follows_sign_in_and_says_who_asks_for_what() {
    let Studio { app, .. } = Studio::open().await;
    let (browser, path) = (app.browser(), app.authorize_path(&app.public_client().await, &[]));
    let form = browser.open(&path).await.form("[name=password]").set("username", "member").set("password", PASSWORD);
    let page = browser.follow(browser.submit(&form).await).await.expect(200);
    for words in ["Test client", "Unverified", "127.0.0.1:7777", "https://studio.example/mcp", "on this computer"] {
        assert_says(&page, words);
    }
    assert_eq!([text(&page, "#count-read"), text(&page, "#count-create")], ["2 of 4 tools", "3 of 4 tools"]);
    assert_eq!(page.form("[name=decision]").value("level"), Some("read"));

    browser.allow(&path, "read").await;
    browser.get(&path).await.expect(200).form("[name=decision]");
}

#[tokio::test]
async fn a_consent_form_cannot_be_finished_in_another_browser() {
    let studio = Studio::open().await;
    let path = studio.app.authorize_path(&studio.app.public_client().await, &[]);
    let form = studio.browser.get(&path).await.form("[name=decision]").set("decision", "allow");
    studio.app.signed_in("member").await.submit(&form).await.expect(403);
    assert_eq!(studio.app.audit("consent.given").await.len(), 0);
}

#[tokio::test]
async fn only_an_explicit_allow_gives_a_code() {
    let Studio { app, browser, .. } = Studio::open().await;
    let path = app.authorize_path(&app.public_client().await, &[("decision", "allow"), ("level", "create")]);
    let form = browser.get(&path).await.form("[name=decision]");
    browser.submit(&form).await.expect(400);
    browser.submit(&form.clone().set("preview", "yes")).await.expect(200);
    assert_mistake(&browser.submit(&form.clone().set("decision", "allow").without("level")).await, "level", "Choose");
    let denied = browser.submit(&form.set("decision", "deny").set("budget", "nonsense")).await.redirect_params();
    assert_eq!([&denied["error"], &denied["state"], &denied["iss"]], ["access_denied", "the state", &app.issuer]);
    assert_eq!(app.audit("consent.given").await.len(), 0);
}

#[tokio::test]
async fn the_person_may_choose_up_to_their_own_access() {
    let studio = Studio::open().await;
    let (app, client_id) = (&studio.app, studio.app.public_client().await);
    let path = app.authorize_path(&client_id, &[("scope", "read")]);
    let form = studio.browser.get(&path).await.form("[name=decision]").set("level", "create");
    assert_eq!(allow(&studio, &client_id, form.clone()).await["scope"], "read create");

    app.set_access("member", "studio", Some(Level::Read), None).await;
    let refused = studio.browser.submit(&form.clone().set("decision", "allow")).await;
    assert_mistake(&refused, "level", "Only read");
    assert_eq!(texts(&refused, "[name=level][value=create][disabled]").len(), 1);

    app.set_access("member", "studio", None, None).await;
    assert_eq!(texts(&studio.browser.get(&path).await, "[name=decision]"), ["Deny"]);
    studio.browser.submit(&form.set("decision", "allow")).await.expect(403);
}

#[tokio::test]
async fn toolsets_and_limits_chosen_at_consent_bind_the_grant() {
    let studio = Studio::open().await;
    let client_id = studio.app.public_client().await;
    let form = studio.browser.get(&studio.app.authorize_path(&client_id, &[])).await.form("[name=decision]");
    let form = form.also("toolsets", "film").set("rate", "1.5");
    let refused = studio.browser.submit(&form.set("decision", "allow")).await;
    assert_mistake(&refused, "rate", "whole number");
    assert_eq!(text(&refused, "#count-read"), "1 of 4 tools");
    assert_eq!(texts(&refused, "details[open] #error-rate").len(), 1);

    let tokens = allow(&studio, &client_id, refused.form("[name=decision]").set("rate", " 1 ")).await;
    let token = tokens["access_token"].as_str().unwrap();
    for (action, outcome) in
        [("list_media", "outside_toolsets"), ("list_films", "allowed"), ("list_films", "rate_limited")]
    {
        assert_eq!(studio.outcome(token, action).await, outcome);
    }
}

#[tokio::test]
async fn a_resources_own_scopes_are_preselected_and_can_be_changed() {
    let studio = Studio::open().await;
    let files = studio.app.resource_at("files", Location::Uri("https://files.example/mcp"), Some(SCOPED)).await;
    let client_id = studio.app.public_client().await;
    let path = studio.app.authorize_path(&client_id, &[("resource", &files.uri), ("scope", "files:read files:write")]);
    assert_says(&studio.browser.get(&path).await, "Change your files");
    let hidden_fields_alone = |mut form: Form| {
        form.fields.retain(|(name, _)| ["csrf", "ticket", "resource", "details_of"].contains(&name.as_str()));
        form.set("level", "create")
    };
    let edits: [(&dyn Fn(Form) -> Form, &str); 4] = [
        (&|form| form, "read create files:read files:write"),
        (&hidden_fields_alone, "read create files:read files:write"),
        (&|form| form.set("level", "read"), "read files:read"),
        (&|form| form.without("scope"), "read create"),
    ];
    for (edit, scope) in edits {
        let form = studio.browser.get(&path).await.form("[name=decision]");
        assert_eq!(allow(&studio, &client_id, edit(form)).await["scope"], scope);
    }
}

#[tokio::test]
async fn the_person_picks_the_resource_only_when_the_client_names_none() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    let (archive, client_id) = (app.resource("archive").await, app.public_client().await);
    let form = browser.get(&app.authorize_path(&client_id, &[])).await.form("[name=decision]");
    assert_mistake(&browser.submit(&form.clone().set("decision", "allow")).await, "resource", "Choose one");
    let tokens = allow(&studio, &client_id, form.set("resource", "archive")).await;
    assert_eq!(app.outcome(&archive, tokens["access_token"].as_str().unwrap(), "list_media").await, "allowed");

    let named = app.authorize_path(&client_id, &[("resource", &studio.resource.uri)]);
    let form = browser.get(&named).await.form("[name=decision]").set("resource", "archive");
    browser.submit(&form.set("decision", "allow")).await.expect(400);
}

#[tokio::test]
async fn an_error_redirects_only_to_a_trusted_address() {
    let Studio { app, .. } = Studio::open().await;
    let no_pkce = ("code_challenge", "");
    let local = app.public_client().await;
    assert_eq!(
        app.browser().get(&app.authorize_path(&local, &[no_pkce])).await.redirect_params()["error"],
        "invalid_request"
    );

    let web = "https://client.example/callback";
    let client = app.register(json!({ "redirect_uris": [web], "token_endpoint_auth_method": "none" })).await.json();
    let path = app.authorize_path(client["client_id"].as_str().unwrap(), &[no_pkce, ("redirect_uri", web)]);
    let page = app.browser().get(&path).await.expect(400);
    assert_says(&page, "PKCE is required");
    assert_eq!(text(&page, &format!("a[href^='{web}?error=invalid_request']")), "Return to client.example");

    let page = app.browser().get(&app.authorize_path(&local, &[("redirect_uri", web)])).await.expect(400);
    assert_eq!(texts(&page, "main a").len(), 0);
    assert_says(&app.browser().get(&app.authorize_path("gone", &[])).await.expect(400), "Add the server again");
}

#[tokio::test]
async fn a_device_code_leads_to_the_same_consent() {
    let Studio { app, browser, .. } = Studio::open().await;
    let metadata =
        json!({ "client_name": "Terminal", "grant_types": [DEVICE_GRANT], "token_endpoint_auth_method": "none" });
    let client = app.register(metadata).await.expect(201).json();
    let client_id = ("client_id", client["client_id"].as_str().unwrap());
    for (decision, field, value) in [("allow", "scope", "read create"), ("deny", "error", "access_denied")] {
        let codes = send(app.post("/device_authorization").form(&[client_id])).await.expect(200).json();
        let code = codes["user_code"].as_str().unwrap();
        let entry = browser.get("/device").await.form("[name=user_code]");
        assert_mistake(&browser.submit(&entry.clone().set("user_code", "BBBB-BBBB")).await, "user_code", "wrong");
        let by_link = browser.get(&format!("/device?user_code={code}&decision=allow&level=create")).await.expect(200);
        assert_says(&by_link, "Asked from");

        let typed = browser.submit(&entry.set("user_code", &code.to_lowercase().replace('-', " "))).await.expect(200);
        let form = typed.form("[name=decision]").set("level", "create").set("decision", decision);
        assert_says(&browser.follow(browser.submit(&form).await).await, "return to the device");
        let poll = [("grant_type", DEVICE_GRANT), client_id, ("device_code", codes["device_code"].as_str().unwrap())];
        assert_eq!(app.token(&poll).await.json()[field], value);
    }
}

#[tokio::test]
async fn a_paused_resource_is_said_to_be_paused_and_cannot_be_allowed() {
    let studio = Studio::open().await;
    let (app, browser) = (&studio.app, &studio.browser);
    let path = app.authorize_path(&app.public_client().await, &[]);
    let early = browser.get(&path).await.form("[name=decision]");
    let metadata = json!({ "grant_types": [DEVICE_GRANT], "token_endpoint_auth_method": "none" });
    let client = app.register(metadata).await.json();
    let device = send(app.post("/device_authorization").form(&[("client_id", &client["client_id"])])).await.json();
    let pause = ResourceEdit { paused: Some(true), ..ResourceEdit::default() };
    app.edit_resource("studio", pause).await;

    for address in [&path, device["verification_uri_complete"].as_str().unwrap()] {
        let page = browser.get(address).await.expect(200);
        assert_says(&page, "An admin has paused studio");
        assert_eq!(texts(&page, "[name=decision]"), ["Deny"]);
    }
    assert_says(&browser.submit(&early.clone().set("decision", "allow")).await.expect(403), "paused");
    assert_eq!(
        browser.submit(&early.clone().set("decision", "deny")).await.redirect_params()["error"],
        "temporarily_unavailable"
    );

    app.resource("archive").await;
    let overtaken = browser.submit(&early.set("decision", "allow").set("rate", "5")).await.expect(400);
    assert_says(&overtaken, "no longer offered");
    let form = overtaken.form("[name=decision]");
    assert_eq!([form.value("resource"), form.value("rate")], [Some("archive"), Some("5")]);
    app.set_access("member", "studio", None, None).await;
    assert!(!browser.get(&path).await.text().contains("paused"));
}

#[tokio::test]
async fn only_a_client_that_registers_is_told_to_register_again() {
    let Studio { app, browser, .. } = Studio::open().await;
    app.set("client_documents", "off").await;
    for (client, registers) in [("cli_gone", true), ("https://app.example/client.json", false)] {
        let page = browser.get(&app.authorize_path(client, &[])).await.expect(400);
        assert_eq!(page.text().contains("will register afresh"), registers, "{client}");
    }
}
