//! What a client learns of a person: the ID token, and the answer of `/userinfo`.

use serde_json::{Map, Value, json};

use super::Grants;
use super::openid::id_token_algorithm;
use super::tokens::{Tokens, signer};
use crate::crypto::random;
use crate::crypto::secret::Secret;
use crate::crypto::signing::Algorithm;
use crate::error::{Result, invalid_grant};
use crate::policy::decision::Denial;
use crate::policy::openid::{IdentityScope, IdentityScopes};
use crate::service::cache::View;
use crate::service::dpop::{ClientProof, Possession};
use crate::service::model::{Client, User};
use crate::store::codes::{Authentication, Code};
use crate::store::{clients, codes, disclosures, users};
use crate::wire::Claims;

pub const USERINFO: &str = "/userinfo";

impl Grants {
    pub(super) async fn id_token(
        &self,
        view: &View<'_>,
        client: &Client,
        user_id: &str,
        authentication: &Authentication,
    ) -> Result<Secret> {
        let user = self.present_user(user_id).await?.ok_or_else(|| invalid_grant("the person is disabled"))?;
        let (mut claims, now) = (self.claims_about(&user, &authentication.scopes).await?, self.clock.now());
        let of_token = [
            ("iss", json!(view.issuer)),
            ("aud", json!(client.id)),
            ("iat", json!(now.seconds())),
            ("exp", json!((now + view.settings.access_token_lifetime).seconds())),
            ("auth_time", json!(authentication.time)),
            ("amr", json!(authentication.methods)),
            ("sid", json!(self.session_tag(&authentication.session_id, &client.id))),
            ("nonce", json!(authentication.nonce)),
        ];
        claims.extend(of_token.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, it)| (name.into(), it)));
        let algorithm = id_token_algorithm(client);
        // Another node may have made the first key a moment ago, or the client may have chosen another algorithm.
        let config = match self.signing_keys.require(view, algorithm).await? {
            true => &view.config,
            false => &self.cache.newest_config().await?,
        };
        Ok(signer(config, algorithm, now)?.key.sign_id_token(&claims)?.into())
    }

    /// Uses up the code of a sign-in alone. `None` if another request was first. There is no grant and no refresh
    /// token, and the access token is for `/userinfo` and nothing else.
    pub(super) async fn redeem_sign_in(
        &self,
        view: &View<'_>,
        code: &Code,
        authentication: &Authentication,
        proof: Option<&ClientProof>,
    ) -> Result<Option<Tokens>> {
        let (now, id) = (self.clock.now(), hex::encode(random::<16>()?));
        let expires_at = now + view.settings.access_token_lifetime;
        let claims = Claims {
            iss: view.issuer.clone(),
            sub: code.user_id.clone(),
            aud: view.url(USERINFO),
            exp: expires_at.seconds(),
            iat: now.seconds(),
            jti: id.clone(),
            client_id: code.client_id.clone(),
            scope: authentication.scopes.to_string(),
            // No key or grant has this id, so no resource knows the token.
            credential_id: id.clone(),
            external_id: None,
            external_provider: None,
            cnf: self.confirmation(None, proof).await?,
        };
        let access_token = signer(view, Algorithm::default(), now)?.key.sign(&claims)?.into();

        let mut tx = self.db.begin().await?;
        // In the order in which whatever ends the consent locks them.
        users::lock_enabled(&mut tx, &code.user_id).await?;
        clients::mark_granted(&mut tx, &code.client_id).await?;
        if !codes::redeem(&mut tx, code.fingerprint, &id, self.clock.now()).await? {
            return Ok(None);
        }
        if !disclosures::lock(&mut tx, &code.user_id, &code.client_id).await? {
            return Err(invalid_grant("the consent has been withdrawn"));
        }
        let session_id = &authentication.session_id;
        disclosures::insert_token(&mut tx, &id, &code.user_id, &code.client_id, session_id, expires_at).await?;
        tx.commit().await?;
        Ok(Some(Tokens::of(access_token, &claims)))
    }

    /// Reads the database each time, so that whatever ends the token does so at once.
    pub async fn userinfo(
        &self,
        view: &View<'_>,
        presented: &str,
        possession: &Possession,
    ) -> Result<Result<Map<String, Value>, Denial>> {
        let (Some(token), now) = (view.token(presented), self.clock.now()) else {
            return Ok(Err(Denial::InvalidCredential));
        };
        let claims = &token.claims;
        // The resource that a token is for must not be able to use it here.
        if claims.aud != view.url(USERINFO) {
            return Ok(Err(Denial::WrongAudience));
        }
        if claims.exp <= now.seconds() {
            return Ok(Err(Denial::Expired));
        }
        let is_live = disclosures::is_live_token(&mut self.db.reader(), &claims.jti, now).await?;
        let Some(user) = self.present_user(&claims.sub).await?.filter(|_| is_live) else {
            return Ok(Err(Denial::Revoked));
        };
        match self.proofs.confirm(presented, Some(claims), possession).await? {
            Ok(()) => self.claims_about(&user, &IdentityScopes::parse(&claims.scope)).await.map(Ok),
            Err(denial) => Ok(Err(denial)),
        }
    }

    pub(super) async fn end_userinfo_token(&self, id: &str) -> Result<()> {
        let mut tx = self.db.begin().await?;
        disclosures::delete_token(&mut tx, id).await?;
        Ok(tx.commit().await?)
    }

    /// The claim `sid`. It differs for each client, and does not give the session's id away.
    pub(super) fn session_tag(&self, session_id: &str, client_id: &str) -> String {
        self.mac_key.tag_hex("sid", &[session_id.as_bytes(), client_id.as_bytes()])
    }

    async fn present_user(&self, id: &str) -> Result<Option<User>> {
        Ok(users::by_id(&mut self.db.reader(), id).await?.filter(|user| !user.disabled && !user.refused))
    }

    async fn claims_about(&self, user: &User, scopes: &IdentityScopes) -> Result<Map<String, Value>> {
        let mut claims = vec![("sub", json!(user.id))];
        if scopes.has(IdentityScope::Profile) {
            claims.extend([("name", json!(user.name)), ("preferred_username", json!(user.name))]);
        }
        if let Some(email) = user.email.as_ref().filter(|_| scopes.has(IdentityScope::Email)) {
            let is_verified = users::is_verified_email(&mut self.db.reader(), &user.id, email).await?;
            claims.extend([("email", json!(email)), ("email_verified", json!(is_verified))]);
        }
        if scopes.has(IdentityScope::Groups) {
            claims.push(("groups", json!(self.group_names(&user.id).await?)));
        }
        Ok(claims.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}
