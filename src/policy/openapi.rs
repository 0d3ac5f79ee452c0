//! The operations of an OpenAPI document: 3.x or Swagger 2.0, in JSON or YAML.

mod document;

use serde_json::Value;

use super::arguments::check_name;
use super::catalog::{MAX_ACTIONS, MAX_QUERY_NAMES};
use super::route::Route;
use super::text::excerpt;
use crate::message::Message;

pub const MAX_DOCUMENT: usize = 32 * 1024 * 1024;
const METHODS: [&str; 9] = ["get", "head", "post", "put", "patch", "delete", "options", "trace", "query"];
const PLACES: [&str; 7] = ["path", "query", "querystring", "header", "cookie", "body", "formData"];
const MAX_REFERENCES: usize = 8;
/// Every operation can refer to the same list or server, so these bound the work.
const MAX_PARAMETERS: usize = 1_000;
const MAX_URL: usize = 2_048;
const ELSEWHERE: &str = translatable!("it refers to another file, or to nothing");

pub struct Operation {
    pub id: Option<String>,
    pub route: Route,
    pub query: Vec<String>,
    pub tag: Option<String>,
}

#[derive(Default)]
pub struct Operations {
    pub read: Vec<Operation>,
    /// What was left out, and why. Safe to show.
    pub skipped: Vec<Message>,
    /// As it was given.
    pub prefix: Option<String>,
    /// That, or else the document's own.
    pub used_prefix: String,
}

/// `prefix` replaces the path of the document's server.
pub fn read(file_name: &str, bytes: &[u8], prefix: Option<&str>) -> Result<Operations, Message> {
    let document = document::parse(bytes)
        .map_err(|fault| t!("{file_name} cannot be read: {fault}", file_name, fault = excerpt(&fault, 300)))?;
    let version = [&document["openapi"], &document["swagger"]].into_iter().find(|version| !version.is_null());
    if !version.is_some_and(|version| version.to_string().trim_matches('"').starts_with(['2', '3'])) {
        return Err(t!("{file_name} is no OpenAPI document: it lacks a line such as openapi: 3.1.0", file_name));
    }
    let used_prefix = prefix_of(&document, &[], prefix);
    let mut found = Operations { prefix: prefix.map(str::to_owned), used_prefix, ..Operations::default() };
    for (path, item) in document["paths"].as_object().into_iter().flatten().filter(|(it, _)| !it.starts_with("x-")) {
        let Some(referred) = resolved(&document, item) else {
            found.skipped.push(Message::join([excerpt(path, 100).into(), Message::new(ELSEWHERE)], ": "));
            continue;
        };
        for method in METHODS {
            let Some(item) = [item, referred].into_iter().find(|item| item[method].is_object()) else {
                continue;
            };
            let place = || format!("{} {}", method.to_uppercase(), excerpt(path, 100));
            match operation(&document, path, item, method, prefix) {
                Ok((operation, true)) => found.read.push(operation),
                Ok((operation, false)) => {
                    found.skipped.push(t!(
                        "a parameter of {place}: it refers to another file, or to nothing, or its `in` names no place",
                        place = place()
                    ));
                    found.read.push(operation);
                }
                Err(fault) => found.skipped.push(Message::join([place().into(), fault], ": ")),
            }
        }
        if found.read.len().max(found.skipped.len()) > MAX_ACTIONS {
            return Err(t!(
                "{file_name} has more than {max} operations, which is the most for a catalog",
                file_name,
                max = MAX_ACTIONS
            ));
        }
    }
    match (&found.read[..], found.skipped.first()) {
        ([], Some(first)) => {
            Err(t!("{file_name} has no operation that can be imported. The first is {first}", file_name, first))
        }
        ([], None) => Err(t!("{file_name} has no operations under paths", file_name)),
        _ => Ok(found),
    }
}

