//! Sending a form that a sign-in has interrupted.
//!
//! It takes one more click, on a page that lists every field. Otherwise an assistant could send a form from the person's
//! browser, and have it carried out when they sign in for some other reason.

use askama::Template;
use axum::routing::{get, post};
use url::Url;

use super::extractors::{Newcomer, Posted};
use super::form::{Form, Query};
use super::frame::interrupted::Sent;
use super::frame::resumable::question_of;
use super::page::Page;
use super::reply::{Reply, see_other, show};
use super::routes::Routes;
use crate::error::Result;
use crate::message::Message;
use crate::policy::redirect;
use crate::policy::text::{excerpt, is_among, with_secrets_hidden};
use crate::service::Service;
use crate::service::model::Actor;

/// Any other field goes by its name.
const LABELS: [(&str, &str); 21] = [
    ("name", translatable!("Name")),
    ("username", translatable!("Name")),
    ("label", translatable!("Label")),
    ("email", translatable!("E-mail address")),
    ("role", translatable!("Role")),
    ("user", translatable!("User")),
    ("resource", translatable!("Resource")),
    ("level", translatable!("Level")),
    ("scope", translatable!("Scope")),
    ("toolsets", translatable!("Toolsets")),
    ("expires", translatable!("Expires")),
    ("rate", translatable!("Calls a minute")),
    ("max_price", translatable!("Most for one call")),
    ("budget", translatable!("Budget")),
    ("budget_period", translatable!("The budget's period")),
    ("auto_approve", translatable!("Approved in advance")),
    ("only", translatable!("Only where")),
    ("do", translatable!("Effect")),
    ("overlap", translatable!("The old key stops working")),
    ("upstream", translatable!("Upstream")),
    ("redirect_uris", translatable!("Redirect URIs")),
];
const PLUMBING: &str = "csrf once ticket preview next back file_digest viewport tools_of details_of";
const SECRETS: &str = "password current_password client_secret secret upstream_header";
/// All but their host may be a key.
const SECRET_URLS: &str = "upstream address url";

pub fn routes() -> Routes {
    Routes::default().route("/resume", get(ask)).route("/resume/discard", post(discard))
}

#[derive(Template)]
#[template(path = "resume.html")]
struct ResumePage<'a> {
    page: &'a Page,
    id: &'a str,
    question: &'static str,
    /// The name of what the form is about.
    subject: Option<String>,
    sent: Sent,
}

impl ResumePage<'_> {
    fn facts(&self) -> Vec<(Message, Message)> {
        let (form, mut facts) = (self.sent.form(), Vec::new());
        // Only the settings' handler is known to pass over a field that says it was not edited.
        let is_passed_over = |name| self.sent.path() == "/admin/settings" && !form.is_edited(name);
        let may_empty = |name| !form.shown(name).is_empty();
        for (name, value) in form.fields() {
            let is_said = !value.trim().is_empty() || may_empty(name);
            if is_said && !is_among(PLUMBING, name) && !name.starts_with("was_") && !is_passed_over(name) {
                let label = LABELS.iter().find(|(known, _)| *known == name);
                let label = label.map_or_else(|| excerpt(name, 60).into(), |(_, label)| Message::new(label));
                facts.push((label, self.shown(name, value.trim())));
            }
        }
        facts.extend(form.file().map(|file| (t!("File"), Message::from(&file.name))));
        facts
    }

    fn shown(&self, name: &str, value: &str) -> Message {
        let path = self.sent.path();
        if value.is_empty() {
            t!("(empty)")
        } else if (name, value) == ("do", "lift") {
            t!("It can again call whatever its access allows.")
        } else if is_among(SECRETS, name) || name.starts_with("kept_") || path.starts_with("/connections/") {
            t!("(not shown)")
        } else if is_among(SECRET_URLS, name) && !path.starts_with("/admin/providers/") && path != "/admin/new-provider"
        {
            let url = Url::parse(value).ok().filter(Url::has_host).or_else(|| format!("https://{value}").parse().ok());
            url.map_or_else(|| t!("(not shown)"), |url| url[url::Position::BeforeHost..url::Position::AfterPort].into())
        } else {
            let words: Vec<_> = value.split_whitespace().collect();
            // Whole, or its end could hold what the person is not to see.
            excerpt(&with_secrets_hidden(&words.join(" ")), usize::MAX).into()
        }
    }
}

async fn subject(service: &Service, actor: &Actor, sent: &Sent) -> Result<Option<String>> {
    let (path, query) = sent.action.split_once('?').unwrap_or((&sent.action, ""));
    Ok(match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["credentials", id, _] => Some(service.credentials.get(actor, id).await?.credential.name),
        ["admin", "users", id, _] => Some(service.users.get(actor, id).await?.name),
        ["admin", "groups", id, _] => Some(service.groups.get(actor, id).await?.group.name),
        ["admin", "clients", _] => Form::parse(query.as_bytes()).optional("id").map(str::to_owned),
        ["admin", _, name, _] | ["connections", name] => Some(name.into()),
        _ => None,
    })
}

async fn ask(Newcomer { session, visit }: Newcomer, Query(query): Query) -> Reply {
    let id = query.text("form");
    let sent = Sent::find(&visit, id).await?;
    let subject = subject(&visit.service, session.person(), &sent).await?;
    show(ResumePage { page: &visit.page, id, question: question_of(sent.path()).unwrap_or_default(), subject, sent })
}

async fn discard(Posted(Newcomer { visit, .. }, form): Posted<Newcomer>) -> Reply {
    let back = Sent::find(&visit, form.text("form")).await?.back;
    Sent::forget(&visit, form.text("form")).await?;
    Ok(see_other(redirect::local_path(&back).unwrap_or("/")))
}
