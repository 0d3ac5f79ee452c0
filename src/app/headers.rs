//! The `Valetkey-*` headers, which the gateway and forward-auth share.

use axum::body::Bytes;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::mcp::{CHARGE_HEADER, SUBJECT_HEADER};
use crate::policy::limits::MAX_AMOUNT;
use crate::service::caller::Caller;

/// Besides these, whatever is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// Headers whose values share one allocation.
pub struct Written {
    text: String,
    ends: Vec<(HeaderName, usize)>,
}

impl Written {
    /// A further one must also be named in the files in deploy/forward-auth, or a caller could send it.
    pub fn identity(caller: &Caller, charge_id: Option<&str>) -> Self {
        let (user, authority) = (&caller.owner.user, caller.authority());
        let mut written = Self { text: String::with_capacity(256), ends: Vec::with_capacity(12) };
        written.add(const { HeaderName::from_static(SUBJECT_HEADER) }, [&user.id]);
        written.add(const { HeaderName::from_static("valetkey-username") }, [&user.name]);
        written.add(const { HeaderName::from_static("valetkey-external-id") }, &user.external_id);
        written.add(const { HeaderName::from_static("valetkey-external-provider") }, &user.external_provider);
        written.add(const { HeaderName::from_static("valetkey-credential-id") }, [&caller.credential().id]);
        written.add(const { HeaderName::from_static("valetkey-client-id") }, [caller.client_id()]);
        written.add(const { HeaderName::from_static("valetkey-scope") }, [authority.scope.to_string()]);
        let toolsets = authority.toolsets.names().map(|names| names.join(","));
        written.add(const { HeaderName::from_static("valetkey-toolsets") }, toolsets);
        written.add(const { HeaderName::from_static(CHARGE_HEADER) }, charge_id);
        written
    }

    /// Takes one value or none.
    pub fn add(&mut self, name: HeaderName, value: impl IntoIterator<Item: AsRef<str>>) {
        if let Some(value) = value.into_iter().next() {
            match value.as_ref() {
                // Without an early exit, this looks at many bytes at a time.
                plain if plain.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'$' | b'&'..=b'~')) => {
                    self.text.push_str(plain)
                }
                other => self.text.extend(utf8_percent_encode(other, ESCAPED)),
            }
            self.ends.push((name, self.text.len()));
        }
    }

    pub fn put_into(self, headers: &mut HeaderMap) {
        let (text, mut start) = (Bytes::from(self.text), 0);
        for (name, end) in self.ends {
            if let Ok(value) = HeaderValue::from_maybe_shared(text.slice(std::mem::replace(&mut start, end)..end)) {
                headers.insert(name, value);
            }
        }
    }
}

/// The caller's own maximum for one call.
pub fn max_price(headers: &HeaderMap) -> Result<Option<i64>, String> {
    let mut values = headers.get_all(const { HeaderName::from_static("valetkey-max-price") }).iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    let price = value.to_str().ok().and_then(|text| text.trim().parse().ok());
    let price = price.filter(|price| (0..=MAX_AMOUNT).contains(price) && values.next().is_none());
    price.map(Some).ok_or_else(|| format!("Send one Valetkey-Max-Price, a whole number from 0 to {MAX_AMOUNT}."))
}
