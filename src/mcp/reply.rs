//! JSON-RPC answers of our own.

use serde::Serialize;
use serde_json::{Value, json};

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const METHOD_NOT_FOUND: i32 = -32601;
pub const REQUEST_CANCELLED: i32 = -32800;
pub const INVALID_PARAMS: i32 = -32602;
pub const INTERNAL_ERROR: i32 = -32603;
pub const HEADER_MISMATCH: i32 = -32020;
pub const MISSING_CAPABILITY: i32 = -32021;
pub const UNSUPPORTED_VERSION: i32 = -32022;
/// Only in 2025-11-25.
pub const URL_ELICITATION_REQUIRED: i32 = -32042;

/// A code of ours for an HTTP status, outside the range that JSON-RPC reserves: -31403 for 403.
pub fn code_for(status: http::StatusCode) -> i32 {
    -31000 - i32::from(status.as_u16())
}

/// `id` is null if the request had none that could be read.
pub fn error(id: &Value, code: i32, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
}

pub fn result(id: &Value, result: impl Serialize) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "result": result })
}

/// Text alone: clients throw on structured content that does not fit the tool's output schema.
pub fn tool_error(text: &str, stateless: bool) -> Value {
    let mut result = json!({ "content": [{ "type": "text", "text": text }], "isError": true });
    if stateless {
        result["resultType"] = "complete".into();
    }
    result
}

/// Why a server refuses, in the shapes of JSON-RPC, of the guard and of OAuth.
pub fn reason_in(body: &Value) -> Option<&str> {
    let places = [&body["error"]["message"], &body["message"], &body["error_description"], &body["error"]];
    places.into_iter().find_map(Value::as_str)
}
