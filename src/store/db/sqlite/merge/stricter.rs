//! The stricter of two limits, for those that SQL cannot compare.

use std::collections::BTreeMap;

use crate::policy::arguments::Rules;
use crate::policy::catalog::{Action, Case, Catalog, Member, Needs, UnknownActions};
use crate::policy::decision::Access;
use crate::policy::limits::{Limits, Period};
use crate::policy::scope::Level;
use crate::policy::settings::SETTINGS;
use crate::policy::time::parse_span;
use crate::policy::toolsets::Toolsets;

/// The stored settings, by name. One that is missing has its default.
pub type Settings = BTreeMap<String, String>;

pub trait Stricter {
    /// Allows nothing that `self` does not. Where neither is the stricter, `self` counts.
    fn stricter(self, other: Self) -> Self;
}

/// `None` is no limit.
fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

impl Stricter for Limits {
    fn stricter(self, other: Self) -> Self {
        let length = |period| [Period::Daily, Period::Monthly, Period::Total].iter().position(|it| *it == period);
        let has_the_stricter = match (self.budget, other.budget) {
            (Some(ours), Some(theirs)) => theirs <= ours && length(other.budget_period) >= length(self.budget_period),
            (ours, _) => ours.is_none(),
        };
        let Self { budget, budget_period, .. } = *if has_the_stricter { &other } else { &self };
        Self {
            rate: lower(self.rate, other.rate),
            max_price: lower(self.max_price, other.max_price),
            budget,
            budget_period,
            auto_approve: self.auto_approve.min(other.auto_approve),
            only: self.only.intersection(&other.only),
            actions: match (self.actions, other.actions) {
                (Some(ours), Some(theirs)) => Some((&*ours & &*theirs).into()),
                (ours, theirs) => ours.or(theirs),
            },
        }
    }
}

impl Stricter for Access {
    fn stricter(self, other: Self) -> Self {
        // Not the intersection: a toolset that was renamed since would drop out of it.
        let is_within = self.toolsets.intersection(&other.toolsets) == other.toolsets;
        let toolsets: Toolsets = if is_within { other.toolsets } else { self.toolsets };
        Self { toolsets, only: self.only.intersection(&other.only), ..Self::up_to(self.level.min(other.level)) }
    }
}

impl Stricter for Rules {
    fn stricter(mut self, other: Self) -> Self {
        for (name, theirs) in other {
            let rule = self.remove(&name).map_or(theirs.clone(), |ours| ours.stricter(theirs));
            self.insert(name, rule);
        }
        self
    }
}

impl Stricter for BTreeMap<String, Member> {
    fn stricter(mut self, other: Self) -> Self {
        let is_limit =
            |member: &Member| member.disabled || member.level == Level::Create || !member.arguments.is_empty();
        for (name, theirs) in other.into_iter().filter(|(_, member)| is_limit(member)) {
            let ours = self.entry(name).or_default();
            (ours.level, ours.disabled) = (ours.level.max(theirs.level), ours.disabled || theirs.disabled);
            ours.arguments = std::mem::take(&mut ours.arguments).stricter(theirs.arguments);
        }
        self
    }
}

/// Each case of `one`, needing no less than the same case of `other` or, if that has none such, than all of `other`.
fn stricter_cases(one: &Action, other: &Action) -> Vec<Case> {
    let stricter = |case: &Case| {
        let same = other.cases.iter().find(|theirs| theirs.when == case.when);
        let needs = one.needs(Some(case)).stricter(other.needs(same));
        if needs == one.needs(Some(case)) {
            return case.clone();
        }
        let Needs { level, approval, price, .. } = needs;
        let (disabled, blocked) =
            (case.disabled || same.is_some_and(|it| it.disabled), case.blocked.or(same.and_then(|it| it.blocked)));
        Case { when: case.when.clone(), level: Some(level), approval: Some(approval), price, disabled, blocked }
    };
    one.cases.iter().map(stricter).collect()
}

impl Stricter for Action {
    fn stricter(self, other: Self) -> Self {
        // Those that have been dropped come back last, where they take no call from one of ours.
        let dropped =
            stricter_cases(&other, &self).into_iter().filter(|it| self.cases.iter().all(|ours| ours.when != it.when));
        Self {
            cases: stricter_cases(&self, &other).into_iter().chain(dropped).collect(),
            arguments: self.arguments.stricter(other.arguments),
            rules_out_standing_approval: self.rules_out_standing_approval || other.rules_out_standing_approval,
            is_new: self.is_new || other.is_new,
            awaits_review: self.awaits_review || other.is_new,
            level: self.level.max(other.level),
            scope: self.scope.or(other.scope),
            rate: lower(self.rate, other.rate),
            price: self.price.max(other.price),
            approval: self.approval || other.approval,
            disabled: self.disabled || other.disabled,
            blocked: self.blocked.or(other.blocked),
            ..self
        }
    }
}

