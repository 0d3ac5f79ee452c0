//! What an admin can do to another user.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::{LIST, path, show_link, user_page};
use crate::app::App;
use crate::console::admin::confirm::{Question, check_typed_name};
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::passkeys::{Confirmation, confirmed};
use crate::console::reply::{Reply, done};
use crate::console::routes::Routes;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::service::model::{Deed, Role, User};

pub fn routes() -> Routes {
    Routes::default()
        .route("/admin/users/{id}/role", post(set_role))
        .route("/admin/users/{id}/disable", post(disable))
        .route("/admin/users/{id}/enable", post(enable))
        .route("/admin/users/{id}/reset-password", get(ask_reset_password).post(reset_password))
        .route("/admin/users/{id}/reset-totp", get(ask_reset_totp).post(reset_totp))
        .route("/admin/users/{id}/reset-passkeys", get(ask_reset_passkeys).post(reset_passkeys))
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
        return done(&path(&user), t!("Nothing was changed."));
    }
    match async { app.service.users.set_role(actor, &user.id, form.text("role").parse().map_err(at("role"))?).await }
        .await
    {
        Ok(user) if actor.is(&user.id) && user.role != Role::Admin => done("/", t!("You are no longer an admin.")),
        Ok(user) => {
            let changed = match user.role {
                Role::Admin => t!("The role of {name} is now admin.", name = user.name),
                _ => t!("The role of {name} is now member.", name = user.name),
            };
            let kept = app.service.resources.access_kept_by(actor, &user).await?;
            done(&path(&user), Message::join([changed].into_iter().chain(kept), " "))
        }
        Err(error) => user_page(&app, &admin, &user, &form.rejected(error)?).await,
    }
}

async fn disable(State(app): State<App>, Path(id): Path<String>, Posted(admin, _): Posted<Admin>) -> Reply {
    let user = app.service.users.disable(admin.session.person(), &another(&app, &admin, &id).await?.id).await?;
    done(&path(&user), t!("Disabled {name}. Their sign-ins, keys and grants have stopped.", name = user.name))
}

async fn enable(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), _): Posted<FreshAdmin>,
) -> Reply {
    let user = app.service.users.enable(admin.session.person(), &id).await?;
    done(&path(&user), t!("Enabled {name}. Keys and grants that were not revoked work again.", name = user.name))
}

async fn ask_reset_password(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(id): Path<String>) -> Reply {
    let user = another(&app, &admin, &id).await?;
    let question = Question {
        title: t!("Reset the password of {name}?", name = user.name),
        consequence: t!(
            "Their password, earlier links and every sign-in end now, and you get a one-time link to pass \
                      on. Their keys, grants, passkeys and linked providers go on working, so remove any that they do not know."
        ),
        button: translatable!("Reset and make a link"),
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
        title: t!("Reset two-step sign-in for {name}?", name = user.name),
        consequence: match app.service.accounts.factors(admin.session.person(), &user.id).await?.passkeys.len() {
            0 => t!(
                "Their authenticator app, recovery codes and every sign-in end now, and they get in without a code. \
                     Make sure that it is really them who asks."
            ),
            _ => t!("Their authenticator app and every sign-in end now. Their passkeys and recovery codes stay."),
        },
        button: translatable!("Reset two-step sign-in"),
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
    done(&path(&user), t!("Reset two-step sign-in for {name}.", name = user.name))
}

async fn ask_reset_passkeys(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(id): Path<String>) -> Reply {
    passkeys_page(&app, &admin, &another(&app, &admin, &id).await?, &Form::default()).await
}

async fn reset_passkeys(
    State(app): State<App>,
    Path(id): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let user = another(&app, &admin, &id).await?;
    let reset = async {
        let session = confirmed(&app.service, &admin.session, Deed::ResetPasskeys(user.id.clone()), &form).await?;
        app.service.accounts.reset_passkeys(session.person(), &user.id).await
    };
    match reset.await {
        Ok(user) => done(&path(&user), t!("Removed the passkeys of {name}.", name = user.name)),
        Err(error) => passkeys_page(&app, &admin, &user, &form.rejected(error)?).await,
    }
}

async fn passkeys_page(app: &App, Admin { session, page }: &Admin, user: &User, form: &Form) -> Reply {
    let question = Confirmation {
        title: t!("Reset the passkeys of {name}?", name = user.name),
        consequence: t!(
            "Their passkeys and every sign-in end now. Unless they have an authenticator app, they then get \
                         in without a second step. Make sure that it is really them who asks."
        ),
        button: t!("Reset passkeys"),
        back: path(user),
        deed: page.config.settings.passkey_above.map(|_| Deed::ResetPasskeys(user.id.clone())),
    };
    question.ask(&app.service, session, page, form).await
}

async fn ask_unlink(
    State(app): State<App>,
    FreshAdmin(admin): FreshAdmin,
    Path((id, name)): Path<(String, String)>,
) -> Reply {
    let user = another(&app, &admin, &id).await?;
    let (provider, _) = app.service.providers.get(admin.session.person(), &name).await?;
    let question = Question {
        title: t!("Unlink {name} from {provider}?", name = user.name, provider = provider.label),
        consequence: t!(
            "Their sign-ins through it end now, and their keys and grants go on working. To keep somebody \
                      out, disable them instead: once unlinked, they may be able to join as a new user."
        ),
        button: translatable!("Unlink"),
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
    done(&path(&user), t!("Unlinked {name} from {provider}.", name = user.name, provider = provider.label))
}

#[derive(Template)]
#[template(path = "admin/user_delete.html")]
struct DeletePage<'a> {
    page: &'a Page,
    form: &'a Form,
    user: &'a User,
    rejoining: Option<Message>,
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
