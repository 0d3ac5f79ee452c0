//! The days and times that people type into a list's filter.

use jiff::civil::{self, Date, DateTime};
use jiff::tz::TimeZone;

use super::{Time, days_meant_by, end_of, parse_moment, parse_span, start_of};
use crate::message::Message;
use crate::policy::typed::in_any_language;

/// From when and until when a list goes.
pub struct Window {
    pub since: Option<Time>,
    pub until: Option<Time>,
}

impl Window {
    /// For a command or an API, whose days and times are in UTC.
    pub fn parse(since: Option<&str>, until: Option<&str>, now: Time) -> Result<Self, (&'static str, Message)> {
        Self::parse_in(since, until, now, &TimeZone::UTC)
    }

    /// Each end is a span before now, a day, or a time in `zone` unless it has an offset. A day in `until` is included.
    /// On failure, the end and what is wrong with it.
    pub fn parse_in(
        since: Option<&str>,
        until: Option<&str>,
        now: Time,
        zone: &TimeZone,
    ) -> Result<Self, (&'static str, Message)> {
        let read = |field: &'static str, name: Message, text: &str| {
            in_any_language(text, |text| typed_time(text, field == "until", now, zone)).ok_or_else(|| {
                let fault = t!(
                    "{name} takes a date (2030-01-31), a time (2030-01-31 14:00), yesterday, or a span before now (24h)",
                    name
                );
                (field, fault)
            })
        };
        let since = since.map(|text| read("since", t!("since").meaning("a filter's field"), text)).transpose()?;
        match until.map(|text| read("until", t!("until").meaning("a filter's field"), text)).transpose()? {
            Some(until) if since.is_some_and(|since| until <= since) => {
                Err(("until", t!("the end must come after the start")))
            }
            until => Ok(Self { since, until }),
        }
    }
}

/// A day alone is its start, or else its end.
fn typed_time(text: &str, is_end: bool, now: Time, zone: &TimeZone) -> Option<Time> {
    let (plain, zone) = plain_in(text, zone);
    if let Some(day) = day_of(&plain, now, &zone) {
        return if is_end { end_of(day, &zone) } else { start_of(day, &zone) };
    }
    let span = parse_span(text.trim().trim_start_matches("ago ").trim_end_matches(" ago"));
    span.map(|span| now - span).or_else(|| local_time(text, is_end, now, &zone)).or_else(|| parse_moment(text))
}

/// A time of day without an offset, which is today's unless it has a day. When the clocks go back a time comes twice:
/// an abbreviation such as CET says which is meant, and else an end is the later one.
pub(super) fn local_time(text: &str, is_end: bool, now: Time, zone: &TimeZone) -> Option<Time> {
    let (plain, zone) = plain_in(text, zone);
    let both = |text: &str| {
        let time = zone.to_ambiguous_timestamp(wall_clock(text, now, &zone)?);
        Some([time.compatible().ok()?, time.later().ok()?])
    };
    let with_abbreviation = || {
        let (text, name) = plain.rsplit_once(' ')?;
        both(text)?.into_iter().find(|time| zone.to_offset_info(*time).abbreviation().eq_ignore_ascii_case(name))
    };
    let time = both(&plain).map(|[first, last]| if is_end { last } else { first }).or_else(with_abbreviation)?;
    Some(Time(time.as_millisecond()))
}

/// In lower case and without fillers, and the zone that it is in.
fn plain_in(text: &str, zone: &TimeZone) -> (String, TimeZone) {
    let lower = text.to_ascii_lowercase();
    let plain = lower.split_whitespace().filter(|word| *word != "at").collect::<Vec<_>>().join(" ");
    match plain.strip_suffix("utc") {
        Some(rest) => (rest.trim_end().to_owned(), TimeZone::UTC),
        None => (plain, zone.clone()),
    }
}

fn day_of(text: &str, now: Time, zone: &TimeZone) -> Option<Date> {
    let today = zone.to_datetime(now.to_timestamp()).date();
    match (text, &days_meant_by(text)[..]) {
        ("today", _) => Some(today),
        ("yesterday", _) => today.yesterday().ok(),
        (_, [only]) => Some(*only),
        _ => None,
    }
}

