//! What can be learnt of a URL before anybody has connected: whether and where it answers, and where people sign in.

use http::StatusCode;

use super::Upstreams;
use crate::error::{Error, Result};
use crate::service::model::{ConnectionKind, InPerson, Resource};
use crate::upstream::{Endpoint, Failure, sse};

impl Upstreams {
    /// A redirect is followed now, since a token is later sent only to the path that it was issued for.
    pub async fn probe(&self, admin: &InPerson, resource: &Resource) -> Result<()> {
        admin.require_admin()?;
        let mut tried = resource.clone();
        for redirects in 0.. {
            let (url, headers) = self.resources.upstream_target(&tried)?;
            let Err(failure) = answers(&self.http_clients.to(url, headers).await?).await else {
                break;
            };
            let Some(next) = self.redirected(&tried, &failure, redirects)? else {
                let cause = failure.without(&self.secrets_with(resource, None)?).with_cause();
                self.connections.note_fault(resource, Some(cause.to_string())).await?;
                return Err(Error::invalid(
                    "upstream",
                    t!("the upstream of {name} {cause}", name = resource.name, cause),
                ));
            };
            tried = next;
        }
        if tried.upstream != resource.upstream {
            self.resources.follow_redirect(Some(admin), resource, &tried).await?;
        }
        match resource.connection_kind {
            Some(ConnectionKind::OAuth(_)) => self.connections.check_sign_in(&tried).await,
            _ => self.connections.note_fault(resource, None).await,
        }
    }
}

/// A refusal is an answer, since the request has nobody's credential.
async fn answers(endpoint: &Endpoint) -> Result<(), Failure> {
    let answered = match endpoint.ping().await {
        Ok(StatusCode::NOT_FOUND) => sse::open(endpoint).await.map(drop),
        Ok(status) if status.is_server_error() => Err(Failure::not_mcp(status)),
        answered => answered.map(drop),
    };
    match answered {
        Err(Failure::Refused(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) => Ok(()),
        answered => answered,
    }
}
