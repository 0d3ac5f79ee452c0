//! Signing out at a client's request.

use askama::Template;
use axum::extract::RawQuery;
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::response::IntoResponse;
use axum::routing::get;

use super::cookies;
use super::cross_site::post_as_get;
use super::extractors::{Newcomer, Posted, Stranger};
use super::frame::Visit;
use super::page::Page;
use super::reply::{Reply, see_other, show};
use super::routes::Routes;
use super::sign_in::signed_out;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::redirect;
use crate::service::accounts::Session;
use crate::service::grants::LogoutRequest;

pub fn routes() -> Routes {
    Routes::default().route("/end-session", get(ask).post(confirm).layer(from_fn(post_as_get)))
}

#[derive(Template)]
#[template(path = "logout.html")]
struct LogoutPage<'a> {
    page: &'a Page,
    request: &'a LogoutRequest,
    fault: Option<Message>,
}

async fn ask(Stranger(visit): Stranger, RawQuery(query): RawQuery) -> Reply {
    let (request, fault) = read(&visit, query).await?;
    match (&visit.session, &request.location) {
        (Some(session), _) if request.is_of_session => sign_out(&visit, session, &request).await,
        (None, Some(location)) if request.is_trusted => Ok(see_other(location)),
        _ => {
            let status = if fault.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
            Ok((status, show(LogoutPage { page: &visit.page, request: &request, fault })?).into_response())
        }
    }
}

async fn confirm(RawQuery(query): RawQuery, Posted(Newcomer { session, visit }, _): Posted<Newcomer>) -> Reply {
    sign_out(&visit, &session, &read(&visit, query).await?.0).await
}

/// An application's mistake must not keep the person from signing out. It only leads nowhere afterwards.
async fn read(visit: &Visit, query: Option<String>) -> Result<(LogoutRequest, Option<Message>)> {
    match visit.service.grants.logout_request(&query.unwrap_or_default(), visit.session.as_ref()).await {
        Err(Error::OAuth(_, cause)) => Ok((LogoutRequest::default(), Some(cause))),
        request => Ok((request?, None)),
    }
}

async fn sign_out(visit: &Visit, session: &Session, request: &LogoutRequest) -> Reply {
    visit.service.accounts.sign_out(session, &session.id).await?;
    let Some(location) = &request.location else {
        return signed_out(visit, t!("You are signed out."));
    };
    let mut response = see_other(location);
    visit.cookies.remove(&mut response, cookies::SESSION);
    Ok(response)
}
