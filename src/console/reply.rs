//! The ways in which a handler answers: a page, a redirect or a failure.

use askama::Template;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{Html, IntoResponse, Redirect, Response};

use super::frame::submission::Answer;
use super::page::sentence;
use crate::error::Error;
use crate::http::body::BodyError;
use crate::http::problem::{retry_after, status_of};
use crate::message::Message;
use crate::policy::redirect;

pub type Reply = Result<Response, Failure>;

#[derive(Clone)]
pub enum Failure {
    /// The frame turns it into a page.
    Page { status: StatusCode, message: Message, retry_after: Option<u64> },
    /// Something must be done at `via` first, such as signing in. Without `back`, the browser returns to where it was.
    Detour { via: &'static str, back: Option<String> },
    /// The form is from an earlier session of the same person.
    Outdated,
    /// The form has just been sent, and this was its answer.
    Repeat(Answer),
}

/// The frame carries it to the next page.
#[derive(Clone)]
pub struct Notice(pub Message);

pub fn show(template: impl Template) -> Reply {
    let html = template.render().map_err(|error| Error::Unavailable(error.into()))?;
    Ok(Html(html).into_response())
}

/// Always 303: after a 307 the browser would post the form again, to whoever comes next.
pub fn see_other(location: &str) -> Response {
    Redirect::to(location).into_response()
}

/// Redirects to a page that says what was done.
pub fn done(location: &str, notice: impl Into<Message>) -> Reply {
    let mut response = see_other(location);
    response.extensions_mut().insert(Notice(notice.into()));
    Ok(response)
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<Message>) -> Self {
        Self::Page { status, message: message.into(), retry_after: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if let Error::SignInTooOld = error {
            return Self::Detour { via: "/login", back: None };
        }
        let status = match status_of(&error) {
            // A 401 would make the browser ask for a password of its own.
            StatusCode::UNAUTHORIZED => StatusCode::BAD_REQUEST,
            status => status,
        };
        let message = match error {
            Error::Unavailable(ref cause) => {
                tracing::error!(cause = ?format!("{cause:#}"), "a page could not be shown");
                t!("The service cannot answer right now. Try again in a moment.")
            }
            _ => error.message(),
        };
        Self::Page { status, message, retry_after: retry_after(&error) }
    }
}

impl From<BodyError> for Failure {
    fn from(error: BodyError) -> Self {
        Self::new(error.status(), error.message())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = match &self {
            Self::Detour { via, back: Some(back) } => {
                see_other(&redirect::with_params(via, &[("next", &redirect::without_secrets(back))]))
            }
            Self::Detour { via, back: None } => see_other(via),
            Self::Outdated => StatusCode::FORBIDDEN.into_response(),
            Self::Repeat(answer) => return answer.clone().into_response(),
            Self::Page { status, message, retry_after } => {
                (*status, retry_after.map(|seconds| [(RETRY_AFTER, seconds)]), sentence(message)).into_response()
            }
        };
        response.extensions_mut().insert(self);
        response
    }
}