/// Without its scope, if the catalog does not declare that.
fn with_scope_of(catalog: &Catalog, action: &Action) -> Action {
    Action { scope: action.scope.clone().filter(|scope| catalog.scopes.contains_key(scope)), ..action.clone() }
}

impl Stricter for Catalog {
    fn stricter(mut self, other: Self) -> Self {
        // With another route, an entry takes requests that others had.
        let is_newer = |name: &String, action: &Action| {
            other.actions.get(name).is_none_or(|theirs| action.route.is_some() && action.route != theirs.route)
                && action.blocked.is_none()
        };
        for (_, newer) in self.actions.iter_mut().filter(|(name, action)| is_newer(name, action)) {
            newer.level = Level::Create;
            newer.disabled |= other.unknown_actions == UnknownActions::Deny
                || other.actions.values().any(|theirs| theirs.overlaps(newer) && theirs.is_limited());
        }
        for (name, theirs) in &other.actions {
            let ours = match (self.actions.remove(name), self.unknown_actions) {
                (Some(ours), _) => ours,
                (None, UnknownActions::Create) if theirs.route.is_none() => Action::at(Level::Create),
                (None, _) => continue,
            };
            let theirs = with_scope_of(&self, theirs);
            self.actions.insert(name.clone(), ours.stricter(theirs));
        }
        if other.unknown_actions == UnknownActions::Deny {
            self.unknown_actions = UnknownActions::Deny;
        }
        for (name, theirs) in other.actions.iter().filter(|(_, action)| action.route.is_some()) {
            if self.actions.get(name).is_none_or(|ours| ours.route != theirs.route) {
                self.keep_old_route(&with_scope_of(&self, theirs));
            }
        }
        self.follow_upstream &= other.follow_upstream;
        (self.resources, self.prompts) =
            (self.resources.stricter(other.resources), self.prompts.stricter(other.prompts));
        self
    }
}

impl Stricter for Settings {
    fn stricter(mut self, other: Self) -> Self {
        let lists_hosts = [&self, &other].map(|settings| settings.get("registration").is_some_and(|it| it == "listed"));
        for setting in SETTINGS {
            let [ours, theirs] =
                [&self, &other].map(|settings| settings.get(setting.name).map_or(setting.default, |it| it));
            let first_of =
                |words: &[&str]| words.iter().find(|word| [ours, theirs].contains(word)).map(|word| (*word).to_owned());
            let value = match setting.name {
                "access_token_lifetime"
                | "key_lifetime"
                | "key_max_lifetime"
                | "grant_idle_lifetime"
                | "grant_max_lifetime"
                | "refresh_reuse_window"
                | "signing_key_lifetime" => (parse_span(theirs) < parse_span(ours)).then(|| theirs.to_owned()),
                "registration_rate" | "max_request_kib" => {
                    (theirs.parse::<u32>().ok() < ours.parse().ok()).then(|| theirs.to_owned())
                }
                "passkey_above" => lower(ours.parse::<u64>().ok(), theirs.parse().ok()).map(|above| above.to_string()),
                "registration" => first_of(&["off", "listed"]),
                "client_documents" => first_of(&["off"]),
                "require_totp" => first_of(&["on"]),
                "registration_hosts" if lists_hosts == [false, true] => Some(theirs.to_owned()),
                "registration_hosts" if lists_hosts == [true, true] => Some(in_both(ours, theirs)),
                "http_redirect_origins" | "gateway_origins" => Some(in_both(ours, theirs)),
                // The rest have no stricter side, or one that could shut every admin out.
                _ => None,
            };
            match value {
                Some(value) if value == setting.default => drop(self.remove(setting.name)),
                Some(value) => drop(self.insert(setting.name.to_owned(), value)),
                None => {}
            }
        }
        self
    }
}

