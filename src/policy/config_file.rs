//! The whole configuration as one TOML file. The comments on its fields are what an editor shows.

mod difference;
mod read;
mod schema;
mod write;

use std::collections::BTreeMap;
use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::difference::differences;
pub use self::read::Source;
pub use self::schema::schema;
pub use self::write::{dotted, render};

pub type Named<T> = BTreeMap<String, T>;

/// valetkey's configuration, for `valetkey apply`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "valetkey")]
pub struct File {
    #[schemars(schema_with = "schema::settings")]
    pub settings: Named<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<Mail>,
    /// Other ways to sign in, by name.
    pub providers: Named<Provider>,
    /// Protected servers, by name.
    pub resources: Named<Resource>,
    /// Groups, by name.
    pub groups: Named<Group>,
    /// The users that have an exception or are named as members. One that is missing is added, and none is removed.
    pub users: Named<User>,
    /// The OAuth clients that an admin adds, by name.
    pub clients: Named<Client>,
    /// Where notices are posted, by name.
    pub webhooks: Named<Webhook>,
}

/// Text, or where a secret is to be found.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected text in quotes, { env = \"VARIABLE\" } or { file = \"PATH\" }")]
pub enum Text {
    Plain(String),
    Secret(Reference),
}

/// Where a secret is to be found.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Reference {
    /// A variable of `valetkey apply`. If it is not set, the stored secret stays.
    Env(String),
    /// A file, from this file's folder.
    File(String),
}

/// The server through which e-mail is sent.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mail {
    /// smtps://USER:PASSWORD@HOST or smtp://USER:PASSWORD@HOST. With a password, give it as a secret.
    pub url: Text,
    /// The sender's address.
    pub from: String,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    #[schemars(extend("enum" = ["oidc", "github", "handoff"]))]
    pub kind: String,
    /// The issuer, GitHub's address, or the application's sign-in page.
    pub url: Option<String>,
    /// What the sign-in page calls it.
    pub label: Option<String>,
    pub client_id: Option<String>,
    #[schemars(with = "Option<Reference>")]
    pub client_secret: Option<Text>,
    /// A hand-off's keys, as PEM or JWK.
    pub public_keys: Option<String>,
    /// Who may join. Without it, the list that is given decides, or only the invited may.
    #[schemars(extend("enum" = ["invited", "domains", "groups", "anyone"]))]
    pub join: Option<String>,
    #[serde(default)]
    pub join_domains: Vec<String>,
    /// As the provider names them.
    #[serde(default)]
    pub join_groups: Vec<String>,
    /// The most users, if anyone may join.
    pub max_users: Option<u32>,
    /// The claim that lists a person's groups, if it is not `groups`.
    pub groups_claim: Option<String>,
    /// With false, it is never asked again about a person.
    pub recheck: Option<bool>,
    /// Its ID-JAGs give clients access without a consent page.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub id_jag: bool,
    /// Without it, a provider that an admin has turned off stays off.
    pub disabled: Option<bool>,
}