fn wall_clock(text: &str, now: Time, zone: &TimeZone) -> Option<DateTime> {
    let (day, time) = text.rsplit_once(' ').unwrap_or(("today", text));
    let time = ["%H:%M:%S%.f", "%H:%M"].into_iter().find_map(|form| civil::Time::strptime(form, time).ok());
    let typed = day_of(day.trim_end_matches(','), now, zone).zip(time).map(|(day, time)| day.to_datetime(time));
    // Read as a `DateTime`, ISO 8601 could have an offset, which would be ignored.
    typed.or_else(|| Some(TimeZone::UTC.to_datetime(format!("{text}Z").parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::locale::{LANGUAGES, Language, Locale};
    use crate::policy::time::{DAY, HOUR};

    fn at(text: &str) -> Time {
        parse_moment(text).unwrap()
    }

    fn berlin() -> TimeZone {
        TimeZone::get("Europe/Berlin").unwrap()
    }

    /// The text as a start, and as an end.
    fn ends(text: &str, now: Time, zone: &TimeZone) -> [Option<Time>; 2] {
        let since = Window::parse_in(Some(text), None, now, zone).ok().and_then(|window| window.since);
        [since, Window::parse_in(None, Some(text), now, zone).ok().and_then(|window| window.until)]
    }

    #[test]
    fn the_end_of_a_window_is_read_as_people_type_it() {
        let now = at("2030-01-31T16:00:00Z");
        let until = |text| Window::parse(None, Some(text), now).map(|window| window.until);
        let typed = "yesterday 9:00|2030-01-30 9:00|2030-01-30 09:00:00 UTC|30 Jan 2030, 09:00|2030-01-30T09:00|31h|\
                     31 hours ago|2030-01-30T09Z|20300130T090000Z|2030-01-30 10:00+01:00";
        for text in typed.split('|') {
            assert_eq!(until(text), Ok(Some(at("2030-01-30T09:00:00Z"))), "{text}");
        }
        assert_eq!(until("14:00"), Ok(Some(now - 2 * HOUR)));
        assert_eq!(until("Yesterday"), Ok(Some(now.floor(DAY))));
    }

    #[test]
    fn a_time_is_in_the_readers_zone_unless_it_names_another() {
        // It is February in Berlin already.
        let now = at("2030-01-31T23:30:00Z");
        let typed = "31.01.2030 14:30:00|gestern 14:30|Gestern um 14:30 Uhr|31. Januar 2030, 14:30|2030-01-31T14:30|\
                     vor 10 Stunden|10 Std.|31.1.2030 13:30 UTC|2030-01-31T13:30Z|2030-01-31T15:30+02:00";
        for text in typed.split('|') {
            assert_eq!(ends(text, now, &berlin()), [Some(at("2030-01-31T13:30:00Z")); 2], "{text}");
        }
        assert_eq!(ends("heute", now, &berlin()), ["2030-01-31T23:00:00Z", "2030-02-01T23:00:00Z"].map(parse_moment));
        for text in ["31.01.2030 14:30 EST", "31.01.2030 14:30 CEST", "01/02/2030", "vorgestern", "6M"] {
            assert_eq!(ends(text, now, &berlin()), [None; 2], "{text}");
        }
    }

    #[test]
    fn a_window_is_whole_when_the_clocks_change() {
        let ends = |text| ends(text, at("2030-12-01"), &berlin());
        assert_eq!(ends("27.10.2030"), ["2030-10-26T22:00:00Z", "2030-10-27T23:00:00Z"].map(parse_moment));
        assert_eq!(ends("27.10.2030 02:30"), ["2030-10-27T00:30:00Z", "2030-10-27T01:30:00Z"].map(parse_moment));
        assert_eq!(ends("27.10.2030 02:30 CET"), [Some(at("2030-10-27T01:30:00Z")); 2]);
    }

    #[test]
    fn what_a_page_prints_can_be_pasted_back() {
        let now = at("2031-01-01");
        let german = Locale { language: Language::find("de").unwrap(), zone: berlin() };
        assert_eq!(german.clock(at("2027-01-31T13:00:09Z").millis()), "31.01.2027 14:00:09");
        for language in &LANGUAGES {
            for zone in ["UTC", "Europe/Berlin", "America/Sao_Paulo"].map(|name| TimeZone::get(name).unwrap()) {
                let locale = Locale { language, zone: zone.clone() };
                for time in (1..=12).map(|month| at(&format!("2030-{month:02}-05T14:07:00Z"))) {
                    for text in [locale.clock(time.millis()), locale.moment(time.millis())] {
                        assert_eq!(ends(&text, now, &zone), [Some(time); 2], "{text}");
                    }
                    let date = locale.date(time.millis());
                    let is_its_day =
                        matches!(ends(&date, now, &zone), [Some(start), Some(end)] if (start..end).contains(&time));
                    assert!(is_its_day, "{date}");
                }
            }
        }
    }
}
