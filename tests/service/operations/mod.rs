//! Running the service: its data, its limits, and what it tells its operator.

mod backups;
mod connections;
mod copies;
mod fixtures;
mod master_key;
mod nodes;
mod outages;
mod sweeps;
mod watching;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};

use crate::harness::{Database, Node, Options, Ran, TestResource, http_client, outcome, run, send};

/// A resource and a key, made with the commands.
struct Stock {
    resource: TestResource,
    key: String,
    key_id: String,
}

impl Stock {
    async fn put_in(database: &Database) -> Self {
        cli(database, "user add robot --service").await.json();
        let added = cli(database, "resource add studio --uri https://studio.example").await.json();
        let (uri, id, secret) = (text(&added["uri"]), text(&added["client_id"]), text(&added["client_secret"]));
        let made = cli(database, "key create --user robot --resource studio --scope create").await.json();
        let resource = TestResource { name: "studio".into(), uri, id, secret };
        Self { resource, key: text(&made["key"]), key_id: text(&made["id"]) }
    }

    fn request(&self, url: &str) -> reqwest::RequestBuilder {
        check_request(url, &self.resource).json(&json!({ "token": self.key }))
    }

    async fn outcome_at(&self, url: &str) -> String {
        outcome(&send(self.request(url)).await.expect(200).json())
    }

    /// Asks a server that runs only for this.
    async fn outcome_in(&self, options: Options) -> String {
        let node = Node::start(options).await;
        let outcome = self.outcome_at(&node.url).await;
        node.stop().await;
        outcome
    }
}

pub fn check_request(url: &str, resource: &TestResource) -> reqwest::RequestBuilder {
    http_client().post(format!("{url}/v1/check")).basic_auth(&resource.id, Some(&resource.secret))
}

/// Runs a command with `--json` in the data folder.
async fn cli(database: &Database, line: &str) -> Ran {
    run(database.command().current_dir(database.folder()).arg("--json").args(line.split(' ')), "").await
}

#[track_caller]
fn assert_refused(ran: &Ran, cause: &str) {
    assert!(ran.code == 1 && ran.stderr.contains(cause), "{}: {}{}", ran.code, ran.stdout, ran.stderr);
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

fn read(database: &Database, file: &str) -> Vec<u8> {
    std::fs::read(database.folder().join(file)).unwrap()
}

async fn on_file(file: &Path, sql: &str) {
    let mut connection = SqliteConnectOptions::new().filename(file).create_if_missing(true).connect().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

/// Every row of every table, as text that is the same for both databases.
pub async fn dump(database: &Database) -> BTreeMap<String, Vec<String>> {
    let mut tables = BTreeMap::new();
    match database.postgres_url() {
        Some(url) => {
            let mut connection = PgConnection::connect(url).await.unwrap();
            let columns = "SELECT CAST(table_name AS TEXT), CAST(column_name AS TEXT), UPPER(data_type)
                           FROM information_schema.columns WHERE table_schema = 'public'";
            let columns = sqlx::query_as(columns).fetch_all(&mut connection).await.unwrap();
            for (table, rows) in selects(columns, "UPPER(ENCODE(?, 'hex'))") {
                tables.insert(table, sqlx::query_scalar(AssertSqlSafe(rows)).fetch_all(&mut connection).await.unwrap());
            }
        }
        None => {
            let file = SqliteConnectOptions::new().filename(database.folder().join("valetkey.db"));
            let mut connection = file.connect().await.unwrap();
            let columns = "SELECT t.name, c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c
                           WHERE t.type = 'table'";
            let columns = sqlx::query_as(columns).fetch_all(&mut connection).await.unwrap();
            for (table, rows) in selects(columns, "HEX(?)") {
                tables.insert(table, sqlx::query_scalar(AssertSqlSafe(rows)).fetch_all(&mut connection).await.unwrap());
            }
            connection.close().await.unwrap();
        }
    }
    tables.values_mut().for_each(|rows: &mut Vec<String>| rows.sort());
    tables
}

fn selects(mut columns: Vec<(String, String, String)>, as_hex: &str) -> Vec<(String, String)> {
    // The place is that of the database itself, and so differs in a copy.
    columns.retain(|(table, name, _)| table != "_sqlx_migrations" && (&**table, &**name) != ("instance", "place"));
    columns.sort();
    let value = |(_, name, kind): &(String, String, String)| {
        let shown = match kind.as_str() {
            "BYTEA" => as_hex,
            "BOOLEAN" => "CASE WHEN ? THEN 'true' ELSE 'false' END",
            _ => "CAST(? AS TEXT)",
        };
        format!("CASE WHEN ? IS NULL THEN '' ELSE ' {name}=' || {shown} END").replace('?', &format!("\"{name}\""))
    };
    let select = |columns: &[(String, String, String)]| {
        let (table, values) = (&columns[0].0, columns.iter().map(value).collect::<Vec<_>>());
        (table.clone(), format!("SELECT {} FROM {table}", values.join(" || ")))
    };
    columns.chunk_by(|one, other| one.0 == other.0).map(select).collect()
}
