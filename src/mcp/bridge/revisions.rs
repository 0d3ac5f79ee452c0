//! What differs between the revisions in a single message.

use serde_json::{Value, json};

use super::caller::Caller;
use super::handshake::Description;
use crate::mcp::Era;
use crate::mcp::client::client_info;
use crate::mcp::object::Object;
use crate::mcp::reply::{INTERNAL_ERROR, INVALID_PARAMS, URL_ELICITATION_REQUIRED};
use crate::mcp::{
    CAPABILITIES_KEY, CLIENT_INFO_KEY, HANDSHAKE_VERSION, HANDSHAKE_VERSIONS, LOG_LEVEL_KEY, SERVER_INFO_KEY,
    STATELESS_VERSION, VERSION_KEY,
};

const RESOURCE_NOT_FOUND: i32 = -32002;
const CACHEABLE: [&str; 5] =
    ["tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"];
const LOG_LEVELS: [&str; 8] = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// What `initialize` is answered with.
pub fn agreed_version(asked: Option<String>) -> String {
    asked.filter(|asked| HANDSHAKE_VERSIONS.contains(&asked.as_str())).unwrap_or_else(|| HANDSHAKE_VERSION.into())
}

pub fn initialize_result(server: &Description, version: &str) -> Value {
    let mut result = described(server, Era::Handshake);
    (result["protocolVersion"], result["serverInfo"]) = (version.into(), server.info.clone());
    result
}

pub fn discover_result(server: &Description) -> Value {
    let mut result = described(server, Era::Stateless);
    (result["resultType"], result["supportedVersions"]) = ("complete".into(), json!([STATELESS_VERSION]));
    (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
    result["_meta"] = json!({ SERVER_INFO_KEY: server.info });
    result
}

/// The two eras' tasks have little in common, so they are not offered across them.
fn described(server: &Description, era: Era) -> Value {
    let mut capabilities = server.capabilities.clone();
    if let Some(capabilities) = capabilities.as_object_mut().filter(|_| era != server.era) {
        capabilities.remove("tasks");
        let extensions = capabilities.get_mut("extensions").and_then(Value::as_object_mut);
        extensions.map(|extensions| extensions.remove("io.modelcontextprotocol/tasks"));
    }
    let mut result = json!({ "capabilities": capabilities });
    server.instructions.iter().for_each(|instructions| result["instructions"] = instructions.as_str().into());
    result
}

/// Makes a caller's `params`, with their `meta` taken out, what a server of `era` expects.
pub fn translate_request(params: &mut Object, meta: &mut Object, caller: &Caller, era: Era, log_level: Option<&str>) {
    if caller.era != era {
        ["task", "requestState", "inputResponses"].into_iter().for_each(|name| params.remove(name));
    }
    match (caller.era, era) {
        (_, Era::Handshake) => {
            [VERSION_KEY, CAPABILITIES_KEY, CLIENT_INFO_KEY, LOG_LEVEL_KEY]
                .into_iter()
                .for_each(|key| meta.remove(key));
        }
        (Era::Handshake, Era::Stateless) => {
            meta.set(VERSION_KEY, STATELESS_VERSION);
            meta.set(CAPABILITIES_KEY, caller.capabilities());
            meta.set(CLIENT_INFO_KEY, client_info());
            log_level.inspect(|level| meta.set(LOG_LEVEL_KEY, level));
        }
        (Era::Stateless, Era::Stateless) if !caller.has_roots() => remove_roots(params, meta),
        (Era::Stateless, Era::Stateless) => {}
    }
}

/// A file server takes its client's roots in the place of the folders on its command line.
fn remove_roots(params: &mut Object, meta: &mut Object) {
    meta.edit(CAPABILITIES_KEY, |capabilities| capabilities.remove("roots"));
    params.edit("inputResponses", |responses| {
        let has_roots = |key: &&str| responses.get::<Object>(key).is_some_and(|response| response.has("roots"));
        let keys: Vec<String> = responses.names().filter(has_roots).map(str::to_owned).collect();
        keys.iter().for_each(|key| responses.remove(key));
    });
}

/// For an answer that crosses to a caller of the other era.
pub fn translate_answer(answer: &mut Object, method: &str, to: Era, server: &Description) {
    match to {
        Era::Stateless => {
            answer.edit("error", to_stateless_error);
            answer.edit("result", |result| to_stateless_result(result, method, server));
        }
        Era::Handshake => answer.edit("result", to_handshake_result),
    }
}

fn to_stateless_result(result: &mut Object, method: &str, server: &Description) {
    result.set("resultType", "complete");
    if CACHEABLE.contains(&method) {
        result.set("ttlMs", 0);
        result.set("cacheScope", "private");
    }
    let mut meta: Object = result.get("_meta").unwrap_or_default();
    meta.set(SERVER_INFO_KEY, &server.info);
    result.set("_meta", meta);
}

/// 2026-07-28 forbids both codes.
fn to_stateless_error(error: &mut Object) {
    match error.get("code") {
        Some(RESOURCE_NOT_FOUND) => error.set("code", INVALID_PARAMS),
        Some(URL_ELICITATION_REQUIRED) => {
            let data: Value = error.get_mended("data").unwrap_or_default();
            let links = data["elicitations"].as_array().into_iter().flatten().filter_map(|asked| asked["url"].as_str());
            let said: String = error.get_mended("message").unwrap_or_default();
            error.set("message", links.fold(said, |said, link| format!("{said} Have the user open {link}")));
            error.set("code", INTERNAL_ERROR);
        }
        _ => {}
    }
}

/// Older clients refuse a whole list over one output schema that is not an object's. The text content stays.
fn to_handshake_result(result: &mut Object) {
    ["resultType", "ttlMs", "cacheScope"].into_iter().for_each(|name| result.remove(name));
    if result.raw("structuredContent").is_some_and(|content| !content.get().starts_with('{')) {
        result.remove("structuredContent");
    }
    if let Some(mut tools) = result.get::<Vec<Object>>("tools") {
        let kind = |tool: &Object| tool.get::<Object>("outputSchema")?.get::<String>("type");
        tools
            .iter_mut()
            .filter(|tool| kind(tool).as_deref() != Some("object"))
            .for_each(|tool| tool.remove("outputSchema"));
        result.set("tools", tools);
    }
}

pub fn is_log_level(level: &str) -> bool {
    LOG_LEVELS.contains(&level)
}

/// Whether a `notifications/message` is for a caller who wants `least` and above, or with `None` nothing.
pub fn is_logged(notification: &Object, least: Option<&str>) -> bool {
    let rank = |level: &str| LOG_LEVELS.iter().position(|known| *known == level);
    let level = notification.get::<Object>("params").and_then(|params| params.get::<String>("level"));
    least.is_some_and(|least| level.as_deref().and_then(rank) >= rank(least))
}
