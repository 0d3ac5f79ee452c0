//! The page, its exports, the command and the routes find the same records, and only for those who may see them.

use serde_json::{Value, json};

use super::brief;
use crate::console::studio::{assert_mistake, assert_says, texts};
use crate::gateway::env::TestEnv;
use crate::harness::{Browser, DAY, Level, Role, run, send};

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn column(records: &[Value], field: &str) -> Vec<String> {
    records.iter().map(|record| record[field].as_str().unwrap().to_owned()).collect()
}

impl TestEnv {
    async fn managers_key(&self, user: &str) -> crate::harness::TestKey {
        self.app.key(&self.app.find_user(user).await, &self.app.built_in_resource().await, Level::Read).await
    }

    /// Copies the latest record.
    async fn multiply(&self, copies: u32) {
        let id = self.latest().await["id"].as_str().unwrap().to_owned();
        let numbers = format!(
            "WITH RECURSIVE n (i) AS (SELECT 100000 UNION ALL SELECT i + 1 FROM n WHERE i < {})",
            99_999 + copies
        );
        let columns = "at, count, user_id, username, folded_user, credential_id, credential_name, folded_credential,
                       resource_id, resource, action, unlisted, class, outcome";
        let select = format!("SELECT SUBSTR(id, 1, 27) || i, {columns} FROM calls, n WHERE id = '{id}'");
        self.app.database.execute(&format!("{numbers} INSERT INTO calls (id, {columns}) {select}")).await;
    }

    /// Every way of reading must agree. The routes' own calls are at the resource `valetkey`, after `until`.
    async fn found(&self, admin: &Browser, token: &str, query: &str) -> Vec<String> {
        let exported = lines(&admin.get(&format!("/admin/activity/export?{query}")).await.expect(200).body);
        let page = admin.get(&format!("/admin/activity?{query}")).await.expect(200);
        assert_eq!(texts(&page, "#calls .sentence"), column(&exported, "sentence"), "{query}");
        let csv = admin.get(&format!("/admin/activity/export?format=csv&{query}")).await.body;
        let ids = csv::Reader::from_reader(csv.as_bytes()).into_records().map(|row| row.unwrap()[0].to_owned());
        assert_eq!(Vec::from_iter(ids), column(&exported, "id"), "{query}");

        let flags = || url::form_urlencoded::parse(query.as_bytes()).map(|(name, value)| format!("--{name}={value}"));
        let command = async |more: &[&str]| {
            run(
                self.app
                    .database
                    .command()
                    .env("VALETKEY_TOKEN", token)
                    .args(["calls", "list"])
                    .args(flags())
                    .args(more),
                "",
            )
            .await
        };
        assert_eq!(command(&["--json"]).await.json(), json!(exported), "{query}");
        assert_eq!(command(&["--format", "csv"]).await.stdout, csv, "{query}");
        assert_eq!(
            lines(&command(&["--format", "jsonl", "--server", &self.app.url]).await.stdout),
            exported,
            "{query}"
        );
        let route = async |path: &str| {
            send(self.app.get(&format!("{path}?{query}")).bearer_auth(token)).await.expect(200).json()
        };
        assert_eq!(route("/v1/calls").await["records"], json!(exported), "{query}");
        assert_eq!(route("/v1/calls/summary").await["calls"], exported.len(), "{query}");
        brief(&exported)
    }
}

