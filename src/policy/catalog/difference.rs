//! What one catalog changes in another, in words for an admin and the audit log.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::{ALL_OTHERS, Action, Catalog, Member, UnknownActions};
use crate::policy::arguments::Rules;
use crate::policy::scope::Level;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub text: String,
    /// Whether a credential may now do what the catalog kept it from.
    pub lifts_limit: bool,
}

/// `held` are the toolsets to which somebody is limited: whatever joins one of them is opened to its holders.
pub fn differences(before: &Catalog, after: &Catalog, held: &BTreeSet<&str>) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut note = |text: String, lifts_limit: bool| found.push(Difference { text, lifts_limit });
    let unlisted_pass = after.unknown_actions == UnknownActions::Create;
    if before.unknown_actions != after.unknown_actions {
        note(
            format!("unknown_actions: {}", if unlisted_pass { "deny to create" } else { "create to deny" }),
            unlisted_pass,
        );
    }
    if before.follow_upstream != after.follow_upstream {
        note(
            format!("follow_upstream: {} to {}", before.follow_upstream, after.follow_upstream),
            after.follow_upstream,
        );
    }
    for (name, old, new) in changed(&before.scopes, &after.scopes) {
        let (old, new) = (old.map(|scope| scope.level), new.map(|scope| scope.level));
        let what = if old == new { "another description".into() } else { from_to(old, new) };
        note(format!("scope {name}: {what}"), old == Some(Level::Create) && new == Some(Level::Read));
    }
    for (name, old, new) in changed(&before.actions, &after.actions) {
        match (old, new) {
            (Some(old), Some(new)) => {
                for (what, lifts_limit) in of_action(old, new, held) {
                    note(format!("{name}: {what}"), lifts_limit);
                }
            }
            (Some(old), None) => {
                note(format!("{name}: removed (it was {})", summary(old)), after.lets_slip(old));
            }
            (None, new) => {
                let runs = new.filter(|new| new.blocked.is_none() && !new.disabled);
                let joins_held = runs.and_then(|new| new.toolset.as_deref()).is_some_and(|name| held.contains(name));
                note(format!("{name}: added as {}", new.map(summary).unwrap_or_default()), joins_held);
            }
        }
    }
    for (kind, old_entries, new_entries) in
        [("resources under", &before.resources, &after.resources), ("prompt", &before.prompts, &after.prompts)]
    {
        for (name, old, new) in changed(old_entries, new_entries) {
            // What has no entry of its own falls under a shorter prefix.
            let is_above = |prefix: &str| prefix != name && (name.starts_with(prefix) || prefix == ALL_OTHERS);
            let in_force = |own: Option<&Member>, entries: &BTreeMap<String, Member>| {
                let above =
                    entries.iter().filter(|(prefix, _)| is_above(prefix)).max_by_key(|(prefix, _)| prefix.len());
                own.or(above.map(|(_, member)| member)).cloned().unwrap_or_default()
            };
            let (was, is) = (in_force(old, old_entries), in_force(new, new_entries));
            let joins_held = is.toolset != was.toolset && is.toolset.as_deref().is_some_and(|it| held.contains(it));
            let is_looser = was.disabled || is.level < was.level || loosens(&was.arguments, &is.arguments);
            let what = match [old, new].map(|member| member.and_then(|member| member.toolset.as_deref())) {
                [from, to] if (Member { toolset: is.toolset.clone(), ..was }) == is => {
                    format!("toolset {}", from_to(from, to))
                }
                _ => from_to(old.map(Member::describe), new.map(Member::describe)),
            };
            note(format!("{kind} {name}: {what}"), (joins_held || is_looser) && !is.disabled);
        }
    }
    found
}

