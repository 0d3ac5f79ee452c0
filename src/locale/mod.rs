//! Saying messages, numbers and times in a reader's language and time zone.

mod language;
#[cfg(test)]
mod tests;

use jiff::tz::TimeZone;

pub use self::language::{LANGUAGES, Language};
use crate::message::{Argument, Integer, Message, Source};

const MONTHS: [&str; 12] = [
    translatable!("Jan"),
    translatable!("Feb"),
    translatable!("Mar"),
    translatable!("Apr"),
    translatable!("May"),
    translatable!("Jun"),
    translatable!("Jul"),
    translatable!("Aug"),
    translatable!("Sep"),
    translatable!("Oct"),
    translatable!("Nov"),
    translatable!("Dec"),
];

/// Times are milliseconds since the Unix epoch.
#[derive(Clone)]
pub struct Locale {
    pub language: &'static Language,
    pub zone: TimeZone,
}

impl Default for Locale {
    fn default() -> Self {
        Self { language: Language::english(), zone: TimeZone::UTC }
    }
}

/// By its name in the IANA database, in any case.
pub fn parse_zone(name: &str) -> Result<TimeZone, Message> {
    let zone = TimeZone::get(&name.trim().replace(' ', "_")).ok().filter(|zone| zone.iana_name().is_some());
    zone.ok_or_else(|| t!("that is not a time zone such as Europe/Berlin"))
}

impl Language {
    /// By its tag or by its own name.
    pub fn parse(text: &str) -> Result<&'static Self, Message> {
        let named = || LANGUAGES.iter().find(|language| language.name().to_lowercase() == text.trim().to_lowercase());
        let tags = || LANGUAGES.iter().map(|language| language.tag).collect::<Vec<_>>().join(", ");
        Self::find(text).or_else(named).ok_or_else(|| t!("the languages are {tags}", tags = tags()))
    }

    /// What its speakers call it.
    pub fn name(&'static self) -> String {
        Locale { language: self, ..Locale::default() }.say(&t!("English").meaning("this language's own name"))
    }
}

impl Locale {
    pub fn say(&self, message: &Message) -> String {
        message.source().map_or_else(|| message.to_string(), |source| self.translate(source))
    }

    pub fn translate(&self, source: &Source) -> String {
        source.fill(self.language.pattern_of(source), |argument| match argument {
            Argument::Text(text) => text.clone(),
            Argument::Message(message) => self.say(message),
            Argument::Number(number) => self.grouped(*number),
            Argument::Moment(millis, _) => self.moment(*millis),
        })
    }

    /// `12,345`
    pub fn number(&self, number: impl Integer) -> String {
        self.grouped(number.widened())
    }

    /// `5 Jan 2030`
    pub fn date(&self, millis: i64) -> String {
        let time = self.zoned(millis);
        self.say(&t!("{day} {month} {year}", day = time.day(), month = month_of(&time), year = time.year()))
    }

    /// `5 Jan`
    pub fn day(&self, millis: i64) -> String {
        let time = self.zoned(millis);
        self.say(&t!("{day} {month}", day = time.day(), month = month_of(&time)))
    }

    /// `5 Jan 2030, 14:00 CET`
    pub fn moment(&self, millis: i64) -> String {
        format!("{}, {}", self.date(millis), self.zoned(millis).strftime("%H:%M %Z"))
    }

    /// `2030-01-05 14:00:09`, for a column whose heading names the zone.
    pub fn clock(&self, millis: i64) -> String {
        let time = self.zoned(millis);
        let (year, month, day) = (time.year(), time.strftime("%m"), time.strftime("%d"));
        format!("{} {}", self.say(&t!("{year}-{month}-{day}", year, month, day)), time.strftime("%T"))
    }

    /// `Europe/Berlin`
    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    fn zoned(&self, millis: i64) -> jiff::ZonedDateTime {
        jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX).to_zoned_datetime(self.zone.clone())
    }

    fn grouped(&self, number: i128) -> String {
        let separator = self.say(&t!(",").meaning("between groups of three digits"));
        let digits = number.unsigned_abs().to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        format!("{}{}", if number < 0 { "-" } else { "" }, groups.join(&separator))
    }
}

fn month_of(time: &jiff::ZonedDateTime) -> Message {
    let index = usize::from(time.month().unsigned_abs()).saturating_sub(1);
    Message::new(MONTHS.get(index).copied().unwrap_or_default())
}
