//! Groups, their members and their access.

use serde::Serialize;
use serde_json::json;

use super::credentials::containing;
use super::statement::{ROWS_PER_INSERT, sql};
use super::users::fold;
use super::values::Bind;
use super::{Conn, Json, Result};
use crate::message::Message;
use crate::policy::decision::Access;
use crate::policy::time::Time;

#[derive(Clone, Debug, PartialEq, Serialize, sqlx::FromRow)]
pub struct Group {
    pub id: String,
    pub name: String,
    #[serde(skip)]
    pub provider_id: Option<String>,
    /// The name of the provider that decides who is in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// What that provider calls it at a sign-in. Without one, its SCIM client sets the members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    #[serde(skip)]
    pub external_id: Option<String>,
    #[serde(rename = "admins")]
    pub makes_admins: bool,
    pub created_at: Time,
}

#[derive(Serialize, sqlx::FromRow)]
pub struct ListedGroup {
    #[sqlx(flatten)]
    #[serde(flatten)]
    pub group: Group,
    pub members: i64,
}

#[derive(Clone, Serialize, sqlx::FromRow)]
pub struct Member {
    pub id: String,
    pub name: String,
}

#[derive(sqlx::FromRow)]
pub struct GroupAccess {
    pub group_id: String,
    pub group: String,
    pub resource_id: String,
    pub resource: String,
    pub access: Json<Access>,
}

impl Serialize for GroupAccess {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let (level, toolsets) = (self.access.word(), self.access.toolsets.names());
        json!({ "group": self.group, "resource": self.resource, "level": level, "toolsets": toolsets })
            .serialize(serializer)
    }
}

impl Group {
    pub fn is_by_scim(&self) -> bool {
        self.provider_id.is_some() && self.claim.is_none()
    }

    /// Who chooses its members.
    pub fn source(&self) -> Message {
        match (&self.provider, &self.claim) {
            (None, _) => t!("admins"),
            (Some(provider), None) => t!("{provider}, by SCIM", provider),
            (Some(provider), Some(claim)) => format!("{provider} ({claim})").into(),
        }
    }
}

const SELECT: &str = "SELECT user_groups.*, (SELECT name FROM providers WHERE providers.id = provider_id) AS provider";
const SELECT_ACCESS: &str =
    "SELECT group_id, user_groups.name AS \"group\", resource_id, resources.name AS resource, access
    FROM group_access JOIN user_groups ON user_groups.id = group_id JOIN resources ON resources.id = resource_id";

pub async fn save(tx: &mut Conn, group: &Group) -> Result<()> {
    sql!(
        "INSERT INTO user_groups (id, name, folded_name, provider_id, claim, external_id, makes_admins, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
         ON CONFLICT (id) DO UPDATE SET name = $2, folded_name = $3, provider_id = $4, claim = $5, external_id = $6,
                                        makes_admins = $7",
        group.id,
        group.name,
        fold(&group.name),
        group.provider_id,
        group.claim,
        group.external_id,
        group.makes_admins,
        group.created_at
    )
    .run(tx)
    .await
}

pub async fn delete(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("DELETE FROM user_groups WHERE id = $1", id).run(tx).await
}

/// By id, or by name in any letter case.
pub async fn find(conn: &mut Conn, reference: &str) -> Result<Option<Group>> {
    sql!(SELECT).with("FROM user_groups WHERE id = ? OR folded_name = ?", fold(reference)).optional(conn).await
}

/// Oldest first.
pub async fn of_provider(conn: &mut Conn, provider_id: &str) -> Result<Vec<Group>> {
    sql!(SELECT).with("FROM user_groups WHERE provider_id = ? ORDER BY id", provider_id).all(conn).await
}

pub async fn of_user(conn: &mut Conn, user_id: &str) -> Result<Vec<Group>> {
    sql!(SELECT)
        .with("FROM user_groups JOIN group_members ON group_id = id WHERE user_id = ? ORDER BY folded_name", user_id)
        .all(conn)
        .await
}

/// By name, beginning after the name `after`.
pub async fn list(conn: &mut Conn, text: Option<&str>, after: Option<&str>, limit: i64) -> Result<Vec<ListedGroup>> {
    sql!(SELECT)
        .then(", (SELECT COUNT(*) FROM group_members WHERE group_id = id) AS members FROM user_groups WHERE TRUE")
        .and("folded_name LIKE ? ESCAPE '!'", text.map(containing))
        .and("folded_name > ?", after.map(fold))
        .with("ORDER BY folded_name LIMIT ?", limit)
        .all(conn)
        .await
}

/// Its groups keep their members, and admins choose them from now on.
pub async fn forget_provider(tx: &mut Conn, provider_id: &str) -> Result<()> {
    sql!(
        "UPDATE user_groups SET provider_id = NULL, claim = NULL, external_id = NULL WHERE provider_id = $1",
        provider_id
    )
    .run(tx)
    .await
}

