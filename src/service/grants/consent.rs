//! What a client asks of a person, by redirect or by device code, and what the person may answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::Grants;
use crate::error::{Error, OAuthCode, Result};
use crate::policy::decision::Access;
use crate::policy::params::Params;
use crate::policy::scope::{Level, Scope};
use crate::policy::text;
use crate::service::accounts::Session;
use crate::service::audit::REFUSAL_EVENT;
use crate::service::credentials::Choice;
use crate::service::model::{Client, Config, Event, Resource, Terms};

/// Longer than any list of scopes that means something, and short enough to store.
const MAX_SCOPE: usize = 8_192;

pub struct Ask {
    pub client: Client,
    /// `None` leaves the choice to the person.
    pub resource: Option<Arc<Resource>>,
    /// As the client wrote it. What it means depends on the resource.
    pub scope: String,
}

/// One resource that the person could give the client.
pub struct Offer {
    pub resource: Arc<Resource>,
    pub access: Access,
    /// The highest level that the person may choose, even if the client asked for less.
    pub ceiling: Level,
    /// What the client asked for, within the ceiling: the choice to begin with.
    pub requested: Scope,
    pub arguments_kept_for: Option<Duration>,
}

/// What the person has access to, of what the client asks for.
#[derive(Default)]
pub struct Offers {
    pub open: Vec<Offer>,
    pub paused: Vec<Arc<Resource>>,
}

impl Offers {
    /// Why nothing can be allowed. Members read the records that hold this, so it names no resource.
    pub fn obstacle(&self) -> Option<Error> {
        match (self.open.is_empty(), self.paused.is_empty()) {
            (false, _) => None,
            (true, false) => {
                Some(OAuthCode::TemporarilyUnavailable.because(t!("an administrator has paused the resource")))
            }
            (true, true) => Some(no_access()),
        }
    }
}

impl Ask {
    pub(in crate::service) fn read(config: &Config, client: Client, params: &Params) -> Result<Self> {
        let scope = text::excerpt(params.optional("scope")?.unwrap_or_default(), MAX_SCOPE);
        let requested = config.resources.requested(params)?;
        let resource = match client.only_resource() {
            None => requested.or(config.default_resource()),
            Some(id) if requested.is_none_or(|resource| resource.id == id) => {
                Some(config.resources.by_id(id).ok_or_else(outside_ceiling)?)
            }
            Some(_) => return Err(outside_ceiling()),
        };
        if resource.is_none() && config.resources.is_empty() {
            return Err(
                OAuthCode::InvalidTarget.because(t!("there is no resource yet; add one with `valetkey resource add`"))
            );
        }
        Ok(Self { resource: resource.cloned(), client, scope })
    }

    pub(in crate::service) fn event(&self, name: &'static str, session: &Session) -> Event {
        let event = Event::new(name).user(&session.user.id).client(self.client.id.as_str());
        let event = event.with("client_name", &self.client.name);
        self.resource.iter().fold(event, |event, resource| event.resource(&resource.id))
    }
}

impl Grants {
    /// For showing the question. If there is nothing to allow, an admin learns whom that stopped, and where.
    pub async fn offers_to_show(
        &self,
        session: &Session,
        ask: &Ask,
        endpoint: &str,
        address: IpAddr,
    ) -> Result<Offers> {
        let offers = self.offers(session, ask).await?;
        if let Some(error) = offers.obstacle() {
            self.audit.record_obstacle(ask.event(REFUSAL_EVENT, session), endpoint, &error, address).await?;
        }
        Ok(offers)
    }

    pub async fn offers(&self, session: &Session, ask: &Ask) -> Result<Offers> {
        let view = self.cache.view().await?;
        let Some(owner) = view.owner(&session.user.id).await? else {
            return Ok(Offers::default());
        };
        let offer = |resource: &Arc<Resource>| {
            let access = owner.access(resource);
            let ceiling = access.level?.min(ask.client.ceiling.as_ref().map_or(Level::Create, |ceiling| ceiling.level));
            let requested = resource.catalog.requested_scope(&ask.scope).unwrap_or_default();
            let requested = resource.catalog.clamp(&requested, ceiling);
            let arguments_kept_for = view.arguments_kept_for(resource);
            Some(Offer { resource: Arc::clone(resource), access, ceiling, requested, arguments_kept_for })
        };
        let asked_for = ask.resource.as_ref().map_or(view.resources.as_slice(), std::slice::from_ref);
        let (paused, open): (Vec<_>, _) = asked_for.iter().filter_map(offer).partition(|offer| offer.resource.paused);
        Ok(Offers { open, paused: paused.into_iter().map(|offer| offer.resource).collect() })
    }

    /// `resource` is the person's pick, by name or id. It can be left out if there is one offer.
    pub(super) async fn consented_terms(
        &self,
        session: &Session,
        ask: &Ask,
        resource: Option<&str>,
        choice: &Choice,
    ) -> Result<Terms> {
        let offers = self.offers(session, ask).await?;
        if let Some(error) = offers.obstacle() {
            return Err(error);
        }
        let offer = match (resource, offers.open.as_slice()) {
            (None, [only]) => Some(only),
            (picked, open) => open.iter().find(|offer| {
                [&offer.resource.id, &offer.resource.name].map(|name| Some(name.as_str())).contains(&picked)
            }),
        };
        let offer = offer.ok_or_else(|| Error::invalid("resource", t!("choose one of the listed resources")))?;
        if choice.level > offer.ceiling {
            return Err(Error::invalid("level", t!("only read access can be given here")));
        }
        let owner = self.cache.view().await?.owner(&session.user.id).await?;
        let owner = owner.ok_or_else(|| Error::Forbidden(t!("your account has been deleted")))?;
        choice.terms(&owner, &offer.resource)
    }
}

pub(super) fn no_access() -> Error {
    OAuthCode::AccessDenied.because(t!("the user has no access to this resource"))
}

fn outside_ceiling() -> Error {
    OAuthCode::InvalidTarget.because(t!("an administrator has limited this client to another resource"))
}
