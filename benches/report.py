"""The tables. A row also goes to standard error as soon as it is known."""

import statistics
import sys

from turns import Figures, spread

MOST_SPREAD = 0.1
HEADS = {
    "ratios": "| Comparison | Median | Spread | Whole run | Target | Met |\n|---|--:|--:|--:|--:|---|",
    "bounds": "| Figure | Measured | Target | Met |\n|---|--:|--:|---|",
    "loads": "| Work | Requests/s | CPU µs a request | Whole run | p99 ms | Peak MB |\n|---|--:|--:|--:|--:|--:|",
}


class Report:
    def __init__(self) -> None:
        self.rows: dict[str, list[str]] = {table: [] for table in HEADS}
        self.loads: set[str] = set()

    def add(self, table: str, *cells: str) -> None:
        self.rows[table].append(f"| {' | '.join(cells)} |")
        print(self.rows[table][-1], file=sys.stderr, flush=True)

    def load(self, it: Figures) -> None:
        """A peer that stands in several comparisons is listed once."""
        if it.name not in self.loads:
            self.loads.add(it.name)
            p99 = "" if it.p99_milliseconds is None else f"{it.p99_milliseconds:.1f}"
            cpu = (f"{microseconds:,.1f}" for microseconds in (it.median, it.whole))
            self.add("loads", it.name, f"{it.per_second:,.0f}", *cpu, p99, f"{it.peak_megabytes:.0f}")

    def speed(self, ours: Figures, theirs: Figures, least: float | None = None) -> None:
        """By CPU time, because wrk uses up its core before the fastest servers use up theirs."""
        self.ratio(f"Speed of {ours.name} ÷ {theirs.name}", theirs, ours, least, None)

    def cost(self, ours: Figures, theirs: Figures, most: float | None = None) -> None:
        self.ratio(f"CPU time of {ours.name} ÷ {theirs.name}", ours, theirs, None, most)

    def ratio(self, name: str, above: Figures, below: Figures, least: float | None, most: float | None) -> None:
        rounds = [one / other for one, other in zip(above.rounds, below.rounds, strict=True)]
        median, whole = statistics.median(rounds), above.whole / below.whole
        is_met = [(least or 0) <= ratio <= (most or ratio) for ratio in (median, whole)]
        met = "yes" if all(is_met) else "by the median" if is_met[0] else "no"
        verdict = (f"≥ {least}", met) if least else (f"≤ {most}", met) if most else ("", "")
        moved = f"{spread(rounds):.0%}" + ("" if spread(rounds) < MOST_SPREAD else ", too wide")
        self.add("ratios", name, f"{median:.2f}", moved, f"{whole:.2f}", *verdict)

    def bound(self, name: str, measured: float, most: float | None = None) -> None:
        verdict = (f"≤ {most}", "yes" if measured <= most else "no") if most else ("", "")
        self.add("bounds", name, f"{measured:.3g}", *verdict)

    def print(self) -> None:
        print("\n\n".join("\n".join([HEADS[table], *rows]) for table, rows in self.rows.items() if rows))
