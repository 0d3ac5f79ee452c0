//! One user's access, credentials, connections and latest calls.

use serde::Serialize;

use super::Reports;
use crate::error::Result;
use crate::policy::scope::Level;
use crate::policy::time::Time;
use crate::service::calls::CallRecord;
use crate::service::credentials::Assessed;
use crate::service::model::{Actor, CallFilter, CredentialFilter, Resource, Status, User};
use crate::store::{connections, users};

pub const CREDENTIALS_SHOWN: i64 = 20;
const CALLS_SHOWN: i64 = 10;

pub struct Profile {
    pub access: Vec<AccessAt>,
    /// The first few that have not ended, those that work now first.
    pub credentials: Vec<Assessed>,
    pub connections: Vec<ConnectionAt>,
    pub calls: Vec<CallRecord>,
}

#[derive(Serialize)]
pub struct AccessAt {
    pub resource: String,
    /// none, read or create.
    pub level: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toolsets: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub only: Option<String>,
    /// Otherwise it is the resource's default.
    pub is_exception: bool,
}

#[derive(Serialize)]
pub struct ConnectionAt {
    pub resource: String,
    pub connected_at: Time,
    pub has_ended: bool,
}

impl AccessAt {
    pub fn limits(&self) -> String {
        let toolsets = self.toolsets.iter().map(|names| format!("toolsets {}", names.join(", ")));
        toolsets.chain(self.only.iter().map(|only| format!("only where {only}"))).collect::<Vec<_>>().join("; ")
    }
}

impl Reports {
    pub async fn profile(&self, actor: &Actor, user: &User) -> Result<Profile> {
        actor.require_admin()?;
        self.write_pending_calls().await;
        let (config, mut conn) = (self.cache.config().await?, self.db.reader());
        let exceptions = users::access_exceptions(&mut conn, &user.id).await?;
        let access = |resource: &Resource| {
            let exception = exceptions.iter().find(|(id, _)| *id == resource.id).map(|(_, access)| access);
            AccessAt {
                resource: resource.name.clone(),
                level: exception.map_or(resource.default_access, |access| access.level).map_or("none", Level::as_str),
                toolsets: exception.and_then(|access| access.toolsets.names()),
                only: exception.filter(|access| !access.only.is_empty()).map(|access| access.only.to_string()),
                is_exception: exception.is_some(),
            }
        };
        let connections = connections::of_user(&mut conn, &user.id).await?.into_iter().filter_map(|it| {
            let resource = config.resources.by_id(&it.resource_id)?.name.clone();
            Some(ConnectionAt { resource, connected_at: it.created_at, has_ended: it.has_ended })
        });
        let (username, user_id) = (Some(user.name.clone()), Some(user.id.clone()));
        Ok(Profile {
            access: config.resources.all().map(|resource| access(resource)).collect(),
            credentials: self.live_credentials(actor, user).await?,
            connections: connections.collect(),
            calls: self
                .calls(actor, &CallFilter { username, user_id, ..CallFilter::default() }, None, CALLS_SHOWN)
                .await?,
        })
    }

    async fn live_credentials(&self, actor: &Actor, user: &User) -> Result<Vec<Assessed>> {
        use Status::{Active, Held, IssuerChanged, NoAccess, OwnerDisabled, ResourcePaused};
        let mut listed = Vec::new();
        for status in [Active, OwnerDisabled, ResourcePaused, NoAccess, Held, IssuerChanged] {
            let (user_id, status) = (Some(user.id.clone()), Some(status));
            let filter = CredentialFilter { user_id, status, ..CredentialFilter::default() };
            listed.extend(self.credentials.list(actor, filter, None, CREDENTIALS_SHOWN - listed.len() as i64).await?);
        }
        self.credentials.assess_all(listed).await
    }
}
