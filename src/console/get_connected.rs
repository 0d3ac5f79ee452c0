//! The servers that a person may use, how to add each to an assistant, and whether that has worked.

pub mod clients;

use std::cmp::Reverse;
use std::sync::Arc;

use askama::Template;
use axum::extract::State;
use axum::routing::get;
use url::{Host, Url};

use self::clients::{CLIENTS, Client, Setup};
use super::assets::{CSS, SCRIPT, asset};
use super::extractors::Person;
use super::form::Query;
use super::page::Page;
use super::reply::{Reply, show};
use super::routes::Routes;
use crate::app::App;
use crate::error::Result;
use crate::policy::address::is_public;
use crate::policy::scope::Level;
use crate::policy::settings::Registration;
use crate::service::Service;
use crate::service::accounts::Session;
use crate::service::model::{CredentialFilter, CredentialKind, Listed, Resource, Status};

/// Of a person's active keys, and of their grants, the newest.
const MAX_CREDENTIALS: i64 = 500;
/// For each server, those that were used last.
const CREDENTIALS_NAMED: usize = 3;

pub fn routes() -> Routes {
    Routes::default()
        .route("/connect", get(open))
        .route("/assets/connect.css", asset(CSS, include_str!("assets/connect.css")))
        .route("/assets/connect.js", asset(SCRIPT, include_str!("assets/connect.js")))
}

#[derive(Template)]
#[template(path = "get_connected.html")]
struct ConnectPage<'a> {
    page: &'a Page,
    client: &'static Client,
    servers: Vec<Server>,
}

struct Server {
    resource: Arc<Resource>,
    level: Option<Level>,
    needs_connection: bool,
    /// The client calls from the internet, and cannot get here from there.
    is_out_of_reach: bool,
    setup: Option<Setup>,
    progress: Progress,
}

enum Progress {
    NotConnected,
    /// The name of an application that has consent, and has made no call.
    Allowed(String),
    /// The names of the applications and keys that have made calls.
    Connected(Vec<String>),
}

impl ConnectPage<'_> {
    fn limits_registration(&self) -> bool {
        self.page.config.settings.registration != Registration::Open
    }
}

async fn open(State(App { service, .. }): State<App>, Person { session, page }: Person, Query(query): Query) -> Reply {
    let client = CLIENTS.iter().find(|client| query.is("client", client.id)).unwrap_or(&CLIENTS[0]);
    let (view, credentials) = (service.view().await?, active_credentials(&service, &session).await?);
    let owner = view.owner(&session.user.id).await?;
    let mut servers = Vec::new();
    for resource in view.resources.iter() {
        let Some((owner, level)) = owner.as_ref().and_then(|owner| Some((owner, owner.access(resource).level?))) else {
            continue;
        };
        let is_out_of_reach = client.is_hosted && !(is_on_internet(&view.issuer) && is_on_internet(&resource.uri));
        let setup = match (resource.catalog.has_routes(), resource.requires_dpop || is_out_of_reach) {
            (true, _) => None,
            (false, true) => client.relayed(resource),
            (false, false) => Some(client.direct(resource)),
        };
        servers.push(Server {
            resource: Arc::clone(resource),
            level: Some(level),
            needs_connection: owner.lacks_connection(resource),
            is_out_of_reach,
            setup,
            progress: progress(&service, &session, &credentials, resource).await?,
        });
    }
    servers.sort_by(|one, other| one.resource.name.cmp(&other.resource.name));
    show(ConnectPage { page: &page, client, servers })
}

/// The latest use first. One that is so new that its use is not written yet counts from when it was made.
async fn active_credentials(service: &Service, session: &Session) -> Result<Vec<Listed>> {
    let mut active = Vec::new();
    for kind in [CredentialKind::Grant, CredentialKind::Key] {
        let (kind, user_id, status) = (Some(kind), Some(session.user.id.clone()), Some(Status::Active));
        let filter = CredentialFilter { kind, user_id, status, ..CredentialFilter::default() };
        active.extend(service.credentials.list(session.person(), filter, None, MAX_CREDENTIALS).await?);
    }
    active.sort_by_key(|listed| Reverse(listed.last_used_at.unwrap_or(listed.credential.created_at)));
    Ok(active)
}

async fn progress(service: &Service, session: &Session, active: &[Listed], resource: &Resource) -> Result<Progress> {
    let here = || active.iter().filter(|it| it.credential.resource_id == resource.id);
    // Keys that have never been used must not crowd out one that has.
    let used = here().filter(|it| it.last_used_at.is_some()).take(CREDENTIALS_NAMED);
    let mut callers = Vec::new();
    for Listed { credential, .. } in here().filter(|it| it.last_used_at.is_none()).take(CREDENTIALS_NAMED).chain(used) {
        // Getting a token is a use too, so only the counts tell.
        if !callers.contains(&credential.name) && service.reports.has_called(session.person(), &credential.id).await? {
            callers.push(credential.name.clone());
        }
    }
    Ok(match here().map(|it| &it.credential).find(|it| it.kind == CredentialKind::Grant) {
        _ if !callers.is_empty() => Progress::Connected(callers),
        Some(grant) => Progress::Allowed(grant.name.clone()),
        None => Progress::NotConnected,
    })
}

/// As far as the address itself tells.
fn is_on_internet(address: &str) -> bool {
    const PRIVATE_NAMES: [&str; 5] = [".localhost", ".local", ".internal", ".lan", ".home.arpa"];
    let url = Url::parse(address).ok().filter(|url| url.scheme() == "https");
    match url.as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name.contains('.') && !PRIVATE_NAMES.iter().any(|end| name.ends_with(end)),
        Some(Host::Ipv4(ip)) => is_public(ip.into()),
        Some(Host::Ipv6(ip)) => is_public(ip.into()),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_public_https_address_is_on_the_internet() {
        let private = "http://auth.example.com https://localhost:8443 https://127.0.0.1 https://[::1] https://10.0.0.7 \
                       https://auth https://auth.corp.internal https://mac.local";
        assert_eq!(private.split_whitespace().find(|address| is_on_internet(address)), None);
        assert!(is_on_internet("https://auth.example.com/mcp/studio"));
    }
}
