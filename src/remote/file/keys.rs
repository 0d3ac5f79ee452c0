//! The private key of each sign-in that uses DPoP.
//!
//! Each is a file of its own, so that a copy of the credentials file can use no bound token. Its name begins with that
//! file's, which keeps it from confined processes too.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::sync::Arc;

use super::{CredentialsFile, Held, Locked, Source};
use crate::crypto::secret::Fingerprint;
use crate::remote::proof::ProofKey;
use crate::remote::{Error, Kind, Result};

impl CredentialsFile {
    pub(in crate::remote) fn key(&self, thumbprint: &str) -> Result<Arc<ProofKey>> {
        let own = self.of_key(thumbprint);
        let lost = |how| {
            let problem = format!("the private key of this sign-in, {}, is {how}", own.path.display());
            Error::new(Kind::Credential, problem, "Run `valetkey login` again.")
        };
        let mut file = match File::open(&own.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(lost("missing")),
            opened => opened.map_err(|error| own.cannot("read", &error))?,
        };
        own.check_private(&file)?;
        let mut pkcs8 = Vec::new();
        file.read_to_end(&mut pkcs8).map_err(|error| own.cannot("read", &error))?;
        ProofKey::from_pkcs8(&pkcs8).filter(|key| key.thumbprint == thumbprint).ok_or_else(|| lost("damaged"))
    }

    /// By a digest, so that no text in the credentials file can name another path.
    fn of_key(&self, thumbprint: &str) -> Self {
        let name = hex::encode(Fingerprint::of(thumbprint).0);
        Self { path: self.path.with_added_extension(format!("{name:.16}.key")) }
    }
}

impl Locked {
    pub(in crate::remote) fn save_key(&self, key: &ProofKey) -> Result<()> {
        self.file.of_key(&key.thumbprint).replace(key.pkcs8())
    }

    /// For a sign-in that is no longer in the file. A key that stays behind opens nothing by itself.
    pub(in crate::remote) fn delete_key_of(&self, held: &Held) {
        if let Source::Grant(grant) = &held.source {
            grant.dpop_key.iter().for_each(|thumbprint| drop(std::fs::remove_file(self.file.of_key(thumbprint).path)));
        }
    }
}
