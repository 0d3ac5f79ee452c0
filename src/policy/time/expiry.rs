//! When something ends, as people write it.

use std::time::Duration;

use super::{DAY, Time, days_meant_by, parse_moment, parse_span};
use crate::policy::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiry {
    pub at: Time,
    /// A date or a number of months names a day, which a limit may cut short without missing it.
    names_a_day: bool,
}

impl Expiry {
    /// `None` if it lies beyond `limit`.
    pub fn within(self, limit: Time) -> Option<Time> {
        (self.at <= limit || (self.names_a_day && self.at <= limit + DAY)).then_some(self.at.min(limit))
    }
}

/// Reads a span or a number of months from `now`, RFC 3339, or a date, which lasts through that day in UTC.
pub fn parse_expiry(text: &str, now: Time) -> Result<Expiry, String> {
    let text = text.trim();
    let exactly = |at| Expiry { at, names_a_day: false };
    let on_the_day = |at| Expiry { at, names_a_day: true };
    let read = match days_meant_by(text)[..] {
        [day] => Some(on_the_day(day + DAY - Duration::from_millis(1))),
        _ => months_after(now, text).map(on_the_day),
    };
    read.or_else(|| parse_span(text).map(|span| now + span).or_else(|| parse_moment(text)).map(exactly))
        .ok_or_else(|| format!("{:?} is not an expiry: {}", excerpt(text, 60), why_not(text)))
}

/// By the calendar: a month after 31 January is the last day of February.
fn months_after(now: Time, text: &str) -> Option<Time> {
    let text = text.to_ascii_lowercase();
    let count: u16 = ["months", "month", "mo"].iter().find_map(|unit| text.strip_suffix(unit))?.trim().parse().ok()?;
    let start = now.to_timestamp().to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let end = start.checked_add(jiff::Span::new().try_months(count).ok()?).ok()?;
    Some(Time::from_seconds(end.timestamp().as_second()))
}

fn why_not(text: &str) -> String {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let parts: Vec<_> = text.split(['.', '/', '-']).collect();
    let date = |day: Time| day.to_timestamp().strftime("%F").to_string();
    match days_meant_by(text)[..] {
        [one, other] => format!("it can mean {} or {}, so write one of those", date(one), date(other)),
        _ if is_number(text) => "it has no unit, such as days or hours".into(),
        _ if text.strip_suffix('M').is_some_and(|count| is_number(count.trim())) => {
            "M can mean minutes or months, so write the word".into()
        }
        _ if parts.len() == 3 && parts.iter().all(|part| is_number(part)) => {
            let has_year = parts.iter().any(|part| part.len() == 4);
            if has_year { "there is no such day" } else { "write the year with four digits" }.into()
        }
        _ if parse_moment(&format!("{text}Z")).is_some() => "a time of day needs its zone, such as Z or +01:00".into(),
        _ => "write a span (90d, 12h, 1 month), a date (2030-01-31) or RFC 3339 with an offset".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        parse_expiry(text, parse_moment("2026-12-31T10:00:00Z").unwrap()).map(|expiry| expiry.at.to_string())
    }

    #[test]
    fn expiries_are_read_as_people_write_them() {
        for (text, expected) in [
            ("30 days", "2027-01-30T10:00:00Z"),
            (" 12H ", "2026-12-31T22:00:00Z"),
            ("2s", "2026-12-31T10:00:02Z"),
            ("1 month", "2027-01-31T10:00:00Z"),
            ("2 Months", "2027-02-28T10:00:00Z"),
            ("2027-01-31T01:00:00+01:00", "2027-01-31T00:00:00Z"),
            ("1.2.2027", "2027-02-01T23:59:59Z"),
            ("02/02/2027", "2027-02-02T23:59:59Z"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected), "{text}");
        }
        let dates = ["2027-01-31", "2027/1/31", "31.01.2027", "31. 1. 2027", "31/01/2027", "1/31/2027", "31-01-2027"];
        for text in dates.into_iter().chain(["31 Jan 2027", "january 31, 2027", "31-Jan-2027"]) {
            assert_eq!(read(text).as_deref(), Ok("2027-01-31T23:59:59Z"), "{text}");
        }
    }

    #[test]
    fn unclear_expiries_are_refused_with_the_cause() {
        for (text, cause) in [
            ("01/02/2027", "2027-01-02 or 2027-02-01"),
            ("31.01.27", "four digits"),
            ("27-01-31", "four digits"),
            ("2030-02-30", "no such day"),
            ("90", "no unit"),
            ("6M", "minutes or months"),
            ("2030-01-01T10:00:00", "needs its zone"),
        ] {
            assert!(read(text).is_err_and(|message| message.contains(cause)), "{text}: {:?}", read(text));
        }
        for text in ["", "never", "-1d", "1.5h", "d", "99999999999d", "month"] {
            assert!(read(text).is_err_and(|message| message.contains("write a span")), "{text}");
        }
    }

    #[test]
    fn only_a_named_day_is_cut_to_the_limit() {
        let now = parse_moment("2027-06-01T10:00:00Z").unwrap();
        let limit = now + 365 * DAY;
        let within = |text| parse_expiry(text, now).unwrap().within(limit);
        assert_eq!(["2028-05-31", "12 months"].map(within), [Some(limit); 2]);
        assert_eq!(["2028-06-01", "366d", "2028-05-31T11:00:00Z"].map(within), [None; 3]);
    }
}
