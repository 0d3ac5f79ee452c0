//! A database for one test.

use std::any::Any;
use std::path::Path;

use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use super::deadline::Deadline;
use super::panics::PanicWatch;
use super::{Clock, Options, template};

const POSTGRES_MASTER_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

pub struct Database {
    folder: TempDir,
    postgres: Option<Postgres>,
    _panics: PanicWatch,
    _deadline: Deadline,
}

struct Postgres {
    server_url: String,
    name: String,
    url: String,
}

impl Database {
    /// An empty one, of the kind that this run tests.
    pub async fn create() -> Self {
        if postgres_server().is_some() { Self::postgres().await } else { Self::sqlite() }
    }

    /// Like [`Self::create`], with the tables there already.
    pub async fn migrated() -> Self {
        if let Some(server_url) = postgres_server() {
            return Self::postgres_with(&format!("TEMPLATE {}", template::postgres(&server_url).await)).await;
        }
        let database = Self::sqlite();
        std::fs::write(database.folder().join("valetkey.db"), template::sqlite().await).unwrap();
        database
    }

    /// For tests of what only PostgreSQL has. Mark them `#[ignore = "needs PostgreSQL"]`.
    pub async fn postgres() -> Self {
        Self::postgres_with("").await
    }

    /// On PostgreSQL, a copy of this one. Nothing may be connected to it.
    pub async fn as_template(&self) -> Self {
        Self::postgres_with(&format!("TEMPLATE {}", self.postgres.as_ref().unwrap().name)).await
    }

    async fn postgres_with(options: &str) -> Self {
        let server_url = postgres_server().expect("this test needs the URL of a server in VALETKEY_TEST_POSTGRES");
        let name = valetkey::crypto::new_id("valetkey_test", Clock::default().now()).unwrap();
        on_postgres(&server_url, format!("CREATE DATABASE {name} {options}")).await;
        let mut url = url::Url::parse(&server_url).unwrap();
        url.set_path(&name);
        Self { postgres: Some(Postgres { server_url, name, url: url.into() }), ..Self::sqlite() }
    }

    /// For tests of what only SQLite has, such as the master key's file.
    pub fn sqlite() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            postgres: None,
            _panics: PanicWatch::start(),
            _deadline: Deadline::start(),
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn postgres_url(&self) -> Option<&str> {
        self.postgres.as_ref().map(|postgres| postgres.url.as_str())
    }

    fn url_for_the_service(&self) -> Option<String> {
        let mut url = url::Url::parse(self.postgres_url()?).unwrap();
        if let Ok(port) = std::env::var("VALETKEY_TEST_POOLER_PORT") {
            url.set_port(Some(port.parse().unwrap())).unwrap();
        }
        Some(url.into())
    }

    pub fn options(&self) -> Options {
        Options {
            data_dir: self.folder().into(),
            database_url: self.url_for_the_service(),
            master_key: self.postgres.as_ref().map(|_| POSTGRES_MASTER_KEY.into()),
            program: Some(env!("CARGO_BIN_EXE_valetkey").into()),
            ..Options::default()
        }
    }

    /// The binary, set to use this database.
    pub fn command(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_valetkey"));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("VALETKEY_")) {
            command.env_remove(name);
        }
        command.env("VALETKEY_DATA_DIR", self.folder()).kill_on_drop(true);
        if let Some(url) = self.url_for_the_service() {
            command.env("VALETKEY_DATABASE_URL", url).env("VALETKEY_MASTER_KEY", POSTGRES_MASTER_KEY);
        }
        command
    }

    /// Runs SQL behind the service's back. Renaming a table is how a test causes an outage.
    pub async fn execute(&self, sql: &str) {
        match self.postgres_url() {
            Some(url) => on_postgres(url, sql.into()).await,
            None => {
                let mut connection = self.sqlite_connection().await;
                sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
                connection.close().await.unwrap();
            }
        }
    }

    /// The number that a query such as `SELECT COUNT(*) ...` gives.
    pub async fn number(&self, sql: &str) -> i64 {
        match self.postgres_url() {
            Some(url) => {
                sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut PgConnection::connect(url).await.unwrap()).await
            }
            None => {
                let mut connection = self.sqlite_connection().await;
                let number = sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut connection).await;
                connection.close().await.and(number)
            }
        }
        .unwrap()
    }

    /// Until the result is dropped, every write waits and every read goes on.
    pub async fn hold_write_lock(&self) -> Box<dyn Any> {
        let Some(url) = self.postgres_url() else {
            let mut connection = self.sqlite_connection().await;
            sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut connection).await.unwrap();
            return Box::new(connection);
        };
        let mut connection = PgConnection::connect(url).await.unwrap();
        let lock_all = "BEGIN; DO $$ BEGIN EXECUTE (
                            SELECT 'LOCK ' || string_agg(tablename, ', ') || ' IN SHARE MODE'
                            FROM pg_tables WHERE schemaname = 'public'
                        ); END $$";
        sqlx::raw_sql(lock_all).execute(&mut connection).await.unwrap();
        Box::new(connection)
    }

    /// Close it: one that is only dropped may write to the file later, after a test has replaced that.
    async fn sqlite_connection(&self) -> SqliteConnection {
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.folder().join("valetkey.db"));
        SqliteConnection::connect_with(&options.busy_timeout(std::time::Duration::from_secs(30))).await.unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let (url, drop_database) = (self.server_url.clone(), format!("DROP DATABASE {} WITH (FORCE)", self.name));
        // A thread of its own, since a runtime cannot start inside the test's.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let dropped = std::thread::spawn(move || runtime().block_on(on_postgres(&url, drop_database))).join();
        assert!(dropped.is_ok() || std::thread::panicking(), "{} was left behind", self.name);
    }
}

fn postgres_server() -> Option<String> {
    std::env::var("VALETKEY_TEST_POSTGRES").ok()
}

async fn on_postgres(url: &str, sql: String) {
    let mut connection = PgConnection::connect(url).await.expect("VALETKEY_TEST_POSTGRES must reach a server");
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
}
