//! The credentials file. It is replaced whole, so reading takes no lock.

mod keys;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::ops::Not;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::proof::ProofKey;
use super::{Error, Result};
use crate::policy::time::Time;

const VARIABLE: &str = "VALETKEY_CREDENTIALS_FILE";
const VERSION: u32 = 1;
/// Of a file that has a sign-in with DPoP. An earlier release would drop the name of its key.
const VERSION_WITH_DPOP: u32 = 2;
/// Longer than any refresh can take.
const LOCK_PATIENCE: Duration = Duration::from_secs(90);
const LOCK_PAUSE: Duration = Duration::from_millis(25);

#[derive(Serialize, Deserialize)]
pub struct Contents {
    version: u32,
    /// By the canonical form of their resource.
    pub credentials: BTreeMap<String, Held>,
    /// Our `client_id` at each issuer, so that signing in again does not register again.
    pub clients: BTreeMap<String, String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Held {
    pub issuer: Option<String>,
    pub scope: Option<String>,
    pub signed_in_at: Time,
    /// When the grant or key ends, if the issuer has said.
    pub expires_at: Option<Time>,
    /// When a grant ends if it is not used again.
    pub idle_until: Option<Time>,
    #[serde(flatten)]
    pub source: Source,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Source {
    Grant(Box<Grant>),
    Key {
        key: String,
        /// The token endpoint, if the server takes only tokens.
        exchange_at: Option<String>,
        /// Whether those must be bound with DPoP.
        #[serde(default, skip_serializing_if = "Not::not")]
        needs_dpop: bool,
    },
}

/// Its endpoints are those of the sign-in, so a server that later names another issuer gets no refresh token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grant {
    pub client_id: String,
    pub token_endpoint: String,
    pub revocation_endpoint: Option<String>,
    pub refresh_token: Option<String>,
    pub access: Access,
    /// The thumbprint of the private key to which it is bound.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dpop_key: Option<String>,
    /// Beside a bound token, the Bearer token that `valetkey token` last printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub printed: Option<Access>,
}

/// What is sent to the server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Access {
    pub token: String,
    pub renew_at: Option<Time>,
    pub expires_at: Option<Time>,
    /// Its `token_type` is DPoP.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_bound: bool,
    /// What proves it, if it is bound.
    #[serde(skip)]
    pub(super) key: Option<Arc<ProofKey>>,
}

pub struct CredentialsFile {
    pub path: PathBuf,
}

/// The file's contents, which no other process changes until this is dropped.
pub struct Locked {
    pub contents: Contents,
    file: CredentialsFile,
    _lock: File,
}

