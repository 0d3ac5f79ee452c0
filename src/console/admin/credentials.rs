//! Everybody's keys and grants: finding and revoking them.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};

use super::confirm::Question;
use super::fields::{Options, beside, resource_options, word};
use crate::app::App;
use crate::console::extractors::{Admin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::paging::{List, Paged, ROWS_TO_READ, or_rejected};
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::console::words::link;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::redirect;
use crate::service::credentials::{Assessed, Concern, MAX_SELECTION, what_still_works};
use crate::service::model::{CredentialFilter, CredentialKind, CredentialState, Listed, Status};
use crate::service::reports::Found;

pub const LIST: List =
    List { path: "/admin/credentials", filters: &["q", "kind", "state", "user", "resource", "client"] };
const MAX_SEARCH: usize = 200;
const MAX_COUNTED: i64 = 1_000;

pub fn routes() -> Routes {
    Routes::default()
        .route(LIST.path, get(list))
        .route("/admin/credentials/revoke", post(revoke))
        .route("/admin/credentials/revoke-all", get(ask_revoke_all).post(revoke_all))
}

#[derive(Template)]
#[template(path = "admin/credentials.html")]
struct CredentialsPage<'a> {
    page: &'a Page,
    form: &'a Form,
    list: Paged<Assessed>,
    here: String,
    resources: Options,
    /// Offered when the list is that of a user, a resource or a client, and is filtered no further.
    revoke_all: Option<String>,
}

/// Whose credentials a form means.
struct Holders {
    filter: CredentialFilter,
    /// Such as "of member at studio".
    description: Message,
}

async fn list(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    list_page(&app, &admin, form).await
}

pub async fn list_page(app: &App, admin: &Admin, form: Form) -> Reply {
    let found = search(app, admin, &form).await;
    let (form, Found { rows, stop }) = or_rejected(form, found)?;
    let found = Found { rows: app.service.credentials.assess_all(rows).await?, stop };
    let list = LIST.page(&form, found, |row| &row.listed.credential.id);
    let by_holder_alone = LIST.filters_in(&form).all(|(name, _)| ["user", "resource", "client"].contains(&name));
    form.show(CredentialsPage {
        page: &admin.page,
        form: &form,
        here: LIST.link(&form, form.text("after")),
        resources: resource_options(&*app.service.config().await?, t!("Any")),
        revoke_all: (list.is_filtered && by_holder_alone && !list.rows.is_empty())
            .then(|| link("/admin/credentials/revoke-all", LIST.filters_in(&form))),
        list,
    })
}

async fn search(app: &App, admin: &Admin, form: &Form) -> Result<Found<Listed>> {
    let mut filter = CredentialFilter { kind: word(form, "kind")?, ..holders(app, admin, form).await?.filter };
    let concerns = [("expiring", Concern::Expiring), ("unused", Concern::Unused)];
    let concern = concerns.into_iter().find(|(name, _)| form.is("state", name)).map(|(_, concern)| concern);
    if concern.is_none() {
        filter.status = word(form, "state")?;
    }
    match form.optional("q") {
        Some(text) if text.chars().count() > MAX_SEARCH => {
            return Err(Error::invalid("q", t!("a search is at most {max} characters long", max = MAX_SEARCH)));
        }
        Some(id) if is_id(id) => filter.ids = Some(vec![id.to_ascii_lowercase()]),
        text => filter.text = text.map(str::to_owned),
    }
    app.service.credentials.search(admin.session.person(), &filter, concern, form.optional("after"), ROWS_TO_READ).await
}

