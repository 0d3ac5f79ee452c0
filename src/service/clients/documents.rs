//! Clients whose id is the URL of their metadata document.

use std::net::IpAddr;
use std::time::Duration;

use super::registration::record_introduction;
use super::{Clients, client_event};
use crate::error::{Error, OAuthCode, Result};
use crate::fetch::FetchError;
use crate::message::Message;
use crate::policy::client_metadata::{Fields, check_document_url, is_https};
use crate::policy::settings::{Registration, Settings};
use crate::policy::time::{DAY, HOUR, MINUTE};
use crate::service::cache::View;
use crate::service::limiter::Quota;
use crate::service::model::{Client, ClientOrigin, Config, InPerson};
use crate::store::changes::Subject;
use crate::store::{Json, clients};

const DEFAULT_FRESHNESS: Duration = HOUR;
/// Whatever the document's headers say, it is fresh for at least a minute and at most a day.
const FRESHNESS: (Duration, Duration) = (MINUTE, DAY);
/// How long the last good copy stands in for a document that cannot be fetched.
pub const STALE_GRACE: Duration = Duration::from_secs(7 * DAY.as_secs());

/// What the client is wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Beginning a flow. A new document is fetched, and one that stays unreachable is refused.
    Authorization,
    /// Going on with one. No fault in a new document may make a client drop its grant.
    Token,
}

enum Failure {
    /// Not an answer about the client: its host is down, or turned us away.
    Unreachable(Message),
    /// The client's own document, which breaks a rule.
    Invalid(Message),
    /// We could not even try.
    Ours(Message),
}

impl Clients {
    /// The client with this id, fetching its document if that is due.
    pub(in crate::service) async fn find(
        &self,
        view: &View<'_>,
        id: &str,
        purpose: Purpose,
        address: IpAddr,
    ) -> Result<Client> {
        let stored = view.client(id).await?.map(|known| known.client.clone());
        let may_fetch = view.settings.fetches_documents() && is_https(id);
        let due = |client: &Client| client.fresh_until.is_some_and(|until| until <= self.clock.now());
        let stored = match stored {
            Some(client)
                if client.origin == ClientOrigin::Document && !may_fetch && purpose == Purpose::Authorization =>
            {
                return Err(unknown_client(id));
            }
            Some(client) if !(may_fetch && due(&client)) => return Ok(client),
            None if !may_fetch => return Err(unknown_client(id)),
            stored => stored,
        };
        let usable_copy = stored.as_ref().filter(|client| {
            purpose == Purpose::Token || client.fresh_until.is_some_and(|until| self.clock.now() < until + STALE_GRACE)
        });
        match usable_copy {
            // While a host is down, refreshes do not each wait for it.
            Some(copy) if purpose == Purpose::Token => {
                if self.stranger_limiter.take_here(Quota::per_minute(&["document", id], 1)).is_err() {
                    return Ok(copy.clone());
                }
            }
            Some(copy) if self.count_introduction(&view.settings, address).await.is_err() => {
                return Ok(copy.clone());
            }
            Some(_) => {}
            None => self.count_introduction(&view.settings, address).await?,
        }
        let failure = match self.fetch_document(view, &view.settings, id).await {
            Ok(client) => return self.keep_document(client, stored.as_ref(), address).await,
            Err(failure) => failure,
        };
        match (usable_copy, failure) {
            (Some(copy), failure) if purpose == Purpose::Token || !matches!(failure, Failure::Invalid(_)) => {
                let cause = failure.into_message();
                tracing::warn!(client_id = ?id, ?cause, "using the last good copy of a client's document");
                Ok(copy.clone())
            }
            (_, Failure::Ours(cause)) => Err(Error::Unavailable(anyhow::anyhow!(cause))),
            (_, failure) => Err(OAuthCode::InvalidClient.because(failure.into_message())),
        }
    }

