//! What every call to a resource needs, decrypted and parsed once for each version of that resource.

use std::sync::{Arc, OnceLock, Weak};

use quick_cache::sync::Cache;

use super::Upstreams;
use crate::error::Result;
use crate::service::model::Resource;
use crate::upstream::Endpoint;
use crate::upstream::masking::Secrets;

const MAX_RESOURCES: usize = 1_000;

/// By the resource's id.
pub(super) struct Prepared(Cache<String, Arc<Parts>>);

struct Parts {
    /// Any change to a resource makes a new one.
    version: Weak<Resource>,
    secrets: OnceLock<Secrets>,
    /// It holds the connections that are open.
    endpoint: OnceLock<Endpoint>,
}

impl Default for Prepared {
    fn default() -> Self {
        Self(Cache::new(MAX_RESOURCES))
    }
}

impl Prepared {
    /// Drops the secrets of resources that have changed or gone.
    pub fn forget_old(&self) {
        self.0.retain(|_, parts| parts.version.strong_count() > 0);
    }

    fn of(&self, resource: &Arc<Resource>) -> Arc<Parts> {
        let known = self.0.get(&resource.id).filter(|parts| parts.version.as_ptr() == Arc::as_ptr(resource));
        known.unwrap_or_else(|| {
            let version = Arc::downgrade(resource);
            let parts = Arc::new(Parts { version, secrets: OnceLock::new(), endpoint: OnceLock::new() });
            self.0.insert(resource.id.clone(), Arc::clone(&parts));
            parts
        })
    }
}

impl Upstreams {
    /// With the server's own credential alone.
    pub(super) async fn endpoint(&self, resource: &Arc<Resource>) -> Result<Endpoint> {
        let parts = self.prepared.of(resource);
        if let Some(endpoint) = parts.endpoint.get() {
            return Ok(endpoint.clone());
        }
        let made = Box::pin(async {
            let (url, headers) = self.resources.upstream_target(resource)?;
            self.http_clients.to(url, headers).await
        });
        made.await.map(|made| parts.endpoint.get_or_init(|| made).clone())
    }

    pub(super) fn own_secrets(&self, resource: &Arc<Resource>) -> Result<Secrets> {
        let parts = self.prepared.of(resource);
        match parts.secrets.get() {
            Some(secrets) => Ok(secrets.clone()),
            None => self.resources.upstream_secrets(resource).map(|read| parts.secrets.get_or_init(|| read).clone()),
        }
    }
}
