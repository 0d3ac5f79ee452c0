//! From what is stored to a file's entries. Defaults are left out.

use url::Url;

use super::Configuration;
use super::secrets::Hidden;
use crate::crypto::signing::Algorithm;
use crate::error::Result;
use crate::policy::catalog_file;
use crate::policy::client_metadata::AuthMethod;
use crate::policy::config_file::{self as file, File};
use crate::policy::decision::Access;
use crate::policy::scope::Level;
use crate::policy::settings::SETTINGS;
use crate::service::clients::service_account;
use crate::service::groups::approvers_name;
use crate::service::model::{Client, ConnectionKind, Joining, Provider, Resource, Role, WebhookFormat};
use crate::service::providers::DEFAULT_GROUPS_CLAIM;
use crate::store::{Conn, clients, groups, instance, providers, resources, users, webhooks};

#[derive(Default)]
pub(super) struct Export {
    pub file: File,
    pub hidden: Hidden,
}

impl Configuration {
    pub(super) async fn read(&self, conn: &mut Conn) -> Result<Export> {
        let Export { mut file, mut hidden } = Export::default();
        hidden.places = instance::secret_places(conn).await?;
        let stored = instance::settings(conn).await?;
        for setting in SETTINGS.iter().filter(|setting| setting.value_in(&stored) != setting.default) {
            file.settings.insert(setting.name.into(), setting.value_in(&stored).into());
        }
        file.mail = self.notify.stored_mail_settings(conn).await?.map(|mail| file::Mail {
            url: hidden.hide_if(has_secret(&mail.url), &["mail", "url"], &mail.url),
            from: mail.from,
        });
        for provider in providers::all(conn).await? {
            file.providers.insert(provider.name.clone(), self.provider_entry(&provider, &mut hidden)?);
        }
        read_people(conn, &mut file).await?;
        for row in resources::all(conn).await? {
            let resource = Resource::from_row(row, Vec::new(), "");
            for exception in users::access_exceptions_at(conn, &resource.id).await? {
                file.users
                    .entry(exception.user)
                    .or_default()
                    .access
                    .insert(resource.name.clone(), access_entry(&exception.access));
            }
            file.resources.insert(resource.name.clone(), self.resource_entry(conn, &resource, &mut hidden).await?);
        }
        for client in clients::added_by_admins(conn).await? {
            let entry = client_entry(conn, &client).await?;
            // One whose resource has been deleted can do nothing, and could not be applied elsewhere.
            if entry.resource.as_ref().is_none_or(|name| file.resources.contains_key(name)) {
                file.clients.insert(client.name.clone(), entry);
            }
        }
        for webhook in webhooks::all(conn).await? {
            let (target, is_chat) =
                (self.notify.target_of(&webhook)?.unwrap_or_default(), webhook.format != WebhookFormat::Json);
            hidden.hide(&["webhooks", &webhook.name, "secret"], &target.secret);
            let url = hidden.hide_if(
                is_chat || has_secret(&target.url) || has_token_in_path(&target.url),
                &["webhooks", &webhook.name, "url"],
                &target.url,
            );
            let format = is_chat.then(|| webhook.format.as_str().into());
            file.webhooks.insert(webhook.name, file::Webhook { url, format, events: webhook.events.0, secret: None });
        }
        Ok(Export { file, hidden })
    }

    pub(super) fn provider_entry(&self, it: &Provider, hidden: &mut Hidden) -> Result<file::Provider> {
        let secret = self.providers.client_secret(it)?;
        Ok(file::Provider {
            kind: it.kind.as_str().into(),
            url: Some(it.address()),
            label: Some(it.label.clone()),
            client_id: it.client_id.clone(),
            client_secret: secret.map(|secret| hidden.hide(&["providers", &it.name, "client_secret"], &secret)),
            public_keys: it.public_keys.as_ref().map(|keys| keys.to_string()),
            join: Some(it.joining.as_str().into()),
            join_domains: it.join_domains.0.clone(),
            join_groups: it.join_groups.0.clone(),
            max_users: u32::try_from(it.max_users).ok().filter(|_| it.joining == Joining::Anyone),
            groups_claim: Some(it.groups_claim.clone()).filter(|claim| claim != DEFAULT_GROUPS_CLAIM),
            recheck: (!it.rechecks).then_some(false),
            id_jag: it.accepts_id_jag,
            disabled: it.disabled.then_some(true),
        })
    }

