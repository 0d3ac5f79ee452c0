//! From the bytes of a JSON or YAML file to a value.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::message::Message;
use crate::policy::text::without_bom;

pub fn parse(bytes: &[u8]) -> Result<Value, Message> {
    let text = str::from_utf8(without_bom(bytes)).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or(t!("the text is not UTF-8; save the file as UTF-8"))?;
    // As YAML, a large JSON document would take many times as long.
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).map_err(|error| t!("not valid JSON: {error}", error));
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: 4_000_000, max_nodes: 2_000_000, enforce_alias_anchor_ratio: false },
        strict_booleans: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
    };
    let read = serde_saphyr::from_str_with_options(text, options).map(|Yaml(value)| value);
    // The rest is advice for whoever calls the library.
    read.map_err(|error| {
        t!(
            "not valid YAML: {error}",
            error = error.to_string().replace(", set DuplicateKeyPolicy in Options if acceptable", "")
        )
    })
}

/// A `Value` would refuse the whole document for one long account number among its examples, so numbers become texts.
struct Yaml(Value);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_any(Self(Value::Null)).map(Self)
    }
}

macro_rules! as_text {
    ($($method:ident($kind:ty)),+) => {
        $(fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.to_string().into())
        })+
    };
}

impl<'de> Visitor<'de> for Yaml {
    type Value = Value;

    as_text!(visit_str(&str), visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128), visit_f64(f64));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Self(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        let members = std::iter::from_fn(|| members.next_entry::<String, Self>().transpose());
        members.map(|member| member.map(|(name, Self(value))| (name, value))).collect()
    }
}
