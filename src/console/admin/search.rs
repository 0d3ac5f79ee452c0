//! Searches are posted and then redirected, so that a secret pasted into one never ends up in a URL.

use askama::Template;
use axum::extract::State;
use axum::routing::post;

use super::{audit, catalog, clients, credentials, resources, users};
use crate::app::App;
use crate::console::activity;
use crate::console::extractors::{Admin, Posted};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::{Reply, done, see_other, show};
use crate::console::routes::Routes;
use crate::console::words::{client_link, link};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::text::{secret_in, secrets_in, shortened_keys_in};
use crate::service::model::{CredentialFilter, Listed, Status};
use crate::service::reports::SecretHolder;

const MAX_SECRETS: usize = 200;
/// Names can hold the same four characters, so more are read than there are keys that end in them.
const CANDIDATES_READ: i64 = 1_000;

#[derive(Template)]
#[template(path = "admin/found.html")]
struct FoundPage<'a> {
    page: &'a Page,
    findings: Vec<Finding>,
    /// How many of the secrets are not this service's, or not whole.
    unknown: usize,
}

/// What one secret belongs to.
struct Finding {
    /// Completes "What you pasted is ...".
    owner: Message,
    verdict: Message,
    link: String,
    /// The id of a key or grant that is certain to be the one, and has not ended.
    to_revoke: Option<String>,
}

impl FoundPage<'_> {
    fn revocable(&self) -> Vec<&str> {
        self.findings.iter().filter_map(|finding| finding.to_revoke.as_deref()).collect()
    }
}

pub fn routes() -> Routes {
    Routes::default().route("/admin/search", post(search)).route("/admin/credentials/find", post(find))
}

async fn search(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    let pasted: Vec<_> = form.fields().map(|(_, value)| value).filter(|value| secret_in(value).is_some()).collect();
    if !pasted.is_empty() {
        return show_owners(&app, &admin, &pasted.join(" ")).await;
    }
    if let Some(name) = form.optional("tools_of") {
        return Ok(see_other(&catalog::tools_link(&*resources::find(&app, name).await?, &form, "")));
    }
    let other_lists = [users::LIST, super::groups::LIST, clients::LIST, audit::LIST, activity::EVERYBODYS];
    let list = other_lists.into_iter().find(|list| form.is("list", list.path)).unwrap_or(credentials::LIST);
    Ok(see_other(&list.link(&form, "")))
}

async fn find(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    show_owners(&app, &admin, form.text("secret")).await
}

async fn show_owners(app: &App, admin: &Admin, pasted: &str) -> Reply {
    match owners_of(app, admin, pasted).await {
        Ok((findings, unknown)) => match (findings.as_slice(), unknown) {
            ([only], 0) => done(
                &only.link,
                t!("What you pasted is {owner}. {verdict}", owner = only.owner, verdict = only.verdict),
            ),
            _ => show(FoundPage { page: &admin.page, findings, unknown }),
        },
        // The form comes back empty: it may be a secret of some other service.
        Err(error) => credentials::list_page(app, admin, Form::default().rejected(error)?).await,
    }
}

/// With the number of secrets that belong to nothing.
async fn owners_of(app: &App, admin: &Admin, pasted: &str) -> Result<(Vec<Finding>, usize)> {
    let (mut secrets, hints) = (secrets_in(pasted), shortened_keys_in(pasted));
    if secrets.len() + hints.len() > MAX_SECRETS {
        return Err(Error::invalid(
            "secret",
            t!("that holds more than {max} secrets; paste it in parts", max = MAX_SECRETS),
        ));
    }
    let mut found = Vec::new();
    for hint in hints {
        if !secrets.iter().any(|secret| secret.ends_with(&hint)) {
            found.push(keys_ending_in(app, admin, hint).await?);
        }
    }
    // The long beginning of a shortened key is no secret of its own.
    secrets.retain(|secret| !is_start_of_shortened_key(secret, pasted));
    let mut whole = Vec::new();
    for secret in secrets {
        whole.push(Vec::from_iter(owner_of(app, admin, secret).await?));
    }
    let unknown = whole.iter().chain(&found).filter(|owners| owners.is_empty()).count();
    let mut findings: Vec<Finding> = Vec::new();
    for finding in whole.into_iter().chain(found).flatten() {
        // A grant has many tokens.
        if findings.iter().all(|known| known.link != finding.link) {
            findings.push(finding);
        }
    }
    if findings.is_empty() {
        return Err(Error::invalid("secret", t!("this service knows no such key, token or secret; paste all of it")));
    }
    Ok((findings, unknown))
}

