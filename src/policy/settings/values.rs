//! Reading a setting's value as people type it.

use std::ops::RangeInclusive;
use std::time::Duration;

use url::Url;

use super::Color;
use crate::message::Message;
use crate::policy::limits::PriceUnit;
use crate::policy::redirect;
use crate::policy::text::{is_deceptive, secret_in};
use crate::policy::time::{format_span, parse_span};

type Normalise<T = String> = fn(&str) -> Result<T, Message>;

pub fn optional<T: ToString>(field: &mut Option<T>, text: &str, normalise: Normalise<T>) -> Result<String, Message> {
    *field = Some(text).filter(|text| !text.is_empty()).map(normalise).transpose()?;
    Ok(field.as_ref().map(T::to_string).unwrap_or_default())
}

pub fn list(field: &mut Vec<String>, text: &str, normalise: Normalise) -> Result<String, Message> {
    let items = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty());
    *field = items.map(normalise).collect::<Result<_, _>>()?;
    Ok(field.join(", "))
}

pub fn span(field: &mut Duration, text: &str, range: RangeInclusive<Duration>) -> Result<String, Message> {
    *field = parse_span(text).filter(|span| range.contains(span)).ok_or_else(|| {
        t!(
            "{text:?} is not a span from {start} to {end}",
            text,
            start = format_span(*range.start()),
            end = format_span(*range.end())
        )
    })?;
    Ok(format_span(*field))
}

pub fn number(field: &mut u32, text: &str, range: RangeInclusive<u32>) -> Result<String, Message> {
    let parsed = text.parse().ok().filter(|number| range.contains(number));
    *field = parsed.ok_or_else(|| {
        t!("{text:?} is not a whole number from {start} to {end}", text, start = range.start(), end = range.end())
    })?;
    Ok(field.to_string())
}

pub fn on_or_off(text: &str) -> Result<bool, Message> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" => Ok(true),
        "off" | "false" | "no" => Ok(false),
        _ => Err(t!("{text:?} is neither on nor off", text)),
    }
}

pub fn switch(field: &mut bool, text: &str) -> Result<String, Message> {
    *field = on_or_off(text)?;
    Ok(if *field { "on" } else { "off" }.into())
}

pub fn origin(text: &str) -> Result<String, Message> {
    Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.path() == "/")
        .map(|url| url.origin().ascii_serialization())
        .ok_or_else(|| t!("{text:?} is not an origin such as http://host:port", text))
}

pub fn host(text: &str) -> Result<String, Message> {
    let as_uri = match text {
        _ if text.contains("://") => text.to_owned(),
        _ if text.ends_with(':') => format!("{text}//app"),
        _ => format!("https://{text}"),
    };
    redirect::host(&as_uri).filter(|host| !host.contains('*')).ok_or_else(|| t!("{text:?} is not a host name", text))
}

pub fn name(text: &str) -> Result<String, Message> {
    words(text, 60)
}

/// `EUR`, or `credit/credits`.
pub fn unit(text: &str) -> Result<PriceUnit, Message> {
    let forms = text.splitn(2, '/').map(|form| words(form, 20));
    Ok(PriceUnit::new(&forms.collect::<Result<Vec<_>, _>>()?.join("/")))
}

fn words(text: &str, max: usize) -> Result<String, Message> {
    let text = text.trim_start_matches('\u{FEFF}').split_whitespace().collect::<Vec<_>>().join(" ");
    let is_fit =
        (1..=max).contains(&text.chars().count()) && !text.contains(is_deceptive) && secret_in(&text).is_none();
    is_fit.then_some(text).ok_or_else(|| t!("use 1 to {max} visible characters", max))
}

pub fn color(text: &str) -> Result<Color, Message> {
    Color::parse(text).ok_or_else(|| t!("{text:?} is not a colour such as #0a66c2", text))
}

/// What a page may link to, and so nothing that runs script.
pub fn link(text: &str) -> Result<String, Message> {
    let authority = text.split('/').next().unwrap_or_default();
    let has_port = authority.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let whole = match text {
        _ if authority.contains(':') && !has_port => text.to_owned(),
        _ if text.contains('@') && !text.contains('/') => format!("mailto:{text}"),
        _ if authority.contains('.') => format!("https://{text}"),
        _ => String::new(),
    };
    let is_fit = |url: &Url| match url.scheme() {
        "http" | "https" => url.username().is_empty() && url.password().is_none(),
        scheme => scheme == "mailto" && url.path().contains('@'),
    };
    let url = Url::parse(&whole).ok().filter(|url| is_fit(url) && url.as_str().len() <= 500);
    url.map(String::from).ok_or_else(|| t!("use a web address or an e-mail address, of at most 500 characters"))
}