    pub(super) async fn resource_entry(
        &self,
        conn: &mut Conn,
        it: &Resource,
        hidden: &mut Hidden,
    ) -> Result<file::Resource> {
        let name = it.name.as_str();
        let mut entry = file::Resource {
            uri: Some(it.uri.clone()).filter(|_| !it.is_served_here()),
            default_access: Some(Access::up_to(it.default_access).word().into()),
            approvers: approvers_name(conn, it.approvers_id.as_deref()).await?,
            algorithm: (it.algorithm != Algorithm::default()).then(|| it.algorithm.as_str().into()),
            rate: it.rate,
            record_arguments: it.records_arguments,
            require_dpop: it.requires_dpop,
            paused: it.paused.then_some(true),
            catalog: it.has_catalog.then(|| catalog_file::render(&it.catalog)),
            ..file::Resource::default()
        };
        if let Some(command) = self.resources.command(it)? {
            for (place, (word, is_secret)) in command.marked_words().enumerate() {
                entry.command.push(hidden.hide_if(
                    is_secret,
                    &["resources", name, "command", &place.to_string()],
                    word,
                ));
            }
            for (key, variable) in &command.variables {
                let value =
                    hidden.hide_if(variable.may_be_secret(key), &["resources", name, "env", key], &variable.value);
                entry.env.insert(key.clone(), value);
            }
            (entry.directory, entry.unconfined) =
                (Some(command.directory.display().to_string()), command.is_unconfined);
        } else if it.upstream.is_some() {
            let (url, lines) =
                (self.resources.upstream_url(it)?.to_string(), self.resources.upstream_header_lines(it)?);
            entry.upstream = Some(hidden.hide_if(
                has_secret(&url) || has_token_in_path(&url),
                &["resources", name, "upstream"],
                &url,
            ));
            entry.upstream_header = lines.map(|lines| hidden.hide(&["resources", name, "upstream_header"], &lines));
        }
        match it.connection_kind.clone() {
            Some(ConnectionKind::Variables(names)) => entry.user_env = names,
            Some(ConnectionKind::Headers(names)) => entry.user_header = names,
            Some(ConnectionKind::OAuth(scope)) => (entry.upstream_oauth, entry.upstream_scope) = (true, scope),
            None => {}
        }
        if let Some(client) = self.resources.oauth_client(it)? {
            entry.upstream_client_secret =
                client.secret.map(|secret| hidden.hide(&["resources", name, "upstream_client_secret"], &secret));
            entry.upstream_client_id = Some(client.id);
        }
        Ok(entry)
    }
}

async fn read_people(conn: &mut Conn, file: &mut File) -> Result<()> {
    for user in users::named_by_admins(conn).await? {
        let role = if user.admin_by_group { Role::Member } else { user.role };
        file.users.insert(
            user.name,
            file::User { role: Some(role.as_str().into()), disabled: user.disabled, ..file::User::default() },
        );
    }
    for listed in groups::list(conn, None, None, i64::MAX).await? {
        let group = listed.group;
        let members =
            if group.provider.is_none() { groups::members(conn, &group.id, None, i64::MAX).await? } else { Vec::new() };
        let mut members: Vec<_> = members.into_iter().map(|member| member.name).collect();
        // Each database has an order of its own.
        members.sort_unstable();
        let access =
            groups::access_of(conn, &group.id).await?.into_iter().map(|it| (it.resource, access_entry(&it.access)));
        let entry = file::Group {
            provider: group.provider,
            claim: group.claim,
            admins: group.makes_admins,
            members,
            access: access.collect(),
        };
        file.groups.insert(group.name, entry);
    }
    Ok(())
}

pub(super) fn access_entry(access: &Access) -> file::Access {
    file::Access { level: access.word().into(), toolsets: access.toolsets.names(), only: access.only.pairs() }
}

pub(super) async fn client_entry(conn: &mut Conn, client: &Client) -> Result<file::Client> {
    let resource = match client.only_resource() {
        Some(id) => Some(resources::by_id(conn, id).await?.map_or_else(|| id.to_owned(), |resource| resource.name)),
        None => None,
    };
    let auth = match client.metadata.auth_methods.first() {
        Some(AuthMethod::Secret) => "secret",
        Some(AuthMethod::PrivateKeyJwt) => "keys",
        _ => "public",
    };
    Ok(file::Client {
        id: Some(client.id.clone()),
        auth: auth.into(),
        jwks: client.metadata.jwks.as_ref().map(ToString::to_string),
        redirect_uris: client.metadata.redirect_uris.clone(),
        post_logout_redirect_uris: client.metadata.post_logout_redirect_uris.clone(),
        require_dpop: client.metadata.dpop_bound_access_tokens,
        require_par: client.metadata.require_pushed_authorization_requests,
        id_token_algorithm: client.metadata.id_token_signed_response_alg.map(|it| it.as_str().into()),
        resource,
        level: client.ceiling.as_ref().map_or(Level::Create, |ceiling| ceiling.level).to_string(),
        service_account: service_account(conn, client).await?.map(|user| user.name).filter(|name| *name != client.name),
    })
}

/// A mail server's query says only how it encrypts.
fn has_secret(url: &str) -> bool {
    Url::parse(url).map_or(true, |url| {
        !url.username().is_empty()
            || url.password().is_some()
            || (url.query().is_some() && url.scheme().starts_with("http"))
    })
}

/// Many services hand out a URL whose path is its password: a long part with a digit in it.
fn has_token_in_path(url: &str) -> bool {
    let is_token = |part: &str| part.len() >= 16 && part.contains(|c: char| c.is_ascii_digit());
    Url::parse(url).is_ok_and(|url| url.path().split('/').any(is_token))
}
