//! Points in time, and the ways people write them.

mod expiry;
mod window;

use std::fmt;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Serialize, Serializer};

pub use self::expiry::{Expiry, parse_expiry, parse_expiry_in};
pub use self::window::Window;
use super::typed::in_any_language;
use crate::locale::Locale;
use crate::message::{Argument, Translatable};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(60 * 60);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Milliseconds since the Unix epoch. Prints as RFC 3339, to the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Time(i64);

impl Time {
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    pub const fn seconds(self) -> i64 {
        self.0.div_euclid(1000)
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    /// The start of the hour, day or other period since the epoch that holds this time.
    pub fn floor(self, period: Duration) -> Self {
        Self(self.0 - self.0.rem_euclid(millis(period).max(1)))
    }

    /// For a sentence that has `5 Jan 2030, 14:00 UTC` even where nobody translates it.
    pub fn in_words(self) -> Argument {
        Argument::Moment(self.0, Locale::default().moment(self.0))
    }

    pub fn to_timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_second(self.seconds()).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Add<Duration> for Time {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;
    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_timestamp().fmt(f)
    }
}

impl Translatable for Time {
    fn to_argument(&self) -> Argument {
        Argument::Moment(self.0, self.to_string())
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<String> for Time {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        parse_moment(&text).ok_or_else(|| format!("{text:?} is neither a date nor RFC 3339"))
    }
}

fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

/// Reads `90d`, `12h`, `15m`, `2s`, `1w`, `1y`, `30 days` or `30 Tage`. A month is 30 days, and a year 365.
pub fn parse_span(text: &str) -> Option<Duration> {
    in_any_language(text, english_span)
}

fn english_span(text: &str) -> Option<Duration> {
    // A capital M is as likely to mean months.
    let text = Some(text.trim()).filter(|text| !text.ends_with('M'))?.to_ascii_lowercase();
    let unit_start = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (count, unit) = text.split_at(unit_start);
    let count: u32 = count.parse().ok()?;
    let unit = match unit.trim() {
        "" if count == 0 => Duration::ZERO,
        "s" | "sec" | "secs" | "second" | "seconds" => Duration::from_secs(1),
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => DAY,
        "w" | "week" | "weeks" => 7 * DAY,
        "mo" | "month" | "months" => 30 * DAY,
        "y" | "year" | "years" => 365 * DAY,
        _ => return None,
    };
    unit.checked_mul(count)
}

/// Writes a span in the largest unit that divides it.
pub fn format_span(span: Duration) -> String {
    let seconds = span.as_secs();
    [(DAY, 'd'), (HOUR, 'h'), (MINUTE, 'm')]
        .into_iter()
        .map(|(unit, letter)| (unit.as_secs(), letter))
        .find(|(unit, _)| seconds > 0 && seconds.is_multiple_of(*unit))
        .map_or_else(|| format!("{seconds}s"), |(unit, letter)| format!("{}{letter}", seconds / unit))
}

/// Reads RFC 3339, or a date, which means the start of that day in UTC.
pub fn parse_moment(text: &str) -> Option<Time> {
    let text = text.trim();
    let exact = text.parse::<jiff::Timestamp>().ok().map(|timestamp| Time(timestamp.as_millisecond()));
    exact.or_else(|| match days_meant_by(text)[..] {
        [only] => start_of(only, &TimeZone::UTC),
        _ => None,
    })
}

fn start_of(day: Date, zone: &TimeZone) -> Option<Time> {
    Some(Time(day.to_zoned_datetime(zone.clone()).ok()?.timestamp().as_millisecond()))
}

/// The first moment after it.
fn end_of(day: Date, zone: &TimeZone) -> Option<Time> {
    start_of(day.tomorrow().ok()?, zone)
}

/// Each day that a date can mean. Dots have the day first unless that cannot be; slashes and dashes have either order.
fn days_meant_by(text: &str) -> Vec<Date> {
    const YEAR_FIRST: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d"];
    const NAMED_MONTH: [&str; 7] =
        ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d. %b %Y", "%d. %B %Y", "%b %d %Y", "%B %d %Y"];
    const EITHER_ORDER: [&str; 4] = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"];
    let text = text.replace(',', " ");
    // A year of two digits could stand at either end.
    let read = |format: &str| Date::strptime(format, &text).ok().filter(|date| date.year() >= 1000);
    let dotted = ["%d.%m.%Y", "%d. %m. %Y", "%m.%d.%Y"].into_iter().find_map(read);
    let mut days: Vec<_> =
        YEAR_FIRST.into_iter().chain(NAMED_MONTH).chain(EITHER_ORDER).filter_map(read).chain(dotted).collect();
    days.sort();
    days.dedup();
    days
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_take_german_words() {
        for (text, days) in [("30 Tage", 30), ("1 Jahr", 365), ("2\u{A0}wochen", 14), ("1 Monat", 30), ("48 Std.", 2)] {
            assert_eq!(parse_span(text), Some(days * DAY), "{text}");
        }
        assert_eq!(["6M", "1,5 Tage", "Tage", "3 Tagen später"].map(parse_span), [None; 4]);
    }

    #[test]
    fn spans_survive_being_written() {
        for text in ["0s", "59s", "15m", "36h", "365d"] {
            assert_eq!(format_span(parse_span(text).unwrap()), text);
        }
        assert_eq!(parse_span("2 Months"), Some(60 * DAY));
    }
}
