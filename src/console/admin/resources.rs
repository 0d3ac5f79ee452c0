//! Protected servers: the list, adding one, and one's first page.

mod access;
mod settings;

use std::collections::HashMap;
use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use super::catalog::Tally;
use super::chart::Chart;
use super::fields::{self, beside};
use crate::app::App;
use crate::console::extractors::{Admin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::reply::{Reply, show};
use crate::console::routes::Routes;
use crate::console::trial::try_import;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::service::model::Resource;
use crate::service::reports::Health;
use crate::service::resources::{Location, ResourceEdit, Snippet, proxies, snippets};

pub fn routes() -> Routes {
    Routes::default()
        .route("/admin/resources", get(list))
        // Not under /admin/resources/, where any word may be a resource's name.
        .route("/admin/new-resource", get(ask).post(add))
        .route("/admin/resources/{name}", get(summary))
        .merge(access::routes())
        .merge(settings::routes())
}

#[derive(Template)]
#[template(path = "admin/resources.html")]
struct ResourcesPage<'a> {
    page: &'a Page,
    resources: Vec<(&'a Resource, Tally, Option<Health>)>,
    to_review: HashMap<String, usize>,
}

#[derive(Template)]
#[template(path = "admin/resource_new.html")]
struct NewResourcePage<'a> {
    page: &'a Page,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "admin/resource_secret.html")]
struct SecretPage<'a> {
    page: &'a Page,
    resource: &'a Resource,
    secret: &'a str,
    snippets: Vec<Snippet>,
    proxies: Vec<Snippet>,
    is_new: bool,
    /// For a new upstream, how many tools it has or why it did not say.
    trial: Option<Result<usize, Message>>,
}

#[derive(Template)]
#[template(path = "admin/resource.html")]
struct ResourcePage<'a> {
    page: &'a Page,
    resource: &'a Resource,
    tally: Tally,
    to_review: Option<usize>,
    chart: Chart,
    health: Option<Health>,
    upstream: Option<String>,
    is_unconfined: bool,
    /// Those without the secret.
    snippets: Vec<Snippet>,
    proxies: Vec<Snippet>,
}

pub async fn find(app: &App, reference: &str) -> Result<Arc<Resource>> {
    app.service.config().await?.resources.find(reference).cloned()
}

/// The address of one of a resource's pages, such as `/tools`.
pub fn path(resource: &Resource, page: &str) -> String {
    format!("/admin/resources/{}{page}", resource.name)
}

async fn list(State(app): State<App>, admin: Admin) -> Reply {
    let config = app.service.config().await?;
    let mut resources = Vec::new();
    for resource in config.resources.iter() {
        let health = app.service.reports.upstream_health(admin.session.person(), resource).await?;
        resources.push((&**resource, Tally::of(&resource.catalog), health));
    }
    show(ResourcesPage {
        page: &admin.page,
        resources,
        to_review: app.service.resources.review_counts(admin.session.person()).await?,
    })
}

async fn ask(State(app): State<App>, admin: Admin) -> Reply {
    let access = if app.service.resources.opens_new_resources().await? { "create" } else { "admins" };
    show(NewResourcePage { page: &admin.page, form: &Form::default().with("kind", "upstream").with("access", access) })
}

async fn add(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    let form = with_kept_header(&app, &admin, form, |form| !form.is("kind", "uri"))?;
    let address = form.text("address");
    let location = if form.is("kind", "uri") { Location::Uri(address) } else { Location::Upstream(address) };
    let edit = ResourceEdit {
        upstream_header: form.optional("upstream_header").map(Some),
        records_arguments: form.has("record_arguments", "on").then_some(true),
        ..ResourceEdit::default()
    };
    let added = match (location, fields::word(&form, "access")) {
        (Location::Uri(_), _) if edit.upstream_header.is_some() => {
            Err(Error::invalid("upstream_header", t!("only a server behind the gateway gets a header from valetkey")))
        }
        (_, Err(error)) => Err(error),
        (_, Ok(access)) => {
            let add =
                app.service.resources.add(admin.session.person(), form.text("name"), location, edit.opened_to(access));
            form.once(&app.service, add).await
        }
    };
    match added {
        Ok((resource, secret)) => show_secret(&app, &admin, &resource, &secret, true).await,
        Err(error) => {
            let about_address = matches!(error, Error::Invalid { field: "uri" | "upstream", .. });
            let form = form.rejected(if about_address { beside("address")(error) } else { error })?;
            form.show(NewResourcePage { page: &admin.page, form: &form })
        }
    }
}

/// A header that was typed outlives a mistake elsewhere in the form. One that the form has no use for is not kept
/// again, or its mistake could never be mended.
fn with_kept_header(app: &App, admin: &Admin, form: Form, has_use: fn(&Form) -> bool) -> Result<Form> {
    let form = form.with_kept_secret(&app.service, &admin.session, "upstream_header")?;
    Ok(if has_use(&form) { form } else { form.with("kept_upstream_header", "") })
}

async fn show_secret(app: &App, admin: &Admin, resource: &Resource, secret: &Secret, is_new: bool) -> Reply {
    let issuer = &app.service.config().await?.issuer;
    let snippets = snippets::for_resource(issuer, resource, secret.expose());
    let proxies = proxies::for_resource(issuer, resource, Some(secret.expose()));
    let trial =
        if is_new && resource.upstream.is_some() { Some(try_upstream(app, admin, resource).await) } else { None };
    show(SecretPage { page: &admin.page, resource, secret: secret.expose(), snippets, proxies, is_new, trial })
}

async fn try_upstream(app: &App, admin: &Admin, resource: &Resource) -> Result<usize, Message> {
    match try_import(&app.service, Some(admin.session.person().clone()), None, resource.clone().into()).await {
        Some(import) => import.map(|import| import.listed).map_err(|unread| match unread.error {
            outage @ Error::Unavailable(_) => outage.public_message().into(),
            error => error.message(),
        }),
        None => Err(t!("The server has not answered yet.")),
    }
}

async fn summary(State(app): State<App>, admin: Admin, Path(name): Path<String>, Query(query): Query) -> Reply {
    let config = app.service.config().await?;
    let resource = config.resources.find(&name)?;
    show(ResourcePage {
        page: &admin.page,
        resource,
        tally: Tally::of(&resource.catalog),
        to_review: app.service.resources.review_counts(admin.session.person()).await?.remove(&resource.id),
        health: app.service.reports.upstream_health(admin.session.person(), resource).await?,
        upstream: app.service.resources.shown_upstream(resource)?,
        is_unconfined: app.service.resources.command(resource)?.is_some_and(|command| command.is_unconfined),
        chart: Chart::read(&app.service, admin.session.person(), Some(&resource.id), query.text("range")).await?,
        snippets: snippets::for_resource(&config.issuer, resource, "").into_iter().skip(1).collect(),
        proxies: proxies::for_resource(&config.issuer, resource, None),
    })
}
