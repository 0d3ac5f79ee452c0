//! What the commands for keys and for grants share.

use anyhow::Result;
use clap::Args;

use super::Context;
use super::input::{self, OrNone};
use super::manager::{Manager, facts};
use super::output::or_dash;
use crate::policy::limits::{Limits, Period};
use crate::service::credentials::{RelatedKey, what_still_works};
use crate::service::management::credentials::{
    CredentialRecord, CredentialSummary, ListCredentials, RevokeCredential, ShowCredential, only_secret, public_id,
};
use crate::service::model::CredentialKind;

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    filter: ListCredentials,
    /// Only the newest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Limits", allow_negative_numbers = true)]
pub struct LimitFlags {
    /// Calls a minute, or none
    #[arg(long, value_name = "N")]
    rate: Option<OrNone<u32>>,
    /// The most that it may spend in a period, or none
    #[arg(long, value_name = "N")]
    budget: Option<OrNone<i64>>,
    /// When the budget starts afresh: total (never), daily or monthly, in UTC
    #[arg(long, value_name = "PERIOD")]
    budget_period: Option<Period>,
    /// The most that one call may cost, or none
    #[arg(long, value_name = "N")]
    max_price: Option<OrNone<i64>>,
    /// Calls up to this price need no approval. It needs a budget
    #[arg(long, value_name = "N")]
    auto_approve: Option<i64>,
    /// Only calls in which this argument has this value, or none. Repeat it for more values or arguments
    #[arg(long, value_name = "NAME=VALUE")]
    only: Vec<String>,
}

impl List {
    pub async fn run(self, manager: &Manager<'_>, kind: CredentialKind) -> Result<()> {
        let filter = ListCredentials { kind: Some(kind), ..self.filter };
        let records: Vec<CredentialRecord> = manager.collect(filter, self.limit).await?;
        let header = ["ID", "NAME", "USER", "RESOURCE", "SCOPE", "STATE", "EXPIRES", "LAST USED"];
        manager.show_list(&records, header, |record| {
            let CredentialSummary { id, name, user, resource, state, .. } = &record.summary;
            let (expires, used) = (or_dash(record.expires_at), or_dash(record.last_used_at));
            let scope = record.effective_scope.as_ref().unwrap_or(&record.scope);
            [id, name, user, resource, scope, state.as_str(), &expires, &used].map(String::from)
        })
    }
}

impl LimitFlags {
    /// A flag that is left out keeps its value.
    fn edit(&self) -> Result<impl FnOnce(&mut Limits)> {
        let only = input::only(&self.only)?;
        Ok(move |limits: &mut Limits| {
            limits.rate = self.rate.map_or(limits.rate, |rate| rate.0);
            limits.max_price = self.max_price.map_or(limits.max_price, |price| price.0);
            limits.budget = self.budget.map_or(limits.budget, |budget| budget.0);
            limits.budget_period = self.budget_period.unwrap_or(limits.budget_period);
            limits.auto_approve = self.auto_approve.unwrap_or(limits.auto_approve);
            limits.only = only.unwrap_or_else(|| limits.only.clone());
        })
    }

    pub fn for_new_key(&self) -> Result<Limits> {
        let mut limits = Limits::default();
        self.edit()?(&mut limits);
        anyhow::ensure!(self.budget_period.is_none() || limits.budget.is_some(), "--budget-period needs a --budget");
        Ok(limits)
    }
}

