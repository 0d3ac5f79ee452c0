//! A browser's way to an upstream's authorization server and back. Any node can finish it, and only once.

use serde::{Deserialize, Serialize};

use super::{Connectable, Connections, Holder, Made, Secret};
use crate::crypto::random;
use crate::error::{Error, Result, at};
use crate::policy::params::Params;
use crate::service::accounts::Session;
use crate::service::limiter::Quota;
use crate::service::model::{ConnectionKind, Resource};
use crate::store::connections;
use crate::store::sealed::last_client_place;
use crate::upstream::oauth::{Client, Issuer, OAuth, SignIn, client_metadata};

const SIGN_INS_A_MINUTE: u32 = 20;

/// A sign-in that this session began.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub holder: Holder,
    /// From [`Connections::keep_destination`].
    pub destination: Option<String>,
    upstream: Option<String>,
    sign_in: SignIn,
}

#[derive(Serialize, Deserialize)]
struct LastClient {
    issuer: String,
    redirect_uri: String,
    client: Client,
}

impl Connections {
    /// What an authorization server finds at the client id that is a URL.
    pub fn client_document(&self, resource: &Resource) -> serde_json::Value {
        let mut document = client_metadata(&redirect_uri(resource));
        document["client_id"] = document_url(resource).into();
        document
    }

    /// Whether the upstream names an authorization server at which people could sign in.
    pub async fn offers_sign_in(&self, resource: &Resource) -> Result<bool> {
        Ok(self.discover(resource, &self.oauth(resource).await?, None).await.is_ok())
    }

    /// The same, with the cause as an error, which is kept for admins.
    pub(in crate::service) async fn check_sign_in(&self, resource: &Resource) -> Result<()> {
        let found = self.discover(resource, &self.oauth(resource).await?, None).await;
        self.note_sign_in(resource, found).await.map(drop)
    }

    /// Returns where to send the browser.
    pub async fn begin_sign_in(
        &self,
        session: &Session,
        to: &Connectable,
        holder: Holder,
        destination: Option<&str>,
    ) -> Result<String> {
        let (resource, ConnectionKind::OAuth(scope)) = (&to.resource, &to.kind) else {
            return Err(Error::invalid("", t!("this server has no sign-in")));
        };
        holder.user_in(session)?;
        let quota = Quota::per_minute(&["upstream sign-in", &session.user.id], SIGN_INS_A_MINUTE);
        self.limiter.require(&[quota], translatable!("too many sign-ins")).await?;
        let oauth = self.oauth(resource).await?;
        let found = async {
            let issuer = self.discover(resource, &oauth, scope.as_deref()).await?;
            Ok((self.client_at(resource, &oauth, &issuer).await?, issuer))
        };
        let (client, issuer) = self.note_sign_in(resource, found.await).await?;
        let (state, verifier) = (hex::encode(random::<32>()?), hex::encode(random::<32>()?));
        let (location, sign_in) =
            oauth.begin(issuer, client, redirect_uri(resource), &state, verifier).map_err(at(""))?;
        let pending = Pending {
            holder,
            destination: destination.map(str::to_owned),
            upstream: resource.upstream.clone(),
            sign_in,
        };
        let pending = serde_json::to_vec(&pending).map_err(|error| Error::Unavailable(error.into()))?;
        self.handovers.leave(&address(session, resource, &state), Some(&pending)).await?;
        Ok(location)
    }

    /// Uses the sign-in up, whatever comes of it.
    pub async fn take_sign_in(&self, session: &Session, resource: &Resource, answer: &Params) -> Result<Pending> {
        let taken =
            self.handovers.take(&address(session, resource, answer.optional("state")?.unwrap_or_default())).await?;
        let pending = taken.and_then(|json| serde_json::from_slice::<Pending>(&json).ok());
        let unknown = t!("this sign-in was not begun in this browser, has been used or has expired; start again");
        pending.filter(|pending| pending.upstream == resource.upstream).ok_or_else(|| Error::Forbidden(unknown))
    }

    pub async fn finish_sign_in(
        &self,
        session: &Session,
        resource: &Resource,
        pending: &Pending,
        answer: &Params,
    ) -> Result<Made> {
        let grant =
            self.oauth(resource).await?.redeem(&pending.sign_in, answer, self.clock.now()).await.map_err(at(""))?;
        let SignIn { issuer, client, .. } = &pending.sign_in;
        let last = LastClient { issuer: issuer.clone(), redirect_uri: redirect_uri(resource), client: client.clone() };
        let sealed = self.master_key.seal_json(&last_client_place(&resource.id), &last)?;
        let mut change = self.db.exclusive_change().await?;
        let made = self.store(&mut change, session, resource, pending.holder, &Secret::Grant(grant.into())).await?;
        connections::set_last_client(&mut change.tx, &resource.id, Some(&sealed)).await?;
        change.commit().await.map(|()| made)
    }

    async fn note_sign_in<T>(&self, resource: &Resource, outcome: Result<T>) -> Result<T> {
        let fault =
            outcome.as_ref().err().map(|error| format!("has no sign-in that works: {}", error.public_message()));
        self.note_fault(resource, fault).await?;
        outcome
    }

    async fn discover(&self, resource: &Resource, oauth: &OAuth<'_>, scope: Option<&str>) -> Result<Issuer> {
        let (url, headers) = self.resources.upstream_target(resource)?;
        oauth.discover(&self.http_clients.to(url, headers).await?, scope).await.map_err(at(""))
    }

    async fn client_at(&self, resource: &Resource, oauth: &OAuth<'_>, issuer: &Issuer) -> Result<Client> {
        let sealed = connections::last_client(&mut self.db.reader(), &resource.id).await?;
        let last = sealed
            .map(|sealed| self.master_key.open_json::<LastClient>(&last_client_place(&resource.id), &sealed))
            .transpose()?;
        if let Some(given) = self.resources.oauth_client(resource)? {
            let moved =
                t!("the server now names another authorization server, which must not get the first one's client; \
                         the operator can give a client again with `valetkey resource set`");
            return match last.is_some_and(|last| last.issuer != issuer.issuer) {
                true => Err(Error::Forbidden(moved)),
                false => Ok(given.at(issuer)),
            };
        }
        if let Some(client) = issuer.client_by_document(&document_url(resource)).await {
            return Ok(client);
        }
        // A server that has forgotten a registration never sends the browser back. So one is kept again only when a
        // sign-in with it has worked.
        let mut tx = self.db.begin().await?;
        connections::set_last_client(&mut tx, &resource.id, None).await?;
        tx.commit().await?;
        match last.filter(|last| last.issuer == issuer.issuer && last.redirect_uri == redirect_uri(resource)) {
            Some(last) => Ok(last.client),
            None => oauth.register(issuer, &redirect_uri(resource)).await.map_err(at("")),
        }
    }
}

/// Each resource has its own, so that one server's answer cannot pass for another's.
fn redirect_uri(resource: &Resource) -> String {
    format!("{}/callback", resource.connection_url)
}

fn document_url(resource: &Resource) -> String {
    format!("{}/client.json", resource.connection_url)
}

fn address(session: &Session, resource: &Resource, state: &str) -> String {
    format!("sign-in {} {} {state}", session.id, resource.id)
}
