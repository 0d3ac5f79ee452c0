//! What one catalog changes in another, in words for an admin and the audit log.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::{ALL_OTHERS, Action, Catalog, Member, UnknownActions};
use crate::message::Message;
use crate::policy::arguments::Rules;
use crate::policy::scope::Level;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    pub text: Message,
    /// Whether a credential may now do what the catalog kept it from.
    pub lifts_limit: bool,
}

/// `held` are the toolsets to which somebody is limited: whatever joins one of them is opened to its holders.
pub fn differences(before: &Catalog, after: &Catalog, held: &BTreeSet<&str>) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut note = |text: Message, lifts_limit: bool| found.push(Difference { text, lifts_limit });
    let unlisted_pass = after.unknown_actions == UnknownActions::Create;
    if before.unknown_actions != after.unknown_actions {
        note(
            t!(
                "{name}: {change}",
                name = "unknown_actions",
                change = if unlisted_pass {
                    from_to(Some("deny"), Some("create"))
                } else {
                    from_to(Some("create"), Some("deny"))
                }
            ),
            unlisted_pass,
        );
    }
    if before.follow_upstream != after.follow_upstream {
        note(
            t!(
                "{name}: {change}",
                name = "follow_upstream",
                change = from_to(Some(before.follow_upstream), Some(after.follow_upstream))
            ),
            after.follow_upstream,
        );
    }
    for (name, old, new) in changed(&before.scopes, &after.scopes) {
        let (old, new) = (old.map(|scope| scope.level), new.map(|scope| scope.level));
        let what = if old == new { t!("another description") } else { from_to(old, new) };
        note(t!("scope {name}: {what}", name, what), old == Some(Level::Create) && new == Some(Level::Read));
    }
    for (name, old, new) in changed(&before.actions, &after.actions) {
        match (old, new) {
            (Some(old), Some(new)) => {
                for (what, lifts_limit) in of_action(old, new, held) {
                    note(t!("{name}: {change}", name, change = what), lifts_limit);
                }
            }
            (Some(old), None) => {
                note(t!("{name}: removed (it was {summary})", name, summary = summary(old)), after.lets_slip(old));
            }
            (None, new) => {
                let runs = new.filter(|new| new.blocked.is_none() && !new.disabled);
                let joins_held = runs.and_then(|new| new.toolset.as_deref()).is_some_and(|name| held.contains(name));
                note(
                    t!("{name}: added as {summary}", name, summary = new.map(summary).unwrap_or_default()),
                    joins_held,
                );
            }
        }
    }
    for (kind, old_entries, new_entries) in
        [(t!("resources under"), &before.resources, &after.resources), (t!("prompt"), &before.prompts, &after.prompts)]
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
                    t!("toolset {change}", change = from_to(from, to))
                }
                _ => replaced(old.map(Member::describe), new.map(Member::describe)),
            };
            note(t!("{kind} {name}: {what}", kind, name, what), (joins_held || is_looser) && !is.disabled);
        }
    }
    found
}

