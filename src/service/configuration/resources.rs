//! A file's resources and their catalogs.

use std::collections::BTreeMap;
use std::path::Path;

use super::run::{Run, folded};
use super::secrets::Hidden;
use crate::error::{Error, Result, at};
use crate::policy::catalog::{Action, Catalog, Hint};
use crate::policy::config_file::{self as file, Text, dotted};
use crate::policy::text::excerpt;
use crate::service::model::{BUILT_IN, ConnectionKind, Resource};
use crate::service::resources::{Command, Location, ResourceEdit, Variable, delete_resource};
use crate::store::resources::{self, ResourceRow};
use crate::store::users;

impl Run<'_> {
    pub async fn resources(&mut self) -> Result<()> {
        for (name, entry) in &self.source.file.resources {
            Box::pin(self.resource(name, entry)).await.map_err(self.at(&["resources", name]))?;
        }
        Ok(())
    }

    pub async fn prune_resources(&mut self) -> Result<()> {
        let wanted = folded(&self.source.file.resources);
        for row in resources::all(&mut self.change.tx).await? {
            if row.name != BUILT_IN && !wanted.contains(&row.name) && self.prunes(&["resources", &row.name]) {
                delete_resource(self.change, self.actor, &row).await?;
            }
        }
        Ok(())
    }

    /// As it is in this change.
    pub async fn find_resource(&mut self, name: &str) -> Result<Resource> {
        let row = resources::by_name(&mut self.change.tx, &users::fold(name)).await?;
        row.map(resource_of)
            .ok_or_else(|| Error::NotFound(t!("there is no resource {name:?}", name = excerpt(name, 100))))
    }

    async fn resource(&mut self, name: &str, entry: &file::Resource) -> Result<()> {
        let (row, path) =
            (resources::by_name(&mut self.change.tx, &users::fold(name)).await?, |key| ["resources", name, key]);
        let old = row.clone().map(resource_of);
        self.check_shape(name, entry)?;
        let upstream = entry.upstream.as_ref().map(|url| self.text(&path("upstream"), url)).transpose()?.flatten();
        let header = self.secret(&path("upstream_header"), entry.upstream_header.as_ref())?;
        let client_secret = self.secret(&path("upstream_client_secret"), entry.upstream_client_secret.as_ref())?;
        let command = self.command(name, entry, old.as_ref())?;
        let level = entry.default_access.as_ref().filter(|word| !word.trim().eq_ignore_ascii_case("none"));
        let mut edit = ResourceEdit {
            default_access: Some(self.word(&path("default_access"), level)?),
            algorithm: Some(self.word(&path("algorithm"), entry.algorithm.as_ref())?.unwrap_or_default()),
            rate: Some(entry.rate),
            paused: entry.paused,
            records_arguments: Some(entry.record_arguments),
            requires_dpop: Some(entry.require_dpop),
            approvers: Some(entry.approvers.as_deref()),
            upstream_header: if entry.upstream_header.is_some() { header.as_deref().map(Some) } else { Some(None) },
            connection_kind: Some(connection_kind(entry)),
            oauth_client: entry.upstream_client_id.as_deref().map(|id| (id, client_secret.as_deref())),
            ..ResourceEdit::default()
        };
        let Some((mut row, old)) = row.zip(old) else {
            let location = match (&entry.uri, &upstream, &command) {
                (Some(uri), ..) => Location::Uri(uri),
                (.., Some(command)) => Location::Command(command),
                _ => Location::Upstream(upstream.as_deref().unwrap_or_default()),
            };
            edit.catalog = entry
                .catalog
                .as_ref()
                .map(|_| self.source.catalog(name, &Catalog::unlisted()))
                .transpose()
                .map_err(at("file"))?;
            let actions = edit
                .catalog
                .as_ref()
                .map(|it| format!("+ {}, with this many actions: {}", dotted(&path("catalog")), it.actions.len()));
            self.applied.changes.extend(actions);
            let (new, secret) = self.parts.resources.add_in(self.change, self.actor, name, location, edit).await?;
            self.show_secret(&["resources", name], Some(&new.id), entry.uri.as_ref().map(|_| secret));
            return Ok(());
        };

        // What is the same is left out, since setting it anew restarts processes and forgets registrations.
        let moves = upstream
            .as_ref()
            .is_some_and(|url| self.parts.resources.upstream_url(&old).ok() != url.trim().parse().ok());
        (edit.uri, edit.upstream, edit.command) =
            (entry.uri.as_deref(), upstream.as_deref().filter(|_| moves), command.as_ref());
        let stored_client = self.parts.resources.oauth_client(&old)?;
        let is_kept = entry.upstream_client_secret.is_some() && client_secret.is_none();
        let is_same = |(id, secret): &(&str, Option<&str>)| {
            stored_client
                .as_ref()
                .is_some_and(|it| it.id == id.trim() && (is_kept || it.secret.as_deref() == secret.map(str::trim)))
        };
        edit.oauth_client = edit.oauth_client.filter(|client| !is_same(client) || (moves && !is_kept));
        if entry.upstream_client_id.is_none() && stored_client.is_some() {
            row.sealed_oauth_client = None;
        }
        let (records, mut secrets) = (self.change.records(), [Hidden::default(), Hidden::default()]);
        self.parts.resources.edit_in(self.change, self.actor, &mut row, edit).await?;
        let [old_secrets, new_secrets] = &mut secrets;
        let before = self.parts.resource_entry(&mut self.change.tx, &old, old_secrets).await?;
        let after = self.parts.resource_entry(&mut self.change.tx, &resource_of(row.clone()), new_secrets).await?;
        if before == after && old_secrets.values == new_secrets.values {
            self.change.forget_records_from(records);
        }
        for (key, given, stored) in [
            ("upstream_header", &entry.upstream_header, &after.upstream_header),
            ("upstream_client_secret", &entry.upstream_client_secret, &after.upstream_client_secret),
        ] {
            if given.is_some() && stored.is_none() {
                return Err(self.fault(
                    &path(key),
                    t!("a stored secret never follows to another server or client, so give it again"),
                ));
            }
        }
        if entry.catalog.is_some() { self.catalog(name, &mut row).await } else { Ok(()) }
    }

    fn check_shape(&self, name: &str, entry: &file::Resource) -> Result<()> {
        let places = [entry.uri.is_some(), entry.upstream.is_some(), !entry.command.is_empty()]
            .into_iter()
            .filter(|it| *it)
            .count();
        let kinds = [!entry.user_env.is_empty(), !entry.user_header.is_empty(), entry.upstream_oauth]
            .into_iter()
            .filter(|it| *it)
            .count();
        let is_for_command = entry.directory.is_some() || !entry.env.is_empty() || entry.unconfined;
        let is_built_in = users::fold(name) == BUILT_IN;
        let faults = [
            (is_built_in && places > 0, t!("this resource is built in, and has no uri, upstream or command")),
            (!is_built_in && places != 1, t!("give exactly one of uri, upstream and command")),
            (is_for_command && entry.command.is_empty(), t!("directory, env and unconfined go with a command")),
            (
                entry.directory.as_ref().is_some_and(|it| Path::new(it).is_relative()),
                t!("directory must be an absolute path"),
            ),
            (kinds > 1, t!("give at most one of user_env, user_header and upstream_oauth")),
            (entry.upstream_scope.is_some() && !entry.upstream_oauth, t!("upstream_scope goes with upstream_oauth")),
            (
                entry.upstream_client_secret.is_some() && entry.upstream_client_id.is_none(),
                t!("a secret goes with upstream_client_id"),
            ),
        ];
        faults
            .into_iter()
            .find(|(holds, _)| *holds)
            .map_or(Ok(()), |(_, fault)| Err(self.fault(&["resources", name], fault)))
    }

    /// `None` if there is none, or it is the stored one.
    fn command(&mut self, name: &str, entry: &file::Resource, old: Option<&Resource>) -> Result<Option<Command>> {
        let old = old.map(|old| self.parts.resources.command(old)).transpose()?.flatten();
        let directory = entry.directory.as_ref().map(Into::into).or(old.as_ref().map(|old| old.directory.clone()));
        let directory = directory.unwrap_or_else(|| std::env::current_dir().unwrap_or_default());
        let mut command = Command { directory, is_unconfined: entry.unconfined, ..Command::default() };
        let mut keeps_a_word = false;
        for (place, word) in entry.command.iter().enumerate() {
            let path = ["resources", name, "command", &place.to_string()];
            let given = self.text(&path, word)?;
            keeps_a_word |= given.is_none();
            let value = given.or(self.stored_secret(&path).cloned()).unwrap_or_default();
            command.secrets.extend(matches!(word, Text::Secret(_)).then(|| value.clone()));
            command.words.push(value);
        }
        for (key, text) in &entry.env {
            let path = ["resources", name, "env", key];
            let value = self.text(&path, text)?.or(self.stored_secret(&path).cloned()).unwrap_or_default();
            command.variables.insert(key.clone(), Variable { value, is_secret: matches!(text, Text::Secret(_)) });
        }
        if keeps_a_word && old.as_ref().is_some_and(|old| old.words != command.words) {
            let fault = t!("the command changes, so its stored secrets may be for other places in it; give them again");
            return Err(self.fault(&["resources", name, "command"], fault));
        }
        let is_stored = old.is_some_and(|old| is_same_command(&old, &command));
        Ok(Some(command).filter(|command| !command.words.is_empty() && !is_stored))
    }

    async fn catalog(&mut self, name: &str, row: &mut ResourceRow) -> Result<()> {
        let (stored, path) = (resource_of(row.clone()).catalog, dotted(&["resources", name, "catalog"]));
        let mut catalog = self.source.catalog(name, &stored).map_err(at("file"))?;
        self.keep_stops(name, &stored, &mut catalog);
        self.keep(name, "scopes", &stored.scopes, &mut catalog.scopes);
        self.keep(name, "actions", &stored.actions, &mut catalog.actions);
        self.keep(name, "resources", &stored.resources, &mut catalog.resources);
        self.keep(name, "prompts", &stored.prompts, &mut catalog.prompts);
        if let Some(mut outcome) =
            self.parts.resources.replace_catalog_in(self.change, self.actor, row, |_| Ok(catalog)).await?
        {
            outcome.changes.extend(outcome.changes.is_empty().then(|| "what it notes of the server's tools".into()));
            let guesses = outcome.cautions.iter().filter(|caution| !outcome.changes.contains(caution));
            self.applied.changes.extend(outcome.changes.iter().chain(guesses).map(|change| {
                let mark = if outcome.cautions.contains(change) { " (check this)" } else { "" };
                format!("~ {path}: {change}{mark}")
            }));
        }
        Ok(())
    }

    /// A file is applied again and again, and must not undo what an admin or a server's change has stopped since.
    fn keep_stops(&mut self, resource: &str, stored: &Catalog, given: &mut Catalog) {
        for (name, action) in given.actions.iter_mut() {
            let Some(old) = stored.actions.get(name) else { continue };
            let path = ["resources", resource, "catalog", "actions", name];
            let key = |key| [&path[..], &[key]].concat();
            let hint = self.source.text(&key("hint"));
            if old.awaits_review && hint.zip(old.hint.map(Hint::as_str)).is_some_and(|(given, now)| given != now) {
                *action = Action { disabled: action.disabled || old.disabled, ..old.clone() };
                self.applied
                    .notes
                    .push(t!("{path} stays as it is, since its server has changed its hint.", path = dotted(&path)));
            } else if old.disabled && !self.source.has(&key("disabled")) {
                action.disabled = true;
                self.applied
                    .notes
                    .push(t!("{path} stays disabled, unless you write disabled = false.", path = dotted(&path)));
            }
        }
    }

    fn keep<T: Clone>(
        &mut self,
        resource: &str,
        section: &str,
        stored: &BTreeMap<String, T>,
        given: &mut BTreeMap<String, T>,
    ) {
        for (name, entry) in stored {
            if !given.contains_key(name) && !self.prunes(&["resources", resource, "catalog", section, name]) {
                given.insert(name.clone(), entry.clone());
            }
        }
    }
}

fn resource_of(row: ResourceRow) -> Resource {
    Resource::from_row(row, Vec::new(), "")
}

fn connection_kind(entry: &file::Resource) -> Option<ConnectionKind> {
    let trimmed = |names: &[String]| names.iter().map(|name| name.trim().to_owned()).collect();
    match entry {
        _ if entry.upstream_oauth => {
            Some(ConnectionKind::OAuth(Some(entry.upstream_scope.clone().unwrap_or_default())))
        }
        _ if !entry.user_env.is_empty() => Some(ConnectionKind::Variables(trimmed(&entry.user_env))),
        _ if !entry.user_header.is_empty() => Some(ConnectionKind::Headers(trimmed(&entry.user_header))),
        _ => None,
    }
}

/// However its secrets have come to be known as such.
fn is_same_command(one: &Command, other: &Command) -> bool {
    let variables = |it: &Command| {
        Vec::from_iter(it.variables.iter().map(|(name, it)| (name.clone(), it.value.clone(), it.may_be_secret(name))))
    };
    one.marked_words().eq(other.marked_words())
        && variables(one) == variables(other)
        && (&one.directory, one.is_unconfined) == (&other.directory, other.is_unconfined)
}