/// Also says whether all of its parameters were found.
fn operation(
    document: &Value,
    path: &str,
    item: &Value,
    method: &str,
    prefix: Option<&str>,
) -> Result<(Operation, bool), Message> {
    let operation = resolved(document, &item[method]).ok_or_else(|| Message::new(ELSEWHERE))?;
    let parameters = [item, operation].into_iter().filter_map(|it| it["parameters"].as_array()).flatten();
    let is_in = |it: &Value, place: &str| it["in"].as_str().is_some_and(|it| it.trim().eq_ignore_ascii_case(place));
    let has_place = |it: &&Value| PLACES.iter().any(|place| is_in(it, place));
    let found: Vec<Option<&Value>> =
        parameters.take(MAX_PARAMETERS).map(|it| resolved(document, it).filter(has_place)).collect();
    let named_in = |place: &'static str| {
        found.iter().flatten().filter(move |it| is_in(it, place)).filter_map(|it| Some((it["name"].as_str()?, *it)))
    };

    let mut template =
        format!("{}/{}", prefix_of(document, &[operation, item], prefix), path.trim().trim_start_matches('/'));
    // OpenAPI cannot say that a parameter holds slashes, so documents say it in words of their own.
    let takes_slashes = |(_, it): &(&str, &Value)| it["x-multi-segment"] == true || it["allowReserved"] == true;
    let place = |(name, _)| Some((format!("{template}/").find(&format!("/{{{name}}}/"))?, name));
    if let Some((_, name)) = named_in("path").filter(takes_slashes).filter_map(place).max() {
        template = template.replace(&format!("{{{name}}}"), &format!("{{{name}...}}"));
    }
    let template = template.replace("+}", "...}");

    let names = named_in("query").map(|(name, _)| name).filter(|name| check_name(name).is_ok());
    let mut query: Vec<String> = names.map(str::to_owned).collect();
    query.sort();
    query.dedup();
    query.truncate(MAX_QUERY_NAMES);
    let text =
        |value: &Value| value.as_str().map(str::trim).filter(|it| (1..=MAX_URL).contains(&it.len())).map(str::to_owned);
    let operation = Operation {
        id: text(&operation["operationId"]),
        route: format!("{method} {template}").parse()?,
        query,
        tag: text(&operation["tags"][0]),
    };
    Ok((operation, !found.contains(&None)))
}

/// `/api`, or nothing. The first of `parts` that names a server overrides the document's.
fn prefix_of(document: &Value, parts: &[&Value], given: Option<&str>) -> String {
    let server = parts.iter().chain([&document]).map(|it| &it["servers"][0]).find(|it| it.is_object());
    let own = || server.map_or_else(|| document["basePath"].as_str().unwrap_or_default().into(), path_of);
    match given.map_or_else(own, url_path).trim_matches('/') {
        "" => String::new(),
        prefix => format!("/{prefix}"),
    }
}

/// With the default of each variable.
fn path_of(server: &Value) -> String {
    let url = server["url"].as_str().unwrap_or_default();
    let filled = url[..url.floor_char_boundary(MAX_URL)].split('{').flat_map(|piece| match piece.split_once('}') {
        Some((name, after)) => [server["variables"][name]["default"].as_str().unwrap_or_default(), after],
        None => [piece, ""],
    });
    url_path(&filled.flat_map(str::chars).take(MAX_URL).collect::<String>())
}

fn url_path(url: &str) -> String {
    let url = url.trim().trim_start_matches('.');
    url.split_once("//").map_or(url, |(_, rest)| rest.find('/').map_or("", |at| &rest[at..])).to_owned()
}

/// Follows `$ref` within the document. Nothing is ever fetched.
fn resolved<'a>(document: &'a Value, mut value: &'a Value) -> Option<&'a Value> {
    for _ in 0..MAX_REFERENCES {
        let Some(reference) = value["$ref"].as_str() else {
            return Some(value);
        };
        let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?;
        value = document.pointer(&pointer)?;
    }
    None
}
