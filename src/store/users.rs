//! People, service accounts, and their exceptions to a resource's default access.

pub mod allowance;
pub mod locale;
pub mod vouching;

use std::ops::Not;

use serde::Serialize;

use super::statement::{Statement, sql};
use super::values::{Bind, words};
use super::{Conn, Json, Result};
use crate::policy::decision::{Access, Pause};
use crate::policy::time::Time;

words! {
    Role {
        Admin = "admin",
        Member = "member",
        /// Owns credentials and cannot sign in.
        Service = "service",
    }
}

#[derive(Clone, Debug, Serialize, sqlx::FromRow)]
pub struct User {
    pub id: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<String>,
    pub role: Role,
    pub disabled: bool,
    pub created_at: Time,
    /// The user's subject at `external_provider`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_provider: Option<String>,
    /// When their keys and grants pause, unless they sign in or a provider vouches for them before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pauses_at: Option<Time>,
    /// A provider no longer vouches for them.
    #[serde(skip_serializing_if = "Not::not")]
    pub refused: bool,
    /// A member typed the address, and nobody has confirmed it.
    #[serde(skip)]
    pub email_unchecked: bool,
    #[serde(skip_serializing_if = "Not::not")]
    pub admin_by_group: bool,
}

impl User {
    pub fn pause(&self, now: Time) -> Option<Pause> {
        match self.pauses_at {
            _ if self.refused => Some(Pause::Refused),
            Some(time) if now >= time => Some(Pause::NoSignIn),
            _ => None,
        }
    }

    /// The address that mail may go to.
    pub fn checked_email(&self) -> Option<&str> {
        self.email.as_deref().filter(|_| !self.email_unchecked)
    }
}

pub(super) const COLUMNS: &str = "users.id, users.name, users.email, role, users.disabled, users.created_at,
    users.external_id, external_provider, pauses_at, refused, email_unchecked, admin_by_group";

fn select() -> Statement {
    sql!("SELECT").then(COLUMNS).then("FROM users")
}

const CAN_SIGN_IN: &str = "SELECT id FROM users WHERE NOT disabled AND (
    password_hash IS NOT NULL AND NOT EXISTS (SELECT name FROM settings WHERE name = 'passwords' AND value = 'off')
    OR EXISTS (SELECT subject FROM identities JOIN providers ON providers.id = provider_id
               WHERE user_id = users.id AND NOT providers.disabled))";

/// The form in which names and e-mail addresses are compared.
pub fn fold(login: &str) -> String {
    login.trim().to_lowercase()
}

pub async fn insert(tx: &mut Conn, user: &User, password_hash: Option<&str>) -> Result<()> {
    sql!(
        "INSERT INTO users (id, name, folded_name, email, folded_email, role, password_hash, created_at)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
        user.id,
        user.name,
        fold(&user.name),
        user.email,
        user.email.as_deref().map(fold),
        user.role,
        password_hash,
        user.created_at
    )
    .run(tx)
    .await
}

pub async fn update(tx: &mut Conn, user: &User) -> Result<()> {
    let User { id, role, disabled, admin_by_group, .. } = user;
    sql!(
        "UPDATE users SET role = $2, disabled = $3, admin_by_group = $4 WHERE id = $1",
        id,
        role,
        disabled,
        admin_by_group
    )
    .run(tx)
    .await
}

pub async fn rename(tx: &mut Conn, id: &str, name: &str) -> Result<()> {
    sql!("UPDATE users SET name = $2, folded_name = $3 WHERE id = $1", id, name, fold(name)).run(tx).await
}

/// Notes that the user's address is theirs, if it is this one.
pub async fn verify_email(tx: &mut Conn, id: &str, email: &str) -> Result<()> {
    sql!("UPDATE users SET verified_email = $2 WHERE id = $1 AND folded_email = $2", id, fold(email)).run(tx).await
}

pub async fn is_verified_email(conn: &mut Conn, id: &str, email: &str) -> Result<bool> {
    let select = sql!("SELECT id FROM users WHERE id = $1 AND verified_email = $2", id, fold(email));
    Ok(!select.column::<String>(conn).await?.is_empty())
}

/// `unchecked` is for an address that a member typed.
pub async fn set_email(tx: &mut Conn, id: &str, email: Option<&str>, unchecked: bool) -> Result<()> {
    sql!(
        "UPDATE users SET email = $2, folded_email = $3, email_unchecked = $4 WHERE id = $1",
        id,
        email,
        email.map(fold),
        unchecked
    )
    .run(tx)
    .await
}

pub async fn by_unchecked_email(conn: &mut Conn, email: &str) -> Result<Option<User>> {
    select().with("WHERE email_unchecked AND folded_email = ?", fold(email)).optional(conn).await
}

pub async fn delete(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("DELETE FROM users WHERE id = $1", id).run(tx).await
}

pub async fn by_id(conn: &mut Conn, id: &str) -> Result<Option<User>> {
    select().with("WHERE id = ?", id).optional(conn).await
}

/// By name or e-mail address, in any letter case.
pub async fn by_login(conn: &mut Conn, login: &str) -> Result<Option<User>> {
    select().with("WHERE folded_name = ? OR folded_email = ?", fold(login)).optional(conn).await
}

/// By name, beginning after the name `after`.
pub async fn list(conn: &mut Conn, after: Option<&str>, limit: i64) -> Result<Vec<User>> {
    select()
        .then("WHERE TRUE")
        .and("folded_name > ?", after.map(fold))
        .with("ORDER BY folded_name LIMIT ?", limit)
        .all(conn)
        .await
}

pub async fn enabled_service_accounts(conn: &mut Conn) -> Result<Vec<User>> {
    select().then("WHERE role = 'service' AND NOT disabled ORDER BY folded_name").all(conn).await
}

