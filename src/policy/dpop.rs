//! DPoP proofs (RFC 9449): that whoever sends a request holds a private key.

mod seen;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::seen::{Seen, Sighting};
use super::audience;

/// The header that carries a proof, and the one that carries a nonce.
pub const HEADER: &str = "dpop";
pub const NONCE_HEADER: &str = "dpop-nonce";
/// Newer libraries write `Ed25519` for `EdDSA`.
pub const ALGORITHMS: [&str; 6] = ["ES256", "ES384", "RS256", "PS256", "EdDSA", "Ed25519"];
/// Causes of refusal that valetkey and the offline guard both give.
pub const NOT_BOUND: &str = "this credential is bound to no key; send it as `Authorization: Bearer ...`";
pub const USED_BEFORE: &str = "it has been used before; make a new one for each request";
/// How far `iat` may be from now, either way, in seconds. MCP allows no more.
const WINDOW: i64 = 5 * 60;
/// Room for the largest RSA key and a long URL.
const MAX_PROOF: usize = 8 * 1024;
const MAX_ID: usize = 256;
const PRIVATE_MEMBERS: [&str; 8] = ["d", "p", "q", "dp", "dq", "qi", "oth", "k"];

/// The request that a proof must have been made for.
pub struct Request<'a> {
    pub method: &'a str,
    /// Each way in which a client may have written its URL.
    pub urls: &'a [String],
    /// The access token that came with it, if any.
    pub token: Option<&'a str>,
}

/// Signed by its key, for this request, and about now. Whether it was used before is still open.
pub struct Proof {
    /// Of the key (RFC 7638).
    pub thumbprint: String,
    pub id: String,
    pub nonce: Option<String>,
    /// The last second in which it is accepted.
    pub until: i64,
}

#[derive(Deserialize)]
struct Header {
    typ: Option<String>,
    alg: String,
    jwk: Option<Map<String, Value>>,
    crit: Option<Value>,
}

#[derive(Deserialize)]
struct Claims {
    jti: Option<String>,
    htm: Option<String>,
    htu: Option<String>,
    // NumericDate may have a fraction.
    iat: Option<f64>,
    ath: Option<String>,
    nonce: Option<String>,
}

/// §4.3, but for the nonce and the key's binding. `now` is in seconds. An error completes "the proof is refused: ...".
pub fn verify(proof: &str, request: &Request<'_>, now: i64) -> Result<Proof, String> {
    if proof.len() > MAX_PROOF {
        return Err(format!("it is longer than {MAX_PROOF} bytes"));
    }
    let malformed = || "it is not one signed JWT".to_owned();
    let (signed_part, signature) = proof.trim().rsplit_once('.').ok_or_else(malformed)?;
    let (header, claims) = signed_part.split_once('.').ok_or_else(malformed)?;
    let (header, claims): (Header, Claims) = decode(header).zip(decode(claims)).ok_or_else(malformed)?;
    if header.typ.is_none_or(|typ| typ.to_ascii_lowercase().trim_start_matches("application/") != "dpop+jwt") {
        return Err("its typ is not dpop+jwt".into());
    }
    if header.crit.is_some() {
        return Err("its header has crit".into());
    }
    let (jwk, algorithm) = public_key(header.jwk.ok_or("its header has no jwk")?, &header.alg)?;

    let id = claims.jti.filter(|id| (1..=MAX_ID).contains(&id.len()));
    let id = id.ok_or_else(|| format!("it has no jti of 1 to {MAX_ID} bytes"))?;
    if claims.htm.as_deref() != Some(request.method) {
        return Err("its htm is not the request's method".into());
    }
    if !claims.htu.is_some_and(|named| request.urls.iter().any(|url| is_same_url(&named, url))) {
        let expected = request.urls.first().map_or("", |url| without_query(url));
        return Err(format!("its htu is not the request's URL, {}", &expected[..expected.floor_char_boundary(300)]));
    }
    let issued_at = claims.iat.ok_or("it has no iat")? as i64;
    if issued_at.abs_diff(now) > WINDOW.unsigned_abs() {
        return Err(format!("its iat is more than {} minutes from now; check the client's clock", WINDOW / 60));
    }
    if request.token.is_some_and(|token| claims.ath != Some(token_hash(token))) {
        return Err("its ath is not the hash of the access token".into());
    }
    let key = DecodingKey::from_jwk(&jwk).ok();
    let verifies = |key| jsonwebtoken::crypto::verify(signature, signed_part.as_bytes(), &key, algorithm).ok();
    let thumbprint = jwk.thumbprint(ThumbprintHash::SHA256).ok().filter(|_| key.and_then(verifies) == Some(true));
    let thumbprint = thumbprint.ok_or("its signature does not verify with its jwk")?;
    Ok(Proof { thumbprint, id, nonce: claims.nonce, until: issued_at + WINDOW })
}

