//! The spans of one MCP request, named as OpenTelemetry's conventions for MCP name them. None holds an argument, a
//! result or a session's id.

use std::collections::HashMap;
use std::sync::OnceLock;

use axum::http::HeaderMap;
use opentelemetry::trace::{Link, SpanKind, Status, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use serde_json::Value;

use crate::mcp::VERSION_HEADER;
use crate::mcp::message::{Edit, Message, edit};
use crate::mcp::object::Object;
use crate::policy::text::{excerpt, with_secrets_hidden};
use crate::service::caller::Caller;
use crate::service::calls::masked_uri;
use crate::service::model::{ALLOWED, Attempt, Ending, FAILED, OK, Resource, Target};
use crate::telemetry::{CONTEXT_FIELDS, Tracer};

const MAX_VALUE: usize = 256;

pub(super) struct Spans {
    tracer: Tracer,
    name: String,
    /// What both spans say.
    attributes: Vec<KeyValue>,
    server: Context,
    /// Of the request to the upstream.
    client: OnceLock<Context>,
}

impl Spans {
    /// `None` for what is not sampled, for a client's answer, and for a stream that only listens.
    pub fn start(
        tracer: &Tracer,
        caller: &Caller,
        attempt: &Attempt,
        headers: &HeaderMap,
        message: &Message,
    ) -> Option<Self> {
        let method = message.method.as_deref().filter(|_| !message.is("subscriptions/listen"))?;
        let (name, attributes) = describe(method, &caller.resource, attempt, headers, message);
        let meta: Object = message.params.get("_meta").unwrap_or_default();
        let of_message = tracer.parent(|field| meta.get(field));
        let of_request = tracer.parent(|field| Some(headers.get(field)?.to_str().ok()?.to_owned()));
        // The conventions prefer the message's context, and link that of its transport.
        let linked = of_message.as_ref().and(of_request.as_ref()).map(|it| it.span().span_context().clone());
        let parent = of_message.or(of_request).unwrap_or_default();
        let own = [
            KeyValue::new("network.transport", "tcp"),
            KeyValue::new("network.protocol.name", "http"),
            KeyValue::new("user.id", caller.owner.user.id.clone()),
            KeyValue::new("user.name", caller.owner.user.name.clone()),
            KeyValue::new("valetkey.credential.id", caller.credential().id.clone()),
        ];
        let address = attempt.address.map(|address| KeyValue::new("client.address", address.to_string()));
        let all = attributes.iter().cloned().chain(own).chain(address).collect();
        let server =
            tracer.start(&name, SpanKind::Server, &parent, all, Vec::from_iter(linked.map(Link::with_context)));
        if !server.span().is_recording() {
            return None;
        }
        attempt.trace_id.get_or_init(|| server.span().span_context().trace_id().to_string());
        Some(Self { tracer: tracer.clone(), name, attributes, server, client: OnceLock::new() })
    }

    /// A process sees no headers, so the context goes into the message as well.
    pub fn pass_on(&self, resource: &Resource, message: &Message, headers: &mut HeaderMap) -> Option<Edit> {
        let mut attributes = self.attributes.clone();
        attributes.push(KeyValue::new("network.transport", if resource.is_command() { "pipe" } else { "tcp" }));
        let url = resource.upstream.as_deref().and_then(|upstream| url::Url::parse(upstream).ok());
        if let Some((host, port)) = url.as_ref().and_then(|url| url.host_str().zip(url.port_or_known_default())) {
            attributes.extend([
                KeyValue::new("server.address", host.to_owned()),
                KeyValue::new("server.port", i64::from(port)),
            ]);
        }
        let start = || self.tracer.start(&self.name, SpanKind::Client, &self.server, attributes, Vec::new());
        let fields: HashMap<String, String> = self.tracer.fields_of(self.client.get_or_init(start));
        let mut meta: Object = message.params.get("_meta").unwrap_or_default();
        for field in CONTEXT_FIELDS {
            headers.remove(field);
            meta.remove(field);
            if let Some(value) = fields.get(field).filter(|value| !value.is_empty()) {
                headers.extend(field.parse().ok().zip(value.parse().ok()).map(|(name, value)| (Some(name), value)));
                meta.set(field, value);
            }
        }
        Some(edit("_meta", Some(meta)))
    }

    pub fn end(&self, Ending { outcome, cause, error_code }: Ending) {
        let code = error_code.map(|code| code.to_string());
        let error = match outcome {
            OK | ALLOWED => None,
            FAILED => code.clone().or(cause.map(str::to_owned)),
            other => Some(other.to_owned()),
        };
        for span in self.client.get().into_iter().chain([&self.server]).map(Context::span) {
            span.set_attribute(KeyValue::new("valetkey.outcome", outcome));
            span.set_attributes(cause.map(|cause| KeyValue::new("valetkey.cause", cause)));
            span.set_attributes(code.clone().map(|code| KeyValue::new("rpc.response.status_code", code)));
            if let Some(error) = &error {
                span.set_attribute(KeyValue::new("error.type", error.clone()));
                span.set_status(Status::error(""));
            }
            span.end();
        }
    }
}

/// A caller can invent names without end, so a span is named only after those that we know.
fn describe(
    method: &str,
    resource: &Resource,
    attempt: &Attempt,
    headers: &HeaderMap,
    message: &Message,
) -> (String, Vec<KeyValue>) {
    let text = |key: &'static str, value: &str| {
        KeyValue::new(key, excerpt(&with_secrets_hidden(&excerpt(value, 2 * MAX_VALUE)), MAX_VALUE))
    };
    let is_listed = |name: &str| resource.catalog.actions.contains_key(name);
    let mut name = if message.known.is_some() || is_listed(method) { method } else { "_OTHER" }.to_owned();
    let mut attributes = vec![text("mcp.method.name", method), text("valetkey.resource", &resource.name)];
    match attempt.asked().map(|asked| (&asked.target, &asked.action)) {
        Some((Target::Action, tool)) if message.is("tools/call") => {
            name.extend(is_listed(tool).then(|| format!(" {tool}")));
            attributes.extend([text("gen_ai.operation.name", "execute_tool"), text("gen_ai.tool.name", tool)]);
        }
        Some((Target::Prompt(prompt), _)) => attributes.push(text("gen_ai.prompt.name", prompt)),
        Some((Target::Uri(uri), _)) => attributes.push(KeyValue::new("mcp.resource.uri", masked_uri(uri))),
        _ => {}
    }
    match &message.id {
        Value::Null => {}
        Value::String(id) => attributes.push(text("jsonrpc.request.id", id)),
        id => attributes.push(text("jsonrpc.request.id", &id.to_string())),
    }
    let version = message.version.as_deref().or_else(|| headers.get(VERSION_HEADER)?.to_str().ok());
    attributes.extend(version.map(|version| text("mcp.protocol.version", version)));
    (name, attributes)
}
