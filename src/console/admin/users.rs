//! People and service accounts: the list, adding one, and one's page.

mod change;

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use super::credentials::count_active;
use super::fields;
use crate::app::App;
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::paging::{List, Paged, ROWS_TO_READ, or_rejected};
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::decision::Pause;
use crate::policy::time::Time;
use crate::service::accounts::{Factors, PASSWORD_LINK_LIFETIME};
use crate::service::model::{CredentialFilter, CredentialKind, Group, Identity, Provider, Role, User};
use crate::service::reports::Profile;
use crate::service::users::{ListedUser, NewUser, UserFilter};

pub const LIST: List = List { path: "/admin/users", filters: &["q", "role", "state"] };

pub fn routes() -> Routes {
    Routes::default()
        .route(LIST.path, get(list))
        .route("/admin/users/new", get(ask).post(add))
        .route("/admin/users/{id}", get(one))
        .merge(change::routes())
}

#[derive(Template)]
#[template(path = "admin/users.html")]
struct UsersPage<'a> {
    page: &'a Page,
    form: &'a Form,
    list: Paged<ListedUser>,
    can_sign_in: Vec<String>,
}

#[derive(Template)]
#[template(path = "admin/user_new.html")]
struct NewUserPage<'a> {
    page: &'a Page,
    form: &'a Form,
}

#[derive(Template)]
#[template(path = "admin/user_link.html")]
struct LinkPage<'a> {
    page: &'a Page,
    user: &'a User,
    link: &'a str,
    mailed_to: Option<&'a str>,
    expires_at: Time,
}

#[derive(Template)]
#[template(path = "admin/user.html")]
struct UserPage<'a> {
    page: &'a Page,
    form: &'a Form,
    listed: ListedUser,
    can_sign_in: Vec<String>,
    is_self: bool,
    factors: Factors,
    identities: Vec<(Provider, Option<Identity>)>,
    groups: Vec<Group>,
    active_credentials: Message,
    profile: Profile,
}

/// Whether a user can act, and the tone of the badge.
fn state_of(listed: &ListedUser, can_sign_in: &[String], page: &Page) -> (&'static str, &'static str) {
    match listed {
        _ if listed.user.disabled => (translatable!("Disabled"), "bad"),
        _ if listed.user.pause(page.now).is_some() => (translatable!("Paused"), "warn"),
        _ if can_sign_in.contains(&listed.user.id) || listed.user.role == Role::Service => {
            (translatable!("Active"), "good")
        }
        ListedUser { link_expires_at: Some(_), .. } => (translatable!("Link not used yet"), "warn"),
        ListedUser { link_expires_at: None, .. } => (translatable!("No way to sign in"), ""),
    }
}

fn role_of(user: &User) -> &'static str {
    match user.role {
        Role::Admin => translatable!("Admin"),
        Role::Member => translatable!("Member"),
        Role::Service => translatable!("Service account"),
    }
}

fn path(user: &User) -> String {
    format!("/admin/users/{}", user.id)
}

async fn list(State(app): State<App>, admin: Admin, Query(form): Query) -> Reply {
    let found = search(&app, &admin, &form).await;
    let (form, rows) = or_rejected(form, found)?;
    let ids: Vec<_> = rows.iter().map(|listed| listed.user.id.as_str()).collect();
    let can_sign_in = app.service.users.who_can_sign_in(admin.session.person(), &ids).await?;
    let list = LIST.page(&form, rows, |listed| &listed.user.name);
    form.show(UsersPage { page: &admin.page, form: &form, list, can_sign_in })
}

async fn search(app: &App, admin: &Admin, form: &Form) -> Result<Vec<ListedUser>> {
    let text = form.optional("q").map(str::to_owned);
    let (id, text) = if form.text("q").starts_with("usr_") { (text, None) } else { (None, text) };
    let disabled = form.optional("state").map(|_| form.is("state", "disabled"));
    let filter = UserFilter { id, text, role: fields::word(form, "role")?, disabled };
    app.service.users.search(admin.session.person(), &filter, form.optional("after"), ROWS_TO_READ).await
}

async fn ask(FreshAdmin(admin): FreshAdmin) -> Reply {
    show(NewUserPage { page: &admin.page, form: &Form::default().with("role", "member") })
}

async fn add(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let added = async {
        let role = fields::word(&form, "role")?.unwrap_or(Role::Member);
        let new = NewUser { name: form.text("username"), email: form.optional("email"), role, password: None };
        app.service.users.add(admin.session.person(), new).await
    };
    match added.await {
        Ok(user) if user.role == Role::Service => {
            done(&path(&user), t!("Added the service account {name}.", name = user.name))
        }
        Ok(user) => show_link(&app, &admin, &user).await,
        Err(error) => {
            let form = form.rejected(error)?;
            form.show(NewUserPage { page: &admin.page, form: &form })
        }
    }
}

async fn show_link(app: &App, admin: &Admin, user: &User) -> Reply {
    let link = app.service.accounts.password_link(admin.session.person(), &user.id).await?;
    let mailed_to = app.service.accounts.mail_address(user).await?;
    show(LinkPage {
        page: &admin.page,
        user,
        link: link.expose(),
        mailed_to,
        expires_at: admin.page.now + PASSWORD_LINK_LIFETIME,
    })
}

async fn one(State(app): State<App>, admin: Admin, Path(id): Path<String>) -> Reply {
    let user = app.service.users.get(admin.session.person(), &id).await?;
    user_page(&app, &admin, &user, &Form::default().showing("role", user.role.as_str())).await
}

async fn user_page(app: &App, admin: &Admin, user: &User, form: &Form) -> Reply {
    let (actor, id) = (admin.session.person(), Some(user.id.clone()));
    let found =
        app.service.users.search(actor, &UserFilter { id: id.clone(), ..UserFilter::default() }, None, 1).await?;
    let theirs = CredentialFilter { user_id: id, ..CredentialFilter::default() };
    form.show(UserPage {
        page: &admin.page,
        form,
        listed: found.into_iter().next().ok_or_else(|| Error::NotFound(t!("that user has just been deleted")))?,
        can_sign_in: app.service.users.who_can_sign_in(actor, &[&user.id]).await?,
        is_self: actor.is(&user.id),
        factors: app.service.accounts.factors(actor, &user.id).await?,
        identities: app.service.providers.identities(actor, &user.id).await?,
        groups: app.service.groups.of_user(actor, user).await?,
        profile: app.service.reports.profile(actor, user).await?,
        active_credentials: count_active(app, admin, theirs).await?,
    })
}
