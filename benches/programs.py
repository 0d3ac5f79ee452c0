"""Starts programs on a chosen core, and reads what they use."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryFile

SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
BOTH_CORES = f"{SERVER_CORE},{CLIENT_CORE}"
PATIENCE_SECONDS = 600


@dataclass
class Server:
    pid: int
    port: int
    seconds_to_answer: float
    # A database or proxy whose work counts as this server's.
    partner: "Server | None" = None
    # A descendant whose work does not.
    uncounted: int | None = None

    def url(self, path: str) -> str:
        return f"http://127.0.0.1:{self.port}{path}"

    def cpu_seconds(self) -> float:
        """Of the process and all its children, living and ended."""
        seconds = self.partner.cpu_seconds() if self.partner else 0
        for pid in family(self.pid, self.uncounted):
            with suppress(OSError):
                ended = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
                seconds += own_cpu_seconds(pid) + sum(map(int, ended)) / os.sysconf("SC_CLK_TCK")
        return seconds

    def stop(self) -> None:
        """Waits for its end without reaping it, so that its CPU time can still be read."""
        os.kill(self.pid, signal.SIGTERM)
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def megabytes(self, kind: str = "VmRSS") -> float:
        """Resident now, or with VmHWM at the peak."""
        status = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        return int(status[kind].split()[0]) * 1024 / 1e6


def own_cpu_seconds(pid: int) -> float:
    """By the clock that clock_getcpuclockid names, which is finer than the ticks in /proc."""
    return time.clock_gettime(~pid << 3 | 2)


def family(pid: int, without: int | None) -> Iterator[int]:
    if pid == without:
        return
    yield pid
    with suppress(FileNotFoundError, ProcessLookupError):
        # A child is listed under the thread that started it.
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):
                for child in (thread / "children").read_text().split():
                    yield from family(int(child), without)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def pinned(core: int | str, command: Sequence[object]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Ours, without the variables that could point at a real database."""
    return {name: value for name, value in os.environ.items() if not name.startswith("VALETKEY_")} | dict(extra)


def answers(port: int, path: str | None) -> bool:
    """Whether `path` gives 200. Without a path, accepting the connection is enough."""
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.connect()
        if path:
            connection.request("GET", path)
        return not path or connection.getresponse().status == 200
    except ConnectionError:
        return False
    finally:
        connection.close()


@contextmanager
def serving(
    command: Sequence[object],
    port: int,
    ready: str | None,
    core: int | str = SERVER_CORE,
    env: Mapping[str, str] | None = None,
    user: str | None = None,
) -> Iterator[Server]:
    with TemporaryFile("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(
            pinned(core, command), env=environment(env or {}), stdout=log, stderr=log, user=user, cwd="/"
        )
        try:
            while not answers(port, ready):
                if process.poll() is not None or time.monotonic() > began + PATIENCE_SECONDS:
                    log.seek(0)
                    raise SystemExit(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.002)
            yield Server(process.pid, port, time.monotonic() - began)
        finally:
            process.terminate()
            process.wait()
