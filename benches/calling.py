"""The groups about what every call of an assistant passes through: a check, the gateway, forward-auth or a guard."""

import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import forward_auth
import peers
import reader
from bench import DATABASES, READ, RULED, Bench, access_tokens, checks, peer, peer_clients, tool_calls
from client import open_stream
from instance import IN_USE, Instance
from load import Work
from programs import BOTH_CORES, Server

ARGUMENTS = {
    "kind": "film",
    "limit": 20,
    "path": "/srv/media/public/2026/dawn.mp4",
    "notify": "editor@example.com",
    "tag": "trailer-2",
}
LARGE_BODY = 4_000_000
STREAMS = 1_000


def check(bench: Bench) -> None:
    """/v1/check of a key on both databases, beside nginx's fixed answer"""
    for database in DATABASES:
        work = checks(instance := bench.instance(database))
        nginx = peer("nginx, fixed answer", peers.nginx_answering(), replace(work, success="done"))
        ours, theirs = bench.compare(bench.ours(f"check, {database}", instance, work), nginx)
        bench.report.speed(ours, theirs, 0.65)


def gateway(bench: Bench) -> None:
    """tools/call through the gateway: with keys beside nginx, and with tokens beside oauth2-proxy"""
    instance = bench.fill()
    work, clients = tool_calls(instance.keys()), instance.add_machine_clients()[: bench.tokens_in_use]
    nginx = peer("nginx, plain proxy", peers.nginx_proxying(bench.upstream), work)
    ours, theirs = bench.compare(bench.ours("gateway, keys", instance, work), nginx)
    bench.report.speed(ours, theirs, 0.5)
    with peers.oidc_provider(len(clients), "jwt") as issuer:
        work = tool_calls(access_tokens(issuer, peer_clients(len(clients))))
        with_tokens = bench.ours("gateway, tokens", instance, lambda it: tool_calls(access_tokens(it, clients)))
        ours, theirs = bench.compare(
            with_tokens, peer("oauth2-proxy", peers.oauth2_proxy(issuer, bench.upstream), work)
        )
    bench.report.speed(ours, theirs, 10)


def floors(bench: Bench) -> None:
    """the least that a check and a gateway call can cost on hyper, beside nginx"""
    instance = bench.instance("SQLite")
    Path(keys := bench.folder / "floor.txt").write_text("\n".join(instance.keys()))
    work = checks(instance)
    nginx = peer("nginx, fixed answer", peers.nginx_answering(), replace(work, success="done"))
    ours, theirs = bench.compare(peer("bare hyper, check", peers.bare_hyper(keys), work), nginx)
    bench.report.speed(ours, theirs)
    work = tool_calls(instance.keys())
    nginx = peer("nginx, plain proxy", peers.nginx_proxying(bench.upstream), work)
    ours, theirs = bench.compare(peer("bare hyper, gateway", peers.bare_hyper(keys, bench.upstream), work), nginx)
    bench.report.speed(ours, theirs)
    with peers.streaming_upstream() as upstream, peers.bare_hyper(keys, upstream) as server:
        bench.report.bound("Memory for each idle stream on bare hyper, KB", kilobytes_a_stream(server, instance))


def events(bench: Bench) -> None:
    """a gateway call that is answered with an event stream, beside nginx"""
    with peers.streaming_upstream() as upstream:
        work = tool_calls((instance := bench.fill(upstream=upstream)).keys())
        nginx = peer("nginx, events", peers.nginx_proxying(upstream), work)
        ours, theirs = bench.compare(bench.ours("gateway, events", instance, work), nginx)
        bench.report.speed(ours, theirs)


