//! `valetkey catalog`

mod openapi;
mod review;

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Subcommand;

use super::output::{Output, note, table};
use super::{Context, input};
use crate::message::Message;
use crate::policy::catalog::import::Import;
use crate::policy::catalog::{Action, Catalog};
use crate::policy::catalog_file;
use crate::policy::settings::Settings;
use crate::service::management::resources::ActionRecord;
use crate::service::model::{Config, Resource};
use crate::service::resources::{CatalogChange, Confirmed};
use crate::service::upstreams::{Reader, Unread};

#[derive(Subcommand)]
pub enum Command {
    /// Replace a resource's catalog with a TOML file, and show what that changes
    Set {
        /// The resource's name or URI
        resource: String,
        /// The catalog, in TOML
        file: PathBuf,
        /// Do not ask before lifting a limit, or emptying or refilling a toolset that somebody holds
        #[arg(long, short)]
        yes: bool,
    },
    /// Rename a toolset, also in the keys, grants and exceptions that are limited to it
    RenameToolset {
        /// The resource's name or URI
        resource: String,
        /// Its present name
        from: String,
        /// Its new name
        to: String,
        /// Do not ask if somebody still holds a toolset of the new name
        #[arg(long, short)]
        yes: bool,
    },
    /// Print a resource's catalog, as a file that `catalog set` reads
    Show {
        /// The resource's name or URI
        resource: String,
    },
    /// Show the tools that are new, changed or gone, with a suggested level for each, or accept them
    Review(review::Review),
    /// Read an upstream's tools now, or an HTTP API's operations. New and changed ones await review
    Import {
        /// The resource's name or URI
        resource: String,
        /// The API's OpenAPI document, in JSON or YAML, or - for standard input
        #[arg(long, value_name = "FILE")]
        openapi: Option<PathBuf>,
        /// What stands in front of the document's paths in a request [default: as last given, else its first server's path]
        #[arg(long, value_name = "PATH", requires = "openapi")]
        prefix: Option<String>,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let config = service.config().await?;
        match self {
            Self::Set { resource, file, yes } => {
                let resource = config.resources.find(&resource)?;
                let catalog = read(&file, &resource.catalog, &config.settings)?;
                let replace = async |confirmed: Confirmed<'_>| {
                    service.resources.replace_catalog(operator, &resource.id, confirmed, |_| Ok(catalog.clone())).await
                };
                let changes = in_words(&with_confirmation(yes, replace).await?);
                let count = format!("Actions in the catalog of {}: {}.", resource.name, catalog.actions.len());
                if out.json {
                    note(&changes);
                }
                show(out, &service.resources.current(resource).await?.catalog, &format!("{changes}\n\n{count}"))
            }
            Self::RenameToolset { resource, from, to, yes } => {
                let resource = config.resources.find(&resource)?;
                let rename = async |confirmed: Confirmed<'_>| {
                    service.resources.rename_toolset(operator, &resource.id, confirmed, &from, &to).await
                };
                let changes = in_words(&with_confirmation(yes, rename).await?);
                let text = format!("{changes}\n\nA client whose URL has ?toolsets= needs the new name there.");
                show(out, &service.resources.current(resource).await?.catalog, &text)
            }
            Self::Show { resource } => {
                let catalog = &config.resources.find(&resource)?.catalog;
                show(out, catalog, catalog_file::render(catalog).trim_end())
            }
            Self::Review(review) => review.run(context).await,
            Self::Import { resource, openapi: Some(file), prefix } => {
                openapi::import(context, config.resources.find(&resource)?, &file, prefix.as_deref()).await
            }
            Self::Import { resource, .. } => {
                let import = import(context, config.resources.find(&resource)?).await.map_err(|unread| unread.error)?;
                let config = service.config().await?;
                let classes = classification(&config, config.resources.find(&resource)?);
                let (listed, added, tightened) = (import.listed, import.added.len(), import.tightened.len());
                let text = format!("Tools at the upstream: {listed}. New: {added}. Less safe: {tightened}.");
                let text = match import.changed.len() {
                    0 => format!("{text}\n\n{classes}"),
                    changed => format!("{text} Changed, and awaiting review: {changed}.\n\n{classes}"),
                };
                out.result(import, text)
            }
        }
    }
}

