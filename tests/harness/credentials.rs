//! Keys and grants.

use std::time::Duration;

use super::{
    Choice, Credential, CredentialFilter, CredentialStatus, Instance, Level, Limits, NewKey, Result, TestResource, User,
};

#[derive(Clone, Debug)]
pub struct TestKey {
    pub id: String,
    pub secret: String,
}

impl Instance {
    pub async fn key(&self, user: &User, resource: &TestResource, level: Level) -> TestKey {
        self.key_with(user, resource, Choice { level, ..Choice::default() }).await
    }

    pub async fn key_with(&self, user: &User, resource: &TestResource, choice: Choice) -> TestKey {
        self.create_key(NewKey { user: &user.id, resource: &resource.id, name: None, expires: None, choice }).await
    }

    pub async fn create_key(&self, new: NewKey<'_>) -> TestKey {
        let (listed, secret) = self.service.credentials.create_key(&self.actor, new).await.unwrap();
        TestKey { id: listed.credential.id, secret: secret.expose().into() }
    }

    /// Returns the successor.
    pub async fn rotate_key(&self, id: &str, overlap: Duration) -> TestKey {
        self.try_rotate_key(id, overlap).await.unwrap()
    }

    pub async fn try_rotate_key(&self, id: &str, overlap: Duration) -> Result<TestKey> {
        let (listed, secret) = self.service.credentials.rotate_key(&self.actor, id, overlap).await?;
        Ok(TestKey { id: listed.credential.id, secret: secret.expose().into() })
    }

    pub async fn credential(&self, id: &str) -> Credential {
        self.try_credential(id).await.unwrap()
    }

    pub async fn last_use(&self, id: &str) -> Option<valetkey::policy::time::Time> {
        self.service.credentials.get(&self.actor, id).await.unwrap().last_used_at
    }

    pub async fn try_credential(&self, id: &str) -> Result<Credential> {
        Ok(self.service.credentials.get(&self.actor, id).await?.credential)
    }

    /// The state of the one credential among these that is not revoked, leaving its expiry aside.
    pub async fn status_of_unrevoked(&self, filter: CredentialFilter) -> CredentialStatus {
        let listed = self.service.credentials.list(&self.actor, filter, None, 10).await.unwrap();
        listed.iter().find(|listed| listed.credential.revoked_at.is_none()).unwrap().status_if_live
    }

    pub async fn try_set_limits(&self, id: &str, limits: Limits) -> Result<()> {
        self.service.credentials.set_limits(&self.actor, id, limits).await.map(drop)
    }

    pub async fn revoke(&self, id: &str) {
        self.service.credentials.revoke(&self.actor, id).await.unwrap();
    }

    pub async fn revoke_all(&self, filter: CredentialFilter) {
        self.try_revoke_all(filter).await.unwrap();
    }

    pub async fn try_revoke_all(&self, filter: CredentialFilter) -> Result<()> {
        self.service.credentials.revoke_all(&self.actor, filter).await.map(drop)
    }
}
