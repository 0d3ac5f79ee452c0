//! What nearly every request needs and an admin seldom changes.
//!
//! The settings, the signing keys and each resource go stale separately, so an edit reloads only what it touched.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::resource::Resource;
use super::resource_index::ResourceIndex;
use super::signing_key::KeySet;
use crate::crypto::keys::MasterKey;
use crate::error::{Error, Result};
use crate::policy::audience;
use crate::policy::catalog::Catalog;
use crate::policy::settings::Settings;
use crate::store::{Conn, instance};

/// The row beside the settings in which a server leaves its address, for when no issuer is set.
pub(in crate::service) const LISTENING_ADDRESS: &str = "listening_address";
const DEFAULT_ISSUER: &str = "http://127.0.0.1:8780";

pub struct Config {
    /// One string, emitted unchanged everywhere.
    pub issuer: String,
    pub settings: Settings,
    pub signing_keys: Arc<KeySet>,
    pub resources: Arc<ResourceIndex>,
}

/// The parts of a [`Config`] that have changed since it was read.
#[derive(Clone, Default, PartialEq)]
pub(in crate::service) struct Stale {
    pub settings: bool,
    pub signing_keys: bool,
    pub resource_ids: BTreeSet<String>,
}

impl Config {
    /// Takes from `before` whatever is not `stale`.
    pub(in crate::service) async fn read(
        conn: &mut Conn,
        master_key: &MasterKey,
        built_in: &Catalog,
        before: Option<&Self>,
        stale: &Stale,
    ) -> Result<Self> {
        let (issuer, settings) = match before.filter(|_| !stale.settings) {
            Some(before) => (before.issuer.clone(), before.settings.clone()),
            None => {
                let stored = instance::settings(conn).await?;
                let settings = Settings::from_stored(&stored);
                (issuer_in(&stored), settings.map_err(|fault| Error::Unavailable(anyhow::anyhow!(fault)))?)
            }
        };
        // The URI of a resource that is served here follows the issuer.
        let resources = match before.filter(|before| before.issuer == issuer).map(|before| &before.resources) {
            Some(before) if stale.resource_ids.is_empty() => Arc::clone(before),
            Some(before) => Arc::new(before.reread(conn, &stale.resource_ids, &issuer, built_in).await?),
            None => Arc::new(ResourceIndex::read(conn, &issuer, built_in).await?),
        };
        // A resource that was read just now may have an algorithm whose first key this node has not heard of yet.
        let can_sign = |keys: &KeySet| resources.iter().all(|it| keys.iter().any(|key| key.algorithm == it.algorithm));
        let signing_keys = match before.filter(|before| !stale.signing_keys && can_sign(&before.signing_keys)) {
            Some(before) => Arc::clone(&before.signing_keys),
            None => Arc::new(KeySet::read(conn, master_key).await?),
        };
        Ok(Self { issuer, settings, signing_keys, resources })
    }

    /// The public URL of one of our paths.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.issuer)
    }

    /// Each URL by which one of our paths is meant to be reached, the public one first.
    pub fn urls_of(&self, path: &str) -> Vec<String> {
        let loopback = url::Url::parse(&self.issuer).ok().filter(audience::is_loopback).into_iter().flat_map(|url| {
            let (scheme, port) = (url.scheme().to_owned(), url.port_or_known_default().unwrap_or_default());
            ["localhost", "127.0.0.1", "[::1]"].map(|host| format!("{scheme}://{host}:{port}"))
        });
        let origins = [&self.issuer].into_iter().chain(&self.settings.gateway_origins).cloned().chain(loopback);
        origins.map(|origin| origin + path).collect()
    }

    pub fn issuer_is_loopback(&self) -> bool {
        url::Url::parse(&self.issuer).is_ok_and(|url| audience::is_loopback(&url))
    }

    /// `None` unless the resource records them.
    pub fn arguments_kept_for(&self, resource: &Resource) -> Option<Duration> {
        resource.records_arguments.then(|| self.settings.keeps_arguments_for())
    }

    /// For a client that names none.
    pub fn default_resource(&self) -> Option<&Arc<Resource>> {
        match (&self.settings.default_resource, self.resources.as_slice()) {
            (Some(name), added) => added.iter().find(|resource| resource.name.eq_ignore_ascii_case(name)),
            (None, [only]) => Some(only),
            (None, _) => None,
        }
    }
}

pub(in crate::service) fn issuer_in(stored: &[(String, String)]) -> String {
    let value = |wanted: &str| stored.iter().find(|(name, value)| name == wanted && !value.is_empty());
    value("issuer").or(value(LISTENING_ADDRESS)).map_or(DEFAULT_ISSUER, |(_, value)| value).to_owned()
}
