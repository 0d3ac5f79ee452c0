//! What an admin sets on a client, of whatever origin.

use std::collections::BTreeSet;

use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::client_metadata::{
    GrantType, IdTokenAlgorithm, MAX_REDIRECT_URIS, Overrides, check_self_chosen_redirect,
};
use crate::policy::settings::Settings;
use crate::policy::time::Time;
use crate::policy::{redirect, text};
use crate::service::model::{Client, ClientOrigin};
use crate::store::Json;

const MAX_NAME: usize = 80;

/// What is `None` stays as it is, which for a new client is the default.
#[derive(Clone, Default)]
pub struct ClientOptions {
    pub require_dpop: Option<bool>,
    pub require_par: Option<bool>,
    pub post_logout_redirect_uris: Option<Vec<String>>,
    pub id_token_algorithm: Option<IdTokenAlgorithm>,
}

/// What is `None` stays as it is.
#[derive(Default)]
pub struct ClientEdit<'a> {
    pub name: Option<&'a str>,
    pub redirect_uris: Option<Vec<String>>,
    pub options: ClientOptions,
    /// A client that describes itself may again change what admins have set before this edit.
    pub unlocks: bool,
}

impl ClientEdit<'_> {
    pub(super) fn apply(self, mut client: Client, settings: &Settings, now: Time) -> Result<Client> {
        let ClientOptions { require_dpop, require_par, post_logout_redirect_uris, id_token_algorithm } = self.options;
        let name = self.name.map(|name| text::label(name, t!("a client's name"), MAX_NAME)).transpose();
        let uris = |uris: Option<Vec<String>>, field| {
            uris.map(|uris| checked_uris(&uris, client.origin, settings)).transpose().map_err(at(field))
        };
        let (name, redirect_uris) = (name.map_err(at("name"))?, uris(self.redirect_uris, "redirect_uris")?);
        let post_logout_redirect_uris = uris(post_logout_redirect_uris, "post_logout_redirect_uris")?;
        let redirects = redirect_uris.as_ref().is_some_and(|uris| !uris.is_empty());
        if redirects && client.origin != ClientOrigin::Admin && !client.metadata.grant_types.contains(&GrantType::Code)
        {
            let message = t!("this client did not register the authorization_code grant, so it has no use for one");
            return Err(Error::invalid("redirect_uris", message));
        }

        let kept = client.overrides.take().filter(|_| !self.unlocks).map(|kept| kept.0).unwrap_or_default();
        let overrides = Overrides {
            name: name.or(kept.name),
            redirect_uris: redirect_uris.or(kept.redirect_uris),
            post_logout_redirect_uris: post_logout_redirect_uris.or(kept.post_logout_redirect_uris),
            id_token_signed_response_alg: id_token_algorithm.or(kept.id_token_signed_response_alg),
            dpop_bound_access_tokens: require_dpop.unwrap_or(kept.dpop_bound_access_tokens),
            require_pushed_authorization_requests: require_par.unwrap_or(kept.require_pushed_authorization_requests),
        };
        let metadata = &mut client.metadata.0;
        metadata.dpop_bound_access_tokens &= require_dpop != Some(false);
        metadata.require_pushed_authorization_requests &= require_par != Some(false);
        overrides.apply(&mut client.name, metadata);

        if client.origin == ClientOrigin::Admin {
            client.metadata.0.id_token_signed_response_alg.take_if(|it| *it == IdTokenAlgorithm::default());
            client.metadata.0.grant_types = grant_types(&client);
        } else if overrides != Overrides::default() {
            client.overrides = Some(Json(overrides));
        }
        if self.unlocks {
            client.fresh_until = client.fresh_until.map(|until| until.min(now));
        }
        Ok(client)
    }
}

/// It has a resource, and can prove who it is.
pub(super) fn is_machine(client: &Client) -> bool {
    client.only_resource().is_some() && client.metadata.is_confidential()
}

/// Of a client that an admin added.
fn grant_types(client: &Client) -> BTreeSet<GrantType> {
    match (is_machine(client), client.metadata.redirect_uris.is_empty()) {
        (true, true) => BTreeSet::new(),
        (false, true) => [GrantType::Refresh, GrantType::Device].into(),
        (_, false) => [GrantType::Code, GrantType::Refresh, GrantType::Device].into(),
    }
}

/// Whether the settings let a client of this origin have a browser sent there.
pub fn check_redirect_uri(uri: &str, origin: ClientOrigin, settings: &Settings) -> Result<(), Message> {
    match origin.is_verified() {
        true => redirect::check(uri, &settings.http_redirect_origins),
        false => check_self_chosen_redirect(uri, settings),
    }
}

/// By the rule that each use of them will have to meet.
fn checked_uris(uris: &[String], origin: ClientOrigin, settings: &Settings) -> Result<Vec<String>, Message> {
    if !origin.is_verified() && uris.len() > MAX_REDIRECT_URIS {
        return Err(t!("a client that describes itself can have at most {max} of these", max = MAX_REDIRECT_URIS));
    }
    uris.iter().map(|uri| check_redirect_uri(uri.trim(), origin, settings).map(|()| uri.trim().to_owned())).collect()
}
