//! Users, their ways of signing in, and their access.

use valetkey::policy::decision::Access;
use valetkey::service::resources::known_toolsets;

use super::{Instance, Level, NewUser, Result, Role, User};

pub const PASSWORD: &str = "correct horse battery";

impl Instance {
    /// A person has the password [`PASSWORD`].
    pub async fn user(&self, name: &str, role: Role) -> User {
        let password = (role != Role::Service).then_some(PASSWORD);
        self.add_user(NewUser { name, email: None, role, password }).await
    }

    pub async fn user_without_password(&self, name: &str, role: Role) -> User {
        self.add_user(NewUser { name, email: None, role, password: None }).await
    }

    pub async fn add_user(&self, new: NewUser<'_>) -> User {
        self.try_add_user(new).await.unwrap()
    }

    pub async fn try_add_user(&self, new: NewUser<'_>) -> Result<User> {
        self.service.users.add(&self.actor, new).await
    }

    pub async fn find_user(&self, user: &str) -> User {
        self.try_find_user(user).await.unwrap()
    }

    pub async fn try_find_user(&self, user: &str) -> Result<User> {
        self.service.users.get(&self.actor, user).await
    }

    pub async fn users(&self) -> Vec<User> {
        self.service.users.list(&self.actor, None, 100).await.unwrap()
    }

    pub async fn disable_user(&self, user: &str) {
        self.service.users.disable(&self.actor, user).await.unwrap();
    }

    pub async fn try_enable_user(&self, user: &str) -> Result<()> {
        self.service.users.enable(&self.actor, user).await.map(drop)
    }

    pub async fn delete_user(&self, user: &str) {
        self.try_delete_user(user).await.unwrap();
    }

    pub async fn try_delete_user(&self, user: &str) -> Result<()> {
        self.service.users.delete(&self.actor, user).await.map(drop)
    }

    pub async fn set_role(&self, user: &str, role: Role) {
        self.try_set_role(user, role).await.unwrap();
    }

    pub async fn try_set_role(&self, user: &str, role: Role) -> Result<()> {
        self.service.users.set_role(&self.actor, user, role).await.map(drop)
    }

    pub async fn set_password(&self, user: &str, password: &str) {
        self.try_set_password(user, password).await.unwrap();
    }

    pub async fn try_set_password(&self, user: &str, password: &str) -> Result<()> {
        self.service.users.set_password(&self.actor, user, password).await.map(drop)
    }

    pub async fn password_link(&self, user: &str) -> String {
        self.try_password_link(user).await.unwrap()
    }

    pub async fn try_password_link(&self, user: &str) -> Result<String> {
        self.service.accounts.password_link(&self.actor, user).await.map(|secret| secret.expose().into())
    }

    /// The link that makes the first admin.
    pub async fn setup_link(&self) -> String {
        self.service.accounts.setup_link(&self.actor).await.unwrap().unwrap().expose().into()
    }

    /// Whom a link's token is for.
    pub async fn try_link_user(&self, token: &str) -> Result<Option<User>> {
        self.service.accounts.link_user(token).await
    }

    pub async fn reset_totp(&self, user: &str) {
        self.try_reset_totp(user).await.unwrap();
    }

    pub async fn try_reset_totp(&self, user: &str) -> Result<()> {
        self.service.accounts.reset_totp(&self.actor, user).await.map(drop)
    }

    /// `None` without a second step.
    pub async fn recovery_codes_left(&self, user: &str) -> Option<i64> {
        let factors = self.service.accounts.factors(&self.actor, user).await.unwrap();
        factors.is_on().then_some(factors.recovery_codes)
    }

    /// Oldest first.
    pub async fn passkey_ids(&self, user: &str) -> Vec<String> {
        let factors = self.service.accounts.factors(&self.actor, user).await.unwrap();
        factors.passkeys.into_iter().map(|passkey| passkey.id).collect()
    }

    pub async fn set_access(&self, user: &str, resource: &str, level: Option<Level>, toolsets: Option<&[String]>) {
        self.try_set_access(user, resource, level, toolsets).await.unwrap();
    }

    pub async fn try_set_access(
        &self,
        user: &str,
        resource: &str,
        level: Option<Level>,
        toolsets: Option<&[String]>,
    ) -> Result<()> {
        let toolsets = known_toolsets(toolsets, self.config().await.resources.find(resource)?)?;
        let access = Access { toolsets, ..Access::up_to(level) };
        self.service.resources.edit_access(&self.actor, user, resource, |_| Ok(Some(access))).await
    }

    pub async fn reset_access(&self, user: &str, resource: &str) {
        self.service.resources.reset_access(&self.actor, user, resource).await.unwrap();
    }
}
