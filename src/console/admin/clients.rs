//! OAuth applications: the list, one's page, its secret and its end.

mod add;
mod edit;
mod keys;

use askama::Template;
use axum::extract::State;
use axum::routing::get;

use super::confirm::Question;
use super::credentials::count_as;
use super::fields;
use crate::app::App;
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::paging::{List, Paged, ROWS_TO_READ, or_rejected};
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::console::words::client_link;
use crate::crypto::secret::Secret;
use crate::error::Result;
use crate::message::Message;
use crate::policy::client_metadata::AuthMethod;
use crate::service::model::{Client, ClientOrigin, CredentialFilter, Status};

pub const LIST: List = List { path: "/admin/clients", filters: &["q", "origin"] };

pub fn routes() -> Routes {
    Routes::default()
        .route(LIST.path, get(list))
        .route("/admin/clients/show", get(one))
        .route("/admin/clients/rotate", get(ask_rotate).post(rotate))
        .route("/admin/clients/delete", get(ask_delete).post(delete))
        .merge(add::routes())
        .merge(edit::routes())
        .merge(keys::routes())
}

#[derive(Template)]
#[template(path = "admin/clients.html")]
struct ClientsPage<'a> {
    page: &'a Page,
    form: &'a Form,
    list: Paged<Client>,
}

#[derive(Template)]
#[template(path = "admin/client.html")]
struct ClientPage<'a> {
    page: &'a Page,
    client: &'a Client,
    /// One that has just been made.
    secret: Option<&'a str>,
    /// Such as "read at studio".
    ceiling: Option<Message>,
    /// Why a machine client gets no tokens, or less than it should.
    warning: Option<Message>,
    /// The name of a machine client's resource, if its service account lacks access there.
    lacks_access_to: Option<String>,
    active_grants: Message,
    token_endpoint: String,
    issuer: &'a str,
}

/// Who vouches for a client, and the tone of its badge.
fn origin_of(client: &Client) -> (&'static str, &'static str) {
    match client.origin {
        ClientOrigin::Admin => (translatable!("Added by an admin"), "good"),
        ClientOrigin::Pinned => (translatable!("Pinned document"), "good"),
        ClientOrigin::Document => (translatable!("Metadata document"), ""),
        ClientOrigin::Registration => (translatable!("Registered itself"), ""),
    }
}

fn proof_of(client: &Client) -> Message {
    let name = |method: &AuthMethod| match method {
        AuthMethod::None => t!("None (public)"),
        AuthMethod::Secret => t!("Secret"),
        AuthMethod::PrivateKeyJwt => t!("Signed assertion"),
    };
    Message::join(client.metadata.auth_methods.iter().map(name), ", ")
}

/// What an admin has set on a client that describes itself.
fn locked_of(client: &Client) -> Option<Message> {
    client.overrides.as_ref().map(|overrides| Message::join(overrides.names().into_iter().map(Message::new), ", "))
}

impl ClientPage<'_> {
    fn is_self_named(&self) -> bool {
        self.client.origin == ClientOrigin::Registration && self.client.overrides.iter().all(|it| it.name.is_none())
    }

    fn token_request(&self, secret: &str) -> String {
        format!("curl -u {}:{secret} -d grant_type=client_credentials {}", self.client.id, self.token_endpoint)
    }

    fn has_secret(&self) -> bool {
        self.client.metadata.auth_methods.contains(&AuthMethod::Secret)
    }

    fn has_key_set(&self) -> bool {
        self.client.origin == ClientOrigin::Admin && self.client.metadata.jwks.is_some()
    }

    fn has_document(&self) -> bool {
        matches!(self.client.origin, ClientOrigin::Document | ClientOrigin::Pinned)
    }
}

async fn list(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    let (actor, text, after) = (admin.session.person(), form.optional("q"), form.optional("after"));
    let found =
        async { app.service.clients.search(actor, text, fields::word(&form, "origin")?, after, ROWS_TO_READ).await };
    let found = found.await;
    let (form, rows) = or_rejected(form, found)?;
    form.show(ClientsPage { page: &admin.page, form: &form, list: LIST.page(&form, rows, |client| &client.id) })
}

async fn find(app: &App, admin: &Admin, query: &Form) -> Result<Client> {
    app.service.clients.get(admin.session.person(), query.text("id")).await
}

