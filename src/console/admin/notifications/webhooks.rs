//! Adding, changing and testing a webhook.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::{PATH, arrived, log, state_of};
use crate::app::App;
use crate::console::admin::confirm::{Question, SecretPage};
use crate::console::admin::fields;
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::paging::Paged;
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;

use crate::crypto::secret::Secret;
use crate::error::Result;
use crate::service::model::{Delivery, NoticeType, Webhook, WebhookFormat};
use crate::service::notify::WebhookEdit;

pub fn routes() -> Routes {
    Routes::default()
        .route(
            "/admin/new-webhook",
            get(async |FreshAdmin(admin): FreshAdmin| form_page(&admin, &Form::default(), None)).post(add),
        )
        .route("/admin/webhooks/{name}", get(one))
        .route("/admin/webhooks/{name}/edit", get(ask_edit).post(save))
        .route("/admin/webhooks/{name}/test", post(test))
        .route("/admin/webhooks/{name}/retry", post(retry))
        .route("/admin/webhooks/{name}/delete", get(ask_delete).post(delete))
}

#[derive(Template)]
#[template(path = "admin/webhook.html")]
struct WebhookPage<'a> {
    page: &'a Page,
    form: &'a Form,
    webhook: &'a Webhook,
    log: Paged<Delivery>,
}

#[derive(Template)]
#[template(path = "admin/webhook_form.html")]
struct FormPage<'a> {
    page: &'a Page,
    form: &'a Form,
    /// `None` for a new one.
    webhook: Option<&'a Webhook>,
}

fn path(webhook: &Webhook) -> String {
    format!("/admin/webhooks/{}", webhook.name)
}

async fn one(State(app): State<App>, admin: Admin, Path(name): Path<String>, Query(query): Query) -> Reply {
    webhook_page(&app, &admin, &name, &query).await
}

async fn webhook_page(app: &App, admin: &Admin, name: &str, form: &Form) -> Reply {
    let webhook = &app.service.notify.webhook(admin.session.person(), name).await?;
    form.show(WebhookPage {
        page: &admin.page,
        form,
        webhook,
        log: log(app, admin, Some(webhook), &path(webhook), form).await?,
    })
}

fn form_page(admin: &Admin, form: &Form, webhook: Option<&Webhook>) -> Reply {
    form.show(FormPage { page: &admin.page, form, webhook })
}

async fn add(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let (form, actor) = (form.with_kept_secret(&app.service, &admin.session, "url")?, admin.session.person());
    let events = form.all("events");
    match form
        .once(&app.service, async {
            app.service.notify.add_webhook(actor, form.text("name"), edit(&form, &events)?).await
        })
        .await
    {
        Ok((webhook, secret)) => saved(&admin, &webhook, secret.filter(|_| webhook.format == WebhookFormat::Json)),
        Err(error) => form_page(&admin, &form.rejected(error)?, None),
    }
}

async fn ask_edit(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(name): Path<String>) -> Reply {
    let webhook = app.service.notify.webhook(admin.session.person(), &name).await?;
    let form = Form::default().showing("format", webhook.format.as_str());
    form_page(&admin, &webhook.events.iter().fold(form, |form, kind| form.showing("events", kind)), Some(&webhook))
}

async fn save(
    State(app): State<App>,
    Path(name): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let (form, actor) = (form.with_kept_secret(&app.service, &admin.session, "url")?, admin.session.person());
    let (webhook, events) = (app.service.notify.webhook(actor, &name).await?, form.all("events"));
    match form
        .once(&app.service, async { app.service.notify.edit_webhook(actor, &name, edit(&form, &events)?).await })
        .await
    {
        Ok((webhook, secret)) => saved(&admin, &webhook, secret),
        Err(error) => form_page(&admin, &form.rejected(error)?, Some(&webhook)),
    }
}

fn edit<'a>(form: &'a Form, events: &'a [String]) -> Result<WebhookEdit<'a>> {
    Ok(WebhookEdit {
        url: form.optional("url"),
        events: Some(events).filter(|events| *events != form.all("was_events")),
        format: fields::word(form, "format")?.filter(|_| form.is_edited("format")),
        secret: None,
        rotates_secret: form.has("rotate", "yes"),
    })
}

fn saved(admin: &Admin, webhook: &Webhook, secret: Option<Secret>) -> Reply {
    let Some(secret) = secret else {
        return done(&path(webhook), t!("Saved {name}.", name = webhook.name));
    };
    let (title, purpose) =
        (t!("The secret of {name}", name = webhook.name), t!("The receiver verifies each message with it."));
    show(SecretPage { page: &admin.page, title, purpose, url: None, secret: secret.expose(), back: path(webhook) })
}

async fn test(State(app): State<App>, Path(name): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let webhook = app.service.notify.webhook(admin.session.person(), &name).await?;
    match app.service.notify.test_webhook(admin.session.person(), &name).await.and_then(arrived) {
        Ok(notice) => done(&path(&webhook), notice),
        Err(error) => webhook_page(&app, &admin, &name, &form.rejected(error)?).await,
    }
}

async fn retry(State(app): State<App>, Path(name): Path<String>, Posted(admin, _): Posted<Admin>) -> Reply {
    let webhook = app.service.notify.webhook(admin.session.person(), &name).await?;
    let count = app.service.notify.retry(admin.session.person(), Some(&webhook)).await?;
    done(&path(&webhook), plural!(count, "Sending {n} message again.", "Sending {n} messages again."))
}

async fn ask_delete(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Reply {
    let webhook = app.service.notify.webhook(admin.session.person(), &name).await?;
    let question = Question {
        title: t!("Delete {name}?", name = webhook.name),
        consequence: t!("Its log goes with it, and what has not been delivered never will be."),
        button: translatable!("Delete the webhook"),
        back: path(&webhook),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn delete(State(app): State<App>, Path(name): Path<String>, Posted(admin, _): Posted<Admin>) -> Reply {
    let webhook = app.service.notify.delete_webhook(admin.session.person(), &name).await?;
    done(PATH, t!("Deleted {name}.", name = webhook.name))
}
