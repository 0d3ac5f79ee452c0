//! `valetkey user show`

use anyhow::{Result, bail};
use serde_json::json;

use crate::cli::manager::{Manager, facts};
use crate::cli::output::{or_dash, section};
use crate::cli::{Context, calls};
use crate::error::Error;
use crate::service::management::credentials::CredentialRecord;
use crate::service::model::{CredentialFilter, Status};
use crate::service::reports::{CREDENTIALS_SHOWN, Profile};

pub async fn run(context: &Context, name: &str) -> Result<()> {
    let Context { service, operator, .. } = context;
    let user = match service.users.get(operator, name).await {
        Err(Error::NotFound(_)) if service.reports.audited_user(operator, name).await.is_ok() => {
            bail!("that user has been deleted; `calls list --user` and `audit list --user` still find their records")
        }
        found => found?,
    };
    let Profile { access, credentials, connections, calls } = service.reports.profile(operator, &user).await?;
    let credentials: Vec<_> = credentials.iter().map(|it| CredentialRecord::assessed(it, service.now())).collect();
    let of_user = CredentialFilter { user_id: Some(user.id.clone()), ..CredentialFilter::default() };
    let active = CredentialFilter { status: Some(Status::Active), ..of_user };
    let active = service.credentials.count(operator, &active, None, i64::MAX).await?;
    let identities = service.providers.identities(operator, &user.id).await?;
    let linked =
        identities.iter().filter_map(|(provider, it)| Some(format!("{} as {}", provider.name, it.as_ref()?.label)));
    let linked: Vec<_> = linked.collect();
    let groups: Vec<_> = service.groups.of_user(operator, &user).await?.into_iter().map(|group| group.name).collect();
    let factors = service.accounts.factors(operator, &user.id).await?;
    let passkeys = factors.passkeys.iter().map(|passkey| format!("the passkey {:?}", passkey.name));
    let second_step: Vec<_> =
        factors.has_app.then(|| "an authenticator app".into()).into_iter().chain(passkeys).collect();

    let details = facts([
        ("Name", Some(user.name.clone())),
        ("Id", Some(user.id.clone())),
        ("Role", Some(user.role.as_str().into())),
        ("State", Some(super::state_of(&user, service.now()).into())),
        (
            "Pauses",
            user.pauses_at
                .filter(|_| user.pause(service.now()).is_none())
                .map(|time| format!("{time}, without a sign-in or a provider's word")),
        ),
        ("Groups", Some(groups.join(", ")).filter(|all| !all.is_empty())),
        ("E-mail", user.email.clone()),
        ("Linked to", Some(linked.join(", ")).filter(|all| !all.is_empty())),
        ("Second step", Some(second_step.join(", ")).filter(|all| !all.is_empty())),
        ("Added", Some(user.created_at.to_string())),
    ]);
    let access_rows =
        access.iter().map(|at| [at.resource.clone(), at.level.into(), at.source(), at.limits().to_string()]);
    let credential_rows = credentials.iter().map(|CredentialRecord { summary: it, scope, last_used_at, .. }| {
        [&it.id, &it.name, &it.resource, scope, it.state.as_str(), &or_dash(*last_used_at)].map(String::from)
    });
    let connection_rows = connections.iter().map(|at| {
        [at.resource.clone(), at.connected_at.to_string(), if at.has_ended { "ended" } else { "connected" }.into()]
    });
    let cut = if credentials.len() as i64 == CREDENTIALS_SHOWN { ", and only the first are shown" } else { "" };
    let text = [
        details,
        section("Access", ["RESOURCE", "LEVEL", "FROM", "LIMITS"], access_rows),
        section(
            &format!("Keys and grants ({active} active{cut})"),
            ["ID", "NAME", "RESOURCE", "SCOPE", "STATE", "LAST USED"],
            credential_rows,
        ),
        section("Connections", ["RESOURCE", "SINCE", "STATE"], connection_rows),
        format!("Latest calls\n{}", calls::listed(&calls)),
    ];
    let mut value = serde_json::to_value(&user)?;
    (value["access"], value["credentials"], value["groups"]) = (json!(access), json!(credentials), json!(groups));
    (value["connections"], value["calls"], value["active_credentials"]) =
        (json!(connections), json!(calls), json!(active));
    Manager::Local(context).show(value, text.join("\n\n"))
}
