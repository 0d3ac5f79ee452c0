//! The geometry of the chart of calls. Widths are percentages, so its text keeps its size on any screen.

use jiff::tz::TimeZone;

use crate::error::Result;
use crate::locale::Locale;
use crate::policy::time::{HOUR, Time};
use crate::service::Service;
use crate::service::model::Actor;
use crate::service::reports::Calls;

const BASELINE: f64 = 190.0;
const PLOT_HEIGHT: f64 = 168.0;
/// A single call must not vanish beside thousands.
const THINNEST: f64 = 2.0;

pub struct Range {
    pub name: &'static str,
    pub label: &'static str,
    hours_per_bar: u8,
    bars: u8,
    bars_per_tick: usize,
}

static RANGES: [Range; 3] = [
    Range { name: "day", label: translatable!("24 hours"), hours_per_bar: 1, bars: 24, bars_per_tick: 6 },
    Range { name: "week", label: translatable!("7 days"), hours_per_bar: 6, bars: 28, bars_per_tick: 8 },
    Range { name: "month", label: translatable!("30 days"), hours_per_bar: 24, bars: 30, bars_per_tick: 7 },
];

pub struct Chart {
    pub range: &'static Range,
    hours: Vec<Calls>,
}

/// A chart as one reader sees it.
pub struct Plot {
    pub zone: String,
    pub allowed: i64,
    pub refused: i64,
    pub failed: i64,
    pub bars: Vec<Bar>,
    /// The height and the label of each line across.
    pub lines: Vec<(f64, String)>,
}

pub struct Bar {
    pub calls: Calls,
    pub label: String,
    pub tick: Option<String>,
    pub x: String,
    pub width: String,
    pub allowed: Block,
    pub refused: Block,
    pub failed: Block,
}

pub struct Block {
    pub y: f64,
    pub height: f64,
}

impl Chart {
    /// The calls at one resource or at all, over the range of that name or else the shortest.
    pub async fn read(service: &Service, actor: &Actor, resource_id: Option<&str>, range: &str) -> Result<Self> {
        let range = RANGES.iter().find(|known| known.name.eq_ignore_ascii_case(range)).unwrap_or(&RANGES[0]);
        // A day can have 25 hours.
        let hours = u32::from(range.bars) * u32::from(range.hours_per_bar) + u32::from(range.hours_per_bar > 1);
        Ok(Self { range, hours: service.reports.calls_over_time(actor, resource_id, HOUR, hours).await? })
    }

    pub fn ranges(&self) -> &'static [Range] {
        &RANGES
    }

    pub fn has_trouble(&self) -> bool {
        self.hours.iter().any(|calls| calls.refused + calls.failed > 0)
    }

    /// Calls are counted by the hours of UTC, so a day that begins within such an hour cannot be summed.
    pub fn plot(&self, reader: &Locale) -> Plot {
        let fits =
            self.range.hours_per_bar == 1 || self.hours.iter().all(|hour| local(hour.start, reader).minute() == 0);
        let locale = if fits { reader.clone() } else { Locale { zone: TimeZone::UTC, ..reader.clone() } };
        Plot::of(&self.sums(&locale), self.range, &locale)
    }

    fn sums(&self, locale: &Locale) -> Vec<Calls> {
        let Range { hours_per_bar, bars, .. } = *self.range;
        let period = |calls: &Calls| {
            let time = local(calls.start, locale);
            (time.day(), time.hour().unsigned_abs() / hours_per_bar)
        };
        // When clocks go back, two hours have one name and still a bar each.
        let periods = self.hours.chunk_by(|earlier, later| hours_per_bar > 1 && period(earlier) == period(later));
        let sums = periods.filter_map(|hours| {
            hours.iter().copied().reduce(|sum, hour| Calls {
                start: sum.start,
                allowed: sum.allowed + hour.allowed,
                refused: sum.refused + hour.refused,
                failed: sum.failed + hour.failed,
            })
        });
        let mut sums = Vec::from_iter(sums);
        sums.split_off(sums.len().saturating_sub(bars.into()))
    }
}

fn local(time: Time, locale: &Locale) -> jiff::ZonedDateTime {
    time.to_timestamp().to_zoned_datetime(locale.zone.clone())
}

