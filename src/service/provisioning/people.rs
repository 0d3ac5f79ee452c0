//! A provider's people, as SCIM adds, changes and removes them.

use serde_json::json;

use super::{Attributes, Key, Person, Provisioning, ScimClient};
use crate::error::{Error, Result, at};
use crate::policy::text;
use crate::service::change::Change;
use crate::service::groups::remove_members;
use crate::service::model::{Role, User};
use crate::service::users::{
    NewUser, access_below_default, email, find_user, free_name, insert_user, store_user, user_event,
};
use crate::store::changes::Subject;
use crate::store::{Conn, Json, groups, identities, links, scim, users};

const MAX_TEXT: usize = 256;

impl Person {
    /// What SCIM has written, or else what is known from their sign-in.
    pub fn written(&self) -> Attributes {
        self.attributes.as_deref().cloned().unwrap_or_else(|| Attributes {
            user_name: self.user_name.clone(),
            external_id: self.subject.clone(),
            active: Some(true),
            ..Attributes::default()
        })
    }

    /// Somebody whom an admin has disabled is not active, whatever SCIM has written.
    pub fn shown(&self) -> Attributes {
        let written = self.written();
        Attributes { active: if self.disabled && !self.has_disabled { Some(false) } else { written.active }, ..written }
    }
}

impl Provisioning {
    /// A page of them, oldest first, and how many there are.
    pub async fn people(&self, client: &ScimClient, offset: usize, limit: usize) -> Result<(Vec<Person>, usize)> {
        let (mut conn, id) = (self.db.reader(), &client.provider.id);
        let [offset, limit] = [offset, limit].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
        Ok((scim::list(&mut conn, id, offset, limit).await?, scim::ids(&mut conn, id).await?.len()))
    }

    pub async fn find_people(&self, client: &ScimClient, key: Key<'_>) -> Result<Vec<Person>> {
        present(&mut self.db.reader(), client, key).await
    }

    pub async fn person(&self, client: &ScimClient, id: &str) -> Result<Person> {
        person(&mut self.db.reader(), client, id).await
    }

    /// Somebody who has signed in through the provider before keeps their user. So does a deleted one whom an admin has
    /// enabled, or SCIM could not end that user again.
    pub async fn add_person(&self, client: &ScimClient, attributes: Attributes) -> Result<Person> {
        let attributes = checked(attributes)?;
        let mut change = self.begin(client).await?;
        let (person, is_new) = match known_person(&mut change.tx, client, &attributes).await? {
            Some(old) if old.deleted && old.disabled => (succeed(&mut change, client, &old, &attributes).await?, true),
            Some(known) => (Person { deleted: false, ..known }, false),
            None => (new_person(&mut change, client, &attributes).await?, true),
        };
        let person = write(&mut change, client, person, attributes, is_new).await?;
        change.commit().await.map(|()| person)
    }

    /// If that deactivates them, it has taken effect on every node when this returns.
    pub async fn edit_person<E: From<Error>>(
        &self,
        client: &ScimClient,
        id: &str,
        edit: impl FnOnce(Attributes) -> Result<Attributes, E>,
    ) -> Result<Person, E> {
        let mut change = self.begin(client).await?;
        let person = person(&mut change.tx, client, id).await?;
        let attributes = checked(edit(person.written())?)?;
        let person = write(&mut change, client, person, attributes, false).await?;
        Ok(change.commit().await.map(|()| person)?)
    }

    /// Disables them and takes them out of SCIM's groups and sight. Their records stay, and an admin can delete them.
    pub async fn remove_person(&self, client: &ScimClient, id: &str) -> Result<()> {
        let mut change = self.begin(client).await?;
        let person = person(&mut change.tx, client, id).await?;
        for group in groups::of_user(&mut change.tx, id).await? {
            if client.owns(&group) {
                remove_members(&mut change, &client.actor, &group, &[id]).await?;
            }
        }
        let attributes = Attributes { active: Some(false), ..person.written() };
        write(&mut change, client, Person { deleted: true, ..person }, attributes, false).await?;
        change.commit().await
    }
}

async fn present(conn: &mut Conn, client: &ScimClient, key: Key<'_>) -> Result<Vec<Person>> {
    let mut people = scim::find(conn, &client.provider.id, key).await?;
    people.retain(|person| !person.deleted);
    Ok(people)
}

/// To a SCIM client, a user who is not its provider's does not exist.
async fn person(conn: &mut Conn, client: &ScimClient, id: &str) -> Result<Person> {
    let found = present(conn, client, Key::Id(id)).await?.pop();
    found.ok_or_else(|| Error::NotFound(format!("there is no user {:?}", text::excerpt(id, 100)).into()))
}

