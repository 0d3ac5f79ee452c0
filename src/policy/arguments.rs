//! Rules on the arguments of a call.

mod domains;
mod members;
mod numbers;
mod only;
mod parameters;
mod paths;
mod pattern;
mod schema;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Number, Value};

pub use self::domains::domain_name;
use self::members::{Object, Search};
pub use self::only::Only;
pub use self::parameters::Parameters;
pub use self::paths::folder_name;
pub use self::pattern::Pattern;
pub use self::schema::SchemaLimits;
use super::spelling::skeleton;
use super::text::{is_invisible, secret_in};
use crate::message::Message;

pub const MAX_RULES: usize = 100;
pub const MAX_VALUES: usize = 1_000;
const MAX_NAME: usize = 256;
const MAX_VALUE: usize = 2_048;
/// How many values a sentence names.
const VALUES_SAID: usize = 50;

/// By the argument's name. A dot leads into an object.
pub type Rules = BTreeMap<String, Rule>;

/// The arguments of one call.
pub enum Arguments<'a> {
    Json(Object<'a>),
    Request(Parameters<'a>),
}

impl<'a> Arguments<'a> {
    pub fn read(json: &'a RawValue) -> Self {
        Self::Json(Object::read(json))
    }

    /// Whether the argument may be in a request's body that was not sent along.
    pub fn is_unseen(&self, name: &str) -> bool {
        matches!(self, Self::Request(parameters) if parameters.is_unseen(name))
    }

    fn search(&self, name: &str, search: &Search<'_>) -> Outcome {
        match self {
            Self::Json(object) => object.search(name, search),
            Self::Request(parameters) => parameters.search(name, search),
        }
    }
}

/// The tests on one argument, all of which must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Texts, numbers and booleans.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub one_of: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub under: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domains: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matches: Option<Pattern>,
    pub absent: bool,
    pub optional: bool,
}

/// In this order, the least of several outcomes is that of all their tests together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Fails,
    /// One server could read the value as holding, and another as failing.
    Unclear,
    Holds,
}

impl Outcome {
    /// `is_unclear` is asked only about what does not hold.
    fn of(holds: bool, is_unclear: impl FnOnce() -> bool) -> Self {
        match holds {
            true => Self::Holds,
            false if is_unclear() => Self::Unclear,
            false => Self::Fails,
        }
    }

    /// For the items of a list, of which a server may act on any. `None` if there are none.
    fn of_each(items: impl Iterator<Item = Self>) -> Option<Self> {
        items.reduce(|one, other| if one == other { one } else { Self::Unclear })
    }
}

impl Rule {
    /// As a limit, which each item of a list must keep.
    pub fn judge(&self, name: &str, arguments: &Arguments<'_>) -> Outcome {
        self.search(name, arguments, Outcome::Holds)
    }

    /// As the condition of a case. A server that expects the name of one operation may make anything of a list.
    pub fn selects(&self, name: &str, arguments: &Arguments<'_>) -> Outcome {
        self.search(name, arguments, if self.one_of.is_some() { Outcome::Unclear } else { Outcome::Holds })
    }

    fn search(&self, name: &str, arguments: &Arguments<'_>, best_for_list: Outcome) -> Outcome {
        let if_missing = if self.optional || self.absent { Outcome::Holds } else { Outcome::Fails };
        let if_empty = if self.optional { Outcome::Holds } else { Outcome::Unclear };
        arguments.search(name, &Search { if_missing, if_empty, best_for_list, test: &|value| self.test(value) })
    }

    fn test(&self, value: &RawValue) -> Outcome {
        let json = value.get();
        if self.absent {
            return Outcome::of(false, || json == "null");
        }
        let text = members::text(value);
        let of_text = |test: &dyn Fn(&str) -> Outcome| text.as_deref().map_or(Outcome::Unclear, test);
        let outcomes = [
            self.one_of.as_ref().map(|values| one_of(values, json, text.as_deref())),
            self.min.as_ref().map(|min| numbers::judge(json, min, |order| order.is_ge())),
            self.max.as_ref().map(|max| numbers::judge(json, max, |order| order.is_le())),
            self.under.as_ref().map(|folder| of_text(&|path| paths::judge(path, folder))),
            self.domains.as_ref().map(|names| of_text(&|text| domains::judge(text, names))),
            self.matches.as_ref().map(|pattern| of_text(&|text| pattern.judge(text))),
        ];
        outcomes.into_iter().flatten().min().unwrap_or(Outcome::Fails)
    }

