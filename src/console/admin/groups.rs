//! Groups: the list, and one group's members and access.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::confirm::{Question, check_typed_name};
use super::fields::{self, Options};
use crate::app::App;
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::paging::{List, Paged, ROWS_TO_READ, or_rejected};
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;

use crate::error::{Error, Result};
use crate::policy::decision::Access;
use crate::service::groups::{GroupDetails, GroupEdit, Source};
use crate::service::model::{Group, ListedGroup, Member};
use crate::service::resources::known_toolsets;

pub const LIST: List = List { path: "/admin/groups", filters: &["q"] };

pub fn routes() -> Routes {
    Routes::default()
        .route(LIST.path, get(list))
        .route("/admin/groups/new", get(ask_new).post(add))
        .route("/admin/groups/{id}", get(one))
        .route("/admin/groups/{id}/edit", get(ask_edit).post(save))
        .route("/admin/groups/{id}/members", post(change_members))
        .route("/admin/groups/{id}/access", post(change_access))
        .route("/admin/groups/{id}/delete", get(ask_delete).post(delete))
}

#[derive(Template)]
#[template(path = "admin/groups.html")]
struct ListPage<'a> {
    page: &'a Page,
    form: &'a Form,
    list: Paged<ListedGroup>,
}

#[derive(Template)]
#[template(path = "admin/group.html")]
struct GroupPage<'a> {
    page: &'a Page,
    form: &'a Form,
    details: GroupDetails,
    members: Paged<Member>,
    resources: Options,
}

#[derive(Template)]
#[template(path = "admin/group_form.html")]
struct FormPage<'a> {
    page: &'a Page,
    form: &'a Form,
    /// `None` for a new one.
    group: Option<&'a Group>,
    providers: Options,
}

fn path(group: &Group) -> String {
    format!("{}/{}", LIST.path, group.id)
}

async fn list(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    let found =
        app.service.groups.list(admin.session.person(), form.optional("q"), form.optional("after"), ROWS_TO_READ).await;
    let (form, rows) = or_rejected(form, found)?;
    form.show(ListPage { page: &admin.page, form: &form, list: LIST.page(&form, rows, |listed| &listed.group.name) })
}

async fn one(State(app): State<App>, admin: Admin, Path(id): Path<String>, Query(query): Query) -> Reply {
    group_page(&app, &admin, &id, &query).await
}

async fn group_page(App { service, .. }: &App, admin: &Admin, id: &str, form: &Form) -> Reply {
    let details = service.groups.get(admin.session.person(), id).await?;
    let rows =
        service.groups.members(admin.session.person(), &details.group, form.optional("after"), ROWS_TO_READ).await?;
    let members = Paged::at(&path(&details.group), form, rows, |member| &member.name);
    let resources = fields::resource_options(&*service.config().await?, t!("Choose one"));
    form.show(GroupPage { page: &admin.page, form, details, members, resources })
}

async fn ask_new(State(app): State<App>, FreshAdmin(admin): FreshAdmin) -> Reply {
    form_page(&app, &admin, &Form::default(), None).await
}

async fn add(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let adding = async {
        let edit = GroupEdit {
            name: Some(form.text("name")),
            source: Some(source(&form)?),
            makes_admins: Some(form.is("admins", "on")),
        };
        app.service.groups.add(admin.session.person(), edit).await
    };
    match adding.await {
        Ok(group) => done(&path(&group), t!("Added {name}.", name = group.name)),
        Err(error) => form_page(&app, &admin, &form.rejected(error)?, None).await,
    }
}

async fn ask_edit(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(id): Path<String>) -> Reply {
    let group = app.service.groups.get(admin.session.person(), &id).await?.group;
    let form = Form::default()
        .showing("name", &group.name)
        .showing("provider", group.provider.as_deref().unwrap_or_default())
        .showing("claim", group.claim.as_deref().unwrap_or_default())
        .showing("admins", if group.makes_admins { "on" } else { "off" });
    form_page(&app, &admin, &form, Some(&group)).await
}

