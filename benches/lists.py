"""Times every list with a million keys and ten million audit records, and fails if an answer takes over 200 ms."""

import json
import os
import re
import statistics
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from html import unescape
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

from client import PASSWORD, Client
from company import Company
from instance import serving_valetkey
from list_cases import Case, cases
from programs import CLIENT_CORE, Server, free_port

from databases import Database, postgres

TARGET_MILLISECONDS = 200
# PostgreSQL may plan a statement differently once it has run five times.
ROUNDS = 6
DATABASES = ("SQLite", "PostgreSQL")


@dataclass
class Times:
    """In milliseconds."""

    median: float
    worst: float
    # How many it took until the page was full, or the search at its end.
    requests: int


class Visitors:
    def __init__(self, stack: ExitStack, server: Server, key: str) -> None:
        self.stack, self.server, self.key = stack, server, key
        self.clients: dict[str, Client] = {}

    def signed_in(self, name: str) -> Client:
        if name not in self.clients:
            self.clients[name] = self.stack.enter_context(closing(Client(self.server)))
            self.clients[name].submit("/login", {"username": name, "password": PASSWORD})
        # The server has closed a connection that was idle for long.
        self.clients[name].connection.close()
        return self.clients[name]

    def ask(self, case: Case, further: str | None) -> tuple[float, str]:
        """The milliseconds and the answer. `further` is where an unfinished search goes on."""
        path, headers = case.path, {}
        arguments = case.query | ({"cursor": further} if further else {})
        if path.startswith("/webmcp"):
            headers = {"Valetkey-Arguments": quote(json.dumps(arguments))}
        elif path.startswith("/v1/"):
            path, headers = f"{path}?{urlencode(arguments)}", {"Authorization": f"Bearer {self.key}"}
        else:
            path = further or f"{path}?{urlencode(case.query)}"
        client = self.signed_in(case.user)
        began = time.perf_counter()
        answer = client.send(path, headers=headers, status=case.status)
        return 1000 * (time.perf_counter() - began), answer

    def search(self, case: Case) -> list[float]:
        """Goes on wherever the search stops, and checks what it has found by then."""
        times, answers, further = [], "", None
        while True:
            milliseconds, answer = self.ask(case, further)
            times.append(milliseconds)
            answers += answer
            if not (further := way_further(answer)):
                break
        if (case.marker in answers) != case.finds:
            raise SystemExit(f"{case} {'lacks' if case.finds else 'has'} {case.marker!r}:\n{answer[-3000:]}")
        return times


def way_further(answer: str) -> str | None:
    if link := re.search(r'id="search-further" href="([^"]*)"', answer):
        return unescape(link[1])
    cursor = re.search(r'next_cursor\\?": ?\\?"([\w-]+)', answer)
    return cursor[1] if cursor and "The search has got as far as" in answer else None


def wait_until_idle(server: Server) -> None:
    """A server begins with a clean-up, which reads every credential."""
    for _ in range(60):
        before = server.cpu_seconds()
        time.sleep(1)
        if server.cpu_seconds() - before < 0.05:
            return
    raise SystemExit("The server is still busy after a minute.")


def measure(database: Database, only: str) -> Iterator[tuple[str, Times]]:
    company = Company.open(database)
    with ExitStack() as stack:
        server = stack.enter_context(serving_valetkey(database.variables(), free_port()))
        server.partner = database.postgres
        wait_until_idle(server)
        visitors = Visitors(stack, server, company.key)
        for case in (case for case in cases(company) if re.search(only, str(case))):
            # Untimed, so that what it reads is in the system's cache.
            visitors.search(case)
            whole = visitors.search(case)
            first = [whole[0], *(visitors.ask(case, None)[0] for _ in range(ROUNDS - 1))]
            yield str(case), Times(statistics.median(first), max(first + whole), len(whole))


def run(folder: Path, databases: tuple[str, ...] = DATABASES, only: str = "") -> list[str]:
    """Prints a table for each database, and returns what was too slow."""
    folder.mkdir(parents=True, exist_ok=True)
    # PostgreSQL may run as another user.
    folder.chmod(folder.stat().st_mode | 0o011)
    faults = []
    for name in databases:
        print(f"\n| {name} | Median ms | Worst ms | Requests |\n|---|--:|--:|--:|", flush=True)
        with postgres(folder / "cluster") if name == "PostgreSQL" else nullcontext() as cluster:
            for case, times in measure(Database(folder / name.lower(), cluster), only):
                print(f"| {case} | {times.median:.0f} | {times.worst:.0f} | {times.requests} |", flush=True)
                if times.worst > TARGET_MILLISECONDS:
                    faults.append(f"{case} took {times.worst:.0f} ms on {name}.")
    return faults


def main() -> None:
    parser = ArgumentParser(prog="benches/lists", description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="fill the databases there, or use those that are")
    parser.add_argument("--database", choices=DATABASES, help="only this one")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the rows that match")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    with nullcontext(arguments.keep) if arguments.keep else TemporaryDirectory() as kept_in:
        folder = Path(kept_in).resolve()
        faults = run(folder, (arguments.database,) if arguments.database else DATABASES, arguments.only)
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
