//! The geometry of the chart of calls. Widths are percentages, so its text keeps its size on any screen.

use std::time::Duration;

use crate::console::words::thousands;
use crate::error::Result;
use crate::policy::time::{DAY, HOUR};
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
    period: Duration,
    periods: u32,
    bars_per_tick: usize,
    tick_format: &'static str,
}

static RANGES: [Range; 3] = [
    Range { name: "day", label: "24 hours", period: HOUR, periods: 24, bars_per_tick: 6, tick_format: "%H:%M" },
    Range {
        name: "week",
        label: "7 days",
        period: Duration::from_secs(6 * HOUR.as_secs()),
        periods: 28,
        bars_per_tick: 8,
        tick_format: "%b %-d",
    },
    Range { name: "month", label: "30 days", period: DAY, periods: 30, bars_per_tick: 7, tick_format: "%b %-d" },
];

pub struct Chart {
    pub range: &'static Range,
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
        Ok(Self::of(&service.reports.calls_over_time(actor, resource_id, range.period, range.periods).await?, range))
    }

    pub fn ranges(&self) -> &'static [Range] {
        &RANGES
    }

    fn of(calls: &[Calls], range: &'static Range) -> Self {
        let step = step_for(calls.iter().map(|calls| calls.allowed + calls.refused + calls.failed).max().unwrap_or(0));
        let height = |count: i64| match count {
            0 => 0.0,
            _ => (count as f64 / (4 * step) as f64 * PLOT_HEIGHT).round().max(THINNEST),
        };
        let slot = 100.0 / calls.len().max(1) as f64;
        let bar = |(number, calls): (usize, &Calls)| {
            let written = |format: &str| calls.start.to_timestamp().strftime(format).to_string();
            let [allowed, refused, failed] = [calls.allowed, calls.refused, calls.failed].map(height);
            Bar {
                calls: *calls,
                label: written(if range.period < DAY { "%b %-d, %H:%M" } else { "%b %-d" }),
                tick: (number % range.bars_per_tick == 1).then(|| written(range.tick_format)),
                x: format!("{:.2}%", slot * (number as f64 + 0.15)),
                width: format!("{:.2}%", slot * 0.7),
                allowed: Block { y: BASELINE - allowed, height: allowed },
                refused: Block { y: BASELINE - allowed - refused, height: refused },
                failed: Block { y: BASELINE - allowed - refused - failed, height: failed },
            }
        };
        Self {
            range,
            allowed: calls.iter().map(|calls| calls.allowed).sum(),
            refused: calls.iter().map(|calls| calls.refused).sum(),
            failed: calls.iter().map(|calls| calls.failed).sum(),
            bars: calls.iter().enumerate().map(bar).collect(),
            lines: (0..=4).map(|line| (BASELINE - height(line * step), short(line * step))).collect(),
        }
    }
}

/// The smallest round number of which four reach `highest`.
fn step_for(highest: i64) -> i64 {
    let round = (0..17).flat_map(|power| [1, 2, 3, 5].map(|digit| digit * 10_i64.pow(power)));
    round.into_iter().find(|step| 4 * step >= highest).unwrap_or(i64::MAX / 4)
}

/// Fits the axis, and is exact for the round numbers on it.
fn short(count: i64) -> String {
    [(1e9, 'G'), (1e6, 'M'), (1e3, 'k')]
        .into_iter()
        .find(|(unit, _)| count as f64 >= *unit)
        .map_or_else(|| thousands(count), |(unit, letter)| format!("{}{letter}", count as f64 / unit))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::time::Time;

    #[test]
    fn bars_are_to_scale_and_one_call_still_shows() {
        let calls = |allowed, refused| Calls { start: Time::from_seconds(0), allowed, refused, failed: 0 };
        let chart = Chart::of(&[calls(1_500, 500), calls(0, 1), calls(0, 0)], &RANGES[0]);
        let heights: Vec<_> = chart.bars.iter().map(|bar| (bar.allowed.height, bar.refused.height)).collect();
        assert_eq!(heights, [(126.0, 42.0), (0.0, THINNEST), (0.0, 0.0)]);
        let labels: Vec<_> = chart.lines.iter().map(|(_, label)| label.as_str()).collect();
        assert_eq!(labels, ["0", "500", "1k", "1.5k", "2k"]);
        assert_eq!(chart.bars[0].refused.y, chart.lines[4].0);
    }
}