/// It has one of `uri`, `upstream` and `command`.
#[derive(Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Resource {
    /// The URL of a server that validates credentials itself.
    pub uri: Option<String>,
    /// Where the gateway reaches it.
    pub upstream: Option<Text>,
    /// The upstream's own headers, one on each line.
    #[schemars(with = "Option<Reference>")]
    pub upstream_header: Option<Text>,
    /// The program that the gateway runs, and its arguments.
    pub command: Vec<Text>,
    /// Where the command runs.
    pub directory: Option<String>,
    /// The command's variables.
    pub env: Named<Text>,
    #[serde(skip_serializing_if = "Not::not")]
    pub unconfined: bool,
    /// The variables that each user gives the command.
    pub user_env: Vec<String>,
    /// The headers that each user gives the upstream.
    pub user_header: Vec<String>,
    /// Each user signs in at the upstream.
    #[serde(skip_serializing_if = "Not::not")]
    pub upstream_oauth: bool,
    pub upstream_scope: Option<String>,
    pub upstream_client_id: Option<String>,
    #[schemars(with = "Option<Reference>")]
    pub upstream_client_secret: Option<Text>,
    /// For a user with no exception and no group there. Without it, none.
    #[schemars(extend("enum" = ["none", "read", "create"]))]
    pub default_access: Option<String>,
    /// The group that approves its calls, in place of each credential's owner.
    pub approvers: Option<String>,
    #[schemars(extend("enum" = ["ES256", "RS256"]))]
    pub algorithm: Option<String>,
    /// Calls a minute for each credential.
    pub rate: Option<u32>,
    #[serde(skip_serializing_if = "Not::not")]
    pub record_arguments: bool,
    /// It takes only tokens that are bound to a key with DPoP, and so no API key.
    #[serde(skip_serializing_if = "Not::not")]
    pub require_dpop: bool,
    /// Without it, a resource that an admin has paused stays paused.
    pub paused: Option<bool>,
    /// As `valetkey catalog show` writes it. [`Source::catalog`] reads it, since that needs the stored one.
    #[serde(skip_serializing, deserialize_with = "read::skip_catalog")]
    #[schemars(schema_with = "schema::catalog", description = "Its actions. Without it, the stored catalog stays.")]
    pub catalog: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    /// The provider that decides who is in it: by `claim`, or else by SCIM.
    pub provider: Option<String>,
    /// What the provider calls it. At GitHub, ORGANISATION or ORGANISATION/TEAM.
    pub claim: Option<String>,
    /// Its members are admins.
    #[serde(skip_serializing_if = "Not::not")]
    pub admins: bool,
    /// Names of users, if it has no provider.
    pub members: Vec<String>,
    /// By resource.
    pub access: Named<Access>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    /// For a user who is added. That of one who exists is not changed.
    #[schemars(extend("enum" = ["member", "admin", "service"]))]
    pub role: Option<String>,
    /// Likewise only for a user who is added.
    #[serde(skip_serializing_if = "Not::not")]
    pub disabled: bool,
    /// Their exceptions, by resource.
    pub access: Named<Access>,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Access {
    #[schemars(extend("enum" = ["none", "read", "create"]))]
    pub level: String,
    /// Without it, all.
    pub toolsets: Option<Vec<String>>,
    /// For a user: only calls in which an argument has a value, each as NAME=VALUE.
    #[serde(default)]
    pub only: Vec<String>,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// Its client_id, so that it is the same on another instance, and under another name.
    pub id: Option<String>,
    /// A secret is made and shown once, when the client is added.
    #[schemars(extend("enum" = ["public", "secret", "keys"]))]
    pub auth: String,
    /// A JWK Set, with `auth = "keys"`.
    pub jwks: Option<String>,
    #[serde(default)]
    pub redirect_uris: Vec<String>,
    /// Where people may be sent after it has signed them out.
    #[serde(default)]
    pub post_logout_redirect_uris: Vec<String>,
    /// It gets only tokens that are bound to a key with DPoP.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub require_dpop: bool,
    /// It must push its authorization requests to /par.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub require_par: bool,
    /// What signs its ID tokens. Without it, RS256.
    #[schemars(extend("enum" = ["RS256", "ES256"]))]
    pub id_token_algorithm: Option<String>,
    /// The only resource that it can ask for. Unless it is public, it also acts there without a person.
    pub resource: Option<String>,
    /// The most that it can get.
    #[schemars(extend("enum" = ["read", "create"]))]
    pub level: String,
    /// The name of the account under which it acts without a person, if that is not its own.
    pub service_account: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// A chat's URL is a secret.
    pub url: Text,
    #[schemars(extend("enum" = ["json", "slack", "teams"]))]
    pub format: Option<String>,
    /// The types of notices that it gets. Without it, all.
    #[serde(default)]
    pub events: Vec<String>,
    /// What it is signed with. Without it, one is made and shown once.
    #[schemars(with = "Option<Reference>")]
    pub secret: Option<Text>,
}
