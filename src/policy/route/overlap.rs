//! Whether two routes can fit one request.

use super::{Route, Segment};
use crate::policy::request::takes_body;

impl Route {
    /// It errs on the side of yes.
    pub fn overlaps(&self, other: &Self) -> bool {
        let fetches = |route: &Self| !takes_body(&route.method);
        let could_meet = |(ours, theirs): (&Segment, &Segment)| match (ours, theirs) {
            (Segment::Text { folded: ours, .. }, Segment::Text { folded: theirs, .. }) => ours == theirs,
            _ => true,
        };
        let is_fixed = |(ours, theirs): &(&Segment, &Segment)| !ours.is_rest() && !theirs.is_rest();
        let (ours, theirs) = (&self.segments, &other.segments);
        let lengths_meet = match (self.rest(), other.rest()) {
            (None, None) => ours.len() == theirs.len(),
            (Some(_), None) => ours.len() <= theirs.len(),
            (None, Some(_)) => ours.len() >= theirs.len(),
            (Some(_), Some(_)) => true,
        };
        lengths_meet
            && ours.iter().zip(theirs).take_while(is_fixed).all(could_meet)
            && ours.iter().rev().zip(theirs.iter().rev()).take_while(is_fixed).all(could_meet)
            && (self.method == other.method || fetches(self) && fetches(other))
    }

    /// Whether it would get requests that now go to `other`, were that gone.
    pub fn would_take_from(&self, other: &Self) -> bool {
        self.overlaps(other) && !self.is_narrower_than(other)
    }

    /// What the two paths have in front of the end that they share. Routes that move together have the same.
    pub fn start_beside(&self, old: &Self) -> [Vec<String>; 2] {
        let mut starts = [self, old].map(|route| route.segments.iter().map(Segment::shape).collect::<Vec<_>>());
        let shared =
            starts[0].iter().rev().zip(starts[1].iter().rev()).take_while(|(ours, theirs)| ours == theirs).count();
        starts.iter_mut().for_each(|start| start.truncate(start.len() - shared));
        starts
    }

    /// It errs on the side of no.
    pub fn is_narrower_than(&self, other: &Self) -> bool {
        let is_within = |one: &Self, other: &Self| {
            let is_open_ended = other.segments.last().is_some_and(Segment::is_rest);
            (one.segments.len() == other.segments.len() || is_open_ended && one.segments.len() > other.segments.len())
                && one.segments.iter().zip(&other.segments).all(|(ours, theirs)| ours.is_within(theirs))
        };
        self.method == other.method && is_within(self, other) && !is_within(other, self)
    }
}
