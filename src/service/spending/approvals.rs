//! A person's yes to one call. Reading and answering take an [`InPerson`]: no key or token can approve.

use std::time::Duration;

use serde_json::value::RawValue;

use super::denied::Denied;
use super::standing::{self, Standing};
use super::{PaidCall, Spending, approved_in_advance, within_limits};
use crate::crypto::new_id;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::offload;
use crate::policy::catalog::{Action, Routed};
use crate::policy::decision::Denial;
use crate::policy::json;
use crate::policy::request::HttpRequest;
use crate::policy::time::{HOUR, Time};
use crate::service::accounts::passkey_above;
use crate::service::caller::{Call, Caller};
use crate::service::change::Change;
use crate::service::groups::approvers_name;
use crate::service::model::{
    Actor, Credential, CredentialFilter, CredentialState, Deed, Event, InPerson, Listed, Notice, NoticeType,
};
pub use crate::store::approvals::ApprovalState;
use crate::store::approvals::{self, ApprovalRow};
use crate::store::{Conn, Json, charges, groups, resources};
use crate::wire::{Approval, Cost, Quote};

pub const APPROVAL_LIFETIME: Duration = Duration::from_secs(10 * 60);
/// For each credential.
pub const MAX_PENDING: usize = 20;
/// An assistant in a loop asks for ever new ones. With this many unanswered, nobody is told of the next.
const MAX_ANNOUNCED: usize = 3;
const MAX_LISTED: i64 = 200;
const POLL_PAUSE: Duration = Duration::from_millis(200);

/// An approval as its page shows it.
pub struct ApprovalRequest {
    pub id: String,
    pub state: ApprovalState,
    /// The key or grant that asks, with the names of its owner and resource.
    pub asker: Listed,
    pub action: String,
    /// Indented JSON with nothing invisible in it. `None` in a list, and once the approval has ended.
    pub arguments: Option<String>,
    /// `None` if the call costs nothing. Its budget is today's, and absent once the call can no longer be made.
    pub quote: Option<Quote>,
    pub expires_at: Time,
    /// Why the call would be refused now, even with a yes.
    pub obstacle: Option<Denial>,
    /// The actions for which the person can give a standing approval with this one.
    pub standing_actions: Vec<String>,
    /// The catalog's limits on its arguments, in words.
    pub rules: Vec<Message>,
    /// The call was made, and never reached the resource.
    pub was_undone: bool,
    /// What stands of the charge of the call that used it.
    pub charged: Option<i64>,
    /// The name of the group that approves at its resource, if one does.
    pub approvers: Option<String>,
    /// False for its owner there, who can only deny it.
    pub may_allow: bool,
}

impl ApprovalRequest {
    /// What a passkey confirms.
    pub fn deed(&self) -> Deed {
        Deed::Approve { id: self.id.clone(), total: self.quote.as_ref().map_or(0, |quote| quote.total) }
    }

    pub fn is_above(&self, amount: Option<u64>) -> bool {
        self.quote.as_ref().zip(amount).is_some_and(|(quote, amount)| quote.total.unsigned_abs() > amount)
    }
}

/// With what using it has dropped from its row.
pub(super) struct UsedApproval {
    pub id: String,
    request: [u8; 32],
    sealed_arguments: Option<Vec<u8>>,
}

impl Spending {
    /// The calls that wait for this person, or that they have approved and can still take back: their own, those
    /// that their groups approve and, for an admin, those of service accounts.
    pub async fn open_approvals(&self, person: &InPerson) -> Result<Vec<ApprovalRequest>> {
        let user_id = person.user().map_or("", |user| &user.id);
        let rows = approvals::open_for(&mut self.db.reader(), user_id, person.is_admin(), self.clock.now(), MAX_LISTED)
            .await?;
        let ids = Some(rows.iter().map(|row| row.credential_id.clone()).collect());
        let filter = CredentialFilter { ids, ..CredentialFilter::default() };
        let askers = self.credentials.list(&Actor::system(), filter, None, MAX_LISTED).await?;
        let mut open = Vec::new();
        for row in rows {
            if let Some(asker) = askers.iter().find(|asker| asker.credential.id == row.credential_id) {
                open.push(self.describe_for(person, row, asker.clone()).await?);
            }
        }
        Ok(open)
    }

    /// To anyone but its owner and those who must answer it, an approval does not exist.
    pub async fn approval(&self, person: &InPerson, id: &str) -> Result<ApprovalRequest> {
        let row = approvals::by_id(&mut self.db.reader(), id.trim()).await?.ok_or_else(not_yours)?;
        self.describe(person, row).await
    }

    /// Giving the same answer twice is no error, and a yes can be taken back until it has been used.
    pub async fn decide_approval(&self, person: &InPerson, id: &str, allow: bool) -> Result<ApprovalRequest> {
        self.answer(person, id, allow, None).await
    }

