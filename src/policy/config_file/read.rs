//! Reads a configuration file, and finds the line of whatever turns out to be wrong in it.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use toml::Spanned;
use toml::de::DeTable;

use super::{File, dotted};
use crate::message::Message;
use crate::policy::catalog::Catalog;
use crate::policy::catalog_file::{decode, line_at, parse_table, syntax_error};
use crate::policy::text::{excerpt, with_secrets_hidden};

pub struct Source<'a> {
    name: &'a str,
    text: &'a str,
    document: Spanned<DeTable<'a>>,
    pub file: File,
}

impl<'a> Source<'a> {
    /// The text of a file as any editor saves it.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<String, Message> {
        decode(name, bytes)
    }

    pub fn parse(name: &'a str, text: &'a str) -> Result<Self, Message> {
        let document = DeTable::parse(text).map_err(|error| syntax_error(name, text, &error))?;
        // A failed export leaves an empty file, and pruning by it would delete everything.
        if document.get_ref().is_empty() {
            return Err(t!("{name} is empty", name));
        }
        let file = serde_path_to_error::deserialize(toml::Deserializer::from(document.clone())).map_err(|error| {
            let line = line_at(text.as_bytes(), error.inner().span().map_or(0, |span| span.start));
            let fault = format!("{}: {}", error.path(), error.inner().message());
            t!(
                "{file_name}, line {line}, {fault}",
                file_name = name,
                line,
                fault = excerpt(&with_secrets_hidden(&fault), 600)
            )
        })?;
        Ok(Self { name, text, document, file })
    }

    /// `stored` has the pinned schemas, which say which meaning a blocked name has.
    pub fn catalog(&self, resource: &str, stored: &Catalog) -> Result<Catalog, Message> {
        let path = ["resources", resource, "catalog"];
        let (start, table) = self.find(&path);
        let table =
            table.ok_or_else(|| self.fault(&path, t!("this must be a table, as `valetkey export` writes it")))?;
        parse_table(stored, table).map_err(|(offset, fault)| {
            let line = line_at(self.text.as_bytes(), if offset == 0 { start } else { offset });
            t!("{file_name}, line {line}, {path}.{fault}", file_name = self.name, line, path = dotted(&path), fault)
        })
    }

    /// Names the line of a key, or else of the nearest table around it.
    pub fn fault(&self, path: &[&str], fault: impl Into<Message>) -> Message {
        let fault = fault.into();
        let known =
            (0..=path.len()).filter_map(|length| path.get(..length)).rfind(|path| self.has(path)).unwrap_or_default();
        if known.len() < path.len().min(2) && known != ["mail"] {
            return t!(
                "{file_name}, for {path}, which it leaves out: {fault}",
                file_name = self.name,
                path = dotted(path),
                fault
            );
        }
        t!(
            "{file_name}, line {line}, {path}: {fault}",
            file_name = self.name,
            line = line_at(self.text.as_bytes(), self.find(known).0),
            path = dotted(known),
            fault
        )
    }

    /// The value at a key, if it is text.
    pub fn text(&self, path: &[&str]) -> Option<&str> {
        let (last, outer) = path.split_last()?;
        self.find(outer).1?.get(*last)?.get_ref().as_str()
    }

    pub fn has(&self, path: &[&str]) -> bool {
        path.split_last().is_none_or(|(last, outer)| self.find(outer).1.is_some_and(|table| table.contains_key(*last)))
    }

    /// Where the last key is written, and its table if it is one.
    fn find(&self, path: &[&str]) -> (usize, Option<&DeTable<'a>>) {
        path.iter().fold((0, Some(self.document.get_ref())), |(offset, table), key| {
            match table.and_then(|table| table.get_key_value(*key)) {
                Some((key, value)) => (key.span().start, value.get_ref().as_table()),
                None => (offset, None),
            }
        })
    }
}

/// Notes only that there is one.
pub(super) fn skip_catalog<'de, D: Deserializer<'de>>(catalog: D) -> Result<Option<String>, D::Error> {
    IgnoredAny::deserialize(catalog).map(|_| Some(String::new()))
}
