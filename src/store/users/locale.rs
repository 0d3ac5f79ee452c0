//! In which language and time zone a person reads.

use crate::store::statement::sql;
use crate::store::{Conn, Result};

#[derive(Clone, Default, sqlx::FromRow)]
pub struct Preferences {
    pub language: Option<String>,
    pub time_zone: Option<String>,
    pub browser_language: Option<String>,
    pub browser_time_zone: Option<String>,
}

pub async fn of(conn: &mut Conn, user_id: &str) -> Result<Preferences> {
    let query =
        sql!("SELECT language, time_zone, browser_language, browser_time_zone FROM users WHERE id = $1", user_id);
    Ok(query.optional(conn).await?.unwrap_or_default())
}

pub async fn choose(tx: &mut Conn, user_id: &str, language: Option<&str>, time_zone: Option<&str>) -> Result<()> {
    sql!("UPDATE users SET language = $2, time_zone = $3 WHERE id = $1", user_id, language, time_zone).run(tx).await
}

/// What is `None` stays as it is.
pub async fn note_browser(tx: &mut Conn, user_id: &str, language: Option<&str>, time_zone: Option<&str>) -> Result<()> {
    sql!(
        "UPDATE users SET browser_language = COALESCE($2, browser_language),
             browser_time_zone = COALESCE($3, browser_time_zone) WHERE id = $1",
        user_id,
        language,
        time_zone
    )
    .run(tx)
    .await
}