    /// On failure, the key and what is wrong with it.
    pub fn validate(&self) -> Result<(), (&'static str, Message)> {
        let is_numeric = self.min.is_some() || self.max.is_some();
        let is_textual = self.under.is_some() || self.domains.is_some() || self.matches.is_some();
        let has_test = is_numeric || is_textual || self.one_of.is_some();
        let fault = match (&self.min, &self.max) {
            _ if self.absent && (has_test || self.optional) => ("absent", t!("cannot go with another key")),
            _ if !self.absent && !has_test => {
                ("", t!("needs a test: one_of, min, max, under, domains, matches or absent"))
            }
            _ if self.domains.as_ref().is_some_and(|names| !(1..=MAX_VALUES).contains(&names.len())) => {
                return Err(("domains", t!("must list 1 to {max} domains", max = MAX_VALUES)));
            }
            _ if is_numeric && is_textual => ("", t!("no value is both a number and a text, so this could never hold")),
            (Some(min), Some(max)) if min.as_f64() > max.as_f64() => {
                ("min", t!("is above max, so this could never hold"))
            }
            _ => return self.one_of.as_deref().map_or(Ok(()), check_values).map_err(|fault| ("one_of", fault)),
        };
        Err(fault)
    }

    /// Allows nothing that `self` does not, and of what `other` refuses as little as one rule can say.
    pub fn stricter(self, other: Self) -> Self {
        fn both<T>(ours: Option<T>, theirs: Option<T>, pick: impl FnOnce(T, T) -> T) -> Option<T> {
            match (ours, theirs) {
                (Some(ours), Some(theirs)) => Some(pick(ours, theirs)),
                (ours, theirs) => ours.or(theirs),
            }
        }
        fn shared<T: PartialEq + Clone>(ours: Vec<T>, theirs: Vec<T>) -> Vec<T> {
            let shared: Vec<T> = ours.iter().filter(|it| theirs.contains(it)).cloned().collect();
            if shared.is_empty() { ours } else { shared }
        }
        if other.absent && self.optional {
            return other;
        }
        let ours = self.clone();
        let inner = |ours: String, theirs: String| {
            if paths::judge(&theirs, &ours) == Outcome::Holds { theirs } else { ours }
        };
        let merged = Self {
            one_of: both(ours.one_of, other.one_of, shared),
            min: both(ours.min, other.min, |ours, theirs| if theirs.as_f64() > ours.as_f64() { theirs } else { ours }),
            max: both(ours.max, other.max, |ours, theirs| if theirs.as_f64() < ours.as_f64() { theirs } else { ours }),
            under: both(ours.under, other.under, inner),
            domains: both(ours.domains, other.domains, shared),
            matches: ours.matches.or(other.matches),
            absent: ours.absent,
            optional: ours.optional && other.optional,
        };
        if merged.validate().is_ok() { merged } else { self }
    }

    /// Whether it surely allows nothing that `other` refuses.
    pub fn is_within(&self, other: &Self) -> bool {
        other.clone().stricter(self.clone()) == *self
    }

    /// What to send in the place of a value that is unclear.
    pub fn plain_form(&self) -> &'static str {
        match self {
            Self { under: Some(_), .. } => {
                "a whole path with no . or .. segment, doubled slash, backslash, encoding or pattern"
            }
            Self { domains: Some(_), .. } => {
                "plain addresses, or one http or https URL with no space, user name or address in it"
            }
            _ => "a plain value of its own type",
        }
    }

    /// Completes "path must be ..." and "when path is ...".
    pub fn demand(&self) -> Message {
        let tests = [
            self.absent.then(|| t!("left out")),
            self.one_of.as_ref().map(|values| any_of(values.iter())),
            self.min.as_ref().map(|min| t!("at least {min}", min)),
            self.max.as_ref().map(|max| t!("at most {max}", max)),
            self.under.as_ref().map(|folder| t!("under {folder}", folder)),
            self.domains
                .as_ref()
                .map(|names| t!("an e-mail address or URL at {domains}", domains = any_of(names.iter()))),
            self.matches.as_ref().map(|pattern| t!("matched by the pattern {pattern}", pattern = pattern.as_str())),
        ];
        let demand = all_of(tests.into_iter().flatten());
        if self.optional { t!("{demand}, or left out", demand) } else { demand }
    }
}

