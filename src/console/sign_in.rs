//! Signing in and out.

use askama::Template;
use axum::response::Response;
use axum::routing::{get, post};

use super::cookies;
use super::extractors::{Newcomer, Posted, Stranger, detour};
use super::form::{Form, Query};
use super::frame::Visit;
use super::page::Page;
use super::passkeys::answer;
use super::reply::{Reply, done, see_other};
use super::routes::Routes;
use super::words::link;
use crate::message::Message;
use crate::policy::redirect;
use crate::service::accounts::{Browser, Factors, Prompt, SignIn, SignedIn};
use crate::service::grants::SIGN_IN_ASKED;
use crate::service::model::Provider;

pub fn routes() -> Routes {
    Routes::default()
        .route("/", get(home))
        .route("/login", get(ask).post(sign_in))
        .route("/two-step", get(ask_for_code).post(give_code))
        .route("/logout", post(sign_out))
}

#[derive(Template)]
#[template(path = "login.html")]
struct LoginPage<'a> {
    page: &'a Page,
    form: &'a Form,
    awaits_setup: bool,
    passwords: bool,
    sends_mail: bool,
    providers: Vec<Provider>,
    prompt: Option<Prompt>,
}

#[derive(Template)]
#[template(path = "code.html")]
struct CodePage<'a> {
    page: &'a Page,
    form: &'a Form,
    factors: Factors,
    prompt: Option<Prompt>,
}

impl LoginPage<'_> {
    /// Whether an application has asked for a new sign-in, which a provider must then ask for too.
    fn is_demanded(&self) -> bool {
        self.form.text("next").contains(SIGN_IN_ASKED)
    }
}

async fn home(Stranger(visit): Stranger) -> Reply {
    Ok(see_other(match &visit.session {
        None => "/login",
        Some(_) if visit.page.is_admin() => "/admin",
        Some(_) => "/keys",
    }))
}

async fn ask(Stranger(visit): Stranger, Query(query): Query) -> Reply {
    let name = query.optional("login_hint").or(visit.session.as_ref().map(|session| session.user.name.as_str()));
    let form = Form::default().with("next", next(&query)).with("username", name.unwrap_or_default());
    login_page(&visit, &form.with("unsaved", query.text("unsaved"))).await
}

async fn sign_in(Posted(Stranger(visit), form): Posted<Stranger>) -> Reply {
    let accounts = &visit.service.accounts;
    let step = match answer(&form) {
        Some(answer) => accounts.sign_in_with_passkey(answer, browser(&visit)).await.map(SignIn::Done),
        None => accounts.sign_in(form.text("username"), form.exact("password"), browser(&visit)).await,
    };
    match step {
        Ok(step) => go_on(&visit, &step, next(&form)),
        Err(error) => login_page(&visit, &form.rejected(error)?).await,
    }
}

async fn ask_for_code(Stranger(visit): Stranger, Query(query): Query) -> Reply {
    code_page(&visit, &Form::default().with("next", next(&query))).await
}

async fn give_code(Posted(Stranger(visit), form): Posted<Stranger>) -> Reply {
    let ticket = visit.cookies.get(cookies::SECOND_STEP).unwrap_or_default();
    let finished = match answer(&form) {
        Some(answer) => visit.service.accounts.finish_sign_in_with_passkey(ticket, answer, browser(&visit)).await,
        None => visit.service.accounts.finish_sign_in(ticket, form.text("code"), browser(&visit)).await,
    };
    match finished {
        Ok(signed_in) => {
            let mut response = with_session(&visit, &signed_in, see_other(next(&form)));
            visit.cookies.remove(&mut response, cookies::SECOND_STEP);
            Ok(response)
        }
        Err(error) => code_page(&visit, &form.with("code", "").rejected(error)?).await,
    }
}

async fn sign_out(Posted(Newcomer { session, visit }, _): Posted<Newcomer>) -> Reply {
    visit.service.accounts.sign_out(&session, &session.id).await?;
    signed_out(&visit, t!("You are signed out."))
}

pub fn signed_out(visit: &Visit, notice: impl Into<Message>) -> Reply {
    let mut response = done("/login", notice)?;
    visit.cookies.remove(&mut response, cookies::SESSION);
    Ok(response)
}

async fn code_page(visit: &Visit, form: &Form) -> Reply {
    let ticket = visit.cookies.get(cookies::SECOND_STEP).unwrap_or_default();
    let Some((factors, prompt)) = visit.service.accounts.second_step(ticket, browser(visit)).await? else {
        return Err(detour("/login", next(form)));
    };
    show_to_stranger(visit, form, CodePage { page: &visit.page, form, factors, prompt })
}

pub async fn login_page(visit: &Visit, form: &Form) -> Reply {
    let awaits_setup = visit.service.accounts.awaits_setup().await?;
    let sends_mail = visit.service.accounts.sends_mail().await?;
    let (passwords, providers) = (visit.config.settings.passwords, visit.service.providers.list_enabled().await?);
    let prompt = match &visit.session {
        // They have come to keep their keys from pausing, which only their provider can do.
        Some(session) if next(form) == "/" && !visit.service.accounts.uses_password(session).await? => None,
        _ => visit.service.accounts.sign_in_prompt(browser(visit), next(form).starts_with("/login/")).await?,
    };
    let page = &visit.page;
    show_to_stranger(visit, form, LoginPage { page, form, awaits_setup, passwords, sends_mail, providers, prompt })
}

/// Shows a form that needs no session, with the cookie that its token is bound to.
pub fn show_to_stranger(visit: &Visit, form: &Form, template: impl Template) -> Reply {
    Ok(with_browser_id(visit, form.show(template)?))
}

pub fn with_browser_id(visit: &Visit, mut response: Response) -> Response {
    if visit.cookies.get(cookies::BROWSER).is_none() {
        visit.cookies.set(&mut response, cookies::BROWSER, &visit.browser_id);
    }
    response
}

pub fn browser(visit: &Visit) -> Browser<'_> {
    Browser {
        id: &visit.browser_id,
        address: visit.address,
        user_agent: &visit.user_agent,
        mark: visit.cookies.get(cookies::MARK),
        session: visit.session.as_ref(),
    }
}

/// After the password or the provider: on to `next`, by way of the second step if the person has one.
pub fn go_on(visit: &Visit, step: &SignIn, next: &str) -> Reply {
    match step {
        SignIn::Done(signed_in) => Ok(with_session(visit, signed_in, see_other(next))),
        SignIn::NeedsCode(ticket) => {
            let mut response = see_other(&redirect::with_params("/two-step", &[("next", next)]));
            visit.cookies.set(&mut response, cookies::SECOND_STEP, ticket.expose());
            Ok(response)
        }
    }
}

pub fn with_session(visit: &Visit, signed_in: &SignedIn, mut response: Response) -> Response {
    visit.cookies.set(&mut response, cookies::SESSION, signed_in.cookie.expose());
    visit.cookies.set(&mut response, cookies::MARK, &signed_in.mark);
    response
}

/// The page to go on to, which is always one of ours.
pub fn next(form: &Form) -> &str {
    redirect::local_path(form.exact("next")).unwrap_or("/")
}

/// A link that keeps the page to go on to, and with it an application's `ui_locales`.
pub fn onward(path: &str, form: &Form) -> String {
    link(path, Some(("next", next(form))).filter(|(_, next)| *next != "/"))
}
