//! `valetkey backup` and `restore`.

mod carrying;
pub(super) mod env;
mod holds;
mod mistakes;
mod passkeys;
mod requirements;

use std::cell::Cell;
use std::path::Path;

use serde_json::{Value, json};

use super::{Stock, assert_refused, cli, dump, on_file, read, text};
use crate::harness::{Database, Node, Process, Role, run};

#[tokio::test]
async fn a_backup_taken_amid_writes_is_one_moment_and_opens_elsewhere_with_the_master_key() {
    let database = Database::sqlite();
    let stock = Stock::put_in(&database).await;
    let node = Node::start(database.options()).await;
    let add = async |number: i64| node.user(&format!("robot{number}"), Role::Service).await;
    add(0).await;
    let done = Cell::new(false);
    let writing = async {
        for number in (1..).take_while(|_| !done.get()) {
            add(number).await;
        }
    };
    tokio::join!(writing, async {
        cli(&database, "backup nightly.db").await.json();
        done.set(true);
    });

    let (backup, key) = (database.folder().join("nightly.db"), read(&database, "master.key"));
    let (bytes, key_text) = (read(&database, "nightly.db"), key.trim_ascii());
    for form in [key_text, &hex::decode(key_text).unwrap()] {
        assert!(!bytes.windows(form.len()).any(|window| window == form));
    }
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&backup.metadata().unwrap().permissions()) & 0o777, 0o600);

    let (elsewhere, restore) = (Database::sqlite(), format!("restore {}", backup.display()));
    assert_refused(&cli(&elsewhere, &restore).await, "master.key is missing");
    std::fs::write(elsewhere.folder().join("master.key"), key).unwrap();
    assert!(cli(&elsewhere, &restore).await.json().get("replaced").is_none());
    let users = elsewhere.number("SELECT COUNT(*) FROM users").await;
    assert!(users >= 2, "what was still in the write-ahead log is missing");
    assert_eq!(users, elsewhere.number("SELECT COUNT(*) FROM audit WHERE event = 'user.added'").await);
    cli(&elsewhere, "held --release").await.json();
    assert_eq!(stock.outcome_in(elsewhere.options()).await, "allowed");
}

