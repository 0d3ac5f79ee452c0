//! The headers that repeat parts of a message. Revision 2026-07-28 requires them over HTTP, and stdio has none.

use std::collections::HashMap;

use base64::prelude::*;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::mcp::headers::PARAM_PREFIX;
use crate::mcp::message::Message;
use crate::mcp::{METHOD_HEADER, NAME_HEADER, VERSION_HEADER};
use crate::policy::json;

/// For each tool that has been listed, the arguments that its schema marks with `x-mcp-header`.
#[derive(Default)]
pub struct RequestHeaders(HashMap<String, Vec<Marked>>);

struct Marked {
    /// A JSON pointer into the arguments.
    pointer: String,
    header: HeaderName,
}

impl RequestHeaders {
    pub fn knows(&self, tool: &str) -> bool {
        self.0.contains_key(tool)
    }

    pub fn learn(&mut self, tools: &[Value]) {
        for tool in tools {
            if let Some(name) = tool["name"].as_str() {
                self.0.insert(name.to_owned(), marked_in(&tool["inputSchema"], ""));
            }
        }
    }

    pub fn headers(&self, message: &Message) -> HeaderMap {
        let standard =
            [(VERSION_HEADER, &message.version), (METHOD_HEADER, &message.method), (NAME_HEADER, &message.subject)];
        let mut headers: HeaderMap = standard
            .into_iter()
            .filter_map(|(name, text)| Some((HeaderName::from_static(name), encoded(text.as_ref()?)?)))
            .collect();
        let tool = message.subject.as_ref().filter(|_| message.is("tools/call"));
        if let Some(marked) = tool.and_then(|tool| self.0.get(tool)).filter(|marked| !marked.is_empty()) {
            let arguments: Value =
                serde_json::from_slice(&json::mended(message.arguments().bytes())).unwrap_or_default();
            for Marked { pointer, header } in marked {
                let value = match arguments.pointer(pointer) {
                    Some(Value::String(text)) => encoded(text),
                    Some(plain @ (Value::Number(_) | Value::Bool(_))) => encoded(&plain.to_string()),
                    _ => None,
                };
                headers.extend(value.map(|value| (header.clone(), value)));
            }
        }
        headers
    }
}

fn marked_in(schema: &Value, above: &str) -> Vec<Marked> {
    let mut marked = Vec::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{above}/{}", name.replace('~', "~0").replace('/', "~1"));
        marked.extend(marked_in(property, &pointer));
        let header = property["x-mcp-header"].as_str().and_then(|name| format!("{PARAM_PREFIX}{name}").parse().ok());
        marked.extend(header.map(|header| Marked { pointer, header }));
    }
    marked
}

/// In base64 if a header would lose or change any of it.
fn encoded(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~')) && text.trim() == text;
    if is_plain && !text.is_empty() && !text.starts_with("=?base64?") {
        return text.parse().ok();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::mcp::{STATELESS_VERSION, VERSION_KEY, headers};

    proptest! {
        #[test]
        fn the_gateway_reads_back_any_name_and_argument(text in "(=\\?base64\\?)?[ a\r\n\té=?]{0,8}") {
            let mut request_headers = RequestHeaders::default();
            let inner = json!({ "properties": { "a/b": { "x-mcp-header": "Place" } } });
            request_headers.learn(&[json!({ "name": text, "inputSchema": { "properties": { "place": inner } } })]);
            let meta = json!({ VERSION_KEY: STATELESS_VERSION });
            let params = json!({ "name": text, "arguments": { "place": { "a/b": text } }, "_meta": meta });
            let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
            let message = Message::read(call.to_string().into()).unwrap();
            let headers = request_headers.headers(&message);
            prop_assert!(headers.contains_key("mcp-param-place"));
            prop_assert!(headers.values().all(|value| value.as_bytes().trim_ascii() == value.as_bytes()));
            prop_assert!(headers::check(&headers, Some(&message)).is_ok());
        }
    }
}