fn is_id(text: &str) -> bool {
    text.split_once('_').is_some_and(|(_, rest)| rest.len() == 28 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

async fn holders(app: &App, admin: &Admin, form: &Form) -> Result<Holders> {
    let actor = admin.session.person();
    let (mut filter, mut words) = (CredentialFilter::default(), Vec::new());
    if let Some(reference) = form.optional("user") {
        let user = app.service.users.get(actor, reference).await.map_err(beside("user"))?;
        words.push(t!("of {user}", user = user.name));
        filter.user_id = Some(user.id);
    }
    if let Some(reference) = form.optional("client") {
        let client = app.service.clients.get(actor, reference).await.map_err(beside("client"))?;
        words.push(t!("given to {client}", client = client.name));
        filter.client_id = Some(client.id);
    }
    if let Some(reference) = form.optional("resource") {
        let config = app.service.config().await?;
        let resource = config.resources.find(reference).map_err(beside("resource"))?;
        words.push(t!("at {resource}", resource = resource.name));
        filter.resource_id = Some(resource.id.clone());
    }
    Ok(Holders { filter, description: Message::join(words, " ") })
}

/// One credential is revoked at once. Several, or one that was ticked on another page, are listed first.
async fn revoke(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    let actor = admin.session.person();
    let back = redirect::local_path(form.exact("back")).unwrap_or(LIST.path);
    let ids = form.all("id");
    match ids.as_slice() {
        [] => {
            let query = Form::parse(back.split_once('?').unwrap_or_default().1.as_bytes());
            let mistake = Error::invalid("id", t!("tick the keys and grants to revoke"));
            list_page(&app, &admin, query.rejected(mistake)?).await
        }
        _ if ids.len() > MAX_SELECTION => {
            Err(Error::invalid("id", t!("tick at most {max} at a time", max = MAX_SELECTION)).into())
        }
        [id] if !form.is("confirmed", "no") => {
            let revoked = app.service.credentials.revoke(actor, id).await?;
            let others = what_still_works(&app.service.credentials.related_keys(&revoked.credential).await?);
            done(back, t!("Revoked {revoked}. It no longer works.{others}", revoked = describe(&revoked), others))
        }
        _ if form.is("confirmed", "yes") => {
            let filter = CredentialFilter { ids: Some(ids), ..CredentialFilter::default() };
            let revoked = app.service.credentials.revoke_all(actor, filter).await?;
            done(back, plural!(revoked, "Revoked {n} credential.", "Revoked {n} credentials."))
        }
        _ => {
            let filter = CredentialFilter { ids: Some(ids.clone()), ..CredentialFilter::default() };
            let selected = app.service.credentials.list(actor, filter, None, MAX_SELECTION as i64).await?;
            let mut items = Vec::new();
            for listed in &selected {
                let mut others = app.service.credentials.related_keys(&listed.credential).await?;
                others.retain(|other| other.state.is_live() && !ids.contains(&other.id));
                let made = admin.page.moment(listed.credential.created_at.millis());
                let (name, hint) = (&listed.credential.name, hint_of(listed));
                let (user, resource) = (&listed.user_name, &listed.resource_name);
                let item = match listed.credential.kind {
                    CredentialKind::Key => t!(
                        "The key “{name}”{hint} of {user} at {resource}, made {made}.",
                        name,
                        hint,
                        user,
                        resource,
                        made
                    ),
                    CredentialKind::Grant => {
                        t!("The grant “{name}” of {user} at {resource}, made {made}.", name, user, resource, made)
                    }
                };
                items.push(Message::join([item, what_still_works(&others)], ""));
            }
            let ids = selected.iter().map(|listed| ("id", listed.credential.id.clone()));
            let question = Question {
                title: plural!(selected.len(), "Revoke {n} credential?", "Revoke {n} credentials?"),
                consequence: t!("Whatever uses them stops working at once. This cannot be undone."),
                items,
                button: translatable!("Revoke them"),
                back: back.to_owned(),
                carried: ids.chain([("confirmed", "yes".into()), ("back", back.to_owned())]).collect(),
                ..Question::default()
            };
            question.ask(&admin.page, &form)
        }
    }
}

pub fn describe(listed: &Listed) -> Message {
    let (name, user, resource) = (&listed.credential.name, &listed.user_name, &listed.resource_name);
    match listed.credential.kind {
        CredentialKind::Key => {
            t!("the key “{name}”{hint} of {user} at {resource}", name, hint = hint_of(listed), user, resource)
        }
        CredentialKind::Grant => t!("the grant “{name}” of {user} at {resource}", name, user, resource),
    }
}

/// A key's last characters, since many have the same name.
fn hint_of(listed: &Listed) -> String {
    listed.credential.hint.as_ref().map(|hint| format!(" (vk_key_…{hint})")).unwrap_or_default()
}

/// Such as "3 active credentials and 1 refused for now".
pub async fn count_active(app: &App, admin: &Admin, filter: CredentialFilter) -> Result<Message> {
    count_as(app, admin, filter, |count| plural!(count, "{n} active credential", "{n} active credentials")).await
}

/// It counts no further than a page can wait for.
pub async fn count_as(
    app: &App,
    admin: &Admin,
    filter: CredentialFilter,
    words: fn(i64) -> Message,
) -> Result<Message> {
    let actor = admin.session.person();
    let live = CredentialFilter { state: Some(CredentialState::Active), ..filter };
    let all = app.service.credentials.count(actor, &live, None, MAX_COUNTED + 1).await?;
    if all > MAX_COUNTED {
        return Ok(t!("more than {count}", count = words(MAX_COUNTED)));
    }
    let working = CredentialFilter { status: Some(Status::Active), ..live };
    let active = app.service.credentials.count(actor, &working, None, MAX_COUNTED).await?;
    let (refused, active) = (all - active, words(active));
    Ok(if refused > 0 {
        plural!(refused, "{active} and {n} refused for now", "{active} and {n} refused for now", active)
    } else {
        active
    })
}

async fn ask_revoke_all(State(app): State<App>, admin: Admin, Query(query): Query) -> Reply {
    let Holders { filter, description } = holders(&app, &admin, &query).await?;
    if description.is_empty() {
        return Err(
            Error::invalid("", t!("say whose credentials to revoke: a user's, a client's or a resource's")).into()
        );
    }
    let active = count_active(&app, &admin, filter.clone()).await?;

    let ids = [("user", filter.user_id), ("client", filter.client_id), ("resource", filter.resource_id)];
    let question = Question {
        title: t!("Revoke everything {description}?", description),
        consequence: t!(
            "This ends {active} at once, and cannot be undone. People must connect their applications again, and a machine client needs a new secret or key set.",
            active
        ),
        button: translatable!("Revoke everything"),
        back: LIST.link(&query, ""),
        carried: ids.into_iter().filter_map(|(name, id)| Some((name, id?))).collect(),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn revoke_all(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    let Holders { filter, description } = holders(&app, &admin, &form).await?;
    let config = app.service.config().await?;
    let resource = filter.resource_id.as_deref().and_then(|id| config.resources.by_id(id));
    let back = LIST.link(&form.with("resource", resource.map_or("", |resource| &resource.name)), "");
    app.service.credentials.revoke_all(admin.session.person(), filter).await?;
    done(&back, t!("Revoked everything {description}.", description))
}