/// By name, beginning after the name `after`.
pub async fn members(conn: &mut Conn, id: &str, after: Option<&str>, limit: i64) -> Result<Vec<Member>> {
    sql!("SELECT id, name FROM users JOIN group_members ON user_id = id WHERE group_id = $1", id)
        .and("folded_name > ?", after.map(fold))
        .with("ORDER BY folded_name LIMIT ?", limit)
        .all(conn)
        .await
}

pub async fn member_ids(conn: &mut Conn, id: &str) -> Result<Vec<String>> {
    sql!("SELECT user_id FROM group_members WHERE group_id = $1 ORDER BY user_id", id).column(conn).await
}

pub async fn has_member(conn: &mut Conn, id: &str, user_id: &str) -> Result<bool> {
    let member = sql!("SELECT user_id FROM group_members WHERE group_id = $1 AND user_id = $2", id, user_id);
    Ok(!member.column::<String>(conn).await?.is_empty())
}

/// Returns those who were no members before.
pub async fn add_members(tx: &mut Conn, id: &str, user_ids: &[&str]) -> Result<Vec<String>> {
    let mut added = Vec::new();
    for chunk in user_ids.chunks(ROWS_PER_INSERT) {
        let rows = chunk.iter().map(|user_id| vec![id.arg(), user_id.arg()]);
        let insert = sql!("INSERT INTO group_members (group_id, user_id) VALUES").tuples(rows);
        added.extend(insert.then("ON CONFLICT DO NOTHING RETURNING user_id").column::<String>(tx).await?);
    }
    Ok(added)
}

/// Returns those who were members.
pub async fn remove_members(tx: &mut Conn, id: &str, user_ids: &[&str]) -> Result<Vec<String>> {
    let mut removed = Vec::new();
    for chunk in user_ids.chunks(ROWS_PER_INSERT) {
        let delete = sql!("DELETE FROM group_members WHERE group_id = $1 AND user_id IN", id);
        let delete = delete.tuples([chunk.iter().map(Bind::arg).collect()]);
        removed.extend(delete.then("RETURNING user_id").column::<String>(tx).await?);
    }
    Ok(removed)
}

const ADMINS_BY_GROUP: &str =
    "(SELECT user_id FROM group_members JOIN user_groups ON user_groups.id = group_id WHERE makes_admins)";

/// Makes admins of the members of a group that makes admins, and returns them.
pub async fn promote(tx: &mut Conn) -> Result<Vec<Member>> {
    sql!("UPDATE users SET role = 'admin', admin_by_group = TRUE WHERE role = 'member' AND id IN")
        .then(ADMINS_BY_GROUP)
        .then("RETURNING id, name")
        .all(tx)
        .await
}

/// Makes members of the admins whom no group makes one any more, and returns them.
pub async fn demote(tx: &mut Conn) -> Result<Vec<Member>> {
    sql!("UPDATE users SET role = 'member', admin_by_group = FALSE WHERE admin_by_group AND id NOT IN")
        .then(ADMINS_BY_GROUP)
        .then("RETURNING id, name")
        .all(tx)
        .await
}

pub async fn access_of(conn: &mut Conn, id: &str) -> Result<Vec<GroupAccess>> {
    sql!(SELECT_ACCESS).with("WHERE group_id = ? ORDER BY resources.name", id).all(conn).await
}

pub async fn access_at(conn: &mut Conn, resource_id: &str) -> Result<Vec<GroupAccess>> {
    sql!(SELECT_ACCESS).with("WHERE resource_id = ? ORDER BY folded_name", resource_id).all(conn).await
}

/// What each of a user's groups gives.
pub async fn access_through(conn: &mut Conn, user_id: &str) -> Result<Vec<GroupAccess>> {
    sql!(SELECT_ACCESS)
        .with("WHERE group_id IN (SELECT group_id FROM group_members WHERE user_id = ?) ORDER BY folded_name", user_id)
        .all(conn)
        .await
}

/// With `None` the group has no say at the resource.
pub async fn set_access(tx: &mut Conn, id: &str, resource_id: &str, access: Option<&Access>) -> Result<()> {
    let statement = match access {
        Some(access) => sql!(
            "INSERT INTO group_access (group_id, resource_id, access) VALUES ($1, $2, $3)
             ON CONFLICT (group_id, resource_id) DO UPDATE SET access = $3",
            id,
            resource_id,
            Json(access)
        ),
        None => sql!("DELETE FROM group_access WHERE group_id = $1 AND resource_id = $2", id, resource_id),
    };
    statement.run(tx).await
}

/// The names of the resources whose calls the group approves.
pub async fn approves_at(conn: &mut Conn, id: &str) -> Result<Vec<String>> {
    sql!("SELECT name FROM resources WHERE approvers_id = $1 ORDER BY name", id).column(conn).await
}
