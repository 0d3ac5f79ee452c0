//! A person's credentials work only while somebody vouches for them: they themselves by signing in, their provider,
//! or an admin.

use std::time::Duration;

use super::{find_user, user_event};
use crate::error::{Error, Result};
use crate::policy::settings::Settings;
use crate::policy::time::{DAY, Time};
use crate::policy::warnings;
use crate::service::change::{Change, Database};
use crate::service::model::{Actor, User};
use crate::store::changes::Subject;
use crate::store::users::vouching::{self, Schedule};
use crate::store::{codes, identities, instance, sessions};

/// Starts the time anew. It does not undo a provider's refusal.
pub(in crate::service) async fn vouch_for(change: &mut Change, actor: &Actor, user: &User) -> Result<()> {
    start_clock(change, &user.id).await?;
    change.evict_without_waiting(Subject::User(user.id.clone()));
    if !user.refused && user.pause(change.now).is_some() {
        change.wait_out_lease();
        change.record(actor, user_event("user.resumed", user))?;
    }
    Ok(())
}

/// For whatever lets a person in. While one provider refuses them, no password and no other provider does.
pub(in crate::service) async fn admit(change: &mut Change, actor: &Actor, user_id: &str) -> Result<()> {
    if let Some(provider) = identities::refuser_of(&mut change.tx, user_id).await? {
        return Err(Error::Forbidden(t!(
            "{provider} no longer vouches for this account. Sign in with {provider}, or ask an admin",
            provider
        )));
    }
    let user = find_user(&mut change.tx, user_id).await?;
    if user.refused {
        vouching::set_refused(&mut change.tx, user_id, false).await?;
        change.wait_out_lease();
        change.record(actor, user_event("user.resumed", &user))?;
    }
    vouch_for(change, actor, &user).await
}

/// Pauses a person's credentials and signs them out, on a provider's word. `why` is a sentence of our own.
pub(in crate::service) async fn refuse(change: &mut Change, user_id: &str, provider: &str, why: &str) -> Result<()> {
    let user = find_user(&mut change.tx, user_id).await?;
    vouching::set_refused(&mut change.tx, user_id, true).await?;
    sessions::delete_all(&mut change.tx, user_id).await?;
    codes::expire_unredeemed(&mut change.tx, Some(user_id), None, None, change.now).await?;
    change.evict(Subject::User(user.id.clone()));
    if user.refused {
        return Ok(());
    }
    change.record(&Actor::system(), user_event("user.paused", &user).with("provider", provider).with("why", why))
}

pub(super) async fn start_clock(change: &mut Change, user_id: &str) -> Result<Option<Time>> {
    let schedule = schedule(user_id, change.now, pause_after(change).await?);
    vouching::save(&mut change.tx, &schedule).await?;
    Ok(schedule.pauses_at)
}

/// For the people whom an earlier release stored. Their time begins with the upgrade.
pub(in crate::service) async fn start_clocks(db: &Database) -> Result<()> {
    if vouching::unstarted(&mut db.reader()).await?.is_empty() {
        return Ok(());
    }
    let mut change = db.exclusive_change().await?;
    let span = pause_after(&mut change).await?;
    for Schedule { id, vouched_at, .. } in vouching::unstarted(&mut change.tx).await? {
        vouching::save(&mut change.tx, &schedule(&id, vouched_at.max(change.now), span)).await?;
    }
    change.evict(Subject::AllCredentialsUsersAndClients);
    change.commit_without_waiting().await
}

/// For a new `pause_after`. A shorter one pauses nobody without a day's notice.
pub(in crate::service) async fn reschedule_all(change: &mut Change) -> Result<()> {
    let (span, tomorrow) = (pause_after(change).await?, change.now + DAY);
    for old in vouching::all(&mut change.tx).await? {
        let mut new = schedule(&old.id, old.vouched_at, span);
        new.pauses_at = new.pauses_at.map(|time| time.max(old.pauses_at.map_or(tomorrow, |old| old.min(tomorrow))));
        if new.pauses_at == old.pauses_at {
            new.warn_at = old.warn_at;
        }
        vouching::save(&mut change.tx, &new).await?;
    }
    change.evict(Subject::AllCredentialsUsersAndClients);
    Ok(())
}

fn schedule(id: &str, vouched_at: Time, span: Option<Duration>) -> Schedule {
    let pauses_at = span.map(|span| vouched_at + span);
    Schedule {
        id: id.to_owned(),
        vouched_at,
        pauses_at,
        warn_at: pauses_at.map(|end| warnings::first(vouched_at, end)),
    }
}

async fn pause_after(change: &mut Change) -> Result<Option<Duration>> {
    let mut stored = instance::settings(&mut change.tx).await?;
    // Another setting that cannot be read must not stop the command that would mend it.
    stored.retain(|(name, _)| name == "pause_after");
    Ok(Settings::from_stored(&stored).map_err(|fault| Error::Unavailable(anyhow::anyhow!(fault)))?.pause_after)
}
