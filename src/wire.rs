//! What travels between valetkey and the servers that it protects.

pub(crate) mod feed;
pub(crate) mod lease;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// The `typ` header of an access token (RFC 9068 §2.1).
pub(crate) const ACCESS_TOKEN_TYPE: &str = "at+jwt";

/// The claims of an access token (RFC 9068 §2.2).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Claims {
    pub iss: String,
    pub sub: String,
    pub aud: String,
    pub exp: i64,
    pub iat: i64,
    pub jti: String,
    pub client_id: String,
    pub scope: String,
    pub credential_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_provider: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cnf: Option<Confirmation>,
}

/// The key to which an access token is bound (RFC 9449 §6.1).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Confirmation {
    pub jkt: String,
}

/// What goes with a token that came as `Authorization: DPoP`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected proof, method and url, or receipt alone")]
pub(crate) enum Dpop {
    Proof {
        proof: String,
        method: String,
        url: String,
    },
    /// From the answer to an earlier check of the same request, since a proof works once.
    Receipt {
        receipt: String,
    },
}

/// The answer of `GET /v1/resource`.
#[derive(Serialize, Deserialize)]
pub(crate) struct ResourceAnswer {
    pub dpop_bound_access_tokens_required: bool,
}

/// The body of `POST /v1/check`. Unknown fields are refused: a misspelt `action` must not pass as a
/// check that only authenticates.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct CheckRequest {
    pub token: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dpop: Option<Dpop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// An HTTP request, in place of an action and its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<HttpRequest>,
    /// Asks which of these the credential may call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Vec<String>>,
    /// An MCP resource to read, in place of an action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// Asks which of these MCP resources or templates the credential may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uris: Option<Vec<String>>,
    /// An MCP prompt to get, in place of an action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// Asks which of these the credential may get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompts: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_price: Option<i64>,
    /// The `requestState` that an MCP client sent with the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_state: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
    /// Where the resource's caller connected from, for the credential's activity page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<std::net::IpAddr>,
    /// Of a guard that follows the feed, and would keep the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpRequest {
    pub method: String,
    /// With the query, as the caller sent them.
    pub path: String,
    /// At least those that could override the method or the path, and those that describe the body.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    /// Empty if there is none, and `None` if it is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
}

/// The answer of `POST /v1/check`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CheckAnswer {
    pub allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Present once the credential is known to count at this resource, even if the action is refused.
    #[serde(flatten)]
    pub identity: Option<Identity>,
    /// The action that an HTTP request's route led to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<String>,
    /// Those of the request's `actions` that the credential may call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actions: Option<Vec<String>>,
    /// Those of the request's `uris` that it may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uris: Option<Vec<String>>,
    /// Those of the request's `prompts` that it may get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompts: Option<Vec<String>>,
    /// With `insufficient_scope`: held plus needed scopes, if authorizing again could obtain them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required_scope: Option<String>,
    /// With `rate_limited`, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quote: Option<Quote>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub charge: Option<Charge>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<Round>,
    /// Once a proof has been accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dpop_receipt: Option<String>,
    /// With `use_dpop_nonce`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dpop_nonce: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reuse: Option<feed::Reuse>,
}

/// One round of an MCP tool call that was charged or approved. Further rounds of the call cost nothing more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Round {
    /// Names the call when the tool asks for another round. It must not reach the client.
    pub call: String,
    /// If so, the tool must get no `inputResponses`: the person saw the arguments alone.
    pub first: bool,
    /// The `requestState` that the tool must get, in place of the one that the client sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_state: Option<String>,
}

/// The body of `POST /v1/rounds`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RoundRequest {
    pub call: String,
    /// The tool's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_state: Option<String>,
}

/// The answer of `POST /v1/rounds`.
#[derive(Serialize, Deserialize)]
pub(crate) struct RoundAnswer {
    /// For the client.
    pub request_state: String,
}

/// Who is calling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// The user's id, which never changes.
    pub subject: String,
    /// The user's name. An access token does not carry it, so offline verification cannot know it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    /// The user's subject at the provider that they are linked to. It is unique only within that provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// The name of that provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_provider: Option<String>,
    /// The key or grant. Limits attach to it.
    pub credential_id: String,
    /// The OAuth client, or for a key its own id.
    pub client_id: String,
    /// What the credential may do now: `read` or `read create`, then the resource's own scopes.
    pub scope: String,
    /// Present if the credential is limited to these toolsets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolsets: Option<Vec<String>>,
    /// When the presented key or token stops working, in seconds since the Unix epoch.
    pub exp: i64,
}

/// What a call would cost. It replaces the catalog's price.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Cost {
    /// Never empty.
    #[serde(deserialize_with = "exact_items")]
    pub items: Vec<CostItem>,
    /// The account's balance at the resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<i64>,
}

/// One line of a cost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CostItem {
    /// What the person who approves reads.
    pub label: String,
    /// In whole units, and not negative.
    pub amount: i64,
}

/// Ignoring a member such as `quantity` would charge too little. A quote's items may still grow.
fn exact_items<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<CostItem>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Item {
        label: String,
        amount: i64,
    }
    let items = Vec::<Item>::deserialize(deserializer)?;
    Ok(items.into_iter().map(|Item { label, amount }| CostItem { label, amount }).collect())
}

/// A call that waits for a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approval {
    /// Stays the same while the same call is repeated.
    pub id: String,
    /// The page on which the person decides.
    pub url: String,
    /// RFC 3339.
    pub expires_at: String,
}

/// The price of a call that has not been made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Quote {
    /// Always `quote_only_nothing_charged`, so that a model does not take a quote for a result.
    pub status: String,
    /// What the total is made of.
    pub items: Vec<CostItem>,
    /// The sum of the items.
    pub total: i64,
    /// Whether the total fits the balance and the budget.
    pub affordable: bool,
    /// The account's balance, if the resource gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<i64>,
    /// What is left of the credential's budget, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_remaining: Option<i64>,
    /// What the amounts count, such as `credits`, if the operator has named it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

/// What an allowed call took from the credential's budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Charge {
    /// Names the charge when the resource settles or releases it.
    pub id: String,
    /// In whole units.
    pub amount: i64,
}

/// What `valetkey doctor` sends in place of a key, to learn whether the token endpoint knows a resource.
#[cfg(feature = "server")]
pub const DOCTOR_PROBE: &str = "valetkey-doctor";
