//! Ends the processes and streams that are no longer needed, and keeps what processes wrote.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use super::{Upstreams, key_of};
use crate::error::Result;
use crate::service::cache::View;
use crate::store::audit;
use crate::upstream::Key;
use crate::upstream::process::entries;

const PAUSE: Duration = Duration::from_secs(1);
/// In pauses.
const HOMES_PERIOD: u32 = 300;

impl Upstreams {
    /// Runs until it is dropped.
    pub async fn keep_tending(&self) {
        for round in (0..HOMES_PERIOD).cycle() {
            if let Err(error) = self.tend(round == 0).await {
                tracing::debug!(%error, "the upstreams' processes were not looked after, and will be again");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Returns when the processes have ended.
    pub(crate) async fn close(&self) {
        self.pool.close_all().await;
    }

    async fn tend(&self, sweeps_homes: bool) -> Result<()> {
        self.prepared.forget_old();
        let keys = self.pool.keys();
        if !keys.is_empty() {
            let view = self.cache.view().await?;
            self.pool.set_max_processes(view.settings.max_processes as usize);
            self.pool.tend(view.settings.process_idle_timeout);
            for key in keys {
                if !is_current(&view, &key).await? {
                    self.pool.retire(&key);
                }
            }
        }
        self.store_outputs().await?;
        if sweeps_homes { self.sweep_homes().await } else { Ok(()) }
    }

    /// In the database, since the console and `resource show` may run anywhere.
    pub(super) async fn store_outputs(&self) -> Result<()> {
        for (resource_id, lines) in self.pool.take_outputs() {
            self.resources.store_stderr(&resource_id, &lines).await?;
        }
        Ok(())
    }

    /// It takes the audit log's word for a deletion. That a row is missing may be due to a restore, or to another database.
    async fn sweep_homes(&self) -> Result<()> {
        let resources: Vec<_> = entries(&self.host.homes()).collect();
        if resources.is_empty() {
            return Ok(());
        }
        let deleted: HashSet<String> = audit::deleted_for_good(&mut self.db.reader()).await?.into_iter().collect();
        tokio::task::spawn_blocking(move || {
            let users: Vec<_> = resources.iter().flat_map(|resource| entries(resource)).collect();
            let is_deleted =
                |home: &&PathBuf| home.file_name().and_then(|id| id.to_str()).is_some_and(|id| deleted.contains(id));
            for home in users.iter().chain(&resources).filter(is_deleted) {
                if let Err(error) = std::fs::remove_dir_all(home) {
                    tracing::warn!(%error, "{} was not removed", home.display());
                }
            }
        });
        Ok(())
    }
}

/// False once the resource, the user or their connection has changed or gone.
async fn is_current(view: &View<'_>, key: &Key) -> Result<bool> {
    let Some(resource) = view.resources.by_id(&key.resource_id) else {
        return Ok(false);
    };
    let owner = match &key.user_id {
        Some(id) => view.owner(id).await?.filter(|owner| !owner.user.disabled && !resource.paused),
        None => None,
    };
    Ok(key_of(resource, owner.as_deref(), key.is_sse) == *key)
}
