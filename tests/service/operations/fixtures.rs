//! Every release leaves a database in `tests/fixtures/`, and every later one must open it whole.

mod writer;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};

use super::{check_request, cli, dump};
use crate::harness::{
    Authenticator, Browser, DAY, Database, MINUTE, Node, Options, PASSWORD, TestResource, Time, http_client, outcome,
    run, send,
};

const ISSUER: &str = "http://127.0.0.1:8780";
const UPSTREAM_HEADER: &str = "x-upstream-key";
const COMMAND: [&str; 3] = ["true", "--token", "sesame"];

/// What the database's users hold. None of it opens anything but the fixture.
#[derive(Serialize, Deserialize)]
struct Secrets {
    written_at: i64,
    master_key: String,
    resource: (String, String),
    machine: (String, String),
    client_id: String,
    key: String,
    revoked_key: String,
    access_token: String,
    revoked_token: String,
    refresh_token: String,
    session: String,
    link: String,
    authenticator_seed: String,
    recovery_code: String,
    approval_id: String,
}

struct Fixture {
    database: Database,
    secrets: Secrets,
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn current() -> PathBuf {
    folder().join(env!("CARGO_PKG_VERSION"))
}

impl Fixture {
    /// In a data folder, as its release left it.
    fn unpack(release: &Path) -> Self {
        let secrets: Secrets = serde_json::from_slice(&std::fs::read(release.join("secrets.json")).unwrap()).unwrap();
        let database = Database::sqlite();
        std::fs::copy(release.join("valetkey.db"), database.folder().join("valetkey.db")).unwrap();
        std::fs::write(database.folder().join("master.key"), &secrets.master_key).unwrap();
        Self { database, secrets }
    }

