//! A person's own account: password, e-mail address, signed-in browsers and deletion.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};

use super::extractors::{Fresh, Person, Posted};
use super::form::Form;
use super::page::Page;
use super::reply::{Reply, done, show};
use super::routes::Routes;
use super::sign_in::{browser, signed_out, with_session};
use crate::app::App;
use crate::message::Message;
use crate::service::accounts::{Factors, MAX_PASSKEYS, RelyingParty, Session, SessionRow};
use crate::service::model::{Group, Identity, Provider};
use crate::service::reports::AccessAt;
use crate::service::users::MIN_PASSWORD;

pub fn routes() -> Routes {
    Routes::default()
        .route("/account", get(overview))
        .route("/account/password", get(async |fresh: Fresh| ask(&fresh, Change::Password)).post(change_password))
        .route("/account/email", get(async |fresh: Fresh| ask(&fresh, Change::Email)).post(change_email))
        .route("/account/delete", get(async |fresh: Fresh| ask(&fresh, Change::Deletion)).post(delete))
        .route("/account/sign-out", post(sign_out_browser))
        .route("/account/sign-out-others", post(sign_out_others))
}

#[derive(Template)]
#[template(path = "account.html")]
struct AccountPage {
    page: Page,
    session: Session,
    factors: Factors,
    browsers: Vec<SessionRow>,
    uses_password: bool,
    identities: Vec<(Provider, Option<Identity>)>,
    sends_mail: bool,
    has_verified_email: bool,
    groups: Vec<Group>,
    access: Vec<AccessAt>,
}

enum Change {
    Password,
    Email,
    Deletion,
}

#[derive(Template)]
#[template(path = "account_change.html")]
struct ChangePage<'a> {
    page: &'a Page,
    form: &'a Form,
    name: &'a str,
    change: Change,
}

async fn overview(State(App { service, .. }): State<App>, Person { session, page }: Person) -> Reply {
    let factors = service.accounts.factors(session.person(), &session.user.id).await?;
    let identities = service.providers.identities(session.person(), &session.user.id).await?;
    let (browsers, uses_password) =
        (service.accounts.browsers(&session).await?, service.accounts.uses_password(&session).await?);
    let (sends_mail, groups) =
        (service.accounts.sends_mail().await?, service.groups.of_user(session.person(), &session.user).await?);
    let access = service.reports.access_of(session.person(), &session.user).await?;
    let has_verified_email = service.accounts.has_verified_email(&session).await?;
    show(AccountPage {
        page,
        session,
        factors,
        browsers,
        uses_password,
        identities,
        sends_mail,
        has_verified_email,
        groups,
        access,
    })
}

fn ask(fresh: &Fresh, change: Change) -> Reply {
    change_page(fresh, change, &Form::default().with("email", fresh.session.user.email.as_deref().unwrap_or_default()))
}

async fn change_password(Posted(fresh, form): Posted<Fresh>) -> Reply {
    let Fresh { session, visit } = &fresh;
    let (current, new) = (form.exact("current_password"), form.exact("password"));
    match visit.service.accounts.change_password(session, current, new, browser(visit)).await {
        Ok(signed_in) => {
            let response = done("/account", t!("Your password is changed, and other browsers are signed out."))?;
            Ok(with_session(visit, &signed_in, response))
        }
        Err(error) => change_page(&fresh, Change::Password, &form.rejected(error)?),
    }
}

async fn change_email(Posted(fresh, form): Posted<Fresh>) -> Reply {
    match fresh.visit.service.accounts.change_email(&fresh.session, form.optional("email")).await {
        Ok(()) => done("/account", t!("Your e-mail address is saved.")),
        Err(error) => change_page(&fresh, Change::Email, &form.rejected(error)?),
    }
}

async fn delete(Posted(fresh, form): Posted<Fresh>) -> Reply {
    match fresh.visit.service.accounts.delete_account(&fresh.session, form.text("username")).await {
        Ok(()) => signed_out(&fresh.visit, t!("Your account is deleted, with its keys and grants.")),
        Err(error) => change_page(&fresh, Change::Deletion, &form.rejected(error)?),
    }
}

async fn sign_out_browser(State(app): State<App>, Posted(person, form): Posted<Person>) -> Reply {
    app.service.accounts.sign_out(&person.session, form.text("browser")).await?;
    done("/account", t!("That browser is signed out."))
}

async fn sign_out_others(State(app): State<App>, Posted(person, _): Posted<Person>) -> Reply {
    app.service.accounts.sign_out_others(&person.session).await?;
    done("/account", t!("All other browsers are signed out."))
}

fn change_page(Fresh { session, visit }: &Fresh, change: Change, form: &Form) -> Reply {
    form.show(ChangePage { page: &visit.page, form, name: &session.user.name, change })
}

/// "Firefox on Linux". Browsers name each other, so the order of the tables matters.
fn describe(user_agent: &str) -> Message {
    let find = |table: &[(&str, &'static str)]| {
        table.iter().find(|(sign, _)| user_agent.contains(sign)).map(|(_, name)| *name)
    };
    let browser = find(&[
        ("Firefox/", "Firefox"),
        ("Edg/", "Edge"),
        ("OPR/", "Opera"),
        ("Chrome/", "Chrome"),
        ("Safari/", "Safari"),
    ]);
    let system = find(&[
        ("Android", "Android"),
        ("iPhone", "iPhone"),
        ("iPad", "iPad"),
        ("Windows", "Windows"),
        ("Mac OS", "macOS"),
        ("CrOS", "ChromeOS"),
        ("Linux", "Linux"),
    ]);
    match (browser, system) {
        (Some(browser), Some(system)) => t!("{browser} on {system}", browser, system),
        _ if user_agent.is_empty() => t!("Unknown browser"),
        _ => user_agent.into(),
    }
}
