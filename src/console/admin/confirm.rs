//! The page that says what something will do, before it is done.

use askama::Template;

use crate::console::form::Form;
use crate::console::page::Page;
use crate::console::reply::Reply;
use crate::error::{Error, Result};
use crate::message::Message;

#[derive(Default)]
pub struct Question {
    pub title: Message,
    pub consequence: Message,
    /// What it is about, if that is a list.
    pub items: Vec<Message>,
    /// Marked with `translatable!`.
    pub button: &'static str,
    /// Where "Cancel" leads.
    pub back: String,
    /// Sent again with the answer.
    pub carried: Vec<(&'static str, String)>,
    /// For what cannot be undone: a name that must be typed.
    pub name_to_type: Option<String>,
    /// For a rotation: asks how long the old secret goes on working.
    pub asks_overlap: bool,
}

#[derive(Template)]
#[template(path = "admin/confirm.html")]
struct ConfirmPage<'a> {
    page: &'a Page,
    form: &'a Form,
    question: Question,
}

/// The answer to a form that makes a secret.
#[derive(Template)]
#[template(path = "admin/secret_shown.html")]
pub struct SecretPage<'a> {
    pub page: &'a Page,
    pub title: Message,
    pub purpose: Message,
    /// Where the secret is to be used.
    pub url: Option<&'a str>,
    pub secret: &'a str,
    pub back: String,
}

impl Question {
    /// The answer is posted to the address that asked.
    pub fn ask(self, page: &Page, form: &Form) -> Reply {
        form.show(ConfirmPage { page, form, question: self })
    }

    pub fn rotation(name: &str, back: String) -> Self {
        Self {
            title: t!("Rotate the secret of {name}?", name),
            consequence: t!("You get a new secret, which is shown once. If the old one has leaked, end it now."),
            button: translatable!("Rotate the secret"),
            back,
            asks_overlap: true,
            ..Self::default()
        }
    }
}

pub fn check_typed_name(form: &Form, name: &str) -> Result<()> {
    if form.text("confirm").to_lowercase() == name.to_lowercase() {
        return Ok(());
    }
    Err(Error::invalid("confirm", t!("type {name} to confirm", name)))
}
