//! Gives the result the stricter of its own limits and those of one side.

use anyhow::Result;
use sqlx::AssertSqlSafe;

use super::stricter::{Settings, Stricter};
use super::{Merge, Side};
use crate::policy::catalog::Catalog;
use crate::policy::decision::Access;
use crate::policy::limits::Limits;
use crate::policy::scope::Level;
use crate::store::Json;

type Exception = (String, String, Option<Json<Access>>, Option<Level>, Option<Json<Access>>, Option<Level>);

impl Merge {
    pub async fn tighten(&mut self, side: Side) -> Result<()> {
        let (other, is_newer) = (side.schema(), matches!(side, Side::Replaced));
        // Before the defaults change, since a user without an exception has the default of their own side.
        self.tighten_access(other, ("access_exceptions", "user_id", "users")).await?;
        self.tighten_access(other, ("group_access", "group_id", "user_groups")).await?;
        self.tighten_groups(other).await?;
        self.tighten_clients(other, is_newer).await?;
        self.tighten_json("credentials", "limits", other, "theirs.id = ours.lineage", Limits::default).await?;
        self.tighten_json("resources", "catalog", other, "theirs.id = ours.id", Catalog::unlisted).await?;
        self.tighten_settings(other).await?;
        // A definition that was accepted since the backup awaits review again when the server next sends it.
        if matches!(side, Side::Backup) {
            self.run(
                "UPDATE main.pins AS ours
                 SET pin = theirs.pin, reviewed = theirs.reviewed, proposed = theirs.proposed,
                     awaits_review = theirs.awaits_review
                 FROM backup.pins AS theirs
                 WHERE (theirs.resource_id, theirs.account, theirs.name) = (ours.resource_id, ours.account, ours.name)",
            )
            .await?;
        }
        self.run(&format!(
            "UPDATE main.credentials AS ours
             SET revoked_at = COALESCE(ours.revoked_at, theirs.revoked_at), expires_at = MIN(ours.expires_at, theirs.expires_at)
             FROM {other}.credentials AS theirs WHERE theirs.id = ours.id
                 AND (ours.revoked_at IS NULL AND theirs.revoked_at IS NOT NULL OR theirs.expires_at < ours.expires_at);

             UPDATE main.users AS ours
             SET disabled = ours.disabled OR theirs.disabled, role = IIF(ours.role = 'admin', theirs.role, ours.role),
                 refused = ours.refused OR theirs.refused AND {is_newer}
             FROM {other}.users AS theirs WHERE theirs.id = ours.id;

             UPDATE main.identities AS ours SET refused_at = theirs.refused_at, needs_group = theirs.needs_group
             FROM {other}.identities AS theirs
             WHERE (theirs.provider_id, theirs.subject) = (ours.provider_id, ours.subject) AND {is_newer}
                 AND theirs.refused_at IS NOT NULL;

             UPDATE main.resources AS ours
             SET paused = ours.paused OR theirs.paused, requires_dpop = ours.requires_dpop OR theirs.requires_dpop,
                 rate = COALESCE(MIN(ours.rate, theirs.rate), ours.rate, theirs.rate),
                 default_access = IIF(ours.default_access = 'create' OR theirs.default_access IS NULL,
                                      theirs.default_access, ours.default_access)
             FROM {other}.resources AS theirs WHERE theirs.id = ours.id;

             UPDATE main.providers AS ours
             SET disabled = ours.disabled OR theirs.disabled, max_users = MIN(ours.max_users, theirs.max_users),
                 accepts_id_jag = ours.accepts_id_jag AND theirs.accepts_id_jag
             FROM {other}.providers AS theirs WHERE theirs.id = ours.id;
             UPDATE main.providers AS ours SET joining = theirs.joining, join_domains = theirs.join_domains,
                 join_groups = theirs.join_groups
             FROM {other}.providers AS theirs WHERE theirs.id = ours.id
                 AND (ours.joining = 'anyone' OR theirs.joining = 'invited'
                      OR ours.joining = 'domains' AND theirs.joining = 'domains' AND NOT EXISTS (
                          SELECT value FROM json_each(theirs.join_domains) EXCEPT SELECT value FROM json_each(ours.join_domains)))"
        ))
        .await
    }

    async fn tighten_json<T>(
        &mut self,
        table: &str,
        column: &str,
        other: &str,
        same: &str,
        absent: fn() -> T,
    ) -> Result<()>
    where
        T: Stricter + serde::Serialize + serde::de::DeserializeOwned + Send + Unpin,
    {
        let differing = format!(
            "SELECT ours.id, ours.{column}, theirs.{column} FROM main.{table} AS ours
             JOIN {other}.{table} AS theirs ON {same} WHERE ours.{column} IS NOT theirs.{column}"
        );
        for (id, ours, theirs) in self.all::<(String, Option<Json<T>>, Option<Json<T>>)>(&differing).await? {
            let [ours, theirs] = [ours, theirs].map(|side| side.map_or_else(absent, |json| json.0));
            let update = sqlx::query(AssertSqlSafe(format!("UPDATE main.{table} SET {column} = $2 WHERE id = $1")));
            update.bind(id).bind(serde_json::to_string(&ours.stricter(theirs))?).execute(&mut self.connection).await?;
        }
        Ok(())
    }

    /// Of users or of groups: the table of their access, its column for them, and their own table.
    async fn tighten_access(&mut self, other: &str, (table, holder, holders): (&str, &str, &str)) -> Result<()> {
        let differing = format!(
            "SELECT {holder}, resource_id, ours.access, our_resource.default_access, theirs.access, their_resource.default_access
             FROM (SELECT {holder}, resource_id FROM main.{table} UNION SELECT {holder}, resource_id FROM {other}.{table})
             JOIN main.{holders} ON {holders}.id = {holder}
             JOIN main.resources AS our_resource ON our_resource.id = resource_id
             JOIN {other}.resources AS their_resource ON their_resource.id = resource_id
             LEFT JOIN main.{table} AS ours USING ({holder}, resource_id)
             LEFT JOIN {other}.{table} AS theirs USING ({holder}, resource_id)
             WHERE ours.access IS NOT theirs.access"
        );
        for (id, resource, ours, our_default, theirs, their_default) in self.all::<Exception>(&differing).await? {
            let default = Access::up_to;
            let both_have_one = ours.is_some() && theirs.is_some();
            let ours = ours.map_or(default(our_default), |access| access.0);
            let access = ours.stricter(theirs.map_or(default(their_default), |access| access.0));
            let write = if both_have_one || access != default(our_default.min(their_default)) {
                sqlx::query(AssertSqlSafe(format!(
                    "INSERT OR REPLACE INTO main.{table} (access, {holder}, resource_id) VALUES ($1, $2, $3)"
                )))
                .bind(serde_json::to_string(&access)?)
            } else {
                sqlx::query(AssertSqlSafe(format!("DELETE FROM main.{table} WHERE {holder} = $1 AND resource_id = $2")))
            };
            write.bind(id).bind(resource).execute(&mut self.connection).await?;
        }
        Ok(())
    }

    async fn tighten_settings(&mut self, other: &str) -> Result<()> {
        let ours = Settings::from_iter(self.all("SELECT name, value FROM main.settings").await?);
        let theirs = Settings::from_iter(self.all(&format!("SELECT name, value FROM {other}.settings")).await?);
        self.run("DELETE FROM main.settings").await?;
        for (name, value) in ours.stricter(theirs) {
            let insert = sqlx::query("INSERT INTO main.settings (name, value) VALUES ($1, $2)");
            insert.bind(name).bind(value).execute(&mut self.connection).await?;
        }
        Ok(())
    }
}
