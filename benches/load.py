"""Puts a server under wrk's load, and refuses a run in which any answer was not a success."""

import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

from programs import CLIENT_CORE, Server, pinned

CONNECTIONS = 32
JSON = "application/json"
FORM = "application/x-www-form-urlencoded"


@dataclass
class Work:
    path: str
    # Empty for a GET.
    content_type: str
    # Text that only a successful answer holds.
    success: str
    # Each an Authorization header, which may be empty, and a body.
    requests: Iterable[tuple[str, str]]
    order: Literal["rotate", "once", "chain"] = "rotate"
    # Where valetkey must have recorded each request.
    recorded_in: Literal["usage", "audit"] | None = None


@dataclass
class Figures:
    answered: int
    per_second: float
    cpu_microseconds: float
    p99_milliseconds: float
    peak_megabytes: float


@dataclass
class Run:
    answered: int
    seconds: float
    p99_milliseconds: float


def wrk(
    url: str, seconds: int, script: str, arguments: Sequence[object], headers: Mapping[str, str] | None = None
) -> Run:
    options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "30s"]
    options += [f"--header={name}: {value}" for name, value in (headers or {}).items()]
    command = ["wrk", *options, "-s", Path(__file__).with_name(script), url, "--", *arguments]
    output = subprocess.check_output(pinned(CLIENT_CORE, command), text=True)
    answered, microseconds, p99, failed, first_failure = output.rpartition("result\t")[2].split("\t")
    if int(failed) or not int(answered):
        raise SystemExit(f"{url}: {failed} of {answered} answers were not successes. The first: {first_failure}")
    return Run(int(answered), float(microseconds) / 1e6, float(p99) / 1000)


def load(
    server: Server, work: Work, seconds: int, beside: AbstractContextManager[None] | None = None, stop: bool = False
) -> Figures:
    """With `stop`, the server is then shut down, and what it had put off until then counts too."""
    with NamedTemporaryFile("w") as requests:
        requests.writelines(f"{authorization}\t{body}\n" for authorization, body in work.requests)
        requests.flush()
        arguments = [requests.name, work.content_type, work.success, work.order]
        cpu_before = server.cpu_seconds()
        with beside or nullcontext():
            run = wrk(server.url(work.path), seconds, "load.lua", arguments)
        peak_megabytes = server.megabytes("VmHWM")
        if stop:
            server.stop()
        cpu = server.cpu_seconds() - cpu_before
    return Figures(
        answered=run.answered,
        per_second=run.answered / run.seconds,
        cpu_microseconds=cpu * 1e6 / run.answered,
        p99_milliseconds=run.p99_milliseconds,
        peak_megabytes=peak_megabytes,
    )
