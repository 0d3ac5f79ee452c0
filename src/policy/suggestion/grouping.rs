//! Toolsets from the things that a server's tools are named after.

mod subject;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use self::subject::Thing;
use super::idioms;
use super::vocabulary::verb;

/// For a server of ordinary size. A larger one gets a toolset for every `TOOLS_PER_TOOLSET` tools.
const MAX_TOOLSETS: usize = 20;
const TOOLS_PER_TOOLSET: usize = 8;
/// A prefix of this many tools names a product, such as `jira`, whose tools are grouped on their own.
const MIN_PRODUCT: usize = 16;

/// A toolset for each name, in the same order: lower-case ASCII letters, digits and `_`, at most 64 bytes.
pub fn toolsets(names: &[&str]) -> Vec<Option<String>> {
    let words: Vec<Vec<String>> = names.iter().map(|name| idioms::plain_words(name)).collect();
    let mut names: Vec<&[String]> = words.iter().map(Vec::as_slice).collect();
    strip_shared_prefix(&mut names);

    let prefixes = count(names.iter().filter_map(|name| prefix(name)));
    let tools: Vec<Tool> = names.iter().map(|name| Tool::new(name, &prefixes)).collect();
    let groups = groups(&tools);
    let labels = labels(&tools);
    let label = |tool: &Tool| {
        let thing = tool.best(&groups).and_then(|group| labels.get(&group));
        match (tool.product, thing) {
            (Some(product), Some(thing)) => Some(format!("{product}_{thing}")),
            (_, Some(thing)) => Some((*thing).to_owned()),
            (product, None) => product.map(str::to_owned),
        }
    };
    tools.iter().map(label).collect()
}

/// A product, if the server has several, and a thing in the singular.
type Group<'a> = (Option<&'a str>, &'a str);

struct Tool<'a> {
    product: Option<&'a str>,
    things: Vec<Thing>,
}

impl<'a> Tool<'a> {
    fn new(name: &'a [String], prefixes: &BTreeMap<&str, usize>) -> Self {
        let product = prefix(name).filter(|it| subject::is_fit(it) && prefixes.get(it) >= Some(&MIN_PRODUCT));
        Self { product, things: subject::things(&name[usize::from(product.is_some())..]) }
    }

    fn candidates(&self) -> impl Iterator<Item = Group<'_>> {
        self.things.iter().map(|thing| (self.product, thing.singular.as_str()))
    }

    /// The first that the name mentions: `add_issue_comment` belongs with the issues.
    fn best(&self, groups: &BTreeSet<Group<'_>>) -> Option<Group<'_>> {
        self.candidates().find(|group| groups.contains(group))
    }
}

/// Leaves out what four in five names begin with, word by word.
fn strip_shared_prefix(names: &mut [&[String]]) {
    loop {
        let prefixes = count(names.iter().filter_map(|name| prefix(name)));
        let shared = prefixes.into_iter().find(|(_, tools)| *tools > 1 && tools * 5 >= names.len() * 4);
        let Some((shared, _)) = shared else {
            return;
        };
        for name in names.iter_mut().filter(|name| prefix(name) == Some(shared)) {
            *name = &name[1..];
        }
    }
}

fn prefix(name: &[String]) -> Option<&str> {
    name.first().map(String::as_str).filter(|word| name.len() > 1 && verb(word).is_none())
}

/// Starts from every thing that two tools mention, and dissolves the smallest groups into the others.
fn groups<'a>(tools: &'a [Tool]) -> BTreeSet<Group<'a>> {
    let mentions = count(tools.iter().flat_map(Tool::candidates));
    let mut groups: BTreeSet<Group> =
        mentions.iter().filter(|(_, tools)| **tools > 1).map(|(group, _)| *group).collect();
    let products: BTreeSet<&str> = tools.iter().filter_map(|tool| tool.product).collect();
    let room = MAX_TOOLSETS.max(tools.len() / TOOLS_PER_TOOLSET).saturating_sub(products.len());
    // A few at a time, since their tools may make another group worth keeping: two kinds of alert become `alerts`.
    while groups.len() > room {
        let sizes = count(tools.iter().filter_map(|tool| tool.best(&groups)));
        let mut ranked = Vec::from_iter(groups);
        ranked.sort_by_key(|group| Reverse(mentions.get(group).unwrap_or(&0) + 2 * sizes.get(group).unwrap_or(&0)));
        ranked.truncate(room.max(ranked.len() * 7 / 8));
        groups = ranked.into_iter().collect();
    }
    let sizes = count(tools.iter().filter_map(|tool| tool.best(&groups)));
    groups.retain(|group| sizes.get(group) > Some(&1));
    groups
}

/// The plural, if any name has it or shows that the thing has one.
fn labels<'a>(tools: &'a [Tool]) -> BTreeMap<Group<'a>, &'a str> {
    let mut labels = BTreeMap::new();
    for (group, thing) in tools.iter().flat_map(|tool| tool.candidates().zip(&tool.things)) {
        let label = labels.entry(group).or_insert(thing.label.as_str());
        *label = [*label, thing.label.as_str()].into_iter().max_by_key(|it| (it.len(), *it)).unwrap_or(label);
    }
    labels
}

fn count<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    counts
}
