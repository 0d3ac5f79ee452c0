//! What came back from a backup, and waits for the operator.

use crate::store::statement::sql;
use crate::store::{Conn, Result};

pub async fn is_sign_in_held(conn: &mut Conn, user_id: &str, provider_id: Option<&str>) -> Result<bool> {
    let held = sql!(
        "SELECT id FROM users WHERE id = $1 AND held UNION ALL SELECT id FROM providers WHERE id = $2 AND held",
        user_id,
        provider_id
    );
    Ok(!held.column::<String>(conn).await?.is_empty())
}
