//! Whether a path fits a route, and which of two routes a router would prefer.

use super::{Route, Segment};
use crate::policy::request::Path;

pub struct Fit<'a> {
    pub(super) route: &'a Route,
    /// For each segment of the path, the index of the route's that takes it.
    pub(super) takers: Vec<usize>,
    /// False if it takes a server that ignores letter case, encoding or a final slash.
    pub is_exact: bool,
    /// False if it also takes a server that lets the rest of a path be empty.
    pub is_certain: bool,
    /// By the parameter's name. One that could end in two places has both values.
    pub values: Vec<(String, String)>,
}

impl Route {
    pub fn fit(&self, path: &Path) -> Option<Fit<'_>> {
        let (given, count) = (&path.segments, self.segments.len());
        if given.len() + 1 < count {
            return None;
        }
        let rest = self.rest();
        let is_open_ended = rest.is_some_and(|at| at + 1 == count) && !self.template.ends_with('/');
        let is_rest_empty = given.len() < count;
        if is_rest_empty && !(is_open_ended && path.ends_with_slash) || rest.is_none() && given.len() != count {
            return None;
        }
        let more = given.len().saturating_sub(count);
        let taker = |at: usize| rest.map_or(at, |rest| if at <= rest { at } else { at.saturating_sub(more).max(rest) });
        let pairs = || given.iter().enumerate().map(|(at, given)| (&self.segments[taker(at)], given));
        if !pairs().all(|(segment, given)| segment.could_fit(given)) {
            return None;
        }

        let mut values = Vec::new();
        let mut is_exact = is_open_ended || path.ends_with_slash == self.template.ends_with('/');
        for (segment, given) in pairs() {
            is_exact &= segment.capture(given, &mut values);
        }
        if let Some(Segment::Rest(name)) = rest.map(|at| &self.segments[at]) {
            let taken = pairs().filter(|(segment, _)| segment.is_rest());
            let names = taken.map(|(_, given)| given.text.as_str());
            let names = names.chain((is_open_ended && path.ends_with_slash).then_some(""));
            values.push((name.clone(), names.collect::<Vec<_>>().join("/")));
        }
        let takers = (0..given.len()).map(taker).collect();
        Some(Fit { route: self, takers, is_exact, is_certain: is_exact && !is_rest_empty, values })
    }

    /// Whether it ends in a parameter, and a longer path begins as it does.
    pub fn fits_start_of(&self, path: &Path) -> bool {
        self.segments.last().is_some_and(Segment::takes_all)
            && self.segments.len() < path.segments.len()
            && self.segments.iter().zip(&path.segments).all(|(segment, given)| segment.could_fit(given))
    }
}

impl Fit<'_> {
    /// Of two fits of one path, whether every router prefers this, as it does `/users/me` to `/users/{id}`. One for
    /// HEAD and one for GET may be the same handler.
    pub fn precedes(&self, other: &Self) -> bool {
        self.is_certain && self.route.method == other.route.method && self.is_within(other) && !other.is_within(self)
    }

    fn is_within(&self, other: &Self) -> bool {
        let mut pairs = self.takers.iter().zip(&other.takers);
        pairs.all(|(ours, theirs)| self.route.segments[*ours].is_within(&other.route.segments[*theirs]))
    }
}
