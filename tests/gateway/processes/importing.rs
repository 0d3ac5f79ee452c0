//! `valetkey resource import`

use serde_json::{Value, json};

use crate::gateway::mock::Mock;
use crate::gateway::puppet::{Puppet, Speaks};
use crate::harness::{Ran, TestApp, run};

async fn import(app: &TestApp, text: &str) -> Ran {
    let file = app.database.folder().join("mcp.json");
    std::fs::write(&file, text).unwrap();
    run(
        app.database.command().env("api-key", "asked-for-once").args(["resource", "import", "--unconfined"]).arg(file),
        "",
    )
    .await
}

#[tokio::test]
async fn a_block_as_people_keep_it_is_imported_and_replaced_and_importing_either_again_changes_nothing() {
    let (app, puppet, mock) = (TestApp::start().await, Puppet::new(Speaks::Oldest).await, Mock::start());
    let (arguments, url) =
        (json!([&puppet.command("echo $0 $DOCS >&2").words[1..], &["${input:api-key}".into()]].concat()), &mock.url);
    let text = format!(
        "\u{FEFF}{{\r\n // Mine\r\n \"inputs\": [], \"servers\": {{
            \"My Files\": {{ \"command\": \"bash \", \"args\": {arguments}, \"env\": {{ \"TOKEN\": \"${{input:api-key}}\", \"PORT\": 1, \"DOCS\": \"~/docs\", }}, }},
            /* remote */ \"notes\": {{ \"type\": \"http\", \"url\": \"{url}\", \"disabledTools\": [\"a\"], \"oauth\": {{}},
                \"headers\": {{ \"Authorization\": \"Bearer in-the-file\", \"X-Team\": \"${{TEAM:-blue}}\" }} }},
            \"old\": {{ \"command\": \"gone\", \"disabled\": true }},
        }} }}"
    );
    let printed = import(&app, &text).await;
    let entry = |name: &str| json!({ "type": "http", "url": format!("{}/mcp/{name}", app.issuer) });
    let (mut notes, old) = (entry("notes"), json!({ "command": "gone", "disabled": true }));
    notes["disabledTools"] = json!(["a"]);
    assert_eq!(printed.json(), json!({ "servers": { "My Files": entry("my-files"), "notes": notes, "old": old } }));
    assert!(printed.stderr.contains(r#"leaves out ["oauth"]"#), "{}", printed.stderr);
    let wrote = app.cli(&["resource", "show", "my-files"]).await["stderr"].to_string();
    assert!(wrote.contains("/docs") && !wrote.contains('~'), "{wrote}");
    assert_eq!(puppet.runs()[0].token, "asked-for-once");
    assert!(!app.cli(&["resource", "show", "my-files"]).await.to_string().contains("asked-for-once"));
    let sent = mock.imports().pop().unwrap();
    assert_eq!((sent.header("authorization"), sent.header("x-team")), (Some("Bearer in-the-file"), Some("blue")));

    for again in [&text, &printed.stdout] {
        assert_eq!(import(&app, again).await.json(), printed.json());
    }
    for (ours, anothers) in [("\"PORT\": 1", "\"PORT\": 2"), ("in-the-file", "another"), (url, &format!("{url}?a=b"))] {
        let ran = import(&app, &text.replace(ours, anothers)).await;
        assert!(ran.code == 1 && ran.stderr.contains("there is already a resource"), "{anothers}: {}", ran.stderr);
    }
    assert_eq!(app.audit("resource.added").await.len(), 2);
}

#[tokio::test]
async fn a_fault_anywhere_in_the_file_is_named_and_nothing_is_added() {
    let app = TestApp::start().await;
    let with = |other: Value| json!({ "mcpServers": { "a": { "command": "true" }, "b": other } }).to_string();
    for (text, cause) in [
        ("{ \"mcpServers\": \n { \"a\": secret-word".into(), "not JSON, at line 2"),
        ("{}".into(), "no servers"),
        (with(json!({ "args": [] })), "\"b\": it must have either"),
        (with(json!({ "command": "x", "args": "secret-word" })), "`args` is of the wrong type"),
        (with(json!({ "command": "x", "env": { "A": "${UNSET_IN_TESTS}" } })), "UNSET_IN_TESTS is not set"),
        (with(json!({ "url": "ftp://secret-word" })), "an upstream is a URL"),
        (with(json!({ "url": "http://127.0.0.1:1", "headers": { "A": "b\nC: secret-word" } })), "on one line"),
        (
            json!({ "mcpServers": { "a b": { "command": "x" }, "A-B": { "command": "y" } } }).to_string(),
            "both be named a-b",
        ),
    ] {
        let ran = import(&app, &text).await;
        assert!(ran.code == 1 && ran.stderr.contains(cause) && !ran.stderr.contains("secret-word"), "{}", ran.stderr);
    }
    assert!(app.audit("resource.added").await.is_empty());
}
