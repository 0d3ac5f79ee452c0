//! Token introspection (RFC 7662), for keys and access tokens alike.

use axum::extract::{Request, State};
use axum::response::Response;
use serde::Serialize;
use serde_json::json;

use super::request::{id_and_secret, read_form};
use crate::app::App;
use crate::http::problem::{Problem, private_json};
use crate::service::dpop::Possession;
use crate::service::model::Attempt;
use crate::wire::{Confirmation, Identity};

#[derive(Serialize)]
struct Active<'a> {
    active: bool,
    token_type: &'static str,
    iss: &'a str,
    aud: &'a str,
    sub: &'a str,
    iat: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    jti: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cnf: Option<&'a Confirmation>,
    #[serde(flatten)]
    identity: Identity,
}

pub async fn introspect(State(app): State<App>, request: Request) -> Result<Response, Problem> {
    let (service, (parts, body)) = (&app.service, request.into_parts());
    let params = read_form(&parts.headers, body).await?;
    let (id, secret) = id_and_secret(&parts.headers, &params)?;
    let view = service.view().await?;
    let resource = view.resources.authenticate(&id.unwrap_or_default(), &secret.unwrap_or_default(), service.now())?;
    let attempt = Attempt::to_decide(None, service.now());
    // §2.2: say nothing about why a token is not active.
    let Ok(caller) = service
        .authorizer
        .authenticate(&view, resource, params.required("token")?, &Possession::NotAsked, &attempt)
        .await?
    else {
        return Ok(private_json(json!({ "active": false })));
    };
    service.usage.note_use(&caller);
    let claims = caller.token.as_ref().map(|token| &token.claims);
    Ok(private_json(Active {
        active: true,
        token_type: if caller.confirmation().is_some() { "DPoP" } else { "Bearer" },
        cnf: caller.confirmation(),
        iss: &view.issuer,
        aud: &resource.uri,
        sub: &caller.owner.user.id,
        iat: claims.map_or(caller.credential().created_at.seconds(), |claims| claims.iat),
        jti: claims.map(|claims| claims.jti.as_str()),
        identity: Identity { toolsets: caller.authority().toolsets_at_full_scope().names(), ..caller.identity() },
    }))
}
