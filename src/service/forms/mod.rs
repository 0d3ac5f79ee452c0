//! What keeps a page's form from being carried out twice, and what was typed until it is sent again.

mod interrupted;
mod submissions;
mod tickets;

use std::sync::Arc;

pub use self::interrupted::Sender;
pub use self::submissions::{REFUSAL_WINDOW, REPEAT_WINDOW, Submission};
use super::accounts::Session;
use super::change::Database;
use super::limiter::Limiter;
use super::node::Node;
use crate::clock::Clock;
use crate::crypto::keys::{MacKey, MasterKey};
use crate::error::Result;

pub struct Forms {
    db: Database,
    clock: Clock,
    master_key: Arc<MasterKey>,
    mac_key: Arc<MacKey>,
    call_limiter: Arc<Limiter>,
    stranger_limiter: Arc<Limiter>,
}

impl Forms {
    pub(super) fn new(node: &Node) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            master_key: Arc::clone(&node.master_key),
            mac_key: Arc::clone(&node.mac_key),
            call_limiter: Arc::clone(&node.call_limiter),
            stranger_limiter: Arc::clone(&node.stranger_limiter),
        })
    }

    /// A secret that was typed into a form, in a shape that the form can carry until it is sent again.
    pub fn seal_typed(&self, session: &Session, field: &str, secret: &str) -> Result<String> {
        Ok(hex::encode(self.master_key.seal(&typed_place(session, field), secret.as_bytes())?))
    }

    pub fn open_typed(&self, session: &Session, field: &str, sealed: &str) -> Option<String> {
        String::from_utf8(self.master_key.open(&typed_place(session, field), &hex::decode(sealed).ok()?).ok()?).ok()
    }
}

/// By user, so that it survives an expired session as the rest of its form does.
fn typed_place(session: &Session, field: &str) -> String {
    format!("typed {} {field}", session.user.id)
}
