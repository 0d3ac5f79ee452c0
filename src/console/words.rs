//! How pages write links and levels.

use crate::policy::scope::Level;
use crate::service::reports::UpstreamState;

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
