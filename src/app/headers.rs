//! The `Valetkey-*` headers, which the gateway and forward-auth share.

use std::borrow::Cow;

use axum::http::{HeaderMap, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::mcp::{CHARGE_HEADER, SUBJECT_HEADER};
use crate::policy::limits::MAX_AMOUNT;
use crate::wire::Identity;

/// Besides these, whatever is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A further one must also be named in the files in deploy/forward-auth, or a caller could send it.
pub fn add_identity(headers: &mut HeaderMap, identity: Identity, charge_id: Option<&str>) {
    for (name, value) in [
        (SUBJECT_HEADER, Some(identity.subject)),
        ("valetkey-username", identity.username),
        ("valetkey-external-id", identity.external_id),
        ("valetkey-external-provider", identity.external_provider),
        ("valetkey-credential-id", Some(identity.credential_id)),
        ("valetkey-client-id", Some(identity.client_id)),
        ("valetkey-scope", Some(identity.scope)),
        ("valetkey-toolsets", identity.toolsets.map(|names| names.join(","))),
        (CHARGE_HEADER, charge_id.map(str::to_owned)),
    ] {
        value.iter().for_each(|value| put(headers, name, value));
    }
}

pub fn put(headers: &mut HeaderMap, name: &'static str, value: &str) {
    if let Ok(value) = Cow::from(utf8_percent_encode(value, ESCAPED)).parse() {
        headers.insert(HeaderName::from_static(name), value);
    }
}

/// The caller's own maximum for one call.
pub fn max_price(headers: &HeaderMap) -> Result<Option<i64>, String> {
    let mut values = headers.get_all("valetkey-max-price").iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    let price = value.to_str().ok().and_then(|text| text.trim().parse().ok());
    let price = price.filter(|price| (0..=MAX_AMOUNT).contains(price) && values.next().is_none());
    price.map(Some).ok_or_else(|| format!("Send one Valetkey-Max-Price, a whole number from 0 to {MAX_AMOUNT}."))
}
