//! `valetkey user`

mod show;

use anyhow::{Result, bail};
use clap::Subcommand;
use serde_json::json;

use super::Context;
use super::input::{self, OrNone};
use super::manager::Manager;
use super::output::{collect, note, or_dash};
use crate::policy::decision::{Access, Pause};
use crate::policy::scope::Level;
use crate::policy::time::Time;
use crate::service::management::users::DisableUser;
use crate::service::model::{CredentialFilter, Role, User};
use crate::service::resources::known_toolsets;
use crate::service::users::NewUser;

#[derive(Subcommand)]
pub enum Command {
    /// Add a user. Without --password-stdin, a person gets a one-time link to choose how to sign in
    Add {
        /// What they sign in with
        name: String,
        /// A second name to sign in with, and where their link and their notices are mailed
        #[arg(long)]
        email: Option<String>,
        /// May manage the service
        #[arg(long, conflicts_with = "service")]
        admin: bool,
        /// A service account, which owns keys and cannot sign in
        #[arg(long, conflicts_with = "password_stdin")]
        service: bool,
        /// Read the password from standard input
        #[arg(long)]
        password_stdin: bool,
    },
    /// List users
    List,
    /// Show a user's access, keys and grants, connections and latest calls
    Show {
        /// The user's name or id
        name: String,
    },
    #[command(flatten)]
    Managed(Managed),
    /// Undo disable, and resume a person whose keys and grants have paused
    Enable {
        /// The user's name or id
        name: String,
    },
    /// Make a person an admin or a member
    Role {
        /// The user's name or id
        name: String,
        /// admin or member
        role: Role,
    },
    /// End a person's password and sign-ins, and print a one-time link to choose a new password
    Reset {
        /// The user's name or id
        name: String,
        /// Set this password instead of printing a link
        #[arg(long)]
        password_stdin: bool,
    },
    /// Remove a person's authenticator app, and their recovery codes unless they have a passkey
    ResetTotp {
        /// The user's name or id
        name: String,
    },
    /// Remove a person's passkeys, and their recovery codes unless they have an authenticator app
    ResetPasskeys {
        /// The user's name or id
        name: String,
    },
    /// Set the most that a user may do at a resource
    Access {
        /// The user's name or id
        name: String,
        /// The resource's name or URI
        resource: String,
        /// none, read or create
        #[arg(required_unless_present = "default")]
        level: Option<OrNone<Level>>,
        /// Only these toolsets; without this, an earlier limit to toolsets stays
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        toolset: Option<Vec<String>>,
        /// Lift an earlier limit to toolsets
        #[arg(long, conflicts_with = "toolset")]
        all_toolsets: bool,
        /// Only calls in which this argument has this value, or none; without this, an earlier such limit stays
        #[arg(long, value_name = "NAME=VALUE")]
        only: Vec<String>,
        /// Return to what their groups give, or else to the resource's default
        #[arg(long, conflicts_with_all = ["level", "toolset", "all_toolsets", "only"])]
        default: bool,
    },
    /// Revoke every key and grant of a user
    Revoke {
        /// The user's name or id
        name: String,
    },
    /// Delete a user with their keys and grants
    Delete {
        /// The user's name or id
        name: String,
        /// Also if a provider would let them join again as a new member
        #[arg(long)]
        may_rejoin: bool,
    },
}

