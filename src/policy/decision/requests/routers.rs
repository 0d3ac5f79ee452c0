//! Whatever a server makes of a path, a request that is allowed reaches nothing that the credential may not call.

use std::cell::Cell;

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;

use super::tests::decide;
use crate::policy::catalog::{Action, Catalog, UnknownActions};
use crate::policy::route::Route;
use crate::policy::scope::Level;
use crate::policy::seeded;

/// The liberties that real routers take, each on or off.
#[derive(Clone, Copy, Debug)]
struct Router(u8);

impl Router {
    fn has(self, liberty: u8) -> bool {
        self.0 & (1 << liberty) != 0
    }

    fn segments(self, path: &str) -> Vec<String> {
        let [decodes_first, decodes_each, cleans, cuts_matrix, ignores_case, ignores_slash, cuts_format] =
            [0, 1, 2, 3, 4, 5, 6].map(|liberty| self.has(liberty));
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let path = if decodes_first { decoded(path) } else { path.to_owned() };
        let mut segments: Vec<String> = Vec::new();
        let mut written = path[1..].split('/').peekable();
        while let Some(text) = written.next() {
            let text = if cuts_matrix { text.split(';').next().unwrap() } else { text };
            let text = if decodes_each && !decodes_first { decoded(text) } else { text.to_owned() };
            match text.as_str() {
                ".." if cleans => drop(segments.pop()),
                "." if cleans => {}
                "" if cleans && written.peek().is_some() => {}
                _ => segments.push(if ignores_case { text.to_lowercase() } else { text }),
            }
        }
        segments.pop_if(|last| ignores_slash && last.is_empty());
        if let Some(last) = segments.last_mut().filter(|_| cuts_format) {
            *last = last.strip_suffix(".json").unwrap_or(last).to_owned();
        }
        segments
    }

    /// From left to right, a fixed word goes before a parameter.
    fn pick<'a>(self, catalog: &'a Catalog, path: &str) -> Option<&'a Action> {
        let given = self.segments(path);
        let rank = |action: &Action| {
            let mut parts: Vec<&str> = action.route.as_ref().unwrap().template()[1..].split('/').collect();
            parts.pop_if(|last| self.has(5) && last.is_empty());
            let takes_rest = parts.last() == Some(&"{rest...}");
            let fits = |(part, text): (&&str, &String)| match *part {
                "{rest...}" => Some(0),
                "{id}" => (!text.is_empty()).then_some(1),
                word => (word == text).then_some(2),
            };
            let ranks: Option<Vec<u8>> = parts.iter().zip(&given).map(fits).collect();
            ranks.filter(|_| parts.len() == given.len() || takes_rest && parts.len() < given.len())
        };
        catalog.actions.values().filter_map(|it| Some((rank(it)?, it))).max_by(|a, b| a.0.cmp(&b.0)).map(|it| it.1)
    }
}

fn catalogs() -> impl Strategy<Value = Catalog> {
    let parts = prop::collection::vec(select(&["a", "b", "{id}"][..]), 1..4);
    let entry = (parts, select(&["", "", "", "", "/", "/{rest...}"][..]), prop::bool::weighted(0.6));
    prop::collection::vec(entry, 3..12).prop_map(|entries| {
        let action = |(parts, end, is_read): (Vec<&str>, &str, bool)| {
            let route: Route = format!("GET /{}{end}", parts.join("/")).parse().unwrap();
            (
                route.shape(),
                Action { route: Some(route), ..Action::at(if is_read { Level::Read } else { Level::Create }) },
            )
        };
        let actions = entries.into_iter().map(action).collect();
        Catalog { actions, unknown_actions: UnknownActions::Deny, ..Catalog::unlisted() }
    })
}

fn paths() -> impl Strategy<Value = String> {
    let odd = ["A", "B", "%61", "%42", "a.json", "b%2Ejson", "a;x", "a%3Bx", "..", "%2e%2E", ".", "", "..;", "%2561"];
    let segment = prop_oneof![3 => select(&["a", "b", "7"][..]), 2 => select(odd.to_vec())];
    let slash = prop_oneof![6 => Just("/"), 1 => select(&["%2F", "%2f"][..])];
    (prop::collection::vec((slash, segment), 1..4), select(&["", "", "", "/"][..])).prop_map(|(parts, end)| {
        let parts = parts.iter().enumerate().flat_map(|(at, (slash, text))| [if at == 0 { "/" } else { *slash }, text]);
        parts.chain([end]).collect()
    })
}

#[test]
fn no_router_takes_an_allowed_request_to_a_stricter_action() {
    let (allowed, disputed) = (Cell::new(0), Cell::new(0));
    let inputs = (catalogs(), prop::collection::vec(paths(), 10));
    let outcome = TestRunner::new(seeded(400)).run(&inputs, |(catalog, paths)| {
        for path in paths {
            let picks: Vec<_> = (0..128).map(|liberties| Router(liberties).pick(&catalog, &path)).collect();
            let levels: Vec<Level> = picks.iter().flatten().map(|action| action.level).collect();
            disputed
                .set(disputed.get() + usize::from(levels.contains(&Level::Read) && levels.contains(&Level::Create)));
            if decide(&catalog, Level::Read, &[], &format!("GET {path}"), None).is_ok() {
                allowed.set(allowed.get() + 1);
                prop_assert!(!levels.contains(&Level::Create), "{path}");
                prop_assert!(picks[0].is_some(), "{path} may be a route that is not listed");
            }
        }
        Ok(())
    });
    outcome.unwrap();
    assert!(allowed.get() > 300 && disputed.get() > 300, "{allowed:?} allowed, {disputed:?} disputed");
}
