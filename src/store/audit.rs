//! The audit log.

use serde::Serialize;
use serde_json::{Map, Value};

use super::search::{Deadline, Found, Indexed, Range, SLICE, Search};
use super::statement::{ROWS_PER_INSERT, sql};
use super::users::fold;
use super::values::Bind;
use super::{Conn, Json, Result};
use crate::crypto::first_id_at;
use crate::policy::time::Time;

pub const ID_PREFIX: &str = "evt";

#[derive(Clone, Debug, Serialize, sqlx::FromRow)]
pub struct AuditRecord {
    pub id: String,
    pub at: Time,
    pub event: String,
    /// The actor's name at the time.
    pub actor: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential_id: Option<String>,
    pub detail: Json<Map<String, Value>>,
}

impl AuditRecord {
    /// A text in its detail.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.detail.get(key)?.as_str()
    }

    fn deleted_name(&self) -> Option<String> {
        self.deletes_credential().then(|| self.text("name").map(fold))?
    }

    fn deletes_credential(&self) -> bool {
        matches!(self.event.as_str(), "key.deleted" | "grant.deleted")
    }
}

/// Conditions that must all hold.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub event: Option<String>,
    /// The actor's name at the time, which also finds the operator and users who are gone.
    pub actor: Option<String>,
    pub actor_id: Option<String>,
    pub user_id: Option<String>,
    pub resource_id: Option<String>,
    pub client_id: Option<String>,
    /// Any of these. Empty is no condition.
    pub credential_ids: Vec<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
}

pub async fn insert(tx: &mut Conn, records: &[AuditRecord]) -> Result<()> {
    for chunk in records.chunks(ROWS_PER_INSERT) {
        let insert = sql!(
            "INSERT INTO audit (id, at, event, actor, actor_id, address, user_id, resource_id, client_id,
                                credential_id, detail, deleted_name) VALUES"
        );
        let insert = insert.tuples(chunk.iter().map(|record| {
            vec![
                record.id.arg(),
                record.at.arg(),
                record.event.arg(),
                record.actor.arg(),
                record.actor_id.arg(),
                record.address.arg(),
                record.user_id.arg(),
                record.resource_id.arg(),
                record.client_id.arg(),
                record.credential_id.arg(),
                record.detail.arg(),
                record.deleted_name().arg(),
            ]
        }));
        insert.run(tx).await?;
    }
    Ok(())
}

pub async fn by_id(conn: &mut Conn, id: &str) -> Result<Option<AuditRecord>> {
    sql!("SELECT * FROM audit WHERE id = $1", id).optional(conn).await
}

/// Newest first, beginning after the id `after`.
pub async fn list(conn: &mut Conn, filter: &AuditFilter, after: Option<&str>, limit: i64) -> Result<Vec<AuditRecord>> {
    Ok(find(conn, filter, after, limit, Deadline::NONE).await?.rows)
}

/// As [`list`].
pub async fn find(
    conn: &mut Conn,
    filter: &AuditFilter,
    after: Option<&str>,
    limit: i64,
    deadline: Deadline,
) -> Result<Found<AuditRecord>> {
    let credentials = Some(&filter.credential_ids).filter(|ids| !ids.is_empty());
    let conditions = [
        credentials.map(|ids| Indexed::OneOf("credential_id", ids.clone())),
        Indexed::equal("user_id", filter.user_id.as_ref()),
        Indexed::equal("actor_id", filter.actor_id.as_ref()),
        Indexed::equal("actor", filter.actor.as_ref()),
        Indexed::equal("client_id", filter.client_id.as_ref()),
        Indexed::equal("event", filter.event.as_ref()),
        Indexed::equal("resource_id", filter.resource_id.as_ref()),
    ];
    let [since, until] = [filter.since, filter.until].map(|time| time.map(|time| first_id_at(ID_PREFIX, time)));
    let range = Range::of(ID_PREFIX).before(until.as_deref()).before(after);
    let range = Range { from: since.unwrap_or(range.from), ..range };
    let search = Search {
        table: "audit",
        select: &|| sql!("SELECT * FROM audit WHERE TRUE"),
        indexed: &Vec::from_iter(conditions.into_iter().flatten()),
        others: &|statement| statement,
        id_of: |record: &AuditRecord| &record.id,
        largest_slice: SLICE,
    };
    search.run(conn, vec![range], limit, deadline).await
}

