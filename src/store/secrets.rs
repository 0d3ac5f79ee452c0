//! The fingerprints of client and resource secrets.

use std::time::Duration;

use super::statement::sql;
use super::{Conn, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::time::{HOUR, Time};

#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Client(&'a str),
    Resource(&'a str),
}

impl<'a> Holder<'a> {
    fn columns(self) -> (Option<&'a str>, Option<&'a str>) {
        match self {
            Self::Client(id) => (Some(id), None),
            Self::Resource(id) => (None, Some(id)),
        }
    }
}

#[derive(Clone, sqlx::FromRow)]
pub struct SecretRow {
    pub resource_id: Option<String>,
    pub fingerprint: Fingerprint,
    expires_at: Option<Time>,
    /// It came back from a backup, and may have been replaced since.
    pub held: bool,
}

impl SecretRow {
    pub fn accepts(&self, presented: Fingerprint, now: Time) -> bool {
        self.fingerprint == presented && self.expires_at.is_none_or(|expiry| now < expiry)
    }
}

const SELECT: &str = "SELECT resource_id, fingerprint, expires_at, held FROM secrets";

pub async fn of_client(conn: &mut Conn, id: &str) -> Result<Vec<SecretRow>> {
    sql!(SELECT).with("WHERE client_id = ?", id).all(conn).await
}

pub async fn of_all_resources(conn: &mut Conn) -> Result<Vec<SecretRow>> {
    sql!(SELECT).then("WHERE resource_id IS NOT NULL").all(conn).await
}

/// When a replaced secret ends. With no overlap it must have ended for a node whose clock is behind, too.
pub fn end_of_overlap(now: Time, overlap: Duration) -> Time {
    if overlap.is_zero() { now - HOUR } else { now + overlap }
}

/// Adds a secret, and makes the holder's others end at `others_end` unless they end sooner.
pub async fn replace(tx: &mut Conn, holder: Holder<'_>, fingerprint: Fingerprint, others_end: Time) -> Result<()> {
    let (client_id, resource_id) = holder.columns();
    sql!(
        "UPDATE secrets SET expires_at = $3
         WHERE (client_id = $1 OR resource_id = $2) AND (expires_at IS NULL OR expires_at > $3)",
        client_id,
        resource_id,
        others_end
    )
    .run(tx)
    .await?;
    sql!(
        "INSERT INTO secrets (fingerprint, client_id, resource_id) VALUES ($1, $2, $3)",
        fingerprint,
        client_id,
        resource_id
    )
    .run(tx)
    .await
}

/// False if a form's ticket was taken before. Like a client's assertion, it is kept until it could not be sent again.
pub async fn take_ticket(tx: &mut Conn, ticket: Fingerprint, until: Time) -> Result<bool> {
    super::clients::use_assertion(tx, ticket, until).await
}

pub async fn return_ticket(tx: &mut Conn, ticket: Fingerprint) -> Result<()> {
    sql!("DELETE FROM used_assertions WHERE fingerprint = $1", ticket).run(tx).await
}
