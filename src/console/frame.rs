//! What happens around every page: who is there, notices, error pages and security headers.

pub mod interrupted;
pub mod resumable;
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

use self::interrupted::Pending;
use self::submission::{NotRepeated, Uninterrupted};
use super::cookies::{self, Cookies};
use super::form::Form;
use super::page::Page;
use super::reply::{Failure, Notice};
use super::{language, webmcp};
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
const CLIENT_FLOW: [&str; 10] = [
    "/authorize",
    "/device",
    "/end-session",
    "/language",
    "/login",
    "/logout",
    "/resume",
    "/two-step",
    "/account/two-step",
    "/account/passkeys/new",
];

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
const FORM_OWNER: &str = "form owner";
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
    pending: Arc<OnceLock<Pending>>,
}

pub fn note_pending(parts: &Parts, pending: Pending) {
    if let Some(slot) = parts.extensions.get::<Slot>() {
        slot.pending.get_or_init(|| pending);
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    page: &'a Page,
    title: Message,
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
        let via = match response.extensions().get() {
            Some(Failure::Detour { via, .. }) => Some(Some(*via)),
            Some(Failure::Outdated) => Some(None),
            _ => None,
        };
        if let (Some(via), Some(pending)) = (via, slot.pending.get()) {
            response = interrupted::detour(visit, via, pending).await;
            // After the sign-in, the same form would get further.
            response.extensions_mut().insert(NotRepeated);
        }
        visit.finish(&mut response);
        if let Some(submitted) = slot.submission.get() {
            response = submission::finish(&visit.service, submitted, response).await;
        }
    }
    if !slot.visit.get().is_some_and(|visit| webmcp::is_offered_on(&visit.page)) {
        response.headers_mut().insert("permissions-policy", HeaderValue::from_static("tools=()"));
    }
    protect(response.headers_mut(), in_client_flow);
    response
}

impl Visit {
    pub async fn read(parts: &mut Parts, app: &App) -> Result<Arc<Self>, Failure> {
        Self::read_with(parts, app, &Form::default()).await
    }

    pub async fn read_with(parts: &mut Parts, app: &App, form: &Form) -> Result<Arc<Self>, Failure> {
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
        let token = |purpose, id: &str, owner: &str| {
            format!("{}_{owner}{once}", service.mac_key().tag_hex(purpose, &[id.as_bytes()]))
        };
        let owner = |id: &str| {
            format!("{id}__{}__", service.mac_key().tag_hex(FORM_OWNER, &[id.as_bytes(), browser_id.as_bytes()]))
        };
        let here = redirect::without_secrets(parts.uri.path_and_query().map_or("/", |here| here.as_str()));
        let unread = match &session {
            Some(session) => service.notify.unread(&session.user).await?,
            None => 0,
        };
        let query = Form::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let (browser, default) = ((&parts.headers, &cookies), &config.settings.locale);
        let locale = language::negotiate(&service, session.as_ref(), browser, [&query, form], default).await?;
        let page = Page {
            user: session.as_ref().map(|session| session.user.clone()),
            csrf: session.as_ref().map(|it| token(SESSION_FORM, &it.id, &owner(&it.user.id))).unwrap_or_default(),
            stranger_csrf: token(STRANGER_FORM, &browser_id, ""),
            once,
            here: utf8_percent_encode(&here, CONTROLS).to_string(),
            notice: cookies.get(cookies::NOTICE).and_then(|cookie| open_notice(&service, cookie)),
            unread,
            now: service.now(),
            answers_form: !parts.method.is_safe(),
            locale,
            zone_cookie: cookies.name(cookies::TIME_ZONE),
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

    /// The user for whom we made a form's token in this browser. It outlasts their session, and allows nothing.
    pub fn owner_of<'a>(&self, token: &'a str) -> Option<&'a str> {
        let mut parts = token.split_once('_')?.1.split("__");
        let (id, tag) = parts.next().zip(parts.next())?;
        self.service.mac_key().verify_hex(FORM_OWNER, &[id.as_bytes(), self.browser_id.as_bytes()], tag).then_some(id)
    }

    fn finish(&self, response: &mut Response) {
        if let Some(Failure::Page { status, message, .. }) = response.extensions_mut().remove()
            && let Ok(html) = (ErrorPage { page: &self.page, title: title_of(status), message: &message }).render()
        {
            *response.body_mut() = Body::from(html);
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
        }
        if let Some(Notice(notice)) = response.extensions_mut().remove() {
            // A language that has only just been chosen.
            let language = response.extensions_mut().remove::<&Language>().unwrap_or(self.page.locale.language);
            let notice = Locale { language, ..self.page.locale.clone() }.say(&notice);
            let encoded = BASE64_URL_SAFE_NO_PAD.encode(text::excerpt(&notice, MAX_NOTICE));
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

fn title_of(status: StatusCode) -> Message {
    match status {
        StatusCode::NOT_FOUND => t!("Not found"),
        StatusCode::FORBIDDEN => t!("Not allowed"),
        StatusCode::TOO_MANY_REQUESTS => t!("Too many attempts"),
        StatusCode::PAYLOAD_TOO_LARGE => t!("Too large"),
        StatusCode::SERVICE_UNAVAILABLE => t!("Temporarily unavailable"),
        _ => t!("That did not work"),
    }
}

fn protect(headers: &mut HeaderMap, in_client_flow: bool) {
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    let mut set = |name: &'static str, value| {
        headers.entry(name).or_insert(HeaderValue::from_static(value));
    };
    set("x-frame-options", "DENY");
    // WebMCP asks for it.
    set("origin-agent-cluster", "?1");
    // `no-referrer` would make the browser send `Origin: null` with our own forms.
    set("referrer-policy", "same-origin");
    if in_client_flow {
        set("content-security-policy", content_policy!(""));
    } else {
        set("content-security-policy", content_policy!("; form-action 'self'"));
        set("cross-origin-opener-policy", "same-origin");
    }
}
