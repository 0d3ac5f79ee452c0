//! What a name says of the value under it.

use super::MAX_NAME;
use crate::policy::text::is_among;
use crate::upstream::secret_values::{STAGES, names_secret, names_setting, words};

/// Alone, `key` names an issue, an object or an entry more often than a secret.
const SECRET_KEYS: &str = "access account admin api app auth client consumer deploy encryption license licence master \
                           private root secret security service session shared signing ssh subscription";
const OTHER_SECRETS: &str = "cvc cvv mnemonic otp passcode passwords pin secrets sig signature totp";
/// They may follow the name of a secret, as in `SecretString`.
const SUFFIXES: &str = "again base confirm confirmation string value";
/// Their values may be long and random, and say what a call was about.
const IDENTIFIERS: &str = "commit destination digest etag file filename files from hash ids oid parent paths rev \
                           revision sha source to uuid";

pub(super) fn is_secrets_name(name: &str) -> bool {
    let mut words = words(&apart(name));
    while words.pop_if(|last| is_among(STAGES, last) || is_among(SUFFIXES, last)).is_some() {}
    let is_variable = !name.contains(|c: char| c.is_ascii_lowercase());
    match words.as_slice() {
        _ if name.len() > MAX_NAME => false,
        [.., kind, last] if last == "key" => is_variable || is_among(SECRET_KEYS, kind),
        [.., last] if last.ends_with("key") => is_among(SECRET_KEYS, last.trim_end_matches("key")),
        [.., kind, last] if kind == "card" && last == "number" => true,
        [.., last] => names_secret(last) || is_among(OTHER_SECRETS, last),
        [] => false,
    }
}

/// Of the words by which a browser's tool finds a field.
pub(super) fn describes_secret(description: &str) -> bool {
    let words = words(&apart(description));
    words.iter().any(|word| is_secrets_name(word)) || words.windows(2).any(|pair| is_secrets_name(&pair.join(" ")))
}

/// Whether the first of two items could be a name, and not a file or a command as in `["auth", "logout"]`.
pub(super) fn leads_pair(first: &str) -> bool {
    first != "auth" && !first.starts_with('.') && !first.contains('/')
}

pub(super) fn is_identifiers_name(name: &str) -> bool {
    let name = apart(name);
    names_setting(&name) || words(&name).last().is_some_and(|last| is_among(IDENTIFIERS, last))
}

/// Their values have spaces in them.
pub(super) fn names_several_words(name: &str) -> bool {
    words(&apart(name)).last().is_some_and(|last| is_among("authorization cookie mnemonic passphrase", last))
}

/// `apiKey` as `api Key`.
fn apart(name: &str) -> String {
    let (mut apart, mut follows_lower) = (String::new(), false);
    for c in name.chars().take(MAX_NAME) {
        apart.extend((follows_lower && c.is_ascii_uppercase()).then_some(' ').into_iter().chain([c]));
        follows_lower = c.is_ascii_lowercase();
    }
    apart
}