#[tokio::test]
async fn a_restore_waits_for_the_server_and_keeps_a_revocation_that_a_crash_left_in_the_log() {
    let database = Database::create().await;
    let stock = Stock::put_in(&database).await;
    let server = Process::serve(&database, &[]).await;
    cli(&database, "backup before.db").await.json();
    cli(&database, &format!("key revoke {}", stock.key_id)).await.json();
    assert_refused(&cli(&database, "restore before.db").await, "has the database open");
    assert_eq!(stock.outcome_at(&server.url).await, "revoked");

    server.kill().await;
    let ran = run(database.command().current_dir(database.folder()).args(["restore", "before.db"]), "").await;
    assert!(
        ran.stdout.contains("revoked credentials: 1") && !ran.stdout.contains("hold"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    assert_eq!(stock.outcome_in(database.options()).await, "revoked");
    assert_eq!(cli(&database, "audit list --event database.restored").await.json().as_array().unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_of_postgres_has_every_row_and_restores_into_either_database() {
    let (database, empty) = (Database::postgres().await, Database::postgres().await);
    let (stock, file) = (Stock::put_in(&database).await, Database::sqlite());
    let backup = file.folder().join("valetkey.db");
    cli(&database, &format!("backup {}", backup.display())).await.json();
    assert_eq!(dump(&file).await, dump(&database).await);

    let sqlite = Database::sqlite();
    std::fs::write(sqlite.folder().join("master.key"), database.options().master_key.unwrap()).unwrap();
    for target in [empty, sqlite] {
        cli(&target, &format!("restore {}", backup.display())).await.json();
        assert_eq!(stock.outcome_in(target.options()).await, "no_access");
        cli(&target, "held --release").await.json();
        assert_eq!(stock.outcome_in(target.options()).await, "allowed");
    }
}

#[tokio::test]
async fn the_first_releases_backup_restores_over_what_became_of_its_database() {
    let release = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0");
    let secrets: Value = serde_json::from_slice(&std::fs::read(release.join("secrets.json")).unwrap()).unwrap();
    let database = Database::sqlite();
    for file in ["valetkey.db", "old.db"] {
        std::fs::copy(release.join("valetkey.db"), database.folder().join(file)).unwrap();
    }
    std::fs::write(database.folder().join("master.key"), text(&secrets["master_key"])).unwrap();
    cli(&database, "user disable member").await.json();

    let restored = cli(&database, "restore old.db").await.json();
    assert_eq!((&restored["carried_over"]["disabled_users"], restored.get("held_because")), (&json!(1), None));
    assert_eq!((&restored["dropped"], &restored["still_deleted"]), (&json!([]), &json!([])));
}

#[tokio::test]
async fn a_bad_backup_replaces_nothing() {
    let (database, stranger) = (Database::sqlite(), Database::sqlite());
    let stock = Stock::put_in(&database).await;
    cli(&database, "backup good.db").await.json();
    let (good, path) = (read(&database, "good.db"), |name: &str| database.folder().join(name));
    let mut scribbled = good.clone();
    scribbled[good.len() / 2..][..8192].fill(0xA5);
    let files =
        [("empty", &[][..]), ("text", &[b'a'; 999]), ("half", &good[..good.len() / 2]), ("scribbled", &scribbled)];
    for (name, bytes) in files {
        std::fs::write(path(name), bytes).unwrap();
    }
    for (name, sql) in [
        ("newer", "UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1"),
        ("orphans", "PRAGMA foreign_keys = OFF; DELETE FROM users"),
        ("unreadable", "UPDATE resources SET sealed_upstream_header = x'00' WHERE name = 'studio'"),
    ] {
        std::fs::write(path(name), &good).unwrap();
        on_file(&path(name), sql).await;
    }
    on_file(&path("foreign"), "CREATE TABLE recipes (name TEXT)").await;
    cli(&stranger, "user list").await.json();
    cli(&stranger, &format!("backup {}", path("strangers").display())).await.json();

    let before = read(&database, "valetkey.db");
    for (name, cause) in [
        ("absent", "there is no file"),
        ("empty", "not a valetkey database"),
        ("foreign", "not a valetkey database"),
        ("text", "not a database"),
        ("half", "malformed"),
        ("scribbled", "nothing was changed"),
        ("newer", "newer valetkey"),
        ("orphans", "damaged"),
        ("unreadable", "damaged"),
        ("strangers", "is not the one"),
    ] {
        assert_refused(&cli(&database, &format!("restore {name}")).await, cause);
        assert!(read(&database, "valetkey.db") == before, "{name}");
    }

    std::fs::write(path("valetkey.db"), scribbled).unwrap();
    let restored = cli(&database, "restore good.db").await.json();
    assert!(restored["held_because"].as_str().unwrap().contains("cannot be read"), "{restored}");
    assert_eq!(stock.outcome_in(database.options()).await, "no_access");
    cli(&database, "held --release").await.json();
    assert_eq!(stock.outcome_in(database.options()).await, "allowed");
    assert!(!database.folder().read_dir().unwrap().any(|entry| entry.unwrap().path().is_dir()));
}

#[tokio::test]
async fn a_backup_replaces_no_file_and_invents_no_database() {
    let database = Database::sqlite();
    assert_refused(&cli(&database, "backup copy.db").await, "there is no database");
    assert_eq!(database.folder().read_dir().unwrap().count(), 0);
    cli(&database, "user list").await.json();
    let key = read(&database, "master.key");
    for (to, cause) in [("master.key", "exists already"), (".", "is a folder"), ("no/such.db", "no folder no")] {
        assert_refused(&cli(&database, &format!("backup {to}")).await, cause);
    }
    assert_eq!(read(&database, "master.key"), key);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgres_that_is_empty_or_newer_is_neither_backed_up_nor_changed() {
    let database = Database::postgres().await;
    assert_refused(&cli(&database, "backup copy.db").await, "there is no database");
    assert!(dump(&database).await.is_empty());
    cli(&database, "user list").await.json();
    cli(&database, "backup copy.db").await.json();
    database.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 8").await;
    let before = dump(&database).await;
    for command in ["backup newer.db", "restore copy.db"] {
        assert_refused(&cli(&database, command).await, "newer valetkey");
    }
    assert_eq!(dump(&database).await, before);
}

#[tokio::test]
async fn a_newer_releases_file_keeps_every_byte() {
    let database = Database::sqlite();
    cli(&database, "user list").await.json();
    let newer = "UPDATE _sqlx_migrations SET version = 9999 WHERE version = 8; PRAGMA journal_mode = DELETE";
    on_file(&database.folder().join("valetkey.db"), newer).await;
    let before = read(&database, "valetkey.db");
    for command in ["serve --listen 127.0.0.1:0", "user list", "backup copy.db", "master-key rotate"] {
        assert_refused(&cli(&database, command).await, "newer valetkey");
        assert!(read(&database, "valetkey.db") == before, "{command}");
    }
}
