//! Adding a client by hand, and pinning a client's metadata document.

use askama::Template;
use axum::extract::State;
use axum::routing::get;

use super::client_page;
use super::edit::read_options;
use super::keys::read_jwks;
use crate::app::App;
use crate::console::admin::fields::{self, Options};
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::console::words::client_link;
use crate::crypto::secret::Secret;
use crate::error::{Error, Result};
use crate::policy::client_metadata::check_document_url;
use crate::service::clients::{ClientAuth, NewClient};
use crate::service::model::Client;

pub fn routes() -> Routes {
    Routes::default()
        .route("/admin/clients/new", get(ask).post(add))
        .route("/admin/clients/pin", get(ask_pin).post(pin))
}

#[derive(Template)]
#[template(path = "admin/client_new.html")]
struct NewClientPage<'a> {
    page: &'a Page,
    form: &'a Form,
    resources: Options,
}

#[derive(Template)]
#[template(path = "admin/client_pin.html")]
struct PinPage<'a> {
    page: &'a Page,
    form: &'a Form,
}

async fn ask(State(app): State<App>, FreshAdmin(admin): FreshAdmin) -> Reply {
    new_client_page(&app, &admin, &Form::default().with("auth", "secret")).await
}

async fn new_client_page(app: &App, admin: &Admin, form: &Form) -> Reply {
    let resources = fields::resource_options(&*app.service.config().await?, t!("Any, with a person's consent"));
    form.show(NewClientPage { page: &admin.page, form, resources })
}

async fn add(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    match form.once(&app.service, add_client(&app, &admin, &form)).await {
        Ok((client, None)) => {
            done(&client_link("show", &client.id), t!("Added the client {name}.", name = client.name))
        }
        Ok((client, Some(secret))) => client_page(&app, &admin, &client, Some(&secret)).await,
        Err(error) => new_client_page(&app, &admin, &form.rejected(error)?).await,
    }
}

async fn add_client(app: &App, admin: &Admin, form: &Form) -> Result<(Client, Option<Secret>)> {
    let auth = match (form.text("auth"), form.optional("jwks")) {
        ("keys", _) => ClientAuth::Keys(read_jwks(form)?),
        (_, Some(_)) => return Err(Error::invalid("jwks", t!("only a client that signs assertions has a key set"))),
        ("public", None) => ClientAuth::Public,
        (_, None) => ClientAuth::Secret,
    };
    let redirect_uris: Vec<String> = fields::lines(form, "redirect_uris").map(str::to_owned).collect();
    let level = fields::word(form, "level")?.unwrap_or_default();
    let resource = form.optional("resource");
    let new = NewClient { name: form.text("name"), auth, redirect_uris: &redirect_uris, resource, level };
    app.service.clients.add(admin.session.person(), new, read_options(form)?).await
}

async fn ask_pin(FreshAdmin(admin): FreshAdmin, Query(query): Query) -> Reply {
    show(PinPage { page: &admin.page, form: &Form::default().with("url", query.text("id")) })
}

async fn pin(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let (url, document) = (form.text("url"), form.optional("document").map(str::as_bytes));
    let pinned = match check_document_url(url) {
        Ok(_) => app.service.clients.pin_document(admin.session.person(), url, document).await,
        Err(fault) => Err(Error::invalid("url", t!("this cannot be a client's id, because {fault}", fault))),
    };
    match pinned {
        Ok(client) => done(&client_link("show", &client.id), t!("Pinned. The document will not be fetched again.")),
        Err(error) => {
            let form = form.rejected(error)?;
            form.show(PinPage { page: &admin.page, form: &form })
        }
    }
}
