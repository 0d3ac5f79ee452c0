//! `valetkey settings`

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Map, Value};

use super::Context;
use super::output::{note, table};
use crate::policy::settings::Setting;

#[derive(Args)]
pub struct Settings {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// List the settings with their values (the default)
    List,
    /// Show one setting and what it does
    Show {
        /// The setting's name, from the list
        name: String,
    },
    /// Change a setting on every node
    Set {
        /// The setting's name, from the list
        name: String,
        /// Its new value; `settings show NAME` says what it takes
        value: String,
    },
    /// Return a setting to its default
    Reset {
        /// The setting's name, from the list
        name: String,
    },
}

impl Settings {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let name = match self.command {
            None | Some(Command::List) => None,
            Some(Command::Show { name }) => Some(name),
            Some(Command::Set { name, value }) => {
                change(context, &name, Some(&value)).await?;
                Some(name)
            }
            Some(Command::Reset { name }) => {
                change(context, &name, None).await?;
                Some(name)
            }
        };
        let wanted = name.map(|name| Setting::named(&name)).transpose().map_err(anyhow::Error::msg)?;
        let mut settings = service.instance.settings(operator).await?;
        settings.retain(|(setting, _)| wanted.is_none_or(|wanted| wanted.name == setting.name));
        let values: Map<String, Value> =
            settings.iter().map(|(setting, value)| (setting.name.into(), value.as_str().into())).collect();
        let rows = settings.iter().map(|(setting, value)| [setting.name, value, setting.default].map(String::from));
        let mut text = table(["NAME", "VALUE", "DEFAULT"], rows);
        if let Some(setting) = wanted {
            text.push_str(&format!("\n\n{}", setting.description));
        }
        out.result(values, text)
    }
}

async fn change(Context { service, operator, .. }: &Context, name: &str, value: Option<&str>) -> Result<()> {
    let warning = match Setting::named(name) {
        Ok(setting) if setting.name == "issuer" => service.instance.passkeys_ending(operator, value).await?,
        _ => None,
    };
    service.instance.change_settings(operator, &[(name, value)]).await?;
    warning.into_iter().for_each(note);
    Ok(())
}