    fn all() -> Vec<Self> {
        assert!(current().is_dir(), "this release has no fixture; see CONTRIBUTING.md");
        let entries = folder().read_dir().unwrap().map(|entry| entry.unwrap().path());
        entries.filter(|path| path.is_dir()).map(|release| Self::unpack(&release)).collect()
    }
}

async fn assert_no_table_is_empty(database: &Database) {
    let tables = dump(database).await;
    let empty: Vec<_> = tables.iter().filter(|(_, rows)| rows.is_empty()).map(|(table, _)| table).collect();
    assert!(tables.len() > 30 && empty.is_empty(), "the fixture's writer leaves {empty:?} empty");
}

/// Uses each secret as its holder would, a minute after the database was written.
async fn assert_all_works(options: Options, secrets: &Secrets) {
    options.clock.advance((Time::from_millis(secrets.written_at) + MINUTE).since(options.clock.now()));
    let node = Node::start(options).await;
    let (id, secret) = secrets.resource.clone();
    let resource = TestResource { name: "studio".into(), uri: String::new(), id, secret };
    let check = async |token: &str| {
        send(check_request(&node.url, &resource).json(&json!({ "token": token }))).await.expect(200).json()
    };
    for (token, expected) in [
        (&secrets.key, "allowed"),
        (&secrets.access_token, "allowed"),
        (&secrets.revoked_key, "revoked"),
        (&secrets.revoked_token, "revoked"),
    ] {
        assert_eq!(outcome(&check(token).await), expected);
    }
    let dear = json!({ "token": secrets.key, "action": "draw_image", "arguments": {}, "cost": writer::cost(91) });
    let refused = send(check_request(&node.url, &resource).json(&dear)).await.json();
    assert_eq!((outcome(&refused), &refused["quote"]["budget_remaining"]), ("over_budget".into(), &json!(90)));

    let refresh =
        [("grant_type", "refresh_token"), ("client_id", &secrets.client_id), ("refresh_token", &secrets.refresh_token)];
    let machine = [
        ("grant_type", "client_credentials"),
        ("client_id", &secrets.machine.0),
        ("client_secret", &secrets.machine.1),
    ];
    for form in [refresh, machine] {
        let tokens = send(http_client().post(format!("{}/token", node.url)).form(&form)).await.expect(200).json();
        assert_eq!(outcome(&check(tokens["access_token"].as_str().unwrap()).await), "allowed");
    }

    let member = node.try_session(&secrets.session).await.unwrap().unwrap();
    assert!(member.approval(&secrets.approval_id).await.arguments.unwrap().contains("Dämmerung"));
    assert_eq!(node.upstream_header("archive").await, Some(format!("{UPSTREAM_HEADER}: open sesame")));

    // 0.1.0 had none.
    if !node.audit("connection.made").await.is_empty() {
        assert_eq!(node.command_of("notes").await, COMMAND);
        assert_eq!(
            node.calls(json!({ "action": "draw_image", "level": "create" })).await[0]["arguments"]["title"],
            "Dämmerung"
        );
        let browser = Browser::new(&node.url, ISSUER);
        browser.sign_in("member", PASSWORD).await.expect(303);
        // Removing one opens it, to see whether there is a grant to revoke.
        browser.submit(&browser.get("/connections").await.form("[action$=remove]")).await.expect(303);
    }

    let authenticator = Authenticator { seed: secrets.authenticator_seed.clone(), recovery_codes: Vec::new() };
    for code in [authenticator.code(node.now()), secrets.recovery_code.clone()] {
        let browser = Browser::new(&node.url, ISSUER);
        let form = browser.follow(browser.sign_in("admin", PASSWORD).await).await.form("[name=code]");
        browser.submit(&form.set("code", &code)).await.expect(303);
        for page in ["", "/users", "/resources", "/clients", "/audit", "/activity", "/providers"] {
            browser.get(&format!("/admin{page}")).await.expect(200);
        }
    }
    Browser::new(&node.url, ISSUER).get(&secrets.link).await.expect(200).form("[name=password]");
    node.stop().await;
}

#[tokio::test]
async fn every_fixture_has_every_kind_of_record_and_opens_whole() {
    for Fixture { database, secrets } in Fixture::all() {
        assert_no_table_is_empty(&database).await;
        let before = dump(&database).await;
        cli(&database, "user list").await.json();
        let after = dump(&database).await;
        // Starting the time until people's credentials pause is a change, and is counted.
        for (table, rows) in before.into_iter().filter(|(table, _)| table != "change_counter") {
            assert!(after[&table].len() >= rows.len(), "a migration lost rows of {table}");
            for row in rows {
                // Migrations 0010 and 0020 rename this column.
                let row = if table == "changes" { row.replace("subjects=", "evicts=") } else { row };
                let is_kept = after[&table].iter().any(|now| row.split(' ').all(|value| now.contains(value)));
                assert!(is_kept, "a migration changed this row of {table}: {row}");
            }
        }
        assert_all_works(database.options(), &secrets).await;
    }
}

/// The operator's next step may well be to put the old file back, and a log left beside it would damage that.
#[tokio::test]
async fn an_upgrade_that_cannot_start_leaves_no_log() {
    for _ in 0..10 {
        let Fixture { database, .. } = Fixture::unpack(&folder().join("0.1.0"));
        std::fs::write(database.folder().join("master.key"), "ab".repeat(32)).unwrap();
        let ran = cli(&database, "user list").await;
        assert!(ran.code != 0 && ran.stderr.contains("master key"), "{}", ran.stderr);
        assert!(!database.folder().join("valetkey.db-wal").exists());
    }
}

#[tokio::test]
async fn this_releases_fixture_needs_no_migration() {
    let Fixture { database, .. } = Fixture::unpack(&current());
    let applied = async || database.number("SELECT COUNT(*) FROM _sqlx_migrations").await;
    let before = applied().await;
    cli(&database, "user list").await.json();
    assert_eq!(applied().await, before, "write the fixture again; see CONTRIBUTING.md");
}

#[tokio::test]
async fn every_fixture_outlives_a_new_master_key_a_backup_and_a_restore() {
    for Fixture { database, secrets } in Fixture::all() {
        for command in ["master-key rotate", "backup copy.db", "restore copy.db"] {
            cli(&database, command).await.json();
        }
        assert_all_works(database.options(), &secrets).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_fixture_moves_to_postgres_whole_and_takes_a_new_master_key_there() {
    for Fixture { database, secrets } in Fixture::all() {
        let target = Database::postgres().await;
        cli(&database, &format!("db copy --to {}", target.postgres_url().unwrap())).await.json();
        assert_eq!(dump(&target).await, dump(&database).await);
        let mut rotate = target.command();
        rotate.env("VALETKEY_MASTER_KEY", &secrets.master_key).args([
            "--json",
            "master-key",
            "rotate",
            "--new-key-stdin",
        ]);
        run(&mut rotate, &target.options().master_key.unwrap()).await.json();
        assert_all_works(target.options(), &secrets).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_first_releases_rows_are_migrated_in_postgres_too() {
    let target = Database::postgres().await;
    let Fixture { database, secrets } = Fixture::unpack(&folder().join("0.1.0"));
    let mut from = SqliteConnection::connect(database.folder().join("valetkey.db").to_str().unwrap()).await.unwrap();
    let mut to = PgConnection::connect(target.postgres_url().unwrap()).await.unwrap();
    sqlx::migrate!().run_to(9, &mut to).await.unwrap();
    let mut column = async |query: String| -> Vec<String> {
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&mut from).await.unwrap()
    };
    let tables = column("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB '*sql*'".into()).await;
    target.execute(&format!("TRUNCATE {}", tables.join(", "))).await;
    let mut inserts = Vec::new();
    for table in tables {
        let names = column(format!("SELECT name FROM pragma_table_info('{table}')")).await;
        let member = |name| format!("'{name}', IIF(typeof({name}) = 'blob', '\\x' || hex({name}), {name})");
        let members = names.iter().map(member).collect::<Vec<_>>().join(", ");
        let rows = column(format!("SELECT json_group_array(json_object({members})) FROM {table}")).await.concat();
        let rows = format!("json_populate_recordset(NULL::{table}, $rows${rows}$rows$)");
        inserts.push(format!("into_{table} AS (INSERT INTO {table} SELECT * FROM {rows})"));
    }
    // One statement, so that references are checked when all rows are there.
    target.execute(&format!("WITH {} SELECT 1", inserts.join(", "))).await;
    let master_key = Some(secrets.master_key.clone());
    assert_all_works(Options { master_key, ..target.options() }, &secrets).await;
}

#[tokio::test]
async fn the_time_until_a_pause_begins_with_the_upgrade() {
    let Fixture { database, secrets } = Fixture::unpack(&folder().join("0.1.0"));
    let options = database.options();
    options.clock.advance((Time::from_millis(secrets.written_at) + 45 * DAY).since(options.clock.now()));
    let node = Node::start(options).await;
    let (id, secret) = secrets.resource.clone();
    let resource = TestResource { name: "studio".into(), uri: String::new(), id, secret };
    for (span, expected) in [(29 * DAY, "allowed"), (DAY + MINUTE, "no_access")] {
        node.clock.advance(span);
        let answer = send(check_request(&node.url, &resource).json(&json!({ "token": secrets.key }))).await;
        assert_eq!(outcome(&answer.json()), expected);
    }
}

#[tokio::test]
async fn a_client_of_the_first_release_that_sends_openid_still_asks_for_a_resource() {
    let Fixture { database, secrets } = Fixture::unpack(&folder().join("0.1.0"));
    let node = Node::start(database.options()).await;
    let browser = Browser::new(&node.url, ISSUER);
    browser.sign_in("member", PASSWORD).await.expect(303);
    let request = format!("response_type=code&code_challenge={}&code_challenge_method=S256", crate::harness::CHALLENGE);
    let page = browser.get(&format!("/authorize?{request}&client_id={}&scope=openid&nonce=n", secrets.client_id)).await;
    assert_eq!(page.expect(200).form("[name=decision]").value("resource"), Some("studio"));
}
