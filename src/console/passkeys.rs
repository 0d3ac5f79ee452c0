//! Adding, naming and removing passkeys, and the page on which one confirms a deed.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::get;

use super::assets::{SCRIPT, asset};
use super::extractors::{Admin, Fresh, Newcomer, Posted};
use super::form::{Form, Query};
use super::page::Page;
use super::reply::{Reply, done};
use super::routes::Routes;
use super::two_step::{codes_page, next, still_known};
use super::words::link;
use crate::app::App;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::settings::Setting;
use crate::policy::text::excerpt;
use crate::service::Service;
use crate::service::accounts::{Answer, Passkey, Prompt, RelyingParty, Session, lifts_passkey_rule};
use crate::service::model::Deed;

pub const NEW: &str = "/account/passkeys/new";
const SETTINGS: &str = "/admin/settings";

pub fn routes() -> Routes {
    Routes::default()
        .route("/assets/passkeys.js", asset(SCRIPT, include_str!("assets/passkeys.js")))
        .route(NEW, get(ask_add).post(add))
        .route("/account/passkeys/{id}", get(ask_rename).post(rename))
        .route("/account/passkeys/{id}/remove", get(ask_remove).post(remove))
        .route("/admin/passkey-above", get(ask_lift).post(lift))
}

#[derive(Template)]
#[template(path = "passkey_new.html")]
struct NewPage<'a> {
    page: &'a Page,
    form: &'a Form,
    /// Or why no passkey can be added.
    prompt: Result<Prompt, Message>,
}

#[derive(Template)]
#[template(path = "passkey_rename.html")]
struct RenamePage<'a> {
    page: &'a Page,
    form: &'a Form,
    passkey: Passkey,
}

/// A question whose yes may take a passkey. The answer is posted to the address that asked.
pub struct Confirmation {
    pub title: Message,
    pub consequence: Message,
    pub button: Message,
    /// Where "Cancel" leads.
    pub back: String,
    /// What the passkey is for, if it takes one.
    pub deed: Option<Deed>,
}

#[derive(Template)]
#[template(path = "passkey_confirm.html")]
struct ConfirmationPage<'a> {
    page: &'a Page,
    form: &'a Form,
    question: Confirmation,
    prompt: Option<Prompt>,
}

impl Confirmation {
    pub async fn ask(self, service: &Service, session: &Session, page: &Page, form: &Form) -> Reply {
        let prompt = match &self.deed {
            Some(deed) => service.accounts.prompt_for(session, deed).await?,
            None => None,
        };
        form.show(ConfirmationPage { page, form, question: self, prompt })
    }
}

/// `None` unless the form asked for a passkey.
pub fn answer(form: &Form) -> Option<Answer<'_>> {
    Some(Answer { challenge: form.optional("passkey_challenge")?, credential: form.text("passkey_answer") })
}

/// The session, with the passkey's word for `deed` if the form has that. Whether it is needed is the service's to say.
pub async fn confirmed(service: &Service, session: &Session, deed: Deed, form: &Form) -> Result<Session> {
    match answer(form) {
        Some(answer) => service.accounts.confirm(session, deed, answer).await,
        None => Ok(session.clone()),
    }
}

/// Where passkeys can be used, if that is not at the issuer itself.
pub fn other_origin(page: &Page) -> Option<String> {
    RelyingParty::of(&page.config.issuer).map(|party| party.origin()).filter(|origin| *origin != page.config.issuer)
}

async fn ask_add(newcomer: Newcomer, Query(query): Query) -> Reply {
    let form = Form::default().with("next", next(&query)).with("name", query.text("name"));
    first_page(&newcomer.fresh(&new_with_name(&form))?, &form).await
}

async fn add(Posted(newcomer, form): Posted<Newcomer>) -> Reply {
    if form.is("confirming", "yes") {
        let fresh = newcomer.fresh(&new_with_name(&form))?;
        let Fresh { session, visit } = &fresh;
        return match confirmed(&visit.service, session, Deed::AddPasskey, &form).await {
            Ok(session) => new_page(&visit.service, &session, &visit.page, &form).await,
            Err(error) => first_page(&fresh, &form.rejected(error)?).await,
        };
    }
    let Newcomer { session, visit } = &newcomer;
    let added = visit.service.accounts.add_passkey(session, form.text("name"), answer(&form).unwrap_or_default());
    let response = match added.await {
        Ok(codes) if codes.is_empty() => done(next(&form), t!("Your passkey is added."))?,
        Ok(codes) => codes_page(&visit.page, &codes, true, next(&form))?,
        Err(error) => return first_page(&newcomer.fresh(&new_with_name(&form))?, &form.rejected(error)?).await,
    };
    still_known(session, visit, response).await
}

/// Where to come back to after a sign-in. The form cannot be kept, since its challenge ends with the session.
pub fn new_with_name(form: &Form) -> String {
    link(NEW, [("next", next(form)), ("name", &excerpt(form.text("name"), 100))])
}

