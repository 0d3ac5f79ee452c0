//! What a restore does with each table.

pub enum Rule {
    /// Its rows are dropped if they were made since the backup, and can be brought back if they were deleted.
    Subject,
    /// It stays as it is now. The rows that meet the condition come back with their subject.
    Belongs(&'static str),
    /// Its rows are good for one use or a short time. They stay as they are now, and never come from a backup.
    Pending,
    /// It only grows, so the result has the rows of both databases.
    Record,
    /// It stays as it is now, unless the backup has to stand in for the whole database.
    Instance,
}

/// Each table comes after those that it refers to.
pub const TABLES: &[(&str, Rule)] = &[
    ("instance", Rule::Instance),
    ("settings", Rule::Instance),
    ("logo", Rule::Instance),
    ("signing_keys", Rule::Instance),
    ("change_counter", Rule::Instance),
    ("changes", Rule::Instance),
    ("users", Rule::Subject),
    ("resources", Rule::Subject),
    ("clients", Rule::Subject),
    ("providers", Rule::Subject),
    ("user_groups", Rule::Subject),
    ("webhooks", Rule::Subject),
    ("credentials", Rule::Subject),
    ("access_exceptions", Rule::Belongs(AT_A_RESOURCE)),
    ("tasks", Rule::Belongs(AT_A_RESOURCE)),
    ("connections", Rule::Belongs(CONNECTED)),
    ("pins", Rule::Belongs(PINNED)),
    ("secrets", Rule::Belongs("client_id IN back OR resource_id IN back")),
    ("authenticators", Rule::Belongs("user_id IN back")),
    ("passkeys", Rule::Belongs("user_id IN back")),
    ("recovery_codes", Rule::Belongs("user_id IN back")),
    ("identities", Rule::Belongs(AT_A_PROVIDER)),
    ("scim_users", Rule::Belongs(AT_A_PROVIDER)),
    ("group_members", Rule::Belongs(IN_A_GROUP)),
    ("group_access", Rule::Belongs(OF_A_GROUP)),
    ("revoked_tokens", Rule::Belongs("credential_id IN back")),
    ("spenders", Rule::Belongs("lineage IN back")),
    ("daily_spending", Rule::Belongs("lineage IN back")),
    ("charges", Rule::Belongs("lineage IN back")),
    ("sessions", Rule::Pending),
    ("links", Rule::Pending),
    ("codes", Rule::Pending),
    ("device_requests", Rule::Pending),
    ("pushed_requests", Rule::Pending),
    ("disclosures", Rule::Pending),
    ("userinfo_tokens", Rule::Pending),
    ("provider_trips", Rule::Pending),
    ("approvals", Rule::Pending),
    ("standing_approvals", Rule::Pending),
    ("continuations", Rule::Pending),
    ("handovers", Rule::Pending),
    ("provider_sessions", Rule::Pending),
    ("notices", Rule::Pending),
    ("inbox", Rule::Pending),
    ("deliveries", Rule::Pending),
    ("rate_counters", Rule::Pending),
    ("rate_batches", Rule::Pending),
    ("audit", Rule::Record),
    ("calls", Rule::Record),
    ("call_arguments", Rule::Record),
    ("used_assertions", Rule::Record),
    ("dpop_claims", Rule::Record),
    ("recent_uses", Rule::Record),
    ("usage", Rule::Record),
    ("usage_totals", Rule::Record),
    ("usage_addresses", Rule::Record),
];

const AT_A_RESOURCE: &str = "(user_id IN back OR resource_id IN back)
    AND user_id IN (SELECT id FROM main.users) AND resource_id IN (SELECT id FROM main.resources)";
const CONNECTED: &str = "(user_id IN back OR resource_id IN back)
    AND (user_id IS NULL OR user_id IN (SELECT id FROM main.users))
    AND resource_id IN (SELECT id FROM main.resources JOIN backup.resources AS theirs USING (id, upstream, connection_kind))";
const PINNED: &str = "(user_id IN back OR resource_id IN back)
    AND (user_id IS NULL OR user_id IN (SELECT id FROM main.users)) AND resource_id IN (SELECT id FROM main.resources)";
const AT_A_PROVIDER: &str = "(user_id IN back OR provider_id IN back)
    AND user_id IN (SELECT id FROM main.users) AND provider_id IN (SELECT id FROM main.providers)";
const IN_A_GROUP: &str = "(user_id IN back OR group_id IN back)
    AND user_id IN (SELECT id FROM main.users) AND group_id IN (SELECT id FROM main.user_groups)";
const OF_A_GROUP: &str = "(group_id IN back OR resource_id IN back)
    AND group_id IN (SELECT id FROM main.user_groups) AND resource_id IN (SELECT id FROM main.resources)";

#[cfg(test)]
mod tests {
    use super::TABLES;
    use crate::store::db::copy;
    use crate::store::{Conn, Db};

    #[tokio::test]
    async fn every_table_has_a_rule() {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(None, folder.path()).await.unwrap();
        let Conn::SqliteTransaction(mut tx) = db.begin().await.unwrap() else { panic!("not SQLite") };
        let tables: Vec<_> = copy::schema(&mut tx).await.unwrap().into_keys().collect();
        let mut listed: Vec<_> = TABLES.iter().map(|(table, _)| *table).collect();
        listed.sort_unstable();
        assert_eq!(listed, tables, "a restore would not know what to do with a table");
    }
}
