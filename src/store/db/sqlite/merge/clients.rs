//! What is required of clients, and where they may redirect.

use anyhow::Result;

use super::Merge;

/// As the metadata and the overrides spell each, and as the audit log does.
const REQUIREMENTS: [(&str, &str); 2] =
    [("dpop_bound_access_tokens", "require_dpop"), ("require_pushed_authorization_requests", "require_par")];

impl Merge {
    /// The result gets what the other side requires. It loses the addresses that a newer side has dropped.
    pub(super) async fn tighten_clients(&mut self, other: &str, is_newer: bool) -> Result<()> {
        if is_newer {
            self.run(&format!(
                "UPDATE main.clients AS ours
                 SET (name, folded_name, metadata, overrides, granted) =
                     (theirs.name, theirs.folded_name, theirs.metadata, theirs.overrides, TRUE)
                 FROM {other}.clients AS theirs
                 WHERE theirs.id = ours.id AND theirs.overrides IS NOT NULL AND ours.overrides IS NULL"
            ))
            .await?;
            for column in ["metadata", "overrides"] {
                for list in ["redirect_uris", "post_logout_redirect_uris"] {
                    self.run(&format!(
                        "UPDATE main.clients AS ours SET {column} = json_replace(ours.{column}, '$.{list}', json((
                             SELECT json_group_array(value) FROM json_each(ours.{column}, '$.{list}')
                             WHERE value IN (SELECT value FROM json_each(theirs.metadata, '$.{list}')))))
                         FROM {other}.clients AS theirs WHERE theirs.id = ours.id AND theirs.metadata <> ours.metadata"
                    ))
                    .await?;
                }
            }
        }
        for (member, _) in REQUIREMENTS {
            let having = |column| format!("SELECT id FROM {other}.clients WHERE {column} ->> '{member}'");
            self.require(member, &having("metadata"), &having("overrides")).await?;
        }
        Ok(())
    }

    /// For clients that come from the backup: what the replaced database's log says an admin has required since.
    pub(super) async fn require_what_the_log_required(&mut self) -> Result<()> {
        for (member, logged) in REQUIREMENTS {
            let required = format!(
                "SELECT client_id FROM replaced.audit WHERE event = 'client.changed' AND actor <> '(client)'
                 AND detail ->> '{logged}' AND client_id IN back AND id NOT IN (SELECT id FROM backup.audit)"
            );
            self.require(member, &required, &required).await?;
        }
        Ok(())
    }

    /// `ids` and `locked` are queries: for the clients that get the requirement, and those that may not lift it.
    async fn require(&mut self, member: &str, ids: &str, locked: &str) -> Result<()> {
        self.run(&format!(
            "UPDATE main.clients SET metadata = json_set(metadata, '$.{member}', json('true')) WHERE id IN ({ids});
             UPDATE main.clients
             SET overrides = json_set(COALESCE(overrides, '{{}}'), '$.{member}', json('true')), granted = TRUE
             WHERE origin <> 'admin' AND id IN ({locked})"
        ))
        .await
    }
}
