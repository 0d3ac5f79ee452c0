//! A catalog's actions by name, with what a decision would otherwise work out for every call.

use std::collections::{BTreeMap, HashMap, btree_map};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::Action;
use super::routing::Routes;
use crate::policy::blocklist::Blocked;
use crate::policy::route::Route;
use crate::policy::spelling::skeleton;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Actions {
    by_name: BTreeMap<String, Action>,
    /// Built by the first decision, and dropped by any change.
    #[serde(skip)]
    index: OnceLock<Index>,
}

#[derive(Clone, Default)]
struct Index {
    by_skeleton: HashMap<String, String>,
    blocked: HashMap<String, Blocked>,
    routes: Routes,
}

impl Actions {
    pub const fn new() -> Self {
        Self { by_name: BTreeMap::new(), index: OnceLock::new() }
    }

    /// The first listed name that a lenient reader could take `spelled` for.
    pub(in crate::policy) fn lookalike(&self, spelled: &str) -> Option<&str> {
        self.index().by_skeleton.get(&skeleton(spelled).collect::<String>()).map(String::as_str)
    }

    /// The blocklist entry that reaches a listed action, by its name or by its entry.
    pub(in crate::policy) fn blocked(&self, listed: &str) -> Option<Blocked> {
        self.index().blocked.get(listed).copied()
    }

    pub(super) fn routes(&self) -> &Routes {
        &self.index().routes
    }

    /// The route of each action that has one, with that action's name.
    pub(super) fn routed(&self) -> impl Iterator<Item = (&String, &Route)> {
        self.by_name.iter().filter_map(|(name, action)| Some((name, action.route.as_ref()?)))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let mut index = Index { routes: Routes::of(self), ..Index::default() };
            for (name, action) in &self.by_name {
                index.by_skeleton.entry(skeleton(name).collect()).or_insert_with(|| name.clone());
                index.blocked.extend(action.blocklist_entry(name).map(|entry| (name.clone(), entry)));
            }
            index
        })
    }
}

impl Deref for Actions {
    type Target = BTreeMap<String, Action>;
    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl DerefMut for Actions {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.index.take();
        &mut self.by_name
    }
}

impl<T: Into<BTreeMap<String, Action>>> From<T> for Actions {
    fn from(actions: T) -> Self {
        Self { by_name: actions.into(), index: OnceLock::new() }
    }
}

impl FromIterator<(String, Action)> for Actions {
    fn from_iter<I: IntoIterator<Item = (String, Action)>>(actions: I) -> Self {
        BTreeMap::from_iter(actions).into()
    }
}

impl<'a> IntoIterator for &'a Actions {
    type Item = (&'a String, &'a Action);
    type IntoIter = btree_map::Iter<'a, String, Action>;
    fn into_iter(self) -> Self::IntoIter {
        self.by_name.iter()
    }
}

impl PartialEq for Actions {
    fn eq(&self, other: &Self) -> bool {
        self.by_name == other.by_name
    }
}

impl Eq for Actions {}

impl fmt::Debug for Actions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.by_name.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::scope::Level;

    #[test]
    fn a_change_after_a_decision_counts_for_the_next() {
        let mut actions = Actions::new();
        assert_eq!((actions.lookalike("Close-Studio"), actions.blocked("close_studio")), (None, None));
        let blocked = Some(Blocked::AccountDelete);
        actions.insert("close_studio".into(), Action { blocked, ..Action::at(Level::Create) });
        assert_eq!(
            (actions.lookalike("Close-Studio"), actions.blocked("close_studio")),
            (Some("close_studio"), blocked)
        );
    }
}
