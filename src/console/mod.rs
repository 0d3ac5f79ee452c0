//! The entry point for people: every page. Pages are plain forms that work without JavaScript.
//!
//! # Adding a page
//!
//! 1. Write a template that extends `layout.html` and fills the blocks `title` and `main`. `ui.html` has the
//!    macros for fields, times and secrets. Its struct needs a field `page: Page`, and its words go through
//!    [`Page::t`](phrase).
//! 2. A GET handler takes a [`Person`](extractors::Person) or an [`Admin`](extractors::Admin), and perhaps a
//!    [`Query`](form::Query), and returns [`show`](reply::show).
//! 3. A POST handler takes [`Posted<Person>`](extractors::Posted) or `Posted<Admin>`, which exists only after the
//!    CSRF check. Every form holds `{{ ui::csrf(page) }}`. A double click reaches the handler once.
//! 4. On success return [`done`](reply::done), which redirects with a notice. On a mistake,
//!    [`Form::rejected`](form::Form::rejected) keeps what was typed and [`Form::show`](form::Form::show) answers
//!    with the right status. Any other error becomes an error page through `?`.

mod account;
mod activity;
mod admin;
mod approvals;
mod assets;
mod authorize;
mod brand;
mod connections;
mod consent;
mod cookies;
mod credential;
mod cross_site;
mod device;
mod extractors;
mod form;
mod frame;
mod get_connected;
mod keys;
mod language;
mod links;
mod lists;
mod logout;
mod mail;
mod notices;
mod page;
mod paging;
mod passkeys;
mod phrase;
mod providers;
mod reply;
mod resume;
mod routes;
mod sign_in;
mod terms;
mod trial;
mod two_step;
mod webmcp;
mod words;

use axum::Router;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, any};

use self::frame::Visit;
use self::reply::{Failure, Reply};
use self::routes::Routes;
use crate::app::App;
use crate::http::problem::NOT_FOUND;

pub fn routes() -> Router<App> {
    let (router, _) = pages().into_parts();
    router.method_not_allowed_fallback(only_for_forms).route_layer(axum::middleware::from_fn(frame::around))
}

/// For an address that nothing serves.
pub fn fallback() -> MethodRouter<App> {
    any(not_found).layer(axum::middleware::from_fn(frame::around))
}

/// The pattern of every page and form.
pub fn paths() -> Vec<&'static str> {
    pages().into_parts().1
}

fn pages() -> Routes {
    Routes::default()
        .merge(assets::routes())
        .merge(brand::routes())
        .merge(language::routes())
        .merge(sign_in::routes())
        .merge(resume::routes())
        .merge(providers::routes())
        .merge(links::routes())
        .merge(mail::routes())
        .merge(authorize::routes())
        .merge(logout::routes())
        .merge(device::routes())
        .merge(lists::routes())
        .merge(keys::routes())
        .merge(credential::routes())
        .merge(activity::routes())
        .merge(approvals::routes())
        .merge(notices::routes())
        .merge(connections::routes())
        .merge(account::routes())
        .merge(two_step::routes())
        .merge(passkeys::routes())
        .merge(get_connected::routes())
        .merge(webmcp::routes())
        .merge(admin::routes())
}

/// People get here from their history, or by signing in again after a form came back with a mistake.
async fn only_for_forms(_: extractors::Stranger) -> Failure {
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, t!("this address only receives a form; open its page again"))
}

/// A person gets a page with a way back, and a program two words.
async fn not_found(State(app): State<App>, mut request: Parts) -> Reply {
    let accepted = request.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    if !request.method.is_safe() || !accepted.is_some_and(|types| types.contains("text/html")) {
        return Ok(NOT_FOUND.into_response());
    }
    Visit::read(&mut request, &app).await?;
    Err(Failure::new(StatusCode::NOT_FOUND, t!("there is no page at this address")))
}
