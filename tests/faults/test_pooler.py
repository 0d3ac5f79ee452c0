"""Behind PgBouncer. The tests of several nodes, of rates and of revocation also run there."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from nodes import Deployment
from pooler import pgbouncer
from relay import Relay
from studio import Studio, Verdict
from waiting import eventually

pytestmark = pytest.mark.parametrize("database", ["pooler"], indirect=True)

LOCKS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory'"
IN_USE = "has the database open"
HOLDERS = "SELECT xact_start FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE granted AND query LIKE '%_try_%'"
LEFT = """SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_settings
          WHERE name IN ('jit', 'enable_seqscan', 'idle_in_transaction_session_timeout') AND source = 'session'"""


def holders(postgres):
    return set(postgres.column(f"{HOLDERS} AND locktype = 'advisory'"))


def see_the_lock_move(postgres, times):
    """It goes from one transaction to another, and is never found free."""
    seen = holders(postgres)
    moves = len(seen) + times

    def has_moved():
        assert postgres.column(LOCKS)
        seen.update(holders(postgres))
        return len(seen) >= moves

    eventually("the lock to move", has_moved)


def assert_nothing_is_left(pooler, postgres):
    eventually("no lock to be left", lambda: not postgres.column(LOCKS))
    assert [pooler.through(LEFT) for _ in range(12)] == 12 * [[]]


def test_the_commands_that_need_the_database_alone_wait_for_every_node(deployment, database, postgres, tmp_path):
    node = deployment.start()
    studio = Studio(deployment).join(node)
    key, backup = studio.create_key(node), tmp_path / "backup.db"
    deployment.cli("backup", backup)

    see_the_lock_move(postgres, 2)
    with ExitStack() as processes:
        direct = Deployment(postgres.url, processes, deployment.master_key)
        for operator in (deployment, direct):
            assert IN_USE in operator.command("restore", backup, "--data-dir", tmp_path).stderr

    node.kill()
    assert_nothing_is_left(database, postgres)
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


def test_it_can_be_paused(deployment, database):
    node = deployment.start()
    studio = Studio(deployment).join(node)
    key = studio.create_key(node)
    assert studio.check(node, key.secret) == Verdict.ALLOWED
    database.admin("PAUSE")
    eventually("the node to notice", lambda: studio.check(node, key.secret) == Verdict.UNDECIDED)
    database.admin("RESUME")
    studio.press_revoke(node.wait_until_ready(), key)
    assert studio.check(node, key.secret) == Verdict.REFUSED


def test_a_restore_that_has_lost_its_lock_overwrites_nothing(deployment, postgres, tmp_path):
    node = deployment.start()
    Studio(deployment).join(node)
    node.kill()
    deployment.cli("backup", backup := tmp_path / "backup.db")
    with ThreadPoolExecutor() as threads:
        with postgres.holding("LOCK TABLE usage"):
            restore = threads.submit(deployment.command, "restore", backup, "--data-dir", tmp_path)
            eventually("the restore to wait", lambda: postgres.sessions("wait_event_type = 'Lock'"))
            postgres.column(f"SELECT pg_terminate_backend(pid) FROM ({LOCKS}) AS holders")
            deployment.cli("user", "disable", "member")
        assert "was lost" in restore.result().stderr
    assert postgres.column("SELECT COUNT(*) FROM users WHERE disabled") == ["1"]


def test_a_node_holds_its_lock_again_after_its_connections_fell_silent(deployment, database, postgres):
    with closing(Relay(database.port)) as relay:
        deployment.start(database_url=postgres.url_at(relay.port))
        see_the_lock_move(postgres, 1)
        relay.replace_route()
        see_the_lock_move(postgres, 2)
        # The transaction on the silent connection is still open, and would hide a gap.
        oldest = "SELECT pid FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
        postgres.column(f"SELECT pg_terminate_backend(({oldest} ORDER BY xact_start LIMIT 1))")
        see_the_lock_move(postgres, 4)


def test_it_is_noticed_when_it_greets_the_server_as_the_driver_would(database, postgres):
    greeting = "client_encoding=UTF8 datestyle=ISO timezone=UTC application_name=valetkey"
    with pgbouncer(postgres, greeting=greeting) as pooler, ExitStack() as processes:
        for _ in range(2):
            Deployment(pooler.url, processes, "5a" * 32).cli("user", "list")
        assert_nothing_is_left(pooler, postgres)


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
