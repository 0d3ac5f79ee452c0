//! Going to a provider and coming back, to sign in or to link an account there. And unlinking one.

use askama::Template;
use axum::extract::{Path, RawQuery};
use axum::routing::get;

use super::extractors::{Fresh, Posted, Stranger};
use super::form::{Form, Query};
use super::frame::Visit;
use super::page::Page;
use super::reply::{Reply, done, see_other, show};
use super::routes::Routes;
use super::sign_in::{browser, go_on, login_page, next, show_to_stranger, signed_out, with_browser_id};
use crate::error::{Error, Result};
use crate::policy::params::Params;
use crate::service::model::Provider;
use crate::service::providers::Outcome;

pub fn routes() -> Routes {
    Routes::default()
        .route("/login/{name}", get(sign_in))
        .route("/login/{name}/callback", get(come_back))
        .route("/login/{name}/link", get(ask_link).post(link))
        .route("/login/{name}/invitation", get(ask_invitation).post(accept_invitation))
        .route("/account/unlink/{name}", get(ask_unlink).post(unlink))
}

/// Linking begins with a form, so that no other site can choose the account that somebody is linked to.
#[derive(Template)]
#[template(path = "provider_link.html")]
struct LinkPage<'a> {
    page: &'a Page,
    provider: &'a Provider,
    username: &'a str,
    invitation: Option<&'a str>,
}

#[derive(Template)]
#[template(path = "provider_unlink.html")]
struct UnlinkPage<'a> {
    page: &'a Page,
    provider: &'a Provider,
}

async fn sign_in(Stranger(visit): Stranger, Path(name): Path<String>, Query(query): Query) -> Reply {
    let leaving = async {
        let provider = visit.service.providers.get_enabled(&name).await?;
        visit
            .service
            .providers
            .begin_sign_in(&provider, next(&query), query.is("prompt", "login"), browser(&visit))
            .await
    };
    match leaving.await {
        Ok(location) => Ok(with_browser_id(&visit, see_other(&location))),
        Err(error) => try_again(&visit, next(&query), error).await,
    }
}

async fn come_back(Stranger(visit): Stranger, Path(name): Path<String>, RawQuery(query): RawQuery) -> Reply {
    let answer = Params::parse(query.unwrap_or_default().as_bytes());
    let callback = visit.service.providers.read_callback(&name, answer, browser(&visit)).await?;
    match (visit.service.providers.finish(&callback, browser(&visit)).await, callback.next()) {
        (Ok(Outcome::SignedIn(step)), next) => go_on(&visit, &step, next.unwrap_or("/")),
        (Ok(Outcome::Linked(provider)), _) => {
            done("/account", t!("You can now sign in with {label}.", label = provider.label))
        }
        (Ok(Outcome::Again(location)), _) => Ok(see_other(&location)),
        (Err(error), Some(next)) => try_again(&visit, next, error).await,
        (Err(error), None) => Err(error.into()),
    }
}

/// The sign-in page with the cause, so that another way in still leads to the client that is waiting.
async fn try_again(visit: &Visit, next: &str, error: Error) -> Reply {
    login_page(visit, &Form::default().with("next", next).rejected(error)?).await
}

async fn ask_link(Fresh { session, visit }: Fresh, Path(name): Path<String>) -> Reply {
    let provider = visit.service.providers.get_enabled(&name).await?;
    show(LinkPage { page: &visit.page, provider: &provider, username: &session.user.name, invitation: None })
}

async fn link(Path(name): Path<String>, Posted(Fresh { session, visit }, _): Posted<Fresh>) -> Reply {
    let provider = visit.service.providers.get_enabled(&name).await?;
    let location = visit.service.providers.begin_linking(&provider, &session, browser(&visit)).await?;
    Ok(with_browser_id(&visit, see_other(&location)))
}

async fn ask_invitation(Stranger(visit): Stranger, Path(name): Path<String>, Query(query): Query) -> Reply {
    let (provider, token) = (visit.service.providers.get_enabled(&name).await?, query.text("token"));
    let invited = visit.service.accounts.invited_user(token).await?;
    let invited = invited.ok_or_else(|| Error::NotFound(t!("this link sets a password, and links no provider")))?;
    let page = LinkPage { page: &visit.page, provider: &provider, username: &invited.name, invitation: Some(token) };
    show_to_stranger(&visit, &query, page)
}

async fn accept_invitation(Path(name): Path<String>, Posted(Stranger(visit), form): Posted<Stranger>) -> Reply {
    let provider = visit.service.providers.get_enabled(&name).await?;
    Ok(see_other(&visit.service.providers.begin_invitation(&provider, form.text("token"), browser(&visit)).await?))
}

async fn ask_unlink(fresh: Fresh, Path(name): Path<String>) -> Reply {
    show(UnlinkPage { page: &fresh.visit.page, provider: &linked_provider(&fresh, &name).await? })
}

async fn unlink(Path(name): Path<String>, Posted(Fresh { session, visit }, _): Posted<Fresh>) -> Reply {
    let (_, provider) = visit.service.providers.unlink(session.person(), &session.user.id, &name).await?;
    let notice = t!("{label} is unlinked.", label = provider.label);
    let browsers = visit.service.accounts.browsers(&session).await?;
    if browsers.iter().any(|browser| browser.id == session.id) {
        done("/account", notice)
    } else {
        signed_out(&visit, notice)
    }
}

async fn linked_provider(Fresh { session, visit }: &Fresh, name: &str) -> Result<Provider> {
    let mut identities = visit.service.providers.identities(session.person(), &session.user.id).await?.into_iter();
    let linked = identities.find(|(provider, identity)| provider.name == name && identity.is_some());
    linked.map(|(provider, _)| provider).ok_or_else(|| Error::NotFound(t!("you are not linked to that provider")))
}