impl CredentialsFile {
    /// Under the home folder, because assistants start programs with `HOME` and without `XDG_CONFIG_HOME`.
    pub fn locate() -> Result<Self> {
        let named = std::env::var_os(VARIABLE).filter(|path| !path.is_empty());
        let path = named.map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".valetkey/credentials.json")));
        // Replacing a link would leave its target with a refresh token that is spent.
        let path = path.and_then(|path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok());
        let no_home = || Error::other("this user has no home folder", format!("Name a file in {VARIABLE}."));
        Ok(Self { path: path.ok_or_else(no_home)? })
    }

    pub fn read(&self) -> Result<Contents> {
        let mut text = String::new();
        match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            opened => {
                let mut file = opened.map_err(|error| self.cannot("read", &error))?;
                file.read_to_string(&mut text).map_err(|error| self.cannot("read", &error))?;
                if !text.is_empty() {
                    self.check_private(&file)?;
                }
            }
        }
        match text.trim_start_matches('\u{FEFF}').trim() {
            "" => Ok(Contents { version: VERSION, credentials: BTreeMap::new(), clients: BTreeMap::new() }),
            json => self.parse(json),
        }
    }

    fn parse(&self, json: &str) -> Result<Contents> {
        let path = self.path.display();
        let version = serde_json::from_str::<serde_json::Value>(json).ok().and_then(|file| file["version"].as_u64());
        if version > Some(VERSION_WITH_DPOP.into()) {
            return Err(Error::other(format!("{path} was written by a newer valetkey"), "Run that version."));
        }
        // serde's own message may quote a secret.
        serde_json::from_str(json).map_err(|fault| {
            let advice = "Mend it, or move it away and sign in again.";
            Error::other(format!("{path} is damaged at line {}", fault.line()), advice)
        })
    }

    #[cfg(unix)]
    fn check_private(&self, file: &File) -> Result<()> {
        let metadata = file.metadata().map_err(|error| self.cannot("read", &error))?;
        if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 == 0 {
            return Ok(());
        }
        let path = self.path.display();
        let advice = format!("Run `chmod 600 {path}`, and sign in again if someone may have read it.");
        Err(Error::other(format!("{path} is open to other users"), advice))
    }

    #[cfg(not(unix))]
    fn check_private(&self, _: &File) -> Result<()> {
        Ok(())
    }

    /// The lock is on a file beside it, which is never replaced.
    pub async fn lock(self) -> Result<Locked> {
        let lock = self.open_lock().map_err(|error| self.cannot("write", &error))?;
        let deadline = tokio::time::Instant::now() + LOCK_PATIENCE;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Locked { contents: self.read()?, file: self, _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(self.cannot("lock", &error)),
                Err(TryLockError::WouldBlock) if tokio::time::Instant::now() > deadline => {
                    let problem = format!("another valetkey keeps {} locked", self.path.display());
                    return Err(Error::other(problem, "If one is suspended, resume or end it."));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
            }
        }
    }

    fn open_lock(&self) -> io::Result<File> {
        let (mut folder, mut lock) = (DirBuilder::new(), File::options());
        #[cfg(unix)]
        {
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            std::os::unix::fs::OpenOptionsExt::mode(&mut lock, 0o600);
        }
        folder.recursive(true).create(self.folder())?;
        lock.write(true).create(true).truncate(false).open(self.path.with_added_extension("lock"))
    }

    fn replace(&self, bytes: &[u8]) -> Result<()> {
        let replace = || {
            // Only this user can read a temporary file.
            let mut new = tempfile::NamedTempFile::new_in(self.folder())?;
            new.write_all(bytes)?;
            new.as_file().sync_all()?;
            new.persist(&self.path)?;
            #[cfg(unix)]
            File::open(self.folder())?.sync_all()?;
            Ok(())
        };
        replace().map_err(|error| self.cannot("write", &error))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn cannot(&self, verb: &str, error: &io::Error) -> Error {
        let advice = format!("Check the folder's permissions and free space, or name another file in {VARIABLE}.");
        Error::other(format!("cannot {verb} {}: {error}", self.path.display()), advice)
    }
}

impl Locked {
    pub fn save(&mut self) -> Result<()> {
        let has_dpop = self.contents.credentials.values().any(Held::uses_dpop);
        self.contents.version = if has_dpop { VERSION_WITH_DPOP } else { VERSION };
        let json = serde_json::to_vec_pretty(&self.contents);
        self.file.replace(&json.map_err(|error| self.file.cannot("write", &error.into()))?)
    }
}

impl Held {
    pub fn kind(&self) -> &'static str {
        match self.source {
            Source::Grant(_) => "grant",
            Source::Key { .. } => "key",
        }
    }

    pub fn uses_dpop(&self) -> bool {
        match &self.source {
            Source::Grant(grant) => grant.dpop_key.is_some(),
            Source::Key { needs_dpop, .. } => *needs_dpop,
        }
    }

    /// When it stops working if it is left alone.
    pub fn until(&self) -> Option<Time> {
        match &self.source {
            Source::Grant(grant) if grant.refresh_token.is_none() => grant.access.expires_at,
            _ => self.expires_at.into_iter().chain(self.idle_until).min(),
        }
    }
}

impl Access {
    pub fn lasting(token: String) -> Self {
        Self { token, renew_at: None, expires_at: None, is_bound: false, key: None }
    }
}
