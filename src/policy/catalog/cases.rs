//! One tool with several operations, each with its own needs.

use serde::{Deserialize, Serialize};

use super::Action;
use crate::message::Message;
use crate::policy::arguments::{Arguments, Outcome, Rule, Rules, conditions};
use crate::policy::blocklist::Blocked;
use crate::policy::scope::Level;

/// What it leaves unset is as for the whole action.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub when: Rules,
    pub level: Option<Level>,
    pub approval: Option<bool>,
    pub price: Option<i64>,
    pub disabled: bool,
    pub blocked: Option<Blocked>,
}

/// The part of an entry that can depend on a call's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    pub level: Level,
    pub approval: bool,
    pub price: Option<i64>,
    pub disabled: bool,
    pub blocked: Option<Blocked>,
}

impl Needs {
    pub fn stricter(self, other: Self) -> Self {
        Self {
            level: self.level.max(other.level),
            approval: self.approval || other.approval,
            price: self.price.max(other.price),
            disabled: self.disabled || other.disabled,
            blocked: self.blocked.or(other.blocked),
        }
    }
}

impl Action {
    /// In one of its cases, or in none. A read never spends, so a case that only reads inherits no price.
    pub fn needs(&self, case: Option<&Case>) -> Needs {
        let Self { level, approval, price, disabled, blocked, .. } = *self;
        let whole = Needs { level, approval, price, disabled, blocked };
        case.map_or(whole, |case| Needs {
            level: case.level.unwrap_or(level),
            approval: case.approval.unwrap_or(approval),
            price: case.price.or(price.filter(|_| case.level != Some(Level::Read))),
            disabled: disabled || case.disabled,
            blocked: blocked.or(case.blocked),
        })
    }

    /// The arguments without which it only reads, if its cases say nothing else.
    pub(super) fn read_without(&self) -> Option<Vec<String>> {
        let names: Vec<String> = self.cases.iter().flat_map(|case| case.when.keys().cloned()).collect();
        (self.cases.is_empty() || self.cases == [Case::read_without(&names)]).then_some(names)
    }

    /// Cases that say more are an admin's own, and stay.
    pub fn set_read_without(&mut self, names: &[String]) {
        if self.read_without().is_some() {
            self.cases = Vec::from_iter((!names.is_empty()).then(|| Case::read_without(names)));
        }
    }

    /// Each case, and then the lack of one.
    pub fn operations(&self) -> impl Iterator<Item = Option<&Case>> {
        self.cases.iter().map(Some).chain([None])
    }

    /// Whether any of its operations has a price or needs approval.
    pub fn may_be_paid(&self) -> bool {
        self.operations().map(|case| self.needs(case)).any(|it| it.approval || it.price.is_some_and(|price| price > 0))
    }

    /// The first operation that surely applies, after the earlier ones that could.
    pub fn operations_of(&self, arguments: &Arguments<'_>) -> Vec<Option<&Case>> {
        let mut possible = Vec::new();
        for case in self.operations() {
            let outcomes = case.iter().flat_map(|case| &case.when).map(|(name, rule)| rule.selects(name, arguments));
            let outcome = outcomes.min().unwrap_or(Outcome::Holds);
            possible.extend((outcome != Outcome::Fails).then_some(case));
            if outcome == Outcome::Holds {
                break;
            }
        }
        possible
    }
}

impl Case {
    /// A call only reads if it has none of these arguments.
    fn read_without(names: &[String]) -> Self {
        let when = names.iter().map(|name| (name.clone(), Rule { absent: true, ..Rule::default() })).collect();
        Self { when, level: Some(Level::Read), ..Self::default() }
    }

    /// `when method is "get": read`
    pub fn describe(&self) -> Message {
        let effects = [
            self.blocked.map(|entry| t!("blocked by {id}", id = entry.id())),
            self.disabled.then(|| t!("disabled")),
            self.level.map(|level| level.as_str().into()),
            self.approval.map(|needed| if needed { t!("with approval") } else { t!("without approval") }),
            self.price.map(|price| t!("price {price}", price)),
        ];
        t!(
            "when {conditions}: {effects}",
            conditions = conditions(&self.when),
            effects = Message::join(effects.into_iter().flatten(), ", ")
        )
    }
}
