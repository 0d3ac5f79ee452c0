"""Calls one stdio server through valetkey and its peers, in turns. benches/stdio installs them and calls this."""

import json
import os
import re
import shlex
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

import peers
from instance import run_valetkey, serving_valetkey
from load import JSON, Load, wrk
from programs import CLIENT_CORE, Server, free_port, pinned
from report import Report
from turns import Pace, Side, take_turns

from databases import Database

TARGET = 3
# The peers on Node.js take about 10 seconds of load to reach their speed.
PACE = Pace(rounds=15, seconds=1, warm_up_seconds=12)
QUICK_PACE = Pace(rounds=3, seconds=0.5, warm_up_seconds=1)
REVISION = "2025-11-25"
# More than one run of wrk can use.
IDS_A_LOAD = 10_000_000
ECHO = pinned(CLIENT_CORE, ["node", peers.STDIO / "echo.mjs"])


class Session:
    """One MCP session at a proxy, which all of wrk's connections share."""

    def __init__(self, name: str, server: Server, path: str = "/mcp", headers: Mapping[str, str] | None = None) -> None:
        self.name, self.server, self.path = name, server, path
        self.headers = {"Content-Type": JSON, "Accept": f"{JSON}, text/event-stream", **(headers or {})}
        self.loads = self.answered = 0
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

    def load(self) -> AbstractContextManager[Load]:
        self.loads += 1
        return wrk(
            self.server.url(self.path), "stdio.lua", [self.loads * IDS_A_LOAD, self.server.uncounted], self.headers
        )

    def side(self) -> Side:
        return Side(self.name, self.server, self.load, finish=self.note_answered)

    def note_answered(self, answered: int) -> None:
        self.answered = answered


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


def main() -> None:
    parser = ArgumentParser(prog="benches/stdio")
    parser.add_argument("--quick", action="store_true", help="only to see that it works")
    pace = QUICK_PACE if parser.parse_args().quick else PACE
    os.sched_setaffinity(0, {CLIENT_CORE})
    with ExitStack() as stack:
        sessions = [
            stack.enter_context(valetkey()),
            Session("supergateway", stack.enter_context(peers.supergateway(shlex.join(ECHO)))),
            Session("mcp-proxy (npm)", stack.enter_context(peers.npm_mcp_proxy(ECHO))),
            Session("mcp-proxy (PyPI)", stack.enter_context(peers.pypi_mcp_proxy(ECHO))),
        ]
        ours, *others = take_turns([session.side() for session in sessions], pace)
    report = Report()
    for figures in [ours, *others]:
        report.load(figures)
    report.speed(ours, min(others, key=lambda figures: figures.median), TARGET)
    report.print()


if __name__ == "__main__":
    main()
