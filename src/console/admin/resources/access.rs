//! The most that each user may do at a resource.

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use super::{find, path};
use crate::app::App;
use crate::console::admin::fields;
use crate::console::extractors::{Admin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::console::terms::{only_as_typed, read_only_where, read_toolsets};
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::decision::Access;
use crate::policy::scope::Level;
use crate::service::model::{AccessException, GroupAccess, Resource};
use crate::service::resources::{ResourceEdit, known_toolsets};

pub fn routes() -> Routes {
    Routes::default().route("/admin/resources/{name}/access", get(list).post(change))
}

#[derive(Template)]
#[template(path = "admin/resource_access.html")]
struct AccessPage<'a> {
    page: &'a Page,
    form: &'a Form,
    resource: &'a Resource,
    exceptions: Vec<AccessException>,
    groups: Vec<GroupAccess>,
}

impl AccessPage<'_> {
    /// Also the ticked ones that the catalog has lost: a form with none ticked gives every toolset.
    fn toolsets(&self) -> BTreeSet<String> {
        self.resource.catalog.toolsets().into_iter().map(str::to_owned).chain(self.form.all("toolsets")).collect()
    }
}

async fn list(State(app): State<App>, admin: Admin, Path(name): Path<String>, Query(query): Query) -> Reply {
    let resource = find(&app, &name).await?;
    let exceptions = app.service.resources.access_exceptions(admin.session.person(), &resource).await?;
    let form = exceptions.iter().find(|exception| query.is("edit", &exception.user_id)).map(form_for);
    access_page(&app, &admin, &resource, exceptions, form.unwrap_or_default()).await
}

async fn access_page(
    app: &App,
    admin: &Admin,
    resource: &Resource,
    exceptions: Vec<AccessException>,
    form: Form,
) -> Reply {
    let approvers = app.service.groups.approvers_at(resource).await?.unwrap_or_default();
    let form = form
        .showing("default_access", word_for(resource.default_access))
        .over(Form::default().showing("approvers", approvers));
    let groups = app.service.groups.access_at(admin.session.person(), resource).await?;
    form.show(AccessPage { page: &admin.page, form: &form, resource, exceptions, groups })
}

fn word_for(level: Option<Level>) -> &'static str {
    level.map_or("none", Level::as_str)
}

fn form_for(AccessException { user, access, .. }: &AccessException) -> Form {
    let form = Form::default().with("do", "edit").with("user", user).showing("level", word_for(access.level));
    let form = form.showing("only", only_as_typed(&access.only));
    let toolsets = access.toolsets.names().unwrap_or_default();
    toolsets.iter().fold(form, |form, name| form.with("toolsets", name).with("was_toolsets", name))
}

async fn change(State(app): State<App>, Path(name): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let resource = find(&app, &name).await?;
    let error = match apply(&app, &admin, &resource, &form).await {
        Ok(notice) => return done(&path(&resource, "/access"), notice),
        Err(error) => error,
    };
    let exceptions = app.service.resources.access_exceptions(admin.session.person(), &resource).await?;
    let form = match error {
        Error::Conflict(_) => {
            let user = app.service.users.by_name(admin.session.person(), form.text("user")).await?;
            let stored = exceptions.iter().find(|exception| exception.user_id == user.id);
            stored.map_or_else(|| form.with("do", "add"), form_for)
        }
        _ => form,
    };
    access_page(&app, &admin, &resource, exceptions, form.rejected(error)?).await
}

async fn apply(app: &App, admin: &Admin, resource: &Resource, form: &Form) -> Result<Message> {
    let (service, actor) = (&app.service, admin.session.person());
    if form.is("do", "default") {
        if !form.is_edited("default_access") {
            return Ok(t!("Nothing was changed."));
        }
        let default_access = Some(fields::access(form, "default_access")?);
        service.resources.edit(actor, &resource.id, ResourceEdit { default_access, ..ResourceEdit::default() }).await?;
        return Ok(t!("Saved the default. It binds existing keys and grants too."));
    }
    if form.is("do", "approvers") {
        if !form.is_edited("approvers") {
            return Ok(t!("Nothing was changed."));
        }
        let approvers = Some(form.optional("approvers").filter(|_| !form.is("approvers", "none")));
        service.resources.edit(actor, &resource.id, ResourceEdit { approvers, ..ResourceEdit::default() }).await?;
        return Ok(t!("Saved who approves. Earlier approvals that have not been used no longer count."));
    }
    let user = service.users.by_name(actor, form.text("user")).await.map_err(fields::beside("user"))?;
    if form.is("do", "remove") {
        service.resources.reset_access(actor, &user.id, &resource.id).await?;
        return Ok(t!("{name} has no exception now.", name = user.name));
    }
    service
        .resources
        .edit_access(actor, &user.id, &resource.id, |stored| edited(stored, form, resource).map(Some))
        .await?;
    Ok(t!("Saved the exception for {name}. It binds their existing keys and grants too.", name = user.name))
}

/// A form never replaces what it did not show.
fn edited(stored: Option<Access>, form: &Form, resource: &Resource) -> Result<Access> {
    let conflict = |message| Err(Error::Conflict(message));
    let level = fields::access(form, "level")?;
    let ticked = || known_toolsets(read_toolsets(form).as_deref(), resource);
    let mut access = match (stored, form.is("do", "edit")) {
        (None, false) => {
            return Ok(Access { toolsets: ticked()?, only: read_only_where(form)?, ..Access::up_to(level) });
        }
        (None, true) => {
            return conflict(t!(
                "nothing was saved, because this exception has been removed. Save again to make it anew"
            ));
        }
        (Some(_), false) => {
            return conflict(t!(
                "nothing was saved, because this user has an exception already. The form now shows it"
            ));
        }
        (Some(access), true) => access,
    };
    if form.is_edited("level") {
        access.level = level;
    }
    if form.is_edited("only") {
        access.only = read_only_where(form)?;
    }
    let [shown, sent] = ["was_toolsets", "toolsets"].map(|name| BTreeSet::from_iter(form.all(name)));
    if sent != shown {
        if shown != BTreeSet::from_iter(access.toolsets.names().unwrap_or_default()) {
            return conflict(t!(
                "nothing was saved, because the toolsets have been changed since you opened the page. The form now shows them"
            ));
        }
        access.toolsets = ticked()?;
    }
    Ok(access)
}
