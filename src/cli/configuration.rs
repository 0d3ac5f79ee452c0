//! `valetkey export` and `valetkey apply`

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::output::print;
use super::{Context, input};
use crate::message::Message;
use crate::policy::config_file::{self, Reference};
use crate::service::configuration::{self, Applied, Commit, MAX_FILE};

const MAX_SECRET: usize = 32 * 1024;

#[derive(Args)]
pub struct Export {
    /// Print the file's JSON Schema instead, for an editor
    #[arg(long)]
    pub schema: bool,
}

#[derive(Args)]
pub struct Apply {
    /// As `valetkey export` writes it
    file: PathBuf,
    /// Show the differences, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also remove what the file leaves out, and say how many keys and grants that ends
    #[arg(long)]
    prune: bool,
}

pub fn print_schema() -> Result<()> {
    print(config_file::schema().trim_end())
}

impl Export {
    pub async fn run(self, Context { service, operator, out }: &Context) -> Result<()> {
        let text = service.configuration.export(operator).await?;
        out.result(json!({ "toml": text }), text.trim_end())
    }
}

impl Apply {
    pub async fn run(self, Context { service, operator, out }: &Context) -> Result<()> {
        let folder = self.file.parent().unwrap_or(Path::new(""));
        let apply = configuration::Apply {
            file_name: &self.file.display().to_string(),
            bytes: &input::file(&self.file, MAX_FILE)?,
            secrets: &|reference| read_secret(folder, reference),
            prune: self.prune,
            commit: if self.dry_run { Commit::Never } else { Commit::Always },
        };
        let applied = service.configuration.apply(operator, apply).await?;
        out.result(&applied, report(&applied))
    }
}

/// CI systems turn a secret that is not defined into an empty variable.
fn read_secret(folder: &Path, reference: &Reference) -> Result<Option<String>, String> {
    let trimmed =
        |text: &str| Some(text.trim_start_matches('\u{FEFF}').trim().to_owned()).filter(|text| !text.is_empty());
    match reference {
        Reference::Env(name) => Ok(std::env::var_os(name.trim()).and_then(|value| trimmed(&value.to_string_lossy()))),
        Reference::File(path) => {
            let bytes = input::file(&folder.join(path), MAX_SECRET).map_err(|error| format!("{error:#}"))?;
            let text = String::from_utf8(bytes).map_err(|_| format!("{path:?} is not UTF-8 text"))?;
            trimmed(&text).map(Some).ok_or_else(|| format!("{path:?} is empty"))
        }
    }
}

fn report(applied: &Applied) -> String {
    let indented =
        |title: &str, lines: Vec<String>| (!lines.is_empty()).then(|| format!("{title}\n  {}", lines.join("\n  ")));
    let secrets = applied.secrets.iter().map(|new| match &new.client_id {
        Some(id) => format!("{}\n    client_id      {id}\n    client_secret  {}", new.of, new.secret),
        None => format!("{}\n    secret  {}", new.of, new.secret),
    });
    let outcome = match (applied.changes.is_empty(), applied.applied) {
        (true, _) => "Nothing to change.",
        (false, true) => "Applied.",
        (false, false) => "Nothing was changed, since this is a dry run.",
    };
    let parts = [
        Some(applied.changes.join("\n")),
        indented("The file leaves these out, and only --prune removes them:", applied.kept.clone()),
        Some(Message::join(&applied.notes, "\n").into()),
        indented("These secrets are shown only now:", secrets.collect()),
        Some(Message::join(applied.consequences().into_iter().chain([outcome.into()]), "\n").into()),
    ];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
