//! `valetkey resource import`: puts the servers of an assistant's configuration behind the gateway.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use serde_json::{Map, Value, json};

use super::client_config::{self, Server};
use super::upstream::{Trial, secret_variable, try_upstream};
use crate::cli::output::{note, print};
use crate::cli::{Context, input};
use crate::service::model::{ConnectionKind, Resource};
use crate::service::resources::{Opening, ResourceEdit, resource_name};

#[derive(Args)]
pub struct Import {
    /// JSON with an `mcpServers` block, or VS Code's `servers`
    file: PathBuf,
    /// Who may use them: admins, none, or every user up to read or create
    /// [default: admins if there are members or people can join, else create]
    #[arg(long, value_name = "WHO")]
    access: Option<Opening>,
    /// Run its commands without confinement, so that they could read the master key. docker needs this
    #[arg(long)]
    unconfined: bool,
}

impl Import {
    pub async fn run(self, context: &Context) -> Result<()> {
        let in_file = || self.file.display().to_string();
        let text = String::from_utf8(input::file(&self.file, input::MAX_FILE)?)
            .ok()
            .with_context(|| format!("{} is not UTF-8 text", in_file()))?;
        let block = client_config::read(&text, &workspace_of(&self.file)?, self.unconfined, &mut asking_once())
            .with_context(in_file)?;
        let config = context.service.config().await?;

        // Everything is checked before anything is added.
        let (mut kept, mut new, mut names) = (Map::new(), Vec::new(), BTreeMap::new());
        for (key, entry) in &block.servers {
            let Some(server) = entry.server.as_ref().filter(|server| !server.leads_to(&config.issuer)) else {
                if entry.server.is_none() {
                    note(format_args!("{key:?} is disabled, and stays in the block as it is, with any secrets."));
                }
                kept.insert(key.clone(), entry.written.clone());
                continue;
            };
            let name = name_for(key)?;
            if let Some(other) = names.insert(name.clone(), key.clone()) {
                bail!("{other:?} and {key:?} would both be named {name}; rename one in the file");
            }
            context
                .service
                .resources
                .check_upstream(server.location(), server.headers())
                .with_context(|| format!("{key:?}"))?;
            let known = config.resources.by_name(&name).cloned();
            let is_same = |known| context.service.resources.has_upstream(known, server.location(), server.headers());
            ensure!(
                known.as_deref().map_or(Ok(true), is_same)?,
                "there is already a resource named {name}, with another upstream, folder, variable or header; rename \
                 {key:?} in the file, or change that one with `valetkey resource set`"
            );
            new.push((key, entry, name, server, known));
        }

        for (key, entry, name, server, known) in new {
            let uri = match known {
                Some(known) => {
                    note(format_args!("{name} is behind the gateway already, and stays as it is."));
                    known.uri.clone()
                }
                None => self.add(context, &name, server).await?.uri,
            };
            let (mut members, unknown) = entry.clients_own();
            if !unknown.is_empty() {
                note(format_args!(
                    "warning: the new entry of {key:?} leaves out {unknown:?}, which valetkey does not know"
                ));
            }
            members.extend(self.members_for(&uri).map(|(name, value)| (name.into(), value)));
            kept.insert(key.clone(), members.into());
        }
        if let Some(other) = &block.other {
            note(format_args!("warning: the file also has servers under `{other}`, which were not read"));
        }
        note(format_args!(
            "\nUse this in the place of the old block in {}, whose secrets it no longer needs:\n",
            in_file()
        ));
        print(format_args!(
            "{:#}",
            block.path.iter().rev().fold(Value::Object(kept), |inner, key| json!({ *key: inner }))
        ))
    }

    /// One that does not answer is added all the same, so that the new block is whole.
    async fn add(&self, context: &Context, name: &str, server: &Server) -> Result<Resource> {
        let Context { service, operator, .. } = context;
        let edit = ResourceEdit { upstream_header: server.headers().map(Some), ..ResourceEdit::default() };
        let (mut resource, _) =
            service.resources.add(operator, name, server.location(), edit.opened_to(self.access)).await?;
        let mut trial = try_upstream(context, &resource, true, true).await;
        // The assistant signed in there by itself, so from now on each user does.
        if matches!(&trial, Trial::Failed(unread) if unread.wants_credential())
            && server.headers().is_none()
            && service.connections.offers_sign_in(&resource).await?
        {
            let edit =
                ResourceEdit { connection_kind: Some(Some(ConnectionKind::OAuth(None))), ..ResourceEdit::default() };
            service.resources.edit(operator, &resource.id, edit).await?;
            resource = Resource::clone(&*service.resources.current(&resource).await?);
            trial = try_upstream(context, &resource, true, true).await;
        }
        let access = super::who_may_use(&*service.config().await?, &resource);
        note(format_args!("Added {name}. {} {access}", trial.report(&resource)));
        Ok(resource)
    }

    fn members_for(&self, uri: &str) -> [(&'static str, Value); 2] {
        // That file takes only commands.
        if self.file.ends_with("claude_desktop_config.json") {
            note(format_args!("Sign in once with `valetkey login {uri}`."));
            return [("command", json!("valetkey")), ("args", json!(["connect", uri]))];
        }
        [("type", json!("http")), ("url", json!(uri))]
    }
}

/// An input that several servers name is asked for once.
fn asking_once() -> impl FnMut(&str) -> Result<String> {
    let mut known = BTreeMap::<String, String>::new();
    move |name| {
        let value = known.get(name).cloned().map_or_else(|| secret_variable(name), Ok)?;
        known.insert(name.to_owned(), value.clone());
        Ok(value)
    }
}

/// The folder of the file, or the one that holds its `.vscode` or `.cursor`.
fn workspace_of(file: &Path) -> Result<PathBuf> {
    let file = std::path::absolute(file)?;
    let is_of_editor = |folder: &&Path| folder.ends_with(".vscode") || folder.ends_with(".cursor");
    Ok(file.ancestors().skip(1).find(|folder| !is_of_editor(folder)).unwrap_or(&file).to_owned())
}

/// People name servers freely, as in "Brave Search" or "io.github.acme/tools".
fn name_for(key: &str) -> Result<String> {
    let words = key.split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c)).filter(|word| !word.is_empty());
    resource_name(&words.collect::<Vec<_>>().join("-"))
        .with_context(|| format!("{key:?} cannot be a resource's name; rename it in the file"))
}