fn is_start_of_shortened_key(secret: &str, pasted: &str) -> bool {
    const WHOLE_KEY: usize = "vk_key_".len() + 72;
    let rest = pasted.split(secret).nth(1).and_then(|rest| rest.split("vk_").next()).unwrap_or_default();
    secret.len() < WHOLE_KEY && !shortened_keys_in(&format!("{secret}{rest}")).is_empty()
}

async fn owner_of(app: &App, admin: &Admin, secret: &str) -> Result<Option<Finding>> {
    let (service, actor) = (&app.service, admin.session.person());
    let to_rotate = |owner: Message, link| {
        let verdict = t!("Rotate it, and end the old one now.");
        Ok(Some(Finding { owner, verdict, link, to_revoke: None }))
    };
    match service.reports.secret_holder(actor, secret).await? {
        Some(SecretHolder { client_id: Some(id), .. }) => to_rotate(
            t!("the secret of the client {name}", name = service.clients.get(actor, &id).await?.name),
            client_link("show", &id),
        ),
        Some(SecretHolder { resource_id: Some(id), .. }) => {
            let name = service.config().await?.resources.find(&id)?.name.clone();
            to_rotate(t!("the secret of the resource {name}", name), format!("/admin/resources/{id}/settings"))
        }
        _ if let Some(provider) = service.provisioning.provider_of_secret(actor, secret).await? => to_rotate(
            t!("the secret of the SCIM client of {label}", label = provider.label),
            format!("/admin/providers/{}", provider.name),
        ),
        _ if let Some(client) = service.clients.of_registration_token(actor, secret).await? => Ok(Some(Finding {
            owner: t!("the registration access token of the client {name}", name = client.name),
            verdict: t!("Whoever has it can change or delete the client. Delete it, and it can register again."),
            link: client_link("show", &client.id),
            to_revoke: None,
        })),
        _ => match service.credentials.by_secret(actor, secret).await {
            Err(Error::NotFound(_)) => Ok(None),
            found => Ok(Some(finding_of(&found?, admin))),
        },
    }
}

async fn keys_ending_in(app: &App, admin: &Admin, hint: String) -> Result<Vec<Finding>> {
    let filter = CredentialFilter { text: Some(hint), ..CredentialFilter::default() };
    let candidates =
        app.service.credentials.list(admin.session.person(), filter.clone(), None, CANDIDATES_READ).await?;
    let possible = |listed: &Listed| {
        let finding = finding_of(listed, admin);
        Finding { owner: t!("perhaps {owner}, which ends alike", owner = finding.owner), to_revoke: None, ..finding }
    };
    Ok(candidates.iter().filter(|listed| listed.credential.hint == filter.text).map(possible).collect())
}

fn finding_of(listed: &Listed, admin: &Admin) -> Finding {
    let (id, status) = (&listed.credential.id, listed.status(admin.page.now));
    Finding {
        owner: credentials::describe(listed),
        verdict: match status {
            Status::Active => t!("It is still active."),
            Status::Expired => t!("It has expired."),
            Status::Revoked => t!("It has been revoked already."),
            _ => t!("It is refused for now, but can work again unless you revoke it."),
        },
        link: link(credentials::LIST.path, [("q", id.as_str())]),
        to_revoke: status.is_live().then(|| id.clone()),
    }
}
