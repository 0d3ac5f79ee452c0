//! `valetkey login`, `logout`, `status` and `token`

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::{Context, Server};
use crate::cli::input;
use crate::cli::output::{note, or_dash, table};
use crate::clock::Clock;
use crate::policy::scope::{Level, Scope};
use crate::policy::time::Time;
use crate::remote::file::{CredentialsFile, Held};
use crate::remote::sign_in::{Prompt, SignedIn};
use crate::remote::{TOKEN_VARIABLE, from_environment};

#[derive(Args)]
#[command(after_help = "Examples:
  valetkey login https://auth.example.com/mcp/studio --scope create
  valetkey login https://auth.example.com/mcp/studio --key-stdin < key.txt")]
pub struct Login {
    #[command(flatten)]
    server: Server,
    /// What to ask for: read or create, and after it any of the server's own scopes. You choose in the browser
    #[arg(long, default_value = "read", value_parser = scope)]
    scope: Scope,
    /// A public client that an administrator added, where clients may not register themselves
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Store an API key from standard input instead
    #[arg(long, conflicts_with_all = ["scope", "client_id"])]
    key_stdin: bool,
    /// Get Bearer tokens, even where tokens can be bound to a private key on this computer with DPoP
    #[arg(long, conflicts_with = "key_stdin")]
    no_dpop: bool,
}

#[derive(Args)]
#[command(after_help = "Examples:
  valetkey logout https://auth.example.com/mcp/studio
  valetkey logout --all")]
pub struct Logout {
    /// The URL that was given to login
    #[arg(value_name = "RESOURCE_URL", required_unless_present = "all")]
    url: Option<String>,
    /// Of every server
    #[arg(long, conflicts_with = "url")]
    all: bool,
    /// Forget a grant even if it cannot be revoked
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
#[command(after_help = "Examples:
  valetkey status
  valetkey status \"$URL\" || valetkey login \"$URL\"")]
pub struct Status {
    /// Only this server. Exits with 1 unless a credential for it is held and has not expired
    #[arg(value_name = "RESOURCE_URL")]
    url: Option<String>,
}

#[derive(Args)]
#[command(after_help = "Example:
  STUDIO_TOKEN=$(valetkey token https://studio.example.com/api) ./nightly-export")]
pub struct Token {
    #[command(flatten)]
    server: Server,
}

/// What may be shown of a credential.
#[derive(Serialize)]
struct Shown<'a> {
    resource: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    issuer: Option<&'a str>,
    kind: &'static str,
    /// Whether its tokens are bound to a private key on this computer.
    dpop: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    scope: Option<&'a str>,
    signed_in_at: Time,
    /// Unless a grant is used before then.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Time>,
    expired: bool,
}

impl Login {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let remote = context.remote(&self.server.url)?;
        let show = |Prompt { url, code, lifetime }| {
            let minutes = lifetime.as_secs().div_ceil(60);
            note(format_args!("Open this page, and check that it shows the code {code}:\n\n  {url}\n"));
            note(format_args!("Waiting for your answer, for up to {minutes} minutes."));
        };
        let SignedIn { held, left_behind } = if self.key_stdin {
            remote.keep_key(&input::secret("Key")?).await?
        } else {
            remote.sign_in(&self.scope, self.client_id.as_deref().map(str::trim), self.no_dpop, show).await?
        };
        if let Some(error) = left_behind {
            let advice = "Revoke it at the issuer's page /applications.";
            note(format_args!("The grant that this replaces was not revoked: {}", error.advising(advice)));
        }
        note_variable();
        let (resource, kind) = (remote.resource(), held.kind());
        let scope = held.scope.as_ref().map(|scope| format!(" that has the scope \"{scope}\"")).unwrap_or_default();
        // A query limits what the assistant may do, so it stays.
        let query = url::Url::parse(self.server.url.trim()).ok().and_then(|url| url.query().map(str::to_owned));
        let target = query.map_or(resource.to_owned(), |query| format!("'{resource}?{query}'"));
        let text = format!(
            "Signed in to {resource} with a {kind}{scope}.\nHave your assistant start: valetkey connect {target}"
        );
        context.show(Shown::of(resource, &held), &text)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Logout {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let urls = match self.url {
            Some(url) => vec![url],
            None => CredentialsFile::locate()?.read()?.credentials.into_keys().collect(),
        };
        let (mut records, mut lines, mut code) = (Vec::new(), Vec::new(), ExitCode::SUCCESS);
        for url in urls {
            let remote = context.remote(&url)?;
            let resource = remote.resource();
            match remote.sign_out(self.force).await {
                Ok(None) => {}
                Ok(Some((held, revoked))) => {
                    let kind = held.kind();
                    records.push(json!({ "resource": resource, "kind": kind, "revoked": revoked }));
                    let page = if kind == "key" { "/keys" } else { "/applications" };
                    lines.push(if revoked {
                        format!("Revoked and forgot the {kind} for {resource}.")
                    } else {
                        let issuer = held.issuer.unwrap_or_default();
                        format!("Forgot the {kind} for {resource}. It works until it is revoked at {issuer}{page}.")
                    });
                }
                Err(error) => {
                    note(format_args!("error: {error}"));
                    code = ExitCode::FAILURE;
                }
            }
        }
        if lines.is_empty() && code == ExitCode::SUCCESS {
            lines.push("There was nothing to forget. `valetkey status` shows what is held.".into());
        }
        note_variable();
        context.show(records, &lines.join("\n"))?;
        Ok(code)
    }
}

