//! What can be done, a folder for each subject. Entry points translate; the rules and the transactions are here.
//!
//! A subject owns its state, and is handed the subjects below it that it needs. They share this parent so that what
//! only they may make, such as an `InPerson` or a `Change`, is out of an entry point's reach.

pub mod accounts;
pub mod audit;
pub mod authorize;
pub mod cache;
pub mod caller;
pub mod calls;
mod change;
pub mod clients;
pub mod configuration;
pub mod connections;
pub mod credentials;
pub mod dpop;
pub mod forms;
pub mod grants;
mod grouped;
pub mod groups;
pub mod handles;
mod handovers;
pub mod instance;
mod key_sets;
mod limiter;
pub mod management;
mod master_key;
pub mod model;
mod node;
pub mod notify;
mod outbox;
pub mod providers;
pub mod provisioning;
pub mod reports;
pub mod resources;
pub mod signing_keys;
pub mod spending;
pub mod storage;
pub mod upkeep;
pub mod upstreams;
pub mod usage;
pub mod users;

use std::sync::Arc;

use self::accounts::Accounts;
use self::audit::Audit;
use self::authorize::{Authorizer, Feed};
use self::cache::View;
use self::calls::Calls;
use self::clients::Clients;
use self::configuration::Configuration;
use self::connections::Connections;
use self::credentials::Credentials;
use self::forms::Forms;
use self::grants::Grants;
use self::groups::Groups;
use self::handles::Handles;
use self::instance::Instance;
use self::management::Management;
use self::model::{Config, InPerson};
use self::node::Node;
pub use self::node::Options;
use self::notify::Notify;
use self::providers::Providers;
use self::provisioning::Provisioning;
use self::reports::Reports;
use self::resources::Resources;
use self::signing_keys::SigningKeys;
use self::spending::Spending;
use self::upkeep::Upkeep;
use self::upstreams::Upstreams;
use self::usage::Usage;
use self::users::Users;
use crate::crypto::keys::MacKey;
use crate::error::Result;
use crate::policy::time::Time;
use crate::store::db::Sharing;
pub(crate) use crate::store::db::suspension::suspendable;

pub struct Service {
    node: Node,
    pub audit: Arc<Audit>,
    pub usage: Arc<Usage>,
    pub calls: Arc<Calls>,
    pub signing_keys: Arc<SigningKeys>,
    pub users: Arc<Users>,
    pub groups: Arc<Groups>,
    pub accounts: Arc<Accounts>,
    pub forms: Arc<Forms>,
    pub providers: Arc<Providers>,
    pub provisioning: Arc<Provisioning>,
    pub notify: Arc<Notify>,
    pub resources: Arc<Resources>,
    pub connections: Arc<Connections>,
    pub upstreams: Arc<Upstreams>,
    pub handles: Arc<Handles>,
    pub credentials: Arc<Credentials>,
    pub clients: Arc<Clients>,
    pub grants: Arc<Grants>,
    pub spending: Arc<Spending>,
    pub authorizer: Arc<Authorizer>,
    pub feed: Arc<Feed>,
    pub reports: Arc<Reports>,
    pub instance: Arc<Instance>,
    pub configuration: Arc<Configuration>,
    pub upkeep: Arc<Upkeep>,
    pub management: Arc<Management>,
}

impl Service {
    /// Whoever can open the database is the operator.
    pub async fn open(options: Options) -> anyhow::Result<(Arc<Self>, InPerson)> {
        let node = storage::open(&options, Sharing::WithOthers).await?;
        let usage = Usage::new(&node);
        let audit = Audit::new(&node);
        let calls = Calls::new(&node, &usage)?;
        let signing_keys = SigningKeys::new(&node);
        let users = Users::new(&node);
        let groups = Groups::new(&node);
        let accounts = Accounts::new(&node, &users);
        let forms = Forms::new(&node);
        let providers = Providers::new(&node, &users, &accounts);
        let provisioning = Provisioning::new(&node);
        let notify = Notify::new(&node);
        let resources = Resources::new(&node, &signing_keys, &users);
        let connections = Connections::new(&node, &resources);
        let upstreams = Upstreams::new(&node, &resources, &connections);
        let handles = Handles::new(&node);
        let credentials = Credentials::new(&node, &users, &resources);
        let clients = Clients::new(&node, &credentials);
        let grants = Grants::new(&node, &audit, &usage, &calls, &signing_keys, &providers, &credentials, &clients);
        let spending = Spending::new(&node, &users, &credentials);
        let authorizer = Authorizer::new(&node, &audit, &usage, &calls, &credentials, &spending);
        let feed = Feed::new(&node, &usage, &calls);
        let reports = Reports::new(&node, &audit, &usage, &calls, &users, &resources, &credentials);
        let instance = Instance::new(&node, &signing_keys);
        let configuration = Configuration::new(&node, &signing_keys, &providers, &resources, &notify);
        let upkeep = Upkeep::new(&node, &usage, &calls, &signing_keys, &spending, &providers, &notify);
        let management =
            Management::new(&node, &audit, &calls, &users, &resources, &credentials, &spending, &authorizer, &reports);
        let service = Self {
            node,
            audit,
            usage,
            calls,
            signing_keys,
            users,
            groups,
            accounts,
            forms,
            providers,
            provisioning,
            notify,
            resources,
            connections,
            upstreams,
            handles,
            credentials,
            clients,
            grants,
            spending,
            authorizer,
            feed,
            reports,
            instance,
            configuration,
            upkeep,
            management,
        };
        Ok((Arc::new(service), InPerson::operator()))
    }

    pub async fn view(&self) -> Result<View<'_>> {
        self.node.cache.view().await
    }

    pub async fn config(&self) -> Result<Arc<Config>> {
        self.node.cache.config().await
    }

    /// Also has what another process has committed and is still waiting out the lease for.
    pub async fn newest_config(&self) -> Result<Arc<Config>> {
        self.node.cache.newest_config().await
    }

    pub fn now(&self) -> Time {
        self.node.clock.now()
    }

    /// For signing what an entry point hands out and expects back, such as a form's token.
    pub fn mac_key(&self) -> &MacKey {
        &self.node.mac_key
    }

    /// Ends its processes, writes what is still counted in memory, and closes the database.
    pub async fn close(&self) {
        self.upstreams.close().await;
        if !self.node.db.is_closed() {
            self.upkeep.flush_at_last().await;
            self.close_database().await;
        }
    }

    pub(crate) async fn close_database(&self) {
        self.node.db.close().await;
    }
}
