//! Who may see a page or post a form. A handler names the one that it needs, and gets no other.
//!
//! As extractors these types serve GET alone, so a session reaches a POST handler only through [`Posted`].

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use url::Url;

use super::form::Form;
use super::frame::interrupted::{Pending, Sent, is_kept};
use super::frame::submission::refuse_repeat;
use super::frame::{SESSION_FORM, STRANGER_FORM, Visit, note_pending};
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

/// An admin who signed in recently enough to give lasting power.
pub struct FreshAdmin(pub Admin);

/// A form of at most `LIMIT` bytes that `Who` really sent from one of our pages.
pub struct Posted<Who, const LIMIT: usize = { body::MAX_FORM }>(pub Who, pub Form);

pub trait Principal: Sized + Send {
    const HAS_SESSION: bool = true;

    /// `back` is the page to return to after a detour.
    fn admit(visit: &Arc<Visit>, back: &str) -> Result<Self, Failure>;

    fn accepts(visit: &Visit, token: &str) -> bool {
        let key = visit.service.mac_key();
        visit.session.as_ref().is_some_and(|session| key.verify_hex(SESSION_FORM, &[session.id.as_bytes()], token))
    }
}

impl Principal for Stranger {
    const HAS_SESSION: bool = false;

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
        if visit.config.settings.require_totp && !session.has_second_step {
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

/// Sends the browser to `via`, and from there to `back`.
pub fn detour(via: &'static str, back: &str) -> Failure {
    Failure::Detour { via, back: Some(back.into()) }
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
        let body = body::read(body, LIMIT).await;
        let form = Form::parse(body.as_deref().unwrap_or_default()).with_file(parts.extensions.remove());
        let visit = Visit::read_with(&mut parts, app, &form).await?;
        if !is_from_our_page(&parts.headers, &visit.config.issuer) {
            return Err(Failure::new(
                StatusCode::FORBIDDEN,
                t!("this form was sent from another site, so nothing was done"),
            ));
        }
        let (body, back) = (body?, page_of_form(&parts.headers, &visit.page));
        let who = admit_sender::<Who>(&visit, &back, &form);
        // A preview changes nothing.
        if form.optional("preview").is_none() {
            refuse_repeat(&visit, &parts, &body, who.is_ok()).await?;
        }
        if !Who::HAS_SESSION {
            return Ok(Self(who?, form));
        }
        let owner = match (&who, &visit.session) {
            (Ok(_), Some(session)) => Some(session.user.id.clone()),
            _ => visit.owner_of(form.text("csrf")).map(str::to_owned),
        };
        let (form, back) = match (form.optional("resume"), &who) {
            (Some(id), Ok(_)) => resumed(&visit, id).await?,
            // It is still kept.
            (Some(id), Err(Failure::Detour { .. } | Failure::Outdated)) => {
                return Err(detour("/login", &redirect::with_params("/resume", &[("form", id)])));
            }
            _ => (form, back),
        };
        note_pending(&parts, Pending { back, sent: owner.map(|owner| (owner, form.clone())) });
        Ok(Self(who?, form))
    }
}

fn admit_sender<Who: Principal>(visit: &Arc<Visit>, back: &str, form: &Form) -> Result<Who, Failure> {
    let (who, token) = (Who::admit(visit, back)?, form.text("csrf"));
    if Who::accepts(visit, token.split('_').next().unwrap_or_default()) {
        return Ok(who);
    }
    let is_own = visit.session.as_ref().is_some_and(|session| visit.owner_of(token) == Some(&session.user.id));
    if Who::HAS_SESSION && is_own && is_kept(visit.page.path(), form) {
        return Err(Failure::Outdated);
    }
    let message = t!("this form is out of date, or the browser refuses cookies, so nothing was done. \
                      Go back, reload the page and try again");
    Err(Failure::new(StatusCode::FORBIDDEN, message))
}

/// The kept form, which works once and only where it was sent, and the page that it was on.
async fn resumed(visit: &Visit, id: &str) -> Result<(Form, String), Failure> {
    let sent = Sent::find(visit, id).await?;
    if sent.action != visit.page.here {
        return Err(Failure::new(StatusCode::FORBIDDEN, t!("this form was meant for another page")));
    }
    Sent::forget(visit, id).await?;
    Ok((sent.form(), sent.back))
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
pub fn page_of_form(headers: &HeaderMap, page: &Page) -> String {
    let referrer = headers.get(header::REFERER).and_then(|value| Url::parse(value.to_str().ok()?).ok());
    referrer.map_or_else(|| page.here.clone(), |url| url[url::Position::BeforePath..].to_owned())
}
