"""The groups about much data: many keys, users, groups and records."""

import json
import statistics
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import calls
import lists as every_list
import peers
from bench import CREATE, DATABASES, PAID, READ, UNLISTED, Bench, checks, peer
from client import revoking
from instance import IN_USE, LARGE, TEAM, Instance
from load import JSON, Work
from programs import Server


def beside_usual(bench: Bench, name: str, database: str, action: str, least: float, **more: object) -> None:
    # Behind the gateway, an unlisted action would wait for the upstream's list of tools.
    sizes = [
        (f"{name}, large {database}", bench.instance(database, LARGE, gateway=False)),
        (f"{name}, {database}", bench.fill(database, gateway=False)),
    ]
    ours, usual = bench.compare(*(bench.ours(side, it, checks(it, action, None, **more)) for side, it in sizes))
    bench.report.speed(ours, usual, least)


def large(bench: Bench) -> None:
    """checks at a million keys, and ten times the catalog, users and audit rows"""
    # Writing its audit record would hide what an unlisted action costs.
    beside_usual(bench, "unlisted action", "SQLite", UNLISTED, 0.85, dry_run=True)
    for database in DATABASES:
        beside_usual(bench, "check", database, READ, 0.9)


def writes(bench: Bench) -> None:
    """audited calls and paid calls at a million keys, beside the same at 10,000"""
    for database in DATABASES:
        # A write goes deeper into larger indexes. One that read ten times the rows would come near 0.1.
        beside_usual(bench, "create call", database, CREATE, 0.8)
        beside_usual(bench, "paid call", database, PAID, 0.8)


def once(bench: Bench) -> None:
    """each of a million keys once, so that none is in the cache, beside better-auth"""

    def verifications(folder: Path, _: Server) -> Work:
        requests = [("", json.dumps({"key": key})) for key in (folder / "keys.txt").read_text().split()]
        return Work("/", JSON, '"valid":true', requests)

    for database, least in zip(DATABASES, [15, 8], strict=True):
        instance = bench.instance(database, LARGE, gateway=False)
        work = replace(checks(instance, READ, instance.keys(LARGE.keys)), order="once")
        (folder := bench.folder / f"better-auth beside {database}").mkdir()
        theirs = peer("better-auth, verify a key", peers.better_auth(folder, IN_USE), partial(verifications, folder))
        sides = bench.compare(
            bench.ours(f"each key once, {database}", instance, work), theirs, pace=bench.pace.slower(3)
        )
        bench.report.speed(sides[0], sides[1], least)
        bench.report.bound(f"CPU µs that the target leaves for each key once, {database}", sides[1].median / least)
        bench.report.bound(f"CPU µs of a new key's rows in {database} alone", microseconds_of_first_use(instance))


def microseconds_of_first_use(instance: Instance) -> float:
    """The database's part alone: reading the key and writing its three rows, for a whole batch in four statements."""
    keys, now = 16_000, int(time.time() * 1000)
    chosen = f"SELECT id, fingerprint, user_id, resource_id FROM credentials ORDER BY fingerprint LIMIT {keys}"
    call = {"id": "'call_z' || id", "at": now, "count": 1, "credential_id": "id", "unlisted": "FALSE"}
    call |= dict.fromkeys(["user_id", "username", "folded_user"], "user_id")
    call |= dict.fromkeys(["resource_id", "resource", "credential_name", "folded_credential"], "resource_id")
    call |= {"action": f"'{READ}'", "class": "'read'", "outcome": "'allowed'"}
    work = [
        "SELECT MAX(limits) FROM credentials WHERE fingerprint IN (SELECT fingerprint FROM used)",
        f"INSERT INTO usage SELECT id, {now}, '{READ}', 'allowed', 1 FROM used ORDER BY id",
        f"INSERT INTO recent_uses SELECT id || 'z', {now}, {now} FROM used ORDER BY id",
        f"INSERT INTO calls ({', '.join(call)}) SELECT {', '.join(map(str, call.values()))} FROM used ORDER BY id",
    ]
    setup = [f"CREATE TEMP TABLE used AS {chosen}", "ANALYZE used"]
    return 1e6 * statistics.median(instance.database.cpu_seconds_of(setup, work) for _ in range(3)) / keys


def revocations(bench: Bench) -> None:
    """checks at a million keys while 50 a second are revoked, beside undisturbed ones"""
    for database in DATABASES:
        instance, usual = bench.fill(database, LARGE), bench.instance(database)
        keys = instance.keys(2 * IN_USE)
        beside = partial(revoking, as_resource=instance.as_resource, keys=keys[IN_USE:], per_second=50)
        name, work = f"check during revocations, large {database}", checks(instance, READ, keys[:IN_USE])
        disturbed, calm = bench.compare(
            bench.ours(name, instance, work, beside), bench.ours(f"check, {database}", usual, checks(usual))
        )
        bench.report.speed(disturbed, calm)


def teams(bench: Bench) -> None:
    """a check with 10,000 users in 500 groups, beside one without groups"""
    grouped, plain = bench.fill(size=TEAM), bench.fill(size=TEAM)
    grouped.add_groups(500, for_each_user=5)
    sides = [("check, users in groups", grouped), ("check, users in none", plain)]
    with_groups, without = bench.compare(*(bench.ours(name, it, checks(it)) for name, it in sides))
    bench.report.cost(with_groups, without, 1.05)


def activity(bench: Bench) -> None:
    """each filter and an export, with ten million records of calls"""
    for database in DATABASES:
        instance = bench.fill(database)
        calls.fill(instance.database, instance.made_at, calls.RECORDS)
        instance.database.settle()
        for name, first, later in calls.page_times(instance):
            bench.report.bound(f"Activity page for {name}, ms, {database} (at first {first:.0f})", later, 200)
        for query in [{"level": "create"}, {}]:
            records, per_second, megabytes = calls.export(instance, query)
            if not query and records != calls.RECORDS:
                bench.faults.append(f"The export from {database} has {records} records.")
            name = f"Memory for an export of {records:,} records, MB, {database} ({per_second:,.0f} a second)"
            bench.report.bound(name, megabytes)


def lists(bench: Bench) -> None:
    """every list, with a million keys and ten million audit records"""
    with TemporaryDirectory() as folder:
        bench.faults += every_list.run(Path(folder))
