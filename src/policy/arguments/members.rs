//! Finds an argument by its name, as every server would.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::Outcome;
use crate::policy::spelling::skeleton;

/// One level of a call's arguments, with any repeated key. Their values stay text until a rule asks for them.
pub struct Object<'a>(Option<Members<'a>>);

struct Members<'a>(Vec<(Text<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// What to make of whatever stands under a name.
pub(super) struct Search<'a> {
    pub if_missing: Outcome,
    pub if_empty: Outcome,
    pub best_for_list: Outcome,
    pub test: &'a dyn Fn(&RawValue) -> Outcome,
}

impl<'a> Object<'a> {
    /// Every rule is unclear about what is no object.
    pub fn read(json: &'a RawValue) -> Self {
        Self(serde_json::from_str(json.get()).ok())
    }

    pub(super) fn mentions(&self, name: &str) -> bool {
        self.0.iter().flat_map(|Members(members)| members).any(|(Text(key), _)| could_lead_to(key, name))
    }

    pub(super) fn search(&self, name: &str, search: &Search<'_>) -> Outcome {
        let Some(Members(members)) = &self.0 else {
            return Outcome::Unclear;
        };
        let (first, rest) = name.split_once('.').map_or((name, None), |(first, rest)| (first, Some(rest)));
        let mut found = members.iter().filter(|(Text(key), _)| could_lead_to(key, name));
        let value = match (found.next(), found.next()) {
            (None, _) => return search.if_missing,
            (Some((Text(key), value)), None) if key == first => *value,
            _ => return Outcome::Unclear,
        };
        let judge = |value: &RawValue| match rest {
            Some(rest) => Object::read(value).search(rest, search),
            None => (search.test)(value),
        };
        if !value.get().starts_with('[') {
            return judge(value);
        }
        let items = serde_json::from_str::<Vec<&RawValue>>(value.get()).ok();
        let outcome = items.map(|items| Outcome::of_each(items.into_iter().map(judge)).unwrap_or(search.if_empty));
        outcome.unwrap_or(Outcome::Unclear).min(search.best_for_list)
    }
}

/// Some servers take `options.copies` or `options[copies]` for the nested member.
fn could_lead_to(key: &str, name: &str) -> bool {
    let first = name.split('.').next().unwrap_or(name);
    key == first || skeleton(key).eq(skeleton(first)) || first != name && spells_start_of(key, name)
}

/// Whether a key spells two or more of the parts with which a dotted name begins.
fn spells_start_of(key: &str, name: &str) -> bool {
    let ends = name.match_indices('.').skip(1).map(|(at, _)| at).chain([name.len()]);
    ends.map(|end| &name[..end]).any(|start| skeleton(key).eq(skeleton(start)))
}

/// `None` for another type, and for half of a character.
pub(super) fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    let json = Some(value.get()).filter(|json| json.starts_with('"'))?;
    serde_json::from_str(json).ok().map(|Text(text)| text)
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
