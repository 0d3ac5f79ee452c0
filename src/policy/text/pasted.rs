//! Finding a secret in whatever text a person or a program has put round it.

use std::collections::BTreeSet;

use serde_json::Value;

const PREFIX: &str = "vk_";
const REFRESH_TOKEN: &str = "rt_";
/// How a JSON object begins in base64.
const JWT_PART: &str = "eyJ";
/// The letters and the underscore that say which kind a secret is, as in `link_`.
const LONGEST_KIND: usize = 8;
/// Of its random part, for a secret that has been cut off to count as one.
const LEAST_DIGITS: usize = 16;

/// The first of our secrets, or else the first JWT, anywhere in the text, even if its end is missing.
///
/// A prefix alone is not enough: `list_vk_group_members` and `getKeyJwksForIssuer` are names of actions.
pub fn secret_in(text: &str) -> Option<&str> {
    // Every call's action is asked about, and is usually shorter than any of ours.
    let ours = (text.len() > PREFIX.len() + LEAST_DIGITS).then(|| ours_in(text).next());
    ours.flatten().or_else(|| text.contains('.').then(|| jwts_in(text).next())?)
}

/// Each of our secrets and then each JWT, once. One that is only the beginning of another is left out.
pub fn secrets_in(text: &str) -> Vec<&str> {
    let mut secrets: Vec<&str> = Vec::new();
    for found in ours_in(text).chain(jwts_in(text)) {
        match secrets.iter_mut().find(|known| known.starts_with(found) || found.starts_with(**known)) {
            Some(known) if found.len() > known.len() => *known = found,
            Some(_) => {}
            None => secrets.push(found),
        }
    }
    secrets
}

/// The last four characters of each key that is written as pages do, `vk_key_…5f45`, or with dots or stars.
pub fn shortened_keys_in(text: &str) -> Vec<String> {
    let hint = |rest: &str| {
        let gap = rest.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        let end = gap.strip_prefix(['…', '*']).or_else(|| gap.strip_prefix(".."))?.trim_start_matches(['…', '.', '*']);
        end.split(|c: char| !c.is_ascii_alphanumeric()).next().filter(|hint| hint.len() == 4).map(str::to_owned)
    };
    let hints: BTreeSet<_> = text.to_ascii_lowercase().split("vk_key_").skip(1).filter_map(hint).collect();
    hints.into_iter().collect()
}

fn ours_in(text: &str) -> impl Iterator<Item = &str> {
    let (lower, mut from) = (text.to_ascii_lowercase(), 0);
    std::iter::from_fn(move || {
        let (start, end) = lower.get(from..)?.match_indices(PREFIX).find_map(|(offset, _)| {
            let body = from + offset + PREFIX.len();
            Some((from + offset, body + secret_length(lower.get(body..)?)?))
        })?;
        from = end;
        text.get(start..end)
    })
}

fn jwts_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c| !is_base64(c) && c != '.').filter_map(jwt_in)
}

pub fn with_secrets_hidden(text: &str) -> String {
    let mut text = text.to_owned();
    while let Some(secret) = secret_in(&text) {
        text = text.replace(secret, "[secret]");
    }
    text
}

/// Replaces every secret in the strings of a value that is about to be stored.
pub fn hide_secrets(value: &mut Value) {
    match value {
        Value::String(text) => *text = with_secrets_hidden(text),
        Value::Array(items) => items.iter_mut().for_each(hide_secrets),
        Value::Object(members) => members.values_mut().for_each(hide_secrets),
        _ => {}
    }
}

/// The length of the kind and the random part with which `rest` begins, if it does.
fn secret_length(rest: &str) -> Option<usize> {
    let (kind, body) = rest.split_at_checked(rest.bytes().take(LONGEST_KIND).position(|byte| byte == b'_')? + 1)?;
    let (belongs, least, whole): (fn(char) -> bool, _, _) =
        if kind == REFRESH_TOKEN { (is_base64, 64, 96) } else { (|c| c.is_ascii_hexdigit(), LEAST_DIGITS, 72) };
    let length = body.chars().take(whole).take_while(|c| belongs(*c)).count();
    (length >= least).then_some(kind.len() + length)
}

