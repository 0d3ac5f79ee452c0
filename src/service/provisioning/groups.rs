//! The groups that a provider's SCIM client keeps.

use std::collections::HashSet;

use super::{Provisioning, ScimClient};
use crate::error::{Error, Result, at};
use crate::policy::text;
use crate::service::change::Change;
use crate::service::groups::{GroupEdit, Source, delete_group, replace_members, save_group};
use crate::service::model::Group;
use crate::store::{Conn, groups, scim};

const MAX_EXTERNAL_ID: usize = 512;

pub struct GroupAttributes {
    pub name: String,
    pub external_id: Option<String>,
    /// Ids of users.
    pub members: Vec<String>,
}

impl ScimClient {
    pub(super) fn owns(&self, group: &Group) -> bool {
        group.is_by_scim() && group.provider_id.as_ref() == Some(&self.provider.id)
    }
}

impl Provisioning {
    /// Oldest first.
    pub async fn groups(&self, client: &ScimClient) -> Result<Vec<Group>> {
        let mut all = groups::of_provider(&mut self.db.reader(), &client.provider.id).await?;
        all.retain(|group| client.owns(group));
        Ok(all)
    }

    pub async fn group(&self, client: &ScimClient, id: &str) -> Result<Group> {
        own_group(&mut self.db.reader(), client, id).await
    }

    pub async fn members(&self, client: &ScimClient, group: &Group) -> Result<Vec<String>> {
        Ok(if client.owns(group) { groups::member_ids(&mut self.db.reader(), &group.id).await? } else { Vec::new() })
    }

    pub async fn add_group(&self, client: &ScimClient, attributes: GroupAttributes) -> Result<Group> {
        let mut change = self.begin(client).await?;
        let group = write(&mut change, client, None, attributes).await?;
        change.commit().await.map(|()| group)
    }

    /// Whoever it takes out has lost the group's access on every node when this returns.
    pub async fn edit_group<E: From<Error>>(
        &self,
        client: &ScimClient,
        id: &str,
        edit: impl FnOnce(GroupAttributes) -> Result<GroupAttributes, E>,
    ) -> Result<Group, E> {
        let mut change = self.begin(client).await?;
        change.wait_out_lease();
        let group = own_group(&mut change.tx, client, id).await?;
        let members = groups::member_ids(&mut change.tx, id).await.map_err(Error::from)?;
        let attributes =
            edit(GroupAttributes { name: group.name.clone(), external_id: group.external_id.clone(), members })?;
        let group = write(&mut change, client, Some(group), attributes).await?;
        Ok(change.commit().await.map(|()| group)?)
    }

    /// One that approves calls stays as an empty group of the admins, so that its resources do not lose the second person.
    pub async fn remove_group(&self, client: &ScimClient, id: &str) -> Result<()> {
        let mut change = self.begin(client).await?;
        let group = own_group(&mut change.tx, client, id).await?;
        if groups::approves_at(&mut change.tx, id).await?.is_empty() {
            delete_group(&mut change, &client.actor, &group).await?;
        } else {
            replace_members(&mut change, &client.actor, &group, &[]).await?;
            let edit = GroupEdit { source: Some(Source::Admins), ..GroupEdit::default() };
            save_group(&mut change, &client.actor, Some(group), edit).await?;
        }
        change.commit().await
    }
}

async fn own_group(conn: &mut Conn, client: &ScimClient, id: &str) -> Result<Group> {
    let found = groups::find(conn, id).await?.filter(|group| group.id == id && client.owns(group));
    found.ok_or_else(|| Error::NotFound(format!("there is no group {:?}", text::excerpt(id, 100)).into()))
}

async fn write(
    change: &mut Change,
    client: &ScimClient,
    before: Option<Group>,
    attributes: GroupAttributes,
) -> Result<Group> {
    let source = Some(Source::Scim { provider: &client.provider.name });
    let edit = GroupEdit { name: Some(&attributes.name), source, makes_admins: None };
    let mut group = save_group(change, &client.actor, before, edit).await?;
    let external_id = attributes.external_id.map(|id| text::label(&id, "externalId", MAX_EXTERNAL_ID));
    group.external_id = external_id.transpose().map_err(at("externalId"))?;
    groups::save(&mut change.tx, &group).await?;

    // One id that is not known must not keep a leaver in the group, so it is left out and the rest goes ahead.
    let known: HashSet<_> = scim::ids(&mut change.tx, &client.provider.id).await?.into_iter().collect();
    let members: Vec<_> = attributes.members.iter().filter(|id| known.contains(*id)).map(String::as_str).collect();
    replace_members(change, &client.actor, &group, &members).await.map(|()| group)
}
