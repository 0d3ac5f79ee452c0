//! Goes back to a backup without reviving what has ended since. All is done on copies, and the result takes the
//! database's place in one step.

mod staged;
mod target;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::staged::Staged;
use self::target::{Target, copy_with_log};
use super::hold::{Held, hold_all};
use super::leak::{Replaced, replace_leaked};
use crate::crypto::keys::MasterKey;
use crate::crypto::random;
use crate::service::model::{Event, InPerson};
use crate::service::node::{Node, Options};
use crate::service::resources::seal_upstream_urls;
use crate::service::signing_keys::SigningKeys;
use crate::service::{management, master_key};
use crate::store::changes::Subject;
use crate::store::db::sqlite::mark::Mark;
pub use crate::store::db::sqlite::merge::Named;
use crate::store::db::sqlite::merge::{self, BROUGHT_BACK_EVENT, DROPPED_EVENT, Merge, Relation, Side};
use crate::store::db::{Location, Sharing};
use crate::store::sealed::AUTHENTICATOR_SEEDS;
use crate::store::users;

pub struct Restore<'a> {
    pub backup: &'a Path,
    /// The master key that the backup is under, if that is not the one in use.
    pub backup_key: Option<&'a str>,
    /// The names or ids of what was deleted or changed by mistake.
    pub bring_back: &'a [String],
}

pub struct Restored {
    /// Where the replaced database is kept.
    pub kept: Option<PathBuf>,
    pub merged: Merged,
    /// Why everything is held: the replaced database cannot tell what has ended since.
    pub doubt: Option<String>,
    pub held: Held,
    /// Present if the backup's own keys may have leaked.
    pub replaced: Option<Replaced>,
    pub has_admin: bool,
}

/// How the result differs from the backup and from the replaced database.
#[derive(Default)]
pub struct Merged {
    pub carried_over: BTreeMap<&'static str, i64>,
    pub still_deleted: Vec<Named>,
    pub brought_back: Vec<Named>,
    pub dropped: Vec<Named>,
    /// The users whose authenticator has to be reset.
    pub unknown_authenticators: Vec<Named>,
    /// The same for their passkeys.
    pub unknown_passkeys: Vec<Named>,
}

/// A replaced database of the same instance, which can be read.
struct Witness {
    staged: Staged,
    relation: Relation,
    /// Whether its encrypted values open, too.
    is_open: bool,
}

pub async fn restore(options: &Options, request: Restore<'_>) -> Result<Restored> {
    let backup = request.backup;
    ensure!(backup.is_file(), "there is no file {}", backup.display());
    let mut target = Target::claim(options).await?;
    let workplace = target.workplace()?;
    let (copy, result) = (workplace.path().join("copy.db"), workplace.path().join("result.db"));
    let prepared = async {
        let copy = target.copy_to(&copy).await?.then_some(copy.as_path());
        anyhow::Ok((copy, prepare(options, &request, copy, &result).await?))
    };
    let (copy, restored) =
        prepared.await.with_context(|| format!("cannot restore {}, and nothing was changed", backup.display()))?;
    Ok(Restored { kept: target.replace(&result, copy, options).await?, ..restored })
}

/// Writes the database that is to be, as `result`.
async fn prepare(options: &Options, request: &Restore<'_>, replaced: Option<&Path>, result: &Path) -> Result<Restored> {
    let backup = Staged::copy(request.backup, result.with_file_name("backup.db")).await?;
    let supplied = options.master_key.as_deref().map(master_key::parse_supplied).transpose()?;
    let (key, origin) = master_key::find(supplied, &options.data_dir, false)?;
    let witness = consult(&backup, replaced, &key, options).await?;
    if let Ok(Witness { staged, .. }) = &witness {
        for (before, after) in [(&backup, staged), (staged, &backup)] {
            ensure!(
                !(after.has_seen_more_leaks_than(before) && before.is_under(&key) && !after.is_under(&key)),
                "the master key in {origin} was replaced because it leaked. Put the key that replaced it there, or a \
                 new one, and give the backup's with --backup-key-stdin"
            );
        }
    }
    open_backup(&backup, request.backup_key, &key, &origin).await?;

    let merged = match &witness {
        Ok(witness) => merged_with(&backup, witness, request.bring_back, result, options).await?,
        Err(_) => copy_with_log(&backup.file, result).map(|()| Merged::default())?,
    };
    // Nothing says why the backup's master key is no longer in use, so it may have leaked.
    let may_have_leaked = match &witness {
        Ok(Witness { relation: Relation::Later, is_open: true, .. }) => false,
        Ok(Witness { relation: Relation::Later, staged, .. }) => staged.has_seen_more_leaks_than(&backup),
        _ => !backup.is_under(&key),
    };
    let doubt = witness.map_or_else(Some, |witness| witness.doubt().map(str::to_owned));

    let node = Node::open(options, Location::file(result), Sharing::Alone, management::catalog()).await?;
    let restored = finish_restore(&node, merged, doubt, may_have_leaked).await;
    node.db.close().await;
    restored
}

/// The inner error says why the replaced database can tell nothing.
async fn consult(
    backup: &Staged,
    replaced: Option<&Path>,
    key: &MasterKey,
    options: &Options,
) -> Result<Result<Witness, String>> {
    let Some(replaced) = replaced else {
        return Ok(Err("there was no database to replace".into()));
    };
    let staged = match Staged::copy(replaced, replaced.with_file_name("replaced.db")).await {
        Ok(staged) => staged,
        Err(cause) => return Ok(Err(format!("the replaced database cannot be read ({cause:#})"))),
    };
    let relation = merge::relation(&backup.file, &staged.file, options.clock.now()).await?;
    if relation == Relation::Unrelated {
        return Ok(Err("the replaced database is another instance's".into()));
    }
    let is_open = staged.seal_again(key, key).await.is_ok();
    Ok(Ok(Witness { staged, relation, is_open }))
}