async fn known_person(conn: &mut Conn, client: &ScimClient, new: &Attributes) -> Result<Option<Person>> {
    let keys = [
        new.external_id.as_deref().map(Key::ExternalId),
        Some(Key::UserName(&new.user_name)),
        new.email().map(Key::Email),
    ];
    for key in keys.into_iter().flatten() {
        let is_the_same = |known: &Person| match &known.attributes {
            None => true,
            Some(old) => known.deleted && old.external_id == new.external_id && !matches!(key, Key::Email(_)),
        };
        if let Some(known) = scim::find(conn, &client.provider.id, key).await?.into_iter().rfind(is_the_same) {
            return Ok(Some(known));
        }
    }
    let namesakes = scim::find(conn, &client.provider.id, Key::UserName(&new.user_name)).await?;
    Ok(namesakes.into_iter().rfind(|old| old.deleted && old.disabled))
}

async fn new_person(change: &mut Change, client: &ScimClient, attributes: &Attributes) -> Result<Person> {
    refuse_taken_name(&mut change.tx, client, "", attributes).await?;
    let mut name = attributes.user_name.clone();
    for login in [attributes.user_name.as_str()].into_iter().chain(attributes.email()) {
        email::reclaim(change, &client.actor, login).await?;
        let Some(other) = users::by_login(&mut change.tx, login).await? else {
            continue;
        };
        // A second account beside that one would be the only one that leaving ends.
        if scim::find(&mut change.tx, &client.provider.id, Key::Id(&other.id)).await?.is_empty() {
            return Err(Error::Conflict(format!(
                "a user who is not linked to {} has the name or address {:?}. Have them link it on their Account page",
                client.provider.label,
                text::excerpt(login, MAX_TEXT)
            ).into()));
        }
        if login == attributes.user_name {
            name = free_name(&mut change.tx, login).await?;
        }
    }
    let new = |name| NewUser { name, email: None, role: Role::Member, password: None };
    let user = match insert_user(change, &new(&name), None).await {
        Err(Error::Invalid { field: "username", .. }) => {
            let name = free_name(&mut change.tx, &name).await?;
            insert_user(change, &NewUser { name: &name, ..new("") }, None).await?
        }
        inserted => inserted?,
    };
    change.record(
        &client.actor,
        user_event("user.added", &user).with("role", user.role).with("provider", &client.provider.name),
    )?;
    Ok(Person {
        id: user.id,
        disabled: false,
        created_at: change.now,
        updated_at: change.now,
        user_name: attributes.user_name.clone(),
        attributes: None,
        subject: None,
        has_disabled: false,
        deleted: false,
    })
}

/// A deleted person's name and id may have gone to a new colleague, who inherits nothing but an admin's limits.
async fn succeed(change: &mut Change, client: &ScimClient, old: &Person, attributes: &Attributes) -> Result<Person> {
    let user = find_user(&mut change.tx, &old.id).await?;
    // So that they can sign in as the new user. Somebody whom an admin has disabled stays linked, and so stays out.
    let is_back = old.has_disabled && old.written().external_id == attributes.external_id;
    if is_back && identities::delete(&mut change.tx, &client.provider.id, &user.id).await? {
        change.record(&client.actor, user_event("user.unlinked", &user).with("provider", &client.provider.name))?;
    }
    // As a name, an address would be closed to the new user.
    if user.name.contains('@') {
        let name = free_name(&mut change.tx, &user.name).await?;
        users::rename(&mut change.tx, &user.id, &name).await?;
        let event = user_event("user.provisioned", &user).with("provider", &client.provider.name);
        change.record(&client.actor, event.between(json!({ "name": user.name }), json!({ "name": name })))?;
    }
    change.evict(Subject::User(user.id.clone()));
    let new = new_person(change, client, attributes).await?;
    for (resource_id, access) in access_below_default(&mut change.tx, &user).await? {
        users::set_access(&mut change.tx, &new.id, &resource_id, Some(&access)).await?;
    }
    if !old.has_disabled {
        let mut successor = find_user(&mut change.tx, &new.id).await?;
        deactivate(change, client, &mut successor).await?;
    }
    Ok(new)
}

async fn refuse_taken_name(conn: &mut Conn, client: &ScimClient, id: &str, attributes: &Attributes) -> Result<()> {
    if present(conn, client, Key::UserName(&attributes.user_name)).await?.iter().any(|other| other.id != id) {
        return Err(Error::Conflict(
            format!("there is already a user with the userName {:?}", attributes.user_name).into(),
        ));
    }
    Ok(())
}

