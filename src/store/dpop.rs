//! What only the first node to ask for it gets: a DPoP proof, or the keeping of a token's proofs.

use std::collections::HashSet;

use super::statement::{ROWS_PER_INSERT, sql};
use super::values::Bind;
use super::{Conn, Result};
use crate::crypto::secret::Fingerprint;
use crate::policy::time::Time;

/// For each, with its expiry, whether nobody had claimed it before.
pub async fn claim(tx: &mut Conn, wanted: &[(Fingerprint, Time)]) -> Result<Vec<bool>> {
    // Two nodes that insert in the same order cannot deadlock.
    let mut rows = wanted.to_vec();
    rows.sort_unstable_by_key(|(fingerprint, _)| fingerprint.0);
    let mut won = HashSet::new();
    for rows in rows.chunks(ROWS_PER_INSERT) {
        let insert = sql!("INSERT INTO dpop_claims (fingerprint, expires_at) VALUES")
            .tuples(rows.iter().map(|(fingerprint, expiry)| vec![fingerprint.arg(), expiry.arg()]))
            .then("ON CONFLICT DO NOTHING RETURNING fingerprint");
        won.extend(insert.column::<Fingerprint>(tx).await?);
    }
    Ok(wanted.iter().map(|(fingerprint, _)| won.remove(fingerprint)).collect())
}
