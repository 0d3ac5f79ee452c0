//! Lists that have more rows than one statement reads. Whether a search stops early depends on the machine, and must
//! not change what its pages add up to.

use super::{Console, assert_mistake};
use crate::harness::{Level, Role, send};

impl Console {
    /// 21,000 keys of the member that expire within a week, each with an audit record. Three are called "needle …",
    /// and have the event `key.rotated`. 600 are called "laptop", and the others "hay …".
    async fn with_many_keys() -> Self {
        let console = Self::open().await;
        let model = console.app.key(&console.member, &console.studio, Level::Read).await.id;
        let numbers = "WITH RECURSIVE n (i) AS (SELECT 100000 UNION ALL SELECT i + 1 FROM n WHERE i < 120999)";
        let name = "CASE WHEN i % 10000 = 7 THEN 'needle ' || i WHEN i % 35 = 1 THEN 'laptop' ELSE 'hay ' || i END";
        let id = "'key_0000000000000000000000' || i";
        let keys = format!(
            "{numbers} INSERT INTO credentials (id, lineage, kind, name, search_text, hint, user_id, resource_id, scope,
                                                toolsets, limits, created_at, expires_at)
             SELECT {id}, {id}, kind, {name}, {name} || ' abcd', 'abcd', user_id, resource_id, scope, toolsets, limits,
                    created_at, created_at + 500000000 + i
             FROM n CROSS JOIN credentials WHERE id = '{model}';
             INSERT INTO audit (id, at, event, actor, user_id, resource_id, credential_id, detail)
             SELECT 'evt' || SUBSTR(id, 4), 0, CASE WHEN name LIKE 'needle%' THEN 'key.rotated' ELSE 'key.created' END,
                    '(operator)', user_id, resource_id, id, '{{}}'
             FROM credentials WHERE hint = 'abcd' AND id <> '{model}'"
        );
        console.app.database.execute(&keys).await;
        console
    }

    /// One field of a management list's records, over all its pages.
    async fn answered(&self, key: &str, path: &str, field: &str) -> Vec<String> {
        let (mut values, mut next) = (Vec::new(), Some(path.to_owned()));
        while let Some(address) = next {
            let page = send(self.app.get(&address).bearer_auth(key)).await.expect(200).json();
            values.extend(page["records"].as_array().unwrap().iter().map(|it| it[field].as_str().unwrap().to_owned()));
            next = page["next_cursor"].as_str().map(|cursor| format!("{path}&cursor={cursor}"));
        }
        values
    }
}

#[tokio::test]
async fn a_search_finds_every_match_among_many_keys_and_records() {
    let console = Console::with_many_keys().await;
    let needles = ["needle 120007", "needle 110007", "needle 100007"];
    for query in ["", "&state=active", "&user=member&resource=studio"] {
        assert_eq!(console.listed(&format!("/admin/credentials?q=needle{query}"), "tbody th a").await, needles);
    }
    let expiring = console.listed("/admin/credentials?q=needle&state=expiring&user=member", "tbody th a").await;
    assert!(expiring.iter().rev().eq(needles), "{expiring:?}");
    let rotations = console.listed("/admin/audit?event=key.rotated&resource=studio", "tbody tr").await;
    assert_eq!(rotations.len(), 3);
    let key = console.app.key(&console.member, &console.app.built_in_resource().await, Level::Read).await.secret;
    assert_eq!(console.answered(&key, "/v1/credentials?search=needle", "name").await, needles);

    // Thousands of names have this one in them.
    console.app.database.execute("UPDATE credentials SET search_text = 'hay abcd' WHERE name = 'hay 100002'").await;
    assert_eq!(console.listed("/admin/audit?credential=Hay", "tbody tr").await.len(), 1);
    assert_mistake(&console.admin.get("/admin/audit?credential=laptop").await, "credential", "than 500 keys");
}

#[tokio::test]
async fn a_name_finds_only_a_members_own_keys_whether_or_not_they_are_deleted() {
    let console = Console::open().await;
    let app = &console.app;
    console.named_key("Büro Ä", "30d").await;
    let (other, built_in) = (app.user_without_password("other", Role::Member).await, app.built_in_resource().await);
    let others = app.key(&other, &built_in, Level::Read).await.secret;
    let owners = app.key(&console.member, &built_in, Level::Read).await.secret;
    let path = "/v1/audit-events?credential=B%C3%9CRO+%C3%A4";

    assert_eq!(console.answered(&owners, path, "event").await, ["key.created"]);
    send(app.get(path).bearer_auth(&others)).await.expect(404);
    app.delete_resource("studio").await;
    assert_eq!(console.answered(&owners, path, "event").await, ["key.deleted", "key.created"]);
    send(app.get(path).bearer_auth(&others)).await.expect(404);
}
