//! Learns an upstream's tools, where it really answers and what it speaks.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use url::Url;

use super::{Upstreams, connection_of};
use crate::error::{Error, Result};
use crate::mcp::Era;
use crate::policy::catalog::import::Import;
use crate::policy::definition::Reading;
use crate::policy::text;
use crate::service::cache::Owner;
use crate::service::model::{ConnectionKind, InPerson, Protocol, Resource, Role};
use crate::service::resources::Listing;
use crate::upstream::secret_values::names_secret;
use crate::upstream::{self, Failure, Offer, Upstream, sse};

const MAX_REDIRECTS: usize = 5;

/// On whose word, and as whom, the tools are read.
#[derive(Clone, Copy, Default)]
pub struct Reader<'a> {
    /// An admin who asked for it. `None` for the service's own upkeep.
    pub admin: Option<&'a InPerson>,
    /// Whose process or connection to use.
    pub user_id: Option<&'a str>,
}

/// Why the tools were not read.
pub struct Unread {
    pub error: Error,
    /// `None` if the upstream was not asked.
    failure: Option<Failure>,
}

impl Upstreams {
    /// Merges the upstream's tools into the resource's catalog.
    pub async fn import_tools(&self, reader: Reader<'_>, resource: &Resource) -> Result<Import, Unread> {
        reader.admin.map(|admin| admin.require_admin()).transpose()?;
        let (resource, listing) = self.read_tools(reader, resource).await?;
        Ok(self.resources.merge_listing(reader.admin, &resource, &listing).await?.0)
    }

    /// Reads the tools, and stores where they were found or why they were not. Returns the resource as it is then.
    pub async fn read_tools(&self, reader: Reader<'_>, resource: &Resource) -> Result<(Resource, Listing), Unread> {
        let owner = match reader.user_id {
            Some(id) => self.cache.view().await?.owner(id).await?.filter(|owner| !owner.user.disabled),
            None => None,
        };
        let connection = connection_of(resource, owner.as_deref());
        // Taken first, to include a token that is refreshed on the way.
        let secrets = self.secrets_with(resource, connection)?;
        let found = self.find_tools(resource, owner.as_deref()).await?;
        self.store_outputs().await?;
        let failure = match found {
            Ok((found, Offer { tools, instructions })) => {
                let listing =
                    Listing { tools, instructions, ..listing_for(resource, owner.as_deref(), Reading::Import) };
                // A server that has worked may redirect only for a while, so then it takes an admin to move it by more than
                // a trailing slash.
                let may_move =
                    reader.admin.is_some() || !resource.has_catalog || bare_path(&found) == bare_path(resource);
                let found = if may_move { found } else { resource.clone() };
                if found.upstream != resource.upstream {
                    self.resources.follow_redirect(reader.admin, resource, &found).await?;
                }
                self.resources.note_import(&found, None).await?;
                return Ok((found, listing));
            }
            Err(failure) => failure,
        };
        let cause = text::excerpt(&secrets.hide(&failure.in_full()), 400);
        // What fails with one person's credential says nothing about a server that has worked for others.
        let is_personal = connection.is_some_and(|connection| connection.user_id.is_some()) && resource.has_catalog;
        if !is_personal && !matches!(failure, Failure::Closed | Failure::Disconnected) {
            let fault = text::excerpt(&secrets.hide(&failure.to_string()), 250);
            self.resources.note_import(resource, Some((&fault, &cause))).await?;
        }
        let cause = failure.clone().without(&secrets).with_cause();
        let mut message =
            t!("the tools of {name} were not imported: its upstream {cause}", name = resource.name, cause);
        if matches!(failure, Failure::Unreadable(_)) && !resource.has_catalog && !resource.is_command() {
            message = t!(
                "{message}. The gateway carries only MCP. If this is an HTTP API, delete the resource and add it by its own \
                        address (--uri): its page then has the forward-auth lines for nginx, Caddy and Traefik",
                message
            );
        }
        Err(Unread { error: Error::invalid("upstream", message), failure: Some(failure) })
    }

    /// Follows redirects within the upstream's origin, and stores nothing.
    pub async fn find_tools(
        &self,
        resource: &Resource,
        owner: Option<&Owner>,
    ) -> Result<Result<(Resource, Offer), Failure>> {
        let mut tried = Arc::new(resource.clone());
        let mut redirects = 0;
        loop {
            let failure = match self.list_by_either_transport(&tried, owner).await? {
                Ok((tools, protocol)) => return Ok(Ok((Arc::unwrap_or_clone(tried).speaking(protocol), tools))),
                Err(failure) => failure,
            };
            match self.redirected(&tried, &failure, redirects)? {
                Some(next) => tried = Arc::new(next),
                None => return Ok(Err(failure)),
            }
            redirects += 1;
        }
    }

