//! The headers that carry a credential, and those that ask for one.

use std::convert::Infallible;

use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponseParts, ResponseParts};
use base64::prelude::*;

use crate::error::{OAuthCode, Result};
use crate::policy::dpop;
use crate::policy::text::secret_in;

const API_KEY: HeaderName = HeaderName::from_static("x-api-key");

pub struct Challenge {
    pub www_authenticate: String,
    pub dpop_nonce: Option<String>,
}

impl Challenge {
    pub fn new(www_authenticate: String) -> Self {
        Self { www_authenticate, dpop_nonce: None }
    }
}

impl IntoResponseParts for Challenge {
    type Error = Infallible;

    fn into_response_parts(self, mut response: ResponseParts) -> Result<ResponseParts, Infallible> {
        if let Ok(challenge) = self.www_authenticate.parse() {
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        }
        if let Some(Ok(nonce)) = self.dpop_nonce.map(|nonce| nonce.parse()) {
            response.headers_mut().insert(dpop::NONCE_HEADER, nonce);
        }
        Ok(response)
    }
}

/// The caller's key or access token, from `Authorization` under either scheme, or from `X-API-Key`.
pub fn key_or_token(headers: &HeaderMap) -> Result<Option<&str>> {
    // A settings form that asks for a header's value gets the key with `Bearer` in front once, twice or not at all.
    let bare = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.as_bytes().starts_with(b"vk_").then(|| value.to_str().ok())?);
    let authorization = credentials(headers, "Bearer")?.or_else(|| credentials(headers, "DPoP").ok()?).or(bare);
    let authorization = authorization.map(without_scheme).filter(|text| !text.is_empty());
    let api_keys = headers.get_all(API_KEY).iter().filter_map(|value| value.to_str().ok()).map(without_scheme);
    // A proxy in front may use that header for a key of its own.
    let is_ours = |text: &&str| text.starts_with("vk_") || secret_in(text).is_some();
    let mut presented = authorization.into_iter().chain(api_keys.filter(is_ours));
    let first = presented.next();
    if presented.any(|other| Some(other) != first) {
        let fault = "the request has two different credentials in Authorization and X-API-Key; send one";
        return Err(OAuthCode::InvalidRequest.because(fault));
    }
    Ok(first)
}

pub fn uses_dpop(headers: &HeaderMap) -> bool {
    matches!(credentials(headers, "DPoP"), Ok(Some(_)))
}

/// `None` unless there is exactly one.
pub fn dpop_proof(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(dpop::HEADER).iter();
    values.next().filter(|_| values.next().is_none())?.to_str().ok()
}

fn without_scheme(value: &str) -> &str {
    let (scheme, rest) = value.trim().split_once(' ').unwrap_or((value.trim(), ""));
    if scheme.eq_ignore_ascii_case("Bearer") { rest.trim() } else { value.trim() }
}

/// What follows `scheme`, in any letter case, if the request uses that scheme.
pub fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Result<Option<&'a str>> {
    let mut values = headers.get_all(AUTHORIZATION).iter();
    match (values.next(), values.next()) {
        (_, Some(_)) => Err(OAuthCode::InvalidRequest.because("the Authorization header is repeated")),
        (value, None) => {
            let is_used = |value: &&HeaderValue| {
                let (used, rest) = value.as_bytes().split_at_checked(scheme.len()).unwrap_or_default();
                used.eq_ignore_ascii_case(scheme.as_bytes()) && rest.starts_with(b" ")
            };
            Ok(value.filter(is_used).and_then(|value| Some(value.to_str().ok()?.get(scheme.len()..)?.trim())))
        }
    }
}

/// The id and secret of HTTP Basic. Some clients percent-encode them (RFC 6749 §2.3.1) and some do not.
pub fn basic(headers: &HeaderMap) -> Result<Option<(String, String)>> {
    let Some(encoded) = credentials(headers, "Basic")? else {
        return Ok(None);
    };
    let decode = |part: &str| match part.contains('%') {
        true => percent_encoding::percent_decode_str(part).decode_utf8().ok().map(String::from),
        false => Some(part.to_owned()),
    };
    let pair = BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok().and_then(|bytes| {
        // Our secrets have no colon, and an id that is a URL does.
        let (id, secret) = str::from_utf8(&bytes).ok()?.rsplit_once(':')?;
        Some((decode(id).filter(|id| !id.contains('\0'))?, decode(secret)?))
    });
    pair.map(Some).ok_or_else(|| OAuthCode::InvalidClient.because("the Basic credentials are not base64 of id:secret"))
}