fn in_both(ours: &str, theirs: &str) -> String {
    ours.split(", ").filter(|item| theirs.split(", ").any(|other| other == *item)).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pairs: &[(&str, &str)]) -> Settings {
        pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
    }

    #[test]
    fn each_setting_takes_its_stricter_value_or_stays() {
        let now = settings(&[
            ("key_max_lifetime", "400d"),
            ("access_token_lifetime", "5m"),
            ("max_request_kib", "10000"),
            ("gateway_origins", "https://a.example, https://b.example"),
            ("issuer", "https://new.example"),
        ]);
        let then = settings(&[
            ("registration", "listed"),
            ("registration_hosts", "claude.ai"),
            ("gateway_origins", "https://b.example, https://c.example"),
            ("issuer", "https://old.example"),
            ("require_totp", "on"),
            ("passkey_above", "100"),
        ]);
        let expected = settings(&[
            ("access_token_lifetime", "5m"),
            ("registration", "listed"),
            ("registration_hosts", "claude.ai"),
            ("gateway_origins", "https://b.example"),
            ("issuer", "https://new.example"),
            ("require_totp", "on"),
            ("passkey_above", "100"),
        ]);
        assert_eq!(now.stricter(then), expected);
    }

    #[test]
    fn a_budget_gives_way_only_to_one_that_is_no_larger_for_no_shorter_a_period() {
        let budget = |amount, budget_period| Limits { budget: Some(amount), budget_period, ..Limits::default() };
        assert_eq!(budget(50, Period::Total).stricter(budget(10, Period::Daily)), budget(50, Period::Total));
        assert_eq!(budget(50, Period::Daily).stricter(budget(10, Period::Daily)), budget(10, Period::Daily));
        assert_eq!(budget(50, Period::Daily).stricter(budget(50, Period::Total)), budget(50, Period::Total));
        assert_eq!(Limits::default().stricter(budget(10, Period::Daily)), budget(10, Period::Daily));
    }

    #[test]
    fn an_action_that_was_added_since_allows_no_more_than_an_unlisted_one_did() {
        for (unknown_actions, disabled) in [(UnknownActions::Create, false), (UnknownActions::Deny, true)] {
            let then = Catalog { unknown_actions, ..Catalog::unlisted() };
            let mut now = then.clone();
            now.actions.insert("drop_table".into(), Action::at(Level::Read));
            assert_eq!(now.stricter(then).actions["drop_table"], Action { disabled, ..Action::at(Level::Create) });
        }
    }

    #[test]
    fn a_route_that_was_removed_or_moved_since_does_not_fall_to_a_wider_one() {
        let routed = |route: &str, level| Action { route: Some(route.parse().unwrap()), ..Action::at(level) };
        let mut now = Catalog { unknown_actions: UnknownActions::Deny, ..Catalog::unlisted() };
        now.actions.insert("get_file".into(), routed("GET /files/{name}", Level::Read));
        let mut then = now.clone();
        then.actions
            .insert("get_secrets".into(), Action { disabled: true, ..routed("GET /files/secrets", Level::Create) });
        let mut moved = now.clone();
        moved.actions.insert("get_secrets".into(), routed("GET /elsewhere", Level::Read));
        for now in [now, moved] {
            assert_eq!(now.stricter(then.clone()).actions["GET /files/secrets"], then.actions["get_secrets"]);
        }
    }

    #[test]
    fn a_route_that_is_new_or_has_changed_takes_no_request_that_needed_more() {
        let catalog = |unknown: &str, entry: &str| {
            let text = format!("unknown_actions = '{unknown}'\nactions.{entry}");
            crate::policy::catalog_file::parse("catalog.toml", text.as_bytes()).unwrap()
        };
        for (unknown, then, now, is_disabled) in [
            ("create", "old = { level = 'create', route = 'POST /a', approval = true }", "POST /a", true),
            ("create", "old = { disabled = true, route = 'POST /a/{n}' }", "POST /a/wipe", true),
            ("create", "it = { level = 'create', route = 'POST /a/{id}', arguments.id.max = 3 }", "POST /a/{n}", true),
            ("deny", "it = { level = 'create', route = 'POST /a/{n}' }", "POST /{n...}", true),
            ("create", "old = { disabled = true, route = 'POST /a/{n}' }", "POST /b/wipe", false),
        ] {
            let ours = catalog(unknown, &format!("it = {{ level = 'create', route = '{now}' }}"));
            assert_eq!(ours.stricter(catalog(unknown, then)).actions["it"].disabled, is_disabled, "{then} to {now}");
        }
    }

    #[test]
    fn access_keeps_a_renamed_toolset_and_loses_an_added_one() {
        let only = |names: &[&str]| Access {
            toolsets: Toolsets::Only(names.iter().map(|name| (*name).to_owned()).collect()),
            ..Access::up_to(Some(Level::Read))
        };
        assert_eq!(only(&["pictures"]).stricter(only(&["image"])), only(&["pictures"]));
        assert_eq!(only(&["image", "film"]).stricter(only(&["image"])), only(&["image"]));
    }
}
