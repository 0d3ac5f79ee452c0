//! One key or grant: what it may do, what it did, and rotating, limiting and revoking it.

mod least_privilege;

use std::time::Duration;

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::extractors::{Person, Posted};
use super::form::{Form, Query};
use super::keys::{in_words, show_key};
use super::page::Page;
use super::reply::{Reply, done};
use super::routes::Routes;
use super::terms::{apply_edited_limits, limits_form, read_limits};
use crate::app::App;
use crate::error::Error;
use crate::message::Message;
use crate::policy::limits::Period;
use crate::policy::redirect;
use crate::policy::time::{DAY, HOUR, MINUTE, parse_span};
use crate::service::Service;
use crate::service::audit::{Deletion, Described, OnRecord};
use crate::service::authorize::Explanation;
use crate::service::credentials::{Assessed, RelatedKey, what_still_works};
use crate::service::model::{AuditFilter, CredentialKind};
use crate::service::reports::{Activity, HOURS_CHARTED, Hour, MAX_ROWS, Uses};
use crate::service::spending::{Spent, StandingApproval};

const EVENTS_SHOWN: i64 = 20;
/// In the units of the chart's `viewBox`.
const CHART_HEIGHT: i64 = 100;

pub fn routes() -> Routes {
    Routes::default()
        .route("/credentials/{id}", get(open))
        .route("/credentials/{id}/revoke", post(revoke))
        .route("/credentials/{id}/rotate", post(rotate))
        .route("/credentials/{id}/limits", post(set_limits))
        .merge(least_privilege::routes())
}

#[derive(Template)]
#[template(path = "credential.html")]
struct CredentialPage<'a> {
    page: &'a Page,
    form: &'a Form,
    assessed: &'a Assessed,
    is_key: bool,
    is_own: bool,
    /// Whether this person may rotate it and set its limits.
    speaks_for_owner: bool,
    activity: Activity,
    spending: Option<Spent>,
    deletion: Option<Deletion>,
    related: Vec<RelatedKey>,
    /// In words, if it can be rotated.
    successors_lifetime: Option<Message>,
    events: Vec<Described>,
    arguments_kept_for: Option<Duration>,
    argument_limits: Vec<Message>,
    standing: Vec<StandingApproval>,
    /// If it can be narrowed.
    uses: Option<Uses>,
    /// The answer to "Try a call".
    explanation: Option<Explanation>,
}

impl CredentialPage<'_> {
    fn busiest_hour(&self) -> i64 {
        self.activity.hours.iter().map(|hour| hour.calls.all()).max().unwrap_or(0)
    }

    /// The heights of an hour's three bars. A single call still shows.
    fn bars(&self, hour: &Hour) -> (i64, i64, i64) {
        let busiest = self.busiest_hour().max(1);
        let height = |calls: i64| (calls * (CHART_HEIGHT - 4) / busiest).max(calls.min(1) * 2);
        (height(hour.calls.allowed), height(hour.calls.refused), height(hour.calls.failed))
    }
}

async fn open(State(app): State<App>, person: Person, Path(id): Path<String>, Query(query): Query) -> Reply {
    let form = Form::default().with("filled", query.text("filled"));
    credential_page(&app.service, &person, &id, form, None).await
}

async fn revoke(State(app): State<App>, Path(id): Path<String>, Posted(person, form): Posted<Person>) -> Reply {
    let credential = app.service.credentials.revoke(person.session.person(), &id).await?.credential;
    let own_page = format!("/credentials/{}", credential.id);
    let others = what_still_works(&app.service.credentials.related_keys(&credential).await?);
    done(
        redirect::local_path(form.text("next")).unwrap_or(&own_page),
        t!("Revoked {name}.{others}", name = credential.name, others),
    )
}

