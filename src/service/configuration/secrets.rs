//! A file holds no secret. It says where each is to be found.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::run::Run;
use crate::error::Result;
use crate::policy::config_file::{Reference, Text, dotted};

/// Gives `None` for a secret that is not at hand, such as a variable that is not set.
pub type SecretReader<'a> = dyn Fn(&Reference) -> Result<Option<String>, String> + Sync + 'a;

/// The stored secrets that an export leaves out, by their place in the file.
#[derive(Default)]
pub(super) struct Hidden {
    pub values: BTreeMap<String, String>,
    /// What a file gave as a secret is one, whatever it looks like.
    pub places: BTreeSet<String>,
    variables: HashSet<String>,
}

impl Hidden {
    /// Names a variable for it, such as `PROVIDERS_CORP_CLIENT_SECRET`. No two secrets share one, and `my-api` does
    /// not take that of `my_api`.
    pub fn hide(&mut self, path: &[&str], value: &str) -> Text {
        self.values.insert(dotted(path), value.to_owned());
        let mut variable =
            path.join("_").to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "__");
        while !self.variables.insert(variable.clone()) {
            variable.push('_');
        }
        Text::Secret(Reference::Env(variable))
    }

    pub fn hide_if(&mut self, is_secret: bool, path: &[&str], value: &str) -> Text {
        if is_secret || self.places.contains(&dotted(path).to_lowercase()) {
            self.hide(path, value)
        } else {
            Text::Plain(value.to_owned())
        }
    }
}

impl Run<'_> {
    /// `None` if the stored secret is to stay. That is never sent anywhere new, since nobody here could read it.
    pub fn text(&mut self, path: &[&str], text: &Text) -> Result<Option<String>> {
        let place = dotted(path).to_lowercase();
        let reference = match text {
            Text::Plain(text) => {
                self.secret_places.remove(&place);
                return Ok(Some(text.clone()));
            }
            Text::Secret(reference) => reference,
        };
        // A command marks its own secrets, whose places move.
        self.secret_places.extend(matches!(path.last(), Some(&("url" | "upstream"))).then_some(place));
        if let Some(value) = (self.secrets)(reference).map_err(|fault| self.fault(path, &fault))? {
            return Ok(Some(value));
        }
        let (Reference::Env(name) | Reference::File(name)) = reference;
        if self.stored_secret(path).is_none() {
            return Err(
                self.fault(path, t!("{name:?} gives no value here, and no secret is stored that could stay", name))
            );
        }
        self.applied.notes.push(t!(
            "{path} stays as it is stored, since {name:?} gives no value here.",
            path = dotted(path),
            name
        ));
        Ok(None)
    }

    /// The same, where plain text would put a secret into git.
    pub fn secret(&mut self, path: &[&str], text: Option<&Text>) -> Result<Option<String>> {
        match text {
            None => Ok(None),
            Some(Text::Plain(_)) => {
                Err(self.fault(path, t!("write a secret as {{ env = \"VARIABLE\" }} or {{ file = \"PATH\" }}")))
            }
            Some(text) => self.text(path, text),
        }
    }

    pub fn stored_secret(&self, path: &[&str]) -> Option<&String> {
        let [section, name, keys @ ..] = path else { return None };
        self.before.hidden.values.get(&dotted(&[&[*section, name.to_lowercase().as_str()], keys].concat()))
    }
}
