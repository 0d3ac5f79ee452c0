//! How pages write numbers, links and levels.

use std::fmt::Display;

use crate::policy::scope::Level;
use crate::service::reports::UpstreamState;

/// `12,345`
pub fn thousands(number: impl Display) -> String {
    let digits = number.to_string();
    let mut grouped = String::new();
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 key` or `1,200 keys`
pub fn counted(number: impl Display, noun: &str) -> String {
    let number = thousands(number);
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// A path with those of the parameters that have a value.
pub fn link<'a>(path: &str, params: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let params = params.into_iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(params).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

/// A client's id may be a URL, whose slashes a proxy would not leave alone in a path.
pub fn client_link(page: &str, id: &str) -> String {
    link(&format!("/admin/clients/{page}"), [("id", id)])
}

/// A badge's label and tone.
pub fn upstream_state(state: &UpstreamState) -> (&'static str, &'static str) {
    match state {
        UpstreamState::Up => (translatable!("Up"), "good"),
        UpstreamState::Down => (translatable!("Down"), "bad"),
        UpstreamState::Unconnected => (translatable!("Nobody has connected"), ""),
        UpstreamState::Unknown => (translatable!("No answer yet"), "warn"),
    }
}

pub fn access(level: &Option<Level>) -> &'static str {
    match level {
        None => translatable!("No access"),
        Some(Level::Read) => translatable!("Read only"),
        Some(Level::Create) => translatable!("Read and create"),
    }
}
