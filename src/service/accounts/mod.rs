//! How people get in: sessions, one-time links, authenticator apps and passkeys, and changes to one's own account.

mod links;
mod mail;
mod own;
mod passkeys;
mod second_step;
mod sessions;
mod totp;

use std::sync::Arc;

pub use self::links::PASSWORD_LINK_LIFETIME;
pub(super) use self::links::{link_fingerprint, spent};
pub use self::passkeys::{Answer, CHALLENGE_LIFETIME, MAX_PASSKEYS, Passkey, Prompt, RelyingParty, lifts_passkey_rule};
pub(super) use self::passkeys::{begin_passkey_rule, passkey_above, refuse_shedding_passkeys, require_admins_passkey};
pub use self::second_step::Factors;
pub use self::sessions::{
    Browser, FRESH_FOR, SECOND_STEP_LIFETIME, SESSION_LIFETIME, Session, SessionRow, SignIn, SignedIn,
};
pub(super) use self::sessions::{FirstStep, refuse_held};
pub use self::totp::Enrolment;
use super::cache::Cache;
use super::change::Database;
use super::limiter::Limiter;
use super::node::Node;
use super::users::Users;
use crate::clock::Clock;
use crate::crypto::keys::{MacKey, MasterKey};

pub struct Accounts {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    master_key: Arc<MasterKey>,
    mac_key: Arc<MacKey>,
    call_limiter: Arc<Limiter>,
    stranger_limiter: Arc<Limiter>,
    users: Arc<Users>,
}

impl Accounts {
    pub(super) fn new(node: &Node, users: &Arc<Users>) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            master_key: Arc::clone(&node.master_key),
            mac_key: Arc::clone(&node.mac_key),
            call_limiter: Arc::clone(&node.call_limiter),
            stranger_limiter: Arc::clone(&node.stranger_limiter),
            users: Arc::clone(users),
        })
    }
}
