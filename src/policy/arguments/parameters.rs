//! Finds an argument of an HTTP request: in its path, its query or its body.

use serde_json::value::{RawValue, to_raw_value};

use super::Outcome;
use super::members::{Object, Search};
use crate::policy::request::{Body, HttpRequest};
use crate::policy::spelling::skeleton;

pub struct Parameters<'a> {
    request: &'a HttpRequest,
    path: &'a [(String, String)],
    /// The query parameters that the route is known to have.
    declared: &'a [String],
    body: Option<Object<'a>>,
}

impl<'a> Parameters<'a> {
    pub fn new(request: &'a HttpRequest, path: &'a [(String, String)], declared: &'a [String]) -> Self {
        let body = if let Body::Seen(json) = &request.body { Some(Object::read(json)) } else { None };
        Self { request, path, declared, body }
    }

    /// Whether the server may take the argument from a body that was not sent along.
    pub(super) fn is_unseen(&self, name: &str) -> bool {
        match self.request.body {
            Body::UnseenForm if self.request.takes_body() => self.path.iter().all(|(key, _)| key != name),
            Body::Unseen => !self.is_in_url(name),
            _ => false,
        }
    }

    /// Otherwise a value in the query could stand in for the one in the body.
    fn is_in_url(&self, name: &str) -> bool {
        !self.request.takes_body() || self.path.iter().map(|(key, _)| key).chain(self.declared).any(|key| key == name)
    }

    /// A server may take any of the values that have the name, wherever they stand.
    pub(super) fn search(&self, name: &str, search: &Search<'_>) -> Outcome {
        let query = &self.request.query;
        // The route's own `page.size` is no part of its `page`, but its `ids[]` is its `ids`.
        let is_member = |whole: &str, start: &str| {
            let rest = whole.strip_prefix(start).and_then(|rest| rest.strip_prefix(['.', '[']));
            rest.is_some_and(|rest| rest.starts_with(char::is_alphabetic))
        };
        let is_another =
            |key: &str| self.declared.iter().any(|it| it == key) && (is_member(key, name) || is_member(name, key));
        let is_respelt = |key: &str| is_respelt(key, name) && !is_another(key);
        // Some servers also part parameters at a semicolon.
        let hides_it = |(key, value): &(String, String)| {
            let pair = format!("{key}={value}");
            let mut keys = pair.split(';').map(|piece| piece.split('=').next().unwrap_or_default());
            pair.contains(';') && keys.any(|key| key == name || is_respelt(key))
        };
        if self.is_unseen(name)
            || query.iter().any(|(key, _)| is_respelt(key))
            || self.request.target.contains(';') && query.iter().any(hides_it)
        {
            return Outcome::Unclear;
        }
        let values = self.path.iter().chain(query).filter(|(key, _)| key == name);
        let mut outcomes: Vec<Outcome> = values.map(|(_, text)| judge(text, search.test)).collect();
        let best = if outcomes.len() > 1 { search.best_for_list } else { Outcome::Holds };
        let in_body = || self.body.as_ref().map_or(search.if_missing, |body| body.search(name, search));
        if self.is_in_url(name) {
            outcomes.extend(outcomes.is_empty().then_some(search.if_missing));
            outcomes.extend(self.body.as_ref().filter(|body| body.mentions(name)).map(|_| in_body()));
        } else {
            outcomes.push(in_body());
        }
        Outcome::of_each(outcomes.into_iter()).unwrap_or(search.if_missing).min(best)
    }
}

/// `Limit`, `limit[]` and `limit[0]` are `limit` to some servers, and `filter` may hold `filter.owner`.
fn is_respelt(key: &str, name: &str) -> bool {
    let begins = |whole: &str, start: &str| {
        let ends = whole.match_indices(['[', '.']).map(|(at, _)| at).filter(|at| *at > 0).take(8);
        ends.chain([whole.len()]).any(|end| skeleton(&whole[..end]).eq(skeleton(start)))
    };
    key != name && (begins(key, name) || begins(name, key))
}

/// A value in a URL has no type. It is a text, and also the number or boolean that it plainly spells.
fn judge(text: &str, test: &dyn Fn(&RawValue) -> Outcome) -> Outcome {
    let as_text = |text: &str| to_raw_value(text).map_or(Outcome::Unclear, |json| test(&json));
    let is_plain = matches!(text, "true" | "false") || text.bytes().all(|byte| b"-.0123456789".contains(&byte));
    let plain = serde_json::from_str::<&RawValue>(text).ok().filter(|_| is_plain).map(test);
    match (as_text(text), plain) {
        (Outcome::Holds, _) | (_, Some(Outcome::Holds)) => Outcome::Holds,
        _ if coerced(text).any(|read| read != text && as_text(&read) == Outcome::Holds) => Outcome::Unclear,
        (outcome, plain) => plain.map_or(outcome, |plain| plain.min(outcome)),
    }
}

/// What servers make of a text when they expect a whole number or a boolean: `07`, `7.0` and `7x` are 7.
fn coerced(text: &str) -> impl Iterator<Item = String> {
    let text = text.trim().to_ascii_lowercase();
    let end = text.char_indices().find(|(at, c)| !c.is_ascii_digit() && (*at > 0 || !"+-".contains(*c)));
    let leading = text[..end.map_or(text.len(), |(at, _)| at)].parse::<i128>().ok();
    let hexadecimal = text.strip_prefix("0x").and_then(|digits| i128::from_str_radix(digits, 16).ok());
    let float = text.replace('_', "").parse::<f64>().ok();
    let boolean = match text.as_str() {
        "1" | "t" | "y" | "yes" | "on" => Some(true),
        "0" | "f" | "n" | "no" | "off" => Some(false),
        _ => None,
    };
    let numbers = leading.into_iter().chain(hexadecimal).map(|number| number.to_string());
    numbers.chain(float.map(|number| number.to_string())).chain(boolean.map(|truth| truth.to_string()))
}
