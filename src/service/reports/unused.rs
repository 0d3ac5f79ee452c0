//! What a credential may call, against what it has called.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Reports;
use crate::error::Result;
use crate::policy::decision::{self, GET_PROMPT, READ_RESOURCE};
use crate::policy::scope::Level;
use crate::policy::time::{DAY, HOUR};
use crate::service::caller::authority_of;
use crate::service::model::{ALLOWED, Actor};
use crate::service::usage::UpstreamFault;
use crate::store::activity;

const PERIOD: Duration = Duration::from_secs(30 * DAY.as_secs());

/// The keys of one rotation count as one.
pub struct Uses {
    /// Less than 30 days if usage is not kept that long.
    pub period: Duration,
    /// Reading resources and getting prompts are each one action.
    pub used: BTreeSet<String>,
    pub unused: BTreeSet<String>,
    /// It has `create`, and none of its calls could have needed that.
    pub only_read: bool,
}

impl Reports {
    pub async fn uses(&self, actor: &Actor, credential_id: &str) -> Result<Option<Uses>> {
        let credential = self.credentials.get(actor, credential_id).await?.credential;
        let view = self.cache.view().await?;
        let (Some(resource), Some(owner)) =
            (view.resources.by_id(&credential.resource_id), view.owner(&credential.user_id).await?)
        else {
            return Ok(None);
        };
        let (catalog, period) = (&resource.catalog, PERIOD.min(view.settings.audit_retention));
        let since = (self.clock.now() - period).floor(HOUR);
        let calls = activity::of_lineage(&mut self.db.reader(), &credential.lineage, since).await?;
        let meant_to_run = |outcome: &str| {
            [ALLOWED, "approval_required"].contains(&outcome) || outcome.parse::<UpstreamFault>().is_ok()
        };
        let given = authority_of(&credential, None);
        let was_asked = calls.iter().any(|(_, outcome)| outcome == "approval_required");
        let names = calls.into_iter().filter(|(_, outcome)| meant_to_run(outcome));
        let used = names.filter_map(|(name, _)| action_of(name, |name| catalog.actions.contains_key(name)));
        let used: BTreeSet<String> = used.filter(|name| given.holds_action(name)).collect();
        let reading =
            [READ_RESOURCE, GET_PROMPT].into_iter().filter(|name| !resource.is_built_in() && given.holds_action(name));
        let callable = decision::preview(&given, &owner.access(resource), catalog).into_iter().chain(reading);
        Ok(Some(Uses {
            only_read: credential.scope.level == Level::Create
                && !was_asked
                && !activity::has_created(&mut self.db.reader(), &credential.lineage, since).await?
                && used.iter().all(|name| {
                    catalog
                        .actions
                        .get(name)
                        .is_none_or(|it| it.operations().any(|case| it.needs(case).level == Level::Read))
                }),
            unused: callable.filter(|name| !used.contains(*name)).map(str::to_owned).collect(),
            period,
            used,
        }))
    }
}

/// Every client lists and pings, which needs no action.
fn action_of(counted: String, is_listed: impl Fn(&str) -> bool) -> Option<String> {
    match counted.as_str() {
        name if is_listed(name) => Some(counted),
        READ_RESOURCE | "resources/subscribe" | "resources/directory/read" | "skills/get" => Some(READ_RESOURCE.into()),
        GET_PROMPT => Some(counted),
        "" | "initialize" | "ping" => None,
        name if name.contains('/') => None,
        _ => Some(counted),
    }
}