/// [`verify`], for a token that is bound to the key with this thumbprint.
pub fn verify_bound(proof: &str, request: &Request<'_>, thumbprint: &str, now: i64) -> Result<Proof, String> {
    let proof = verify(proof, request, now)?;
    if proof.thumbprint != thumbprint {
        return Err("the token is bound to another key".into());
    }
    Ok(proof)
}

/// The claim `ath`.
pub fn token_hash(token: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, token.as_bytes()))
}

/// A challenge up to its `scope`. A request that had no credential gets no `error` (RFC 6750 §3.1).
pub fn challenge_opening(is_dpop: bool, error: Option<&str>) -> String {
    let error = error.map(|code| format!("error=\"{code}\", ")).unwrap_or_default();
    if is_dpop { format!("DPoP {error}algs=\"{}\", ", ALGORITHMS.join(" ")) } else { format!("Bearer {error}") }
}

/// The URLs that a client may have dialled, where a server saw `url`. A proxy between them may have taken off a
/// leading part of the path of the resource's URI.
pub fn urls_behind_proxy(resource_uri: &str, url: &str) -> Vec<String> {
    let resource = audience::canonical(resource_uri).unwrap_or_default();
    let resource = without_query(&resource);
    let path = &url[audience::origin(url).len()..];
    let ends = resource.match_indices('/').map(|(at, _)| at).chain([resource.len()]).skip(3);
    std::iter::once(url.to_owned()).chain(ends.map(|end| format!("{}{path}", &resource[..end]))).collect()
}

/// The key, if it is a public one of the kind that `alg` needs.
fn public_key(mut members: Map<String, Value>, alg: &str) -> Result<(Jwk, Algorithm), String> {
    if PRIVATE_MEMBERS.iter().any(|name| members.contains_key(*name)) {
        return Err("its jwk holds a private key".into());
    }
    // Whatever else a library has put there is no part of the key.
    members.retain(|name, _| ["kty", "crv", "x", "y", "n", "e"].contains(&name.as_str()));
    let jwk = Jwk::deserialize(Value::Object(members)).map_err(|_| "its jwk is not a public key")?;
    let algorithm = match (alg, &jwk.algorithm) {
        ("ES256", AlgorithmParameters::EllipticCurve(key)) if key.curve == EllipticCurve::P256 => Algorithm::ES256,
        ("ES384", AlgorithmParameters::EllipticCurve(key)) if key.curve == EllipticCurve::P384 => Algorithm::ES384,
        ("RS256", AlgorithmParameters::RSA(_)) => Algorithm::RS256,
        ("PS256", AlgorithmParameters::RSA(_)) => Algorithm::PS256,
        ("EdDSA" | "Ed25519", AlgorithmParameters::OctetKeyPair(_)) => Algorithm::EdDSA,
        _ => return Err(format!("its alg must be one of {}, and fit its jwk", ALGORITHMS.join(", "))),
    };
    Ok((jwk, algorithm))
}

fn is_same_url(one: &str, other: &str) -> bool {
    let (one, other) = (without_query(one), without_query(other));
    one == other || audience::canonical(one).is_ok_and(|one| audience::canonical(other) == Ok(one))
}

fn without_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or_default()
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_may_have_taken_off_only_a_leading_part_of_the_resources_path() {
        let seen = "https://a.example/mcp";
        assert_eq!(urls_behind_proxy("https://a.example", seen), [seen]);
        assert_eq!(
            urls_behind_proxy("https://A.example:443/team/mcp/", seen),
            [seen, "https://a.example/team/mcp", "https://a.example/team/mcp/mcp"]
        );
    }

    #[test]
    fn urls_are_compared_as_rfc_3986_normalises_them() {
        assert!(is_same_url("HTTPS://A.example:443/%7ea/?x#y", "https://a.example/~a"));
        for other in ["http://a.example/a", "https://a.example:8/a", "https://a.example/A", "https://a.example/a/b", ""]
        {
            assert!(!is_same_url(other, "https://a.example/a"), "{other}");
        }
    }
}
