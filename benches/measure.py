"""Runs valetkey and its peers one after another under the same load. benches/run installs them and calls this."""

import json
import os
import resource
import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import calls
import forward_auth
import lists as every_list
import peers
import reader
from client import Client, basic, open_streams, refresh_bodies, revoking
from instance import IN_USE, LARGE, TEAM, USUAL, Instance, Size
from load import FORM, JSON, Work, load
from programs import CLIENT_CORE, Server
from report import Report

from databases import Database, postgres

DATABASES = ["SQLite", "PostgreSQL"]
WARM_UP_SECONDS = 5
# With 10,000 keys in use, valetkey writes their counts every 25 seconds. A shorter run would overweigh the last batch.
LONGER = 3
READ, CREATE, PAID, UNLISTED, RULED = "list_media", "draw_image", "render_film", "unlisted_tool", "find_media"
ARGUMENTS = {
    "kind": "film",
    "limit": 20,
    "path": "/srv/media/public/2026/dawn.mp4",
    "notify": "editor@example.com",
    "tag": "trailer-2",
}
TOOL_CALL = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": READ}})
CLIENT_CREDENTIALS = "grant_type=client_credentials"


class Bench:
    def __init__(self, stack: ExitStack, seconds: int) -> None:
        self.stack, self.seconds, self.report = stack, seconds, Report()
        self.folder = Path(stack.enter_context(TemporaryDirectory()))
        self.upstream = stack.enter_context(peers.nginx_answering(CLIENT_CORE))
        self.postgres = cache(lambda: stack.enter_context(postgres()))
        self.faults: list[str] = []
        self.numbers = count()
        self.instance = cache(self.fill)

    def fill(self, database: str, size: Size) -> Instance:
        return self.fill_on(self.postgres() if database == "PostgreSQL" else None, size)

    def fill_on(self, cluster: Server | None, size: Size) -> Instance:
        folder = self.folder / f"instance_{next(self.numbers)}"
        return Instance(Database(folder, cluster), size, self.upstream.url("/mcp"))

    def warm_up(self, server: Server, work: Work) -> int:
        return load(server, work, min(WARM_UP_SECONDS, self.seconds)).answered if work.order == "rotate" else 0

    def measure_peer(self, name: str, server: Server, work: Work) -> None:
        self.warm_up(server, work)
        self.report.add(name, load(server, work, self.seconds))

    def measure(
        self,
        name: str,
        instance: Instance,
        work: Work | Callable[[Server], Work],
        beside: Callable[[Server], AbstractContextManager[None]] | None = None,
        in_front: Callable[[Server], AbstractContextManager[Server]] = nullcontext,
    ) -> None:
        """On a server of its own, up to its shutdown, so that every batched write is paid for and can be counted."""
        before = instance.records()
        with instance.serving() as own, in_front(own) as server:
            work = work(own) if callable(work) else work
            answered = self.warm_up(server, work)
            seconds = LONGER * self.seconds if work.order == "rotate" else self.seconds
            figures = load(server, work, seconds, beside(server) if beside else None, stop=True)
        answered += figures.answered
        if (kind := work.recorded_in) and (recorded := instance.records()[kind] - before[kind]) < answered:
            self.faults.append(f"{name}: only {recorded} of {answered} requests are in the {kind} records.")
        else:
            self.report.add(name, figures)

    def measure_checks(self, name: str, instance: Instance, action: str = READ) -> None:
        self.measure(name, instance, checks(instance, instance.keys(), action))


def checks(instance: Instance, keys: Iterable[str], action: str = READ) -> Work:
    # Writing its audit record would hide what an unlisted action costs.
    more = ',"dry_run":true' if action == UNLISTED else ""
    requests = [(instance.as_resource, f'{{"token":"{key}","action":"{action}"{more}}}') for key in keys]
    work = Work("/v1/check", JSON, '"allowed":true', requests)
    return work if action == UNLISTED else replace(work, recorded_in="usage" if action == READ else "audit")


def tool_calls(credentials: Iterable[str]) -> Work:
    requests = [(f"Bearer {credential}", TOOL_CALL) for credential in credentials]
    return Work("/mcp/studio", JSON, '"done"', requests, recorded_in="usage")


def peer_clients() -> list[str]:
    return [basic(f"client{number}", f"secret{number}") for number in range(IN_USE)]


