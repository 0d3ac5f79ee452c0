//! The providers through which people sign in.

use askama::Template;
use axum::extract::{Path, State};
use axum::routing::{get, post};

use super::confirm::{Question, SecretPage, check_typed_name};
use super::fields;
use crate::app::App;
use crate::console::extractors::{Admin, FreshAdmin, Posted};
use crate::console::form::{Form, Query};
use crate::console::page::Page;
use crate::console::reply::{Reply, done, show};
use crate::console::routes::Routes;
use crate::message::Message;

use crate::error::{Error, Result};
use crate::service::model::{Config, Joining, Provider, ProviderKind};
use crate::service::providers::{DEFAULT_GROUPS_CLAIM, DEFAULT_MAX_USERS, GITHUB_URL, ProviderEdit, Rechecks};
use crate::service::provisioning::scim_url;

const PATH: &str = "/admin/providers";

pub fn routes() -> Routes {
    Routes::default()
        .route(PATH, get(list))
        .route("/admin/new-provider", get(ask_new).post(add))
        .route("/admin/providers/{name}", get(one))
        .route("/admin/providers/{name}/check", post(check))
        .route("/admin/providers/{name}/recheck", post(recheck))
        .route("/admin/providers/{name}/scim", get(ask_scim_secret).post(new_scim_secret))
        .route("/admin/providers/{name}/scim/off", get(ask_scim_off).post(turn_scim_off))
        .route("/admin/providers/{name}/edit", get(ask_edit).post(save))
        .route("/admin/providers/{name}/remove", get(ask_remove).post(remove))
}

#[derive(Template)]
#[template(path = "admin/providers.html")]
struct ListPage<'a> {
    page: &'a Page,
    providers: Vec<(Provider, i64)>,
    passwords: bool,
}

#[derive(Template)]
#[template(path = "admin/provider.html")]
struct ProviderPage<'a> {
    page: &'a Page,
    form: &'a Form,
    config: &'a Config,
    provider: Provider,
    users: i64,
    rechecks: Rechecks,
}

#[derive(Template)]
#[template(path = "admin/provider_form.html")]
struct FormPage<'a> {
    page: &'a Page,
    form: &'a Form,
    issuer: &'a str,
    kind: ProviderKind,
    /// `None` for a new one.
    provider: Option<&'a Provider>,
}

fn kind_of(kind: &ProviderKind) -> Message {
    match kind {
        ProviderKind::Oidc => "OpenID Connect".into(),
        ProviderKind::GitHub => "GitHub".into(),
        ProviderKind::Handoff => t!("Hand-off"),
    }
}

fn who_joins(provider: &Provider) -> Message {
    match provider.joining {
        Joining::Invited => t!("Invited people"),
        Joining::Domains => t!("Addresses at {domains}", domains = provider.join_domains.join(", ")),
        Joining::Groups => t!("Members of {groups}", groups = provider.join_groups.join(", ")),
        Joining::Anyone => plural!(
            provider.max_users,
            "Everyone it vouches for, up to {n} user",
            "Everyone it vouches for, up to {n} users"
        ),
    }
}

fn path(provider: &Provider) -> String {
    format!("{PATH}/{}", provider.name)
}

async fn list(State(App { service, .. }): State<App>, admin: Admin) -> Reply {
    let (providers, config) = (service.providers.list(admin.session.person()).await?, service.config().await?);
    show(ListPage { page: &admin.page, providers, passwords: config.settings.passwords })
}

async fn one(State(app): State<App>, admin: Admin, Path(name): Path<String>) -> Reply {
    provider_page(&app, &admin, &name, &Form::default()).await
}

async fn provider_page(App { service, .. }: &App, admin: &Admin, name: &str, form: &Form) -> Reply {
    let (provider, users) = service.providers.get(admin.session.person(), name).await?;
    let rechecks = service.providers.rechecks(admin.session.person(), &provider).await?;
    form.show(ProviderPage { page: &admin.page, form, config: &*service.config().await?, provider, users, rechecks })
}

async fn check(State(app): State<App>, Path(name): Path<String>, Posted(admin, form): Posted<Admin>) -> Reply {
    let (provider, _) = app.service.providers.get(admin.session.person(), &name).await?;
    match app.service.providers.check(admin.session.person(), &provider).await {
        Ok(_) => done(&path(&provider), t!("It is in order, as far as it tells before somebody signs in.")),
        Err(error) => provider_page(&app, &admin, &name, &form.rejected(error)?).await,
    }
}

