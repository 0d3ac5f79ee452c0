//! Our one pass over JSON accepts what serde accepts, less duplicate keys and depth, and finds the same members.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::policy::json::{self, MAX_DEPTH};

/// Returns whether the text was accepted.
pub fn check(text: &[u8]) -> bool {
    let mended = json::mended(text);
    let mut reader = serde_json::Deserializer::from_slice(&mended);
    let expected = Walk { depth: 0 }.deserialize(&mut reader).and_then(|()| reader.end());
    let found = json::members(text);
    assert_eq!(found.is_ok(), expected.is_ok(), "{expected:?} {:?}", found.as_ref().err());
    assert_eq!(json::check(text).is_ok(), expected.is_ok());
    let Ok(found) = found else {
        return false;
    };
    let (mut outer, mut nested) = (BTreeMap::new(), BTreeMap::new());
    for member in found {
        let (name, value) = (serde_json::from_slice(&text[member.name]).unwrap(), &text[member.value]);
        if member.is_nested {
            nested.insert(name, value);
        } else {
            assert_eq!(std::mem::take(&mut nested), members_by_serde(value));
            outer.insert(name, value);
        }
    }
    assert_eq!((outer, nested), (members_by_serde(text), BTreeMap::new()));
    true
}

fn members_by_serde(text: &[u8]) -> BTreeMap<String, &[u8]> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(text).unwrap_or_default();
    members.into_iter().map(|(name, value)| (name, value.get().as_bytes())).collect()
}

#[derive(Clone, Copy)]
struct Walk {
    depth: usize,
}

impl Walk {
    fn inside<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH { Err(E::custom("too deep")) } else { Ok(Self { depth: self.depth + 1 }) }
    }
}

impl<'de> DeserializeSeed<'de> for Walk {
    type Value = ();
    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, _: $type) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Walk {
    type Value = ();

    accept!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let inside = self.inside()?;
        while items.next_element_seed(inside)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let (inside, mut seen) = (self.inside()?, HashSet::new());
        while let Some(key) = members.next_key::<String>()? {
            if !seen.insert(key) {
                return Err(de::Error::custom("duplicate key"));
            }
            members.next_value_seed(inside)?;
        }
        Ok(())
    }
}