def access_tokens(server: Server, clients: list[str]) -> list[str]:
    with closing(Client(server)) as client:
        form = {"grant_type": "client_credentials"}
        return [client.token(form, {"Authorization": header})["access_token"] for header in clients]


def floors(bench: Bench) -> None:
    """nginx's fixed answer, and better-auth"""
    instance = bench.instance("SQLite", USUAL)
    with peers.nginx_answering() as server:
        work = Work("/", JSON, "done", checks(instance, instance.keys()).requests)
        bench.measure_peer("nginx, fixed answer", server, work)
    with peers.better_auth(bench.folder, IN_USE) as server:
        requests = [("", json.dumps({"key": key})) for key in (bench.folder / "keys.txt").read_text().split()]
        bench.measure_peer("better-auth, verify a key", server, Work("/", JSON, '"valid":true', requests))


def check(bench: Bench) -> None:
    """/v1/check of a key, on both databases"""
    for database in DATABASES:
        bench.measure_checks(f"check, {database}", bench.instance(database, USUAL))


def rules(bench: Bench) -> None:
    """a check with five rules on its arguments, beside one with none"""
    instance = bench.instance("SQLite", USUAL)

    def work(action: str, **more: object) -> Work:
        # Few keys, so that no batch of their counts weighs on a single round.
        bodies = [json.dumps({"token": key, "action": action, **more}) for key in instance.keys(100)]
        return Work("/v1/check", JSON, '"allowed":true', [(instance.as_resource, body) for body in bodies])

    works = [work(RULED, arguments=ARGUMENTS), work(READ, arguments=ARGUMENTS), work(READ)]
    with instance.serving() as server:
        bench.warm_up(server, works[0])
        rounds = [[load(server, work, 2).cpu_microseconds for work in works] for _ in range(bench.seconds)]
    for column, other, most in [(1, "the same arguments and no rules", 1.3), (2, "no arguments", None)]:
        ratios = sorted(row[0] / row[column] for row in rounds)
        name = f"CPU time of a check with five rules ÷ with {other} (rounds: {ratios[0]:.2f} to {ratios[-1]:.2f})"
        bench.report.bound(name, statistics.median(ratios), most)


def teams(bench: Bench) -> None:
    """a check with 10,000 users in 500 groups, beside one without groups"""
    for database in DATABASES:
        grouped, plain = bench.fill(database, TEAM), bench.fill(database, TEAM)
        grouped.add_groups(500, for_each_user=5)
        with grouped.serving() as first, plain.serving() as second:
            # A dry run is not counted, so no batch of counts weighs on a single round.
            turns = [(first, dry_runs(grouped)), (second, dry_runs(plain))]
            for server, work in turns:
                bench.warm_up(server, work)
            rounds = [[load(*turn, 2).cpu_microseconds for turn in turns] for _ in range(2 * bench.seconds)]
        ratios = sorted(with_groups / without for with_groups, without in rounds)
        name = f"CPU time of a check with groups ÷ without, {database} (rounds: {ratios[0]:.2f} to {ratios[-1]:.2f})"
        bench.report.bound(name, statistics.median(ratios), 1.05)


def dry_runs(instance: Instance) -> Work:
    bodies = [json.dumps({"token": key, "action": READ, "dry_run": True}) for key in instance.keys()]
    return Work("/v1/check", JSON, '"allowed":true', [(instance.as_resource, body) for body in bodies])


def recording(bench: Bench) -> None:
    """a check with the record of calls, beside one with record_reads off"""
    for database in DATABASES:
        # With many keys a batch is written once a minute, and a shorter run would overweigh the last.
        for keys, rounds in [(IN_USE, 6 * bench.seconds), (10, 2 * bench.seconds)]:
            # A cluster for each, so that its CPU time is one server's.
            with ExitStack() as stack:
                clusters = [stack.enter_context(postgres()) if database == "PostgreSQL" else None for _ in range(2)]
                instances = [bench.fill_on(cluster, USUAL) for cluster in clusters]
                on, off = ((instance, checks(instance, instance.keys(keys))) for instance in instances)
                lost, in_run = calls.cost_of_recording(on, off, rounds)
            name = f"Speed that a check loses to its record, %, {keys:,} keys, {database}"
            bench.report.bound(f"{name} (half the time idle: {100 * in_run:.1f})", 100 * lost, 10)


