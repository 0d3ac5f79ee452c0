//! Filtering and exporting the audit log.

use serde_json::Value;

use super::{Console, assert_mistake, assert_says};
use crate::harness::{DAY, Level, Role};

impl Console {
    /// The events that a filter finds, newest first. The page and the export must agree.
    async fn events(&self, query: &str) -> Vec<String> {
        let exported = self.page(&format!("/admin/audit/export?{query}")).await.body;
        let event = |line| serde_json::from_str::<Value>(line).unwrap()["event"].as_str().unwrap().to_owned();
        let events: Vec<_> = exported.lines().map(event).collect();
        let shown = self.listed(&format!("/admin/audit?{query}"), "tbody .ids code").await;
        assert!(shown.len() == events.len() && shown.iter().zip(&events).all(|(row, event)| row.starts_with(event)));
        events
    }
}

#[tokio::test]
async fn filters_find_records_even_of_what_is_gone() {
    let console = Console::open().await;
    let app = &console.app;
    app.clock.advance(2 * DAY);
    let key = console.named_key("laptop", "30d").await;
    let day = app.now().to_string()[..10].to_owned();
    app.clock.advance(2 * DAY);
    console.complete("/admin/credentials", "tbody form", &[]).await;
    app.signed_in("member").await;
    app.delete_user("member").await;

    for (query, expected) in [
        (format!("credential={}", key.id), vec!["key.deleted", "key.revoked", "key.created"]),
        ("credential=+Laptop".into(), vec!["key.deleted", "key.revoked", "key.created"]),
        ("actor=+Admin&since=24h".into(), vec!["key.revoked"]),
        ("actor=operator&since=3d&event=key.created".into(), vec!["key.created"]),
        ("actor=member".into(), vec!["user.signed_in"]),
        (format!("user={}&event=user.added", console.member.id), vec!["user.added"]),
        ("resource=studio".into(), vec!["key.deleted", "key.revoked", "key.created", "resource.added"]),
        (format!("since={day}&until={day}"), vec!["key.created"]),
        (format!("since={day}+00:00&until=1d"), vec!["key.created"]),
    ] {
        assert_eq!(console.events(&query).await, expected, "{query}");
    }
    assert_mistake(&console.admin.get("/admin/audit?since=soon").await, "since", "date");
    console.admin.get("/admin/audit/export?since=soon").await.expect(400);
    assert!(super::texts(&console.page("/admin/audit").await, "[name=event] option").contains(&"key.revoked".into()));
}

#[tokio::test]
async fn an_export_holds_every_record_once() {
    let console = Console::open().await;
    let key = console.app.key(&console.member, &console.studio, Level::Create).await;
    let copies = "WITH RECURSIVE copies (n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM copies WHERE n < 3499)";
    let insert = "INSERT INTO audit (id, at, event, actor, credential_id, detail)";
    let select =
        "SELECT id || n, at, event, actor, credential_id, detail FROM audit, copies WHERE event = 'key.created'";
    console.app.database.execute(&format!("{copies} {insert} {select}")).await;

    let exported = console.page(&format!("/admin/audit/export?format=csv&credential={}", key.id)).await;
    assert!(exported.header("content-disposition").unwrap().ends_with(".csv\""));
    let mut rows = csv::Reader::from_reader(exported.body.as_bytes());
    let ids: Vec<_> = rows.records().map(|row| row.unwrap()[0].to_owned()).collect();
    assert_eq!(ids.len(), 2_501);
    assert!(ids.is_sorted_by(|a, b| a > b));
}

#[tokio::test]
async fn users_text_stays_text_in_the_page_and_in_spreadsheets() {
    let console = Console::open().await;
    let name = "=SUM(1,\"2\");@A1<b>";
    console.app.user(name, Role::Member).await;
    console.app.signed_in(name).await;
    console.app.token(&[("grant_type", "refresh_token"), ("client_id", "+1+1"), ("refresh_token", "x")]).await;
    assert_says(&console.page("/admin/audit").await, name);

    let exported = console.page("/admin/audit/export?format=csv").await.body;
    let rows: Vec<_> = csv::Reader::from_reader(exported.as_bytes()).into_records().map(Result::unwrap).collect();
    let cells: Vec<&str> = rows.iter().flatten().collect();
    assert!(cells.contains(&"'=SUM(1,\"2\");'@A1<b>") && cells.contains(&"'+1+1"), "{exported}");
    assert!(!cells.iter().flat_map(|cell| cell.split(';')).any(|part| part.starts_with(['=', '+', '-', '@'])));
    let added = rows.iter().find(|row| &row[2] == "user.added").unwrap();
    assert_eq!(serde_json::from_str::<Value>(&added[10]).unwrap()["name"], name);
}