async fn one(State(app): State<App>, admin: Admin, Query(query): Query) -> Reply {
    client_page(&app, &admin, &find(&app, &admin, &query).await?, None).await
}

async fn client_page(app: &App, admin: &Admin, client: &Client, secret: Option<&Secret>) -> Reply {
    let config = app.service.config().await?;
    let ceiling = client.ceiling.as_ref().map(|ceiling| {
        let level = ceiling.level;
        match client.only_resource().map(|id| config.resources.by_id(id)) {
            Some(Some(resource)) => t!("{level} at {resource}", level, resource = resource.name),
            Some(None) => t!("{level} at a deleted resource", level),
            None => t!("{level} at any resource", level),
        }
    });
    let actor = admin.session.person();
    let grant = app
        .service
        .credentials
        .assess_all(Vec::from_iter(app.service.clients.machine_grant(actor, client).await?))
        .await?
        .pop();
    let limited = grant.filter(|grant| grant.status == Status::NoAccess || grant.narrowed.is_some());
    show(ClientPage {
        page: &admin.page,
        client,
        secret: secret.map(Secret::expose),
        ceiling,
        warning: app.service.clients.machine_warning(actor, client).await?,
        lacks_access_to: limited.map(|grant| grant.listed.resource_name),
        active_grants: active_grants(app, admin, client).await?,
        token_endpoint: config.url("/token"),
        issuer: &config.issuer,
    })
}

async fn active_grants(app: &App, admin: &Admin, client: &Client) -> Result<Message> {
    let filter = CredentialFilter { client_id: Some(client.id.clone()), ..CredentialFilter::default() };
    count_as(app, admin, filter, |count| plural!(count, "{n} active grant", "{n} active grants")).await
}

async fn rotation(app: &App, admin: &Admin, client: &Client) -> Result<Question> {
    let mut question = Question::rotation(&client.name, client_link("show", &client.id));
    question.carried.push(("id", client.id.clone()));
    let grant = app.service.clients.machine_grant(admin.session.person(), client).await?;
    if grant.is_some_and(|grant| grant.credential.revoked_at.is_some()) {
        question.consequence =
            t!("The new secret brings the client back, with the same access and limits. The old one ends at once.");
        question.asks_overlap = false;
        question.carried.push(("overlap", "0".into()));
    }
    Ok(question)
}

async fn ask_rotate(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Query(query): Query) -> Reply {
    rotation(&app, &admin, &find(&app, &admin, &query).await?).await?.ask(&admin.page, &Form::default())
}

async fn rotate(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let (actor, client) = (admin.session.person(), find(&app, &admin, &form).await?);
    let rotated = async { app.service.clients.rotate_secret(actor, &client.id, fields::overlap(&form)?).await };
    match form.once(&app.service, rotated).await {
        Ok((client, secret)) => client_page(&app, &admin, &client, Some(&secret)).await,
        Err(error) => rotation(&app, &admin, &client).await?.ask(&admin.page, &form.rejected(error)?),
    }
}

async fn ask_delete(State(app): State<App>, admin: Admin, Query(query): Query) -> Reply {
    let client = find(&app, &admin, &query).await?;
    let grants = active_grants(&app, &admin, &client).await?;
    let afterwards = match client.origin {
        ClientOrigin::Admin => t!("This cannot be undone."),
        _ => t!("It can introduce itself again, unless the setting registration forbids that."),
    };
    let account = app.service.clients.service_account_of(admin.session.person(), &client).await?;
    let effect = match account {
        Some(user) => t!(
            "This revokes its {grants} at once, and deletes its service account {name} with that account's keys.",
            grants,
            name = user.name
        ),
        None => t!("This revokes its {grants} at once.", grants),
    };
    let question = Question {
        title: t!("Delete the client {name}?", name = client.name),
        consequence: Message::join([effect, afterwards], " "),
        button: translatable!("Delete the client"),
        back: client_link("show", &client.id),
        carried: vec![("id", client.id)],
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn delete(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    let client = app.service.clients.delete(admin.session.person(), form.text("id")).await?;
    done(LIST.path, t!("Deleted the client {name}, and revoked its grants.", name = client.name))
}
