//! `valetkey client`

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, Subcommand};
use serde::Serialize;

use super::manager::facts;
use super::output::{collect, new_secret, note};
use super::{Context, input};
use crate::crypto::secret::Secret;
use crate::policy::client_metadata::IdTokenAlgorithm;
use crate::policy::scope::Level;
use crate::policy::settings::on_or_off;
use crate::policy::text::without_bom;
use crate::policy::time::Time;
use crate::service::clients::{ClientAuth, ClientEdit, ClientOptions, NewClient};
use crate::service::model::{Client, ClientOrigin};

const MAX_DOCUMENT: usize = 64 * 1024;

#[derive(Subcommand)]
pub enum Command {
    /// Add a client
    Add {
        /// What people see on the consent page
        name: String,
        /// It has no secret, like an app on a person's computer
        #[arg(long)]
        public: bool,
        /// It authenticates with private_key_jwt; the file is its public JWK Set
        #[arg(long, value_name = "FILE", conflicts_with = "public")]
        jwks: Option<PathBuf>,
        /// Where people are sent back to
        #[arg(long, value_name = "URI")]
        redirect_uri: Vec<String>,
        /// Limit it to this resource. Unless it is public, it can also get tokens there as a machine
        #[arg(long, value_name = "NAME", requires = "scope")]
        resource: Option<String>,
        /// The most that it can get, at that resource or else at any: read or create
        #[arg(long, value_name = "LEVEL", value_parser = input::level)]
        scope: Option<Level>,
        #[command(flatten)]
        options: Options,
    },
    /// Change a client. Its grants go on, and a client that describes itself cannot undo what is set here
    Set {
        /// Its name or id
        client: String,
        /// What people see on the consent page
        #[arg(long)]
        name: Option<String>,
        /// Where people are sent back to, or none. These replace all that it has
        #[arg(long, value_name = "URI")]
        redirect_uri: Vec<String>,
        #[command(flatten)]
        options: Options,
        /// Let a client that describes itself change what admins have set on it before
        #[arg(long)]
        unlock: bool,
    },
    /// Show a client
    Show {
        /// Its name or id
        client: String,
    },
    /// List clients
    List,
    /// Keep a copy of a client's metadata document, and never fetch it again
    Pin {
        /// The client's id
        url: String,
        /// The document, if it cannot be fetched from here
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Make a new secret, which also brings a revoked machine client back
    RotateSecret {
        /// Its name or id
        client: String,
        /// How long the old secret keeps working
        #[arg(long, value_name = "SPAN", default_value = "24h", value_parser = input::span)]
        overlap: Duration,
    },
    /// Replace the public keys of a client, which also brings a revoked machine client back
    SetKeys {
        /// Its name or id
        client: String,
        /// Its public JWK Set
        #[arg(long, value_name = "FILE")]
        jwks: PathBuf,
    },
    /// Delete a client and revoke its grants. A machine client's service account is deleted too
    Delete {
        /// Its name or id
        client: String,
    },
}

#[derive(Args, Default, PartialEq)]
pub struct Options {
    /// Where people may be sent after it has signed them out, or none. These replace all that it has
    #[arg(long, value_name = "URI")]
    post_logout_redirect_uri: Vec<String>,
    /// Give it only tokens that are bound to a key with DPoP [default: off]
    #[arg(long, value_name = "on|off", value_parser = on_or_off, num_args = 0..=1, default_missing_value = "on")]
    require_dpop: Option<bool>,
    /// Take its authorization requests only if it has pushed them to /par [default: off]
    #[arg(long, value_name = "on|off", value_parser = on_or_off, num_args = 0..=1, default_missing_value = "on")]
    require_par: Option<bool>,
    /// What signs its ID tokens: RS256 or ES256 [default: RS256]
    #[arg(long, value_name = "NAME")]
    id_token_algorithm: Option<IdTokenAlgorithm>,
}

#[derive(Serialize)]
struct Shown<'a> {
    client_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_secret: Option<&'a str>,
    name: &'a str,
    origin: ClientOrigin,
    redirect_uris: &'a [String],
    post_logout_redirect_uris: &'a [String],
    require_dpop: bool,
    require_par: bool,
    id_token_algorithm: IdTokenAlgorithm,
    /// What an admin has set on a client that describes itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    locked: Vec<&'static str>,
    /// A machine client's own grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    grant_id: Option<&'a str>,
    created_at: Time,
}

