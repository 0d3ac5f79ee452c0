//! One user's access, credentials, connections and latest calls.

use std::sync::Arc;

use serde::Serialize;

use super::Reports;
use crate::error::Result;
use crate::message::Message;
use crate::policy::text::quoted;
use crate::policy::time::Time;
use crate::service::calls::CallRecord;
use crate::service::credentials::Assessed;
use crate::service::model::{
    Actor, CallFilter, CredentialFilter, CredentialState, GroupAccess, Resource, Status, User,
};
use crate::store::{connections, groups, users};

pub const CREDENTIALS_SHOWN: i64 = 20;
const CREDENTIALS_READ: i64 = 200;
const CALLS_SHOWN: i64 = 10;

pub struct Profile {
    pub access: Vec<AccessAt>,
    /// A few of the newest that have not ended, those that work now first.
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
    /// Present if the level create holds in only these of the toolsets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creates_in: Option<Vec<String>>,
    pub is_exception: bool,
    /// What each of the user's groups gives there. An exception comes before them, and they before the default.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<GroupAccess>,
}

#[derive(Serialize)]
pub struct ConnectionAt {
    pub resource: String,
    pub connected_at: Time,
    pub has_ended: bool,
}

impl AccessAt {
    pub fn limits(&self) -> Message {
        let toolsets = self.toolsets.iter().map(|names| t!("toolsets {names}", names = names.join(", ")));
        let creates = self.creates_in.iter().map(|names| t!("create only in {names}", names = names.join(", ")));
        let only = self.only.iter().map(|condition| t!("only where {condition}", condition));
        Message::join(toolsets.chain(creates).chain(only), "; ")
    }

    /// Where it comes from.
    pub fn source(&self) -> String {
        let groups: Vec<_> =
            self.groups.iter().map(|it| format!("{} ({})", quoted(&it.group), it.access.word())).collect();
        let groups = format!("group{} {}", if groups.len() == 1 { "" } else { "s" }, groups.join(", "));
        match (self.is_exception, self.groups.is_empty()) {
            (true, true) => "exception".into(),
            (true, false) => format!("exception, in place of the {groups}"),
            (false, false) => groups,
            (false, true) => "default".into(),
        }
    }
}

impl Reports {
    pub async fn profile(&self, actor: &Actor, user: &User) -> Result<Profile> {
        actor.require_admin()?;
        self.write_pending_calls().await;
        let (config, mut conn) = (self.cache.config().await?, self.db.reader());
        let connections = connections::of_user(&mut conn, &user.id).await?.into_iter().filter_map(|it| {
            let resource = config.resources.by_id(&it.resource_id)?.name.clone();
            Some(ConnectionAt { resource, connected_at: it.created_at, has_ended: it.has_ended })
        });
        let (username, user_id) = (Some(user.name.clone()), Some(user.id.clone()));
        Ok(Profile {
            access: self.access_of(actor, user).await?,
            credentials: self.live_credentials(actor, user).await?,
            connections: connections.collect(),
            calls: self
                .calls(actor, &CallFilter { username, user_id, ..CallFilter::default() }, None, CALLS_SHOWN)
                .await?,
        })
    }

    /// At every resource. A member sees their own, where they have any.
    pub async fn access_of(&self, actor: &Actor, user: &User) -> Result<Vec<AccessAt>> {
        if !actor.is(&user.id) {
            actor.require_admin()?;
        }
        let (view, mut conn) = (self.cache.view().await?, self.db.reader());
        let Some(owner) = view.owner(&user.id).await? else {
            return Ok(Vec::new());
        };
        let exceptions = users::access_exceptions(&mut conn, &user.id).await?;
        let mut groups = groups::access_through(&mut conn, &user.id).await?;
        let at = |resource: &Arc<Resource>| {
            let access = Some(owner.access(resource)).filter(|access| access.level.is_some() || actor.is_admin())?;
            Some(AccessAt {
                resource: resource.name.clone(),
                level: access.word(),
                toolsets: access.toolsets.names(),
                only: Some(&access.only).filter(|only| !only.is_empty()).map(ToString::to_string),
                creates_in: access.creates_in.and_then(|toolsets| toolsets.names()),
                is_exception: exceptions.iter().any(|(id, _)| *id == resource.id),
                groups: groups.extract_if(.., |given| given.resource_id == resource.id).collect(),
            })
        };
        Ok(view.resources.all().filter_map(at).collect())
    }

    async fn live_credentials(&self, actor: &Actor, user: &User) -> Result<Vec<Assessed>> {
        let (user_id, state) = (Some(user.id.clone()), Some(CredentialState::Active));
        let filter = CredentialFilter { user_id, state, ..CredentialFilter::default() };
        let mut listed = self.credentials.list(actor, filter, None, CREDENTIALS_READ).await?;
        listed.sort_by_key(|it| it.status_if_live != Status::Active);
        listed.truncate(CREDENTIALS_SHOWN as usize);
        self.credentials.assess_all(listed).await
    }
}
