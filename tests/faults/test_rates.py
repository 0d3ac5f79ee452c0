"""A limit holds across nodes: each further one adds at most a tenth of it."""

import pytest

from harness import PASSWORD
from studio import Studio
from waiting import eventually, in_parallel

RATE = 100
MARGIN = 2 * RATE // 10
FAILED_SIGN_INS = 10
both_ways = pytest.mark.parametrize("database", ["postgres", "pooler"], indirect=True)


@pytest.fixture
def studio(deployment, nodes):
    return Studio(deployment).join(nodes[0])


@both_ways
def test_three_nodes_allow_one_rate_of_free_and_paid_calls(deployment, database, studio, nodes, report):
    deployment.cli("resource", "set", "studio", "--rate", str(RATE))
    for cost in [{}, {"cost": {"items": [{"label": "film", "amount": 1}]}}]:
        key = studio.create_key(nodes[0], budget="1000", auto_approve="1")
        call = {"action": "render_film", "arguments": {}, **cost}
        answers = in_parallel(lambda it, key=key, call=call: studio.decide(it, key.secret, **call), nodes * RATE, 12)
        allowed = sum(answer["allowed"] for answer in answers)
        assert {answer.get("reason") for answer in answers} == {None, "rate_limited"}
        assert RATE <= allowed <= RATE + MARGIN
        report(f"{allowed} of {len(answers)} calls were allowed")
    assert database.column("SELECT SUM(spent) FROM spenders") == [str(allowed)]
    assert int(database.column("SELECT COUNT(*) FROM rate_batches")[0]) < RATE


def test_guesses_at_a_password_count_on_every_node_and_after_a_restart(deployment, database, studio, nodes):
    def guess(node, password="a wrong guess"):
        studio.cookies = {}
        return studio.submit(node, node, "/login", username="member", password=password).status

    heard = [status for node in nodes * FAILED_SIGN_INS if (status := guess(node)) != 429]
    assert FAILED_SIGN_INS <= len(heard) <= FAILED_SIGN_INS + 2
    for node in nodes:
        node.program.process.terminate()
        assert node.program.process.wait() == 0
    later = deployment.start()
    assert guess(later) == guess(later, PASSWORD) == 429


def test_a_node_that_has_counted_nothing_hears_of_the_others(deployment, database, studio, nodes):
    deployment.cli("resource", "set", "studio", "--rate", "3")
    key = studio.create_key(nodes[0])
    assert all(studio.decide(nodes[0], key.secret, action="render_film")["allowed"] for _ in range(3))
    asked = {"action": "render_film", "dry_run": True}
    eventually("the news", lambda: studio.decide(nodes[1], key.secret, **asked).get("reason") == "rate_limited")
