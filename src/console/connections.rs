//! Where a person gives an upstream their own account, and takes it away again.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::response::IntoResponse;
use axum::routing::{get, post};

use super::extractors::{Person, Posted};
use super::form::{Form, Query};
use super::page::Page;
use super::reply::{Reply, done, see_other, show};
use super::routes::Routes;
use super::trial::try_import;
use crate::app::App;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::params::Params;
use crate::policy::redirect;
use crate::service::Service;
use crate::service::accounts::Session;
use crate::service::connections::{Connectable, Holder, Made};
use crate::service::model::{ConnectionKind, Resource};

pub fn routes() -> Routes {
    Routes::default()
        .route("/connections", get(list))
        .route("/connections/{name}", get(ask).post(connect))
        .route("/connections/{name}/callback", get(come_back))
        .route("/connections/{name}/skip", post(skip))
        .route("/connections/{name}/remove", post(remove))
        .route("/connections/{name}/client.json", get(client_document))
}

#[derive(Template)]
#[template(path = "connections.html")]
struct ListPage<'a> {
    page: &'a Page,
    connectables: Vec<Connectable>,
}

#[derive(Template)]
#[template(path = "connection.html")]
struct ConnectPage<'a> {
    page: &'a Page,
    form: &'a Form,
    at: &'a Connectable,
    step: Step<'a>,
}

/// What a visit is for. It travels in the query, because the form's fields are named by the operator.
#[derive(Clone, Copy)]
struct Step<'a> {
    holder: Holder,
    /// Stands for the client that waits for its code.
    destination: Option<&'a str>,
}

/// Where consent leads when the resource needs a connection first. `location` has the client's code.
pub async fn before(service: &Service, session: &Session, resource: &Resource, location: &str) -> Result<String> {
    let token = service.connections.keep_destination(session, location).await?;
    let at = service.connections.get(session, &resource.name).await?;
    // If that fails, the page's button will say why.
    let sign_in = service.connections.begin_sign_in(session, &at, Holder::Own, Some(&token)).await;
    Ok(sign_in.unwrap_or_else(|_| Step { holder: Holder::Own, destination: Some(&token) }.link(resource, "")))
}

async fn list(State(app): State<App>, Person { session, page }: Person) -> Reply {
    show(ListPage { page: &page, connectables: app.service.connections.list(&session).await? })
}

async fn ask(State(app): State<App>, person: Person, Path(name): Path<String>, Query(query): Query) -> Reply {
    let (at, step) = (app.service.connections.get(&person.session, &name).await?, Step::of(&query));
    if step.holder == Holder::Shared {
        person.session.person().require_admin()?;
    }
    show(ConnectPage { page: &person.page, form: &Form::default(), at: &at, step })
}

async fn connect(
    State(App { service, .. }): State<App>,
    Path(name): Path<String>,
    Query(query): Query,
    Posted(person, form): Posted<Person>,
) -> Reply {
    let (session, step) = (&person.session, Step::of(&query));
    let at = service.connections.get(session, &name).await?;
    if let ConnectionKind::OAuth(_) = at.kind {
        return match service.connections.begin_sign_in(session, &at, step.holder, step.destination).await {
            Ok(location) => Ok(see_other(&location)),
            Err(error) => conclude(&service, &person, &at, step, Err(error)).await,
        };
    }
    let connected = service.connections.connect(session, &at, step.holder, |name| form.exact(name)).await;
    conclude(&service, &person, &at, step, connected).await
}

async fn come_back(
    State(App { service, .. }): State<App>,
    person: Person,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
) -> Reply {
    let (session, answer) = (&person.session, Params::parse(query.unwrap_or_default().as_bytes()));
    let at = service.connections.get(session, &name).await?;
    let pending = service.connections.take_sign_in(session, &at.resource, &answer).await?;
    let connected = service.connections.finish_sign_in(session, &at.resource, &pending, &answer).await;
    conclude(
        &service,
        &person,
        &at,
        Step { holder: pending.holder, destination: pending.destination.as_deref() },
        connected,
    )
    .await
}

