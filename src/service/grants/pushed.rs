//! Pushed authorization requests (RFC 9126).

use std::time::Duration;

use super::Grants;
use super::authorization::{PARAMETERS, read_reply};
use crate::crypto::random;
use crate::crypto::secret::Fingerprint;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::params::Params;
use crate::service::cache::View;
use crate::service::clients::Authenticated;
use crate::service::dpop::ClientProof;
use crate::service::limiter::{Quota, source};
use crate::store::pushed_requests::{self, PushedRequest};

/// The longest that §2.2 suggests, since the person signs in and decides within it.
pub const PUSHED_LIFETIME: Duration = Duration::from_secs(10 * 60);
const URN: &str = "urn:ietf:params:oauth:request_uri:";
const MAX_QUERY: usize = 8 * 1024;
const REQUESTS_A_MINUTE: u32 = 600;
const MAX_PENDING: i64 = 10_000;

impl Grants {
    /// Returns the `request_uri`.
    pub async fn push(
        &self,
        view: &View<'_>,
        client: &Authenticated,
        params: &Params,
        proof: Option<&ClientProof>,
    ) -> Result<String> {
        let invalid = |cause: &str| OAuthCode::InvalidRequest.because(cause);
        if params.optional("request_uri")?.is_some() {
            return Err(invalid("a pushed request cannot have a request_uri"));
        }
        let key = match (params.optional("dpop_jkt")?, proof.map(ClientProof::thumbprint)) {
            (Some(named), Some(proven)) if named != proven => {
                return Err(OAuthCode::InvalidDpopProof.because("dpop_jkt is not the thumbprint of the proof's key"));
            }
            (named, proven) => named.or(proven),
        };
        // By name, so that the client's secret or assertion is not stored.
        let listed = PARAMETERS.iter().flat_map(|name| params.all(name).map(move |value| (*name, value)));
        let added = [("client_id", client.client.id.as_str())].into_iter().chain(key.map(|key| ("dpop_jkt", key)));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(listed.chain(added)).finish();
        if query.len() > MAX_QUERY {
            return Err(invalid(&format!("the parameters are longer than {} KiB", MAX_QUERY / 1024)));
        }
        let (fingerprint, request_uri) = new_request_uri()?;
        let reply = read_reply(view, &client.client, &query)?;
        self.read_request(view, client.client.clone(), reply, &query, Some(fingerprint))?;

        let quota = Quota::per_minute(&["pushed request", &source(client.address)], REQUESTS_A_MINUTE);
        self.stranger_limiter.require(&[quota], "too many pushed requests from this address").await?;
        self.confirmation(None, proof).await?;
        let (client_id, expires_at) = (client.client.id.clone(), self.clock.now() + PUSHED_LIFETIME);
        let row = PushedRequest { fingerprint, client_id, query, answer: None, expires_at };
        let mut tx = self.db.begin().await?;
        pushed_requests::insert(&mut tx, &row, MAX_PENDING).await?;
        tx.commit().await?;
        Ok(request_uri)
    }

    /// The languages that the client asked for in a request that it pushed.
    pub async fn pushed_ui_locales(&self, request_uri: &str) -> Result<Option<String>> {
        let row = pushed_requests::find(&mut self.db.reader(), Fingerprint::of(request_uri), self.clock.now()).await?;
        Ok(row.and_then(|row| Params::parse(row.query.as_bytes()).all("ui_locales").next().map(str::to_owned)))
    }

    /// The request that the browser's parameters refer to, if they do.
    pub(super) async fn pushed(&self, params: &Params) -> Result<Option<PushedRequest>> {
        let Some(request_uri) = params.optional("request_uri")?.filter(|uri| uri.starts_with(URN)) else {
            return Ok(None);
        };
        let client_id = params.required("client_id")?.trim();
        let row = pushed_requests::find(&mut self.db.reader(), Fingerprint::of(request_uri), self.clock.now()).await?;
        row.filter(|row| row.client_id == client_id).map(Some).ok_or_else(spent_request)
    }
}

pub(super) fn spent_request() -> Error {
    OAuthCode::InvalidRequestUri
        .because(t!("this request has expired or has been answered; go back to the application and start again"))
}

fn new_request_uri() -> Result<(Fingerprint, String)> {
    let request_uri = format!("{URN}{}", hex::encode(random::<32>()?));
    Ok((Fingerprint::of(&request_uri), request_uri))
}
