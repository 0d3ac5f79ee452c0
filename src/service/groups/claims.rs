//! Keeps groups in step with the names that a provider gives to a person's groups.

use std::collections::{BTreeSet, HashSet};

use super::members::settle_roles;
use super::{add_members, remove_members, replace_members};
use crate::error::Result;
use crate::message::Message;
use crate::policy::text;
use crate::service::change::Change;
use crate::service::model::{Actor, ProviderKind};
use crate::store::{groups, identities};

const MAX_CLAIM: usize = 512;

/// An admin's spelling of a provider's group, in the form in which it is compared.
pub(in crate::service) fn typed(kind: ProviderKind, text: &str) -> Result<String, Message> {
    let claim = text::label(text, t!("the provider's name for a group"), MAX_CLAIM)?;
    if kind != ProviderKind::GitHub {
        return Ok(normalised(&claim));
    }
    let claim = claim.trim_start_matches('@').to_lowercase();
    let is_slug = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if !claim.splitn(2, '/').all(is_slug) {
        return Err(t!(
            "{claim:?} is not ORGANISATION or ORGANISATION/TEAM, as they are written in GitHub's URLs",
            claim
        ));
    }
    Ok(claim)
}

/// Only an id is the same in either letter case. Two names that differ so can be two groups.
pub(in crate::service) fn normalised(claim: &str) -> String {
    if is_uuid(claim) { claim.to_ascii_lowercase() } else { claim.to_owned() }
}

pub(in crate::service) fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

/// For one person, whom the provider has just put in these groups.
pub(in crate::service) async fn follow(
    change: &mut Change,
    provider_id: &str,
    user_id: &str,
    claimed: &BTreeSet<String>,
) -> Result<()> {
    let current: HashSet<_> =
        groups::of_user(&mut change.tx, user_id).await?.into_iter().map(|group| group.id).collect();
    let mut linked = groups::of_provider(&mut change.tx, provider_id).await?;
    // Joining comes first, so that somebody who moves between two groups of admins stays one throughout.
    linked.sort_by_key(|group| current.contains(&group.id));
    for group in linked {
        match (group.claim.as_ref().map(|claim| claimed.contains(claim)), current.contains(&group.id)) {
            (Some(true), false) => add_members(change, &Actor::system(), &group, &[user_id]).await?,
            (Some(false), true) => remove_members(change, &Actor::system(), &group, &[user_id]).await?,
            _ => {}
        }
    }
    Ok(())
}

/// For all of a provider's people, by what it last said of each.
pub(in crate::service) async fn follow_all(change: &mut Change, actor: &Actor, provider_id: &str) -> Result<()> {
    let people = identities::claimed_groups(&mut change.tx, provider_id).await?;
    for group in groups::of_provider(&mut change.tx, provider_id).await? {
        if let Some(claim) = &group.claim {
            let members: Vec<_> =
                people.iter().filter(|(_, claimed)| claimed.contains(claim)).map(|(id, _)| id.as_str()).collect();
            replace_members(change, actor, &group, &members).await?;
        }
    }
    settle_roles(change, actor).await
}
