//! Who may see a page or post a form. A handler names the one that it needs, and gets no other.
//!
//! As extractors these types serve GET alone, so a session reaches a POST handler only through [`Posted`].

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use url::Url;

use super::form::Form;
use super::frame::submission::refuse_repeat;
use super::frame::{SESSION_FORM, STRANGER_FORM, Visit};
use super::page::Page;
use super::reply::Failure;
use crate::app::App;
use crate::http::body;
use crate::policy::redirect;
use crate::service::accounts::Session;

/// Anybody, signed in or not.
pub struct Stranger(pub Arc<Visit>);

/// A signed-in person. Others are sent to sign in, and come back.
pub struct Person {
    pub session: Session,
    pub page: Page,
}

/// A signed-in person who may still have to set up the two-step sign-in that `require_totp` asks for.
pub struct Newcomer {
    pub session: Session,
    pub visit: Arc<Visit>,
}

/// A person who signed in recently enough to change their account.
pub struct Fresh {
    pub session: Session,
    pub visit: Arc<Visit>,
}

/// A signed-in admin. Members get a 403.
pub struct Admin {
    pub session: Session,
    pub page: Page,
}

/// An admin who signed in recently enough to change who can get in.
pub struct FreshAdmin(pub Admin);

/// A form of at most `LIMIT` bytes that `Who` really sent from one of our pages.
pub struct Posted<Who, const LIMIT: usize = { body::MAX_FORM }>(pub Who, pub Form);

pub trait Principal: Sized + Send {
    /// `back` is the page to return to after a detour.
    fn admit(visit: &Arc<Visit>, back: &str) -> Result<Self, Failure>;

    fn accepts(visit: &Visit, token: &str) -> bool {
        let key = visit.service.mac_key();
        visit.session.as_ref().is_some_and(|session| key.verify_hex(SESSION_FORM, &[session.id.as_bytes()], token))
    }
}

impl Principal for Stranger {
    fn admit(visit: &Arc<Visit>, _: &str) -> Result<Self, Failure> {
        Ok(Self(Arc::clone(visit)))
    }

    fn accepts(visit: &Visit, token: &str) -> bool {
        visit.service.mac_key().verify_hex(STRANGER_FORM, &[visit.browser_id.as_bytes()], token)
    }
}

impl Principal for Newcomer {
    fn admit(visit: &Arc<Visit>, back: &str) -> Result<Self, Failure> {
        let session = visit.session.clone().ok_or_else(|| detour("/login", back))?;
        Ok(Self { session, visit: Arc::clone(visit) })
    }
}

impl Principal for Person {
    fn admit(visit: &Arc<Visit>, back: &str) -> Result<Self, Failure> {
        let Newcomer { session, .. } = Newcomer::admit(visit, back)?;
        if visit.config.settings.require_totp && !session.has_totp {
            return Err(detour("/account/two-step", back));
        }
        Ok(Self { session, page: visit.page.clone() })
    }
}

impl Principal for Fresh {
    fn admit(visit: &Arc<Visit>, back: &str) -> Result<Self, Failure> {
        let Person { session, .. } = Person::admit(visit, back)?;
        Newcomer { session, visit: Arc::clone(visit) }.fresh(back)
    }
}

impl Newcomer {
    pub fn fresh(self, back: &str) -> Result<Fresh, Failure> {
        let Self { session, visit } = self;
        if visit.service.accounts.is_fresh(&session) {
            Ok(Fresh { session, visit })
        } else {
            Err(detour("/login", back))
        }
    }
}

impl Principal for Admin {
    fn admit(visit: &Arc<Visit>, back: &str) -> Result<Self, Failure> {
        let Person { session, page } = Person::admit(visit, back)?;
        session.person().require_admin()?;
        Ok(Self { session, page })
    }
}

impl Principal for FreshAdmin {
    fn admit(visit: &Arc<Visit>, back: &str) -> Result<Self, Failure> {
        let admin = Admin::admit(visit, back)?;
        if visit.service.accounts.is_fresh(&admin.session) { Ok(Self(admin)) } else { Err(detour("/login", back)) }
    }
}

/// Sends the browser to `path`, and from there to `back`.
pub fn detour(path: &str, back: &str) -> Failure {
    Failure::Detour(redirect::with_params(path, &[("next", &redirect::without_secrets(back))]))
}

macro_rules! extract_for_reading {
    ($($principal:ty),+) => {$(
        impl FromRequestParts<App> for $principal {
            type Rejection = Failure;

            async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Failure> {
                if !parts.method.is_safe() {
                    return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, t!("this page takes no form")));
                }
                let visit = Visit::read(parts, app).await?;
                Self::admit(&visit, &visit.page.here)
            }
        }
    )+};
}
extract_for_reading!(Stranger, Newcomer, Person, Fresh, Admin, FreshAdmin);

impl<Who: Principal, const LIMIT: usize> FromRequest<App> for Posted<Who, LIMIT> {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &App) -> Result<Self, Failure> {
        let (mut parts, body) = request.into_parts();
        let visit = Visit::read(&mut parts, app).await?;
        if !is_from_our_page(&parts.headers, &visit.config.issuer) {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                t!("this form was sent from another site, so nothing was done"),
            ));
        }
        let body = body::read(body, LIMIT).await?;
        let form = Form::parse(&body);
        let who = admit_sender::<Who>(&visit, &parts, &form);
        // A preview changes nothing.
        if form.optional("preview").is_none() {
            refuse_repeat(&visit, &parts, &body, who.is_ok()).await?;
        }
        Ok(Self(who?, form))
    }
}

fn admit_sender<Who: Principal>(visit: &Arc<Visit>, parts: &Parts, form: &Form) -> Result<Who, Failure> {
    let who = Who::admit(visit, &page_of_form(&parts.headers, &visit.page)).map_err(|failure| match failure {
        Failure::Detour(location) if !["/logout", "/end-session"].contains(&visit.page.path()) => {
            Failure::Detour(redirect::with_params(&location, &[("unsaved", "yes")]))
        }
        other => other,
    })?;
    if !Who::accepts(visit, form.text("csrf").split('_').next().unwrap_or_default()) {
        let message = "this form is out of date, or the browser refuses cookies, so nothing was done. \
                       Go back, reload the page and try again";
        return Err(Failure::new(StatusCode::FORBIDDEN, message));
    }
    Ok(who)
}

/// What the browser says about a form's source. If it says nothing, the token alone decides.
fn is_from_our_page(headers: &HeaderMap, issuer: &str) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site == "same-origin" || site == "none";
    }
    headers.get(header::ORIGIN).is_none_or(|origin| {
        let host = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
        origin == issuer || host.zip(headers.get(header::HOST)).is_some_and(|(host, ours)| ours == host)
    })
}

/// Where to try again when a form arrives after its session has ended.
fn page_of_form(headers: &HeaderMap, page: &Page) -> String {
    let referrer = headers.get(header::REFERER).and_then(|value| Url::parse(value.to_str().ok()?).ok());
    referrer.map_or_else(|| page.here.clone(), |url| url[url::Position::BeforePath..].to_owned())
}
