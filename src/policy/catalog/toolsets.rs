//! What is in each toolset, and giving one another name.

use std::collections::{BTreeMap, BTreeSet};

use super::Catalog;

/// Something that a toolset can hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item<'a> {
    Action(&'a str),
    Resources(&'a str),
    Prompt(&'a str),
}

impl Catalog {
    pub fn toolsets(&self) -> BTreeSet<&str> {
        self.items().map(|(toolset, _)| toolset).collect()
    }

    pub fn toolset_contents(&self) -> BTreeMap<&str, BTreeSet<Item<'_>>> {
        let mut contents: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (toolset, item) in self.items() {
            contents.entry(toolset).or_default().insert(item);
        }
        contents
    }

    pub fn rename_toolset(&mut self, from: &str, to: &str) {
        let members =
            self.resources.values_mut().chain(self.prompts.values_mut()).filter_map(|member| member.toolset.as_mut());
        let names = self.actions.values_mut().filter_map(|action| action.toolset.as_mut()).chain(members);
        names.filter(|name| *name == from).for_each(|name| to.clone_into(name));
    }

    /// The toolsets that `after` has under a new name, with exactly the same contents: old name and new.
    pub fn renamed_toolsets(&self, after: &Self) -> Vec<(String, String)> {
        let (old, new) = (self.toolset_contents(), after.toolset_contents());
        let fresh: BTreeMap<_, _> =
            new.iter().filter(|(name, _)| !old.contains_key(*name)).map(|(name, items)| (items, *name)).collect();
        let gone = old.iter().filter(|(name, _)| !new.contains_key(*name));
        gone.filter_map(|(name, items)| Some(((*name).to_owned(), (*fresh.get(items)?).to_owned()))).collect()
    }

    fn items(&self) -> impl Iterator<Item = (&str, Item<'_>)> {
        let actions = self.actions.iter().filter_map(|(name, it)| Some((it.toolset.as_deref()?, Item::Action(name))));
        let resources =
            self.resources.iter().filter_map(|(uri, it)| Some((it.toolset.as_deref()?, Item::Resources(uri))));
        let prompts = self.prompts.iter().filter_map(|(name, it)| Some((it.toolset.as_deref()?, Item::Prompt(name))));
        actions.chain(resources).chain(prompts)
    }
}
