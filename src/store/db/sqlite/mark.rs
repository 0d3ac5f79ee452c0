//! What a SQLite file says of itself. The mark is in its header, so it goes wherever the file is copied.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use sqlx::Connection;

use super::look_at;
use crate::store::files::beside;

/// Release 0.1.0 marked a copied database with an empty file whose name ends so.
const COPIED_BESIDE: &str = "-copied";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    InUse,
    /// The instance has moved to PostgreSQL.
    Copied,
    /// The instance may have gone on without this file.
    Backup,
}

impl Mark {
    pub(in crate::store::db) const QUERY: &str = "PRAGMA user_version";

    pub(in crate::store::db) fn from_number(number: i64) -> Self {
        match number {
            0 => Self::InUse,
            1 => Self::Copied,
            _ => Self::Backup,
        }
    }

    pub(in crate::store::db) fn statement(self) -> &'static str {
        match self {
            Self::InUse => "PRAGMA user_version = 0",
            Self::Copied => "PRAGMA user_version = 1",
            Self::Backup => "PRAGMA user_version = 2",
        }
    }
}

pub async fn read(database: &Path) -> Result<Mark> {
    let mut connection = look_at(database).await?;
    let number = sqlx::query_scalar(Mark::QUERY).fetch_one(&mut connection).await;
    connection.close().await?;
    Ok(if is_marked_beside(database) { Mark::Copied } else { Mark::from_number(number?) })
}

pub async fn write(database: &Path, mark: Mark) -> Result<()> {
    let mut connection = look_at(database).await?;
    let written = sqlx::query(mark.statement()).execute(&mut connection).await;
    connection.close().await?;
    written?;
    remove_beside(database)
}

pub fn is_marked_beside(database: &Path) -> bool {
    beside(database, COPIED_BESIDE).exists()
}

pub fn remove_beside(database: &Path) -> Result<()> {
    let mark = beside(database, COPIED_BESIDE);
    match std::fs::remove_file(&mark) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", mark.display())),
    }
}

pub(super) async fn refuse_copied(database: &Path) -> Result<()> {
    ensure!(
        read(database).await? != Mark::Copied,
        "{} was copied to PostgreSQL, so it is out of date and a change to it would reach no node. Set \
         VALETKEY_DATABASE_URL. To go back to SQLite, run `valetkey backup FILE` with that URL and `valetkey restore \
         FILE` without it; if PostgreSQL is lost or was never used, run `valetkey db reclaim`",
        database.display()
    );
    Ok(())
}
