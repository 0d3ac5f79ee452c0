//! The UserInfo endpoint (OpenID Connect Core §5.3).

use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::app::App;
use crate::app::bearer::possession;
use crate::error::OAuthCode;
use crate::http::authorization::{self, Challenge};
use crate::http::body;
use crate::http::problem::{Problem, private_json};
use crate::policy::decision::Denial;
use crate::policy::dpop::challenge_opening;
use crate::policy::params::Params;

const OF_ANOTHER_AUDIENCE: &str =
    "This access token is for a resource, and works nowhere else. The ID token has all that this endpoint would say.";

pub async fn userinfo(State(app): State<App>, request: Request) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let has_form =
        parts.method == Method::POST && body::has_media_type(&parts.headers, "application/x-www-form-urlencoded");
    let form = if has_form { Params::parse(&body::read(body, body::MAX_FORM).await?) } else { Params::default() };
    let token = match (authorization::key_or_token(&parts.headers)?, form.optional("access_token")?) {
        (Some(_), Some(_)) => {
            return Err(OAuthCode::InvalidRequest.because("send the access token in a header or in the body").into());
        }
        (None, None) => return Ok(refuse(false, None, None, "Send the access token as `Authorization: Bearer ...`.")),
        (Some(token), None) | (None, Some(token)) => token.trim(),
    };
    let view = app.service.view().await?;
    let possession = possession(&view, &parts);
    Ok(match app.service.grants.userinfo(&view, token, &possession).await? {
        Ok(claims) => private_json(claims),
        Err(denial) => {
            let (error, is_about_dpop) = denial.challenge().unwrap_or(("invalid_token", false));
            let message = if denial == Denial::WrongAudience { OF_ANOTHER_AUDIENCE.into() } else { denial.to_string() };
            refuse(possession.uses_dpop() || is_about_dpop, Some(error), denial.dpop_nonce(), &message)
        }
    })
}

fn refuse(is_dpop: bool, error: Option<&str>, dpop_nonce: Option<&str>, message: &str) -> Response {
    let www_authenticate = format!("{}scope=\"openid\"", challenge_opening(is_dpop, error));
    let challenge = Challenge { www_authenticate, dpop_nonce: dpop_nonce.map(str::to_owned) };
    let body = json!({ "error": error.unwrap_or("invalid_request"), "error_description": message });
    (StatusCode::UNAUTHORIZED, challenge, private_json(body)).into_response()
}
