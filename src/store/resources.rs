//! Protected servers.

pub mod toolsets;

use serde_json::{Map, Value};

use super::connections::ConnectionKind;
use super::statement::sql;
use super::values::words;
use super::{Conn, Json, Result};
use crate::crypto::signing::Algorithm;
use crate::policy::catalog::Catalog;
use crate::policy::scope::Level;
use crate::policy::time::Time;

words! {
    /// What an upstream speaks, where a caller's message cannot simply be passed on.
    Protocol {
        /// HTTP+SSE.
        Sse = "sse",
        /// Streamable HTTP, but not revision 2026-07-28.
        Handshake = "handshake",
    }
}

#[derive(Clone, sqlx::FromRow)]
pub struct ResourceRow {
    pub id: String,
    pub name: String,
    pub uri: Option<String>,
    /// A URL with its query and user part masked, or the label of a command.
    pub upstream: Option<String>,
    pub sealed_upstream_url: Option<Vec<u8>>,
    pub sealed_upstream_header: Option<Vec<u8>>,
    pub sealed_command: Option<Vec<u8>>,
    pub connection_kind: Option<Json<ConnectionKind>>,
    pub sealed_oauth_client: Option<Vec<u8>>,
    pub protocol: Option<Protocol>,
    pub catalog: Option<Json<Catalog>>,
    pub default_access: Option<Level>,
    pub algorithm: Algorithm,
    pub rate: Option<i64>,
    pub paused: bool,
    pub requires_dpop: bool,
    pub records_arguments: bool,
    pub approvers_id: Option<String>,
    pub created_at: Time,
    pub import_fault: Option<String>,
}

const SELECT: &str = "SELECT id, name, uri, upstream, sealed_upstream_header, catalog, default_access, algorithm,
                             rate, paused, created_at, sealed_upstream_url, import_fault, sealed_command, connection_kind,
    sealed_oauth_client, protocol, records_arguments, approvers_id, requires_dpop FROM resources";

pub async fn all(conn: &mut Conn) -> Result<Vec<ResourceRow>> {
    sql!(SELECT).then("ORDER BY name").all(conn).await
}

pub async fn by_id(conn: &mut Conn, id: &str) -> Result<Option<ResourceRow>> {
    sql!(SELECT).with("WHERE id = ?", id).optional(conn).await
}

pub async fn by_name(conn: &mut Conn, name: &str) -> Result<Option<ResourceRow>> {
    sql!(SELECT).with("WHERE name = ?", name).optional(conn).await
}

/// Every resource's name, with its URI unless it is behind the gateway.
pub async fn addresses(conn: &mut Conn) -> Result<Vec<(String, Option<String>)>> {
    sql!("SELECT name, uri FROM resources").all(conn).await
}

pub async fn save(tx: &mut Conn, resource: &ResourceRow) -> Result<()> {
    sql!(
        "INSERT INTO resources (id, name, uri, upstream, sealed_upstream_header, catalog, default_access, algorithm,
                                rate, paused, created_at, sealed_upstream_url,
                                sealed_command, connection_kind, sealed_oauth_client, protocol, records_arguments,
                                approvers_id, requires_dpop)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)
         ON CONFLICT (id) DO UPDATE SET upstream = $4, sealed_upstream_header = $5, catalog = $6,
                                        default_access = $7, algorithm = $8, rate = $9, paused = $10,
                                        uri = $3, sealed_upstream_url = $12, sealed_command = $13,
                                        connection_kind = $14, sealed_oauth_client = $15, protocol = $16,
                                        records_arguments = $17, approvers_id = $18, requires_dpop = $19",
        resource.id,
        resource.name,
        resource.uri,
        resource.upstream,
        resource.sealed_upstream_header,
        resource.catalog,
        resource.default_access,
        resource.algorithm,
        resource.rate,
        resource.paused,
        resource.created_at,
        resource.sealed_upstream_url,
        resource.sealed_command,
        resource.connection_kind,
        resource.sealed_oauth_client,
        resource.protocol,
        resource.records_arguments,
        resource.approvers_id,
        resource.requires_dpop
    )
    .run(tx)
    .await
}

