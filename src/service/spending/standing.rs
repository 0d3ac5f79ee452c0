//! A person's yes to the free calls of one credential, for an hour or a day.

use std::collections::BTreeSet;
use std::time::Duration;

use super::approvals::who_decides;
use super::{ApprovalRequest, Spending};
use crate::error::{Error, Result};
use crate::policy::time::{DAY, format_span};
use crate::service::change::Change;
use crate::service::model::{Credential, Event, InPerson};
pub use crate::store::standing_approvals::StandingApproval;
use crate::store::{credentials, standing_approvals};

const ALL_ACTIONS: &str = "";

/// What a person allows besides the call that they were asked about.
#[derive(Clone, Copy)]
pub struct Standing {
    /// Every action that allows it, and not only that call's.
    pub is_for_all: bool,
    pub lasts: Duration,
}

impl Spending {
    /// For the credential's owner, for admins, and for those who approve its calls.
    pub async fn standing_approvals(&self, person: &InPerson, credential_id: &str) -> Result<Vec<StandingApproval>> {
        let id = self.overseen(person, credential_id).await?.id;
        Ok(standing_approvals::of_credential(&mut self.db.reader(), &id, self.clock.now()).await?)
    }

    /// Whoever may see it can do this. `action` is empty for the approval of all actions.
    pub async fn take_back(&self, person: &InPerson, credential_id: &str, action: &str) -> Result<Credential> {
        let credential = self.overseen(person, credential_id).await?;
        let mut change = self.db.change().await?;
        // A call that has read the approval holds this lock, and so is decided before this returns.
        credentials::lock(&mut change.tx, &credential.id).await?;
        if standing_approvals::delete(&mut change.tx, &credential.id, action).await? {
            change.record(person, event("approval.taken_back", &credential, action))?;
        }
        change.commit().await.map(|()| credential)
    }

    async fn overseen(&self, person: &InPerson, credential_id: &str) -> Result<Credential> {
        let mut conn = self.db.reader();
        match credentials::by_id(&mut conn, credential_id).await? {
            Some(credential) if who_decides(&mut conn, person, &credential).await?.1 => Ok(credential),
            _ => Ok(self.credentials.get(person, credential_id).await?.credential),
        }
    }
}

/// The request is being approved in the same change.
pub(super) async fn grant(
    change: &mut Change,
    person: &InPerson,
    request: &ApprovalRequest,
    standing: Standing,
) -> Result<()> {
    if request.standing_actions.is_empty() || standing.lasts > DAY {
        return Err(Error::invalid("decision", t!("this call can be allowed only once")));
    }
    let all = [ALL_ACTIONS.to_owned()];
    for action in if standing.is_for_all { &all[..] } else { &request.standing_actions } {
        let approval = StandingApproval { action: action.clone(), expires_at: change.now + standing.lasts };
        standing_approvals::save(&mut change.tx, &request.asker.credential.id, &approval).await?;
        let event = event("approval.standing", &request.asker.credential, action);
        change.record(person, event.with("for", format_span(standing.lasts)))?;
    }
    Ok(())
}

pub(super) async fn covers(change: &mut Change, credential_id: &str, actions: &BTreeSet<String>) -> Result<bool> {
    let standing = standing_approvals::of_credential(&mut change.tx, credential_id, change.now).await?;
    Ok(actions.iter().all(|action| standing.iter().any(|it| it.action == ALL_ACTIONS || it.action == *action)))
}

fn event(name: &'static str, credential: &Credential, action: &str) -> Event {
    Event::new(name).credential(credential).with("action", if action == ALL_ACTIONS { "(all)" } else { action })
}
