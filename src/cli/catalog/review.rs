//! `valetkey catalog review`

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde::Serialize;

use super::{class, with_confirmation};
use crate::cli::Context;
use crate::cli::manager::Manager;
use crate::cli::output::{note, or_dash, table};
use crate::crypto::secret::Fingerprint;
use crate::policy::catalog::Catalog;
use crate::policy::scope::Level;
use crate::service::management::resources::ActionRecord;
use crate::service::resources::{Confirmed, ReviewItem, ReviewState};

#[derive(Args)]
pub struct Review {
    /// The resource's name or URI
    resource: String,
    /// Only these, and in full. The server's own instructions are "(instructions)"
    #[arg(value_name = "TOOL")]
    tools: Vec<String>,
    /// Accept the definitions, and take the suggestions
    #[arg(long)]
    accept: bool,
    /// Accept nothing unless it is still what the review that printed this code showed
    #[arg(long, value_name = "CODE", requires = "accept")]
    seen: Option<String>,
    /// Do not ask before emptying or refilling a toolset that somebody holds
    #[arg(long, short, requires = "accept")]
    yes: bool,
}

#[derive(Serialize)]
struct Record<'a> {
    name: &'a str,
    state: &'static str,
    suggested_level: Option<Level>,
    suggested_read_without: &'a [String],
    suggested_approval: bool,
    suggested_toolset: Option<&'a str>,
    suggested_blocked: Option<&'static str>,
    reason: Option<&'a str>,
    difference: Vec<String>,
}

impl Review {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let resource = service.config().await?.resources.find(&self.resource)?.clone();
        let mut items = service.resources.review(operator, &resource).await?;
        if let Some(name) = self.tools.iter().find(|name| !items.iter().any(|item| item.name() == name.trim())) {
            bail!("{name:?} does not await review at {}", resource.name);
        }
        items.retain(|item| self.tools.is_empty() || self.tools.iter().any(|name| item.name() == name.trim()));
        let ids: Vec<&str> = items.iter().map(|item| item.id.as_str()).collect();
        let code = hex::encode(&Fingerprint::of(ids.join(" ")).0[..12]);
        ensure!(
            self.seen.as_ref().is_none_or(|seen| seen.trim().eq_ignore_ascii_case(&code)),
            "nothing was accepted, because this is not what that review showed; look again without --accept"
        );

        let ending = if items.is_empty() {
            format!("Nothing awaits review at {}.", resource.name)
        } else if self.accept {
            let chosen: BTreeMap<_, _> = items.iter().map(|item| (item.id.clone(), None)).collect();
            let accept = async |confirmed: Confirmed<'_>| {
                service.resources.accept(operator, &resource.id, confirmed, &chosen).await
            };
            let changes = with_confirmation(self.yes, accept).await?;
            let changes = if changes.is_empty() { String::new() } else { format!(" {}", super::in_words(&changes)) };
            format!("Accepted: {}.{changes}", items.len())
        } else {
            let again = if self.tools.is_empty() { "" } else { " and the same tools" };
            format!(
                "A suggestion has no effect until it is accepted. To accept exactly this{again}:\n  \
                 valetkey catalog review {} --accept --seen {code}",
                resource.name
            )
        };
        if out.json {
            note(&ending);
        }
        let records: Vec<Record<'_>> = items.iter().map(record).collect();
        Manager::Local(context).show(&records, self.for_people(&resource.catalog, &items) + &ending)
    }

    fn for_people(&self, catalog: &Catalog, items: &[ReviewItem]) -> String {
        if items.is_empty() {
            return String::new();
        }
        let row = |item: &ReviewItem| {
            let suggested = item.suggested.as_ref().filter(|_| item.state != ReviewState::Removed);
            [
                item.name().into(),
                item.state.as_str().into(),
                or_dash(catalog.actions.get(item.name()).map(|it| class(&ActionRecord::of(catalog, item.name(), it)))),
                or_dash(suggested),
                or_dash(suggested.and_then(|it| it.toolset.as_ref())),
                or_dash(suggested.map(|it| &it.reason)),
            ]
        };
        let (what, why) = if catalog.has_routes() { ("ACTION", "ROUTE") } else { ("TOOL", "WHY") };
        let mut text = table([what, "STATE", "SO FAR", "SUGGESTED", "TOOLSET", why], items.iter().map(row)) + "\n\n";
        for item in items.iter().filter(|item| item.awaits_reading() || !self.tools.is_empty()) {
            let lines: String = item.difference().iter().map(|line| format!("  {line}\n")).collect();
            text.extend((!lines.is_empty()).then(|| format!("{} ({}):\n{lines}\n", item.name(), item.state.as_str())));
        }
        text
    }
}

fn record(item: &ReviewItem) -> Record<'_> {
    let suggested = item.suggested.as_ref();
    Record {
        name: item.name(),
        state: item.state.as_str(),
        suggested_level: suggested.map(|it| it.level),
        suggested_read_without: suggested.map_or(&[], |it| &it.read_without),
        suggested_approval: suggested.is_some_and(|it| it.approval),
        suggested_toolset: suggested.and_then(|it| it.toolset.as_deref()),
        suggested_blocked: suggested.and_then(|it| it.blocked).map(|entry| entry.id()),
        reason: suggested.map(|it| it.reason.as_str()),
        difference: item.difference().iter().map(ToString::to_string).collect(),
    }
}
