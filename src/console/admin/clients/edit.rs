//! Changing a client's name, its addresses and what is required of it.

use askama::Template;
use axum::extract::State;
use axum::routing::get;

use super::{find, locked_of};
use crate::app::App;
use crate::console::admin::fields;
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::console::words::client_link;
use crate::error::Result;
use crate::service::clients::{ClientEdit, ClientOptions};
use crate::service::model::{Client, ClientOrigin};

pub fn routes() -> Routes {
    Routes::default().route("/admin/clients/edit", get(ask).post(save))
}

#[derive(Template)]
#[template(path = "admin/client_edit.html")]
struct EditPage<'a> {
    page: &'a Page,
    form: &'a Form,
    client: &'a Client,
}

async fn ask(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Query(query): Query) -> Reply {
    let client = find(&app, &admin, &query).await?;
    let metadata = &client.metadata;
    // What a client requires of itself it can lift, so the form shows only what an admin requires.
    let (dpop, par) = match (client.origin, &client.overrides) {
        (ClientOrigin::Admin, _) => (metadata.dpop_bound_access_tokens, metadata.require_pushed_authorization_requests),
        (_, Some(set)) => (set.dpop_bound_access_tokens, set.require_pushed_authorization_requests),
        (_, None) => (false, false),
    };
    let form = Form::default()
        .showing("name", &client.name)
        .showing("redirect_uris", metadata.redirect_uris.join("\n"))
        .showing("post_logout_redirect_uris", metadata.post_logout_redirect_uris.join("\n"))
        .showing("require_dpop", fields::on_or_off(dpop))
        .showing("require_par", fields::on_or_off(par))
        .showing("id_token_algorithm", metadata.id_token_signed_response_alg.unwrap_or_default().as_str());
    show(EditPage { page: &admin.page, form: &form, client: &client })
}

async fn save(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let client = find(&app, &admin, &form).await?;
    match apply(&app, &admin, &client, &form).await {
        Ok(client) => done(&client_link("show", &client.id), t!("Saved.")),
        Err(error) => {
            let form = form.rejected(error)?;
            form.show(EditPage { page: &admin.page, form: &form, client: &client })
        }
    }
}

async fn apply(app: &App, admin: &Admin, client: &Client, form: &Form) -> Result<Client> {
    let edit = ClientEdit {
        name: form.is_edited("name").then(|| form.text("name")),
        redirect_uris: edited_lines(form, "redirect_uris"),
        options: read_options(form)?,
        unlocks: form.has("unlock", "yes"),
    };
    app.service.clients.edit(admin.session.person(), &client.id, edit).await
}

pub fn read_options(form: &Form) -> Result<ClientOptions> {
    Ok(ClientOptions {
        require_dpop: fields::switch(form, "require_dpop"),
        require_par: fields::switch(form, "require_par"),
        post_logout_redirect_uris: edited_lines(form, "post_logout_redirect_uris"),
        id_token_algorithm: fields::word(form, "id_token_algorithm")?.filter(|_| form.is_edited("id_token_algorithm")),
    })
}

fn edited_lines(form: &Form, name: &str) -> Option<Vec<String>> {
    let is_same = fields::lines(form, name).eq(form.shown(name).lines().map(str::trim));
    (form.is_edited(name) && !is_same).then(|| fields::lines(form, name).map(str::to_owned).collect())
}