/// Makes a change, asking first where it has cautions. Returns what it changed.
async fn with_confirmation(
    yes: bool,
    change: impl AsyncFn(Confirmed<'_>) -> crate::error::Result<CatalogChange>,
) -> Result<Vec<Message>> {
    let mut outcome = change(if yes { Confirmed::Anything } else { Confirmed::Nothing }).await?;
    while !outcome.is_saved {
        note(format_args!("This would change:{}\n", listed(&outcome.changes)));
        let cautions = format!("this lifts limits or changes who can call what:{}", listed(&outcome.cautions));
        if !std::io::stdin().is_terminal() {
            bail!("nothing was changed, because {cautions}\nRepeat it with --yes to confirm.");
        }
        note(format_args!("Take care, {cautions}\nGo on? [y/N]"));
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        outcome = change(Confirmed::Seen(&outcome.digest())).await?;
    }
    Ok(outcome.changes)
}

fn in_words(changes: &[Message]) -> String {
    if changes.is_empty() { "Nothing was changed.".into() } else { format!("Changed:{}", listed(changes)) }
}

fn listed(lines: &[Message]) -> String {
    lines.iter().map(|line| format!("\n  {line}")).collect()
}

pub async fn import(Context { service, operator, .. }: &Context, resource: &Resource) -> Result<Import, Unread> {
    let import = service.upstreams.import_tools(Reader { admin: Some(operator), user_id: None }, resource).await?;
    for name in &import.skipped {
        note(format_args!("The tool {name:?} was left out: no action can have its name, or the catalog is full."));
    }
    Ok(import)
}

/// How each tool is classed, and where to change that.
pub fn classification(config: &Config, resource: &Resource) -> String {
    let Resource { name, catalog, .. } = resource;
    let row = |(tool, action): (&String, &Action)| {
        let review = if action.awaits_review { "not yet reviewed" } else { "" };
        [tool.clone(), class(&ActionRecord::of(catalog, tool, action)), review.into()]
    };
    let tools = match catalog.actions.is_empty() {
        true => format!("The catalog of {name} has no tools."),
        false => table(["TOOL", "CLASS", ""], catalog.actions.iter().map(row)),
    };
    let page = config.url(&format!("/admin/resources/{name}"));
    let review = match catalog.actions.values().any(|action| action.awaits_review) {
        true => format!(
            "`valetkey catalog review {name}` suggests a level and a toolset for each tool, and so does\n{page}/review\n\n"
        ),
        false => String::new(),
    };
    format!(
        "{tools}\n\n{review}Change this at {page}/tools,\n\
         or with `valetkey catalog show {name}` and `valetkey catalog set {name} FILE`."
    )
}

pub fn class(action: &ActionRecord) -> String {
    if let Some(entry) = &action.blocked {
        return format!("blocked ({entry})");
    }
    if action.withheld && !action.disabled {
        return "withheld".into();
    }
    let price = action.price.map(|price| format!(", costs {price}")).unwrap_or_default();
    let approval = if action.approval { ", with approval" } else { "" };
    let rules = if action.rules.is_empty() { "" } else { ", with rules" };
    if action.disabled { "disabled".into() } else { format!("{}{price}{approval}{rules}", action.level) }
}

/// `stored` is the catalog that the file is to replace.
pub fn read(path: &Path, stored: &Catalog, settings: &Settings) -> Result<Catalog> {
    let bytes = input::file(path, settings.max_request_bytes())?;
    catalog_file::parse_for(stored, &path.display().to_string(), &bytes).map_err(anyhow::Error::msg)
}

/// The JSON has the keys of the file, and like the file it omits what is not set.
fn show(out: &Output, catalog: &Catalog, for_people: &str) -> Result<()> {
    let mut file: toml::Table = catalog_file::render(catalog).parse()?;
    file.entry("actions").or_insert_with(|| toml::Table::new().into());
    out.result(file, for_people)
}