    /// Fixes a client's document so that it is never fetched again: the given bytes, or what is at the URL now.
    pub async fn pin_document(&self, actor: &InPerson, url: &str, document: Option<&[u8]>) -> Result<Client> {
        actor.require_fresh_admin()?;
        let (config, url) = (self.cache.config().await?, url.trim());
        // The list of hosts is for clients that no admin chose.
        let settings = Settings { registration: Registration::Open, ..config.settings.clone() };
        let client = match document {
            Some(bytes) => self.read_document(&settings, url, bytes).map_err(|failure| match failure {
                Failure::Unreachable(cause) => Failure::Invalid(cause),
                other => other,
            }),
            None => self.fetch_document(&config, &settings, url).await,
        };
        let client = client.map_err(|failure| Error::invalid("document", failure.into_message()))?;
        let client = Client { origin: ClientOrigin::Pinned, fresh_until: None, ..client };
        let mut change = self.db.change().await?;
        let client = client.under_overrides_of(clients::lock(&mut change.tx, url).await?.as_ref());
        clients::save(&mut change.tx, &client).await?;
        change.record(actor, client_event("client.pinned", &client))?;
        change.evict(Subject::Client(client.id.clone()));
        change.commit().await?;
        Ok(client)
    }

    async fn fetch_document(&self, config: &Config, settings: &Settings, url: &str) -> Result<Client, Failure> {
        check_url(url)?;
        let fetched = self.fetcher.get(url, config.issuer_is_loopback()).await;
        let fetched = fetched.map_err(|error| match error {
            FetchError::Busy | FetchError::Setup { .. } => Failure::Ours(error.message()),
            _ => Failure::Unreachable(error.message()),
        })?;
        let client = self.read_document(settings, url, &fetched.body)?;
        let freshness = fetched.max_age.unwrap_or(DEFAULT_FRESHNESS).clamp(FRESHNESS.0, FRESHNESS.1);
        Ok(Client { fresh_until: Some(self.clock.now() + freshness), ..client })
    }

    fn read_document(&self, settings: &Settings, url: &str, bytes: &[u8]) -> Result<Client, Failure> {
        check_url(url)?;
        // Bot protection answers 200 with a web page, which says nothing about the client.
        let fields = Fields::parse(bytes).map_err(|error| Failure::Unreachable(error.into_message()))?;
        let metadata = fields.document(url, settings).map_err(|error| Failure::Invalid(error.into_message()))?;
        Ok(Client {
            id: url.to_owned(),
            origin: ClientOrigin::Document,
            name: fields.client_name().unwrap_or_default(),
            metadata: Json(metadata),
            ceiling: None,
            machine_grant_id: None,
            overrides: None,
            fresh_until: None,
            predates_openid: false,
            created_at: self.clock.now(),
        })
    }

    async fn keep_document(&self, client: Client, before: Option<&Client>, address: IpAddr) -> Result<Client> {
        let mut change = self.db.change().await?;
        let stored = clients::lock(&mut change.tx, &client.id).await?;
        let client = client.under_overrides_of(stored.as_ref());
        if !clients::save(&mut change.tx, &client).await? {
            // An admin pinned it meanwhile.
            return Ok(stored.unwrap_or(client));
        }
        if before.is_none_or(|before| (&before.name, &before.metadata) != (&client.name, &client.metadata)) {
            record_introduction(&mut change, &client, address).await?;
        }
        if before.is_none() {
            change.commit_without_waiting().await?;
        } else {
            // The next step of this flow, on any node, must meet the new copy and not fetch again.
            change.evict(Subject::Client(client.id.clone()));
            change.commit().await?;
        }
        Ok(client)
    }
}

impl Failure {
    fn into_message(self) -> Message {
        match self {
            Self::Unreachable(cause) | Self::Ours(cause) => cannot_fetch(&cause),
            Self::Invalid(cause) => t!("the client's metadata document is not valid: {cause}", cause),
        }
    }
}

fn check_url(url: &str) -> Result<(), Failure> {
    check_document_url(url)
        .map_err(|fault| Failure::Invalid(t!("its URL cannot be a client_id, because {fault}", fault)))
}

fn cannot_fetch(cause: &Message) -> Message {
    t!(
        "the client's metadata document could not be fetched: {cause}. An administrator can pin it with \
         `valetkey client pin`, or turn off the setting client_documents",
        cause
    )
}

pub(in crate::service) fn unknown_client(id: &str) -> Error {
    OAuthCode::InvalidClient.because(if is_https(id) {
        t!("this client_id is the URL of a metadata document, and the setting client_documents or registration is off")
    } else {
        t!("this client_id is not known, perhaps because it was never used and has been cleaned up; register again")
    })
}