async fn write(
    change: &mut Change,
    client: &ScimClient,
    mut person: Person,
    mut attributes: Attributes,
    is_new: bool,
) -> Result<Person> {
    let (mut user, before) = (find_user(&mut change.tx, &person.id).await?, person.written());
    if users::fold(&before.user_name) != users::fold(&attributes.user_name)
        || (person.has_disabled && attributes.active == Some(true))
    {
        match refuse_taken_name(&mut change.tx, client, &person.id, &attributes).await {
            // Nothing may stand in the way of a deactivation.
            Err(Error::Conflict(_)) if attributes.active == Some(false) && !user.disabled => {
                attributes.user_name.clone_from(&before.user_name);
            }
            outcome => outcome?,
        }
    }
    let provider = &client.provider.name;
    if !is_new && (Attributes { active: attributes.active, ..before.clone() }) != attributes {
        change.record(&client.actor, user_event("user.provisioned", &user).with("provider", provider))?;
    }
    follow_email(change, client, &user, attributes.email().filter(|_| !person.deleted), before.email()).await?;
    match attributes.active {
        Some(false) => {
            person.has_disabled |= !user.disabled;
            deactivate(change, client, &mut user).await?;
        }
        Some(true) if person.has_disabled => {
            (person.has_disabled, user.disabled) = (false, false);
            end_admin_role(change, client, &mut user).await?;
            store_user(change, &user).await?;
            change.record(&client.actor, user_event("user.enabled", &user).with("provider", provider))?;
        }
        _ => {}
    }
    (person.disabled, person.updated_at) = (user.disabled, change.now);
    scim::save(&mut change.tx, &client.provider.id, &person, &attributes).await?;
    Ok(Person { attributes: Some(Json(attributes)), ..person })
}

async fn deactivate(change: &mut Change, client: &ScimClient, user: &mut User) -> Result<()> {
    if !std::mem::replace(&mut user.disabled, true) {
        change.record(&client.actor, user_event("user.disabled", user).with("provider", &client.provider.name))?;
    }
    store_user(change, user).await
}

/// Somebody whom SCIM brings back is a member, or its secret could make an admin of one who has left.
async fn end_admin_role(change: &mut Change, client: &ScimClient, user: &mut User) -> Result<()> {
    for group in groups::of_user(&mut change.tx, &user.id).await? {
        if group.makes_admins {
            remove_members(change, &client.actor, &group, &[&user.id]).await?;
        }
    }
    if user.role == Role::Admin && !user.admin_by_group {
        let [before, after] = [Role::Admin, Role::Member].map(|role| json!({ "role": role }));
        change.record(&client.actor, user_event("user.role_changed", user).between(before, after))?;
    }
    (user.role, user.admin_by_group) = (Role::Member, false);
    Ok(())
}

/// Whoever reads a user's mail can reset their password, so SCIM gives no address to one who has a password, nor to an
/// admin. An address that is malformed or another's is only shown back.
async fn follow_email(
    change: &mut Change,
    client: &ScimClient,
    user: &User,
    new: Option<&str>,
    old: Option<&str>,
) -> Result<()> {
    let has_password = users::password_hash(&mut change.tx, &user.id).await?.is_some();
    let new = match new {
        Some(new) if !has_password && user.role != Role::Admin => {
            match email::free(&mut change.tx, &user.id, Some(new)).await {
                Err(Error::Invalid { .. }) => return Ok(()),
                free => free?,
            }
        }
        None if old.is_some() && old == user.email.as_deref() => None,
        _ => return Ok(()),
    };
    if new == user.email {
        return Ok(());
    }
    users::set_email(&mut change.tx, &user.id, new.as_deref(), false).await?;
    change.evict_without_waiting(Subject::User(user.id.clone()));
    if user.email.is_none() {
        return Ok(());
    }
    links::delete_for_user(&mut change.tx, &user.id).await?;
    let [before, after] = [&user.email, &new].map(|email| json!({ "email": email }));
    change.record(&client.actor, user_event("user.email_changed", user).between(before, after))
}

fn checked(mut attributes: Attributes) -> Result<Attributes> {
    attributes.user_name = text::label(&attributes.user_name, "userName", MAX_TEXT).map_err(at("userName"))?;
    if serde_json::to_string(&attributes).is_ok_and(|json| json.len() > 16 * MAX_TEXT) {
        return Err(Error::invalid(
            "",
            format!("a user's names and addresses are longer than the limit of {} bytes", 16 * MAX_TEXT),
        ));
    }
    if attributes.external_id.iter().map(String::as_str).chain(attributes.email()).any(|text| text.len() > 2 * MAX_TEXT)
    {
        return Err(Error::invalid("", format!("externalId and an address have at most {} bytes", 2 * MAX_TEXT)));
    }
    Ok(attributes)
}
