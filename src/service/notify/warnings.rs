//! Notices that the time brings: a key expires, or a person's credentials are about to pause.

use super::Notify;
use crate::error::Result;
use crate::policy::warnings;
use crate::service::change::Change;
use crate::service::model::{Actor, CredentialFilter, CredentialState, Notice, NoticeType, why};
use crate::service::users::{find_user, user_event};
use crate::store::users::vouching;
use crate::store::{credentials, reports};

const BATCH: i64 = 200;

impl Notify {
    /// Gives each warning that is due, once on all nodes.
    pub async fn warn(&self) -> Result<()> {
        loop {
            let (mut conn, now) = (self.db.reader(), self.clock.now());
            if credentials::to_warn(&mut conn, now, 1).await?.is_empty()
                && vouching::to_warn(&mut conn, now, 1).await?.is_empty()
            {
                return Ok(());
            }
            let mut change = self.db.exclusive_change().await?;
            let began = std::time::Instant::now();
            warn_of_pauses(&mut change).await?;
            warn_of_expiries(&mut change).await?;
            change.commit().await?;
            // Leaves the lock to others for most of the time.
            tokio::time::sleep(3 * began.elapsed()).await;
        }
    }
}

async fn warn_of_expiries(change: &mut Change) -> Result<()> {
    for key in credentials::to_warn(&mut change.tx, change.now, BATCH).await? {
        let is_needed = key.state(change.now) == CredentialState::Active
            && !credentials::has_successor(&mut change.tx, &key).await?;
        let expiry = key.expires_at.filter(|_| is_needed);
        credentials::set_next_warning(&mut change.tx, &key.id, expiry.and_then(|end| warnings::next(change.now, end)))
            .await?;
        if let Some(expiry) = expiry {
            change.notify(Notice::new(NoticeType::KeyExpiring, change.now)?.about(&key).with("expires_at", expiry));
        }
    }
    Ok(())
}

async fn warn_of_pauses(change: &mut Change) -> Result<()> {
    for schedule in vouching::to_warn(&mut change.tx, change.now, BATCH).await? {
        let ahead = schedule.pauses_at.filter(|end| change.now < *end);
        let next = ahead.map(|end| warnings::next(change.now, end).unwrap_or(end));
        if !vouching::set_next_warning(&mut change.tx, &schedule, next).await? {
            continue;
        }
        let user = find_user(&mut change.tx, &schedule.id).await?;
        let theirs = CredentialFilter {
            user_id: Some(user.id.clone()),
            state: Some(CredentialState::Active),
            ..CredentialFilter::default()
        };
        if user.disabled
            || user.refused
            || reports::count_credentials(&mut change.tx, &theirs, None, 1, change.now).await? == 0
        {
            continue;
        }
        match ahead {
            Some(end) => {
                let notice = Notice::new(NoticeType::UserPausing, change.now)?.with("pauses_at", end);
                change.notify(Notice { user_id: Some(user.id), ..notice });
            }
            None => change.record(&Actor::system(), user_event("user.paused", &user).with("why", why::NO_SIGN_IN))?,
        }
    }
    Ok(())
}
