//! A person's own keys and connected applications.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};

use super::extractors::{Person, Posted};
use super::form::{Form, Query};
use super::page::Page;
use super::paging::Unfinished;
use super::reply::{Reply, done, show};
use super::routes::Routes;
use super::words::link;
use crate::app::App;
use crate::policy::redirect;
use crate::service::Service;
use crate::service::credentials::Assessed;
use crate::service::grants::Disclosure;
use crate::service::model::{CredentialFilter, CredentialKind, Status};
use crate::service::reports::Found;

const PAGE_SIZE: usize = 50;

pub fn routes() -> Routes {
    Routes::default()
        .route("/keys", get(keys))
        .route("/applications", get(applications))
        .route("/applications/withdraw", post(withdraw))
}

#[derive(Template)]
#[template(path = "list.html")]
struct ListPage {
    page: Page,
    of_keys: bool,
    only_active: bool,
    rows: Vec<Assessed>,
    /// The id after which the next page begins.
    more_after: Option<String>,
    stopped: Option<Unfinished>,
    disclosures: Vec<Disclosure>,
}

/// Whether a credential works, and the tone of the badge.
pub fn badge_of(assessed: &Assessed) -> (&'static str, &'static str) {
    match assessed.status {
        Status::Active if assessed.is_replaced => (translatable!("Rotated"), "warn"),
        status => badge_for(&status),
    }
}

pub fn badge_for(status: &Status) -> (&'static str, &'static str) {
    match status {
        Status::Revoked => (translatable!("Revoked"), "bad"),
        Status::Expired => (translatable!("Expired"), ""),
        Status::ResourcePaused => (translatable!("Resource paused"), "warn"),
        Status::OwnerDisabled => (translatable!("Owner disabled"), "warn"),
        Status::OwnerPaused => (translatable!("Owner must sign in"), "warn"),
        Status::NoAccess => (translatable!("No access"), "warn"),
        Status::Held => (translatable!("On hold"), "warn"),
        Status::IssuerChanged => (translatable!("Issuer changed"), "warn"),
        Status::Active => (translatable!("Active"), "good"),
    }
}

async fn keys(State(app): State<App>, person: Person, Query(query): Query) -> Reply {
    list(&app.service, person, CredentialKind::Key, &query).await
}

async fn applications(State(app): State<App>, person: Person, Query(query): Query) -> Reply {
    list(&app.service, person, CredentialKind::Grant, &query).await
}

async fn withdraw(State(app): State<App>, Posted(Person { session, .. }, form): Posted<Person>) -> Reply {
    let name = app.service.grants.withdraw_disclosure(&session, form.text("client")).await?.client_name;
    done("/applications", t!("{name} can no longer ask who you are. Sign out there too, if you are signed in.", name))
}

async fn list(service: &Service, Person { session, page }: Person, kind: CredentialKind, query: &Form) -> Reply {
    let only_active = query.is("state", "active");
    let filter = CredentialFilter {
        kind: Some(kind),
        user_id: Some(session.user.id.clone()),
        status: only_active.then_some(Status::Active),
        ..CredentialFilter::default()
    };
    let Found { mut rows, stop } =
        service.credentials.find(session.person(), filter, query.optional("after"), PAGE_SIZE as i64 + 1).await?;
    let further = |after| link(page.path(), [("state", query.text("state")), ("after", after)]);
    let stopped = stop.as_ref().map(|stop| Unfinished { at: stop.at, link: further(&stop.after) });
    let has_more = rows.len() > PAGE_SIZE;
    rows.truncate(PAGE_SIZE);
    let more_after = rows.last().filter(|_| has_more).map(|last| last.credential.id.clone());
    let rows = service.credentials.assess_all(rows).await?;
    let of_keys = kind == CredentialKind::Key;
    let disclosures = if of_keys { Vec::new() } else { service.grants.disclosures(&session).await? };
    show(ListPage { page, of_keys, only_active, rows, more_after, stopped, disclosures })
}