fn of_action(old: &Action, new: &Action, held: &BTreeSet<&str>) -> impl Iterator<Item = (Message, bool)> {
    let words = |is_set: bool, set: Message, cleared: Message| if is_set { set } else { cleared };
    let joins_held = new.toolset.as_deref().is_some_and(|toolset| held.contains(toolset));
    let is_faster = old.rate.is_some_and(|old| new.rate.is_none_or(|new| new > old));
    let is_cheaper = new.price.unwrap_or(0) < old.price.unwrap_or(0);
    let [was_blocked, is_blocked] = [old, new].map(|action| action.blocked.map(|entry| entry.id()));
    let [old_hint, new_hint] = [old, new].map(|action| action.hint.map(super::Hint::as_str));
    let rows = [
        (
            old.blocked != new.blocked,
            t!("blocked {change}", change = from_to(was_blocked, is_blocked)),
            new.blocked.is_none(),
        ),
        (
            old.level != new.level,
            t!("level {change}", change = from_to(Some(old.level), Some(new.level))),
            new.level < old.level,
        ),
        (old.disabled != new.disabled, words(new.disabled, t!("disabled"), t!("enabled")), !new.disabled),
        (
            old.approval != new.approval,
            words(new.approval, t!("needs approval"), t!("needs no approval")),
            !new.approval,
        ),
        (old.price != new.price, t!("price {change}", change = from_to(old.price, new.price)), is_cheaper),
        (old.rate != new.rate, t!("rate {change}", change = from_to(old.rate, new.rate)), is_faster),
        (
            old.scope != new.scope,
            t!("scope {change}", change = from_to(old.scope.as_ref(), new.scope.as_ref())),
            old.scope.is_some(),
        ),
        (
            old.toolset != new.toolset,
            t!("toolset {change}", change = from_to(old.toolset.as_ref(), new.toolset.as_ref())),
            joins_held,
        ),
        (
            old.arguments != new.arguments || old.cases != new.cases,
            t!("rules {change}", change = replaced(rules_of(old), rules_of(new))),
            loosens(&old.arguments, &new.arguments) || loosens_cases(old, new),
        ),
        (
            old.rules_out_standing_approval != new.rules_out_standing_approval,
            words(new.rules_out_standing_approval, t!("no standing approval"), t!("standing approval allowed")),
            old.rules_out_standing_approval,
        ),
        (
            old.route != new.route,
            t!("route {change}", change = from_to(old.route.as_ref(), new.route.as_ref())),
            old.route.is_some(),
        ),
        (
            old.query != new.query,
            t!("query {change}", change = from_to(query_of(old), query_of(new))),
            old.query.is_some() && new.query.is_none(),
        ),
        (old.page != new.page, t!("page {change}", change = from_to(old.page.as_ref(), new.page.as_ref())), false),
        (old.hint != new.hint, t!("hint {change}", change = from_to(old_hint, new_hint)), false),
        (
            old.awaits_review != new.awaits_review,
            words(
                new.awaits_review,
                t!("awaits review"),
                match (old.is_new, &new.route) {
                    (true, Some(_)) => t!("reviewed, so it runs"),
                    (true, None) => t!("reviewed, so callers get its definition"),
                    (false, _) => t!("reviewed"),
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

fn rules_of(action: &Action) -> Option<Message> {
    action.has_rules().then(|| Message::join(["(".into(), Message::join(action.rule_messages(), "; "), ")".into()], ""))
}

fn summary(action: &Action) -> Message {
    if let Some(entry) = action.blocked {
        return t!("blocked by {id}", id = entry.id());
    }
    let parts = [
        Some(action.level.as_str().into()),
        action.route.as_ref().map(|route| t!("route {route}", route)),
        action.disabled.then(|| t!("disabled")),
        action.approval.then(|| t!("with approval")),
        action.price.map(|price| t!("price {price}", price)),
        action.rate.map(|rate| t!("rate {rate}", rate)),
        action.scope.as_ref().map(|scope| t!("scope {scope}", scope)),
        action.toolset.as_ref().map(|toolset| t!("toolset {toolset}", toolset)),
        rules_of(action),
    ];
    Message::join(parts.into_iter().flatten(), ", ")
}

fn from_to<T: Display>(old: Option<T>, new: Option<T>) -> Message {
    let [old, new] = [old, new].map(|value| value.map(|value| value.to_string().into()));
    replaced(old, new)
}

fn replaced(old: Option<Message>, new: Option<Message>) -> Message {
    let [old, new] = [old, new].map(|value| value.unwrap_or_else(|| t!("none").meaning("value")));
    t!("{old} to {new}", old, new)
}

/// The names under which two maps differ, with each one's entry.
fn changed<'a, T: PartialEq>(
    before: &'a BTreeMap<String, T>,
    after: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = (&'a String, Option<&'a T>, Option<&'a T>)> {
    let names: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    names.into_iter().map(|name| (name, before.get(name), after.get(name))).filter(|(_, old, new)| old != new)
}
