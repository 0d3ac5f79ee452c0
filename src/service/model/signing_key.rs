//! The keys that sign tokens, and a token that one of them has vouched for.

use serde_json::{Value, json};

use crate::crypto::keys::MasterKey;
use crate::crypto::signing::{Algorithm, SigningKey};
use crate::error::Result;
use crate::policy::scope::Scope;
use crate::policy::time::Time;
use crate::store::Conn;
use crate::store::signing_keys::{self, SigningKeyRow};
use crate::wire::Claims;

pub struct PublishedKey {
    pub id: String,
    pub algorithm: Algorithm,
    pub signs_from: Time,
    pub(in crate::service) key: SigningKey,
}

pub struct VerifiedToken {
    pub(crate) claims: Claims,
    pub(in crate::service) scope: Scope,
}

#[derive(serde::Deserialize)]
pub(in crate::service) struct IdTokenHint {
    iss: String,
    pub sub: String,
    pub aud: String,
    pub sid: String,
}

impl PublishedKey {
    pub(in crate::service) fn open(row: &SigningKeyRow, master_key: &MasterKey) -> Result<Self> {
        let key = SigningKey::load(&row.id, row.algorithm, &master_key.open(&row.id, &row.sealed_key)?)?;
        Ok(Self { id: row.id.clone(), algorithm: row.algorithm, signs_from: row.signs_from, key })
    }
}

impl From<Claims> for VerifiedToken {
    fn from(claims: Claims) -> Self {
        Self { scope: Scope::parse(&claims.scope), claims }
    }
}

/// In the order in which they sign.
pub struct KeySet(Vec<PublishedKey>);

impl KeySet {
    pub(super) async fn read(conn: &mut Conn, master_key: &MasterKey) -> Result<Self> {
        let rows = signing_keys::all(conn).await?;
        rows.iter().map(|row| PublishedKey::open(row, master_key)).collect::<Result<_>>().map(Self)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &PublishedKey> {
        self.0.iter()
    }

    /// The newest key whose time has come or, on a node whose clock is behind, the first.
    pub fn signer(&self, algorithm: Algorithm, now: Time) -> Option<&PublishedKey> {
        let keys = || self.iter().filter(|key| key.algorithm == algorithm);
        keys().rfind(|key| key.signs_from <= now).or_else(|| keys().next())
    }

    /// One of ours, even if it has expired. It is a hint, and never a credential.
    pub(in crate::service) fn id_token(&self, issuer: &str, token: &str) -> Option<IdTokenHint> {
        self.iter()
            .find_map(|published| published.key.verify_id_token::<IdTokenHint>(token.trim()))
            .filter(|hint| hint.iss == issuer)
    }

    pub fn jwks(&self) -> Value {
        json!({ "keys": self.iter().map(|published| published.key.public_jwk()).collect::<Vec<_>>() })
    }
}
