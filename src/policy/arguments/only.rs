//! The values to which a credential, or a user's access, is tied.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::members::{self, Search};
use super::{Arguments, MAX_RULES, Outcome, Rule, any_of, check_name, check_text};
use crate::message::{Argument, Message, Translatable};
use crate::policy::text::excerpt;

/// For each argument, the values that it may have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Only(BTreeMap<String, BTreeSet<String>>);

impl Only {
    /// Reads `NAME=VALUE` pairs. A name that repeats may have any of its values. `none` alone is no limit.
    pub fn parse<'a>(pairs: impl IntoIterator<Item = &'a str>) -> Result<Self, Message> {
        let pairs: Vec<&str> = pairs.into_iter().map(str::trim).filter(|pair| !pair.is_empty()).collect();
        if pairs.len() > MAX_RULES {
            return Err(t!("give at most {max} values", max = MAX_RULES));
        }
        let mut only = Self::default();
        for pair in pairs.iter().filter(|pair| pairs.len() > 1 || !pair.eq_ignore_ascii_case("none")) {
            check_text(pair)?;
            let parts = pair.split_once('=').map(|(name, value)| (name.trim(), unquoted(value.trim())));
            let (name, value) = parts
                .filter(|(_, value)| !value.is_empty())
                .ok_or_else(|| t!("{pair:?} is not NAME=VALUE, as in repo=acme/site", pair = excerpt(pair, 80)))?;
            check_name(name)?;
            only.0.entry(name.to_owned()).or_default().insert(value.to_owned());
        }
        Ok(only)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Completes "It works only where".
    pub fn in_words(&self) -> Message {
        let quoted = |value: &String| Value::from(value.as_str());
        super::all_of(
            self.0
                .iter()
                .map(|(name, values)| t!("{name} is {values}", name, values = any_of(values.iter().map(quoted)))),
        )
    }

    /// As [`Self::parse`] reads them.
    pub fn pairs(&self) -> Vec<String> {
        self.0.iter().flat_map(|(name, values)| values.iter().map(move |value| format!("{name}={value}"))).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let mut both = self.clone();
        for (name, theirs) in &other.0 {
            let ours = both.0.entry(name.clone()).or_insert_with(|| theirs.clone());
            ours.retain(|value| theirs.contains(value));
        }
        both
    }

    /// The first argument that no call can give, where `takes` says which are heeded.
    pub fn unmet_by(&self, takes: impl Fn(&str) -> bool) -> Option<&str> {
        self.0.iter().find(|(name, values)| values.is_empty() || !takes(name)).map(|(name, _)| name.as_str())
    }

    /// The first argument that lacks one of its values. A number or a boolean counts as it is written.
    pub fn broken_by(&self, arguments: &Arguments<'_>) -> Option<&str> {
        let holds = |name: &str, values: &BTreeSet<String>| {
            let test = |value: &serde_json::value::RawValue| {
                let json = value.get();
                let is_plain = || json != "null" && !json.starts_with(['"', '{', '[']) && values.contains(json);
                Outcome::of(members::text(value).map_or_else(is_plain, |text| values.contains(&*text)), || false)
            };
            let (fails, best_for_list) = (Outcome::Fails, Outcome::Holds);
            let search = Search { if_missing: fails, if_empty: fails, best_for_list, test: &test };
            arguments.search(name, &search) == Outcome::Holds
        };
        self.0.iter().find(|(name, values)| !holds(name, values)).map(|(name, _)| name.as_str())
    }

    /// The same limits for a schema, which keeps the values of its own type.
    pub fn rules(&self) -> impl Iterator<Item = (String, Rule)> {
        let spellings = |text: &String| {
            let plain = text.parse::<Value>().ok().filter(|value| value.is_number() || value.is_boolean());
            plain.filter(|value| value.to_string().as_str() == text).into_iter().chain([text.as_str().into()])
        };
        self.0.iter().map(move |(name, values)| {
            (name.clone(), Rule { one_of: Some(values.iter().flat_map(spellings).collect()), ..Rule::default() })
        })
    }
}

/// People copy a value with the quotes that a shell would have taken off.
fn unquoted(value: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(value)
}

/// Completes "only where ...".
impl fmt::Display for Only {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.in_words().fmt(f)
    }
}

impl Translatable for Only {
    fn to_argument(&self) -> Argument {
        Argument::Message(self.in_words())
    }
}
