//! valetkey as an OAuth client of an upstream's authorization server, as MCP describes one.
//!
//! Errors are whole sentences for the person who is connecting.

mod discovery;
mod registration;
mod tokens;

use std::net::IpAddr;
use std::time::Duration;

use http::header::ACCEPT;
use http::{Method, StatusCode};
use reqwest::RequestBuilder;
use serde_json::Value;
use url::{Host, Url};

pub use self::discovery::Issuer;
pub use self::registration::{Client, client_metadata};
pub use self::tokens::{Grant, Refresh, SignIn};
use super::HttpClients;
use crate::fetch::FetchError;
use crate::mcp::JSON;
use crate::net;
use crate::policy::audience::is_loopback;
use crate::policy::{address, text};

const MAX_BYTES: usize = 256 * 1024;
const MAX_TIME: Duration = Duration::from_secs(10);

/// Asks the addresses that an upstream names. An admin chose the upstream, but not those.
pub struct OAuth<'a> {
    clients: &'a HttpClients,
    upstream: Url,
    /// Only a server in a private network may lead to one.
    is_private: bool,
}

impl<'a> OAuth<'a> {
    pub async fn of(clients: &'a HttpClients, upstream: Url) -> Self {
        Self { clients, is_private: is_private(&upstream).await, upstream }
    }

    fn url(&self, what: &str, named: &str) -> Result<Url, String> {
        let is_beside_upstream =
            |url: &Url| url.host() == self.upstream.host() || (is_loopback(url) && is_loopback(&self.upstream));
        let is_safe = |url: &Url| {
            url.scheme() == "https" || (url.scheme() == "http" && self.is_private && is_beside_upstream(url))
        };
        let url = Url::parse(named).ok().filter(is_safe);
        url.ok_or_else(|| format!("the server's {what}, {:?}, is not an https address", text::excerpt(named, 200)))
    }

    /// Returns the status and the JSON, which is null if the body is none.
    async fn ask(
        &self,
        what: &str,
        method: Method,
        url: &str,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<(StatusCode, Value), String> {
        let url = self.url(what, url)?;
        let failed = |cause: FetchError| format!("the server's {what} cannot be reached: {cause}");
        let client = match self.is_private {
            true => self.clients.trusting(url.as_str()).await.map_err(|error| error.public_message())?,
            false => self.clients.fetcher.public_client(url.as_str()).await.map_err(failed)?.clone(),
        };
        let request = fill(client.request(method, url).header(ACCEPT, JSON).timeout(MAX_TIME));
        let response = request.send().await.map_err(|error| failed(error.into()))?;
        let status = response.status();
        let body = net::read_within(response, MAX_BYTES).await.map_err(|error| failed(error.into()))?;
        let body =
            body.ok_or_else(|| format!("the server's {what} answered with more than {} KiB", MAX_BYTES / 1024))?;
        Ok((status, serde_json::from_slice(text::without_bom(&body)).unwrap_or_default()))
    }
}

/// Whether the server at `url` is this resource, or lies beneath it.
fn covers(resource: &str, url: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|it| it.origin() == url.origin() && folder(url).starts_with(&folder(&it)))
}

/// A name that cannot be resolved counts as public.
async fn is_private(url: &Url) -> bool {
    let addresses: Vec<IpAddr> = match url.host() {
        Some(Host::Ipv4(ip)) => vec![ip.into()],
        Some(Host::Ipv6(ip)) => vec![ip.into()],
        Some(Host::Domain(name)) => {
            let found = tokio::time::timeout(MAX_TIME, tokio::net::lookup_host((name, 0))).await;
            found.into_iter().flatten().flatten().map(|address| address.ip()).collect()
        }
        None => Vec::new(),
    };
    !addresses.is_empty() && !addresses.into_iter().any(address::is_public)
}

/// What an endpoint said in refusing.
fn refusal(what: &str, status: StatusCode, body: &Value) -> String {
    let said: Vec<_> = ["error", "error_description"].iter().filter_map(|name| body[name].as_str()).collect();
    match said.is_empty() {
        true => format!("the server's {what} answered with status {} and nothing usable", status.as_u16()),
        false => format!("the server's {what} said {:?}", text::excerpt(&said.join(": "), 300)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::fetch::Fetcher;

    #[tokio::test]
    async fn a_public_upstream_cannot_have_a_private_address_asked() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let clients = HttpClients::new(Arc::new(Fetcher::new(None).unwrap()));
        let oauth = OAuth { clients: &clients, upstream: "https://mcp.example/".parse().unwrap(), is_private: false };
        for (scheme, cause) in [("http", "not an https address"), ("https", "not at a public address")] {
            let url = format!("{scheme}://{}/token", listener.local_addr().unwrap());
            let refused = oauth.ask("token endpoint", Method::POST, &url, |request| request).await.unwrap_err();
            assert!(refused.contains(cause), "{refused}");
        }
        assert!(listener.accept().is_err());
    }
}