async fn save(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let group = app.service.groups.get(admin.session.person(), &id).await?.group;
    let saving = async {
        let edit = GroupEdit {
            name: form.is_edited("name").then(|| form.text("name")),
            source: (form.is_edited("provider") || form.is_edited("claim")).then(|| source(&form)).transpose()?,
            makes_admins: form.is_edited("admins").then(|| form.is("admins", "on")),
        };
        app.service.groups.edit(admin.session.person(), &group.id, edit).await
    };
    match saving.await {
        Ok(group) => done(&path(&group), t!("Saved {name}.", name = group.name)),
        Err(error) => form_page(&app, &admin, &form.rejected(error)?, Some(&group)).await,
    }
}

fn source(form: &Form) -> Result<Source<'_>> {
    Source::of(form.optional("provider"), form.optional("claim"))
}

async fn form_page(app: &App, admin: &Admin, form: &Form, group: Option<&Group>) -> Reply {
    let providers =
        app.service.providers.list(admin.session.person()).await?.into_iter().map(|(it, _)| (it.name, it.label.into()));
    let providers = [(String::new(), t!("Admins, here"))].into_iter().chain(providers).collect();
    form.show(FormPage { page: &admin.page, form, group, providers })
}

async fn change_members(State(app): State<App>, Path(id): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let (groups, actor) = (&app.service.groups, admin.session.person());
    let group = groups.get(actor, &id).await?.group;
    if group.makes_admins && !app.service.accounts.is_fresh(&admin.session) {
        return Err(Error::SignInTooOld.into());
    }
    let names: Vec<_> = fields::lines(&form, "user").collect();
    let changed = match form.optional("remove") {
        Some(id) => groups
            .remove_members(actor, &group.id, &[id])
            .await
            .map(|_| t!("Removed. Their keys and grants have lost what the group gave.")),
        None if names.is_empty() => Err(Error::invalid("user", t!("give a user's name"))),
        None => groups
            .add_members(actor, &group.id, &names)
            .await
            .map(|_| plural!(names.len(), "Added {n} member.", "Added {n} members.")),
    };
    match changed {
        Ok(notice) => done(&path(&group), notice),
        Err(error) => group_page(&app, &admin, &id, &form.rejected(error.about("user"))?).await,
    }
}

async fn change_access(State(app): State<App>, Path(id): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let saving = async {
        let config = app.service.config().await?;
        let resource = config
            .resources
            .find(form.optional("remove").unwrap_or(form.text("resource")))
            .map_err(fields::beside("resource"))?;
        let mut access = None;
        if form.optional("remove").is_none() {
            let typed = form
                .optional("toolsets")
                .map(|names| Vec::from_iter(names.split([',', ' ']).filter(|it| !it.is_empty()).map(str::to_owned)));
            access = Some(Access {
                toolsets: known_toolsets(typed.as_deref(), resource)?,
                ..Access::up_to(fields::access(&form, "level")?)
            });
        }
        app.service.groups.edit_access(admin.session.person(), &id, resource, |_| access).await
    };
    match saving.await {
        Ok(group) => done(&path(&group), t!("Saved. It binds existing keys and grants too.")),
        Err(error) => group_page(&app, &admin, &id, &form.rejected(error)?).await,
    }
}

fn deletion(group: &Group) -> Question {
    Question {
        title: t!("Delete {name}?", name = group.name),
        consequence: t!(
            "Its members lose what it gave, at once. Where it held them below a resource's default, they get that default."
        ),
        button: translatable!("Delete the group"),
        back: path(group),
        name_to_type: Some(group.name.clone()),
        ..Question::default()
    }
}

async fn ask_delete(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(id): Path<String>) -> Reply {
    deletion(&app.service.groups.get(admin.session.person(), &id).await?.group).ask(&admin.page, &Form::default())
}

async fn delete(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let group = app.service.groups.get(admin.session.person(), &id).await?.group;
    let deleting = async {
        check_typed_name(&form, &group.name)?;
        app.service.groups.delete(admin.session.person(), &group.id).await
    };
    match deleting.await {
        Ok(_) => done(LIST.path, t!("Deleted {name}.", name = group.name)),
        Err(error) => deletion(&group).ask(&admin.page, &form.rejected(error)?),
    }
}
