//! Adding, changing and removing providers.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use url::{Host, Url};

use super::{Providers, entra, find_provider};
use crate::crypto::{new_id, public_key};
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::{audience, text};
use crate::service::change::Change;
use crate::service::groups::claims;
use crate::service::model::{Actor, Event, InPerson, Joining, Provider, ProviderKind};
use crate::service::users::{keep_an_admin, require_way_back};
use crate::store::changes::Subject;
use crate::store::identities::rechecks;
use crate::store::{Conn, Json, groups, identities, providers, sessions, users};

const MAX_LABEL: usize = 60;
const MAX_CREDENTIAL: usize = 2_048;
const MAX_DOMAINS: usize = 200;
const MAX_GROUPS: usize = 200;
pub const DEFAULT_MAX_USERS: i64 = 1_000;
pub const DEFAULT_GROUPS_CLAIM: &str = "groups";

/// What is `None` stays as it is.
#[derive(Clone, Copy, Default)]
pub struct ProviderEdit<'a> {
    pub label: Option<&'a str>,
    pub url: Option<&'a str>,
    pub client_id: Option<&'a str>,
    pub client_secret: Option<&'a str>,
    /// PEM, a JWK or a JWK Set.
    pub public_keys: Option<&'a str>,
    pub joining: Option<Joining>,
    /// Separated by commas or spaces.
    pub join_domains: Option<&'a str>,
    /// As the provider names them. A name can hold a comma, so each has a line.
    pub join_groups: Option<&'a str>,
    pub groups_claim: Option<&'a str>,
    pub rechecks: Option<bool>,
    pub max_users: Option<u32>,
    pub accepts_id_jag: Option<bool>,
    pub disabled: Option<bool>,
}

impl Providers {
    /// Saves it without contacting it. The pages and commands come through [`Providers::test_and_add`].
    pub async fn add(
        &self,
        actor: &InPerson,
        name: &str,
        kind: ProviderKind,
        edit: ProviderEdit<'_>,
    ) -> Result<Provider> {
        actor.require_fresh_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let provider = self.add_in(&mut change, actor, name, kind, edit).await?;
        change.commit().await.map(|()| provider)
    }

    /// The change must be exclusive, as for the other functions that take one.
    pub(in crate::service) async fn add_in(
        &self,
        change: &mut Change,
        actor: &InPerson,
        name: &str,
        kind: ProviderKind,
        edit: ProviderEdit<'_>,
    ) -> Result<Provider> {
        let provider = self.new_provider(&mut change.tx, name, kind, &edit).await?;
        save(change, actor, Event::new("provider.added"), &provider, &edit).await.map(|()| provider)
    }

    pub async fn edit(&self, actor: &InPerson, name: &str, edit: ProviderEdit<'_>) -> Result<Provider> {
        actor.require_fresh_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let before = find_provider(&mut change.tx, name).await?;
        let provider = self.edit_in(&mut change, actor, &before, edit).await?;
        change.commit().await.map(|()| provider)
    }

    pub(in crate::service) async fn edit_in(
        &self,
        change: &mut Change,
        actor: &InPerson,
        before: &Provider,
        edit: ProviderEdit<'_>,
    ) -> Result<Provider> {
        let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
        let provider = self.changed_provider(&mut change.tx, actor, before, &edit).await?;
        let event = Event::new("provider.changed").between(audited_values(before), audited_values(&provider));
        save(change, actor, event, &provider, &edit).await?;
        // The operator may need to stop a provider in a hurry, and can always let an admin in again.
        if actor.user().is_some() {
            keep_an_admin(&mut change.tx, had_admin).await?;
        }
        if provider.disabled {
            sessions::delete_through(&mut change.tx, &provider.id, None).await?;
        }
        // Another client's tokens would all be refused, as if everybody had left.
        if !provider.rechecks || (&provider.client_id, &provider.url) != (&before.client_id, &before.url) {
            rechecks::forget_tokens(&mut change.tx, &provider.id).await?;
        }
        if provider.joining == Joining::Groups && before.joining != Joining::Groups {
            identities::require_group_of_joiners(&mut change.tx, &provider.id).await?;
        }
        if (&provider.join_groups, &provider.groups_claim) != (&before.join_groups, &before.groups_claim) {
            rechecks::ask_by(&mut change.tx, &provider.id, None, change.now).await?;
        }
        Ok(provider)
    }

