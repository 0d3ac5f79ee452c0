//! MCP resources and prompts.

use serde_json::json;
use valetkey::guard::{Caller, Guard};

use super::{Protected, Studio, outcome};
use crate::harness::{Choice, Limits, Location, TestKey, TestResource, send};

const CATALOG: &str = r#"
[actions.list_media]
level = "read"
toolset = "image"
page = "ui://gallery/view"
[actions.list_films]
level = "read"
toolset = "film"
[resources."file:///images/"]
toolset = "image"
[prompts.sketch]
toolset = "image"
"#;

async fn gallery() -> (Studio, TestResource) {
    let studio = Studio::start().await;
    let gallery = studio.app.resource_at("gallery", Location::Uri("https://gallery.example"), Some(CATALOG)).await;
    (studio, gallery)
}

async fn caller(studio: &Studio, at: &TestResource, key: &TestKey) -> Caller {
    Protected::by(Guard::new(&studio.app.issuer, &at.uri, &at.id, &at.secret).unwrap()).await.caller(&key.secret).await
}

#[tokio::test]
async fn a_key_with_toolsets_reads_and_lists_only_what_is_in_them() {
    let (studio, gallery) = gallery().await;
    let uris = ["file:///images/a.png", "ui://gallery/view", "file:///images/../secret", "file:///films/a.mp4"];
    let prompts = ["sketch", "storyboard"];
    for (toolset, readable, gettable) in [(None, 4, 2), (Some("image"), 2, 1), (Some("film"), 0, 0)] {
        let choice = Choice { toolsets: toolset.map(|name| vec![name.to_owned()]), ..Choice::default() };
        let caller = caller(&studio, &gallery, &studio.app.key_with(&studio.owner, &gallery, choice).await).await;
        let expected = |is_allowed| if is_allowed { "allowed" } else { "outside_toolsets" };
        for (position, uri) in uris.iter().enumerate() {
            assert_eq!(outcome(caller.check_resource(uri).await), expected(position < readable), "{uri}");
        }
        for (position, name) in prompts.iter().enumerate() {
            assert_eq!(outcome(caller.check_prompt(name, None).await), expected(position < gettable), "{name}");
        }
        assert_eq!(caller.filter_resources(uris.to_vec(), |uri| uri).await.unwrap(), uris[..readable]);
        assert_eq!(caller.filter_prompts(prompts.to_vec(), |name| name).await.unwrap(), prompts[..gettable]);
    }
}

#[tokio::test]
async fn a_list_of_long_uris_is_filtered_whole_and_only_a_read_counts_in_the_rate() {
    let (studio, gallery) = gallery().await;
    let choice = Choice { limits: Limits { rate: Some(1), ..Limits::default() }, ..Choice::default() };
    let key = studio.app.key_with(&studio.owner, &gallery, choice).await;
    let caller = caller(&studio, &gallery, &key).await;
    let uris: Vec<_> = (0..600).map(|number| format!("file:///images/{number:02000}")).collect();
    assert_eq!(caller.filter_resources(uris.clone(), |uri| uri).await.unwrap(), uris);

    let dry_run = json!({ "token": key.secret, "uri": uris[0], "dry_run": true });
    assert_eq!(studio.app.check(&gallery, dry_run).await["allowed"], true);
    assert_eq!(outcome(caller.check_resource(&uris[0]).await), "allowed");
    assert_eq!(outcome(caller.check_prompt("sketch", None).await), "rate_limited");

    let both = json!({ "token": key.secret, "action": "list_media", "uri": "file:///films/a.mp4" });
    send(studio.app.check_request(&gallery).json(&both)).await.expect_error(400, "invalid_request", "at most one");
}
