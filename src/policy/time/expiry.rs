//! When something ends, as people write it.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::window::local_time;
use super::{DAY, Time, days_meant_by, end_of, parse_moment, parse_span};
use crate::message::Message;
use crate::policy::text::excerpt;
use crate::policy::typed::in_any_language;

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
pub fn parse_expiry(text: &str, now: Time) -> Result<Expiry, Message> {
    parse_expiry_in(text, now, None)
}

/// With the reader's `zone`, a date is in that zone, and so is a time that has no offset.
pub fn parse_expiry_in(text: &str, now: Time, zone: Option<&TimeZone>) -> Result<Expiry, Message> {
    let (text, calendar) = (text.trim(), zone.cloned().unwrap_or(TimeZone::UTC));
    let read_day = |text: &str| {
        let text = text.strip_prefix("in ").unwrap_or(text);
        let day = match days_meant_by(text)[..] {
            [day] => end_of(day, &calendar).map(|end| end - Duration::from_millis(1)),
            _ => months_after(now, text, &calendar),
        };
        day.map(|at| Expiry { at, names_a_day: true })
    };
    let read_exact = |text: &str| {
        let span = parse_span(text.strip_prefix("in ").unwrap_or(text)).map(|span| now + span);
        let at = span.or_else(|| parse_moment(text)).or_else(|| local_time(text, false, now, zone?));
        at.map(|at| Expiry { at, names_a_day: false })
    };
    in_any_language(text, read_day)
        .or_else(|| in_any_language(text, read_exact))
        .ok_or_else(|| t!("{text:?} is not an expiry: {why}", text = excerpt(text, 60), why = why_not(text)))
}

/// By the calendar: a month after 31 January is the last day of February.
fn months_after(now: Time, text: &str, zone: &TimeZone) -> Option<Time> {
    let text = text.to_ascii_lowercase();
    let count: u16 = ["months", "month", "mo"].iter().find_map(|unit| text.strip_suffix(unit))?.trim().parse().ok()?;
    let start = now.to_timestamp().to_zoned_datetime(zone.clone());
    let end = start.checked_add(jiff::Span::new().try_months(count).ok()?).ok()?;
    Some(Time::from_seconds(end.timestamp().as_second()))
}

fn why_not(text: &str) -> Message {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let parts: Vec<_> = text.split(['.', '/', '-']).collect();
    match days_meant_by(text)[..] {
        [one, other] => t!("it can mean {one} or {other}, so write one of those", one, other),
        _ if is_number(text) => t!("it has no unit, such as days or hours"),
        _ if text.strip_suffix('M').is_some_and(|count| is_number(count.trim())) => {
            t!("M can mean minutes or months, so write the word")
        }
        _ if parts.len() == 3 && parts.iter().all(|part| is_number(part)) => {
            let has_year = parts.iter().any(|part| part.len() == 4);
            if has_year { t!("there is no such day") } else { t!("write the year with four digits") }
        }
        _ if parse_moment(&format!("{text}Z")).is_some() => t!("a time of day needs its zone, such as Z or +01:00"),
        _ => t!("write a span (90d, 12h, 1 month), a date (2030-01-31) or RFC 3339 with an offset"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, Message> {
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
    fn a_readers_expiry_is_in_their_zone_and_language() {
        let (now, zone) = (parse_moment("2026-12-31T10:00:00Z").unwrap(), TimeZone::get("Europe/Berlin").unwrap());
        for (text, expected) in [
            ("31.01.2027", "2027-01-31T22:59:59Z"),
            ("1. Mai 2027", "2027-05-01T21:59:59Z"),
            ("28. März 2027", "2027-03-28T21:59:59Z"),
            ("31.01.2027 14:00:09", "2027-01-31T13:00:09Z"),
            ("2027-01-31T14:00:00Z", "2027-01-31T14:00:00Z"),
            ("in 30 Tagen", "2027-01-30T10:00:00Z"),
            ("2 Monate", "2027-02-28T10:00:00Z"),
            ("1 Jahr", "2027-12-31T10:00:00Z"),
        ] {
            assert_eq!(
                parse_expiry_in(text, now, Some(&zone)).map(|it| it.at.to_string()),
                Ok(expected.into()),
                "{text}"
            );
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
