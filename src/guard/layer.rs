//! The tower service: metadata, then the credential, then the protected service.

use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::Guard;
use super::caller::Caller;
use super::discovery::preflight;
use super::refusal::Refusal;

/// Far above any key or token of valetkey's, and far below what the check API reads.
const MAX_CREDENTIAL: usize = 16 * 1024;
const API_KEY: &str = "x-api-key";

/// A service behind a [`Guard`]. It sees only requests with a live credential, and each has a [`Caller`] in
/// its extensions and no header with that credential.
///
/// If an outer layer puts an [`IpAddr`] into the extensions, valetkey records it as the caller's address.
#[derive(Clone, Debug)]
pub struct Guarded<S> {
    guard: Guard,
    inner: S,
}

impl<S> Layer<S> for Guard {
    type Service = Guarded<S>;

    fn layer(&self, inner: S) -> Guarded<S> {
        Guarded { guard: self.clone(), inner }
    }
}

impl<S, In, Out> Service<Request<In>> for Guarded<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Send + 'static,
    Out: From<String>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Out>, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        // The service that was polled ready must be the one that is called.
        let unpolled = self.clone();
        let Self { guard, mut inner } = std::mem::replace(self, unpolled);
        Box::pin(async move {
            let own = preflight(request.method(), request.headers());
            if let Some(response) = own.or_else(|| guard.discovery.answer(request.method(), request.uri().path())) {
                return Ok(response.map(Out::from));
            }
            let address = request.extensions().get::<IpAddr>().copied();
            let caller = match take_credential(request.headers_mut()) {
                Ok(token) => Caller::authenticate(&guard, token, address).await,
                Err(refusal) => Err(refusal),
            };
            let caller = match caller {
                Ok(caller) => caller,
                Err(refusal) => return Ok(guard.discovery.direct(refusal).to_response()),
            };
            request.extensions_mut().insert(caller.clone());
            let response = inner.call(request).await?;
            Ok(caller.raised_challenge().map_or(response, Refusal::to_response))
        })
    }
}

/// Only headers count, never the query. They are removed, so that a handler cannot log them or pass them on.
fn take_credential(headers: &mut HeaderMap) -> Result<String, Refusal> {
    let mut presented: Vec<String> = headers.get_all(API_KEY).iter().filter_map(own_key).collect();
    if !presented.is_empty() {
        headers.remove(API_KEY);
    }
    presented.extend(take_bearer(headers)?);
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

fn take_bearer(headers: &mut HeaderMap) -> Result<Option<String>, Refusal> {
    if headers.get_all(AUTHORIZATION).iter().count() > 1 {
        return Err(Refusal::malformed_header("The Authorization header is repeated."));
    }
    let Some(header) = headers.remove(AUTHORIZATION) else {
        return Ok(None);
    };
    let header = header.to_str().map_err(|_| Refusal::malformed_header("The Authorization header is not ASCII."))?;
    let mut words = header.split_ascii_whitespace();
    if !words.next().is_some_and(|scheme| scheme.eq_ignore_ascii_case("Bearer")) {
        return Ok(None);
    }
    match (words.next(), words.next()) {
        (Some(token), None) => Ok(Some(token.to_owned())),
        _ => Err(Refusal::malformed_header("Exactly one key or access token must follow `Bearer`.")),
    }
}
