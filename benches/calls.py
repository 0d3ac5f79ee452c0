"""How the record of calls reads with ten million records."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from urllib.parse import urlencode

from client import PASSWORD, Client
from instance import Instance
from programs import Server

from databases import Database

RECORDS = 10_000_000
DAY = 86_400_000
# Less than call_retention, so that no sweep runs beside the measurement.
SPAN = 80 * DAY
PAGE_ROUNDS = 5
# The filters that find nothing, which is the most work.
EMPTY = ("an action that none has", "the busiest credential's refusals")


def fill(database: Database, made_at: int, records: int) -> None:
    """The oldest tenth are user0's, who then falls silent. Key 1 makes a fifth of the rest, and the others are spread
    over 10,000 keys and 1,000 actions. One in ten thousand is blocked."""
    key = f"CASE WHEN i < {records // 10} THEN 0 WHEN i % 5 = 0 THEN 1 ELSE 1 + i * 7919 % 9999 END"
    user = "CASE WHEN k = 0 THEN 0 ELSE 1 + (k - 1) % 999 END"
    outcome = "CASE WHEN i % 10000 = 7 THEN 'blocked_action' WHEN i % 50 = 3 THEN 'tool_error' ELSE 'ok' END"
    columns = {
        "id": database.id("call", "at", "i"),
        "at": "at",
        "count": "1",
        "user_id": database.id("usr", made_at, user),
        "username": f"'user' || ({user})",
        "folded_user": f"'user' || ({user})",
        "credential_id": database.id("key", made_at, "k"),
        "credential_name": "'Job ' || k",
        "folded_credential": "'job ' || k",
        "client_id": f"CASE WHEN k % 2 = 1 THEN {database.id('cli', made_at, 'k % 100')} END",
        "resource_id": "'res_studio'",
        "resource": "CASE WHEN i % 1000 = 1 THEN 'archive' ELSE 'studio' END",
        "action": "CASE WHEN i % 20 = 9 THEN 'resources/read' ELSE 'tool_' || (i * 31 % 997) END",
        "uri": "CASE WHEN i % 20 = 9 THEN 'file:///' || (i % 4999) END",
        "unlisted": "FALSE",
        "class": "CASE WHEN i % 10000 = 7 THEN 'refused' WHEN i % 10 = 2 THEN 'create' ELSE 'read' END",
        "outcome": outcome,
        "micros": "1000 + i % 90000",
        "address": "'192.0.2.1'",
    }
    database.fill("calls", records, columns, at=f"{made_at - SPAN} + i * {SPAN // records}", k=key)


def filters(instance: Instance) -> dict[str, dict[str, str]]:
    day = datetime.fromtimestamp((instance.made_at - SPAN // 2) / 1000, UTC).date().isoformat()
    return {
        "none": {},
        "a user": {"user": "user7"},
        "a user with only old records": {"user": "user0"},
        "a credential": {"credential": instance.id("key", 77)},
        "the busiest credential": {"credential": instance.id("key", 1)},
        "a credential's name": {"credential": "Job 77"},
        "a client": {"client": instance.id("cli", 77)},
        "a client's name": {"client": "Job 77"},
        "the busiest resource": {"resource": "studio"},
        "a rare resource": {"resource": "archive"},
        "an action": {"action": "tool_7"},
        "an action that none has": {"action": "absent"},
        "a URI": {"uri": "file:///9"},
        "a usual outcome": {"outcome": "ok"},
        "a rare outcome": {"outcome": "blocked_action"},
        "any refusal": {"outcome": "refused"},
        "a level": {"level": "create"},
        "a day long ago": {"since": day, "until": day},
        "the busiest credential's refusals": {"credential": instance.id("key", 1), "outcome": "refused"},
        "the busiest user's changes": {"user": "user1", "level": "create"},
        "a user on that day": {"user": "user7", "since": day, "until": day},
    }


def signed_in(server: Server) -> Client:
    client = Client(server)
    client.submit("/login", {"username": "admin", "password": PASSWORD})
    return client


def page_times(instance: Instance) -> Iterator[tuple[str, float, float]]:
    """For each filter, the milliseconds of the whole Activity page: the first time, and the median of those after."""
    with instance.serving() as server, closing(signed_in(server)) as client:
        for name, query in filters(instance).items():
            times = []
            for _ in range(1 + PAGE_ROUNDS):
                began = time.monotonic()
                page = client.send(f"/admin/activity?{urlencode(query)}")
                times.append(1000 * (time.monotonic() - began))
            if ('class="sentence"' in page) == (name in EMPTY):
                raise SystemExit(f"The page for {name} has the wrong records.")
            yield name, times[0], statistics.median(times[1:])


def export(instance: Instance, query: dict[str, str]) -> tuple[int, float, float]:
    """On a server of its own: the records, their number a second, and the most megabytes that the export added."""
    with instance.serving() as server, closing(signed_in(server)) as client:
        cookies = "; ".join(map("=".join, client.cookies.items()))
        before, began, lines, peak = server.megabytes(), time.monotonic(), 0, 0.0
        client.connection.request("GET", f"/admin/activity/export?{urlencode(query)}", headers={"Cookie": cookies})
        answer = client.connection.getresponse()
        while chunk := answer.read(1 << 22):
            lines, peak = lines + chunk.count(b"\n"), max(peak, server.megabytes())
        return lines, lines / (time.monotonic() - began), peak - before
