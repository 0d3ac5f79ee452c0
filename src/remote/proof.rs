//! The client's side of DPoP (RFC 9449): a private key, and a proof for each request.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::*;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use jsonwebtoken::jwk::{Jwk, ThumbprintHash};
use jsonwebtoken::{EncodingKey, Header};
use parking_lot::Mutex;
use reqwest::Request;
use serde_json::json;

use super::{Error, Result};
use crate::clock::Clock;
use crate::crypto::random;
use crate::crypto::secret::Fingerprint;
use crate::crypto::signing::Algorithm;

pub const ALGORITHM: Algorithm = Algorithm::Es256;
pub const NONCE_HEADER: HeaderName = HeaderName::from_static("dpop-nonce");
/// The error with which a server asks for the nonce in its answer.
pub const USE_NONCE: &str = "use_dpop_nonce";

pub struct ProofKey {
    key: EncodingKey,
    header: Header,
    /// RFC 7638.
    pub thumbprint: String,
    /// The last that each server gave, by its origin and whether it is the resource.
    nonces: Mutex<HashMap<(String, bool), String>>,
}

impl ProofKey {
    pub fn generate() -> Result<Arc<Self>> {
        let key = ALGORITHM.generate().ok().and_then(|pkcs8| Self::from_pkcs8(&pkcs8));
        key.ok_or_else(|| Error::other("a key for DPoP cannot be made", ""))
    }

    pub fn from_pkcs8(pkcs8: &[u8]) -> Option<Arc<Self>> {
        let (key, algorithm) = (EncodingKey::from_ec_der(pkcs8), jsonwebtoken::Algorithm::ES256);
        let jwk = Jwk::from_encoding_key(&key, algorithm).ok()?;
        let thumbprint = jwk.thumbprint(ThumbprintHash::SHA256).ok()?;
        let header = Header { typ: Some("dpop+jwt".into()), jwk: Some(jwk), ..Header::new(algorithm) };
        Some(Arc::new(Self { key, header, thumbprint, nonces: Mutex::default() }))
    }

    pub fn pkcs8(&self) -> &[u8] {
        self.key.as_bytes()
    }

    /// The request with a new proof, and with `token` if it goes to the resource. Without a `nonce`, the server's
    /// last is used.
    pub fn prove(&self, mut request: Request, token: Option<&str>, nonce: Option<&str>) -> Result<Request> {
        let failed = || Error::other("a DPoP proof cannot be made", "");
        let origin = request.url().origin().ascii_serialization();
        let mut claims = json!({
            "jti": BASE64_URL_SAFE_NO_PAD.encode(random::<16>().map_err(|_| failed())?),
            "htm": request.method().as_str(),
            "htu": format!("{origin}{}", request.url().path()),
            "iat": Clock::default().now().seconds(),
        });
        let last = || self.nonces.lock().get(&(origin, token.is_some())).cloned();
        if let Some(nonce) = nonce.map(str::to_owned).or_else(last) {
            claims["nonce"] = nonce.into();
        }
        let sensitive = |text: &str| {
            let mut value = HeaderValue::from_str(text).map_err(|_| failed())?;
            value.set_sensitive(true);
            Ok::<_, Error>(value)
        };
        if let Some(token) = token {
            claims["ath"] = BASE64_URL_SAFE_NO_PAD.encode(Fingerprint::of(token).0).into();
            request.headers_mut().insert(AUTHORIZATION, sensitive(&format!("DPoP {token}"))?);
        }
        let proof = jsonwebtoken::encode(&self.header, &claims, &self.key).map_err(|_| failed())?;
        request.headers_mut().insert("dpop", sensitive(&proof)?);
        Ok(request)
    }

    /// Keeps the nonce of an answer for the next proof, and returns it.
    pub fn note_nonce(&self, url: &url::Url, is_resource: bool, answer: &HeaderMap) -> Option<String> {
        let nonce = answer.get(NONCE_HEADER)?.to_str().ok()?.to_owned();
        self.nonces.lock().insert((url.origin().ascii_serialization(), is_resource), nonce.clone());
        Some(nonce)
    }
}
