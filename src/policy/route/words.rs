//! What the blocklist reads of a route, of its action's name, and of a path that fits it.

use super::{Fit, Route, Segment};
use crate::policy::blocklist::Blocked;
use crate::policy::request::{Path, Segment as Given};
use crate::policy::spelling::skeleton;
use crate::policy::suggestion;
use crate::policy::text::is_among;

/// The last words of parameters that choose what is done, or to what kind of thing.
const SELECTORS: &str = "action operation op method command cmd verb function type kind resource entity model collection \
                         table field attribute property setting preference";
/// And of those that only say which one.
const IDENTIFIERS: &str = "slug number index sha ref branch tag base head basehead owner org repo repository \
                           project user file filepath identity transaction";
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
        let is_path = |path| skeleton(name).eq(skeleton(&self.method).chain(skeleton(path)));
        // An action that was named after its route keeps that name when the route moves.
        if name.starts_with(&format!("{} /", self.method)) || paths().any(is_path) {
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
    let before = word_before(segments, at);
    let is_named_by_place = match segments[at] {
        Segment::Rest(_) => is_among(OF_FILES, before),
        _ => before.ends_with('s') && !is_among(OF_DEEDS, before),
    };
    segments[at].parameters().map(noun_of).filter(|noun| !is_among(IDENTIFIERS, noun)).any(|noun| {
        // A name may be written as one word: `subcommand`, `projectid`. But `shop` is no `op`.
        let selects = SELECTORS.split(' ').any(|word| noun == word || word.len() > 2 && noun.ends_with(word));
        selects || !(is_named_by_place || noun.ends_with("id"))
    })
}

fn is_file(segments: &[Segment], at: usize) -> bool {
    segments[at].is_rest() && is_among(OF_FILES, word_before(segments, at))
        || segments[at].parameters().any(|name| is_among("file filepath", &noun_of(name)))
}

fn word_before(segments: &[Segment], at: usize) -> &str {
    match at.checked_sub(1).map(|before| &segments[before]) {
        Some(Segment::Text { folded, .. }) => folded,
        _ => "",
    }
}

/// What a parameter stands for: `field`, for `user_field`, `field_name` and `fieldname`.
fn noun_of(name: &str) -> String {
    let words = suggestion::words::of_name(name);
    let mut nouns = words.iter().rev().map(|word| word.strip_suffix("name").unwrap_or(word));
    nouns.find(|noun| !noun.is_empty()).unwrap_or_default().to_owned()
}

impl Fit<'_> {
    /// The path's segments, with `0` for those that only name something. `None` if the route has fixed all the others.
    pub fn open_words(&self, path: &Path) -> Option<Vec<String>> {
        let is_open = &self.route.open;
        // A custom method follows the last name: `POST /invoices/7:pay`.
        let last = path.segments.last().filter(|_| self.route.method == "POST");
        let verb = last.and_then(|last| last.text.rsplit_once(':')).map(|(_, verb)| verb);
        let word = |(at, (taker, given)): (usize, (&usize, &Given))| match (&self.route.segments[*taker], verb) {
            (Segment::Text { text, .. }, _) => text.clone(),
            _ if is_open[*taker] => given.text.clone(),
            (_, Some(verb)) if at + 1 == path.segments.len() && !is_file(&self.route.segments, *taker) => {
                format!("0:{verb}")
            }
            _ => "0".to_owned(),
        };
        let words = || self.takers.iter().zip(&path.segments).enumerate().map(word).collect();
        (is_open.contains(&true) || verb.is_some()).then(words)
    }
}
