//! Paging as servers really do it.

use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::reading;
use crate::gateway::mock::{Mock, result};
use crate::harness::{Database, Location, ResourceEdit, TestApp, run};

/// Given the cursor and how many pages were sent before: the tools' names and the next cursor, or a refusal.
type Pager = fn(&Value, usize) -> Option<(&'static str, Value)>;

#[tokio::test]
async fn every_tool_is_found_once_and_the_walk_ends() {
    let servers: [(&str, Pager); 8] = [
        ("an empty cursor leads on", |cursor, _| {
            Some(if cursor == "" { ("b", Value::Null) } else { ("a", json!("")) })
        }),
        ("an empty cursor starts again", |_, _| Some(("a b", json!("")))),
        ("an empty cursor is refused", |cursor, _| cursor.is_null().then(|| ("a b", json!("")))),
        ("a number", |cursor, _| Some(if cursor == 1 { ("b", Value::Null) } else { ("a", json!(1)) })),
        ("one cursor for all pages", |_, page| Some((["a", "b", "b"][page], json!("more")))),
        ("empty pages between", |_, page| Some((["a", "", "", "a b"][page], json!((page < 3).then_some(page))))),
        ("a circle", |_, page| Some((["a", "b"][page % 2], json!(["odd", "even"][page % 2])))),
        ("always another page", |_, page| Some((if page == 0 { "a b" } else { "" }, json!(format!("p{page}"))))),
    ];
    let app = TestApp::start().await;
    for (number, (server, pager)) in servers.into_iter().enumerate() {
        let (mock, sent, name) = (Mock::start(), AtomicUsize::new(0), format!("server{number}"));
        mock.answer_imports(move |seen| {
            if seen.json()["method"] == "server/discover" {
                return result(seen, json!({}));
            }
            match pager(&seen.json()["params"]["cursor"], sent.fetch_add(1, Ordering::Relaxed)) {
                Some((names, next)) => {
                    let tools: Vec<_> = names.split_whitespace().map(reading).collect();
                    result(seen, json!({ "tools": tools, "nextCursor": next }))
                }
                None => StatusCode::BAD_REQUEST.into_response(),
            }
        });
        // Paused, so that the server's own imports do not turn the pages.
        let paused = ResourceEdit { paused: Some(true), ..ResourceEdit::default() };
        app.add_resource(&name, Location::Upstream(&mock.url), paused).await;
        let import = app.cli(&["catalog", "import", &name]).await;
        assert_eq!((&import["listed"], &import["added"]), (&json!(2), &json!(["a", "b"])), "{server}");
    }
}

#[tokio::test]
async fn a_cursor_that_leads_past_the_last_page_loses_no_tool() {
    let app = TestApp::start().await;
    let invalid = json!({ "error": { "code": -32602, "message": "Invalid cursor" } });
    for (name, end) in [("refusing", invalid), ("null", json!({ "result": { "tools": null } }))] {
        let mock = Mock::start();
        mock.answer_imports(move |seen| match seen.json()["params"].get("cursor") {
            None => result(seen, json!({ "tools": [reading("a")], "nextCursor": "2" })),
            Some(_) => axum::Json(end.clone()).into_response(),
        });
        app.resource_at(name, Location::Upstream(&mock.url), None).await;
        assert_eq!(app.cli(&["catalog", "import", name]).await["listed"], 1, "{name}");
    }
}

#[tokio::test]
async fn a_person_is_never_shown_part_of_a_list_as_the_whole() {
    let database = Database::sqlite();
    let tools = async |mock: &Mock| {
        run(database.command().env("VALETKEY_TOKEN", "a-token").args(["tools", &mock.url, "--json"]), "").await
    };
    let invalid = json!({ "error": { "code": -32602, "message": "Invalid cursor" } });
    for (cursor, status, said) in
        [("2", StatusCode::OK, "Invalid cursor"), ("", StatusCode::SERVICE_UNAVAILABLE, "503")]
    {
        let (mock, body) = (Mock::start(), if status.is_success() { invalid.clone() } else { json!({}) });
        mock.answer_imports(move |seen| match seen.json()["params"].get("cursor") {
            None => result(seen, json!({ "tools": [reading("a")], "nextCursor": cursor })),
            Some(_) => (status, axum::Json(body.clone())).into_response(),
        });
        let ran = tools(&mock).await;
        assert!(ran.code != 0 && ran.stderr.contains(said), "{}{}", ran.stdout, ran.stderr);
    }

    let mock = Mock::start();
    mock.answer_imports(|seen| match seen.json()["params"]["cursor"].as_u64().unwrap_or(0) {
        30 => result(seen, json!({ "tools": [reading("late")] })),
        page => result(seen, json!({ "tools": [], "nextCursor": page + 1 })),
    });
    assert!(tools(&mock).await.stdout.contains("late"));
}