async fn recheck(State(app): State<App>, Path(name): Path<String>, Posted(admin, _): Posted<Admin>) -> Reply {
    let (provider, so_far) = app.service.providers.recheck_soon(admin.session.person(), &name).await?;
    done(
        &path(&provider),
        plural!(
            so_far.asked,
            "Asking {label} about {n} user now.",
            "Asking {label} about {n} users now.",
            label = provider.label
        ),
    )
}

async fn ask_scim_secret(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(name): Path<String>) -> Reply {
    let (provider, _) = app.service.providers.get(admin.session.person(), &name).await?;
    if provider.scim_fingerprint.is_none() {
        return done(&path(&provider), t!("SCIM is off, so there is no secret to replace."));
    }
    let question = Question {
        title: t!("Replace the SCIM secret of {label}?", label = provider.label),
        consequence: t!("The old one ends now. Until the provider has the new one, it cannot add or disable anybody."),
        button: translatable!("Replace the secret"),
        back: path(&provider),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn ask_scim_off(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(name): Path<String>) -> Reply {
    let (provider, _) = app.service.providers.get(admin.session.person(), &name).await?;
    let question = Question {
        title: t!("Turn off SCIM for {label}?", label = provider.label),
        consequence: t!("Its secret ends, so the provider can no longer disable people who leave."),
        button: translatable!("Turn off"),
        back: path(&provider),
        ..Question::default()
    };
    question.ask(&admin.page, &Form::default())
}

async fn turn_scim_off(
    State(app): State<App>,
    Path(name): Path<String>,
    Posted(FreshAdmin(admin), _): Posted<FreshAdmin>,
) -> Reply {
    let provider = app.service.provisioning.turn_off(admin.session.person(), &name).await?;
    done(&path(&provider), t!("SCIM is off. People and groups stay as they are."))
}

async fn new_scim_secret(
    State(app): State<App>,
    Path(name): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let making = app.service.provisioning.new_secret(admin.session.person(), &name);
    let (provider, secret) = form.once(&app.service, making).await?;
    let (title, url) = (t!("SCIM for {label}", label = provider.label), scim_url(&*app.service.config().await?));
    let purpose = t!("Give these to its provisioning. Any earlier secret has ended.");
    show(SecretPage {
        page: &admin.page,
        title,
        purpose,
        url: Some(&url),
        secret: secret.expose(),
        back: path(&provider),
    })
}

fn kind_in(form: &Form) -> Result<ProviderKind> {
    Ok(fields::word(form, "kind")?.unwrap_or(ProviderKind::Oidc))
}

async fn ask_new(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Query(query): Query) -> Reply {
    let (kind, form) = (kind_in(&query)?, Form::default().with("joining", Joining::Invited.as_str()));
    let form = form.with("max_users", DEFAULT_MAX_USERS).with("groups_claim", DEFAULT_GROUPS_CLAIM);
    let form = if kind == ProviderKind::GitHub { form.with("name", "github").with("url", GITHUB_URL) } else { form };
    form_page(&app, &admin, &form, kind, None).await
}

async fn add(State(app): State<App>, Posted(FreshAdmin(admin), form): Posted<FreshAdmin>) -> Reply {
    let kind = kind_in(&form)?;
    let form = form.with_kept_secret(&app.service, &admin.session, "client_secret")?;
    let adding = async {
        app.service.providers.test_and_add(admin.session.person(), form.text("name"), kind, edit(&form)?).await
    };
    match adding.await {
        Ok((provider, None)) => {
            done(&path(&provider), t!("Added {label}. It is on the sign-in page now.", label = provider.label))
        }
        Ok((provider, Some(fault))) => {
            let message = t!("it was added but is off, since {fault}. Press Change to mend it and turn it on", fault);
            provider_page(&app, &admin, &provider.name, &Form::default().rejected(Error::invalid("", message))?).await
        }
        Err(error) => form_page(&app, &admin, &form.rejected(error)?, kind, None).await,
    }
}

async fn ask_edit(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(name): Path<String>) -> Reply {
    let (provider, _) = app.service.providers.get(admin.session.person(), &name).await?;
    let on_or_off = |on| if on { "on" } else { "off" };
    let form = Form::default()
        .showing("label", &provider.label)
        .showing("url", provider.address())
        .showing("client_id", provider.client_id.as_deref().unwrap_or_default())
        .showing("joining", provider.joining.as_str())
        .showing("join_domains", provider.join_domains.join(", "))
        .showing("max_users", provider.max_users)
        .showing("join_groups", provider.join_groups.join("\r\n"))
        .showing("groups_claim", &provider.groups_claim)
        .showing("recheck", on_or_off(provider.rechecks))
        .showing("id_jag", on_or_off(provider.accepts_id_jag))
        .showing("state", on_or_off(!provider.disabled));
    form_page(&app, &admin, &form, provider.kind, Some(&provider)).await
}

async fn save(
    State(app): State<App>,
    Path(name): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let (provider, _) = app.service.providers.get(admin.session.person(), &name).await?;
    let form = form.with_kept_secret(&app.service, &admin.session, "client_secret")?;
    match async { app.service.providers.test_and_edit(admin.session.person(), &name, edit(&form)?).await }.await {
        Ok((provider, None)) => done(&path(&provider), t!("Saved {label}.", label = provider.label)),
        Ok((provider, Some(fault))) => {
            let warning =
                Error::invalid("", t!("it was saved and is on the sign-in page now, although {fault}", fault));
            provider_page(&app, &admin, &provider.name, &Form::default().rejected(warning)?).await
        }
        Err(error) => form_page(&app, &admin, &form.rejected(error)?, provider.kind, Some(&provider)).await,
    }
}

fn edit(form: &Form) -> Result<ProviderEdit<'_>> {
    let edited = |name| form.is_edited(name).then(|| form.text(name));
    let joining = fields::word(form, "joining")?.filter(|_| form.is_edited("joining"));
    Ok(ProviderEdit {
        label: edited("label"),
        url: edited("url"),
        client_id: edited("client_id"),
        client_secret: form.optional("client_secret"),
        public_keys: form.optional("public_keys"),
        joining,
        // Domains that are left beside "everyone" would look like a limit.
        join_domains: edited("join_domains").or((joining == Some(Joining::Anyone)).then(|| form.text("join_domains"))),
        join_groups: edited("join_groups").or((joining == Some(Joining::Anyone)).then(|| form.text("join_groups"))),
        groups_claim: edited("groups_claim"),
        rechecks: edited("recheck").map(|value| value == "on"),
        max_users: edited("max_users").map(|_| max_users(form)).transpose()?,
        accepts_id_jag: edited("id_jag").map(|value| value == "on"),
        disabled: edited("state").map(|value| value == "off"),
    })
}

fn max_users(form: &Form) -> Result<u32> {
    fields::count(form, "max_users")?.ok_or_else(|| Error::invalid("max_users", t!("give a number")))
}

async fn form_page(app: &App, admin: &Admin, form: &Form, kind: ProviderKind, provider: Option<&Provider>) -> Reply {
    form.show(FormPage { page: &admin.page, form, issuer: &app.service.config().await?.issuer, kind, provider })
}

fn removal(provider: &Provider, users: i64) -> Question {
    Question {
        title: t!("Remove {label}?", label = provider.label),
        consequence: plural!(
            users,
            "This unlinks {n} user and ends their sign-ins through it. They keep their keys, grants and groups, and \
             need an invitation if they have no other way in. This cannot be undone; turning it off can.",
            "This unlinks {n} users and ends their sign-ins through it. They keep their keys, grants and groups, and \
             need an invitation if they have no other way in. This cannot be undone; turning it off can."
        ),
        button: translatable!("Remove the provider"),
        back: path(provider),
        name_to_type: Some(provider.name.clone()),
        ..Question::default()
    }
}

async fn ask_remove(State(app): State<App>, FreshAdmin(admin): FreshAdmin, Path(name): Path<String>) -> Reply {
    let (provider, users) = app.service.providers.get(admin.session.person(), &name).await?;
    removal(&provider, users).ask(&admin.page, &Form::default())
}

async fn remove(
    State(app): State<App>,
    Path(name): Path<String>,
    Posted(FreshAdmin(admin), form): Posted<FreshAdmin>,
) -> Reply {
    let (provider, users) = app.service.providers.get(admin.session.person(), &name).await?;
    let removing = async {
        check_typed_name(&form, &provider.name)?;
        app.service.providers.remove(admin.session.person(), &name).await
    };
    match removing.await {
        Ok(_) => done(PATH, t!("Removed {label}.", label = provider.label)),
        Err(error) => removal(&provider, users).ask(&admin.page, &form.rejected(error)?),
    }
}
