//! The two symmetric keys: one encrypts what must be read back, the other signs what comes back.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;
use subtle::ConstantTimeEq;

use super::{CryptoError, random};
use crate::policy::time::Time;

pub struct MasterKey(RandomizedNonceKey);

impl MasterKey {
    /// `None` unless the text is 64 hex digits.
    pub fn from_hex(text: &str) -> Option<Self> {
        let bytes = hex::decode(text.trim()).ok()?;
        RandomizedNonceKey::new(&AES_256_GCM, &bytes).ok().map(Self)
    }

    /// `place` names the row that will hold the result, so that it opens nowhere else.
    pub fn seal(&self, place: &str, plaintext: &[u8]) -> Result<Vec<u8>, CryptoError> {
        let mut sealed = plaintext.to_vec();
        let nonce = self.0.seal_in_place_append_tag(Aad::from(place), &mut sealed);
        let nonce = nonce.map_err(|_| CryptoError("encrypting"))?;
        Ok([nonce.as_ref().as_slice(), &sealed].concat())
    }

    pub fn seal_json(&self, place: &str, value: &impl Serialize) -> Result<Vec<u8>, CryptoError> {
        self.seal(place, &serde_json::to_vec(value).map_err(|_| CryptoError("writing a value to encrypt"))?)
    }

    /// The parser's own message could quote a secret.
    pub fn open_json<T: DeserializeOwned>(&self, place: &str, sealed: &[u8]) -> Result<T, CryptoError> {
        serde_json::from_slice(&self.open(place, sealed)?).map_err(|_| CryptoError("reading a decrypted value"))
    }

    pub fn open(&self, place: &str, sealed: &[u8]) -> Result<Vec<u8>, CryptoError> {
        const FAILED: CryptoError = CryptoError("decrypting with the master key");
        let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_LEN>().ok_or(FAILED)?;
        let mut buffer = ciphertext.to_vec();
        let plaintext = self.0.open_in_place(Nonce::from(nonce), Aad::from(place), &mut buffer);
        Ok(plaintext.map_err(|_| FAILED)?.to_vec())
    }
}

pub struct MacKey {
    key: hmac::Key,
    /// The keys that this one replaced, each with the time of that.
    former: Vec<(Time, MacKey)>,
}

impl MacKey {
    pub fn new(bytes: &[u8]) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, bytes), former: Vec::new() }
    }

    /// The stored form is the key, and then the time and the bytes of each key that it replaced.
    pub fn from_stored(stored: &[u8]) -> Option<Self> {
        let (key, mut rest) = stored.split_first_chunk::<32>()?;
        let mut former = Vec::new();
        while !rest.is_empty() {
            let (until, after) = rest.split_first_chunk::<8>()?;
            let (key, after) = after.split_first_chunk::<32>()?;
            former.push((Time::from_millis(i64::from_be_bytes(*until)), Self::new(key)));
            rest = after;
        }
        Some(Self { former, ..Self::new(key) })
    }

    /// The stored form of a new key that replaces `stored`.
    pub fn successor(stored: &[u8], now: Time) -> Result<Vec<u8>, CryptoError> {
        Ok([&random::<32>()?[..], &now.millis().to_be_bytes(), stored].concat())
    }

    /// This key, and those that were replaced after `time`. They have leaked, so they serve only to find a row
    /// that was stored under a tag, and never to believe what a request brings.
    pub fn in_use_since(&self, time: Time) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.former.iter().filter(move |(until, _)| *until > time).map(|(_, key)| key))
    }

    /// A tag made for one purpose is worthless for another, and parts cannot run into each other.
    pub fn tag(&self, purpose: &str, parts: &[&[u8]]) -> [u8; 32] {
        let mut context = hmac::Context::with_key(&self.key);
        for part in [purpose.as_bytes()].iter().chain(parts) {
            context.update(&(part.len() as u64).to_be_bytes());
            context.update(part);
        }
        let mut tag = [0; 32];
        tag.copy_from_slice(context.sign().as_ref());
        tag
    }

    pub fn verify(&self, purpose: &str, parts: &[&[u8]], tag: &[u8]) -> bool {
        self.tag(purpose, parts).as_slice().ct_eq(tag).into()
    }

    pub fn tag_hex(&self, purpose: &str, parts: &[&[u8]]) -> String {
        hex::encode(self.tag(purpose, parts))
    }

    pub fn verify_hex(&self, purpose: &str, parts: &[&[u8]], tag: &str) -> bool {
        hex::decode(tag).is_ok_and(|tag| self.verify(purpose, parts, &tag))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_with_its_key_in_its_place() {
        let key = MasterKey::from_hex(&"ab".repeat(32)).unwrap();
        let other = MasterKey::from_hex(&"cd".repeat(32)).unwrap();
        let sealed = key.seal("row 1", b"seed").unwrap();
        assert_eq!(key.open("row 1", &sealed).unwrap(), b"seed");
        assert!(key.open("row 2", &sealed).is_err());
        assert!(other.open("row 1", &sealed).is_err());
        assert!(key.open("row 1", &sealed[..5]).is_err());
    }

    #[test]
    fn a_tag_binds_its_purpose_and_the_borders_of_its_parts() {
        let key = MacKey::new(b"key");
        let tag = key.tag("form", &[b"ab", b"c"]);
        assert!(key.verify("form", &[b"ab", b"c"], &tag));
        assert!(!key.verify("form", &[b"a", b"bc"], &tag));
        assert!(!key.verify("code", &[b"ab", b"c"], &tag));
        assert!(!key.verify("form", &[b"ab", b"c"], &[]));
    }
}
