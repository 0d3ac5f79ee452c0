//! A copy of the backup or of the replaced database, made ready to be merged.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::target::copy_with_log;
use crate::crypto::keys::MasterKey;
use crate::service::storage::rotation::seal_again;
use crate::store::db::sqlite::mark::{self, Mark};
use crate::store::db::{Db, Location, Sharing, sqlite};
use crate::store::instance;
use crate::store::sealed::MAC_KEY_PLACE;

/// It is whole and migrated.
pub struct Staged {
    pub file: PathBuf,
    /// The mark that the original has.
    pub mark: Mark,
    sealed_mac_key: Vec<u8>,
}

impl Staged {
    pub async fn copy(from: &Path, file: PathBuf) -> Result<Self> {
        copy_with_log(from, &file)?;
        let staged = async {
            sqlite::verify(&file).await?;
            let mark = mark::read(&file).await?;
            mark::write(&file, Mark::InUse).await?;
            let db = Db::open_at(Location::file(&file), Sharing::Alone).await?;
            let sealed = instance::sealed_mac_key(&mut db.reader()).await;
            db.close().await;
            anyhow::Ok((mark, sealed?.context("it has no MAC key")?))
        };
        // The copy's path would only puzzle the reader.
        let without_path = |error: anyhow::Error| format!("{error:#}").replace(&file.display().to_string(), "it");
        let (mark, sealed_mac_key) = staged.await.map_err(|error| anyhow::anyhow!(without_path(error)))?;
        Ok(Self { file, mark, sealed_mac_key })
    }

    /// Whether the original is encrypted under this key.
    pub fn is_under(&self, key: &MasterKey) -> bool {
        key.open(MAC_KEY_PLACE, &self.sealed_mac_key).is_ok()
    }

    /// The stored MAC key grows with each leak, so this can be told without the master key.
    pub fn has_seen_more_leaks_than(&self, other: &Self) -> bool {
        self.sealed_mac_key.len() > other.sealed_mac_key.len()
    }

    /// It also proves that every value opens.
    pub async fn seal_again(&self, from: &MasterKey, to: &MasterKey) -> Result<()> {
        let db = Db::open_at(Location::file(&self.file), Sharing::Alone).await?;
        let sealed = async {
            let mut tx = db.begin().await?;
            seal_again(&mut tx, from, to).await?;
            anyhow::Ok(tx.commit().await?)
        }
        .await;
        db.close().await;
        sealed
    }
}