/// "path must be under /srv; copies must be at most 3".
pub fn demands(rules: &Rules) -> Message {
    Message::join(rules.iter().map(|(name, rule)| t!("{name} must be {demand}", name, demand = rule.demand())), "; ")
}

/// "method is "get" and path is under /srv".
pub fn conditions(rules: &Rules) -> Message {
    all_of(rules.iter().map(|(name, rule)| t!("{name} is {demand}", name, demand = rule.demand())))
}

fn all_of(parts: impl Iterator<Item = Message>) -> Message {
    parts.reduce(|first, second| t!("{first} and {second}", first, second)).unwrap_or_default()
}

pub fn check_name(name: &str) -> Result<(), Message> {
    let is_sound = |part: &str| !part.is_empty() && part.trim() == part;
    if name.len() > MAX_NAME || !name.split('.').all(is_sound) || name.contains(is_invisible) {
        return Err(t!(
            "an argument's name is 1 to {max} bytes with no invisible character, and no dot or space at either end",
            max = MAX_NAME
        ));
    }
    secret_in(name).map_or(Ok(()), |_| Err(t!("an argument's name must not hold a key or a token")))
}

fn check_values(values: &[Value]) -> Result<(), Message> {
    if !(1..=MAX_VALUES).contains(&values.len()) {
        return Err(t!("must list 1 to {max} values", max = MAX_VALUES));
    }
    values.iter().filter_map(Value::as_str).try_for_each(check_text)
}

/// Rules are shown to models and on pages.
fn check_text(text: &str) -> Result<(), Message> {
    if text.len() > MAX_VALUE || text.contains(super::text::is_deceptive) {
        return Err(t!("a value is at most {max} bytes long, with no control or invisible character", max = MAX_VALUE));
    }
    secret_in(text).map_or(Ok(()), |_| Err(t!("a value must not hold a key or a token")))
}

/// "a", "a or b", "a, b or c".
fn any_of(values: impl ExactSizeIterator<Item = impl ToString>) -> Message {
    let unsaid = values.len().saturating_sub(VALUES_SAID);
    let mut said: Vec<Message> = values.take(VALUES_SAID).map(|value| value.to_string().into()).collect();
    said.extend((unsaid > 0).then(|| t!("one of {unsaid} more", unsaid)));
    match said.split_last() {
        None => t!("nothing"),
        Some((only, [])) => only.clone(),
        Some((last, others)) => t!("{others} or {last}", others = Message::join(others, ", "), last),
    }
}

fn one_of(values: &[Value], json: &str, text: Option<&str>) -> Outcome {
    let equals = |value: &Value| match (value, text) {
        (Value::String(value), Some(text)) => Outcome::of(value == text, || could_be(text, value)),
        (Value::Number(value), _) => numbers::judge(json, value, |order| order.is_eq()),
        (Value::Bool(value), _) if matches!(json, "true" | "false") => {
            Outcome::of(*value == (json == "true"), || false)
        }
        _ => Outcome::Unclear,
    };
    if text.is_some_and(|text| values.iter().any(|value| value == text)) {
        return Outcome::Holds;
    }
    values.iter().map(equals).max().unwrap_or(Outcome::Fails)
}

/// Servers ignore case, trim, and split lists.
fn could_be(text: &str, value: &str) -> bool {
    text.len() > MAX_VALUE
        || std::iter::once(text).chain(text.split([',', ';', '|'])).any(|part| skeleton(part).eq(skeleton(value)))
}

#[cfg(test)]
mod tests;
