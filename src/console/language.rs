//! In which language and time zone a page is written, and choosing them.

use askama::Template;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT_LANGUAGE;
use axum::response::Response;
use axum::routing::get;

use super::cookies::{self, Cookies};
use super::extractors::{Newcomer, Posted, Stranger};
use super::form::{Form, Query};
use super::frame::Visit;
use super::page::Page;
use super::reply::{Reply, done, see_other};
use super::routes::Routes;
use super::sign_in::next;
use crate::error::Result;
use crate::locale::{LANGUAGES, Language, Locale, parse_zone};
use crate::message::Message;
use crate::service::Service;
use crate::service::accounts::Session;
use crate::service::users::locale::Preferences;

pub fn routes() -> Routes {
    Routes::default()
        .route("/language", get(switch_for_browser).post(switch_for_person))
        .route("/account/language", get(ask).post(save))
}

#[derive(Template)]
#[template(path = "language.html")]
struct LanguagePage<'a> {
    page: &'a Page,
    form: &'a Form,
}

impl LanguagePage<'_> {
    fn languages(&self) -> Vec<(&'static str, Message)> {
        let languages = LANGUAGES.iter().map(|language| (language.tag, language.name().into()));
        [("", t!("As my browser says"))].into_iter().chain(languages).collect()
    }

    /// Only the names of places, and not the database's older ones such as `EST5EDT`.
    fn zones(&self) -> Vec<String> {
        let names = jiff::tz::db().available().map(|name| name.to_string());
        let is_place = |name: &String| name.split_once('/').is_some_and(|(area, _)| AREAS.contains(&area));
        let mut places: Vec<_> = names.filter(is_place).collect();
        places.sort();
        places
    }
}

const AREAS: [&str; 8] = ["Africa", "America", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific"];

impl Page {
    pub fn other_languages(&self) -> impl Iterator<Item = &'static Language> {
        LANGUAGES.iter().filter(|language| language.tag != self.locale.language.tag)
    }
}

/// A person's own choice comes first, then what an application asks for, then the browser, then `default`.
pub async fn negotiate(
    service: &Service,
    session: Option<&Session>,
    (headers, cookies): (&HeaderMap, &Cookies),
    forms: [&Form; 2],
    default: &Locale,
) -> Result<Locale> {
    let accepted = headers.get(ACCEPT_LANGUAGE).and_then(|value| Language::accepted(value.to_str().ok()?));
    let switched = cookies.get(cookies::LANGUAGE).and_then(Language::find);
    let zone = cookies.get(cookies::TIME_ZONE).and_then(|name| parse_zone(name).ok());
    let stored = match session {
        Some(session) => {
            let (tag, zone) = (switched.or(accepted).map(|it| it.tag), zone.as_ref().and_then(|it| it.iana_name()));
            service.users.preferences(&session.user, tag, zone).await?
        }
        None => Preferences::default(),
    };
    let mut language = stored.language.as_deref().and_then(Language::find).or(switched);
    for form in forms {
        if language.is_none() {
            language = asked_by_application(service, form).await?;
        }
    }
    let named = |name: Option<String>| parse_zone(&name?).ok();
    let zone = named(stored.time_zone).or(zone).or_else(|| named(stored.browser_time_zone));
    Ok(Locale {
        language: language.or(accepted).unwrap_or(default.language),
        zone: zone.unwrap_or_else(|| default.zone.clone()),
    })
}

/// `ui_locales` of the request itself, or of the one that a sign-in leads on to.
async fn asked_by_application(service: &Service, form: &Form) -> Result<Option<&'static Language>> {
    let onward = form.text("next").split_once('?').map(|(_, query)| Form::parse(query.as_bytes()));
    let request = onward.as_ref().unwrap_or(form);
    Ok(match request.optional("request_uri") {
        Some(uri) => service.grants.pushed_ui_locales(uri).await?.as_deref().and_then(Language::first_of),
        None => Language::first_of(request.text("ui_locales")),
    })
}

async fn switch_for_browser(Stranger(visit): Stranger, Query(query): Query) -> Reply {
    Ok(remembering(&visit, query.text("language"), see_other(next(&query))))
}

async fn switch_for_person(Posted(Newcomer { session, visit }, form): Posted<Newcomer>) -> Reply {
    let zone = visit.service.users.preferences(&session.user, None, None).await?.time_zone;
    visit.service.users.choose_locale(&session.user, form.optional("language"), zone.as_deref()).await?;
    Ok(remembering(&visit, form.text("language"), see_other(next(&form))))
}

async fn ask(Newcomer { session, visit }: Newcomer) -> Reply {
    let stored = visit.service.users.preferences(&session.user, None, None).await?;
    let language = stored.language.as_deref().or(visit.cookies.get(cookies::LANGUAGE)).unwrap_or_default();
    let form = Form::default().with("language", language).with("time_zone", stored.time_zone.unwrap_or_default());
    form.show(LanguagePage { page: &visit.page, form: &form })
}

async fn save(Posted(Newcomer { session, visit }, form): Posted<Newcomer>) -> Reply {
    let language = form.optional("language");
    match visit.service.users.choose_locale(&session.user, language, form.optional("time_zone")).await {
        Ok(()) => {
            let response = done("/account", t!("Your language and time zone are saved."))?;
            Ok(remembering(&visit, language.unwrap_or_default(), response))
        }
        Err(error) => {
            let form = form.rejected(error)?;
            form.show(LanguagePage { page: &visit.page, form: &form })
        }
    }
}

/// So that this browser's sign-in page has the language too.
fn remembering(visit: &Visit, tag: &str, mut response: Response) -> Response {
    match Language::find(tag) {
        Some(language) => {
            visit.cookies.set(&mut response, cookies::LANGUAGE, language.tag);
            response.extensions_mut().insert(language);
        }
        None => visit.cookies.remove(&mut response, cookies::LANGUAGE),
    }
    response
}
