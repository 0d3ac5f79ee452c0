//! Words for people. A message prints in English, and keeps its pattern and arguments so that a page or a mail can say
//! it in the reader's language. As in gettext, the English pattern is its id.

// The guard and the fuzz targets use only some.
#![allow(unused_macros)]

use std::fmt;
use std::ops::Deref;

/// `t!("there is no user {name:?}", name)` or `t!("at most {max}", max = LIMIT)`. Every argument is named, since a
/// translation may reorder them. One that is itself a [`Message`] is translated too.
macro_rules! t {
    ($pattern:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        // Never called. It has the compiler compare the placeholders with the arguments.
        let _ = || format!(concat!($pattern) $(, $name = "")*);
        $crate::message::Message::with($pattern, vec![$(argument!($name $(= $value)?)),*])
    }};
}

/// `plural!(count, "{n} key", "{n} keys of {owner}", owner)`.
macro_rules! plural {
    ($count:expr, $one:literal, $other:literal $(, $name:ident $(= $value:expr)?)* $(,)?) => {{
        let _ = || format!(concat!("{n}", $one, $other), n = "" $(, $name = "")*);
        $crate::message::Message::counting(&$count, $one, $other, vec![$(argument!($name $(= $value)?)),*])
    }};
}

/// Marks a text in a constant, which becomes a message later through [`Message::new`] or `Page::t`.
macro_rules! translatable {
    ($pattern:literal) => {
        $pattern
    };
}

macro_rules! argument {
    ($name:ident) => {
        argument!($name = $name)
    };
    ($name:ident = $value:expr) => {{
        #[allow(unused_imports)]
        use $crate::message::{AsText as _, AsTranslatable as _};
        (stringify!($name), (&$crate::message::Value(&$value)).argument())
    }};
}

#[derive(Clone, Default)]
pub struct Message {
    english: String,
    /// `None` for what somebody else wrote.
    source: Option<Box<Source>>,
}

