//! Backups, restores and the move to PostgreSQL. They open the database themselves, so only the operator can
//! call them.

mod hold;
mod rotation;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub(super) use self::hold::refuse_held;
pub use self::rotation::{Rotated, rotate_master_key};
use super::actor::InPerson;
use super::audit::Event;
use super::{Options, Service, master_key};
use crate::policy::time::Time;
use crate::store::db::sqlite::{self, Claim};
use crate::store::db::{Db, Location, Sharing, copy};
use crate::store::files::{beside, folder_of, private_file, rename_durably, sync_folder_of};

/// The write-ahead log holds commits that are not in the main file yet, so it goes wherever that goes.
const LOG: &str = "-wal";
const LOG_INDEX: &str = "-shm";

/// Needs no master key, and migrates nothing: a new release can save what an old one wrote. Returns the size.
pub async fn back_up(options: &Options, to: &Path) -> Result<u64> {
    let database = sqlite_file(options, "back PostgreSQL up with pg_dump")?;
    must_exist(&database)?;
    let _claim = Claim::take(&database, Sharing::WithOthers)?;
    ensure!(!to.is_dir(), "{} is a folder; name a file in it", to.display());
    ensure!(folder_of(to).is_dir(), "there is no folder {}", folder_of(to).display());
    ensure!(!to.exists(), "{} exists already, and a backup never replaces a file", to.display());
    let written = async {
        let draft = tempfile::Builder::new().prefix(".valetkey-backup-").tempfile_in(folder_of(to))?;
        sqlite::snapshot(&database, draft.path()).await?;
        sqlite::verify(draft.path()).await?;
        draft.as_file().sync_all()?;
        let size = draft.persist_noclobber(to)?.metadata()?.len();
        sync_folder_of(to)?;
        anyhow::Ok(size)
    };
    written.await.with_context(|| format!("cannot back up to {}", to.display()))
}

/// Returns where the database that was replaced is kept.
pub async fn restore(options: &Options, backup: &Path) -> Result<Option<PathBuf>> {
    let database = sqlite_file(options, "restore PostgreSQL with pg_restore")?;
    ensure!(backup.is_file(), "there is no file {}", backup.display());
    let _claim = Claim::take(&database, Sharing::Alone)?;
    let workplace = tempfile::Builder::new().prefix(".valetkey-restore-").tempdir_in(folder_of(&database))?;
    let staged = workplace.path().join("backup.db");
    let ready = stage(options, backup, &staged).await;
    // The copy's path would only puzzle the reader.
    ready.map_err(|error| {
        let cause = format!("{error:#}").replace(&staged.display().to_string(), "it");
        anyhow::anyhow!("cannot restore {}, and nothing was changed: {cause}", backup.display())
    })?;

    let kept = database.exists().then(|| retired(&database, options.clock.now()));
    if let Some(kept) = &kept {
        copy_with_log(&database, kept).with_context(|| format!("cannot keep the database as {}", kept.display()))?;
        // So that a crash below leaves it whole. It may be too damaged for that, and has been kept.
        drop(sqlite::fold_log(&database).await);
    }
    // The old log must never meet the new file.
    for leftover in [LOG, LOG_INDEX].map(|suffix| beside(&database, suffix)).iter().filter(|path| path.exists()) {
        std::fs::remove_file(leftover).with_context(|| format!("cannot remove {}", leftover.display()))?;
    }
    sync_folder_of(&database)?;
    rename_durably(&staged, &database).with_context(|| format!("cannot replace {}", database.display()))?;
    Ok(kept)
}

/// Returns how many rows each table has. A server that went on writing the source would lose what it wrote,
/// revocations among it, so none may run.
pub async fn copy_to_postgres(options: &Options, url: &str) -> Result<BTreeMap<String, u64>> {
    let target = Location::parse(url).context("--to")?;
    let source =
        sqlite_file(options, "a copy goes from SQLite to PostgreSQL, so leave VALETKEY_DATABASE_URL unset for it")?;
    let service = open_alone(options).await?;
    let counts = copy::to_postgres(&service.db, target).await;
    service.close().await;
    if counts.is_ok()
        && let Err(error) = private_file().create(true).open(beside(&source, sqlite::COPIED))
    {
        tracing::warn!(%error, "the copy is whole, but {} could not be marked as copied", source.display());
    }
    counts
}

/// The master key's file, unless the key comes from the environment.
pub fn master_key_file(options: &Options) -> Option<PathBuf> {
    options.master_key.is_none().then(|| master_key::file_in(&options.data_dir))
}

/// Makes a copy of the backup that is whole, migrated and readable under this master key.
async fn stage(options: &Options, backup: &Path, staged: &Path) -> Result<()> {
    copy_with_log(backup, staged)?;
    sqlite::verify(staged).await?;
    let service = Service::on(Db::open_at(Location::file(staged), Sharing::Alone), options).await?;
    let noted = async {
        service.config().await?;
        let mut change = service.exclusive_change().await?;
        // Under the same key, which proves that every value opens.
        rotation::seal_again(&mut change, &service.master_key, &service.master_key).await?;
        change.record(&InPerson::operator(), Event::new("database.restored"))?;
        anyhow::Ok(change.commit().await?)
    }
    .await;
    service.close().await;
    noted?;
    ensure!(!beside(staged, LOG).exists(), "its log could not be written back; is the disk full?");
    Ok(())
}

async fn open_alone(options: &Options) -> Result<Service> {
    let location = Location::of(options.database_url.as_deref(), &options.data_dir)?;
    location.path().as_deref().map(must_exist).transpose()?;
    Service::on(Db::open_at(location, Sharing::Alone), options).await
}

fn sqlite_file(options: &Options, otherwise: &str) -> Result<PathBuf> {
    let location = Location::of(options.database_url.as_deref(), &options.data_dir)?;
    location.path().with_context(|| format!("the database is not SQLite; {otherwise}"))
}

fn must_exist(database: &Path) -> Result<()> {
    ensure!(database.is_file(), "there is no database {}; is --data-dir right?", database.display());
    Ok(())
}

fn copy_with_log(from: &Path, to: &Path) -> std::io::Result<()> {
    for suffix in ["", LOG].into_iter().filter(|suffix| beside(from, suffix).exists()) {
        let mut copy = private_file().create_new(true).open(beside(to, suffix))?;
        std::io::copy(&mut File::open(beside(from, suffix))?, &mut copy)?;
        copy.sync_all()?;
    }
    Ok(())
}

/// The name under which a file is kept once another has taken its place.
fn retired(file: &Path, now: Time) -> PathBuf {
    beside(file, &format!(".until-{}.{:03}Z", now.to_timestamp().strftime("%Y%m%dT%H%M%S"), now.millis() % 1000))
}
