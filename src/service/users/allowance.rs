//! Bounds what a member can store who came through a provider that lets anyone join.

use crate::error::{Error, Result};
use crate::policy::time::DAY;
use crate::service::change::Change;
use crate::service::model::{CredentialFilter, CredentialState};
use crate::store::reports;
use crate::store::users::{self, allowance};

const MAX_ACTIVE: i64 = 100;
const MAX_A_DAY: i64 = 100;

/// Before a new key, grant or consent. It locks the user's row, so that parallel requests count each other.
pub(in crate::service) async fn require_room(change: &mut Change, user_id: &str) -> Result<()> {
    if !allowance::applies(&mut change.tx, user_id).await? {
        return Ok(());
    }
    users::lock_enabled(&mut change.tx, user_id).await?;
    let (user, state) = (Some(user_id.to_owned()), Some(CredentialState::Active));
    let active = CredentialFilter { user_id: user, state, ..CredentialFilter::default() };
    if reports::count_credentials(&mut change.tx, &active, None, MAX_ACTIVE, change.now).await? >= MAX_ACTIVE {
        return Err(Error::Forbidden(t!(
            "a member who joined uninvited can have {max} active keys and applications; revoke one first",
            max = MAX_ACTIVE
        )));
    }
    require_daily_room(change, user_id).await
}

/// Before a key that replaces another. The user's row must be locked.
pub(in crate::service) async fn require_daily_room(change: &mut Change, user_id: &str) -> Result<()> {
    if allowance::applies(&mut change.tx, user_id).await?
        && allowance::made_since(&mut change.tx, user_id, change.now - DAY).await? >= MAX_A_DAY
    {
        return Err(Error::Forbidden(t!(
            "a member who joined uninvited can make {max} keys and connections in 24 hours; try again later",
            max = MAX_A_DAY
        )));
    }
    Ok(())
}
