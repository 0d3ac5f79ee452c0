//! A template's words in the reader's language.
//!
//! `page.t("Ask <strong>{name}</strong>").with("name", user.name)`: the pattern is ours and may hold markup, and
//! whatever is put into it is escaped.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use askama::filters::{Html, HtmlSafe, escape};

use super::page::{Page, sentence};
use crate::message::{Argument, Integer, Message, Source};
use crate::policy::time::Time;

#[derive(Clone)]
pub struct Phrase<'a> {
    page: &'a Page,
    /// Its arguments are HTML already.
    source: Source,
}

impl Page {
    pub fn t(&self, pattern: &'static str) -> Phrase<'_> {
        Phrase { page: self, source: Source { pattern, plural: None, meaning: None, arguments: Vec::new() } }
    }

    /// `page.plural(count, "{n} key", "{n} keys")`
    pub fn plural(&self, count: impl Integer, one: &'static str, other: &'static str) -> Phrase<'_> {
        let mut phrase = self.t(one).with("n", self.number(&count));
        phrase.source.plural = Some((other, u64::try_from(count.widened()).unwrap_or_default()));
        phrase
    }

    /// A [`Message`], or any other value, where a template needs a phrase.
    pub fn say(&self, value: impl InPhrase) -> Phrase<'_> {
        self.t("{value}").with("value", value)
    }

    /// One of the service's messages, to stand alone.
    pub fn sentence(&self, message: impl InPhrase) -> Phrase<'_> {
        let mut phrase = self.t("{value}");
        phrase.source.arguments.push(("value", Argument::Text(sentence(&message.html(self)))));
        phrase
    }
}

impl Phrase<'_> {
    pub fn with(mut self, name: &'static str, value: impl InPhrase) -> Self {
        self.source.arguments.push((name, Argument::Text(value.html(self.page))));
        self
    }

    /// As [`Message::meaning`].
    pub fn meaning(mut self, meaning: &'static str) -> Self {
        self.source.meaning = Some(meaning);
        self
    }

    /// The macros ask this of a hint.
    pub fn is_empty(&self) -> bool {
        self.to_string().is_empty()
    }
}

impl fmt::Display for Phrase<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.page.locale.translate(&self.source))
    }
}

impl HtmlSafe for Phrase<'_> {}

/// What can be put into a phrase. Anything else goes in by `to_string()`.
pub trait InPhrase {
    fn html(&self, page: &Page) -> String;
}

fn escaped(text: &str) -> String {
    let Ok(escaped) = escape(text, Html);
    escaped.to_string()
}

macro_rules! in_phrase {
    ($($kind:ty),+ => |$value:ident, $page:pat_param| $html:expr) => {$(
        impl InPhrase for $kind {
            fn html(&self, $page: &Page) -> String {
                let $value = self;
                $html
            }
        }
    )+};
}
in_phrase!(str, String, Cow<'_, str>, Arc<str> => |text, _| escaped(text));
in_phrase!(i32, i64, u32, u64, usize => |number, page| page.number(number));
in_phrase!(Message => |message, page| escaped(&page.locale.say(message)));
in_phrase!(Phrase<'_> => |phrase, _| phrase.to_string());
in_phrase!(Time => |time, page| {
    format!(r#"<time datetime="{time}" title="{}">{}</time>"#, page.moment(time.millis()), page.when(time.millis()))
});

impl<T: InPhrase + ?Sized> InPhrase for &T {
    fn html(&self, page: &Page) -> String {
        T::html(self, page)
    }
}
