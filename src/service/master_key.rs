//! Finds the master key and proves that it is this database's. A key is made only for a database that
//! has nothing encrypted yet, so a lost one is never replaced.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::crypto::keys::{MacKey, MasterKey};
use crate::crypto::random;
use crate::store::files::{beside, create_private_dir, folder_of, private_file, rename_durably};
use crate::store::sealed::MAC_KEY_PLACE;
use crate::store::{Db, instance};

const FILE_NAME: &str = "master.key";
pub const NEEDED_FOR_POSTGRES: &str =
    "PostgreSQL needs VALETKEY_MASTER_KEY, the same on every node; `openssl rand -hex 32` makes one";

pub fn file_in(data_dir: &Path) -> PathBuf {
    data_dir.join(FILE_NAME)
}

/// Where a rotation keeps the new key until the database has been committed under it.
pub fn next_file_in(data_dir: &Path) -> PathBuf {
    beside(&file_in(data_dir), ".next")
}

pub fn parse_supplied(text: &str) -> Result<MasterKey> {
    MasterKey::from_hex(text).context("VALETKEY_MASTER_KEY must be 64 hex digits; `openssl rand -hex 32` makes them")
}

pub async fn unlock(db: &Db, supplied: Option<MasterKey>, data_dir: &Path) -> Result<(MasterKey, MacKey)> {
    ensure!(supplied.is_some() || db.is_local(), NEEDED_FOR_POSTGRES);
    let mut conn = db.reader();
    let mut sealed = instance::sealed_mac_key(&mut conn).await?;
    if sealed.is_none() {
        conn = db.begin().await?;
        sealed = instance::lock(&mut conn).await?;
    }
    let (master_key, origin) = find(supplied, data_dir, sealed.is_none())?;
    let mac_key = match sealed {
        Some(sealed) => master_key.open(MAC_KEY_PLACE, &sealed).ok().with_context(|| {
            let next = next_file_in(data_dir);
            if from_file(&next, false).is_ok_and(|key| key.open(MAC_KEY_PLACE, &sealed).is_ok()) {
                return format!("a rotation of the master key was cut short; rename {} to {FILE_NAME}", next.display());
            }
            format!("the master key in {origin} is not the one that this database is encrypted under")
        })?,
        None => {
            let mac_key = random::<32>()?;
            instance::set_sealed_mac_key(&mut conn, &master_key.seal(MAC_KEY_PLACE, &mac_key)?).await?;
            mac_key.to_vec()
        }
    };
    conn.commit().await?;
    Ok((master_key, MacKey::from_stored(&mac_key).context("the MAC key is damaged")?))
}

/// The key, and where it is from.
pub fn find(supplied: Option<MasterKey>, data_dir: &Path, may_create: bool) -> Result<(MasterKey, String)> {
    let path = file_in(data_dir);
    Ok(match supplied {
        Some(key) => (key, "VALETKEY_MASTER_KEY".to_owned()),
        None => (from_file(&path, may_create)?, path.display().to_string()),
    })
}

fn from_file(path: &Path, may_create: bool) -> Result<MasterKey> {
    let text = match std::fs::read_to_string(path) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound && may_create => {
            let text = hex::encode(random::<32>()?) + "\n";
            write_durably(path, &text).with_context(|| format!("cannot write the master key {}", path.display()))?;
            text
        }
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "the master key {} is missing, and the database is encrypted under it; \
             put the file back or set VALETKEY_MASTER_KEY",
            path.display()
        ),
        Err(error) => {
            return Err(error).with_context(|| format!("cannot read the master key {}", path.display()));
        }
    };
    MasterKey::from_hex(text.trim_start_matches('\u{FEFF}'))
        .with_context(|| format!("the master key {} is not 64 hex digits", path.display()))
}

/// The key must be whole and on disk before anything that depends on it is committed.
pub fn write_durably(path: &Path, text: &str) -> std::io::Result<()> {
    create_private_dir(folder_of(path))?;
    let draft = beside(path, ".new");
    let mut file = private_file().create(true).truncate(true).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    rename_durably(&draft, path)
}
