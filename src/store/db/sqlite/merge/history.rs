//! What each of the two databases knows of the other's past.

use std::path::Path;

use anyhow::Result;
use sqlx::Connection;

use super::tables::{Rule, TABLES};
use super::{Merge, Side};
use crate::policy::time::{DAY, Time};

/// What the replaced database is to the backup.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    /// It has all of the backup's past, so it can tell what has happened since.
    Later,
    Earlier,
    /// They share a past, and each has gone on in its own way.
    Diverged,
    /// It is another instance's.
    Unrelated,
}

/// Ids are random, so one that both have proves a common past.
const ARE_RELATED: &str =
    "SELECT (SELECT sealed_mac_key FROM backup.instance) = (SELECT sealed_mac_key FROM replaced.instance)
    OR EXISTS (SELECT 1 FROM backup.users WHERE id IN (SELECT id FROM replaced.users))
    OR EXISTS (SELECT 1 FROM backup.resources WHERE created_at > 0 AND id IN (SELECT id FROM replaced.resources))
    OR EXISTS (SELECT 1 FROM backup.audit WHERE id IN (SELECT id FROM replaced.audit))";

/// Only the newest of these are kept, so one that is missing proves nothing.
const IS_TRIMMED: &str = "event IN ('oauth.refused', 'client.registered')
    OR event IN ('client.changed', 'client.deleted') AND actor = '(client)'";

pub async fn relation(backup: &Path, replaced: &Path, now: Time) -> Result<Relation> {
    let mut both = Merge::attach(backup, backup, replaced, now).await?;
    let relation = if both.number(ARE_RELATED).await? == 0 {
        Relation::Unrelated
    } else if both.knows_all(Side::Replaced, Side::Backup).await? {
        Relation::Later
    } else if both.knows_all(Side::Backup, Side::Replaced).await? {
        Relation::Earlier
    } else {
        Relation::Diverged
    };
    both.connection.close().await?;
    Ok(relation)
}

impl Merge {
    /// Every change is in the audit log, from which the clean-up deletes only the oldest records.
    async fn knows_all(&mut self, one: Side, of: Side) -> Result<bool> {
        let (one, of) = (one.schema(), of.schema());
        let query = format!(
            "SELECT (SELECT number FROM {one}.change_counter) >= (SELECT number FROM {of}.change_counter)
             AND NOT EXISTS (SELECT 1 FROM {of}.audit WHERE id >= COALESCE((SELECT MIN(id) FROM {one}.audit), '')
                             AND id NOT IN (SELECT id FROM {one}.audit) AND NOT ({IS_TRIMMED}))"
        );
        Ok(self.number(&query).await? != 0)
    }

    /// For a result that began as the backup: adds what the replaced database has seen used, spent or deleted,
    /// and pauses a resource whose upstream it has seen change.
    pub async fn add_diverged_history(&mut self) -> Result<()> {
        let day = DAY.as_millis();
        self.run(&format!(
            "CREATE TEMP TABLE charged AS SELECT * FROM replaced.charges
                 WHERE id NOT IN (SELECT id FROM main.charges) AND lineage IN (SELECT id FROM main.credentials)
                   AND created_at >= (SELECT MIN(at) FROM main.audit);
             INSERT INTO main.spenders SELECT lineage, SUM(amount) FROM charged WHERE TRUE GROUP BY 1
                 ON CONFLICT DO UPDATE SET spent = spent + excluded.spent;
             INSERT INTO main.daily_spending
                 SELECT lineage, created_at - created_at % {day}, SUM(amount) FROM charged WHERE TRUE GROUP BY 1, 2
                 ON CONFLICT DO UPDATE SET spent = spent + excluded.spent;
             INSERT OR IGNORE INTO main.charges SELECT * FROM charged;
             INSERT INTO main.spenders SELECT * FROM replaced.spenders WHERE lineage IN (SELECT id FROM main.credentials)
                 ON CONFLICT DO UPDATE SET spent = MAX(spent, excluded.spent);

             UPDATE main.credentials AS ours SET generation = theirs.generation, rotations = theirs.rotations,
                     dpop_jkt = theirs.dpop_jkt, dpop_generation = theirs.dpop_generation
                 FROM replaced.credentials AS theirs WHERE theirs.id = ours.id AND theirs.generation > ours.generation;
             UPDATE main.authenticators AS ours SET last_step = MAX(ours.last_step, theirs.last_step)
                 FROM replaced.authenticators AS theirs WHERE theirs.user_id = ours.user_id;
             UPDATE main.passkeys AS ours SET credential = theirs.credential, last_used_at = theirs.last_used_at
                 FROM replaced.passkeys AS theirs
                 WHERE theirs.id = ours.id AND theirs.last_used_at > COALESCE(ours.last_used_at, 0);

             UPDATE main.resources AS ours SET paused = TRUE WHERE EXISTS (SELECT 1 FROM replaced.audit
                 WHERE resource_id = ours.id AND event = 'resource.changed' AND id NOT IN (SELECT id FROM backup.audit)
                   AND (detail ->> 'upstream' <> ours.upstream
                        OR COALESCE(detail ->> 'upstream_header', detail ->> 'upstream_secrets') IS NOT NULL));"
        ))
        .await?;
        for (table, rule) in TABLES {
            match rule {
                Rule::Record => {
                    self.run(&format!("INSERT OR IGNORE INTO main.{table} SELECT * FROM replaced.{table}")).await?
                }
                Rule::Subject => self.run(&format!("INSERT OR IGNORE INTO back SELECT id FROM main.{table}")).await?,
                _ => {}
            }
        }
        self.end_what_the_log_ended().await
    }

