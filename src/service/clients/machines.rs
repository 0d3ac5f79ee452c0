//! The service account and the machine grant of a client that acts without a person.

use super::Clients;
use crate::crypto::new_id;
use crate::error::Result;
use crate::message::Message;
use crate::service::change::Change;
use crate::service::model::{
    Actor, Client, Credential, CredentialFilter, CredentialKind, Event, Listed, Role, Status, Terms, User,
};
use crate::service::users::{NewUser, insert_user, user_event};
use crate::store::{Conn, audit, clients, credentials, users};

impl Clients {
    /// `None` unless it is a machine client whose service account and resource still exist.
    pub async fn machine_grant(&self, actor: &Actor, client: &Client) -> Result<Option<Listed>> {
        let ids = Some(Vec::from_iter(client.machine_grant_id.clone()));
        Ok(self.credentials.list(actor, CredentialFilter { ids, ..CredentialFilter::default() }, None, 1).await?.pop())
    }

    /// Why a machine client gets no tokens now, and what would mend that.
    pub async fn machine_warning(&self, actor: &Actor, client: &Client) -> Result<Option<Message>> {
        let Some(grant) = self.machine_grant(actor, client).await? else {
            let deleted = t!(
                "It gets no tokens, because its service account or its resource was deleted. Delete the client, and add it again."
            );
            return Ok(client.machine_grant_id.as_ref().map(|_| deleted));
        };
        let (account, resource) = (&grant.user_name, &grant.resource_name);
        Ok(match grant.status(self.clock.now()) {
            Status::Revoked => {
                Some(t!("It gets no tokens, because its grant was revoked. A new secret or key set brings it back."))
            }
            Status::NoAccess => Some(t!(
                "It gets no tokens until its service account {account} is given access to {resource}.",
                account,
                resource
            )),
            Status::Active => self.credentials.assess(grant.clone()).await?.narrowed.map(|left| {
                let (scope, toolsets) = (left.scope, left.toolsets);
                t!(
                    "It gets only the scope {scope} (toolsets: {toolsets}) until its service account {account} is \
                     given more access to {resource}.",
                    scope,
                    toolsets,
                    account,
                    resource
                )
            }),
            other => other.explanation().map(Message::new),
        })
    }
}

/// Returns the grant's id.
pub(super) async fn add_machine_grant(
    change: &mut Change,
    actor: &Actor,
    client: &Client,
    account: &str,
    terms: Terms,
) -> Result<String> {
    let mut name = account.to_owned();
    if users::by_login(&mut change.tx, &name).await?.is_some() {
        name = format!("{name}-{}", hex::encode(crate::crypto::random::<3>()?));
    }
    let account =
        insert_user(change, &NewUser { name: &name, email: None, role: Role::Service, password: None }, None).await?;
    change.record(actor, user_event("user.added", &account).with("role", account.role))?;
    let id = new_id("grt", change.now)?;
    let grant = Credential::new(id, CredentialKind::Grant, &client.name, &account.id, terms, change.now);
    insert_grant(change, actor, Credential { client_id: Some(client.id.clone()), ..grant }).await
}

/// Replaces a revoked machine grant with one that has its terms and counts its spending. The revoked one stays so,
/// with its tokens. If this returns true, whatever the client proved itself with before must end at once.
pub(super) async fn renew_revoked_grant(change: &mut Change, actor: &Actor, client: &mut Client) -> Result<bool> {
    let old = match &client.machine_grant_id {
        Some(id) => credentials::lock(&mut change.tx, id).await?,
        None => None,
    };
    let Some(old) = old.filter(|old| old.revoked_at.is_some()) else {
        return Ok(false);
    };
    let (id, created_at) = (new_id("grt", change.now)?, change.now);
    let grant = Credential { id, created_at, revoked_at: None, held: false, ..old };
    let id = insert_grant(change, actor, grant).await?;
    clients::set_machine_grant(&mut change.tx, &client.id, &id).await?;
    client.machine_grant_id = Some(id);
    Ok(true)
}

async fn insert_grant(change: &mut Change, actor: &Actor, grant: Credential) -> Result<String> {
    credentials::insert(&mut change.tx, &grant, None).await?;
    change.record(actor, Event::new("grant.created").credential(&grant).with("scope", &grant.scope))?;
    Ok(grant.id)
}

pub(in crate::service) async fn service_account(conn: &mut Conn, client: &Client) -> Result<Option<User>> {
    let Some(grant_id) = client.machine_grant_id.as_deref() else {
        return Ok(None);
    };
    let user_id = match credentials::by_id(conn, grant_id).await? {
        Some(grant) => Some(grant.user_id),
        // The grant went with its resource.
        None => audit::deletions_of(conn, &[grant_id]).await?.pop().and_then(|record| record.user_id),
    };
    Ok(users::by_id(conn, &user_id.unwrap_or_default()).await?)
}
