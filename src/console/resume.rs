//! Sending a form that a sign-in has interrupted.
//!
//! It takes one more click, on a page that says what the form was. Otherwise an assistant could send a form from the
//! person's browser, and have it carried out when they sign in for some other reason.

use askama::Template;
use axum::routing::{get, post};

use super::extractors::{Newcomer, Posted};
use super::form::{Form, Query};
use super::frame::interrupted::Sent;
use super::page::Page;
use super::reply::{Reply, see_other, show};
use super::routes::Routes;
use crate::message::Message;
use crate::policy::redirect;
use crate::policy::text::{excerpt, with_secrets_hidden};

/// The first whose path holds the text counts.
const TITLES: [(&str, &str); 13] = [
    ("/keys/new", translatable!("Create the key?")),
    ("/admin/new-resource", translatable!("Add the server?")),
    ("/admin/resources/", translatable!("Save the change to the server?")),
    ("/admin/new-provider", translatable!("Add the provider?")),
    ("/admin/providers/", translatable!("Save the change to the provider?")),
    ("/admin/users/new", translatable!("Add the user?")),
    ("/admin/users/", translatable!("Save the change to the user?")),
    ("/admin/clients/", translatable!("Save the change to the client?")),
    ("/admin/settings", translatable!("Save the settings?")),
    ("/account/delete", translatable!("Delete your account?")),
    ("/account/", translatable!("Save the change to your account?")),
    ("/rotate", translatable!("Rotate the key?")),
    ("/revoke", translatable!("Revoke?")),
];

/// Only these are shown, since any other may be a secret.
const LABELS: [(&str, &str); 15] = [
    ("name", translatable!("Name")),
    ("label", translatable!("Label")),
    ("username", translatable!("Name")),
    ("email", translatable!("E-mail address")),
    ("role", translatable!("Role")),
    ("user", translatable!("User")),
    ("resource", translatable!("Resource")),
    ("level", translatable!("Level")),
    ("scope", translatable!("Scope")),
    ("toolsets", translatable!("Toolsets")),
    ("expires", translatable!("Expires")),
    ("budget", translatable!("Budget")),
    ("auto_approve", translatable!("Approved in advance")),
    ("issuer", translatable!("Issuer")),
    ("redirect_uris", translatable!("Redirect URIs")),
];

pub fn routes() -> Routes {
    Routes::default().route("/resume", get(ask)).route("/resume/discard", post(discard))
}

#[derive(Template)]
#[template(path = "resume.html")]
struct ResumePage<'a> {
    page: &'a Page,
    id: &'a str,
    sent: Sent,
}

impl ResumePage<'_> {
    fn title(&self) -> &'static str {
        let known = TITLES.iter().find(|(part, _)| self.sent.path().contains(part));
        known.map_or(translatable!("Go on where you left off?"), |(_, title)| title)
    }

    fn facts(&self) -> Vec<(Message, String)> {
        let form = self.sent.form();
        let shown = |value: &str| excerpt(&with_secrets_hidden(value), 200);
        let labelled = LABELS.iter().map(|(name, label)| (Message::new(label), shown(&values(&form, name))));
        let mut facts: Vec<_> = labelled.collect();
        // The rest of an upstream's URL may be its key.
        let upstream = url::Url::parse(form.optional("upstream").unwrap_or(form.text("address")))
            .ok()
            .map(|url| url.origin().ascii_serialization());
        facts.extend(upstream.map(|origin| (t!("Upstream"), origin)));
        facts.extend(form.file().map(|file| (t!("File"), file.name.clone())));
        if self.sent.path() == "/admin/settings" {
            let edited = form.fields().filter(|(name, _)| *name != "issuer" && form.is_edited(name));
            let edited = edited.filter(|(name, _)| *name != "csrf" && !name.starts_with("was_"));
            facts.extend(edited.map(|(name, value)| (name.into(), shown(value))));
        }
        facts.retain(|(_, value)| !value.is_empty());
        facts
    }
}

/// Of a form that says what it showed, only what was edited.
fn values(form: &Form, name: &str) -> String {
    let is_untouched = !form.shown(name).is_empty() && !form.is_edited(name);
    if is_untouched { String::new() } else { form.all(name).join(", ") }
}

async fn ask(Newcomer { visit, .. }: Newcomer, Query(query): Query) -> Reply {
    let id = query.text("form");
    show(ResumePage { page: &visit.page, id, sent: Sent::find(&visit, id).await? })
}

async fn discard(Posted(Newcomer { visit, .. }, form): Posted<Newcomer>) -> Reply {
    let back = Sent::find(&visit, form.text("form")).await?.back;
    Sent::forget(&visit, form.text("form")).await?;
    Ok(see_other(redirect::local_path(&back).unwrap_or("/")))
}
