//! `valetkey group`

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::Context;
use super::input::OrNone;
use super::manager::facts;
use super::output::{collect, section};
use crate::policy::decision::Access;
use crate::policy::scope::Level;
use crate::policy::settings::on_or_off;
use crate::service::groups::{GroupDetails, GroupEdit, Source};
use crate::service::model::{Group, ListedGroup, Member};
use crate::service::resources::known_toolsets;

#[derive(Subcommand)]
pub enum Command {
    /// Add a group. Without --provider, admins choose its members
    Add {
        /// What it is called here
        name: String,
        #[command(flatten)]
        source: Provided,
        /// Its members are admins, for as long as they are in it
        #[arg(long)]
        admins: bool,
    },
    /// List groups
    List,
    /// Show a group's access and members
    Show {
        /// The group's name or id
        group: String,
    },
    /// Change what is given, and keep the rest
    Set {
        /// The group's name or id
        group: String,
        /// Another name
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        source: Provided,
        /// Keep its members, and let admins choose them from now on
        #[arg(long, conflicts_with = "provider")]
        local: bool,
        /// Whether its members are admins
        #[arg(long, value_name = "on|off", value_parser = on_or_off)]
        admins: Option<bool>,
    },
    /// Who is in a group that has no provider
    #[command(subcommand)]
    Member(Membership),
    /// Set what a group's members may do at a resource
    Access {
        /// The group's name or id
        group: String,
        /// The resource's name or URI
        resource: String,
        /// none, read or create. A user gets the most that any of their groups gives
        #[arg(long, required_unless_present = "default")]
        level: Option<OrNone<Level>>,
        /// Only these toolsets; without this, an earlier limit to toolsets stays
        #[arg(long, value_name = "NAME", value_delimiter = ',')]
        toolset: Option<Vec<String>>,
        /// Lift an earlier limit to toolsets
        #[arg(long, conflicts_with = "toolset")]
        all_toolsets: bool,
        /// Remove the group's access at the resource, so that other groups or the default apply
        #[arg(long, conflicts_with_all = ["level", "toolset", "all_toolsets"])]
        default: bool,
    },
    /// Delete a group. Its members lose what it gave, at once
    Delete {
        /// The group's name or id
        group: String,
    },
}

#[derive(Args)]
pub struct Provided {
    /// The provider that decides who is in it: by --claim, or else by SCIM
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// What the provider calls it: a value of its groups claim, or at GitHub ORGANISATION or ORGANISATION/TEAM
    #[arg(long, value_name = "VALUE", requires = "provider")]
    claim: Option<String>,
}

#[derive(Subcommand)]
pub enum Membership {
    /// Put users in a group
    Add(Members),
    /// Take users out of a group, which narrows their keys and grants at once
    Remove(Members),
}

#[derive(Args)]
pub struct Members {
    /// The group's name or id
    group: String,
    /// Each user's name or id
    #[arg(required = true, value_name = "USER")]
    users: Vec<String>,
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<()> {
        let Context { service, operator, out } = context;
        let (groups, done) =
            (&service.groups, |group: Group, what: &str| out.result(&group, format!("{} {what}.", group.name)));
        match self {
            Self::Add { name, source, admins } => {
                let edit = GroupEdit { name: Some(&name), source: Some(source.read()?), makes_admins: Some(admins) };
                done(groups.add(operator, edit).await?, "was added")
            }
            Self::List => {
                let page = async |after: Option<&str>, limit| groups.list(operator, None, after, limit).await;
                let all = collect(None, |it: &ListedGroup| &it.group.name, page).await?;
                out.table(
                    &all,
                    ["NAME", "MEMBERS", "CHOSEN BY", "MAKES ADMINS", "ID"],
                    |ListedGroup { group, members }| {
                        let admins = if group.makes_admins { "yes" } else { "no" };
                        [
                            group.name.clone(),
                            members.to_string(),
                            group.source().into(),
                            admins.into(),
                            group.id.clone(),
                        ]
                    },
                )
            }
            Self::Show { group } => show(context, &group).await,
            Self::Set { group, name, source, local, admins } => {
                let source = Some(source.read()?).filter(|_| local || source.provider.is_some());
                done(
                    groups
                        .edit(operator, &group, GroupEdit { name: name.as_deref(), source, makes_admins: admins })
                        .await?,
                    "was changed",
                )
            }
            Self::Member(Membership::Add(Members { group, users })) => {
                let names: Vec<_> = users.iter().map(String::as_str).collect();
                done(groups.add_members(operator, &group, &names).await?, &format!("now has {}", users.join(", ")))
            }
            Self::Member(Membership::Remove(Members { group, users })) => {
                let names: Vec<_> = users.iter().map(String::as_str).collect();
                done(
                    groups.remove_members(operator, &group, &names).await?,
                    &format!("no longer has {}", users.join(", ")),
                )
            }
            Self::Access { group, resource, level, toolset, all_toolsets, .. } => {
                let resource = service.config().await?.resources.find(&resource)?.clone();
                let toolsets = (toolset.is_some() || all_toolsets)
                    .then(|| known_toolsets(toolset.as_deref(), &resource))
                    .transpose()?;
                let mut what = format!("no longer sets access at {}", resource.name);
                let edit = |before: Option<Access>| {
                    let mut access = Access::up_to(level?.0);
                    access.toolsets = toolsets.or(before.map(|before| before.toolsets)).unwrap_or(access.toolsets);
                    what = format!(
                        "gives the access {} at {}, with the toolsets: {}",
                        access.word(),
                        resource.name,
                        access.toolsets
                    );
                    Some(access)
                };
                done(groups.edit_access(operator, &group, &resource, edit).await?, &what)
            }
            Self::Delete { group } => done(groups.delete(operator, &group).await?, "was deleted"),
        }
    }
}

impl Provided {
    fn read(&self) -> Result<Source<'_>> {
        Ok(Source::of(self.provider.as_deref(), self.claim.as_deref())?)
    }
}

async fn show(Context { service, operator, out }: &Context, reference: &str) -> Result<()> {
    let GroupDetails { group, access, approves_at } = service.groups.get(operator, reference).await?;
    let page = async |after: Option<&str>, limit| service.groups.members(operator, &group, after, limit).await;
    let members = collect(None, |member: &Member| &member.name, page).await?;
    let details = facts([
        ("Name", Some(group.name.clone())),
        ("Id", Some(group.id.clone())),
        ("Chosen by", Some(group.source().into())),
        ("Makes admins", group.makes_admins.then(|| "yes".into())),
        ("Approves at", Some(approves_at.join(", ")).filter(|all| !all.is_empty())),
    ]);
    let access_rows =
        access.iter().map(|it| [it.resource.clone(), it.access.word().into(), it.access.toolsets.to_string()]);
    let text = [
        details,
        section("Access", ["RESOURCE", "LEVEL", "TOOLSETS"], access_rows),
        section("Members", ["NAME", "ID"], members.iter().map(|member| [member.name.clone(), member.id.clone()])),
    ];
    let mut value = serde_json::to_value(&group)?;
    (value["access"], value["members"], value["approves_at"]) = (json!(access), json!(members), json!(approves_at));
    out.result(value, text.join("\n\n"))
}
