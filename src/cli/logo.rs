//! `valetkey logo`

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::{Context, input};
use crate::service::instance::MAX_LOGO;

#[derive(Subcommand)]
pub enum Command {
    /// Show this picture in place of valetkey's own
    Set {
        /// PNG, JPEG, WebP or SVG, of at most 256 KiB
        file: PathBuf,
    },
    /// Show valetkey's own again
    Remove,
}

impl Command {
    pub async fn run(self, Context { service, operator, out }: &Context) -> Result<()> {
        let (image, said) = match self {
            Self::Set { file } => (Some(input::file(&file, MAX_LOGO)?), "The logo is on every page."),
            Self::Remove => (None, "The logo is removed."),
        };
        service.instance.set_logo(operator, image.as_deref()).await?;
        out.result(json!({ "logo": image.is_some() }), said)
    }
}
