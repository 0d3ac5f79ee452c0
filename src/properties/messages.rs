//! What the gateway decides on is what an upstream reads, even one with a lenient parser.

use axum::body::Bytes;
use http::HeaderMap;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::mcp::message::Message;
use crate::mcp::{METHOD_HEADER, NAME_HEADER, headers};
use crate::policy::json;

/// Returns whether the message was accepted.
pub fn check(body: &[u8]) -> bool {
    super::json::check(body);
    check_canonical_form(body);
    let message = match Message::read(Bytes::copy_from_slice(body)) {
        Ok(message) => message,
        Err(fault) => {
            assert!(fault.id.is_null() || fault.id.is_string() || fault.id.is_number(), "{fault:?}");
            return false;
        }
    };
    assert_eq!(body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body), message.bytes);
    check_reading(&message, &message.bytes);
    if message.method.is_some() {
        check_reading(&message, &message.edited(None, &[("requestState", None)]));
    }
    check_headers(&message);
    true
}

fn check_reading(message: &Message, forwarded: &[u8]) {
    let sent: Value = value(forwarded).unwrap();
    assert!(sent.is_object(), "{sent}");
    let method = leniently(&sent, "method").as_str();
    assert_eq!(method, message.method.as_deref());
    let Some(method) = method else { return };
    assert_eq!(leniently(&sent, "id"), &message.id);
    let subject = |member| leniently(leniently(&sent, "params"), member).as_str().unwrap();
    match method.to_ascii_lowercase().as_str() {
        "tools/call" => {
            assert_eq!(message.subject.as_deref(), Some(subject("name")));
            let arguments = leniently(leniently(&sent, "params"), "arguments");
            let judged = message.params.text("arguments").and_then(|text| value(text.bytes()));
            assert_eq!(&judged.unwrap_or_default(), arguments);
            assert!(message.is_request() && (arguments.is_object() || arguments.is_null()), "{sent}");
        }
        "resources/read" | "resources/subscribe" => assert_eq!(message.uris, [subject("uri")]),
        "prompts/get" => assert_eq!(message.prompt.as_deref(), Some(subject("name"))),
        "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
            assert!(message.tasks.iter().any(|task| task == subject("taskId")), "{sent}");
        }
        _ => {}
    }
}

fn value(text: &[u8]) -> Option<Value> {
    serde_json::from_slice(&json::mended(text)).ok()
}

/// The member that a parser finds if it ignores case, `_` and `-`. There must be no choice.
fn leniently<'a>(object: &'a Value, name: &str) -> &'a Value {
    let fold = |name: &str| name.to_uppercase().replace(['_', '-'], "");
    let members = object.as_object().into_iter().flatten();
    let found: Vec<_> = members.filter(|(key, _)| fold(key) == fold(name)).collect();
    assert!(found.iter().all(|(key, _)| *key == name), "{object}");
    &object[name]
}

fn check_headers(message: &Message) {
    for (header, repeated) in [(METHOD_HEADER, &message.method), (NAME_HEADER, &message.subject)] {
        if repeated.as_ref().is_some_and(|value| value != "ping") {
            let headers = HeaderMap::from_iter([(header.parse().unwrap(), "ping".parse().unwrap())]);
            assert!(headers::check(&headers, Some(message)).is_err(), "{header}");
        }
    }
}

/// An approval is bound to the canonical form, and a person judges the readable one.
fn check_canonical_form(body: &[u8]) {
    let spell = |json: &[u8]| json::canonical(serde_json::from_slice::<&RawValue>(json).ok()?).ok();
    let Some(canonical) = spell(body) else { return };
    assert_eq!(value(canonical.as_bytes()), value(body));
    assert_eq!(spell(canonical.as_bytes()).as_ref(), Some(&canonical));
    assert_eq!(spell(json::readable(&canonical).as_bytes()), Some(canonical));
}