    /// Allows the call, and others like it for a while.
    pub async fn approve_standing(&self, person: &InPerson, id: &str, standing: Standing) -> Result<ApprovalRequest> {
        self.answer(person, id, true, Some(standing)).await
    }

    async fn answer(
        &self,
        person: &InPerson,
        id: &str,
        allow: bool,
        standing: Option<Standing>,
    ) -> Result<ApprovalRequest> {
        let request = self.approval(person, id).await?;
        // Exclusive, so that it comes wholly before or after a change of the approvers.
        let mut change = self.db.exclusive_change().await?;
        if let (Some(group), false) = who_decides(&mut change.tx, person, &request.asker.credential).await?
            && allow
        {
            return Err(Error::Forbidden(t!(
                "another person, from the group {group}, has to approve this call",
                group
            )));
        }
        let decided = match (request.state, allow) {
            (ApprovalState::Ended, _) => false,
            (_, true) => approvals::approve(&mut change.tx, &request.id, change.now).await?,
            (_, false) => approvals::deny(&mut change.tx, &request.id, change.now).await?,
        };
        if decided {
            let passkey_id = person.confirmation_of(&request.deed()).map(|confirmation| &confirmation.passkey_id);
            if allow && passkey_id.is_none() && request.is_above(passkey_above(&mut change.tx).await?) {
                return Err(Error::Forbidden(t!("a call of this price can be allowed only with a passkey")));
            }
            if let Some(standing) = standing {
                standing::grant(&mut change, person, &request, standing).await?;
            }
            let event = Event::new(if allow { "approval.allowed" } else { "approval.denied" });
            let event =
                event.credential(&request.asker.credential).with("id", &request.id).with("action", &request.action);
            let event = event.with("total", request.quote.map(|quote| quote.total));
            change.record(person, event.with("passkey_id", passkey_id))?;
        }
        change.commit().await?;

        let request = self.approval(person, id).await?;
        let obstacle = match (request.state, allow) {
            _ if decided => return Ok(request),
            (ApprovalState::Approved | ApprovalState::Used, true) | (ApprovalState::Denied, false) => {
                return Ok(request);
            }
            (ApprovalState::Used, false) => t!("this call was approved and has been made"),
            (ApprovalState::Denied, true) => t!("this call was denied"),
            _ => t!("this request has ended; the application must ask again"),
        };
        Err(Error::Conflict(obstacle))
    }

    /// Waits until an approval is no longer pending, and says whether that happened in time. The call must
    /// then be decided again, with a fresh view.
    pub async fn await_decision(&self, approval_id: &str, timeout: Duration) -> Result<bool> {
        let decided = async {
            while approvals::is_pending(&mut self.db.reader(), approval_id, self.clock.now()).await? {
                tokio::time::sleep(POLL_PAUSE).await;
            }
            Ok(true)
        };
        tokio::time::timeout(timeout, decided).await.unwrap_or(Ok(false))
    }

