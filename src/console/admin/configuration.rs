//! Exporting the configuration, and applying a file after its differences have been shown.

use askama::Template;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::routing::get;

use super::upload::Upload;
use crate::app::App;
use crate::console::extractors::{Admin, FreshAdmin};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::{Reply, show};
use crate::console::routes::Routes;
use crate::error::Error;
use crate::policy::config_file;
use crate::service::configuration::{Applied, Apply, Commit, MAX_FILE};

const PATH: &str = "/admin/configuration";

pub fn routes() -> Routes {
    Routes::default()
        .route(PATH, get(ask).post(apply))
        .route("/admin/configuration/valetkey.toml", get(export))
        .route("/admin/configuration/valetkey.schema.json", get(schema))
}

#[derive(Template)]
#[template(path = "admin/configuration.html")]
struct ConfigurationPage<'a> {
    page: &'a Page,
    form: &'a Form,
    /// What the file in the form would do, or has done.
    outcome: Option<Applied>,
}

async fn ask(FreshAdmin(admin): FreshAdmin) -> Reply {
    show(ConfigurationPage { page: &admin.page, form: &Form::default(), outcome: None })
}

async fn export(State(app): State<App>, admin: Admin) -> Reply {
    let text = app.service.configuration.export(admin.session.person()).await?;
    Ok(([(CONTENT_TYPE, "application/toml; charset=utf-8"), (CONTENT_DISPOSITION, "attachment")], text).into_response())
}

async fn schema(_: Admin) -> Reply {
    Ok(([(CONTENT_TYPE, "application/schema+json"), (CONTENT_DISPOSITION, "attachment")], config_file::schema())
        .into_response())
}

/// An admin is not the operator, so no variable or file of the server is read. Stored secrets stay.
async fn apply(State(app): State<App>, Upload { admin, form, file }: Upload<MAX_FILE>) -> Reply {
    let pasted = admin.page.locale.say(&t!("the text"));
    let (file_name, bytes) =
        file.as_ref().map_or((pasted.as_str(), form.exact("text").as_bytes()), |file| (&file.name, &file.bytes));
    let commit = form.optional("seen").map_or(Commit::Never, Commit::IfSeen);
    let apply = Apply { file_name, bytes, secrets: &|_| Ok(None), prune: form.has("prune", "yes"), commit };
    let outcome = match (&file, form.optional("text")) {
        (Some(_), Some(_)) => Err(Error::invalid("file", t!("choose a file or paste one, not both"))),
        _ => app.service.configuration.apply(admin.session.person(), apply).await,
    };
    let text = String::from_utf8_lossy(bytes).into_owned();
    let (form, outcome) = match outcome {
        Ok(outcome) => (form.with("text", text), Some(outcome)),
        Err(error) => (form.rejected(error)?, None),
    };
    form.show(ConfigurationPage { page: &admin.page, form: &form, outcome })
}
