//! The credential of a request, and the proof that came with it.

use std::net::IpAddr;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request};

use super::refusal::Refusal;
use crate::policy::dpop;
use crate::wire::Dpop;

/// Far above any key or token of valetkey's, and far below what the check API reads.
const MAX_CREDENTIAL: usize = 16 * 1024;
const API_KEY: &str = "x-api-key";

/// A key or token as it arrived.
pub(super) struct Presented {
    pub token: String,
    /// Present if it came under the scheme `DPoP`. Once valetkey has accepted the proof, its receipt stands here.
    pub dpop: Option<Dpop>,
    pub address: Option<IpAddr>,
}

impl Presented {
    /// Only headers count, never the query. They are removed, so that a handler cannot log them or pass them on.
    ///
    /// `origin` is that of the resource's URI, since a caller chooses the `Host` header.
    pub fn take_from<B>(request: &mut Request<B>, origin: &str) -> Result<Self, Refusal> {
        let (headers, address) = (request.headers(), request.extensions().get::<IpAddr>().copied());
        let is_dpop = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()).is_some_and(|value| {
            value.split_ascii_whitespace().next().is_some_and(|scheme| scheme.eq_ignore_ascii_case("DPoP"))
        });
        let token = take_credential(request.headers_mut(), is_dpop).map_err(|refusal| refusal.under_dpop(is_dpop))?;
        let dpop = is_dpop.then(|| proof_of(request, origin)).transpose()?;
        request.headers_mut().remove(dpop::HEADER);
        Ok(Self { token, dpop, address })
    }
}

fn proof_of<B>(request: &Request<B>, origin: &str) -> Result<Dpop, Refusal> {
    let mut values = request.headers().get_all(dpop::HEADER).iter();
    let only = values.next().filter(|_| values.next().is_none()).and_then(|value| value.to_str().ok());
    let proof = only
        .filter(|proof| proof.len() <= MAX_CREDENTIAL)
        .ok_or_else(|| Refusal::invalid_proof("the request must have exactly one DPoP header, with one signed JWT"))?;
    let (method, url) = (request.method().to_string(), format!("{origin}{}", request.uri().path()));
    Ok(Dpop::Proof { proof: proof.to_owned(), method, url })
}

fn take_credential(headers: &mut HeaderMap, is_dpop: bool) -> Result<String, Refusal> {
    let mut presented: Vec<String> = headers.get_all(API_KEY).iter().filter_map(own_key).collect();
    if !presented.is_empty() {
        headers.remove(API_KEY);
    }
    presented.extend(take_authorization(headers, if is_dpop { "DPoP" } else { "Bearer" })?);
    presented.dedup();
    match <[String; 1]>::try_from(presented) {
        Ok([credential]) if credential.len() <= MAX_CREDENTIAL => Ok(credential),
        Ok(_) => Err(Refusal::malformed_header("A key or access token is at most 16 KiB long.")),
        Err(none) if none.is_empty() => Err(Refusal::missing_credential()),
        Err(_) => Err(Refusal::malformed_header("The request has two different credentials. Send one.")),
    }
}

/// A proxy in front may use `X-API-Key` for a key of its own, which is left alone.
fn own_key(value: &HeaderValue) -> Option<String> {
    let value = value.to_str().ok()?.trim();
    let key = value.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer"));
    Some(key.map_or(value, |(_, key)| key.trim())).filter(|key| key.starts_with("vk_key_")).map(str::to_owned)
}

fn take_authorization(headers: &mut HeaderMap, scheme: &str) -> Result<Option<String>, Refusal> {
    if headers.get_all(AUTHORIZATION).iter().count() > 1 {
        return Err(Refusal::malformed_header("The Authorization header is repeated."));
    }
    let Some(header) = headers.remove(AUTHORIZATION) else {
        return Ok(None);
    };
    let header = header.to_str().map_err(|_| Refusal::malformed_header("The Authorization header is not ASCII."))?;
    let mut words = header.split_ascii_whitespace();
    if !words.next().is_some_and(|word| word.eq_ignore_ascii_case(scheme)) {
        return Ok(None);
    }
    match (words.next(), words.next()) {
        (Some(token), None) => Ok(Some(token.to_owned())),
        _ => Err(Refusal::malformed_header(&format!("Exactly one key or access token must follow `{scheme}`."))),
    }
}