/// The records that those of `ids` left which are deleted keys or grants.
pub async fn deletions_of(conn: &mut Conn, ids: &[&str]) -> Result<Vec<AuditRecord>> {
    let last_words = last_words_of(conn, ids).await?.into_iter().map(|(_, record)| record);
    Ok(last_words.filter(AuditRecord::deletes_credential).collect())
}

/// The ids of deleted keys and grants that had this very name, in any letter case.
pub async fn deleted_named(conn: &mut Conn, name: &str, user_id: Option<&str>, limit: i64) -> Result<Vec<String>> {
    sql!("SELECT credential_id FROM audit WHERE deleted_name = $1", fold(name))
        .and("user_id = ?", user_id)
        .with("LIMIT ?", limit)
        .column(conn)
        .await
}

/// For each of `ids` that has gone, the record that says so and has its name. The latest comes last.
pub async fn last_words_of(conn: &mut Conn, ids: &[&str]) -> Result<Vec<(String, AuditRecord)>> {
    type Subject = fn(&AuditRecord) -> Option<String>;
    // By the index of events, since what has gone may have left very many records.
    let kinds: [(&[&str], &str, Subject); 4] = [
        (&["usr_"], "event IN ('user.deleted', 'restore.dropped') AND user_id", |record| record.user_id.clone()),
        (&["res_"], "event IN ('resource.deleted', 'restore.dropped') AND resource_id", |record| {
            record.resource_id.clone()
        }),
        (&["cli_", "http"], "event IN ('client.deleted', 'restore.dropped') AND client_id", |record| {
            record.client_id.clone()
        }),
        // As audit_of_deleted_credentials has it.
        (
            &["key_", "grt_"],
            "event || '' IN ('key.deleted', 'grant.deleted', 'restore.dropped') AND credential_id",
            |record| record.credential_id.clone(),
        ),
    ];
    let mut found = Vec::new();
    for (prefixes, condition, subject) in kinds {
        let of_kind = ids.iter().filter(|id| prefixes.iter().any(|prefix| id.starts_with(prefix)));
        let of_kind: Vec<_> = of_kind.map(Bind::arg).collect();
        if !of_kind.is_empty() {
            let query = sql!("SELECT * FROM audit WHERE").then(condition).then("|| '' IN").tuples([of_kind]);
            let records: Vec<AuditRecord> = query.then("ORDER BY at").all(conn).await?;
            found.extend(records.into_iter().filter_map(|record| Some((subject(&record)?, record))));
        }
    }
    Ok(found)
}

/// The events that the log holds, in order. It hops through the index, one step for each.
pub async fn events(conn: &mut Conn) -> Result<Vec<String>> {
    sql!(
        "WITH RECURSIVE seen (event) AS (
             SELECT MIN(event) FROM audit
             UNION ALL
             SELECT (SELECT MIN(event) FROM audit WHERE audit.event > seen.event) FROM seen WHERE event IS NOT NULL
         )
         SELECT event FROM seen WHERE event IS NOT NULL"
    )
    .column(conn)
    .await
}

/// Deletes all but the newest `keep` records of one event.
pub async fn trim(tx: &mut Conn, event: &str, keep: i64) -> Result<()> {
    sql!(
        "DELETE FROM audit WHERE event = $1
         AND id <= (SELECT id FROM audit WHERE event = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)",
        event,
        keep
    )
    .run(tx)
    .await
}

/// The ids of the users and resources that somebody has deleted, and that no restore has brought back.
pub async fn deleted_for_good(conn: &mut Conn) -> Result<Vec<String>> {
    sql!(
        "SELECT user_id FROM audit WHERE event = 'user.deleted' AND user_id NOT IN (SELECT id FROM users)
         UNION SELECT resource_id FROM audit WHERE event = 'resource.deleted' AND resource_id NOT IN (SELECT id FROM resources)"
    )
    .column(conn)
    .await
}
