//! The steps of an OAuth client.

use serde_json::{Value, json};

use super::{Browser, Reply, TestApp, TestResource, send};

pub const REDIRECT_URI: &str = "http://127.0.0.1:7777/callback";
/// The example pair of RFC 7636, appendix B.
pub const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
pub const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

#[derive(Clone, Debug)]
pub struct Grant {
    pub id: String,
    pub client_id: String,
    pub access_token: String,
    pub refresh_token: String,
}

impl TestApp {
    pub async fn register(&self, metadata: Value) -> Reply {
        send(self.post("/register").json(&metadata)).await
    }

    /// Registers a public client that redirects to [`REDIRECT_URI`], and returns its id.
    pub async fn public_client(&self) -> String {
        let metadata = json!({ "client_name": "Test client", "redirect_uris": [REDIRECT_URI], "token_endpoint_auth_method": "none" });
        self.register(metadata).await.expect(201).json()["client_id"].as_str().unwrap().into()
    }

    /// The path of a valid request. `changes` replace parameters of the same name; an empty value removes one.
    pub fn authorize_path(&self, client_id: &str, changes: &[(&str, &str)]) -> String {
        let usual = [
            ("response_type", "code"),
            ("client_id", client_id),
            ("redirect_uri", REDIRECT_URI),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("state", "the state"),
        ];
        let kept = usual.iter().filter(|(name, _)| !changes.iter().any(|(changed, _)| changed == name));
        let params = kept.chain(changes).filter(|(_, value)| !value.is_empty());
        url::form_urlencoded::Serializer::for_suffix("/authorize?".to_owned(), "/authorize?".len())
            .extend_pairs(params)
            .finish()
    }

    pub async fn token(&self, form: &[(&str, &str)]) -> Reply {
        send(self.post("/token").form(form)).await
    }

    pub async fn redeem(&self, client_id: &str, code: &str) -> Reply {
        let grant = [("grant_type", "authorization_code"), ("code", code), ("code_verifier", VERIFIER)];
        self.token(&[&grant[..], &[("client_id", client_id), ("redirect_uri", REDIRECT_URI)]].concat()).await
    }

    pub async fn refresh(&self, client_id: &str, refresh_token: &str) -> Reply {
        self.token(&[("grant_type", "refresh_token"), ("client_id", client_id), ("refresh_token", refresh_token)]).await
    }

    /// The whole code flow with a new client, for the person signed in to `browser`.
    pub async fn grant(&self, browser: &Browser, resource: &TestResource, level: &str) -> Grant {
        let client_id = self.public_client().await;
        let code = browser.allow(&self.authorize_path(&client_id, &[("resource", &resource.uri)]), level).await;
        let tokens = self.redeem(&client_id, &code).await.expect(200).json();
        let token = |name: &str| tokens[name].as_str().unwrap().to_owned();
        let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token("access_token")).unwrap();
        Grant {
            id: claims["credential_id"].as_str().unwrap().into(),
            client_id,
            access_token: token("access_token"),
            refresh_token: token("refresh_token"),
        }
    }
}

impl Browser {
    /// Opens an authorization request, allows it at `level`, and returns the code.
    pub async fn allow(&self, path: &str, level: &str) -> String {
        let form = self.get(path).await.expect(200).form("[name=decision]");
        let answer = self.submit(&form.set("level", level).set("decision", "allow")).await.expect(303);
        answer.redirect_params().remove("code").unwrap_or_else(|| panic!("no code in {:?}", answer.header("location")))
    }
}
