//! Whether a credential works now and what it may do, which also depends on its owner and its resource.

use super::Credentials;
use crate::error::Result;
use crate::policy::scope::Scope;
use crate::policy::toolsets::Toolsets;
use crate::service::model::{CredentialKind, Listed, Status};
use crate::store::credentials;

pub struct Assessed {
    pub listed: Listed,
    pub status: Status,
    /// Present while its owner may do less than it was given.
    pub narrowed: Option<Narrowed>,
    /// A key that has been rotated, and works until its overlap ends.
    pub is_replaced: bool,
    pub can_be_rotated: bool,
}

/// What is left of a credential within its owner's access.
pub struct Narrowed {
    pub scope: Scope,
    pub toolsets: Toolsets,
}

impl Status {
    /// Whether it works or could work again, and so is worth revoking.
    pub fn is_live(self) -> bool {
        !matches!(self, Self::Revoked | Self::Expired)
    }

    /// Why a credential that has not ended is refused, and what would end that.
    pub fn explanation(self) -> Option<&'static str> {
        Some(match self {
            Self::ResourcePaused => translatable!("It is refused until an admin resumes its resource."),
            Self::OwnerDisabled => translatable!("It is refused until an admin enables its owner."),
            Self::OwnerPaused => {
                translatable!("It is refused until its owner signs in again, or an admin resumes them.")
            }
            Self::NoAccess => translatable!("It is refused until an admin gives its owner access to the resource."),
            Self::Held => {
                translatable!("It came back from a backup. The operator releases or ends it with valetkey held.")
            }
            Self::IssuerChanged => {
                translatable!(
                    "The service's address has changed, which ended its access tokens. Connect the application again. \
                 Its refresh token would still work at the new address, so revoke it if it is not needed."
                )
            }
            Self::Revoked | Self::Expired | Self::Active => return None,
        })
    }
}

impl Assessed {
    pub fn is_live(&self) -> bool {
        self.status.is_live()
    }
}

impl Credentials {
    pub async fn assess(&self, listed: Listed) -> Result<Assessed> {
        let is_replaced = credentials::has_successor(&mut self.db.reader(), &listed.credential).await?;
        self.assess_known(listed, is_replaced).await
    }

    pub async fn assess_all(&self, list: Vec<Listed>) -> Result<Vec<Assessed>> {
        let ids: Vec<_> = list.iter().map(|listed| listed.credential.id.as_str()).collect();
        let replaced = credentials::replaced(&mut self.db.reader(), &ids).await?;
        let mut assessed = Vec::new();
        for listed in list {
            let is_replaced = replaced.contains(&listed.credential.id);
            assessed.push(self.assess_known(listed, is_replaced).await?);
        }
        Ok(assessed)
    }

    async fn assess_known(&self, listed: Listed, is_replaced: bool) -> Result<Assessed> {
        let (credential, status) = (&listed.credential, listed.status(self.clock.now()));
        if !status.is_live() {
            return Ok(Assessed { listed, status, narrowed: None, is_replaced: false, can_be_rotated: false });
        }
        let view = self.cache.view().await?;
        let owner = view.owner(&credential.user_id).await?;
        let narrowed =
            owner.as_ref().zip(view.resources.by_id(&credential.resource_id)).and_then(|(owner, resource)| {
                let (access, catalog) = (owner.access(resource), &resource.catalog);
                let scope = catalog.clamp(&credential.scope, access.level?);
                let toolsets = credential.toolsets.intersection(&access.toolsets);
                let is_less = scope.level < credential.scope.level || toolsets != credential.toolsets.0;
                is_less.then_some(Narrowed { scope, toolsets })
            });
        let has_enabled_owner = owner.is_some_and(|owner| !owner.user.disabled);
        let can_be_rotated =
            credential.kind == CredentialKind::Key && !is_replaced && !credential.held && has_enabled_owner;
        Ok(Assessed { listed, status, narrowed, is_replaced, can_be_rotated })
    }
}