    /// Its users stay, with their keys and grants, and so do its groups. Links to it and sign-ins through it end.
    pub async fn remove(&self, actor: &InPerson, name: &str) -> Result<Provider> {
        actor.require_fresh_admin()?;
        let mut change = self.db.exclusive_change().await?;
        let provider = find_provider(&mut change.tx, name).await?;
        remove_provider(&mut change, actor, &provider).await?;
        change.commit().await.map(|()| provider)
    }

    pub(in crate::service) fn client_secret(&self, provider: &Provider) -> Result<Option<String>> {
        let open = |sealed| self.master_key.open(&provider.secret_place(), sealed);
        let secret = provider.sealed_client_secret.as_deref().map(open).transpose()?;
        Ok(secret.map(|secret| String::from_utf8_lossy(&secret).into_owned()))
    }

    pub(super) async fn new_provider(
        &self,
        conn: &mut Conn,
        name: &str,
        kind: ProviderKind,
        edit: &ProviderEdit<'_>,
    ) -> Result<Provider> {
        let now = self.clock.now();
        let blank = Provider {
            id: new_id("prv", now)?,
            name: text::plain_name(name).map_err(at("name"))?,
            label: if kind == ProviderKind::GitHub { "GitHub" } else { name.trim() }.to_owned(),
            kind,
            url: String::new(),
            discovery_query: None,
            client_id: None,
            sealed_client_secret: None,
            public_keys: None,
            joining: Joining::Invited,
            join_domains: Json(Vec::new()),
            join_groups: Json(Vec::new()),
            groups_claim: DEFAULT_GROUPS_CLAIM.into(),
            rechecks: true,
            scim_fingerprint: None,
            held: false,
            max_users: DEFAULT_MAX_USERS,
            accepts_id_jag: false,
            disabled: false,
            created_at: now,
        };
        if providers::by_name(conn, &blank.name).await?.is_some() {
            return Err(Error::invalid("name", t!("there is already a provider named {name}", name = blank.name)));
        }
        self.edited(blank, edit)
    }

    pub(super) async fn changed_provider(
        &self,
        conn: &mut Conn,
        actor: &Actor,
        before: &Provider,
        edit: &ProviderEdit<'_>,
    ) -> Result<Provider> {
        let provider = self.edited(before.clone(), edit)?;
        let has_links = identities::count(conn, &provider.id).await? > 0;
        if has_links && provider.url != before.url && provider.kind != ProviderKind::Handoff {
            let message = t!("people are linked to this address, and their subjects mean nothing at another; \
                           add a new provider instead");
            return Err(Error::invalid("url", message));
        }
        let is_other_client = provider.client_id != before.client_id;
        if has_links && is_other_client && entra::is_issuer(&provider.url) {
            let message = t!("people are linked, and Microsoft Entra gives each application other subjects; \
                           add a new provider instead");
            return Err(Error::invalid("client_id", message));
        }
        if has_links && (is_other_client || provider.url != before.url) {
            require_way_back(conn, actor, if is_other_client { "client_id" } else { "url" }).await?;
        }
        let origin = audience::origin(&provider.url);
        if origin != audience::origin(&before.url)
            && before.sealed_client_secret.is_some()
            && edit.client_secret.is_none()
        {
            let message =
                t!("the stored secret is not sent to another host; give the client secret for {origin}", origin);
            return Err(Error::invalid("client_secret", message));
        }
        Ok(provider)
    }

