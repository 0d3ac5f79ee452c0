//! The members of a JSON object that has passed `json::check`, read where they lie.

use std::borrow::Cow;
use std::ops::Range;

use axum::body::Bytes;
use serde::de::DeserializeOwned;

use super::object::{self, Object};
use crate::policy::json::{self, Member, Text, Unescaped};
use crate::policy::spelling::lookalike;
use crate::policy::text;

#[derive(Default)]
pub struct Members {
    /// It may hold more than this object.
    json: Bytes,
    whole: Range<usize>,
    members: Vec<Member>,
}

impl Members {
    /// Checks `json`. `None` if it is no object.
    pub fn read(json: Bytes) -> Result<Option<Self>, String> {
        let members = json::members(&json)?;
        Ok(json.trim_ascii_start().starts_with(b"{").then(|| Self { whole: 0..json.len(), json, members }))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    /// A member that is `null` counts as absent.
    pub fn text(&self, name: &str) -> Option<Text<'_>> {
        self.value(name).map(|member| Text::Checked(&self.json[member.value.clone()]))
    }

    /// The member, if it is there and of this type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(self.text(name)?.bytes()).ok()
    }

    /// As [`Self::get`], but a member of another type is an error. `what` names the type.
    pub fn typed<T: DeserializeOwned>(&self, name: &str, what: &str) -> Result<Option<T>, String> {
        self.text(name).map(|text| object::typed(text.bytes(), name, what)).transpose()
    }

    /// It is empty if the member is absent.
    pub fn object(&self, name: &str) -> Result<Self, String> {
        let Some(Member { value, .. }) = self.value(name) else {
            return Ok(Self::default());
        };
        if self.json.get(value.start) != Some(&b'{') {
            return Err(format!("{name} must be an object"));
        }
        let is_inside = |member: &&Member| member.is_nested && value.contains(&member.name.start);
        let members: Vec<_> =
            self.members.iter().filter(is_inside).map(|it| Member { is_nested: false, ..it.clone() }).collect();
        // One pass notes two levels.
        if members.is_empty() {
            return Self::read(self.json.slice(value.clone())).map(Option::unwrap_or_default);
        }
        Ok(Self { json: self.json.clone(), whole: value.clone(), members })
    }

    pub fn count(&self) -> usize {
        self.own().count()
    }

    /// An empty object, if there was none.
    pub fn as_text(&self) -> Text<'_> {
        if self.whole.is_empty() { Text::EMPTY_OBJECT } else { Text::Checked(&self.json[self.whole.clone()]) }
    }

    /// A copy that can be edited.
    pub fn to_object(&self) -> Object {
        Object::parse(self.as_text().bytes()).unwrap_or_default()
    }

    /// Refuses a member that a lenient parser could take for one of `names`.
    pub fn refuse_lookalikes(&self, names: &[&str]) -> Result<(), String> {
        let others = self.own().filter(|member| !names.iter().any(|name| self.is_named(member, name)));
        for member in others.map(|member| self.name_of(member)) {
            if let Some(name) = lookalike(&member, names.iter().copied()) {
                return Err(format!("the member {:?} could be read as {name:?}", text::excerpt(&member, 50)));
            }
        }
        Ok(())
    }

    fn own(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_nested)
    }

    fn find(&self, name: &str) -> Option<&Member> {
        self.own().find(|member| self.is_named(member, name))
    }

    fn value(&self, name: &str) -> Option<&Member> {
        self.find(name).filter(|member| &self.json[member.value.clone()] != b"null")
    }

    fn is_named(&self, member: &Member, name: &str) -> bool {
        match member.has_escapes {
            false => &self.json[member.name.start + 1..member.name.end - 1] == name.as_bytes(),
            true => self.name_of(member) == name,
        }
    }

    fn name_of(&self, member: &Member) -> Cow<'_, str> {
        serde_json::from_slice(&self.json[member.name.clone()]).map(|Unescaped(name)| name).unwrap_or_default()
    }
}
