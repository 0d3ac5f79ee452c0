//! The authorization endpoint (RFC 6749 §4.1.1). A GET stores nothing, and consent is always asked for.

use askama::Template;
use axum::Extension;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::get;

use super::connections;
use super::consent::{Answer, Channel, Consent};
use super::extractors::{Person, Posted, Principal, Stranger};
use super::form::Form;
use super::frame::submission::NotRepeated;
use super::page::{Page, sentence};
use super::reply::{Reply, done, see_other, show};
use super::routes::Routes;
use crate::app::App;
use crate::app::address::ClientAddress;
use crate::error::{Error, OAuthCode};
use crate::http::problem::status_of;
use crate::policy::redirect;
use crate::service::grants::{AuthorizationRequest, Offers, Refusal};

pub fn routes() -> Routes {
    Routes::default().route("/authorize", get(ask).post(answer))
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    page: &'a Page,
    code: &'a str,
    cause: String,
    unknown_client: bool,
    /// Where the client listens, and the link that tells it of the error.
    back: Option<(String, String)>,
}

async fn ask(Stranger(visit): Stranger, RawQuery(query): RawQuery) -> Reply {
    let service = &visit.service;
    let request = match service.grants.authorization_request(&query.unwrap_or_default(), visit.address).await {
        Ok(request) => request,
        Err(refusal) => return refuse(&visit.page, *refusal),
    };
    let Person { session, page } = Person::admit(&visit, &visit.page.here)?;
    let offers = service.grants.offers_to_show(&session, &request.ask, "authorize", visit.address).await?;
    let consent = consent(&request, &offers);
    let form = Form::default().with("ticket", service.grants.consent_ticket()?);
    consent.show(&page, &consent.preselect(service, &session, form).await?)
}

async fn answer(
    State(App { service, .. }): State<App>,
    ClientAddress(address): ClientAddress,
    RawQuery(query): RawQuery,
    Posted(Person { session, page }, form): Posted<Person>,
) -> Reply {
    let request = match service.grants.authorization_request(&query.unwrap_or_default(), address).await {
        Ok(request) => request,
        Err(refusal) => return refuse(&page, *refusal),
    };
    let offers = service.grants.offers(&session, &request.ask).await?;
    let consent = consent(&request, &offers);
    let form = consent.complete(&service, &session, form).await?;
    let location = match consent.answer(&form) {
        Ok(Answer::Preview) => return consent.show(&page, &form),
        Ok(Answer::Deny) => service.grants.deny_authorization(&session, &request).await.map(Some),
        Ok(Answer::Allow(offer, choice)) => {
            let resource = &offer.resource;
            match service
                .grants
                .allow_authorization(&session, &request, form.text("ticket"), Some(&resource.id), &choice)
                .await
            {
                Ok(Some(location)) if service.connections.is_missing(&session, resource).await? => {
                    connections::before(&service, &session, resource, &location).await.map(Some)
                }
                allowed => allowed,
            }
        }
        Err(error) => Err(error),
    };
    match location {
        // Only `allow_authorization` knows whether a code may still be handed out.
        Ok(Some(location)) if form.is("decision", "allow") => {
            Ok((Extension(NotRepeated), see_other(&location)).into_response())
        }
        Ok(Some(location)) => Ok(see_other(&location)),
        Ok(None) => done("/applications", format!("{} is connected. You can return to it.", request.ask.client.name)),
        Err(error) => consent.show(&page, &form.rejected(error)?),
    }
}

fn consent<'a>(request: &'a AuthorizationRequest, offers: &'a Offers) -> Consent<'a> {
    Consent::new(&request.ask.client, Channel::Redirect { uri: &request.reply.redirect_uri }, offers)
}

fn refuse(page: &Page, Refusal { error, reply }: Refusal) -> Reply {
    match &reply {
        Some(reply) if reply.trusted => return Ok(see_other(&reply.with_error(&error))),
        _ if matches!(error, Error::Unavailable(_) | Error::Throttled { .. }) => return Err(error.into()),
        _ => {}
    }
    let mut response = show(RefusalPage {
        page,
        code: error.code(),
        cause: sentence(&error.to_string()),
        unknown_client: matches!(error, Error::OAuth(OAuthCode::InvalidClient, _)),
        back: reply.map(|reply| (redirect::destination(&reply.redirect_uri), reply.with_error(&error))),
    })?;
    *response.status_mut() =
        Some(status_of(&error)).filter(StatusCode::is_server_error).unwrap_or(StatusCode::BAD_REQUEST);
    Ok(response)
}
