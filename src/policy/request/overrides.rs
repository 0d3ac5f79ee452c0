//! The headers and parameters by which frameworks let a caller swap a request's method or path.

use serde::de::IgnoredAny;
use std::collections::BTreeMap;

use super::{Body, HttpRequest};
use crate::policy::spelling::skeleton;
use crate::policy::text::{excerpt, is_among};

// As `spelling::skeleton` leaves them.
const OF_METHOD: &str =
    "xhttpmethodoverride xhttpmethod xmethodoverride httpmethodoverride methodoverride xoriginalhttpmethod";
const OF_PATH: &str = "xoriginalurl xrewriteurl xoverrideurl";
/// With or without a sign in front, as in `_method` and `$httpMethod`.
const PARAMETERS: &str = "method httpmethod";
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE MERGE";

pub fn check<'a>(request: &HttpRequest, headers: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<(), String> {
    let refuse = |name: &str| Err(format!("{} overrides its method or path", excerpt(name, 40)));
    // Some load balancers report the request's own URL.
    let is_own = |url: &str| {
        let rest = url.split_once("://").filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
        rest.map_or(Some(url), |(_, rest)| rest.find('/').map(|at| &rest[at..])) == Some(&request.target)
    };
    for (name, value) in headers {
        if letters(name).is_some_and(|it| is_among(OF_METHOD, &it) || is_among(OF_PATH, &it) && !is_own(value)) {
            return refuse(name);
        }
    }
    // Some servers also part parameters at a semicolon.
    let hidden = request.query.iter().flat_map(|(name, value)| {
        let pairs = value.split(';').skip(1).filter_map(|pair| pair.split_once('='));
        let own = value.split(';').next().unwrap_or_default();
        pairs.chain([(name.rsplit(';').next().unwrap_or_default(), own)])
    });
    for (name, value) in hidden {
        let is_another = |value: &str| is_among(METHODS, value) && value != request.method;
        let overrides = match letters(name.split('[').next().unwrap_or_default()) {
            // A parameter called `method` usually means something else.
            Some(it) if is_among(PARAMETERS, &it) => {
                !name.starts_with(char::is_alphabetic) || is_another(&value.trim().to_ascii_uppercase())
            }
            other => other.is_some_and(|it| is_among(OF_METHOD, &it)),
        };
        if overrides {
            return refuse(name);
        }
    }
    match &request.body {
        Body::Seen(json) if json.get().contains(['_', '\\']) && has_member(json.get(), "_method") => refuse("_method"),
        _ => Ok(()),
    }
}

/// `None` for most names, which have neither of the two words.
fn letters(name: &str) -> Option<String> {
    let has = |word: &[u8]| name.as_bytes().windows(word.len()).any(|it| it.eq_ignore_ascii_case(word));
    (!name.is_ascii() || has(b"method") || has(b"url")).then(|| skeleton(name).collect())
}

fn has_member(json: &str, name: &str) -> bool {
    serde_json::from_str::<BTreeMap<String, IgnoredAny>>(json).is_ok_and(|members| members.contains_key(name))
}
