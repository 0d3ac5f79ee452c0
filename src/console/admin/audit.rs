//! The audit log.

use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::routing::get;
use serde_json::Value;

use super::fields::{Options, beside, resource_options};
use crate::app::App;
use crate::console::extractors::Admin;
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::paging::{List, Paged, ROWS_TO_READ, or_rejected};
use crate::console::phrase::InPhrase;
use crate::console::reply::Reply;
use crate::console::routes::Routes;
use crate::console::words::{client_link, link};
use crate::error::{Error, Result, at};
use crate::export::{Format, RECORDS_PER_READ};
use crate::policy::text::excerpt;
use crate::policy::time::Window;
use crate::service::audit::{Described, Sentence, kind_of_credential};
use crate::service::model::{AuditFilter, AuditRecord, Config};

pub const LIST: List = List {
    path: "/admin/audit",
    filters: &["event", "actor", "user", "resource", "credential", "client", "since", "until"],
};

pub fn routes() -> Routes {
    Routes::default().route(LIST.path, get(list)).route("/admin/audit/export", get(export))
}

#[derive(Template)]
#[template(path = "admin/audit.html")]
struct AuditPage<'a> {
    page: &'a Page,
    form: &'a Form,
    config: &'a Config,
    list: Paged<Described>,
    events: Options,
}

/// Something that a record is about.
struct Subject<'a> {
    sort: &'static str,
    name: Option<&'a str>,
    id: &'a str,
    /// `None` if it has no page any more.
    link: Option<String>,
}

impl InPhrase for Sentence {
    fn html(&self, page: &Page) -> String {
        self.said_in(&page.locale).html(page)
    }
}

impl AuditPage<'_> {
    fn resources(&self) -> Options {
        resource_options(self.config, t!("Any"))
    }

    fn export_link(&self, format: &str) -> String {
        link("/admin/audit/export", LIST.filters_in(self.form).chain([("format", format)]))
    }

    fn subjects<'r>(&self, Described { record, names, gone, .. }: &'r Described) -> Vec<Subject<'r>> {
        let subject = |sort, name: &'r Option<String>, id: &'r Option<String>, link: fn(&str) -> String| {
            let id = id.as_ref()?;
            // A deleted key or grant keeps its page.
            let has_page = !gone.contains(id) || (record.credential_id.as_ref() == Some(id) && name.is_some());
            Some(Subject { sort, name: name.as_deref(), id, link: has_page.then(|| link(id)) })
        };
        let kind = kind_of_credential(record.credential_id.as_deref().unwrap_or_default());
        let subjects = [
            subject(kind, &names.credential_name, &record.credential_id, |id| format!("/credentials/{id}")),
            subject(translatable!("user"), &names.username, &record.user_id, |id| format!("/admin/users/{id}")),
            subject(translatable!("resource"), &names.resource, &record.resource_id, |id| {
                format!("/admin/resources/{id}")
            }),
            subject(translatable!("client"), &names.client_name, &record.client_id, |id| client_link("show", id)),
        ];
        subjects.into_iter().flatten().collect()
    }

    fn details<'r>(&self, record: &'r AuditRecord) -> Vec<(&'r str, String)> {
        let written = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        record.detail.iter().map(|(key, value)| (key.as_str(), excerpt(&written(value), 600))).collect()
    }
}

async fn list(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    let (service, actor) = (&app.service, admin.session.person());
    let found = async {
        service.audit.find(actor, filter(&app, &admin, &form).await?, form.optional("after"), ROWS_TO_READ).await
    };
    let found = found.await;
    let (form, rows) = or_rejected(form, found)?;
    let mut events = service.audit.events(actor).await?;
    events.extend(form.optional("event").map(str::to_lowercase).filter(|event| !events.contains(event)));
    let events = events.into_iter().map(|event| (event.clone(), event.into()));
    form.show(AuditPage {
        page: &admin.page,
        form: &form,
        config: &*service.config().await?,
        list: LIST.page(&form, rows, |described| &described.record.id),
        events: [(String::new(), t!("Any"))].into_iter().chain(events).collect(),
    })
}

async fn export(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    let format: Format = form.text("format").parse().map_err(at("format"))?;
    let filter = filter(&app, &admin, &form).await?;
    let (service, actor) = (app.service, admin.session.person().clone());
    let read = move |after: Option<String>| {
        let (service, actor, filter) = (Arc::clone(&service), actor.clone(), filter.clone());
        async move { service.audit.described(&actor, filter, after.as_deref(), RECORDS_PER_READ).await }
    };
    Ok(format.download(admin.page.now, read).await?)
}

/// Records outlive what they are about, so an id need not belong to anything today.
async fn filter(app: &App, admin: &Admin, form: &Form) -> Result<AuditFilter> {
    let (service, person, now) = (&app.service, admin.session.person(), admin.page.now);
    let Window { since, until } =
        Window::parse_in(form.optional("since"), form.optional("until"), now, &admin.page.locale.zone)
            .map_err(|(field, message)| Error::invalid(field, message))?;
    let event = form.optional("event").map(str::to_lowercase);
    let mut filter = AuditFilter { event, since, until, ..AuditFilter::default() };
    if let Some(credential) = form.optional("credential") {
        let ids = service.reports.audited_credentials(person, credential).await;
        filter.credential_ids = ids.map_err(beside("credential"))?;
    }
    if let Some(actor) = form.optional("actor") {
        match existing(service.users.get(person, actor).await)? {
            Some(user) => filter.actor_id = Some(user.id),
            None if actor.starts_with("usr_") || actor.starts_with("cli_") => filter.actor_id = Some(actor.into()),
            None => filter.actor = Some(actor_name(actor)),
        }
    }
    filter.user_id = match form.optional("user") {
        Some(id) if id.starts_with("usr_") => Some(id.into()),
        Some(name) => Some(service.reports.audited_user(person, name).await.map_err(beside("user"))?),
        None => None,
    };
    filter.resource_id = match form.optional("resource") {
        Some(id) if id.starts_with("res_") => Some(id.into()),
        Some(name) => Some(service.reports.audited_resource(person, name).await.map_err(beside("resource"))?),
        None => None,
    };
    if let Some(client) = form.optional("client") {
        filter.client_id =
            Some(existing(service.clients.get(person, client).await)?.map_or(client.into(), |client| client.id));
    }
    Ok(filter)
}

fn existing<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(Error::NotFound(_)) => Ok(None),
        found => found.map(Some),
    }
}

/// The log writes actors that are not users in brackets, which people leave out.
fn actor_name(typed: &str) -> String {
    let bare = typed.trim_matches(['(', ')']).to_lowercase();
    if ["operator", "valetkey", "client"].contains(&bare.as_str()) { format!("({bare})") } else { typed.to_owned() }
}
