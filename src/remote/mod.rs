//! The other end: what a command on a person's own computer needs to reach a protected server.

mod address;
mod bearer;
mod discovery;
pub mod doctor;
mod error;
pub mod file;
mod http;
mod issuer;
pub mod mcp;
mod proof;
pub mod sign_in;
pub mod text;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use reqwest::{Client, RequestBuilder, Response, StatusCode};

use self::address::Address;
use self::bearer::Bearer;
pub use self::bearer::{VARIABLE as TOKEN_VARIABLE, from_environment};
use self::discovery::Discovery;
pub use self::error::{Error, Kind, Result};
use self::http::Http;
pub use self::http::read_body;
use self::issuer::Issuer;

/// One protected server, and this person's credential for it.
pub struct Remote {
    address: Address,
    http: Http,
    bearer: Arc<Bearer>,
}

impl Remote {
    pub fn new(url: &str, extra_roots_pem: Option<&[u8]>) -> Result<Self> {
        let (address, http) = (Address::parse(url)?, Http::new(extra_roots_pem)?);
        let bearer = Arc::new(Bearer::new(address.clone(), http.clone()));
        Ok(Self { address, http, bearer })
    }

    /// The URL in the form in which resources are compared.
    pub fn resource(&self) -> &str {
        &self.address.resource
    }

    pub fn origin(&self) -> &str {
        self.address.origin()
    }

    /// It follows no redirect, and limits only the time to connect.
    pub fn http(&self) -> Result<Client> {
        self.http.client_for(&self.address.url)
    }

    /// `VALETKEY_TOKEN`, or else the stored credential, renewed if it is past half its life.
    pub async fn access(&self) -> Result<file::Access> {
        self.bearer.access(None).await
    }

    /// For another program, which has no private key.
    pub async fn unbound_access(&self) -> Result<file::Access> {
        self.bearer.unbound.store(true, Ordering::Relaxed);
        let access = self.access().await?;
        if access.is_bound {
            let problem = format!("the issuer gives only tokens that are bound with DPoP for {}", self.resource());
            let advice = "No other program could use one. Use `valetkey connect` or `valetkey call`, or if DPoP is \
                          not required there, sign in with --no-dpop.";
            return Err(Error::other(problem, advice));
        }
        Ok(access)
    }

    /// Sends a request with the credential. A 401 means that nothing was done, so it is repeated with a renewed one.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let (client, request) = request.build_split();
        let request = http::built(request)?;
        if request.url().origin() != self.address.url.origin() {
            return Err(Error::other(format!("the credential for {} is sent nowhere else", self.resource()), ""));
        }
        let (access, request) = (self.access().await?, RequestBuilder::from_parts(client, request));
        let repeat = request.try_clone();
        let mut response = self.http.send_with(request, &access).await?;
        let dpop_error = http::dpop_error(&response);
        if access.is_bound && matches!(dpop_error.as_deref(), Some(proof::INVALID_PROOF | proof::USE_NONCE)) {
            let problem = format!("{} refused the DPoP proof{}", self.resource(), http::complaint(response).await);
            let advice = format!(
                "Check that a proxy passes the header DPoP on. `valetkey doctor {}` checks \
                 each step, and `valetkey login --no-dpop` does without.",
                self.resource()
            );
            return Err(Error::other(problem, advice));
        }
        if dpop_error.is_some() && !access.is_bound {
            self.bearer.learn_to_bind_key().await;
        }
        if let Some(repeat) = repeat.filter(|_| response.status() == StatusCode::UNAUTHORIZED) {
            let renewed = self.bearer.access(Some(&access.token)).await?;
            if renewed.token != access.token {
                response = self.http.send_with(repeat, &renewed).await?;
            }
        }
        if response.status() == StatusCode::UNAUTHORIZED {
            let advice = self.advice_on(&access, &response);
            let problem = format!("{} refused the credential{}", self.resource(), http::complaint(response).await);
            return Err(Error::new(Kind::Credential, problem, advice));
        }
        Ok(response)
    }

    /// For a 401. A server that answers a bound token without a DPoP challenge may not know the scheme.
    fn advice_on(&self, access: &file::Access, refusal: &Response) -> String {
        match access.is_bound && http::dpop_error(refusal).is_none() {
            true => format!("It may not take DPoP after all. Run `valetkey login {} --no-dpop`.", self.resource()),
            false => self.bearer.advice(),
        }
    }

    /// Waits for a refresh that is under way. Ending the process before that would lose the new refresh token.
    pub async fn settle(&self) {
        self.bearer.settle().await;
    }

    fn discovery(&self) -> Discovery<'_> {
        Discovery { address: &self.address, http: &self.http }
    }

    fn issuer(&self) -> Issuer<'_> {
        Issuer { address: &self.address, http: &self.http, key: None }
    }
}
