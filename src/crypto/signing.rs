//! The keys that sign and verify access tokens and ID tokens.

use std::str::FromStr;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::*;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{DecodingKey, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::CryptoError;
use crate::wire::{ACCESS_TOKEN_TYPE, Claims};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    #[default]
    Es256,
    Rs256,
}

impl Algorithm {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Es256 => "ES256",
            Self::Rs256 => "RS256",
        }
    }

    /// A new private key, as PKCS #8.
    pub fn generate(self) -> Result<Vec<u8>, CryptoError> {
        let document = match self {
            Self::Es256 => EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING)
                .and_then(|pair| pair.to_pkcs8v1())
                .map(|document| document.as_ref().to_vec()),
            Self::Rs256 => RsaKeyPair::generate(KeySize::Rsa2048)
                .and_then(|pair| pair.as_der())
                .map(|document| document.as_ref().to_vec()),
        };
        document.map_err(|_| CryptoError("generating a signing key"))
    }
}

impl FromStr for Algorithm {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Es256, Self::Rs256]
            .into_iter()
            .find(|algorithm| algorithm.as_str().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("{:?} is not a signing algorithm: use ES256 or RS256", text.trim()))
    }
}

enum Pair {
    Ec(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

/// Signs with a parsed key, because `jsonwebtoken::encode` parses its key at every call.
pub struct SigningKey {
    pair: Pair,
    /// Its `typ` is all that tells the two kinds of token apart for certain.
    encoded_header: String,
    id_token_header: String,
    public_jwk: Value,
    verifier: DecodingKey,
    validation: Validation,
}

impl SigningKey {
    pub fn load(id: &str, algorithm: Algorithm, pkcs8: &[u8]) -> Result<Self, CryptoError> {
        const FAILED: CryptoError = CryptoError("loading a signing key");
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let (pair, mut public_jwk, mut validation) = match algorithm {
            Algorithm::Es256 => {
                let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8).map_err(|_| FAILED)?;
                // An uncompressed point is the byte 4, then x and y.
                let point = pair.public_key().as_ref().get(1..).ok_or(FAILED)?;
                let (x, y) = point.split_at_checked(32).ok_or(FAILED)?;
                let jwk = json!({"kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y)});
                (Pair::Ec(pair), jwk, Validation::new(jsonwebtoken::Algorithm::ES256))
            }
            Algorithm::Rs256 => {
                let pair = RsaKeyPair::from_pkcs8(pkcs8).map_err(|_| FAILED)?;
                let n = encode(pair.public_key().modulus().big_endian_without_leading_zero());
                let e = encode(pair.public_key().exponent().big_endian_without_leading_zero());
                let jwk = json!({"kty": "RSA", "n": n, "e": e});
                (Pair::Rsa(pair), jwk, Validation::new(jsonwebtoken::Algorithm::RS256))
            }
        };
        public_jwk["kid"] = id.into();
        public_jwk["use"] = "sig".into();
        public_jwk["alg"] = algorithm.as_str().into();
        let jwk = Jwk::deserialize(&public_jwk).map_err(|_| FAILED)?;
        // Expiry and audience belong to the decision, which has the clock and names the cause.
        validation.validate_exp = false;
        validation.validate_aud = false;
        let header =
            |typ: &str| encode(json!({"alg": algorithm.as_str(), "kid": id, "typ": typ}).to_string().as_bytes());
        Ok(Self {
            pair,
            encoded_header: header(ACCESS_TOKEN_TYPE),
            id_token_header: header("JWT"),
            public_jwk,
            verifier: DecodingKey::from_jwk(&jwk).map_err(|_| FAILED)?,
            validation,
        })
    }

    pub fn public_jwk(&self) -> &Value {
        &self.public_jwk
    }

    pub(crate) fn sign(&self, claims: &Claims) -> Result<String, CryptoError> {
        self.sign_under(&self.encoded_header, claims)
    }

    pub(crate) fn sign_id_token(&self, claims: &impl Serialize) -> Result<String, CryptoError> {
        self.sign_under(&self.id_token_header, claims)
    }

    fn sign_under(&self, header: &str, claims: &impl Serialize) -> Result<String, CryptoError> {
        const FAILED: CryptoError = CryptoError("signing a token");
        let mut token = format!("{header}.");
        BASE64_URL_SAFE_NO_PAD.encode_string(serde_json::to_vec(claims).map_err(|_| FAILED)?, &mut token);
        let random = SystemRandom::new();
        let signature = match &self.pair {
            Pair::Ec(pair) => pair.sign(&random, token.as_bytes()).map_err(|_| FAILED)?.as_ref().to_vec(),
            Pair::Rsa(pair) => {
                let mut signature = vec![0; pair.public_modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, token.as_bytes(), &mut signature).map_err(|_| FAILED)?;
                signature
            }
        };
        token.push('.');
        BASE64_URL_SAFE_NO_PAD.encode_string(signature, &mut token);
        Ok(token)
    }

    /// Whether a token has exactly the header that this key writes. That leaves no room for another
    /// `alg` or `typ`, or for a `jwk` or `jku` of the token's own.
    pub fn wrote_header_of(&self, token: &str) -> bool {
        token.split_once('.').is_some_and(|(header, _)| header == self.encoded_header)
    }

    pub(crate) fn verify(&self, token: &str) -> Option<Claims> {
        self.verify_under(&self.encoded_header, token)
    }

    pub(crate) fn verify_id_token<T: DeserializeOwned>(&self, token: &str) -> Option<T> {
        self.verify_under(&self.id_token_header, token)
    }

    fn verify_under<T: DeserializeOwned>(&self, header: &str, token: &str) -> Option<T> {
        token.split_once('.').filter(|(written, _)| *written == header)?;
        jsonwebtoken::decode(token, &self.verifier, &self.validation).ok().map(|data| data.claims)
    }
}
