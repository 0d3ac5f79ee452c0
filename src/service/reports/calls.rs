//! Reading the record of calls. The pages, commands, routes and exports all ask here.

use std::collections::HashMap;

use clap::Args;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Reports, is_credentials_id};
use crate::crypto::time_of_id;
use crate::error::{Error, Result, at};
use crate::policy::decision::REASONS;
use crate::policy::scope::Level;
use crate::policy::text::{excerpt, secret_in};
use crate::policy::time::{Time, Window};
use crate::service::calls::{CallRecord, OUTCOMES, masked_uri};
use crate::service::model::{Actor, CallFilter, Class, INVALID_REQUEST};
use crate::store::calls::{self, search};
use crate::store::search::{Deadline, Found};

/// A summary is of the newest records, so that its time does not grow with the database.
const SUMMARIZED: i64 = 10_000;
const MAX_GROUPS: i64 = 200;

#[derive(Args, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CallQuery {
    /// Only this user's, by name or id. They may have been deleted
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
    /// Only those at this resource
    #[arg(long, value_name = "NAME")]
    pub resource: Option<String>,
    /// Only those of the key or grant with this id, or of all with this name
    #[arg(long, value_name = "ID")]
    pub credential: Option<String>,
    /// Only those of the OAuth client with this id, or of all with this name
    #[arg(long, value_name = "NAME")]
    pub client: Option<String>,
    /// Only those of this tool, or of a method such as resources/read or prompts/get
    #[arg(long, value_name = "NAME")]
    pub action: Option<String>,
    /// Only reads of this MCP resource
    #[arg(long)]
    pub uri: Option<String>,
    /// ok, tool_error, failed, allowed (no result was seen), refused, or a reason such as blocked_action
    #[arg(long, value_name = "WORD")]
    pub outcome: Option<String>,
    /// Only allowed calls that needed this level: read or create
    #[arg(long)]
    pub level: Option<String>,
    /// From a date, a time in UTC, yesterday, or a span before now (2h, 7d)
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Up to a time, or to the end of a day
    #[arg(long, value_name = "WHEN")]
    pub until: Option<String>,
    /// The next_cursor of the answer before
    #[arg(skip)]
    pub cursor: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    pub calls: i64,
    /// Allowed, and ended as tool_error or failed.
    pub errors: i64,
    pub refused: i64,
    /// How many users and actions there are, of which the 200 most frequent are listed.
    pub groups: i64,
    /// Present if there are too many records to sum up. The summary is then of the newest, which begin here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only_since: Option<Time>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SummaryRow {
    pub username: String,
    pub user_id: String,
    pub resource: String,
    pub action: String,
    pub calls: i64,
    pub errors: i64,
    pub refused: i64,
}