impl Witness {
    fn doubt(&self) -> Option<&'static str> {
        Some(match (self.relation, self.staged.mark) {
            (_, Mark::Copied) => {
                "the replaced database was copied to PostgreSQL, and knows nothing of what happened there"
            }
            (_, Mark::Backup) => "the replaced database was itself put back from a backup",
            (Relation::Later, _) if self.is_open => return None,
            (Relation::Later, _) => "the secrets in the replaced database do not open under this master key",
            (Relation::Earlier, _) => "the replaced database is older than the backup",
            _ => "the replaced database lacks some of what the backup knows",
        })
    }
}

/// Brings the backup under the master key that is in use.
async fn open_backup(backup: &Staged, given: Option<&str>, key: &MasterKey, origin: &str) -> Result<()> {
    let given = given.map(|text| MasterKey::from_hex(text).context("the backup's key must be 64 hex digits"));
    match given.transpose()? {
        _ if backup.is_under(key) => backup.seal_again(key, key).await,
        Some(given) if backup.is_under(&given) => backup.seal_again(&given, key).await,
        Some(_) => bail!("the key on standard input is not the one that it is encrypted under"),
        None => bail!(
            "the master key in {origin} is not the one that it is encrypted under. On a new machine, put the backup's \
             key in its place. If that key has been rotated since, give it with --backup-key-stdin; unless the replaced \
             database says otherwise, it then counts as leaked, and every grant ends"
        ),
    }
}

async fn merged_with(
    backup: &Staged,
    witness: &Witness,
    names: &[String],
    result: &Path,
    options: &Options,
) -> Result<Merged> {
    let Witness { staged: replaced, relation, is_open } = witness;
    copy_with_log(if *relation == Relation::Later { &replaced.file } else { &backup.file }, result)?;
    let mut merge = Merge::begin(result, &backup.file, &replaced.file, options.clock.now()).await?;
    match relation {
        Relation::Later => {
            if !is_open {
                merge.take_sealed_from_backup().await?;
            }
            merge.drop_newer().await?;
            merge.tighten(Side::Backup).await?;
        }
        Relation::Diverged => {
            merge.tighten(Side::Replaced).await?;
            merge.add_diverged_history().await?;
            merge.delete_what_the_log_deleted().await?;
        }
        Relation::Earlier | Relation::Unrelated => {}
    }
    if !is_open {
        merge.drop_unreadable_arguments().await?;
    }
    let brought_back = merge.bring_back(names).await?;
    merge.mend_references().await?;

    let mut still_deleted = merge.missing_from_result(Side::Backup).await?;
    // A credential goes with its owner or resource, or long after it has ended.
    still_deleted.retain(|it| !matches!(it.kind.as_str(), "key" | "grant"));
    let merged = Merged {
        carried_over: merge.carried_over().await?,
        still_deleted,
        brought_back,
        // What only an earlier database has was deleted since.
        dropped: if *relation == Relation::Earlier {
            Vec::new()
        } else {
            merge.missing_from_result(Side::Replaced).await?
        },
        unknown_authenticators: merge.unknown_authenticators().await?,
        unknown_passkeys: merge.unknown_passkeys().await?,
    };
    merge.commit().await?;
    Ok(merged)
}

fn event_about(name: &'static str, subject: &Named) -> Event {
    let Named { kind, id, .. } = subject;
    let event = Event::new(name).with("kind", kind).with("id", id).with("name", &subject.name);
    match kind.as_str() {
        "user" => event.user(id),
        "resource" => event.resource(id),
        "client" => event.client(id.as_str()),
        "key" | "grant" => event.credential_id(id),
        _ => event,
    }
}

async fn finish_restore(node: &Node, merged: Merged, doubt: Option<String>, may_have_leaked: bool) -> Result<Restored> {
    seal_upstream_urls(&node.db, &node.master_key).await?;
    let (operator, config) = (InPerson::operator(), node.cache.config().await?);
    let mut change = node.db.exclusive_change().await?;
    // Deleting it would let the password alone in. Nobody has this seed.
    for user in &merged.unknown_authenticators {
        let seed = node.master_key.seal(&(AUTHENTICATOR_SEEDS.place)(&user.id), &random::<20>()?)?;
        AUTHENTICATOR_SEEDS.set(&mut change.tx, &user.id, &seed).await?;
    }
    let replaced = if may_have_leaked { Some(replace_leaked(&mut change, &node.master_key).await?) } else { None };
    if doubt.is_some() {
        hold_all(&mut change, &node.master_key).await?;
    }
    let signing_keys = SigningKeys::new(node);
    for resource in config.resources.iter() {
        signing_keys.ensure(&mut change, &operator, resource.algorithm).await?;
    }
    for (name, subjects) in [(DROPPED_EVENT, &merged.dropped), (BROUGHT_BACK_EVENT, &merged.brought_back)] {
        for subject in subjects {
            change.record(&operator, event_about(name, subject))?;
        }
    }
    let event = Event::new("database.restored").with("carried_over", &merged.carried_over);
    change.record(&operator, event.with("held_because", &doubt))?;
    change.evict(Subject::Everything);
    let held = Held::read(&mut change.tx, change.now, 0).await?;
    let has_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
    // No node runs, but a guard may still hold a lease.
    change.commit().await?;
    Ok(Restored { kept: None, merged, doubt, held, replaced, has_admin })
}
