//! Counts what the result has that the backup had not, for the operator to read.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Merge;

/// What is counted, in which table, and how the result's row differs from the backup's.
const CHANGED: [(&str, &str, &str); 12] = [
    ("revoked_credentials", "credentials", "ours.revoked_at IS NOT NULL AND theirs.revoked_at IS NULL"),
    ("rotated_keys", "credentials", "ours.expires_at < theirs.expires_at"),
    ("refreshed_grants", "credentials", "ours.generation > theirs.generation"),
    ("narrowed_credentials", "credentials", "ours.limits <> theirs.limits"),
    ("disabled_users", "users", "ours.disabled AND NOT theirs.disabled"),
    ("demoted_admins", "users", "ours.role <> theirs.role"),
    ("replaced_passwords", "users", "ours.password_hash IS NOT theirs.password_hash"),
    ("paused_resources", "resources", "ours.paused AND NOT theirs.paused"),
    ("changed_catalogs", "resources", "ours.catalog IS NOT theirs.catalog"),
    (
        "changed_resources",
        "resources",
        "(ours.default_access, ours.rate, ours.upstream, ours.uri, ours.requires_dpop)
         IS NOT (theirs.default_access, theirs.rate, theirs.upstream, theirs.uri, theirs.requires_dpop)",
    ),
    (
        "changed_clients",
        "clients",
        "(ours.origin = 'admin' OR ours.overrides IS NOT NULL) AND (ours.name, ours.metadata) <> (theirs.name, theirs.metadata)",
    ),
    (
        "changed_providers",
        "providers",
        "(ours.disabled, ours.joining, ours.join_domains) IS NOT (theirs.disabled, theirs.joining, theirs.join_domains)",
    ),
];

/// What is counted, and the rows of a database that are counted if the backup lacks them.
const ADDED: [(&str, &str); 7] = [
    ("narrowed_access", "SELECT user_id, resource_id, access FROM ?.access_exceptions"),
    ("narrowed_groups", "SELECT group_id, resource_id, access FROM ?.group_access"),
    ("changed_settings", "SELECT name, value FROM ?.settings WHERE name <> 'listening_address'"),
    ("replaced_secrets", "SELECT fingerprint FROM ?.secrets WHERE expires_at IS NULL"),
    ("revoked_tokens", "SELECT token_id FROM ?.revoked_tokens"),
    ("charges", "SELECT id FROM ?.charges"),
    ("audit_records", "SELECT id FROM ?.audit"),
];

impl Merge {
    /// Leaves out what is 0.
    pub async fn carried_over(&mut self) -> Result<BTreeMap<&'static str, i64>> {
        let changed = CHANGED.map(|(what, table, differs)| {
            (what, format!("main.{table} AS ours JOIN backup.{table} AS theirs USING (id) WHERE {differs}"))
        });
        let added = ADDED.map(|(what, rows)| {
            (what, format!("({} EXCEPT {})", rows.replace('?', "main"), rows.replace('?', "backup")))
        });
        let mut counts = BTreeMap::new();
        for (what, rows) in changed.into_iter().chain(added) {
            counts.insert(what, self.number(&format!("SELECT COUNT(*) FROM {rows}")).await?);
        }
        counts.retain(|_, count| *count > 0);
        Ok(counts)
    }
}
