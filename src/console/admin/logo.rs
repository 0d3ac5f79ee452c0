//! Uploading the operator's logo.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};

use super::upload::Upload;
use crate::app::App;
use crate::console::extractors::{Admin, Posted};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::error::Error;
use crate::service::instance::MAX_LOGO;

const PATH: &str = "/admin/settings/logo";

pub fn routes() -> Routes {
    Routes::default().route(PATH, get(ask).post(replace)).route("/admin/settings/logo/remove", post(remove))
}

#[derive(Template)]
#[template(path = "admin/logo.html")]
struct LogoPage<'a> {
    page: &'a Page,
    form: &'a Form,
}

async fn ask(admin: Admin) -> Reply {
    show(LogoPage { page: &admin.page, form: &Form::default() })
}

/// It takes more than a logo may be, so that a photograph gets its answer beside the field.
async fn replace(State(app): State<App>, Upload { admin, form, file }: Upload<{ 16 * MAX_LOGO }>) -> Reply {
    let saved = match file {
        Some(file) => app.service.instance.set_logo(admin.session.person(), Some(&file.bytes)).await,
        None => Err(Error::invalid("logo", t!("choose a file"))),
    };
    match saved {
        Ok(()) => done(PATH, t!("The logo is on every page.")),
        Err(error) => {
            let form = form.rejected(error)?;
            form.show(LogoPage { page: &admin.page, form: &form })
        }
    }
}

async fn remove(State(app): State<App>, Posted(admin, _): Posted<Admin>) -> Reply {
    app.service.instance.set_logo(admin.session.person(), None).await?;
    done(PATH, t!("The logo is removed."))
}
