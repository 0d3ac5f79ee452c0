//! Where notices go besides the console: the mail server, and the log of what was sent.

mod webhooks;

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};

use crate::app::App;
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::paging::{Paged, ROWS_TO_READ};
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::service::model::{Delivery, DeliveryState, Webhook};
use crate::service::notify::MailSettings;

const PATH: &str = "/admin/notifications";
const MAIL: &str = "/admin/mail";

pub fn routes() -> Routes {
    Routes::default()
        .route(PATH, get(overview))
        .route(MAIL, get(mail).post(save_mail))
        .route("/admin/mail/test", post(test_mail))
        .route("/admin/mail/off", post(turn_mail_off))
        .merge(webhooks::routes())
}

#[derive(Template)]
#[template(path = "admin/notifications.html")]
struct OverviewPage<'a> {
    page: &'a Page,
    /// Each with its latest message.
    webhooks: Vec<(Webhook, Option<Delivery>)>,
    mail: Option<(MailSettings, Option<Delivery>)>,
}

#[derive(Template)]
#[template(path = "admin/mail.html")]
struct MailPage<'a> {
    page: &'a Page,
    form: &'a Form,
    settings: Option<MailSettings>,
    log: Paged<Delivery>,
}

/// A badge's label and tone.
fn state_of(delivery: &Delivery) -> (&'static str, &'static str) {
    match delivery.state {
        DeliveryState::Delivered => (translatable!("Delivered"), "good"),
        DeliveryState::Pending if delivery.outcome.is_none() => (translatable!("On its way"), ""),
        DeliveryState::Pending => (translatable!("Will be retried"), "warn"),
        DeliveryState::Failed => (translatable!("Failed"), "bad"),
    }
}

async fn overview(State(App { service, .. }): State<App>, admin: Admin) -> Reply {
    let (actor, mut webhooks) = (admin.session.person(), Vec::new());
    for webhook in service.notify.webhooks(actor).await? {
        let latest = service.notify.deliveries(actor, Some(&webhook), None, 1).await?.pop();
        webhooks.push((webhook, latest));
    }
    let latest = service.notify.deliveries(actor, None, None, 1).await?.pop();
    show(OverviewPage {
        page: &admin.page,
        webhooks,
        mail: service.notify.mail_settings(actor).await?.map(|it| (it, latest)),
    })
}

async fn log(app: &App, admin: &Admin, webhook: Option<&Webhook>, path: &str, form: &Form) -> Result<Paged<Delivery>> {
    let rows =
        app.service.notify.deliveries(admin.session.person(), webhook, form.optional("after"), ROWS_TO_READ).await?;
    Ok(Paged::at(path, form, rows, |delivery| &delivery.id))
}

/// What to say of a test that arrived.
fn arrived(Delivery { state, outcome, .. }: Delivery) -> Result<Message> {
    match (state, outcome.unwrap_or_default()) {
        (DeliveryState::Delivered, outcome) => Ok(t!("The test arrived: {outcome}.", outcome)),
        (_, outcome) => Err(Error::invalid("", t!("the test did not arrive: {outcome}", outcome))),
    }
}

async fn mail(State(app): State<App>, admin: Admin, Query(query): Query) -> Reply {
    mail_page(&app, &admin, Form::default().with("after", query.text("after"))).await
}

async fn mail_page(app: &App, admin: &Admin, form: Form) -> Reply {
    let settings = app.service.notify.mail_settings(admin.session.person()).await?;
    let start = Form::default().showing("from", settings.as_ref().map_or("", |it| &it.from));
    let form = form.over(start.with("to", admin.session.user.email.as_deref().unwrap_or_default()));
    form.show(MailPage { page: &admin.page, form: &form, settings, log: log(app, admin, None, MAIL, &form).await? })
}

async fn save_mail(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let form = form.with_kept_secret(&app.service, &admin.session, "url")?;
    let from = form.is_edited("from").then(|| form.text("from"));
    match app.service.notify.set_mail(admin.session.person(), form.optional("url"), from).await {
        Ok(_) => done(MAIL, t!("Saved. Send a test to see whether it works.")),
        Err(error) => mail_page(&app, &admin, form.rejected(error)?).await,
    }
}

async fn test_mail(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    match app.service.notify.test_mail(admin.session.person(), form.text("to")).await.and_then(arrived) {
        Ok(notice) => done(MAIL, notice),
        Err(error) => mail_page(&app, &admin, form.rejected(error.about("to"))?).await,
    }
}

async fn turn_mail_off(State(app): State<App>, Posted(admin, _): Posted<Admin>) -> Reply {
    app.service.notify.turn_mail_off(admin.session.person()).await?;
    done(PATH, t!("E-mail is off."))
}