    /// Uses this call's approval up if the change commits, or opens one. `None` if a standing approval covers it.
    /// The caller holds the lock of the lineage.
    pub(super) async fn use_approval(
        &self,
        change: &mut Change,
        caller: &Caller,
        paid: &PaidCall<'_>,
        quote: Option<&Quote>,
        issuer: &str,
    ) -> Result<Result<Option<UsedApproval>, Denied>> {
        let withheld = |denial: Denial| Ok(Err(denial.into()));
        let waiting = |id: String, expires_at: Time| {
            let approval = Approval { url: format!("{issuer}/approvals/{id}"), id, expires_at: expires_at.to_string() };
            Ok(Err(Denied { approval: Some(Box::new(approval)), ..Denial::ApprovalRequired.into() }))
        };
        let (credential, now) = (caller.credential(), change.now);
        let existing = approvals::of_request(&mut change.tx, &credential.id, &paid.request, now).await?;
        // An answer to this very call comes first.
        if let Some(actions) = paid.permit.standing_approvals()
            && existing.as_ref().is_none_or(|existing| existing.state == ApprovalState::Pending)
            && standing::covers(change, &credential.id, actions).await?
        {
            if let Some(pending) = existing {
                approvals::end_pending(&mut change.tx, &pending.id).await?;
            }
            return Ok(Ok(None));
        }
        if let Some(existing) = existing {
            return match existing.state {
                ApprovalState::Approved => match consume(change, existing.id, paid).await? {
                    Some(used) => Ok(Ok(Some(used))),
                    None => withheld(Denial::ApprovalDenied),
                },
                ApprovalState::Pending if paid.call.dry_run => withheld(Denial::ApprovalRequired),
                ApprovalState::Pending => waiting(existing.id, existing.expires_at),
                _ => withheld(Denial::ApprovalDenied),
            };
        }
        if paid.call.dry_run {
            return withheld(Denial::ApprovalRequired);
        }
        let arguments = paid.arguments.as_ref().ok_or_else(|| {
            Error::invalid("arguments", "this call needs approval, so arguments is required; send {} if there are none")
        })?;
        let pending = approvals::pending_expiries(&mut change.tx, &credential.id, now).await?;
        if let Some(soonest) = pending.first().filter(|_| pending.len() >= MAX_PENDING) {
            return withheld(Denial::TooManyApprovals {
                limit: MAX_PENDING,
                retry_after: soonest.since(now).as_secs() + 1,
            });
        }
        let id = new_id("apr", now)?;
        let row = ApprovalRow {
            credential_id: credential.id.clone(),
            action: paid.call.action.to_owned(),
            sealed_arguments: Some(self.master_key.seal(&id, arguments.as_bytes())?),
            quote: quote.cloned().map(Json),
            follows_catalog: paid.call.cost.is_none(),
            state: ApprovalState::Pending,
            expires_at: now + APPROVAL_LIFETIME,
            used_by: None,
            id,
        };
        approvals::insert(&mut change.tx, &row, &paid.request).await?;
        let event =
            Event::new("approval.requested").credential(credential).with("id", &row.id).with("action", &row.action);
        change.record(&caller.actor(), event.with("total", quote.map(|quote| quote.total)))?;
        if pending.len() < MAX_ANNOUNCED {
            let notice = Notice::new(NoticeType::ApprovalRequested, now)?.about(credential).of_action(&row.action);
            let notice = notice.with("approval_id", &row.id).with("expires_at", row.expires_at);
            change.notify(notice.with("total", quote.map(|quote| quote.total)));
        }
        waiting(row.id, row.expires_at)
    }

