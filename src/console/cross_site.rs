//! OpenID Connect lets a client's own page send its request as a form.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;

use super::reply::{Failure, Reply, see_other};
use crate::http::body;
use crate::policy::params::Params;

/// What fits in the address that it is turned into, behind any usual proxy.
const MAX_REQUEST: usize = 7 * 1024;

/// Turns such a form into a GET, to which the browser adds the cookie that it withholds from another site's POST.
/// Our own forms have a query or a CSRF token, and pass.
pub async fn post_as_get(request: Request, next: Next) -> Reply {
    if request.method() != Method::POST || request.uri().query().is_some() {
        return Ok(next.run(request).await);
    }
    let (parts, body) = request.into_parts();
    let bytes = body::read(body, body::MAX_FORM).await?;
    let params = Params::parse(&bytes);
    let has = |name| params.all(name).next().is_some();
    if has("csrf") || !["client_id", "id_token_hint"].into_iter().any(has) {
        return Ok(next.run(Request::from_parts(parts, Body::from(bytes))).await);
    }
    let pairs = url::form_urlencoded::parse(&bytes);
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.len() > MAX_REQUEST {
        let message = format!("the application's request is longer than {} KiB", MAX_REQUEST / 1024);
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, &message));
    }
    Ok(see_other(&format!("{}?{query}", parts.uri.path())))
}
