//! The command line: arguments and output. The operator's commands open the database themselves, so they work with
//! or without a running server.

mod audit;
mod call_log;
mod calls;
mod catalog;
mod client;
mod configuration;
mod credential;
mod explain;
mod grant;
mod group;
mod help;
mod input;
mod key;
mod logging;
mod logo;
mod mail;
mod manager;
mod output;
mod personal;
mod provider;
#[cfg(test)]
mod reference;
mod resource;
mod serve;
mod settings;
mod signing_key;
mod storage;
mod user;
mod webhook;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use clap::error::ErrorKind;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::manager::Manager;
use self::output::Output;
use crate::service::model::InPerson;
use crate::service::{self, Service};

const NOT_REMOTE: &str = "--server goes only with list and show of key, grant, resource and audit, with calls, with \
                          revoke of key and grant, and with user disable. Whatever creates or widens is done in the \
                          console, or where the database is.";

/// An OAuth 2.1 authorization server and scoped API-key service for MCP servers
#[derive(Parser)]
#[command(name = "valetkey", version)]
struct Cli {
    #[command(flatten)]
    process: Process,
    #[command(flatten)]
    logging: logging::Logging,
    /// Print JSON for scripts
    #[arg(long, global = true, help_heading = "Global options")]
    json: bool,
    /// List, show, revoke or disable at this server, with the credential from `valetkey login` or VALETKEY_TOKEN
    #[arg(long, global = true, value_name = "URL", help_heading = "Global options")]
    server: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Process {
    /// Holds the SQLite database and the master key [default: the platform's data folder]
    #[arg(long, global = true, env = "VALETKEY_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// sqlite:FILE or postgres://...; PostgreSQL also needs VALETKEY_MASTER_KEY
    #[arg(long, global = true, env = "VALETKEY_DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Option<String>,
    /// PEM certificates to trust besides the system's, for client documents, upstreams and remote servers
    #[arg(long, global = true, env = "VALETKEY_EXTRA_CA_FILE", value_name = "FILE")]
    extra_ca_file: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operator(Operator),
    #[command(flatten)]
    Storage(storage::Command),
    #[command(flatten)]
    Personal(personal::Command),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell that will read it
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum Operator {
    /// Run the service
    Serve(serve::Serve),
    /// People and service accounts
    #[command(subcommand)]
    User(user::Command),
    /// Groups of users, and their access
    #[command(subcommand)]
    Group(group::Command),
    /// Protected MCP servers and APIs
    #[command(subcommand)]
    Resource(resource::Command),
    /// A resource's actions and what each one needs
    #[command(subcommand)]
    Catalog(catalog::Command),
    /// OAuth applications
    #[command(subcommand)]
    Client(client::Command),
    /// Other ways to sign in: OpenID Connect, GitHub or an application's own accounts
    #[command(subcommand)]
    Provider(provider::Command),
    /// API keys
    #[command(subcommand)]
    Key(key::Command),
    /// What people have given to clients
    #[command(subcommand)]
    Grant(grant::Command),
    /// Show each step of the decision on a call, without making it
    Explain(explain::Explain),
    /// The record of calls: what was read, changed and tried
    #[command(subcommand)]
    Calls(calls::Command),
    /// The audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Show or change the policy that all nodes share
    Settings(settings::Settings),
    /// The picture at the top of every page
    #[command(subcommand)]
    Logo(logo::Command),
    /// Print the whole configuration as one TOML file, without its secrets
    Export(configuration::Export),
    /// Make the configuration what a file says, in one transaction, and show the differences
    Apply(configuration::Apply),
    /// Where notices are posted: a program, Slack or Teams
    #[command(subcommand)]
    Webhook(webhook::Command),
    /// The server through which invitations and notices are mailed
    #[command(subcommand)]
    Mail(mail::Command),
    /// The keys that sign access tokens
    #[command(subcommand)]
    SigningKey(signing_key::Command),
}

/// What every command gets.
struct Context {
    service: Arc<Service>,
    operator: InPerson,
    out: Output,
}

pub fn run() -> ExitCode {
    #[cfg(unix)]
    if let Some(code) = crate::upstream::process::supervisor::run_if_asked() {
        return code;
    }
    let arguments = without_empty_variables(help::with_examples(Cli::command())).get_matches();
    let cli = Cli::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    cli.logging.start();

    let runtime = tokio::runtime::Runtime::new().context("cannot start");
    match runtime.and_then(|runtime| runtime.block_on(execute(cli))) {
        Ok(code) => code,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            if let Some(step) = help::next_step(&error.to_string()) {
                output::note(step);
            }
            ExitCode::FAILURE
        }
    }
}

/// A Compose file turns a variable that is not set into an empty one, which must not erase the issuer.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |arg: &Arg| arg.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command.mut_args(|arg| if is_empty(&arg) { arg.env(None) } else { arg }).mut_subcommands(without_empty_variables)
}

