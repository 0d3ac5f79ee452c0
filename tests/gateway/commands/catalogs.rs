//! `catalog set` and `catalog rename-toolset`.

use serde_json::json;

use super::valetkey;
use crate::gateway::env::TestEnv;
use crate::harness::{CATALOG, Choice, Level, Ran, TestKey};

async fn set(env: &TestEnv, text: &str, flags: &str) -> Ran {
    let file = env.app.database.folder().join("catalog.toml");
    std::fs::write(&file, text).unwrap();
    valetkey(&env.app.database, &format!("catalog set studio {}{flags}", file.display()), "").await
}

async fn image_key(env: &TestEnv) -> TestKey {
    let choice = Choice { toolsets: Some(vec!["image".into()]), ..Choice::default() };
    env.app.key_with(&env.owner, &env.resource, choice).await
}

#[track_caller]
fn assert_refused(ran: &Ran, cause: &str) {
    assert!(ran.code == 1 && ran.stderr.contains(cause), "{cause}: {}{}", ran.stdout, ran.stderr);
}

#[tokio::test]
async fn lifting_any_limit_needs_a_confirmation_and_tightening_does_not() {
    let file = |entry: &str| format!("scopes.publish.level = 'read'\nactions.draw = {{ {entry} }}");
    let loose = file("level = 'read'");
    let env = TestEnv::with(&loose).await;
    for (entry, lifted) in [
        ("level = 'create'", "level create to read"),
        ("level = 'read', disabled = true", "enabled"),
        ("level = 'read', approval = true", "needs no approval"),
        ("level = 'read', rate = 5", "rate 5 to none"),
        ("level = 'read', scope = 'publish'", "scope publish to none"),
        ("level = 'create', price = 40", "price 40 to none"),
        ("blocked = 'billing.pay'", "blocked billing.pay to none"),
    ] {
        assert!(set(&env, &file(entry), "").await.stdout.contains("Changed:\n  draw: "), "{entry}");
        let strict = env.catalog().await;
        let refused = set(&env, &loose, "").await;
        assert_refused(&refused, "--yes");
        assert!(refused.stderr.split("lifts limits").nth(1).unwrap().contains(lifted), "{}", refused.stderr);
        assert_eq!(env.catalog().await, strict);
        assert!(set(&env, &loose, " --yes").await.stdout.contains(lifted));
        assert!(json!(env.app.audit("catalog.changed").await).to_string().contains(&format!("draw: {lifted}")));
    }
    assert_refused(&set(&env, &format!("unknown_actions = 'create'\n{loose}"), "").await, "deny to create");
    env.set_catalog("unknown_actions = 'create'\nactions.draw.disabled = true").await;
    assert_refused(&set(&env, "unknown_actions = 'create'", "").await, "draw: removed");
}

#[tokio::test]
async fn so_does_adding_to_a_toolset_that_somebody_is_limited_to() {
    let env = TestEnv::new().await;
    image_key(&env).await;
    let before = "actions.list_media = { level = 'read', toolset = 'image' }";
    env.set_catalog(before).await;
    for addition in ["resources.'file:///'.toolset = 'NAME'", "actions.drop_all = { level = 'read', toolset = 'NAME' }"]
    {
        let with = |toolset| format!("{before}\n{}", addition.replace("NAME", toolset));
        assert_refused(&set(&env, &with("image"), "").await, "--yes");
        assert_eq!(set(&env, &with("film"), "").await.code, 0);
        env.set_catalog(before).await;
    }
}

#[tokio::test]
async fn an_entry_for_a_method_is_refused() {
    let env = TestEnv::new().await;
    for name in ["resources/read", "Prompts/Get"] {
        assert_refused(&set(&env, &format!("[actions.'{name}']\ndisabled = true"), " --yes").await, "method of MCP");
    }
}

#[tokio::test]
async fn whatever_is_limited_to_a_toolset_follows_its_renaming() {
    let env = TestEnv::with(&format!("{CATALOG}[prompts.caption]\ntoolset = 'image'")).await;
    let (app, image) = (&env.app, ["image".to_owned()]);
    let (client, neighbour) = (env.client(&image_key(&env).await.secret), env.neighbour().await);
    app.set_access("neighbour", "studio", Some(Level::Read), Some(&image)).await;
    let (browser, client_id) = (app.signed_in("owner").await, app.public_client().await);
    let page = browser.get(&app.authorize_path(&client_id, &[("resource", &env.resource.uri)])).await;
    let consent = browser.submit(&page.form("[name=toolsets]").set("toolsets", "image").set("decision", "allow")).await;
    let back = url::Url::parse(consent.header("location").unwrap()).unwrap();
    let code = back.query_pairs().find(|(name, _)| name == "code").unwrap().1;
    client.call("list_media").await.expect_done();

    let rename =
        async |names: &str| valetkey(&app.database, &format!("catalog rename-toolset studio {names}"), "").await;
    assert_refused(&rename("image film").await, "already a toolset");
    assert_refused(&rename("absent other").await, "no toolset");
    let said = rename("Image pictures").await.stdout;
    assert!(said.contains("1 key or grant of owner, and the access of neighbour"), "{said}");
    assert_eq!(env.catalog().await.prompts["caption"].toolset.as_deref(), Some("pictures"));
    let granted = env.client(app.redeem(&client_id, &code).await.json()["access_token"].as_str().unwrap());

    // A file that has a toolset under another name renames it too, and the old name is then free.
    let renamed = format!("{CATALOG}[prompts.caption]\ntoolset = 'image'")
        .replace("\"image\"", "'art'")
        .replace("'image'", "'art'");
    assert_refused(&set(&env, &renamed, "").await, "counts as renamed, which opens art to");
    assert!(set(&env, &renamed, " --yes").await.stdout.contains("renamed to art"));
    assert_eq!(rename("film image").await.code, 0);
    for client in [client, neighbour, granted] {
        client.call("list_media").await.expect_done();
        client.call("list_films").await.expect_tool_error("outside the toolsets");
    }
}

#[tokio::test]
async fn emptying_a_toolset_or_using_its_name_again_says_whom_it_affects() {
    let env = TestEnv::new().await;
    let client = env.client(&image_key(&env).await.secret);
    let emptied = CATALOG.replace("toolset = \"image\"", "");
    assert_refused(
        &set(&env, &emptied, "").await,
        "image: emptied, which takes its tools from 1 key or grant of owner",
    );
    client.call("list_media").await.expect_done();
    assert_eq!(set(&env, &emptied, " --yes").await.code, 0);

    let reused = "image: filled again, which opens it to 1 key or grant of owner";
    assert_refused(
        &set(&env, &format!("{emptied}[actions.wipe]\nlevel = 'read'\ntoolset = 'image'"), "").await,
        reused,
    );
    assert_refused(&valetkey(&env.app.database, "catalog rename-toolset studio film image", "").await, reused);
    client.call("list_films").await.expect_tool_error("outside the toolsets");
}
