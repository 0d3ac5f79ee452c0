//! The authorization endpoint (RFC 6749 §4.1.1). Access to a resource is always asked for, and a sign-in alone
//! only the first time.

use askama::Template;
use axum::Extension;
use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::middleware::from_fn;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use super::connections;
use super::consent::{Answer, Channel, Consent};
use super::cross_site::post_as_get;
use super::extractors::{Person, Posted, Principal, Stranger};
use super::form::Form;
use super::frame::Visit;
use super::frame::submission::NotRepeated;
use super::page::Page;
use super::reply::{Reply, done, see_other, show};
use super::routes::Routes;
use crate::app::App;
use crate::app::address::ClientAddress;
use crate::error::{Error, OAuthCode, Result};
use crate::http::problem::status_of;
use crate::message::Message;
use crate::policy::client_metadata::is_https;
use crate::policy::redirect;
use crate::service::Service;
use crate::service::accounts::Session;
use crate::service::grants::{
    AuthorizationRequest, Offers, Prerequisite, Refusal, SIGN_IN_ASKED, Stage, WITH_RESOURCE,
};

pub fn routes() -> Routes {
    Routes::default().route("/authorize", get(ask).post(answer).layer(from_fn(post_as_get)))
}

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    page: &'a Page,
    code: &'a str,
    cause: Message,
    unknown_client: bool,
    /// A client whose id is its document's URL never registers.
    may_register_again: bool,
    /// Where the client listens, and the link that tells it of the error.
    back: Option<(String, String)>,
}

async fn ask(Stranger(visit): Stranger, RawQuery(query): RawQuery) -> Reply {
    let (service, query) = (&visit.service, query.unwrap_or_default());
    let request = match service.grants.authorization_request(&query, Stage::Asking, visit.address).await {
        Ok(request) => request,
        Err(refusal) => return refuse(&visit.page, *refusal),
    };
    match service.grants.prerequisite(&request, visit.session.as_ref()) {
        Prerequisite::None => {}
        Prerequisite::SignIn(asked_at) => return Ok(to_sign_in(&visit.page, &request, asked_at)),
        Prerequisite::Impossible(error) => return give_up(&visit, request, error).await,
    }
    let Person { session, page } = match Person::admit(&visit, &visit.page.here) {
        Err(_) if request.is_silent() => {
            let error = OAuthCode::InteractionRequired.because(t!("the person has to set up two-step sign-in"));
            return give_up(&visit, request, error).await;
        }
        person => person?,
    };
    if let Some(location) = service.grants.repeat_sign_in(&session, &request).await? {
        return Ok(see_other(&location));
    }
    if request.is_silent() {
        return give_up(&visit, request, OAuthCode::ConsentRequired.because(t!("the person has to be asked"))).await;
    }
    let offers = match request.is_sign_in_alone {
        true => service.grants.offers(&session, &request.ask).await?,
        false => service.grants.offers_to_show(&session, &request.ask, "authorize", visit.address).await?,
    };
    let consent = consent(service, &session, &request, &offers).await?;
    let form = Form::default().with("ticket", service.grants.consent_ticket(&request)?);
    show_consent(&page, &request, &consent, &consent.preselect(service, &session, form).await?)
}

async fn answer(
    State(App { service, .. }): State<App>,
    ClientAddress(address): ClientAddress,
    RawQuery(query): RawQuery,
    Posted(Person { session, page }, form): Posted<Person>,
) -> Reply {
    let request =
        match service.grants.authorization_request(&query.unwrap_or_default(), Stage::Answering, address).await {
            Ok(request) => request,
            Err(refusal) => return refuse(&page, *refusal),
        };
    // `max_age` can run out while the page is open.
    if let Prerequisite::SignIn(asked_at) = service.grants.prerequisite(&request, Some(&session))
        && !form.is("decision", "deny")
    {
        return Ok(to_sign_in(&page, &request, asked_at));
    }
    let offers = service.grants.offers(&session, &request.ask).await?;
    let consent = consent(&service, &session, &request, &offers).await?;
    let form = consent.complete(&service, &session, form).await?;
    let location = match consent.answer(&page, &form) {
        _ if request.is_sign_in_alone && form.is("decision", "allow") => {
            service.grants.allow_sign_in(&session, &request, form.text("ticket")).await
        }
        Ok(Answer::Preview) => return show_consent(&page, &request, &consent, &form),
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
        // Only the service knows whether a code may still be handed out.
        Ok(Some(location)) if form.is("decision", "allow") => {
            Ok((Extension(NotRepeated), see_other(&location)).into_response())
        }
        Ok(Some(location)) => Ok(see_other(&location)),
        Ok(None) => {
            done("/applications", t!("{name} is connected. You can return to it.", name = request.ask.client.name))
        }
        Err(error) => show_consent(&page, &request, &consent, &form.rejected(error)?),
    }
}

async fn consent<'a>(
    service: &Service,
    session: &Session,
    request: &'a AuthorizationRequest,
    offers: &'a Offers,
) -> Result<Consent<'a>> {
    let scopes = request.openid.as_ref().map(|openid| openid.request.scopes.clone()).unwrap_or_default();
    let consent = Consent::new(&request.ask.client, Channel::Redirect { uri: &request.reply.redirect_uri }, offers);
    consent.disclosing(service, &session.user, &scopes).await
}

fn show_consent(page: &Page, request: &AuthorizationRequest, consent: &Consent<'_>, form: &Form) -> Reply {
    if !request.is_sign_in_alone {
        return consent.show(page, form);
    }
    let with_resource = request.may_have_resource().then(|| format!("{}&{WITH_RESOURCE}=yes", page.here));
    consent.show_sign_in(page, form, with_resource)
}

fn to_sign_in(page: &Page, request: &AuthorizationRequest, asked_at: Option<String>) -> Response {
    let back = asked_at.map_or(page.here.clone(), |value| format!("{}&{SIGN_IN_ASKED}={value}", page.here));
    let hint = request.login_hint.as_deref().map(|hint| ("login_hint", hint));
    let params: Vec<_> = [("next", back.as_str())].into_iter().chain(hint).collect();
    see_other(&redirect::without_secrets(&redirect::with_params("/login", &params)))
}

/// For a request that is in order, and cannot be met.
async fn give_up(visit: &Visit, request: AuthorizationRequest, error: Error) -> Reply {
    if visit.service.grants.may_answer_unseen(&request).await? {
        return Ok(see_other(&request.reply.with_error(&error)));
    }
    refuse(&visit.page, Refusal { error, reply: Some(request.reply) })
}

fn refuse(page: &Page, Refusal { error, reply }: Refusal) -> Reply {
    match &reply {
        Some(reply) if reply.trusted => return Ok(see_other(&reply.with_error(&error))),
        _ if matches!(error, Error::Unavailable(_) | Error::Throttled { .. }) => return Err(error.into()),
        _ => {}
    }
    let query = Form::parse(page.here.split_once('?').unwrap_or_default().1.as_bytes());
    let unknown_client = matches!(error, Error::OAuth(OAuthCode::InvalidClient, _));
    let mut response = show(RefusalPage {
        page,
        code: error.code(),
        cause: error.message(),
        unknown_client,
        may_register_again: unknown_client && !is_https(query.text("client_id")),
        back: reply.map(|reply| (redirect::destination(&reply.redirect_uri), reply.with_error(&error))),
    })?;
    *response.status_mut() =
        Some(status_of(&error)).filter(StatusCode::is_server_error).unwrap_or(StatusCode::BAD_REQUEST);
    Ok(response)
}