async fn execute(cli: Cli) -> Result<ExitCode> {
    let (options, out) = (cli.process.options()?, Output { json: cli.json });
    if let Some(url) = cli.server {
        return manage_remotely(cli.command, &url, options, out).await;
    }
    match cli.command {
        Command::Operator(Operator::Export(export)) if export.schema => configuration::print_schema()?,
        Command::Operator(command) => operate(command, options, out).await?,
        Command::Storage(command) => command.run(options, out).await?,
        Command::Personal(command) => return command.run(options, out).await,
        Command::Completions { shell } => help::print_completions(shell, Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn manage_remotely(command: Command, url: &str, options: service::Options, out: Output) -> Result<ExitCode> {
    let remote = manager::remote(url, options.extra_roots_pem.as_deref())?;
    let manager = Manager::Remote(&remote, &out);
    match command {
        Command::Operator(Operator::User(user::Command::Managed(command))) => command.run(&manager).await?,
        Command::Operator(Operator::Resource(resource::Command::Managed(command))) => command.run(&manager).await?,
        Command::Operator(Operator::Key(key::Command::Managed(command))) => command.run(&manager).await?,
        Command::Operator(Operator::Grant(grant::Command::Managed(command))) => command.run(&manager).await?,
        Command::Operator(Operator::Calls(command)) => command.run(&manager).await?,
        Command::Operator(Operator::Audit(command)) => command.run(&manager).await?,
        // Ignoring the flag would change a database here that the user took for the server's.
        _ => Cli::command().error(ErrorKind::ArgumentConflict, NOT_REMOTE).exit(),
    }
    Ok(ExitCode::SUCCESS)
}

async fn operate(command: Operator, options: service::Options, out: Output) -> Result<()> {
    let new_folder = Some(options.data_dir.clone()).filter(|folder| options.database_url.is_none() && !folder.exists());
    let (service, operator) = Service::open(options).await?;
    // It may be a mistyped --data-dir, in which every list is empty and no key is found.
    if let Some(folder) = new_folder {
        output::note(format_args!("Created a new database in {}.", folder.display()));
    }
    let context = Context { service, operator, out };
    let outcome = match command {
        Operator::Serve(command) => command.run(&context).await,
        Operator::User(command) => command.run(&context).await,
        Operator::Group(command) => command.run(&context).await,
        Operator::Resource(command) => command.run(&context).await,
        Operator::Catalog(command) => command.run(&context).await,
        Operator::Client(command) => command.run(&context).await,
        Operator::Provider(command) => command.run(&context).await,
        Operator::Key(command) => command.run(&context).await,
        Operator::Grant(command) => command.run(&context).await,
        Operator::Explain(command) => command.run(&context).await,
        Operator::Calls(command) => command.run(&Manager::Local(&context)).await,
        Operator::Audit(command) => command.run(&Manager::Local(&context)).await,
        Operator::Settings(command) => command.run(&context).await,
        Operator::Export(command) => command.run(&context).await,
        Operator::Apply(command) => command.run(&context).await,
        Operator::Webhook(command) => command.run(&context).await,
        Operator::Mail(command) => command.run(&context).await,
        Operator::Logo(command) => command.run(&context).await,
        Operator::SigningKey(command) => command.run(&context).await,
    };
    context.service.close().await;
    outcome
}

impl Process {
    fn options(self) -> Result<service::Options> {
        let data_dir = self.data_dir.or_else(|| Some(dirs::data_local_dir()?.join("valetkey")));
        // The master key has no flag, because other users can read a process's arguments.
        let master_key = std::env::var_os("VALETKEY_MASTER_KEY").filter(|key| !key.is_empty());
        Ok(service::Options {
            data_dir: data_dir.context("this platform has no data folder; give one with --data-dir")?,
            database_url: self.database_url,
            master_key: master_key.map(|key| key.to_string_lossy().into_owned()),
            extra_roots_pem: self.extra_ca_file.map(|path| input::file(&path, input::MAX_FILE)).transpose()?,
            ..service::Options::default()
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as super::CommandFactory>::command().debug_assert();
    }
}
