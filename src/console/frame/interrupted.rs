//! Keeps what was typed into a form whose sender has to sign in first.

use axum::body::Bytes;
use axum::response::Response;
use base64::prelude::*;
use serde::{Deserialize, Serialize};

use super::Visit;
use super::resumable::question_of;
use crate::console::form::{File, Form};
use crate::console::passkeys;
use crate::console::reply::see_other;
use crate::error::{Error, Result};
use crate::policy::redirect;
use crate::service::forms::Sender;

pub const MAX_KEPT: usize = 1024 * 1024;
/// What these would do has happened.
const SIGNING_OUT: [&str; 2] = ["/logout", "/end-session"];

/// A form as it arrived.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    /// Where it was posted.
    pub action: String,
    /// The page that it was on.
    pub back: String,
    fields: Vec<(String, String)>,
    /// Its name, and its bytes in Base64.
    file: Option<(String, String)>,
}

/// A form that needs a session, in case it comes to a detour.
#[derive(Clone)]
pub struct Pending {
    pub back: String,
    /// The user for whom we made the form, if its token says so, and the form if it was read.
    pub sent: Option<(String, Form)>,
}

impl Sent {
    pub fn path(&self) -> &str {
        self.action.split('?').next().unwrap_or_default()
    }

    pub fn form(&self) -> Form {
        let file = self.file.as_ref().and_then(|(name, bytes)| {
            Some(File { name: name.clone(), bytes: Bytes::from(BASE64_STANDARD.decode(bytes).ok()?) })
        });
        self.fields.iter().fold(Form::default(), |form, (name, value)| form.with(name, value)).with_file(file)
    }

    pub async fn find(visit: &Visit, id: &str) -> Result<Self> {
        let gone = || Error::NotFound(t!("this form has been sent, or was not kept any longer; open its page again"));
        let kept = visit.service.forms.interrupted(sender(visit).ok_or_else(gone)?, id).await?.ok_or_else(gone)?;
        serde_json::from_slice(&kept).map_err(|error| Error::Unavailable(error.into()))
    }

    pub async fn forget(visit: &Visit, id: &str) -> Result<()> {
        let Some(sender) = sender(visit) else {
            return Ok(());
        };
        visit.service.forms.forget_interrupted(sender, id).await
    }
}

fn sender(visit: &Visit) -> Option<Sender<'_>> {
    visit.session.as_ref().map(|session| Sender { user_id: &session.user.id, browser_id: &visit.browser_id })
}

/// Sends the browser by way of `via` to the kept form, or else to its page with a word that it was not saved.
pub(super) async fn detour(visit: &Visit, via: Option<&str>, pending: &Pending) -> Response {
    let id = keep(visit, pending).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "a form was not kept for after the sign-in");
        None
    });
    let back = redirect::without_secrets(&match &pending.sent {
        Some((_, form)) if visit.page.path() == passkeys::NEW => passkeys::new_with_name(form),
        _ => pending.back.clone(),
    });
    see_other(&match (via, id.map(|id| format!("/resume?form={id}"))) {
        (Some(via), Some(resume)) => redirect::with_params(via, &[("next", &resume)]),
        (None, Some(resume)) => resume,
        (Some(via), None) if SIGNING_OUT.contains(&visit.page.path()) => redirect::with_params(via, &[("next", &back)]),
        (via, None) => redirect::with_params(via.unwrap_or("/login"), &[("next", &back), ("unsaved", "yes")]),
    })
}

pub fn is_kept(path: &str, form: &Form) -> bool {
    // The script that asks for a preview still has the form.
    question_of(path).is_some() && !form.is("preview", "live")
}

async fn keep(visit: &Visit, pending: &Pending) -> Result<Option<String>> {
    let Some((user_id, form)) = pending.sent.as_ref().filter(|(_, form)| is_kept(visit.page.path(), form)) else {
        return Ok(None);
    };
    let mut fields: Vec<_> = form.fields().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    // Consent is given with the application in view, so its page comes back with the choices made.
    if ["/authorize", "/device"].contains(&visit.page.path()) && form.optional("decision").is_some() {
        fields.retain(|(name, _)| name != "decision");
        fields.push(("preview".into(), "yes".into()));
    }
    // And a file's differences are shown again before it is applied.
    if visit.page.path() == "/admin/configuration" {
        fields.retain(|(name, _)| name != "seen");
    }
    let file = form.file().map(|file| (file.name.clone(), BASE64_STANDARD.encode(&file.bytes)));
    let sent = Sent { action: visit.page.here.clone(), back: redirect::without_secrets(&pending.back), fields, file };
    let sent = serde_json::to_vec(&sent).map_err(|error| Error::Unavailable(error.into()))?;
    if sent.len() > 2 * MAX_KEPT {
        return Ok(None);
    }
    visit.service.forms.keep_interrupted(Sender { user_id, browser_id: &visit.browser_id }, &sent).await
}
