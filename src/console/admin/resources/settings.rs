//! A resource's rate, algorithm, upstream and secret, and pausing or deleting it.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::{find, path, show_secret, with_kept_header};
use crate::app::App;
use crate::console::admin::confirm::{Question, check_typed_name};
use crate::console::admin::credentials::count_active;
use crate::console::admin::fields;
use crate::console::extractors::{Admin, Posted};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::error::{Error, Result};
use crate::service::model::{CredentialFilter, Resource};
use crate::service::resources::ResourceEdit;

pub fn routes() -> Routes {
    Routes::default()
        .route("/admin/resources/{name}/settings", get(edit).post(save))
        .route("/admin/resources/{name}/pause", post(pause))
        .route("/admin/resources/{name}/rotate", get(ask_rotate).post(rotate))
        .route("/admin/resources/{name}/delete", get(ask_delete).post(delete))
}

#[derive(Template)]
#[template(path = "admin/resource_settings.html")]
struct SettingsPage<'a> {
    page: &'a Page,
    form: &'a Form,
    resource: &'a Resource,
    /// The names of those that are stored.
    headers: String,
}

async fn edit(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Reply {
    let resource = find(&app, &name).await?;
    let form = Form::default()
        .showing("rate", resource.rate.map(|rate| rate.to_string()).unwrap_or_default())
        .showing("algorithm", resource.algorithm.as_str())
        .showing("record_arguments", fields::on_or_off(resource.records_arguments))
        .showing("require_dpop", fields::on_or_off(resource.requires_dpop))
        .showing("uri", &resource.uri)
        .showing("upstream", resource.upstream.as_deref().unwrap_or_default());
    settings_page(&app, &admin, &resource, &form)
}

fn settings_page(app: &App, admin: &Admin, resource: &Resource, form: &Form) -> Reply {
    let headers = app
        .service
        .resources
        .upstream_headers(resource)?
        .keys()
        .map(|name| name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    form.show(SettingsPage { page: &admin.page, form, resource, headers })
}

async fn save(State(app): State<App>, Path(name): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let resource = find(&app, &name).await?;
    let form = with_kept_header(&app, &admin, form, |form| !form.has("remove_header", "yes"))?;
    match apply(&app, &admin, &resource, &form).await {
        Ok(()) => done(&path(&resource, "/settings"), t!("Saved.")),
        Err(error) => settings_page(&app, &admin, &resource, &form.rejected(error)?),
    }
}

async fn apply(app: &App, admin: &Admin, resource: &Resource, form: &Form) -> Result<()> {
    let upstream = form.is_edited("upstream").then(|| form.text("upstream"));
    let upstream_header = match form.optional("upstream_header") {
        None if form.has("remove_header", "yes") => Some(None),
        Some(_) if form.has("remove_header", "yes") => {
            return Err(Error::invalid("upstream_header", t!("give a new header or remove the stored one, not both")));
        }
        header => header.map(Some),
    };
    // The header would be forgotten, which the admin should choose.
    let origin = |url: Option<&str>| Some(url::Url::parse(url?).ok()?.origin());
    let moves = origin(upstream).is_some_and(|new| Some(new) != origin(resource.upstream.as_deref()));
    if moves && upstream_header.is_none() && !app.service.resources.upstream_headers(resource)?.is_empty() {
        return Err(Error::invalid(
            "upstream_header",
            t!("the upstream is now another server: give its header, or remove it"),
        ));
    }
    let edit = ResourceEdit {
        rate: form.is_edited("rate").then_some(fields::rate(form)?),
        algorithm: fields::word(form, "algorithm")?.filter(|_| form.is_edited("algorithm")),
        records_arguments: fields::switch(form, "record_arguments"),
        requires_dpop: fields::switch(form, "require_dpop"),
        uri: form.is_edited("uri").then(|| form.text("uri")),
        upstream,
        upstream_header,
        ..ResourceEdit::default()
    };
    app.service.resources.edit(admin.session.person(), &resource.id, edit).await
}

async fn pause(State(app): State<App>, Path(name): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let resource = find(&app, &name).await?;
    let paused = !form.is("paused", "no");
    let edit = ResourceEdit { paused: Some(paused), ..ResourceEdit::default() };
    app.service.resources.edit(admin.session.person(), &resource.id, edit).await?;
    let name = &resource.name;
    done(&path(&resource, ""), if paused { t!("Paused {name}.", name) } else { t!("Resumed {name}.", name) })
}

async fn ask_rotate(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Reply {
    let resource = find(&app, &name).await?;
    Question::rotation(&resource.name, path(&resource, "/settings")).ask(&admin.page, &Form::default())
}

async fn rotate(State(app): State<App>, Path(name): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let resource = find(&app, &name).await?;
    let actor = admin.session.person();
    let rotated = async { app.service.resources.rotate_secret(actor, &resource.id, fields::overlap(&form)?).await };
    match form.once(&app.service, rotated).await {
        Ok(secret) => show_secret(&app, &admin, &resource, &secret, false).await,
        Err(error) => {
            Question::rotation(&resource.name, path(&resource, "/settings")).ask(&admin.page, &form.rejected(error)?)
        }
    }
}

async fn ask_delete(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Reply {
    deletion_page(&app, &admin, &*find(&app, &name).await?, &Form::default()).await
}

async fn deletion_page(app: &App, admin: &Admin, resource: &Resource, form: &Form) -> Reply {
    let filter = CredentialFilter { resource_id: Some(resource.id.clone()), ..CredentialFilter::default() };
    let active = count_active(app, admin, filter).await?;
    let question = Question {
        title: t!("Delete {name}?", name = resource.name),
        consequence: t!(
            "Its catalog, its secret and {active} are deleted with it. This cannot be undone; pausing can.",
            active
        ),
        button: translatable!("Delete the resource"),
        back: path(resource, "/settings"),
        name_to_type: Some(resource.name.clone()),
        ..Question::default()
    };
    question.ask(&admin.page, form)
}

async fn delete(State(app): State<App>, Path(name): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let resource = find(&app, &name).await?;
    if let Err(error) = check_typed_name(&form, &resource.name) {
        return deletion_page(&app, &admin, &resource, &form.rejected(error)?).await;
    }
    app.service.resources.delete(admin.session.person(), &resource.id).await?;
    done("/admin/resources", t!("Deleted {name}.", name = resource.name))
}