impl Reports {
    /// It also writes what this node holds in memory, so that the filter finds that too.
    pub async fn call_filter(&self, actor: &Actor, query: &CallQuery) -> Result<CallFilter> {
        let given = |name: &'static str, value: &Option<String>| match value.as_deref().map(str::trim) {
            Some(text) if secret_in(text).is_some() => {
                Err(Error::invalid(name, t!("that is a key or token itself, and not an id or a name")))
            }
            text => Ok(text.filter(|text| !text.is_empty()).map(str::to_owned)),
        };
        let (since, until) = (given("since", &query.since)?, given("until", &query.until)?);
        let Window { since, until } = Window::parse(since.as_deref(), until.as_deref(), self.clock.now())
            .map_err(|(field, message)| Error::invalid(field, message))?;
        let mut filter = CallFilter { since, until, action: given("action", &query.action)?, ..CallFilter::default() };
        filter.uri = given("uri", &query.uri)?.as_deref().map(masked_uri);
        (filter.outcome, filter.class) =
            outcome_and_class(given("outcome", &query.outcome)?, given("level", &query.level)?)?;
        match given("credential", &query.credential)? {
            Some(id) if is_credentials_id(&id.to_lowercase()) => filter.credential_id = Some(id.to_lowercase()),
            name => filter.credential_name = name,
        }
        match given("client", &query.client)? {
            Some(id) if time_of_id(&id).is_some() || id.contains("://") => filter.client_id = Some(id),
            name => filter.client_name = name,
        }
        self.write_pending_calls().await;
        self.check_names(actor, &filter).await?;
        if let Some(user) = given("user", &query.user)? {
            let (found, named) =
                (self.audited_user(actor, &user).await, |name| CallFilter { username: name, ..CallFilter::default() });
            (filter.username, filter.user_id) = self.name_and_id(actor, &user, found, named).await?;
        }
        if let Some(resource) = given("resource", &query.resource)? {
            let found = self.audited_resource(actor, &resource).await;
            let named = |name| CallFilter { resource: name, ..CallFilter::default() };
            (filter.resource, filter.resource_id) = self.name_and_id(actor, &resource, found, named).await?;
        }
        Ok(filter)
    }

    /// Newest first, beginning after the id `after`. A member sees only their own.
    pub async fn calls(
        &self,
        actor: &Actor,
        filter: &CallFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Vec<CallRecord>> {
        Ok(self.calls_by(Deadline::NONE, actor, filter, after, limit).await?.rows)
    }

    /// As [`Self::calls`], for somebody who waits.
    pub async fn find_calls(
        &self,
        actor: &Actor,
        filter: &CallFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Found<CallRecord>> {
        self.calls_by(Deadline::soon(), actor, filter, after, limit).await
    }

    /// The two share the time that one would have.
    pub async fn summary_and_calls(
        &self,
        actor: &Actor,
        filter: &CallFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<((Summary, Vec<SummaryRow>), Found<CallRecord>)> {
        let deadline = Deadline::soon();
        let summary = self.call_summary(actor, filter).await?;
        Ok((summary, self.calls_by(deadline, actor, filter, after, limit).await?))
    }

    async fn calls_by(
        &self,
        deadline: Deadline,
        actor: &Actor,
        filter: &CallFilter,
        after: Option<&str>,
        limit: i64,
    ) -> Result<Found<CallRecord>> {
        if after.is_some_and(|id| time_of_id(id).is_none()) {
            return Err(Error::invalid("cursor", t!("that is no place in this list; begin again")));
        }
        let mut conn = self.db.reader();
        let Found { rows, stop } =
            search::find(&mut conn, &within_reach(actor, filter)?, after, limit, deadline).await?;
        // Others' arguments are not for an assistant, and an admin's key is often in the hands of one.
        let may_have_arguments = rows.iter().filter(|row| row.class != Class::Read && !actor.is_bearer());
        let ids: Vec<_> = may_have_arguments.map(|row| row.id.as_str()).collect();
        let sealed: HashMap<_, _> = calls::sealed_arguments(&mut conn, &ids).await?.into_iter().collect();
        let record = |row: calls::CallRow| {
            let arguments = sealed.get(&row.id).map(|sealed| self.open_arguments(&row.id, sealed)).transpose()?;
            Ok(CallRecord { arguments, ..row.into() })
        };
        Ok(Found { rows: rows.into_iter().map(record).collect::<Result<_>>()?, stop })
    }

    /// By user and action, the most frequent first.
    pub async fn call_summary(&self, actor: &Actor, filter: &CallFilter) -> Result<(Summary, Vec<SummaryRow>)> {
        let (groups, only_since) =
            search::summarize(&mut self.db.reader(), &within_reach(actor, filter)?, SUMMARIZED, MAX_GROUPS).await?;
        let summary = groups.first().map(|any| Summary {
            calls: any.all_calls,
            errors: any.all_errors,
            refused: any.all_refused,
            groups: any.all_groups,
            only_since,
        });
        let row = |search::Group { username, user_id, resource, action, calls, errors, refused, .. }| SummaryRow {
            username,
            user_id,
            resource,
            action,
            calls,
            errors,
            refused,
        };
        Ok((summary.unwrap_or(Summary { only_since, ..Summary::default() }), groups.into_iter().map(row).collect()))
    }

    /// On a full disk, what is there can still be read.
    pub(super) async fn write_pending_calls(&self) {
        if let Err(error) = self.calls.flush().await {
            tracing::warn!(%error, "the latest records of calls are not written yet");
        }
    }

    /// A slip in a name must not look like an assistant that did nothing.
    async fn check_names(&self, actor: &Actor, filter: &CallFilter) -> Result<()> {
        let (credential_name, client_name) = (filter.credential_name.clone(), filter.client_name.clone());
        if let Some(name) = &filter.credential_name
            && self.calls(actor, &CallFilter { credential_name, ..CallFilter::default() }, None, 1).await?.is_empty()
        {
            self.audited_credentials(actor, name).await?;
        }
        if let Some(name) = &filter.client_name
            && self.calls(actor, &CallFilter { client_name, ..CallFilter::default() }, None, 1).await?.is_empty()
        {
            return Err(Error::NotFound(t!(
                "no client with the name {name:?} has a call on record",
                name = excerpt(name, 100)
            )));
        }
        Ok(())
    }

    /// A name stands for all who have ever had it, and an id for one of them.
    async fn name_and_id(
        &self,
        actor: &Actor,
        reference: &str,
        found: Result<String>,
        named: impl Fn(Option<String>) -> CallFilter,
    ) -> Result<(Option<String>, Option<String>)> {
        match found {
            Ok(id) => {
                let name = self.audit.name_of(&id).await?.unwrap_or_default();
                Ok((Some(name), Some(id).filter(|id| id.eq_ignore_ascii_case(reference))))
            }
            // The records may be all that is left of it.
            Err(Error::NotFound(message)) => {
                match self.calls(actor, &named(Some(reference.into())), None, 1).await?[..] {
                    [] => Err(Error::NotFound(message)),
                    _ => Ok((Some(reference.to_owned()), None)),
                }
            }
            Err(error) => Err(error),
        }
    }

    fn open_arguments(&self, id: &str, sealed: &[u8]) -> Result<Box<RawValue>> {
        let json = self.master_key.open(&calls::arguments_place(id), sealed)?;
        serde_json::from_slice(&json).map_err(|error| Error::Unavailable(error.into()))
    }
}

/// Somebody who is given a deleted user's name does not get that user's records.
fn within_reach(actor: &Actor, filter: &CallFilter) -> Result<CallFilter> {
    let mut filter = filter.clone();
    if let Some((own, user)) = actor.limited_to()?.zip(actor.user()) {
        filter.username.get_or_insert_with(|| user.name.clone());
        filter.user_id = Some(own.to_owned());
    }
    Ok(filter)
}

fn outcome_and_class(outcome: Option<String>, level: Option<String>) -> Result<(Option<String>, Option<Class>)> {
    let level = level.map(|level| level.parse::<Level>()).transpose().map_err(at("level"))?;
    let class = level.map(Class::from);
    let known = || OUTCOMES.into_iter().chain(REASONS.map(|(reason, _)| reason));
    let is_refusal =
        |word: &str| ["refused", INVALID_REQUEST].contains(&word) || REASONS.iter().any(|(reason, _)| *reason == word);
    match outcome.map(|word| word.to_lowercase().replace([' ', '-'], "_")) {
        Some(word) if is_refusal(&word) && class.is_some() => {
            Err(Error::invalid("level", t!("a refused call has no level; leave out one of the two")))
        }
        Some(word) if is_refusal(&word) => Ok((Some(word).filter(|word| word != "refused"), Some(Class::Refused))),
        Some(word) if !known().any(|known| known == word) => {
            let words = known().collect::<Vec<_>>().join(", ");
            Err(Error::invalid(
                "outcome",
                t!("{word:?} is not one of: refused, {words}", word = excerpt(&word, 50), words),
            ))
        }
        outcome => Ok((outcome, class)),
    }
}
