//! What came back from a backup may have ended since, so it does not work until the operator has decided.

use crate::crypto::keys::MasterKey;
use crate::error::Result;
use crate::policy::time::Time;
use crate::service::change::Change;
use crate::service::credentials::revoke_in;
use crate::service::model::{CredentialFilter, Event, InPerson, Listed, why};
use crate::service::node::Node;
use crate::service::signing_keys::replace_signing_keys;
use crate::store::Conn;
use crate::store::changes::Subject;
use crate::store::db::copy::place::{self, Place};
use crate::store::instance::hold::{self, HeldPerson, HeldSecret};

const BATCH: i64 = 1_000;

/// What would work again if it were released.
pub struct Held {
    pub credential_count: i64,
    pub credentials: Vec<Listed>,
    pub people: Vec<HeldPerson>,
    pub providers: Vec<String>,
    pub secrets: Vec<HeldSecret>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Release,
    /// Ends the keys, grants and secrets, and releases people and providers.
    EndCredentials,
    /// Ends the keys, grants and secrets, and disables people and providers.
    EndAll,
}

impl Held {
    pub(super) async fn read(conn: &mut Conn, now: Time, limit: i64) -> Result<Self> {
        Ok(Self {
            credential_count: hold::count_credentials(conn, now).await?,
            credentials: hold::credentials(conn, now, limit).await?,
            people: hold::people(conn).await?,
            providers: hold::providers(conn).await?,
            secrets: hold::secrets(conn, now).await?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.credential_count == 0 && self.people.is_empty() && self.providers.is_empty() && self.secrets.is_empty()
    }
}

/// A signing key may have been withdrawn since, and a server that only verifies JWTs knows of no hold. So the keys are
/// replaced, which costs clients one refresh.
pub(super) async fn hold_all(change: &mut Change, master_key: &MasterKey) -> Result<()> {
    hold::hold_all(&mut change.tx, change.now).await?;
    change.evict(Subject::Everything);
    replace_signing_keys(change, &InPerson::operator(), master_key).await
}

/// Notices a database that was put back by other means than `restore`, and holds what is in it.
pub(super) async fn hold_if_rewound(node: &Node) -> Result<()> {
    if place::find(&mut node.db.reader()).await? == Place::Same {
        return Ok(());
    }
    let mut change = node.db.exclusive_change().await?;
    // Another node may have been quicker.
    if place::find(&mut change.tx).await? == Place::Moved {
        hold_all(&mut change, &node.master_key).await?;
        change.record(&InPerson::operator(), Event::new("database.rewound"))?;
        tracing::warn!(
            "this database is a copy that may lack later revocations, so its keys, grants and sign-ins are on \
             hold; run `valetkey held`"
        );
    }
    place::settle(&mut change.tx).await?;
    change.commit().await
}

pub(super) async fn decide(node: &Node, decision: Option<Decision>, limit: i64) -> Result<Held> {
    let Some(decision) = decision else {
        return Held::read(&mut node.db.reader(), node.clock.now(), limit).await;
    };
    let operator = InPerson::operator();
    let held = Held::read(&mut node.db.reader(), node.clock.now(), limit).await?;
    // A transaction for each batch, so that a running server's writers are not kept waiting.
    let mut is_done = false;
    while !is_done {
        let mut change = node.db.exclusive_change().await?;
        let ids = hold::release_credentials(&mut change.tx, BATCH).await?;
        is_done = ids.is_empty();
        if decision != Decision::Release && !is_done {
            let batch = CredentialFilter { ids: Some(ids), ..CredentialFilter::default() };
            revoke_in(&mut change, &operator, &batch, Some(why::RESTORED)).await?;
        }
        change.evict(Subject::Everything);
        change.commit_without_waiting().await?;
    }
    let mut change = node.db.exclusive_change().await?;
    hold::release_sign_ins(&mut change.tx, decision == Decision::EndAll).await?;
    hold::release_secrets(&mut change.tx, decision != Decision::Release).await?;
    if !held.is_empty() {
        let event = Event::new(if decision == Decision::Release { "hold.released" } else { "hold.ended" });
        let event = event.with("credentials", held.credential_count).with("people", held.people.len());
        change.record(&operator, event.with("people_disabled", decision == Decision::EndAll))?;
    }
    change.evict(Subject::Everything);
    change.commit().await?;
    Ok(held)
}