/// A header and claims, which are both JSON objects, and the signature if it is there.
fn jwt_in(word: &str) -> Option<&str> {
    word.match_indices(".eyJ").find_map(|(dot, _)| {
        let (before, after) = word.split_at(dot);
        let last_part = before.rsplit('.').next()?;
        let header = last_part.len() - last_part.find(JWT_PART)?;
        let rest: usize = after.split('.').skip(1).take(2).map(|part| 1 + part.len()).sum();
        word.get(dot - header..dot + rest)
    })
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::keys::MacKey;
    use crate::crypto::refresh_token::RefreshToken;
    use crate::crypto::secret::{Secret, SecretKind};

    #[test]
    fn a_secret_is_found_whatever_is_glued_to_it() {
        let kinds = [SecretKind::Key, SecretKind::Client, SecretKind::Resource, SecretKind::Link];
        let mut secrets = Vec::from(kinds.map(|kind| Secret::generate(kind).unwrap()));
        secrets.push(RefreshToken::first().unwrap().encode(3, &MacKey::new(b"key")));
        secrets.push(Secret::from("eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJ1c3JfMSJ9.c2ln-bmF_0dXJl".to_owned()));
        for secret in secrets.iter().map(Secret::expose) {
            for before in ["", "Bearer ", "Bearer%20", "x", "KEY_", "a.b-", "vk_", "vk_key_", "é"] {
                let glued = if secret.starts_with(PREFIX) { "0abc" } else { ".json" };
                for after in ["", ".", "\";\r\n", glued] {
                    assert_eq!(secret_in(&format!("{before}{secret}{after}")), Some(secret), "{before} {after}");
                }
            }
        }
        let key = secrets[0].expose();
        assert_eq!(secret_in(&key[..40]), Some(&key[..40]));
        assert!(secret_in(&key.to_uppercase()).is_some());
    }

    #[test]
    fn every_secret_in_a_text_is_found_once() {
        let [one, other] = [SecretKind::Key, SecretKind::Client].map(|kind| Secret::generate(kind).unwrap());
        let (one, other, jwt) = (one.expose(), other.expose(), "eyJhIjoxfQ.eyJiIjoyfQ.c2ln");
        let text = format!("{jwt} {}... old={one}{other} again={one} {}", &one[..30], &other[..40]);
        assert_eq!(secrets_in(&text), [one, other, jwt]);
        let shortened = format!("vk_key_…5F45, vk_key_ab...0001 (vk_key_****0002) vk_key_... vk_key_…12345 {one}.json");
        assert_eq!(shortened_keys_in(&shortened), ["0001", "0002", "5f45"]);
    }

    #[test]
    fn every_secret_in_a_value_is_hidden() {
        let [one, other] = [SecretKind::Key, SecretKind::Client].map(|kind| Secret::generate(kind).unwrap());
        let mut value = serde_json::json!({ "uris": [format!("/{}?k={}", one.expose(), other.expose())], "rate": 1 });
        hide_secrets(&mut value);
        assert_eq!(value, serde_json::json!({ "uris": ["/[secret]?k=[secret]"], "rate": 1 }));
    }

    #[test]
    fn names_that_only_begin_like_a_secret_are_none() {
        for name in [
            "vk_get_user_subscriptions_extended",
            "list_vk_group_members_and_their_posts",
            "vk_key_added_to_the_community_settings",
            "vk_rt_create_acceleration_structure_pipeline",
            "getKeyJwksForIssuerAndAudience.v2.list",
            "surveyJourneyResponses.surveyJoin",
            "vk_",
            "vk_€€€_",
        ] {
            assert_eq!(secret_in(name), None, "{name}");
        }
    }
}
