//! A file's providers. None is contacted; `valetkey provider check` does that.

use super::run::{Run, folded};
use super::secrets::Hidden;
use crate::error::Result;
use crate::policy::config_file as file;
use crate::service::model::{Joining, ProviderKind};
use crate::service::providers::{DEFAULT_GROUPS_CLAIM, DEFAULT_MAX_USERS, GITHUB_URL, ProviderEdit, remove_provider};
use crate::store::{providers, users};

impl Run<'_> {
    pub async fn providers(&mut self) -> Result<()> {
        for (name, entry) in &self.source.file.providers {
            self.provider(name, entry).await.map_err(self.at(&["providers", name]))?;
        }
        Ok(())
    }

    async fn provider(&mut self, written: &str, entry: &file::Provider) -> Result<()> {
        let (name, at) = (users::fold(written), |key| ["providers", written, key]);
        let kind = self.word(&at("kind"), Some(&entry.kind))?.unwrap_or(ProviderKind::Oidc);
        let joining = self.word(&at("join"), entry.join.as_ref())?.unwrap_or(match entry {
            _ if !entry.join_groups.is_empty() => Joining::Groups,
            _ if !entry.join_domains.is_empty() => Joining::Domains,
            _ => Joining::Invited,
        });
        let secret = self.secret(&at("client_secret"), entry.client_secret.as_ref())?;
        let (domains, groups, is_github) =
            (entry.join_domains.join(","), entry.join_groups.join("\n"), kind == ProviderKind::GitHub);
        let edit = ProviderEdit {
            label: entry.label.as_deref().or(Some(if is_github { "GitHub" } else { written })),
            url: entry.url.as_deref().or(Some(if is_github { GITHUB_URL } else { "" })),
            client_id: entry.client_id.as_deref(),
            client_secret: secret.as_deref(),
            public_keys: entry.public_keys.as_deref(),
            joining: Some(joining),
            join_domains: Some(&domains),
            join_groups: Some(&groups),
            groups_claim: entry.groups_claim.as_deref().or(Some(DEFAULT_GROUPS_CLAIM)),
            rechecks: entry.recheck.or(Some(true)),
            max_users: entry.max_users.or(u32::try_from(DEFAULT_MAX_USERS).ok().filter(|_| joining == Joining::Anyone)),
            accepts_id_jag: Some(entry.id_jag),
            disabled: entry.disabled,
        };
        let Some(old) = providers::by_name(&mut self.change.tx, &name).await? else {
            return self.parts.providers.add_in(self.change, self.actor, written, kind, edit).await.map(drop);
        };
        if old.kind != kind {
            return Err(self.fault(&at("kind"), t!("a provider's kind cannot change; add one of another name")));
        }
        let (records, mut secrets) = (self.change.records(), [Hidden::default(), Hidden::default()]);
        let new = self.parts.providers.edit_in(self.change, self.actor, &old, edit).await?;
        let [old_secrets, new_secrets] = &mut secrets;
        if self.parts.provider_entry(&old, old_secrets)? == self.parts.provider_entry(&new, new_secrets)?
            && old_secrets.values == new_secrets.values
        {
            self.change.forget_records_from(records);
        }
        Ok(())
    }

    pub async fn prune_providers(&mut self) -> Result<()> {
        let wanted = folded(&self.source.file.providers);
        for provider in providers::all(&mut self.change.tx).await? {
            let path = ["providers", provider.name.as_str()];
            if wanted.contains(&provider.name) || !self.prunes(&path) {
                continue;
            }
            let mut groups = self.source.file.groups.iter();
            if let Some((group, _)) =
                groups.find(|(_, it)| it.provider.as_deref().map(users::fold).as_ref() == Some(&provider.name))
            {
                return Err(self.fault(
                    &["groups", group, "provider"],
                    t!("this provider is not in the file, and would be removed"),
                ));
            }
            remove_provider(self.change, self.actor, &provider).await.map_err(self.at(&path))?;
        }
        Ok(())
    }
}