    fn edited(&self, mut provider: Provider, edit: &ProviderEdit<'_>) -> Result<Provider> {
        let label = edit.label.unwrap_or(&provider.label);
        provider.label = text::label(label, t!("a provider's label"), MAX_LABEL).map_err(at("label"))?;
        (provider.url, provider.discovery_query) =
            provider_url(edit.url.unwrap_or(&provider.address()), provider.kind).map_err(at("url"))?;
        if let Some(id) = edit.client_id {
            provider.client_id = Some(text::label(id, t!("the client id"), MAX_CREDENTIAL).map_err(at("client_id"))?);
        }
        if let Some(secret) = edit.client_secret {
            let secret = text::label(secret, t!("the client secret"), MAX_CREDENTIAL).map_err(at("client_secret"))?;
            provider.sealed_client_secret = Some(self.master_key.seal(&provider.secret_place(), secret.as_bytes())?);
        }
        if let Some(keys) = edit.public_keys {
            provider.public_keys = Some(Json(public_key::to_jwks(keys).map_err(at("public_keys"))?));
        }
        provider.joining = edit.joining.unwrap_or(provider.joining);
        if let Some(domains) = edit.join_domains {
            provider.join_domains = Json(join_domains(domains).map_err(at("join_domains"))?);
        }
        if provider.joining != Joining::Domains {
            // Beside "anyone", a list would look like a limit and be none.
            if edit.join_domains.is_some() && !provider.join_domains.is_empty() {
                return Err(Error::invalid("join_domains", t!("choose to let these domains join, or list none")));
            }
            provider.join_domains.0.clear();
        }
        if let Some(groups) = edit.join_groups {
            provider.join_groups = Json(join_groups(provider.kind, groups).map_err(at("join_groups"))?);
        }
        if provider.joining != Joining::Groups {
            if edit.join_groups.is_some() && !provider.join_groups.is_empty() {
                return Err(Error::invalid("join_groups", t!("choose to let these groups join, or list none")));
            }
            provider.join_groups.0.clear();
        }
        if let Some(claim) = edit.groups_claim {
            provider.groups_claim = text::label(claim, t!("a claim's name"), 200).map_err(at("groups_claim"))?;
        }
        provider.rechecks = edit.rechecks.unwrap_or(provider.rechecks);
        if provider.joining != Joining::Anyone && edit.max_users.is_some_and(|max| i64::from(max) != provider.max_users)
        {
            return Err(Error::invalid("max_users", t!("a limit of users holds only where anyone may join")));
        }
        provider.max_users = edit.max_users.map_or(provider.max_users, i64::from);
        provider.accepts_id_jag = edit.accepts_id_jag.unwrap_or(provider.accepts_id_jag);
        provider.disabled = edit.disabled.unwrap_or(provider.disabled);
        check_fits_kind(&provider).map(|()| provider)
    }
}

pub(in crate::service) async fn remove_provider(
    change: &mut Change,
    actor: &InPerson,
    provider: &Provider,
) -> Result<()> {
    let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
    providers::delete(&mut change.tx, &provider.id).await?;
    keep_an_admin(&mut change.tx, had_admin).await?;
    identities::forget_provider(&mut change.tx, &provider.name).await?;
    groups::forget_provider(&mut change.tx, &provider.id).await?;
    sessions::delete_through(&mut change.tx, &provider.id, None).await?;
    change.evict(Subject::AllCredentialsUsersAndClients);
    change.record(actor, Event::new("provider.removed").with("name", &provider.name))
}

async fn save(
    change: &mut Change,
    actor: &Actor,
    event: Event,
    provider: &Provider,
    edit: &ProviderEdit<'_>,
) -> Result<()> {
    let is_rival = |other: &Provider| other.accepts_id_jag && other.url == provider.url && other.id != provider.id;
    if provider.accepts_id_jag
        && let Some(rival) = providers::all(&mut change.tx).await?.into_iter().find(is_rival)
    {
        return Err(Error::invalid(
            "id_jag",
            t!("the provider {name} already takes this issuer's ID-JAGs", name = rival.name),
        ));
    }
    providers::save(&mut change.tx, provider).await?;
    let event = event
        .with("name", &provider.name)
        .with_all(audited_values(provider))
        .with("new_client_secret", edit.client_secret.map(|_| true))
        .with("new_public_keys", edit.public_keys.map(|_| true));
    change.record(actor, event)
}

fn audited_values(provider: &Provider) -> Value {
    json!({
        "label": provider.label,
        "url": provider.address(),
        "client_id": provider.client_id,
        "joining": provider.joining,
        "join_domains": Some(&provider.join_domains).filter(|domains| !domains.is_empty()),
        "join_groups": Some(&provider.join_groups).filter(|groups| !groups.is_empty()),
        "groups_claim": Some(&provider.groups_claim).filter(|claim| *claim != DEFAULT_GROUPS_CLAIM),
        "recheck": provider.rechecks,
        "max_users": Some(provider.max_users).filter(|_| provider.joining == Joining::Anyone),
        "id_jag": provider.accepts_id_jag,
        "disabled": provider.disabled,
    })
}

