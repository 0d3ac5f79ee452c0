//! A JSON object whose members keep their text, so that passing one on changes no number and no string.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::policy::{json, text};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(BTreeMap<String, Box<RawValue>>);

impl Object {
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    /// The messages in a text. Revision 2025-03-26 lets a server send several in an array.
    pub fn each_in(json: &[u8]) -> Vec<Self> {
        let json = text::without_bom(json);
        Self::parse(json).map_or_else(|| serde_json::from_slice(json).unwrap_or_default(), |message| vec![message])
    }

    /// Empty unless `value` is an object.
    pub fn of(value: &Value) -> Self {
        Self::parse(value.to_string().as_bytes()).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// A member that is `null` counts as absent.
    pub fn raw(&self, name: &str) -> Option<&RawValue> {
        self.0.get(name).map(Box::as_ref).filter(|value| value.get() != "null")
    }

    /// The member, if it is there and of this type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.raw(name)?.get()).ok()
    }

    /// As [`Self::get`], but a member of another type is an error. `what` names the type.
    pub fn typed<T: DeserializeOwned>(&self, name: &str, what: &str) -> Result<Option<T>, String> {
        self.raw(name).map(|raw| typed(raw.get().as_bytes(), name, what)).transpose()
    }

    /// As [`Self::get`], with U+FFFD for half of a character. Only for what is shown, never for what is judged.
    pub fn get_mended<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&json::mended(self.raw(name)?.get().as_bytes())).ok()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: impl Serialize) {
        self.0.insert(name.to_owned(), to_raw_value(&value).unwrap_or_default());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// Changes a member, if it is an object.
    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Self)) {
        if let Some(mut member) = self.get(name) {
            edit(&mut member);
            self.set(name, member);
        }
    }

    /// About the length of its text.
    pub fn size(&self) -> usize {
        self.0.values().map(|value| value.get().len()).sum()
    }

    /// With nothing that any reader takes for the end of a line. One between two members would let a part of an
    /// argument pass for a message of its own.
    pub fn to_line(&self) -> String {
        let json = self.to_json();
        if memchr::memchr3(b'\n', b'\r', 0xE2, json.as_bytes()).is_none() {
            return json;
        }
        json.replace(['\n', '\r'], " ").replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029")
    }

    pub fn to_json(&self) -> String {
        // Only keys that are not strings fail.
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Reads the member `name`, whose type `what` names.
pub(super) fn typed<T: DeserializeOwned>(value: &[u8], name: &str, what: &str) -> Result<T, String> {
    serde_json::from_slice(value).map_err(|_| match serde_json::from_slice::<T>(&json::mended(value)) {
        Ok(_) => format!("{name} holds half of a character (a lone surrogate)"),
        Err(_) => format!("{name} must be {what}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_the_other_members_digit_for_digit() {
        let mut object = Object::parse(br#"{"a": [1.10, 100000000000000000001, "\u0041"], "b": 1}"#).unwrap();
        object.set("b", "x");
        assert_eq!(object.to_json(), r#"{"a":[1.10, 100000000000000000001, "\u0041"],"b":"x"}"#);
    }
}
