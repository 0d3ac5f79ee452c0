//! A refusal, and the HTTP answer that goes with it.

use std::fmt;
use std::time::Duration;

use http::header::{
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER,
    WWW_AUTHENTICATE,
};
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde_json::json;

use crate::policy::dpop;
use crate::wire::{Approval, CheckAnswer, Quote};

const OUTAGE_RETRY_SECONDS: u64 = 5;

/// Why a request or call must not go ahead. `Display` gives a message that a model can act on.
#[derive(Clone, Debug)]
pub struct Refusal(Box<Inner>);

#[derive(Clone, Debug, Default)]
struct Inner {
    status: StatusCode,
    reason: String,
    message: String,
    retry_after: Option<u64>,
    approval: Option<Approval>,
    quote: Option<Quote>,
    challenge: Option<Challenge>,
    /// Whether the challenge has the scheme `DPoP`.
    is_dpop: bool,
    dpop_nonce: Option<HeaderValue>,
    www_authenticate: Option<HeaderValue>,
}

/// The cases of RFC 6750 §3.1 and RFC 9449 §7.1.
#[derive(Clone, Debug)]
enum Challenge {
    NoCredential,
    InvalidRequest,
    InvalidToken,
    InvalidProof,
    UseNonce,
    StepUp { scope: String },
}

