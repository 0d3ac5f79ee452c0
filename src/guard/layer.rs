//! The tower service: metadata, then the credential, then the protected service.

use std::pin::Pin;
use std::task::{Context, Poll};

use http::{Request, Response};
use tower_layer::Layer;
use tower_service::Service;

use super::Guard;
use super::caller::Caller;
use super::discovery::preflight;
use super::presented::Presented;
use super::refusal::Refusal;

/// A service behind a [`Guard`]. It sees only requests with a live credential, and each has a [`Caller`] in
/// its extensions and no header with that credential or its DPoP proof.
///
/// If an outer layer puts an [`IpAddr`](std::net::IpAddr) into the extensions, valetkey records it as the caller's address.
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
            let own = match preflight(request.method(), request.headers()) {
                None => guard.discovery.answer(request.method(), request.uri().path(), guard.requires_dpop()).await,
                preflight => preflight,
            };
            if let Some(response) = own {
                return Ok(response.map(Out::from));
            }
            let caller = match Presented::take_from(&mut request, guard.discovery.origin()) {
                Ok(presented) => Caller::authenticate(&guard, presented).await,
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
