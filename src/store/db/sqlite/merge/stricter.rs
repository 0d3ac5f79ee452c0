//! The stricter of two limits, for those that SQL cannot compare.

use std::collections::BTreeMap;

use crate::policy::catalog::{Action, Catalog, UnknownActions};
use crate::policy::decision::Access;
use crate::policy::limits::Limits;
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
        let (budget, budget_period) = match self.budget {
            None => (other.budget, other.budget_period),
            Some(_) if self.budget_period == other.budget_period => {
                (lower(self.budget, other.budget), self.budget_period)
            }
            Some(_) => (self.budget, self.budget_period),
        };
        Self {
            rate: lower(self.rate, other.rate),
            max_price: lower(self.max_price, other.max_price),
            budget,
            budget_period,
            auto_approve: self.auto_approve.min(other.auto_approve),
        }
    }
}

impl Stricter for Access {
    fn stricter(self, other: Self) -> Self {
        // Not the intersection: a toolset that was renamed since would drop out of it.
        let is_within = self.toolsets.intersection(&other.toolsets) == other.toolsets;
        let toolsets: Toolsets = if is_within { other.toolsets } else { self.toolsets };
        Self { level: self.level.min(other.level), toolsets }
    }
}

impl Stricter for Action {
    fn stricter(self, other: Self) -> Self {
        Self {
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

impl Stricter for Catalog {
    fn stricter(mut self, other: Self) -> Self {
        for (name, theirs) in &other.actions {
            let ours = match (self.actions.remove(name), self.unknown_actions) {
                (Some(ours), _) => ours,
                (None, UnknownActions::Create) => Action::at(Level::Create),
                (None, UnknownActions::Deny) => continue,
            };
            let scope = theirs.scope.clone().filter(|scope| self.scopes.contains_key(scope));
            self.actions.insert(name.clone(), ours.stricter(Action { scope, ..theirs.clone() }));
        }
        if other.unknown_actions == UnknownActions::Deny {
            self.unknown_actions = UnknownActions::Deny;
        }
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
    use crate::policy::limits::Period;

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
        ]);
        let expected = settings(&[
            ("access_token_lifetime", "5m"),
            ("registration", "listed"),
            ("registration_hosts", "claude.ai"),
            ("gateway_origins", "https://b.example"),
            ("issuer", "https://new.example"),
            ("require_totp", "on"),
        ]);
        assert_eq!(now.stricter(then), expected);
    }

    #[test]
    fn a_budget_is_compared_only_with_one_of_its_own_period() {
        let budget = |amount, budget_period| Limits { budget: Some(amount), budget_period, ..Limits::default() };
        assert_eq!(budget(50, Period::Total).stricter(budget(10, Period::Daily)), budget(50, Period::Total));
        assert_eq!(budget(50, Period::Daily).stricter(budget(10, Period::Daily)), budget(10, Period::Daily));
        assert_eq!(Limits::default().stricter(budget(10, Period::Daily)), budget(10, Period::Daily));
    }

    #[test]
    fn access_keeps_a_renamed_toolset_and_loses_an_added_one() {
        let only = |names: &[&str]| Access {
            level: Some(Level::Read),
            toolsets: Toolsets::Only(names.iter().map(|name| (*name).to_owned()).collect()),
        };
        assert_eq!(only(&["pictures"]).stricter(only(&["image"])), only(&["pictures"]));
        assert_eq!(only(&["image", "film"]).stricter(only(&["image"])), only(&["image"]));
    }
}
