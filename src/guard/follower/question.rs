//! What a kept answer is found by. The guard keeps neither a credential nor a call's arguments.

use aws_lc_rs::digest::{SHA256, digest};

use crate::guard::call::Call;
use crate::policy::json;

/// Larger calls go to the check API, whose settings may refuse them.
const MAX_BYTES: usize = 32 * 1024;

pub type Fingerprint = [u8; 32];

/// One check, without the caller's address.
pub struct Question<'a> {
    /// Of all but the arguments.
    pub(super) subject: Fingerprint,
    arguments: Arguments<'a>,
}

#[derive(Clone, Copy)]
enum Arguments<'a> {
    Never,
    Unsent,
    /// As JSON text.
    Sent(&'a str),
}

impl<'a> Question<'a> {
    /// Whether the credential is live.
    pub fn credential(token: &str) -> Self {
        Self { subject: fingerprint([&b"credential"[..], token.as_bytes()]), arguments: Arguments::Never }
    }

    pub fn resource(token: &str, uri: &str) -> Option<Self> {
        Self::about(token, "uri", uri.as_bytes(), Arguments::Never)
    }

    pub fn prompt(token: &str, name: &str, arguments: Option<&'a str>) -> Option<Self> {
        Self::about(token, "prompt", name.as_bytes(), arguments.into())
    }

    /// `None` for a call that only valetkey can decide.
    pub fn call(token: &str, call: &'a Call) -> Option<Self> {
        let Call { action, request, arguments, items, balance: _, max_price, idempotency_key, request_state } = call;
        if !items.is_empty() || max_price.is_some() || idempotency_key.is_some() || request_state.is_some() {
            return None;
        }
        match request {
            Some(_) if arguments.is_some() => None,
            Some(request) => Self::about(token, "request", &serde_json::to_vec(request).ok()?, Arguments::Never),
            None => Self::about(token, "action", action.as_bytes(), arguments.as_deref().into()),
        }
    }

    fn about(token: &str, kind: &str, what: &[u8], arguments: Arguments<'a>) -> Option<Self> {
        // What valetkey would refuse as JSON goes there to be refused.
        let is_readable = match arguments {
            Arguments::Sent(text) => text.len() <= MAX_BYTES && json::check_member(text.as_bytes()).is_ok(),
            Arguments::Never | Arguments::Unsent => true,
        };
        (is_readable && what.len() <= MAX_BYTES)
            .then(|| Self { subject: fingerprint([kind.as_bytes(), token.as_bytes(), what]), arguments })
    }

    /// Of an answer that holds only for the same arguments. `None` if no question of this kind has any.
    pub(super) fn exactly(&self) -> Option<Fingerprint> {
        let arguments = match self.arguments {
            Arguments::Never => return None,
            Arguments::Unsent => None,
            Arguments::Sent(text) => Some(text.as_bytes()),
        };
        Some(fingerprint([&b"exactly"[..], &self.subject].into_iter().chain(arguments)))
    }
}

impl<'a> From<Option<&'a str>> for Arguments<'a> {
    fn from(text: Option<&'a str>) -> Self {
        text.map_or(Self::Unsent, Self::Sent)
    }
}

/// Parts cannot run into each other.
fn fingerprint<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Fingerprint {
    let mut text = Vec::with_capacity(256);
    for part in parts {
        text.extend(part.len().to_le_bytes());
        text.extend(part);
    }
    let mut fingerprint = Fingerprint::default();
    fingerprint.copy_from_slice(digest(&SHA256, &text).as_ref());
    fingerprint
}