def activity(bench: Bench) -> None:
    """each filter and an export, with ten million records of calls"""
    for database in DATABASES:
        instance = bench.fill(database, USUAL)
        calls.fill(instance.database, instance.made_at, calls.RECORDS)
        instance.database.settle()
        for name, first, later in calls.page_times(instance):
            bench.report.bound(f"Activity page for {name}, ms, {database} (at first {first:.0f})", later, 200)
        for query in [{"level": "create"}, {}]:
            records, per_second, megabytes = calls.export(instance, query)
            if not query and records != calls.RECORDS:
                bench.faults.append(f"The export from {database} has {records} records.")
            name = f"Memory for an export of {records:,} records, MB, {database} ({per_second:,.0f} a second)"
            bench.report.bound(name, megabytes, None)


def lists(bench: Bench) -> None:
    """every list, with a million keys and ten million audit records"""
    with TemporaryDirectory() as folder:
        bench.faults += every_list.run(Path(folder))


def introspect(bench: Bench) -> None:
    """/introspect of an access token, beside oidc-provider"""

    def work(server: Server, path: str, asker: str, clients: list[str]) -> Work:
        requests = [(asker, f"token={token}") for token in access_tokens(server, clients)]
        return Work(path, FORM, '"active":true', requests, recorded_in="usage")

    with peers.oidc_provider(IN_USE, "opaque") as server:
        theirs = work(server, "/token/introspection", peer_clients()[0], peer_clients())
        bench.measure_peer("oidc-provider, introspect", server, theirs)
    instance = bench.fill("SQLite", USUAL)
    clients = instance.add_machine_clients()
    bench.measure("introspect", instance, lambda server: work(server, "/introspect", instance.as_resource, clients))


def issue(bench: Bench) -> None:
    """ES256 tokens by client credentials, beside oidc-provider"""

    def work(clients: list[str]) -> Work:
        return Work("/token", FORM, '"access_token":"eyJ', [(header, CLIENT_CREDENTIALS) for header in clients])

    with peers.oidc_provider(IN_USE, "jwt") as server:
        bench.measure_peer("oidc-provider, issue", server, work(peer_clients()))
    instance = bench.fill("SQLite", USUAL)
    bench.measure("issue", instance, work(instance.add_machine_clients()))


def gateway(bench: Bench) -> None:
    """tools/call through the gateway, beside nginx and oauth2-proxy"""
    instance = bench.fill("SQLite", USUAL)
    clients = instance.add_machine_clients()
    with peers.nginx_proxying(bench.upstream) as server:
        bench.measure_peer("nginx, plain proxy", server, tool_calls(instance.keys()))
    with peers.oidc_provider(IN_USE, "jwt") as issuer, peers.oauth2_proxy(issuer, bench.upstream) as server:
        bench.measure_peer("oauth2-proxy", server, tool_calls(access_tokens(issuer, peer_clients())))
    bench.measure("gateway, keys", instance, tool_calls(instance.keys()))
    bench.measure("gateway, tokens", instance, lambda server: tool_calls(access_tokens(server, clients)))


def forwarding(bench: Bench) -> None:
    """a GET through nginx that asks valetkey, beside the same nginx asking oauth2-proxy or a fixed answer"""
    instance = bench.fill("SQLite", USUAL)
    clients = instance.add_machine_clients()
    forward_auth.add_routes(instance)

    def gets(credentials: Iterable[str]) -> Work:
        requests = [(f"Bearer {credential}", "") for credential in credentials]
        return Work(forward_auth.PATH, "", '"done"', requests, recorded_in="usage")

    def in_front(path: str) -> Callable[[Server], AbstractContextManager[Server]]:
        return partial(forward_auth.through_nginx, bench.upstream, path, instance.resource_secret)

    with peers.nginx("return 204;") as fixed, in_front("/")(fixed) as server:
        bench.measure_peer("nginx asking a fixed answer", server, gets(instance.keys()))
    with peers.oidc_provider(IN_USE, "jwt") as issuer, peers.oauth2_proxy(issuer, bench.upstream) as peer:
        with in_front("/oauth2/auth")(peer) as server:
            bench.measure_peer("nginx asking oauth2-proxy", server, gets(access_tokens(issuer, peer_clients())))
    ours = in_front("/v1/forward-auth")
    bench.measure("forward-auth, keys", instance, gets(instance.keys()), in_front=ours)
    bench.measure("forward-auth, tokens", instance, lambda it: gets(access_tokens(it, clients)), in_front=ours)


