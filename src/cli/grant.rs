//! `valetkey grant`

use anyhow::Result;
use clap::Subcommand;

use super::Context;
use super::credential::{self, LimitFlags, List};
use super::manager::Manager;
use crate::service::management::credentials::ShowCredential;
use crate::service::model::CredentialKind;

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Managed(Managed),
    /// Change a grant's limits on rate, spending and arguments
    Limit {
        /// The grant's id, from the list
        id: String,
        #[command(flatten)]
        limits: LimitFlags,
    },
}

#[derive(Subcommand)]
pub enum Managed {
    /// List grants, newest first
    List(List),
    /// Show a grant with its calls and spending
    Show(ShowCredential),
    /// Revoke a grant with all its tokens. When this returns, no node accepts them
    Revoke {
        /// The grant's id, from the list
        #[arg(required_unless_present = "token_stdin")]
        id: Option<String>,
        /// Read one of its access or refresh tokens from standard input
        #[arg(long, conflicts_with = "id")]
        token_stdin: bool,
    },
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Managed(command) => command.run(&Manager::Local(context)).await,
            Self::Limit { id, limits } => credential::limit(context, &id, &limits).await,
        }
    }
}

impl Managed {
    pub async fn run(self, manager: &Manager<'_>) -> Result<()> {
        match self {
            Self::List(list) => list.run(manager, CredentialKind::Grant).await,
            Self::Show(which) => credential::show(manager, which).await,
            Self::Revoke { id, .. } => credential::revoke(manager, id, "Token").await,
        }
    }
}
