//! The operator's logo.

use crate::store::statement::sql;
use crate::store::{Conn, Result};

#[derive(sqlx::FromRow)]
pub struct Logo {
    pub digest: String,
    pub media_type: String,
    pub image: Vec<u8>,
}

pub async fn get(conn: &mut Conn) -> Result<Option<Logo>> {
    sql!("SELECT digest, media_type, image FROM logo").optional(conn).await
}

pub async fn replace(tx: &mut Conn, logo: Option<&Logo>) -> Result<()> {
    sql!("DELETE FROM logo").run(tx).await?;
    let Some(Logo { digest, media_type, image }) = logo else {
        return Ok(());
    };
    sql!("INSERT INTO logo (digest, media_type, image) VALUES ($1, $2, $3)", digest, media_type, image).run(tx).await
}
