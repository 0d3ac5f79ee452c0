"""The targets, and the two tables."""

from load import Figures

# Ours, what it is compared with, and how many times as fast it should be.
SPEED_TARGETS = [
    ("check, SQLite", "nginx, fixed answer", 0.55),
    ("check, PostgreSQL", "nginx, fixed answer", 0.55),
    ("check, SQLite", "better-auth, verify a key", 35),
    ("check, PostgreSQL", "better-auth, verify a key", 35),
    ("introspect", "oidc-provider, introspect", 8),
    ("issue", "oidc-provider, issue", 6),
    ("gateway, keys", "nginx, plain proxy", 0.4),
    ("gateway, tokens", "oauth2-proxy", 8),
    ("forward-auth, keys", "nginx asking oauth2-proxy", 5),
    ("forward-auth, tokens", "nginx asking oauth2-proxy", 5),
    # The most that any service could reach.
    ("nginx asking a fixed answer", "nginx asking oauth2-proxy", 5),
    ("following guard, 100 keys", "asking guard, 100 keys", 20),
    ("following guard, 10,000 keys", "asking guard, 10,000 keys", 20),
    ("check, large SQLite", "check, SQLite", 0.85),
    ("check, large PostgreSQL", "check, PostgreSQL", 0.85),
    ("unlisted action, large SQLite", "unlisted action, SQLite", 0.85),
    # A write goes deeper into larger indexes. One that read ten times the rows would come near 0.1.
    ("create call, large SQLite", "create call, SQLite", 0.5),
    ("create call, large PostgreSQL", "create call, PostgreSQL", 0.5),
    ("paid call, large SQLite", "paid call, SQLite", 0.5),
    ("paid call, large PostgreSQL", "paid call, PostgreSQL", 0.5),
    ("each key once, SQLite", "better-auth, verify a key", 10),
    ("each key once, PostgreSQL", "better-auth, verify a key", 4),
]
PEERS = ("nginx", "better-auth", "oidc-provider", "oauth2-proxy")


class Report:
    def __init__(self) -> None:
        self.figures: dict[str, Figures] = {}
        self.bounds: list[tuple[str, float, float | None]] = []
        print("| Work | Requests/s | CPU µs a request | p99 ms | Peak MB |\n|---|--:|--:|--:|--:|", flush=True)

    def add(self, name: str, figures: Figures) -> None:
        self.figures[name] = figures
        print(
            f"| {name} | {figures.per_second:,.0f} | {figures.cpu_microseconds:.1f} "
            f"| {figures.p99_milliseconds:.1f} | {figures.peak_megabytes:.0f} |",
            flush=True,
        )

    def bound(self, name: str, measured: float, most: float | None) -> None:
        self.bounds.append((name, measured, most))

    def print_targets(self) -> None:
        """Speed is compared by CPU time, because wrk uses up its core before the fastest servers use up theirs."""
        figures = self.figures
        print("\n| Comparison | Measured | Target | Met |\n|---|--:|--:|---|")
        for ours, theirs, least in SPEED_TARGETS:
            if ours in figures and theirs in figures:
                ratio = figures[theirs].cpu_microseconds / figures[ours].cpu_microseconds
                print(f"| Speed of {ours} ÷ {theirs} | {ratio:.2f} | ≥ {least} | {'yes' if ratio >= least else 'no'} |")
        for ours in ["check, SQLite", "check, PostgreSQL"]:
            if ours in figures and (floor := figures.get("nginx, fixed answer")):
                self.bound(f"p99 of {ours} ÷ nginx's", figures[ours].p99_milliseconds / floor.p99_milliseconds, 3)
        if peaks := [row.peak_megabytes for name, row in figures.items() if not name.startswith(PEERS)]:
            self.bound("Peak memory under any of the loads, MB", max(peaks), 80)
        for name, measured, most in self.bounds:
            verdict = " | " if most is None else f"≤ {most} | {'yes' if measured <= most else 'no'}"
            print(f"| {name} | {measured:.3g} | {verdict} |")
