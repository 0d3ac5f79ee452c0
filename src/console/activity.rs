//! The record of calls: a person's own, and for admins everybody's.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::routing::get;

use super::extractors::{Admin, Person, Posted};
use super::form::{Form, Query};
use super::page::Page;
use super::paging::{List, Paged, ROWS_TO_READ};
use super::reply::{Reply, see_other};
use super::routes::Routes;
use super::words::link;
use crate::app::App;
use crate::error::{Error, Result, at};
use crate::export::{Format, RECORDS_PER_READ};
use crate::message::Message;
use crate::policy::decision::REASONS;
use crate::policy::json;
use crate::policy::text::{capitalised, secret_in};
use crate::policy::time::Window;
use crate::service::Service;
use crate::service::accounts::Session;
use crate::service::calls::{CallRecord, OUTCOMES};
use crate::service::model::{ALLOWED, CallFilter, Config, FAILED, OK, TOOL_ERROR};
use crate::service::reports::{CallQuery, Summary, SummaryRow};

const FILTERS: [&str; 10] =
    ["user", "credential", "client", "resource", "action", "uri", "outcome", "level", "since", "until"];
pub const EVERYBODYS: List = List { path: "/admin/activity", filters: &FILTERS };
const OWN: List = List { path: "/activity", filters: FILTERS.split_at(1).1 };
/// The other rows of the summary are folded away.
const SUMMARY_ROWS: usize = 5;

pub fn routes() -> Routes {
    Routes::default()
        .route(OWN.path, get(own).post(search_own))
        .route("/activity/export", get(export_own))
        .route(EVERYBODYS.path, get(everybodys))
        .route("/admin/activity/export", get(export_everybodys))
}

#[derive(Template)]
#[template(path = "activity.html")]
struct ActivityPage<'a> {
    page: &'a Page,
    form: &'a Form,
    config: &'a Config,
    place: &'a List,
    is_own: bool,
    summary: Summary,
    groups: Vec<SummaryRow>,
    list: Paged<CallRecord>,
}

impl ActivityPage<'_> {
    fn outcomes(&self) -> Vec<(String, String)> {
        let (seen, refused) = OUTCOMES.split_at(4);
        let words = seen.iter().chain(&["refused"]).chain(REASONS.iter().map(|(reason, _)| reason)).chain(refused);
        let label = |word: &str| match word {
            "refused" => t!("Refused, for any reason"),
            ALLOWED => t!("Allowed, and no result seen"),
            _ => badge_of(word).0,
        };
        let options = [("", t!("Any"))].into_iter().chain(words.map(|word| (*word, label(word))));
        options.map(|(word, label)| (word.to_owned(), self.page.locale.say(&label))).collect()
    }

    fn export_link(&self, format: &str) -> String {
        link(&format!("{}/export", self.place.path), self.place.filters_in(self.form).chain([("format", format)]))
    }

    /// This list with further conditions.
    fn narrowed(&self, more: &[(&str, &str)]) -> String {
        let more = || more.iter().copied().filter(|(name, _)| self.place.filters.contains(name));
        let kept = self.place.filters_in(self.form).filter(|(name, _)| more().all(|(other, _)| other != *name));
        link(self.place.path, kept.chain(more()))
    }

    fn group_link(&self, row: &SummaryRow) -> String {
        self.narrowed(&[("user", &row.user_id), ("resource", &row.resource), ("action", &row.action)])
    }
}

/// The label and the tone of an outcome.
pub fn badge_of(outcome: &str) -> (Message, &'static str) {
    let tone = match outcome {
        OK | ALLOWED => "good",
        TOOL_ERROR | FAILED | "approval_required" => "warn",
        _ => "bad",
    };
    (label_of(outcome), tone)
}