def bodies(bench: Bench) -> None:
    """a gateway call of 4 MB of small objects, beside one of a single string"""
    item = {"id": 1234, "name": "dawn.mp4", "public": True}
    items = [item] * (LARGE_BODY // len(json.dumps(item, separators=(",", ":")) + ","))
    with peers.streaming_upstream() as upstream:
        sides = []
        for name, value in [("4 MB of small objects", items), ("4 MB in one string", "a" * LARGE_BODY)]:
            work = tool_calls((instance := bench.fill(upstream=upstream)).keys(2), arguments={"value": value})
            sides.append(bench.ours(name, instance, replace(work, connections=2)))
        objects, string = bench.compare(*sides)
    bench.report.cost(objects, string, 3)


def cores(bench: Bench) -> None:
    """checks on a server that has both cores, and so shares one with wrk, beside one that has one"""
    first, second = bench.fill(), bench.fill()
    on_two = bench.ours("check, two cores", first, checks(first), core=BOTH_CORES)
    two, one = bench.compare(on_two, bench.ours("check, one core", second, checks(second)))
    bench.report.cost(two, one)
    bench.report.bound("Checks a second on two cores ÷ on one", two.per_second / one.per_second)
    for figures in (two, one):
        bench.report.bound(f"wrk's share of the two cores, %: {figures.name}", 100 * figures.generator_share / 2)


def footprint(bench: Bench) -> None:
    """time to the first answer, idle memory, and memory for each idle stream"""
    starts = []
    with peers.streaming_upstream() as upstream:
        instance = bench.fill(upstream=upstream)
        for _ in range(3):
            with peers.oidc_provider(1, "jwt") as other, instance.serving() as server:
                time.sleep(1)
                starts.append(
                    (server.seconds_to_answer, other.seconds_to_answer, server.megabytes(), server.megabytes("RssAnon"))
                )
        ours, theirs, idle, own = (statistics.median(values) for values in zip(*starts, strict=True))
        bench.report.bound(f"First answer ({ours * 1000:.0f} ms) ÷ oidc-provider's", ours / theirs, 0.25)
        bench.report.bound("Idle memory, MB", idle, 25)
        bench.report.bound("Of that, MB that are no mapped program", own)
        with instance.serving() as server:
            bench.report.bound("Memory for each idle stream, KB", kilobytes_a_stream(server, instance), 20)


def kilobytes_a_stream(server: Server, instance: Instance) -> float:
    """Each has a key of its own. The first stream brings the code into memory, and does not count."""
    first, *others = instance.keys(1 + STREAMS)
    with open_stream(server, first), ExitStack() as streams:
        time.sleep(1)
        before = server.megabytes()
        for key in others:
            streams.enter_context(open_stream(server, key))
        time.sleep(1)
        return 1000 * (server.megabytes() - before) / STREAMS


def rules(bench: Bench) -> None:
    """a check with five rules on its arguments, beside one with none"""
    sides = []
    for name, action in [("check, five rules", RULED), ("check, no rules", READ)]:
        instance = bench.fill()
        sides.append(bench.ours(name, instance, checks(instance, action, instance.keys(100), arguments=ARGUMENTS)))
    ruled, plain = bench.compare(*sides)
    bench.report.cost(ruled, plain, 1.3)


def recording(bench: Bench) -> None:
    """a check with the record of calls, beside one with record_reads off"""
    for database in DATABASES:
        on, off = bench.fill(database), bench.fill(database)
        off.command("settings", "set", "record_reads", "off")
        recorded, unrecorded = bench.compare(
            bench.ours(f"check, {database}", on, checks(on)),
            bench.ours(f"unrecorded check, {database}", off, checks(off)),
        )
        bench.report.speed(recorded, unrecorded, 0.9)
        if on.database.number("SELECT SUM(count) FROM calls") != on.records()["usage"]:
            bench.faults.append(f"On {database}, the record of calls does not hold every check.")


def forwarding(bench: Bench) -> None:
    """a GET through nginx that asks valetkey, beside the same nginx asking oauth2-proxy or a fixed answer"""
    first, second = bench.fill(), bench.fill()
    clients = second.add_machine_clients()

    def gets(credentials: Iterable[str]) -> Work:
        requests = [(f"Bearer {credential}", "") for credential in credentials]
        return Work(forward_auth.PATH, "", '"done"', requests, recorded_in="usage")

    def in_front(path: str, of: Instance) -> Callable[[Server], AbstractContextManager[Server]]:
        return partial(forward_auth.through_nginx, bench.upstream, path, of.resource_secret)

    @contextmanager
    def asking(path: str, program: AbstractContextManager[Server]) -> Iterator[Server]:
        with program as asked, in_front(path, first)(asked) as server:
            yield server

    forward_auth.add_routes(first)
    forward_auth.add_routes(second)
    path = "/v1/forward-auth"
    with peers.oidc_provider(IN_USE, "jwt") as issuer:
        oauth2_proxy = asking("/oauth2/auth", peers.oauth2_proxy(issuer, bench.upstream))
        keys, tokens, fixed, theirs = bench.compare(
            bench.ours("forward-auth, keys", first, gets(first.keys()), in_front=in_front(path, first)),
            bench.ours(
                "forward-auth, tokens",
                second,
                lambda server: gets(access_tokens(server, clients)),
                in_front=in_front(path, second),
            ),
            peer("nginx asking a fixed answer", asking("/", peers.nginx("return 204;")), gets(first.keys())),
            peer("nginx asking oauth2-proxy", oauth2_proxy, gets(access_tokens(issuer, peer_clients()))),
        )
    bench.report.speed(keys, theirs, 5)
    bench.report.speed(tokens, theirs, 5)
    bench.report.speed(fixed, theirs)


def following(bench: Bench) -> None:
    """a read call to a Rust server whose guard follows the feed, beside one that asks each time, and one with none"""
    follows, asks, unguarded = bench.compare(*(reader.side(guard, bench.fill()) for guard in reader.NAMES))
    bench.report.speed(follows, asks, 20)
    bench.report.speed(unguarded, asks)
