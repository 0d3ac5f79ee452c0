//! The headers that repeat parts of a message. Nothing is decided from them, but what stands behind us may trust them.

use std::collections::{BTreeMap, HashSet};

use base64::prelude::*;
use http::{HeaderMap, HeaderName};
use serde_json::Value;
use serde_json::value::RawValue;

use super::message::{Fault, Message};
use super::reply::{HEADER_MISMATCH, INVALID_PARAMS};
use super::{LAST_EVENT_HEADER, METHOD_HEADER, NAME_HEADER, SESSION_HEADER, VERSION_HEADER, VERSION_KEY, is_stateless};
use crate::policy::spelling::lookalike;

pub const PARAM_PREFIX: &str = "mcp-param-";
// Every call is asked for these, and a map would parse a name that is text each time.
pub static SESSION: HeaderName = HeaderName::from_static(SESSION_HEADER);
pub static LAST_EVENT: HeaderName = HeaderName::from_static(LAST_EVENT_HEADER);
static VERSION: HeaderName = HeaderName::from_static(VERSION_HEADER);
static METHOD: HeaderName = HeaderName::from_static(METHOD_HEADER);
static NAME: HeaderName = HeaderName::from_static(NAME_HEADER);

/// `message` is `None` for a GET or a DELETE.
pub fn check(headers: &HeaderMap, message: Option<&Message>) -> Result<(), Fault> {
    let fault = |code, text| Fault { id: message.map_or(Value::Null, |read| read.id.clone()), code, message: text };
    refuse_repeats(headers).and_then(|()| compare(headers, message)).map_err(|text| fault(HEADER_MISMATCH, text))?;
    if message.is_some_and(|message| message.is_request() && message.version.is_none()) && claims_stateless(headers) {
        return Err(fault(INVALID_PARAMS, format!("params._meta must have {VERSION_KEY}")));
    }
    Ok(())
}

fn claims_stateless(headers: &HeaderMap) -> bool {
    headers.get(&VERSION).and_then(|value| value.to_str().ok()).is_some_and(is_stateless)
}

/// Servers differ in which of two lines they believe, and CGI makes `_` and `-` one character.
fn refuse_repeats(headers: &HeaderMap) -> Result<(), String> {
    let mut seen = HashSet::new();
    let names = headers.iter().map(|(name, _)| name.as_str());
    let mut names = names.filter(|name| name.starts_with("mcp-") || *name == LAST_EVENT_HEADER);
    match names.find(|name| !seen.insert(name.replace('_', "-"))) {
        Some(name) => Err(format!("the header {name} is repeated")),
        None => Ok(()),
    }
}

fn compare(headers: &HeaderMap, message: Option<&Message>) -> Result<(), String> {
    // The older revisions have no such headers, and a notification need not.
    let required = message.is_some_and(|read| read.is_request() && (read.is_stateless() || claims_stateless(headers)));
    let agree = |header: &str, sent: Option<String>, body: Option<&str>, required: bool| match sent {
        Some(sent) if Some(sent.as_str()) != body => Err(format!("the header {header} disagrees with the body")),
        None if required => Err(format!("the header {header} is missing")),
        _ => Ok(()),
    };
    agree("Mcp-Method", plain(headers, &METHOD)?, message.and_then(|read| read.method.as_deref()), required)?;
    let version = plain(headers, &VERSION)?;
    let Some(message) = message else {
        return Ok(());
    };
    if message.version.is_some() {
        agree("MCP-Protocol-Version", version, message.version.as_deref(), required)?;
    }
    if let Some(member) = message.known.and_then(|known| known.subject) {
        let required = required && member != "taskId";
        agree("Mcp-Name", decoded(headers, &NAME)?, message.subject.as_deref(), required)?;
    }
    compare_arguments(headers, message)
}

/// Only the tool's schema says which argument a header repeats, so the last word is the upstream's. We refuse
/// a header that is named after an argument and has the value of none.
fn compare_arguments(headers: &HeaderMap, message: &Message) -> Result<(), String> {
    let mut params = headers.keys().filter(|name| name.as_str().starts_with(PARAM_PREFIX)).peekable();
    if params.peek().is_none() {
        return Ok(());
    }
    let arguments = members(message.arguments().bytes());
    let mut unmatched = Vec::new();
    for name in params {
        let (header, sent) = (name.as_str(), decoded(headers, name)?.unwrap_or_default());
        if lookalike(header.strip_prefix(PARAM_PREFIX).unwrap_or(header), arguments.keys().map(String::as_str))
            .is_some()
        {
            unmatched.push((header, sent));
        }
    }
    strike_matches(arguments, &mut unmatched);
    unmatched.first().map_or(Ok(()), |(header, _)| Err(format!("the header {header} disagrees with the body")))
}

fn members(object: &[u8]) -> BTreeMap<String, &RawValue> {
    serde_json::from_slice(object).unwrap_or_default()
}

/// Parses one level at a time, copies none and opens no list: a tree can take a hundred times the room of its text.
fn strike_matches(object: BTreeMap<String, &RawValue>, unmatched: &mut Vec<(&str, String)>) {
    for raw in object.into_values() {
        match raw.get().bytes().next().filter(|_| !unmatched.is_empty()) {
            Some(b'{') => strike_matches(members(raw.get().as_bytes()), unmatched),
            Some(b'[') | None => {}
            Some(_) => {
                let value = serde_json::from_str(raw.get()).unwrap_or_default();
                unmatched.retain(|(_, sent)| !is_repeated_by(&value, sent));
            }
        }
    }
}

fn is_repeated_by(value: &Value, sent: &str) -> bool {
    match value {
        Value::String(text) => text == sent,
        Value::Bool(flag) => sent.parse() == Ok(*flag),
        Value::Number(number) => sent.parse().ok() == number.as_f64(),
        _ => false,
    }
}

fn plain(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, String> {
    let value = headers.get(name).map(|value| value.to_str().map(str::to_owned));
    value.transpose().map_err(|_| format!("the header {name} is not ASCII"))
}

/// Undoes `=?base64?...?=`, in which a value travels that a header could not hold.
fn decoded(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, String> {
    let decode = |value: String| match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok()),
        None => Some(value),
    };
    let malformed = || format!("the header {name} is not padded base64 of UTF-8");
    plain(headers, name)?.map(|value| decode(value).ok_or_else(malformed)).transpose()
}
