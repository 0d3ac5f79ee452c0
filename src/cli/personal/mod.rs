//! The commands for a person's own computer. They open no database.

mod connect;
mod credentials;
mod doctor;
mod tools;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;

use super::output::{Output, print};
use super::serve::shutdown_signal;
use crate::policy::catalog_file::toolset_name;
use crate::remote::mcp::{Limits, Link, ProtectedServer};
use crate::remote::{Remote, text};
use crate::service::Options;

#[derive(Subcommand)]
pub enum Command {
    /// Sign in to a protected server from this computer
    Login(credentials::Login),
    /// Revoke what login obtained, and forget it
    Logout(credentials::Logout),
    /// Show which credentials this computer holds, and until when
    Status(credentials::Status),
    /// Print a fresh Bearer credential for another program
    Token(credentials::Token),
    /// Be an MCP server on stdio that relays to a protected one, so that no secret is in an assistant's configuration
    Connect(connect::Connect),
    /// List the tools of a protected server that the credential can call
    Tools(tools::Tools),
    /// Call a tool of a protected server
    Call(tools::Call),
    /// Find out why clients cannot sign in to a server
    Doctor(doctor::Doctor),
}

#[derive(Args)]
struct Server {
    /// The protected server, such as https://auth.example.com/mcp/studio
    #[arg(value_name = "RESOURCE_URL")]
    url: String,
}

#[derive(Args)]
struct Narrowing {
    /// Only what reads, whatever the credential may do
    #[arg(long)]
    read_only: bool,
    /// Only the tools of these toolsets, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = toolset_name)]
    toolsets: Vec<String>,
}

/// What every personal command gets.
struct Context {
    extra_roots_pem: Option<Vec<u8>>,
    out: Output,
}

impl Command {
    pub async fn run(self, options: Options, out: Output) -> Result<ExitCode> {
        let context = Context { extra_roots_pem: options.extra_roots_pem, out };
        match self {
            Self::Login(command) => command.run(&context).await,
            Self::Logout(command) => command.run(&context).await,
            Self::Status(command) => command.run(&context),
            Self::Token(command) => command.run(&context).await,
            Self::Connect(command) => command.run(&context).await,
            Self::Tools(command) => command.run(&context).await,
            Self::Call(command) => command.run(&context).await,
            Self::Doctor(command) => command.run(&context).await,
        }
    }
}

impl Context {
    fn remote(&self, url: &str) -> Result<Remote> {
        Ok(Remote::new(url, self.extra_roots_pem.as_deref())?)
    }

    /// Either form may hold a server's text. With nothing for people, nothing is printed.
    fn show(&self, value: impl Serialize, for_people: &str) -> Result<()> {
        match for_people {
            _ if self.out.json => print(text::harmless_json(&serde_json::to_string_pretty(&value)?)),
            "" => Ok(()),
            _ => print(text::for_terminal(for_people)),
        }
    }
}

impl From<Narrowing> for Limits {
    fn from(Narrowing { read_only, toolsets }: Narrowing) -> Self {
        Self { read_only, toolsets, max_price: None }
    }
}

/// Closes the link after the work, or after a signal has cut that short, which gives `None`.
async fn using<T>(link: &Link, work: impl Future<Output = T>) -> Result<Option<T>> {
    let signal = shutdown_signal()?;
    let outcome = tokio::select! {
        outcome = work => Some(outcome),
        () = signal => None,
    };
    ProtectedServer::close(link).await;
    Ok(outcome)
}
