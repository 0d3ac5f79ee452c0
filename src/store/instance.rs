//! What there is one of: the settings, the MAC key and the lock.

pub mod hold;
pub mod leak;
pub mod logo;

use std::collections::BTreeSet;

use super::Json;
use super::statement::sql;
use super::{Conn, Result};

/// Waits until no other transaction holds the lock, and returns the sealed MAC key.
pub async fn lock(tx: &mut Conn) -> Result<Option<Vec<u8>>> {
    let (sealed,) = sql!("UPDATE instance SET id = id RETURNING sealed_mac_key").one(tx).await?;
    Ok(sealed)
}

pub async fn sealed_mac_key(conn: &mut Conn) -> Result<Option<Vec<u8>>> {
    let (sealed,) = sql!("SELECT sealed_mac_key FROM instance").one(conn).await?;
    Ok(sealed)
}

pub async fn set_sealed_mac_key(tx: &mut Conn, sealed: &[u8]) -> Result<()> {
    sql!("UPDATE instance SET sealed_mac_key = $1", sealed).run(tx).await
}

pub async fn settings(conn: &mut Conn) -> Result<Vec<(String, String)>> {
    sql!("SELECT name, value FROM settings").all(conn).await
}

/// `None` returns the setting to its default.
pub async fn set_setting(tx: &mut Conn, name: &str, value: Option<&str>) -> Result<()> {
    let statement = match value {
        Some(value) => sql!(
            "INSERT INTO settings (name, value) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
            name,
            value
        ),
        None => sql!("DELETE FROM settings WHERE name = $1", name),
    };
    statement.run(tx).await
}

pub async fn secret_places(conn: &mut Conn) -> Result<BTreeSet<String>> {
    Ok(sql!("SELECT secret_places FROM instance").one::<(Json<BTreeSet<String>>,)>(conn).await?.0.0)
}

pub async fn set_secret_places(tx: &mut Conn, places: BTreeSet<String>) -> Result<()> {
    sql!("UPDATE instance SET secret_places = $1", Json(places)).run(tx).await
}

pub async fn sealed_mail(conn: &mut Conn) -> Result<Option<Vec<u8>>> {
    Ok(sql!("SELECT sealed_mail FROM instance").column::<Option<Vec<u8>>>(conn).await?.pop().flatten())
}

pub async fn set_sealed_mail(tx: &mut Conn, sealed: Option<&[u8]>) -> Result<()> {
    sql!("UPDATE instance SET sealed_mail = $1", sealed).run(tx).await
}
