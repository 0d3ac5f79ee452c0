//! Discovery (RFC 8414).

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use serde_json::json;

use super::jwt_bearer;
use super::token::GRANT_TYPES;
use crate::app::App;
use crate::crypto::assertion::algorithm_names;
use crate::http::problem::Problem;
use crate::policy::dpop;
use crate::policy::settings::Registration;

const CLIENT_AUTH_METHODS: [&str; 4] = ["none", "client_secret_basic", "client_secret_post", "private_key_jwt"];

pub async fn authorization_server(State(app): State<App>) -> Result<impl IntoResponse, Problem> {
    let config = app.service.config().await?;
    let declared: BTreeSet<&str> =
        config.resources.iter().flat_map(|resource| resource.catalog.scopes.keys().map(String::as_str)).collect();
    let scopes: Vec<&str> = ["read", "create", "offline_access"].into_iter().chain(declared).collect();
    let mut metadata = json!({
        "issuer": config.issuer,
        "authorization_endpoint": config.url("/authorize"),
        "token_endpoint": config.url("/token"),
        "device_authorization_endpoint": config.url("/device_authorization"),
        "revocation_endpoint": config.url("/revoke"),
        "introspection_endpoint": config.url("/introspect"),
        "jwks_uri": config.url("/jwks.json"),
        "scopes_supported": scopes,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "dpop_signing_alg_values_supported": dpop::ALGORITHMS,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": CLIENT_AUTH_METHODS,
        "token_endpoint_auth_signing_alg_values_supported": algorithm_names(),
        "revocation_endpoint_auth_methods_supported": CLIENT_AUTH_METHODS,
        "revocation_endpoint_auth_signing_alg_values_supported": algorithm_names(),
        "introspection_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
    });
    if config.settings.registration != Registration::Off {
        metadata["registration_endpoint"] = config.url("/register").into();
    }
    // Even while registration is off: a client uses its pinned document only if it sees this.
    if config.settings.client_documents {
        metadata["client_id_metadata_document_supported"] = true.into();
    }
    // Only then, or a client would try it in place of a flow that works.
    if app.service.providers.accepts_id_jags().await? {
        metadata["grant_types_supported"] = [&GRANT_TYPES[..], &[jwt_bearer::GRANT_TYPE]].concat().into();
        metadata["authorization_grant_profiles_supported"] = json!([jwt_bearer::PROFILE]);
    }
    if config.settings.advertise_iss {
        metadata["authorization_response_iss_parameter_supported"] = true.into();
    }
    Ok(([(CACHE_CONTROL, "max-age=60")], Json(metadata)))
}

pub async fn jwks(State(app): State<App>) -> Result<impl IntoResponse, Problem> {
    Ok(([(CACHE_CONTROL, "max-age=300")], Json(app.service.config().await?.signing_keys.jwks())))
}
