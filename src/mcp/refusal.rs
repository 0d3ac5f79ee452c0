//! What an MCP endpoint answers when it does not carry a request out.

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::message::{Fault, Message};
use super::{REFUSAL_KEY, reply};
use crate::error::Error;
use crate::http::authorization::Challenge;
use crate::http::body::BodyError;
use crate::http::problem::{private_json, retry_after, status_of};

pub struct Refusal {
    status: StatusCode,
    /// A JSON-RPC answer.
    body: Value,
    challenge: Option<Box<Challenge>>,
    retry_after: Option<u64>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl AsRef<str>) -> Self {
        Self::with_code(status, reply::code_for(status), message.as_ref())
    }

    pub fn with_code(status: StatusCode, code: i32, message: &str) -> Self {
        Self { status, body: reply::error(&Value::Null, code, message), challenge: None, retry_after: None }
    }

    /// A result of ours, such as a tool error. Clients show it to the model, which an HTTP error they may not.
    pub fn result(result: Value) -> Self {
        Self { status: StatusCode::OK, body: reply::result(&Value::Null, result), challenge: None, retry_after: None }
    }

    /// Why a `tools/call` does not run, in the form that its client shows. `facts` are for programs.
    pub fn of_call(message: &Message, text: &str, facts: Option<Value>) -> Self {
        let facts = facts.map(|facts| json!({ REFUSAL_KEY: facts }));
        if message.insists_on_task() {
            let refusal = Self::with_code(StatusCode::OK, reply::code_for(StatusCode::FORBIDDEN), text);
            return facts.into_iter().fold(refusal, Self::with_data);
        }
        let mut result = reply::tool_error(text, message.is_stateless());
        if let Some(facts) = facts {
            result["_meta"] = facts;
        }
        Self::result(result)
    }

    /// Whether nothing could be decided.
    pub fn is_outage(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn is_cancellation(&self) -> bool {
        self.body["error"]["code"] == reply::REQUEST_CANCELLED
    }

    pub fn with_data(mut self, data: Value) -> Self {
        self.body["error"]["data"] = data;
        self
    }

    pub fn challenging(self, challenge: Challenge) -> Self {
        Self { challenge: Some(Box::new(challenge)), ..self }
    }

    pub fn retry_after(self, retry_after: Option<u64>) -> Self {
        Self { retry_after, ..self }
    }

    pub fn about(mut self, id: &Value) -> Self {
        self.body["id"] = id.clone();
        self
    }

    /// For a message that the upstream may have got. A client repeats one by itself after a challenge or a
    /// `Retry-After`, and the call would run and be charged twice.
    pub fn after_sending(mut self, id: &Value) -> Self {
        if id.is_null() || matches!(self.status, StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT) {
            return self.about(id);
        }
        let cause = self.body["error"]["message"].as_str().unwrap_or_default();
        self.body["error"]["message"] =
            format!("{cause} The request may have been carried out: find out before you repeat it.").into();
        Self { status: StatusCode::OK, challenge: None, retry_after: None, ..self }.about(id)
    }

    /// For a stream, whose status has been sent.
    pub fn into_message(self) -> String {
        self.body.to_string()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::new(status_of(&error), error.public_message()).retry_after(retry_after(&error))
    }
}

impl From<BodyError> for Refusal {
    fn from(error: BodyError) -> Self {
        Self::new(error.status(), error.to_string())
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let status =
            if fault.code == reply::METHOD_NOT_FOUND { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST };
        Self::with_code(status, fault.code, &fault.message).about(&fault.id)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, self.challenge.map(|it| *it), private_json(self.body)).into_response();
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}
