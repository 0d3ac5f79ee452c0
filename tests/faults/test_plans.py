"""PostgreSQL keeps a statement's plan, and its statistics are only as fresh as its last analysis."""

from studio import Studio
from waiting import eventually

SCANS = "SELECT SUM(seq_scan) FROM pg_stat_user_tables WHERE relname IN ('spenders', 'credentials', 'users')"


def test_a_paid_call_reads_no_whole_table_although_each_was_tiny_when_analysed(deployment, postgres):
    def scans_after_the_end_of(node):
        node.kill()
        eventually("its sessions to report and end", lambda: not postgres.sessions("TRUE"))
        return int(postgres.column(SCANS)[0])

    node = deployment.start()
    studio = Studio(deployment).join(node)
    key = studio.create_key(node, budget="1000", auto_approve="1")
    postgres.column("VACUUM ANALYZE")
    before, node = scans_after_the_end_of(node), deployment.start()
    call = {"action": "render_film", "arguments": {}, "cost": {"items": [{"label": "film", "amount": 1}]}}
    assert all(studio.decide(node, key.secret, **call)["allowed"] for _ in range(100))
    # Background jobs may read a tiny table whole.
    assert scans_after_the_end_of(node) - before < 100
