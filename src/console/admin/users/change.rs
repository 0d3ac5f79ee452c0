//! What an admin can do to another user.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::{LIST, path, role_of, show_link, user_page};
use crate::app::App;
use crate::console::admin::confirm::{Question, check_typed_name};
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::error::{Error, Result, at};
use crate::service::model::{Role, User};

pub fn routes() -> Routes {
    Routes::default()
        .route("/admin/users/{id}/role", post(set_role))
        .route("/admin/users/{id}/disable", post(disable))
        .route("/admin/users/{id}/enable", post(enable))
        .route("/admin/users/{id}/reset-password", get(ask_reset_password).post(reset_password))
        .route("/admin/users/{id}/reset-totp", get(ask_reset_totp).post(reset_totp))
        .route("/admin/users/{id}/unlink/{name}", get(ask_unlink).post(unlink))
        .route("/admin/users/{id}/delete", get(ask_delete).post(delete))
}

/// One's own account is changed on its own page, which asks for a fresh sign-in. These must not get round that.
async fn another(app: &App, admin: &Admin, id: &str) -> Result<User> {
    let user = app.service.users.get(admin.session.person(), id).await?;
    if admin.session.person().is(&user.id) {
        return Err(Error::Forbidden(t!("change your own account on the Account page, or ask another admin")));
    }
    Ok(user)
}

async fn set_role(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let actor = admin.session.person();
    let user = app.service.users.get(actor, &id).await?;
    if !form.is_edited("role") {
        return done(&path(&user), "Nothing was changed.");
    }
    match async { app.service.users.set_role(actor, &user.id, form.text("role").parse().map_err(at("role"))?).await }
        .await
    {
        Ok(user) if actor.is(&user.id) && user.role != Role::Admin => done("/", t!("You are no longer an admin.")),
        Ok(user) => {
            let (role, kept) =
                (role_of(&user).to_lowercase(), app.service.resources.access_kept_by(actor, &user).await?);
            done(&path(&user), format!("The role of {} is now {role}. {}", user.name, kept.unwrap_or_default()).trim())
        }
        Err(error) => user_page(&app, &admin, &user, &form.rejected(error)?).await,
    }
}

async fn disable(State(app): State<App>, Path(id): Path<String>, Posted(admin, _): Posted<Admin>) -> Reply {
    let user = app.service.users.disable(admin.session.person(), &another(&app, &admin, &id).await?.id).await?;
    done(&path(&user), format!("Disabled {}. Their sign-ins, keys and grants have stopped.", user.name))
}

async fn enable(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), _): Posted<FreshAdmin>,
) -> Reply {
    let user = app.service.users.enable(admin.session.person(), &id).await?;
    done(&path(&user), format!("Enabled {}. Keys and grants that were not revoked work again.", user.name))
}

async fn ask_reset_password(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(id): Path<String>) -> Reply {
    let user = another(&app, &admin, &id).await?;
    let question = Question {
        title: format!("Reset the password of {}?", user.name).into(),
        consequence: "Their password, earlier links and every sign-in end now, and you get a one-time link to pass \
                      on. Their keys, grants and linked providers go on working, so unlink any that they do not know."
            .into(),
        button: "Reset and make a link",
        back: path(&user),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn reset_password(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    form.once(&app.service, show_link(&app, &admin, &another(&app, &admin, &id).await?)).await
}

async fn ask_reset_totp(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(id): Path<String>) -> Reply {
    let user = another(&app, &admin, &id).await?;
    let question = Question {
        title: format!("Reset two-step sign-in for {}?", user.name).into(),
        consequence: "Their authenticator app, recovery codes and every sign-in end now, and they get in \
                      without a code. Make sure that it is really them who asks."
            .into(),
        button: "Reset two-step sign-in",
        back: path(&user),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn reset_totp(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), _): Posted<FreshAdmin>,
) -> Reply {
    let user = another(&app, &admin, &id).await?;
    app.service.accounts.reset_totp(admin.session.person(), &user.id).await?;
    done(&path(&user), format!("Reset two-step sign-in for {}.", user.name))
}

async fn ask_unlink(
    State(app): State<App>,
    FreshAdmin(admin): FreshAdmin,
    Path((id, name)): Path<(String, String)>,
) -> Reply {
    let user = another(&app, &admin, &id).await?;
    let (provider, _) = app.service.providers.get(admin.session.person(), &name).await?;
    let question = Question {
        title: format!("Unlink {} from {}?", user.name, provider.label).into(),
        consequence: "Their sign-ins through it end now, and their keys and grants go on working. To keep somebody \
                      out, disable them instead: once unlinked, they may be able to join as a new user."
            .into(),
        button: "Unlink",
        back: path(&user),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn unlink(
    State(app): State<App>,
    Path((id, name)): Path<(String, String)>,
    Posted(FreshAdmin(admin), _): Posted<FreshAdmin>,
) -> Reply {
    let user = another(&app, &admin, &id).await?;
    let (user, provider) = app.service.providers.unlink(admin.session.person(), &user.id, &name).await?;
    done(&path(&user), format!("Unlinked {} from {}.", user.name, provider.label))
}

#[derive(Template)]
#[template(path = "admin/user_delete.html")]
struct DeletePage<'a> {
    page: &'a Page,
    form: &'a Form,
    user: &'a User,
    rejoining: Option<String>,
}

async fn delete_page(app: &App, admin: &Admin, user: &User, form: &Form) -> Reply {
    let rejoining = app.service.providers.rejoining_caveat(admin.session.person(), user).await?;
    form.show(DeletePage { page: &admin.page, form, user, rejoining })
}

async fn ask_delete(State(app): State<App>, admin: Admin, Path(id): Path<String>) -> Reply {
    delete_page(&app, &admin, &another(&app, &admin, &id).await?, &Form::default()).await
}

async fn delete(State(app): State<App>, Path(id): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let user = another(&app, &admin, &id).await?;
    if let Err(error) = check_typed_name(&form, &user.name) {
        return delete_page(&app, &admin, &user, &form.rejected(error)?).await;
    }
    app.service.users.delete(admin.session.person(), &user.id).await?;
    done(LIST.path, t!("Deleted {name}.", name = user.name))
}