impl Refusal {
    /// The check API's `reason`, such as `blocked_action` or `approval_required`, or one of the guard's own:
    /// `missing_credential`, `invalid_request`, `unavailable`, `needs_check_api`. The list is open.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// How long to wait, if waiting would help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after.map(Duration::from_secs)
    }

    /// With `approval_required`: where the person decides.
    pub fn approval(&self) -> Option<&Approval> {
        self.0.approval.as_ref()
    }

    /// What the call would cost. Nothing was charged.
    pub fn quote(&self) -> Option<&Quote> {
        self.0.quote.as_ref()
    }

    /// The status, challenge and `Retry-After` that fit, and a JSON body with `reason`, `message`, and any
    /// `approval` and `quote`.
    pub fn to_response<B: From<String>>(&self) -> Response<B> {
        let mut body = json!({ "reason": self.0.reason, "message": self.0.message });
        if let Some(approval) = &self.0.approval {
            body["approval"] = json!(approval);
        }
        if let Some(quote) = &self.0.quote {
            body["quote"] = json!(quote);
        }
        let mut response = Response::new(B::from(body.to_string()));
        *response.status_mut() = self.0.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        // So that a client in a web page can read its challenge.
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        headers.insert(
            ACCESS_CONTROL_EXPOSE_HEADERS,
            HeaderValue::from_static("WWW-Authenticate, Retry-After, DPoP-Nonce"),
        );
        headers.extend(self.0.retry_after.map(|seconds| (RETRY_AFTER, HeaderValue::from(seconds))));
        headers.extend(self.0.dpop_nonce.clone().map(|nonce| (HeaderName::from_static(dpop::NONCE_HEADER), nonce)));
        headers.extend(self.0.www_authenticate.clone().map(|challenge| (WWW_AUTHENTICATE, challenge)));
        response
    }

    pub(super) fn new(status: StatusCode, reason: &str, message: impl Into<String>) -> Self {
        Self(Box::new(Inner { status, reason: reason.to_owned(), message: message.into(), ..Inner::default() }))
    }

    /// A definite no, with the status that its reason calls for. A reason that is new to us is a 403.
    pub(super) fn denied(reason: &str, message: impl Into<String>) -> Self {
        let (challenge, is_dpop) = match reason {
            "invalid_credential" | "expired" | "revoked" | "wrong_audience" => (Challenge::InvalidToken, false),
            "dpop_required" => (Challenge::InvalidToken, true),
            "invalid_dpop_proof" => (Challenge::InvalidProof, true),
            "use_dpop_nonce" => (Challenge::UseNonce, true),
            "rate_limited" => return Self::new(StatusCode::TOO_MANY_REQUESTS, reason, message),
            _ => return Self::new(StatusCode::FORBIDDEN, reason, message),
        };
        Self::new(StatusCode::UNAUTHORIZED, reason, message).with(challenge).under_dpop(is_dpop)
    }

    pub(crate) fn of_answer(answer: CheckAnswer) -> Self {
        let (Some(reason), Some(message)) = (answer.reason, answer.message) else {
            return Self::unavailable("valetkey refused a check and gave no reason");
        };
        let mut refusal = Self::denied(&reason, message).stepping_up_to(answer.required_scope);
        (refusal.0.retry_after, refusal.0.approval) = (answer.retry_after, answer.approval);
        refusal.0.quote = answer.quote;
        refusal.0.dpop_nonce = answer.dpop_nonce.and_then(|nonce| nonce.parse().ok());
        refusal
    }

    pub(crate) fn missing_credential() -> Self {
        let message = "Send a key or access token in the header `Authorization: Bearer ...`.";
        Self::new(StatusCode::UNAUTHORIZED, "missing_credential", message).with(Challenge::NoCredential)
    }

    pub(crate) fn malformed_header(message: &str) -> Self {
        Self::invalid_call(message).with(Challenge::InvalidRequest)
    }

    /// `cause` is as [`dpop::verify`] gives it.
    pub(super) fn invalid_proof(cause: &str) -> Self {
        Self::denied("invalid_dpop_proof", format!("The DPoP proof is refused: {cause}."))
    }

    pub(crate) fn invalid_call(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// The cause is for the operator, so it goes to the log and not to the caller.
    pub(crate) fn unavailable(cause: impl fmt::Display) -> Self {
        tracing::error!(%cause, "the guard cannot decide");
        Self::outage(format!(
            "The authorization service cannot be asked now. Keep the credential, and retry in \
             {OUTAGE_RETRY_SECONDS} seconds."
        ))
    }

    pub(crate) fn outage(message: impl Into<String>) -> Self {
        let mut refusal = Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message);
        refusal.0.retry_after = Some(OUTAGE_RETRY_SECONDS);
        refusal
    }

    /// With no scope there is no challenge, which would only send the client round in circles.
    pub(super) fn stepping_up_to(self, scope: Option<String>) -> Self {
        match scope {
            Some(scope) => self.with(Challenge::StepUp { scope }),
            None => self,
        }
    }

    /// A challenge has the scheme that the caller used, unless it is about DPoP.
    pub(crate) fn under_dpop(mut self, is_dpop: bool) -> Self {
        self.0.is_dpop |= is_dpop;
        self
    }

    /// Writes the challenge, if there is one, with where to authorize and what to ask for.
    pub(crate) fn pointing_to(mut self, metadata_url: &str, first_scope: &str) -> Self {
        let (error, scope) = match &self.0.challenge {
            None => return self,
            Some(Challenge::NoCredential) => (None, first_scope),
            Some(Challenge::InvalidRequest) => (Some("invalid_request"), first_scope),
            Some(Challenge::InvalidToken) => (Some("invalid_token"), first_scope),
            Some(Challenge::InvalidProof) => (Some("invalid_dpop_proof"), first_scope),
            Some(Challenge::UseNonce) => (Some("use_dpop_nonce"), first_scope),
            Some(Challenge::StepUp { scope }) => (Some("insufficient_scope"), scope.as_str()),
        };
        let opening = dpop::challenge_opening(self.0.is_dpop, error);
        let challenge = format!("{opening}scope=\"{scope}\", resource_metadata=\"{metadata_url}\"");
        self.0.www_authenticate = HeaderValue::try_from(challenge).ok();
        self
    }

    /// Whether an OAuth client knows what to do about it. Anything else is for the model to read.
    pub(super) fn is_for_the_client(&self) -> bool {
        self.0.challenge.is_some() || self.0.status == StatusCode::SERVICE_UNAVAILABLE
    }

    fn with(mut self, challenge: Challenge) -> Self {
        self.0.challenge = Some(challenge);
        self
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Refusal {}
