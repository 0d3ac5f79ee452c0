"""What the groups share: filled instances, the usual requests, and the sides of a comparison."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import peers
from client import Client, basic
from instance import IN_USE, USUAL, Instance, Size
from load import JSON, Work
from programs import CLIENT_CORE, SERVER_CORE, Server
from report import Report
from turns import Figures, Pace, Side, take_turns

from databases import Database, postgres

DATABASES = ["SQLite", "PostgreSQL"]
READ, CREATE, PAID, UNLISTED, RULED = "list_media", "draw_image", "render_film", "unlisted_tool", "find_media"

# Starts a side's programs, which end with the stack.
Start = Callable[[ExitStack], Side]


class Bench:
    def __init__(self, stack: ExitStack, pace: Pace, tokens_in_use: int) -> None:
        self.stack, self.pace, self.tokens_in_use, self.report = stack, pace, tokens_in_use, Report()
        self.folder = Path(stack.enter_context(TemporaryDirectory()))
        self.upstream = stack.enter_context(peers.nginx_answering(CLIENT_CORE))
        self.faults: list[str] = []
        self.peaks: list[float] = []
        self.numbers = count()
        self.instance = cache(self.fill)

    def fill(
        self, database: str = "SQLite", size: Size = USUAL, upstream: Server | None = None, gateway: bool = True
    ) -> Instance:
        """On PostgreSQL it has a cluster of its own, so that the cluster's CPU time is one instance's."""
        cluster = self.stack.enter_context(postgres()) if database == "PostgreSQL" else None
        folder = self.folder / f"instance_{next(self.numbers)}"
        return Instance(Database(folder, cluster), size, (upstream or self.upstream).url("/mcp") if gateway else None)

    def compare(self, *starts: Start, pace: Pace | None = None) -> list[Figures]:
        with ExitStack() as stack:
            results = take_turns([start(stack) for start in starts], pace or self.pace)
        for figures in results:
            self.report.load(figures)
        return results

    def ours(
        self,
        name: str,
        instance: Instance,
        work: Work | Callable[[Server], Work],
        beside: Callable[[Server], AbstractContextManager[None]] = lambda _: nullcontext(),
        in_front: Callable[[Server], AbstractContextManager[Server]] = nullcontext,
        core: int | str = SERVER_CORE,
    ) -> Start:
        """On a server of its own, up to its shutdown, so that every batched write is paid for and can be counted."""

        def start(stack: ExitStack) -> Side:
            before, own = instance.records(), stack.enter_context(instance.serving(core))
            server = stack.enter_context(in_front(own))
            made = work(own) if callable(work) else work

            def finish(answered: int) -> None:
                self.peaks.append(own.megabytes("VmHWM"))
                own.stop()
                if (kind := made.recorded_in) and (recorded := instance.records()[kind] - before[kind]) < answered:
                    self.faults.append(f"{name}: only {recorded} of {answered} requests are in the {kind} records.")

            return Side(name, server, partial(made.on, server), made.order == "rotate", finish, beside(server))

        return start


def peer(name: str, program: AbstractContextManager[Server], work: Work | Callable[[Server], Work]) -> Start:
    def start(stack: ExitStack) -> Side:
        server = stack.enter_context(program)
        return Side(name, server, partial((work(server) if callable(work) else work).on, server))

    return start


def checks(instance: Instance, action: str = READ, keys: Iterable[str] | None = None, **more: object) -> Work:
    bodies = (json.dumps({"token": key, "action": action, **more}) for key in keys or instance.keys())
    work = Work("/v1/check", JSON, '"allowed":true', [(instance.as_resource, body) for body in bodies])
    return work if more.get("dry_run") else replace(work, recorded_in="audit" if action in (CREATE, PAID) else "usage")


def tool_calls(credentials: Iterable[str], **params: object) -> Work:
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": READ, **params}}
    body = json.dumps(call, separators=(",", ":"))
    return Work("/mcp/studio", JSON, '"done"', [(f"Bearer {it}", body) for it in credentials], recorded_in="usage")


def peer_clients(number: int = IN_USE) -> list[str]:
    return [basic(f"client{each}", f"secret{each}") for each in range(number)]


def access_tokens(server: Server, clients: Sequence[str]) -> list[str]:
    with closing(Client(server)) as client:
        form = {"grant_type": "client_credentials"}
        return [client.token(form, {"Authorization": header})["access_token"] for header in clients]