#[tokio::test]
async fn every_filter_finds_the_same_in_every_place_even_of_what_is_deleted() {
    let env = TestEnv::new().await;
    let app = &env.app;
    let leaver = app.user("Zoë", Role::Member).await;
    let laptop = app
        .cli(&["key", "create", "--user", "Zoë", "--resource", "studio", "--scope", "read", "--name", "Old Laptop"])
        .await;
    let (laptop, laptop_id) = (env.client(laptop["key"].as_str().unwrap()), laptop["id"].as_str().unwrap());
    laptop.call("list_films").await;
    laptop.call("delete_account").await;
    let first_day = app.now().to_string()[..10].to_owned();
    app.clock.advance(2 * DAY);
    let grant = env.grant("create").await;
    env.client(&grant.access_token).call("draw_image").await;
    let client = env.latest().await["credential_name"].as_str().unwrap().to_uppercase().replace(' ', "+");
    env.reader().ask("resources/read", json!({ "uri": "file:///a" })).await;
    env.reader().call("draw_image").await;
    app.delete_user("Zoë").await;
    app.clock.advance(DAY);
    // The commands do not share this clock, so times are written out.
    let (second_day, end) = (app.now() - 2 * DAY, app.now() - DAY / 2);
    let (admin, token) = (env.signed_in_admin().await, env.managers_key("admin").await.secret);

    let all = [
        "list_films ok",
        "delete_account blocked_action account.delete",
        "draw_image ok",
        "resources/read ok",
        "draw_image insufficient_scope",
    ];
    for (query, expected) in [
        (String::new(), vec![0, 1, 2, 3, 4]),
        ("user=+ZO%C3%8B+".into(), vec![0, 1]),
        (format!("user={}&outcome=Blocked+action", leaver.id), vec![1]),
        ("credential=old+laptop".into(), vec![0, 1]),
        (format!("credential={laptop_id}&level=read"), vec![0]),
        (format!("client={}", grant.client_id), vec![2]),
        (format!("client={client}"), vec![2]),
        ("credential=old+laptop&outcome=refused".into(), vec![1]),
        ("resource=Studio&action=draw_image".into(), vec![2, 4]),
        ("uri=file:///a".into(), vec![3]),
        ("outcome=refused".into(), vec![1, 4]),
        ("level=create".into(), vec![2]),
        (format!("since={second_day}&outcome=ok"), vec![2, 3]),
        (format!("since={first_day}&until={first_day}"), vec![0, 1]),
    ] {
        let query = if query.contains("until") { query } else { format!("until={end}&{query}") };
        assert_eq!(
            env.found(&admin, &token, &query).await,
            Vec::from_iter(expected.into_iter().map(|at| all[at])),
            "{query}"
        );
    }
    for (query, field, words) in [
        ("outcome=fine", "outcome", "blocked_action"),
        ("outcome=revoked&level=read", "level", "no level"),
        ("since=soon", "since", "date"),
        ("since=1d&until=2d", "until", "after"),
    ] {
        assert_mistake(&admin.get(&format!("/admin/activity?{query}")).await, field, words);
    }
    assert_says(&admin.get("/admin/activity?user=nobody").await, "There is no user");
    assert_says(&admin.get("/admin/activity?credential=old+lapdog").await, "No key or grant has the name");
    assert_says(&admin.get("/admin/activity?client=old+laptop").await, "No client with the name");
    assert!(env.command("user show zoë").await.stderr.contains("has been deleted"));
    app.delete_resource("studio").await;
    assert_eq!(env.found(&admin, &token, "resource=studio").await, all);
}

