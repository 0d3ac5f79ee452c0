//! The steps of applying a file, in the order in which one needs another.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::export::Export;
use super::{Applied, Apply, Configuration, NewSecret, SecretReader};
use crate::crypto::secret::Secret;
use crate::error::{Error, Result};
use crate::message::Message;
use crate::policy::config_file::{Named, Source, differences, dotted};
use crate::policy::settings::Setting;
use crate::service::change::Change;
use crate::service::instance::{issuer_warning, set_all};
use crate::service::model::{CredentialFilter, CredentialState, InPerson, Status};
use crate::service::users::keep_an_admin;
use crate::store::{instance, reports, users};

pub(super) struct Run<'a> {
    pub parts: &'a Configuration,
    pub change: &'a mut Change,
    pub actor: &'a InPerson,
    pub source: &'a Source<'a>,
    pub secrets: &'a SecretReader<'a>,
    prune: bool,
    pub before: &'a Export,
    pub secret_places: BTreeSet<String>,
    pub applied: Applied,
}

impl Run<'_> {
    pub async fn carry_out(
        parts: &Configuration,
        change: &mut Change,
        actor: &InPerson,
        source: &Source<'_>,
        apply: &Apply<'_>,
    ) -> Result<Applied> {
        let before = &Box::pin(parts.read(&mut change.tx)).await?;
        let had_admin = users::has_admin_who_can_sign_in(&mut change.tx).await?;
        let (secrets, prune) = (apply.secrets, apply.prune);
        let secret_places = before.hidden.places.clone();
        let mut run =
            Run { parts, change, actor, source, secrets, prune, before, secret_places, applied: Applied::default() };
        run.refuse_twins()?;

        // First, so that a resource can take the address of one that goes.
        let live = CredentialFilter { state: Some(CredentialState::Active), ..CredentialFilter::default() };
        let were_live = if prune { run.count(&live).await? } else { 0 };
        Box::pin(run.prune_clients()).await?;
        Box::pin(run.prune_resources()).await?;
        run.applied.credentials_ended = if prune { were_live - run.count(&live).await? } else { 0 };

        let were_shut_out = run.shut_out().await?;
        Box::pin(run.providers()).await?;
        Box::pin(run.groups()).await?;
        Box::pin(run.resources()).await?;
        Box::pin(run.settings()).await?;
        Box::pin(run.clients()).await?;
        Box::pin(run.users()).await?;
        Box::pin(run.members_and_access()).await?;
        Box::pin(run.prune_providers()).await?;
        Box::pin(run.webhooks()).await?;
        Box::pin(run.mail()).await?;
        run.applied.credentials_without_access = run.shut_out().await?.difference(&were_shut_out).map(|_| 1).sum();
        instance::set_secret_places(&mut run.change.tx, run.secret_places.clone()).await?;
        if actor.user().is_some() {
            keep_an_admin(&mut run.change.tx, had_admin).await?;
        }

        let after = Box::pin(parts.read(&mut run.change.tx)).await?;
        let (old, new) = (&before.hidden.values, &after.hidden.values);
        let replaced = new.iter().filter(|(place, value)| old.get(*place).is_some_and(|old| old != *value));
        let mut changes = differences(&before.file, &after.file);
        changes.extend(replaced.map(|(place, _)| format!("~ {place}: another secret")));
        changes.append(&mut run.applied.changes);
        Ok(Applied { changes, ..run.applied })
    }

    /// Names are the same in any letter case, and of two entries for one thing the last would win unseen.
    fn refuse_twins(&self) -> Result<()> {
        fn names<T>(entries: &Named<T>) -> Vec<&String> {
            entries.keys().collect()
        }
        let file = &self.source.file;
        let mut tables = vec![
            (vec!["providers"], names(&file.providers)),
            (vec!["resources"], names(&file.resources)),
            (vec!["groups"], names(&file.groups)),
            (vec!["users"], names(&file.users)),
            (vec!["clients"], names(&file.clients)),
            (vec!["webhooks"], names(&file.webhooks)),
            (vec!["settings"], names(&file.settings)),
        ];
        tables.extend(file.groups.iter().map(|(name, it)| (vec!["groups", name, "access"], names(&it.access))));
        tables.extend(file.users.iter().map(|(name, it)| (vec!["users", name, "access"], names(&it.access))));
        for (table, names) in tables {
            let mut seen = HashSet::new();
            if let Some(twin) = names.into_iter().find(|name| !seen.insert(users::fold(name))) {
                return Err(self
                    .fault(&[&table[..], &[twin]].concat(), t!("this is in the file twice, in another letter case")));
            }
        }
        Ok(())
    }

    /// The issuer is never pruned: that would end every token, and `serve` may be what sets it.
    async fn settings(&mut self) -> Result<()> {
        let mut values = Vec::new();
        for (name, value) in &self.source.file.settings {
            let path = ["settings", name.as_str()];
            let setting = Setting::named(name).map_err(|fault| self.fault(&path, &fault))?;
            let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let text = value
                .as_array()
                .map_or_else(|| word(value), |items| items.iter().map(word).collect::<Vec<_>>().join(", "));
            values.push((setting.name, Some(setting.normalise(&text).map_err(|fault| self.fault(&path, &fault))?)));
        }
        for name in self.before.file.settings.keys() {
            if name != "issuer" && !values.iter().any(|(given, _)| given == name) && self.prunes(&["settings", name]) {
                values.push((name, None));
            }
        }
        let values: Vec<_> = values.iter().map(|(name, value)| (*name, value.as_deref())).collect();
        if let Some((_, issuer)) = values.iter().find(|(name, _)| *name == "issuer") {
            self.applied.notes.extend(issuer_warning(&mut self.change.tx, *issuer).await?);
        }
        set_all(self.change, self.actor, &values).await.map_err(self.at(&["settings"]))
    }

    async fn count(&mut self, filter: &CredentialFilter) -> Result<i64> {
        Ok(reports::count_credentials(&mut self.change.tx, filter, None, i64::MAX, self.change.now).await?)
    }

    /// The credentials from before this change whose owner has no access.
    async fn shut_out(&mut self) -> Result<HashSet<String>> {
        let filter = CredentialFilter { status: Some(Status::NoAccess), ..CredentialFilter::default() };
        Ok(reports::older_credential_ids(&mut self.change.tx, &filter, self.change.now).await?.into_iter().collect())
    }

    /// Whether to remove something that the file leaves out. If not, that is noted.
    pub fn prunes(&mut self, path: &[&str]) -> bool {
        self.applied.kept.extend((!self.prune).then(|| dotted(path)));
        self.prune
    }

    pub fn show_secret(&mut self, path: &[&str], client_id: Option<&str>, secret: Option<Secret>) {
        let new = |secret: Secret| NewSecret {
            of: dotted(path),
            client_id: client_id.map(str::to_owned),
            secret: secret.expose().into(),
        };
        self.applied.secrets.extend(secret.map(new));
    }

    pub fn fault(&self, path: &[&str], fault: impl Into<Message>) -> Error {
        Error::invalid("file", self.source.fault(path, fault))
    }

    /// One of a type's words.
    pub fn word<T: std::str::FromStr<Err: Into<Message>>>(
        &self,
        path: &[&str],
        text: Option<&String>,
    ) -> Result<Option<T>> {
        text.map(|text| text.parse()).transpose().map_err(|fault| self.fault(path, fault))
    }
}

impl<'a> Run<'a> {
    /// For `map_err`: puts an operation's complaint at the line of the entry, or of the field that it is about.
    pub fn at<'p>(&self, path: &'p [&'p str]) -> impl Fn(Error) -> Error + use<'a, 'p> {
        let source = self.source;
        move |error| match error {
            Error::Unavailable(_) | Error::Invalid { field: "file", .. } => error,
            Error::Invalid { field, message } if !field.is_empty() => {
                Error::invalid("file", source.fault(&[path, &[field]].concat(), &message))
            }
            other => Error::invalid("file", source.fault(path, other.message())),
        }
    }
}

/// The names of a table's entries, as they are compared.
pub(super) fn folded<T>(entries: &Named<T>) -> BTreeSet<String> {
    entries.keys().map(|name| users::fold(name)).collect()
}
