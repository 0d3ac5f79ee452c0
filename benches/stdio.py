"""Calls one stdio server through valetkey and its peers, in turns. benches/stdio installs them and calls this."""

import json
import os
import re
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import peers
from instance import run_valetkey, serving_valetkey
from load import JSON, wrk
from programs import CLIENT_CORE, Server, free_port, pinned

from databases import Database

TARGET = 3
# In turns. The peers on Node.js take about 10 seconds of load to reach their speed.
WARM_UP = 4
REVISION = "2025-11-25"
# More than one turn can use.
IDS_A_TURN = 10_000_000
ECHO = pinned(CLIENT_CORE, ["node", peers.STDIO / "echo.mjs"])


class Session:
    """One MCP session at a proxy, which all of wrk's connections share."""

    def __init__(self, name: str, server: Server, path: str = "/mcp", headers: Mapping[str, str] | None = None) -> None:
        self.name, self.server, self.path = name, server, path
        self.headers = {"Content-Type": JSON, "Accept": f"{JSON}, text/event-stream", **(headers or {})}
        self.turns = self.answered = 0
        hello = {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self.send({"id": 1, "method": "initialize", "params": hello})
        self.headers["MCP-Protocol-Version"] = REVISION
        self.send({"method": "notifications/initialized"})
        answer = self.send({"id": 2, "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "hi"}}})
        if not (echoed := re.search(r'"hi from (\d+)"', answer)):
            raise SystemExit(f"{name} answered {answer[:500]}")
        self.server = replace(server, uncounted=int(echoed[1]))

    def send(self, message: Mapping[str, object]) -> str:
        with closing(HTTPConnection("127.0.0.1", self.server.port, timeout=30)) as connection:
            connection.request("POST", self.path, json.dumps({"jsonrpc": "2.0", **message}), self.headers)
            answer = connection.getresponse()
            text = answer.read().decode()
        if answer.status >= 400:
            raise SystemExit(f"{self.name} answered {answer.status}: {text[:500]}")
        if session := answer.getheader("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session
        return text

    def take_turn(self, seconds: int) -> int:
        """Returns how many calls were answered."""
        self.turns += 1
        arguments = [self.turns * IDS_A_TURN, self.server.uncounted]
        answered = wrk(self.server.url(self.path), seconds, "stdio.lua", arguments, self.headers).answered
        self.answered += answered
        return answered


@contextmanager
def valetkey() -> Iterator[Session]:
    """With default settings, so the server is confined. Fails at the end unless every call was recorded."""
    with TemporaryDirectory() as folder:
        database = Database(Path(folder, "data"))
        variables = database.create()
        run_valetkey(variables, "resource", "add", "echo", "--", *ECHO)
        run_valetkey(variables, "user", "add", "caller", "--service")
        key = run_valetkey(variables, "key", "create", "--user", "caller", "--resource", "echo", "--scope", "read")
        with serving_valetkey(variables, free_port()) as server:
            yield (session := Session("valetkey", server, "/mcp/echo", {"Authorization": f"Bearer {key['key']}"}))
        if (recorded := database.number("SELECT COALESCE(SUM(allowed), 0) FROM usage_totals")) < session.answered:
            raise SystemExit(f"Only {recorded} of {session.answered} calls are in the usage records.")


def measure_round(sessions: list[Session], first: int, seconds: int) -> dict[str, tuple[int, float]]:
    """The calls and the CPU seconds of each. What a proxy does during the others' turns counts too."""
    before = {it.name: it.server.cpu_seconds() for it in sessions}
    calls = {it.name: it.take_turn(seconds) for it in sessions[first:] + sessions[:first]}
    return {it.name: (calls[it.name], it.server.cpu_seconds() - before[it.name]) for it in sessions}


def print_tables(rounds: list[dict[str, tuple[int, float]]], seconds: int) -> None:
    print("| Proxy | Calls a core-second | Slowest round | Fastest round | Calls/s |\n|---|--:|--:|--:|--:|")
    speeds, by_round = {}, {}
    for name in rounds[0]:
        calls, cpu = zip(*(each[name] for each in rounds), strict=True)
        speeds[name] = sum(calls) / sum(cpu)
        by_round[name] = [count / used for count, used in zip(calls, cpu, strict=True)]
        figures = [speeds[name], min(by_round[name]), max(by_round[name]), sum(calls) / len(rounds) / seconds]
        print(f"| {name} | {' | '.join(f'{figure:,.0f}' for figure in figures)} |")
    fastest = max(speeds.keys() - {"valetkey"}, key=speeds.__getitem__)
    ratio = speeds["valetkey"] / speeds[fastest]
    ratios = [ours / theirs for ours, theirs in zip(by_round["valetkey"], by_round[fastest], strict=True)]
    print("\n| Comparison | Measured | In single rounds | Target | Met |\n|---|--:|--:|--:|---|")
    print(
        f"| Speed of valetkey ÷ {fastest}, the fastest peer | {ratio:.2f} | {min(ratios):.2f} to {max(ratios):.2f} "
        f"| ≥ {TARGET} | {'yes' if ratio >= TARGET else 'no'} |"
    )


def main() -> None:
    parser = ArgumentParser(prog="benches/stdio")
    parser.add_argument("--seconds", type=int, default=3, help=f"of a turn; a warm-up takes {WARM_UP} times this")
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    if min(arguments.seconds, arguments.rounds) < 1:
        parser.error("--seconds and --rounds must be at least 1")
    os.sched_setaffinity(0, {CLIENT_CORE})
    with ExitStack() as stack:
        sessions = [
            stack.enter_context(valetkey()),
            Session("supergateway", stack.enter_context(peers.supergateway(shlex.join(ECHO)))),
            Session("mcp-proxy (npm)", stack.enter_context(peers.npm_mcp_proxy(ECHO))),
            Session("mcp-proxy (PyPI)", stack.enter_context(peers.pypi_mcp_proxy(ECHO))),
        ]
        for session in sessions:
            session.take_turn(WARM_UP * arguments.seconds)
        rounds = []
        for number in range(arguments.rounds):
            print(f"Round {number + 1} of {arguments.rounds}", file=sys.stderr)
            rounds.append(measure_round(sessions, number % len(sessions), arguments.seconds))
    print_tables(rounds, arguments.seconds)


if __name__ == "__main__":
    main()
