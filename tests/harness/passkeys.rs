//! An authenticator in software, with what the console's script and a browser do around it.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256};
use base64::prelude::*;
use scraper::{Html, Selector};
use serde_json::{Value, json};

use super::{Browser, Form, Reply, random};

const PRESENT: u8 = 0x01;
const VERIFIED: u8 = 0x04;
const BACKUP_ELIGIBLE: u8 = 0x08;
const HAS_CREDENTIAL: u8 = 0x40;

/// It holds one passkey.
pub struct SecurityKey {
    key: Key,
    id: [u8; 16],
    /// `null` for a passkey that the device does not store.
    pub user_handle: Value,
    /// Whether it may be synchronised.
    pub is_backup_eligible: bool,
    /// `None` for a synchronised passkey, which always says 0.
    pub counter: Option<u32>,
    /// Whether it asks for a PIN.
    pub verifies: bool,
    /// Where the browser is, if not where the page expects it.
    pub origin: Option<String>,
}

enum Key {
    Es256(EcdsaKeyPair),
    Rs256(rsa::KeyPair),
}

impl SecurityKey {
    pub fn es256() -> Self {
        Self::of(Key::Es256(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap()))
    }

    /// As Windows Hello makes them.
    pub fn rs256() -> Self {
        Self::of(Key::Rs256(rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap()))
    }

    /// It claims to hold this one's passkey, and has another private key.
    pub fn impostor(&self) -> Self {
        Self { id: self.id, user_handle: self.user_handle.clone(), counter: self.counter, ..Self::es256() }
    }

    fn of(key: Key) -> Self {
        Self {
            key,
            id: random().unwrap(),
            user_handle: Value::Null,
            is_backup_eligible: false,
            counter: Some(0),
            verifies: true,
            origin: None,
        }
    }

    /// The page's form that asks for a passkey, with the answer. It does not mind which passkeys the page allows.
    #[track_caller]
    pub fn answer(&mut self, page: &Reply) -> Form {
        let form = page.form("[data-passkey]");
        let html = Html::parse_document(&page.body);
        let button = html.select(&Selector::parse("[data-passkey]").unwrap()).next().unwrap();
        let options: Value = serde_json::from_str(button.attr("data-passkey").unwrap()).unwrap();
        let is_new = options["user"].is_object();
        let client_data = json!({
            "type": if is_new { "webauthn.create" } else { "webauthn.get" },
            "challenge": options["challenge"],
            "origin": self.origin.as_deref().or(button.attr("data-origin")),
        })
        .to_string();
        let mut response = if is_new { self.attestation(&options) } else { self.assertion(&options, &client_data) };
        response["clientDataJSON"] = encode(client_data);
        let answer =
            json!({ "id": encode(self.id), "rawId": encode(self.id), "type": "public-key", "response": response });
        let form = form.set("passkey_answer", &answer.to_string());
        match button.attr("name").zip(button.attr("value")) {
            Some((name, value)) => form.set(name, value),
            None => form,
        }
    }

    fn attestation(&mut self, options: &Value) -> Value {
        assert_eq!(options["pubKeyCredParams"][0]["alg"], -7, "a device takes the first, and RSA has a limit");
        self.user_handle = options["user"]["id"].clone();
        let start = self.authenticator_data(&options["rp"]["id"], HAS_CREDENTIAL);
        let data = [&start[..], &[0; 16], &[0, 16], &self.id, &self.cose_key()].concat();
        json!({ "attestationObject": encode([b"\xa3\x63fmt\x64none\x67attStmt\xa0\x68authData", &cbor(&data)[..]].concat()) })
    }

    fn assertion(&mut self, options: &Value, client_data: &str) -> Value {
        let data = self.authenticator_data(&options["rpId"], 0);
        let signed = [&data, digest(&SHA256, client_data.as_bytes()).as_ref()].concat();
        let signature = match &self.key {
            Key::Es256(key) => key.sign(&SystemRandom::new(), &signed).unwrap().as_ref().to_vec(),
            Key::Rs256(key) => {
                let mut signature = vec![0; key.public_modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), &signed, &mut signature).unwrap();
                signature
            }
        };
        json!({ "authenticatorData": encode(data), "signature": encode(signature), "userHandle": self.user_handle })
    }

    fn authenticator_data(&mut self, rp_id: &Value, flags: u8) -> Vec<u8> {
        self.counter = self.counter.map(|counter| counter + 1);
        let flags = flags | PRESENT | if self.verifies { VERIFIED } else { 0 };
        let flags = flags | if self.is_backup_eligible { BACKUP_ELIGIBLE } else { 0 };
        let host = digest(&SHA256, rp_id.as_str().unwrap().as_bytes());
        [host.as_ref(), &[flags], &self.counter.unwrap_or(0).to_be_bytes()].concat()
    }

    /// A CBOR map of the key's type, its algorithm and its numbers (RFC 9053, RFC 8230).
    fn cose_key(&self) -> Vec<u8> {
        match &self.key {
            Key::Es256(key) => {
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                [b"\xa5\x01\x02\x03\x26\x20\x01\x21", &cbor(x)[..], b"\x22", &cbor(y)].concat()
            }
            Key::Rs256(key) => {
                let public = rsa::PublicKeyComponents::<Vec<u8>>::from(key.public_key());
                [b"\xa4\x01\x03\x03\x39\x01\x00\x20", &cbor(&public.n)[..], b"\x21", &cbor(&public.e)].concat()
            }
        }
    }
}

impl Browser {
    /// Opens a page, and answers its request for a passkey.
    pub async fn touch(&self, path: &str, key: &mut SecurityKey) -> Reply {
        self.submit(&key.answer(&self.get(path).await.expect(200))).await
    }

    pub async fn try_add_passkey(&self, key: &mut SecurityKey, name: &str) -> Reply {
        self.submit(&key.answer(&self.get("/account/passkeys/new").await.expect(200)).set("name", name)).await
    }

    pub async fn add_passkey(&self) -> SecurityKey {
        let mut key = SecurityKey::es256();
        let reply = self.try_add_passkey(&mut key, "Security key").await;
        assert!(reply.status < 400, "{}", reply.text());
        key
    }
}

/// A byte string.
fn cbor(bytes: &[u8]) -> Vec<u8> {
    [&[0x59], &u16::try_from(bytes.len()).unwrap().to_be_bytes()[..], bytes].concat()
}

fn encode(bytes: impl AsRef<[u8]>) -> Value {
    BASE64_URL_SAFE_NO_PAD.encode(bytes).into()
}
