//! Replaces what somebody can read who has the old master key and a copy of the database.

use anyhow::{Context, Result};
use serde::Serialize;

use crate::crypto::keys::{MacKey, MasterKey};
use crate::service::change::Change;
use crate::service::credentials::revoke_in;
use crate::service::model::{CredentialFilter, InPerson, why};
use crate::service::signing_keys::replace_signing_keys;
use crate::service::spending::lower;
use crate::store::Conn;
use crate::store::changes::Subject;
use crate::store::connections;
use crate::store::instance::{self, leak};
use crate::store::sealed::{self, MAC_KEY_PLACE};
use crate::store::{deliveries, links};

const BATCH: i64 = 1_000;

#[derive(Serialize)]
pub struct Replaced {
    pub revoked_grants: usize,
    pub released_charges: usize,
    /// What valetkey cannot replace.
    pub exposed: Vec<Exposed>,
}

#[derive(Serialize)]
pub struct Exposed {
    pub what: &'static str,
    pub name: String,
    pub command: String,
}

/// Everything is sealed under `master_key` already, so that no new secret is ever written under the leaked key.
pub(super) async fn replace_leaked(change: &mut Change, master_key: &MasterKey) -> Result<Replaced> {
    let operator = InPerson::operator();
    let sealed = instance::sealed_mac_key(&mut change.tx).await?.context("the MAC key is missing")?;
    let mac_key = MacKey::successor(&master_key.open(MAC_KEY_PLACE, &sealed)?, change.now)?;
    instance::set_sealed_mac_key(&mut change.tx, &master_key.seal(MAC_KEY_PLACE, &mac_key)?).await?;
    replace_signing_keys(change, &operator, master_key).await?;

    // The call cannot go on and has to be made again, which must not be a second charge.
    let unfinished = leak::unfinished_charges(&mut change.tx, change.now).await?;
    for charge in &unfinished {
        lower(change, charge, 0).await?;
    }
    leak::delete_tagged(&mut change.tx).await?;
    // A mail that waits holds its link under the master key.
    links::delete_mailed(&mut change.tx).await?;
    deliveries::cancel_mail(&mut change.tx, "the master key had leaked").await?;
    connections::forget_registrations(&mut change.tx, None).await?;

    // With the old MAC key any used refresh token yields the newest, so none can be told from a forgery.
    let (mut revoked_grants, mut after) = (0, String::new());
    loop {
        let ids = leak::refreshable_grants(&mut change.tx, &after, BATCH).await?;
        let Some(last) = ids.last() else { break };
        after.clone_from(last);
        let batch = CredentialFilter { ids: Some(ids), ..CredentialFilter::default() };
        revoked_grants += revoke_in(change, &operator, &batch, Some(why::MAC_KEY_REPLACED)).await?;
    }
    change.evict(Subject::Everything);
    Ok(Replaced { revoked_grants, released_charges: unfinished.len(), exposed: exposed(&mut change.tx).await? })
}

async fn exposed(conn: &mut Conn) -> Result<Vec<Exposed>> {
    let mut exposed = Vec::new();
    for (column, secret) in sealed::COLUMNS.iter().filter_map(|column| Some((column, column.outside.as_ref()?))) {
        for (key, name) in column.holders(conn, secret).await? {
            exposed.push(Exposed { what: secret.what, command: (secret.command)(&key, &name), name });
        }
    }
    Ok(exposed)
}
