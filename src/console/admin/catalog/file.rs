//! A catalog from and to a file, and from an OpenAPI document or the upstream itself.

use askama::Template;
use axum::extract::{Path, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::{get, post};

use super::{confirm, edit, tools_page};
use crate::app::App;
use crate::console::admin::fields::beside;
use crate::console::admin::resources::{find, path};
use crate::console::admin::upload::{File, Upload};
use crate::console::extractors::{Admin, Posted};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::offload;
use crate::policy::catalog::Catalog;
use crate::policy::catalog_file;
use crate::policy::openapi::{self, MAX_DOCUMENT};
use crate::policy::text::excerpt;
use crate::service::model::Resource;
use crate::service::upstreams::Reader;

pub fn routes() -> Routes {
    Routes::default()
        .route("/admin/resources/{name}/import", get(ask).post(import))
        .route("/admin/resources/{name}/import-openapi", post(import_openapi))
        .route("/admin/resources/{name}/catalog.toml", get(export))
        .route("/admin/resources/{name}/fetch-tools", post(fetch_tools))
}

#[derive(Template)]
#[template(path = "admin/resource_import.html")]
struct ImportPage<'a> {
    page: &'a Page,
    form: &'a Form,
    resource: &'a Resource,
}

impl ImportPage<'_> {
    fn usual_prefix(&self) -> String {
        let stored = self.resource.catalog.path_prefix.clone();
        stored.unwrap_or_else(|| self.page.locale.say(&t!("As the document says")))
    }
}

async fn ask(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Reply {
    show(ImportPage { page: &admin.page, form: &Form::default(), resource: &*find(&app, &name).await? })
}

async fn import(State(app): State<App>, Path(name): Path<String>, Upload { admin, form, file }: Upload) -> Reply {
    let resource = find(&app, &name).await?;
    let replaced = async {
        let read = read(&admin.page, &form, file.as_ref(), &resource.catalog)?;
        let replace = |stored: &Catalog| edit::replacement(stored, read.clone());
        let change = app.service.resources.replace_catalog(
            admin.session.person(),
            &resource.id,
            confirm::answer(&form),
            replace,
        );
        Ok((change.await?, read))
    };
    match replaced.await {
        Ok((change, read)) if !change.is_saved => {
            confirm::ask(&admin.page, &resource, &change, &Form::default().with("catalog", catalog_file::render(&read)))
        }
        Ok((change, read)) => {
            let changes = match change.changes.len() {
                0 => t!("Nothing was changed."),
                count => plural!(
                    count,
                    "{n} change, all in the audit log: {changes}",
                    "{n} changes, all in the audit log: {changes}",
                    changes = excerpt(&admin.page.locale.say(&Message::join(change.changes, "; ")), 400)
                ),
            };
            done(
                &path(&resource, "/tools"),
                plural!(
                    read.actions.len(),
                    "Imported a catalog of {n} tool. {changes}",
                    "Imported a catalog of {n} tools. {changes}",
                    changes
                ),
            )
        }
        Err(error) => {
            let form = form.rejected(beside(if file.is_some() { "file" } else { "catalog" })(error))?;
            form.show(ImportPage { page: &admin.page, form: &form, resource: &resource })
        }
    }
}

fn read(page: &Page, form: &Form, file: Option<&File>, stored: &Catalog) -> Result<Catalog> {
    let pasted = page.locale.say(&t!("the pasted text"));
    let (name, bytes) = match (file, form.optional("catalog")) {
        (Some(_), Some(_)) => return Err(Error::invalid("file", t!("choose a file or paste a catalog, not both"))),
        (Some(file), None) => (file.name.as_str(), &file.bytes[..]),
        (None, _) => (pasted.as_str(), form.exact("catalog").as_bytes()),
    };
    // An empty file is a valid catalog that refuses everything, and hardly ever what was meant.
    if bytes.trim_ascii().is_empty() {
        return Err(Error::invalid("catalog", t!("there is nothing to import: choose a file or paste a catalog")));
    }
    catalog_file::parse_for(stored, name, bytes).map_err(at("catalog"))
}

async fn import_openapi(State(app): State<App>, Path(name): Path<String>, upload: Upload<MAX_DOCUMENT>) -> Reply {
    let (resource, Upload { admin, form, file }) = (find(&app, &name).await?, upload);
    let merged = async {
        let File { name, bytes } = file.ok_or_else(|| Error::invalid("document", t!("choose a file")))?;
        let prefix = form.optional("prefix").map(str::to_owned).or(resource.catalog.path_prefix.clone());
        let read = offload::compute(bytes.len(), move || openapi::read(&name, &bytes, prefix.as_deref())).await?;
        app.service
            .resources
            .import_operations(admin.session.person(), &resource.id, read.map_err(at("document"))?)
            .await
    };
    match merged.await {
        Ok(merged) => done(
            &path(&resource, "/tools"),
            excerpt(&admin.page.locale.say(&Message::join(merged.in_words(), " ")), 1_000),
        ),
        Err(error) => {
            let form = form.rejected(beside("document")(error))?;
            form.show(ImportPage { page: &admin.page, form: &form, resource: &resource })
        }
    }
}

async fn export(State(app): State<App>, _: Admin, Path(name): Path<String>) -> Reply {
    let resource = find(&app, &name).await?;
    let disposition = format!("attachment; filename=\"{}.toml\"", resource.name);
    let headers = [(CONTENT_TYPE, "application/toml; charset=utf-8"), (CONTENT_DISPOSITION, &disposition)];
    Ok((headers, catalog_file::render(&resource.catalog)).into_response())
}

async fn fetch_tools(State(app): State<App>, Path(name): Path<String>, Posted(admin, _): Posted<Admin>) -> Reply {
    let resource = find(&app, &name).await?;
    // The admin's own connection, where the server takes no other.
    let reader = Reader {
        admin: Some(admin.session.person()),
        user_id: resource.needs_own_connection().then_some(&admin.session.user.id),
    };
    let import = match app.service.upstreams.import_tools(reader, &resource).await {
        Ok(import) => import,
        Err(unread) => {
            return tools_page(&admin, &resource, Form::default().rejected(beside("upstream")(unread.error))?);
        }
    };
    let mut notice = vec![match import.added.len() {
        0 => t!("The server has no tool that is not listed."),
        added => plural!(
            added,
            "Imported {n} new tool. Check the level of each.",
            "Imported {n} new tools. Check the level of each."
        ),
    }];
    if let count @ 1.. = import.tightened.len() {
        notice.push(plural!(
            count,
            "Tightened {n} tool that it now calls less safe.",
            "Tightened {n} tools that it now calls less safe."
        ));
    }
    if let count @ 1.. = import.changed.len() {
        notice.push(plural!(
            count,
            "{n} definition changed, which awaits review.",
            "{n} definitions changed, which awaits review."
        ));
    }
    if let count @ 1.. = import.skipped.len() {
        notice.push(plural!(
            count,
            "Left out {n} tool: {names}",
            "Left out {n} tools: {names}",
            names = import.skipped.join(", ")
        ));
    }
    done(&path(&resource, "/tools"), Message::join(notice, " "))
}
