//! Which parameter of a changed route is which of the old one. An admin's rules and keys go by their names.

use std::collections::BTreeSet;

use super::Route;

/// What a route's text says about one parameter.
struct Parameter<'a> {
    /// With the dots of one that takes slashes.
    written: &'a str,
    /// The last fixed word in front of it.
    word: &'a str,
    /// How many parameters stand between that word and this one.
    offset: usize,
}

impl Parameter<'_> {
    fn name(&self) -> &str {
        self.written.strip_suffix("...").unwrap_or(self.written)
    }

    fn has_place_of(&self, other: &Self) -> bool {
        (self.word, self.offset) == (other.word, other.offset)
    }
}

impl Route {
    /// With the names that `old` has, for the parameters that are plainly the same.
    pub fn named_like(self, old: &Self) -> Self {
        let (ours, theirs) = (self.placed_parameters(), old.placed_parameters());
        let has_same_places = ours.len() == theirs.len() && ours.iter().zip(&theirs).all(|(a, b)| a.has_place_of(b));
        let namesake = |ours: &Parameter| theirs.iter().find(|it| it.name() == ours.name());
        // With no new name, nothing was renamed: if the names differ in order, the parameters have changed places.
        let is_renamed = has_same_places && ours.iter().any(|it| namesake(it).is_none());
        let mut kept = ours.iter().enumerate().map(|(at, it)| {
            // Two that follow each other could have changed places as well.
            let is_alone = it.offset == 0 && ours.get(at + 1).is_none_or(|next| next.offset == 0);
            let same = if is_renamed && is_alone { theirs.get(at) } else { namesake(it) };
            same.filter(|same| same.name() != it.name() || same.written != same.name()).unwrap_or(it).written
        });
        let text = self.to_string();
        let pieces = text.split('{').map(|piece| match piece.split_once('}') {
            Some((_, after)) => format!("{{{}}}{after}", kept.next().unwrap_or_default()),
            None => piece.to_owned(),
        });
        let renamed = pieces.collect::<String>().parse().ok();
        renamed.filter(|route: &Self| route.parameters().collect::<BTreeSet<_>>().len() == ours.len()).unwrap_or(self)
    }

    /// Whether a name that `old` has too stands at another position.
    pub fn reorders(&self, old: &Self) -> bool {
        let position = |name| old.parameters().position(|it| it == name);
        self.parameters().enumerate().any(|(at, name)| position(name).is_some_and(|was| was != at))
    }

    /// Whether a name that `old` has too could stand for another parameter now.
    pub fn reuses_a_name_of(&self, old: &Self) -> bool {
        let (ours, theirs) = (self.placed_parameters(), old.placed_parameters());
        let has_same_names = self.parameters().eq(old.parameters());
        theirs.iter().any(|was| {
            let has_moved = ours.iter().any(|it| it.name() == was.name() && !it.has_place_of(was));
            // A word may change, as from `/users/{id}` to `/people/{id}`, if it does not turn up elsewhere.
            has_moved && (!has_same_names || ours.iter().any(|it| it.name() != was.name() && it.has_place_of(was)))
        })
    }

    fn placed_parameters(&self) -> Vec<Parameter<'_>> {
        let pieces: Vec<&str> = self.template.split(['{', '}']).collect();
        let mut all: Vec<Parameter> = Vec::new();
        for pair in pieces.chunks_exact(2) {
            let word = pair[0].trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            let (word, offset) =
                all.last().filter(|_| word.is_empty()).map_or((word, 0), |it| (it.word, it.offset + 1));
            all.push(Parameter { written: pair[1], word, offset });
        }
        all
    }
}
