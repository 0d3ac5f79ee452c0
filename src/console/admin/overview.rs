//! What is happening, and what needs an admin.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::routing::get;

use super::chart::Chart;
use crate::app::App;
use crate::console::extractors::Admin;
use crate::console::form::Query;
use crate::console::page::{Page, sentence};
use crate::console::reply::{Reply, show};
use crate::console::routes::Routes;
use crate::message::Message;

use crate::error::Result;
use crate::policy::time::DAY;
use crate::service::credentials::{Concern, EXPIRES_SOON, LIES_UNUSED};
use crate::service::model::{CredentialFilter, Listed, Resource};
use crate::service::reports::{Failure, Notice, NoticeKind, Place};

const SHOWN: usize = 5;
const COUNTED: i64 = 1_000;

pub fn routes() -> Routes {
    Routes::default().route("/admin", get(overview)).route("/admin/failures", get(all_failures))
}

#[derive(Template)]
#[template(path = "admin/overview.html")]
struct OverviewPage<'a> {
    page: &'a Page,
    resources: &'a [Arc<Resource>],
    /// Until a call has gone through, the page leads through the first steps.
    is_in_use: bool,
    chart: Chart,
    notices: Vec<Notice>,
    expiring: Keys,
    unused: Keys,
    /// Resources with how many of their tools await review.
    to_review: Vec<(&'a Resource, usize)>,
    /// The first few.
    failures: Vec<Failure>,
    failure_count: usize,
}

#[derive(Template)]
#[template(path = "admin/failures.html")]
struct FailuresPage<'a> {
    page: &'a Page,
    failures: Vec<Failure>,
}

/// The first few keys of a concern.
struct Keys {
    first: Vec<Listed>,
    count: String,
    days: u64,
}

async fn overview(State(app): State<App>, admin: Admin, Query(query): Query) -> Reply {
    let (service, actor) = (&app.service, admin.session.person());
    let config = service.config().await?;
    let counts = service.resources.review_counts(actor).await?;
    let awaiting = config.resources.iter().filter_map(|resource| Some((&**resource, *counts.get(&resource.id)?)));
    let mut failures = service.reports.connection_failures(actor).await?;
    let failure_count = failures.len();
    failures.truncate(SHOWN);
    show(OverviewPage {
        page: &admin.page,
        resources: &config.resources,
        chart: Chart::read(service, actor, None, query.text("range")).await?,
        notices: service.reports.notices(actor).await?,
        is_in_use: service.reports.any_call_went_through(actor).await?,
        expiring: keys(&app, &admin, Concern::Expiring).await?,
        unused: keys(&app, &admin, Concern::Unused).await?,
        to_review: awaiting.collect(),
        failures,
        failure_count,
    })
}

async fn all_failures(State(app): State<App>, admin: Admin) -> Reply {
    show(FailuresPage {
        page: &admin.page,
        failures: app.service.reports.connection_failures(admin.session.person()).await?,
    })
}

async fn keys(app: &App, admin: &Admin, concern: Concern) -> Result<Keys> {
    let (actor, all) = (admin.session.person(), CredentialFilter::default());
    let count = app.service.credentials.count(actor, &all, Some(concern), COUNTED + 1).await?;
    let span = if concern == Concern::Expiring { EXPIRES_SOON } else { LIES_UNUSED };
    Ok(Keys {
        first: app.service.credentials.search(actor, &all, Some(concern), None, SHOWN as i64).await?.rows,
        count: if count > COUNTED { format!("{}+", admin.page.number(COUNTED)) } else { admin.page.number(count) },
        days: span.as_secs() / DAY.as_secs(),
    })
}

impl OverviewPage<'_> {
    fn has_reviewed_tools(&self) -> bool {
        self.to_review.is_empty() && self.resources.iter().any(|resource| !resource.catalog.actions.is_empty())
    }

    /// The resource that the first steps are about.
    fn first(&self) -> Option<&Resource> {
        self.to_review.first().map(|(resource, _)| *resource).or(self.resources.first().map(Arc::as_ref))
    }
}

/// What the credential did, and the outcome by which its activity shows that.
fn deed_of(notice: &Notice) -> (Message, &'static str) {
    let counted = |count| plural!(count, "{n} time", "{n} times");
    let times = if notice.times == 1 { t!("once") } else { counted(notice.times) };
    match notice.kind {
        NoticeKind::TriedBlockedAction => (t!("tried a blocked action {times}", times), "blocked_action"),
        NoticeKind::UsedAfterRevocation => (t!("was used {times} after its revocation", times), "revoked"),
        NoticeKind::Surge { earlier } => (
            t!(
                "was refused {times} in 24 hours, after {earlier} in the six days before",
                times,
                earlier = counted(earlier)
            ),
            "refused",
        ),
    }
}

/// The link to where a failure is remedied, and its label.
fn way_to(failure: &Failure) -> Option<(String, &'static str)> {
    Some(match failure.remedy.place.as_ref()? {
        Place::Resources => ("/admin/resources".into(), translatable!("Open resources")),
        Place::Resource(name) => (format!("/admin/resources/{name}/settings"), translatable!("Open the resource")),
        Place::Access(name) => (format!("/admin/resources/{name}/access"), translatable!("Open Access")),
        Place::Clients => ("/admin/clients".into(), translatable!("Open clients")),
        Place::Users => ("/admin/users".into(), translatable!("Open users")),
        Place::Setting(name) => (format!("/admin/settings#setting-{name}"), translatable!("Open the setting")),
    })
}

/// A cause in pieces, of which every second stood between backticks.
fn pieces_of(page: &Page, failure: &Failure) -> Vec<String> {
    sentence(&page.locale.say(&failure.cause)).split('`').map(str::to_owned).collect()
}
