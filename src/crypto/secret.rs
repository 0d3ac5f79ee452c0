//! Random secrets, and the fingerprints that are stored in their place.

use std::fmt;

use aws_lc_rs::digest;
use secrecy::{ExposeSecret, SecretString};

use super::{CryptoError, random};

const RANDOM_BYTES: usize = 32;

/// The prefix tells a person, and a secret scanner, what has leaked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretKind {
    Key,
    Client,
    Resource,
    Code,
    DeviceCode,
    Session,
    Link,
    Scim,
    /// With which a registered client manages itself.
    Registration,
}

impl SecretKind {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Key => "vk_key_",
            Self::Client => "vk_cs_",
            Self::Resource => "vk_rs_",
            Self::Code => "vk_code_",
            Self::DeviceCode => "vk_dc_",
            Self::Session => "vk_ses_",
            Self::Link => "vk_link_",
            Self::Scim => "vk_scim_",
            Self::Registration => "vk_reg_",
        }
    }

    /// The fingerprint of a presented secret, unless it is of another kind or fails its checksum.
    pub fn recognise(self, text: &str) -> Option<Fingerprint> {
        let text = text.trim();
        if !text.starts_with(self.prefix()) || text.len() != self.prefix().len() + 2 * RANDOM_BYTES + 8 {
            return None;
        }
        let (body, checksum) = text.split_at_checked(text.len() - 8)?;
        let intact = u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(body.as_bytes()));
        intact.then(|| Fingerprint::of(text))
    }
}

/// A secret on its way to the one person who will see it.
#[derive(Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn generate(kind: SecretKind) -> Result<Self, CryptoError> {
        Ok(Self::from_bytes(kind, random()?))
    }

    pub fn from_bytes(kind: SecretKind, bytes: [u8; RANDOM_BYTES]) -> Self {
        let body = format!("{}{}", kind.prefix(), hex::encode(bytes));
        Self::from(format!("{body}{:08x}", crc32fast::hash(body.as_bytes())))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.expose())
    }

    /// The last four characters, which belong to the checksum. They let a person tell keys apart.
    pub fn hint(&self) -> &str {
        let text = self.expose();
        text.get(text.len().saturating_sub(4)..).unwrap_or_default()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

/// A SHA-256 digest. Comparing two need not take constant time: it reveals nothing about a preimage.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub fn of(secret: impl AsRef<[u8]>) -> Self {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(digest::digest(&digest::SHA256, secret.as_ref()).as_ref());
        Self(bytes)
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Fingerprint(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_recognised_only_whole_and_as_its_own_kind() {
        let key = Secret::generate(SecretKind::Key).unwrap();
        let text = key.expose();
        assert_eq!(SecretKind::Key.recognise(&format!(" {text}\r\n")), Some(key.fingerprint()));
        assert_eq!(SecretKind::Client.recognise(text), None);
        for position in 0..text.len() {
            let mut mistyped = text.to_owned();
            mistyped.replace_range(position..=position, if &text[position..=position] == "0" { "1" } else { "0" });
            assert_eq!(SecretKind::Key.recognise(&mistyped), None, "{position}");
        }
        assert_eq!(SecretKind::Key.recognise(&format!("vk_key_{}", "€".repeat(24))), None);
    }

    #[test]
    fn neither_a_secret_nor_its_fingerprint_prints() {
        let key = Secret::generate(SecretKind::Key).unwrap();
        let printed = format!("{key:?} {:?}", key.fingerprint());
        assert!(!printed.contains(|c: char| c.is_ascii_digit()), "{printed}");
    }
}
