//! Reads credentials that are not in the cache. Keys that are asked for together share one query.

use std::collections::HashMap;
use std::sync::Arc;

use super::{KnownCredential, Reads};
use crate::crypto::secret::Fingerprint;
use crate::service::grouped::Grouped;
use crate::store::lookups::{self, Found};
use crate::store::{self, Db};

pub type KeyLookup = Grouped<Fingerprint, Option<KnownCredential>>;

pub fn start(db: Db, reads: Arc<Reads>) -> KeyLookup {
    Grouped::start(move |fingerprints| {
        let (db, reads) = (db.clone(), Arc::clone(&reads));
        async move { reads.in_time(keys(db, fingerprints)).await }
    })
}

async fn keys(db: Db, fingerprints: Vec<Fingerprint>) -> store::Result<Vec<Option<KnownCredential>>> {
    let mut known = HashMap::with_capacity(fingerprints.len());
    for found in lookups::by_fingerprints(&mut db.reader(), &fingerprints).await? {
        let presented = found.fingerprint;
        known.insert(presented, KnownCredential { presented, ..complete(&db, found).await? });
    }
    Ok(fingerprints.into_iter().map(|fingerprint| known.get(&Some(fingerprint)).cloned()).collect())
}

pub async fn by_id(db: &Db, id: &str) -> store::Result<Option<KnownCredential>> {
    match lookups::by_id(&mut db.reader(), id).await? {
        Some(found) => complete(db, found).await.map(Some),
        None => Ok(None),
    }
}

async fn complete(db: &Db, Found { credential, has_revoked_tokens, .. }: Found) -> store::Result<KnownCredential> {
    let mut known = KnownCredential::of(credential);
    if has_revoked_tokens {
        known.revoked_tokens.extend(lookups::revoked_tokens(&mut db.reader(), &known.credential.id).await?);
    }
    Ok(known)
}