#[derive(Subcommand)]
pub enum Managed {
    /// Stop a user's sign-ins, keys and grants at once
    Disable(DisableUser),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let done = |user: User, what: &str| out.result(&user, format!("{} {what}.", user.name));
        match self {
            Self::Add { name, email, admin, service: is_service, password_stdin } => {
                let role = match (admin, is_service) {
                    (true, _) => Role::Admin,
                    (_, true) => Role::Service,
                    _ => Role::Member,
                };
                let password = password_stdin.then(|| input::secret("Password")).transpose()?;
                let new = NewUser { name: &name, email: email.as_deref(), role, password: password.as_deref() };
                let user = service.users.add(operator, new).await?;
                if is_service || password_stdin { done(user, "was added") } else { show_link(context, &user.id).await }
            }
            Self::List => {
                let page = async |after: Option<&str>, limit| service.users.list(operator, after, limit).await;
                let users = collect(None, |user: &User| &user.name, page).await?;
                out.table(&users, ["NAME", "ROLE", "STATE", "E-MAIL", "ID"], |user| {
                    let state = state_of(user, service.now());
                    [
                        user.name.clone(),
                        user.role.as_str().into(),
                        state.into(),
                        or_dash(user.email.as_ref()),
                        user.id.clone(),
                    ]
                })
            }
            Self::Show { name } => show::run(context, &name).await,
            Self::Managed(command) => command.run(&Manager::Local(context)).await,
            Self::Enable { name } => done(service.users.enable(operator, &name).await?, "is enabled"),
            Self::Role { name, role } => {
                let user = service.users.set_role(operator, &name, role).await?;
                service.resources.access_kept_by(operator, &user).await?.into_iter().for_each(note);
                done(user, &format!("has the role {}", role.as_str()))
            }
            Self::Reset { name, password_stdin: false } => show_link(context, &name).await,
            Self::Reset { name, password_stdin: true } => {
                let password = input::secret("Password")?;
                done(service.users.set_password(operator, &name, &password).await?, "has a new password")
            }
            Self::ResetTotp { name } => {
                done(service.accounts.reset_totp(operator, &name).await?, "has no authenticator now")
            }
            Self::ResetPasskeys { name } => {
                done(service.accounts.reset_passkeys(operator, &name).await?, "has no passkey now")
            }
            Self::Access { name, resource, level, toolset, all_toolsets, only, .. } => {
                let resource = service.config().await?.resources.find(&resource)?.clone();
                let toolsets =
                    (toolset.is_some() || all_toolsets).then(|| known_toolsets(toolset.as_deref(), &resource));
                let (toolsets, only) = (toolsets.transpose()?, input::only(&only)?);
                let word = level.map_or("default", |OrNone(level)| level.map_or("none", Level::as_str));
                let mut what = format!("has the access {word} at {}", resource.name);
                let edit = |before: Option<Access>| {
                    Ok(level.map(|OrNone(level)| {
                        let before = before.unwrap_or(Access::up_to(level));
                        let kept = before.toolsets.names().filter(|_| toolsets.is_none());
                        what.extend(kept.map(|names| format!(", still only to the toolsets {}", names.join(", "))));
                        let only = only.unwrap_or(before.only);
                        what.extend((!only.is_empty()).then(|| format!(", only where {only}")));
                        Access { toolsets: toolsets.unwrap_or(before.toolsets), only, ..Access::up_to(level) }
                    }))
                };
                service.resources.edit_access(operator, &name, &resource.id, edit).await?;
                done(service.users.get(operator, &name).await?, &what)
            }
            Self::Revoke { name } => {
                let user = service.users.by_name(operator, &name).await?;
                let filter = CredentialFilter { user_id: Some(user.id), ..CredentialFilter::default() };
                let revoked = service.credentials.revoke_all(operator, filter).await?;
                out.result(
                    json!({ "revoked": revoked }),
                    format!("Keys and grants of {} revoked: {revoked}.", user.name),
                )
            }
            Self::Delete { name, may_rejoin } => {
                let user = service.users.by_name(operator, &name).await?;
                match service.providers.rejoining_caveat(operator, &user).await? {
                    Some(caveat) if !may_rejoin => {
                        bail!("nothing was deleted. {caveat} Use `valetkey user disable`, or add --may-rejoin.")
                    }
                    _ => done(service.users.delete(operator, &user.id).await?, "was deleted"),
                }
            }
        }
    }
}

impl Managed {
    pub async fn run(self, manager: &Manager<'_>) -> Result<()> {
        let Self::Disable(whom) = self;
        let user = manager.call(whom).await?;
        manager.show(&user, format_args!("{} is disabled.", user.name))
    }
}

fn state_of(user: &User, now: Time) -> &'static str {
    match user.pause(now) {
        _ if user.disabled => "disabled",
        Some(Pause::Refused) => "paused by a provider",
        Some(Pause::NoSignIn) => "paused",
        None => "active",
    }
}

async fn show_link(Context { service, operator, out }: &Context, reference: &str) -> Result<()> {
    let link = service.accounts.password_link(operator, reference).await?;
    let user = service.users.get(operator, reference).await?;
    if let Some(address) = service.accounts.mail_address(&user).await? {
        note(format_args!("The running server also mails this link to {address}."));
    }
    let mut value = serde_json::to_value(&user)?;
    value["link"] = link.expose().into();
    out.result(
        value,
        format!("{} chooses how to sign in at this link. It works once, for a week:\n\n  {}", user.name, link.expose()),
    )
}
