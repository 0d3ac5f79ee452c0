//! Which groups of actions a credential or a user may use.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::message::{Argument, Message, Translatable};

/// In JSON, `"all"` or `{"only": [...]}`: a missing list never means everything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Toolsets {
    All,
    Only(BTreeSet<String>),
}

impl Toolsets {
    /// An action in no toolset is outside every explicit list.
    pub fn holds(&self, toolset: Option<&str>) -> bool {
        match self {
            Self::All => true,
            Self::Only(names) => toolset.is_some_and(|name| names.contains(name)),
        }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::All, narrower) | (narrower, Self::All) => narrower.clone(),
            (Self::Only(ours), Self::Only(theirs)) => Self::Only(ours.intersection(theirs).cloned().collect()),
        }
    }

    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Only(ours), Self::Only(theirs)) => Self::Only(ours.into_iter().chain(theirs).collect()),
            _ => Self::All,
        }
    }

    /// Says whether the list had the name.
    pub fn rename(&mut self, from: &str, to: &str) -> bool {
        let Self::Only(names) = self else {
            return false;
        };
        let had_it = names.remove(from);
        names.extend(had_it.then(|| to.to_owned()));
        had_it
    }

    /// The explicit list, if there is one.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::All => None,
            Self::Only(names) => Some(names.iter().cloned().collect()),
        }
    }

    pub fn in_words(&self) -> Message {
        match self.names() {
            None => t!("all").meaning("toolsets"),
            Some(names) if names.is_empty() => t!("none").meaning("toolsets"),
            Some(names) => names.join(", ").into(),
        }
    }
}

impl fmt::Display for Toolsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.in_words().fmt(f)
    }
}

impl Translatable for Toolsets {
    fn to_argument(&self) -> Argument {
        Argument::Message(self.in_words())
    }
}