fn check_fits_kind(provider: &Provider) -> Result<()> {
    let is_handoff = provider.kind == ProviderKind::Handoff;
    let (has_id, has_secret) = (provider.client_id.is_some(), provider.sealed_client_secret.is_some());
    let has_keys = provider.public_keys.is_some();
    let faults = [
        (is_handoff && (has_id || has_secret), "client_id", translatable!("a hand-off has no client id or secret")),
        (is_handoff && !has_keys, "public_keys", translatable!("a hand-off needs the application's public key")),
        (!is_handoff && has_keys, "public_keys", translatable!("only a hand-off has a public key")),
        (!is_handoff && !has_id, "client_id", translatable!("give the client id that the provider made for valetkey")),
        (
            provider.kind == ProviderKind::GitHub && !has_secret,
            "client_secret",
            translatable!("GitHub needs a client secret"),
        ),
        (
            provider.kind != ProviderKind::Oidc && provider.accepts_id_jag,
            "id_jag",
            translatable!("only OpenID Connect has ID-JAGs"),
        ),
        (
            provider.joining == Joining::Domains && provider.join_domains.is_empty(),
            "join_domains",
            translatable!("list a domain"),
        ),
        (
            provider.joining == Joining::Groups && provider.join_groups.is_empty(),
            "join_groups",
            translatable!("list a group"),
        ),
        (
            provider.kind == ProviderKind::GitHub && provider.groups_claim != DEFAULT_GROUPS_CLAIM,
            "groups_claim",
            translatable!("GitHub has no claims; its groups are organisations and teams"),
        ),
        (
            provider.max_users < 1,
            "max_users",
            translatable!("allow at least one user, or let only invited people join"),
        ),
        (
            entra::names_other_application(provider),
            "url",
            translatable!("the appid in the address must be the client id"),
        ),
    ];
    let fault = faults.into_iter().find(|(holds, ..)| *holds);
    fault.map_or(Ok(()), |(_, field, message)| Err(Error::invalid(field, Message::new(message))))
}

/// The address, and the query for an issuer's discovery document.
fn provider_url(text: &str, kind: ProviderKind) -> Result<(String, Option<String>), Message> {
    let mut url = secure_url(text, &t!("the address"))?;
    if kind == ProviderKind::Handoff {
        return Ok((url.into(), None));
    }
    let query = url.query().filter(|query| !query.is_empty()).map(str::to_owned);
    if query.is_some() && kind != ProviderKind::Oidc {
        return Err(t!("the address must not have a query"));
    }
    url.set_query(None);
    // Providers' consoles often show the discovery document's address in the issuer's place.
    Ok((url.as_str().trim_end_matches('/').trim_end_matches(super::discovery::WELL_KNOWN).to_owned(), query))
}

pub(super) fn secure_url(text: &str, what: &Message) -> Result<Url, Message> {
    let url = audience::web_url(text, what)?;
    if url.scheme() == "http" && !audience::is_loopback(&url) {
        return Err(t!("{what} must be https unless its host is loopback", what));
    }
    Ok(url)
}

fn join_domains(text: &str) -> Result<Vec<String>, Message> {
    let mut domains = Vec::new();
    for typed in text.split(|c: char| c == ',' || c.is_whitespace()).filter(|typed| !typed.is_empty()) {
        let domain = match Host::parse(typed.trim_start_matches('@').trim_end_matches('.')) {
            Ok(Host::Domain(domain)) if !domain.contains('*') && !domain.starts_with('.') => domain,
            _ => return Err(t!("{typed} is not a domain such as example.com", typed = super::quoted(typed))),
        };
        if !domains.contains(&domain) {
            domains.push(domain);
        }
        if domains.len() > MAX_DOMAINS {
            return Err(t!("list at most {max} domains", max = MAX_DOMAINS));
        }
    }
    Ok(domains)
}

fn join_groups(kind: ProviderKind, lines: &str) -> Result<Vec<String>, Message> {
    let typed = lines.lines().filter(|line| !line.trim().is_empty());
    let groups: BTreeSet<_> = typed.map(|line| claims::typed(kind, line)).collect::<Result<_, _>>()?;
    if groups.len() > MAX_GROUPS {
        return Err(t!("list at most {max} groups", max = MAX_GROUPS));
    }
    Ok(groups.into_iter().collect())
}
