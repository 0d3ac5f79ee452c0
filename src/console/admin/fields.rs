//! Reading the fields that several forms have.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::console::form::Form;
use crate::error::{Error, Result, at};
use crate::message::Message;
use crate::policy::limits::{MAX_AMOUNT, PriceUnit, parse_amount, parse_rate};
use crate::policy::scope::Level;
use crate::policy::text::excerpt;
use crate::policy::time::parse_span;
use crate::service::model::Config;

/// Pairs of value and label, for a `select`.
pub type Options = Vec<(String, Message)>;

/// For `map_err`: puts a complaint beside the field that it is about.
pub fn beside(field: &'static str) -> impl Fn(Error) -> Error {
    move |error| error.about(field)
}

/// One of a type's words, or `None` if the field is empty.
pub fn word<T: FromStr<Err: Into<Message>>>(form: &Form, name: &'static str) -> Result<Option<T>> {
    form.optional(name).map(str::parse).transpose().map_err(at(name))
}

/// A level, or `None` for no access.
pub fn access(form: &Form, name: &'static str) -> Result<Option<Level>> {
    if form.is(name, "none") { Ok(None) } else { form.text(name).parse().map(Some).map_err(at(name)) }
}

/// Calls a minute, or `None` if the field is empty or says `none`.
pub fn rate(form: &Form) -> Result<Option<u32>> {
    number(form, "rate", 1..=u32::MAX, parse_rate)
}

pub fn price(form: &Form, unit: Option<&PriceUnit>) -> Result<Option<i64>> {
    number(form, "price", 0..=MAX_AMOUNT, |text| parse_amount(text, unit))
}

/// At least one.
pub fn count(form: &Form, name: &'static str) -> Result<Option<u32>> {
    number(form, name, 1..=u32::MAX, |text| parse_amount(text, None))
}

fn number<T: PartialOrd + Display + TryFrom<Typed>, Typed>(
    form: &Form,
    name: &'static str,
    range: RangeInclusive<T>,
    parse: impl Fn(&str) -> Result<Typed, Message>,
) -> Result<Option<T>> {
    let Some(text) = form.optional(name).filter(|_| !form.is(name, "none")) else {
        return Ok(None);
    };
    let (least, most) = (range.start(), range.end());
    let wrong = || {
        Error::invalid(
            name,
            t!("{value:?} is not a whole number from {least} to {most}", value = excerpt(text, 40), least, most),
        )
    };
    let number = parse(text).ok().and_then(|number| T::try_from(number).ok());
    number.filter(|number| range.contains(number)).map(Some).ok_or_else(wrong)
}

pub fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

/// A choice between `on` and `off`, or `None` if it is as the page showed it.
pub fn switch(form: &Form, name: &str) -> Option<bool> {
    form.is_edited(name).then(|| form.is(name, "on"))
}

pub fn overlap(form: &Form) -> Result<Duration> {
    parse_span(form.text("overlap"))
        .ok_or_else(|| Error::invalid("overlap", t!("choose how long the old secret works")))
}

/// The lines of a text area that have something on them.
pub fn lines<'a>(form: &'a Form, name: &str) -> impl Iterator<Item = &'a str> {
    form.text(name).lines().map(str::trim).filter(|line| !line.is_empty())
}

/// The resources by name, after an option with no value.
pub fn resource_options(config: &Config, blank: impl Into<Message>) -> Options {
    let names = config.resources.all().map(|resource| (resource.name.clone(), Message::from(&resource.name)));
    [(String::new(), blank.into())].into_iter().chain(names).collect()
}
