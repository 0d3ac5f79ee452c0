"""A standby may not have heard of a revocation, so a node answers nothing from a server that is read-only."""

from concurrent.futures import ThreadPoolExecutor

from studio import Studio, Verdict
from waiting import eventually

LARGEST_POOL = 6


def set_read_only(postgres, state):
    postgres.column(f"ALTER SYSTEM SET default_transaction_read_only = {state}")
    postgres.column("SELECT pg_reload_conf()")


def backends(postgres):
    others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
    return set(postgres.column(f"SELECT pid FROM pg_stat_activity WHERE {others}"))


def use_each_pool(studio, node):
    assert studio.check(node, studio.create_key(node).secret) == Verdict.ALLOWED


def test_a_database_that_turns_read_only_under_open_connections(deployment, postgres):
    node = deployment.start()
    studio = Studio(deployment).join(node)
    key = studio.create_key(node)
    assert studio.check(node, key.secret) == Verdict.ALLOWED
    with ThreadPoolExecutor(2 * LARGEST_POOL) as threads:
        list(threads.map(lambda _: use_each_pool(studio, node), range(4 * LARGEST_POOL)))
    before = backends(postgres)

    set_read_only(postgres, "on")
    eventually("the node to notice", lambda: node.send("/readyz").status == 503)
    assert studio.check(node, key.secret) == Verdict.UNDECIDED
    node.program.wait_for_output("read-only")
    assert "needs the primary" in deployment.command("user", "list").stderr

    set_read_only(postgres, "off")
    node.wait_until_ready()
    # A pool closes an old connection only when it is taken, one at a time.
    for _ in range(LARGEST_POOL):
        use_each_pool(studio, node)
    studio.press_revoke(node, key)
    assert studio.check(node, key.secret) == Verdict.REFUSED
    assert before and not before & backends(postgres)


def test_a_primary_that_comes_back_as_a_standby(deployment, postgres):
    node = deployment.start()
    studio = Studio(deployment).join(node)
    key = studio.create_key(node)
    postgres.stop("fast")
    (postgres.folder / "cluster/standby.signal").touch(0o666)
    eventually("the node to notice", lambda: node.send("/readyz").status == 503)
    postgres.start()
    assert postgres.column("SELECT pg_is_in_recovery()") == ["t"]
    node.program.wait_for_output("read-only")
    assert (node.send("/readyz").status, studio.check(node, key.secret)) == (503, Verdict.UNDECIDED)

    postgres.run("pg_ctl", "promote")
    node.wait_until_ready()
    assert studio.check(node, key.secret) == Verdict.ALLOWED