fn of_action(old: &Action, new: &Action, held: &BTreeSet<&str>) -> impl Iterator<Item = (String, bool)> {
    let value =
        |key: &str, old: Option<&dyn Display>, new: Option<&dyn Display>| format!("{key} {}", from_to(old, new));
    let words = |is_set: bool, set: &str, cleared: &str| if is_set { set } else { cleared }.to_owned();
    let joins_held = new.toolset.as_deref().is_some_and(|toolset| held.contains(toolset));
    let is_faster = old.rate.is_some_and(|old| new.rate.is_none_or(|new| new > old));
    let is_cheaper = new.price.unwrap_or(0) < old.price.unwrap_or(0);
    let [was_blocked, is_blocked] = [old, new].map(|action| action.blocked.map(|entry| entry.id()));
    let [old_hint, new_hint] = [old, new].map(|action| action.hint.map(super::Hint::as_str));
    let rows = [
        (old.blocked != new.blocked, format!("blocked {}", from_to(was_blocked, is_blocked)), new.blocked.is_none()),
        (old.level != new.level, value("level", Some(&old.level), Some(&new.level)), new.level < old.level),
        (old.disabled != new.disabled, words(new.disabled, "disabled", "enabled"), !new.disabled),
        (old.approval != new.approval, words(new.approval, "needs approval", "needs no approval"), !new.approval),
        (old.price != new.price, format!("price {}", from_to(old.price, new.price)), is_cheaper),
        (old.rate != new.rate, format!("rate {}", from_to(old.rate, new.rate)), is_faster),
        (
            old.scope != new.scope,
            format!("scope {}", from_to(old.scope.as_ref(), new.scope.as_ref())),
            old.scope.is_some(),
        ),
        (
            old.toolset != new.toolset,
            format!("toolset {}", from_to(old.toolset.as_ref(), new.toolset.as_ref())),
            joins_held,
        ),
        (
            old.arguments != new.arguments || old.cases != new.cases,
            format!("rules {}", from_to(rules_of(old), rules_of(new))),
            loosens(&old.arguments, &new.arguments) || loosens_cases(old, new),
        ),
        (
            old.rules_out_standing_approval != new.rules_out_standing_approval,
            words(new.rules_out_standing_approval, "no standing approval", "standing approval allowed"),
            old.rules_out_standing_approval,
        ),
        (
            old.route != new.route,
            format!("route {}", from_to(old.route.as_ref(), new.route.as_ref())),
            old.route.is_some(),
        ),
        (
            old.query != new.query,
            format!("query {}", from_to(query_of(old), query_of(new))),
            old.query.is_some() && new.query.is_none(),
        ),
        (old.page != new.page, format!("page {}", from_to(old.page.as_ref(), new.page.as_ref())), false),
        (old.hint != new.hint, format!("hint {}", from_to(old_hint, new_hint)), false),
        (
            old.awaits_review != new.awaits_review,
            words(
                new.awaits_review,
                "awaits review",
                match (old.is_new, &new.route) {
                    (true, Some(_)) => "reviewed, so it runs",
                    (true, None) => "reviewed, so callers get its definition",
                    (false, _) => "reviewed",
                },
            ),
            old.is_new,
        ),
    ];
    // A blocked action has no limits, and needs none. But what its route gives up is no longer blocked.
    let can_run = new.blocked.is_none() || old.blocked.is_some() && old.route != new.route;
    rows.into_iter().filter(|(differs, ..)| *differs).map(move |(_, what, lifts)| (what, lifts && can_run))
}

fn loosens(old: &Rules, new: &Rules) -> bool {
    old.iter().any(|(name, old)| new.get(name).is_none_or(|new| !new.is_within(old)))
}

/// Cases depend on their order, so only those added at the end can be seen to ask for more.
fn loosens_cases(old: &Action, new: &Action) -> bool {
    let Some(added) = new.cases.strip_prefix(old.cases.as_slice()) else {
        return true;
    };
    added.iter().map(|case| new.needs(Some(case))).any(|needs| needs.stricter(new.needs(None)) != needs)
}

fn query_of(action: &Action) -> Option<String> {
    action.query.as_ref().map(|names| format!("({})", names.join(", ")))
}

fn rules_of(action: &Action) -> Option<String> {
    action.has_rules().then(|| format!("({})", action.rules_in_words().join("; ")))
}

fn summary(action: &Action) -> String {
    if let Some(entry) = action.blocked {
        return format!("blocked by {}", entry.id());
    }
    let parts = [
        Some(action.level.to_string()),
        action.route.as_ref().map(|route| format!("route {route}")),
        action.disabled.then(|| "disabled".into()),
        action.approval.then(|| "with approval".into()),
        action.price.map(|price| format!("price {price}")),
        action.rate.map(|rate| format!("rate {rate}")),
        action.scope.as_ref().map(|scope| format!("scope {scope}")),
        action.toolset.as_ref().map(|toolset| format!("toolset {toolset}")),
        rules_of(action),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn from_to<T: Display>(old: Option<T>, new: Option<T>) -> String {
    let [old, new] = [old, new].map(|value| value.map_or("none".into(), |value| value.to_string()));
    format!("{old} to {new}")
}

/// The names under which two maps differ, with each one's entry.
fn changed<'a, T: PartialEq>(
    before: &'a BTreeMap<String, T>,
    after: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a String, Option<&'a T>, Option<&'a T>)> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    names.into_iter().map(|name| (name, before.get(name), after.get(name))).filter(|(_, old, new)| old != new)
}
