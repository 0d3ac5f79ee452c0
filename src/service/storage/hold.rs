//! What came back from a backup may have ended since, so it does not work until the operator has decided.

use crate::service::{Error, Result};
use crate::store::Conn;
use crate::store::instance::hold;

/// For whatever lets a person in: a session, or a grant on a provider's word.
pub async fn refuse_held(conn: &mut Conn, user_id: &str, provider_id: Option<&str>) -> Result<()> {
    if hold::is_sign_in_held(conn, user_id, provider_id).await? {
        let message = "this sign-in is on hold, because the service was restored from a backup; \
                       its operator decides with `valetkey held`";
        return Err(Error::Forbidden(message.into()));
    }
    Ok(())
}