#[derive(Clone)]
pub struct Source {
    pub pattern: &'static str,
    pub plural: Option<(&'static str, u64)>,
    /// Tells two uses of one English word apart.
    pub meaning: Option<&'static str>,
    pub arguments: Vec<(&'static str, Argument)>,
}

#[derive(Clone)]
pub enum Argument {
    Text(String),
    Message(Message),
    /// An amount, whose digits a reader gets in groups. Any other integer, such as a port, is text.
    Number(i128),
    /// Milliseconds since the Unix epoch, and how a program gets them.
    Moment(i64, String),
}

impl Message {
    /// For a pattern that `translatable!` has marked.
    pub fn new(pattern: &'static str) -> Self {
        Self::with(pattern, Vec::new())
    }

    pub fn with(pattern: &'static str, arguments: Vec<(&'static str, Argument)>) -> Self {
        Source { pattern, plural: None, meaning: None, arguments }.into()
    }

    pub fn counting(
        count: &impl Integer,
        one: &'static str,
        other: &'static str,
        mut arguments: Vec<(&'static str, Argument)>,
    ) -> Self {
        arguments.push(("n", number(count)));
        let plural = Some((other, u64::try_from(count.widened()).unwrap_or_default()));
        Source { pattern: one, plural, meaning: None, arguments }.into()
    }

    /// `t!("Link").meaning("verb")`, where another language needs another word than for the noun.
    pub fn meaning(mut self, meaning: &'static str) -> Self {
        if let Some(source) = &mut self.source {
            source.meaning = Some(meaning);
        }
        self
    }

    /// The messages one after another, each translated by itself.
    pub fn join(parts: impl IntoIterator<Item = impl Into<Self>>, separator: &str) -> Self {
        let mut parts: Vec<Self> = parts.into_iter().map(Into::into).collect();
        if parts.len() <= 1 {
            return parts.pop().unwrap_or_default();
        }
        // By halves, so that a long list does not nest deeply.
        let second = Self::join(parts.split_off(parts.len() / 2), separator);
        let arguments = vec![
            ("first", Argument::Message(Self::join(parts, separator))),
            ("separator", Argument::Text(separator.into())),
            ("second", Argument::Message(second)),
        ];
        Self::with("{first}{separator}{second}", arguments)
    }

    pub fn source(&self) -> Option<&Source> {
        self.source.as_deref()
    }

    /// The message that was put into this one under `name`.
    pub fn part(&self, name: &str) -> Option<&Self> {
        self.source()?.arguments.iter().find_map(|argument| match argument {
            (found, Argument::Message(part)) if *found == name => Some(part),
            _ => None,
        })
    }

    pub fn as_str(&self) -> &str {
        &self.english
    }
}

impl Source {
    pub fn english_pattern(&self) -> &'static str {
        self.plural.filter(|(_, count)| *count != 1).map_or(self.pattern, |(other, _)| other)
    }

    /// Puts the arguments into `pattern`, which is this message's in some language. `{name:?}` quotes one.
    pub fn fill(&self, pattern: &str, write: impl Fn(&Argument) -> String) -> String {
        let (mut text, mut rest) = (String::new(), pattern);
        while let Some(start) = rest.find(['{', '}']) {
            let (before, brace) = rest.split_at(start);
            text.push_str(before);
            let placeholder = brace.strip_prefix('{').and_then(|inside| inside.split_once('}'));
            let known = placeholder.and_then(|(inside, after)| {
                let (_, argument) = self.arguments.iter().find(|(name, _)| *name == inside.trim_end_matches(":?"))?;
                let value = write(argument);
                Some((if inside.ends_with(":?") { format!("{value:?}") } else { value }, after))
            });
            let (value, after) = known.unwrap_or_else(|| {
                let (first, after) = brace.split_at(1);
                (first.into(), after.strip_prefix(first).unwrap_or(after))
            });
            text.push_str(&value);
            rest = after;
        }
        text + rest
    }
}

impl From<Source> for Message {
    fn from(source: Source) -> Self {
        let english = source.fill(source.english_pattern(), |argument| match argument {
            Argument::Text(text) | Argument::Moment(_, text) => text.clone(),
            Argument::Message(message) => message.english.clone(),
            Argument::Number(number) => number.to_string(),
        });
        Self { english, source: Some(Box::new(source)) }
    }
}

/// What somebody else wrote, or only programs read. It is the same in every language.
impl From<String> for Message {
    fn from(english: String) -> Self {
        Self { english, source: None }
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&String> for Message {
    fn from(text: &String) -> Self {
        text.clone().into()
    }
}

impl From<&Message> for Message {
    fn from(message: &Self) -> Self {
        message.clone()
    }
}

impl From<Message> for String {
    fn from(message: Message) -> Self {
        message.english
    }
}

impl Deref for Message {
    type Target = str;
    fn deref(&self) -> &str {
        &self.english
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.english.fmt(f)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.english.fmt(f)
    }
}

impl std::error::Error for Message {}

impl serde::Serialize for Message {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.english)
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.english == other.english
    }
}

impl Eq for Message {}

impl PartialEq<&str> for Message {
    fn eq(&self, other: &&str) -> bool {
        self.english == *other
    }
}

pub trait Integer {
    fn widened(&self) -> i128;
}

macro_rules! integers {
    ($($kind:ty),+) => {$(
        impl Integer for $kind {
            fn widened(&self) -> i128 {
                *self as i128
            }
        }
    )+};
}
integers!(i32, i64, u16, u32, u64, usize);

impl<T: Integer> Integer for &T {
    fn widened(&self) -> i128 {
        T::widened(self)
    }
}

pub fn number(amount: &impl Integer) -> Argument {
    Argument::Number(amount.widened())
}

/// A value that is written differently from one language to the next.
pub trait Translatable {
    fn to_argument(&self) -> Argument;
}

impl Translatable for Message {
    fn to_argument(&self) -> Argument {
        Argument::Message(self.clone())
    }
}

impl Translatable for Argument {
    fn to_argument(&self) -> Argument {
        self.clone()
    }
}

impl<T: Translatable + ?Sized> Translatable for &T {
    fn to_argument(&self) -> Argument {
        T::to_argument(self)
    }
}

/// Lets `t!` take a value as [`Translatable`] if it is, and else by its `Display`: of two methods of one name, the
/// compiler prefers the one that needs no further `&`.
pub struct Value<'a, T: ?Sized>(pub &'a T);

pub trait AsTranslatable {
    fn argument(&self) -> Argument;
}

impl<T: Translatable + ?Sized> AsTranslatable for Value<'_, T> {
    fn argument(&self) -> Argument {
        self.0.to_argument()
    }
}

pub trait AsText {
    fn argument(&self) -> Argument;
}

impl<T: fmt::Display + ?Sized> AsText for &Value<'_, T> {
    fn argument(&self) -> Argument {
        Argument::Text(self.0.to_string())
    }
}