    /// The replaced database may have no row for what comes from the backup, but its audit log still tells what
    /// happened to it since.
    pub(super) async fn end_what_the_log_ended(&mut self) -> Result<()> {
        self.require_what_the_log_required().await?;
        let now = self.now.millis();
        let since = |column: &str, events: &str| {
            format!(
                "(SELECT {column} FROM replaced.audit
                  WHERE event IN ({events}) AND {column} IN back AND id NOT IN (SELECT id FROM backup.audit))"
            )
        };
        let revoked = since("credential_id", "'key.revoked', 'grant.revoked', 'key.rotated', 'grant.refreshed'");
        let disabled = since("user_id", "'user.disabled'");
        let other_role = since("user_id", "'user.role_changed'");
        let other_password = since("user_id", "'user.password_set', 'user.password_link_made'");
        let other_authenticator = since("user_id", "'user.totp_enabled', 'user.totp_disabled', 'user.totp_reset'");
        let other_codes = since("user_id", "'user.recovery_code_used', 'user.recovery_codes_renewed'");
        let passkeys_reset = since("user_id", "'user.passkeys_reset'");
        let fewer_passkeys = since("user_id", "'user.passkey_removed', 'user.passkeys_reset'");
        // Their removed passkeys stay as empty rows, or the password alone would let them in.
        let newer_factor = since("user_id", "'user.passkey_added', 'user.totp_enabled'");
        let unlinked = since("user_id", "'user.unlinked'");
        let other_client_secret = since("client_id", "'client.secret_rotated'");
        let other_client_keys = since("client_id", "'client.keys_replaced'");
        let other_resource_secret = since("resource_id", "'resource.secret_rotated'");
        // A `connection.refused` takes back the `connection.made` before it.
        let connection_was = |events: &str| {
            format!(
                "(user_id IN back OR resource_id IN back) AND 0 < (
                     SELECT SUM(IIF(event = 'connection.refused', -1, 1)) FROM replaced.audit AS log
                     WHERE log.resource_id = connections.resource_id AND log.id NOT IN (SELECT id FROM backup.audit)
                       AND (detail ->> 'connections_removed' IS NOT NULL OR event IN ({events})
                            AND (detail ->> 'count' IS NOT NULL
                                 OR connections.user_id IS IIF(detail ->> 'shared', NULL, log.user_id))))"
            )
        };
        let disconnected = connection_was("'connection.removed'");
        let other_connection = connection_was("'connection.made', 'connection.refused', 'connection.ended'");
        // A credential whose row is there tells more than the log, by which even a refresh must end it: the backup
        // knows only a refresh token that has been used.
        self.run(&format!(
            "UPDATE main.credentials SET revoked_at = {now}
                 WHERE revoked_at IS NULL AND id IN {revoked} AND id NOT IN (SELECT id FROM replaced.credentials);
             UPDATE main.users SET disabled = TRUE WHERE id IN {disabled};
             UPDATE main.users SET role = 'member' WHERE role = 'admin' AND id IN {other_role};
             DELETE FROM main.group_members WHERE (user_id IN back OR group_id IN back) AND (group_id, user_id) IN (
                 SELECT detail ->> 'id', user_id FROM replaced.audit
                 WHERE event = 'group.member_removed' AND id NOT IN (SELECT id FROM backup.audit));
             UPDATE main.users SET password_hash = NULL WHERE id IN {other_password};
             UPDATE main.authenticators SET sealed_seed = x'' WHERE user_id IN {other_authenticator};
             UPDATE main.passkeys SET rp_id = '', credential = '', credential_id = CAST(id AS BLOB)
                 WHERE user_id IN {passkeys_reset} OR user_id IN back AND id IN (
                     SELECT detail ->> 'id' FROM replaced.audit WHERE event = 'user.passkey_removed');
             DELETE FROM main.passkeys WHERE rp_id = '' AND user_id IN {fewer_passkeys} AND user_id NOT IN {newer_factor};
             DELETE FROM main.recovery_codes
                 WHERE user_id IN {other_codes} OR user_id IN {other_authenticator} OR user_id IN {fewer_passkeys};
             DELETE FROM main.connections WHERE {disconnected};
             UPDATE main.connections SET has_ended = TRUE WHERE {other_connection};
             DELETE FROM main.identities WHERE user_id IN {unlinked};
             UPDATE main.webhooks SET sealed_target = NULL WHERE id IN back AND id IN (
                 SELECT detail ->> 'id' FROM replaced.audit
                 WHERE event = 'webhook.changed' AND id NOT IN (SELECT id FROM backup.audit)
                   AND (detail ->> 'new_url' OR detail ->> 'new_secret'));
             UPDATE main.resources SET requires_dpop = TRUE WHERE id IN back AND id IN (
                 SELECT resource_id FROM replaced.audit
                 WHERE event = 'resource.changed' AND id NOT IN (SELECT id FROM backup.audit) AND detail ->> 'require_dpop');
             UPDATE main.clients SET metadata = json_remove(metadata, '$.jwks') WHERE id IN {other_client_keys};
             DELETE FROM main.secrets WHERE client_id IN {other_client_secret} OR resource_id IN {other_resource_secret}"
        ))
        .await
    }
}
