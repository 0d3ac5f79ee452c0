//! A file's clients. Those that introduce themselves are none of its business.

use super::export::client_entry;
use super::run::{Run, folded};
use crate::crypto::{new_id, time_of_id};
use crate::error::{Error, Result, at};
use crate::policy::config_file::{self as file, dotted};
use crate::policy::settings::Settings;
use crate::policy::text::quoted;
use crate::service::clients::{ClientAuth, ClientOptions, NewClient, add_client, delete_client, update_client};
use crate::service::model::{Client, ClientOrigin};
use crate::store::{clients, instance, users};

impl Run<'_> {
    pub async fn clients(&mut self) -> Result<()> {
        let settings = Settings::from_stored(&instance::settings(&mut self.change.tx).await?).map_err(at(""))?;
        for (name, entry) in &self.source.file.clients {
            self.client(name, entry, &settings).await.map_err(self.at(&["clients", name]))?;
        }
        Ok(())
    }

    pub async fn prune_clients(&mut self) -> Result<()> {
        let wanted = folded(&self.source.file.clients);
        for client in clients::added_by_admins(&mut self.change.tx).await? {
            let has_its_id = |entry: &file::Client| entry.id.as_deref().map(str::trim) == Some(&client.id);
            let is_renamed = self.source.file.clients.values().any(has_its_id);
            if !wanted.contains(&users::fold(&client.name)) && !is_renamed && self.prunes(&["clients", &client.name]) {
                let is_unexported = !self.before.file.clients.contains_key(&client.name);
                self.applied.changes.extend(is_unexported.then(|| format!("- {}", dotted(&["clients", &client.name]))));
                delete_client(self.change, self.actor, &client).await?;
            }
        }
        Ok(())
    }

    /// The client with the entry's id, unless the file still has it under its present name.
    async fn renamed_client(&mut self, entry: &file::Client) -> Result<Option<Client>> {
        let Some(id) = entry.id.as_deref().map(str::trim).filter(|id| time_of_id(id).is_some()) else {
            return Ok(None);
        };
        let named = folded(&self.source.file.clients);
        let client = clients::by_id(&mut self.change.tx, id).await?;
        Ok(client.filter(|it| it.origin == ClientOrigin::Admin && !named.contains(&users::fold(&it.name))))
    }

    async fn client(&mut self, name: &str, entry: &file::Client, settings: &Settings) -> Result<()> {
        let namesake = clients::added_by_admin_as(&mut self.change.tx, name).await?;
        let is_known = namesake.is_some();
        // Another spelling of its name is no new name.
        let label = namesake.as_ref().map_or(name, |it| &it.name).to_owned();
        let old = if is_known { namesake } else { self.renamed_client(entry).await? };
        if let Some(old) = &old {
            let stored = client_entry(&mut self.change.tx, old).await?;
            let account = stored.service_account.as_deref().unwrap_or(&old.name);
            if entry.service_account.as_ref().is_some_and(|given| users::fold(given) != users::fold(account)) {
                return Err(Error::invalid(
                    "service_account",
                    t!("a client's service account cannot change; add another"),
                ));
            }
            if is_known && stored == *entry {
                return Ok(());
            }
        }
        let id = match (&old, entry.id.as_deref().map(str::trim)) {
            (Some(old), Some(id)) if id != old.id => {
                return Err(Error::invalid("id", t!("the client of this name has the id {id}", id = old.id)));
            }
            (Some(old), _) => old.id.clone(),
            (None, Some(id)) if id.starts_with("cli_") && time_of_id(id).is_some() => id.to_owned(),
            (None, Some(_)) => {
                return Err(Error::invalid(
                    "id",
                    t!("this is no id that valetkey made; leave it out for a new client"),
                ));
            }
            (None, None) => new_id("cli", self.change.now)?,
        };
        let auth = match (entry.auth.trim().to_ascii_lowercase().as_str(), &entry.jwks) {
            ("public", None) => ClientAuth::Public,
            ("secret", None) => ClientAuth::Secret,
            ("keys", Some(jwks)) => ClientAuth::Keys(
                serde_json::from_str(jwks).map_err(|_| Error::invalid("jwks", t!("this is not JSON")))?,
            ),
            _ => return Err(Error::invalid("auth", t!("write public, secret, or keys together with jwks"))),
        };
        let resource = match &entry.resource {
            Some(name) => Some(self.find_resource(name).await.map_err(|error| error.about("resource"))?),
            None => None,
        };
        let level = entry.level.parse().map_err(at("level"))?;
        let new = NewClient {
            name: &label,
            auth,
            redirect_uris: &entry.redirect_uris,
            resource: entry.resource.as_deref(),
            level,
        };
        let algorithm = entry.id_token_algorithm.as_deref().map(str::parse).transpose();
        let options = ClientOptions {
            require_dpop: Some(entry.require_dpop),
            require_par: Some(entry.require_par),
            post_logout_redirect_uris: Some(entry.post_logout_redirect_uris.clone()),
            id_token_algorithm: algorithm.map_err(at("id_token_algorithm"))?,
        };
        let client = new.client(id, options, resource.as_ref(), settings, self.change.now)?;
        if let Some(old) = old {
            return update_client(self.change, self.actor, &old, &client).await;
        }
        let (client, secret) =
            add_client(self.change, self.actor, client, resource.as_ref(), entry.service_account.as_deref()).await?;
        if secret.is_none() && entry.id.is_none() {
            self.applied.notes.push(t!("`valetkey client list` shows the id that {name} gets.", name = quoted(name)));
        }
        self.show_secret(&["clients", name], Some(&client.id), secret);
        Ok(())
    }
}
