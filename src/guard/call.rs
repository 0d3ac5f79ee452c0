//! What a handler asks for, and what it gets when the answer is yes.

use http::request::Parts;
use serde_json::value::RawValue;

use super::refusal::Refusal;
use crate::wire::{Charge, CostItem, HttpRequest, Round};

/// One call of an action, for [`Caller::check`](super::Caller::check).
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    pub(super) action: String,
    /// In place of the action.
    pub(super) request: Option<HttpRequest>,
    pub(super) arguments: Option<String>,
    pub(super) items: Vec<CostItem>,
    pub(super) balance: Option<i64>,
    pub(super) max_price: Option<i64>,
    pub(super) idempotency_key: Option<String>,
    pub(super) request_state: Option<String>,
}

/// A call that may go ahead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowed {
    /// For an HTTP [request](Call::request), the action that its route led to.
    pub action: Option<String>,
    /// What was charged, if the call costs anything. It stands unless it is settled lower or released.
    pub charge: Option<Charge>,
    /// Present if the call was charged or approved. Only an MCP tool that can answer `input_required` needs it.
    pub round: Option<Round>,
}

impl Call {
    /// A call of the catalog's action of this name. An MCP tool is an action of the same name.
    pub fn new(action: impl Into<String>) -> Self {
        let action = action.into();
        Self {
            action,
            request: None,
            arguments: None,
            items: Vec::new(),
            balance: None,
            max_price: None,
            idempotency_key: None,
            request_state: None,
        }
    }

    /// A call of the action whose route an HTTP request fits. Take the request before a router has cut a prefix from it.
    ///
    /// `body` is its text if that is JSON, and empty if it has none. Without it, a rule on the body refuses the call.
    pub fn request(request: &Parts, body: Option<&str>) -> Self {
        // Only these could override the method or the path, or change how the body is read.
        let names = request.headers.keys().filter(|name| {
            ["method", "url", "content-type", "content-encoding"].iter().any(|it| name.as_str().contains(it))
        });
        let with_values = |name: &http::HeaderName| {
            let values = request.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
            (name.to_string(), values.collect::<Vec<_>>().join(", "))
        };
        let request = HttpRequest {
            method: request.method.to_string(),
            path: request.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            headers: names.map(with_values).collect(),
            body: body.map(str::to_owned),
        };
        Self { request: Some(request), ..Self::new("") }
    }

    /// The arguments, as JSON text. Always give them: rules on arguments and approvals refuse a call without, and the
    /// blocklist reads in them what a dispatcher is asked to do.
    pub fn arguments(self, json: impl Into<String>) -> Self {
        Self { arguments: Some(json.into()), ..self }
    }

    /// Adds a line to the cost, in whole units. The lines together replace the catalog's price.
    pub fn cost(mut self, label: impl Into<String>, amount: i64) -> Self {
        self.items.push(CostItem { label: label.into(), amount });
        self
    }

    /// The account's balance at the resource, which a quote shows beside the [cost](Self::cost).
    pub fn balance(self, balance: i64) -> Self {
        Self { balance: Some(balance), ..self }
    }

    /// The caller's own maximum for this call. It cannot raise the credential's.
    pub fn max_price(self, max_price: i64) -> Self {
        Self { max_price: Some(max_price), ..self }
    }

    /// The `requestState` that an MCP client sent. With one from [`Caller::allow_round`](super::Caller::allow_round),
    /// the call goes on under its first round's approval and charge.
    pub fn request_state(self, request_state: Option<String>) -> Self {
        Self { request_state, ..self }
    }

    /// Makes repeats of this call one charge. Each repeat is allowed with the same [`Charge`], so do the work
    /// once for each charge's id.
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    pub(super) fn json_arguments(&self) -> Result<Option<Box<RawValue>>, Refusal> {
        self.arguments.as_deref().map(json_of).transpose()
    }
}

pub(super) fn json_of(arguments: &str) -> Result<Box<RawValue>, Refusal> {
    let not_json = |error| Refusal::invalid_call(format!("the arguments are not JSON: {error}"));
    RawValue::from_string(arguments.to_owned()).map_err(not_json)
}
