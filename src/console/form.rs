//! What a person typed, and what was wrong with it.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};

use askama::Template;
use axum::body::Bytes;
use axum::extract::FromRequestParts;
use axum::http::header::RETRY_AFTER;
use axum::http::request::Parts;

use super::reply::{Failure, Reply, show};
use crate::error::Error;
use crate::http::problem::{retry_after, status_of};
use crate::message::Message;
use crate::policy::text::secret_in;
use crate::service::Service;
use crate::service::accounts::Session;

/// The fields of a posted form or of a query, or the values with which a form begins.
#[derive(Default)]
pub struct Form {
    fields: Vec<(String, String)>,
    file: Option<File>,
    mistake: Option<Error>,
    mistake_shown: AtomicBool,
}

#[derive(Clone)]
pub struct File {
    pub name: String,
    pub bytes: Bytes,
}

/// What was typed, without the mistake.
impl Clone for Form {
    fn clone(&self) -> Self {
        Self { fields: self.fields.clone(), file: self.file.clone(), ..Self::default() }
    }
}

/// A request's query, read as a form.
pub struct Query(pub Form);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let mut form = Form::parse(parts.uri.query().unwrap_or_default().as_bytes());
        // Pages repeat a query's values in their links and fields. A link has its `token`, and `next` is cleaned apart.
        for (name, value) in &mut form.fields {
            if !["token", "next"].contains(&name.as_str()) && secret_in(value).is_some() {
                *value = "***".into();
            }
        }
        Ok(Self(form))
    }
}

impl Form {
    pub fn parse(encoded: &[u8]) -> Self {
        Self { fields: url::form_urlencoded::parse(encoded).into_owned().collect(), ..Self::default() }
    }

    /// Adds a value, which takes the place of earlier ones unless the field is read as a list.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.fields.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn with_file(self, file: Option<File>) -> Self {
        Self { file, ..self }
    }

    pub fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    /// For a page with several forms: the fields that were not sent begin as in `start`.
    pub fn over(mut self, start: Self) -> Self {
        self.fields.splice(..0, start.fields);
        self
    }

    /// Adds a stored value, and the copy that `ui::was` sends back with it.
    pub fn showing(self, name: &str, value: impl ToString) -> Self {
        self.with(name, value.to_string()).with(&was(name), value)
    }

    /// The value that the page showed in a field.
    pub fn shown(&self, name: &str) -> &str {
        self.text(&was(name))
    }

    /// Save only such fields, so that a page that has been open for a while does not undo another's change.
    pub fn is_edited(&self, name: &str) -> bool {
        self.fields().any(|(field, _)| field == name) && self.text(name) != self.shown(name)
    }

    /// Does `work` unless the form, which holds `ui::once`, has done it before. Whatever answers with a secret
    /// cannot redirect, so reloading its page sends the form again.
    pub async fn once<T, E: From<Error>>(
        &self,
        service: &Service,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let outdated = || Error::Forbidden(t!("this form is out of date; reload the page and try again"));
        service.forms.once(self.optional("once").ok_or_else(outdated)?, work).await
    }

    /// No page holds a typed secret, so a form that comes back with a mistake carries it encrypted, in `ui::kept`.
    /// This fills an empty field from there, and adds the copy for the next time.
    pub fn with_kept_secret(self, service: &Service, session: &Session, name: &'static str) -> Result<Self, Error> {
        let secret = match (self.optional(name), self.kept(name)) {
            (Some(_), _) => Some(self.exact(name).to_owned()),
            (None, Some(sealed)) => service.forms.open_typed(session, name, sealed),
            (None, None) => return Ok(self),
        };
        let secret = secret.ok_or_else(|| Error::invalid(name, t!("this form is out of date; open its page again")))?;
        Ok(self.with(&kept(name), service.forms.seal_typed(session, name, &secret)?).with(name, secret))
    }

    pub fn kept(&self, name: &str) -> Option<&str> {
        self.optional(&kept(name))
    }

    /// Every name and value as it was sent, in order.
    pub fn fields(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.fields.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// As it was typed, for passwords and files. Empty if it is missing.
    pub fn exact(&self, name: &str) -> &str {
        self.fields().rfind(|(field, _)| *field == name).map_or("", |(_, value)| value)
    }

    /// Without stray spaces. Empty if it is missing.
    pub fn text(&self, name: &str) -> &str {
        self.exact(name).trim()
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|value| !value.is_empty())
    }

    /// The values of a repeated field, such as a group of checkboxes.
    pub fn all(&self, name: &str) -> Vec<String> {
        let values = self.fields().filter(|(field, _)| *field == name).map(|(_, value)| value.trim());
        values.filter(|value| !value.is_empty()).map(str::to_owned).collect()
    }

    /// Whether a checkbox is ticked.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.fields().any(|(field, held)| field == name && held.trim() == value)
    }

    /// Whether a radio button or an option is the chosen one.
    pub fn is(&self, name: &str, value: &str) -> bool {
        self.text(name).eq_ignore_ascii_case(value)
    }

    /// The form, to be shown again with the mistake. An outage or an old sign-in is no mistake in it, and stays an error.
    pub fn rejected(self, error: Error) -> Result<Self, Failure> {
        match error {
            Error::Unavailable(_) | Error::SignInTooOld => Err(error.into()),
            mistake => Ok(Self { mistake: Some(mistake), ..self }),
        }
    }

    pub fn is_rejected(&self) -> bool {
        self.mistake.is_some()
    }

    /// The message that belongs beside a field.
    pub fn error(&self, name: &str) -> Option<Message> {
        match &self.mistake {
            Some(Error::Invalid { field, message }) if *field == name => {
                self.mistake_shown.store(true, Ordering::Relaxed);
                Some(message.clone())
            }
            _ => None,
        }
    }

    /// A message that no field has shown so far, so that none is ever lost.
    pub fn other_error(&self) -> Option<Message> {
        let mistake = self.mistake.as_ref().filter(|_| !self.mistake_shown.swap(true, Ordering::Relaxed))?;
        Some(mistake.message())
    }

    /// Shows a page that holds this form, with the status of its mistake if it has one.
    pub fn show(&self, template: impl Template) -> Reply {
        let mut response = show(template)?;
        if let Some(mistake) = &self.mistake {
            *response.status_mut() = status_of(mistake);
            response.headers_mut().extend(retry_after(mistake).map(|seconds| (RETRY_AFTER, seconds.into())));
        }
        Ok(response)
    }
}

fn was(name: &str) -> String {
    format!("was_{name}")
}

fn kept(name: &str) -> String {
    format!("kept_{name}")
}