pub async fn enabled_admins(conn: &mut Conn) -> Result<Vec<User>> {
    select().then("WHERE role = 'admin' AND NOT disabled").all(conn).await
}

pub async fn enabled_members_of(conn: &mut Conn, group_id: &str) -> Result<Vec<User>> {
    select()
        .with("JOIN group_members ON user_id = id WHERE group_id = ? AND role <> 'service' AND NOT disabled", group_id)
        .all(conn)
        .await
}

pub async fn has_enabled_admin(conn: &mut Conn) -> Result<bool> {
    let admins = sql!("SELECT id FROM users WHERE role = 'admin' AND NOT disabled LIMIT 1");
    Ok(!admins.column::<String>(conn).await?.is_empty())
}

/// An invitation that has not been accepted is no way in yet.
pub async fn has_admin_who_can_sign_in(conn: &mut Conn) -> Result<bool> {
    Ok(!sql!(CAN_SIGN_IN).then("AND role = 'admin' LIMIT 1").column::<String>(conn).await?.is_empty())
}

pub async fn can_sign_in(conn: &mut Conn, id: &str) -> Result<bool> {
    Ok(!sql!(CAN_SIGN_IN).with("AND id = ?", id).column::<String>(conn).await?.is_empty())
}

/// The ids of those users who can.
pub async fn who_can_sign_in(conn: &mut Conn, ids: &[&str]) -> Result<Vec<String>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    sql!(CAN_SIGN_IN).then("AND id IN").tuples([ids.iter().map(Bind::arg).collect()]).column(conn).await
}

/// Whether the user has an authenticator app or a passkey.
pub async fn has_second_step(conn: &mut Conn, id: &str) -> Result<bool> {
    let factors = sql!(
        "SELECT user_id FROM authenticators WHERE user_id = $1 UNION SELECT user_id FROM passkeys WHERE user_id = $1",
        id
    );
    Ok(!factors.column::<String>(conn).await?.is_empty())
}

pub async fn mark_generation(conn: &mut Conn, id: &str) -> Result<Option<i64>> {
    Ok(sql!("SELECT mark_generation FROM users WHERE id = $1", id).column(conn).await?.pop())
}

/// Ends the mark of every browser that has signed in as the user.
pub async fn forget_browsers(tx: &mut Conn, id: &str) -> Result<()> {
    sql!("UPDATE users SET mark_generation = mark_generation + 1 WHERE id = $1", id).run(tx).await
}

pub async fn password_hash(conn: &mut Conn, id: &str) -> Result<Option<String>> {
    let row = sql!("SELECT password_hash FROM users WHERE id = $1", id).optional(conn).await?;
    Ok(row.and_then(|(hash,)| hash))
}

pub async fn set_password_hash(tx: &mut Conn, id: &str, hash: Option<&str>) -> Result<()> {
    sql!("UPDATE users SET password_hash = $2 WHERE id = $1", id, hash).run(tx).await
}

/// Locks an enabled user's row until the commit, so that disabling, a reset or "revoke everything"
/// comes wholly before or wholly after this transaction. Returns the password hash, if any.
pub async fn lock_enabled(tx: &mut Conn, id: &str) -> Result<Option<(Option<String>,)>> {
    sql!("SELECT password_hash FROM users WHERE id = $1 AND NOT disabled", id).then(tx.row_lock()).optional(tx).await
}

/// A user's exceptions, by resource id.
pub async fn access_exceptions(conn: &mut Conn, id: &str) -> Result<Vec<(String, Json<Access>)>> {
    sql!("SELECT resource_id, access FROM access_exceptions WHERE user_id = $1", id).all(conn).await
}

/// A user's exceptions and what each of their groups gives, by resource id. The flag marks an exception.
pub async fn access_sources(conn: &mut Conn, id: &str) -> Result<Vec<(String, Json<Access>, bool)>> {
    sql!(
        "SELECT resource_id, access, TRUE FROM access_exceptions WHERE user_id = $1
         UNION SELECT resource_id, access, FALSE FROM group_members JOIN group_access USING (group_id) WHERE user_id = $1",
        id
    )
    .all(conn)
    .await
}

#[derive(Serialize, sqlx::FromRow)]
pub struct AccessException {
    pub user_id: String,
    pub user: String,
    pub access: Json<Access>,
}

pub async fn access_exceptions_at(conn: &mut Conn, resource_id: &str) -> Result<Vec<AccessException>> {
    sql!(
        "SELECT user_id, name AS \"user\", access FROM access_exceptions JOIN users ON users.id = user_id
         WHERE resource_id = $1 ORDER BY folded_name",
        resource_id
    )
    .all(conn)
    .await
}

/// `None` returns the user to the resource's default.
pub async fn set_access(tx: &mut Conn, id: &str, resource_id: &str, access: Option<&Access>) -> Result<()> {
    let statement = match access {
        Some(access) => sql!(
            "INSERT INTO access_exceptions (user_id, resource_id, access) VALUES ($1, $2, $3)
             ON CONFLICT (user_id, resource_id) DO UPDATE SET access = $3",
            id,
            resource_id,
            Json(access)
        ),
        None => sql!("DELETE FROM access_exceptions WHERE user_id = $1 AND resource_id = $2", id, resource_id),
    };
    statement.run(tx).await
}

/// Those who have an exception, or are in a group without a provider.
pub async fn named_by_admins(conn: &mut Conn) -> Result<Vec<User>> {
    select()
        .then(
            "WHERE id IN (SELECT user_id FROM access_exceptions UNION SELECT user_id FROM group_members
                          WHERE group_id IN (SELECT id FROM user_groups WHERE provider_id IS NULL))",
        )
        .all(conn)
        .await
}
