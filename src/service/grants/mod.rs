//! OAuth's grants: from a client's request, through a person's consent, to tokens.

mod authorization;
mod binding;
mod codes;
mod consent;
mod devices;
mod disclosures;
mod draft;
mod id_jag;
mod id_tokens;
mod logout;
mod openid;
mod pushed;
mod redemption;
mod refresh;
mod tokens;

use std::sync::Arc;

pub use self::authorization::{AuthorizationRequest, Refusal, Stage, WITH_RESOURCE};
pub use self::binding::require_proof_of;
pub use self::consent::{Offer, Offers};
pub use self::devices::{DEVICE_CODE_LIFETIME, POLL_INTERVAL};
pub use self::disclosures::Disclosure;
pub use self::id_tokens::USERINFO;
pub use self::logout::LogoutRequest;
pub use self::openid::{Prerequisite, SIGN_IN_ASKED};
pub use self::pushed::PUSHED_LIFETIME;
pub use self::redemption::Redemption;
pub use self::tokens::{Tokens, Wanted, is_doctors_probe};
use super::audit::Audit;
use super::cache::Cache;
use super::calls::Calls;
use super::change::Database;
use super::clients::Clients;
use super::credentials::Credentials;
use super::dpop::Proofs;
use super::limiter::Limiter;
use super::node::Node;
use super::providers::Providers;
use super::signing_keys::SigningKeys;
use super::usage::Usage;
use crate::clock::Clock;
use crate::crypto::keys::MacKey;

pub struct Grants {
    db: Database,
    clock: Clock,
    cache: Arc<Cache>,
    mac_key: Arc<MacKey>,
    proofs: Arc<Proofs>,
    call_limiter: Arc<Limiter>,
    stranger_limiter: Arc<Limiter>,
    audit: Arc<Audit>,
    usage: Arc<Usage>,
    calls: Arc<Calls>,
    signing_keys: Arc<SigningKeys>,
    providers: Arc<Providers>,
    credentials: Arc<Credentials>,
    clients: Arc<Clients>,
}

impl Grants {
    #[expect(clippy::too_many_arguments, reason = "one for each subject that it uses")]
    pub(super) fn new(
        node: &Node,
        audit: &Arc<Audit>,
        usage: &Arc<Usage>,
        calls: &Arc<Calls>,
        signing_keys: &Arc<SigningKeys>,
        providers: &Arc<Providers>,
        credentials: &Arc<Credentials>,
        clients: &Arc<Clients>,
    ) -> Arc<Self> {
        Arc::new(Self {
            db: node.db.clone(),
            clock: node.clock.clone(),
            cache: Arc::clone(&node.cache),
            mac_key: Arc::clone(&node.mac_key),
            proofs: Arc::clone(&node.proofs),
            call_limiter: Arc::clone(&node.call_limiter),
            stranger_limiter: Arc::clone(&node.stranger_limiter),
            audit: Arc::clone(audit),
            usage: Arc::clone(usage),
            calls: Arc::clone(calls),
            signing_keys: Arc::clone(signing_keys),
            providers: Arc::clone(providers),
            credentials: Arc::clone(credentials),
            clients: Arc::clone(clients),
        })
    }
}
