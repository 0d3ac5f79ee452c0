"""reader.rs with no guard, with one that asks about each call, and with one that follows the feed."""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from instance import Instance
from load import JSON, Figures, Work, load
from programs import Server, free_port, serving
from report import Report

TURN_SECONDS = 3
WARM_UP_SECONDS = 5
NAMES = {"none": "no guard", "asking": "asking guard", "following": "following guard"}


@dataclass
class Side:
    """A server, with a valetkey of its own as its partner, so that no batch is put down to another side."""

    server: Server
    instance: Instance | None
    work: Work
    answered: int = 0
    cpu_before: tuple[float, float] = (0, 0)
    turns: list[Figures] = field(default_factory=list)

    def cpu_seconds(self) -> tuple[float, float]:
        """Of both, and of valetkey alone."""
        return self.server.cpu_seconds(), self.server.partner.cpu_seconds() if self.server.partner else 0

    def finish(self) -> tuple[Figures, float]:
        """Shuts both down, so that all they had put off counts. Also gives valetkey's CPU time for a call."""
        self.server.stop()
        if self.server.partner:
            self.server.partner.stop()
        measured = sum(turn.answered for turn in self.turns)
        both, own = (
            1e6 * (now - then) / measured for now, then in zip(self.cpu_seconds(), self.cpu_before, strict=True)
        )
        if self.instance:
            for table in ["SELECT SUM(allowed) FROM usage_totals", "SELECT SUM(count) FROM calls"]:
                if (counted := self.instance.database.number(table)) < self.answered + measured:
                    raise SystemExit(f"{table} gives only {counted} of {self.answered + measured} calls.")
        figures = Figures(
            answered=measured,
            per_second=sum(turn.per_second for turn in self.turns) / len(self.turns),
            cpu_microseconds=both,
            p99_milliseconds=max(turn.p99_milliseconds for turn in self.turns),
            peak_megabytes=max(turn.peak_megabytes for turn in self.turns),
        )
        return figures, own


def start(stack: ExitStack, guard: str, instance: Instance, keys: int) -> Side:
    port = free_port()
    variables = {
        "GUARD": guard,
        "VALETKEY_ISSUER": f"http://127.0.0.1:{instance.port}",
        "VALETKEY_RESOURCE_URI": f"http://127.0.0.1:{port}",
        "VALETKEY_CLIENT_ID": instance.resource_id,
        "VALETKEY_CLIENT_SECRET": instance.resource_secret,
    }
    valetkey = None if guard == "none" else stack.enter_context(instance.serving())
    server = stack.enter_context(serving([os.path.abspath(os.environ["READER_BIN"])], port, None, env=variables))
    # Each key comes with ten different arguments.
    bodies = [json.dumps({"folder": "films", "page": page}) for page in range(10)]
    requests = [(f"Bearer {key}", body) for body in bodies for key in instance.keys(keys)]
    return Side(
        replace(server, partner=valetkey), instance if valetkey else None, Work("/media", JSON, "done", requests)
    )


def compare(fill: Callable[[], Instance], keys: int, rounds: int) -> dict[str, tuple[Figures, float]]:
    """The sides take turns, so that the host's moods fall on all."""
    with ExitStack() as stack:
        sides = {guard: start(stack, guard, fill(), keys) for guard in NAMES}
        for side in sides.values():
            side.answered = load(side.server, side.work, WARM_UP_SECONDS).answered
        for side in sides.values():
            side.cpu_before = side.cpu_seconds()
        for _ in range(rounds):
            for side in sides.values():
                side.turns.append(load(side.server, side.work, TURN_SECONDS))
        return {guard: side.finish() for guard, side in sides.items()}


def add_to(report: Report, case: str, sides: dict[str, tuple[Figures, float]]) -> None:
    for guard, (figures, valetkeys) in sides.items():
        report.add(f"{NAMES[guard]}, {case}", figures)
        if guard != "none":
            report.bound(f"valetkey's CPU µs a call, {NAMES[guard]}, {case}", valetkeys, None)
    floor, asking, following = (figures.cpu_microseconds for figures, _ in sides.values())
    report.bound(f"Speed of no guard ÷ asking guard, {case}", asking / floor, None)
    added = (asking - floor) / (following - floor)
    report.bound(f"CPU time that asking adds to no guard ÷ that following adds, {case}", added, None)