pub async fn delete(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("DELETE FROM resources WHERE id = $1", id).run(tx).await
}

pub async fn admin_group_ids(conn: &mut Conn) -> Result<Vec<String>> {
    sql!("SELECT id FROM user_groups WHERE makes_admins").column(conn).await
}

/// Whether there are members, or a provider through which people become members by themselves.
pub async fn may_reach_members(conn: &mut Conn) -> Result<bool> {
    let query = sql!(
        "SELECT id FROM users WHERE role = 'member'
         UNION ALL SELECT id FROM providers WHERE joining <> 'invited' OR scim_fingerprint IS NOT NULL LIMIT 1"
    );
    Ok(!query.column::<String>(conn).await?.is_empty())
}

/// Those who are admins in their own right.
pub async fn admin_ids(conn: &mut Conn) -> Result<Vec<String>> {
    sql!("SELECT id FROM users WHERE role = 'admin' AND NOT admin_by_group").column(conn).await
}

/// `failure` is as callers may read it, and as admins may.
pub async fn note_import(
    tx: &mut Conn,
    id: &str,
    failure: Option<(&str, &str)>,
    protocol: Option<Protocol>,
) -> Result<()> {
    let (fault, cause) = failure.unzip();
    sql!(
        "UPDATE resources SET import_fault = $2, import_cause = $3, protocol = $4 WHERE id = $1",
        id,
        fault,
        cause,
        protocol
    )
    .run(tx)
    .await
}

/// The id and the URL of each upstream whose query is not sealed.
pub async fn with_plain_query(conn: &mut Conn) -> Result<Vec<(String, String)>> {
    sql!("SELECT id, upstream FROM resources WHERE sealed_upstream_url IS NULL AND upstream LIKE '%?%'").all(conn).await
}

pub async fn set_upstream(tx: &mut Conn, id: &str, shown: &str, sealed: Option<&[u8]>) -> Result<()> {
    sql!("UPDATE resources SET upstream = $2, sealed_upstream_url = $3 WHERE id = $1", id, shown, sealed).run(tx).await
}

type Detail = Json<Map<String, Value>>;

/// The id and the detail of each audit record that names an upstream with its query.
pub async fn events_with_plain_query(conn: &mut Conn) -> Result<Vec<(String, Detail)>> {
    let candidates: Vec<(String, Detail)> = sql!(
        "SELECT id, detail FROM audit
         WHERE event IN ('resource.added', 'resource.changed', 'catalog.changed', 'catalog.imported')
           AND detail LIKE '%\"upstream\":%?%' AND detail NOT LIKE '%?***\"%'"
    )
    .all(conn)
    .await?;
    let has_query =
        |detail: &Detail| detail.get("upstream").and_then(Value::as_str).is_some_and(|url| url.contains('?'));
    Ok(candidates.into_iter().filter(|(_, detail)| has_query(detail)).collect())
}

pub async fn set_event_detail(tx: &mut Conn, id: &str, detail: &Detail) -> Result<()> {
    sql!("UPDATE audit SET detail = $2 WHERE id = $1", id, detail).run(tx).await
}

pub async fn import_cause(conn: &mut Conn, id: &str) -> Result<Option<String>> {
    let query = sql!("SELECT import_cause FROM resources WHERE id = $1", id);
    Ok(query.column::<Option<String>>(conn).await?.pop().flatten())
}

pub async fn approvers_id(conn: &mut Conn, id: &str) -> Result<Option<String>> {
    Ok(sql!("SELECT approvers_id FROM resources WHERE id = $1", id)
        .column::<Option<String>>(conn)
        .await?
        .pop()
        .flatten())
}
