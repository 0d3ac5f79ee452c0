"""Measures valetkey beside its peers. benches/run installs them and calls this."""

import os
import resource
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack

import calling
import growing
import tokens
from bench import Bench
from instance import BINARY, IN_USE
from programs import CLIENT_CORE
from turns import Pace

Group = Callable[[Bench], None]

QUICK: list[Group] = [calling.check, calling.gateway, calling.bodies, calling.footprint]
GROUPS: list[Group] = [
    *QUICK,
    calling.floors,
    calling.events,
    calling.cores,
    growing.large,
    growing.once,
    growing.writes,
    growing.revocations,
    growing.teams,
    calling.rules,
    calling.recording,
    calling.forwarding,
    calling.following,
    tokens.introspect,
    tokens.issue,
    tokens.refresh,
    growing.activity,
    growing.lists,
]
THOROUGH_PACE = Pace(rounds=15, seconds=1, warm_up_seconds=4.5)
QUICK_PACE = Pace(rounds=7, seconds=0.7, warm_up_seconds=1.5)
# Getting a token for each client takes longer than a quick comparison.
QUICK_TOKENS = 1_000


def main() -> None:
    groups = {group.__name__: group for group in GROUPS}
    parser = ArgumentParser(prog="benches/run")
    quick = ", ".join(group.__name__ for group in QUICK)
    parser.add_argument("--quick", action="store_true", help=f"fewer and shorter rounds, and unless named only {quick}")
    listed = "; ".join(f"{name}: {group.__doc__}" for name, group in groups.items())
    parser.add_argument("groups", nargs="*", choices=[[], *groups], default=[], metavar="GROUP", help=listed)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # How much of a program is mapped depends on how its file came into the cache. So it is read as after a boot.
    with open(BINARY, "rb") as binary:
        os.fsync(binary)
        os.posix_fadvise(binary.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with ExitStack() as stack:
        bench = Bench(stack, QUICK_PACE, QUICK_TOKENS) if arguments.quick else Bench(stack, THOROUGH_PACE, IN_USE)
        for group in [groups[name] for name in arguments.groups] or (QUICK if arguments.quick else GROUPS):
            group(bench)
        if bench.peaks:
            bench.report.bound("Peak memory under any of the loads, MB", max(bench.peaks), 64)
        bench.report.print()
    if bench.faults:
        raise SystemExit("\n".join(bench.faults))


if __name__ == "__main__":
    main()
