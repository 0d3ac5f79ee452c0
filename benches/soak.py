"""Mixed load for half an hour. benches/soak builds the binary and calls this."""

import os
import resource
import socket
import statistics
import sys
import time
from argparse import ArgumentParser
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import astuple, dataclass, fields
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import peers
from bench import CREATE, DATABASES, PAID, READ, checks, tool_calls
from client import Client, open_stream
from instance import IN_USE, USUAL, Instance, Size
from programs import CLIENT_CORE, Server, family
from stdio import ECHO, Session

from databases import Database, postgres

SIZE = Size(keys=50_000, users=USUAL.users, actions=USUAL.actions, audit_rows=USUAL.audit_rows)
STREAMS = 300
# More people than processes, so that one ends and another starts at each change.
PEOPLE, PROCESSES = 8, 4
SAMPLE_SECONDS = 5
# By how much the last third's median may exceed the middle third's. The first third fills the caches.
LEVEL = 1.05
END_OF_STREAM = b"0\r\n\r\n"


@dataclass
class Sample:
    megabytes: float
    descriptors: int
    processes: int

    @classmethod
    def of(cls, server: Server) -> "Sample":
        descriptors = len(os.listdir(f"/proc/{server.pid}/fd"))
        return cls(server.megabytes(), descriptors, len(list(family(server.pid, None))))


def has_ended(stream: socket.socket, patience: float) -> bool:
    stream.settimeout(patience)
    with suppress(TimeoutError, BlockingIOError):
        while (received := stream.recv(65536)) and not received.endswith(END_OF_STREAM):
            pass
        return True
    return False


def revoke_streams(server: Server, keys: Sequence[str], stop: Event) -> int:
    """Keeps streams open, and ends the oldest by revoking its key. Returns how many."""
    unused, revoked = iter(keys), 0
    with closing(Client(server)) as client:
        streams = deque((key := next(unused), open_stream(server, key)) for _ in range(STREAMS))
        while not stop.is_set():
            key, stream = streams.popleft()
            with stream:
                if has_ended(stream, 0):
                    raise SystemExit("A stream ended although its key was good.")
                client.send("/revoke", f"token={key}")
                if not has_ended(stream, 5):
                    raise SystemExit("A stream outlived its key.")
            revoked += 1
            streams.append((key := next(unused), open_stream(server, key)))
    for _, stream in streams:
        stream.close()
    return revoked


def call_commands(server: Server, keys: Sequence[str], stop: Event) -> int:
    """Each person in turn begins a session with a stdio server, and calls it for a second. Returns the calls."""
    calls = 0
    for key in cycle(keys):
        session = Session("valetkey", server, "/mcp/echo", {"Authorization": f"Bearer {key}"})
        for number in range(20):
            call = {"name": "echo", "arguments": {"text": f"call {number}"}}
            if f'"call {number} from' not in (
                answer := session.send({"id": 3, "method": "tools/call", "params": call})
            ):
                raise SystemExit(f"The command answered {answer[:500]}")
            calls += 1
            if stop.wait(0.05):
                return calls
    return calls


def add_command(instance: Instance) -> list[str]:
    instance.command("resource", "add", "echo", "--", *ECHO)
    instance.command("settings", "set", "max_processes", str(PROCESSES))
    terms = ["--resource", "echo", "--scope", "read"]
    return [instance.command("key", "create", "--user", f"user{number}", *terms)["key"] for number in range(PEOPLE)]


def soak(instance: Instance, seconds: float) -> tuple[dict[str, int], list[Sample]]:
    keys, peoples, stop = instance.keys(SIZE.keys), add_command(instance), Event()
    busy = keys[:IN_USE]
    samples: list[Sample] = []
    works = {
        "gateway calls": tool_calls(busy),
        "checks": checks(instance, READ, busy),
        "create calls": checks(instance, CREATE, busy),
        "paid calls": checks(instance, PAID, busy),
    }
    with instance.serving() as server, ExitStack() as stack, ThreadPoolExecutor() as threads:
        loads = {name: stack.enter_context(work.on(server)) for name, work in works.items()}
        beside = {
            "revoked streams": threads.submit(revoke_streams, server, keys[IN_USE:], stop),
            "calls of commands": threads.submit(call_commands, server, peoples, stop),
        }
        try:
            while len(samples) * SAMPLE_SECONDS < seconds and not any(it.done() for it in beside.values()):
                due = time.monotonic() + SAMPLE_SECONDS
                while time.monotonic() < due:
                    for load in loads.values():
                        load.run(0.25)
                samples.append(Sample.of(server))
                print(f"{len(samples) * SAMPLE_SECONDS} s: {samples[-1]}", file=sys.stderr)
        finally:
            stop.set()
        counts = {name: done.result() for name, done in beside.items()}
        for name, load in loads.items():
            load.finish()
            counts[name] = load.answered()
    calls = [*works, "calls of commands"]
    if (recorded := instance.records()["usage"]) < (answered := sum(counts[name] for name in calls)):
        raise SystemExit(f"Only {recorded} of {answered} calls are in the usage records.")
    return counts, samples


def main() -> None:
    parser = ArgumentParser(prog="benches/soak")
    parser.add_argument("--minutes", type=int, choices=range(1, 51), metavar="1..50", default=30)
    parser.add_argument("--database", choices=DATABASES, default=DATABASES[0])
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        folder, upstream = stack.enter_context(TemporaryDirectory()), stack.enter_context(peers.streaming_upstream())
        cluster = stack.enter_context(postgres()) if arguments.database == "PostgreSQL" else None
        instance = Instance(Database(Path(folder, "soak"), cluster), SIZE, upstream.url("/mcp"))
        counts, samples = soak(instance, 60 * arguments.minutes)
    print(f"None failed of {', '.join(f'{count:,} {name}' for name, count in counts.items())}.\n")
    print("| Median | First third | Middle third | Last third | Highest |\n|---|--:|--:|--:|--:|")
    third, growing = len(samples) // 3, []
    for field, values in zip(fields(Sample), zip(*map(astuple, samples), strict=True), strict=True):
        medians = [statistics.median(values[part * third : (part + 1) * third]) for part in range(3)]
        print(f"| {field.name.capitalize()} | {' | '.join(f'{value:.0f}' for value in [*medians, max(values)])} |")
        growing += [field.name] if medians[2] > LEVEL * medians[1] else []
    if growing:
        raise SystemExit(f"These grew: {', '.join(growing)}.")


if __name__ == "__main__":
    main()
