//! How an upstream is doing, from its last import and its last calls.

use super::Reports;
use crate::error::Result;
use crate::policy::time::{DAY, Time};
use crate::service::model::{Actor, Resource};
use crate::store::health;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UpstreamState {
    Up,
    /// Its tools cannot be read, it has ended the shared connection, or the last call failed.
    Down,
    /// It cannot be asked before somebody has connected.
    Unconnected,
    Unknown,
}

pub struct Health {
    pub state: UpstreamState,
    /// Completes "The upstream ...". That of a call stays for a week, also when the upstream is up again.
    pub last_error: Option<String>,
    /// `None` for an import, which is tried again and again.
    pub failed_at: Option<Time>,
    pub stderr: Vec<String>,
}

impl Reports {
    /// `None` unless the resource is behind the gateway and the actor is an admin.
    pub async fn upstream_health(&self, actor: &Actor, resource: &Resource) -> Result<Option<Health>> {
        if resource.upstream.is_none() || !actor.is_admin() {
            return Ok(None);
        }
        self.usage.flush().await?;
        let Some(row) = health::of(&mut self.db.reader(), &resource.id, self.clock.now() - 7 * DAY).await? else {
            return Ok(None);
        };
        let has_ended = resource.shared_connection.as_ref().is_some_and(|shared| shared.has_ended);
        let state = match () {
            _ if resource.import_fault.is_some() || has_ended || row.last_failed_at > row.last_answered_at => {
                UpstreamState::Down
            }
            _ if resource.has_catalog => UpstreamState::Up,
            _ if row.connect_fault.is_some() => UpstreamState::Down,
            _ if resource.needs_own_connection() => UpstreamState::Unconnected,
            _ => UpstreamState::Unknown,
        };
        let ended = has_ended.then(|| "has ended the shared account's connection".to_owned());
        let lasting = ended.or(row.import_cause).or_else(|| resource.import_fault.clone()).or(row.connect_fault);
        let failed_at = row.last_failed_at.filter(|_| lasting.is_none());
        let stderr = row.sealed_stderr.map(|sealed| self.resources.open_stderr(&resource.id, &sealed)).transpose()?;
        Ok(Some(Health { state, last_error: lasting.or(row.cause), failed_at, stderr: stderr.unwrap_or_default() }))
    }
}

impl UpstreamState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
            Self::Unconnected => "unconnected",
            Self::Unknown => "unknown",
        }
    }
}
