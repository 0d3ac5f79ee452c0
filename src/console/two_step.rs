//! Setting up an authenticator app, and its recovery codes.

use askama::Template;
use axum::response::Response;
use axum::routing::{get, post};
use qrcode::{Color, QrCode};

use super::cookies;
use super::extractors::{Fresh, Newcomer, Posted};
use super::form::{Form, Query};
use super::frame::Visit;
use super::page::Page;
use super::reply::{Reply, done, show};
use super::routes::Routes;
use crate::crypto::secret::Secret;
use crate::policy::redirect;
use crate::service::accounts::{Enrolment, Factors, RelyingParty, Session};

const PATH: &str = "/account/two-step";
/// The blank modules that a scanner needs around a QR code.
const QUIET_ZONE: usize = 4;

pub fn routes() -> Routes {
    Routes::default()
        .route(PATH, get(open).post(enable))
        .route("/account/two-step/recovery-codes", post(renew_codes))
        .route("/account/two-step/off", post(disable))
}

#[derive(Template)]
#[template(path = "totp_enrol.html")]
struct EnrolPage<'a> {
    page: &'a Page,
    form: &'a Form,
    required: bool,
    offers_passkey: bool,
    qr: Option<Qr>,
    enrolment: &'a Enrolment,
}

#[derive(Template)]
#[template(path = "totp_manage.html")]
struct ManagePage<'a> {
    page: &'a Page,
    required: bool,
    factors: Factors,
}

#[derive(Template)]
#[template(path = "totp_codes.html")]
struct CodesPage<'a> {
    page: &'a Page,
    codes: String,
    has_passkey: bool,
    next: &'a str,
}

/// A square of `size` modules, and the SVG path of the dark ones.
struct Qr {
    size: usize,
    path: String,
}

async fn open(newcomer: Newcomer, Query(query): Query) -> Reply {
    let fresh = newcomer.fresh(&own_address(&query))?;
    let Fresh { session, visit } = &fresh;
    let factors = visit.service.accounts.factors(session.person(), &session.user.id).await?;
    if factors.has_app || (factors.is_on() && !query.is("app", "new")) {
        return show(ManagePage { page: &visit.page, required: visit.config.settings.require_totp, factors });
    }
    enrol_page(&fresh, &Form::default().with("next", next(&query))).await
}

async fn enable(Posted(newcomer, form): Posted<Newcomer>) -> Reply {
    let fresh = newcomer.fresh(&own_address(&form))?;
    match fresh.visit.service.accounts.enable_totp(&fresh.session, form.text("ticket"), form.text("code")).await {
        Ok(codes) => {
            let mut response = match codes.is_empty() {
                true => done(next(&form), t!("Your authenticator app is set up."))?,
                false => codes_page(&fresh.visit.page, &codes, false, next(&form))?,
            };
            fresh.visit.cookies.remove(&mut response, cookies::ENROLMENT);
            still_known(&fresh.session, &fresh.visit, response).await
        }
        Err(error) => enrol_page(&fresh, &form.with("code", "").rejected(error)?).await,
    }
}

async fn renew_codes(Posted(Fresh { session, visit }, form): Posted<Fresh>) -> Reply {
    let has_app = visit.service.accounts.factors(session.person(), &session.user.id).await?.has_app;
    let codes = form.once(&visit.service, visit.service.accounts.renew_recovery_codes(&session)).await?;
    codes_page(&visit.page, &codes, !has_app, "/account")
}

async fn disable(Posted(fresh, _): Posted<Fresh>) -> Reply {
    let Fresh { session, visit } = &fresh;
    let notice = match visit.service.accounts.factors(session.person(), &session.user.id).await?.passkeys.len() {
        0 => t!("Your authenticator app and recovery codes are removed."),
        _ => t!("Your authenticator app is removed."),
    };
    visit.service.accounts.disable_totp(session).await?;
    still_known(&fresh.session, &fresh.visit, done("/account", notice)?).await
}

/// The change has ended every browser's mark, and this one gets another. Its page must be shown either way.
pub async fn still_known(session: &Session, visit: &Visit, mut response: Response) -> Reply {
    if let Ok(mark) = visit.service.accounts.renew_mark(session).await {
        visit.cookies.set(&mut response, cookies::MARK, &mark);
    }
    Ok(response)
}

async fn enrol_page(Fresh { session, visit }: &Fresh, form: &Form) -> Reply {
    let enrolment = visit
        .service
        .accounts
        .begin_totp(session, form.optional("ticket").or(visit.cookies.get(cookies::ENROLMENT)))
        .await?;
    let required = visit.config.settings.require_totp && !session.has_second_step;
    let offers_passkey = !session.has_second_step && RelyingParty::of(&visit.config.issuer).is_some();
    let (page, qr) = (&visit.page, Qr::of(enrolment.uri.expose()));
    let mut response = form.show(EnrolPage { page, form, required, offers_passkey, qr, enrolment: &enrolment })?;
    visit.cookies.set(&mut response, cookies::ENROLMENT, &enrolment.ticket);
    Ok(response)
}

pub fn codes_page(page: &Page, codes: &[Secret], has_passkey: bool, next: &str) -> Reply {
    show(CodesPage { page, codes: codes.iter().map(Secret::expose).collect::<Vec<_>>().join("\n"), has_passkey, next })
}

pub fn next(form: &Form) -> &str {
    redirect::local_path(form.exact("next")).unwrap_or("/account")
}

fn own_address(form: &Form) -> String {
    redirect::with_params(PATH, &[("next", next(form))])
}

impl Qr {
    fn of(text: &str) -> Option<Self> {
        let code = QrCode::new(text).ok()?;
        let width = code.width();
        let dark = code.into_colors().into_iter().enumerate().filter(|(_, color)| *color == Color::Dark);
        let square = |(at, _)| format!("M{} {}h1v1h-1z", at % width + QUIET_ZONE, at / width + QUIET_ZONE);
        Some(Self { size: width + 2 * QUIET_ZONE, path: dark.map(square).collect() })
    }
}
