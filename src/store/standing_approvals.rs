//! Approvals that hold for a while.

use super::statement::sql;
use super::{Conn, Result};
use crate::policy::time::Time;

#[derive(sqlx::FromRow)]
pub struct StandingApproval {
    /// Empty for all actions.
    pub action: String,
    pub expires_at: Time,
}

pub async fn of_credential(conn: &mut Conn, credential_id: &str, now: Time) -> Result<Vec<StandingApproval>> {
    sql!(
        "SELECT action, expires_at FROM standing_approvals WHERE credential_id = $1 AND expires_at > $2 ORDER BY action",
        credential_id,
        now
    )
    .all(conn)
    .await
}

pub async fn save(tx: &mut Conn, credential_id: &str, approval: &StandingApproval) -> Result<()> {
    sql!(
        "INSERT INTO standing_approvals (credential_id, action, expires_at) VALUES ($1, $2, $3)
         ON CONFLICT (credential_id, action) DO UPDATE SET expires_at = $3",
        credential_id,
        approval.action,
        approval.expires_at
    )
    .run(tx)
    .await
}

pub async fn delete(tx: &mut Conn, credential_id: &str, action: &str) -> Result<bool> {
    sql!("DELETE FROM standing_approvals WHERE credential_id = $1 AND action = $2", credential_id, action)
        .took_effect(tx)
        .await
}
