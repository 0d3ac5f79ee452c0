//! Moves everything that is encrypted to a new master key.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::leak::{Replaced, replace_leaked};
use super::{master_key_file, open_existing, retired};
use crate::crypto::keys::MasterKey;
use crate::crypto::random;
use crate::service::cache::REVOCATION_WAIT;
use crate::service::master_key;
use crate::service::model::{Event, InPerson};
use crate::service::node::{Node, Options};
use crate::store::changes::Subject;
use crate::store::db::Sharing;
use crate::store::files::rename_durably;
use crate::store::{Conn, sealed};

pub struct Rotation<'a> {
    pub new_key: Option<&'a str>,
    /// Somebody else may have the old key, and so whatever was encrypted under it.
    pub leaked: bool,
}

pub struct Rotated {
    pub values: u64,
    /// After a leak.
    pub replaced: Option<Replaced>,
    /// Where the old key is kept for older backups, if the key is a file.
    pub old_key_file: Option<PathBuf>,
}

/// No node may run, since it would go on encrypting under the old key. A key that lives in the environment
/// must be given: one made here would exist only in this command's output.
pub async fn rotate_master_key(options: &Options, rotation: Rotation<'_>) -> Result<Rotated> {
    let text = match rotation.new_key {
        Some(text) => text.trim().to_owned(),
        None if master_key_file(options).is_some() => hex::encode(random::<32>()?),
        None => bail!("the master key is in VALETKEY_MASTER_KEY, so store a new one and give it with --new-key-stdin"),
    };
    let new_key = MasterKey::from_hex(&text);
    let new_key = new_key.context("the new key must be 64 hex digits; `openssl rand -hex 32` makes them")?;
    let node = open_existing(options, Sharing::Alone).await?;
    let rotated = rotate(&node, options, &new_key, &text, rotation.leaked).await;
    node.db.close().await;
    rotated
}

async fn rotate(node: &Node, options: &Options, new_key: &MasterKey, text: &str, leaked: bool) -> Result<Rotated> {
    ensure!(new_key.open("", &node.master_key.seal("", b"")?).is_err(), "the new key is the one in use");
    let mut change = node.db.exclusive_change().await?;
    let values = seal_again(&mut change.tx, &node.master_key, new_key).await?;
    let replaced = if leaked { Some(replace_leaked(&mut change, new_key).await?) } else { None };
    change.record(&InPerson::operator(), Event::new("master_key.rotated").with("leaked", leaked))?;
    // A node that was cut off meanwhile then finds that its key opens nothing, and answers 503.
    change.evict(Subject::SigningKeys);
    let Some(file) = master_key_file(options) else {
        change.commit().await?;
        return Ok(Rotated { values, replaced, old_key_file: None });
    };

    // Both keys are on disk before the commit, so no crash leaves the database without its key.
    let (old, next) = (retired(&file, change.now), master_key::next_file_in(&options.data_dir));
    for (path, text) in [(&old, std::fs::read_to_string(&file)?), (&next, format!("{text}\n"))] {
        master_key::write_durably(path, &text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    change.commit_without_waiting().await?;
    rename_durably(&next, &file).with_context(|| format!("rename {} to {} by hand", next.display(), file.display()))?;
    // No node runs, but a guard may still hold a lease.
    tokio::time::sleep(REVOCATION_WAIT).await;
    Ok(Rotated { values, replaced, old_key_file: Some(old) })
}

/// Returns how many values there are.
pub(super) async fn seal_again(tx: &mut Conn, from: &MasterKey, to: &MasterKey) -> Result<u64> {
    let mut values = 0;
    for column in sealed::COLUMNS {
        let mut page = column.page(tx, "").await?;
        while let Some((last, _)) = page.last() {
            for (key, value) in &page {
                let place = (column.place)(key);
                let plain =
                    from.open(&place, value).with_context(|| format!("{key:?} in {} is damaged", column.table))?;
                column.set(tx, key, &to.seal(&place, &plain)?).await?;
                values += 1;
            }
            page = column.page(tx, last).await?;
        }
    }
    Ok(values)
}
