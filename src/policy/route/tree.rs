//! Finds the few routes that a path could fit, however many there are.

use std::collections::HashMap;

use super::{Route, Segment};
use crate::policy::request::{Path, Segment as Given};

/// Routes by their numbers, with a level for each segment.
#[derive(Clone, Default)]
pub struct Tree {
    by_text: HashMap<String, Self>,
    parameter: Option<Box<Self>>,
    /// Those that end here, or go on with a parameter that takes slashes.
    routes: Vec<usize>,
}

impl Tree {
    pub fn add(&mut self, route: &Route, number: usize) {
        let start = &route.segments[..route.rest().unwrap_or(route.segments.len())];
        let end = start.iter().fold(self, |tree, segment| match segment {
            Segment::Text { folded, .. } => tree.by_text.entry(folded.clone()).or_default(),
            _ => tree.parameter.get_or_insert_default(),
        });
        end.routes.push(number);
    }

    /// Those that fit the path or its beginning for some server, and a few more, in the order in which they were added.
    pub fn along(&self, path: &Path) -> Vec<usize> {
        let mut found = Vec::new();
        self.collect(&path.segments, &mut found);
        found.sort_unstable();
        found
    }

    fn collect(&self, segments: &[Given], found: &mut Vec<usize>) {
        found.extend(&self.routes);
        if let Some((first, rest)) = segments.split_first() {
            let below = self.by_text.get(&first.folded).into_iter().chain(self.parameter.as_deref());
            below.for_each(|tree| tree.collect(rest, found));
        }
    }
}