fn label_of(outcome: &str) -> Message {
    match outcome {
        OK => t!("OK"),
        ALLOWED => t!("Allowed"),
        TOOL_ERROR => t!("Tool error"),
        FAILED => t!("Failed"),
        "invalid_request" => t!("Invalid request"),
        "invalid_credential" => t!("Invalid credential"),
        "blocked_action" => t!("Blocked action"),
        "revoked" => t!("Revoked"),
        "expired" => t!("Expired"),
        "wrong_audience" => t!("Wrong audience"),
        "dpop_required" => t!("Dpop required"),
        "invalid_dpop_proof" => t!("Invalid dpop proof"),
        "no_access" => t!("No access"),
        "unknown_action" => t!("Unknown action"),
        "ambiguous_request" => t!("Ambiguous request"),
        "disabled_action" => t!("Disabled action"),
        "argument_not_allowed" => t!("Argument not allowed"),
        "insufficient_scope" => t!("Insufficient scope"),
        "outside_toolsets" => t!("Outside toolsets"),
        "rate_limited" => t!("Rate limited"),
        "connection_required" => t!("Connection required"),
        "over_max_price" => t!("Over max price"),
        "over_budget" => t!("Over budget"),
        "approval_required" => t!("Approval required"),
        "approval_denied" => t!("Approval denied"),
        _ => capitalised(&outcome.replace('_', " ")).into(),
    }
}

pub fn arguments_of(record: &CallRecord) -> Option<String> {
    record.arguments.as_ref().map(|arguments| json::readable(arguments.get()))
}

async fn own(State(app): State<App>, Person { session, page }: Person, Query(form): Query) -> Reply {
    show(&app.service, &session, &page, form, &OWN).await
}

async fn everybodys(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    show(&app.service, &admin.session, &admin.page, form, &EVERYBODYS).await
}

async fn export_own(State(app): State<App>, person: Person, Query(form): Query) -> Reply {
    export(app.service, &person.session, &person.page, &form, &OWN).await
}

async fn export_everybodys(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    export(app.service, &admin.session, &admin.page, &form, &EVERYBODYS).await
}

/// Posted and then redirected, so that a key that is pasted into a field never ends up in a URL.
async fn search_own(State(app): State<App>, Posted(person, form): Posted<Person>) -> Reply {
    let Some(secret) = form.fields().find_map(|(_, value)| secret_in(value)) else {
        return Ok(see_other(&OWN.link(&form, "")));
    };
    let found = app.service.credentials.by_secret(person.session.person(), secret).await?;
    Ok(see_other(&link(OWN.path, [("credential", found.credential.id.as_str())])))
}

async fn show(service: &Service, session: &Session, page: &Page, form: Form, place: &List) -> Reply {
    let found = async {
        let (actor, filter) = (session.person(), filter(service, session, page, &form, place).await?);
        service.reports.summary_and_calls(actor, &filter, form.optional("after"), ROWS_TO_READ).await
    };
    let (form, ((summary, groups), records)) = match found.await {
        Ok(found) => (form, found),
        Err(error) => (form.rejected(error)?, Default::default()),
    };
    let (config, list) = (service.config().await?, place.page(&form, records, |record| &record.id));
    let is_own = place.path == OWN.path;
    form.show(ActivityPage { page, form: &form, config: &config, place, is_own, summary, groups, list })
}

async fn export(service: Arc<Service>, session: &Session, page: &Page, form: &Form, place: &List) -> Reply {
    let format: Format = form.text("format").parse().map_err(at("format"))?;
    let (now, filter) = (service.now(), filter(&service, session, page, form, place).await?);
    let export = Arc::new((service, session.person().clone(), filter));
    let read = move |after: Option<String>| {
        let export = Arc::clone(&export);
        async move {
            let (service, actor, filter) = &*export;
            service.reports.calls(actor, filter, after.as_deref(), RECORDS_PER_READ).await
        }
    };
    Ok(format.download(now, read).await?)
}

async fn filter(service: &Service, session: &Session, page: &Page, form: &Form, place: &List) -> Result<CallFilter> {
    let [user, credential, client, resource, action, uri, outcome, level, since, until] =
        FILTERS.map(|name| form.optional(name).map(str::to_owned));
    let user = if place.path == OWN.path { Some(session.user.id.clone()) } else { user };
    // A query's days are those of UTC, and the page's are the reader's.
    let Window { since, until } = Window::parse_in(since.as_deref(), until.as_deref(), page.now, &page.locale.zone)
        .map_err(|(field, message)| Error::invalid(field, message))?;
    let query = CallQuery { user, credential, client, resource, action, uri, outcome, level, ..CallQuery::default() };
    Ok(CallFilter { since, until, ..service.reports.call_filter(session.person(), &query).await? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_outcome_has_a_label_that_can_be_translated() {
        for outcome in OUTCOMES.into_iter().chain(REASONS.map(|(reason, _)| reason)) {
            assert!(label_of(outcome).source().is_some(), "{outcome}");
        }
    }
}
