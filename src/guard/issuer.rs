//! Requests to valetkey, bounded in time and size.

use std::time::Duration;

use http::{Method, StatusCode};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::Error;
use crate::net;
use crate::policy::audience;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 1024 * 1024;

pub(super) struct Issuer {
    url: String,
    client: reqwest::Client,
}

/// The issuer, and the id and secret with which a resource speaks to it.
pub(super) struct Account {
    issuer: Issuer,
    client_id: String,
    client_secret: String,
}

#[derive(Deserialize)]
struct Problem {
    error_description: String,
}

impl Issuer {
    pub fn new(url: &str) -> Result<Self, Error> {
        let url = audience::issuer(url).map_err(|fault| Error::Config(fault.into()))?;
        // A redirect, or a proxy on the way to plain HTTP, would be handed the credentials.
        let mut client = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        if Url::parse(&url).is_ok_and(|url| audience::is_loopback(&url)) {
            client = client.no_proxy();
        }
        let client = client.build().map_err(|error| Error::Config(format!("no HTTP client: {}", causes(&error))))?;
        Ok(Self { url, client })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// Only an error in valetkey's own shape is a rejection. A proxy's error page is an outage.
    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let unavailable = |cause: &str| Error::Unavailable(format!("valetkey at {} {cause}", self.url));
        let unreachable = |error: reqwest::Error| unavailable(&format!("gave no answer: {}", causes(&error)));
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let body = net::read_within(response, MAX_ANSWER).await.map_err(unreachable)?;
        let body = body.ok_or_else(|| unavailable("sent more than 1 MiB"))?;
        match (status, serde_json::from_slice::<Problem>(&body)) {
            (StatusCode::OK, _) => {
                serde_json::from_slice(&body).map_err(|error| unavailable(&format!("sent unexpected JSON: {error}")))
            }
            (StatusCode::UNAUTHORIZED, _) => Err(unavailable("does not accept the resource's client id and secret")),
            (
                StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::PAYLOAD_TOO_LARGE,
                Ok(problem),
            ) => Err(Error::Rejected(problem.error_description)),
            (status, _) => Err(unavailable(&format!("answered {status}"))),
        }
    }
}

impl Account {
    pub fn new(issuer: Issuer, client_id: &str, client_secret: &str) -> Result<Self, Error> {
        let (client_id, client_secret) = (client_id.trim().to_owned(), client_secret.trim().to_owned());
        if client_id.is_empty() || client_secret.is_empty() {
            return Err(Error::Config("give the client id and secret that `valetkey resource add` printed".into()));
        }
        Ok(Self { issuer, client_id, client_secret })
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.issuer.request(method, path).basic_auth(&self.client_id, Some(&self.client_secret))
    }

    pub fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        self.issuer.send(request).await
    }
}

/// reqwest's own message leaves out what went wrong.
fn causes(error: &reqwest::Error) -> String {
    let mut causes: Vec<_> = net::causes(error).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}
