//! The actions and arguments to which a credential is held.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::Credentials;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::decision::argument_limits;
use crate::policy::scope::Level;
use crate::service::caller::authority_of;
use crate::service::model::{Credential, CredentialKind, Event, InPerson, Listed};
use crate::store::changes::Subject;
use crate::store::credentials;

impl Credentials {
    /// Its own limits on arguments, its owner's and the catalog's, as sentences.
    pub async fn argument_limits(&self, credential: &Credential) -> Result<Vec<Message>> {
        let view = self.cache.view().await?;
        let known = view.resources.by_id(&credential.resource_id).zip(view.owner(&credential.user_id).await?);
        Ok(known.map_or(Vec::new(), |(resource, owner)| {
            argument_limits(&authority_of(credential, None), &owner.access(resource), &resource.catalog)
        }))
    }

    /// Limits a grant, or the keys of a rotation, to some actions. With `reads_only` the keys lose `create` for good.
    pub async fn narrow(
        &self,
        actor: &InPerson,
        id: &str,
        actions: BTreeSet<String>,
        reads_only: bool,
    ) -> Result<Listed> {
        if actions.is_empty() {
            return Err(Error::invalid("keep", t!("keep at least one, or revoke the credential")));
        }
        let listed = self.edit_limits(actor, id, |limits| limits.actions = Some(Arc::new(actions))).await?;
        let credential = &listed.credential;
        // A grant's client asks for its scope again with each refresh.
        if !reads_only || credential.kind != CredentialKind::Key {
            return Ok(listed);
        }
        let scope = self
            .cache
            .config()
            .await?
            .resources
            .find(&credential.resource_id)?
            .catalog
            .clamp(&credential.scope, Level::Read);
        let mut change = self.db.exclusive_change().await?;
        for id in credentials::set_scope(&mut change.tx, &credential.lineage, &scope).await? {
            change.evict(Subject::Credential(id));
        }
        let event = Event::new("limits.changed").credential(credential);
        change.record(actor, event.between(json!({ "scope": credential.scope }), json!({ "scope": scope })))?;
        change.commit().await?;
        self.get(actor, id).await
    }
}