#[tokio::test]
async fn a_member_reads_only_their_own_and_not_those_of_an_earlier_namesake() {
    let env = TestEnv::new().await;
    env.reader().call("list_films").await;
    env.app.delete_user("owner").await;
    env.neighbour().await.call("draw_image").await;
    let others = env.latest().await;
    let owner = env.app.user("owner", Role::Member).await;
    let key = env.app.key(&owner, &env.resource, Level::Read).await;
    env.client(&key.secret).call("list_media").await;

    let (browser, token) = (env.app.signed_in("owner").await, env.managers_key("owner").await.secret);
    let others = format!("credential={}", others["credential_id"].as_str().unwrap());
    for (query, expected) in [("", 1), ("user=owner", 1), ("user=neighbour", 1), (&others, 0), ("action=list_films", 0)]
    {
        let exported = browser.get(&format!("/activity/export?resource=studio&{query}")).await.body;
        assert_eq!(column(&lines(&exported), "action"), vec!["list_media"; expected], "{query}");
        assert_eq!(
            texts(&browser.get(&format!("/activity?resource=studio&{query}")).await, "#summary tbody tr").len(),
            expected
        );
        for path in ["/v1/calls", "/v1/calls/summary", "/v1/calls/export"] {
            let body = send(env.app.get(&format!("{path}?resource=studio&{query}")).bearer_auth(&token)).await.body;
            assert!(!body.contains("list_films") && !body.contains("draw_image"), "{path}?{query}: {body}");
            assert_eq!(
                body.contains("list_media"),
                expected == 1 && query != "user=neighbour",
                "{path}?{query}: {body}"
            );
        }
    }
    assert_eq!(
        brief(&env.app.calls(json!({ "user": "owner", "resource": "studio" })).await),
        ["list_films ok", "list_media ok"]
    );
    let admin = env.signed_in_admin().await;
    assert_eq!(texts(&admin.get("/activity").await, ".sentence").len(), 0);

    let search = browser.get("/activity").await.form("[name=credential]").set("action", &key.secret);
    assert_eq!(browser.submit(&search).await.header("location").unwrap(), format!("/activity?credential={}", key.id));
}

#[tokio::test]
async fn pages_and_exports_hold_each_record_once_and_the_summary_says_where_it_stops() {
    let env = TestEnv::new().await;
    env.reader().call("list_media").await;
    env.multiply(10_500).await;
    env.reader().call("draw_image").await;
    let admin = env.signed_in_admin().await;
    for query in ["", "user=owner", "resource=studio&until=2999-01-01"] {
        let ids = column(&lines(&admin.get(&format!("/admin/activity/export?{query}")).await.body), "id");
        assert!(ids.len() == 10_502 && ids.is_sorted_by(|a, b| a > b), "{query}: {}", ids.len());
    }
    let page = admin.get("/admin/activity").await;
    assert_says(&page, "10,000 calls: 0 with an error, 1 refused. These are only the newest records");
    assert_eq!(
        texts(&page, "#summary tbody tr"),
        ["owner list_media studio 9,999 0 0", "owner draw_image studio 1 0 1"]
    );
    assert_eq!((texts(&page, ".sentence").len(), texts(&page, "a[rel=next]").len()), (50, 1));
    assert_eq!(env.command("calls list --limit 2500 --json").await.json().as_array().unwrap().len(), 2_500);
}

#[tokio::test]
async fn a_revocation_ends_an_export() {
    let env = TestEnv::new().await;
    env.reader().call("list_media").await;
    env.multiply(60_000).await;
    let key = env.managers_key("owner").await;
    let download = env.app.get("/v1/calls/export").bearer_auth(&key.secret).send().await.unwrap();
    env.revoke(&key.id).await;
    assert!(download.status() == 200 && download.bytes().await.is_err());
}

#[tokio::test]
async fn a_callers_text_stays_text() {
    let env = TestEnv::new().await;
    let names = ["=cmd|' /C calc'!A0;@x", "<img src=x onerror=a>", "a at studio. It was fine"];
    for name in names {
        env.reader().call(name).await;
    }
    env.reader().ask("resources/read", json!({ "uri": "a\u{1B}[2J\u{202E}\nb" })).await;
    let admin = env.signed_in_admin().await;
    let page = admin.get("/admin/activity").await;
    names.iter().for_each(|name| assert_says(&page, &format!("tried to call {name:?} at studio")));
    let csv = admin.get("/admin/activity/export?format=csv").await.body;
    let rows: Vec<_> = csv::Reader::from_reader(csv.as_bytes()).into_records().map(Result::unwrap).collect();
    assert!(
        rows.len() == 4 && !rows.iter().flatten().flat_map(|cell| cell.split(';')).any(|it| it.starts_with(['=', '@']))
    );
    let printed = env.command("calls list").await.stdout;
    assert!(printed.lines().count() == 5 && !printed.contains(['\u{1B}', '\u{202E}']), "{printed}");
}