def following(bench: Bench) -> None:
    """a read call to a Rust server whose guard follows the feed, beside one that asks each time, and one with none"""
    for keys in [100, IN_USE]:
        sides = reader.compare(lambda: bench.fill("SQLite", USUAL), keys, bench.seconds)
        reader.add_to(bench.report, f"{keys:,} keys", sides)


def writes(bench: Bench) -> None:
    """refreshes, audited calls and paid calls, on both databases"""

    def refreshes(server: Server) -> Work:
        # A grant may be refreshed 120 times a minute.
        requests = [("", body) for body in refresh_bodies(server, 150 * bench.seconds)]
        return Work("/token", FORM, '"refresh_token"', requests, "chain")

    # Each on a new database, which the one before has not filled.
    for database in DATABASES:
        bench.measure_checks(f"create call, {database}", bench.fill(database, USUAL), CREATE)
        bench.measure_checks(f"paid call, {database}", bench.fill(database, USUAL), PAID)
        bench.measure(f"refresh, {database}", bench.fill(database, USUAL), refreshes)


def large(bench: Bench) -> None:
    """a million keys, and ten times the catalog, users and audit rows"""
    bench.measure_checks("unlisted action, SQLite", bench.instance("SQLite", USUAL), UNLISTED)
    bench.measure_checks("unlisted action, large SQLite", bench.instance("SQLite", LARGE), UNLISTED)
    for database in DATABASES:
        instance = bench.instance(database, LARGE)
        bench.measure_checks(f"check, large {database}", instance)
        bench.measure_checks(f"create call, large {database}", instance, CREATE)
        bench.measure_checks(f"paid call, large {database}", instance, PAID)
        keys = instance.keys(LARGE.keys)
        bench.measure(f"each key once, {database}", instance, replace(checks(instance, keys), order="once"))
        beside = partial(revoking, as_resource=instance.as_resource, keys=keys[IN_USE:], per_second=50)
        bench.measure(f"check during revocations, large {database}", instance, checks(instance, keys[:IN_USE]), beside)


def footprint(bench: Bench) -> None:
    """time to the first answer, idle memory, and memory with 1,000 open streams"""
    instance, starts = bench.instance("SQLite", USUAL), []
    for _ in range(5):
        with peers.oidc_provider(1, "jwt") as peer, instance.serving() as server:
            time.sleep(1)
            starts.append((server.seconds_to_answer, peer.seconds_to_answer, server.megabytes()))
    ours, theirs, idle = (statistics.median(values) for values in zip(*starts, strict=True))
    bench.report.bound(f"First answer ({ours * 1000:.0f} ms) ÷ oidc-provider's", ours / theirs, 0.25)
    bench.report.bound("Idle memory, MB", idle, 25)
    with peers.endless_streams() as upstream:
        instance = Instance(Database(bench.folder / "streams"), USUAL, upstream.url("/mcp"))
        with instance.serving() as server, open_streams(server, instance.keys(1000)):
            time.sleep(2)
            bench.report.bound("Memory with 1,000 open streams, MB", server.megabytes(), None)


GROUPS: list[Callable[[Bench], None]] = [
    floors,
    check,
    rules,
    teams,
    recording,
    introspect,
    issue,
    gateway,
    forwarding,
    following,
    writes,
    large,
    activity,
    lists,
    footprint,
]


def main() -> None:
    groups = {group.__name__: group for group in GROUPS}
    parser = ArgumentParser(prog="benches/run")
    parser.add_argument("--seconds", type=int, default=10, help=f"of a measurement; ours take {LONGER} times this")
    listed = "; ".join(f"{name}: {group.__doc__}" for name, group in groups.items())
    parser.add_argument("groups", nargs="*", choices=[[], *groups], default=[], metavar="GROUP", help=listed)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {CLIENT_CORE})
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        bench = Bench(stack, arguments.seconds)
        for name in arguments.groups or groups:
            groups[name](bench)
        bench.report.print_targets()
    if bench.faults:
        raise SystemExit("\n".join(bench.faults))


if __name__ == "__main__":
    main()
