//! The page that tells a member how to add their servers to an assistant.

use base64::prelude::*;
use percent_encoding::percent_decode_str;
use scraper::{Html, Selector};
use serde_json::{Value, json};

use crate::console::studio::{Studio, assert_says, text, texts};
use crate::harness::{CATALOG, Level, Location, Reply, Role, Setup, TestApp};

const URL: &str = "https://studio.example/mcp";

fn install_link(page: &Reply) -> Option<url::Url> {
    let (page, link) = (Html::parse_document(&page.body), Selector::parse(".server a.primary").unwrap());
    page.select(&link).next().map(|link| link.attr("href").unwrap().parse().unwrap())
}

fn json_in(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

async fn progress(studio: &Studio) -> String {
    text(&studio.browser.get("/connect").await, "[data-server=studio] .progress")
}

#[tokio::test]
async fn each_client_gets_its_own_link_line_or_file() {
    let app = TestApp::start_with(Setup { issuer: Some("https://auth.example".into()), ..Setup::default() }).await;
    app.resource_at("my.studio", Location::Uri(URL), Some(CATALOG)).await;
    app.user("member", Role::Member).await;
    let browser = app.signed_in("member").await;
    let open = async |client: &str| browser.get(&format!("/connect?client={client}")).await.expect(200);
    let parameter = |link: &url::Url, name: &str| link.query_pairs().find(|it| it.0 == name).unwrap().1.into_owned();

    let claude = open("unknown").await;
    assert_eq!([text(&claude, ".clients [aria-current]"), text(&claude, "#url-1")], ["Claude", URL]);
    let link = install_link(&claude).unwrap();
    assert!(link.as_str().starts_with("https://claude.ai/customize/connectors?modal=add-custom-connector&"), "{link}");
    assert_eq!([parameter(&link, "connectorName"), parameter(&link, "connectorUrl")], ["my-studio", URL]);
    assert_says(&open("chatgpt").await, "turn on developer mode");
    assert_eq!(
        text(&open("claude-code").await, "#step-1-1"),
        format!("claude mcp add --scope user --transport http my-studio '{URL}'")
    );
    assert_eq!(text(&open("codex").await, "#step-1-1"), format!("codex mcp add my-studio --url '{URL}'"));

    let cursor = open("cursor").await;
    let link = install_link(&cursor).unwrap();
    assert!(link.as_str().starts_with("cursor://anysphere.cursor-deeplink/mcp/install?name=my-studio&"), "{link}");
    let config = String::from_utf8(BASE64_STANDARD.decode(parameter(&link, "config")).unwrap()).unwrap();
    assert_eq!(json_in(&config), json!({ "url": URL }));
    assert_eq!(json_in(&text(&cursor, "#step-1-1")), json!({ "mcpServers": { "my-studio": { "url": URL } } }));

    let vscode = open("vscode").await;
    let link = install_link(&vscode).unwrap();
    let config = percent_decode_str(link.as_str().strip_prefix("vscode:mcp/install?").unwrap()).decode_utf8().unwrap();
    assert_eq!(json_in(&config), json!({ "name": "my-studio", "type": "http", "url": URL }));
    assert_eq!(
        json_in(&text(&vscode, "#step-1-1")),
        json!({ "servers": { "my-studio": { "type": "http", "url": URL } } })
    );
    assert_eq!(json_in(&text(&open("n8n").await, "#step-1-1"))["nodes"][0]["parameters"]["endpointUrl"], URL);
}

#[tokio::test]
async fn a_member_sees_only_the_servers_that_they_may_use() {
    let studio = Studio::open().await;
    studio.app.resource("vault").await;
    studio.app.set_access("member", "vault", None, None).await;
    studio.app.set_access("member", "studio", Some(Level::Read), None).await;
    let page = studio.browser.get("/connect").await;
    assert_eq!(texts(&page, ".server h2"), ["studio Read only"]);
    studio.app.set_access("member", "studio", None, None).await;
    assert_says(&studio.browser.get("/connect").await, "There is no server for you yet");
}

#[tokio::test]
async fn it_turns_to_connected_at_the_persons_own_first_call_and_names_who_called() {
    let studio = Studio::open().await;
    studio.app.set("record_reads", "off").await;
    let other = studio.app.user("other", Role::Member).await;
    studio.outcome(&studio.app.key(&other, &studio.resource, Level::Read).await.secret, "list_media").await;
    assert_eq!(progress(&studio).await, "Not connected");

    let grant = studio.app.grant(&studio.browser, &studio.resource, "read").await;
    let name = studio.app.credential(&grant.id).await.name;
    assert_eq!(studio.outcome(&grant.access_token, "draw_image").await, "insufficient_scope");
    assert!(progress(&studio).await.starts_with(&format!("Almost there {name} is signed in.")));
    studio.outcome(&grant.access_token, "list_media").await;
    assert_eq!(progress(&studio).await, format!("Connected {name}"));
    studio.app.revoke(&grant.id).await;
    assert_eq!(progress(&studio).await, "Not connected");

    studio.outcome(&studio.key(Level::Read).await.secret, "list_media").await;
    assert_eq!(progress(&studio).await, "Connected studio key");
}

#[tokio::test]
async fn it_says_what_stands_in_the_way_and_offers_nothing_that_cannot_work() {
    let studio = Studio::open().await;
    let open = async |client: &str| studio.browser.get(&format!("/connect?client={client}")).await;
    let relay = json!({ "mcpServers": { "studio": { "command": "valetkey", "args": ["connect", URL] } } });

    let (chatgpt, claude) = (open("chatgpt").await, open("claude").await);
    assert_says(&chatgpt, "ChatGPT calls from the internet, and cannot reach this server");
    assert!(texts(&chatgpt, ".server details").is_empty() && install_link(&claude).is_none());
    assert_eq!(json_in(&text(&claude, "#step-1-2")), relay);
    assert!(texts(&open("cursor").await, ".notice").is_empty());

    studio.app.command("resource set studio --require-dpop on").await;
    let cursor = open("cursor").await;
    assert_says(&cursor, "(DPoP)");
    assert_eq!(text(&cursor, "#step-1-1"), format!("valetkey login '{URL}'"));
    assert_eq!(json_in(&text(&cursor, "#step-1-2")), relay);

    studio.app.set_paused("studio", true).await;
    studio.app.set("registration", "off").await;
    assert!(progress(&studio).await.starts_with("Paused"));
    assert_says(&open("cursor").await, "Only applications that an admin has allowed");

    let upstream = format!("{}/nothing", studio.app.url);
    studio
        .app
        .command(&format!("resource add tracker --upstream {upstream} --upstream-oauth --default-access read"))
        .await;
    let page = open("cursor").await;
    assert_eq!(texts(&page, ".server a[href^='/connections/']"), ["Connect your account"]);
    assert_eq!(texts(&page, "[data-server=tracker] a[href='/connections/tracker']").len(), 1);
}
