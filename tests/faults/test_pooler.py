"""Behind PgBouncer. The tests of several nodes, of rates and of revocation also run there."""

from contextlib import ExitStack

import pytest

from nodes import Deployment
from pooler import pgbouncer
from studio import Studio, Verdict
from waiting import eventually

pytestmark = pytest.mark.parametrize("database", ["pooler"], indirect=True)

LOCKS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
IN_USE = "has the database open"


def test_the_commands_that_need_the_database_alone_wait_for_every_node(deployment, postgres, tmp_path):
    node = deployment.start()
    studio = Studio(deployment).join(node)
    key, backup = studio.create_key(node), tmp_path / "backup.db"
    deployment.cli("backup", backup)

    # The lock moves to another transaction every few seconds, and is never free meanwhile.
    holders = "SELECT xact_start FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE '%try%'"
    first = set(postgres.column(holders))
    eventually("the lock to move", lambda: (now := set(postgres.column(holders))) and not now & first)
    with ExitStack() as processes:
        direct = Deployment(postgres.url, processes, deployment.master_key)
        for operator in (deployment, direct):
            assert IN_USE in operator.command("restore", backup, "--data-dir", tmp_path).stderr

    node.kill()
    eventually("no lock to be left", lambda: not postgres.column(LOCKS))
    deployment.cli("restore", backup, "--data-dir", tmp_path)
    assert studio.check(deployment.start(), key.secret) == Verdict.ALLOWED


def test_a_copy_from_sqlite_and_a_new_master_key_go_through_it(deployment, database, sqlite):
    with ExitStack() as processes:
        before = Deployment(sqlite.url, processes, deployment.master_key)
        node = before.start()
        studio = Studio(before).join(node)
        key = studio.create_key(node)
    before.cli("db", "copy", "--to", database.url)
    deployment.cli("master-key", "rotate", "--new-key-stdin", stdin=(new_key := "5a" * 32))
    deployment.master_key = new_key
    assert studio.check(deployment.start(), key.secret) == Verdict.ALLOWED


def test_it_can_be_paused_and_no_session_keeps_anything(deployment, database, postgres):
    node = deployment.start()
    studio = Studio(deployment).join(node)
    key = studio.create_key(node)
    assert studio.check(node, key.secret) == Verdict.ALLOWED
    database.admin("PAUSE")
    eventually("the node to notice", lambda: studio.check(node, key.secret) == Verdict.UNDECIDED)
    database.admin("RESUME")
    studio.press_revoke(node.wait_until_ready(), key)
    assert studio.check(node, key.secret) == Verdict.REFUSED

    node.kill()
    eventually("no lock to be left", lambda: not postgres.column(LOCKS))
    left = """SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_settings
              WHERE name IN ('jit', 'enable_seqscan', 'idle_in_transaction_session_timeout') AND source = 'session'"""
    assert [database.through(left) for _ in range(12)] == 12 * [[]]


def test_a_read_only_server_behind_it_decides_nothing(deployment, postgres):
    node = deployment.start()
    studio = Studio(deployment).join(node)
    key = studio.create_key(node)
    for state, verdict in [("on", Verdict.UNDECIDED), ("off", Verdict.ALLOWED)]:
        postgres.column(f"ALTER SYSTEM SET default_transaction_read_only = {state}")
        postgres.column("SELECT pg_reload_conf()")
        eventually(f"checks to be {verdict}", lambda verdict=verdict: studio.check(node, key.secret) == verdict)


def test_session_mode_works_too(database, postgres, tmp_path):
    with pgbouncer(postgres, "session") as pooler, ExitStack() as processes:
        deployment = Deployment(pooler.url, processes)
        node = deployment.start()
        studio = Studio(deployment).join(node)
        assert studio.check(node, studio.create_key(node).secret) == Verdict.ALLOWED
        deployment.cli("backup", backup := tmp_path / "backup.db")
        assert IN_USE in deployment.command("restore", backup, "--data-dir", tmp_path).stderr