async fn first_page(Fresh { session, visit }: &Fresh, form: &Form) -> Reply {
    if !visit.service.accounts.guards_passkeys(session).await? {
        return new_page(&visit.service, session, &visit.page, form).await;
    }
    let question = Confirmation {
        title: t!("Add a passkey"),
        consequence: t!("Passkeys guard expensive calls here, so first use one that you have."),
        button: t!("Continue"),
        back: "/account".into(),
        deed: Some(Deed::AddPasskey),
    };
    question.ask(&visit.service, session, &visit.page, form).await
}

async fn new_page(service: &Service, session: &Session, page: &Page, form: &Form) -> Reply {
    let prompt = match service.accounts.begin_passkey(session).await {
        Err(Error::Forbidden(reason)) => Err(reason),
        begun => Ok(begun?),
    };
    form.show(NewPage { page, form, prompt })
}

async fn ask_rename(Fresh { session, visit }: Fresh, Path(id): Path<String>) -> Reply {
    let passkey = visit.service.accounts.passkey(&session, &id).await?;
    let form = Form::default().with("name", &passkey.name);
    form.show(RenamePage { page: &visit.page, form: &form, passkey })
}

async fn rename(Path(id): Path<String>, Posted(Fresh { session, visit }, form): Posted<Fresh>) -> Reply {
    let passkey = visit.service.accounts.passkey(&session, &id).await?;
    match visit.service.accounts.rename_passkey(&session, &id, form.text("name")).await {
        Ok(()) => done("/account", t!("Your passkey is renamed.")),
        Err(error) => {
            let form = form.rejected(error)?;
            form.show(RenamePage { page: &visit.page, form: &form, passkey })
        }
    }
}

async fn ask_remove(fresh: Fresh, Path(id): Path<String>) -> Reply {
    removal_page(&fresh, &id, &Form::default()).await
}

async fn remove(Path(id): Path<String>, Posted(fresh, form): Posted<Fresh>) -> Reply {
    let service = &fresh.visit.service;
    let removed = async {
        let session = confirmed(service, &fresh.session, Deed::RemovePasskey(id.clone()), &form).await?;
        service.accounts.remove_passkey(&session, &id).await
    };
    match removed.await {
        Ok(()) => still_known(&fresh.session, &fresh.visit, done("/account", t!("Your passkey is removed."))?).await,
        Err(error) => removal_page(&fresh, &id, &form.rejected(error)?).await,
    }
}

async fn removal_page(Fresh { session, visit }: &Fresh, id: &str, form: &Form) -> Reply {
    let accounts = &visit.service.accounts;
    let passkey = accounts.passkey(session, id).await?;
    let factors = accounts.factors(session.person(), &session.user.id).await?;
    let question = Confirmation {
        title: t!("Remove the passkey {name}?", name = passkey.name),
        consequence: if factors.has_app || factors.passkeys.len() > 1 {
            t!("It stops working here, and your other browsers are signed out.")
        } else {
            t!("It is your only second step, so two-step sign-in and your recovery codes end with it. Your other \
                browsers are signed out.")
        },
        button: t!("Remove"),
        back: "/account".into(),
        deed: accounts.guards_passkeys(session).await?.then_some(Deed::RemovePasskey(passkey.id)),
    };
    question.ask(&visit.service, session, &visit.page, form).await
}

async fn ask_lift(State(app): State<App>, admin: Admin, Query(query): Query) -> Reply {
    lifting_page(&app, &admin, &wanted_threshold(&admin.page, &query, "to")?, &Form::default()).await
}

async fn lift(State(app): State<App>, Query(query): Query, Posted(admin, form): Posted<Admin>) -> Reply {
    let value = wanted_threshold(&admin.page, &query, "to")?;
    let changed = async {
        let session = confirmed(&app.service, &admin.session, Deed::SetPasskeyAbove(value.clone()), &form).await?;
        app.service.instance.change_settings(session.person(), &[("passkey_above", Some(&value))]).await
    };
    match changed.await {
        Ok(()) => done(SETTINGS, t!("The setting is saved.")),
        Err(error) => lifting_page(&app, &admin, &value, &form.rejected(error)?).await,
    }
}

/// A field's value for `passkey_above`, in its normal spelling.
pub fn wanted_threshold(page: &Page, form: &Form, field: &'static str) -> Result<String> {
    let setting = Setting::named("passkey_above").map_err(at(field))?;
    let typed = form.optional(field).unwrap_or(setting.default);
    setting.normalise_in(page.config.settings.price_unit.as_ref(), typed).map_err(at(field))
}

async fn lifting_page(app: &App, Admin { session, page }: &Admin, value: &str, form: &Form) -> Reply {
    let settings = &page.config.settings;
    let question = Confirmation {
        title: t!("Change which approvals need a passkey?"),
        consequence: match value.parse::<u64>() {
            Ok(above) => t!("Only calls that cost more than {amount} will need one.", amount = settings.amount(above)),
            Err(_) => t!("None will need one, so whatever drives a signed-in browser can approve any call."),
        },
        button: t!("Save"),
        back: SETTINGS.into(),
        deed: lifts_passkey_rule(settings.passkey_above, value).then(|| Deed::SetPasskeyAbove(value.into())),
    };
    question.ask(&app.service, session, page, form).await
}
