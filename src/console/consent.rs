//! The consent page, which `/authorize` and `/device` share.

use std::sync::Arc;

use askama::Template;

use super::form::Form;
use super::page::Page;
use super::reply::Reply;
use super::terms::{Options, is_narrowed, limits_form, read_choice};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::blocklist::Blocked;
use crate::policy::limits::Limits;
use crate::policy::openid::{IdentityScope, IdentityScopes};
use crate::policy::redirect;
use crate::policy::scope::Level;
use crate::service::Service;
use crate::service::accounts::Session;
use crate::service::credentials::Choice;
use crate::service::grants::{Offer, Offers};
use crate::service::model::{Client, ClientOrigin, CredentialFilter, CredentialState, Listed, Resource, User};

/// How the client gets its answer.
pub enum Channel<'a> {
    Redirect { uri: &'a str },
    Device { address: &'a str },
}

pub struct Consent<'a> {
    client: &'a Client,
    channel: Channel<'a>,
    offers: &'a [Offer],
    paused: &'a [Arc<Resource>],
    /// What the client is told about the person: the kind of fact, and its value if that would mean anything to them.
    disclosed: Vec<(Message, String)>,
}

pub enum Answer<'a> {
    Allow(&'a Offer, Choice),
    Deny,
    /// The person wants to see what their choices would allow.
    Preview,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct ConsentPage<'a> {
    page: &'a Page,
    form: &'a Form,
    consent: &'a Consent<'a>,
    /// The offer whose details are shown, once there is only one or the person has picked one.
    picked: Option<(&'a Offer, Options<'a>)>,
}

#[derive(Template)]
#[template(path = "consent_sign_in.html")]
struct SignInPage<'a> {
    page: &'a Page,
    form: &'a Form,
    consent: &'a Consent<'a>,
    with_resource: Option<String>,
}

impl<'a> Consent<'a> {
    pub fn new(client: &'a Client, channel: Channel<'a>, offers: &'a Offers) -> Self {
        Self { client, channel, offers: &offers.open, paused: &offers.paused, disclosed: Vec::new() }
    }

    pub async fn disclosing(mut self, service: &Service, user: &User, scopes: &IdentityScopes) -> Result<Self> {
        for scope in IdentityScope::ALL.into_iter().filter(|scope| scopes.has(*scope)) {
            let fact = match scope {
                IdentityScope::OpenId => (t!("Your user id"), String::new()),
                IdentityScope::Profile => (t!("Your user name"), user.name.clone()),
                IdentityScope::Email => (t!("Your e-mail address"), user.email.clone().unwrap_or_default()),
                IdentityScope::Groups => (t!("Your groups"), service.grants.group_names(&user.id).await?.join(", ")),
            };
            self.disclosed.push(fact);
        }
        Ok(self)
    }

    /// `with_resource` leads to the full consent page.
    pub fn show_sign_in(&self, page: &Page, form: &Form, with_resource: Option<String>) -> Reply {
        form.show(SignInPage {
            page,
            form,
            consent: self,
            with_resource: with_resource.filter(|_| !self.offers.is_empty()),
        })
    }

    /// Fills in what the client asked for.
    pub async fn preselect(&self, service: &Service, session: &Session, form: Form) -> Result<Form> {
        let level = self.offers.iter().map(|offer| offer.requested.level).min().unwrap_or_default();
        self.with_earlier_limits(service, session, self.with_requested_scopes(form.with("level", level))).await
    }

    /// A form that came without the details takes them as the page would have preselected them.
    pub async fn complete(&self, service: &Service, session: &Session, form: Form) -> Result<Form> {
        let has_details = form.fields().any(|(name, _)| name == "scope" || name == "budget_period");
        let same_resource = self.offers.len() == 1 || form.text("details_of") == form.text("resource");
        if has_details && same_resource {
            return Ok(form);
        }
        self.with_earlier_limits(service, session, self.with_requested_scopes(form)).await
    }

