//! `valetkey calls`

use std::io::{ErrorKind, Write};
use std::pin::pin;

use anyhow::{Context as _, Result};
use clap::Subcommand;
use futures_util::{Stream, StreamExt};

use super::Context;
use super::manager::Manager;
use super::output::{or_dash, table};
use crate::export::{Format, RECORDS_PER_READ};
use crate::remote::text;
use crate::service::calls::CallRecord;
use crate::service::management::calls::{EXPORT_PATH, ListCalls, RankedRow, SummarizeCalls};
use crate::service::management::page::Page;
use crate::service::reports::CallQuery;

#[derive(Subcommand)]
pub enum Command {
    /// List tool calls, resource reads and prompts, allowed or refused, newest first
    List {
        #[command(flatten)]
        query: CallQuery,
        /// The most records to show
        #[arg(long, value_name = "N", default_value_t = 500)]
        limit: usize,
        /// Export all that match, as csv or jsonl
        #[arg(long, conflicts_with = "limit")]
        format: Option<Format>,
    },
    /// Count them by user and action
    Summary(CallQuery),
}

impl Command {
    pub async fn run(self, manager: &Manager<'_>) -> Result<()> {
        match self {
            Self::List { query, format: Some(format), .. } => export(manager, query, format).await,
            Self::List { query, limit, format: None } => {
                let records: Vec<CallRecord> = manager.collect(ListCalls(query), Some(limit)).await?;
                manager.show(&records, listed(&records))
            }
            Self::Summary(query) => summarize(manager, query).await,
        }
    }
}

/// A line for each, and below it one for its arguments.
pub fn listed(records: &[CallRecord]) -> String {
    let rows = records.iter().flat_map(|record| {
        let CallRecord { at, outcome, credential_id, sentence, arguments, .. } = record;
        let call = [
            at.to_string(),
            outcome.clone(),
            or_dash(record.duration().map(String::from)),
            credential_id.clone(),
            sentence.to_string(),
        ];
        let arguments = arguments.iter().map(|json| {
            let mut row: [String; 5] = Default::default();
            row[4] = format!("  {}", text::json_line(json.get()));
            row
        });
        [call.map(|cell| text::for_terminal(&cell).replace('\n', " "))].into_iter().chain(arguments)
    });
    if records.is_empty() { "None.".into() } else { table(["TIME", "OUTCOME", "TOOK", "CREDENTIAL", "WHAT"], rows) }
}

async fn summarize(manager: &Manager<'_>, query: CallQuery) -> Result<()> {
    let mut answer = manager.call(SummarizeCalls(query.clone())).await?;
    if answer.page.next_cursor.is_some() {
        answer.page = Page::whole(manager.collect(SummarizeCalls(query), None).await?);
    }
    let rows = answer.page.records.iter().map(|RankedRow { row, .. }| {
        let [calls, errors, refused] = [row.calls, row.errors, row.refused].map(|number| number.to_string());
        [text::line(&row.username), text::line(&row.resource), text::line(&row.action), calls, errors, refused]
    });
    let (all, rows) = (&answer.summary, table(["USER", "RESOURCE", "ACTION", "CALLS", "ERRORS", "REFUSED"], rows));
    let mut text = format!("Calls: {}. With an error: {}. Refused: {}.", all.calls, all.errors, all.refused);
    let further = "With --level create or --outcome refused it looks further back.";
    text.extend(all.only_since.map(|time| format!(" These are only the newest records, from {time} on. {further}")));
    text.extend((all.groups > 0).then(|| format!("\n\n{rows}")));
    let unlisted = all.groups - answer.page.records.len() as i64;
    text.extend((unlisted > 0).then(|| format!("\n\nRarer ones that are not listed: {unlisted}.")));
    manager.show(&answer, text)
}

async fn export(manager: &Manager<'_>, query: CallQuery, format: Format) -> Result<()> {
    match manager {
        Manager::Local(Context { service, operator, .. }) => {
            let filter = &service.reports.call_filter(operator, &query).await?;
            let read = |after: Option<String>| async move {
                service.reports.calls(operator, filter, after.as_deref(), RECORDS_PER_READ).await
            };
            write_out(format.file(read).await?).await
        }
        Manager::Remote(remote, _) => {
            let file = super::manager::download(remote, EXPORT_PATH, ListCalls(query), format).await?;
            write_out(file.bytes_stream()).await
        }
    }
}

async fn write_out<E>(file: impl Stream<Item = Result<impl AsRef<[u8]>, E>>) -> Result<()>
where
    anyhow::Error: From<E>,
{
    let mut file = pin!(file);
    while let Some(chunk) = file.next().await {
        let chunk = chunk.map_err(anyhow::Error::from).context("the export broke off, and is not complete")?;
        match std::io::stdout().lock().write_all(chunk.as_ref()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.context("cannot write the result")?,
        }
    }
    Ok(())
}
