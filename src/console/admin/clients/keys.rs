//! Replacing the public keys of a client that signs assertions.

use askama::Template;
use axum::extract::State;
use axum::routing::get;
use serde_json::Value;

use super::find;
use crate::app::App;
use crate::console::extractors::{FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::console::words::client_link;
use crate::error::{Error, Result};
use crate::service::model::Client;

pub fn routes() -> Routes {
    Routes::default().route("/admin/clients/keys", get(ask).post(replace))
}

#[derive(Template)]
#[template(path = "admin/client_keys.html")]
struct KeysPage<'a> {
    page: &'a Page,
    form: &'a Form,
    client: &'a Client,
}

async fn ask(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Query(query): Query) -> Reply {
    show(KeysPage { page: &admin.page, form: &Form::default(), client: &find(&app, &admin, &query).await? })
}

async fn replace(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let client = find(&app, &admin, &form).await?;
    let replaced =
        async { app.service.clients.replace_keys(admin.session.person(), &client.id, &read_jwks(&form)?).await };
    match replaced.await {
        Ok(client) => done(&client_link("show", &client.id), t!("Only the new keys work now.")),
        Err(error) => {
            let form = form.rejected(error)?;
            form.show(KeysPage { page: &admin.page, form: &form, client: &client })
        }
    }
}

pub fn read_jwks(form: &Form) -> Result<Value> {
    serde_json::from_str(form.text("jwks"))
        .map_err(|error| Error::invalid("jwks", t!("the key set is not JSON: {error}", error)))
}