impl Command {
    pub async fn run(self, Context { service, operator, out }: &Context) -> Result<()> {
        match self {
            Self::Add { name, public, jwks, redirect_uri, resource, scope, options } => {
                let auth = match jwks {
                    Some(path) => ClientAuth::Keys(read_jwks(&path)?),
                    None if public => ClientAuth::Public,
                    None => ClientAuth::Secret,
                };
                let (resource, level) = (resource.as_deref(), scope.unwrap_or(Level::Create));
                let new = NewClient { name: &name, auth, redirect_uris: &redirect_uri, resource, level };
                let (client, secret) = service.clients.add(operator, new, options.into()).await?;
                let mut text = format!("Added {}.\n\n  client_id      {}", client.name, client.id);
                if let Some(secret) = &secret {
                    text.push_str(&format!("\n  client_secret  {}\n\nThe secret is shown only now.", secret.expose()));
                }
                out.result(Shown::of(&client, secret.as_ref()), text)?;
                service.clients.machine_warning(operator, &client).await?.into_iter().for_each(note);
                Ok(())
            }
            Self::Set { client, name, redirect_uri, options, unlock } => {
                let is_edit = name.is_some() || !redirect_uri.is_empty() || options != Options::default() || unlock;
                ensure!(is_edit, "say what to change; `valetkey client set --help` lists the options");
                let (name, redirect_uris) = (name.as_deref(), replacement(redirect_uri));
                let edit = ClientEdit { name, redirect_uris, options: options.into(), unlocks: unlock };
                let client = service.clients.edit(operator, &client, edit).await?;
                let shown = Shown::of(&client, None);
                out.result(&shown, format!("Saved.\n\n{}", shown.facts()))
            }
            Self::Show { client } => {
                let client = service.clients.get(operator, &client).await?;
                let shown = Shown::of(&client, None);
                out.result(&shown, shown.facts())
            }
            Self::List => {
                let page = async |after: Option<&str>, limit| service.clients.list(operator, after, limit).await;
                let clients = collect(None, |client: &Client| &client.id, page).await?;
                let clients: Vec<_> = clients.iter().map(|client| Shown::of(client, None)).collect();
                out.table(&clients, ["CLIENT ID", "NAME", "ORIGIN", "REDIRECT URIS"], |shown| {
                    [shown.client_id, shown.name, shown.origin.as_str(), &shown.redirect_uris.join(" ")]
                        .map(String::from)
                })
            }
            Self::Pin { url, file } => {
                let document = file.map(|path| input::file(&path, MAX_DOCUMENT)).transpose()?;
                let client = service.clients.pin_document(operator, &url, document.as_deref()).await?;
                let text =
                    format!("Pinned {}, which redirects to: {}", client.name, client.metadata.redirect_uris.join(" "));
                out.result(Shown::of(&client, None), text)
            }
            Self::RotateSecret { client, overlap } => {
                let before = service.clients.get(operator, &client).await?;
                let (client, secret) = service.clients.rotate_secret(operator, &before.id, overlap).await?;
                service.clients.machine_warning(operator, &client).await?.into_iter().for_each(note);
                let is_back = client.machine_grant_id != before.machine_grant_id;
                let text = new_secret(&client.id, &secret, if is_back { Duration::ZERO } else { overlap });
                out.result(Shown::of(&client, Some(&secret)), text)
            }
            Self::SetKeys { client, jwks } => {
                let client = service.clients.replace_keys(operator, &client, &read_jwks(&jwks)?).await?;
                service.clients.machine_warning(operator, &client).await?.into_iter().for_each(note);
                out.result(Shown::of(&client, None), format!("Only these keys work for {} now.", client.name))
            }
            Self::Delete { client } => {
                let account = service
                    .clients
                    .service_account_of(operator, &service.clients.get(operator, &client).await?)
                    .await?;
                let client = service.clients.delete(operator, &client).await?;
                let with = account.map(|user| format!(" with its service account {}", user.name)).unwrap_or_default();
                out.result(
                    Shown::of(&client, None),
                    format!("{} was deleted{with}, and its grants are revoked.", client.name),
                )
            }
        }
    }
}

/// `None` if the option was not given.
fn replacement(uris: Vec<String>) -> Option<Vec<String>> {
    match uris.as_slice() {
        [] => None,
        [only] if only.trim().eq_ignore_ascii_case("none") => Some(Vec::new()),
        _ => Some(uris),
    }
}

impl From<Options> for ClientOptions {
    fn from(Options { post_logout_redirect_uri, require_dpop, require_par, id_token_algorithm }: Options) -> Self {
        let post_logout_redirect_uris = replacement(post_logout_redirect_uri);
        Self { require_dpop, require_par, post_logout_redirect_uris, id_token_algorithm }
    }
}

fn read_jwks(path: &Path) -> Result<serde_json::Value> {
    let bytes = input::file(path, MAX_DOCUMENT)?;
    let json = serde_json::from_slice(without_bom(&bytes));
    json.with_context(|| format!("{} is not JSON", path.display()))
}

impl<'a> Shown<'a> {
    fn of(client: &'a Client, secret: Option<&'a Secret>) -> Self {
        Self {
            client_id: &client.id,
            client_secret: secret.map(Secret::expose),
            name: &client.name,
            origin: client.origin,
            redirect_uris: &client.metadata.redirect_uris,
            post_logout_redirect_uris: &client.metadata.post_logout_redirect_uris,
            require_dpop: client.metadata.dpop_bound_access_tokens,
            require_par: client.metadata.require_pushed_authorization_requests,
            id_token_algorithm: client.metadata.id_token_signed_response_alg.unwrap_or_default(),
            locked: client.overrides.as_ref().map(|overrides| overrides.names()).unwrap_or_default(),
            grant_id: client.machine_grant_id.as_deref(),
            created_at: client.created_at,
        }
    }

    fn facts(&self) -> String {
        let unless_empty = |text: String| Some(text).filter(|text| !text.is_empty());
        let required = |is_on| Some(if is_on { "required" } else { "optional" }.to_owned());
        facts([
            ("Name", Some(self.name.into())),
            ("Client id", Some(self.client_id.into())),
            ("Origin", Some(self.origin.as_str().into())),
            ("Redirect URIs", unless_empty(self.redirect_uris.join(" "))),
            ("After sign-out", unless_empty(self.post_logout_redirect_uris.join(" "))),
            ("DPoP", required(self.require_dpop)),
            ("Pushed requests", required(self.require_par)),
            ("ID tokens", Some(self.id_token_algorithm.as_str().into())),
            ("Locked", unless_empty(self.locked.join(", "))),
            ("Grant", self.grant_id.map(str::to_owned)),
        ])
    }
}
