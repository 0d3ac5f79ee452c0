//! The operations of an OpenAPI document: 3.x or Swagger 2.0, in JSON or YAML.

use serde_json::Value;

use super::arguments::check_name;
use super::catalog::{MAX_ACTIONS, MAX_QUERY_NAMES};
use super::route::Route;
use super::text::{excerpt, without_bom};

pub const MAX_DOCUMENT: usize = 32 * 1024 * 1024;
const METHODS: [&str; 9] = ["get", "head", "post", "put", "patch", "delete", "options", "trace", "query"];
const MAX_REFERENCES: usize = 8;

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
    pub skipped: Vec<String>,
}

/// `prefix` replaces the path of the document's server.
pub fn read(file_name: &str, bytes: &[u8], prefix: Option<&str>) -> Result<Operations, String> {
    let document = parse(bytes).map_err(|fault| format!("{file_name} cannot be read: {}", excerpt(&fault, 300)))?;
    let version = [&document["openapi"], &document["swagger"]].into_iter().find(|version| !version.is_null());
    if !version.is_some_and(|version| version.to_string().trim_matches('"').starts_with(['2', '3'])) {
        return Err(format!("{file_name} is no OpenAPI document: it lacks a line such as openapi: 3.1.0"));
    }
    let mut found = Operations::default();
    for (path, item) in document["paths"].as_object().into_iter().flatten().filter(|(it, _)| !it.starts_with("x-")) {
        let Some(item) = resolved(&document, item) else {
            found.skipped.push(format!("{}: it refers to another file, or to nothing", excerpt(path, 100)));
            continue;
        };
        for method in METHODS.into_iter().filter(|method| item[method].is_object()) {
            match operation(&document, path, item, method, prefix) {
                Ok(operation) => found.read.push(operation),
                Err(fault) => found.skipped.push(format!("{} {}: {fault}", method.to_uppercase(), excerpt(path, 100))),
            }
        }
        if found.read.len() > MAX_ACTIONS {
            return Err(format!("{file_name} has more than {MAX_ACTIONS} operations, which is the most for a catalog"));
        }
    }
    match (&found.read[..], found.skipped.first()) {
        ([], Some(first)) => Err(format!("{file_name} has no operation that can be imported. The first is {first}")),
        ([], None) => Err(format!("{file_name} has no operations under paths")),
        _ => Ok(found),
    }
}

fn parse(bytes: &[u8]) -> Result<Value, String> {
    let text = str::from_utf8(without_bom(bytes)).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("the text is not UTF-8; save the file as UTF-8")?;
    // As YAML, a large JSON document would take many times as long.
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"));
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: 4_000_000, max_nodes: 2_000_000, enforce_alias_anchor_ratio: false },
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| format!("not valid YAML: {error}"))
}

fn operation(
    document: &Value,
    path: &str,
    item: &Value,
    method: &str,
    prefix: Option<&str>,
) -> Result<Operation, String> {
    let operation = &item[method];
    let parameters = [item, operation].into_iter().filter_map(|it| it["parameters"].as_array()).flatten();
    let parameters: Vec<&Value> = parameters.filter_map(|parameter| resolved(document, parameter)).collect();
    let named_in = |place: &'static str| {
        parameters.iter().filter(move |it| it["in"] == place).filter_map(|it| Some((it["name"].as_str()?, *it)))
    };

    let server = [operation, item, document].into_iter().map(|it| &it["servers"][0]).find(|it| it.is_object());
    let own_prefix = || server.map_or_else(|| document["basePath"].as_str().unwrap_or_default().into(), path_of);
    let prefix = prefix.map_or_else(own_prefix, url_path);
    let mut template = [prefix.trim_matches('/'), path.trim().trim_start_matches('/')].join("/");
    // OpenAPI cannot say that a parameter holds slashes, so documents say it in words of their own.
    for (name, _) in named_in("path").filter(|(_, it)| it["x-multi-segment"] == true || it["allowReserved"] == true) {
        if let Some(start) = template.strip_suffix(&format!("/{{{name}}}")) {
            template = format!("{start}/{{{name}...}}");
        }
    }
    let template = template.replace("+}", "...}");

    let mut query: Vec<String> = named_in("query").map(|(name, _)| name.to_owned()).collect();
    query.retain(|name| check_name(name).is_ok());
    query.sort();
    query.dedup();
    query.truncate(MAX_QUERY_NAMES);
    let text = |value: &Value| value.as_str().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
    Ok(Operation {
        id: text(&operation["operationId"]),
        route: format!("{method} /{}", template.trim_start_matches('/')).parse()?,
        query,
        tag: text(&operation["tags"][0]),
    })
}

/// With the default of each variable.
fn path_of(server: &Value) -> String {
    let variables = server["variables"].as_object().into_iter().flatten();
    let url = variables.fold(server["url"].as_str().unwrap_or_default().to_owned(), |url, (name, variable)| {
        url.replace(&format!("{{{name}}}"), variable["default"].as_str().unwrap_or_default())
    });
    url_path(&url)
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
