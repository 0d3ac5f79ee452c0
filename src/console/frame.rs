//! What happens around every page: who is there, notices, error pages and security headers.

pub mod submission;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use askama::Template;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use axum_extra::extract::CookieJar;
use base64::prelude::*;
use percent_encoding::{CONTROLS, utf8_percent_encode};

use self::submission::Uninterrupted;
use super::cookies::{self, Cookies};
use super::page::Page;
use super::reply::{Failure, Notice};
use crate::app::App;
use crate::app::address::ClientAddress;
use crate::crypto::random;
use crate::error::Error;
use crate::locale::{Language, Locale};
use crate::message::Message;
use crate::policy::{redirect, text};
use crate::service::Service;
use crate::service::accounts::Session;
use crate::service::forms::Submission;
use crate::service::model::Config;

/// The pages that a client's sign-in passes through. `form-action` would cancel the redirect to the client,
/// and every hop after it; an opener policy would cut a popup off from the client that opened it.
const CLIENT_FLOW: [&str; 7] =
    ["/authorize", "/device", "/end-session", "/login", "/logout", "/two-step", "/account/two-step"];

macro_rules! content_policy {
    ($more:literal) => {
        concat!(
            "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; ",
            "base-uri 'none'; frame-ancestors 'none'",
            $more
        )
    };
}

pub const SESSION_FORM: &str = "session form";
pub const STRANGER_FORM: &str = "stranger form";
const NOTICE: &str = "notice";
/// In characters, so that any notice fits in a cookie.
const MAX_NOTICE: usize = 500;

/// One request's browser. Handlers reach it through the types in `extractors`.
pub struct Visit {
    pub service: Arc<Service>,
    pub config: Arc<Config>,
    pub cookies: Cookies,
    pub address: IpAddr,
    pub user_agent: String,
    pub browser_id: String,
    pub session: Option<Session>,
    pub page: Page,
}

/// Where an extractor leaves what the way back needs.
#[derive(Clone, Default)]
struct Slot {
    visit: Arc<OnceLock<Arc<Visit>>>,
    submission: Arc<OnceLock<Submission>>,
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    page: &'a Page,
    title: &'a str,
    message: &'a Message,
}

pub async fn around(request: Request, next: Next) -> Response {
    if request.method().is_safe() {
        return answer(request, next).await;
    }
    Uninterrupted(Some(Box::pin(answer(request, next)))).await
}

async fn answer(mut request: Request, next: Next) -> Response {
    let slot = Slot::default();
    request.extensions_mut().insert(slot.clone());
    let path = request.uri().path();
    let in_client_flow =
        CLIENT_FLOW.contains(&path) || path.starts_with("/login/") || path.starts_with("/connections/");
    let mut response = next.run(request).await;
    if let Some(visit) = slot.visit.get() {
        visit.finish(&mut response);
        if let Some(submitted) = slot.submission.get() {
            response = submission::finish(&visit.service, submitted, response).await;
        }
    }
    protect(response.headers_mut(), in_client_flow);
    response
}

impl Visit {
    pub async fn read(parts: &mut Parts, app: &App) -> Result<Arc<Self>, Failure> {
        let address = ClientAddress::from_request_parts(parts, app).await;
        let ClientAddress(address) = address.map_err(|status| Failure::new(status, t!("your address is unknown")))?;
        let service = Arc::clone(&app.service);
        let config = service.config().await?;
        let cookies =
            Cookies { jar: CookieJar::from_headers(&parts.headers), secure: config.issuer.starts_with("https:") };
        let session = match cookies.get(cookies::SESSION) {
            Some(cookie) => service.accounts.session(cookie, address).await?,
            None => None,
        };
        let browser_id = match cookies.get(cookies::BROWSER) {
            Some(id) => id.to_owned(),
            None => hex::encode(random::<32>().map_err(Error::from)?),
        };
        let once = hex::encode(random::<16>().map_err(Error::from)?);
        // What follows the tag tells a second click on this page from the same form on a later one.
        let token = |purpose, id: &str| format!("{}_{once}", service.mac_key().tag_hex(purpose, &[id.as_bytes()]));
        let here = redirect::without_secrets(parts.uri.path_and_query().map_or("/", |here| here.as_str()));
        let unread = match &session {
            Some(session) => service.notify.unread(&session.user).await?,
            None => 0,
        };
        let accepted = parts.headers.get(header::ACCEPT_LANGUAGE).and_then(|it| Language::accepted(it.to_str().ok()?));
        let page = Page {
            user: session.as_ref().map(|session| session.user.clone()),
            csrf: session.as_ref().map(|session| token(SESSION_FORM, &session.id)).unwrap_or_default(),
            stranger_csrf: token(STRANGER_FORM, &browser_id),
            once,
            here: utf8_percent_encode(&here, CONTROLS).to_string(),
            notice: cookies.get(cookies::NOTICE).and_then(|cookie| open_notice(&service, cookie)),
            unread,
            now: service.now(),
            answers_form: !parts.method.is_safe(),
            locale: Locale { language: accepted.unwrap_or(Language::english()), ..Locale::default() },
            config: Arc::clone(&config),
        };
        let user_agent = parts.headers.get(header::USER_AGENT).and_then(|value| value.to_str().ok());
        let user_agent = user_agent.unwrap_or_default().to_owned();
        let visit = Arc::new(Self { service, config, cookies, address, user_agent, browser_id, session, page });
        if let Some(slot) = parts.extensions.get::<Slot>() {
            slot.visit.get_or_init(|| Arc::clone(&visit));
        }
        Ok(visit)
    }

    fn finish(&self, response: &mut Response) {
        if let Some(Failure::Page { status, message, .. }) = response.extensions_mut().remove()
            && let Ok(html) = (ErrorPage { page: &self.page, title: title_of(status), message: &message }).render()
        {
            *response.body_mut() = Body::from(html);
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        }
        if let Some(Notice(notice)) = response.extensions_mut().remove() {
            let encoded = BASE64_URL_SAFE_NO_PAD.encode(text::excerpt(&self.page.locale.say(&notice), MAX_NOTICE));
            let tag = self.service.mac_key().tag_hex(NOTICE, &[encoded.as_bytes()]);
            self.cookies.set(response, cookies::NOTICE, &format!("{encoded}.{tag}"));
        } else if self.page.notice.is_some() && !response.status().is_redirection() {
            self.cookies.remove(response, cookies::NOTICE);
        }
    }
}

/// Signed, so that a page on another port cannot put words in ours.
fn open_notice(service: &Service, cookie: &str) -> Option<String> {
    let (encoded, tag) = cookie.split_once('.')?;
    let genuine = service.mac_key().verify_hex(NOTICE, &[encoded.as_bytes()], tag);
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(encoded).ok().filter(|_| genuine)?).ok()
}

fn title_of(status: StatusCode) -> &'static str {
    match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::TOO_MANY_REQUESTS => "Too many attempts",
        StatusCode::PAYLOAD_TOO_LARGE => "Too large",
        StatusCode::SERVICE_UNAVAILABLE => "Temporarily unavailable",
        _ => "That did not work",
    }
}

fn protect(headers: &mut HeaderMap, in_client_flow: bool) {
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    let mut set = |name: &'static str, value| headers.insert(name, HeaderValue::from_static(value));
    set("x-frame-options", "DENY");
    // `no-referrer` would make the browser send `Origin: null` with our own forms.
    set("referrer-policy", "same-origin");
    if in_client_flow {
        set("content-security-policy", content_policy!(""));
    } else {
        set("content-security-policy", content_policy!("; form-action 'self'"));
        set("cross-origin-opener-policy", "same-origin");
    }
}
