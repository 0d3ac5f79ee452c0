//! The encrypted values of a replaced database whose master key is not at hand.

use anyhow::Result;

use super::{Merge, Named};
use crate::store::sealed::{self, SealedColumn};

/// What the replaced database's log has and the backup's has not.
const SINCE: &str = "FROM replaced.audit WHERE id NOT IN (SELECT id FROM backup.audit)";

impl Merge {
    /// The backup's value stands in, unless it was replaced since or would now go to another party.
    pub async fn take_sealed_from_backup(&mut self) -> Result<()> {
        self.run(
            "DELETE FROM main.approvals;
             DELETE FROM main.handovers;
             DELETE FROM main.connections WHERE (id, created_at) NOT IN (SELECT id, created_at FROM backup.connections);
             DELETE FROM main.signing_keys;
             INSERT INTO main.signing_keys SELECT * FROM backup.signing_keys",
        )
        .await?;
        for SealedColumn { table, column, key, .. } in sealed::COLUMNS {
            let (is_current, lost) = match *table {
                "resources" => (
                    format!(
                        "upstream IS ours.upstream AND id NOT IN (SELECT resource_id {SINCE}
                             AND event = 'resource.changed'
                             AND COALESCE(detail ->> 'upstream_header', detail ->> 'upstream_client_id') IS NOT NULL)"
                    ),
                    "NULL",
                ),
                "providers" => (
                    format!(
                        "url = ours.url AND client_id IS ours.client_id
                         AND name NOT IN (SELECT detail ->> 'name' {SINCE} AND detail ->> 'new_client_secret')"
                    ),
                    "NULL",
                ),
                "authenticators" => {
                    (format!("user_id NOT IN (SELECT user_id {SINCE} AND event = 'user.totp_enabled')"), "x''")
                }
                _ => ("TRUE".into(), "NULL"),
            };
            self.run(&format!(
                "UPDATE main.{table} AS ours SET {column} = COALESCE(
                     (SELECT {column} FROM backup.{table} WHERE {key} = our_key AND {is_current}), {lost})
                 FROM (SELECT rowid AS our_row, {key} AS our_key FROM main.{table})
                 WHERE ours.rowid = our_row AND {column} IS NOT NULL"
            ))
            .await?;
        }
        Ok(())
    }

    /// Drops the arguments of calls that only the replaced database has.
    pub async fn drop_unreadable_arguments(&mut self) -> Result<()> {
        self.run("DELETE FROM main.call_arguments WHERE id NOT IN (SELECT id FROM backup.call_arguments)").await
    }

    /// The users whose authenticator was replaced by one that is not known. Their seed is empty until it is set.
    pub async fn unknown_authenticators(&mut self) -> Result<Vec<Named>> {
        self.all(
            "SELECT 'user' AS kind, id, name FROM main.users
             WHERE id IN (SELECT user_id FROM main.authenticators WHERE sealed_seed = x'') ORDER BY folded_name",
        )
        .await
    }

    /// The users whose passkeys were all replaced by something that is not known.
    pub async fn unknown_passkeys(&mut self) -> Result<Vec<Named>> {
        self.all(
            "SELECT 'user' AS kind, id, name FROM main.users
             WHERE id IN (SELECT user_id FROM main.passkeys GROUP BY user_id HAVING MAX(rp_id) = '') ORDER BY folded_name",
        )
        .await
    }
}
