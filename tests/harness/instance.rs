//! The service on one database: opening it, its settings and its upkeep.

use std::sync::Arc;

use valetkey::service::Service;
use valetkey::service::model::Config;
use valetkey::service::model::InPerson;

use super::{Clock, Options, Result, Settings, Time};

/// The service, called directly. It acts as the operator, unless it is a [`Person`](super::Person)'s.
#[derive(Clone)]
pub struct Instance {
    pub clock: Clock,
    pub(super) service: Arc<Service>,
    pub(super) actor: InPerson,
}

impl Instance {
    /// Opens the database as a command does, with no server.
    pub async fn open(options: Options) -> Self {
        let clock = options.clock.clone();
        let (service, actor) = Service::open(options).await.unwrap();
        Self { clock, service, actor }
    }

    pub async fn close(&self) {
        self.service.close().await;
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub(super) async fn config(&self) -> Arc<Config> {
        self.service.config().await.unwrap()
    }

    pub(super) async fn stored_issuer(&self) -> String {
        self.config().await.issuer.clone()
    }

    pub async fn settings(&self) -> Settings {
        self.config().await.settings.clone()
    }

    pub async fn set(&self, setting: &str, value: &str) {
        self.try_set(setting, Some(value)).await.unwrap();
    }

    pub async fn set_logo(&self, image: &[u8]) {
        self.service.instance.set_logo(&self.actor, Some(image)).await.unwrap();
    }

    /// `None` puts the default back.
    pub async fn try_set(&self, setting: &str, value: Option<&str>) -> Result<()> {
        self.service.instance.change_settings(&self.actor, &[(setting, value)]).await
    }

    pub async fn sweep(&self) {
        self.try_sweep().await.unwrap();
    }

    pub async fn try_sweep(&self) -> Result<()> {
        self.service.upkeep.sweep().await
    }

    /// Gives the warnings that are due, and passes every notice on to inboxes and deliveries.
    pub async fn route_notices(&self) {
        self.flush_usage().await;
        self.service.notify.warn().await.unwrap();
        self.service.notify.route().await.unwrap();
    }

    /// Begins to send what is due, and leaves time for an attempt on loopback.
    pub async fn send_notices(&self) {
        self.service.notify.start_sending().await.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }

    pub async fn flush_usage(&self) {
        self.try_flush_usage().await.unwrap();
    }

    pub async fn try_flush_usage(&self) -> Result<()> {
        self.service.calls.flush().await?;
        self.service.usage.flush().await
    }

    /// Changes when the key that signs forms and cookies does.
    pub fn mac_tag(&self) -> [u8; 32] {
        self.service.mac_key().tag("test", &[])
    }
}
