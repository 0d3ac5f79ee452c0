//! Who valetkey is at an authorization server: a given client, its metadata document, or a registration.

use base64::prelude::*;
use http::Method;
use http::header::AUTHORIZATION;
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;
use url::form_urlencoded::byte_serialize;

use super::{Issuer, OAuth, is_private, refusal};

const SECRET_BASIC: &str = "client_secret_basic";
const SECRET_POST: &str = "client_secret_post";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    /// How the secret is sent.
    method: Option<String>,
}

/// For a registration and, with a `client_id`, for the metadata document.
pub fn client_metadata(redirect_uri: &str) -> Value {
    json!({
        "client_name": "valetkey",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
        "application_type": if redirect_uri.starts_with("https:") { "web" } else { "native" },
    })
}

impl Client {
    pub fn given(id: String, secret: Option<String>) -> Self {
        Self { id, secret, method: None }
    }

    /// With the way of sending its secret that this server takes.
    pub fn at(self, issuer: &Issuer) -> Self {
        Self { method: self.method.or_else(|| Some(issuer.method_among(&[SECRET_BASIC, SECRET_POST]).into())), ..self }
    }

    pub(super) fn post<'a>(&'a self, request: RequestBuilder, mut form: Vec<(&'a str, &'a str)>) -> RequestBuilder {
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        form.push(("client_id", &self.id));
        match (self.secret.as_deref(), self.method.as_deref()) {
            (Some(secret), Some(SECRET_POST)) => request.form(&[&form[..], &[("client_secret", secret)]].concat()),
            (None, _) | (_, Some("none")) => request.form(&form),
            (Some(secret), _) => {
                let pair = BASE64_STANDARD.encode(format!("{}:{}", encoded(&self.id), encoded(secret)));
                request.header(AUTHORIZATION, format!("Basic {pair}")).form(&form)
            }
        }
    }
}

impl Issuer {
    /// The client that `document` describes, if this server reads such documents and is likely to reach ours.
    pub async fn client_by_document(&self, document: &str) -> Option<Client> {
        let url = Url::parse(document).ok().filter(|url| url.scheme() == "https")?;
        let is_read = self.client_id_metadata_document_supported == Some(true);
        (is_read && (self.registration_endpoint.is_none() || !is_private(&url).await))
            .then(|| Client::given(document.into(), None))
    }

    /// The first that it lists. One that lists none takes Basic (RFC 8414 §2).
    fn method_among(&self, methods: &[&'static str]) -> &'static str {
        let is_listed =
            |method: &&&str| self.token_endpoint_auth_methods_supported.iter().flatten().any(|it| it == **method);
        methods.iter().find(is_listed).unwrap_or(&SECRET_BASIC)
    }
}

impl OAuth<'_> {
    /// RFC 7591.
    pub async fn register(&self, issuer: &Issuer, redirect_uri: &str) -> Result<Client, String> {
        const WHAT: &str = "registration endpoint";
        let endpoint = issuer.registration_endpoint.as_ref().ok_or_else(|| {
            format!(
                "the server lets no client register itself. The operator can register one there with the redirect URI \
                 {redirect_uri}, and give its id to `valetkey resource set` with --upstream-client-id"
            )
        })?;
        let (mut metadata, asked) =
            (client_metadata(redirect_uri), issuer.method_among(&["none", SECRET_POST, SECRET_BASIC]));
        metadata["token_endpoint_auth_method"] = asked.into();
        issuer.scope.iter().for_each(|scope| metadata["scope"] = scope.as_str().into());
        let (status, answer) = self.ask(WHAT, Method::POST, endpoint, |request| request.json(&metadata)).await?;
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let id = text("client_id").filter(|_| status.is_success()).ok_or_else(|| refusal(WHAT, status, &answer))?;
        Ok(Client {
            id,
            secret: text("client_secret"),
            method: text("token_endpoint_auth_method").or(Some(asked.into())),
        })
    }
}
