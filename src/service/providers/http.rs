//! Requests to a provider. An admin chose its address, so it may be private; what it answers is still limited.

use std::time::Duration;

use futures_util::future::BoxFuture;
use http::header::ACCEPT;
use http::{Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Providers, quoted};
use crate::fetch::FetchError;
use crate::message::{Argument, Message, Translatable};
use crate::net;

const MAX_BYTES: usize = 256 * 1024;
const MAX_TIME: Duration = Duration::from_secs(10);

/// Follows the name of what was asked, as in "its key set answered with status 500".
#[derive(Debug, thiserror::Error)]
#[error("{words}")]
pub(super) struct Fault {
    words: Message,
    /// The `error` of the answer, if it had one.
    pub code: Option<String>,
    pub status: Option<StatusCode>,
    /// GitHub's own words for what is wrong.
    pub message: Option<String>,
}

impl Fault {
    fn new(words: Message) -> Self {
        Self { words, code: None, status: None, message: None }
    }
}

impl Translatable for Fault {
    fn to_argument(&self) -> Argument {
        self.words.to_argument()
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::new(t!("did not answer within {seconds} s", seconds = MAX_TIME.as_secs()));
        }
        Self::new(t!("could not be reached ({cause})", cause = FetchError::from(error)))
    }
}

/// How the `oauth2` crate sends its requests.
pub(super) struct Transport<'a>(pub &'a Providers);

impl<'c> oauth2::AsyncHttpClient<'c> for Transport<'_> {
    type Error = Fault;
    type Future = BoxFuture<'c, Result<oauth2::HttpResponse, Fault>>;

    fn call(&'c self, request: oauth2::HttpRequest) -> Self::Future {
        Box::pin(self.0.ask_provider(request))
    }
}

impl Providers {
    /// Succeeds only with status 200 and no `error`, which GitHub sends with that status.
    async fn ask_provider(&self, request: oauth2::HttpRequest) -> Result<oauth2::HttpResponse, Fault> {
        let build = || async { self.fetcher.trusted_client().timeout(MAX_TIME).build() };
        let client = self.http.get_or_try_init(build).await?;
        let response = client.execute(request.try_into()?).await?;
        let status = response.status();
        let body = net::read_within(response, MAX_BYTES).await?;
        let body = body.ok_or_else(|| Fault::new(t!("answered with more than {max} KiB", max = MAX_BYTES / 1024)))?;
        let json = serde_json::from_slice::<Value>(&body).ok();
        let member = |name| json.as_ref()?.get(name)?.as_str();
        match (member("error"), status) {
            (Some(code), _) => Err(Fault {
                words: t!("answered {error}", error = oauth_error(code, member("error_description"))),
                code: Some(code.to_owned()),
                status: Some(status),
                message: None,
            }),
            (None, StatusCode::OK) if json.is_some() => Ok(Response::new(body)),
            (None, StatusCode::OK) => Err(Fault::new(t!("answered with something other than JSON"))),
            (None, status) => Err(Fault {
                status: Some(status),
                message: member("message").map(str::to_owned),
                ..Fault::new(t!("answered with status {status}", status = status.as_u16()))
            }),
        }
    }

    pub(super) async fn get_from_provider<T: DeserializeOwned>(
        &self,
        url: &str,
        access_token: Option<&str>,
    ) -> Result<T, Fault> {
        let mut request = http::Request::get(url).header(ACCEPT, "application/json");
        if let Some(token) = access_token {
            request = request.header(http::header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let request =
            request.body(Vec::new()).map_err(|error| Fault::new(t!("could not be asked ({error})", error)))?;
        let answer = serde_json::from_slice(self.ask_provider(request).await?.body());
        answer.map_err(|error| {
            Fault::new(t!("answered with unexpected JSON, {error}", error = quoted(&error.to_string())))
        })
    }
}

pub(super) fn oauth_error(code: &str, description: Option<&str>) -> String {
    quoted(&description.map_or(code.to_owned(), |description| format!("{code}: {description}")))
}
