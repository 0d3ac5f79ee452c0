//! Levels, and the scope strings that carry them.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::message::Message;

/// `Create` also edits and deletes, and includes `Read`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Read,
    Create,
}

impl Level {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Create => "create",
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Level {
    type Err = Message;
    fn from_str(text: &str) -> Result<Self, Message> {
        match text.trim().to_ascii_lowercase().as_str() {
            "read" => Ok(Self::Read),
            "create" => Ok(Self::Create),
            _ => Err(t!("{text:?} is not a level: use read or create", text = text.trim())),
        }
    }
}

/// A level, and those of a resource's own scopes that come with it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Scope {
    pub level: Level,
    pub extras: BTreeSet<String>,
}

impl Scope {
    /// Reads a scope that valetkey itself wrote. A client's scope goes through `Catalog::requested_scope`.
    pub fn parse(text: &str) -> Self {
        let mut scope = Self::default();
        for word in text.split_whitespace() {
            match word {
                "read" => {}
                "create" => scope.level = Level::Create,
                extra => {
                    scope.extras.insert(extra.to_owned());
                }
            }
        }
        scope
    }

    /// What both scopes hold.
    pub fn intersection(&self, other: &Self) -> Self {
        Self { level: self.level.min(other.level), extras: self.extras.intersection(&other.extras).cloned().collect() }
    }

    /// What either scope holds.
    pub fn union(&self, other: &Self) -> Self {
        Self { level: self.level.max(other.level), extras: self.extras.union(&other.extras).cloned().collect() }
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.level >= other.level && self.extras.is_superset(&other.extras)
    }
}

impl From<Level> for Scope {
    fn from(level: Level) -> Self {
        Self { level, extras: BTreeSet::new() }
    }
}

impl From<String> for Scope {
    fn from(text: String) -> Self {
        Self::parse(&text)
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Servers compare strings, so `create` is always written with the `read` that it includes.
        f.write_str(match self.level {
            Level::Read => "read",
            Level::Create => "read create",
        })?;
        self.extras.iter().try_for_each(|extra| write!(f, " {extra}"))
    }
}
