//! Reads JSON as the most lenient server would: with duplicate keys and lone surrogates, and inside strings.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Visits each member of an object in order. Any other value has none.
pub fn members<'a>(object: &'a RawValue, visit: impl FnMut(&str, &'a RawValue)) {
    if is_object(object) {
        // A raw value is valid JSON, and keys are read as bytes, so this cannot fail.
        let _ = serde_json::Deserializer::from_str(object.get()).deserialize_map(Members(visit));
    }
}

pub fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

pub fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok())?
}

pub fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    value.get().starts_with('"').then(|| serde_json::from_str(value.get()).ok().map(|Text(text)| text))?
}

/// The content of a string that opens like an object or a list.
pub fn embedded(value: &RawValue) -> Option<Cow<'_, str>> {
    // Spares decoding prose. An escape may hide white space or the bracket.
    let may_be = value.get().strip_prefix('"')?.trim_start().starts_with(['{', '[', '\\']);
    may_be.then(|| text(value))?.filter(|text| text.trim_start().starts_with(['{', '[']))
}

pub fn parse(text: &str) -> Option<Box<RawValue>> {
    serde_json::from_str(text.trim()).ok()
}

/// Also takes the numbers that Python's parser adds to JSON.
pub fn parse_leniently(text: &str) -> Option<Box<RawValue>> {
    parse(text).or_else(|| parse(&text.replace("NaN", "0").replace("Infinity", "0")))
}

/// Visits the objects in `value`, down to `depth` levels. False if it has more.
pub fn objects(value: &RawValue, depth: usize, visit: &mut dyn FnMut(&RawValue)) -> bool {
    if let Some(parsed) = embedded(value).and_then(|text| parse_leniently(&text)) {
        return objects(&parsed, depth, visit);
    }
    let Some(depth) = depth.checked_sub(1) else {
        return !value.get().starts_with(['{', '[']);
    };
    if is_object(value) {
        visit(value);
    }
    let mut is_whole = true;
    members(value, |_, value| is_whole &= objects(value, depth, visit));
    items(value).into_iter().flatten().for_each(|item| is_whole &= objects(item, depth, visit));
    is_whole
}

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a RawValue)> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(key), value)) = map.next_entry()? {
            (self.0)(&key, value);
        }
        Ok(())
    }
}

/// A string, with U+FFFD for a lone surrogate. `serde_json` takes those only when asked for bytes.
struct Text<'a>(Cow<'a, str>);

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(TextVisitor)
    }
}

struct TextVisitor;

impl<'a> Visitor<'a> for TextVisitor {
    type Value = Text<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_borrowed_bytes<E: Error>(self, bytes: &'a [u8]) -> Result<Text<'a>, E> {
        Ok(Text(String::from_utf8_lossy(bytes)))
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Text<'a>, E> {
        Ok(Text(String::from_utf8_lossy(bytes).into_owned().into()))
    }
}
