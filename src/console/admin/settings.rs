//! The service's settings and signing keys.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::confirm::Question;
use super::fields::{Options, resource_options};
use crate::app::App;
use crate::console::extractors::{Admin, Posted};
use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::passkeys::wanted_threshold;
use crate::console::reply::{Reply, done, see_other};
use crate::console::routes::Routes;
use crate::error::Error;
use crate::locale::LANGUAGES;
use crate::policy::redirect;
use crate::policy::settings::{SETTINGS, Setting};
use crate::service::accounts::lifts_passkey_rule;
use crate::service::model::{Config, PublishedKey};

const PATH: &str = "/admin/settings";

/// Each setting is in the first group that has a word of its name. The last group takes the rest.
const GROUPS: [(&str, &[&str]); 6] = [
    (translatable!("Name and language"), &["display_name", "color", "_url", "unit", "language", "zone"]),
    (translatable!("Service"), &["issuer", "default_resource", "passwords", "totp", "passkey", "pause"]),
    (translatable!("Lifetimes"), &["lifetime", "window", "retention"]),
    (translatable!("Clients"), &["registration", "redirect", "client", "iss"]),
    (translatable!("Requests and the gateway"), &["gateway", "request"]),
    (translatable!("Other"), &[""]),
];

pub fn routes() -> Routes {
    Routes::default()
        .route(PATH, get(edit).post(save))
        .route("/admin/settings/signing-keys/rotate", post(rotate))
        .route("/admin/settings/signing-keys/{id}/withdraw", get(ask_withdraw).post(withdraw))
}

#[derive(Template)]
#[template(path = "admin/settings.html")]
struct SettingsPage<'a> {
    page: &'a Page,
    form: &'a Form,
    config: &'a Config,
}

impl SettingsPage<'_> {
    fn groups(&self) -> Vec<(&'static str, Vec<&'static Setting>)> {
        let group_of = |setting: &Setting| {
            GROUPS
                .iter()
                .find(|(_, words)| words.iter().any(|word| setting.name.contains(word)))
                .map(|(title, _)| *title)
        };
        let members = |title| SETTINGS.iter().filter(|setting| group_of(setting) == Some(title)).collect::<Vec<_>>();
        GROUPS.iter().map(|(title, _)| (*title, members(*title))).filter(|(_, members)| !members.is_empty()).collect()
    }

    /// Empty for a setting that is typed.
    fn options(&self, setting: &Setting) -> Options {
        match setting.name {
            "default_resource" => resource_options(self.config, t!("None").meaning("resource")),
            "language" => LANGUAGES.iter().map(|language| (language.tag.into(), language.name().into())).collect(),
            _ => setting.choices.iter().map(|choice| ((*choice).into(), (*choice).into())).collect(),
        }
    }

    /// Where a key is in its life, and the tone of the badge.
    fn stage(&self, key: &PublishedKey) -> (&'static str, &'static str) {
        match self.config.signing_keys.signer(key.algorithm, self.page.now) {
            Some(signer) if signer.id == key.id => (translatable!("Signing"), "good"),
            _ if key.signs_from > self.page.now => (translatable!("Published ahead"), "warn"),
            _ => (translatable!("Only verifying"), ""),
        }
    }
}

async fn edit(State(app): State<App>, admin: Admin) -> Reply {
    let mut form = Form::default();
    for (setting, value) in app.service.instance.settings(admin.session.person()).await? {
        form = form.showing(setting.name, value);
    }
    settings_page(&app, &admin, &form).await
}

async fn settings_page(app: &App, admin: &Admin, form: &Form) -> Reply {
    let config = app.service.config().await?;
    form.show(SettingsPage { page: &admin.page, form, config: &config })
}

async fn save(State(app): State<App>, Posted(admin, form): Posted<Admin>) -> Reply {
    let (instance, actor) = (&app.service.instance, admin.session.person());
    if form.is_edited("issuer")
        && !form.has("ends_passkeys", form.text("issuer"))
        && let Some(warning) = instance.passkeys_ending(actor, form.optional("issuer")).await?
    {
        let form = form.with("asks_about_passkeys", "yes").rejected(Error::invalid("issuer", warning))?;
        return settings_page(&app, &admin, &form).await;
    }
    // That takes a passkey, and so a page of its own.
    let above = wanted_threshold(&admin.page, &form, "passkey_above").unwrap_or_default();
    let lifts_rule =
        form.is_edited("passkey_above") && lifts_passkey_rule(admin.page.config.settings.passkey_above, &above);
    let is_saved =
        |setting: &&Setting| form.is_edited(setting.name) && !(lifts_rule && setting.name == "passkey_above");
    let values: Vec<_> = SETTINGS.iter().filter(is_saved).map(|it| (it.name, form.optional(it.name))).collect();
    let names: Vec<_> = values.iter().map(|(name, _)| *name).collect();
    match instance.change_settings(actor, &values).await {
        Ok(()) if lifts_rule => Ok(see_other(&redirect::with_params("/admin/passkey-above", &[("to", &above)]))),
        Ok(()) if names.is_empty() => done(PATH, t!("Nothing was changed.")),
        Ok(()) => done(PATH, t!("Saved {names}.", names = names.join(", "))),
        Err(error) => settings_page(&app, &admin, &form.rejected(without_name(error))?).await,
    }
}

/// Beside its field, a message need not name the setting.
fn without_name(error: Error) -> Error {
    match error {
        Error::Invalid { field, message } => Error::invalid(field, message.part("fault").unwrap_or(&message)),
        other => other,
    }
}

async fn rotate(State(app): State<App>, Posted(admin, _): Posted<Admin>) -> Reply {
    app.service.signing_keys.rotate(admin.session.person()).await?;
    done(PATH, t!("The next signing key is published, and takes over within an hour. No token stops working."))
}

async fn ask_withdraw(State(app): State<App>, admin: Admin, Path(id): Path<String>) -> Reply {
    let config = app.service.config().await?;
    let key = config.signing_keys.iter().find(|key| key.id == id);
    let key = key.ok_or_else(|| Error::NotFound(t!("there is no such signing key")))?;
    let question = Question {
        title: t!("Withdraw this signing key?"),
        consequence: t!("Do this if the key has leaked. Every access token that it signed stops working, and clients \
                      get new ones. A server that only verifies JWTs notices when it next fetches the key set."),
        items: vec![format!("{} ({})", key.id, key.algorithm.as_str()).into()],
        button: translatable!("Withdraw the key"),
        back: PATH.into(),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn withdraw(State(app): State<App>, Path(id): Path<String>, Posted(admin, _): Posted<Admin>) -> Reply {
    app.service.signing_keys.withdraw(admin.session.person(), &id).await?;
    done(PATH, t!("Withdrew the signing key. Its tokens no longer work."))
}
