//! WebMCP: tools for the assistant in a person's browser. `webmcp.js` registers them, and passes each call on to here.
//!
//! Both routes are GET and take no form, so no tool can change anything.

mod answer;
mod filling;
mod tools;

use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use axum::routing::get;
use percent_encoding::percent_decode;
use serde_json::Value;

use self::tools::TOOLS;
use super::assets::{SCRIPT, asset};
use super::extractors::Person;
use super::page::Page;
use super::reply::Reply;
use super::routes::Routes;
use crate::app::App;
use crate::error::{Error, Result};
use crate::http::problem::{private_json, status_of};
use crate::policy::text::secret_in;
use crate::service::management::Arguments;

/// Percent-encoded JSON. A header keeps it out of addresses, and no other site can make a browser send one.
const ARGUMENTS: &str = "valetkey-arguments";
/// In bytes. It fits in a header behind any usual proxy.
const MAX_ARGUMENTS: usize = 4 * 1024;

/// None of these shows a secret, asks for one, or takes consent or an approval.
const PAGES_WITH_TOOLS: [&str; 6] = ["/connect", "/keys", "/keys/new", "/applications", "/activity", "/notices"];

pub fn routes() -> Routes {
    Routes::default()
        .route("/assets/webmcp.js", asset(SCRIPT, include_str!("assets/webmcp.js")))
        .route("/webmcp", get(list))
        .route("/webmcp/{name}", get(call))
}

pub fn is_offered_on(page: &Page) -> bool {
    let is_credentials_page = page.path().strip_prefix("/credentials/").is_some_and(|id| !id.contains('/'));
    page.user.is_some() && !page.answers_form && (is_credentials_page || PAGES_WITH_TOOLS.contains(&page.path()))
}

async fn list(Person { page, .. }: Person) -> Reply {
    Ok(private_json(Vec::from_iter(TOOLS.iter().map(|tool| tool.definition(&page)))))
}

async fn call(State(app): State<App>, person: Person, Path(name): Path<String>, headers: HeaderMap) -> Reply {
    let answered = async {
        let arguments = read_arguments(&headers)?;
        let tool = TOOLS.iter().find(|tool| tool.name == name);
        let tool = tool.ok_or_else(|| Error::NotFound("there is no such tool".into()))?;
        answer::for_model((tool.run)(&app.service, &person, arguments).await?)
    };
    match answered.await {
        Ok(answer) => Ok(private_json(answer)),
        Err(outage @ Error::Unavailable(_)) => Err(outage.into()),
        Err(mistake) => Ok((status_of(&mistake), private_json(answer::of_mistake(&mistake))).into_response()),
    }
}

fn read_arguments(headers: &HeaderMap) -> Result<Arguments> {
    let is_from_our_page = headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
    let encoded = headers.get(ARGUMENTS).filter(|_| is_from_our_page);
    let encoded = encoded.ok_or_else(|| Error::Forbidden("only the console's own pages can call its tools".into()))?;
    if encoded.len() > MAX_ARGUMENTS {
        return Err(Error::invalid("", format!("the arguments are longer than {} KiB", MAX_ARGUMENTS / 1024)));
    }
    let json = Vec::from_iter(percent_decode(encoded.as_bytes()));
    let arguments = serde_json::from_slice::<Arguments>(&json);
    let mut arguments = arguments.map_err(|_| Error::invalid("", "the arguments must be a JSON object"))?;
    if secret_in(&Value::Object(arguments.clone()).to_string()).is_some() {
        return Err(Error::invalid("", "no tool takes a key or token; search for a key's last four characters"));
    }
    // Models send these for what they mean to leave out.
    arguments.retain(|_, value| !value.is_null() && value.as_str().is_none_or(|text| !text.trim().is_empty()));
    Ok(arguments)
}
