//! A connection in use: its headers, one refresh at a time across nodes, and its end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{Connections, Secret, note, subject_of};
use crate::error::{Error, Result};
use crate::service::model::{Actor, Connection, Resource};
use crate::store::connections::{self, place};
use crate::upstream::oauth::{Client, Grant, Refresh};
use crate::upstream::{Account, Failure};

/// Longer than a refresh can take. After it, the node that began one counts as dead.
const REFRESH_LEASE: Duration = Duration::from_secs(30);
const POLL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct InUse {
    connections: Arc<Connections>,
    resource: Arc<Resource>,
    /// As it was when the use began. Its token may have changed since.
    connection: Connection,
}

impl Connections {
    pub(in crate::service) fn account(
        self: &Arc<Self>,
        resource: &Arc<Resource>,
        connection: &Connection,
    ) -> Arc<dyn Account> {
        Arc::new(InUse {
            connections: Arc::clone(self),
            resource: Arc::clone(resource),
            connection: connection.clone(),
        })
    }
}

impl Account for InUse {
    /// In a task of its own: a refresh that is dropped halfway would lose the new refresh token.
    fn headers(&self, refused: Option<HeaderMap>) -> BoxFuture<'static, Result<HeaderMap, Failure>> {
        let task = tokio::spawn(self.clone().good_headers(refused));
        task.map(|headers| headers.map_err(|error| Error::Unavailable(error.into()))?).boxed()
    }

    /// The connection is kept, since the fault may be one tool's, or pass. Only an admin can mend the shared one.
    fn refusal(&self, status: StatusCode) -> Failure {
        if self.connection.user_id.is_some() { Failure::Disconnected } else { Failure::Refused(status) }
    }
}

impl InUse {
    async fn good_headers(self, refused: Option<HeaderMap>) -> Result<HeaderMap, Failure> {
        let (current, secret) = self.current().await?.ok_or(Failure::Disconnected)?;
        let headers = self.headers_of(&secret);
        let is_refused = refused.as_ref() == Some(&headers);
        match secret {
            // The resource has moved to another server on the same host.
            Secret::Grant(grant) if !grant.is_for(self.resource.upstream.as_deref().unwrap_or_default()) => {
                Err(self.refusal(StatusCode::UNAUTHORIZED))
            }
            Secret::Grant(grant) if is_refused || grant.is_due(self.connections.clock.now()) => {
                match self.refresh(&current, &grant).await {
                    // The token has some time left, and the server will say if it has not.
                    Err(Failure::Unreachable { .. }) if !is_refused => Ok(headers),
                    renewed => renewed,
                }
            }
            Secret::Values(_) if is_refused => Err(self.refusal(StatusCode::UNAUTHORIZED)),
            _ => Ok(headers),
        }
    }

    /// `None` once it has ended, or has been removed or replaced.
    async fn current(&self) -> Result<Option<(Connection, Secret)>> {
        let view = self.connections.cache.view().await?;
        let current = match (&self.connection.user_id, view.resources.by_id(&self.resource.id)) {
            (Some(user_id), Some(resource)) => {
                view.owner(user_id).await?.and_then(|owner| owner.connection(resource).cloned())
            }
            (_, resource) => resource.and_then(|resource| resource.shared_connection.clone()),
        };
        self.opened(current)
    }

    fn opened(&self, found: Option<Connection>) -> Result<Option<(Connection, Secret)>> {
        let Connection { id, created_at, .. } = &self.connection;
        let same = found.filter(|found| found.id == *id && found.created_at == *created_at && !found.has_ended);
        same.map(|same| self.connections.open(&same).map(|secret| (same, secret))).transpose()
    }