async fn rotate(State(app): State<App>, Path(id): Path<String>, Posted(person, form): Posted<Person>) -> Reply {
    let service = &app.service;
    let Assessed { listed, narrowed, .. } =
        service.credentials.assess(service.credentials.get(person.session.person(), &id).await?).await?;
    // Found first: once the key is made, nothing may keep it from being shown.
    let resource = service.config().await?.resources.find(&listed.resource_name)?.clone();
    let rotated = match parse_span(form.text("overlap")) {
        Some(overlap) => {
            form.once(service, service.credentials.rotate_key(person.session.person(), &id, overlap)).await
        }
        None => Err(Error::invalid("overlap", t!("choose how long the old key goes on working"))),
    };
    match rotated {
        Ok((key, secret)) => show_key(&person.page, &key, narrowed, &secret, &resource),
        Err(error) => credential_page(service, &person, &id, form.rejected(error)?, None).await,
    }
}

async fn set_limits(State(app): State<App>, Path(id): Path<String>, Posted(person, form): Posted<Person>) -> Reply {
    let saved = async {
        let typed = read_limits(&person.page, &form)?;
        app.service
            .credentials
            .edit_limits(person.session.person(), &id, |stored| apply_edited_limits(&form, &typed, stored))
            .await
    };
    match saved.await {
        Ok(listed) => {
            done(&format!("/credentials/{}", listed.credential.id), t!("The limits are saved, and apply now."))
        }
        Err(error) => credential_page(&app.service, &person, &id, form.rejected(error)?, None).await,
    }
}

async fn credential_page(
    service: &Service,
    person: &Person,
    id: &str,
    sent: Form,
    explanation: Option<Explanation>,
) -> Reply {
    let actor = person.session.person();
    // First, because it writes the latest calls, and with them the last use.
    let activity = service.reports.activity(actor, id).await?;
    let OnRecord { listed, deletion } = service.credentials.on_record(actor, id).await?;
    let assessed = service.credentials.assess(listed).await?;
    let (credential, exists) = (&assessed.listed.credential, deletion.is_none());
    let lifetime =
        if assessed.can_be_rotated { Some(service.credentials.successors_lifetime(credential).await?) } else { None };
    let form = sent.over(limits_form(&credential.limits));
    let is_live = exists && assessed.is_live();
    let speaks_for_owner = exists && actor.speaks_for(&service.users.get(actor, &credential.user_id).await?);
    let uses = if is_live && speaks_for_owner { service.reports.uses(actor, id).await? } else { None };
    let concerning = AuditFilter { credential_ids: vec![credential.id.clone()], ..AuditFilter::default() };
    let config = service.config().await?;
    let resource = config.resources.by_id(&credential.resource_id);
    form.show(CredentialPage {
        page: &person.page,
        form: &form,
        is_key: credential.kind == CredentialKind::Key,
        is_own: actor.is(&credential.user_id),
        speaks_for_owner,
        activity,
        spending: if exists { Some(service.spending.spent(actor, id).await?) } else { None },
        deletion,
        related: service.credentials.related_keys(credential).await?,
        successors_lifetime: lifetime.map(|lifetime| in_words(roughly(lifetime))),
        events: service.audit.described(actor, concerning, None, EVENTS_SHOWN).await?,
        arguments_kept_for: resource.and_then(|resource| config.arguments_kept_for(resource)),
        argument_limits: service.credentials.argument_limits(credential).await?,
        standing: if is_live { service.spending.standing_approvals(actor, id).await? } else { Vec::new() },
        uses: uses.filter(|uses| !uses.used.is_empty() && (uses.only_read || !uses.unused.is_empty())),
        explanation,
        assessed: &assessed,
    })
}

fn what_it_used(uses: &Uses) -> Message {
    let (span, used, all) = (in_words(uses.period), uses.used.len(), uses.used.len() + uses.unused.len());
    if uses.only_read {
        t!("In the last {span} it used {used} of the {all} things that it may do, and only read.", span, used, all)
    } else {
        t!("In the last {span} it used {used} of the {all} things that it may do.", span, used, all)
    }
}

/// A key that was made to last through some date has an odd lifetime. It is rounded down, so as to promise no more.
fn roughly(span: Duration) -> Duration {
    let unit = [DAY, HOUR, MINUTE].into_iter().find(|unit| span >= 2 * *unit).map_or(1, |unit| unit.as_secs());
    Duration::from_secs(span.as_secs() / unit * unit)
}