async fn conclude(
    service: &Arc<Service>,
    person: &Person,
    at: &Connectable,
    step: Step<'_>,
    made: Result<Made>,
) -> Reply {
    let tried = async { try_it(service, &person.session, &at.resource, step.holder, made?).await };
    match tried.await {
        Ok(()) => go_on(service, &person.session, step, t!("{name} is connected.", name = at.resource.name)).await,
        Err(error) => {
            let (form, at) =
                (Form::default().rejected(error)?, service.connections.get(&person.session, &at.resource.name).await?);
            form.show(ConnectPage { page: &person.page, form: &form, at: &at, step })
        }
    }
}

/// Imports the tools with the new credential, which shows at once whether the server takes it.
async fn try_it(
    service: &Arc<Service>,
    session: &Session,
    resource: &Resource,
    holder: Holder,
    made: Made,
) -> Result<()> {
    let user_id = (holder == Holder::Own).then(|| session.user.id.clone());
    let fault = match try_import(service, None, user_id, service.resources.current(resource).await?).await {
        Some(Err(unread)) if unread.refused_credential() => t!("the server refuses that; check it and try again"),
        Some(Err(unread)) if unread.did_not_start() && made.has_replaced_one() => {
            t!("the server does not start with that; check what you entered")
        }
        Some(Err(unread)) if unread.did_not_start() => {
            let fault = t!(
                "that is saved, but the server does not start; check what you entered, or ask an admin, who can see why"
            );
            return Err(Error::invalid("", fault));
        }
        _ => return Ok(()),
    };
    let fault = if made.has_replaced_one() { t!("{fault}. The earlier connection stays", fault) } else { fault };
    service.connections.take_back(session, made).await?;
    Err(Error::invalid("", fault))
}

async fn skip(State(app): State<App>, Query(query): Query, Posted(person, _): Posted<Person>) -> Reply {
    go_on(&app.service, &person.session, Step::of(&query), t!("Nothing was connected.")).await
}

async fn go_on(service: &Service, session: &Session, step: Step<'_>, notice: Message) -> Reply {
    let destination = match step.destination {
        Some(token) => service.connections.take_destination(session, token).await?,
        None => None,
    };
    destination.map_or_else(|| done("/connections", notice), |location| Ok(see_other(&location)))
}

async fn remove(
    State(app): State<App>,
    Path(name): Path<String>,
    Query(query): Query,
    Posted(person, _): Posted<Person>,
) -> Reply {
    let at = app.service.connections.get(&person.session, &name).await?;
    app.service.connections.remove(&person.session, &at.resource, Step::of(&query).holder).await?;
    done("/connections", t!("The connection to {name} is removed.", name = at.resource.name))
}

/// For the upstream's authorization server, so it is public.
async fn client_document(State(app): State<App>, Path(name): Path<String>) -> Reply {
    let config = app.service.config().await?;
    let resource =
        config.resources.by_name(&name).filter(|it| matches!(it.connection_kind, Some(ConnectionKind::OAuth(_))));
    let resource = resource.ok_or_else(|| Error::NotFound(t!("there is no such client")))?;
    Ok(Json(app.service.connections.client_document(resource)).into_response())
}

impl<'a> Step<'a> {
    fn of(query: &'a Form) -> Self {
        Self {
            holder: if query.is("shared", "yes") { Holder::Shared } else { Holder::Own },
            destination: query.optional("then"),
        }
    }

    fn is_shared(&self) -> bool {
        self.holder == Holder::Shared
    }

    /// `page` is empty, or one such as `/skip`.
    fn link(&self, resource: &Resource, page: &str) -> String {
        let params: Vec<_> = self
            .is_shared()
            .then_some(("shared", "yes"))
            .into_iter()
            .chain(self.destination.map(|token| ("then", token)))
            .collect();
        let path = format!("/connections/{}{page}", resource.name);
        if params.is_empty() { path } else { redirect::with_params(&path, &params) }
    }
}