    pub fn answer(&self, page: &Page, form: &Form) -> Result<Answer<'a>> {
        match form.text("decision") {
            "deny" => Ok(Answer::Deny),
            "" if form.optional("preview").is_some() => Ok(Answer::Preview),
            "allow" if self.offers.is_empty() => Err(Error::Forbidden(t!("nothing was allowed"))),
            "allow" => {
                let message = match form.optional("resource") {
                    Some(_) => t!("the resource that you chose is no longer offered; check this page and answer again"),
                    None => t!("choose one of these"),
                };
                let offer = self.picked(form).ok_or_else(|| Error::invalid("resource", message))?;
                Ok(Answer::Allow(offer, read_choice(page, form, &offer.resource.catalog)?))
            }
            _ => Err(Error::invalid("decision", t!("choose Allow or Deny"))),
        }
    }

    pub fn show(&self, page: &Page, form: &Form) -> Reply {
        let options = |offer: &'a Offer| Options::new(&offer.resource.catalog, &offer.access, offer.ceiling, form);
        // The resource that was picked may have left the offers, and the limits that were typed must not leave with it.
        let only = self.offers.first().filter(|_| self.offers.len() == 1);
        let picked = self.picked(form).or(only).map(|offer| (offer, options(offer)));
        form.show(ConsentPage { page, form, consent: self, picked })
    }

    fn picked(&self, form: &Form) -> Option<&'a Offer> {
        match (self.offers, form.optional("resource")) {
            ([only], None) => Some(only),
            (offers, _) => offers.iter().find(|offer| form.is("resource", &offer.resource.name)),
        }
    }

    fn with_requested_scopes(&self, form: Form) -> Form {
        let requested = self.picked(&form).into_iter().flat_map(|offer| &offer.requested.extras);
        let kept = form.fields().filter(|(name, _)| *name != "scope");
        let kept = kept.fold(Form::default(), |kept, (name, value)| kept.with(name, value));
        requested.fold(kept, |form, scope| form.with("scope", scope))
    }

    /// Asking again, as for a step-up, must not shed the limits of the client's last grant. What was typed stays.
    async fn with_earlier_limits(&self, service: &Service, session: &Session, form: Form) -> Result<Form> {
        let Some(offer) = self.picked(&form) else {
            return Ok(form);
        };
        let own = CredentialFilter {
            user_id: Some(session.user.id.clone()),
            resource_id: Some(offer.resource.id.clone()),
            client_id: Some(self.client.id.clone()),
            state: Some(CredentialState::Active),
            ..CredentialFilter::default()
        };
        let Some(Listed { credential, .. }) = service.credentials.list(session.person(), own, None, 1).await?.pop()
        else {
            return Ok(form);
        };
        // Approving in advance is for the person to think of again.
        let limits = limits_form(&Limits { auto_approve: 0, ..credential.limits.0 });
        let earlier = credential.toolsets.names().iter().flatten().fold(limits, |form, it| form.with("toolsets", it));
        let untyped: Vec<_> = earlier.fields().filter(|(name, _)| form.optional(name).is_none()).collect();
        Ok(untyped.into_iter().fold(form, |form, (name, value)| form.with(name, value)))
    }

    fn is_verified(&self) -> bool {
        self.client.origin.is_verified()
    }

    /// The host that publishes the client's metadata document.
    fn publisher(&self) -> Option<String> {
        let has_document = matches!(self.client.origin, ClientOrigin::Document | ClientOrigin::Pinned);
        has_document.then(|| redirect::destination(&self.client.id))
    }

    /// One line about an offer in the picker.
    fn summary(&self, offer: &Offer) -> Message {
        let asked = offer.requested.extras.iter().fold(Form::default(), |form, scope| form.with("scope", scope));
        let options = Options::new(&offer.resource.catalog, &offer.access, offer.ceiling, &asked);
        let lines = options.levels.iter().filter(|option| option.available).map(|option| match option.level {
            Level::Read => t!("Read only: {tools}.", tools = options.count(option)),
            Level::Create => t!("Read and create: {tools}.", tools = options.count(option)),
        });
        let scopes = offer.requested.extras.iter().map(|scope| t!("Asks for the scope {scope}.", scope));
        Message::join(lines.chain(scopes), " ")
    }
}

/// "delete an account, change a password or create a key"
fn blocklist() -> Message {
    let [others @ .., last] = Blocked::ALL.map(Blocked::deed);
    t!("{others} or {last}", others = Message::join(others, ", "), last)
}