impl Plot {
    fn of(calls: &[Calls], range: &Range, locale: &Locale) -> Self {
        let step = step_for(calls.iter().map(|calls| calls.allowed + calls.refused + calls.failed).max().unwrap_or(0));
        let height = |count: i64| match count {
            0 => 0.0,
            _ => (count as f64 / (4 * step) as f64 * PLOT_HEIGHT).round().max(THINNEST),
        };
        let slot = 100.0 / calls.len().max(1) as f64;
        let bar = |(number, calls): (usize, &Calls)| {
            let (day, hour) =
                (locale.day(calls.start.millis()), local(calls.start, locale).strftime("%H:%M").to_string());
            let [allowed, refused, failed] = [calls.allowed, calls.refused, calls.failed].map(height);
            Bar {
                calls: *calls,
                label: if range.hours_per_bar < 24 { format!("{day}, {hour}") } else { day.clone() },
                tick: (number % range.bars_per_tick == 1).then_some(if range.hours_per_bar == 1 { hour } else { day }),
                x: format!("{:.2}%", slot * (number as f64 + 0.15)),
                width: format!("{:.2}%", slot * 0.7),
                allowed: Block { y: BASELINE - allowed, height: allowed },
                refused: Block { y: BASELINE - allowed - refused, height: refused },
                failed: Block { y: BASELINE - allowed - refused - failed, height: failed },
            }
        };
        Self {
            zone: locale.zone_name().into(),
            allowed: calls.iter().map(|calls| calls.allowed).sum(),
            refused: calls.iter().map(|calls| calls.refused).sum(),
            failed: calls.iter().map(|calls| calls.failed).sum(),
            bars: calls.iter().enumerate().map(bar).collect(),
            lines: (0..=4).map(|line| (BASELINE - height(line * step), short(line * step, locale))).collect(),
        }
    }
}

/// The smallest round number of which four reach `highest`.
fn step_for(highest: i64) -> i64 {
    let round = (0..17).flat_map(|power| [1, 2, 3, 5].map(|digit| digit * 10_i64.pow(power)));
    round.into_iter().find(|step| 4 * step >= highest).unwrap_or(i64::MAX / 4)
}

/// Fits the axis, and is exact for the round numbers on it.
fn short(count: i64, locale: &Locale) -> String {
    let decimal = |amount: f64| match amount.to_string().split_once('.') {
        Some((whole, fraction)) => locale.say(&t!("{whole}.{fraction}", whole, fraction)),
        None => amount.to_string(),
    };
    [(1e9, 'G'), (1e6, 'M'), (1e3, 'k')]
        .into_iter()
        .find(|(unit, _)| count as f64 >= *unit)
        .map_or_else(|| locale.number(count), |(unit, letter)| format!("{}{letter}", decimal(count as f64 / unit)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_one_call_still_shows() {
        let calls = |allowed, refused| Calls { start: Time::from_seconds(0), allowed, refused, failed: 0 };
        let chart = Plot::of(&[calls(1_500, 500), calls(0, 1), calls(0, 0)], &RANGES[0], &Locale::default());
        let heights: Vec<_> = chart.bars.iter().map(|bar| (bar.allowed.height, bar.refused.height)).collect();
        assert_eq!(heights, [(126.0, 42.0), (0.0, THINNEST), (0.0, 0.0)]);
        let labels: Vec<_> = chart.lines.iter().map(|(_, label)| label.as_str()).collect();
        assert_eq!(labels, ["0", "500", "1k", "1.5k", "2k"]);
        assert_eq!(chart.bars[0].refused.y, chart.lines[4].0);
    }

    /// The zone, and each bar's label and calls, with one call in each of 721 hours up to 28 Oct 2030, 22:00 UTC.
    fn month_in(zone: &str) -> (String, Vec<(String, i64)>) {
        let last = Time::from_millis("2030-10-28T22:00:00Z".parse::<jiff::Timestamp>().unwrap().as_millisecond());
        let hours = (0..721).rev().map(|ago| Calls { start: last - HOUR * ago, allowed: 1, refused: 0, failed: 0 });
        let chart = Chart { range: &RANGES[2], hours: hours.collect() };
        let plot = chart.plot(&Locale { zone: TimeZone::get(zone).unwrap(), ..Locale::default() });
        (plot.zone, plot.bars.into_iter().map(|bar| (bar.label, bar.calls.allowed)).collect())
    }

    #[test]
    fn days_are_the_readers_also_when_clocks_go_back() {
        let (zone, bars) = month_in("Europe/Berlin");
        assert_eq!((zone.as_str(), bars.len()), ("Europe/Berlin", 30));
        assert_eq!(bars[0], ("29 Sep".into(), 24));
        assert_eq!(bars[28..], [("27 Oct".into(), 25), ("28 Oct".into(), 24)]);
    }

    #[test]
    fn days_that_begin_within_an_hour_give_way_to_those_of_utc() {
        let (zone, bars) = month_in("Asia/Kolkata");
        assert_eq!(zone, "UTC");
        assert_eq!(bars[28..], [("27 Oct".into(), 24), ("28 Oct".into(), 23)]);
    }
}