    /// Many servers end a grant whose refresh token is used twice, so whoever comes second waits for the first.
    async fn refresh(&self, known: &Connection, grant: &Grant) -> Result<HeaderMap, Failure> {
        let deadline = tokio::time::Instant::now() + REFRESH_LEASE + 10 * POLL_PAUSE;
        while tokio::time::Instant::now() < deadline {
            let (stored, secret) = self.stored().await?.ok_or(Failure::Disconnected)?;
            if stored.sealed_secret != known.sealed_secret {
                self.connections.cache.newest_config().await?;
                return Ok(self.headers_of(&secret));
            }
            if self.take_lease(&stored).await? {
                return self.refresh_alone(known, grant).await;
            }
            tokio::time::sleep(POLL_PAUSE).await;
        }
        Err(Failure::Unreachable { cause: "a refresh of its token has not ended".into(), timed_out: true })
    }

    async fn refresh_alone(&self, known: &Connection, grant: &Grant) -> Result<HeaderMap, Failure> {
        let (oauth, given) = (self.connections.oauth(&self.resource).await?, self.given_client().await?);
        match oauth.refresh(grant, given, self.connections.clock.now()).await {
            Refresh::Renewed(renewed) => {
                let renewed = Secret::Grant(renewed);
                self.release_lease(known, Some(&renewed)).await?;
                Ok(self.headers_of(&renewed))
            }
            Refresh::Refused => {
                self.release_lease(known, None).await?;
                Err(self.refusal(StatusCode::UNAUTHORIZED))
            }
            Refresh::Ended { client_is_gone } => {
                self.end_connection(known, client_is_gone).await?;
                Err(Failure::Disconnected)
            }
            Refresh::Failed(cause) => {
                self.release_lease(known, None).await?;
                Err(Failure::Unreachable { cause, timed_out: false })
            }
        }
    }

    /// As it is now, which a stream that has long been open would not know.
    async fn given_client(&self) -> Result<Option<Client>> {
        let resources = &self.connections.resources;
        resources.oauth_client(&*resources.current(&self.resource).await?)
    }

    async fn stored(&self) -> Result<Option<(Connection, Secret)>> {
        self.opened(connections::by_id(&mut self.connections.db.reader(), &self.connection.id).await?)
    }

    async fn take_lease(&self, stored: &Connection) -> Result<bool> {
        let now = self.connections.clock.now();
        if stored.refreshing_until.is_some_and(|until| until > now) {
            return Ok(false);
        }
        let mut tx = self.connections.db.begin().await?;
        let is_ours = connections::begin_refresh(&mut tx, stored, now, now + REFRESH_LEASE).await?;
        tx.commit().await?;
        Ok(is_ours)
    }

    async fn release_lease(&self, known: &Connection, renewed: Option<&Secret>) -> Result<()> {
        let sealed =
            renewed.map(|renewed| self.connections.master_key.seal_json(&place(&known.id), renewed)).transpose()?;
        let mut change = self.connections.db.change().await?;
        connections::end_refresh(&mut change.tx, known, sealed.as_ref().unwrap_or(&known.sealed_secret)).await?;
        change.evict(subject_of(known));
        change.commit_without_waiting().await?;
        // The next request takes its token from the cache.
        self.connections.cache.newest_config().await.map(drop)
    }

    /// Unless it has got another secret meanwhile.
    async fn end_connection(&self, known: &Connection, client_is_gone: bool) -> Result<()> {
        let mut change = self.connections.db.exclusive_change().await?;
        if connections::mark_ended(&mut change.tx, known).await? {
            if client_is_gone {
                connections::forget_registrations(&mut change.tx, Some(&known.resource_id)).await?;
            }
            note(&mut change, &Actor::system(), "connection.ended", known)?;
        }
        change.commit().await
    }

    /// A token is masked from now on, before the server can have seen it.
    fn headers_of(&self, secret: &Secret) -> HeaderMap {
        let header = |name: &str, value: &str| {
            let mut value = HeaderValue::from_str(value).ok()?;
            value.set_sensitive(true);
            Some((name.parse::<HeaderName>().ok()?, value))
        };
        match secret {
            Secret::Values(values) => values.iter().filter_map(|(name, value)| header(name, value)).collect(),
            Secret::Grant(grant) => {
                self.connections.used_tokens.note(&self.connection.id, &grant.access_token);
                header("authorization", &format!("Bearer {}", grant.access_token)).into_iter().collect()
            }
        }
    }
}
