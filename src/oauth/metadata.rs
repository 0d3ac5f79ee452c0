//! Discovery (RFC 8414 and OpenID Connect Discovery 1.0).

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::jwt_bearer;
use super::token::GRANT_TYPES;
use crate::app::App;
use crate::crypto::assertion::algorithm_names;
use crate::crypto::signing::Algorithm;
use crate::http::problem::Problem;
use crate::locale::LANGUAGES;
use crate::policy::dpop;
use crate::policy::openid::IdentityScope;
use crate::policy::settings::Registration;
use crate::service::grants::USERINFO;
use crate::service::model::Config;

const CLIENT_AUTH_METHODS: [&str; 4] = ["none", "client_secret_basic", "client_secret_post", "private_key_jwt"];

const CLAIMS: [&str; 14] = [
    "iss",
    "sub",
    "aud",
    "exp",
    "iat",
    "auth_time",
    "amr",
    "sid",
    "nonce",
    "name",
    "preferred_username",
    "email",
    "email_verified",
    "groups",
];

/// It says nothing of OpenID Connect, since some MCP clients ask for every scope that they find here.
pub async fn authorization_server(State(app): State<App>) -> Result<impl IntoResponse, Problem> {
    Ok(([(CACHE_CONTROL, "max-age=60")], Json(describe(&app, &*app.service.config().await?, &[]).await?)))
}

pub async fn openid_provider(State(app): State<App>) -> Result<impl IntoResponse, Problem> {
    let config = app.service.config().await?;
    // A client may fetch the key set next, and keep it.
    app.service.signing_keys.require(&config, Algorithm::Rs256).await?;
    let mut metadata = describe(&app, &config, &IdentityScope::ALL.map(IdentityScope::as_str)).await?;
    for (name, value) in [
        ("userinfo_endpoint", json!(config.url(USERINFO))),
        ("end_session_endpoint", json!(config.url("/end-session"))),
        ("subject_types_supported", json!(["public"])),
        ("id_token_signing_alg_values_supported", json!([Algorithm::Rs256, Algorithm::Es256])),
        ("claims_supported", json!(CLAIMS)),
        ("ui_locales_supported", json!(LANGUAGES.each_ref().map(|language| language.tag))),
        ("prompt_values_supported", json!(["none", "login", "consent", "select_account"])),
        // Its default is true. One from /par works all the same (RFC 9126 §5).
        ("request_uri_parameter_supported", json!(false)),
    ] {
        metadata[name] = value;
    }
    Ok(([(CACHE_CONTROL, "max-age=60")], Json(metadata)))
}

async fn describe(app: &App, config: &Config, more_scopes: &[&str]) -> Result<Value, Problem> {
    let declared = config.resources.iter().flat_map(|resource| resource.catalog.scopes.keys().map(String::as_str));
    let declared: BTreeSet<&str> = declared.chain(more_scopes.iter().copied()).collect();
    let scopes: Vec<&str> = ["read", "create", "offline_access"].into_iter().chain(declared).collect();
    let mut metadata = json!({
        "issuer": config.issuer,
        "authorization_endpoint": config.url("/authorize"),
        "pushed_authorization_request_endpoint": config.url("/par"),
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
    Ok(metadata)
}

pub async fn jwks(State(app): State<App>) -> Result<impl IntoResponse, Problem> {
    Ok(([(CACHE_CONTROL, "max-age=300")], Json(app.service.config().await?.signing_keys.jwks())))
}
