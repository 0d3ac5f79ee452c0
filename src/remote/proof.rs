//! The client's side of DPoP (RFC 9449): a private key, and a proof for each request.

use std::collections::HashMap;
use std::mem::replace;
use std::sync::Arc;

use base64::prelude::*;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use jsonwebtoken::jwk::{Jwk, ThumbprintHash};
use jsonwebtoken::{EncodingKey, Header};
use parking_lot::Mutex;
use reqwest::Request;
use serde_json::json;

use super::discovery::{MAX_SKEW_SECONDS, seconds_ahead};
use super::{Error, Result};
use crate::clock::Clock;
use crate::crypto::random;
use crate::crypto::signing::Algorithm;
use crate::policy::dpop;

pub const ALGORITHM: Algorithm = Algorithm::Es256;
pub const INVALID_PROOF: &str = "invalid_dpop_proof";
/// The error with which a server asks for the nonce in its answer.
pub const USE_NONCE: &str = "use_dpop_nonce";

pub struct ProofKey {
    key: EncodingKey,
    header: Header,
    /// RFC 7638.
    pub thumbprint: String,
    /// By origin, and whether it is the resource.
    servers: Mutex<HashMap<(String, bool), Known>>,
}

/// What a server has said that it wants in a proof.
#[derive(Clone, Default)]
struct Known {
    nonce: Option<String>,
    /// Of this computer's clock.
    seconds_ahead: i64,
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
        Some(Arc::new(Self { key, header, thumbprint, servers: Mutex::default() }))
    }

    pub fn pkcs8(&self) -> &[u8] {
        self.key.as_bytes()
    }
}

/// The attempts at one request. It is repeated at most once for a nonce, and once for the time.
pub struct Attempts<'a> {
    key: &'a ProofKey,
    token: Option<&'a str>,
    server: (String, bool),
    known: Known,
    was_given_nonce: bool,
    was_given_time: bool,
}

impl<'a> Attempts<'a> {
    /// `token` is there if the request goes to the resource.
    pub fn new(key: &'a ProofKey, request: &Request, token: Option<&'a str>) -> Self {
        let server = (request.url().origin().ascii_serialization(), token.is_some());
        let known = key.servers.lock().get(&server).cloned().unwrap_or_default();
        Self { key, token, server, known, was_given_nonce: false, was_given_time: false }
    }

    /// The request with a new proof, and with the token.
    pub fn prove(&self, mut request: Request) -> Result<Request> {
        let failed = || Error::other("a DPoP proof cannot be made", "");
        let mut claims = json!({
            "jti": BASE64_URL_SAFE_NO_PAD.encode(random::<16>().map_err(|_| failed())?),
            "htm": request.method().as_str(),
            "htu": format!("{}{}", self.server.0, request.url().path()),
            "iat": Clock::default().now().seconds() + self.known.seconds_ahead,
        });
        if let Some(nonce) = &self.known.nonce {
            claims["nonce"] = nonce.as_str().into();
        }
        let sensitive = |text: &str| {
            let mut value = HeaderValue::from_str(text).map_err(|_| failed())?;
            value.set_sensitive(true);
            Ok::<_, Error>(value)
        };
        if let Some(token) = self.token {
            claims["ath"] = dpop::token_hash(token).into();
            request.headers_mut().insert(AUTHORIZATION, sensitive(&format!("DPoP {token}"))?);
        }
        let proof = jsonwebtoken::encode(&self.key.header, &claims, &self.key.key).map_err(|_| failed())?;
        request.headers_mut().insert(dpop::HEADER, sensitive(&proof)?);
        Ok(request)
    }

    /// Learns from an answer, and says whether a new proof could mend the `error` with which it refuses.
    pub fn should_repeat(&mut self, headers: &HeaderMap, error: Option<&str>) -> bool {
        let nonce = headers.get(dpop::NONCE_HEADER).and_then(|nonce| nonce.to_str().ok());
        let is_far_off = |ahead: &i64| (ahead - self.known.seconds_ahead).abs() > MAX_SKEW_SECONDS;
        let ahead = seconds_ahead(headers).filter(is_far_off).filter(|_| error == Some(INVALID_PROOF));
        if nonce.is_some() || ahead.is_some() {
            self.known.nonce = nonce.map(str::to_owned).or(self.known.nonce.take());
            self.known.seconds_ahead = ahead.unwrap_or(self.known.seconds_ahead);
            self.key.servers.lock().insert(self.server.clone(), self.known.clone());
        }
        match error {
            Some(USE_NONCE) => nonce.is_some() && !replace(&mut self.was_given_nonce, true),
            _ => ahead.is_some() && !replace(&mut self.was_given_time, true),
        }
    }
}
