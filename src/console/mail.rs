//! The pages that begin or end with an e-mail: a forgotten password, and confirming an address.

use askama::Template;
use axum::extract::State;
use axum::routing::get;

use super::extractors::{Person, Posted, Stranger};
use super::form::{Form, Query};
use super::frame::Visit;
use super::page::Page;
use super::reply::{Reply, done, show};
use super::routes::Routes;
use super::sign_in::{next, onward, show_to_stranger};
use crate::app::App;
use crate::error::Error;

pub fn routes() -> Routes {
    Routes::default()
        .route("/forgot", get(ask_name).post(ask_for_reset))
        .route("/account/email/confirm", get(ask_confirm).post(confirm))
}

#[derive(Template)]
#[template(path = "forgot.html")]
struct ForgotPage<'a> {
    page: &'a Page,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "email_confirm.html")]
struct ConfirmPage<'a> {
    page: &'a Page,
    email: &'a str,
    token: &'a str,
}

async fn ask_name(Stranger(visit): Stranger, Query(query): Query) -> Reply {
    forgot_page(&visit, &Form::default().with("next", next(&query))).await
}

async fn forgot_page(visit: &Visit, form: &Form) -> Reply {
    if !visit.config.settings.passwords || !visit.service.accounts.sends_mail().await? {
        return Err(Error::NotFound(t!("no link can be mailed here; ask an admin for one")).into());
    }
    show_to_stranger(visit, form, ForgotPage { page: &visit.page, form })
}

async fn ask_for_reset(Posted(Stranger(visit), form): Posted<Stranger>) -> Reply {
    match visit.service.accounts.ask_for_reset(form.text("username"), visit.address).await {
        Ok(()) => done(
            &onward("/login", &form),
            t!("If that account has a password and a confirmed address, a link is on its way there."),
        ),
        Err(error) => forgot_page(&visit, &form.rejected(error)?).await,
    }
}

async fn ask_confirm(Person { session, page }: Person, Query(query): Query) -> Reply {
    show(ConfirmPage {
        page: &page,
        email: session.user.email.as_deref().unwrap_or_default(),
        token: query.text("token"),
    })
}

async fn confirm(State(app): State<App>, Posted(person, form): Posted<Person>) -> Reply {
    app.service.accounts.confirm_email(&person.session, form.text("token")).await?;
    done("/account", t!("Your e-mail address is confirmed."))
}
