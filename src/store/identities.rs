//! Who a user is at a provider, and the grants that a provider's ID-JAGs made for them.

use super::credentials::Credential;
use super::statement::{Statement, sql};
use super::{Conn, Result};
use crate::policy::time::Time;

#[derive(Clone, sqlx::FromRow)]
pub struct Identity {
    pub provider_id: String,
    pub subject: String,
    pub user_id: String,
    /// What the provider called the person when the link was made.
    pub label: String,
    pub linked_at: Time,
}

pub async fn insert(tx: &mut Conn, identity: &Identity) -> Result<()> {
    sql!(
        "INSERT INTO identities (provider_id, subject, user_id, label, linked_at) VALUES ($1, $2, $3, $4, $5)",
        identity.provider_id,
        identity.subject,
        identity.user_id,
        identity.label,
        identity.linked_at
    )
    .run(tx)
    .await?;
    copy_to_users().with("WHERE id = ?", &identity.user_id).run(tx).await
}

pub async fn delete(tx: &mut Conn, provider_id: &str, user_id: &str) -> Result<bool> {
    let deleted = sql!("DELETE FROM identities WHERE provider_id = $1 AND user_id = $2", provider_id, user_id);
    let deleted = deleted.took_effect(tx).await?;
    copy_to_users().with("WHERE id = ?", user_id).run(tx).await?;
    Ok(deleted)
}

/// For after a provider has been deleted, and its identities with it.
pub async fn forget_provider(tx: &mut Conn, name: &str) -> Result<()> {
    copy_to_users().with("WHERE external_provider = ?", name).run(tx).await
}

/// Resources see one identity of a user: an application's own account if there is one, and else the oldest.
pub(super) fn copy_to_users() -> Statement {
    sql!(
        "UPDATE users SET (external_id, external_provider) =
             (SELECT subject, providers.name FROM identities JOIN providers ON providers.id = provider_id
              WHERE user_id = users.id ORDER BY kind <> 'handoff', linked_at, provider_id LIMIT 1)"
    )
}

pub async fn find(conn: &mut Conn, provider_id: &str, subject: &str) -> Result<Option<Identity>> {
    sql!("SELECT * FROM identities WHERE provider_id = $1 AND subject = $2", provider_id, subject).optional(conn).await
}

pub async fn of_user(conn: &mut Conn, user_id: &str) -> Result<Vec<Identity>> {
    sql!("SELECT * FROM identities WHERE user_id = $1", user_id).all(conn).await
}

/// A user's identity at a provider that is not disabled.
pub async fn usable(conn: &mut Conn, provider_id: &str, user_id: &str) -> Result<Option<Identity>> {
    sql!(
        "SELECT * FROM identities WHERE user_id = $2
         AND provider_id IN (SELECT id FROM providers WHERE id = $1 AND NOT disabled)",
        provider_id,
        user_id
    )
    .optional(conn)
    .await
}

pub async fn count(conn: &mut Conn, provider_id: &str) -> Result<i64> {
    let (count,) = sql!("SELECT COUNT(*) FROM identities WHERE provider_id = $1", provider_id).one(conn).await?;
    Ok(count)
}

/// Every grant that ID-JAGs have made for a user, client and resource.
pub async fn id_jag_grants(
    conn: &mut Conn,
    user_id: &str,
    client_id: &str,
    resource_id: &str,
) -> Result<Vec<Credential>> {
    // Only the user's index is narrow, so the rest is compared here.
    let grants: Vec<Credential> =
        sql!("SELECT * FROM credentials WHERE user_id = $1 AND by_id_jag", user_id).all(conn).await?;
    let is_wanted =
        |grant: &Credential| grant.client_id.as_deref() == Some(client_id) && grant.resource_id == resource_id;
    Ok(grants.into_iter().filter(is_wanted).collect())
}

/// Stores a grant's scope and idle limit. False if it has been revoked since it was read.
pub async fn renew_id_jag_grant(tx: &mut Conn, grant: &Credential) -> Result<bool> {
    sql!(
        "UPDATE credentials SET by_id_jag = TRUE, scope = $2, idle_until = $3 WHERE id = $1 AND revoked_at IS NULL",
        grant.id,
        grant.scope,
        grant.idle_until
    )
    .took_effect(tx)
    .await
}
