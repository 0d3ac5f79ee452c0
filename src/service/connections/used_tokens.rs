//! Tells whoever masks an upstream's answers of each token that comes into use meanwhile.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

/// A server that refuses every token must not make the list grow for ever.
const MAX_TOKENS: usize = 8;

/// By the id of their connection, newest first.
#[derive(Default)]
pub struct UsedTokens(Mutex<HashMap<String, watch::Sender<Vec<String>>>>);

impl UsedTokens {
    pub fn subscribe(&self, connection_id: &str) -> watch::Receiver<Vec<String>> {
        let mut lists = self.0.lock();
        if lists.len() == lists.capacity() {
            lists.retain(|_, list| !list.is_closed());
        }
        lists.entry(connection_id.to_owned()).or_default().subscribe()
    }

    pub fn note(&self, connection_id: &str, token: &str) {
        let add = |tokens: &mut Vec<String>| {
            let is_new = !tokens.iter().any(|known| known == token);
            if is_new {
                tokens.insert(0, token.to_owned());
                tokens.truncate(MAX_TOKENS);
            }
            is_new
        };
        if let Some(list) = self.0.lock().get(connection_id) {
            list.send_if_modified(add);
        }
    }
}