impl Status {
    pub(super) fn run(self, context: &Context) -> Result<ExitCode> {
        let only = self.url.map(|url| context.remote(&url)).transpose()?;
        let only = only.as_ref().map(|remote| remote.resource());
        let credentials = CredentialsFile::locate()?.read()?.credentials;
        let all = credentials.iter().map(|(resource, held)| Shown::of(resource, held));
        let shown: Vec<_> = all.filter(|shown| only.is_none_or(|only| only == shown.resource)).collect();
        let text = if shown.is_empty() {
            format!("Not signed in. Run `valetkey login {}`.", only.unwrap_or("RESOURCE_URL"))
        } else {
            table(["RESOURCE", "KIND", "SCOPE", "UNTIL", "DPOP"], shown.iter().map(Shown::row))
        };
        note_variable();
        context.show(&shown, &text)?;
        let is_missing = only.is_some() && shown.iter().all(|shown| shown.expired);
        Ok(if is_missing { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

impl Token {
    pub(super) async fn run(self, context: &Context) -> Result<ExitCode> {
        let access = context.remote(&self.server.url)?.unbound_access().await?;
        let mut shown = json!({ "token": access.token });
        if let Some(end) = access.expires_at {
            shown["expires_at"] = json!(end);
        }
        context.show(shown, &access.token)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl<'a> Shown<'a> {
    fn of(resource: &'a str, held: &'a Held) -> Self {
        Self {
            resource,
            issuer: held.issuer.as_deref(),
            kind: held.kind(),
            dpop: held.uses_dpop(),
            scope: held.scope.as_deref(),
            signed_in_at: held.signed_in_at,
            until: held.until(),
            expires_at: held.expires_at,
            expired: held.until().is_some_and(|until| until <= Clock::default().now()),
        }
    }

    fn row(&self) -> [String; 5] {
        let until = match (self.until, self.expires_at) {
            (None, _) => "not known here".into(),
            (Some(until), _) if self.expired => format!("{until} (expired)"),
            (Some(until), Some(end)) if until < end => format!("{until}, or with use {end}"),
            (Some(until), _) => until.to_string(),
        };
        [
            self.resource.into(),
            self.kind.into(),
            or_dash(self.scope),
            until,
            if self.dpop { "yes" } else { "no" }.into(),
        ]
    }
}

/// The level must be named, because the issuer would drop a misspelt one as an unknown scope.
fn scope(text: &str) -> Result<Scope, String> {
    let (mut level, mut extras) = (None, BTreeSet::new());
    for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
        match word.parse::<Level>() {
            Ok(named) => level = level.max(Some(named)),
            Err(_) => drop(extras.insert(word.to_owned())),
        }
    }
    Ok(Scope { level: level.ok_or("use read or create")?, extras })
}

fn note_variable() {
    if !matches!(from_environment(), Ok(None)) {
        note(format_args!("{TOKEN_VARIABLE} is set, and is used in place of any stored credential."));
    }
}