    /// Where to try next, if the failure is a redirect that may be followed after this many.
    pub(super) fn redirected(&self, tried: &Resource, failure: &Failure, redirects: usize) -> Result<Option<Resource>> {
        let Failure::Redirect { location, .. } = failure else {
            return Ok(None);
        };
        let path = path_within(&self.resources.upstream_url(tried)?, location).filter(|_| redirects < MAX_REDIRECTS);
        path.map(|path| tried.with_upstream_path(&path)).transpose()
    }

    /// The likelier one comes first, and its failure is the one that counts.
    async fn list_by_either_transport(&self, resource: &Arc<Resource>, owner: Option<&Owner>) -> Result<Listed> {
        let is_new = !resource.has_catalog && bare_path(resource).is_some_and(|url| url.ends_with("/sse"));
        let sse_first = resource.protocol == Some(Protocol::Sse) || (is_new && !resource.is_command());
        let failure = match self.list(resource, owner, sse_first).await? {
            Err(failure @ (Failure::Unreadable(_) | Failure::Slow)) if !resource.is_command() => failure,
            listed => return Ok(listed),
        };
        match self.list(resource, owner, !sse_first).await? {
            // Some servers redirect or refuse only the method that they serve.
            Err(Failure::Unreadable(_) | Failure::Slow) => Ok(Err(failure)),
            listed => Ok(listed),
        }
    }

    async fn list(&self, resource: &Arc<Resource>, owner: Option<&Owner>, by_sse: bool) -> Result<Listed> {
        // A bridge would back off from a server that has never spoken it, and keep what it said.
        if by_sse
            && resource.protocol != Some(Protocol::Sse)
            && let Upstream::Http(endpoint) = self.reach(resource, owner, None, "").await?
            && let Err(failure) = sse::open(&endpoint).await
        {
            return Ok(Err(failure));
        }
        let upstream = self.reach(resource, owner, by_sse.then_some(Protocol::Sse), "").await?;
        let listed = upstream::list_tools(&upstream).await;
        if let (Upstream::Bridged(bridge, _), None) = (&upstream, owner) {
            bridge.stop_if_idle_for(Duration::ZERO);
        }
        Ok(listed.map(|(tools, era)| match era {
            _ if by_sse => (tools, Some(Protocol::Sse)),
            Era::Handshake if resource.connection_kind.is_some() && !resource.is_command() => {
                (tools, Some(Protocol::Handshake))
            }
            _ => (tools, None),
        }))
    }
}

type Listed = Result<(Offer, Option<Protocol>), Failure>;

impl Unread {
    /// Whether the command was not found, exited at once or is no MCP server.
    pub fn did_not_start(&self) -> bool {
        matches!(self.failure, Some(Failure::NotStarted { .. }))
    }

    pub fn wants_credential(&self) -> bool {
        matches!(self.failure, Some(Failure::Refused(StatusCode::UNAUTHORIZED) | Failure::Disconnected))
    }

    /// Some servers answer a wrong one with 403.
    pub fn refused_credential(&self) -> bool {
        self.wants_credential() || matches!(self.failure, Some(Failure::Refused(StatusCode::FORBIDDEN)))
    }
}

impl From<Error> for Unread {
    fn from(error: Error) -> Self {
        Self { error, failure: None }
    }
}

impl From<Unread> for Error {
    fn from(unread: Unread) -> Self {
        unread.error
    }
}

/// A whole list with nothing in it yet, as it is given to the account that serves `owner`.
pub fn listing_for(resource: &Resource, owner: Option<&Owner>, reading: Reading) -> Listing {
    Listing {
        tools: Vec::new(),
        instructions: None,
        reading,
        account: connection_of(resource, owner).and_then(|connection| connection.user_id.clone()),
        is_operators: !owner.is_some_and(|owner| may_have_chosen_the_server(resource, owner)),
        is_last_page: true,
    }
}

/// The first import believes the hints, because the operator chose the server. A value that is no secret, such as
/// a URL, may let a member choose what stands behind it.
fn may_have_chosen_the_server(resource: &Resource, owner: &Owner) -> bool {
    let can_steer = !resource.connection_kind.iter().flat_map(ConnectionKind::fields).all(|name| names_secret(name));
    can_steer && owner.user.role != Role::Admin && owner.connection(resource).is_some_and(|it| it.user_id.is_some())
}

fn bare_path(resource: &Resource) -> Option<&str> {
    Some(resource.upstream.as_ref()?.split('?').next()?.trim_end_matches('/'))
}

/// The path of a redirect that stays with the same server. Only the path is ever taken from it.
fn path_within(url: &Url, location: &str) -> Option<String> {
    let target = url.join(location).ok()?;
    // Behind a proxy that ends TLS, a server often takes its own scheme for http.
    let has_lost_tls = url.scheme() == "https" && target.host() == url.host() && target.port() == url.port();
    (target.origin() == url.origin() || has_lost_tls).then(|| target.path().to_owned())
}
