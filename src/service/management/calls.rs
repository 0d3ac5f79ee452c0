//! Listing and summing up the record of calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::page::{Page, Pager};
use super::{About, Management, Operation};
use crate::error::Result;
use crate::policy::scope::Level;
use crate::service::calls::CallRecord;
use crate::service::model::Actor;
use crate::service::reports::{CallQuery, Summary, SummaryRow};

/// Every record that `list_calls` would give, as one file. It is a route and no tool, since its size has no limit.
pub const EXPORT_PATH: &str = "/v1/calls/export";

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ListCalls(pub CallQuery);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct SummarizeCalls(pub CallQuery);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CallSummary {
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(flatten)]
    pub page: Page<RankedRow>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RankedRow {
    #[serde(skip)]
    rank: String,
    #[serde(flatten)]
    pub row: SummaryRow,
}

impl Operation for ListCalls {
    const ABOUT: About = About {
        name: "list_calls",
        title: "List calls",
        description: "List the record of calls, newest first: each tool call, resource read and prompt, allowed or \
                      refused, with its outcome. A member sees their own and an admin everyone's.",
        level: Level::Read,
        toolset: "audit",
        path: "/v1/calls",
        admins_only: false,
    };
    type Output = Page<CallRecord>;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let pager = Pager::new::<Self>(actor, self.0.cursor.as_deref())?;
        let filter = management.reports.call_filter(actor, &self.0).await?;
        let found = management.reports.find_calls(actor, &filter, pager.after(), pager.wanted()).await?;
        Ok(pager.ending_at(found.stop).fill(found.rows, |record| &record.id))
    }
}

impl Operation for SummarizeCalls {
    const ABOUT: About = About {
        name: "summarize_calls",
        title: "Sum up calls",
        description: "Count the calls that list_calls would give by user and action, the most frequent first, with \
                      how many ended in an error and how many were refused.",
        level: Level::Read,
        toolset: "audit",
        path: "/v1/calls/summary",
        admins_only: false,
    };
    type Output = CallSummary;

    async fn run(self, management: &Management, actor: &Actor) -> Result<Self::Output> {
        let pager = Pager::new::<Self>(actor, self.0.cursor.as_deref())?;
        let filter = management.reports.call_filter(actor, &self.0).await?;
        let (summary, rows) = management.reports.call_summary(actor, &filter).await?;
        let seen = pager.after().and_then(|rank| rank.parse().ok()).unwrap_or(0);
        let rows = rows.into_iter().zip(1..).skip(seen).map(|(row, rank)| RankedRow { rank: format!("{rank}"), row });
        Ok(CallSummary { page: pager.beside(&summary).fill(rows, |row| &row.rank), summary })
    }
}
