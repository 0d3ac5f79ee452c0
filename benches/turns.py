"""Measures several servers at once, in turns so short that whatever slows the machine slows them all."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field

from load import Load
from programs import Server

TURN_SECONDS = 0.1


@dataclass(frozen=True)
class Pace:
    rounds: int
    # For each side, in one round.
    seconds: float
    warm_up_seconds: float

    def slower(self, times: int) -> "Pace":
        """For work whose batches would otherwise fall into some rounds and not into others."""
        return Pace(max(3, self.rounds // times), times * self.seconds, self.warm_up_seconds)


@dataclass
class Side:
    name: str
    server: Server
    load: Callable[[], AbstractContextManager[Load]]
    # False if its requests can be sent only once.
    warms_up: bool = True
    # Shuts it down, so that what it has put off is paid for, and checks that it has recorded this many requests.
    finish: Callable[[int], None] | None = None
    beside: AbstractContextManager[None] = field(default_factory=nullcontext)


@dataclass
class Figures:
    name: str
    # CPU microseconds for a request, in each round.
    rounds: list[float] = field(default_factory=list)
    # The same from the first round to the end of the shutdown.
    whole: float = 0
    per_second: float = 0
    # wrk's CPU time for each second that it ran.
    generator_share: float = 0
    p99_milliseconds: float | None = None
    peak_megabytes: float = 0

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)


def spread(values: Sequence[float]) -> float:
    """How far the middle half of the values reaches, as a share of their median."""
    low, median, high = statistics.quantiles(values, method="inclusive")
    return (high - low) / median


def warm_up(side: Side, figures: Figures, seconds: float) -> int:
    """Its last third is without pauses and no longer cold, and so gives the latency. Returns the requests."""
    answered = 0
    for part in [2 / 3, 1 / 3] if side.warms_up else []:
        with side.load() as load:
            load.run(part * seconds)
            figures.p99_milliseconds = load.finish()
            answered += load.answered()
    return answered


def take_turns(sides: Sequence[Side], pace: Pace) -> list[Figures]:
    results = [Figures(side.name) for side in sides]
    earlier = [warm_up(side, figures, pace.warm_up_seconds) for side, figures in zip(sides, results, strict=True)]
    with ExitStack() as stack:
        loads = [stack.enter_context(side.load()) for side in sides]
        generators = [load.cpu_seconds() for load in loads]
        for side in sides:
            stack.enter_context(side.beside)

        def reading() -> list[tuple[float, int]]:
            return [(side.server.cpu_seconds(), load.answered()) for side, load in zip(sides, loads, strict=True)]

        first = before = reading()
        for number in range(pace.rounds):
            for _ in range(round(pace.seconds / TURN_SECONDS)):
                for load in loads[number % len(loads) :] + loads[: number % len(loads)]:
                    load.run(TURN_SECONDS)
            now = reading()
            for figures, (cpu, answered), (cpu_before, answered_before) in zip(results, now, before, strict=True):
                figures.rounds.append(1e6 * (cpu - cpu_before) / max(1, answered - answered_before))
            before = now
        for side, figures, load, generator in zip(sides, results, loads, generators, strict=True):
            figures.per_second = load.answered() / load.seconds
            figures.generator_share = (load.cpu_seconds() - generator) / load.seconds
            figures.peak_megabytes = side.server.megabytes("VmHWM")
            load.finish()
        counts = [load.answered() for load in loads]
    for side, figures, (cpu_before, _), answered, warmed in zip(sides, results, first, counts, earlier, strict=True):
        if side.finish:
            side.finish(warmed + answered)
        figures.whole = 1e6 * (side.server.cpu_seconds() - cpu_before) / answered
    return results