pub async fn show(manager: &Manager<'_>, which: ShowCredential) -> Result<()> {
    // Before it could travel in a URL, which proxies log.
    public_id(&which.id)?;
    let details = manager.call(which).await?;
    let CredentialRecord { summary, limits, .. } = &details.record;
    let left = details.budget_remaining.map(|left| format!(", {left} left")).unwrap_or_default();
    let why = summary.state.explanation().map(|why| format!(". {why}")).unwrap_or_default();
    let failed =
        Some(details.calls_failed).filter(|calls| *calls > 0).map(|calls| format!(", {calls} failed at the upstream"));
    let related = |key: &RelatedKey| format!("{} ({}, {})", key.id, key.relation(), key.state.as_str());
    let rotation: Vec<_> = details.rotation.iter().map(related).collect();
    let text = facts([
        ("Id", Some(summary.id.clone())),
        ("Name", Some(summary.name.clone())),
        ("User", Some(summary.user.clone())),
        ("Resource", Some(summary.resource.clone())),
        ("Client", details.record.client_id.clone()),
        ("State", Some(format!("{}{why}", summary.state.as_str()))),
        ("Scope", Some(details.record.scope.clone())),
        ("Toolsets", Some(details.record.toolsets.as_ref().map_or("all".into(), |names| names.join(", ")))),
        ("Only where", (!limits.only.is_empty()).then(|| limits.only.to_string())),
        ("Narrowed to", limits.actions.as_ref().map(|names| Vec::from_iter(names.iter().cloned()).join(", "))),
        ("For now only", narrowing(&details.record)),
        ("Rotation", Some(rotation.join(", ")).filter(|keys| !keys.is_empty())),
        ("Created", Some(details.record.created_at.to_string())),
        ("Expires", details.record.expires_at.map(|time| time.to_string())),
        ("Revoked", summary.revoked_at.map(|time| time.to_string())),
        ("Deleted", details.deleted_at.map(|time| time.to_string())),
        ("Last used", Some(details.record.last_used_at.map_or("never".into(), |time| time.to_string()))),
        (
            "Calls",
            Some(format!(
                "{} allowed, {} refused{}",
                details.calls_allowed,
                details.calls_refused,
                failed.unwrap_or_default()
            )),
        ),
        ("Rate", limits.rate.map(|rate| format!("{rate} calls a minute"))),
        ("Spent", Some(details.spent.to_string())),
        ("Budget", limits.budget.map(|budget| format!("{budget} {}{left}", limits.budget_period))),
        ("Most for one call", limits.max_price.map(|price| price.to_string())),
        ("Approved in advance", (limits.auto_approve > 0).then(|| format!("up to {}", limits.auto_approve))),
    ]);
    manager.show(details, text)
}

/// What a credential may do while its owner may do less than it was given.
pub fn narrowing(record: &CredentialRecord) -> Option<String> {
    let toolsets = record.effective_toolsets.as_ref().map(|names| match names.as_slice() {
        [] => " in no toolset".to_owned(),
        names => format!(" in the toolsets {}", names.join(", ")),
    });
    let (scope, owner) = (record.effective_scope.as_ref()?, &record.summary.user);
    Some(format!("{scope}{}, because an admin has limited the access of {owner}", toolsets.unwrap_or_default()))
}

/// Without an id, it asks for the secret, which it calls `prompt`. Nothing else in that input is sent on.
pub async fn revoke(manager: &Manager<'_>, id: Option<String>, prompt: &str) -> Result<()> {
    let secret = match id {
        Some(_) => None,
        None => Some(only_secret(&input::secret_text(prompt)?)?.to_owned()),
    };
    let revoked = manager.call(RevokeCredential { id, secret }).await?;
    let CredentialSummary { id, name, user, resource, .. } = &revoked.summary;
    let others = what_still_works(&revoked.rotation);
    manager.show(&revoked, format_args!("Revoked {id} ({name}, of {user} at {resource}).{others}"))
}

pub async fn limit(Context { service, operator, out }: &Context, id: &str, flags: &LimitFlags) -> Result<()> {
    let listed = service.credentials.edit_limits(operator, id, flags.edit()?).await?;
    let limits = &listed.credential.limits;
    let text = format!(
        "Calls a minute: {}\nMost for one call: {}\nBudget ({}): {}\nApproved in advance up to: {}\nOnly where: {}",
        or_dash(limits.rate),
        or_dash(limits.max_price),
        limits.budget_period,
        or_dash(limits.budget),
        limits.auto_approve,
        or_dash(Some(&limits.only).filter(|only| !only.is_empty()))
    );
    out.result(CredentialRecord::of(&listed, service.now()), text)
}
