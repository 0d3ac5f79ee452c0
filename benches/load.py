"""wrk's load on a server. It can be paused, and it refuses a run in which any request had no answer or a bad one."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from mmap import mmap
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Literal

from programs import CLIENT_CORE, Server, environment, own_cpu_seconds, pinned

CONNECTIONS = 32
PATIENCE_SECONDS = 30
# The places of the numbers that result.lua shares.
ANSWERS, IS_ENDING, IDLE_CONNECTIONS = range(3)
JSON = "application/json"
FORM = "application/x-www-form-urlencoded"


class Load:
    """A wrk that runs only when it is told to."""

    def __init__(self, url: str, process: subprocess.Popen[str], shared: memoryview, connections: int) -> None:
        self.url, self.process, self.shared, self.connections = url, process, shared, connections
        self.seconds = 0.0

    def answered(self) -> int:
        return self.shared[ANSWERS]

    def cpu_seconds(self) -> float:
        return own_cpu_seconds(self.process.pid)

    def run(self, seconds: float) -> None:
        began = time.monotonic()
        self.process.send_signal(signal.SIGCONT)
        time.sleep(seconds)
        self.process.send_signal(signal.SIGSTOP)
        self.seconds += time.monotonic() - began

    def finish(self) -> float:
        """Returns the p99 in milliseconds, which says something only if there has been no pause."""
        self.shared[IS_ENDING], deadline = 1, time.monotonic() + PATIENCE_SECONDS
        self.process.send_signal(signal.SIGCONT)
        while (waiting := self.connections - self.shared[IDLE_CONNECTIONS]) > 0:
            if time.monotonic() > deadline:
                raise SystemExit(f"{self.url}: {waiting} requests were never answered.")
            time.sleep(0.005)
        # It ends only if its main thread gets the signal, which that may not while it is being woken.
        while self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            time.sleep(0.02)
        p99, failed, first_failure = self.process.communicate()[0].rpartition("result\t")[2].split("\t")
        if int(failed) or not self.answered():
            counts = f"{failed} of {self.answered()}"
            raise SystemExit(f"{self.url}: {counts} answers were not successes. The first: {first_failure}")
        return float(p99) / 1000


@contextmanager
def wrk(
    url: str, script: str, arguments: Sequence[object], headers: Mapping[str, str], connections: int = CONNECTIONS
) -> Iterator[Load]:
    options = ["-t1", f"-c{connections}", "-d1h", "--timeout", f"{PATIENCE_SECONDS}s"]
    options += [f"--header={name}: {value}" for name, value in headers.items()]
    command = pinned(CLIENT_CORE, ["wrk", *options, "-s", Path(__file__).with_name(script), url, "--", *arguments])
    with NamedTemporaryFile() as counter:
        counter.truncate(24)
        shared = memoryview(mmap(counter.fileno(), 0)).cast("q")
        variables = environment({"ANSWERS_FILE": counter.name})
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
            try:
                state = os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
                if not state or state.si_code != os.CLD_STOPPED:
                    raise SystemExit(f"wrk did not start for {url}.")
                yield Load(url, process, shared, connections)
            finally:
                process.kill()


@dataclass
class Work:
    path: str
    # Empty for a GET.
    content_type: str
    # Text that only a successful answer holds.
    success: str
    # Each an Authorization header, which may be empty, and a body.
    requests: Sequence[tuple[str, str]]
    order: Literal["rotate", "once", "chain"] = "rotate"
    # Where valetkey must have recorded each request.
    recorded_in: Literal["usage", "audit"] | None = None
    connections: int = CONNECTIONS

    @contextmanager
    def on(self, server: Server) -> Iterator[Load]:
        with NamedTemporaryFile("w") as requests:
            requests.writelines(f"{authorization}\t{body}\n" for authorization, body in self.requests)
            requests.flush()
            arguments = [requests.name, self.content_type, self.success, self.order]
            with wrk(server.url(self.path), "load.lua", arguments, {}, self.connections) as load:
                yield load
