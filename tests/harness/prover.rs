//! A client's DPoP key.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::jwt::{ClientKey, encode};
use super::{Reply, TestApp, random, send};

pub struct Prover(pub ClientKey);

impl Prover {
    pub fn new() -> Self {
        Self(ClientKey::new("ES256", "dpop"))
    }

    /// RFC 7638, written out.
    pub fn thumbprint(&self) -> String {
        let members = ["crv", "e", "kty", "n", "x", "y"].into_iter();
        let members = members.filter_map(|name| Some(format!("\"{name}\":{}", self.0.jwk.get(name)?)));
        encode(digest(&SHA256, format!("{{{}}}", members.collect::<Vec<_>>().join(",")).as_bytes()))
    }

    pub fn header(&self) -> Value {
        json!({ "typ": "dpop+jwt", "alg": self.0.jwk["alg"], "jwk": self.0.jwk })
    }

    /// For a request such as `POST https://...`.
    pub fn claims(&self, app: &TestApp, request: &str, token: Option<&str>) -> Value {
        let (method, url) = request.split_once(' ').unwrap();
        let (id, ath) = (encode(random::<12>().unwrap()), token.map(|token| encode(digest(&SHA256, token.as_bytes()))));
        json!({ "jti": id, "htm": method, "htu": url, "iat": app.now().seconds(), "ath": ath })
    }

    pub fn proof(&self, app: &TestApp, request: &str, token: Option<&str>, nonce: Option<&str>) -> String {
        let mut claims = self.claims(app, request, token);
        claims["nonce"] = json!(nonce);
        self.0.sign(&self.header(), &claims)
    }

    /// With the nonce that the endpoint asks for.
    pub async fn proof_for(&self, app: &TestApp, path: &str) -> String {
        let request = format!("POST {}{path}", app.issuer);
        let first = app.post(path).header("dpop", self.proof(app, &request, None, None));
        let challenge = send(first.form(&[("grant_type", "any")])).await;
        challenge.expect_error(400, "use_dpop_nonce", "DPoP-Nonce");
        self.proof(app, &request, None, challenge.header("dpop-nonce"))
    }

    pub async fn post(&self, app: &TestApp, path: &str, form: &[(&str, &str)]) -> Reply {
        send(app.post(path).header("dpop", self.proof_for(app, path).await).form(form)).await
    }

    /// A bound access token for an API key.
    pub async fn exchange(&self, app: &TestApp, key: &str) -> String {
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", key),
        ];
        self.post(app, "/token", &form).await.expect(200).json()["access_token"].as_str().unwrap().into()
    }
}
