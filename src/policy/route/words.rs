//! What the blocklist reads of a route, of its action's name, and of a path that fits it.

use super::{Fit, Route, Segment};
use crate::policy::blocklist::Blocked;
use crate::policy::request::{Path, Segment as Given};
use crate::policy::spelling::skeleton;
use crate::policy::text::is_among;

/// How the names of parameters end that choose what is done, or to what kind of thing.
const SELECTORS: [&str; 14] = [
    "action",
    "operation",
    "method",
    "command",
    "cmd",
    "verb",
    "function",
    "type",
    "kind",
    "resource",
    "entity",
    "model",
    "collection",
    "table",
];
/// And of those that only say which one.
const IDENTIFIERS: [&str; 20] = [
    "id",
    "slug",
    "number",
    "index",
    "sha",
    "ref",
    "branch",
    "tag",
    "base",
    "head",
    "owner",
    "org",
    "repo",
    "repository",
    "project",
    "user",
    "username",
    "file",
    "filename",
    "filepath",
];
/// What follows one of these is a setting or a deed, and no name.
const OF_DEEDS: &str = "settings preferences actions commands operations methods functions";
/// What follows one of these is the name of a file, with any slashes.
const OF_FILES: &str = "contents files raw blob blobs tree trees refs objects docs static assets media downloads";

impl Route {
    /// The blocklist entry that an action's name stands for, or its method and its fixed words.
    pub fn blocked(&self, name: &str) -> Option<Blocked> {
        let parameters: Vec<String> = self.parameters().map(str::to_owned).collect();
        let words: Vec<Option<&str>> = self.segments.iter().flat_map(Segment::words).collect();
        Blocked::by_tool(&self.own_words(name), &parameters).or_else(|| Blocked::by_route(&self.method, &words))
    }

    /// The part of an action's name that is not its route again, whose parameters would read as words. Stripe's ids
    /// are nothing else, and FastAPI ends an id with its path and method.
    fn own_words(&self, name: &str) -> String {
        // The document's paths lack the prefix of its server.
        let paths = || self.template.match_indices('/').map(|(at, _)| &self.template[at..]);
        if paths().any(|path| skeleton(name).eq(skeleton(&self.method).chain(skeleton(path)))) {
            return String::new();
        }
        let bare = name.strip_suffix(&format!("_{}", self.method.to_lowercase())).unwrap_or_default();
        let mut flat = paths().map(|path| path.replace("...", "").replace(|c: char| !c.is_alphanumeric(), "_"));
        match flat.find_map(|path| bare.strip_suffix(&path).map(|function| (function, path))) {
            // A bare verb has its object in the path.
            Some((function, path)) if !function.contains('_') => format!("{function}{path}"),
            Some((function, _)) => function.to_owned(),
            None => name.to_owned(),
        }
    }
}

/// Whether a caller could spell a deed in a segment. One that only names something may have any name: a repository
/// called `account`, or a file called `reset-password.md`.
pub(super) fn is_open(segments: &[Segment], at: usize) -> bool {
    let before = match at.checked_sub(1).map(|before| &segments[before]) {
        Some(Segment::Text { folded, .. }) => folded.as_str(),
        _ => "",
    };
    let is_named_by_place = match segments[at] {
        Segment::Rest(_) => is_among(OF_FILES, before),
        _ => before.ends_with('s') && !is_among(OF_DEEDS, before),
    };
    segments[at].parameters().any(|name| {
        let name: String = skeleton(name).collect();
        let ends_with = |words: &[&str]| words.iter().any(|word| name.ends_with(word));
        ends_with(&SELECTORS) || !is_named_by_place && !ends_with(&IDENTIFIERS)
    })
}

impl Fit<'_> {
    /// The path's segments, with `0` for those that only name something. `None` if the route has fixed all the others.
    pub fn open_words(&self, path: &Path) -> Option<Vec<String>> {
        let is_open = &self.route.open;
        let word = |(taker, given): (&usize, &Given)| match &self.route.segments[*taker] {
            Segment::Text { text, .. } => text.clone(),
            _ if is_open[*taker] => given.text.clone(),
            _ => "0".to_owned(),
        };
        is_open.contains(&true).then(|| self.takers.iter().zip(&path.segments).map(word).collect())
    }
}
