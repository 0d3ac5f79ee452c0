//! The whole configuration as a file: writing it, and making the service what it says.
//!
//! Applying calls the functions that the commands and pages call, in one change. What it did is then read off by
//! exporting before and after, so the differences that are shown are those that are made.

mod access;
mod clients;
mod export;
mod notify;
mod providers;
mod resources;
mod run;
mod secrets;

use std::sync::Arc;

use serde::Serialize;

use self::run::Run;
pub use self::secrets::SecretReader;
use super::change::Database;
use super::model::{Event, InPerson};
use super::node::Node;
use super::notify::Notify;
use super::providers::Providers;
use super::resources::Resources;
use super::signing_keys::SigningKeys;
use crate::crypto::secret::Fingerprint;
use crate::error::{Result, at};
use crate::message::Message;
use crate::policy::config_file::{self, Source};

pub const MAX_FILE: usize = 16 * 1024 * 1024;

pub struct Configuration {
    db: Database,
    signing_keys: Arc<SigningKeys>,
    providers: Arc<Providers>,
    resources: Arc<Resources>,
    notify: Arc<Notify>,
}

#[derive(Clone, Copy)]
pub enum Commit<'a> {
    Never,
    /// If the differences still have this digest.
    IfSeen(&'a str),
    Always,
}

pub struct Apply<'a> {
    pub file_name: &'a str,
    pub bytes: &'a [u8],
    pub secrets: &'a SecretReader<'a>,
    /// Removes what the file leaves out.
    pub prune: bool,
    pub commit: Commit<'a>,
}

#[derive(Default, Serialize)]
pub struct Applied {
    /// A line for each thing: `+` is added, `-` removed and `~` changed.
    pub changes: Vec<String>,
    /// What the file leaves out, and only pruning removes.
    pub kept: Vec<String>,
    pub notes: Vec<Message>,
    /// The keys and grants that are revoked or deleted with their client or resource.
    pub credentials_ended: i64,
    /// Those that stay, and whose owners lose all access at their resource.
    pub credentials_without_access: i64,
    /// Shown only now. Empty unless it is applied.
    pub secrets: Vec<NewSecret>,
    pub applied: bool,
}

#[derive(Serialize)]
pub struct NewSecret {
    /// Such as `resources.studio`.
    pub of: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    pub secret: String,
}

impl Applied {
    pub fn digest(&self) -> String {
        hex::encode(Fingerprint::of(self.changes.join("\n")).0)
    }

    /// What it does to keys and grants, if anything.
    pub fn consequences(&self) -> Vec<Message> {
        let (ended, stopped) = (self.credentials_ended, self.credentials_without_access);
        let ended = (ended > 0).then(|| t!("Keys and grants that this ends: {ended}.", ended));
        let stopped = (stopped > 0)
            .then(|| t!("Keys and grants that stop because their owner loses access: {stopped}.", stopped));
        ended.into_iter().chain(stopped).collect()
    }
}

impl Configuration {
    pub(super) fn new(
        node: &Node,
        signing_keys: &Arc<SigningKeys>,
        providers: &Arc<Providers>,
        resources: &Arc<Resources>,
        notify: &Arc<Notify>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            signing_keys: Arc::clone(signing_keys),
            providers: Arc::clone(providers),
            resources: Arc::clone(resources),
            notify: Arc::clone(notify),
        })
    }

    pub async fn export(&self, actor: &InPerson) -> Result<String> {
        actor.require_admin()?;
        // The lock makes it one state, and not parts of two.
        let mut change = self.db.exclusive_change().await?;
        Ok(config_file::render(&Box::pin(self.read(&mut change.tx)).await?.file))
    }

    /// All of it or nothing. A fault names its line.
    pub async fn apply(&self, actor: &InPerson, apply: Apply<'_>) -> Result<Applied> {
        actor.require_fresh_admin()?;
        let text = Source::decode(apply.file_name, apply.bytes).map_err(at("file"))?;
        let source = Source::parse(apply.file_name, &text).map_err(at("file"))?;
        for resource in source.file.resources.values() {
            self.signing_keys.prepare_first(resource.algorithm.as_ref().and_then(|name| name.parse().ok())).await?;
        }
        let mut change = self.db.exclusive_change().await?;
        let mut applied = Box::pin(Run::carry_out(self, &mut change, actor, &source, &apply)).await?;
        applied.applied = match apply.commit {
            Commit::Never => false,
            Commit::IfSeen(digest) => digest == applied.digest(),
            Commit::Always => true,
        };
        if !applied.applied {
            return Ok(Applied { secrets: Vec::new(), ..applied });
        }
        if applied.changes.is_empty() {
            drop(change);
            change = self.db.change().await?;
        } else {
            change.record(actor, Event::new("configuration.applied").with("count", applied.changes.len()))?;
        }
        change.wait_out_lease();
        change.commit().await.map(|()| applied)
    }
}