    /// Drops the arguments of approvals that have run out. Their rows stay a while, so that a link says so.
    pub(in crate::service) async fn end_approvals(&self) -> Result<()> {
        if approvals::any_run_out(&mut self.db.reader(), self.clock.now()).await? {
            let mut tx = self.db.begin().await?;
            approvals::end_run_out(&mut tx, self.clock.now()).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    async fn describe(&self, person: &InPerson, row: ApprovalRow) -> Result<ApprovalRequest> {
        // An approver sees no more of another's credential than this page shows.
        let asker = match self.credentials.get(&Actor::system(), &row.credential_id).await {
            Err(Error::NotFound(_)) => Err(not_yours()),
            found => found,
        }?;
        self.describe_for(person, row, asker).await
    }

    async fn describe_for(&self, person: &InPerson, row: ApprovalRow, asker: Listed) -> Result<ApprovalRequest> {
        let owner = self.users.get(&Actor::system(), &asker.credential.user_id).await?;
        let (approvers, is_approver) = who_decides(&mut self.db.reader(), person, &asker.credential).await?;
        if !person.speaks_for(&owner) && !is_approver {
            return Err(not_yours());
        }
        let now = self.clock.now();
        let open = matches!(row.state, ApprovalState::Pending | ApprovalState::Approved);
        let live = row.expires_at > now && asker.credential.state(now) == CredentialState::Active && !owner.disabled;
        let sealed = row.sealed_arguments.filter(|_| live);
        let (mut arguments, mut json) = (None, None);
        if let Some(sealed) = sealed {
            let canonical = String::from_utf8_lossy(&self.master_key.open(&row.id, &sealed)?).into_owned();
            let read = move || (Some(json::readable(&canonical)), RawValue::from_string(canonical).ok());
            (arguments, json) = offload::compute(sealed.len(), read).await?;
        }
        let mut quote = row.quote.map(|quote| Quote { budget_remaining: None, ..quote.0 });
        let (mut obstacle, mut standing_actions) = (None, Vec::new());
        if open && live {
            let call = Call { action: &row.action, arguments: json.as_deref().map(json::Text::Raw), ..Call::default() };
            match self.foresee(&asker.credential, call, row.follows_catalog, quote.as_mut()).await? {
                Ok(actions) => standing_actions = actions,
                Err(denial) => obstacle = Some(denial),
            }
        }
        let config = self.cache.config().await?;
        let listed =
            config.resources.by_id(&asker.credential.resource_id).and_then(|it| it.catalog.actions.get(&row.action));
        let rules = listed.map(Action::rule_messages).unwrap_or_default();
        let charge = match row.used_by.as_ref().filter(|_| row.state == ApprovalState::Used) {
            Some(id) => charges::by_id(&mut self.db.reader(), id, &asker.credential.resource_id).await?,
            None => None,
        };
        Ok(ApprovalRequest {
            state: if open && !live { ApprovalState::Ended } else { row.state },
            was_undone: row.used_by.is_some() && row.state != ApprovalState::Used,
            charged: charge.map(|charge| charge.amount),
            may_allow: is_approver || approvers.is_none(),
            approvers,
            id: row.id,
            action: row.action,
            expires_at: row.expires_at,
            asker,
            arguments,
            quote,
            obstacle,
            standing_actions,
            rules,
        })
    }

    /// Decides the call as it would be decided now with a yes, and puts today's budget into its quote. Returns the
    /// actions for which a standing approval would do.
    async fn foresee(
        &self,
        credential: &Credential,
        call: Call<'_>,
        follows_catalog: bool,
        quote: Option<&mut Quote>,
    ) -> Result<Result<Vec<String>, Denial>> {
        let total = quote.as_ref().map_or(0, |quote| quote.total);
        let items = quote.as_ref().map(|quote| quote.items.clone()).unwrap_or_default();
        let cost = (!follows_catalog).then_some(Cost { items, balance: None });
        let remaining = self.budget_remaining(credential).await?;
        if let Some(quote) = quote {
            quote.budget_remaining = remaining;
        }
        let view = self.cache.view().await?;
        let (Some(resource), Some(known)) =
            (view.resources.by_id(&credential.resource_id), view.credential(&credential.id).await?)
        else {
            return Ok(Err(Denial::Revoked));
        };
        let caller = match Caller::admit(&view, resource, known, None, self.clock.now()).await? {
            Ok(caller) => caller,
            Err(denial) => return Ok(Err(denial)),
        };
        let limits = &credential.limits;
        let within = |price| within_limits(price, limits.max_price, remaining.unwrap_or(price));
        let request = call.raw_arguments().ok().flatten().and_then(HttpRequest::from_arguments);
        let routed = request.map(|request| Routed::of_request(&resource.catalog, request));
        let request = routed.as_ref().filter(|routed| routed.name == call.action);
        Ok(match caller.judge(Call { request, cost: cost.as_ref(), ..call }).await? {
            // A list does not read the arguments.
            Err(Denial::ArgumentNotAllowed(_)) if call.arguments.is_none() => {
                caller.offers(call.action).and(within(total)).map(|()| Vec::new())
            }
            judged => judged.and_then(|permit| {
                let price = permit.price().unwrap_or(total);
                within(price)?;
                if price != total
                    && (permit.needs_approval() || price > approved_in_advance(resource, limits, &view.settings))
                {
                    return Err(Denial::ApprovalRequired);
                }
                Ok(permit.standing_approvals().filter(|_| total == 0).into_iter().flatten().cloned().collect())
            }),
        })
    }
}

/// The name of the group that approves a credential's calls, if one does, and whether the person may do that for it.
pub(super) async fn who_decides(
    conn: &mut Conn,
    person: &InPerson,
    credential: &Credential,
) -> Result<(Option<String>, bool)> {
    let group_id = resources::approvers_id(conn, &credential.resource_id).await?;
    let is_approver = match group_id.as_ref().zip(person.user()) {
        Some((group_id, user)) => user.id != credential.user_id && groups::has_member(conn, group_id, &user.id).await?,
        None => false,
    };
    Ok((approvers_name(conn, group_id.as_deref()).await?, is_approver))
}

/// `None` if the person has just taken their yes back.
async fn consume(change: &mut Change, id: String, paid: &PaidCall<'_>) -> Result<Option<UsedApproval>> {
    let sealed_arguments = approvals::by_id(&mut change.tx, &id).await?.and_then(|row| row.sealed_arguments);
    let is_used = approvals::consume(&mut change.tx, &id, &paid.id).await?;
    Ok(is_used.then_some(UsedApproval { id, request: paid.request, sealed_arguments }))
}

/// For a call that never ran. It gives no more time. The caller holds the lock of the credential's lineage.
pub(super) async fn restore_approval(
    change: &mut Change,
    credential: &Credential,
    used: &UsedApproval,
    call_id: &str,
) -> Result<()> {
    let UsedApproval { id, request, sealed_arguments } = used;
    if approvals::end_use(&mut change.tx, id, call_id).await?
        && approvals::restore(&mut change.tx, id, &credential.id, request, sealed_arguments.clone()).await?
    {
        change.record(&Actor::system(), Event::new("approval.restored").credential(credential).with("id", id))?;
    }
    Ok(())
}

pub(in crate::service) async fn delete_old_approvals(change: &mut Change) -> Result<()> {
    Ok(approvals::delete_expired(&mut change.tx, change.now - HOUR).await?)
}

fn not_yours() -> Error {
    Error::NotFound(t!("there is no such approval for you; it may be another person's, or long past"))
}
